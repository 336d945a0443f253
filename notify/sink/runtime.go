package sink

import (
	"context"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"net"
	"regexp"
	"strconv"
	"strings"
)

// runtimeAPI is the path of HAProxy's stats socket. Commands hold only HAProxy's own
// names for its servers, never text from a notice.
type runtimeAPI string

const maxAnswer = 64 << 20

// ask sends a line of commands. One worker answers it all.
func (socket runtimeAPI) ask(ctx context.Context, line string) (string, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "unix", string(socket))
	if err != nil {
		return "", err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	if _, err := io.WriteString(conn, line+"\n"); err != nil {
		return "", err
	}
	answer, err := io.ReadAll(io.LimitReader(conn, maxAnswer))
	return string(answer), err
}

// set changes one server. HAProxy answers success with an empty line.
func (socket runtimeAPI) set(ctx context.Context, server, what, value string) error {
	answer, err := socket.ask(ctx, "set server "+server+" "+what+" "+value)
	if answer = strings.TrimSpace(answer); err == nil && answer != "" {
		return fmt.Errorf("haproxy refused to set the %s of %s: %s", what, server, answer)
	}
	return err
}

// The states that "set server" takes.
const (
	stateReady = "ready"
	stateDrain = "drain"
	stateMaint = "maint"
)

// The bits of srv_admin_state.
const (
	forcedMaint     = 0x01
	inheritedMaint  = 0x02
	configuredMaint = 0x04
	forcedDrain     = 0x08
	inheritedDrain  = 0x10
	unresolved      = 0x20
)

type server struct {
	backend, name, address string // name is backend/server
	admin, weight          int
	up                     bool
	// sessions are those open or queued now, and total those ever begun.
	sessions, total int
}

func (s server) state() string {
	switch {
	case s.admin&forcedMaint != 0:
		return stateMaint
	case s.admin&forcedDrain != 0:
		return stateDrain
	}
	return stateReady
}

// snapshot is what one worker says of itself.
type snapshot struct {
	pid     int
	servers []server
}

func (socket runtimeAPI) snapshot(ctx context.Context) (snapshot, error) {
	// States come before sessions, so a count of zero is later than the state seen.
	answer, err := socket.ask(ctx, "show info; show servers state; show stat -1 4 -1")
	if err != nil {
		return snapshot{}, err
	}
	return parseSnapshot(answer)
}

var (
	pidLine    = regexp.MustCompile(`(?m)^Pid: (\d+)$`)
	serverName = regexp.MustCompile(`^[\w.:-]+/[\w.:-]+$`)
)

func parseSnapshot(answer string) (snap snapshot, err error) {
	parts := strings.Split(answer, "\n\n")
	pid := pidLine.FindStringSubmatch(parts[0])
	if len(parts) < 4 || pid == nil || !strings.HasPrefix(parts[1], "1\n") {
		return snap, fmt.Errorf("haproxy.socket: not the answer of a stats socket of level admin: %.80q", answer)
	}
	states, badStates := parseTable(parts[1][2:], ' ')
	stats, badStats := parseTable(parts[2], ',')
	err = errors.Join(badStates, badStats)
	number := func(text string) int {
		n, bad := strconv.Atoi(text)
		if bad != nil && err == nil {
			err = fmt.Errorf("haproxy gave %q for a number", text)
		}
		return n
	}

	statOf := map[string]map[string]string{}
	for _, row := range stats {
		statOf[row["pxname"]+"/"+row["svname"]] = row
	}
	snap.pid = number(pid[1])
	for _, row := range states {
		s := server{backend: row["be_name"], name: row["be_name"] + "/" + row["srv_name"]}
		if !serverName.MatchString(s.name) {
			return snap, fmt.Errorf("haproxy gave %q for a server's name", s.name)
		}
		if net.ParseIP(row["srv_addr"]) != nil {
			s.address = net.JoinHostPort(row["srv_addr"], row["srv_port"])
		}
		s.admin, s.weight = number(row["srv_admin_state"]), number(row["srv_uweight"])
		s.up = row["srv_op_state"] == "1" || row["srv_op_state"] == "2"
		stat := statOf[s.name]
		s.sessions, s.total = number(stat["scur"])+number(stat["qcur"]), number(stat["stot"])
		snap.servers = append(snap.servers, s)
	}
	return snap, err
}

// parseTable reads rows under a header line that starts with "# ".
func parseTable(text string, separator rune) ([]map[string]string, error) {
	reader := csv.NewReader(strings.NewReader(strings.TrimPrefix(text, "# ")))
	reader.Comma, reader.FieldsPerRecord, reader.LazyQuotes = separator, -1, true
	records, err := reader.ReadAll()
	var rows []map[string]string
	for _, record := range records[min(1, len(records)):] {
		row := map[string]string{}
		for i, value := range record[:min(len(record), len(records[0]))] {
			row[records[0][i]] = value
		}
		rows = append(rows, row)
	}
	return rows, err
}
