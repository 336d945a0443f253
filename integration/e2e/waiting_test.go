package e2e

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/bowout/bowout/agent/api"
	"github.com/bowout/bowout/integration/harness"
	"github.com/bowout/bowout/integration/servers"
	"github.com/bowout/bowout/internal/sample"
)

const (
	// onlyClosing makes closed connections or a count the only way to a verdict.
	onlyClosing = "defaults: {consumer_cache: 2s, max_request: 1h}\n"
	inflight    = `providers: [{name: shop, port: $PORT, inflight: {url: "http://$ADDR/metrics", metric: ` + sample.InflightMetric + `, idle: %d}}]`
)

func TestSilenceNeverShortensConsumerCache(t *testing.T) {
	s := stage(onEtcd(t), harness.Short)
	reply := s.p.Offline(s.p.Addr())
	require.GreaterOrEqual(t, reply.Took, cache)
	require.Equal(t, "waited", reply.Providers[0].Evidence.NewCalls)
}

func TestBurstAtTheEndOfTheCachePeriodIsServed(t *testing.T) {
	s := stage(onEtcd(t), "defaults: {consumer_cache: 4s, max_request: 3s}")
	bursty, load := s.peer(true), s.Ledger.Open()
	burst := time.AfterFunc(3*time.Second, func() {
		for range 20 {
			load.Send(bursty.call(2 * time.Second))
		}
	})
	defer burst.Stop()
	s.safe(s.drain())
	require.Equal(t, 20, s.NoneLost(load).Requests)
}

func TestConsumerThatOverstaysHoldsTheDrainAndIsNamed(t *testing.T) {
	t.Parallel()
	for name, keepAlive := range map[string]bool{"one connection": true, "a connection for each call": false} {
		t.Run(name, func(t *testing.T) {
			s := stage(onEtcd(t), harness.Short)
			stale := s.peer(keepAlive)
			load := s.Load(harness.Rate, stale.call(0))
			cmd := s.drain()
			s.holds(cmd, beyond+maxRequest)
			s.blockedBy(stale.ip)
			s.NoneLost(load)
			require.Equal(t, "waited", s.safe(cmd).Evidence.NewCalls)
		})
	}
}

func TestLastCallOfAConsumerThatOverstaysGetsMaxRequest(t *testing.T) {
	s := stage(onEtcd(t), "defaults: {consumer_cache: 500ms, max_request: 3s}")
	load := s.Load(harness.Rate/2, s.peer(true).call(2*time.Second))
	cmd := s.drain()
	s.holds(cmd, beyond)
	go load.Stop()
	s.safe(cmd)
	s.NoneLost(load)
}

func TestEndlessStreamHoldsTheDrainAndIsNamed(t *testing.T) {
	s := stage(onEtcd(t), harness.Short)
	reader := s.NewHost().IP
	resp, err := (&http.Client{Transport: sample.Transport(reader)}).Get("http://" + s.p.Addr() + "/stream")
	require.NoError(t, err)
	go io.Copy(io.Discard, resp.Body) //nolint:errcheck // It ends when the body is closed.

	cmd := s.drain()
	s.holds(cmd, beyond+maxRequest)
	s.blockedBy(reader)
	resp.Body.Close()
	s.safe(cmd)
}

func TestIgnoredPeerDoesNotHoldTheDrain(t *testing.T) {
	s := stage(onEtcd(t), "")
	monitor := s.peer(true)
	s.p.Configure("defaults: {consumer_cache: 1s, max_request: 1s, ignore_peers: [" + monitor.ip + "]}")
	s.p.RestartAgent()
	s.Load(harness.Rate, monitor.call(0))
	require.Contains(t, peerKinds(s.safe(s.drain())), monitor.ip+" ignored")
}

func TestBackgroundTrafficIsListedAndDoesNotHoldTheDrain(t *testing.T) {
	s := stage(onEtcd(t), "defaults: {consumer_cache: 2s, max_request: 2s}")
	checker := s.peer(true)
	s.Traffic(s.Load(1, checker.call(0)), s.p)
	require.Contains(t, peerKinds(s.safe(s.drain())), checker.ip+" background")
}

func peerKinds(p api.Provider) []string {
	var kinds []string
	for _, peer := range p.Peers {
		kinds = append(kinds, peer.Address+" "+peer.Kind)
	}
	return kinds
}

func TestOpenConnectionCostsMaxRequest(t *testing.T) {
	s := stage(onEtcd(t), "defaults: {consumer_cache: 200ms, max_request: 4s}")
	began := time.Now()
	load := s.running(s.peer(true).call(2 * time.Second))
	verdict := s.safe(s.drain())
	require.GreaterOrEqual(t, time.Since(began), 4*time.Second)
	require.Equal(t, api.Evidence{NewCalls: "waited", RunningCalls: "waited"}, verdict.Evidence)
	require.True(t, slices.ContainsFunc(verdict.Notes, func(note string) bool { return savings.MatchString(note) }),
		"no note says which declaration would have saved how much: %q", verdict.Notes)
	s.NoneLost(load)
}

var savings = regexp.MustCompile(`(consumers_acknowledge|consumer_cache|max_request|inflight).*\d|\d.*(consumers_acknowledge|consumer_cache|max_request|inflight)`)

func TestClosedConnectionsEndTheWaitForRunningCalls(t *testing.T) {
	s := stage(onEtcd(t), onlyClosing)
	idle := s.peer(true)
	s.NoneLost(s.running(idle.call(0)))
	unused, err := net.Dial("tcp", s.p.Addr()) // It never carries a request, so it does not count.
	require.NoError(t, err)
	defer unused.Close()

	cmd := s.drain()
	s.holds(cmd, beyond)
	idle.hangUp()
	require.Equal(t, "closed", s.safe(cmd).Evidence.RunningCalls)
}

func TestInflightFigureEndsTheWaitForRunningCalls(t *testing.T) {
	s := stage(onEtcd(t), onlyClosing+fmt.Sprintf(inflight, 0))
	load := s.running(s.peer(true).call(beyond))
	require.Equal(t, api.Evidence{NewCalls: "waited", RunningCalls: "counted"}, s.safe(s.drain()).Evidence)
	s.NoneLost(load)
}

func TestInflightFigureCountsOnlyAfterNewCallsHaveEnded(t *testing.T) {
	s := stage(onEtcd(t), "defaults: {consumer_cache: 4s, max_request: 1h}\n"+fmt.Sprintf(inflight, 0))
	cmd := s.drain()
	time.Sleep(time.Second) // The figure is idle all this time.
	load := s.running(s.peer(true).call(5 * time.Second))
	require.Equal(t, "counted", s.safe(cmd).Evidence.RunningCalls)
	s.NoneLost(load)
}

func TestInflightFigureHasItsOwnIdleValue(t *testing.T) {
	s := stage(onEtcd(t), onlyClosing+fmt.Sprintf(inflight, 1))
	s.running(s.peer(true).call(time.Hour))
	require.Equal(t, "counted", s.safe(s.drain()).Evidence.RunningCalls)
}

func TestFailingInflightSourceHoldsTheDrain(t *testing.T) {
	broken := filepath.Join(t.TempDir(), "broken")
	require.NoError(t, os.WriteFile(broken, nil, 0o600))
	s := stage(onEtcd(t), brief+fmt.Sprintf(inflight, 0), "-broken-while", broken)
	cmd := s.drain()
	s.holds(cmd, cache)
	s.blockedBy("503")
	require.NoError(t, os.Remove(broken))
	s.safe(cmd)
}

// A frozen registry keeps its connections open, and answers late instead of failing.
func TestTimeCountsOnlyWhileTheRegistryIsReachable(t *testing.T) {
	t.Parallel()
	server := servers.Start(t, servers.Etcd)
	s := stage(harness.New(t, server.URL()), "defaults: {consumer_cache: 4s, max_request: 1s}")
	cmd := s.drain()
	server.Pause()
	s.holds(cmd, 6*time.Second)
	back := time.Now()
	server.Resume()
	s.safe(cmd)
	require.GreaterOrEqual(t, time.Since(back), 4*time.Second)
}
