package agent

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/bowout/bowout/agent/journal"
	"github.com/bowout/bowout/internal/wait"
	"github.com/bowout/bowout/registry"
)

const (
	witnessEvery = 500 * time.Millisecond
	// A read, or a gap between reads, that takes longer than this is an outage.
	witnessPatience = 2 * time.Second
)

// witness reads a provider's marks back as consumers see them, again and again.
// It runs beside the outage, so that nothing slow there can hide a gap. A nil
// *witness has seen nothing.
type witness struct {
	cancel context.CancelFunc
	hurry  chan struct{}

	mu sync.Mutex
	// The provider has been out of every pool from hidden to confirmed.
	hidden, confirmed time.Time
	visible           bool
	err               error
}

func (a *Agent) newWitness(ctx context.Context, p journal.Provider, changed func()) *witness {
	ctx, cancel := context.WithCancel(ctx)
	w := &witness{cancel: cancel, hurry: make(chan struct{}, 1)}
	entries := filter(p.Entries, func(e journal.Entry) bool { return e.State != registry.Unknown })
	addresses := slices.Clone(p.Addresses)
	go func() {
		var watch sync.Once
		for pause, started := tick/8, time.Now(); ctx.Err() == nil; {
			began := time.Now()
			visible, err := a.visible(ctx, entries, addresses)
			w.saw(began, visible, err)
			changed()
			if pause = min(2*pause, tick); !visible && err == nil {
				pause = witnessEvery
			}
			// A stop that is over in milliseconds has no use for watches.
			if time.Since(started) > tick {
				watch.Do(func() { go a.watchPools(ctx, entries, w.hurry) })
			}
			rest := max(pause, min(4*time.Since(began), slowTick))
			asleep := time.Now()
			select {
			case <-ctx.Done():
			case <-w.hurry:
			case <-time.After(rest):
			}
			if time.Since(asleep) > rest+witnessPatience {
				w.saw(asleep, true, nil)
			}
		}
	}()
	return w
}

// visible reports whether any pool of the entries leads to one of the addresses.
func (a *Agent) visible(ctx context.Context, entries []journal.Entry, addresses []string) (bool, error) {
	var seen atomic.Bool
	err := worst(a.eachEntry(ctx, entries, func(b *backend, ctx context.Context, e registry.Entry) error {
		ctx, cancel := context.WithTimeout(ctx, witnessPatience)
		defer cancel()
		pool, err := b.Pool(ctx, e)
		for _, member := range pool {
			if overlap(canonical(journal.Entry{Entry: member}), addresses) {
				seen.Store(true)
			}
		}
		return err
	})...)
	return seen.Load(), err
}

// watchPools only hastens the reads, so it gives up on a watch that fails.
func (a *Agent) watchPools(ctx context.Context, entries []journal.Entry, hurry chan<- struct{}) {
	for _, e := range entries {
		b := a.backend(e.Registry)
		if b == nil {
			continue
		}
		changes, err := b.Watch(ctx, e.Entry)
		if err != nil || changes == nil {
			continue
		}
		go func() {
			for {
				select {
				case <-ctx.Done():
					return
				case <-changes:
					registry.Signal(hurry)
					wait.Sleep(ctx, tick/4)
				}
			}
		}()
	}
}

func (w *witness) saw(began time.Time, visible bool, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.visible, w.err = visible, err
	if visible || err != nil {
		w.hidden, w.confirmed = time.Time{}, time.Time{}
		return
	}
	if w.confirmed = began; w.hidden.IsZero() {
		w.hidden = time.Now()
	}
}

func (w *witness) read() (hidden, confirmed time.Time, err error) {
	if w == nil {
		return hidden, confirmed, nil
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.hidden, w.confirmed, w.err
}

// sighted reports that the latest reading found the provider in a pool.
func (w *witness) sighted() bool {
	if w == nil {
		return false
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.visible
}

func (w *witness) ask() {
	if w != nil {
		registry.Signal(w.hurry)
	}
}

func (w *witness) stop() {
	if w != nil {
		w.cancel()
	}
}
