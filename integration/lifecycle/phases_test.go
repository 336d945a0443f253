package lifecycle

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/bowout/bowout/agent/api"
	"github.com/bowout/bowout/integration/harness"
)

func phase(t *testing.T, p api.Provider, name string) api.Phase {
	t.Helper()
	i := slices.IndexFunc(p.Phases, func(phase api.Phase) bool { return phase.Name == name })
	require.GreaterOrEqual(t, i, 0, "no phase %q in %+v", name, p.Phases)
	return p.Phases[i]
}

// withPhases returns a host with these phases. In them, RECORD is a task that adds
// its phase to what recorded returns.
func withPhases(w *harness.World, phases string) (h *harness.Host, recorded func() []string) {
	h = w.NewHost()
	file := write(w.T, filepath.Join(h.Dir, "phases"), "")
	record := `{command: [sh, -c, 'test -n "$BOWOUT_PROVIDER" && echo $BOWOUT_PHASE >>` + file + `']}`
	h.Configure(defaults(quick, "phases: ["+strings.ReplaceAll(phases, "RECORD", record)+"]"))
	h.StartAgent()
	return h, func() []string {
		text, err := os.ReadFile(file)
		require.NoError(w.T, err)
		return strings.Fields(string(text))
	}
}

func TestPhasesRunInOrderAndOnce(t *testing.T) {
	w := newWorld(t)
	h, recorded := withPhases(w, `
  {name: announce, timeout: 1m, tasks: [RECORD]},
  {name: mark, depends_on: [announce]},
  {name: flush, depends_on: [drain], timeout: 1m, tasks: [RECORD]},
  {name: unused, enabled: false, tasks: [RECORD]},
  {name: tidy, depends_on: [stop], timeout: 1m, tasks: [RECORD]},
  {name: unmark, timeout: 1m, tasks: [RECORD]}`)
	p := h.Provider(harness.GoProvider())

	dry := only(t, h.Expect(api.OK, "offline", h.Addr(), "--dry-run", "--stop"))
	require.True(t, slices.ContainsFunc(dry.Plan, func(s api.Step) bool { return s.Phase == "tidy" && s.TimeoutMS == 60_000 }), dry.Plan)
	require.Greater(t, dry.WorstCaseMS, int64(3*60_000))
	require.Empty(t, recorded())

	for _, c := range []*harness.Command{h.Begin("offline", h.Addr()), h.Begin("offline", h.Addr()), h.Begin("offline", h.Service)} {
		require.True(t, c.Expect(api.OK).Safe)
		require.Equal(t, []string{"announce", "flush"}, recorded())
	}
	h.RestartAgent()
	h.Offline(h.Addr(), "--stop")
	require.Equal(t, []string{"announce", "flush", "tidy"}, recorded())

	awaitExit(w, p.Process)
	p.Start()
	h.AwaitState(api.Online)
	require.Equal(t, []string{"announce", "flush", "tidy", "unmark"}, recorded())
}

func TestFailedTasksAreInTheResult(t *testing.T) {
	h, _ := withPhases(newWorld(t), `
  {name: call, timeout: 1m, tasks: [{name: missing, url: "http://$ADDR/nowhere?key=hunter2"}]},
  {name: nap, timeout: 200ms, tasks: [{name: endless, command: [sleep, "600"]}]}`)
	h.Provider(harness.GoProvider())
	r := h.Offline(h.Addr())
	require.Contains(t, phase(t, only(t, r), "call").Failures[0], "status 404")
	require.Equal(t, "timed out", phase(t, only(t, r), "nap").Outcome)
	require.NotContains(t, r.Stdout+r.Stderr+h.Agent.Log(), "hunter2")
	require.Contains(t, h.Run("offline", h.Addr()).Stdout, `task "endless" timed out`)
}

func TestAPhaseThatDoesNotRecoverPreventsTheStop(t *testing.T) {
	h, _ := withPhases(newWorld(t), `{name: handover, depends_on: [drain], recover: false, timeout: 1m, tasks: [{name: lease, command: ["false"]}]}`)
	p := h.Provider(harness.GoProvider())
	for range 2 {
		r := h.Expect(api.Failed, "offline", h.Addr(), "--stop")
		require.False(t, r.Safe)
		require.Contains(t, r.Error, `"lease"`)
	}
	require.False(t, p.Exited())
	h.Online(h.Addr())
	require.True(t, listed(h))
}

func TestACycleIsAConfigError(t *testing.T) {
	h := newWorld(t).NewHost()
	h.Configure(defaults("phases: [{name: flush, depends_on: [drain]}, {name: mark, depends_on: [flush]}]"))
	r := h.Run("agent", "--config", h.ConfigFile())
	require.Equal(t, api.BadUsage, r.Exit)
	require.Contains(t, r.Stderr, "mark -> flush -> drain -> mark")
}
