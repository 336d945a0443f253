package api

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/bowout/bowout/notify/wire"
)

// Client calls an agent. It is safe for concurrent use, and never uses a proxy. An
// agent that is absent, dies or hangs gives the code AgentDown.
type Client struct {
	// Patience is how long the agent may be silent before it counts as down. It
	// must be well above Heartbeat, and may be changed before the first call.
	Patience time.Duration

	base, where, token string
	transport          *http.Transport
}

// NewClient returns a client of the agent on a Unix socket, DefaultSocket if empty.
func NewClient(socket string) *Client {
	c := NewTCPClient("http://bowout", "", nil)
	c.where = cmp.Or(socket, DefaultSocket)
	c.transport.DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", c.where)
	}
	return c
}

// NewTCPClient returns a client of the agent at a URL such as https://host:7480.
// With a nil tlsConfig the system's roots are trusted.
func NewTCPClient(baseURL, token string, tlsConfig *tls.Config) *Client {
	return &Client{
		Patience: 10 * time.Second,
		base:     strings.TrimSuffix(baseURL, "/"),
		where:    baseURL,
		token:    token,
		// The agent keeps idle connections for longer, so it is never the one to close.
		transport: &http.Transport{TLSClientConfig: tlsConfig, IdleConnTimeout: 30 * time.Second, DisableCompression: true},
	}
}

// Close closes the connections that are not in use.
func (c *Client) Close() { c.transport.CloseIdleConnections() }

// Offline blocks until there is a verdict, and reports every failure in the
// result. Progress may be nil. Ending ctx ends the wait, not the drain.
func (c *Client) Offline(ctx context.Context, req OfflineRequest, progress func([]Provider)) Result {
	return req.Settle(c.result(ctx, http.MethodPost, req.Target, "/offline", req.Params(), progress))
}

// Online blocks until the target is back, like Offline.
func (c *Client) Online(ctx context.Context, req OnlineRequest, progress func([]Provider)) Result {
	if req.Restart != "" {
		req.Target = cmp.Or(req.Target, "-") // the path needs one; the token stands in for it
	}
	return c.result(ctx, http.MethodPost, req.Target, "/online", req.Params(), progress)
}

// Status looks up a target, or every provider if it is empty.
func (c *Client) Status(ctx context.Context, target string) Result {
	return c.result(ctx, http.MethodGet, cmp.Or(target, TargetAll), "", nil, nil)
}

func (c *Client) result(ctx context.Context, method, target, verb string, params Params, progress func([]Provider)) Result {
	if target == "" {
		return Failure(Errorf(BadUsage, "no target: name a provider, a service or a port"))
	}
	var res Result
	path := "/v1/providers/" + segment(target) + verb
	if err := c.call(ctx, request{method: method, path: path, params: params}, progress, &res); err != nil {
		return Failure(err)
	}
	return res
}

// History returns the latest events, oldest first. A limit of 0 means 100.
func (c *Client) History(ctx context.Context, limit int) ([]Event, error) {
	var h History
	err := c.do(ctx, request{method: http.MethodGet, path: "/v1/history", params: HistoryParams(&limit)}, &h)
	return h.Events, err
}

// Doctor has the agent check its surroundings.
func (c *Client) Doctor(ctx context.Context) (Diagnosis, error) {
	var d Diagnosis
	err := c.call(ctx, request{method: http.MethodGet, path: "/v1/doctor"}, nil, &d)
	return d, err
}

// Subscribe opens a subscriber's stream, which breaks when ctx ends.
func (c *Client) Subscribe(ctx context.Context, req SubscribeRequest) (*Stream[wire.Event], error) {
	return open(ctx, c, "/v1/notices", req.Params(), func(e *wire.Event, name string) any {
		switch name {
		case wire.EventOffline, wire.EventOnline, wire.EventSynced:
			e.Name = name
			return &e.Notice
		}
		return nil
	})
}

// Acknowledge acknowledges a notice. A stale id gives the code NotFound.
func (c *Client) Acknowledge(ctx context.Context, id string) error {
	return c.do(ctx, request{method: http.MethodPost, path: "/v1/notices/" + segment(id) + "/ack"}, nil)
}

// Goodbye says that the subscriber with a stream's ID makes no more calls.
func (c *Client) Goodbye(ctx context.Context, id string) error {
	return c.do(ctx, request{method: http.MethodDelete, path: "/v1/subscribers/" + segment(id)}, nil)
}

// Report opens a provider's stream, which breaks when ctx ends.
func (c *Client) Report(ctx context.Context, name string, jobs bool) (*Stream[ReportEvent], error) {
	return open(ctx, c, "/v1/reports", ReportParams(&name, &jobs), func(e *ReportEvent, name string) any {
		switch name {
		case wire.EventState:
			e.State = new(wire.State)
			return e.State
		case wire.EventCount:
			e.Question = new(wire.Question)
			return e.Question
		}
		return nil
	})
}

// Answer answers the question with this id.
func (c *Client) Answer(ctx context.Context, id string, count wire.Count) error {
	body, err := json.Marshal(count)
	if err != nil {
		return err
	}
	return c.do(ctx, request{method: http.MethodPost, path: "/v1/reports/" + segment(id), body: body}, nil)
}

func open[T any](ctx context.Context, c *Client, path string, params Params, target func(*T, string) any) (*Stream[T], error) {
	rep, err := c.send(ctx, request{method: http.MethodGet, path: path, params: params, accept: EventStream})
	if err != nil {
		return nil, err
	}
	return &Stream[T]{ID: rep.header.Get(wire.SubscriberHeader), reply: rep, events: newEventReader(rep), target: target}, nil
}
