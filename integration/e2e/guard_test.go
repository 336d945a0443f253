package e2e

import (
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	consul "github.com/hashicorp/consul/api"
	"github.com/stretchr/testify/require"

	"github.com/bowout/bowout/agent/api"
	"github.com/bowout/bowout/integration/harness"
	"github.com/bowout/bowout/integration/servers"
)

// refused requires that the guard refuses the offline, and that p still serves.
func refused(p *harness.Process, target string) {
	p.World.T.Helper()
	reply := p.Expect(api.Refused, "offline", target)
	require.False(p.World.T, reply.Safe || reply.Changed)
	require.Contains(p.World.T, reply.Error, "min_online")
	require.True(p.World.T, listed(p))
}

func TestGuardRefusesTheLastProviderUnlessForced(t *testing.T) {
	p := onEtcd(t).Host(brief).Provider(harness.GoProvider())
	refused(p, p.Addr())
	p.Expect(api.Refused, "offline", p.Addr(), "--dry-run")
	require.Empty(t, listen(p.Host, "late", false).current)
	p.Offline(p.Addr(), "--force")
	require.False(t, listed(p))
}

func TestGuardCountsDistinctAddresses(t *testing.T) {
	w := onEtcd(t)
	layout := []string{"-layout", "etcd/go-zero"}
	p := w.Host("defaults: {min_online: 2}").Provider(harness.GoProvider(layout...))
	spare := w.NewHost().Provider(harness.GoProvider(layout...))
	register(w, "etcd/go-zero", w.Name, spare.Addr())
	p.Expect(api.Refused, "offline", p.Addr())
}

func TestGuardLeavesOutAddressesThatRefuseConnections(t *testing.T) {
	w := onEtcd(t)
	p := w.Host(brief).Provider(harness.GoProvider())
	register(w, "", w.Name, w.NewHost().Addr())
	refused(p, p.Addr())
}

func TestGuardNeitherCountsNorProtectsAProviderWithAFailingCheck(t *testing.T) {
	t.Parallel()
	w := harness.New(t, servers.Shared(t, servers.Consul).URL())
	all := providers(w, 2, brief)
	client, err := consul.NewClient(&consul.Config{Address: all[0].RegistryAddr()})
	require.NoError(t, err)
	fail := func(p *harness.Process) {
		check := fmt.Sprintf("service:%s-%s-%d", w.Service, p.IP, p.Port)
		require.NoError(t, client.Agent().UpdateTTL(check, "", consul.HealthCritical))
	}
	fail(all[1])
	w.Until("the catalog shows it", func() bool { return all[0].Run("offline", w.Service, "--dry-run").Exit == api.Refused })
	refused(all[0], w.Service)

	fail(all[0])
	require.Contains(t, fmt.Sprint(all[0].Offline(w.Service).Providers[0].Notes), "unhealthy")
}

func TestGuardPassesATargetThatIsNotReady(t *testing.T) {
	broken := filepath.Join(t.TempDir(), "broken")
	h := onEtcd(t).Host(brief + `providers: [{port: $PORT, ready_url: "http://$ADDR/ready"}]`)
	p := h.Provider(harness.GoProvider("-broken-while", broken))
	refused(p, p.Addr())
	require.NoError(t, os.WriteFile(broken, nil, 0o600))
	require.Contains(t, fmt.Sprint(p.Offline(p.Addr()).Providers[0].Notes), "unhealthy")
}

func TestGuardLeavesOutTheWholeTargetSet(t *testing.T) {
	w := onEtcd(t)
	p := w.Host(brief).Provider(harness.GoProvider())
	twin := p.Beside().Provider(harness.GoProvider())
	refused(p, w.Service)
	refused(twin, "--all")

	w.NewHost().Provider(harness.GoProvider())
	require.Len(t, p.Offline("--all").Providers, 2)
}

func TestGuardCoversEveryServiceOfTheProcess(t *testing.T) {
	s := stage(onEtcd(t), brief)
	register(s.World, "", s.Name+"only", s.p.Addr())
	refused(s.p, s.Service)

	// The refusal must not leave a claim on the service that had room.
	s.spare.Configure(brief)
	s.spare.StartAgent()
	s.spare.Offline(s.Service)
}

func TestQueueWaitsForTheGuard(t *testing.T) {
	w := onEtcd(t)
	all := providers(w, 2, brief)
	s := scene{w, all[0], all[1]}
	s.spare.Offline(w.Service)
	require.False(t, s.p.Begin("offline", w.Service, "--queue", "--timeout", "1s").Reply().Safe)

	queued := s.p.Begin("offline", w.Service, "--queue", "--timeout", "1h")
	s.holds(queued, cache)
	require.True(t, listed(s.p))
	s.spare.Restart()
	s.safe(queued)
	require.True(t, listed(s.spare))
}

// A script moves on as soon as the new process answers, which may be before that
// host's agent has noticed it. The guard must give that agent a moment.
func TestGuardWaitsAMomentForAProviderThatHasJustRestarted(t *testing.T) {
	w := onEtcd(t)
	all := providers(w, 2, brief)
	all[0].Offline(w.Service)
	all[0].Agent.Signal(syscall.SIGSTOP)
	all[0].Restart()
	require.GreaterOrEqual(t, all[1].Expect(api.Refused, "offline", w.Service).Took, time.Second)

	all[0].Agent.Signal(syscall.SIGCONT)
	all[0].AwaitState(api.Online)
	all[1].Offline(w.Service)
}

func TestOfflineOutwaitsTheNacosLockOfAKilledAgent(t *testing.T) {
	t.Parallel()
	s := stage(harness.New(t, servers.Shared(t, servers.Nacos).URL()), brief)
	awaitListed(s.p, true)
	awaitListed(s.spare, true)
	ticket := servers.NacosTicket("offline", s.Service)
	resp, err := http.PostForm("http://"+s.p.RegistryAddr()+"/nacos/v1/cs/configs", url.Values{"dataId": {ticket}, "group": {"bowout"}, "content": {"held"}})
	require.NoError(t, err)
	resp.Body.Close()

	require.Contains(t, s.p.Expect(api.RegistryDown, "offline", s.Service, "--timeout", "3s").Error, "lock")
	s.p.Offline(s.Service)
}

// With the agent down, nobody repeats a mark that the provider has undone. Only
// the claim then stops another host from counting on that provider.
func TestClaimSurvivesItsAgent(t *testing.T) {
	w := onEtcd(t)
	all, r := providers(w, 2, brief), w.Open(w.Registries[0])
	entry := all[0].Entries(r)[0]
	all[0].Offline(w.Service)
	all[0].Agent.Kill()
	require.NoError(t, r.Unmark(t.Context(), entry))
	refused(all[1], w.Service)

	all[0].StartAgent()
	refused(all[1], w.Service)
	all[0].Online(w.Service)
	all[1].Offline(w.Service)
}
