package sink_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bowout/bowout/agent/config/secret"
	"github.com/bowout/bowout/notify/sink"
	"github.com/bowout/bowout/notify/sink/sinktest"
)

const a, b = "10.0.0.1:80", "web-2:80"

// logging returns a command sink that fails while the file "broken" exists.
func logging(t *testing.T) (cfg sink.Config, await func(lines ...string)) {
	dir := t.TempDir()
	script := `cd "$0" && test ! -e broken && echo "$BOWOUT_EVENT $BOWOUT_SERVICE $BOWOUT_ADDRESS $BOWOUT_WARMUP_MS" >>log`
	return sink.Config{Name: "s", StateDir: dir, Command: []string{"sh", "-c", script, dir}}, func(lines ...string) {
		t.Helper()
		require.EventuallyWithT(t, func(t *assert.CollectT) {
			text, _ := os.ReadFile(filepath.Join(dir, "log"))
			assert.Equal(t, strings.Join(lines, "\n")+"\n", string(text))
		}, time.Minute, 10*time.Millisecond)
	}
}

func TestOnlyACommandsSuccessAcknowledges(t *testing.T) {
	t.Parallel()
	cfg, await := logging(t)
	broken := filepath.Join(cfg.StateDir, "broken")
	require.NoError(t, os.WriteFile(broken, nil, 0o600))
	feed := sinktest.Run(t, cfg, a)
	feed.Silent()
	require.NoError(t, os.Remove(broken))
	assert.Empty(t, feed.Acked(a))
	feed.Warm(a, time.Hour, 0)
	await("offline orders "+a+" 0", "online orders "+a+" 3600000")
}

func TestARestartLiftsStaleBlocksOnly(t *testing.T) {
	t.Parallel()
	cfg, await := logging(t)
	feed := sinktest.Run(t, cfg, a)
	feed.Acked(a)
	feed.Offline(b)
	feed.Acked(b)
	feed.Stop()

	sinktest.Run(t, cfg, b).Acked(b)
	await("offline orders "+a+" 0", "offline orders "+b+" 0", "online orders "+a+" 0", "offline orders "+b+" 0")
}

func TestAnAddressThatIsMoreThanHostAndPortReachesNoHook(t *testing.T) {
	t.Parallel()
	cfg, await := logging(t)
	sinktest.Run(t, cfg, "$(true):80", "a:80; echo", "a\n:80", "--help:80", "[::1%$x]:80", "<b>:80", "", a).Acked(a)
	await("offline orders " + a + " 0")
}

func TestWebhookNeedsA2xxAndFollowsNoRedirect(t *testing.T) {
	t.Parallel()
	var healthy atomic.Bool
	bodies := make(chan string, 2)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		assert.Equal(t, "POST /hook Bearer token", r.Method+" "+r.URL.Path+" "+r.Header.Get("Authorization"))
		if !healthy.Load() {
			http.Redirect(w, r, "/login", http.StatusFound)
			return
		}
		body, _ := io.ReadAll(r.Body)
		bodies <- string(body)
	}))
	t.Cleanup(server.Close)
	feed := sinktest.Run(t, sink.Config{
		Name: "s", StateDir: t.TempDir(), Webhook: &sink.Webhook{URL: secret.Text(server.URL + "/hook"), Token: "token"},
	}, a)
	feed.Silent()
	healthy.Store(true)
	feed.Acked(a)
	assert.JSONEq(t, `{"event": "offline", "service": "orders", "address": "10.0.0.1:80"}`, <-bodies)
	feed.Online(a)
	assert.JSONEq(t, `{"event": "online", "service": "orders", "address": "10.0.0.1:80"}`, <-bodies)
}
