package zookeeper

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"path"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/bowout/bowout/registry"
)

const (
	// sessionTimeout also sets how soon a silent server is given up: at two thirds.
	sessionTimeout = 9 * time.Second
	// maxReply bounds a reply, of which the largest is the list of a directory.
	maxReply = 64 << 20

	// The library cannot take a watch back, except by ending its session. A
	// session is replaced when it has this many watches that nobody waits for,
	// or has had only such for this long.
	maxAbandoned = 1024
	linger       = 10 * time.Second

	// stranded is how long a session may be without a server before it is
	// replaced: servers turn away for ever one that has seen newer data than
	// theirs, as after a restore from backup.
	stranded = 2 * sessionTimeout
)

var errClosed = errors.New("zookeeper: closed")

// client keeps one session, and gives the library's calls a context.
type client struct {
	opts   registry.Options
	chroot string

	mu      sync.Mutex
	current *session // nil once closed
	// watching counts the watches that somebody waits for.
	watching int
	idle     *time.Timer
}

type session struct {
	conn *zk.Conn
	// users are the operations under way, which outlast the session's retirement.
	users sync.WaitGroup
	// ready is set once the session is authenticated and the chroot is known to exist.
	ready atomic.Bool
	acl   atomic.Pointer[[]zk.ACL]
	// dialErr is why the last attempt to connect failed, which the library only logs.
	dialErr atomic.Pointer[error]

	// The rest is guarded by the client's mutex.
	abandoned int
	// moved is closed, and replaced, when the session reconnects or is retired.
	moved chan struct{}
	lost  *time.Timer
}

func newClient(opts registry.Options) (*client, error) {
	if opts.Log == nil {
		opts.Log = slog.New(slog.DiscardHandler)
	}
	c := &client{opts: opts, chroot: strings.TrimSuffix(path.Join("/", opts.Path), "/")}
	c.mu.Lock()
	defer c.mu.Unlock()
	var err error
	c.current, err = c.connect()
	return c, err
}

// connect starts a session and does not wait for it. The caller holds the mutex.
func (c *client) connect() (*session, error) {
	s := &session{moved: make(chan struct{})}
	var err error
	s.conn, _, err = zk.Connect(c.opts.Hosts, sessionTimeout,
		zk.WithHostProvider(new(rotation)),
		zk.WithMaxBufferSize(maxReply),
		zk.WithLogger(slog.NewLogLogger(c.opts.Log.Handler(), slog.LevelDebug)),
		zk.WithEventCallback(func(e zk.Event) { c.onEvent(s, e) }),
		zk.WithDialer(func(_, server string, _ time.Duration) (net.Conn, error) {
			ctx, cancel := context.WithTimeout(context.Background(), sessionTimeout/3)
			defer cancel()
			conn, err := c.dial(ctx, server)
			if s.dialErr.Store(&err); err != nil {
				return nil, err
			}
			return link{conn, bufio.NewReaderSize(conn, 32<<10)}, nil
		}))
	return s, err
}

func (c *client) dial(ctx context.Context, server string) (net.Conn, error) {
	if c.opts.TLS != nil {
		return (&tls.Dialer{Config: c.opts.TLS}).DialContext(ctx, "tcp", server)
	}
	return new(net.Dialer).DialContext(ctx, "tcp", server)
}

func (c *client) onEvent(s *session, e zk.Event) {
	if e.Type != zk.EventSession {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case e.State == zk.StateDisconnected && s.lost == nil:
		s.lost = time.AfterFunc(stranded, func() { c.renewIf(s, func() bool { return s.lost != nil }) })
	case e.State == zk.StateHasSession && s.lost != nil:
		s.lost.Stop()
		s.lost = nil
		s.move()
	}
}

func (s *session) move() {
	close(s.moved)
	s.moved = make(chan struct{})
}

// renewIf replaces s, if it is still the current session and due says so.
func (c *client) renewIf(s *session, due func() bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.current != s || !due() {
		return
	}
	next, err := c.connect()
	if err != nil {
		c.opts.Log.Error("cannot start a new ZooKeeper session", "error", err)
		return
	}
	c.current = next
	s.move()
	go func() {
		s.users.Wait()
		s.conn.Close()
	}()
}

func (c *client) close() {
	c.mu.Lock()
	s := c.current
	c.current = nil
	c.mu.Unlock()
	if s != nil {
		s.conn.Close()
	}
}

// query runs f on a tree that is no older than the call, and returns as soon as
// ctx ends. From then on every request of f fails before it is sent.
func query[T any](ctx context.Context, c *client, f func(tree) (T, error)) (T, error) {
	type result struct {
		value T
		err   error
	}
	var r result
	c.mu.Lock()
	s := c.current
	if s == nil {
		c.mu.Unlock()
		return r.value, errClosed
	}
	t := tree{session: s, client: c, ctx: ctx, moved: s.moved}
	done := make(chan result, 1)
	s.users.Go(func() {
		var r result
		if r.err = t.begin(); r.err == nil {
			r.value, r.err = f(t)
		}
		done <- r
	})
	c.mu.Unlock()

	select {
	case r = <-done:
	case <-ctx.Done():
		r.err = ctx.Err()
	}
	if cause := s.dialErr.Load(); r.err != nil && cause != nil && *cause != nil {
		r.err = fmt.Errorf("%w: %w", r.err, *cause)
	}
	switch {
	case errors.Is(r.err, zk.ErrNoAuth), errors.Is(r.err, zk.ErrAuthFailed):
		r.err = fmt.Errorf("zookeeper: %w: %w", registry.ErrDenied, r.err)
	case r.err != nil:
		r.err = fmt.Errorf("zookeeper: %w", r.err)
	}
	return r.value, r.err
}

// maxAttempts bounds the repeats of a change that keeps losing to others.
const maxAttempts = 1000

// change runs f, which reads and then writes, until no other writer comes between.
func (c *client) change(ctx context.Context, f func(tree) error) error {
	_, err := query(ctx, c, func(t tree) (_ struct{}, err error) {
		for range maxAttempts {
			if err = f(t); !raced(err) {
				break
			}
			// The write that won may not have reached our server yet.
			if err := t.sync(); err != nil {
				return struct{}{}, err
			}
		}
		return struct{}{}, err
	})
	return err
}

func raced(err error) bool {
	return errors.Is(err, zk.ErrBadVersion) || errors.Is(err, zk.ErrNodeExists) || errors.Is(err, zk.ErrNoNode)
}

// begin makes the session fit for use, and brings its server up to date. It
// rides out one reconnection.
func (t tree) begin() (err error) {
	for range 3 {
		if err = t.prepare(); err == nil {
			err = t.sync()
		}
		if !errors.Is(err, zk.ErrNoServer) && !errors.Is(err, zk.ErrConnectionClosed) && !errors.Is(err, zk.ErrSessionExpired) {
			break
		}
	}
	return err
}

func (t tree) prepare() error {
	if t.ready.Load() {
		return nil
	}
	if opts := t.client.opts; opts.Username != "" {
		// From its first success on, the library repeats this on every connection.
		if err := t.conn.AddAuth("digest", []byte(opts.Username+":"+opts.Password)); err != nil {
			return fmt.Errorf("authenticate: %w", err)
		}
	}
	if t.client.chroot != "" {
		if err := t.sync(); err != nil {
			return err
		}
		if stat, err := t.stat("/"); err != nil {
			return err
		} else if stat == nil {
			return fmt.Errorf("the chroot %s does not exist", t.client.chroot)
		}
	}
	t.ready.Store(true)
	return nil
}

// link reads many small replies in one system call, and shortens the library's
// wait for a frozen server's greeting, which is seven session timeouts.
type link struct {
	net.Conn
	buffered *bufio.Reader
}

func (l link) Read(p []byte) (int, error) { return l.buffered.Read(p) }

func (l link) SetReadDeadline(deadline time.Time) error {
	if limit := time.Now().Add(sessionTimeout); deadline.After(limit) {
		deadline = limit
	}
	return l.Conn.SetReadDeadline(deadline)
}

// rotation tries the servers in turn. Unlike the library's own, it leaves their
// names to the dialer, which looks them up each time and checks certificates
// against them. The library calls it from one goroutine.
type rotation struct {
	servers     []string
	next, tried int
}

func (r *rotation) Init(servers []string) error {
	r.servers = servers
	return nil
}

func (r *rotation) Len() int   { return len(r.servers) }
func (r *rotation) Connected() { r.tried = 0 }

func (r *rotation) Next() (server string, allFailed bool) {
	allFailed = r.tried > 0 && r.tried%len(r.servers) == 0
	r.tried++
	r.next = (r.next + 1) % len(r.servers)
	return r.servers[r.next], allFailed
}
