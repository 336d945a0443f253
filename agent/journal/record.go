package journal

import (
	"time"

	"github.com/bowout/bowout/providers"
	"github.com/bowout/bowout/registry"
)

// Step is how far an offline has come, as far as resuming it needs to know.
type Step string

// The steps.
const (
	// Claiming: claims may exist, but nobody has been promised anything. An agent
	// that finds this after a crash undoes it.
	Claiming Step = "claiming"
	// Offline: the provider is to be kept out of service.
	Offline Step = "offline"
	// Returning: everything is to be undone.
	Returning Step = "returning"
)

// Provider is who a provider is.
type Provider struct {
	Name string `json:"name"`
	// Addresses are in canonical form.
	Addresses []string `json:"addresses"`
	Services  []string `json:"services"`
	Entries   []Entry  `json:"entries"`
	// Processes are empty if they are unknown. UID is nil unless they share one.
	Processes []providers.Process `json:"processes"`
	UID       *uint32             `json:"uid,omitempty"`
	Unit      string              `json:"unit,omitempty"`
	Listeners []uint64            `json:"listeners,omitempty"`
	// Unlisted: it runs jobs, and no entry leads to it.
	Unlisted bool `json:"unlisted,omitempty"`
}

// Origin says which process an entry is known to belong to.
type Origin string

// The origins.
const (
	// Own entries were there, with the process, when the offline began.
	Own Origin = "own"
	// Later entries appeared since. They may be a successor's.
	Later Origin = "later"
	// Stale entries have no living process that we know of.
	Stale Origin = "stale"
)

// Entry is an entry as it was when the agent last saw it unmarked.
type Entry struct {
	Registry string `json:"registry"`
	Origin   Origin `json:"origin,omitempty"`
	registry.Entry
}

// ID names the entry among all registries.
func (e Entry) ID() string { return e.Registry + "\x00" + e.Key }

// Ours reports whether the entry's mark is bowout's to make and to undo.
func (e Entry) Ours() bool { return e.State == registry.Serving || e.State == registry.Marked }

// Topic is a service on the board that serves a registry.
type Topic struct {
	Registry string `json:"registry"`
	Service  string `json:"service"`
}

// Post is one claim.
type Post struct {
	Topic
	// Address is spelled as the entry spells it.
	Address string `json:"address"`
}

// Restart reserves a provider for one `bowout restart`.
type Restart struct {
	Token string `json:"token"`
	// The reservation ends with its owner or, if that is unknown, at Until.
	Owner providers.Process `json:"owner,omitzero"`
	Until time.Time         `json:"until"`
}

// Record is the intent to keep one provider offline, and all that it takes to
// undo that. Whatever it lists may have been written to a registry.
type Record struct {
	ID   string `json:"id"`
	Step Step   `json:"step"`
	Provider

	Since  time.Time `json:"since"`
	By     string    `json:"by"`
	Reason string    `json:"reason,omitempty"`
	Hold   bool      `json:"hold,omitempty"`
	// HoldByOperator keeps the provider's own user from releasing the hold.
	HoldByOperator bool `json:"hold_by_operator,omitempty"`
	// StopBy is the deadline of a requested stop, which lapses if not drained by then.
	StopBy  time.Time `json:"stop_by,omitzero"`
	Restart *Restart  `json:"restart,omitempty"`
	// Wanted: somebody has asked for online, which waits for readiness.
	Wanted bool `json:"wanted,omitempty"`

	// Exited: Processes are gone, and no successor has been seen.
	Exited bool `json:"exited,omitempty"`
	// Replaced: the process that was taken offline is gone, so a ready one is new.
	Replaced bool `json:"replaced,omitempty"`
	// Former are the services of that process.
	Former []string `json:"former,omitempty"`

	Posts   []Post  `json:"posts"`
	Steered []Entry `json:"steered,omitempty"`
	// Doomed entries are to be removed.
	Doomed []Entry `json:"doomed,omitempty"`
	// Predecessors are other agents whose claims on these addresses are now ours.
	Predecessors []string `json:"predecessors,omitempty"`
	// QoS: Dubbo's own offline command may have been given. Paused: likewise jobs.pause_url.
	QoS    bool `json:"qos,omitempty"`
	Paused bool `json:"paused,omitempty"`
	// Done are the phases whose tasks have run.
	Done []string `json:"done,omitempty"`
}

// Restored is an entry that must be removed when its processes exit.
type Restored struct {
	Entry     Entry               `json:"entry"`
	Processes []providers.Process `json:"processes"`
}

// Worker is a process that has said that it runs jobs.
type Worker struct {
	Name    string            `json:"name"`
	Process providers.Process `json:"process"`
}
