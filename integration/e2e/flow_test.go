package e2e

import (
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/bowout/bowout/agent/api"
	"github.com/bowout/bowout/integration/harness"
	"github.com/bowout/bowout/integration/stock"
	"github.com/bowout/bowout/notify/wire"
)

func TestEveryKindOfTargetFindsTheProviderAndNoOther(t *testing.T) {
	s := stage(onEtcd(t), brief+"providers: [{name: shop, port: $PORT}]")
	other := s.p.Beside()
	other.Name += "x"
	bystander := other.Provider(harness.GoProvider())
	for _, target := range []string{"shop", s.Service, ":" + strconv.Itoa(s.p.Port), s.p.Addr(), "--pid=" + strconv.Itoa(s.p.PID())} {
		reply := s.p.Offline(target)
		require.True(t, reply.Changed, target)
		require.Len(t, reply.Providers, 1, target)
		require.Equal(t, "shop", reply.Providers[0].Name)
		require.Equal(t, []bool{false, true, true}, []bool{listed(s.p), listed(s.spare), listed(bystander)}, target)
		require.True(t, s.p.Online(target).Changed, target)
		require.True(t, listed(s.p), target)
	}
	require.False(t, s.p.Online("shop").Changed)
}

func TestEveryEntryOfTheProcessIsMarked(t *testing.T) {
	s := stage(onEtcd(t), brief)
	s.p.AwaitState(api.Online)
	lookup := func(layout, service string) []string {
		addrs, err := stock.Lookup(t.Context(), s.p.Registry, layout, service)
		require.NoError(t, err)
		return addrs
	}

	fresh := register(s.World, "etcd/go-zero", s.Name+"fresh", s.p.Addr())
	s.p.Offline(s.Service, "--force")
	require.Empty(t, lookup("etcd/go-zero", fresh), "an entry made just before the offline")

	late := register(s.World, "etcd/kratos", s.Name+"late", s.p.Addr())
	s.Until("an entry made during the offline is marked", func() bool { return len(lookup("etcd/kratos", late)) == 0 })

	s.p.Online(s.Service)
	require.Equal(t, []string{s.p.Addr()}, lookup("etcd/go-zero", fresh))
	require.Equal(t, []string{s.p.Addr()}, lookup("etcd/kratos", late))
}

func TestOnlineRestoresValueAndLease(t *testing.T) {
	s := stage(onEtcd(t), brief)
	etcd, key := s.Etcd(s.p.Registry), s.Service+"/"+s.p.Addr()
	_, err := etcd.Put(t.Context(), key, `{"Op":0,"Addr":"`+s.p.Addr()+`","Metadata":{"weight":7}}`, clientv3.WithIgnoreLease())
	require.NoError(t, err)
	before, err := etcd.Get(t.Context(), key)
	require.NoError(t, err)

	s.p.Offline(s.p.Addr())
	s.p.RestartAgent()
	s.p.Online(s.p.Addr())

	after, err := etcd.Get(t.Context(), key)
	require.NoError(t, err)
	require.Len(t, after.Kvs, 1)
	require.Equal(t, before.Kvs[0].Value, after.Kvs[0].Value)
	require.Equal(t, before.Kvs[0].Lease, after.Kvs[0].Lease)
}

func TestDryRunChangesNothingAndShowsTheDefaultBounds(t *testing.T) {
	s := stage(onEtcd(t), "")
	reply := s.p.Expect(api.OK, "offline", s.p.Addr(), "--dry-run")
	require.False(t, reply.Safe || reply.Changed)
	require.NotEmpty(t, reply.Providers[0].Entries[0].Writes)
	require.GreaterOrEqual(t, reply.Providers[0].WorstCaseMS, (66 * time.Second).Milliseconds())
	require.True(t, listed(s.p))
	require.Empty(t, listen(s.p.Host, "late", false).current)
}

func TestNoWaitIsNotSafeAndIsOnDisk(t *testing.T) {
	s := stage(onEtcd(t), harness.Short)
	require.False(t, s.p.Expect(api.OK, "offline", s.p.Addr(), "--no-wait").Safe)
	s.p.RestartAgent()
	for _, phase := range s.p.AwaitState(api.Drained).Phases {
		require.Equal(t, "done", phase.Outcome, phase.Name)
	}
	require.False(t, listed(s.p))
}

func TestMissedDeadlineLeavesItDrainingMarkedAndAlive(t *testing.T) {
	s := stage(onEtcd(t), endless)
	s.drain()
	for _, flag := range []string{"--force", "--stop"} {
		reply := s.p.Expect(api.Deadline, "offline", s.p.Addr(), "--timeout", "1s", flag)
		require.False(t, reply.Safe)
		require.Equal(t, api.Draining, reply.Providers[0].State)
		require.NotEmpty(t, reply.Providers[0].Blockers)
		require.Contains(t, reply.Error, "consumer_cache")
		require.False(t, listed(s.p) || s.p.Exited())
	}
}

func TestOnlineCancelsADrain(t *testing.T) {
	s := stage(onEtcd(t), endless)
	l := listen(s.Host(""), "checkout", false)
	cmd := s.drain()
	notice := l.next(wire.EventOffline)
	s.p.Online(s.p.Addr())

	require.False(t, cmd.Expect(api.Deadline).Safe)
	require.True(t, listed(s.p))
	require.Equal(t, s.p.Addr(), l.next(wire.EventOnline).Address)
	require.Equal(t, api.NotFound, api.CodeOf(l.client.Acknowledge(t.Context(), notice.ID)), "the notice is stale")
}

func TestSecondOfflineJoinsTheFirstAndOutlivesItsCaller(t *testing.T) {
	s := stage(onEtcd(t), onlyAcks)
	l := listen(s.Host(""), "checkout", false)
	first := s.drain("--reason", "first")
	notice := l.next(wire.EventOffline)
	since := s.p.AwaitState(api.Draining).Since

	second := s.drain()
	first.Kill()
	s.holds(second, time.Second)
	l.ack(notice)
	verdict := s.safe(second)
	require.False(t, second.Reply().Changed)
	require.Equal(t, "first", verdict.Reason)
	require.True(t, since.Equal(verdict.Since))
}

func TestCallerThatDisconnectsCancelsNothing(t *testing.T) {
	s := stage(onEtcd(t), harness.Short)
	s.drain().Kill()
	s.p.AwaitState(api.Drained)
	require.False(t, listed(s.p))
}

func TestUndoneMarkIsMadeAgainAndTheClockStartsOver(t *testing.T) {
	s := stage(onEtcd(t), harness.Short)
	r := s.Open(s.p.Registry)
	entry := s.p.Entries(r)[0]
	s.p.Offline(s.p.Addr())

	undone := time.Now()
	require.NoError(t, r.Unmark(t.Context(), entry))
	s.p.Offline(s.p.Addr()) // It must not repeat the verdict that it has in memory.
	require.GreaterOrEqual(t, time.Since(undone), cache)
	require.False(t, listed(s.p))

	require.NoError(t, r.Unmark(t.Context(), entry))
	awaitListed(s.p, false)
}

func TestDeadProviderIsMarkedAndSafeAtOnce(t *testing.T) {
	w := onEtcd(t)
	h := w.Host(endless)
	register(w, "", w.Name, h.Addr())

	// It is the last of its service, too: the guard lets an unhealthy target pass.
	reply := h.Offline(h.Addr())
	require.Equal(t, api.Evidence{NewCalls: "dead", RunningCalls: "dead"}, reply.Providers[0].Evidence)
	require.False(t, listed(&harness.Process{Host: h}))
}

func TestFrozenProviderIsNotDead(t *testing.T) {
	s := stage(onEtcd(t), endless)
	s.p.Signal(syscall.SIGSTOP)
	s.holds(s.drain(), cache)
}

func TestProviderThatHasClosedItsPortIsNotDeadUntilItExits(t *testing.T) {
	s := stage(onEtcd(t), endless)
	cmd := s.drain()
	load := s.running(s.peer(true).call(beyond))
	s.p.Signal(syscall.SIGTERM)
	cmd.Expect(api.OK)
	s.p.Kill()
	s.NoneLost(load)
}

func TestAgentsAreNotInTheDataPath(t *testing.T) {
	s := stage(onEtcd(t), onlyAcks)
	c := s.subscriber()
	load := c.Load(s.p, s.spare)
	for _, sig := range []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL} {
		for _, h := range []*harness.Process{s.p, c} {
			h.Agent.Signal(sig)
			h.Agent.Wait()
		}
		s.Traffic(load, s.p, s.spare)
		s.p.StartAgent()
		c.StartAgent()
	}
	require.Equal(t, acknowledged, s.safe(s.drain()).Evidence)
	s.NoneLost(load)
}
