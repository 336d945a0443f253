package notify

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"time"
)

// Roster is one agent's subscribers to one service. One write carries the word
// of them all, so the registry's load grows with hosts and not with subscribers.
type Roster struct {
	Host string `json:"host"`
	// Hosts are all the addresses and names of that host.
	Hosts   []string  `json:"hosts"`
	Written time.Time `json:"written"`
	Seats   []Seat    `json:"seats"`
	// Connections are the local ends of the connections that acknowledging
	// subscribers hold to a claimed address, as ports by source address.
	Connections map[netip.Addr][]uint16 `json:"connections,omitempty"`
}

// Process identifies a process on the subscriber's host. It is zero if unknown.
type Process struct {
	PID   int    `json:"pid"`
	Start uint64 `json:"start"`
	Boot  string `json:"boot"`
}

// Identity says who a subscriber is.
type Identity struct {
	Name     string  `json:"name"`
	Instance string  `json:"instance,omitempty"`
	Process  Process `json:"process,omitzero"`
	// OwnPID is the process id as the process itself sees it.
	OwnPID int `json:"own_pid,omitempty"`
	// Origin is the address that it connects from, if it uses TCP.
	Origin string `json:"origin,omitempty"`
	Proxy  bool   `json:"proxy,omitempty"`
	// Sink is set if the agent subscribes on its behalf.
	Sink bool `json:"sink,omitempty"`
}

// Seat is one subscriber in a roster.
type Seat struct {
	Identity
	// Acknowledged holds the IDs of claims.
	Acknowledged []string `json:"acknowledged,omitempty"`
}

// HasAcknowledged reports whether the subscriber has acknowledged all the claims.
func (s Seat) HasAcknowledged(claims []string) bool {
	return len(claims) > 0 && !slices.ContainsFunc(claims, func(id string) bool { return !slices.Contains(s.Acknowledged, id) })
}

// Rosters returns every agent's roster for a service. One that cannot be read
// stands for a subscriber that never acknowledges.
func (x *Exchange) Rosters(ctx context.Context, service string) ([]Roster, error) {
	records, err := x.board.List(ctx, rosterDir(service))
	if err != nil {
		return nil, err
	}
	rosters := make([]Roster, len(records))
	for i, record := range records {
		if rosters[i], err = decode[Roster](record.Value); err != nil {
			name := fmt.Sprintf("an unreadable record (%v)", err)
			rosters[i] = Roster{Host: "agent " + record.Name, Seats: []Seat{{Identity: Identity{Name: name}}}}
		}
		if slices.ContainsFunc(rosters[i].Seats, func(s Seat) bool { return len(s.Acknowledged) == 0 }) {
			x.suspect(record.Name, service, rosters[i].Written)
		}
	}
	return rosters, nil
}

// Follow calls report with a service's rosters, at once and after each change,
// until ctx ends.
func (x *Exchange) Follow(ctx context.Context, service string, report func([]Roster, error)) {
	changed := x.watch(ctx, rosterDir(service), "", func(err error) { report(nil, err) })
	for ctx.Err() == nil {
		call, cancel := context.WithTimeout(ctx, callTimeout)
		rosters, err := x.Rosters(call, service)
		cancel()
		report(rosters, err)
		again := callTimeout
		if err != nil {
			again = retryPause
		}
		select {
		case <-ctx.Done():
		case <-changed:
		case <-time.After(again):
		}
	}
}
