package lifecycle

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/bowout/bowout/agent/api"
	"github.com/bowout/bowout/integration/harness"
	"github.com/bowout/bowout/integration/stock"
	"github.com/bowout/bowout/providers"
)

func nginx(t testing.TB, at harness.Place) harness.App {
	var paths string
	for _, kind := range []string{"client_body", "proxy", "fastcgi", "uwsgi", "scgi"} {
		paths += kind + "_temp_path temp; "
	}
	config := write(t, filepath.Join(at.Dir, "nginx.conf"), fmt.Sprintf(`daemon off; worker_processes 2; pid nginx.pid; error_log stderr;
events {}
http { access_log off; %s server { listen %s reuseport; return 200; } }
`, paths, at.Addr()))
	return harness.App{Argv: []string{"nginx", "-e", "stderr", "-p", at.Dir, "-c", config}}
}

func gunicorn(t testing.TB, at harness.Place) harness.App {
	write(t, filepath.Join(at.Dir, "orders.py"), "def app(environ, start):\n    start('200 OK', [])\n    return []\n")
	return harness.App{Argv: []string{"gunicorn", "--workers", "2", "--bind", at.Addr(), "orders:app"}}
}

func TestOnlyARealRestartBringsAPreforkServerBack(t *testing.T) {
	t.Parallel()
	for name, program := range map[string]harness.Program{"nginx": nginx, "gunicorn": gunicorn} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			h := w.Host(defaults(quick))
			register(h)
			p := h.Provider(program)
			var workers []int
			awaitNewWorkers := func() {
				old := workers
				w.Until("it has two new workers", func() bool {
					workers = childrenOf(t, p.PID())
					return len(workers) == 2 && !slices.ContainsFunc(workers, func(pid int) bool { return slices.Contains(old, pid) })
				})
			}
			awaitNewWorkers()
			require.ElementsMatch(t, append([]int{p.PID()}, workers...), only(t, h.Offline(h.Addr())).PIDs)

			p.Signal(syscall.SIGHUP)
			awaitNewWorkers()
			throughout(t, "a reload leaves it out", func() bool { return !listed(h) })
			for _, pid := range workers {
				require.NoError(t, syscall.Kill(pid, syscall.SIGKILL))
			}
			awaitNewWorkers()
			throughout(t, "recycled workers leave it out", func() bool { return !listed(h) })
			h.AwaitState(api.Drained)

			stopped := only(t, h.Offline(h.Addr(), "--stop"))
			require.NotContains(t, strings.Join(stopped.Notes, "\n"), "SIGKILL")
			require.True(t, providers.Refuses(t.Context(), h.Addr()))
			require.Zero(t, awaitExit(w, p.Process))
			p.Start()
			w.Until("it is back", func() bool { return listed(h) })
		})
	}
}

func TestWorkersThatOutliveTheirMasterAreNotANewProvider(t *testing.T) {
	w := newWorld(t)
	h := w.Host(defaults(quick))
	register(h)
	p := h.Provider(nginx)
	group := p.PID()
	t.Cleanup(func() { _ = syscall.Kill(-group, syscall.SIGKILL) })
	w.Until("it has workers", func() bool { return len(childrenOf(t, group)) == 2 })
	h.Offline(h.Addr())

	p.Signal(syscall.SIGKILL)
	awaitExit(w, p.Process)
	throughout(t, "it stays out", func() bool { return !listed(h) })
	h.Offline(h.Addr(), "--stop")
	require.True(t, providers.Refuses(t.Context(), h.Addr()))
}

func TestAnEntryThatASidecarKeepsAliveOutlastsARestart(t *testing.T) {
	w := newWorld(t)
	h := w.Host(defaults(quick))
	deregister, err := stock.Register(context.Background(), h.Registry, "", h.Service, h.Addr())
	require.NoError(t, err)
	t.Cleanup(func() { _ = deregister(context.Background()) })
	p := h.Provider(nginx)

	h.Offline(h.Addr(), "--stop")
	awaitExit(w, p.Process)
	throughout(t, "it is out while nothing runs", func() bool { return !listed(h) })
	p.Start()
	w.Until("it is back", func() bool { return listed(h) })
}
