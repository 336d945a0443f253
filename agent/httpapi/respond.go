package httpapi

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/bowout/bowout/agent/api"
)

// statuses gives each exit code its HTTP status.
var statuses = map[api.Code]int{
	api.OK:           http.StatusOK,
	api.Failed:       http.StatusInternalServerError,
	api.BadUsage:     http.StatusBadRequest,
	api.NotFound:     http.StatusNotFound,
	api.Refused:      http.StatusConflict,
	api.Deadline:     http.StatusGatewayTimeout,
	api.RegistryDown: http.StatusBadGateway,
	api.AgentDown:    http.StatusServiceUnavailable,
}

// refusal is an error for which HTTP has a more exact status than its code's.
type refusal struct {
	error
	status int
}

func (r refusal) Unwrap() error { return r.error }

func refuse(status int, code api.Code, format string, args ...any) error {
	return refusal{api.Errorf(code, format, args...), status}
}

func writeError(w http.ResponseWriter, err error) {
	status := statuses[api.CodeOf(err)]
	if r, ok := errors.AsType[refusal](err); ok {
		status = r.status
	}
	if status == http.StatusUnauthorized {
		w.Header().Set("WWW-Authenticate", "Bearer")
	}
	writeJSON(w, status, api.Failure(err))
}

// writeJSON, like every write here, drops its error: the caller has gone.
func writeJSON(w http.ResponseWriter, status int, body any) {
	extendDeadline(w)
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body)
}

func extendDeadline(w http.ResponseWriter) {
	_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(ioTimeout))
}

// await answers with what work returns: as a plain body, or as events if the caller
// asks for them. Those begin before the outcome is known, so their status is 202.
func (c *call) await(work func(progress func([]api.Provider)) (status int, body any)) {
	if !strings.Contains(c.r.Header.Get("Accept"), api.EventStream) {
		status, body := work(nil)
		writeJSON(c.w, status, body)
		return
	}
	events := openStream(c.w, http.StatusAccepted)
	defer events.close()
	_, body := work(func(providers []api.Provider) { events.send(api.EventProgress, api.WithLists(providers)) })
	events.send(api.EventResult, body)
}

// stream writes server-sent events and heartbeats. After a failed write net/http
// ends the request's context, which is how the handler learns of it.
type stream struct {
	mu        sync.Mutex
	w         http.ResponseWriter // nil once closed
	heartbeat *time.Timer
}

func openStream(w http.ResponseWriter, status int) *stream {
	w.Header().Set("Content-Type", api.EventStream)
	w.Header().Set("X-Accel-Buffering", "no")
	w.WriteHeader(status)
	s := &stream{w: w}
	s.mu.Lock()
	s.heartbeat = time.AfterFunc(api.Heartbeat, func() { s.write(":\n\n") })
	s.mu.Unlock()
	s.write("")
	return s
}

func (s *stream) send(name string, data any) {
	// JSON has no raw newline, so no text in data can forge an event.
	if line, err := json.Marshal(data); err == nil {
		s.write(fmt.Sprintf("event: %s\ndata: %s\n\n", name, line))
	}
}

func (s *stream) write(text string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.w == nil {
		return
	}
	extendDeadline(s.w)
	_, _ = io.WriteString(s.w, text)
	_ = http.NewResponseController(s.w).Flush()
	s.heartbeat.Reset(api.Heartbeat)
}

func (s *stream) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.heartbeat.Stop()
	s.w = nil
}
