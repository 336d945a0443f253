package agent

import (
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/bowout/bowout/agent/journal"
	"github.com/bowout/bowout/providers"
	"github.com/bowout/bowout/registry"
)

// keeper stands in for the session of a provider whose entries could not be given
// back to it: it removes them when the process exits.
type keeper struct {
	a    *Agent
	wake chan struct{}

	mu   sync.Mutex
	kept []journal.Restored
}

func newKeeper(a *Agent) (*keeper, error) {
	kept, err := a.store.Restored()
	return &keeper{a: a, kept: kept, wake: make(chan struct{}, 1)}, err
}

// collect looks up which of a provider's entries came back as Restored.
func (k *keeper) collect(ctx context.Context, p journal.Provider, unmarked []journal.Entry) error {
	if !slices.ContainsFunc(unmarked, func(e journal.Entry) bool { return e.Ephemeral && strings.HasPrefix(e.Layout, "zookeeper/") }) {
		return nil
	}
	entries, err := k.a.find(ctx, time.Now())
	p.Entries = filter(entries, func(e journal.Entry) bool { return overlap(canonical(e), p.Addresses) })
	k.keep(p)
	return err
}

// keep takes on a provider's Restored entries. Should the list be lost, the next
// agent finds them again in the registry.
func (k *keeper) keep(p journal.Provider) {
	restored := filter(p.Entries, func(e journal.Entry) bool { return e.Restored })
	if len(restored) == 0 {
		return
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, e := range restored {
		i := slices.IndexFunc(k.kept, func(r journal.Restored) bool { return r.Entry.ID() == e.ID() })
		if i < 0 {
			k.kept = append(k.kept, journal.Restored{Entry: e, Processes: p.Processes})
		} else if k.kept[i].Entry = e; e.Origin != "" || overlap(k.kept[i].Processes, p.Processes) {
			k.kept[i].Processes = p.Processes
		}
	}
	k.save()
	registry.Signal(k.wake)
}

func (k *keeper) save() {
	if err := k.a.store.SaveRestored(k.kept); err != nil {
		k.a.log.Error("cannot record restored entries", "error", err)
	}
}

func (k *keeper) run() {
	for ctx := k.a.ctx; ctx.Err() == nil; {
		var due <-chan time.Time
		if k.tend(ctx) > 0 {
			due = time.After(2 * tick)
		}
		select {
		case <-ctx.Done():
		case <-k.wake:
		case <-due:
		}
	}
}

// tend removes the entries of processes that have gone, and returns how many remain.
func (k *keeper) tend(ctx context.Context) int {
	k.mu.Lock()
	kept := slices.Clone(k.kept)
	k.mu.Unlock()
	var orphans []journal.Entry
	for _, r := range kept {
		if !slices.ContainsFunc(r.Processes, providers.Process.Alive) && (len(r.Processes) > 0 || providers.Refuses(ctx, r.Entry.Addresses[0])) {
			orphans = append(orphans, r.Entry)
		}
	}
	errs := k.a.eachEntry(ctx, orphans, (*backend).Remove)
	k.mu.Lock()
	defer k.mu.Unlock()
	before := len(k.kept)
	for i, e := range orphans {
		k.kept = slices.DeleteFunc(k.kept, func(r journal.Restored) bool {
			return errs[i] == nil && r.Entry.ID() == e.ID() && slices.Equal(r.Entry.Detail, e.Detail)
		})
	}
	if len(k.kept) < before {
		k.save()
	}
	return len(k.kept)
}
