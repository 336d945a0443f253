package subscribers

import (
	"bytes"
	"fmt"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/google/renameio/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bowout/bowout/integration/harness"
	"github.com/bowout/bowout/integration/matrix"
	"github.com/bowout/bowout/notify/sink/sinktest"
)

func TestNginxIncludeIsEditedAgainAfterAnOperatorAndLeftAsWritten(t *testing.T) {
	t.Parallel()
	p := startProxy(t, matrix.Nginx, matrix.NginxSink)
	feed := sinktest.Run(t, p.sink, p.a)
	feed.Acked(p.a)

	written := fmt.Sprintf("server %s; # a\nserver %s down;\nserver %s;\n", p.a, p.b, p.c)
	require.NoError(t, renameio.WriteFile(p.sink.Nginx.Include, []byte(written), 0o644))
	p.Signal(syscall.SIGHUP)
	p.awaitReached(p.c)
	feed.Offline(p.b)
	feed.Acked(p.b)
	feed.Online(p.b)
	feed.Online(p.a)
	p.awaitReached(p.a, p.c)
	text, err := os.ReadFile(p.sink.Nginx.Include)
	require.NoError(t, err)
	assert.Equal(t, written, string(text))
}

func TestNginxWithABrokenConfigIsNotAcknowledged(t *testing.T) {
	t.Parallel()
	p := startProxy(t, matrix.Nginx, matrix.NginxSink)
	path := p.Dir + "/nginx.conf"
	good, err := os.ReadFile(path)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(path, []byte("mistake;"), 0o644))
	feed := sinktest.Run(t, p.sink, p.a)
	feed.Silent()
	assert.Contains(t, p.reached(), p.a)

	require.NoError(t, os.WriteFile(path, good, 0o644))
	feed.Acked(p.a)
	assert.NotContains(t, p.reached(), p.a)
}

// BenchmarkNginxReloads counts the POSTs that nginx's own reloads cost keep-alive
// clients. No server stops. KEEPALIVE is a directive to add, if any.
func BenchmarkNginxReloads(b *testing.B) {
	p := startProxy(b, func(t testing.TB, at harness.Place) harness.App {
		app, path := matrix.Nginx(t, at), at.Dir+"/nginx.conf"
		text, err := os.ReadFile(path)
		require.NoError(t, err)
		text = bytes.Replace(text, []byte("keepalive_timeout 0;"), []byte(os.Getenv("KEEPALIVE")), 1)
		require.NoError(t, os.WriteFile(path, text, 0o644))
		return app
	}, matrix.NginxSink)
	feed, load := sinktest.Run(b, p.sink), p.World.Load(300, p.Call(0))
	for b.Loop() {
		feed.Offline(p.a)
		feed.Acked(p.a)
		feed.Online(p.a)
		time.Sleep(250 * time.Millisecond)
	}
	tally := load.Stop()
	b.ReportMetric(float64(tally.Lost), "lost")
	b.ReportMetric(float64(tally.Requests), "requests")
}
