package conformance

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bowout/bowout/registry"
)

// soon waits until check passes. Each try has a context of its own.
func soon(t *testing.T, check func(ctx context.Context, c *assert.CollectT)) {
	t.Helper()
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		ctx, cancel := context.WithTimeout(t.Context(), 15*time.Second)
		defer cancel()
		check(ctx, c)
	}, 2*time.Minute, 50*time.Millisecond)
}

// entriesAt returns what Find gives for one host.
func entriesAt(t testing.TB, r registry.Registry, host string) []registry.Entry {
	t.Helper()
	found, err := r.Find(t.Context(), registry.NewHosts(host))
	require.NoError(t, err)
	return found
}

// entryAt returns a host's only entry.
func entryAt(t testing.TB, r registry.Registry, host string) registry.Entry {
	t.Helper()
	found := entriesAt(t, r, host)
	require.Len(t, found, 1)
	return found[0]
}

// exerciseAll makes every kind of call that an agent makes, on a host's only entry.
func exerciseAll(t *testing.T, r registry.Registry, host string) {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	board := r.(registry.Board)
	changes, err := board.Notify(ctx, "rights", "")
	require.NoError(t, err)
	_, err = r.Check(ctx)
	require.NoError(t, err)

	e := entryAt(t, r, host)
	_, err = r.Watch(ctx, e)
	require.NoError(t, err)
	for serving, step := range []func(context.Context, registry.Entry) error{r.Mark, r.Unmark} {
		require.NoError(t, step(ctx, e))
		entryAt(t, r, host)
		pool, err := r.Pool(ctx, e)
		require.NoError(t, err)
		require.Len(t, pool, serving)
	}

	require.NoError(t, board.Put(ctx, "rights", "a", []byte("1")))
	awaitSignal(t, changes)
	records, err := board.List(ctx, "rights")
	require.NoError(t, err)
	require.Len(t, records, 1)
	require.NoError(t, board.Swap(ctx, "rights", "a", records[0].Version, nil))
}

func awaitSignal(t *testing.T, ch <-chan struct{}) {
	t.Helper()
	select {
	case <-ch:
	case <-time.After(2 * time.Minute):
		t.Fatal("no signal")
	}
}

// awaitChange waits until a watch reports that a record has the value given.
func awaitChange(t *testing.T, board registry.Board, ch <-chan struct{}, dir, name, value string) {
	t.Helper()
	for got := ""; got != value; {
		awaitSignal(t, ch)
		soon(t, func(ctx context.Context, c *assert.CollectT) {
			record, err := board.Get(ctx, dir, name)
			require.NoError(c, err)
			got = string(record.Value)
		})
	}
}
