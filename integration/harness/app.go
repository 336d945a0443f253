package harness

import (
	"net/http"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/bowout/bowout/integration/servers"
	"github.com/bowout/bowout/internal/child"
	"github.com/bowout/bowout/internal/ledger"
)

// The ordinary load: Rate requests a second, each of which takes Work.
const (
	Rate = 50
	Work = 20 * time.Millisecond
)

// App is a provider or a consumer in any language. It keeps to the rules of
// package ledger.
type App struct {
	Argv []string
	// Env adds to the environment, which also has BOWOUT_SOCKET.
	Env []string
	// Ready, if set, is text that it prints once it has started.
	Ready string
	// JVM makes it take its turn to start: several at once only starve each other.
	JVM bool
}

// Program says how to start an application at a place.
type Program func(t testing.TB, at Place) App

var jvmStarts = make(chan struct{}, 2)

// Process is an application on a host. Kill, Signal, Wait and Log are those of
// its latest process.
type Process struct {
	*child.Process
	*Host
	app  App
	door bool
}

// Provider starts a provider, and waits until its port accepts.
func (h *Host) Provider(program Program) *Process {
	h.World.T.Helper()
	return h.start(program, false)
}

// Consumer starts a consumer, and waits until its front door is ready.
func (h *Host) Consumer(program Program) *Process {
	h.World.T.Helper()
	return h.start(program, true)
}

func (h *Host) start(program Program, door bool) *Process {
	h.World.T.Helper()
	p := &Process{Host: h, app: program(h.World.T, h.Place), door: door}
	p.Start()
	return p
}

// Start starts a new process at the same address, once the last one has exited.
func (p *Process) Start() {
	p.World.T.Helper()
	if p.app.JVM {
		jvmStarts <- struct{}{}
		defer func() { <-jvmStarts }()
	}
	cmd := exec.Command(p.app.Argv[0], p.app.Argv[1:]...)
	cmd.Dir = p.Dir
	cmd.Env = append(append(os.Environ(), "BOWOUT_SOCKET="+p.Socket), p.app.Env...)
	p.Process = p.World.Start(p.Addr(), cmd)
	p.World.Until(p.Addr()+" has started", func() bool {
		require.False(p.World.T, p.Exited(), "%s exited", p.app.Argv[0])
		return strings.Contains(p.Log(), p.app.Ready) && p.listening()
	})
}

var probes = &http.Client{Timeout: 5 * time.Second, Transport: &http.Transport{DisableKeepAlives: true}}

func (p *Process) listening() bool {
	if !p.door {
		return accepts("tcp", p.Addr())
	}
	resp, err := probes.Get("http://" + p.Addr() + "/ready")
	if err != nil {
		return false
	}
	resp.Body.Close()
	return resp.StatusCode == http.StatusOK
}

// Restart sends SIGKILL, and starts a new process.
func (p *Process) Restart() {
	p.World.T.Helper()
	p.Kill()
	p.Start()
}

// Call returns a call through this consumer, on which a provider works that long.
func (p *Process) Call(work time.Duration) ledger.Call { return ledger.Door(p.Addr(), work) }

// Reach calls through this consumer until each provider has answered. Those
// calls count for nothing.
func (p *Process) Reach(providers ...*Process) {
	p.World.T.Helper()
	load := p.World.Load(Rate/2, p.Call(0))
	defer load.Stop()
	p.World.Traffic(load, providers...)
}

// Load waits until this consumer reaches the providers, then starts the ordinary load.
func (p *Process) Load(providers ...*Process) *ledger.Load {
	p.World.T.Helper()
	p.Reach(providers...)
	load := p.World.Load(Rate, p.Call(Work))
	p.World.Traffic(load, providers...)
	return load
}

// Load starts any load, and ends it with the test.
func (w *World) Load(rate int, call ledger.Call) *ledger.Load {
	load := w.Ledger.Start(rate, call)
	w.T.Cleanup(func() { load.Stop() })
	return load
}

// GoProvider is integration/cmd/provider, with any further flags.
func GoProvider(flags ...string) Program { return GoProgram("integration/cmd/provider", flags...) }

// Poller is a stock consumer that looks the service up once a period.
func Poller(period time.Duration, flags ...string) Program {
	return GoProgram("integration/cmd/consumer", append([]string{"-period", period.String()}, flags...)...)
}

// Subscriber is a Poller that also takes notices, through the Go SDK.
func Subscriber(period time.Duration, flags ...string) Program {
	return Poller(period, append([]string{"-subscribe"}, flags...)...)
}

// GoProgram builds the program in dir. The program takes -registry, -name and
// -listen, and prints "started" when it has.
func GoProgram(dir string, flags ...string) Program {
	return func(t testing.TB, at Place) App {
		t.Helper()
		argv := []string{servers.GoBinary(t, dir), "-registry", at.Registry, "-name", at.Name, "-listen", at.Addr()}
		return App{Argv: append(argv, flags...), Ready: "started"}
	}
}
