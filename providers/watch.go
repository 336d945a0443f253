package providers

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"
)

// Sample is one reading of a provider's connections, without this package's own.
type Sample struct {
	// At was taken before the kernel was asked.
	At time.Time
	// Open includes connections that wait to be accepted, and those that the
	// provider has closed with bytes still to send.
	Open []Conn
	// Closed are those that have ended since the last Sample, with their final counters.
	Closed []Conn
	// Lost means that Closed is incomplete, because too many ended at once.
	Lost bool
}

// Conn is the provider's end of one connection.
type Conn struct {
	ID   uint64
	Peer netip.AddrPort
	// Received and Sent count payload bytes. Of a closed connection the kernel does
	// not say whether a FIN is included, so its last arrival may be one byte short.
	Received, Sent uint64
	// Segments counts those that brought data.
	Segments                 uint32
	SinceReceived, SinceSent time.Duration
	// Queued means that there are bytes unread, or unacknowledged by the peer.
	Queued     bool
	PeerClosed bool
}

// Watcher samples the connections of one endpoint. It is safe for concurrent use.
type Watcher struct {
	endpoint Endpoint
	table    *table
	feed     *destroyFeed

	mu      sync.Mutex
	tracker tracker
}

// Watch starts to follow the connections of an endpoint, which must be Visible.
func (e Endpoint) Watch() (*Watcher, error) {
	if !e.Visible {
		return nil, fmt.Errorf("the sockets of %s are not visible", e.Address)
	}
	feed, err := openDestroyFeed(e.ns, e.bound)
	if err != nil {
		return nil, err
	}
	t, err := openTable(e.ns)
	if err != nil {
		_ = feed.conn.Close()
		return nil, err
	}
	return &Watcher{endpoint: e, table: t, feed: feed}, nil
}

// Close releases the watcher.
func (w *Watcher) Close() error { return errors.Join(w.feed.conn.Close(), w.table.close()) }

// Sample reads the connections. It fails if the listener is gone, since an empty
// table then proves nothing.
func (w *Watcher) Sample() (Sample, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	bound, at := w.endpoint.bound, time.Now()
	q := query{states: connected | listening, localPort: bound.Port(), counters: true}
	if !bound.Addr().IsUnspecified() {
		q.local = bound.Addr()
	}
	dump, err := w.table.dump(q)
	if err != nil {
		return Sample{}, err
	}
	if !slices.ContainsFunc(dump, func(s socket) bool { return s.in(listening) && s.local == bound }) {
		return Sample{}, fmt.Errorf("nothing listens on %s any more", w.endpoint.Address)
	}
	// Events are taken second, so that one that ends during the dump is in either.
	events, lost, err := w.feed.take()
	if err != nil {
		return Sample{}, err
	}
	irrelevant := func(s socket) bool { return w.irrelevant(s, at) }
	sample := w.tracker.update(at, slices.DeleteFunc(dump, irrelevant), slices.DeleteFunc(events, irrelevant), w.gone)
	sample.Lost = lost
	return sample, nil
}

// gone reports that the kernel, asked for this one connection, no longer has it.
func (w *Watcher) gone(s socket) bool {
	there, err := w.table.lookUp(s.local, s.remote, s.device)
	return err == nil && !there
}

// irrelevant is true of listeners, of what remains of ended connections, and of our own probes.
func (w *Watcher) irrelevant(s socket, at time.Time) bool {
	if s.remote.Addr().IsUnspecified() || s.state == stateTimeWait {
		return true
	}
	if w.tracker.open[s.cookie] != nil {
		return false
	}
	return probes.owns(flow{s.remote, s.local}, s, at) ||
		w.endpoint.ns.foreign() && probes.owns(flow{s.remote, w.endpoint.dialed}, s, at)
}

// closedMemory is how long a connection that was reported closed is remembered,
// so that the kernel's own late report of it is not taken for another.
const closedMemory = 2 * time.Minute

// tracker joins dumps, which can miss a socket, and events, which can come late.
type tracker struct {
	round uint64
	open  map[uint64]*tracked
	ended map[uint64]*tracked // reported closed ahead of their event
}

type tracked struct {
	Conn
	socket socket
	round  uint64 // of the last dump that had it
	at     time.Time
}

// update asks gone about a connection that is in neither the dump nor the events.
func (t *tracker) update(at time.Time, dump, events []socket, gone func(socket) bool) Sample {
	if t.round++; t.open == nil {
		t.open, t.ended = map[uint64]*tracked{}, map[uint64]*tracked{}
	}
	sample := Sample{At: at}
	end := func(c *tracked) {
		delete(t.open, c.ID)
		c.at, t.ended[c.ID] = at, c
		sample.Closed = append(sample.Closed, c.Conn)
	}
	for _, s := range dump {
		if t.ended[s.cookie] != nil && s.abandoned() {
			continue
		}
		delete(t.ended, s.cookie)
		c := t.open[s.cookie]
		if c == nil {
			c = &tracked{}
			t.open[s.cookie] = c
		}
		*c = tracked{Conn: s.conn(), socket: s, round: t.round, at: at}
	}
	for _, s := range events {
		var last Conn
		if c := t.open[s.cookie]; c != nil {
			last = c.Conn
		} else if c := t.ended[s.cookie]; c != nil {
			last = c.Conn
		}
		if final := s.finalConn(last); t.ended[s.cookie] == nil || final.Received > last.Received {
			sample.Closed = append(sample.Closed, final)
		}
		delete(t.open, s.cookie)
		delete(t.ended, s.cookie)
	}
	for _, s := range dump {
		if c := t.open[s.cookie]; c != nil && s.abandoned() {
			end(c)
		}
	}

	sample.Open = make([]Conn, 0, len(t.open))
	for _, c := range t.open {
		age := at.Sub(c.at)
		c.SinceReceived, c.SinceSent, c.at = c.SinceReceived+age, c.SinceSent+age, at
		if missed := t.round - c.round; missed >= 2 || missed == 1 && gone(c.socket) {
			end(c)
		} else {
			sample.Open = append(sample.Open, c.Conn)
		}
	}
	maps.DeleteFunc(t.ended, func(_ uint64, c *tracked) bool { return at.Sub(c.at) > closedMemory })
	return sample
}

// abandoned means that the provider has closed s, with nothing left to send.
func (s socket) abandoned() bool { return s.inode == 0 && s.in(finSent) && s.unacked <= 1 }

func (s socket) conn() Conn {
	var finIn, finOut uint32
	if s.in(finArrived) {
		finIn = 1
	}
	if s.in(finSent) {
		finOut = 1
	}
	return Conn{
		ID:            s.cookie,
		Peer:          s.remote,
		Received:      s.received - min(s.received, uint64(finIn)),
		Sent:          s.sent,
		Segments:      s.segments,
		SinceReceived: time.Duration(s.sinceReceived) * time.Millisecond,
		SinceSent:     time.Duration(s.sinceSent) * time.Millisecond,
		Queued:        s.unread > finIn || s.unacked > finOut,
		PeerClosed:    finIn == 1,
	}
}

// finalConn reads a destroy event, given the connection as it was last seen, if ever.
func (s socket) finalConn(last Conn) Conn {
	c := s.conn()
	c.Queued, c.PeerClosed = false, true
	if last.Peer.IsValid() {
		c.Peer = last.Peer // a reset by the provider erases the port
	}
	// A FIN alone must not look like a request, nor a one-byte request like a FIN.
	if s.received > last.Received+1 {
		c.Received = s.received - 1
	} else if s.segments == last.Segments {
		c.Received = last.Received
	}
	return c
}
