package agent

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/bowout/bowout/agent/api"
	"github.com/bowout/bowout/agent/phases"
	"github.com/bowout/bowout/agent/verdict"
	"github.com/bowout/bowout/providers"
)

// sampleShare keeps the reading of sockets to about a sixteenth of a core.
const sampleShare = 16

// drain is the evidence that an outage gathers, and the verdict on it.
type drain struct {
	// waiters wait for the verdict, and stoppers for the phases after it.
	waiters, stoppers []*waiter
	// asked is when the latest of them came. Older evidence does not answer it.
	asked   time.Time
	verdict verdict.Verdict
	// drained: the verdict was safe, with the marks hidden since drainedOn.
	drained   bool
	drainedOn time.Time
	// judged are the facts behind the verdict. advised: they have gone into the history.
	judged  verdict.Facts
	advised bool

	audience *audience
	watchers []*providers.Watcher
	traffic  *verdict.Traffic
	// socketErr is why sockets that were visible cannot be read.
	socketErr          error
	sampled, watchedAt time.Time
	sampleCost         time.Duration
	figures            []verdict.Figure
	figuresAt          time.Time
	// counting is when the provider's own count became all that is waited for.
	counting               time.Time
	handedBack, leftQueued int

	peers       []api.Peer
	subscribers []api.Subscriber
}

// judging reports whether anybody has a use for the verdict.
func (o *outage) judging() bool {
	return len(o.waiters) > 0 || !o.drained && (!o.rec.Replaced || o.rec.Exited && len(o.rec.Processes) == 0) && !o.rec.Wanted
}

func (o *outage) drainPace() time.Duration {
	if !o.counting.IsZero() && time.Since(o.counting) < time.Second {
		return tick / 20
	}
	pace := tick
	for _, b := range o.verdict.Blockers {
		if b.RemainingMS > 0 {
			pace = min(pace, time.Duration(b.RemainingMS+4)*time.Millisecond)
		}
	}
	return pace
}

// stopObserving drops the evidence. It is gathered anew when it is needed.
func (o *outage) stopObserving() {
	if o.audience != nil {
		o.audience.cancel()
	}
	o.closeWatchers()
	o.audience, o.traffic, o.socketErr, o.figures = nil, nil, nil, nil
	o.watchedAt, o.figuresAt, o.counting = time.Time{}, time.Time{}, time.Time{}
}

func (o *outage) closeWatchers() {
	for _, w := range o.watchers {
		go w.Close() // Leaving a netlink group can take milliseconds.
	}
	o.watchers = nil
}

func (o *outage) facts() verdict.Facts {
	heard := o.audience.sum()
	f := verdict.Facts{
		Bounds: o.cfg.bounds, Dead: o.dead(), Unlisted: o.rec.Unlisted,
		Written: o.written, Audience: heard.Audience, SocketTrouble: o.socketErr, Figures: o.figures,
	}
	if len(o.watchers) > 0 {
		f.Traffic = o.traffic
	}
	var unread error
	f.Hidden, f.Confirmed, unread = o.witness.read()
	f.Trouble = worst(o.trouble, unread, heard.err)
	// An entry under another name shows in a lookup, and in no pool that we read.
	if o.foundAt.Before(f.Confirmed) {
		f.Confirmed = o.foundAt
	}
	if _, confirmed, _ := o.witness.read(); confirmed.Before(o.asked) {
		f.Confirmed = time.Time{}
	}
	// Nothing counts until applications have reconnected, the entries have been
	// looked up, and a successor has been taken offline in its own right.
	if time.Now().Before(o.a.settled) || o.foundAt.IsZero() || o.rec.Replaced && !o.rec.Exited {
		f.Written = false
	}
	return f
}

// judge gathers the evidence and decides.
func (o *outage) judge(ctx context.Context) {
	if hidden, _, _ := o.witness.read(); o.drained && !o.drainedOn.IsZero() && !hidden.Equal(o.drainedOn) {
		o.drained = false
	}
	if !o.judging() {
		o.stopObserving()
		return
	}
	if o.audience == nil && o.announced() && !o.dead() {
		o.audience = o.newAudience(ctx)
	}
	if o.steeringNow() {
		if o.judgeSteering(ctx); !o.calm {
			return
		}
		o.setTrouble(worst(o.hold(ctx), o.findErr))
	}
	f := o.observe(ctx, func(*verdict.Facts) {})
	if cutoff := f.Cutoff(); !cutoff.IsZero() && time.Now().After(cutoff) && f.Confirmed.Before(cutoff) && f.Trouble == nil {
		o.witness.ask()
	}
	if !o.verdict.Safe() {
		o.drained = false
		return
	}
	o.leaving.pass(phases.Drain)
	if !o.leaving.succeeded() || o.drained {
		return
	}
	o.drained, o.drainedOn, o.peers = true, f.Hidden, slices.Clone(o.peers)
	for i := range o.peers {
		// A subscriber's last call may have been a moment ago, and no sample follows.
		if o.peers[i].Kind == "calling" {
			o.peers[i].Kind = "idle"
		}
	}
	if !o.advised {
		o.advised = true
		o.notes = append(o.notes, verdict.Advice(f, o.verdict, time.Now())...)
		if o.handedBack > 0 {
			o.note(fmt.Sprintf("%d queued job(s) were handed back", o.handedBack))
		}
		if o.leftQueued > 0 {
			o.note(fmt.Sprintf("%d queued job(s) were not run", o.leftQueued))
		}
		o.event("drained", "")
	}
}

// judgeSteering asks whether calls have ended since they were steered away. That
// is the usual question, with the rule in the place of the mark. A consumer that
// ignores the rule is not waited for, because only the removal will stop it.
func (o *outage) judgeSteering(ctx context.Context) {
	o.observe(ctx, func(f *verdict.Facts) {
		f.Written = o.trouble == nil && o.announced() && time.Now().After(o.a.settled)
		f.ConsumerCache, f.Hidden, f.Confirmed = steerSettle, o.steeredAt, time.Now()
	})
	left := time.Until(o.steeredAt.Add(steerSettle + o.cfg.bounds.MaxRequest))
	if o.calm = o.verdict.Safe() || left <= 0; !o.calm {
		o.verdict = verdict.Verdict{Blockers: append([]api.Blocker{{
			Kind: "steer", Detail: "Dubbo calls are steered away, and must finish before the entries are removed",
			Fix: "configure an inflight figure, or declare a smaller max_request", RemainingMS: left.Milliseconds() + 1,
		}}, o.verdict.Vetoes...)}
	}
}

// observe reads sockets and figures as far as they matter, and sets the verdict.
func (o *outage) observe(ctx context.Context, adjust func(*verdict.Facts)) verdict.Facts {
	facts := func() verdict.Facts {
		f := o.facts()
		adjust(&f)
		return f
	}
	f := facts()
	if !o.rec.Exited && !o.rec.Unlisted {
		o.sample(ctx, f)
		f = facts()
	}
	o.verdict = verdict.Decide(f, time.Now())
	decisive := o.verdict.Evidence.NewCalls != "" || f.Unlisted && f.Written
	if !o.rec.Exited && o.readOnly && (decisive || o.figuresAt.IsZero()) {
		o.figures, o.figuresAt = o.readFigures(ctx), time.Now()
		f.Figures = o.figures
		o.verdict = verdict.Decide(f, time.Now())
	}
	if !decisive || len(o.figures) == 0 {
		o.counting = time.Time{}
	} else if o.counting.IsZero() {
		o.counting = time.Now()
	}
	if !decisive {
		// A source that fails will hold the drain, which is worth knowing early.
		for _, figure := range o.figures {
			if figure.Err != nil {
				o.verdict.Blockers = append(o.verdict.Blockers, api.Blocker{Kind: verdict.BlockInflight, Detail: fmt.Sprintf("could not read %s: %v", figure.Source, figure.Err)})
			}
		}
	}
	o.subscribers, o.judged = f.Audience.Subscribers, f
	return f
}

// sample reads the provider's sockets, if that is due or could settle something.
func (o *outage) sample(ctx context.Context, f verdict.Facts) {
	if o.watchers == nil && time.Since(o.watchedAt) > findEvery {
		o.watch(ctx)
	}
	heard, now := o.audience.sum(), time.Now()
	due := now.Sub(o.sampled) >= min(max(tick-tick/10, sampleShare*o.sampleCost), 5*tick)
	for _, moment := range []time.Time{o.watchedAt, o.asked, heard.Acknowledged, f.Cutoff()} {
		due = due || o.sampled.Before(moment) && now.After(moment)
	}
	if len(o.watchers) == 0 || !due {
		return
	}
	all := providers.Sample{At: now}
	for _, w := range o.watchers {
		s, err := w.Sample()
		if err != nil {
			o.socketErr = err
			o.closeWatchers()
			return
		}
		all.Open, all.Closed, all.Lost = append(all.Open, s.Open...), append(all.Closed, s.Closed...), all.Lost || s.Lost
	}
	o.traffic.Observe(all, f.Cutoff())
	if !heard.Acknowledged.IsZero() {
		o.traffic.Vet(func(from netip.AddrPort) bool { return heard.owned[from] }, func(host netip.Addr) bool { return heard.hosts[host.String()] })
	}
	o.peers, o.sampled, o.sampleCost = o.traffic.Peers(), now, time.Since(now)
}

// watch starts to follow the sockets, if those of every address are visible.
func (o *outage) watch(ctx context.Context) {
	if time.Since(o.inspected) > findEvery {
		o.inspect(ctx)
	}
	o.watchedAt = time.Now()
	watchers, err := watchAll(o.here.endpoints)
	if errors.Is(err, errInvisible) {
		return
	}
	if o.watchers, o.socketErr = watchers, err; o.traffic == nil {
		o.traffic = verdict.NewTraffic(o.cfg.IgnorePeers)
	}
}

var errInvisible = errors.New("the sockets are not visible")

func watchAll(endpoints []providers.Endpoint) (watchers []*providers.Watcher, err error) {
	if slices.ContainsFunc(endpoints, func(e providers.Endpoint) bool { return !e.Visible }) {
		return nil, errInvisible
	}
	seen := map[uint64]bool{}
	for _, e := range endpoints {
		if seen[e.Listener] {
			continue
		}
		seen[e.Listener] = true
		w, err := e.Watch()
		if err != nil {
			for _, open := range watchers {
				err = errors.Join(err, open.Close())
			}
			return nil, err
		}
		watchers = append(watchers, w)
	}
	return watchers, nil
}
