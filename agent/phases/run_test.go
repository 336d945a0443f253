package phases

import (
	"context"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bowout/bowout/agent/api"
)

type actions = map[string]func(context.Context) error

// run runs the Offline sequence, and returns the last report of each phase.
func run(t *testing.T, r Run, specs ...Spec) (map[string]api.Phase, error) {
	t.Helper()
	reports := map[string]api.Phase{}
	r.Report = func(p api.Phase) { reports[p.Name] = p }
	return reports, graph(t, specs...).Run(t.Context(), Offline, r)
}

func TestTasksAndPhasesRunSideBySide(t *testing.T) {
	var arrived sync.WaitGroup
	arrived.Add(4)
	meet := func(context.Context) error {
		arrived.Done()
		arrived.Wait()
		return nil
	}
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		assert.Equal(t, "/"+r.Method, r.URL.Path)
		_ = meet(r.Context())
	}))
	defer server.Close()
	reports, err := run(t, Run{Actions: actions{Mark: meet, Notify: meet}},
		Spec{Name: "calls", Timeout: time.Minute, Tasks: []Task{{URL: server.URL + "/POST"}, {URL: server.URL + "/PUT", Method: "put"}}})
	require.NoError(t, err)
	assert.Len(t, reports, 5)
	assert.Equal(t, "done", reports["calls"].Outcome)
}

func TestTasksRunBeforeTheActionAndOnlyOnce(t *testing.T) {
	file := filepath.Join(t.TempDir(), "log")
	var seen []string
	r := Run{Env: []string{"LOG=" + file}, Actions: actions{Drain: func(context.Context) error {
		text, err := os.ReadFile(file)
		seen = append(seen, string(text))
		return err
	}}}
	record := sh(`echo $BOWOUT_PHASE >>"$LOG"`)
	specs := []Spec{
		{Name: "first", Timeout: time.Minute, Tasks: record},
		{Name: "off", DependsOn: []string{"first"}, Tasks: record, Enabled: new(false)},
		{Name: Drain, DependsOn: []string{"off"}, Timeout: time.Minute, Tasks: record},
	}
	for _, r.Done = range [][]string{nil, {"first", Drain}} {
		_, err := run(t, r, specs...)
		require.NoError(t, err)
	}
	assert.Equal(t, []string{"first\ndrain\n", "first\ndrain\n"}, seen)
}

func TestFailuresAreReportedAndTheTimeoutSparesActions(t *testing.T) {
	slow := func(ctx context.Context) error {
		time.Sleep(100 * time.Millisecond)
		return ctx.Err()
	}
	reports, err := run(t, Run{Actions: actions{Drain: slow}},
		Spec{Name: "broken", Timeout: time.Minute, Tasks: append(sh("echo disk full; exit 2"), sh("true")...)},
		Spec{Name: Drain, DependsOn: []string{"broken"}, Timeout: 50 * time.Millisecond, Tasks: []Task{{Name: "nap", Command: []string{"sleep", "60"}}}})
	require.NoError(t, err)
	assert.Equal(t, "failed", reports["broken"].Outcome)
	assert.Equal(t, []string{`task "sh" failed: sh: exit status 2: disk full`}, reports["broken"].Failures)
	assert.Equal(t, "timed out", reports[Drain].Outcome)
	assert.Equal(t, []string{`task "nap" timed out after 50ms`}, reports[Drain].Failures)
	assert.GreaterOrEqual(t, reports[Drain].ElapsedMS, int64(150))
}

func TestAPhaseThatDoesNotRecoverEndsTheSequence(t *testing.T) {
	endless := func(ctx context.Context) error {
		<-ctx.Done()
		return ctx.Err()
	}
	reports, err := run(t, Run{Actions: actions{Notify: endless}},
		Spec{Name: Mark, Recover: new(false), Timeout: time.Minute, Tasks: []Task{{Name: "handover", Command: []string{"false"}}}})
	assert.ErrorContains(t, err, `task "handover" failed`)
	assert.Equal(t, "failed", reports[Mark].Outcome)
	assert.NotContains(t, reports, Drain)
}

func TestAnActionsErrorKeepsItsCode(t *testing.T) {
	refuse := func(context.Context) error { return api.Errorf(api.Refused, "no") }
	reports, err := run(t, Run{Actions: actions{Guard: refuse}}, Spec{Name: "announce", Tasks: sh("true")})
	assert.Equal(t, api.Refused, api.CodeOf(err))
	assert.Len(t, reports, 1)
	assert.Equal(t, "failed", reports[Guard].Outcome)
}
