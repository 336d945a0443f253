package subscribers

import (
	"fmt"
	"os"
	"syscall"
	"testing"

	"github.com/google/renameio/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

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
