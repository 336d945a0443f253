package notify

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/bowout/bowout/internal/wait"
	"github.com/bowout/bowout/registry"
)

// missedBeats is how many heartbeats an agent must be seen to miss, by our own
// clock. So a wrong clock on either host cannot make a live agent look gone.
const missedBeats = 3

type presence struct {
	Host string    `json:"host"`
	Beat time.Time `json:"beat"`
	// Services are those in which the agent may have a roster.
	Services []string `json:"services,omitempty"`
}

// suspect is another agent whose record is old, or in our way.
type suspect struct {
	services map[string]bool
	// Its presence record has been at this version since the given time.
	version string
	since   time.Time
}

// note records whether this agent has a record in a service.
func (x *Exchange) note(set map[string]bool, service string, has bool) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if set[service] == has {
		return
	}
	if has {
		set[service] = true
	} else {
		delete(set, service)
	}
	registry.Signal(x.stir)
}

// suspect has Run look into the writer of a record, if that is older than Expiry.
func (x *Exchange) suspect(agent, service string, written time.Time) {
	if agent == x.self.ID || time.Since(written) < x.self.Timing.Expiry {
		return
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	x.suspectLocked(agent).services[service] = true
}

func (x *Exchange) suspectLocked(agent string) *suspect {
	if x.suspects[agent] == nil {
		x.suspects[agent] = &suspect{services: map[string]bool{}}
		registry.Signal(x.stir)
	}
	return x.suspects[agent]
}

// Run keeps this agent's presence record up to date, and clears away the records
// of agents that are long gone. With neither to do, it makes no calls.
func (x *Exchange) Run(ctx context.Context) {
	var beaten, patrolled time.Time
	for {
		x.mu.Lock()
		busy, active, suspects := len(x.claimed) > 0, len(x.claimed)+len(x.subscribed) > 0, len(x.suspects) > 0
		x.mu.Unlock()
		timing := x.self.Timing
		every := timing.Beat
		if busy {
			every = timing.BusyBeat
		}
		if time.Since(beaten) >= every || !active {
			if err := x.announce(ctx, ""); err != nil {
				x.self.Log.Warn("cannot write this agent's heartbeat", "error", err)
				active, every = true, timing.BusyBeat
			} else if active {
				beaten = time.Now()
			}
		}
		if suspects && time.Since(patrolled) >= timing.Beat {
			x.patrol(ctx)
			patrolled = time.Now()
		}
		var due <-chan time.Time
		if active || suspects {
			due = time.After(every)
		}
		select {
		case <-ctx.Done():
			return
		case <-due:
		case <-x.stir:
			// A quick stop is over by then, and is spared the competition.
			wait.Sleep(ctx, min(retryPause, timing.BusyBeat))
		}
	}
}

// announce writes the presence record, or deletes it if the agent has no other.
// Given a service, it only makes sure that the record lists it.
func (x *Exchange) announce(ctx context.Context, service string) error {
	x.announcing.Lock()
	defer x.announcing.Unlock()
	if x.announced[service] {
		return nil
	}
	x.mu.Lock()
	subscribed, active, erased := maps.Clone(x.subscribed), len(x.claimed)+len(x.subscribed) > 0, x.erased
	x.mu.Unlock()
	if !active && !x.present {
		return nil
	}

	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	// The stored list is how a restarted agent finds its rosters, so a service
	// leaves it only once this run has seen to that roster.
	record, err := x.board.Get(ctx, presenceDir, x.self.ID)
	if err != nil {
		return err
	}
	if record.Value == nil && x.present {
		erased()
	}
	if stored, _ := decode[presence](record.Value); !x.restored {
		for _, s := range stored.Services {
			subscribed[s], active = true, true
		}
	}
	var value []byte
	if active {
		if value, err = encode(presence{x.self.Host, time.Now(), slices.Sorted(maps.Keys(subscribed))}); err != nil {
			return err
		}
	}
	x.announced, x.present = nil, true
	if err := x.board.Put(ctx, presenceDir, x.self.ID, value); err != nil {
		return err
	}
	x.announced, x.present = subscribed, active
	return nil
}

// ownRosters returns what an earlier run of this agent left, by service.
func (x *Exchange) ownRosters(ctx context.Context) (map[string]Roster, error) {
	x.announcing.Lock()
	defer x.announcing.Unlock()
	ctx, cancel := context.WithTimeout(ctx, 6*callTimeout)
	defer cancel()
	record, err := x.board.Get(ctx, presenceDir, x.self.ID)
	if err != nil {
		return nil, err
	}
	// What cannot be read is ours all the same, and is about to be replaced.
	stored, _ := decode[presence](record.Value)
	rosters := map[string]Roster{}
	for _, service := range stored.Services {
		roster, err := x.board.Get(ctx, rosterDir(service), x.self.ID)
		if err != nil {
			return nil, err
		}
		rosters[service], _ = decode[Roster](roster.Value)
		x.note(x.subscribed, service, true)
	}
	x.restored, x.present = true, record.Value != nil
	registry.Signal(x.stir)
	return rosters, nil
}

// Silent reports whether an agent that holds claims has stopped its heartbeat.
// It can tell only if it is asked again and again.
func (x *Exchange) Silent(ctx context.Context, agent string) (bool, error) {
	_, unchanged, err := x.observe(ctx, agent)
	return unchanged > missedBeats*x.self.Timing.BusyBeat, err
}

// observe returns an agent's presence, and how long we have seen it unchanged.
func (x *Exchange) observe(ctx context.Context, agent string) (presence, time.Duration, error) {
	record, err := x.board.Get(ctx, presenceDir, agent)
	x.mu.Lock()
	defer x.mu.Unlock()
	s := x.suspectLocked(agent)
	if err != nil || s.since.IsZero() || s.version != record.Version {
		s.version, s.since = record.Version, time.Now()
	}
	// A record that cannot be read shows its agent alive by changing.
	p, _ := decode[presence](record.Value)
	return p, time.Since(s.since), err
}

func (x *Exchange) patrol(ctx context.Context) {
	x.mu.Lock()
	agents := slices.Collect(maps.Keys(x.suspects))
	x.mu.Unlock()
	for _, agent := range agents {
		if err := x.investigate(ctx, agent); err != nil && ctx.Err() == nil {
			x.self.Log.Warn("cannot check on another agent", "agent", agent, "error", err)
		}
	}
}

// investigate clears a suspect, or deletes its records, or leaves it for later.
func (x *Exchange) investigate(ctx context.Context, agent string) error {
	ctx, cancel := context.WithTimeout(ctx, 6*callTimeout)
	defer cancel()
	p, unchanged, err := x.observe(ctx, agent)
	if err != nil {
		return err
	}
	x.mu.Lock()
	services := slices.Collect(maps.Keys(x.suspects[agent].services))
	x.mu.Unlock()
	if unchanged < missedBeats*x.self.Timing.Beat {
		if time.Since(p.Beat) >= x.self.Timing.Expiry || len(services) == 0 {
			return nil
		}
	} else if time.Since(p.Beat) >= x.self.Timing.Expiry && len(services) > 0 {
		x.self.Log.Info("removing the records of an agent that is long gone", "agent", agent, "host", p.Host)
		if err := x.expel(ctx, agent, append(services, p.Services...)); err != nil {
			return err
		}
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	delete(x.suspects, agent)
	return nil
}

func (x *Exchange) expel(ctx context.Context, agent string, services []string) error {
	for _, service := range services {
		err := errors.Join(
			x.board.Put(ctx, rosterDir(service), agent, nil),
			x.Edit(ctx, service, func(claims []Claim) ([]Claim, error) {
				return slices.DeleteFunc(claims, func(c Claim) bool { return c.Agent == agent }), nil
			}))
		if err != nil {
			return err
		}
	}
	return x.board.Put(ctx, presenceDir, agent, nil)
}

// Leave deletes the rosters and presence of an agent that will never run again.
// Call it after Run and the Hub have ended.
func (x *Exchange) Leave(ctx context.Context) error {
	var errs []error
	for service := range x.subscribed {
		errs = append(errs, x.board.Put(ctx, rosterDir(service), x.self.ID, nil))
	}
	if x.present {
		errs = append(errs, x.board.Put(ctx, presenceDir, x.self.ID, nil))
	}
	return errors.Join(errs...)
}
