// Package notify carries notices from a provider's agent to subscribers, and
// acknowledgements back, on a registry's board. It keeps three kinds of record:
//
//	offline/<service>              claims: the addresses that are out of service
//	subscribers/<service>/<agent>  a roster: one host's subscribers, and their word
//	agents/<agent>                 presence: a heartbeat, while it has other records
//
// A subscriber's agent writes its roster and then reads the claims. A provider's
// agent writes its claim and then reads the rosters. So one sees the other.
package notify

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/bowout/bowout/internal/wait"
	"github.com/bowout/bowout/registry"
)

// format is the version of every record that this package writes.
const format = 1

const (
	claimsDir   = "offline"
	presenceDir = "agents"

	callTimeout = 5 * time.Second
	retryPause  = 250 * time.Millisecond
)

func rosterDir(service string) string { return "subscribers/" + service }

// Timing says how often an agent shows that it is there, and when it is not.
type Timing struct {
	// Beat is the heartbeat of an agent with subscribers, and BusyBeat that of
	// one with claims, which a successor on its address must not lift.
	Beat, BusyBeat time.Duration
	// Expiry is how long the records of a silent agent stand.
	Expiry time.Duration
}

// DefaultTiming is what agents use. All agents on a board must agree on it.
var DefaultTiming = Timing{Beat: time.Minute, BusyBeat: 2 * time.Second, Expiry: 15 * time.Minute}

// Self is the local agent.
type Self struct {
	ID string
	// Host is its name for people.
	Host   string
	Timing Timing
	Log    *slog.Logger
}

// Exchange is one board, as one agent uses it.
type Exchange struct {
	board registry.Board
	self  Self

	// editing serializes this agent's own compare-and-set loops, by hash of service.
	editing [64]chan struct{}
	// announcing serializes writes of the presence record.
	announcing sync.Mutex
	announced  map[string]bool
	// present: the record may exist. restored: an earlier run's list has been read.
	present, restored bool
	stir              chan struct{}

	mu sync.Mutex
	// claimed and subscribed are the services in which this agent has records.
	claimed, subscribed map[string]bool
	suspects            map[string]*suspect
	// erased is called when our presence record is found to have been deleted.
	erased func()
}

// NewExchange returns an Exchange. Run keeps its records alive.
func NewExchange(board registry.Board, self Self) *Exchange {
	x := &Exchange{
		board: board, self: self, stir: make(chan struct{}, 1), erased: func() {},
		claimed: map[string]bool{}, subscribed: map[string]bool{}, suspects: map[string]*suspect{},
	}
	for i := range x.editing {
		x.editing[i] = make(chan struct{}, 1)
	}
	return x
}

// envelope wraps every record, so that a later format is refused and not misread.
type envelope[T any] struct {
	Format int `json:"format"`
	Data   T   `json:"data"`
}

func encode[T any](data T) ([]byte, error) {
	value, err := json.Marshal(envelope[T]{format, data})
	if err == nil && len(value) > registry.MaxValue {
		err = fmt.Errorf("a record of %d bytes is over the limit of %d", len(value), registry.MaxValue)
	}
	return value, err
}

// decode returns the zero T for an absent record.
func decode[T any](value []byte) (data T, err error) {
	if len(value) == 0 {
		return data, nil
	}
	var e envelope[json.RawMessage]
	if err := json.Unmarshal(value, &e); err != nil {
		return data, fmt.Errorf("it is damaged, so delete it: %w", err)
	}
	if e.Format != format {
		return data, fmt.Errorf("it has format %d and this bowout reads %d, so upgrade", e.Format, format)
	}
	if err := json.Unmarshal(e.Data, &data); err != nil {
		return data, fmt.Errorf("it is damaged, so delete it: %w", err)
	}
	return data, nil
}

// Ping checks that the board can be read.
func (x *Exchange) Ping(ctx context.Context) error {
	_, err := x.board.Get(ctx, presenceDir, x.self.ID)
	return err
}

// watch is Notify, tried until it works. It returns nil when ctx ends.
func (x *Exchange) watch(ctx context.Context, dir, name string, failed func(error)) <-chan struct{} {
	for {
		changed, err := x.board.Notify(ctx, dir, name)
		if err == nil {
			return changed
		}
		if failed(err); !wait.Sleep(ctx, retryPause) {
			return nil
		}
	}
}
