package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/bowout/bowout/agent/api"
	"github.com/bowout/bowout/integration/harness"
	"github.com/bowout/bowout/integration/servers"
	"github.com/bowout/bowout/notify/wire"
)

func TestOfflineLastsWhileTheSameProcessLives(t *testing.T) {
	s := stage(onEtcd(t), brief+`providers: [{name: shop, port: $PORT, ready_url: "http://$ADDR/ready"}]`)
	s.p.Offline("shop")
	s.p.Agent.Signal(syscall.SIGTERM)
	require.Zero(t, s.p.Agent.Wait())
	require.False(t, listed(s.p), "stopping the agent changes no traffic")

	s.p.StartAgent()
	time.Sleep(beyond)
	require.False(t, listed(s.p))
	s.p.AwaitState(api.Drained)
}

func TestNewProcessComesBackOnlyWhenReady(t *testing.T) {
	broken := filepath.Join(t.TempDir(), "broken")
	s := stage(onEtcd(t), brief+`providers: [{name: shop, port: $PORT, ready_url: "http://$ADDR/ready"}]`, "-broken-while", broken)
	s.p.Offline("shop")
	s.p.Kill()
	s.p.AwaitState(api.Stopped)

	require.NoError(t, os.WriteFile(broken, nil, 0o600))
	s.p.Start()
	s.p.AwaitState(api.Starting)
	require.Contains(t, s.p.Expect(api.Deadline, "online", "shop", "--timeout", "2s").Error, "ready")
	require.Len(t, listen(s.Host(""), "late", false).current, 1, "the notice stands")
	awaitListed(s.p, false)

	require.NoError(t, os.Remove(broken))
	s.p.AwaitState(api.Online)
	require.True(t, listed(s.p))
}

// A mark that is repeated for the old process can fall on the new one's entry,
// which the agent then never sees serving.
func TestNewProcessComesBackIfItsEntryWasMarkedUnseen(t *testing.T) {
	s := stage(onEtcd(t), brief)
	r := s.Open(s.p.Registry)
	old := s.p.Entries(r)[0]
	s.p.Offline(s.p.Addr())
	s.p.Agent.Kill()
	s.p.Restart()
	require.NoError(t, r.Mark(t.Context(), old))
	require.False(t, listed(s.p))

	s.p.StartAgent()
	awaitListed(s.p, true)
}

// The host is rebuilt at the same address, and its journal is gone.
func TestPredecessorsMarkAndNoticeAreLiftedUnlessHeld(t *testing.T) {
	t.Parallel()
	rebuild := func(t *testing.T, flags ...string) (scene, *listener) {
		s := stage(onEtcd(t), brief)
		l := listen(s.Host(""), "checkout", false)
		s.p.Offline(append(flags, s.p.Addr())...)
		s.p.Agent.Kill()
		require.NoError(t, os.RemoveAll(s.p.StateDir()))
		return s, l
	}
	t.Run("unheld", func(t *testing.T) {
		s, l := rebuild(t)
		s.p.Restart()
		s.p.StartAgent()
		require.Equal(t, s.p.Addr(), l.next(wire.EventOnline).Address)
		awaitListed(s.p, true)
	})
	t.Run("held", func(t *testing.T) {
		s, l := rebuild(t, "--hold")
		s.p.StartAgent()
		time.Sleep(beyond)
		require.False(t, listed(s.p))
		s.p.Expect(api.Refused, "online", s.p.Addr())
		s.p.Online(s.p.Addr(), "--release")
		require.Equal(t, s.p.Addr(), l.next(wire.EventOnline).Address)
		awaitListed(s.p, true)
	})
}

func TestNewProcessThatHasNotRegisteredIsNotReady(t *testing.T) {
	s := stage(onEtcd(t), brief)
	s.p.Offline(s.p.Addr())
	s.p.Kill()
	s.Start("unregistered", exec.Command(servers.GoBinary(t, "integration/cmd/provider"), "-listen", s.p.Addr()))
	s.blockedBy("not registered")
	time.Sleep(beyond)
	s.p.AwaitState(api.Starting)
	require.False(t, listed(s.p))
}

// An election gives every lease its full time again, which is no sidecar's doing.
func TestEtcdElectionDoesNotRestoreTheEntryOfADeadProcess(t *testing.T) {
	t.Parallel()
	server := servers.Start(t, servers.Etcd)
	s := stage(harness.New(t, server.URL()), brief)
	s.p.Offline(s.p.Addr())
	s.p.Kill()
	s.Start("another service", exec.Command(servers.GoBinary(t, "integration/cmd/provider"), "-listen", s.p.Addr()))
	s.blockedBy("not registered")
	time.Sleep(cache)
	server.Restart(t)
	time.Sleep(beyond)
	require.False(t, listed(s.p))
}

func TestResultAsksForOnlineIfTheAgentCannotSeeTheProcess(t *testing.T) {
	w := onEtcd(t)
	h := w.NewHost()
	h.Configure(brief)
	h.Agent = w.Start("agent", exec.Command("setpriv", "--bounding-set=-all", "--inh-caps=-all", harness.Binary(t), "agent", "--config", h.ConfigFile()))
	w.Until("the agent is ready", func() bool { return strings.Contains(h.Agent.Log(), "agent ready") })
	p := h.Provider(harness.GoProvider())
	require.Contains(t, fmt.Sprint(p.Offline(p.Addr(), "--force").Providers[0].Notes), "`bowout online` is needed")
	p.Online(p.Addr())
	require.True(t, listed(p))
}
