package agent

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/bowout/bowout/agent/api"
	"github.com/bowout/bowout/agent/journal"
	"github.com/bowout/bowout/agent/phases"
	"github.com/bowout/bowout/internal/wait"
	"github.com/bowout/bowout/registry"
)

const (
	progressEvery = 200 * time.Millisecond
	// returnLag is how long the guard waits for a restarted provider's claim to go.
	returnLag = 2 * time.Second
	// lockPatience outlasts the lock of an agent that was killed.
	lockPatience = registry.LockLife + 2*callTimeout
)

// call is one request for offline or online.
type call struct {
	a        *Agent
	by       api.Caller
	started  time.Time
	timeout  time.Duration
	progress func([]api.Provider)
	// views are the providers to report if the call fails before it waits.
	views []api.Provider
}

// left returns what remains of the caller's own timeout, or 0 if there is none.
func (c *call) left() time.Duration {
	if c.timeout == 0 {
		return 0
	}
	return max(c.timeout-time.Since(c.started), time.Nanosecond)
}

// bound limits a step to the caller's timeout, but gives it a fair chance.
func (c *call) bound(ctx context.Context) (context.Context, context.CancelFunc) {
	if c.timeout == 0 {
		return context.WithCancel(ctx)
	}
	return context.WithTimeout(ctx, max(c.left(), time.Second))
}

func (c *call) result(views []api.Provider, changed bool, err error) api.Result {
	r := api.Result{Providers: views, Changed: changed, ElapsedMS: time.Since(c.started).Milliseconds(), Code: api.CodeOf(err)}
	if err != nil {
		r.Error = err.Error()
	}
	return r
}

func (c *call) show(views []api.Provider) {
	if c.progress != nil {
		c.progress(views)
	}
}

// await collects each waiter's outcome. For one whose deadline passes, late says why.
func (c *call) await(ctx context.Context, waiters []*waiter, late func(*waiter, snapshot) error) (views []api.Provider, changed bool, err error) {
	progress := time.NewTicker(progressEvery)
	defer progress.Stop()
	for i, w := range waiters {
		deadline := time.After(time.Until(w.deadline))
		var out *outcome
		for out == nil {
			select {
			case got := <-w.outcome:
				out = &got
			case <-progress.C:
				c.show(append(slices.Clone(views), viewsOf(waiters[i:])...))
			case <-deadline:
				s := w.o.snapshot()
				if len(w.outcome) > 0 {
					continue
				}
				if missed := late(w, s); missed != nil {
					out = &outcome{s.view, missed}
				}
				deadline = time.After(progressEvery)
			case <-ctx.Done():
				out = &outcome{w.o.snapshot().view, api.Errorf(api.Deadline, "the caller left; nothing was cancelled")}
			case <-c.a.ctx.Done():
				out = &outcome{w.o.snapshot().view, errStopping}
			}
		}
		views, changed, err = append(views, out.view), changed || w.changed, worst(err, out.err)
	}
	return views, changed, err
}

func viewsOf(waiters []*waiter) (views []api.Provider) {
	for _, w := range waiters {
		views = append(views, w.o.snapshot().view)
	}
	return views
}

// Offline implements api.Service.
func (a *Agent) Offline(ctx context.Context, by api.Caller, req api.OfflineRequest, progress func([]api.Provider)) api.Result {
	c := &call{a: a, by: by, started: time.Now(), timeout: req.Timeout, progress: progress}
	match, err := parseTarget(req.Target, by)
	if err != nil {
		return c.result(nil, false, err)
	}
	if req.DryRun {
		views, err := c.dryRun(ctx, match, req)
		return c.result(views, false, err)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	waiters, err := c.queue(ctx, match, req)
	if err != nil {
		if code := api.CodeOf(err); code == api.Refused || code == api.RegistryDown {
			for _, v := range c.views {
				a.record(api.Event{Action: "refused", Provider: v.Name, Addresses: v.Addresses, By: by.Name, Reason: req.Reason, Detail: err.Error()})
			}
		}
		c.abandon(req.Restart)
		return c.result(c.views, false, err)
	}
	views, changed, err := c.await(ctx, waiters, func(w *waiter, s snapshot) error {
		if req.Stop && s.stopping {
			return nil // The verdict came in time, and stopping has limits of its own.
		}
		missed := missedDrain(s.view, s.trouble, w.deadline.Sub(c.started).Round(progressEvery/2).String())
		a.record(api.Event{Action: "failed", Provider: s.view.Name, Addresses: s.view.Addresses, By: by.Name, Reason: req.Reason,
			ElapsedMS: time.Since(c.started).Milliseconds(), Phases: s.view.Phases, Detail: missed.Error()})
		return missed
	})
	if err != nil {
		c.abandon(req.Restart)
	}
	r := c.result(views, changed, err)
	r.Safe = err == nil && !req.NoWait
	return r
}

// abandon ends the reservations of a restart that will not go on.
func (c *call) abandon(token string) {
	for _, o := range c.a.restarting(token) {
		ctx, cancel := context.WithTimeout(c.a.ctx, callTimeout)
		// If the outage is too busy for this, the caller's exit has the same effect.
		_, _ = o.do(ctx, func() { o.rec.Restart, o.dirty = nil, true })
		cancel()
	}
}

// queue tries to enter until it works. Without a timeout of the caller's, it goes
// on for as long as the claims in its way keep changing.
func (c *call) queue(ctx context.Context, match matcher, req api.OfflineRequest) ([]*waiter, error) {
	moved, unlocked := c.started, c.started
	var ahead []string
	for attempt := 0; ; attempt++ {
		e := &entrance{call: c, req: req, cautious: attempt > 0}
		waiters, err := e.enter(ctx, match)
		late := c.timeout > 0 && time.Since(c.started) >= c.timeout
		if !errors.Is(err, registry.ErrLocked) {
			unlocked = time.Now()
		} else if !late && time.Since(unlocked) < lockPatience {
			continue // The attempt has waited for as long as one call may.
		}
		var inTheWay []string
		again := errors.Is(err, errBusy)
		if g := e.refuser; g != nil {
			lagging := !g.hopeless && time.Since(c.started) < returnLag
			again, inTheWay = req.Queue || lagging, slices.Sorted(slices.Values(g.ahead))
		}
		if !again {
			return waiters, err
		}
		if !slices.Equal(ahead, inTheWay) {
			moved, ahead = time.Now(), inTheWay
		}
		blocker := api.Blocker{Kind: "guard", Detail: err.Error()}
		if errors.Is(err, errBusy) {
			blocker.Detail, e.patience = "a restart or a return is under way", max(e.patience, restartLimit)
			err = api.Errorf(api.Refused, "%s: try again when it is over", blocker.Detail)
		}
		if late || c.timeout == 0 && time.Since(moved) >= e.patience {
			return nil, api.Errorf(api.Refused, "gave up after waiting %s: %v", time.Since(c.started).Round(time.Second), err)
		}
		for i := range c.views {
			c.views[i].Blockers = []api.Blocker{blocker}
		}
		pause := tick / 20
		if attempt > 2 || e.refuser != nil {
			c.show(c.views)
			pause = min(tick+time.Since(moved)/20, slowTick)
		}
		if !e.rest(ctx, pause) {
			return nil, errStopping
		}
	}
}

// rest waits until another attempt is worth making, and reports false if there
// can be none. An attempt reads all of /proc, so for up to a second it only asks
// the guard that refused.
func (e *entrance) rest(ctx context.Context, pause time.Duration) bool {
	asking, cancel := context.WithTimeout(ctx, min(slowTick, cmp.Or(e.left(), slowTick)))
	defer cancel()
	for wait.Sleep(ctx, pause/2+rand.N(pause)) && e.a.ctx.Err() == nil {
		if e.refuser == nil || asking.Err() != nil || !e.refuser.stillRefuses(asking) {
			return true
		}
	}
	return false
}

// entrance is one attempt to take a target offline.
type entrance struct {
	*call
	req api.OfflineRequest
	// cautious: ask the guard before writing anything, since it may well refuse.
	cautious bool

	// refuser is the guard, if it has refused.
	refuser  *guard
	patience time.Duration
}

// selectTargets finds what the caller means and may take offline. Where the kill
// cannot be vetoed, it goes on with whatever can be found and marked.
func (c *call) selectTargets(ctx context.Context, match matcher, req api.OfflineRequest) (selection, error) {
	s, err := c.a.pick(ctx, match)
	c.views = nil
	for _, l := range s.fresh {
		c.views = append(c.views, describe(l.Provider))
	}
	for _, o := range s.outages {
		c.views = append(c.views, o.snapshot().view)
	}
	if err != nil && (!req.Force || s.empty()) {
		return s, err
	}
	if s.empty() {
		return s, c.a.notFound(req.Target)
	}
	if err := permitted(c.by, s); err != nil {
		return s, err
	}
	for _, l := range s.fresh {
		if err := c.a.whole(l, s); err != nil && (!req.Force || api.CodeOf(err) == api.Refused) {
			return s, err
		}
	}
	if err != nil {
		s.at = time.Time{}
	}
	return s, nil
}

func (e *entrance) enter(ctx context.Context, match matcher) ([]*waiter, error) {
	step, cancel := e.bound(ctx)
	defer cancel()
	began := time.Now()
	s, err := e.selectTargets(step, match, e.req)
	if err != nil {
		return nil, err
	}
	if e.req.Restart != "" && slices.ContainsFunc(s.outages, func(o *outage) bool { r := o.snapshot().restart; return r != "" && r != e.req.Restart }) {
		return nil, errBusy
	}
	waiters, err := e.admit(ctx, s, began)
	if err != nil {
		return nil, err
	}
	for _, o := range s.outages {
		var w *waiter
		joined := errBusy
		if _, err := o.do(step, func() { w, joined = o.join(ctx, e.by, e.req, e.left()) }); err != nil {
			return nil, worst(missedDrain(o.snapshot().view, o.snapshot().trouble, "--timeout"), err)
		}
		if joined != nil {
			return nil, joined
		}
		waiters = append(waiters, w)
	}
	return waiters, nil
}

// admit takes the selection's fresh providers past the guard, all or none.
func (e *entrance) admit(ctx context.Context, s selection, began time.Time) (waiters []*waiter, err error) {
	if len(s.fresh) == 0 {
		return nil, nil
	}
	// From here on, a caller that leaves must not cut a write short.
	step, cancel := e.bound(e.a.ctx)
	defer cancel()
	g := &guard{a: e.a}
	if !e.req.Force {
		g = e.a.newGuard(step, s.fresh)
	}
	var outages []*outage
	for i, l := range s.fresh {
		o := e.a.begin(l, s, e.by.Name)
		if !e.req.Force && g.exempt[i] {
			o.note("it is unhealthy, by its ready_url or the registry's check, so min_online was not applied")
		}
		w, err := o.join(ctx, e.by, e.req, e.left())
		if err != nil {
			return nil, err
		}
		o.silent = o.notifyWaits()
		outages, waiters, e.patience = append(outages, o), append(waiters, w), max(e.patience, 2*o.defaultTimeout())
	}
	refused := func(err error) error {
		if api.CodeOf(err) == api.Refused {
			e.refuser = g
		}
		return err
	}
	if e.cautious {
		if err := g.preview(step); err != nil {
			return nil, refused(err)
		}
	}
	if !e.a.reserve(outages, began) {
		return nil, errBusy
	}
	if err := worst(each(step, outages, func(_ context.Context, o *outage) error { return o.save() })...); err != nil {
		for _, o := range outages {
			e.a.forget(o.rec.ID)
			o.end()
		}
		return nil, err
	}
	err = g.claim(step, outages)
	for _, o := range outages {
		if err == nil || e.req.Force {
			o.admitted(e.started, err == nil)
		} else {
			o.waiters, o.troubled = nil, api.CodeOf(err) != api.Refused
			o.abort(nil)
		}
		o.launch()
	}
	if err == nil || e.req.Force {
		return waiters, nil
	}
	// A refusal leaves nothing behind by the time it is heard, if the registry allows.
	undone := time.After(time.Second)
	for _, o := range outages {
		select {
		case <-o.done:
		case <-undone:
			return nil, refused(err)
		}
	}
	return nil, refused(err)
}

// notifyWaits reports whether the user's tasks come before the notice.
func (o *outage) notifyWaits() bool {
	return slices.ContainsFunc(o.graph.Plan(phases.Offline), func(s api.Step) bool {
		return s.Phase == phases.Notify && (len(s.Tasks) > 0 || len(s.DependsOn) > 1)
	})
}

func (o *outage) admitted(asked time.Time, claimed bool) {
	o.rec.Step, o.dirty, o.promised = journal.Offline, true, true
	if claimed {
		o.markPosted()
	}
	o.report(api.Phase{Name: phases.Guard, Started: asked, ElapsedMS: time.Since(asked).Milliseconds(), Outcome: "done"})
	o.publish()
	o.event("offline", "")
}

func (c *call) dryRun(ctx context.Context, match matcher, req api.OfflineRequest) ([]api.Provider, error) {
	ctx, cancel := c.bound(ctx)
	defer cancel()
	s, err := c.selectTargets(ctx, match, req)
	if err != nil {
		return c.views, err
	}
	sequences := []phases.Sequence{phases.Offline}
	if req.Stop || req.Restart != "" {
		sequences = append(sequences, phases.Stopping)
	}
	views, who := c.a.report(ctx, s)
	for i, p := range who {
		cfg := c.a.settings(p)
		graph, err := phases.New(cfg.Phases)
		if err != nil {
			return views, err
		}
		builtin := map[string]time.Duration{phases.Drain: cfg.longestDrain(p), phases.Stop: cfg.StopTimeout}
		views[i].Plan, views[i].WorstCaseMS = graph.Plan(sequences...), graph.WorstCase(builtin, sequences...).Milliseconds()
		for j, step := range views[i].Plan {
			views[i].Plan[j].TimeoutMS += builtin[step.Phase].Milliseconds()
		}
	}
	if req.Force {
		return views, nil
	}
	return views, c.a.newGuard(ctx, s.fresh).preview(ctx)
}
