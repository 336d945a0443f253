package sink

import (
	"errors"
	"fmt"
	"net"
	"regexp"
	"slices"
	"strings"
)

// ownDown takes the place of a server's semicolon while we block it. It is all that
// we ever write to the file, and it tells our blocks from an operator's.
const ownDown = " down; #bowout"

var (
	serverLine   = regexp.MustCompile(`^\s*server\s+([^\s;#{}"'\\]+)([^;#{}"'\\]*);\s*(#.*)?\s*$`)
	upstreamLine = regexp.MustCompile(`^\s*upstream\s+([^\s{]+)`)
	// Either word, anywhere else, may bring in a server that we would overlook.
	hidesServer = regexp.MustCompile(`(^|[\s;{}"'])(server|include)([\s"']|$)`)
)

// upstreams is an nginx include: server lines, bare or in upstream blocks.
type upstreams struct {
	lines   []string // without our blocks
	members []member
	lineOf  []int // of each member
}

func parseUpstreams(text string) (upstreams, error) {
	u := upstreams{lines: strings.Split(text, "\n")}
	group := "the include"
	for i, line := range u.lines {
		code, _, _ := strings.Cut(line, "#")
		if match := upstreamLine.FindStringSubmatch(code); match != nil {
			group = match[1]
		}
		if !serverLine.MatchString(line) {
			if hidesServer.MatchString(code) {
				return u, fmt.Errorf("line %d: write each server on a line of its own, without quotes, and include no other file", i+1)
			}
			continue
		}
		m := member{group: group}
		if end := strings.Index(line, ownDown); end >= 0 && end < len(code) {
			if plain := line[:end] + ";" + line[end+len(ownDown):]; serverLine.MatchString(plain) {
				u.lines[i], m.blocked = plain, true
			}
		}
		match := serverLine.FindStringSubmatch(u.lines[i])
		m.usable = !slices.Contains(strings.Fields(match[2]), "down")
		if !strings.HasPrefix(match[1], "unix:") {
			m.address = match[1]
			if _, _, err := net.SplitHostPort(m.address); err != nil {
				m.address += ":80"
			}
		}
		u.members, u.lineOf = append(u.members, m), append(u.lineOf, i)
	}
	if len(u.members) == 0 {
		return u, errors.New("it lists no server")
	}
	return u, nil
}

// render returns the file with these members blocked. One that the operator has
// marked down is left as it is.
func (u upstreams) render(block []bool) string {
	lines := slices.Clone(u.lines)
	for i, line := range u.lineOf {
		if block[i] && u.members[i].usable {
			lines[line] = strings.Replace(lines[line], ";", ownDown, 1)
		}
	}
	return strings.Join(lines, "\n")
}
