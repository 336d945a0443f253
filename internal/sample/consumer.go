package sample

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/bowout/bowout/internal/ledger"
	"github.com/bowout/bowout/sdk"
)

const lookupTimeout = 5 * time.Second

// Caller makes one call through a consumer's framework, and returns the reply.
type Caller func(ctx context.Context, id string, work time.Duration) (string, error)

// Door returns the front door of a consumer.
func Door(call Caller) *http.ServeMux {
	mux := http.NewServeMux()
	mux.HandleFunc("POST /call", func(w http.ResponseWriter, r *http.Request) {
		id, work := ParseCall(r)
		reply, err := call(r.Context(), id, work)
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadGateway)
			return
		}
		_, _ = io.WriteString(w, reply)
	})
	mux.HandleFunc("GET /ready", func(http.ResponseWriter, *http.Request) {})
	return mux
}

// Cache is a consumer's list of providers. It keeps the last list when a lookup
// fails, as stock consumers do.
type Cache struct {
	Lookup func(context.Context) ([]string, error)

	refreshing sync.Mutex // Keeps an older answer from replacing a newer one.

	mu    sync.Mutex
	addrs []string
	turn  int
}

// Refresh looks the providers up now.
func (c *Cache) Refresh(ctx context.Context) error {
	c.refreshing.Lock()
	defer c.refreshing.Unlock()
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	addrs, err := c.Lookup(ctx)
	if err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.addrs = slices.Sorted(slices.Values(addrs))
	return nil
}

// Poll refreshes once a period until ctx ends.
func (c *Cache) Poll(ctx context.Context, period time.Duration) {
	tick := time.NewTicker(period)
	defer tick.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-tick.C:
			if err := c.Refresh(ctx); err != nil && ctx.Err() == nil {
				slog.Warn("lookup failed", "error", err)
			}
		}
	}
}

// Addresses returns the list, which the caller must not change.
func (c *Cache) Addresses() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.addrs
}

// Stock returns a Caller that goes round the list and knows nothing of bowout.
func (c *Cache) Stock(via http.RoundTripper) Caller {
	return func(ctx context.Context, id string, work time.Duration) (string, error) {
		c.mu.Lock()
		c.turn++
		addrs, turn := c.addrs, c.turn
		c.mu.Unlock()
		if len(addrs) == 0 {
			return "", errors.New("no provider is listed")
		}
		return ledger.Post(ctx, via, addrs[turn%len(addrs)], id, work)
	}
}

// Subscriber returns a Caller that chooses from the SDK's pool.
func Subscriber(pool *sdk.Pool, via http.RoundTripper) Caller {
	via = pool.Transport(via)
	return func(ctx context.Context, id string, work time.Duration) (string, error) {
		return ledger.Post(ctx, via, "provider", id, work)
	}
}

// Transport returns a pool of connections that come from ip, as from another host.
func Transport(ip string) *http.Transport {
	dialer := &net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(ip)}}
	return &http.Transport{DialContext: dialer.DialContext, MaxIdleConnsPerHost: 64}
}
