package e2e

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/bowout/bowout/agent/api"
	"github.com/bowout/bowout/integration/harness"
	"github.com/bowout/bowout/integration/matrix"
	"github.com/bowout/bowout/integration/servers"
	"github.com/bowout/bowout/registry"
)

type backend struct {
	kind servers.Kind
	// board carries the notices and claims of a registry that cannot.
	board servers.Kind
	// keepsTheDead: left alone, it lists a killed provider for minutes.
	keepsTheDead bool
}

var backends = []backend{
	{kind: servers.Etcd},
	{kind: servers.Consul},
	{kind: servers.ZooKeeper},
	{kind: servers.Nacos},
	{kind: servers.EurekaUncached, board: servers.Etcd, keepsTheDead: true},
}

func (b backend) world(t *testing.T, server *servers.Server) *harness.World {
	t.Helper()
	if b.board == "" {
		return harness.New(t, server.URL())
	}
	return harness.New(t, server.URL(), servers.Shared(t, b.board).URL())
}

func eachBackend(t *testing.T, test func(*testing.T, backend)) {
	t.Parallel()
	for _, b := range backends {
		t.Run(string(b.kind), func(t *testing.T) {
			t.Parallel()
			test(t, b)
		})
	}
}

// everywhere runs the test on the shared server of each back end.
func everywhere(t *testing.T, test func(*testing.T, *harness.World)) {
	eachBackend(t, func(t *testing.T, b backend) { test(t, b.world(t, servers.Shared(t, b.kind))) })
}

func providers(w *harness.World, n int, config string) []*harness.Process {
	w.T.Helper()
	var all []*harness.Process
	for range n {
		all = append(all, w.Host(config).Provider(harness.GoProvider()))
	}
	for _, p := range all {
		awaitListed(p, true)
	}
	return all
}

// rollWithControl restarts every provider by bowout, and then one without it.
func rollWithControl(t *testing.T, f *matrix.Fleet) {
	t.Helper()
	load := f.Consumer.Load(f.Providers...)
	f.Roll(load, matrix.Bowout, len(f.Providers))
	f.Cycle(load, 1)
	t.Log("bowout:", f.NoneLost(load))

	load = scene{World: f.World, p: f.Providers[0]}.running(f.Consumer.Call(cache))
	matrix.Deregister(f.Open(f.Registries[0]), 0)(f.Providers[0])
	require.Positive(t, load.Stop().Lost, "deregister and kill must lose requests")
}

func TestRollingRestartLosesNothingWithStockConsumers(t *testing.T) {
	everywhere(t, func(t *testing.T, w *harness.World) {
		f := &matrix.Fleet{World: w, Providers: providers(w, 2, harness.Short)}
		f.Consumer = w.NewHost().Consumer(harness.Poller(harness.Period))
		rollWithControl(t, f)
	})
}

func TestRollingRestartLosesNothingWithSubscribers(t *testing.T) {
	everywhere(t, func(t *testing.T, w *harness.World) {
		f := &matrix.Fleet{World: w, Providers: providers(w, 3, onlyAcks)}
		f.Consumer = w.Host("").Consumer(harness.Subscriber(cache))
		f.Providers[0].AwaitSubscribers(1)
		rollWithControl(t, f)
	})
}

func TestConcurrentOfflinesNeverGoBelowMinOnline(t *testing.T) {
	everywhere(t, func(t *testing.T, w *harness.World) {
		all := providers(w, 4, "defaults: {min_online: 2, consumer_cache: 1h}")
		for range 3 {
			var racing []*harness.Command
			for _, p := range all {
				racing = append(racing, p.Begin("offline", p.Addr(), "--no-wait"))
			}
			var out []*harness.Process
			for i, cmd := range racing {
				reply := cmd.Reply()
				require.Contains(t, []api.Code{api.OK, api.Refused}, reply.Exit, reply.Stderr)
				if reply.Exit == api.OK {
					out = append(out, all[i])
				}
			}
			require.Len(t, out, 2)
			for _, p := range all {
				awaitListed(p, !slices.Contains(out, p))
			}
			for _, p := range out {
				p.Online(p.Addr())
				awaitListed(p, true)
			}
		}
	})
}

// The agent dies at times that are spread over the few milliseconds in which it
// writes. Whichever step it was in, status and the registry must come to agree.
func TestAgentKilledAtAnyStepResumesOrUndoes(t *testing.T) {
	everywhere(t, func(t *testing.T, w *harness.World) {
		s := stage(w, onlyAcks)
		load := w.Host("").Consumer(harness.Subscriber(harness.Period)).Load(s.p, s.spare)
		s.p.AwaitSubscribers(1)
		client, random := s.p.Client(), rand.New(rand.NewPCG(1, 1))
		offline := func() api.Result { return client.Offline(t.Context(), api.OfflineRequest{Target: s.p.Addr()}, nil) }
		online := func() api.Result { return client.Online(t.Context(), api.OnlineRequest{Target: s.p.Addr()}, nil) }

		var took [2]time.Duration
		for round := range 5 {
			for i, step := range []func() api.Result{offline, online} {
				if round > 0 {
					go step()
					time.Sleep(time.Duration(random.Float64() * random.Float64() * float64(took[i])))
					s.p.RestartAgent()
					s.p.Await("has settled", func(p api.Provider) bool {
						return p.State == api.Online && listed(s.p) || p.State == api.Drained && !listed(s.p)
					})
				}
				began := time.Now()
				result := step()
				require.Equal(t, api.OK, result.Code, result.Error)
				took[i] = max(took[i], time.Since(began))
			}
			s.Traffic(load, s.p)
		}
		s.NoneLost(load)
	})
}

func TestProviderReplacedWhileTheAgentIsDownComesBack(t *testing.T) {
	everywhere(t, func(t *testing.T, w *harness.World) {
		s := stage(w, onlyAcks)
		load := w.Host("").Consumer(harness.Subscriber(harness.Period)).Load(s.p, s.spare)
		s.p.AwaitSubscribers(1)
		s.p.Offline(s.p.Addr())
		s.p.Agent.Kill()
		s.p.Restart()
		s.p.StartAgent()
		s.Traffic(load, s.p)
		s.p.AwaitState(api.Online)
		s.NoneLost(load)
	})
}

// An entry that bowout has put back must go when its owner does, as the original
// would have. One that an operator could have made must stay out of traffic.
func TestNoEntryOutlivesItsProcess(t *testing.T) {
	eachBackend(t, func(t *testing.T, b backend) {
		w := b.world(t, servers.Shared(t, b.kind))
		s, r := stage(w, brief), w.Open(w.Registries[0])
		ephemeral := func(e registry.Entry) bool { return e.Ephemeral }
		dies := func() {
			s.p.RestartAgent()
			s.p.Kill()
			w.Until("no entry is left", func() bool { return !slices.ContainsFunc(s.p.Entries(r), ephemeral) })
			awaitListed(s.p, false)
		}
		s.p.Offline(s.p.Addr())
		dies()

		s.p.Start()
		s.p.AwaitState(api.Online)
		awaitListed(s.p, true)
		if slices.ContainsFunc(s.p.Entries(r), ephemeral) && !b.keepsTheDead {
			s.p.Offline(s.p.Addr())
			s.p.Online(s.p.Addr())
			awaitListed(s.p, true)
			dies()
		}
	})
}

func TestHoldOutlivesRestartsUntilItIsReleased(t *testing.T) {
	everywhere(t, func(t *testing.T, w *harness.World) {
		s := stage(w, brief)
		s.p.Offline(s.p.Addr(), "--hold", "--reason", "disk swap")
		s.p.Offline(s.p.Addr()) // A deploy script's own offline does not weaken it.
		s.p.Restart()
		s.p.RestartAgent()
		held := s.p.Await("is held again", func(p api.Provider) bool {
			return p.State == api.Drained && slices.Contains(p.PIDs, s.p.PID()) && !listed(s.p)
		})
		require.True(t, held.Hold)
		require.Equal(t, "disk swap", held.Reason)

		require.Contains(t, s.p.Expect(api.Refused, "online", s.p.Addr()).Error, "--release")
		require.False(t, listed(s.p))
		s.p.Online(s.p.Addr(), "--release")
		awaitListed(s.p, true)
	})
}

// Consumers cannot refresh while the registry is away, so time spent then proves
// nothing. The only true answers are exit 6, or "safe" a whole cache period later.
func TestRegistryRestartInMidDrainGivesNoFalseSafe(t *testing.T) {
	eachBackend(t, func(t *testing.T, b backend) {
		server := servers.Start(t, b.kind)
		s := stage(b.world(t, server), "defaults: {consumer_cache: 4s, max_request: 1s}")
		stale := s.peer(true)
		calls := s.Load(harness.Rate, stale.call(0)) // They keep the drain open until the registry is down.
		cmd := s.drain()
		server.Stop()
		calls.Stop()
		stale.hangUp()
		time.Sleep(6 * time.Second)
		if cmd.Exited() {
			cmd.Expect(api.RegistryDown)
		}

		back := time.Now()
		server.Start(t)
		if reply := cmd.Reply(); reply.Exit != api.RegistryDown {
			require.True(t, reply.Safe, reply.Stdout)
			require.GreaterOrEqual(t, time.Since(back), 4*time.Second)
			require.False(t, listed(s.p))
		}
		s.p.Online(s.p.Addr())
		awaitListed(s.p, true)
	})
}
