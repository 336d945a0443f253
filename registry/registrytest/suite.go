package registrytest

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bowout/bowout/registry"
)

const (
	// patience bounds every wait. Only a failing test uses it up.
	patience = 2 * time.Minute
	// settle is how long a state must last to count as staying.
	settle = 700 * time.Millisecond
	tick   = 50 * time.Millisecond
)

// Registry tests what does not depend on a layout: Check, outages, and the Board
// of a back end that has one.
func Registry(t *testing.T, h Harness) {
	t.Run("Check", func(t *testing.T) {
		s := newScene(t, h)
		version, err := s.r.Check(s.ctx)
		require.NoError(t, err)
		require.NotEmpty(t, version)
	})
	t.Run("Outage", func(t *testing.T) { testOutage(t, h) })
	if _, ok := h.Open(t).(registry.Board); ok {
		for name, test := range boardTests {
			t.Run(name, func(t *testing.T) {
				s := newScene(t, h)
				test(boards{s, s.r.(registry.Board), h.Open(t).(registry.Board), unique()})
			})
		}
	}
}

// Entries tests the contract of registry.Entries for the harness's layout.
func Entries(t *testing.T, h Harness) {
	tests := entryTests(h.Faults())
	for name, test := range tests {
		t.Run(name, func(t *testing.T) { test(newScene(t, h)) })
	}
}

// scene is one test's own service, on a loopback host that no other test uses.
type scene struct {
	*testing.T
	ctx   context.Context
	h     Harness
	r     registry.Registry
	hosts registry.Hosts
	// address is on hosts, and peer is not.
	service, address, peer string
}

func newScene(t *testing.T, h Harness) scene {
	t.Parallel()
	return sceneOn(t, h)
}

func sceneOn(t *testing.T, h Harness) scene {
	ctx, cancel := context.WithTimeout(t.Context(), 5*patience)
	t.Cleanup(cancel)
	var b [2]byte
	_, _ = rand.Read(b[:]) // It never fails.
	host := fmt.Sprintf("127.%d.%d.2", 1+b[0]%250, b[1])
	// The peer's host begins with ours, which fools a match on substrings.
	return scene{t, ctx, h, h.Open(t), registry.NewHosts(host), h.Service(unique()), host + ":8080", host + "0:8080"}
}

func unique() string { return "t" + strings.ToLower(rand.Text()[:10]) }

func (s scene) eventually(check func(c *assert.CollectT)) {
	s.Helper()
	require.EventuallyWithT(s, check, patience, tick)
}

// own registers an address, and waits until consumers see it.
func (s scene) own(address string) Owner {
	s.Helper()
	owner := s.h.Own(s.T, s.service, address)
	s.eventually(func(c *assert.CollectT) { assert.Contains(c, s.lookup(c), address) })
	return owner
}

func (s scene) lookup(t require.TestingT) []string {
	addresses, err := s.h.Lookup(s.ctx, s.service)
	require.NoError(t, err)
	return addresses
}

// find returns the entries of the scene's service, as the journal would give them back.
func (s scene) find(t require.TestingT) (entries []registry.Entry) {
	found, err := s.r.Find(s.ctx, s.hosts)
	require.NoError(t, err)
	stored, err := json.Marshal(found)
	require.NoError(t, err)
	found = nil
	require.NoError(t, json.Unmarshal(stored, &found))
	for _, e := range found {
		if strings.EqualFold(e.Service, s.service) {
			entries = append(entries, e)
		}
	}
	return entries
}

// entry waits until the scene has exactly one entry, in the given state.
func (s scene) entry(state registry.State) (e registry.Entry) {
	s.Helper()
	if state == registry.Marked && s.h.Faults().AnonymousMark {
		state = registry.Disabled
	}
	s.eventually(func(c *assert.CollectT) {
		found := s.find(c)
		require.Len(c, found, 1)
		require.Equal(c, state, found[0].State)
		e = found[0]
	})
	return e
}

// chosen waits until Pool and stock consumers both list exactly these addresses.
func (s scene) chosen(e registry.Entry, want ...string) {
	s.Helper()
	s.eventually(func(c *assert.CollectT) {
		pool, err := s.r.Pool(s.ctx, e)
		require.NoError(c, err)
		var addresses []string
		for _, member := range pool {
			assert.Equal(c, registry.Serving, member.State)
			addresses = append(addresses, member.Addresses...)
		}
		assert.ElementsMatch(c, want, addresses, "Pool")
		assert.ElementsMatch(c, want, s.lookup(c), "a stock consumer")
	})
}

// stays is chosen, and then checks that nothing changes for a while.
func (s scene) stays(e registry.Entry, want ...string) {
	s.Helper()
	s.chosen(e, want...)
	for end := time.Now().Add(settle); time.Now().Before(end); time.Sleep(2 * tick) {
		require.ElementsMatch(s, want, s.lookup(s))
	}
}

// twice calls an idempotent method.
func (s scene) twice(method func(context.Context, registry.Entry) error, e registry.Entry) {
	s.Helper()
	require.NoError(s, method(s.ctx, e))
	require.NoError(s, method(s.ctx, e), "the second call")
}

// signals checks that change causes a signal on ch.
func (s scene) signals(ch <-chan struct{}, change func()) {
	s.Helper()
	for quiet := false; !quiet; {
		select {
		case _, open := <-ch:
			require.True(s, open, "the channel was closed")
		case <-time.After(4 * tick):
			quiet = true
		}
	}
	change()
	select {
	case <-ch:
	case <-time.After(patience):
		s.Fatal("no signal")
	}
}

// testOutage stops a server under a back end that holds watches.
func testOutage(t *testing.T, shared Harness) {
	t.Parallel()
	h, server := shared.Private(t)
	s := sceneOn(t, h)
	s.own(s.address)
	e := s.entry(registry.Serving)
	pool, err := s.r.Watch(s.ctx, e)
	require.NoError(t, err)
	board, hasBoard := s.r.(registry.Board)
	var changes <-chan struct{}
	if hasBoard {
		require.NoError(t, board.Put(s.ctx, "dir", "kept", []byte(`1`)))
		changes, err = board.Notify(s.ctx, "dir", "")
		require.NoError(t, err)
	}

	outage := func() {
		server.Stop()
		late := h.Open(t) // Opening must not need the server.
		calls := map[string]func(context.Context) error{
			"Find":  func(ctx context.Context) error { _, err := s.r.Find(ctx, s.hosts); return err },
			"Pool":  func(ctx context.Context) error { _, err := s.r.Pool(ctx, e); return err },
			"Check": func(ctx context.Context) error { _, err := late.Check(ctx); return err },
		}
		if hasBoard {
			calls["Get"] = func(ctx context.Context) error { _, err := board.Get(ctx, "dir", "kept"); return err }
			calls["List"] = func(ctx context.Context) error { _, err := board.List(ctx, "dir"); return err }
		}
		for name, call := range calls {
			ctx, cancel := context.WithTimeout(s.ctx, 300*time.Millisecond)
			assert.Error(t, call(ctx), "%s answered without a server", name)
			cancel()
		}
		server.Start(t)
		s.eventually(func(c *assert.CollectT) {
			_, err := late.Check(s.ctx)
			assert.NoError(c, err)
		})
	}
	if !hasBoard {
		outage()
	} else {
		s.signals(changes, outage)
		s.eventually(func(c *assert.CollectT) {
			kept, err := board.Get(s.ctx, "dir", "kept")
			require.NoError(c, err)
			assert.Equal(c, `1`, string(kept.Value))
		})
		other := h.Open(t).(registry.Board)
		s.signals(changes, func() { require.NoError(t, other.Put(s.ctx, "dir", "new", []byte(`2`))) })
	}
	if pool != nil {
		s.signals(pool, func() { s.own(s.peer) })
	}
}
