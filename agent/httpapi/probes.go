package httpapi

import (
	"context"
	"io"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/bowout/bowout/agent/api"
)

const (
	probeTimeout = 3 * time.Second
	// healthTTL keeps callers without a token from loading the registries.
	healthTTL = time.Second
)

// yesOrNo handles a probe. It needs no token, so it gives no reason.
func yesOrNo(check func(*call) bool) func(*call) error {
	return func(c *call) error {
		status, text := http.StatusServiceUnavailable, "no\n"
		if check(c) {
			status, text = http.StatusOK, "yes\n"
		}
		c.w.Header().Set("Content-Type", "text/plain; charset=utf-8")
		c.w.WriteHeader(status)
		_, _ = io.WriteString(c.w, text)
		return nil
	}
}

// health is the last answer to whether the registries can be reached.
type health struct {
	mu      sync.Mutex
	checked time.Time
	ok      bool
}

func (h *handlers) agentReady(c *call) bool {
	h.health.mu.Lock()
	defer h.health.mu.Unlock()
	if time.Since(h.health.checked) > healthTTL {
		// Others share the answer, so this caller's leaving must not spoil it.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(c.r.Context()), probeTimeout)
		defer cancel()
		h.health.ok = h.service.Healthy(ctx) == nil
		h.health.checked = time.Now()
	}
	return h.health.ok
}

func (h *handlers) providerReady(c *call) bool {
	target := c.target()
	// A stranger does not get to ask about processes and units.
	if len(target) > api.MaxText || !c.by.Local && strings.HasPrefix(target, "@") && target != api.TargetAll {
		return false
	}
	ctx, cancel := context.WithTimeout(c.r.Context(), probeTimeout)
	defer cancel()
	ready, err := h.service.Ready(ctx, target)
	return ready && err == nil
}
