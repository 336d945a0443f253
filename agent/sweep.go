package agent

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/bowout/bowout/agent/journal"
	"github.com/bowout/bowout/notify"
	"github.com/bowout/bowout/providers"
	"github.com/bowout/bowout/registry"
)

const (
	// sweepEvery is how often an idle agent reads the claims. That is all it reads.
	sweepEvery = 5 * time.Minute
	// sweepEagerly is how long it looks often, while a leftover waits for its provider.
	sweepEagerly = 2 * time.Minute
)

// leftover is a claim on one of this host's addresses that no outage here accounts for.
type leftover struct {
	journal.Topic
	notify.Claim
}

type leftovers []leftover

func (all leftovers) on(l local) leftovers {
	return filter(all, func(left leftover) bool { return slices.Contains(l.Addresses, registry.CanonicalAddress(left.Address)) })
}

func (a *Agent) leftovers(ctx context.Context) (found leftovers, err error) {
	hosts, err := a.machine.own()
	if err != nil {
		return nil, err
	}
	var mu sync.Mutex
	errs := each(ctx, filter(a.backends, (*backend).shared), func(ctx context.Context, b *backend) error {
		return a.with(b.name, func(b *backend) error {
			all, err := b.exchange.AllClaims(ctx)
			mu.Lock()
			defer mu.Unlock()
			for service, claims := range all {
				for _, c := range claims {
					if !c.Warming && hosts.HasAddress(c.Address) {
						found = append(found, leftover{journal.Topic{Registry: b.name, Service: service}, c})
					}
				}
			}
			return err
		})
	})
	for _, o := range a.allOutages() {
		addresses := o.snapshot().who.Addresses
		found = filter(found, func(left leftover) bool { return !slices.Contains(addresses, registry.CanonicalAddress(left.Address)) })
	}
	return found, worst(errs...)
}

// sweep takes over what an earlier agent on this address, or a lost journal, left
// behind. At the start it also looks for marks that no claim explains.
func (a *Agent) sweep() {
	for thorough, stirred := true, time.Now(); a.ctx.Err() == nil; {
		pause := sweepEvery
		waiting, err := a.sweepOnce(a.ctx, thorough)
		if thorough = thorough && (err != nil || waiting); err != nil || waiting {
			if pause = slowTick / 2; time.Since(stirred) > sweepEagerly {
				pause = sweepEvery / 20
			}
		}
		select {
		case <-a.ctx.Done():
		case <-a.sweepNow:
			thorough, stirred = true, time.Now()
		case <-time.After(pause):
		}
	}
}

func (a *Agent) sweepAfter(d time.Duration) {
	time.AfterFunc(d, func() { registry.Signal(a.sweepNow) })
}

// sweepOnce reports whether something is left that it could not take over yet.
func (a *Agent) sweepOnce(ctx context.Context, thorough bool) (waiting bool, err error) {
	left, err := a.leftovers(ctx)
	if err != nil || len(left) == 0 && !thorough {
		return false, err
	}
	s, err := a.pick(ctx, func(journal.Provider) bool { return true })
	if err != nil {
		return false, err
	}
	// A claim is written before its marks, so this finds one for each that is new.
	if left, err = a.leftovers(ctx); err != nil {
		return false, err
	}
	// Under `run`, marks may be waiting for a child that does not listen yet.
	waiting = a.family.Load() != nil && len(s.host) == 0 && time.Since(a.started) < sweepEagerly
	for _, l := range s.fresh {
		a.keeper.keep(l.Provider)
		claims := left.on(l)
		if len(claims) == 0 && !slices.ContainsFunc(l.Entries, marked) {
			continue
		}
		if !l.accepts() || !a.abandoned(ctx, claims) || a.inherit(l, s, claims, true) == nil {
			waiting = true
		}
		left = filter(left, func(other leftover) bool {
			return !slices.ContainsFunc(claims, func(c leftover) bool { return c.ID == other.ID })
		})
	}
	return waiting || len(left) > 0, nil
}

func marked(e journal.Entry) bool { return e.State == registry.Marked }

// abandoned reports whether no living agent stands behind any of the claims.
func (a *Agent) abandoned(ctx context.Context, claims leftovers) bool {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	all := true
	for _, c := range claims {
		if c.Agent != a.self.ID && !c.Left {
			silent, err := a.backend(c.Registry).exchange.Silent(ctx, c.Agent)
			all = all && silent && err == nil
		}
	}
	return all
}

// inherit makes an outage of the claims and marks on a provider, or returns nil if
// there are none. Left to itself, that ends as soon as the provider is ready,
// unless it is held, or is our own offline of this very process.
func (a *Agent) inherit(l local, s selection, claims leftovers, unasked bool) *outage {
	l.Entries = slices.Clone(l.Entries)
	var out []string
	for i, e := range l.Entries {
		claimed := slices.ContainsFunc(claims, func(c leftover) bool { return c.Topic == a.topicOf(e) && slices.Contains(c.Keys, e.Key) })
		if marked(e) || claimed && e.State == registry.Disabled {
			l.Entries[i].State, out = registry.Marked, add(out, e.Service)
		}
	}
	if len(out)+len(claims) == 0 {
		return nil
	}
	o := a.begin(l, s, "an earlier agent")
	rec := &o.rec
	sameProcess, resumed := false, false
	for _, c := range claims {
		rec.Posts, rec.Former = add(rec.Posts, journal.Post{Topic: c.Topic, Address: c.Address}), add(rec.Former, c.Service)
		rec.Predecessors, rec.Hold = add(rec.Predecessors, c.Agent), rec.Hold || c.Hold
		if slices.Contains(l.Processes, providers.Process(c.Provider)) {
			sameProcess, resumed = true, resumed || c.Agent == a.self.ID && len(out) > 0
		}
	}
	if rec.HoldByOperator, rec.Wanted = rec.Hold, !rec.Hold && !resumed; unasked && !sameProcess && !rec.Hold {
		rec.Replaced, rec.Former = true, add(rec.Former, out...)
		for i, e := range rec.Entries {
			if marked(e) {
				rec.Entries[i].Origin = journal.Stale
			}
		}
	}
	o.intendSteering()
	rec.Step, o.committed, o.promised, o.readOnly = journal.Offline, true, true, true
	if o.publish(); !a.reserve([]*outage{o}, s.at) {
		return nil
	}
	o.event("offline", "taken over from an earlier agent")
	o.launch()
	return o
}
