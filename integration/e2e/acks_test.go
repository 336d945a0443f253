package e2e

import (
	"errors"
	"fmt"
	"net"
	"net/url"
	"syscall"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"
	"github.com/stretchr/testify/require"

	"github.com/bowout/bowout/agent/api"
	"github.com/bowout/bowout/integration/harness"
	"github.com/bowout/bowout/integration/servers"
	"github.com/bowout/bowout/notify/wire"
)

func TestSubscriberInMidCallAcknowledgesOnlyWhenItIsOver(t *testing.T) {
	s := stage(onEtcd(t), onlyAcks)
	load := s.running(s.subscriber().Call(cache))
	require.Equal(t, acknowledged, s.safe(s.drain()).Evidence)
	s.NoneLost(load)
}

func TestAcknowledgementsCountOnlyIfDeclared(t *testing.T) {
	s := stage(onEtcd(t), harness.Short)
	s.subscriber().Reach(s.p)
	reply := s.p.Offline(s.p.Addr())
	require.GreaterOrEqual(t, reply.Took, cache)
	require.Equal(t, "waited", reply.Providers[0].Evidence.NewCalls)
	require.Contains(t, fmt.Sprint(reply.Providers[0].Notes), "consumers_acknowledge")
}

func TestNoSubscriberIsNoAcknowledgement(t *testing.T) {
	s := stage(onEtcd(t), acksOrShort)
	reply := s.p.Offline(s.p.Addr())
	require.GreaterOrEqual(t, reply.Took, cache)
	require.Equal(t, "waited", reply.Providers[0].Evidence.NewCalls)
}

func TestEverySubscriberMustAcknowledge(t *testing.T) {
	s := stage(onEtcd(t), onlyAcks)
	shared := s.Host("")
	prompt, neighbour, remote := listen(shared, "prompt", false), listen(shared, "neighbour", false), listen(s.Host(""), "remote", false)
	cmd := s.drain()
	for _, l := range []*listener{prompt, remote} {
		l.ack(l.next(wire.EventOffline))
	}
	s.holds(cmd, time.Second)
	s.blockedBy("neighbour")
	neighbour.ack(neighbour.next(wire.EventOffline))
	require.Equal(t, acknowledged, s.safe(cmd).Evidence)
}

func TestAcknowledgementOfAnEarlierOfflineDoesNotCount(t *testing.T) {
	s := stage(onEtcd(t), onlyAcks)
	l := listen(s.Host(""), "checkout", false)
	first := s.drain()
	l.ack(l.next(wire.EventOffline))
	first.Expect(api.OK)
	s.p.Online(s.p.Addr())

	second := s.drain()
	s.holds(second, time.Second)
	l.ack(l.next(wire.EventOffline))
	s.safe(second)
}

func TestSubscriberThatJoinsInMidDrainIsToldAndAwaited(t *testing.T) {
	s := stage(onEtcd(t), onlyAcks)
	early := listen(s.Host(""), "early", false)
	cmd := s.drain()
	notice := early.next(wire.EventOffline)

	late := listen(s.Host(""), "late", false)
	require.Len(t, late.current, 1)
	require.Equal(t, s.p.Addr(), late.current[0].Address)
	s.blockedBy("late")
	early.ack(notice)
	s.holds(cmd, time.Second)
	late.ack(late.current[0])
	s.safe(cmd)
}

func TestWaitingOverridesASilentSubscriberButNeverAProxy(t *testing.T) {
	s := stage(onEtcd(t), brief)
	h := s.Host("")
	listen(h, "silent", false)
	proxy := listen(h, "edge", true)
	cmd := s.drain()
	s.holds(cmd, cache)
	s.blockedBy("edge")
	proxy.ack(proxy.next(wire.EventOffline))
	require.Equal(t, "waited", s.safe(cmd).Evidence.NewCalls)
}

func TestConsumerThatNeverSubscribedVetoesAcknowledgements(t *testing.T) {
	t.Parallel()
	for name, place := range map[string]func(scene, *harness.Process) *harness.Host{
		"on its own host":               func(s scene, _ *harness.Process) *harness.Host { return s.NewHost() },
		"behind a subscribed neighbour": func(_ scene, subscriber *harness.Process) *harness.Host { return subscriber.Beside() },
	} {
		t.Run(name, func(t *testing.T) {
			s := stage(onEtcd(t), acksOrShort)
			subscriber := s.subscriber()
			subscriber.Reach(s.p)
			stock := place(s, subscriber).Consumer(harness.Poller(harness.Period))
			load := stock.Load(s.p, s.spare)

			began := time.Now()
			verdict := s.safe(s.drain())
			require.GreaterOrEqual(t, time.Since(began), cache)
			require.Equal(t, "waited", verdict.Evidence.NewCalls)
			require.Contains(t, fmt.Sprint(verdict.Notes), stock.IP, "the result names who made it wait")
			s.NoneLost(load)
		})
	}
}

// The stock consumer is between two calls: all there is to see is an idle connection.
func TestIdleStrangerVetoesAcknowledgementsUnlessIgnored(t *testing.T) {
	s := stage(onEtcd(t), onlyAcks)
	s.subscriber().Reach(s.p)
	stranger := s.peer(true)
	s.NoneLost(s.running(stranger.call(0)))
	s.holds(s.drain(), cache)
	s.blockedBy(stranger.ip)

	s.p.Configure("defaults: {consumer_cache: 1h, consumers_acknowledge: true, ignore_peers: [" + stranger.ip + "/32]}")
	s.p.RestartAgent()
	require.Equal(t, acknowledged, s.safe(s.drain()).Evidence)
}

// The consumer has not called yet, so only the registry knows of it.
func TestListedConsumerVetoesAcknowledgementsUnlessIgnored(t *testing.T) {
	t.Parallel()
	w := harness.New(t, servers.Shared(t, servers.ZooKeeper).URL())
	w.Service = "bowout." + w.Name
	h, stranger := w.Host(onlyAcks), w.NewHost().IP
	port, err := net.Listen("tcp", h.Addr())
	require.NoError(t, err)
	defer port.Close()
	conn, _, err := zk.Connect([]string{h.RegistryAddr()}, time.Minute, zk.WithLogInfo(false))
	require.NoError(t, err)
	defer conn.Close()
	for dir, node := range map[string]string{"providers": "dubbo://" + h.Addr(), "consumers": "consumer://" + stranger} {
		path := ""
		for _, name := range []string{"dubbo", w.Service, dir, url.QueryEscape(node + "/" + w.Service + "?interface=" + w.Service)} {
			path += "/" + name
			if _, err := conn.Create(path, nil, 0, zk.WorldACL(zk.PermAll)); !errors.Is(err, zk.ErrNodeExists) {
				require.NoError(t, err)
			}
		}
	}
	s, l := scene{World: w, p: &harness.Process{Host: h}}, listen(w.Host(""), "checkout", false)
	cmd := h.Begin("offline", h.Addr(), "--force")
	l.ack(l.next(wire.EventOffline))
	s.holds(cmd, cache)
	s.blockedBy(stranger)

	h.Configure("defaults: {consumer_cache: 1h, consumers_acknowledge: true, ignore_peers: [" + stranger + "]}")
	h.RestartAgent()
	require.Equal(t, acknowledged, h.Offline(h.Addr()).Providers[0].Evidence)
}

func TestBrokenStreamIsUnacknowledgedUntilGoodbye(t *testing.T) {
	s := stage(onEtcd(t), onlyAcks)
	h := s.Host("")
	good, broken := listen(h, "good", false), listen(h, "broken", false)
	require.NoError(t, broken.stream.Close())
	cmd := s.drain()
	good.ack(good.next(wire.EventOffline))
	s.holds(cmd, cache)
	s.blockedBy("broken")
	require.NoError(t, broken.client.Goodbye(t.Context(), broken.stream.ID))
	s.safe(cmd)
}

func TestFrozenSubscriberIsAwaitedUntilItsProcessExits(t *testing.T) {
	s := stage(onEtcd(t), onlyAcks)
	frozen := s.subscriber()
	good := listen(frozen.Host, "good", false)
	frozen.Signal(syscall.SIGSTOP)
	cmd := s.drain()
	good.ack(good.next(wire.EventOffline))
	s.holds(cmd, cache)
	frozen.Kill()
	s.safe(cmd)
}

// It has made no call yet, so no connection gives it away.
func TestSubscriberThatVanishesWithItsAgentIsUnacknowledgedNotGone(t *testing.T) {
	t.Parallel()
	for name, sig := range map[string]syscall.Signal{"crashed": syscall.SIGKILL, "stopped": syscall.SIGTERM, "cut off": syscall.SIGSTOP} {
		t.Run(name, func(t *testing.T) {
			s := stage(onEtcd(t), onlyAcks)
			lost := s.subscriber()
			good := listen(s.Host(""), "good", false)
			if lost.Agent.Signal(sig); sig != syscall.SIGSTOP {
				lost.Agent.Wait()
			}
			cmd := s.drain()
			good.ack(good.next(wire.EventOffline))
			s.holds(cmd, beyond)
			s.blockedBy("checkout")

			load := s.Load(harness.Rate, lost.Call(harness.Work))
			s.Traffic(load, s.p)
			lost.RestartAgent()
			require.Equal(t, acknowledged, s.safe(cmd).Evidence)
			s.Traffic(load, s.spare)
			s.NoneLost(load)
		})
	}
}

func TestSubscriberNeverDropsItsLastAddress(t *testing.T) {
	w := onEtcd(t)
	s := scene{World: w, p: w.Host(onlyAcks).Provider(harness.GoProvider())}
	load := s.subscriber().Load(s.p)
	cmd := s.drain("--force")
	s.holds(cmd, cache)
	s.Traffic(load, s.p)

	another := w.NewHost().Provider(harness.GoProvider())
	require.Equal(t, acknowledged, s.safe(cmd).Evidence)
	s.Traffic(load, another)
	s.NoneLost(load)
}
