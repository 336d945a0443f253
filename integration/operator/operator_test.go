// Package operator tests what an operator touches: the commands, the listeners,
// the status page, the docs and the packages. It needs root, to be other users.
package operator

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/bowout/bowout/integration/harness"
	"github.com/bowout/bowout/integration/servers"
)

func TestMain(m *testing.M) { harness.Main(m) }

// quick is for tests that send no requests, and have one provider.
const quick = "defaults: {consumer_cache: 200ms, max_request: 100ms, min_online: 0}\n"

// endless is for tests that need a drain that goes on.
const endless = "defaults: {consumer_cache: 1h, min_online: 0}\n"

// hostile would do something in a page, a terminal, a shell and an nginx config. It
// has no slash, so that it can be part of a name in etcd.
const hostile = `<img src=x onerror=alert(1)>'";}$(touch owned)` + "`touch owned`\x1b[2J\u009b"

const readToken, subscribeToken, operateToken = "test-read-7c1f0a9e", "test-subscribe-4b8d2e", "test-operate-e93a51"

func newWorld(t *testing.T) *harness.World {
	t.Parallel()
	return harness.New(t, servers.Shared(t, servers.Etcd).URL())
}

// listener returns the config of a TCP listener on loopback, and its address.
func listener(t *testing.T) (config, address string) {
	address = servers.Address(t)
	return fmt.Sprintf("listen: %s\ntokens: {read: %s, subscribe: %s, operate: %s}\n", address, readToken, subscribeToken, operateToken), address
}

// fetch returns an answer's status and body. Headers are names and values in turn.
func fetch(t *testing.T, method, url, token, body string, headers ...string) (int, string) {
	t.Helper()
	req, err := http.NewRequestWithContext(t.Context(), method, url, strings.NewReader(body))
	require.NoError(t, err)
	req.Header.Set("Authorization", "Bearer "+token)
	for i := 0; i < len(headers); i += 2 {
		req.Header.Set(headers[i], headers[i+1])
	}
	req.Host = req.Header.Get("Host")
	resp, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(req)
	require.NoError(t, err)
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	require.NoError(t, err)
	return resp.StatusCode, string(text)
}

// output runs a program against a host's agent, and returns its exit code and all it printed.
func output(h *harness.Host, argv ...string) (int, string) {
	t := h.World.T
	t.Helper()
	cmd := exec.CommandContext(t.Context(), argv[0], argv[1:]...)
	cmd.Dir, cmd.Env = h.Dir, append(os.Environ(), "BOWOUT_SOCKET="+h.Socket)
	out, err := cmd.CombinedOutput()
	if _, exited := errors.AsType[*exec.ExitError](err); !exited {
		require.NoError(t, err)
	}
	return cmd.ProcessState.ExitCode(), string(out)
}

func read(t testing.TB, path ...string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(path...))
	require.NoError(t, err)
	return string(text)
}

// awaitLog waits until the agent's log has text.
func awaitLog(h *harness.Host, text string) {
	h.World.T.Helper()
	h.World.Until("the agent logs "+text, func() bool { return strings.Contains(h.Agent.Log(), text) })
}
