package lifecycle

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/bowout/bowout/agent/api"
	"github.com/bowout/bowout/integration/harness"
	"github.com/bowout/bowout/integration/servers"
	"github.com/bowout/bowout/internal/child"
	"github.com/bowout/bowout/providers"
)

// busyWorker is a worker with one job running and two queued. They last until finish is called.
type busyWorker struct {
	*child.Process
	finish func()
}

func startJobs(h *harness.Host, flags ...string) busyWorker {
	w, gate := h.World, filepath.Join(h.Dir, "gate")
	cmd := exec.Command(servers.GoBinary(w.T, workerDir), append([]string{"-name", h.Name, "-jobs", gate}, flags...)...)
	cmd.Env = append(os.Environ(), "BOWOUT_SOCKET="+h.Socket)
	p := w.Start("worker", cmd)
	awaitLog(w, p, "started")
	p.Signal(syscall.SIGUSR1)
	awaitLog(w, p, "job began")
	return busyWorker{p, func() { write(w.T, gate, "") }}
}

// outlast holds the running job far beyond max_request, and kills the worker on the verdict.
func (b busyWorker) outlast(t *testing.T, h *harness.Host, target string, meanwhile func()) api.Provider {
	t.Helper()
	command := h.Begin("offline", target, "--timeout", "3m")
	h.World.Until("it drains", func() bool {
		require.False(t, command.Exited(), "offline ended while a job was running")
		r := h.Begin("status", target).Reply()
		return len(r.Providers) == 1 && r.Providers[0].State == api.Draining
	})
	throughout(t, "offline waits for the job", func() bool { return !command.Exited() })
	meanwhile()
	b.finish()
	r := command.Expect(api.OK)
	b.Kill()
	require.True(t, r.Safe)
	return only(t, r)
}

func TestJobsOutlastMaxRequest(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		mode             string
		serves           bool
		done, handedBack int
	}{{"wait_all", false, 3, 0}, {"wait_all", true, 3, 0}, {"wait_running", false, 1, 2}, {"wait_running", true, 1, 2}} {
		t.Run(fmt.Sprintf("%s, serves %v", c.mode, c.serves), func(t *testing.T) {
			w := newWorld(t)
			h := w.Host(defaults(quick) + fmt.Sprintf("providers: [{name: %s, jobs: {mode: %s, timeout: 3m}}]\n", w.Name, c.mode))
			var flags []string
			if c.serves {
				flags = []string{"-registry", h.Registry, "-listen", h.Addr()}
			}
			worker := startJobs(h, flags...)
			drained := worker.outlast(t, h, w.Name, func() {
				worker.Signal(syscall.SIGUSR1)
				awaitLog(w, worker.Process, "job refused")
			})
			require.Equal(t, "counted", drained.Evidence.RunningCalls)
			require.Equal(t, c.done, strings.Count(worker.Log(), "job done"))
			require.Equal(t, c.handedBack, strings.Count(worker.Log(), "job handed back"))
			if c.handedBack > 0 {
				require.Regexp(t, `\b2\b.*handed back|handed back.*\b2\b`, strings.Join(drained.Notes, "\n"))
			}
		})
	}
}

func TestJobsOfAProviderWithoutTheSDK(t *testing.T) {
	w := newWorld(t)
	h := w.NewHost()
	pidFile := filepath.Join(h.Dir, "pid")
	h.Configure(defaults(quick) + `
providers:
  - name: reports
    pid_file: ` + pidFile + `
    jobs:
      mode: wait_all
      running: {url: "http://$ADDR/metrics", metric: 'jobs{state="running"}'}
      queued: {url: "http://$ADDR/metrics", metric: 'jobs{state="queued"}'}
      pause_url: http://$ADDR/intake/paused
      resume_url: http://$ADDR/intake/resumed
`)
	h.StartAgent()
	worker := startJobs(h, "-figures", h.Addr())
	write(t, pidFile, strconv.Itoa(worker.PID()))

	h.Expect(api.OK, "offline", "reports", "--no-wait")
	awaitLog(w, worker.Process, "intake paused")
	h.Online("reports")
	awaitLog(w, worker.Process, "intake resumed")

	worker.outlast(t, h, "reports", func() {})
	require.Equal(t, 3, strings.Count(worker.Log(), "job done"))
}

func TestAJobPastItsTimeoutIsNeverSafe(t *testing.T) {
	w := newWorld(t)
	h := w.Host(defaults(quick) + fmt.Sprintf("providers: [{name: %s, jobs: {mode: wait_running, timeout: 1s}}]\n", w.Name))
	worker := startJobs(h)
	r := h.Expect(api.Deadline, "offline", w.Name, "--stop", "--force")
	require.Contains(t, r.Error, "job")
	require.False(t, r.Safe || worker.Exited())
}

func TestAProviderThatAsksForItselfDoesNotWaitForItself(t *testing.T) {
	t.Parallel()
	// Neither max_request nor stop_timeout can pass within the test's patience.
	config := defaults("consumer_cache: 2s, max_request: 1h, stop_timeout: 1h")
	exitsFromItsHook := func(t *testing.T, p *harness.Process) {
		require.Zero(t, awaitExit(p.World, p.Process))
		require.Contains(t, p.Log(), "offline in the hook")
	}
	for name, trigger := range map[string]func(*testing.T, *harness.Process){
		"from a handler": func(t *testing.T, p *harness.Process) {
			ctx, cancel := context.WithTimeout(t.Context(), harness.Patience)
			defer cancel()
			require.NoError(t, providers.Probe(ctx, http.MethodPost, "http://"+p.Addr()+"/offline"))
			p.Kill()
		},
		"from its shutdown hook": func(t *testing.T, p *harness.Process) {
			p.Signal(syscall.SIGTERM)
			exitsFromItsHook(t, p)
		},
		"from its hook, during a stop": func(t *testing.T, p *harness.Process) {
			p.Offline(p.Addr(), "--stop")
			exitsFromItsHook(t, p)
		},
		"from its hook, under run": func(t *testing.T, p *harness.Process) {
			p.Signal(syscall.SIGTERM)
			exitsFromItsHook(t, p)
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			h, program := w.NewHost(), harness.GoProgram(workerDir)
			h.Configure(config)
			if strings.HasSuffix(name, "under run") {
				program = underRun(h, program)
			} else {
				h.StartAgent()
			}
			p, other := h.Provider(program), w.NewHost().Provider(harness.GoProvider())
			load := w.NewHost().Consumer(harness.Poller(harness.Period)).Load(p, other)
			trigger(t, p)
			w.Traffic(load, other)
			w.NoneLost(load)
		})
	}
}
