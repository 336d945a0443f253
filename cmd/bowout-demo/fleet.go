package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"

	"go.etcd.io/etcd/server/v3/embed"
	"go.uber.org/zap"

	"github.com/bowout/bowout/agent/api"
	"github.com/bowout/bowout/internal/child"
	"github.com/bowout/bowout/internal/ledger"
	"github.com/bowout/bowout/internal/sample"
	"github.com/bowout/bowout/sdk"
)

const (
	patience = time.Minute

	agentConfig = `socket: %q
state_dir: %q
addresses: [%s]
registries: [{name: main, url: "etcd://%s"}]
defaults: {consumers_acknowledge: true}
providers: [{name: orders, port: %d}]
`
)

// fleet is etcd, three providers and a consumer. Each application has a loopback
// address and an agent to itself, as if on a host of its own.
type fleet struct {
	dir, etcd string
	directory *directory
	hosts     []*host
	ledger    ledger.Ledger
	call      ledger.Call

	children []*child.Process
	closers  []func()
}

type host struct {
	addr, socket string
	agent        *api.Client
	provider     *child.Process
}

func (f *fleet) start(ctx context.Context) (err error) {
	if f.dir, err = os.MkdirTemp("", "bowout-demo"); err != nil {
		return err
	}
	f.closers = append(f.closers, func() { os.RemoveAll(f.dir) })
	if err := f.startEtcd(ctx); err != nil {
		return err
	}
	for _, ip := range []string{"127.0.0.2", "127.0.0.3", "127.0.0.4"} {
		h, err := f.startHost(ctx, ip)
		if err != nil {
			return err
		}
		f.hosts = append(f.hosts, h)
		if err := f.startProvider(h); err != nil {
			return err
		}
	}
	return f.startConsumer(ctx, "127.0.0.5")
}

func (f *fleet) close() {
	for _, undo := range slices.Backward(f.closers) {
		undo()
	}
}

// explain adds what the agents and providers printed to err.
func (f *fleet) explain(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return errors.New("interrupted")
	}
	for _, p := range f.children {
		if log := p.Log(); log != "" {
			err = fmt.Errorf("%w\nprocess %d printed:\n%s", err, p.PID(), log)
		}
	}
	return err
}

func (f *fleet) startEtcd(ctx context.Context) error {
	anyPort := []url.URL{{Scheme: "http", Host: "127.0.0.1:0"}}
	c := embed.NewConfig()
	c.Dir = filepath.Join(f.dir, "etcd")
	c.ListenClientUrls, c.AdvertiseClientUrls, c.ListenPeerUrls, c.AdvertisePeerUrls = anyPort, anyPort, anyPort, anyPort
	c.InitialCluster = c.InitialClusterFromName(c.Name)
	c.EnableGRPCGateway = false
	c.ZapLoggerBuilder = embed.NewZapLoggerBuilder(zap.NewNop())
	server, err := embed.StartEtcd(c)
	if err != nil {
		return fmt.Errorf("starting etcd: %w", err)
	}
	f.closers = append(f.closers, server.Close)
	select {
	case <-server.Server.ReadyNotify():
	case <-ctx.Done():
		return ctx.Err()
	}
	f.etcd = server.Clients[0].Addr().String()
	if f.directory, err = openDirectory(f.etcd); err != nil {
		return err
	}
	f.closers = append(f.closers, func() { f.directory.Close() })
	return nil
}

func (f *fleet) startHost(ctx context.Context, ip string) (*host, error) {
	free, err := net.Listen("tcp", ip+":0")
	if err != nil {
		return nil, err
	}
	free.Close()
	base := filepath.Join(f.dir, ip)
	h := &host{addr: free.Addr().String(), socket: base + ".sock"}
	h.agent = api.NewClient(h.socket)

	config := fmt.Appendf(nil, agentConfig, h.socket, base, ip, f.etcd, free.Addr().(*net.TCPAddr).Port)
	if err := os.WriteFile(base+".yaml", config, 0o600); err != nil {
		return nil, err
	}
	agent, err := f.spawn(ip, roleAgent, base+".yaml")
	if err != nil {
		return nil, err
	}
	err = until(ctx, "the agent answers", func() bool { return agent.Exited() || h.agent.Status(ctx, "").Code == api.OK })
	if agent.Exited() {
		return nil, errors.New("an agent exited")
	}
	return h, err
}

func (f *fleet) startProvider(h *host) (err error) {
	h.provider, err = f.spawn(h.addr, roleProvider, f.etcd, h.addr)
	return err
}

// spawn starts a copy of this program. The user's own BOWOUT_* variables must not
// point it at anything real, so it gets no environment.
func (f *fleet) spawn(name string, args ...string) (*child.Process, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	cmd := exec.Command(self, args...)
	cmd.Env = []string{}
	p, err := child.Start(cmd, func(line string) bool { return f.ledger.Observe(name, line) })
	if err != nil {
		return nil, err
	}
	f.children, f.closers = append(f.children, p), append(f.closers, p.Kill)
	return p, nil
}

// startConsumer makes this process a subscriber. As long as no notice comes, it
// is like any consumer with a cache.
func (f *fleet) startConsumer(ctx context.Context, ip string) error {
	h, err := f.startHost(ctx, ip)
	if err != nil {
		return err
	}
	consumer, err := sdk.Subscribe(service, sdk.Options{Name: "checkout", Socket: h.socket, Log: slog.New(slog.DiscardHandler)})
	if err != nil {
		return err
	}
	pool := consumer.NewPool(f.directory.lookup, cache)
	f.closers = append(f.closers, func() { consumer.Close() }, pool.Close)
	call := sample.Subscriber(pool, sample.Transport(ip))
	f.call = func(ctx context.Context, id string) (string, error) { return call(ctx, id, work) }

	warmup := f.ledger.Start(rate, f.call)
	defer warmup.Stop()
	synced, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	return errors.Join(consumer.WaitSynced(synced), traffic(ctx, warmup, f.hosts...))
}

// roll restarts each provider under load, and returns the median time of a stop.
func (f *fleet) roll(ctx context.Context, prepare func(context.Context, *host) error) (ledger.Tally, time.Duration, error) {
	load := f.ledger.Start(rate, f.call)
	defer load.Stop()
	var times []time.Duration
	for _, h := range f.hosts {
		if err := traffic(ctx, load, f.hosts...); err != nil {
			return ledger.Tally{}, 0, err
		}
		began := time.Now()
		if err := prepare(ctx, h); err != nil {
			return ledger.Tally{}, 0, err
		}
		h.provider.Kill()
		times = append(times, time.Since(began))
		if err := f.startProvider(h); err != nil {
			return ledger.Tally{}, 0, err
		}
	}
	err := traffic(ctx, load, f.hosts...)
	return load.Stop(), ledger.Quantile(times, 0.5), err
}

// deregister is what a deploy script does without bowout.
func (f *fleet) deregister(sleep time.Duration) func(context.Context, *host) error {
	return func(ctx context.Context, h *host) error {
		if err := f.directory.DeleteEndpoint(ctx, key(h.addr)); err != nil {
			return err
		}
		return pause(ctx, sleep)
	}
}

// offline is `bowout offline orders`. Nothing calls online: the agent sees the
// new process for itself.
func offline(ctx context.Context, h *host) error {
	if result := h.agent.Offline(ctx, api.OfflineRequest{Target: "orders"}, nil); !result.Safe {
		return errors.New(result.Error)
	}
	return nil
}

// traffic waits until each provider has answered a few more requests.
func traffic(ctx context.Context, load *ledger.Load, hosts ...*host) error {
	now := time.Now()
	return until(ctx, "every provider has traffic", func() bool {
		return !slices.ContainsFunc(hosts, func(h *host) bool { return load.Served(h.addr, now) < rate/10 })
	})
}

func until(ctx context.Context, what string, cond func() bool) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for !cond() {
		if err := pause(ctx, 20*time.Millisecond); err != nil {
			return fmt.Errorf("waiting until %s: %w", what, err)
		}
	}
	return nil
}

func pause(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(d):
		return nil
	}
}
