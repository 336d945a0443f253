// Package httpapi serves an api.Service over HTTP. The transport (server.go,
// listen.go) accepts connections, identity (access.go, peer.go) decides who is
// calling and what they may do, and the handlers know of neither.
package httpapi

import (
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/bowout/bowout/agent/api"
)

const (
	maxHeader = 256 << 10 // bytes, with the URL
	maxBody   = 16 << 10
	// ioTimeout bounds the reading of a request, and each write of its answer.
	ioTimeout   = 10 * time.Second
	idleTimeout = 2 * time.Minute
	// closeGrace is how long Close lets the last answers take.
	closeGrace = 2 * time.Second
)

// errClosing ends the requests in progress when the server closes.
var errClosing = api.Errorf(api.AgentDown, "the agent is shutting down: try again once it is back, when it resumes any drain")

// Server serves the API on any number of listeners.
type Server struct {
	access atomic.Pointer[Access]
	http   *http.Server
	cancel context.CancelCauseFunc

	connections, streams quota
}

// New returns a server of service that has no listener yet. Metrics answers /metrics.
func New(service api.Service, metrics http.Handler, access *Access, log *slog.Logger) *Server {
	ctx, cancel := context.WithCancelCause(context.Background())
	s := &Server{cancel: cancel}
	s.SetAccess(access)
	s.http = &http.Server{
		Handler:        s.mux((&handlers{service: service, metrics: metrics}).routes()),
		ReadTimeout:    ioTimeout,
		WriteTimeout:   ioTimeout,
		IdleTimeout:    idleTimeout,
		MaxHeaderBytes: maxHeader,
		ErrorLog:       slog.NewLogLogger(log.Handler(), slog.LevelWarn),
		BaseContext:    func(net.Listener) context.Context { return ctx },
		ConnContext:    withPeer,
	}
	return s
}

// SetAccess changes who may do what, from the next request on.
func (s *Server) SetAccess(access *Access) { s.access.Store(access) }

// Serve serves a Unix or TCP listener. It returns nil after Close.
func (s *Server) Serve(l net.Listener) error {
	l = peerListener{Listener: l, server: s}
	if l.Addr().Network() == "tcp" && s.access.Load().TLS() {
		l = tls.NewListener(l, &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) {
			return s.access.Load().tls, nil
		}})
	}
	if err := s.http.Serve(l); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

// Close closes the listeners and tells waiting callers that the agent is going.
func (s *Server) Close() {
	s.cancel(errClosing)
	ctx, cancel := context.WithTimeout(context.Background(), closeGrace)
	defer cancel()
	if s.http.Shutdown(ctx) != nil {
		s.http.Close()
	}
}
