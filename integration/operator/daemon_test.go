package operator

import (
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bowout/bowout/agent/api"
	"github.com/bowout/bowout/integration/harness"
)

func TestTheEnvironmentIsConfigEnoughAndSystemdIsTold(t *testing.T) {
	h := newWorld(t).NewHost()
	h.Provider(harness.GoProvider())
	systemd, err := net.ListenPacket("unixgram", filepath.Join(h.Dir, "notify"))
	require.NoError(t, err)
	defer systemd.Close()
	require.NoError(t, systemd.SetDeadline(time.Now().Add(harness.Patience)))
	told := func() string {
		message := make([]byte, 100)
		n, _, err := systemd.ReadFrom(message)
		require.NoError(t, err)
		return string(message[:n])
	}

	cmd := exec.Command(harness.Binary(t), "agent")
	cmd.Env = []string{
		"NOTIFY_SOCKET=" + systemd.LocalAddr().String(), "BOWOUT_CONFIG=" + os.DevNull, "BOWOUT_REGISTRY_URL=" + h.Registry,
		"BOWOUT_SOCKET=" + h.Socket, "BOWOUT_STATE_DIR=" + h.StateDir(), "BOWOUT_ADDRESSES=" + h.IP,
	}
	agent := h.World.Start("agent", cmd)
	require.Equal(t, "READY=1", told())
	assert.Len(t, h.Expect(api.OK, "status").Providers, 1)

	agent.Signal(syscall.SIGTERM)
	assert.Equal(t, "STOPPING=1", told())
	assert.Zero(t, agent.Wait())
	assert.NoFileExists(t, h.Socket)
}

func TestASecondAgentLeavesTheFirstAlone(t *testing.T) {
	h := newWorld(t).Host("")
	second := h.Run("agent", "--config", h.ConfigFile())
	assert.Equal(t, api.BadUsage, second.Exit)
	assert.Contains(t, second.Stderr, "another agent is")
	h.Expect(api.OK, "status")
}

func TestReloadTakesAllOfAConfigOrNone(t *testing.T) {
	w := newWorld(t)
	config, address := listener(t)
	h := w.Host(config)
	h.Provider(harness.GoProvider())
	h.Expect(api.Refused, "offline", h.Addr(), "--dry-run")
	const newToken = "test-rotated-51d0c2"
	next := quick + strings.Replace(config, readToken, newToken, 1)

	for says, bad := range map[string]string{"max_requests": next + "max_requests: 1s\n", "restart the agent": next + "socket: " + h.Socket + "2\n"} {
		h.Configure(bad)
		h.Agent.Signal(syscall.SIGHUP)
		awaitLog(h, says)
		h.Expect(api.Refused, "offline", h.Addr(), "--dry-run")
		_, metrics := fetch(t, http.MethodGet, "http://"+address+"/metrics", readToken, "")
		assert.Contains(t, metrics, "bowout_config_last_reload_successful 0")
	}

	h.Configure(next)
	h.Agent.Signal(syscall.SIGHUP)
	awaitLog(h, "config reloaded")
	h.Offline(h.Addr())
	status, _ := fetch(t, http.MethodGet, "http://"+address+"/metrics", readToken, "")
	assert.Equal(t, http.StatusUnauthorized, status)
	_, metrics := fetch(t, http.MethodGet, "http://"+address+"/metrics", newToken, "")
	assert.Contains(t, metrics, "bowout_config_last_reload_successful 1")
}

func TestAnAgentThatGoesMidDrainIsExit7(t *testing.T) {
	t.Parallel()
	for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL, syscall.SIGSTOP} {
		t.Run(signal.String(), func(t *testing.T) {
			h := newWorld(t).Host(endless)
			h.Provider(harness.GoProvider())
			offline := h.Begin("offline", h.Addr())
			h.AwaitState(api.Draining)
			h.Agent.Signal(signal)
			assert.False(t, offline.Expect(api.AgentDown).Safe)
		})
	}
}
