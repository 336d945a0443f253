package agent

import (
	"bytes"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/bowout/bowout/agent/journal"
	"github.com/bowout/bowout/agent/phases"
	"github.com/bowout/bowout/providers"
	"github.com/bowout/bowout/registry"
)

const (
	// findEvery is how often an outage looks for entries that are new or unmarked.
	findEvery = time.Second
	// markPatience is how long the first marks may fail before all is undone.
	markPatience = 3 * time.Second
	// listenGrace is how long a new process may be registered and not listening.
	listenGrace = time.Second
)

// marks is an outage's side of the registries.
type marks struct {
	// pending holds the IDs of the entries that need a Mark.
	pending map[string]bool
	// present is the state of the provider's entries as of foundAt, by ID.
	present map[string]registry.State
	foundAt time.Time
	findErr error
	// foreign holds the addresses that are known to be another process's.
	foreign map[string]bool
	// appeared is when an entry was last found serving.
	appeared time.Time
	// wroteAt is our last write. An earlier lookup says nothing.
	wroteAt time.Time
	witness *witness

	// readOnly: marking has begun. written: no mark or notice is missing.
	readOnly, written bool
	// committed: the provider stays offline even if a registry fails.
	committed    bool
	failingSince time.Time

	claims
	steering
	paused bool
}

// refresh looks the provider's entries up, when that is due.
func (o *outage) refresh(ctx context.Context) {
	every := findEvery
	switch {
	case o.findErr != nil || o.awaitingQoS() || o.returnWanted() && o.here.accepts():
		every = tick / 2
	case o.witness.sighted():
		every = tick
	case time.Since(o.stirred) > calmAfter:
		every = 5 * findEvery
	}
	since := time.Now().Add(-every / 2)
	if cutoff := o.facts().Cutoff(); o.judging() && o.foundAt.Before(cutoff) && time.Now().After(cutoff) {
		since = cutoff
	} else if o.foundAt.IsZero() {
		since = time.Now()
	} else if time.Since(o.foundAt) < every {
		return
	}
	if since.Before(o.wroteAt) {
		since = o.wroteAt
	}
	var entries []journal.Entry
	if entries, o.findErr = o.a.find(ctx, since); o.findErr == nil {
		o.foundAt, o.present = since, map[string]registry.State{}
	}
	// What was found may be the work of a process that has only just taken over.
	if !o.rec.Exited && len(o.rec.Processes) > 0 && !slices.ContainsFunc(o.rec.Processes, providers.Process.Alive) {
		o.track(ctx)
		o.foundAt = time.Time{}
		o.poke()
		return
	}
	o.widen(ctx, entries)
	for _, e := range entries {
		if overlap(canonical(e), o.rec.Addresses) {
			o.present[e.ID()] = e.State
			o.adopt(e)
		}
	}
	if o.findErr == nil {
		o.prune()
		o.followLeases(ctx)
	}
}

// prune drops the entries that have gone and will not be restored.
func (o *outage) prune() {
	o.rec.Entries = filter(o.rec.Entries, func(e journal.Entry) bool {
		state, there := o.present[e.ID()]
		if lapsed := !there && e.Origin == journal.Stale && e.Ephemeral && e.Ours(); lapsed {
			o.rec.Doomed, o.dirty = append(o.rec.Doomed, e), true
			return false
		}
		return e.Ours() || state == e.State
	})
}

// widen takes in addresses that the provider's process has registered since.
func (o *outage) widen(ctx context.Context, entries []journal.Entry) {
	if o.rec.Exited {
		return
	}
	var unknown []string
	for _, e := range entries {
		unknown = add(unknown, filter(canonical(e), func(a string) bool { return !o.foreign[a] && !slices.Contains(o.rec.Addresses, a) })...)
	}
	if len(unknown) == 0 {
		return
	}
	for _, e := range o.a.sights.inspect(ctx, unknown, o.foundAt) {
		if overlap(e.Holders, o.rec.Processes) || e.Visible && slices.Contains(o.rec.Listeners, e.Listener) {
			o.rec.Addresses, o.inspected = append(o.rec.Addresses, e.Address), time.Time{}
			o.stopObserving()
			o.changed()
		} else {
			o.foreign[e.Address] = e.Accepts
		}
	}
}

// adopt brings the record up to date with one of the provider's entries.
func (o *outage) adopt(e journal.Entry) {
	i := slices.IndexFunc(o.rec.Entries, func(known journal.Entry) bool { return known.ID() == e.ID() })
	if i >= 0 && e.State == registry.Marked && o.a.leaser(e) != nil && !bytes.Equal(o.rec.Entries[i].Detail, e.Detail) {
		// Our mark fell on a registration that we never saw. Its lease will tell whose it is.
		o.rec.Entries[i].Detail, o.dirty = e.Detail, true
	}
	if i >= 0 && e.State != registry.Serving || slices.ContainsFunc(o.rec.Doomed, func(d journal.Entry) bool { return d.ID() == e.ID() }) {
		return
	}
	if e.State == registry.Serving && !o.pending[e.ID()] {
		o.appeared = time.Now()
	}
	o.pending[e.ID()] = e.Ours()
	e.Origin = journal.Later
	if i < 0 {
		o.rec.Entries = append(o.rec.Entries, e)
	} else if was := o.rec.Entries[i]; was.State != e.State || !bytes.Equal(was.Detail, e.Detail) || was.Origin == journal.Stale && !o.rec.Exited {
		o.rec.Entries[i] = e
	} else {
		return
	}
	o.rec.Unlisted = false
	o.cover(e)
	o.changed()
}

// cover adds an entry's service, addresses and claims to the record.
func (o *outage) cover(e journal.Entry) {
	if e.State == registry.Unknown {
		return
	}
	o.rec.Services, o.rec.Addresses = add(o.rec.Services, e.Service), add(o.rec.Addresses, canonical(e)...)
	for _, address := range e.Addresses {
		o.rec.Posts = add(o.rec.Posts, journal.Post{Topic: o.a.topicOf(e), Address: address})
	}
}

// hold writes whatever claims, rules and marks are missing.
func (o *outage) hold(ctx context.Context) error {
	o.written = false
	marking := o.readOnly || o.leaving.reached(phases.Mark)
	if marking {
		o.intendSteering()
		if !o.rec.Paused && !o.rec.Exited && len(o.cfg.jobs()) > 0 {
			o.rec.Paused, o.dirty = true, true
		}
	}
	err := o.save()
	if err == nil {
		if err = o.post(ctx); marking {
			o.readOnly = true
			o.publish()
			if err = worst(err, o.steer(ctx)); err == nil || o.committed {
				err = worst(err, o.mark(ctx))
			}
		}
	}
	if err = worst(err, understood(o.rec.Entries)); err != nil {
		o.fail(err)
		return err
	}
	o.failingSince = time.Time{}
	if o.announced() {
		o.leaving.pass(phases.Notify)
	}
	if marking && !slices.ContainsFunc(o.rec.Entries, o.unmarked) {
		o.leaving.pass(phases.Mark)
		o.committed, o.written = true, o.announced()
	}
	return nil
}

// fail undoes an offline whose first writes keep failing, so that nothing is left half done.
func (o *outage) fail(err error) {
	if o.failingSince.IsZero() {
		o.failingSince = time.Now()
	}
	if !o.committed && o.a.ctx.Err() == nil && time.Since(o.failingSince) >= markPatience {
		o.abort(err)
	}
}

func (o *outage) unmarked(e journal.Entry) bool {
	return o.pending[e.ID()] && (!e.Steer || !o.qosDone)
}

func (o *outage) mark(ctx context.Context) error {
	if o.letStart() {
		return nil
	}
	if err := o.withdraw(ctx); err != nil {
		return err
	}
	due := filter(o.rec.Entries, func(e journal.Entry) bool { return o.pending[e.ID()] && (!e.Steer || o.removable(e)) })
	if slices.ContainsFunc(due, func(e journal.Entry) bool { return o.present[e.ID()] == registry.Serving }) {
		// Consumers could see it until now, so the clock starts over.
		o.witness.stop()
		o.witness, o.drained = nil, false
	}
	errs := o.a.eachEntry(ctx, due, (*backend).Mark)
	for i, e := range due {
		if o.wroteAt = time.Now(); errs[i] == nil {
			o.pending[e.ID()] = false
			if _, there := o.present[e.ID()]; there {
				o.present[e.ID()] = registry.Marked
			}
		}
	}
	maps.DeleteFunc(o.pending, func(_ string, pending bool) bool { return !pending })
	if o.witness == nil && !o.dead() && !slices.ContainsFunc(o.rec.Entries, o.unmarked) {
		o.witness = o.a.newWitness(ctx, o.rec.Provider, o.poke)
	}
	return worst(errs...)
}

// letStart reports that a new process is about to count as ready, so that marking
// its entries would only be undone.
func (o *outage) letStart() bool {
	if !o.rec.Replaced || o.rec.Hold || o.rec.Restart != nil || len(o.waiters) > 0 || !o.committed || o.hasTasks(phases.Return) {
		return false
	}
	return o.isReady || len(o.cfg.readyURLs()) == 0 && time.Since(o.appeared) < listenGrace
}
