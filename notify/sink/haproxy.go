package sink

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"
)

// haproxy drains a server, and when it has no session puts it in maintenance. Drain
// alone would still admit sticky sessions; maintenance at once would cut running ones
// where "on-marked-down shutdown-sessions" is set.
type haproxy struct {
	store[overrides]
	socket   runtimeAPI
	backends []string
	patience time.Duration
	resolver resolver

	// pid is the worker that drains and static are about.
	pid    int
	drains map[string]drain
	static map[string]bool // backends whose algorithm takes no new weights
}

// overrides are what we have changed, by "backend/server state" or "backend/server weight".
type overrides map[string]override

type override struct {
	// Was is the operator's value, to be put back.
	Was string `json:"was"`
	// Ours is what we set, and before it the value that a crash may have left instead.
	Ours []string `json:"ours"`
	// Disabled says whether the config file had the server disabled.
	Disabled bool `json:"disabled,omitempty"`
}

type drain struct {
	since time.Time
	total int
}

func newHAProxy(cfg Config) *haproxy {
	h := &haproxy{
		store:  newStore[overrides](cfg, "haproxy"),
		socket: runtimeAPI(cfg.HAProxy.Socket), backends: cfg.HAProxy.Backends, patience: cfg.Timeout,
	}
	h.state = overrides{}
	return h
}

func (h *haproxy) apply(ctx context.Context, v *view) (again time.Duration, err error) {
	if err := h.load(); err != nil || len(v.notices)+len(v.ramps)+len(h.state) == 0 {
		return 0, err
	}
	snap, err := h.look(ctx)
	if err != nil {
		return watchPoll, err
	}
	members := make([]member, len(snap.servers))
	for i, s := range snap.servers {
		_, blocked := h.state[s.name+" state"]
		members[i] = member{group: s.backend, blocked: blocked, usable: h.usable(s)}
		if len(h.backends) == 0 || slices.Contains(h.backends, s.backend) {
			members[i].address = s.address
		}
	}
	plan := v.plan(ctx, &h.resolver, members)

	// Weights go first, so that a returning server starts low; then returns, so that
	// a backend is never without a server in between.
	err = h.warm(ctx, v, snap.servers, members, plan.block)
	for i, s := range snap.servers {
		if !plan.block[i] {
			delete(h.drains, s.name)
			err = errors.Join(err, h.set(ctx, s, "state", h.was(s, "state")))
		}
	}
	if err != nil {
		return watchPoll, errors.Join(err, h.save())
	}
	again = watchPoll
	for i, s := range snap.servers {
		if plan.block[i] && s.state() != stateMaint {
			err = errors.Join(err, h.set(ctx, s, "state", h.nextState(s)))
			again = drainPoll
		}
	}
	return again, errors.Join(err, h.acknowledge(v, snap, plan), h.save())
}

// look takes a snapshot, and forgets the overrides that an operator or a reload has
// since replaced.
func (h *haproxy) look(ctx context.Context) (snapshot, error) {
	snap, err := h.socket.snapshot(ctx)
	if err != nil {
		return snap, err
	}
	for _, name := range h.backends {
		if !slices.ContainsFunc(snap.servers, func(s server) bool { return s.backend == name }) {
			return snap, fmt.Errorf("haproxy.backends: no backend with servers is named %q", name)
		}
	}
	if snap.pid != h.pid {
		h.pid, h.drains, h.static = snap.pid, map[string]drain{}, map[string]bool{}
	}
	standing := map[string]bool{}
	for _, s := range snap.servers {
		for _, what := range []string{"state", "weight"} {
			o := h.state[s.name+" "+what]
			standing[s.name+" "+what] = slices.Contains(o.Ours, s.value(what)) && o.Disabled == s.disabled()
		}
	}
	maps.DeleteFunc(h.state, func(key string, _ override) bool { return !standing[key] })
	return snap, nil
}

func (s server) value(what string) string {
	if what == "weight" {
		return strconv.Itoa(s.weight)
	}
	return s.state()
}

func (s server) disabled() bool { return s.admin&configuredMaint != 0 }

// was returns the server's state or weight as the operator has it.
func (h *haproxy) was(s server, what string) string {
	if o, ours := h.state[s.name+" "+what]; ours {
		return o.Was
	}
	return s.value(what)
}

// usable takes our own maintenance for up, since HAProxy checks nothing during it.
func (h *haproxy) usable(s server) bool {
	return h.was(s, "state") == stateReady && (s.up || s.state() == stateMaint) &&
		s.weight > 0 && s.admin&(inheritedMaint|inheritedDrain|unresolved) == 0
}

// set notes on disk what it is about to change, and forgets it once it is as it was.
func (h *haproxy) set(ctx context.Context, s server, what, value string) error {
	key, was := s.name+" "+what, h.was(s, what)
	if now := s.value(what); now != value {
		if value != was {
			h.state[key] = override{was, []string{now, value}, s.disabled()}
			if err := h.save(); err != nil {
				return err
			}
		}
		if err := h.socket.set(ctx, s.name, what, value); err != nil {
			return err
		}
	}
	if h.state[key] = (override{was, []string{value}, s.disabled()}); value == was {
		delete(h.state, key)
	}
	return nil
}

// nextState ends a drain at zero sessions, or when sticky ones have kept it from
// getting there for too long.
func (h *haproxy) nextState(s server) string {
	if s.state() != stateDrain {
		return stateDrain
	}
	d, begun := h.drains[s.name]
	if !begun {
		d = drain{time.Now(), s.total}
		h.drains[s.name] = d
	}
	if s.sessions == 0 || s.total > d.total && time.Since(d.since) > h.patience {
		return stateMaint
	}
	return stateDrain
}

func (h *haproxy) acknowledge(v *view, snap snapshot, plan plan) error {
	maps.DeleteFunc(plan.ready, func(_ *notice, matches []int) bool {
		return slices.ContainsFunc(matches, func(i int) bool {
			return snap.servers[i].state() != stateMaint || snap.servers[i].sessions > 0
		})
	})
	if len(plan.ready) == 0 {
		return nil
	}
	if old, err := oldWorker(snap.pid); err != nil {
		return err
	} else if old != 0 {
		v.warn("not acknowledging: a worker from before a reload may still send there", fmt.Sprint("pid ", old))
		return nil
	}
	for n, matches := range plan.ready {
		v.ackProxy(n, len(matches), []int{snap.pid})
	}
	return nil
}

// oldWorker returns a process, other than the worker and its master, that runs the
// same config files. The socket no longer reaches it, but its clients do.
func oldWorker(pid int) (int, error) {
	worker, others, err := namesakes(pid)
	if err != nil || !strings.HasPrefix(worker.Comm, "hap") {
		return 0, errors.Join(fmt.Errorf("cannot see haproxy's process %d: the agent must share its pid namespace", pid), err)
	}
	for _, p := range others {
		if p.PID != worker.PPID && slices.Equal(configFiles(p.args), configFiles(worker.args)) {
			return p.PID, nil
		}
	}
	return 0, nil
}

func configFiles(args []string) (files []string) {
	for i, arg := range args {
		if arg == "--" {
			return append(files, args[i+1:]...)
		}
		if i > 0 && args[i-1] == "-f" {
			files = append(files, arg)
		}
	}
	return files
}
