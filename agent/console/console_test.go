package console

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/bowout/bowout/agent/api"
)

func draining(remainingMS int64) api.Provider {
	return api.Provider{
		Name: "orders", State: api.Draining, Addresses: []string{"10.0.0.7:8080"}, PIDs: []int{41, 42},
		Since: time.Date(2030, 1, 2, 3, 4, 5, 0, time.Local), By: "deploy", Reason: "v2",
		Entries:     []api.Entry{{Layout: "grpc", State: "marked"}},
		Peers:       []api.Peer{{Kind: "calling"}, {Kind: "idle"}, {Kind: "idle"}},
		Subscribers: []api.Subscriber{{Acknowledged: true}, {}},
		Phases:      []api.Phase{{Name: "mark", ElapsedMS: 4, Outcome: "done"}, {Name: "drain", ElapsedMS: 36000 - remainingMS, Outcome: "running"}},
		Blockers:    []api.Blocker{{Kind: "consumer_cache", Detail: "caches", Fix: "declare less", RemainingMS: remainingMS}},
	}
}

func TestStatusIsAlignedAndSaysWhyADrainWaits(t *testing.T) {
	res := api.Result{Providers: []api.Provider{draining(12340), {Name: "stock-keeping", State: api.Online}}}
	assert.Equal(t, Lines{
		"PROVIDER       STATE     ADDRESSES      PID    ENTRIES        PEERS              SUBSCRIBERS       BLOCKERS",
		"orders         draining  10.0.0.7:8080  41 +1  1 grpc marked  1 calling, 2 idle  1/2 acknowledged  consumer_cache",
		"stock-keeping  online    -              -      -              -                  -                 -",
		"",
		"orders (10.0.0.7:8080): draining",
		"  offline since 2030-01-02 03:04:05 by deploy: v2",
		"  phases: mark 4ms, drain 23.7s (running)",
		"  waiting: [12.3s left] caches",
		"      fix: declare less",
	}, Status(res, false))
}

func TestOnlyASafeResultSaysSafe(t *testing.T) {
	drained := []api.Provider{{Name: "orders", State: api.Drained}}
	assert.Contains(t, Offline(api.OfflineRequest{}, api.Result{Safe: true, Providers: drained})[0], "safe to stop")
	for _, req := range []api.OfflineRequest{{}, {NoWait: true}, {DryRun: true}} {
		assert.NotContains(t, Offline(req, api.Result{Providers: drained})[0], "safe")
	}
}

func TestAPipeGetsALineOnlyWhenSomethingChanges(t *testing.T) {
	var out, watched strings.Builder
	progress, watch := NewProgress(&out), NewWatch(&watched, true, false)
	for _, p := range []api.Provider{draining(3000), draining(2000), draining(1000), {Name: "orders", State: api.Drained}} {
		progress.Show([]api.Provider{p})
		require.NoError(t, watch.Show(api.Result{Providers: []api.Provider{p}}))
	}
	progress.Clear()
	assert.Equal(t, "orders (10.0.0.7:8080): draining (phase drain); waiting: [3s left] caches\norders: drained\n", out.String())
	assert.Equal(t, 2, strings.Count(watched.String(), "\n"))
}

func TestATerminalCountsDownInPlace(t *testing.T) {
	t.Setenv("TERM", "xterm")
	master, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	require.NoError(t, err)
	defer master.Close()
	require.NoError(t, unix.IoctlSetPointerInt(int(master.Fd()), unix.TIOCSPTLCK, 0))
	n, err := unix.IoctlGetInt(int(master.Fd()), unix.TIOCGPTN)
	require.NoError(t, err)
	terminal, err := os.OpenFile(fmt.Sprint("/dev/pts/", n), os.O_RDWR|unix.O_NOCTTY, 0)
	require.NoError(t, err)

	progress := NewProgress(terminal)
	progress.Show([]api.Provider{draining(3000)})
	progress.Show([]api.Provider{draining(2000)})
	progress.Clear()
	terminal.Close()
	shown, _ := io.ReadAll(master) // It ends in EIO.
	frames := strings.Split(string(shown), "\x1b[A\x1b[A\r\x1b[J")
	require.Len(t, frames, 3)
	assert.Contains(t, frames[0], "[3s left]")
	assert.Contains(t, frames[1], "[2s left]")
	assert.NotContains(t, frames[2], "orders")
}

// everything shows text in every field of every view.
func everything(t *testing.T, s string) string {
	list, evidence := []string{s}, api.Evidence{NewCalls: s, RunningCalls: s}
	phases := []api.Phase{{Name: s, Outcome: s, Failures: list}}
	res := api.Result{Error: s, Providers: []api.Provider{{
		Name: s, State: api.State(s), Evidence: evidence, Addresses: list, Since: time.Now(), By: s, Reason: s, Notes: list, Phases: phases,
		Blockers:    []api.Blocker{{Kind: s, Detail: s, Fix: s}},
		Entries:     []api.Entry{{Registry: s, Layout: s, Service: s, Key: s, State: s, Writes: list}},
		Peers:       []api.Peer{{Address: s, Kind: s}},
		Subscribers: []api.Subscriber{{Name: s, Host: s, Service: s}},
		Plan:        []api.Step{{Phase: s, DependsOn: list, Tasks: list}},
	}}}
	var out strings.Builder
	for _, lines := range []Lines{
		Status(res, true), Online(res), Offline(api.OfflineRequest{DryRun: true}, res), Failure(s),
		History([]api.Event{{Action: s, Provider: s, Addresses: list, By: s, Reason: s, Evidence: evidence, Phases: phases, Detail: s}}),
		Findings([]api.Finding{{Level: s, Subject: s, Detail: s, Fix: s}}),
	} {
		require.NoError(t, lines.Print(&out))
	}
	NewProgress(&out).Show(res.Providers)
	require.NoError(t, JSON(&out, res))
	return out.String()
}

func FuzzTextStaysText(f *testing.F) {
	for _, seed := range []string{"订单", "\x1b[2J\x1b]0;title\a", "a\r\nb\tc\v\f", "\u009b31m\x9b\x7f\xff", "\u202egnp.exe\u2028\U000e0001", "%s%n"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, s string) {
		s = "<" + s
		out := everything(t, s)
		require.True(t, utf8.ValidString(out))
		require.False(t, strings.ContainsFunc(out, func(r rune) bool { return r != '\n' && !unicode.IsGraphic(r) }), "%q", out)
		require.Equal(t, strings.Count(everything(t, "plain"), "\n"), strings.Count(out, "\n"), "text must not forge a line")

		var encoded strings.Builder
		var back string
		require.NoError(t, JSON(&encoded, s))
		require.NoError(t, json.Unmarshal([]byte(encoded.String()), &back))
		require.Equal(t, string([]rune(s)), back)
	})
}
