// Package chaos runs rolling deploys under load and faults, on every registry,
// and checks what happened against bowout's promises. docs/reliability.md says
// how to run it and what it injects.
package chaos

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/bowout/bowout/agent/api"
	"github.com/bowout/bowout/integration/chaos/record"
	"github.com/bowout/bowout/integration/harness"
	"github.com/bowout/bowout/integration/servers"
	"github.com/bowout/bowout/integration/stock"
	"github.com/bowout/bowout/internal/child"
	"github.com/bowout/bowout/registry"
)

const (
	providers, minOnline      = 3, 2
	consumerCache, maxRequest = 1200 * time.Millisecond, 500 * time.Millisecond
)

// fleet is one service: its providers and one consumer, each on its own host.
type fleet struct {
	*harness.World
	cluster *cluster
	// binary is the bowout under test.
	binary      string
	subscribing bool
	// outside reads and writes the first registry behind the agents' backs.
	outside registry.Registry

	hosts    []*host
	consumer *host

	mu     sync.Mutex
	record record.Fleet
	// served is when each address was last sent a call that it answered.
	served map[string]time.Time
	broken []string
}

// host is an agent with its link to the registries, and one application.
type host struct {
	*harness.Host
	*fleet
	link   harness.Link
	client *api.Client
	app    *child.Process
	// faulting is held by the one fault that may trouble a host at a time.
	faulting sync.Mutex
}

func newFleet(t *testing.T, c *cluster, binary string, subscribing bool) *fleet {
	f := &fleet{
		World: harness.New(t, c.urls...), cluster: c, binary: binary, subscribing: subscribing, served: map[string]time.Time{},
		record: record.Fleet{Providers: providers, MinOnline: minOnline, ConsumerCache: consumerCache, MaxRequest: maxRequest},
	}
	f.outside = f.Open(c.URL())
	for range providers {
		h := f.newHost()
		h.startAgent()
		h.startProvider(f.Name)
		f.hosts = append(f.hosts, h)
	}
	if f.consumer = f.newHost(); subscribing {
		f.consumer.startAgent()
	}
	f.consumer.startConsumer()
	t.Cleanup(func() { f.consumer.app.Kill() })
	for _, h := range f.hosts {
		h.awaitTraffic()
	}
	return f
}

func (f *fleet) newHost() *host {
	h := &host{Host: f.NewHost(), fleet: f}
	h.client = h.Client()
	var registries []string
	for i, url := range f.Registries {
		registries = append(registries, fmt.Sprintf("{name: r%d, url: %q}", i, h.link.Through(f.T, url)))
	}
	h.Configure(fmt.Sprintf("registries: [%s]\ndefaults: {consumer_cache: %s, max_request: %s, min_online: %d, consumers_acknowledge: %t}\n",
		strings.Join(registries, ", "), consumerCache, maxRequest, minOnline, f.subscribing))
	return h
}

// breaks notes a broken promise.
func (f *fleet) breaks(promise, format string, args ...any) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.broken = append(f.broken, fmt.Sprintf("%s: at %s, ", promise, time.Now().Format("15:04:05.000"))+fmt.Sprintf(format, args...))
}

// halted reports whether there is no point in going on.
func (f *fleet) halted() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return len(f.broken) > 0 || f.T.Failed()
}

// await waits until lacking returns "". If it never does, something is stuck.
func (f *fleet) await(lacking func(ctx context.Context) string) bool {
	deadline := time.Now().Add(harness.Patience)
	for pause := 20 * time.Millisecond; !f.halted(); pause = min(2*pause, 250*time.Millisecond) {
		ctx, cancel := context.WithTimeout(f.T.Context(), time.Minute)
		lack := lacking(ctx)
		cancel()
		if lack == "" {
			return true
		}
		if time.Now().After(deadline) {
			f.breaks(record.NothingStuck, "%s", lack)
		}
		time.Sleep(pause)
	}
	return false
}

func (h *host) startAgent() {
	argv := []string{h.binary, "agent", "--config", h.ConfigFile()}
	if os.Geteuid() == 0 { // Otherwise no directory is read-only.
		argv = append([]string{"setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override"}, argv...)
	}
	h.Agent = h.Start("agent "+h.IP, exec.Command(argv[0], argv[1:]...))
	h.await(func(ctx context.Context) string {
		if h.Agent.Exited() {
			h.breaks(record.NothingStuck, "the agent on %s cannot start: %s", h.IP, h.Agent.Log())
		}
		if _, err := h.client.History(ctx, 1); err != nil {
			return fmt.Sprintf("the agent on %s does not answer: %v", h.IP, err)
		}
		return ""
	})
}

// startProvider starts one again if it exits for want of a registry, as a
// service manager would. It returns when the last one was first seen to listen: its
// entry can be in use long before the registry's answer reaches it.
func (h *host) startProvider(name string) (listening time.Time) {
	argv := []string{servers.GoBinary(h.T, "integration/cmd/provider"), "-registry", h.Registry, "-name", name, "-listen", h.Addr()}
	h.app = nil
	h.await(func(context.Context) string {
		if h.app == nil || h.app.Exited() {
			h.app, listening = h.Start(h.Addr(), exec.Command(argv[0], argv[1:]...)), time.Time{}
		}
		log := h.app.Log()
		if listening.IsZero() && strings.Contains(log, "listening") {
			listening = time.Now()
		}
		if !strings.Contains(log, "started") {
			return h.Addr() + " does not start: " + log
		}
		return ""
	})
	return listening
}

func (h *host) startConsumer() {
	cmd := exec.Command(servers.GoBinary(h.T, "integration/chaos/consumer"),
		"-registry", h.Registry, "-service", h.Host.Service, "-ip", h.IP, fmt.Sprint("-subscribe=", h.subscribing))
	cmd.Env = append(os.Environ(), "BOWOUT_SOCKET="+h.Socket)
	var err error
	h.app, err = child.Start(cmd, h.observe)
	require.NoError(h.T, err)
}

// observe takes a line of the consumer's output.
func (f *fleet) observe(line string) bool {
	var call record.Call
	if json.Unmarshal([]byte(line), &call) != nil {
		return false
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.record.Calls = append(f.record.Calls, call); call.Err == "" {
		f.served[call.Address] = call.Sent
	}
	return true
}

// awaitTraffic waits until the provider answers a call sent from now on.
func (h *host) awaitTraffic() bool {
	now := time.Now()
	return h.await(func(context.Context) string {
		h.mu.Lock()
		defer h.mu.Unlock()
		if h.served[h.Addr()].After(now) {
			return ""
		}
		return h.Addr() + " gets no traffic"
	})
}

// awaitOnline waits until the provider is in service in every sense.
func (h *host) awaitOnline() bool {
	return h.await(func(ctx context.Context) string {
		status := h.client.Status(ctx, h.Addr())
		if len(status.Providers) != 1 || status.Providers[0].State != api.Online {
			return fmt.Sprintf("%s is not online: %+v", h.Addr(), status)
		}
		return h.unlisted(ctx, h.Host.Service)
	}) && h.awaitTraffic()
}

// unlisted says so if stock consumers of a service do not see the host's address.
func (h *host) unlisted(ctx context.Context, service string) string {
	addresses, err := stock.Lookup(ctx, h.Registry, "", service)
	if slices.Contains(addresses, h.Addr()) {
		return ""
	}
	return fmt.Sprintf("%s is not listed in %s (%v)", h.Addr(), service, err)
}

// finish stops the applications, waits for the agents to clear up after them, and
// checks the record.
func (f *fleet) finish() (record.Tally, []string) {
	for _, h := range f.hosts {
		h.awaitOnline()
	}
	board := f.Open(f.Registries[len(f.Registries)-1]).(registry.Board)
	unclaimed := func(ctx context.Context) string {
		if claims, err := board.Get(ctx, "offline", f.Service); err != nil || claims.Value != nil {
			return fmt.Sprintf("claims are left: %s (%v)", claims.Value, err)
		}
		return ""
	}
	f.await(unclaimed) // The claim of an agent that lost its id is lifted only from a running provider.
	f.consumer.app.Kill()
	for _, h := range f.hosts {
		if h.app != nil {
			h.app.Signal(syscall.SIGTERM)
		}
	}
	f.await(func(ctx context.Context) string {
		for _, h := range f.hosts {
			if entries, err := f.outside.Find(ctx, registry.NewHosts(h.IP)); err != nil || len(entries) > 0 {
				return fmt.Sprintf("entries are left: %+v (%v)", entries, err)
			}
		}
		if rosters, err := board.List(ctx, "subscribers/"+f.Service); err != nil || len(rosters) > 0 {
			return fmt.Sprintf("rosters are left: %s (%v)", rosters, err)
		}
		return unclaimed(ctx)
	})
	return f.check()
}

// check returns the tally so far, and a line for each broken promise.
func (f *fleet) check() (record.Tally, []string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	tally, broken := f.record.Check()
	return tally, append(broken, f.broken...)
}
