package agent

import (
	"context"
	"slices"
	"time"

	"github.com/bowout/bowout/agent/api"
	"github.com/bowout/bowout/agent/journal"
	"github.com/bowout/bowout/providers"
)

// process is what an outage knows of who stands behind its addresses.
type process struct {
	// here is the latest look, taken at inspected.
	here      local
	inspected time.Time
	// lastSeen is no earlier than the exit of the previous process.
	lastSeen time.Time
	leases   leases
}

// track follows the provider from one process to the next.
func (o *outage) track(ctx context.Context) {
	rec := &o.rec
	if rec.Restart != nil && !standing(*rec.Restart) {
		rec.Restart = nil
		o.changed()
	}
	if rec.Exited || !slices.ContainsFunc(rec.Processes, providers.Process.Alive) {
		o.inspect(ctx)
		if ctx.Err() == nil {
			o.succeed(ctx)
		}
	} else if o.inspected.IsZero() && !rec.Wanted {
		o.inspect(ctx)
	}
	if rec.Replaced && !rec.Exited {
		outdated := func(w *waiter) bool { return w.req.Stop && w.since.Before(o.lastSeen) }
		o.release(filter(o.waiters, outdated), api.Errorf(api.Failed, "%s exited before it was drained, and the process that has taken its place was left alone: see `bowout status`", rec.Name))
		o.waiters = slices.DeleteFunc(o.waiters, outdated)
	}
	// Whoever is waiting will kill the successor, and a hold is meant for it too.
	stopping := len(o.stoppers) > 0 || o.stopping.running()
	if rec.Replaced && !rec.Exited && !stopping && (len(o.waiters) > 0 || rec.Hold && rec.Restart == nil) {
		o.rebase()
	}
}

// dead takes a refusal at its word if we saw the process exit, or if other hosts
// must be refused too.
func (o *outage) dead() bool {
	doubtful := len(o.rec.Processes) == 0 && slices.ContainsFunc(o.here.endpoints, func(e providers.Endpoint) bool { return e.Doubtful })
	return o.rec.Exited && (o.rec.Unlisted || o.here.dead() && !doubtful)
}

func standing(r journal.Restart) bool {
	if r.Owner == (providers.Process{}) {
		return time.Now().Before(r.Until)
	}
	return r.Owner.Alive()
}

func (o *outage) inspect(ctx context.Context) {
	o.here = o.a.locate(ctx, o.rec.Provider)
	o.inspected = time.Now()
}

// succeed works out who is there, now that no process that we know of is.
func (o *outage) succeed(ctx context.Context) {
	if len(o.here.Processes) > 0 && !o.here.accepts() && !o.rec.Unlisted {
		// A new process that began to listen just after our knock looks like this too.
		o.inspect(ctx)
	}
	rec, here := &o.rec, o.here
	known := len(rec.Processes) > 0
	switch {
	case rec.Exited:
	case known && o.handedOn():
		o.adoptProcesses()
	case known || here.dead():
		o.exit()
	case len(here.Processes) > 0:
		o.adoptProcesses()
	}
	if rec.Exited && (len(here.Processes) > 0 || here.accepts()) {
		rec.Exited = false
		o.adoptProcesses()
	}
}

// handedOn reports that the old listener, or its connections, live on in a process
// that was forked since we last looked. Under a service manager, that is how a
// new process gets its socket.
func (o *outage) handedOn() bool {
	if o.rec.Unlisted || len(o.here.Processes) == 0 {
		return false
	}
	return o.here.refuses() || overlap(o.here.Listeners, o.rec.Listeners) && !o.here.socketActivated()
}

func (o *outage) adoptProcesses() {
	o.rec.Processes, o.rec.Listeners, o.rec.UID, o.rec.Unit = o.here.Processes, o.here.Listeners, o.here.UID, o.here.Unit
	o.foreign = map[string]bool{}
	o.stopObserving()
	o.changed()
}

// exit settles the entries of a process that has gone.
func (o *outage) exit() {
	rec := &o.rec
	if !rec.Replaced {
		rec.Former = slices.Clone(rec.Services)
	}
	var kept []journal.Entry
	for _, e := range rec.Entries {
		switch {
		case e.Origin == journal.Later && o.here.accepts():
			// A successor may have registered it while the two overlapped.
		case e.Origin != journal.Stale && e.Ephemeral && o.a.leaser(e) == nil:
			if e.Ours() {
				rec.Doomed = append(rec.Doomed, e)
			}
			delete(o.pending, e.ID())
			continue
		default:
			e.Origin = journal.Stale
		}
		kept = append(kept, e)
	}
	rec.Entries, rec.Exited, rec.Replaced, o.lastSeen = kept, true, true, time.Now()
	rec.QoS, rec.Paused, rec.StopBy = false, false, time.Time{}
	o.qosAt, o.paused, o.foundAt, o.drained, o.accepting = time.Time{}, false, time.Time{}, false, time.Time{}
	clear(o.leases)
	o.witness.stop()
	o.witness = nil
	o.cancelReturn()
	o.stopObserving()
	o.changed()
	o.event("stopped", "")
}

// rebase makes the successor the process that is offline.
func (o *outage) rebase() {
	o.rec.Replaced, o.rec.Done, o.drained = false, nil, false
	o.restartSequences()
	o.changed()
}

// bury removes the entries of processes that have exited.
func (o *outage) bury(ctx context.Context) error {
	if len(o.rec.Doomed) == 0 {
		return nil
	}
	if err := o.save(); err != nil && o.rec.Step != journal.Returning {
		return err
	}
	errs := o.a.eachEntry(ctx, o.rec.Doomed, (*backend).Remove)
	o.rec.Doomed, o.dirty, o.wroteAt = failed(o.rec.Doomed, errs), true, time.Now()
	return worst(errs...)
}

// failed returns the items whose call, in each, did not succeed.
func failed[T any](items []T, errs []error) (rest []T) {
	for i, item := range items {
		if errs[i] != nil {
			rest = append(rest, item)
		}
	}
	return rest
}
