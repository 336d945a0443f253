package agent

import (
	"context"
	"crypto/rand"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/bowout/bowout/agent/api"
	"github.com/bowout/bowout/agent/journal"
	"github.com/bowout/bowout/agent/phases"
	"github.com/bowout/bowout/notify/wire"
	"github.com/bowout/bowout/providers"
	"github.com/bowout/bowout/registry"
)

const (
	// tick is the pace of an outage while something may happen soon, and slowTick
	// its pace once nothing has for calmAfter.
	tick      = 100 * time.Millisecond
	slowTick  = time.Second
	calmAfter = 5 * time.Minute
)

var errStopping = api.Errorf(api.AgentDown, "the agent is stopping: ask again when it is back, and it will go on from where it was")

// outage is one provider's time offline. Until launch its creator owns it. From
// then on only its goroutine does, and others use do and snapshot.
type outage struct {
	a        *Agent
	commands chan func()
	wake     chan struct{}
	// done is closed when the outage is over, or was never admitted.
	done chan struct{}

	mu       sync.Mutex
	shown    snapshot
	timeline []api.Phase

	rec journal.Record
	// dirty: rec differs from what is on disk. Nothing new may be written to a
	// registry until it is saved.
	dirty bool
	cfg   settings
	// stirred is when something last happened.
	stirred time.Time
	// trouble is what failed in the latest step. troubled: something ever has.
	trouble  error
	troubled bool
	notes    []string
	over     bool

	process
	marks
	drain
	sequences
	comeback
}

// snapshot is what other goroutines may know of an outage. It is never changed.
type snapshot struct {
	who     journal.Provider
	view    api.Provider
	state   wire.State
	restart string
	trouble error
	// stopping: the verdict is in, and the phases after it are running.
	stopping bool
}

// ending remembers an outage that is over, for surveys that began before that.
type ending struct {
	who journal.Provider
	at  time.Time
}

func (a *Agent) newOutage(rec journal.Record) *outage {
	o := &outage{
		a: a, rec: rec, commands: make(chan func()), wake: make(chan struct{}, 1), done: make(chan struct{}),
		cfg: a.settings(rec.Provider), stirred: time.Now(),
	}
	o.epoch, o.pending, o.present, o.foreign = rand.Text(), map[string]bool{}, map[string]registry.State{}, map[string]bool{}
	o.lastSeen, o.leases = time.Now(), leases{}
	// The config has been checked, so its phases make a graph.
	o.graph, _ = phases.New(o.cfg.Phases)
	for _, e := range rec.Entries {
		o.pending[e.ID()] = e.Ours()
	}
	return o
}

// begin makes the outage of a provider that a survey has just found.
func (a *Agent) begin(l local, s selection, by string) *outage {
	rec := journal.Record{ID: strings.ToLower(rand.Text()), Step: journal.Claiming, Provider: l.Provider, Since: time.Now().UTC(), By: by}
	rec.Entries = slices.Clone(l.Entries)
	if l.dead() {
		rec.Exited, rec.Replaced, rec.Former = true, true, l.Services
	}
	for i := range rec.Entries {
		if rec.Entries[i].Origin = journal.Own; l.dead() {
			rec.Entries[i].Origin = journal.Stale
		}
	}
	o := a.newOutage(rec)
	o.dirty, o.here, o.inspected, o.foundAt = true, l, time.Now(), s.at
	for _, e := range rec.Entries {
		o.cover(e)
		o.present[e.ID()] = e.State
	}
	for _, other := range s.host {
		for _, address := range other.Addresses {
			o.foreign[address] = len(other.Processes) > 0
		}
	}
	o.publish()
	return o
}

// resume takes up a record from the journal. Nobody watched the marks meanwhile,
// so every clock starts over.
func (a *Agent) resume(rec journal.Record) *outage {
	o := a.newOutage(rec)
	// It may have been declared safe, so it must not be let back in for an instant.
	o.committed, o.readOnly = true, true
	if o.promised = rec.Step != journal.Claiming; !o.promised {
		o.abort(nil)
	}
	o.publish()
	return o
}

// launch starts the outage's goroutine.
func (o *outage) launch() {
	o.a.mu.Lock()
	defer o.a.mu.Unlock()
	if o.a.ctx.Err() == nil {
		o.a.wg.Go(o.run)
	}
}

func (o *outage) run() {
	ctx, cancel := context.WithCancel(o.a.ctx)
	defer cancel()
	defer o.stopObserving()
	for ctx.Err() == nil {
		if o.step(ctx); o.over {
			return
		}
		select {
		case <-ctx.Done():
		case command := <-o.commands:
			command()
			o.stirred = time.Now()
		case <-o.wake:
		case <-time.After(o.pace()):
		}
	}
}

// step looks at the world once, and mends what differs from the record.
func (o *outage) step(ctx context.Context) {
	defer o.publish()
	o.cfg = o.a.settings(o.rec.Provider)
	if o.rec.Step != journal.Returning {
		o.track(ctx)
		cleared := o.bury(ctx)
		o.refresh(ctx)
		o.advance(ctx)
		o.considerReturn(ctx)
		if o.rec.Step != journal.Returning {
			o.setTrouble(worst(o.hold(ctx), o.findErr, cleared))
			o.judge(ctx)
			o.answer(ctx)
		}
	}
	if o.rec.Step == journal.Returning {
		o.giveBack(ctx)
	}
}

func (o *outage) setTrouble(err error) {
	if err != nil && o.trouble == nil && o.a.ctx.Err() == nil {
		o.a.log.Warn("trouble", "provider", o.rec.Name, "error", err)
	}
	o.trouble, o.troubled = err, o.troubled || err != nil
}

func (o *outage) pace() time.Duration {
	switch {
	case o.trouble != nil:
		return 2 * tick
	case o.rec.Step == journal.Offline && o.judging():
		return o.drainPace()
	case len(o.returners) > 0:
		return tick / 4
	case time.Since(o.stirred) > calmAfter:
		return slowTick
	}
	return tick
}

// do runs f on the outage's goroutine, and reports false if the outage is over.
func (o *outage) do(ctx context.Context, f func()) (bool, error) {
	ran := make(chan struct{})
	select {
	case o.commands <- func() { defer close(ran); f() }:
		<-ran
		return true, nil
	case <-o.done:
		return false, nil
	case <-ctx.Done():
		return false, ctx.Err()
	case <-o.a.ctx.Done():
		return false, errStopping
	}
}

func (o *outage) poke() { registry.Signal(o.wake) }

func (o *outage) save() error {
	if !o.dirty {
		return nil
	}
	if err := o.a.store.Save(o.rec); err != nil {
		return api.Errorf(api.Failed, "cannot write the journal: %v: make room in state_dir, and check that it is writable", err)
	}
	o.dirty = false
	return nil
}

// changed notes a change to the record that the claims must reflect.
func (o *outage) changed() { o.dirty, o.postedAt, o.stirred = true, time.Time{}, time.Now() }

func (o *outage) note(text string) { o.notes = add(o.notes, text) }

// end takes the outage off the agent's list.
func (o *outage) end() {
	o.over = true
	o.a.mu.Lock()
	o.a.outages = filter(o.a.outages, func(other *outage) bool { return other != o })
	o.a.ended = append(filter(o.a.ended, func(e ending) bool { return time.Since(e.at) < 3*callTimeout }),
		ending{journal.Provider{Name: o.rec.Name, Addresses: o.rec.Addresses, Unlisted: o.rec.Unlisted}, time.Now()})
	o.a.mu.Unlock()
	close(o.done)
	o.a.reports.refresh()
}

// reserve puts outages on the agent's list. It reports false if one of the
// providers has, or has had since the given time, another.
func (a *Agent) reserve(outages []*outage, since time.Time) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, o := range outages {
		if slices.ContainsFunc(a.outages, func(other *outage) bool { return same(o.rec.Provider, other.snapshot().who) }) ||
			slices.ContainsFunc(a.ended, func(e ending) bool { return e.at.After(since) && same(o.rec.Provider, e.who) }) {
			return false
		}
	}
	a.outages = append(a.outages, outages...)
	return true
}

func (o *outage) snapshot() snapshot {
	o.mu.Lock()
	defer o.mu.Unlock()
	s := o.shown
	s.view.Phases = slices.Clone(o.timeline)
	for i, phase := range s.view.Phases {
		if phase.Outcome == "running" {
			s.view.Phases[i].ElapsedMS = time.Since(phase.Started).Milliseconds()
		}
	}
	return s
}

func (o *outage) publish() {
	who := o.rec.Provider
	who.Entries, who.Addresses, who.Services = slices.Clone(who.Entries), slices.Clone(who.Addresses), slices.Clone(who.Services)
	s := snapshot{who: who, view: o.view(), trouble: o.trouble, stopping: o.stopping.running()}
	if s.state.ReadOnly = o.readOnly && o.rec.Step == journal.Offline; s.state.ReadOnly && len(o.cfg.jobs()) > 0 {
		s.state.JobMode = o.cfg.jobs()[0].Mode
	}
	if o.rec.Restart != nil {
		s.restart = o.rec.Restart.Token
	}
	o.mu.Lock()
	was := o.shown
	o.shown = s
	o.mu.Unlock()
	if was.state != s.state || !slices.Equal(was.who.Processes, who.Processes) {
		o.a.reports.refresh()
	}
}

func (o *outage) view() api.Provider {
	v := describe(o.rec.Provider)
	v.Since, v.By, v.Reason, v.Hold, v.Notes = o.rec.Since, o.rec.By, o.rec.Reason, o.rec.Hold, slices.Clone(o.notes)
	v.Peers, v.Subscribers = o.peers, o.subscribers
	for i, e := range o.rec.Entries {
		if e.Ours() && (!o.pending[e.ID()] || e.Steer && o.rec.QoS) {
			v.Entries[i].State = string(registry.Marked)
		}
	}
	switch {
	case o.over:
		v.State, v.Hold, v.Subscribers = api.Online, false, nil
		for i, e := range o.rec.Entries {
			if e.Ours() {
				v.Entries[i].State = string(registry.Serving)
			}
		}
	case o.rec.Step == journal.Returning || o.rec.Wanted && !o.rec.Exited || o.rec.Replaced && !o.rec.Exited:
		v.State, v.Blockers = api.Starting, o.returnBlockers()
	case o.rec.Exited:
		v.State, v.PIDs, v.Evidence, v.Blockers = api.Stopped, nil, o.verdict.Evidence, append(o.returnBlockers(), o.verdict.Blockers...)
	case o.drained:
		v.State, v.Evidence = api.Drained, o.verdict.Evidence
	default:
		v.State, v.Evidence, v.Blockers = api.Draining, o.verdict.Evidence, append(o.phaseBlockers(), o.verdict.Blockers...)
	}
	if len(o.rec.Processes) == 0 && !o.rec.Exited && !o.rec.Replaced && !o.over {
		v.Notes = append(v.Notes, "the agent cannot see this provider's process, and may miss its restart: `bowout online` is needed afterwards")
	}
	return v
}

// describe fills in what can be said of any provider.
func describe(p journal.Provider) api.Provider {
	v := api.Provider{Name: p.Name, State: api.Online, Addresses: slices.Clone(p.Addresses), PIDs: pids(p.Processes)}
	for _, e := range p.Entries {
		v.Entries = append(v.Entries, api.Entry{Registry: e.Registry, Layout: e.Layout, Service: e.Service, Key: e.Key, Addresses: e.Addresses, State: string(e.State)})
	}
	return v
}

func pids(processes []providers.Process) (ids []int) {
	for _, p := range processes {
		ids = append(ids, p.PID)
	}
	return ids
}

// event writes a line of history about this outage.
func (o *outage) event(action, detail string) {
	timeline, began := o.snapshot().view.Phases, o.rec.Since
	if len(timeline) > 0 && timeline[0].Started.Before(began) {
		began = timeline[0].Started
	}
	o.a.record(api.Event{
		Action: action, Provider: o.rec.Name, Addresses: o.rec.Addresses, By: o.rec.By, Reason: o.rec.Reason,
		ElapsedMS: time.Since(began).Milliseconds(), Evidence: o.verdict.Evidence, Phases: timeline, Detail: detail,
	})
}
