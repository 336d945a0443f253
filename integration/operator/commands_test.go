package operator

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bowout/bowout/agent/api"
	"github.com/bowout/bowout/integration/harness"
	"github.com/bowout/bowout/integration/matrix"
	"github.com/bowout/bowout/integration/stock"
)

func TestAnInterruptedOfflineCancelsNothing(t *testing.T) {
	h := newWorld(t).Host(endless)
	h.Provider(harness.GoProvider())
	watch := h.World.Start("watch", exec.Command(harness.Binary(t), "status", "--watch", "--socket", h.Socket))
	h.World.Until("the watch has begun", func() bool { return strings.Contains(watch.Log(), "online") })

	offline := h.Begin("offline", h.Addr())
	h.World.Until("progress says how long", func() bool { return strings.Contains(offline.Log(), " left]") })
	offline.Signal(syscall.SIGINT)
	assert.False(t, offline.Expect(api.Deadline).Safe)

	h.World.Until("the watch shows the drain", func() bool { return strings.Contains(watch.Log(), "consumer_cache") })
	watch.Signal(syscall.SIGINT)
	assert.Zero(t, watch.Wait())
	assert.Equal(t, api.Draining, h.Expect(api.OK, "status").Providers[0].State)
}

func TestRestartRunsItsCommandOnlyWhenSafe(t *testing.T) {
	h := newWorld(t).Host(endless)
	h.Provider(harness.GoProvider())
	ran := filepath.Join(h.Dir, "ran")
	h.Expect(api.NotFound, "restart", "nobody", "--", "touch", ran)
	late := h.Begin("restart", h.Addr(), "--timeout", "500ms", "--", "touch", ran).Reply()
	assert.NotEqual(t, api.OK, late.Exit)
	assert.NoFileExists(t, ran)
}

func TestAFailedCommandLeavesTheProviderOffline(t *testing.T) {
	h := newWorld(t).Host(quick)
	h.Provider(harness.GoProvider())
	r := h.Expect(api.Failed, "restart", h.Addr(), "--", "sh", "-c", "echo chatter; exit 9")
	assert.Contains(t, r.Error, "exit status 9")
	assert.Contains(t, r.Stderr, "\nchatter\n")
	assert.Equal(t, 1, strings.Count(r.Stdout, "\n"), "stdout is the result alone")
	assert.Equal(t, api.Drained, h.Expect(api.OK, "status").Providers[0].State)
	h.Online(h.Addr())
}

func TestRestartDoesNotWaitForTheDaemonThatItsCommandStarts(t *testing.T) {
	h := newWorld(t).Host(quick)
	old := h.Provider(harness.GoProvider())
	pidFile := filepath.Join(h.Dir, "pid")
	script := fmt.Sprintf(`kill -9 %d; while kill -0 %[1]d 2>/dev/null; do sleep 0.05; done; "$@" & echo $! > %s`, old.PID(), pidFile)
	args := append([]string{"restart", h.Addr(), "--json", "--socket", h.Socket, "--", "sh", "-c", script, "sh"}, harness.GoProvider()(t, h.Place).Argv...)
	cmd := exec.CommandContext(t.Context(), harness.Binary(t), args...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	stderr, err := os.Create(filepath.Join(h.Dir, "stderr"))
	require.NoError(t, err)
	defer stderr.Close()
	cmd.Stderr, cmd.WaitDelay = stderr, harness.Patience
	out, err := cmd.Output() // It returns once nothing holds stdout open.
	t.Cleanup(func() { _ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) })
	require.NoError(t, err, string(out))
	assert.Contains(t, string(out), `"state":"online","evidence":{"new_calls":"waited"`)
	assert.Equal(t, strings.TrimSpace(read(t, pidFile)), strconv.Itoa(h.AwaitState(api.Online).PIDs[0]))
}

func TestHostileTextStaysTextInTheTerminalHooksAndNginx(t *testing.T) {
	w := newWorld(t)
	w.Name += hostile
	w.Service = stock.Service(w.Registries[0], "", w.Name)
	h, other, edge := w.NewHost(), w.NewHost(), w.NewHost()
	record := func(variables string) string {
		return fmt.Sprintf(`[sh, -c, 'cd "$0" && printf "%%s\n" %s >> seen', %q]`, variables, h.Dir)
	}
	h.Configure("defaults: {consumer_cache: 200ms, max_request: 100ms, phases: [{name: drain, tasks: [{name: hook, command: " +
		record(`"$BOWOUT_PROVIDER" "$BOWOUT_REASON"`) + "}]}]}\n")
	h.StartAgent()
	h.Provider(harness.GoProvider())
	other.Provider(harness.GoProvider())

	edge.Providers = []string{h.Addr(), other.Addr()}
	edge.Consumer(matrix.Nginx)
	before := read(t, edge.Dir, "servers.conf")
	services := fmt.Sprintf("services: [%+q]", w.Service)
	edge.Configure(strings.NewReplacer("services: [$SERVICE]", services, "sinks: [",
		"sinks: [{name: hook, "+services+", command: "+record(`"sink $BOWOUT_SERVICE"`)+"}, ").Replace(matrix.NginxSink(t, edge.Place)))
	edge.StartAgent()
	h.AwaitSubscribers(2)

	reason := hostile + "\nforged line"
	for _, args := range [][]string{
		{"offline", w.Service, "--dry-run"}, {"offline", w.Service, "--reason", reason}, {"status"}, {"status", w.Service},
		{"status", "--json"}, {"history"}, {"history", "--json"}, {"offline", reason},
	} {
		r := h.Run(args...)
		shown := r.Stdout + r.Stderr
		assert.Contains(t, shown, "onerror", args)
		assert.NotRegexp(t, `[\x1b\x{9b}]|(?m)^forged`, shown, args)
	}
	assert.NotContains(t, h.Run("__complete", "offline", "").Stdout, "touch")

	name := h.AwaitState(api.Drained).Name
	assert.Contains(t, read(t, h.Dir, "seen"), name+"\n"+reason+"\n")
	assert.Contains(t, read(t, h.Dir, "seen"), "sink "+w.Service+"\n")
	assert.Equal(t, strings.Replace(before, ";", " down; #bowout", 1), read(t, edge.Dir, "servers.conf"))
	here, err := os.Getwd()
	require.NoError(t, err)
	for _, dir := range []string{h.Dir, edge.Dir, here} {
		assert.NoFileExists(t, filepath.Join(dir, "owned"))
	}
}
