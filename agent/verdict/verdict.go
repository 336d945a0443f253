// Package verdict decides whether a provider may be killed. It does no I/O and
// reads no clock: the answer follows from the facts and the time it is given.
package verdict

import (
	"fmt"
	"time"

	"github.com/bowout/bowout/agent/api"
)

// The kinds of evidence.
const (
	Acknowledged = "acknowledged"
	Waited       = "waited"
	Counted      = "counted"
	Closed       = "closed"
	Dead         = "dead"
)

// The kinds of blocker.
const (
	BlockRegistry   = "registry"
	BlockMark       = "mark"
	BlockCache      = "consumer_cache"
	BlockSubscriber = "subscriber"
	BlockProxy      = "proxy"
	BlockStranger   = "stranger"
	BlockPeer       = "peer"
	BlockStream     = "stream"
	BlockInflight   = "inflight"
	BlockJobs       = "jobs"
	BlockRequest    = "max_request"
)

// Bounds are the operator's declarations.
type Bounds struct {
	ConsumerCache, MaxRequest time.Duration
	ConsumersAcknowledge      bool
}

// Facts are what the agent has observed. The zero value proves nothing.
type Facts struct {
	Bounds
	// Dead: every address refuses connections, and no process lives on.
	Dead bool
	// Unlisted: the provider only runs jobs, and no entry leads to it.
	Unlisted bool

	// Written: every mark and notice has been written.
	Written bool
	// Trouble is why the registry cannot be believed at the moment.
	Trouble error
	// The marks have been read back without a break from Hidden to Confirmed.
	Hidden, Confirmed time.Time

	Audience Audience
	// Traffic is nil if the provider's sockets cannot be seen.
	Traffic *Traffic
	// SocketTrouble is set if they should be visible, and reading them failed.
	SocketTrouble error
	Figures       []Figure
}

// Audience is who takes notices, as read after the notices were posted.
type Audience struct {
	Read        bool
	Subscribers []api.Subscriber
	// Acknowledged is when every subscriber was seen to have acknowledged.
	Acknowledged time.Time
	// Vetoes say why the subscribers may not be all the consumers.
	Vetoes []api.Blocker
}

// Figure is one reading of the provider's own account of its work.
type Figure struct {
	Source string
	// At is when the reading began. It is zero before the first.
	At  time.Time
	Err error
	// Busy is how far the figure is above its idle value.
	Busy float64
	Jobs bool
	// Complete: it counts every request. Any other figure can only hold a drain.
	Complete bool
}

// Verdict is the answer.
type Verdict struct {
	Evidence api.Evidence
	// Blockers is empty exactly when the provider is safe to stop.
	Blockers []api.Blocker
	// Vetoes are what kept a declared consumers_acknowledge from counting.
	Vetoes []api.Blocker
}

// Safe reports whether SIGKILL would lose no request that keeps to the bounds.
func (v Verdict) Safe() bool {
	return v.Evidence.NewCalls != "" && v.Evidence.RunningCalls != ""
}

// Cutoff is when the last stock consumer has dropped the provider. It is zero
// until the marks have been read back.
func (f Facts) Cutoff() time.Time {
	if f.Hidden.IsZero() {
		return time.Time{}
	}
	return f.Hidden.Add(f.ConsumerCache)
}

// Decide answers both questions: can a new call arrive, and is one running?
func Decide(f Facts, now time.Time) Verdict {
	switch {
	case f.Trouble != nil:
		return blocked(api.Blocker{Kind: BlockRegistry, Detail: f.Trouble.Error(), Fix: "run `bowout doctor`"})
	case !f.Written:
		return blocked(api.Blocker{Kind: BlockMark, Detail: "the marks are not written yet"})
	case f.Dead:
		return Verdict{Evidence: api.Evidence{NewCalls: Dead, RunningCalls: Dead}}
	case f.Unlisted:
		return f.jobsOnly()
	}

	var v Verdict
	var ended time.Time
	if f.ConsumersAcknowledge {
		v.Vetoes = f.vetoes()
	}
	if f.ConsumersAcknowledge && len(v.Vetoes) == 0 {
		v.Evidence.NewCalls, ended = Acknowledged, f.Audience.Acknowledged
	} else if blockers := f.stillArriving(now); len(blockers) > 0 {
		v.Blockers = append(blockers, v.Vetoes...)
		return v
	} else {
		v.Evidence.NewCalls, ended = Waited, latest(f.Cutoff(), f.Traffic.overstayed())
	}
	v.Evidence.RunningCalls, v.Blockers = f.stillRunning(v.Evidence.NewCalls, ended, now)
	return v
}

func blocked(b ...api.Blocker) Verdict { return Verdict{Blockers: b} }

func (f Facts) jobsOnly() Verdict {
	if !f.runsJobs() {
		return blocked(api.Blocker{Kind: BlockJobs, Detail: "the provider has not reported its jobs", Fix: "set jobs.running, or use the provider SDK"})
	}
	if blockers := f.busyFigures(time.Time{}); len(blockers) > 0 {
		return blocked(blockers...)
	}
	return Verdict{Evidence: api.Evidence{NewCalls: Counted, RunningCalls: Counted}}
}

// vetoes lists what stands between the subscribers' word and "no new calls".
func (f Facts) vetoes() []api.Blocker {
	if !f.Audience.Read {
		return []api.Blocker{{Kind: BlockSubscriber, Detail: "the subscribers have not been read yet"}}
	}
	vetoes := append([]api.Blocker(nil), f.Audience.Vetoes...)
	for _, s := range f.Audience.Subscribers {
		if !s.Acknowledged {
			vetoes = append(vetoes, api.Blocker{
				Kind:   BlockSubscriber,
				Detail: fmt.Sprintf("%s on %s has not acknowledged", s.Name, s.Host),
				Fix:    "check that it and its agent are running, and that it has another address for " + s.Service,
			})
		}
	}
	if f.SocketTrouble != nil {
		vetoes = append(vetoes, api.Blocker{Kind: BlockStranger, Detail: "cannot read the provider's sockets: " + f.SocketTrouble.Error()})
	}
	vetoes = append(vetoes, f.Traffic.strangerBlockers()...)
	switch {
	case len(vetoes) > 0:
		return vetoes
	case len(f.Audience.Subscribers) == 0 || f.Audience.Acknowledged.IsZero():
		return []api.Blocker{{Kind: BlockSubscriber, Detail: "nobody has acknowledged"}}
	case f.Traffic != nil && f.Traffic.vetted.Before(f.Audience.Acknowledged):
		return []api.Blocker{{Kind: BlockStranger, Detail: "the open connections have not been checked yet"}}
	}
	return nil
}

// stillArriving lists what stands between the clock and "no new calls".
func (f Facts) stillArriving(now time.Time) []api.Blocker {
	var blockers []api.Blocker
	switch cutoff := f.Cutoff(); {
	case cutoff.IsZero():
		blockers = append(blockers, api.Blocker{Kind: BlockMark, Detail: "consumers can still see the provider in the registry", Fix: "find what keeps registering it"})
	case f.Confirmed.Before(cutoff) || !f.Audience.Read || f.Traffic != nil && f.Traffic.at.Before(cutoff):
		blockers = append(blockers, api.Blocker{
			Kind:        BlockCache,
			Detail:      fmt.Sprintf("stock consumers may keep the address for %s", f.ConsumerCache),
			Fix:         "declare a smaller consumer_cache, or subscribe every consumer and set consumers_acknowledge",
			RemainingMS: remaining(cutoff, now),
		})
	default:
		blockers = f.Traffic.callingBlockers()
	}
	for _, s := range f.Audience.Subscribers {
		if s.Proxy && !s.Acknowledged {
			blockers = append(blockers, api.Blocker{
				Kind:   BlockProxy,
				Detail: fmt.Sprintf("proxy %s on %s reads no registry, and has not acknowledged", s.Name, s.Host),
				Fix:    "read the log of the agent on " + s.Host,
			})
		}
	}
	return blockers
}

// stillRunning returns the evidence that no call is running, or what is lacking.
// No call has started since ended.
func (f Facts) stillRunning(newCalls string, ended, now time.Time) (string, []api.Blocker) {
	if blockers := f.busyFigures(ended); len(blockers) > 0 {
		return "", blockers
	}
	var evidence string
	switch {
	case newCalls == Acknowledged:
		evidence = Acknowledged
	case f.countsRequests() && !f.Traffic.queued():
		evidence = Counted
	case f.Traffic.closed():
		evidence = Closed
	default:
		if blockers := f.Traffic.streamBlockers(); len(blockers) > 0 {
			return "", blockers
		}
		if done := f.Traffic.lastStart(f.Cutoff()).Add(f.MaxRequest); now.Before(done) {
			return "", []api.Blocker{{
				Kind:        BlockRequest,
				Detail:      fmt.Sprintf("a request may run for %s", f.MaxRequest),
				Fix:         "configure an inflight figure, or declare a smaller max_request",
				RemainingMS: remaining(done, now),
			}}
		}
		evidence = Waited
	}
	if f.runsJobs() {
		return Counted, nil
	}
	return evidence, nil
}

// busyFigures lists the figures that have not been seen idle since the given time.
func (f Facts) busyFigures(since time.Time) []api.Blocker {
	var blockers []api.Blocker
	for _, fig := range f.Figures {
		b, unit := api.Blocker{Kind: BlockInflight, Fix: "let them finish, or raise --timeout"}, "request(s) in flight"
		if fig.Jobs {
			b.Kind, b.Fix, unit = BlockJobs, "let them finish, or raise jobs.timeout", "job(s)"
		}
		switch {
		case fig.Err != nil:
			b.Detail, b.Fix = fmt.Sprintf("cannot read %s: %v", fig.Source, fig.Err), "mend that source, or take it out of the config"
		case fig.At.IsZero() || fig.At.Before(since):
			b.Detail, b.Fix = fig.Source+" has not been read yet", ""
		case fig.Busy > 0:
			b.Detail = fmt.Sprintf("%s shows %g %s", fig.Source, fig.Busy, unit)
		default:
			continue
		}
		blockers = append(blockers, b)
	}
	return blockers
}

func (f Facts) runsJobs() bool {
	for _, fig := range f.Figures {
		if fig.Jobs {
			return true
		}
	}
	return false
}

func (f Facts) countsRequests() bool {
	for _, fig := range f.Figures {
		if fig.Complete && !fig.Jobs {
			return true
		}
	}
	return false
}

func remaining(until, now time.Time) int64 { return max(until.Sub(now).Milliseconds(), 1) }

func latest(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
