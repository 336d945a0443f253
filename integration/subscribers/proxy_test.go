// Package subscribers tests the sinks against the real proxies, and the SDK and the
// documented protocol against the real agent.
package subscribers

import (
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bowout/bowout/agent/config"
	"github.com/bowout/bowout/integration/harness"
	"github.com/bowout/bowout/integration/matrix"
	"github.com/bowout/bowout/notify/sink"
	"github.com/bowout/bowout/notify/sink/sinktest"
)

func TestMain(m *testing.M) { harness.Main(m) }

// proxy is a real proxy before three servers, with the config of its sink.
type proxy struct {
	*harness.Process
	t       testing.TB
	sink    sink.Config
	a, b, c string
	// A request for /hold tells held where it is, and runs until release is called.
	held    chan string
	release func()
}

func startProxy(t testing.TB, program harness.Program, sinkConfig func(testing.TB, harness.Place) string) *proxy {
	released := make(chan struct{})
	p := &proxy{t: t, held: make(chan string, 16), release: sync.OnceFunc(func() { close(released) })}
	host := harness.New(t, "etcd://127.0.0.1:1").NewHost() // the registry is never used
	for range 3 {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			self := r.Context().Value(http.LocalAddrContextKey).(net.Addr).String()
			if r.URL.Path == "/hold" {
				p.held <- self
				<-released
			}
			fmt.Fprint(w, self)
		}))
		t.Cleanup(server.Close)
		host.Providers = append(host.Providers, server.Listener.Addr().String())
	}
	t.Cleanup(p.release)
	p.a, p.b, p.c = host.Providers[0], host.Providers[1], host.Providers[2]
	p.Process = host.Consumer(program)

	host.Configure(sinkConfig(t, host.Place))
	cfg, err := config.Load(host.ConfigFile())
	require.NoError(t, err)
	p.sink = cfg.Sinks[0]
	return p
}

var client = &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}

// post returns the server that answered.
func (p *proxy) post(path string) string {
	resp, err := client.Post("http://"+p.Addr()+path, "text/plain", strings.NewReader("body"))
	if !assert.NoError(p.t, err) {
		return ""
	}
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	assert.NoError(p.t, err)
	assert.Equal(p.t, http.StatusOK, resp.StatusCode)
	return string(text)
}

// hold starts a request that lasts, and returns its server and what ends it.
func (p *proxy) hold() (server string, finish func()) {
	answered := make(chan string, 1)
	go func() { answered <- p.post("/hold") }()
	server = <-p.held
	return server, func() {
		p.release()
		assert.Equal(p.t, server, <-answered)
	}
}

func (p *proxy) tally(calls int) map[string]int {
	got := map[string]int{}
	for range calls {
		got[p.post("/")]++
	}
	return got
}

func (p *proxy) reached() []string { return slices.Sorted(maps.Keys(p.tally(12))) }

func (p *proxy) awaitReached(servers ...string) {
	p.t.Helper()
	slices.Sort(servers)
	p.World.Until(fmt.Sprint("the proxy reaches just ", servers), func() bool { return slices.Equal(p.reached(), servers) })
}

func (p *proxy) others(server string) []string {
	return slices.DeleteFunc([]string{p.a, p.b, p.c}, func(s string) bool { return s == server })
}

func eachProxy(t *testing.T, test func(*testing.T, *proxy)) {
	t.Parallel()
	t.Run("haproxy", func(t *testing.T) {
		t.Parallel()
		test(t, startProxy(t, matrix.HAProxy("default-server on-marked-down shutdown-sessions"), matrix.HAProxySink))
	})
	t.Run("nginx", func(t *testing.T) {
		t.Parallel()
		test(t, startProxy(t, matrix.Nginx, matrix.NginxSink))
	})
}

func TestProxyAcknowledgesWhenItsLastRequestHasEnded(t *testing.T) {
	eachProxy(t, func(t *testing.T, p *proxy) {
		server, finish := p.hold()
		feed := sinktest.Run(t, p.sink, server)
		p.awaitReached(p.others(server)...)
		feed.Silent()
		finish()
		assert.NotEmpty(t, feed.Acked(server))
		assert.NotContains(t, p.reached(), server)
		feed.Online(server)
		p.awaitReached(p.a, p.b, p.c)
	})
}

func TestProxyKeepsItsLastServer(t *testing.T) {
	eachProxy(t, func(t *testing.T, p *proxy) {
		feed := sinktest.Run(t, p.sink, p.a)
		feed.Acked(p.a)
		feed.Offline(p.b)
		feed.Acked(p.b)
		feed.Offline(p.c)
		feed.Silent()
		assert.Equal(t, []string{p.c}, p.reached())
		feed.Online(p.a)
		feed.Acked(p.c)
		assert.Equal(t, []string{p.a}, p.reached())
	})
}

func TestRestartedSinkLiftsItsStaleBlocks(t *testing.T) {
	eachProxy(t, func(t *testing.T, p *proxy) {
		feed := sinktest.Run(t, p.sink, p.a)
		feed.Acked(p.a)
		feed.Offline(p.b)
		feed.Acked(p.b)
		feed.Stop()
		assert.Equal(t, []string{p.c}, p.reached())

		feed = sinktest.Run(t, p.sink, p.b)
		feed.Acked(p.b)
		p.awaitReached(p.a, p.c)
	})
}

func TestProxyMatchesNamesAndAnswersForNoUnknownAddress(t *testing.T) {
	eachProxy(t, func(t *testing.T, p *proxy) {
		named := strings.Replace(p.a, "127.0.0.1", "LocalHost", 1)
		feed := sinktest.Run(t, p.sink, p.b+"; shutdown frontend door", p.b+" down;\n}", named)
		feed.Acked(named)
		feed.Offline("127.0.0.1:1")
		assert.Empty(t, feed.Acked("127.0.0.1:1"))
		assert.ElementsMatch(t, p.others(p.a), p.reached())
	})
}
