package subscribers

import (
	"fmt"
	"io"
	"net"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bowout/bowout/integration/matrix"
	"github.com/bowout/bowout/notify/sink/sinktest"
)

func startHAProxy(t *testing.T, lines ...string) *proxy {
	t.Parallel()
	return startProxy(t, matrix.HAProxy(lines...), matrix.HAProxySink)
}

// ask acts as an operator at the stats socket. It returns "" during a reload.
func (p *proxy) ask(command string) string {
	conn, err := net.Dial("unix", p.sink.HAProxy.Socket)
	if err != nil {
		return ""
	}
	defer conn.Close()
	fmt.Fprintln(conn, command)
	answer, _ := io.ReadAll(conn)
	return strings.TrimSpace(string(answer))
}

// awaitColumn waits for the servers' values in one column of "show stat".
func (p *proxy) awaitColumn(column int, want string) {
	p.t.Helper()
	require.EventuallyWithT(p.t, func(t *assert.CollectT) {
		var got []string
		for _, row := range strings.Split(p.ask("show stat -1 4 -1"), "\n")[1:] {
			got = append(got, strings.Split(row, ",")[column])
		}
		assert.Equal(t, want, strings.Join(got, ","))
	}, time.Minute, 20*time.Millisecond)
}

const statusColumn, weightColumn = 17, 18

func (p *proxy) reloadHAProxy() {
	worker := func() string { return regexp.MustCompile(`(?m)^Pid: \d+`).FindString(p.ask("show info")) }
	old := worker()
	var asked time.Time
	p.World.Until("HAProxy has reloaded", func() bool {
		now := worker()
		// A master that is still starting up ignores the signal.
		if now == old && time.Since(asked) > 5*time.Second {
			asked = time.Now()
			p.Signal(syscall.SIGUSR2)
		}
		return now != "" && now != old
	})
}

func TestHAProxyIsBlockedAgainAfterAReload(t *testing.T) {
	p := startHAProxy(t)
	feed := sinktest.Run(t, p.sink, p.a)
	feed.Acked(p.a)
	p.reloadHAProxy()
	p.awaitReached(p.b, p.c)
	feed.Online(p.a)
	p.awaitReached(p.a, p.b, p.c)
}

func TestHAProxyWaitsForTheWorkerBeforeAReload(t *testing.T) {
	p := startHAProxy(t)
	server, finish := p.hold()
	p.reloadHAProxy()
	feed := sinktest.Run(t, p.sink, server)
	p.awaitReached(p.others(server)...)
	feed.Silent()
	finish()
	feed.Acked(server)
}

func TestHAProxyKeepsAnOperatorsDrainAndMaintenance(t *testing.T) {
	p := startHAProxy(t)
	p.ask("set server be/s0 state drain; set server be/s1 state maint")
	feed := sinktest.Run(t, p.sink, p.a)
	feed.Acked(p.a)
	feed.Offline(p.b)
	feed.Acked(p.b)
	feed.Stop()
	feed = sinktest.Run(t, p.sink)
	p.awaitColumn(statusColumn, "DRAIN,MAINT,no check")

	// A drain that the operator sets in the middle of ours stays too.
	p.ask("set server be/s0 state ready")
	feed.Offline(p.a)
	feed.Acked(p.a)
	p.ask("set server be/s0 state drain")
	p.awaitColumn(statusColumn, "MAINT,MAINT,no check")
	feed.Online(p.a)
	p.awaitColumn(statusColumn, "DRAIN,MAINT,no check")
}

func TestHAProxySendsNoStickySessionAfterItsAcknowledgement(t *testing.T) {
	p := startHAProxy(t, "stick-table type ip size 10", "stick on src")
	stuck := p.reached()
	require.Len(t, stuck, 1)
	sinktest.Run(t, p.sink, stuck[0]).Acked(stuck[0])
	assert.NotContains(t, p.reached(), stuck[0])
}

func TestHAProxySharesFollowTheRamp(t *testing.T) {
	p := startHAProxy(t)
	feed := sinktest.Run(t, p.sink, p.a)
	feed.Acked(p.a)
	const day = 24 * time.Hour // so long that the test's own time does not count
	for _, step := range []struct {
		passed  float64
		weights string
	}{{0, "1,256,256"}, {0.25, "47,256,256"}, {0.5, "102,256,256"}, {0.75, "171,256,256"}} {
		feed.Warm(p.a, day, time.Duration(step.passed*float64(day)))
		p.awaitColumn(weightColumn, step.weights)
		share := float64(p.tally(700)[p.a]) / 700
		t.Logf("at %.0f%% of the ramp the share is %.1f%%", 100*step.passed, 100*share)
		assert.InDelta(t, step.passed/3, share, 0.04)
	}
	feed.Stop()
	sinktest.Run(t, p.sink).Warm(p.a, 300*time.Millisecond, 0)
	p.awaitColumn(weightColumn, "1,1,1")
}

func TestHAProxyWithFixedWeightsReturnsWithoutWarmUp(t *testing.T) {
	p := startHAProxy(t, "balance static-rr")
	feed := sinktest.Run(t, p.sink, p.a)
	feed.Acked(p.a)
	feed.Warm(p.a, time.Hour, 0)
	p.awaitReached(p.a, p.b, p.c)
}
