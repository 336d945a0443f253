package verdict

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/bowout/bowout/agent/api"
	"github.com/bowout/bowout/providers"
)

// Socket counters show that a provider is in use, and by whom. These constants
// draw the line between a consumer, which calls several times a second, and
// background such as health checks, which does not.
const (
	// A peer is fast when it makes fastCalls within fastWindow, and stays so until
	// it has slowed for quiet. A shorter quiet would mistake a pause for the end.
	fastCalls  = 3
	fastWindow = 800 * time.Millisecond
	quiet      = time.Second
	// A peer overstays when it makes overstayCalls within overstayWindow, all more
	// than lag past the cutoff. That also catches one that calls in bursts.
	overstayCalls  = 8
	overstayWindow = 3 * time.Second
	lag            = 250 * time.Millisecond
	// One gRPC call takes three inbound segments.
	segmentsPerCall = 3

	activitySeconds = 120
	maxPeers        = 4096
	maxNamed        = 8
)

// Traffic sums up samples of a provider's sockets. A nil *Traffic knows nothing.
type Traffic struct {
	ignore      []netip.Prefix
	started, at time.Time
	// lost is when the kernel last dropped events about closed connections.
	lost time.Time
	// perSample is how many segments may count as a call each. When samples are far
	// apart, a fast peer would not be seen at one call a sample.
	perSample int
	open      map[uint64]providers.Conn
	peers     map[netip.Addr]*peer
	// pushed is the last call past the cutoff that was not background.
	pushed time.Time

	// vetted is the time of the last sample checked against the subscribers.
	vetted time.Time
	// strangers have shown themselves to be consumers. One that then closes its
	// connection may open another, so it stays. suspects count only while open.
	strangers map[netip.AddrPort]bool
	suspects  []netip.AddrPort
}

type peer struct {
	calls pulses
	// sends are the times of the samples in which it was sent data unasked, and
	// streak is how many of the latest samples that was true of.
	sends                  pulses
	streak                 int
	lastCall               time.Time
	fast, overstay, stream time.Time
	connections            int
	activity               map[int]int
}

// pulses are the times of a peer's latest events, oldest first.
type pulses []time.Time

func (p pulses) add(at time.Time, n int) pulses {
	for range min(n, overstayCalls) {
		p = append(p, at)
	}
	slices.SortFunc(p, time.Time.Compare)
	return p[max(0, len(p)-overstayCalls):]
}

// burst returns the first and last of the latest n events, if they span at most window.
func (p pulses) burst(n int, window time.Duration) (first, last time.Time, ok bool) {
	if len(p) < n {
		return first, last, false
	}
	first, last = p[len(p)-n], p[len(p)-1]
	return first, last, last.Sub(first) <= window
}

// NewTraffic returns a Traffic that takes no account of the given peers.
func NewTraffic(ignore []netip.Prefix) *Traffic {
	return &Traffic{ignore: ignore, peers: map[netip.Addr]*peer{}, strangers: map[netip.AddrPort]bool{}}
}

// Observe takes in the next sample. The cutoff is zero until it is known.
func (t *Traffic) Observe(s providers.Sample, cutoff time.Time) {
	first := t.started.IsZero()
	if first {
		t.started = s.At
	}
	gap := s.At.Sub(t.at)
	t.at, t.perSample = s.At, int(min(gap, quiet)/(fastWindow/2))+1
	if s.Lost {
		t.lost = s.At
	}
	for _, p := range t.peers {
		p.connections = 0
	}
	for _, c := range s.Closed {
		t.count(c, s.At)
	}
	open := make(map[uint64]providers.Conn, len(s.Open))
	for _, c := range s.Open {
		open[c.ID] = c
		p := t.peer(c.Peer.Addr())
		p.connections++
		if !first {
			t.count(c, s.At.Add(-c.SinceReceived))
		} else if c.Received > 0 {
			p.lastCall = latest(p.lastCall, s.At.Add(-c.SinceReceived))
		}
	}
	t.open = open
	for addr, p := range t.peers {
		if !t.ignores(addr) {
			t.classify(p, cutoff)
		}
		if len(t.peers) > maxPeers && p.connections == 0 && s.At.Sub(p.lastCall) > overstayWindow {
			delete(t.peers, addr)
		}
	}
}

func (t *Traffic) peer(addr netip.Addr) *peer {
	if t.peers[addr] == nil {
		t.peers[addr] = &peer{activity: map[int]int{}}
	}
	return t.peers[addr]
}

// count notes what a connection has carried since the last sample.
func (t *Traffic) count(c providers.Conn, received time.Time) {
	switch was := t.open[c.ID]; {
	case c.Received > was.Received:
		segments := int(c.Segments - was.Segments)
		p, calls := t.peer(c.Peer.Addr()), max(1, segments/segmentsPerCall, min(segments, t.perSample))
		p.calls, p.lastCall = p.calls.add(received, calls), latest(p.lastCall, received)
		if p.activity[t.second()] += calls; len(p.activity) > activitySeconds {
			delete(p.activity, slices.Min(slices.Collect(maps.Keys(p.activity))))
		}
	case c.Sent > was.Sent:
		p := t.peer(c.Peer.Addr())
		if len(p.sends) == 0 || !p.sends[len(p.sends)-1].Equal(t.at) {
			p.sends = p.sends.add(t.at, 1)
		}
	}
}

func (t *Traffic) classify(p *peer, cutoff time.Time) {
	if p.streak++; len(p.sends) == 0 || p.sends[len(p.sends)-1].Before(t.at) {
		p.streak = 0
	}
	if _, last, ok := p.sends.burst(fastCalls, fastWindow); ok || p.streak >= fastCalls {
		p.stream = last
	}
	if _, last, ok := p.calls.burst(fastCalls, fastWindow); ok {
		p.fast = last
		if !cutoff.IsZero() && last.After(cutoff) && last.Sub(cutoff) <= quiet {
			t.pushed = latest(t.pushed, last)
		}
	}
	if first, last, ok := p.calls.burst(overstayCalls, overstayWindow); ok && !cutoff.IsZero() && first.Sub(cutoff) > lag {
		p.overstay, t.pushed = last, latest(t.pushed, last)
	}
}

func (t *Traffic) second() int { return int(t.at.Sub(t.started) / time.Second) }

func (t *Traffic) ignores(addr netip.Addr) bool { return Ignores(t.ignore, addr) }

// Ignores reports whether ignore_peers covers an address.
func Ignores(ignore []netip.Prefix, addr netip.Addr) bool {
	return slices.ContainsFunc(ignore, func(p netip.Prefix) bool { return p.Contains(addr) })
}

func (t *Traffic) calling(p *peer) bool {
	// Before a full quiet period has been watched, a rate cannot be told.
	young := t.at.Sub(t.started) < quiet && t.at.Sub(p.lastCall) < quiet
	return young || t.at.Sub(p.fast) < quiet || t.at.Sub(p.overstay) < overstayWindow
}

// Vet checks the latest sample against what the subscribers answer for: their
// connections, and the hosts they run on. Call it once all have acknowledged.
func (t *Traffic) Vet(owned func(netip.AddrPort) bool, subscribed func(netip.Addr) bool) {
	t.vetted, t.suspects = t.at, nil
	maps.DeleteFunc(t.strangers, func(from netip.AddrPort, _ bool) bool { return owned(from) })
	accounted := map[netip.Addr]bool{}
	for _, c := range t.open {
		switch {
		case t.ignores(c.Peer.Addr()) || owned(c.Peer):
			accounted[c.Peer.Addr()] = true
		case c.Received > 0 && !c.PeerClosed:
			t.strangers[c.Peer] = true
		case c.Received > 0 || !c.PeerClosed:
			t.suspects = append(t.suspects, c.Peer)
		}
	}
	for addr, p := range t.peers {
		if !p.lastCall.IsZero() && !accounted[addr] && !t.ignores(addr) && !subscribed(addr) {
			t.suspects = append(t.suspects, netip.AddrPortFrom(addr, 0))
		}
	}
}

func (t *Traffic) strangerBlockers() []api.Blocker {
	if t == nil {
		return nil
	}
	var hosts []netip.Addr
	for _, from := range slices.AppendSeq(slices.Clone(t.suspects), maps.Keys(t.strangers)) {
		hosts = append(hosts, from.Addr())
	}
	return name(hosts, BlockStranger, "a connection from %s belongs to no subscriber", "make that process subscribe, or put %s in ignore_peers")
}

func (t *Traffic) callingBlockers() []api.Blocker {
	if t == nil {
		return nil
	}
	blockers := name(t.hosts(t.calling), BlockPeer, "%s is still calling", "raise consumer_cache or, if it is no consumer, put %s in ignore_peers")
	if t.at.Sub(t.lost) < quiet {
		blockers = append(blockers, api.Blocker{Kind: BlockPeer, Detail: "connections come and go too fast to be counted"})
	}
	return blockers
}

func (t *Traffic) streamBlockers() []api.Blocker {
	if t == nil {
		return nil
	}
	streaming := func(p *peer) bool { return p.connections > 0 && t.at.Sub(p.stream) < quiet }
	return name(t.hosts(streaming), BlockStream, "the provider is still sending to %s", "end that stream, or put %s in ignore_peers")
}

func (t *Traffic) hosts(match func(*peer) bool) []netip.Addr {
	var hosts []netip.Addr
	for addr, p := range t.peers {
		if match(p) && !t.ignores(addr) {
			hosts = append(hosts, addr)
		}
	}
	return hosts
}

// name makes a blocker for each of the first few hosts.
func name(hosts []netip.Addr, kind, detail, fix string) []api.Blocker {
	slices.SortFunc(hosts, netip.Addr.Compare)
	hosts = slices.Compact(hosts)
	var blockers []api.Blocker
	for _, host := range hosts[:min(len(hosts), maxNamed)] {
		blockers = append(blockers, api.Blocker{Kind: kind, Detail: fmt.Sprintf(detail, host), Fix: fmt.Sprintf(fix, host)})
	}
	return blockers
}

// anyUsed reports whether a connection that has carried a request matches.
func (t *Traffic) anyUsed(match func(providers.Conn) bool) bool {
	for _, c := range t.open {
		if (c.Received > 0 || c.Queued) && !t.ignores(c.Peer.Addr()) && match(c) {
			return true
		}
	}
	return false
}

func (t *Traffic) closed() bool {
	return t != nil && !t.anyUsed(func(providers.Conn) bool { return true })
}

// queued reports bytes that the provider has yet to read or to deliver. Its own
// count does not include them.
func (t *Traffic) queued() bool {
	return t != nil && t.anyUsed(func(c providers.Conn) bool { return c.Queued })
}

func (t *Traffic) overstayed() time.Time {
	if t == nil {
		return time.Time{}
	}
	return t.pushed
}

// lastStart is the latest that a request still running could have started.
// Background traffic can move it up to the cutoff, but not past it.
func (t *Traffic) lastStart(cutoff time.Time) time.Time {
	if t == nil {
		return cutoff
	}
	var last time.Time
	t.anyUsed(func(c providers.Conn) bool {
		if c.Queued {
			c.SinceReceived = 0
		}
		last = latest(last, t.at.Add(-c.SinceReceived))
		return false
	})
	if last.After(cutoff) {
		last = cutoff
	}
	return latest(last, t.pushed)
}

// Peers lists who has been seen, busiest first.
func (t *Traffic) Peers() []api.Peer {
	if t == nil {
		return nil
	}
	var peers []api.Peer
	for addr, p := range t.peers {
		listed := api.Peer{Address: addr.String(), Connections: p.connections, Kind: "idle"}
		switch {
		case t.ignores(addr):
			listed.Kind = "ignored"
		case t.calling(p):
			listed.Kind = "calling"
		case p.lastCall.Sub(latest(p.fast, t.started)) > quiet:
			listed.Kind = "background"
		}
		for s := max(0, t.second()-activitySeconds+1); s <= t.second() && len(p.activity) > 0; s++ {
			listed.Activity = append(listed.Activity, p.activity[s])
		}
		peers = append(peers, listed)
	}
	slices.SortFunc(peers, func(a, b api.Peer) int {
		return cmp.Or(len(b.Activity)-len(a.Activity), b.Connections-a.Connections, cmp.Compare(a.Address, b.Address))
	})
	return peers
}
