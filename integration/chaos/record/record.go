// Package record holds what happened to one fleet under faults, and checks it
// against bowout's promises. It does no I/O.
package record

import (
	"fmt"
	"time"
)

// Call is one request, as its consumer saw it.
type Call struct {
	// Address is empty if the consumer had none to choose.
	Address string
	// Listed is when the consumer began to read the list from which it chose.
	Listed, Sent, Done time.Time
	Err                string
}

// Stop is one time that a provider was killed, and a new one started.
type Stop struct {
	Address string
	// Fault is what was injected around it.
	Fault string
	// Crash means that nobody asked bowout. Otherwise it said "safe", on the
	// evidence that NewCalls names.
	Crash    bool
	NewCalls string
	// Killed is when the process was sent SIGKILL, and Back when the next listened.
	Killed, Back time.Time
	// Exposed is set if a fault may have listed the provider again at the very end,
	// after the agent's last look.
	Exposed bool
}

// Fleet is the record of one service.
type Fleet struct {
	Providers, MinOnline      int
	ConsumerCache, MaxRequest time.Duration
	Calls                     []Call
	Stops                     []Stop
}

// The promises that a record can show broken.
const (
	SafeMeansSafe = "safe means safe"
	MinOnline     = "never below min_online"
	Resumes       = "a killed agent resumes"
	NothingStuck  = "nothing is left stuck"
)

// Tally sums up a record. Every failed call is in exactly one of its last four counts.
type Tally struct {
	Stops, Crashes, Calls int
	// Lost calls break a promise.
	Lost int
	// Crashed calls went to a provider that crashed.
	Crashed int
	// OutOfBounds calls met a stopped provider, but used a list older than
	// consumer_cache or ran for longer than max_request.
	OutOfBounds int
	// Unrelated calls failed with no stop to blame: the registry listed nobody, say.
	Unrelated int
}

// Add adds other to t.
func (t *Tally) Add(other Tally) {
	*t = Tally{
		t.Stops + other.Stops, t.Crashes + other.Crashes, t.Calls + other.Calls, t.Lost + other.Lost,
		t.Crashed + other.Crashed, t.OutOfBounds + other.OutOfBounds, t.Unrelated + other.Unrelated,
	}
}

// lastLook is how long before a kill the agent is sure to have read the registry.
const lastLook = 500 * time.Millisecond

// Check returns the tally, and a line for each broken promise.
func (f Fleet) Check() (tally Tally, broken []string) {
	for _, s := range f.Stops {
		if s.Crash {
			tally.Crashes++
			continue
		}
		tally.Stops++
		if down := f.stoppedAt(s.Killed); s.NewCalls != "dead" && f.Providers-len(down) < f.MinOnline {
			broken = append(broken, fmt.Sprintf("%s: %d left by %s", MinOnline, f.Providers-len(down), down))
		}
	}
	tally.Calls = len(f.Calls)
	for _, c := range f.Calls {
		switch s, met := f.stopMet(c); {
		case !met && c.Err != "":
			tally.Unrelated++
		case !met:
		case s.Crash || s.NewCalls == "dead":
			tally.Crashed++
		case s.NewCalls != "acknowledged" && !f.inBounds(c, s):
			tally.OutOfBounds++
		default:
			tally.Lost++
			broken = append(broken, fmt.Sprintf("%s: a call sent %s, from a list of %s (%s), met %s",
				SafeMeansSafe, clock(c.Sent), clock(c.Listed), c.Err, s))
		}
	}
	return tally, broken
}

// stoppedAt returns the stops that keep a provider down on bowout's word.
func (f Fleet) stoppedAt(t time.Time) (down []Stop) {
	for _, s := range f.Stops {
		if !s.Crash && s.NewCalls != "dead" && !t.Before(s.Killed) && t.Before(s.Back) {
			down = append(down, s)
		}
	}
	return down
}

// stopMet returns the stop that a failed call ran into.
func (f Fleet) stopMet(c Call) (Stop, bool) {
	for _, s := range f.Stops {
		if c.Err != "" && s.Address == c.Address && !c.Done.Before(s.Killed) && c.Sent.Before(s.Back) {
			return s, true
		}
	}
	return Stop{}, false
}

func (f Fleet) inBounds(c Call, s Stop) bool {
	ran := min(c.Done.Sub(c.Sent), s.Killed.Sub(c.Sent))
	return c.Sent.Sub(c.Listed) <= f.ConsumerCache && ran <= f.MaxRequest && (!s.Exposed || s.Killed.Sub(c.Listed) > lastLook)
}

func (s Stop) String() string {
	return fmt.Sprintf("the stop of %s from %s to %s (%s; fault: %s)", s.Address, clock(s.Killed), clock(s.Back), s.NewCalls, s.Fault)
}

func clock(t time.Time) string { return t.Format("15:04:05.000") }
