package ledger

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"
)

const maxReply = 4 << 10

// doors gives up idle connections before any front door does, so that no
// request is lost between the ledger and a consumer.
var doors = &http.Transport{MaxIdleConnsPerHost: 64, IdleConnTimeout: 2 * time.Second}

// Door returns a Call through the front door at addr, for which the provider
// works that long.
func Door(addr string, work time.Duration) Call {
	return func(ctx context.Context, id string) (string, error) {
		return Post(ctx, doors, addr, id, work)
	}
}

// Post sends POST /call to addr once, and returns the reply.
func Post(ctx context.Context, via http.RoundTripper, addr, id string, work time.Duration) (string, error) {
	url := fmt.Sprintf("http://%s/call?id=%s&ms=%d", addr, id, work.Milliseconds())
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, url, strings.NewReader(id))
	if err != nil {
		return "", err
	}
	req.GetBody = nil // net/http never retries a request whose body it cannot rewind.
	req.Header.Set("Content-Type", "text/plain")
	resp, err := via.RoundTrip(req)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(io.LimitReader(resp.Body, maxReply))
	if err != nil {
		return "", err
	}
	reply := strings.TrimSpace(string(body))
	if resp.StatusCode != http.StatusOK {
		return "", fmt.Errorf("%s: %s", resp.Status, reply)
	}
	return reply, nil
}
