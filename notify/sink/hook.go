package sink

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/bowout/bowout/notify/wire"
	"github.com/bowout/bowout/providers"
)

// maxHooks is how many commands or webhook calls of one sink run at once.
const maxHooks = 16

// hook drives a command or a webhook. Each address that it may have been told is
// offline is later told online, at least once.
type hook struct {
	store[[]subject]
	call func(context.Context, change) error
}

// change is the body of a webhook call.
type change struct {
	Event string `json:"event"`
	subject
	WarmupMS int64 `json:"warmup_ms,omitempty"`
}

func newHook(cfg Config) *hook {
	h := &hook{store: newStore[[]subject](cfg, "hook")}
	if cfg.Webhook != nil {
		h.call = cfg.Webhook.post
		return h
	}
	h.call = func(ctx context.Context, c change) error {
		return providers.RunCommand(ctx, cfg.Command, []string{
			"BOWOUT_EVENT=" + c.Event, "BOWOUT_SERVICE=" + c.Service, "BOWOUT_ADDRESS=" + c.Address,
			fmt.Sprint("BOWOUT_WARMUP_MS=", c.WarmupMS),
		})
	}
	return h
}

func (h *hook) apply(ctx context.Context, v *view) (time.Duration, error) {
	if err := h.load(); err != nil {
		return 0, err
	}
	var calls errgroup.Group
	calls.SetLimit(maxHooks)

	// Returns go first, so that the hook has somewhere to send the traffic.
	back := make([]bool, len(h.state))
	for i, about := range h.state {
		if slices.ContainsFunc(v.notices, func(n *notice) bool { return n.subject == about }) {
			continue
		}
		c := change{Event: wire.EventOnline, subject: about}
		if r := slices.IndexFunc(v.ramps, func(r ramp) bool { return r.subject == about }); r >= 0 {
			c.WarmupMS = v.ramps[r].length.Milliseconds()
		}
		calls.Go(func() error {
			err := h.call(ctx, c)
			back[i] = err == nil
			return err
		})
	}
	_ = calls.Wait() // the group keeps its first error for the last Wait

	var told []subject
	for i, about := range h.state {
		if !back[i] {
			told = append(told, about)
		}
	}
	for _, n := range v.notices {
		if !slices.Contains(told, n.subject) {
			told = append(told, n.subject)
		}
	}
	h.state = told
	if err := h.save(); err != nil {
		return 0, err
	}
	for _, n := range v.notices {
		if !n.acked {
			calls.Go(func() error {
				err := h.call(ctx, change{Event: wire.EventOffline, subject: n.subject})
				if err == nil {
					v.ack(n)
				}
				return err
			})
		}
	}
	return 0, calls.Wait()
}

// webhooks uses no proxy, and as a bare transport follows no redirect.
var webhooks = &http.Transport{DisableKeepAlives: true}

func (w *Webhook) post(ctx context.Context, c change) error {
	body, err := json.Marshal(c)
	if err != nil {
		return err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, string(w.URL), bytes.NewReader(body))
	if err != nil {
		return errors.New("webhook: the URL is not valid")
	}
	req.Header.Set("Content-Type", "application/json")
	if password, ok := req.URL.User.Password(); ok {
		req.SetBasicAuth(req.URL.User.Username(), password)
	}
	if w.Token != "" {
		req.Header.Set("Authorization", "Bearer "+string(w.Token))
	}
	resp, err := webhooks.RoundTrip(req)
	if err != nil {
		return fmt.Errorf("webhook: %w", err)
	}
	resp.Body.Close()
	if resp.StatusCode/100 != 2 {
		return fmt.Errorf("webhook: %s answered %d to %s", req.URL.Host, resp.StatusCode, c.Event)
	}
	return nil
}
