package agent

import (
	"context"
	"slices"

	"github.com/bowout/bowout/agent/journal"
	"github.com/bowout/bowout/registry"
)

// leases follows the leases that a process left behind, by Entry.Detail. One that
// is renewed after the exit is a sidecar's, and its entry is meant for the next process.
type leases map[string]lease

type lease struct {
	// first is the first look in the current term.
	first   registry.Lease
	renewed bool
}

// followLeases takes another look at each lease that has not been seen renewed.
func (o *outage) followLeases(ctx context.Context) {
	var looked []string
	for _, e := range o.rec.Entries {
		key, leaser := string(e.Detail), o.a.leaser(e)
		was, seen := o.leases[key]
		if e.Origin != journal.Stale || leaser == nil || was.renewed || slices.Contains(looked, key) {
			continue
		}
		looked = append(looked, key)
		call, cancel := context.WithTimeout(ctx, callTimeout)
		now, err := leaser.Lease(call, e.Entry)
		cancel()
		switch {
		case err != nil:
			return // The next lookup tries again, and reports a registry that stays down.
		case !seen || now.Term != was.first.Term:
			o.leases[key] = lease{first: now}
		case now.Earliest.After(was.first.Latest):
			o.leases[key] = lease{renewed: true}
		}
	}
}

// lasts reports whether an entry from before this process is not about to lapse.
func (o *outage) lasts(e journal.Entry) bool {
	return o.a.leaser(e) == nil || o.leases[string(e.Detail)].renewed
}
