// Package e2e holds bowout to its promises from outside, with the real binary,
// real registries and real processes. Each test is named after a rule. Rules that
// depend on the registry run on every back end, and the others on etcd.
package e2e

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/bowout/bowout/agent/api"
	"github.com/bowout/bowout/integration/harness"
	"github.com/bowout/bowout/integration/servers"
	"github.com/bowout/bowout/integration/stock"
	"github.com/bowout/bowout/internal/ledger"
	"github.com/bowout/bowout/internal/sample"
	"github.com/bowout/bowout/notify/wire"
)

func TestMain(m *testing.M) { harness.Main(m) }

const (
	// cache and maxRequest are the bounds of harness.Short.
	cache      = 2 * time.Second
	maxRequest = time.Second
	// beyond is longer than both.
	beyond = cache + maxRequest + time.Second

	// brief suits tests with no consumer to lose a request.
	brief = "defaults: {consumer_cache: 200ms, max_request: 100ms}\n"
	// endless keeps a drain going for as long as the test lasts.
	endless = "defaults: {consumer_cache: 1h, max_request: 1h}\n"
	// onlyAcks makes acknowledgements the only way to a verdict.
	onlyAcks = "defaults: {consumer_cache: 1h, max_request: 1h, consumers_acknowledge: true}\n"
	// acksOrShort allows both ways.
	acksOrShort = "defaults: {consumer_cache: 2s, max_request: 1s, consumers_acknowledge: true}\n"
)

var acknowledged = api.Evidence{NewCalls: "acknowledged", RunningCalls: "acknowledged"}

// scene is a provider p, with an agent, and a spare that satisfies the guard.
type scene struct {
	*harness.World
	p, spare *harness.Process
}

// onEtcd makes the test parallel, and returns a world on the shared etcd.
func onEtcd(t *testing.T) *harness.World {
	t.Helper()
	t.Parallel()
	return harness.New(t, servers.Shared(t, servers.Etcd).URL())
}

func stage(w *harness.World, config string, flags ...string) scene {
	w.T.Helper()
	s := scene{w, w.Host(config).Provider(harness.GoProvider(flags...)), w.NewHost().Provider(harness.GoProvider(flags...))}
	awaitListed(s.p, true)
	awaitListed(s.spare, true)
	return s
}

// subscriber starts a consumer that never polls, so that only notices move it.
func (s scene) subscriber() *harness.Process {
	s.T.Helper()
	c := s.Host("").Consumer(harness.Subscriber(time.Hour))
	s.p.AwaitSubscribers(1)
	return c
}

// drain begins an offline with a deadline that the test never reaches, and waits
// until consumers can see the mark.
func (s scene) drain(flags ...string) *harness.Command {
	s.T.Helper()
	cmd := s.p.Begin("offline", append([]string{s.p.Addr(), "--timeout", "1h"}, flags...)...)
	awaitListed(s.p, false)
	return cmd
}

// holds requires that the command is still waiting after d.
func (s scene) holds(cmd *harness.Command, d time.Duration) {
	s.T.Helper()
	select {
	case <-cmd.Done():
		s.T.Fatalf("the command ended too soon: %s", cmd.Reply().Stdout)
	case <-time.After(d):
	}
}

// blockedBy waits until a blocker of p names text.
func (s scene) blockedBy(text string) {
	s.T.Helper()
	s.p.Await("is blocked by "+text, func(p api.Provider) bool { return strings.Contains(fmt.Sprint(p.Blockers), text) })
}

// safe requires that the command says "safe", sends p SIGKILL at once, and
// returns what the command said of it.
func (s scene) safe(cmd *harness.Command) api.Provider {
	s.T.Helper()
	reply := cmd.Expect(api.OK)
	s.p.Kill()
	require.True(s.T, reply.Safe, reply.Stdout)
	require.Len(s.T, reply.Providers, 1)
	require.Equal(s.T, api.Drained, reply.Providers[0].State)
	require.Empty(s.T, reply.Providers[0].Blockers)
	return reply.Providers[0]
}

// running begins calls until one runs on p, and returns their load.
func (s scene) running(call ledger.Call) *ledger.Load {
	s.T.Helper()
	load := s.Ledger.Open()
	for range 20 {
		id := load.Send(call)
		s.Until("a call runs", func() bool { return len(s.Ledger.RanOn(id)) > 0 })
		if s.Ledger.RanOn(id)[0] == s.p.Addr() {
			return load
		}
	}
	s.T.Fatal("no call went to the provider")
	return nil
}

// peer is a consumer on a host of its own that calls p whatever the registry says.
type peer struct {
	ip     string
	call   func(work time.Duration) ledger.Call
	hangUp func()
}

func (s scene) peer(keepAlive bool) peer {
	ip := s.NewHost().IP
	transport := sample.Transport(ip)
	transport.DisableKeepAlives = !keepAlive
	s.T.Cleanup(transport.CloseIdleConnections)
	return peer{ip: ip, hangUp: transport.CloseIdleConnections, call: func(work time.Duration) ledger.Call {
		return func(ctx context.Context, id string) (string, error) {
			return ledger.Post(ctx, transport, s.p.Addr(), id, work)
		}
	}}
}

// listed reports whether a stock consumer of p's first registry would choose it now.
func listed(p *harness.Process) bool {
	p.World.T.Helper()
	return listedIn(p, p.Registry)
}

func listedIn(p *harness.Process, url string) bool {
	p.World.T.Helper()
	var addrs []string
	p.World.Until("the registry answers", func() bool {
		ctx, cancel := context.WithTimeout(p.World.T.Context(), 10*time.Second)
		defer cancel()
		var err error
		if addrs, err = stock.Lookup(ctx, url, "", stock.Service(url, "", p.Name)); err != nil {
			p.World.T.Log(err)
		}
		return err == nil
	})
	return slices.Contains(addrs, p.Addr())
}

func awaitListed(p *harness.Process, want bool) {
	p.World.T.Helper()
	p.World.Until(fmt.Sprintf("%s is listed: %v", p.Addr(), want), func() bool { return listed(p) == want })
}

// register adds an entry for addr that belongs to the test, and not to the process there.
func register(w *harness.World, layout, name, addr string) (service string) {
	w.T.Helper()
	url := w.Registries[0]
	service = stock.Service(url, layout, name)
	deregister, err := stock.Register(w.T.Context(), url, layout, service, addr)
	require.NoError(w.T, err)
	w.T.Cleanup(func() { require.NoError(w.T, deregister(context.Background())) })
	return service
}

// listener is a subscriber that does only what the test tells it to.
type listener struct {
	t      testing.TB
	client *api.Client
	stream *api.Stream[wire.Event]
	// current are the notices that came before synced.
	current []wire.Notice
}

func listen(h *harness.Host, name string, proxy bool) *listener {
	l := &listener{t: h.World.T, client: h.Client()}
	l.t.Helper()
	ctx, cancel := context.WithTimeout(l.t.Context(), harness.Patience)
	l.t.Cleanup(cancel)
	var err error
	l.stream, err = l.client.Subscribe(ctx, api.SubscribeRequest{Services: []string{h.Service}, Name: name, Proxy: proxy})
	require.NoError(l.t, err)
	for {
		event, err := l.stream.Next()
		require.NoError(l.t, err)
		if event.Name == wire.EventSynced {
			return l
		}
		l.current = append(l.current, event.Notice)
	}
}

// next returns the next event of that name.
func (l *listener) next(name string) wire.Notice {
	l.t.Helper()
	for {
		event, err := l.stream.Next()
		require.NoError(l.t, err, "waiting for the event %s", name)
		if event.Name == name {
			return event.Notice
		}
	}
}

func (l *listener) ack(n wire.Notice) {
	l.t.Helper()
	require.NoError(l.t, l.client.Acknowledge(l.t.Context(), n.ID))
}
