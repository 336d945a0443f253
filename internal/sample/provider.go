// Package sample holds the insides of a provider and a consumer that keep to the
// rules of package ledger. The demo and the tests make programs of them.
package sample

import (
	"fmt"
	"io"
	"net/http"
	"strconv"
	"sync/atomic"
	"time"
)

// InflightMetric is the gauge that a Provider publishes at /metrics.
const InflightMetric = "http_requests_in_flight"

// Provider answers calls. It knows nothing of bowout, and has no graceful stop.
type Provider struct {
	// Addr is its reply to every call.
	Addr string

	inflight atomic.Int64
}

// Run is one call, whatever the protocol.
func (p *Provider) Run(id string, work time.Duration) string {
	fmt.Println("ran", id)
	time.Sleep(work)
	return p.Addr
}

// Handler serves POST /call, GET /metrics and GET /ready.
func (p *Provider) Handler() *http.ServeMux {
	mux := http.NewServeMux()
	mux.HandleFunc("POST /call", func(w http.ResponseWriter, r *http.Request) {
		p.inflight.Add(1)
		defer p.inflight.Add(-1)
		reply := p.Run(ParseCall(r))
		// The call counts as in flight until the kernel has the whole reply.
		w.Header().Set("Content-Length", strconv.Itoa(len(reply)))
		_, _ = io.WriteString(w, reply)
		_ = http.NewResponseController(w).Flush()
	})
	mux.HandleFunc("GET /metrics", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/plain; version=0.0.4")
		fmt.Fprintf(w, "# TYPE %[1]s gauge\n%[1]s %d\n", InflightMetric, p.inflight.Load())
	})
	mux.HandleFunc("GET /ready", func(http.ResponseWriter, *http.Request) {})
	return mux
}

// ParseCall returns the id and the working time of a POST /call.
func ParseCall(r *http.Request) (id string, work time.Duration) {
	query := r.URL.Query()
	ms, _ := strconv.Atoi(query.Get("ms")) // None means no work.
	return query.Get("id"), time.Duration(ms) * time.Millisecond
}
