package sdk

import (
	"errors"
	"io"
	"net/http"
	"sync"
)

// Transport returns a RoundTripper that sends each request through base to an
// address from the pool. The URL's own host goes only into the Host header. A call
// counts until its response body ends or is closed. A nil base means
// http.DefaultTransport. Redirects to another host go straight to base.
func (p *Pool) Transport(base http.RoundTripper) http.RoundTripper {
	if base == nil {
		base = http.DefaultTransport
	}
	return &transport{p, base}
}

type transport struct {
	pool *Pool
	base http.RoundTripper
}

func (t *transport) RoundTrip(req *http.Request) (*http.Response, error) {
	if redirectedAway(req) {
		return t.base.RoundTrip(req)
	}
	call, err := t.choose(req)
	if err != nil {
		if req.Body != nil {
			req.Body.Close()
		}
		return nil, err
	}
	out, target := *req, *req.URL
	if out.Host == "" {
		out.Host = target.Host
	}
	target.Host, out.URL = call.Address, &target
	resp, err := t.base.RoundTrip(&out)
	if err != nil {
		call.Done()
		return nil, err
	}
	resp.Request = req
	if resp.Body == nil || resp.Body == http.NoBody {
		call.Done()
		return resp, nil
	}
	counted := &body{ReadCloser: resp.Body, call: call}
	if w, upgraded := resp.Body.(io.Writer); upgraded {
		resp.Body = upgradedBody{counted, w}
	} else {
		resp.Body = counted
	}
	return resp, nil
}

// choose looks the list up if there is none, as before the first lookup has ended.
func (t *transport) choose(req *http.Request) (Call, error) {
	call, err := t.pool.Choose()
	if err == nil || t.pool.lookup == nil {
		return call, err
	}
	failed := t.pool.refresh(req.Context())
	if call, err = t.pool.Choose(); err != nil {
		return call, errors.Join(err, failed)
	}
	return call, nil
}

func redirectedAway(req *http.Request) bool {
	first := req
	for first.Response != nil && first.Response.Request != nil {
		first = first.Response.Request
	}
	return first.URL.Host != req.URL.Host
}

// CloseIdleConnections lets http.Client reach the base transport's.
func (t *transport) CloseIdleConnections() {
	(&http.Client{Transport: t.base}).CloseIdleConnections()
}

type body struct {
	io.ReadCloser
	call Call
	once sync.Once
}

func (b *body) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if err != nil {
		b.once.Do(b.call.Done)
	}
	return n, err
}

func (b *body) Close() error {
	defer b.once.Do(b.call.Done)
	return b.ReadCloser.Close()
}

// upgradedBody is a connection after a 101. It may still be written after EOF, so
// only Close ends the call.
type upgradedBody struct {
	*body
	io.Writer
}

func (b upgradedBody) Read(p []byte) (int, error) { return b.ReadCloser.Read(p) }
