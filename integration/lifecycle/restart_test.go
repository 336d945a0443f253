package lifecycle

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/bowout/bowout/agent/api"
	"github.com/bowout/bowout/integration/harness"
	"github.com/bowout/bowout/integration/stock"
)

// roll is `bowout restart` on three hosts at once, with SIGKILL as its command.
type roll struct {
	w         *harness.World
	providers []*harness.Process
	commands  []*harness.Command
	restarted []*harness.Process
	// fewest is how few live providers consumers were offered at any time.
	fewest int
}

func newRoll(w *harness.World, config string, flags ...string) *roll {
	r := &roll{w: w, fewest: 3}
	for range 3 {
		r.providers = append(r.providers, w.Host(config).Provider(harness.GoProvider(flags...)))
	}
	return r
}

// begin starts the commands, each of which runs a script in its host's directory first.
func (r *roll) begin(script string) {
	for _, p := range r.providers {
		line := fmt.Sprintf("cd %s; %s; kill -KILL %d", p.Dir, script, p.PID())
		r.commands = append(r.commands, p.Begin("restart", p.Addr(), "--timeout", "3m", "--", "sh", "-c", line))
	}
}

// tend plays the service manager, and counts the providers.
func (r *roll) tend() {
	offered, err := stock.Lookup(r.w.T.Context(), r.w.Registries[0], "", r.w.Service)
	require.NoError(r.w.T, err)
	live := 0
	for _, p := range r.providers {
		if p.Exited() {
			p.Start()
			r.restarted = append(r.restarted, p)
		} else if slices.Contains(offered, p.Addr()) {
			live++
		}
	}
	r.fewest = min(r.fewest, live)
}

func (r *roll) tendUntil(what string, condition func() bool) {
	for end := time.Now().Add(harness.Patience); !condition(); time.Sleep(20 * time.Millisecond) {
		require.True(r.w.T, time.Now().Before(end), "gave up waiting until %s", what)
		r.tend()
	}
}

// finish requires that each provider is restarted once, and one at a time.
func (r *roll) finish() {
	r.tendUntil("the roll ends", func() bool {
		return !slices.ContainsFunc(r.commands, func(c *harness.Command) bool { return !c.Exited() })
	})
	for _, c := range r.commands {
		c.Expect(api.OK)
	}
	require.Len(r.w.T, r.restarted, 3)
	require.Equal(r.w.T, 2, r.fewest)
}

func TestRestartOnEveryHostAtOnceLosesNothing(t *testing.T) {
	w := newWorld(t)
	r := newRoll(w, defaults("consumer_cache: 2s, max_request: 1s, min_online: 2"))
	providers, consumer := r.providers, w.NewHost().Consumer(harness.Poller(harness.Period))
	load := consumer.Load(providers...)
	r.begin("true")
	r.finish()
	w.Traffic(load, providers...)
	t.Log("with bowout:", w.NoneLost(load))

	control := consumer.Load(providers...)
	for _, p := range providers {
		p.Kill()
	}
	for _, p := range providers {
		p.Start()
	}
	w.Traffic(control, providers...)
	tally := control.Stop()
	require.Positive(t, tally.Lost)
	t.Log("without:", tally)
}

func TestAVersionThatIsNeverReadyHaltsTheRoll(t *testing.T) {
	w := newWorld(t)
	config := defaults("consumers_acknowledge: true, min_online: 2") + "providers: [{name: orders, port: $PORT, ready_url: 'http://$ADDR/ready'}]\n"
	r := newRoll(w, config, "-broken-while", "broken")
	load := w.Host("").Consumer(harness.Subscriber(harness.Period)).Load(r.providers...)
	for _, p := range r.providers {
		p.AwaitSubscribers(1)
	}

	mended := filepath.Join(t.TempDir(), "mended")
	r.begin("[ -e " + mended + " ] || touch broken")
	r.tendUntil("one host has the bad version", func() bool { return len(r.restarted) > 0 })
	bad := r.restarted[0]
	rest := slices.DeleteFunc(slices.Clone(r.providers), func(p *harness.Process) bool { return p == bad })
	w.Until("the bad version is kept out", func() bool { return !listed(bad.Host) })
	throughout(t, "the roll stands still", func() bool {
		r.tend()
		return len(r.restarted) == 1
	})
	w.Traffic(load, rest...)
	bad.AwaitState(api.Starting)

	write(t, mended, "")
	require.NoError(t, os.Remove(filepath.Join(bad.Dir, "broken")))
	r.finish()
	w.NoneLost(load)
}

func TestRestartEndsWhenTheNewVersionIsNotReady(t *testing.T) {
	w := newWorld(t)
	broken := write(t, filepath.Join(t.TempDir(), "broken"), "")
	h := w.Host(defaults(quick) + "providers: [{name: orders, port: $PORT, ready_url: 'http://$ADDR/ready'}]\n")
	p := h.Provider(harness.GoProvider("-broken-while", broken))
	h.Offline("orders")
	command := h.Begin("restart", "orders", "--timeout", "8s", "--", "sh", "-c", fmt.Sprint("kill -KILL ", p.PID()))
	w.Until("the command has run", p.Exited)
	p.Start()
	require.Contains(t, command.Expect(api.Deadline).Error, "ready")
	w.Until("it is kept out", func() bool { return !listed(h) })
}

func TestAFailedCommandLeavesTheProviderOffline(t *testing.T) {
	h := newWorld(t).Host(defaults(quick))
	p := h.Provider(harness.GoProvider())
	h.Expect(api.Failed, "restart", h.Addr(), "--", "false")
	throughout(t, "it stays out, and alive", func() bool { return !listed(h) && !p.Exited() })
	h.Online(h.Addr())
	require.True(t, listed(h))
}
