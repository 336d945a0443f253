package agent

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/bowout/bowout/agent/api"
	"github.com/bowout/bowout/agent/config"
	"github.com/bowout/bowout/agent/journal"
	"github.com/bowout/bowout/notify"
	"github.com/bowout/bowout/registry"
	"github.com/bowout/bowout/registry/consul"
	"github.com/bowout/bowout/registry/etcd"
	"github.com/bowout/bowout/registry/eureka"
	"github.com/bowout/bowout/registry/nacos"
	"github.com/bowout/bowout/registry/zookeeper"
)

var openers = map[string]registry.Opener{
	"consul":    consul.Open,
	"etcd":      etcd.Open,
	"eureka":    eureka.Open,
	"nacos":     nacos.Open,
	"zookeeper": zookeeper.Open,
}

// OpenRegistry opens the back end that a registry's URL names. It may write in dir.
func OpenRegistry(r config.Registry, dir string, log *slog.Logger) (registry.Registry, error) {
	scheme, options, err := r.Options()
	if err != nil {
		return nil, err
	}
	open := openers[scheme]
	if open == nil {
		return nil, fmt.Errorf("there is no back end for %s://", scheme)
	}
	options.Dir, options.Log = dir, log
	return open(options)
}

// backend is one configured registry.
type backend struct {
	registry.Registry
	name string
	// board is the backend whose exchange carries this one's claims: often itself.
	board    *backend
	exchange *notify.Exchange
	// private: the exchange is in memory, so no other host sees it.
	private bool

	// finding admits one Find at a time, and guards its result.
	finding chan struct{}
	found   []registry.Entry
	foundAt time.Time
	findErr error
}

func (a *Agent) openBackends(cfg *config.Config) error {
	for _, r := range cfg.Registries {
		dir := filepath.Join(cfg.StateDir, "registries", url.PathEscape(r.Name))
		opened, err := OpenRegistry(r, dir, a.log.With("registry", r.Name))
		if err != nil {
			return api.Errorf(api.BadUsage, "registry %q: %v", r.Name, err)
		}
		b := &backend{Registry: opened, name: r.Name, finding: make(chan struct{}, 1)}
		if board, ok := opened.(registry.Board); ok {
			b.board, b.exchange = b, notify.NewExchange(board, a.self)
		}
		a.backends = append(a.backends, b)
	}
	for i, b := range a.backends {
		if b.board != nil {
			continue
		}
		want := cfg.Registries[i].Board
		if j := slices.IndexFunc(a.backends, func(o *backend) bool { return o.shared() && (want == "" || want == o.name) }); j >= 0 {
			b.board = a.backends[j]
		} else {
			b.board, b.exchange, b.private = b, notify.NewExchange(&notify.Memory{}, a.self), true
		}
	}
	return nil
}

func (b *backend) shared() bool { return b.board == b && !b.private }

func (a *Agent) sharedExchanges() (exchanges []*notify.Exchange) {
	for _, b := range filter(a.backends, (*backend).shared) {
		exchanges = append(exchanges, b.exchange)
	}
	return exchanges
}

// backend returns the registry of that name, or nil.
func (a *Agent) backend(name string) *backend {
	if i := slices.IndexFunc(a.backends, func(b *backend) bool { return b.name == name }); i >= 0 {
		return a.backends[i]
	}
	return nil
}

// leaser returns nil unless e lapses by itself.
func (a *Agent) leaser(e journal.Entry) registry.Leaser {
	if b := a.backend(e.Registry); b != nil && e.Ephemeral {
		leaser, _ := b.Registry.(registry.Leaser)
		return leaser
	}
	return nil
}

// with calls f on the named registry, and gives a failure its exit code.
func (a *Agent) with(name string, f func(*backend) error) error {
	b := a.backend(name)
	if b == nil {
		return api.Errorf(api.RegistryDown, "registry %q holds marks of ours: put it back in the config", name)
	}
	err := f(b)
	if _, coded := errors.AsType[*api.Error](err); err == nil || coded {
		return err
	}
	if errors.Is(err, registry.ErrLocked) {
		return api.Errorf(api.RegistryDown, "registry %q: %w: try again in %s", name, err, registry.LockLife)
	}
	if errors.Is(err, registry.ErrDenied) {
		return api.Errorf(api.RegistryDown, "registry %q: %v: check its credentials and their rights", name, err)
	}
	return api.Errorf(api.RegistryDown, "registry %q: %v: check its url and that it is up (`bowout doctor`)", name, err)
}

// eachEntry calls f on every entry with its registry.
func (a *Agent) eachEntry(ctx context.Context, entries []journal.Entry, f func(*backend, context.Context, registry.Entry) error) []error {
	return each(ctx, entries, func(ctx context.Context, e journal.Entry) error {
		return a.with(e.Registry, func(b *backend) error { return f(b, ctx, e.Entry) })
	})
}

// edit changes the claims on a topic.
func (a *Agent) edit(ctx context.Context, t journal.Topic, change func([]notify.Claim) ([]notify.Claim, error)) error {
	return a.with(t.Registry, func(b *backend) error { return b.board.exchange.Edit(ctx, t.Service, change) })
}

// topicOf returns where the claims on an entry's service are kept.
func (a *Agent) topicOf(e journal.Entry) journal.Topic {
	if b := a.backend(e.Registry); b != nil {
		return journal.Topic{Registry: b.board.name, Service: e.Service}
	}
	return journal.Topic{Registry: e.Registry, Service: e.Service}
}

// find returns this host's entries as of no earlier than since. With an error,
// it still returns those of the registries that answered.
func (a *Agent) find(ctx context.Context, since time.Time) ([]journal.Entry, error) {
	hosts, err := a.machine.own()
	if err != nil {
		return nil, err
	}
	var mu sync.Mutex
	found := map[*backend][]registry.Entry{}
	errs := each(ctx, a.backends, func(ctx context.Context, b *backend) error {
		return a.with(b.name, func(b *backend) error {
			entries, err := b.find(ctx, hosts, since)
			mu.Lock()
			defer mu.Unlock()
			found[b] = entries
			return err
		})
	})
	var all []journal.Entry
	for _, b := range a.backends {
		for _, e := range found[b] {
			e.Addresses = filter(e.Addresses, hosts.HasAddress)
			all = append(all, journal.Entry{Registry: b.name, Entry: e})
		}
	}
	return all, worst(errs...)
}

// find lets callers share one lookup, so that many outages cost as much as one.
func (b *backend) find(ctx context.Context, hosts registry.Hosts, since time.Time) ([]registry.Entry, error) {
	select {
	case b.finding <- struct{}{}:
		defer func() { <-b.finding }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if b.foundAt.IsZero() || b.foundAt.Before(since) {
		b.foundAt = time.Now()
		if b.found, b.findErr = b.Find(ctx, hosts); ctx.Err() != nil {
			b.foundAt = time.Time{}
		}
	}
	return b.found, b.findErr
}

// Healthy implements api.Service.
func (a *Agent) Healthy(ctx context.Context) error {
	_, err := a.find(ctx, time.Now().Add(-2*time.Second))
	return err
}
