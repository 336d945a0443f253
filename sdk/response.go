package sdk

import (
	"bufio"
	"io"
	"maps"
	"net"
	"net/http"
	"sync"
	"time"
)

// response lets a stopping server answer in a handler's place, if the handler has
// not begun to. The handler gets headers of its own, so the two never share a map.
type response struct {
	w        http.ResponseWriter
	header   http.Header
	provider *Provider
	http1    bool

	mu         sync.Mutex
	begun, cut bool
}

func (r *response) Header() http.Header { return r.header }

// Unwrap is for http.ResponseController.
func (r *response) Unwrap() http.ResponseWriter { return r.w }

// begin claims the response for the handler, and fails if it has been cut off.
func (r *response) begin() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.cut {
		return http.ErrHandlerTimeout
	}
	if !r.begun {
		r.begun = true
		maps.Copy(r.w.Header(), r.header)
		if r.http1 && r.provider.ReadOnly() && r.header.Get("Upgrade") == "" {
			r.w.Header().Set("Connection", "close")
		}
	}
	return nil
}

// finish passes on the headers of a handler that wrote nothing, and any trailers.
func (r *response) finish() {
	if r.begin() == nil {
		maps.Copy(r.w.Header(), r.header)
	}
}

func (r *response) WriteHeader(status int) {
	if status >= http.StatusOK || status == http.StatusSwitchingProtocols {
		if r.begin() == nil {
			r.w.WriteHeader(status)
		}
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.begun && !r.cut {
		maps.Copy(r.w.Header(), r.header)
		r.w.WriteHeader(status)
		clear(r.w.Header())
	}
}

func (r *response) Write(p []byte) (int, error) {
	if err := r.begin(); err != nil {
		return 0, err
	}
	return r.w.Write(p)
}

// ReadFrom keeps sendfile in use.
func (r *response) ReadFrom(src io.Reader) (int64, error) {
	if err := r.begin(); err != nil {
		return 0, err
	}
	return io.Copy(r.w, src)
}

func (r *response) Flush() { _ = r.FlushError() }

func (r *response) FlushError() error {
	if err := r.begin(); err != nil {
		return err
	}
	return http.NewResponseController(r.w).Flush()
}

func (r *response) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	if err := r.begin(); err != nil {
		return nil, nil, err
	}
	return http.NewResponseController(r.w).Hijack()
}

// cutOff answers with status unless the handler has begun. The handler cannot
// return meanwhile, because finish needs the lock.
func (r *response) cutOff(status int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.begun || r.cut {
		return
	}
	r.cut = true
	control := http.NewResponseController(r.w)
	_ = control.SetWriteDeadline(time.Now().Add(time.Second))
	r.w.Header().Set("Connection", "close")
	r.w.Header().Set("Content-Length", "0")
	r.w.WriteHeader(status)
	_ = control.Flush() // the connection is closed next, whatever came of this
	if !r.http1 {
		time.Sleep(flushTime)
	}
}
