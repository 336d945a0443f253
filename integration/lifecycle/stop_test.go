package lifecycle

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/bowout/bowout/agent/api"
	"github.com/bowout/bowout/integration/harness"
	"github.com/bowout/bowout/internal/child"
)

func TestStopEndsOnlyItsTargetAndLosesNothing(t *testing.T) {
	w := newWorld(t)
	h := w.Host(harness.Short)
	target, neighbour := h.Provider(harness.GoProvider()), h.Beside().Provider(harness.GoProvider())
	load := w.NewHost().Consumer(harness.Poller(harness.Period)).Load(target, neighbour)

	stopped := only(t, h.Offline("--pid", strconv.Itoa(target.PID()), "--stop"))
	require.Equal(t, api.Stopped, stopped.State)
	require.NotContains(t, strings.Join(stopped.Notes, "\n"), "SIGKILL")
	require.Zero(t, awaitExit(w, target.Process))

	target.Start()
	w.Traffic(load, target, neighbour)
	w.NoneLost(load)
}

func TestAProviderThatIgnoresSIGTERMIsKilled(t *testing.T) {
	w := newWorld(t)
	h := w.Host(defaults(quick, "stop_timeout: 1s"))
	p := h.Provider(harness.GoProgram(workerDir, "-stubborn"))

	stopped := only(t, h.Offline(h.Addr(), "--stop"))
	require.Equal(t, -1, awaitExit(w, p.Process))
	require.Equal(t, api.Stopped, stopped.State)
	require.Contains(t, strings.Join(stopped.Notes, "\n"), "SIGKILL")
	took := time.Duration(phase(t, stopped, "stop").ElapsedMS) * time.Millisecond
	require.GreaterOrEqual(t, took, time.Second)
	t.Log("the stop phase took", took)
}

func TestStopSparesAProcessThatTookOverThePort(t *testing.T) {
	w := newWorld(t)
	h := w.Host(defaults("consumer_cache: 3s, max_request: 200ms, min_online: 0"))
	register(h)
	p := h.Provider(unregistered)
	command := h.Begin("offline", h.Addr(), "--stop")
	w.Until("it is marked", func() bool { return !listed(h) })
	// The agent must not see the port free in between.
	h.Agent.Signal(syscall.SIGSTOP)
	p.Restart()
	h.Agent.Signal(syscall.SIGCONT)
	command.Reply()
	throughout(t, "the new process lives", func() bool { return !p.Exited() })
}

// unregistered is a provider that talks to no registry.
func unregistered(t testing.TB, at harness.Place) harness.App {
	app := harness.GoProvider()(t, at)
	app.Argv = []string{app.Argv[0], "-listen", at.Addr()}
	return app
}

func TestAllTakesTheHostAsOne(t *testing.T) {
	w := newWorld(t)
	h := w.Host(harness.Short)
	local := []*harness.Process{h.Provider(harness.GoProvider()), h.Beside().Provider(harness.GoProvider())}
	h.Expect(api.Refused, "offline", "--all", "--stop")
	require.True(t, listed(local[0].Host) && listed(local[1].Host), "neither stands in for the other")

	remote := w.NewHost().Provider(harness.GoProvider())
	load := w.NewHost().Consumer(harness.Poller(harness.Period)).Load(append(local, remote)...)
	require.Len(t, h.Offline("--all", "--stop").Providers, 2)
	for _, p := range local {
		require.Zero(t, awaitExit(w, p.Process))
	}
	w.Traffic(load, remote)
	w.NoneLost(load)
}

func TestATargetThatIsNoProviderIsLeftAlone(t *testing.T) {
	w := newWorld(t)
	h := w.Host(defaults(quick))
	h.Provider(harness.GoProvider())
	bystander := w.Start("bystander", exec.Command("sleep", "600"))
	h.Expect(api.NotFound, "offline", "--pid", strconv.Itoa(bystander.PID()), "--stop")
	h.Expect(api.NotFound, "offline", "--unit", "bowout-no-such", "--stop")
	require.True(t, listed(h) && !bystander.Exited())
}

func TestAUserMayStopOnlyTheirOwnProvider(t *testing.T) {
	w := newWorld(t)
	require.Zero(t, os.Geteuid(), "only root can act as two other users")
	h := w.Host(defaults(quick))
	require.NoError(t, os.Chmod(filepath.Dir(h.Dir), 0o755))
	const owner, stranger = 61001, 61002
	as := func(uid uint32, argv ...string) *child.Process {
		// The build cache is closed to other users, but an open file is not.
		program, err := os.Open(argv[0])
		require.NoError(t, err)
		defer program.Close()
		require.NoError(t, program.Chmod(0o755))
		cmd := exec.Command("/proc/self/fd/3", argv[1:]...)
		cmd.Dir, cmd.Env, cmd.ExtraFiles = h.Dir, []string{"BOWOUT_SOCKET=" + h.Socket, "PATH=/usr/bin:/bin"}, []*os.File{program}
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uid, Gid: uid}}
		return w.Start(strings.Join(argv, " "), cmd)
	}
	bowout := func(uid uint32, args ...string) api.Code {
		return api.Code(awaitExit(w, as(uid, slices.Insert(args, 0, harness.Binary(t))...)))
	}
	p := as(owner, harness.GoProvider()(t, h.Place).Argv...)
	awaitLog(w, p, "started")

	require.Equal(t, api.OK, bowout(stranger, "status", h.Addr()))
	require.Equal(t, api.Refused, bowout(stranger, "offline", h.Addr(), "--stop"))
	require.Equal(t, api.Refused, bowout(stranger, "offline", "--pid", strconv.Itoa(p.PID()), "--force"))
	require.Equal(t, api.Refused, bowout(stranger, "restart", h.Addr(), "--", "true"))
	require.True(t, listed(h) && !p.Exited())

	require.Equal(t, api.OK, bowout(owner, "offline", h.Addr()))
	require.Equal(t, api.Refused, bowout(stranger, "online", h.Addr()))
	require.Equal(t, api.OK, bowout(owner, "offline", h.Addr(), "--stop"))
	require.Zero(t, awaitExit(w, p))
}
