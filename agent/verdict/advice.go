package verdict

import (
	"fmt"
	"slices"
	"time"

	"github.com/bowout/bowout/agent/api"
)

// worthSaying is the least saving that gets a note.
const worthSaying = 200 * time.Millisecond

// Advice says, of a safe verdict, who made it wait and which declaration would
// have saved how much.
func Advice(f Facts, v Verdict, now time.Time) []string {
	if v.Evidence.NewCalls != Waited {
		return nil
	}
	var notes []string
	for _, veto := range v.Vetoes {
		notes = append(notes, "waited because "+Sentence(veto))
	}
	if acknowledged := f.Audience.Acknowledged; !f.ConsumersAcknowledge && !acknowledged.IsZero() {
		notes = append(notes, fmt.Sprintf("if every consumer subscribes, consumers_acknowledge: true would have saved %s", round(now.Sub(acknowledged))))
	}

	needed := time.Duration(0)
	if f.Traffic != nil {
		for addr, p := range f.Traffic.peers {
			if !f.Traffic.ignores(addr) {
				needed = max(needed, p.fast.Sub(f.Hidden))
			}
			if p.overstay.After(f.Cutoff()) {
				notes = append(notes, fmt.Sprintf("%s called for %s past consumer_cache: raise it", addr, round(p.overstay.Sub(f.Cutoff()))))
			}
		}
	}
	needed = needed.Truncate(time.Second) + time.Second
	if saved := f.ConsumerCache - needed; saved >= worthSaying {
		notes = append(notes, fmt.Sprintf("if every consumer, idle ones too, drops an address within %[1]s, consumer_cache: %[1]s would have saved %[2]s", needed, round(saved)))
	}
	if saved := now.Sub(f.Cutoff()); v.Evidence.RunningCalls == Waited && saved >= worthSaying {
		notes = append(notes, fmt.Sprintf("an inflight figure or a smaller max_request would have saved up to %s", round(saved)))
	}
	if f.Traffic == nil {
		notes = append(notes, "the provider's sockets are not visible to the agent, so they were no evidence")
	}
	return slices.Compact(notes)
}

// Sentence puts a blocker and its fix on one line.
func Sentence(b api.Blocker) string {
	if b.Fix == "" {
		return b.Detail
	}
	return b.Detail + " (" + b.Fix + ")"
}

func round(d time.Duration) time.Duration { return d.Round(100 * time.Millisecond) }
