package operator

import (
	"context"
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bowout/bowout/agent/api"
	"github.com/bowout/bowout/integration/harness"
	"github.com/bowout/bowout/integration/servers"
	"github.com/bowout/bowout/integration/stock"
)

var screenshot = flag.String("screenshot", "", "save a picture of the status page in mid-drain to this PNG `file`")

// browser is a headless Chromium that can reach nothing but 127.0.0.1.
type browser struct {
	w   *harness.World
	ctx context.Context

	mu      sync.Mutex
	console []string
}

func openBrowser(w *harness.World, url string) *browser {
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))
	for _, name := range []string{"disable-gpu", "disable-quic", "disable-component-update", "no-proxy-server"} {
		options = append(options, chromedp.Flag(name, true))
	}
	ctx, stop := chromedp.NewExecAllocator(context.Background(), options...)
	w.T.Cleanup(stop)
	ctx, closeTab := chromedp.NewContext(ctx)
	w.T.Cleanup(closeTab)
	b := &browser{w: w, ctx: ctx}
	messages := chromedp.Console(ctx)
	go func() {
		for m, err := range messages {
			// The browser logs the 401 that makes the page ask for a token.
			if err == nil && !strings.Contains(m.Text, "401") {
				b.mu.Lock()
				b.console = append(b.console, m.Text)
				b.mu.Unlock()
			}
		}
	}()
	require.NoError(w.T, chromedp.Do(ctx, chromedp.EmulateViewport(1120, 600), chromedp.Navigate(url)))
	return b
}

func evaluate[T any](b *browser, script string) T {
	b.w.T.Helper()
	value, err := chromedp.Run(b.ctx, chromedp.Evaluate[T](script))
	require.NoError(b.w.T, err)
	return value
}

// shows waits until a visible element that matches selector has text in it.
func (b *browser) shows(selector, text string) {
	b.w.T.Helper()
	b.w.Until(fmt.Sprintf("the page shows %q in %s", text, selector), func() bool {
		shown := evaluate[[]string](b, fmt.Sprintf("[...document.querySelectorAll(%q)].filter(e => e.checkVisibility()).map(e => e.textContent)", selector))
		return slices.ContainsFunc(shown, func(s string) bool { return strings.Contains(s, text) })
	})
}

func (b *browser) enter(token string) {
	b.shows("#login", "token")
	require.NoError(b.w.T, chromedp.Do(b.ctx, chromedp.SendKeys("#token", token+"\r")))
}

func TestThePageFollowsADrain(t *testing.T) {
	t.Parallel()
	// A registry of its own lets the services have plain names.
	w := harness.New(t, servers.Start(t, servers.Etcd).URL())
	w.Name, w.Service = "orders", stock.Service(w.Registries[0], "", "orders")
	config, address := listener(t)
	h := w.Host(config + "defaults: {consumer_cache: 16s, max_request: 8s}\n")
	p, other := h.Provider(harness.GoProvider()), w.NewHost().Provider(harness.GoProvider())
	neighbour := h.Beside()
	neighbour.Name = "payments"
	neighbour.Provider(harness.GoProvider())

	b := openBrowser(w, "http://"+address)
	b.enter("wrong")
	b.shows("#trouble", "wrong token")
	b.enter(readToken)
	b.shows("#providers", "payments")

	subscribed := w.Host("").Consumer(harness.Subscriber(harness.Period)).Load(p, other)
	// This consumer goes on calling until the test stops it.
	stale := w.NewHost().Consumer(harness.Poller(time.Hour)).Load(p, other)
	h.AwaitSubscribers(1)
	offline := h.Begin("offline", "orders", "--reason", "deploy 2.4.1")
	b.shows(".drain .subscribers", "acknowledged")
	b.shows(".drain .phase", "running")
	b.shows(".drain .verdict", "left")
	const busy, quiet = ".bar[data-tone=calling]", ".bar[data-tone=done]"
	b.shows(".peer "+busy+strings.Repeat(" ~ "+busy, 4), "")
	w.NoneLost(stale)
	b.shows(".peer "+busy+strings.Repeat(" + "+quiet, 3), "")
	if *screenshot != "" {
		picture, err := chromedp.Run(b.ctx, chromedp.FullScreenshot(100))
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(*screenshot, picture, 0o644))
	}
	offline.Expect(api.OK)
	b.shows(".drain .verdict", "safe to stop")
	b.shows("#history", "drained")
	w.NoneLost(subscribed)

	neighbour = h.Beside()
	neighbour.Name = hostile
	neighbour.Provider(harness.GoProvider())
	h.Expect(api.OK, "offline", neighbour.Addr(), "--force", "--no-wait", "--reason", "<b>"+hostile)
	b.shows(".drain h2", hostile)
	b.shows(".drain .reason", "<b>"+hostile)
	b.shows("#history", hostile)
	assert.Zero(t, evaluate[int](b, `document.querySelectorAll("img, b").length`))

	for _, url := range evaluate[[]string](b, `[location.href, ...performance.getEntriesByType("resource").map(e => e.name)]`) {
		assert.True(t, strings.HasPrefix(url, "http://"+address+"/"), url)
		assert.NotContains(t, url, readToken)
	}
	b.mu.Lock()
	assert.Empty(t, b.console)
	b.mu.Unlock()

	h.Agent.Kill()
	b.shows("#trouble", "out of date")
}
