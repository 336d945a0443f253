package agent

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/bowout/bowout/agent/api"
	"github.com/bowout/bowout/agent/journal"
	"github.com/bowout/bowout/agent/phases"
	"github.com/bowout/bowout/providers"
)

// sequences are an outage's runs through the graph of phases.
type sequences struct {
	graph                        *phases.Graph
	leaving, stopping, returning *sequence
	// killing: the stopping sequence ends the process. It sets stopped before it is done.
	killing, stopReported bool
	stopped               providers.Stopped
}

// sequence runs phases beside the outage. The outage does the built-in work: each
// built-in phase is a gate that says when it is reached, and waits to be passed.
// A nil *sequence has not begun.
type sequence struct {
	cancel context.CancelFunc
	// plain: it has no tasks, so every gate is as good as reached.
	plain bool
	gates map[string]*gate
	done  chan struct{}
	err   error
}

type gate struct {
	reached, passed chan struct{}
	pass            func()
}

func closed(ch <-chan struct{}) bool {
	select {
	case <-ch:
		return true
	default:
		return false
	}
}

func (s *sequence) reached(phase string) bool {
	return s != nil && (s.plain || closed(s.gates[phase].reached))
}

func (s *sequence) pass(phase string) {
	if s != nil {
		s.gates[phase].pass()
	}
}

// finished waits for a plain sequence whose gates are all passed, which takes no time.
func (s *sequence) finished() bool {
	if s == nil {
		return false
	}
	wait := s.plain && len(s.gates) > 0
	for _, g := range s.gates {
		wait = wait && closed(g.passed)
	}
	if wait {
		<-s.done
	}
	return closed(s.done)
}

func (s *sequence) running() bool { return s != nil && !s.finished() }

func (s *sequence) succeeded() bool { return s.finished() && s.err == nil }

func (s *sequence) failure() error {
	if !s.finished() || s.err == nil {
		return nil
	}
	return api.Errorf(api.Failed, "%v", s.err)
}

func (s *sequence) stop() {
	if s != nil {
		s.cancel()
		<-s.done
	}
}

func (o *outage) hasTasks(s phases.Sequence) bool {
	return slices.ContainsFunc(o.graph.Plan(s), func(step api.Step) bool { return len(step.Tasks) > 0 })
}

func (o *outage) startSequence(ctx context.Context, which phases.Sequence, actions map[string]func(context.Context) error, gates ...string) *sequence {
	ctx, cancel := context.WithCancel(ctx)
	s := &sequence{cancel: cancel, plain: !o.hasTasks(which), gates: map[string]*gate{}, done: make(chan struct{})}
	for _, phase := range gates {
		g := &gate{reached: make(chan struct{}), passed: make(chan struct{})}
		g.pass = sync.OnceFunc(func() { close(g.passed) })
		s.gates[phase] = g
		actions[phase] = func(ctx context.Context) error {
			if close(g.reached); !s.plain {
				o.poke()
			}
			select {
			case <-g.passed:
				return nil
			case <-ctx.Done():
				return ctx.Err()
			}
		}
	}
	run := phases.Run{Actions: actions, Env: taskEnv(o.rec.Provider, o.rec.Reason), Report: o.report}
	if which != phases.Return {
		run.Done = slices.Clone(o.rec.Done)
	}
	o.a.wg.Go(func() {
		defer o.poke()
		defer close(s.done)
		s.err = o.graph.Run(ctx, which, run)
	})
	return s
}

func taskEnv(p journal.Provider, reason string) []string {
	var ids []string
	for _, pid := range pids(p.Processes) {
		ids = append(ids, strconv.Itoa(pid))
	}
	// No environment can hold a NUL.
	text := func(s string) string { return strings.ReplaceAll(s, "\x00", "") }
	return []string{
		"BOWOUT_PROVIDER=" + text(p.Name), "BOWOUT_PROVIDER_ADDRESSES=" + text(strings.Join(p.Addresses, " ")),
		"BOWOUT_PROVIDER_PIDS=" + strings.Join(ids, " "), "BOWOUT_REASON=" + text(reason),
	}
}

// report puts a phase on the timeline. A guard that has ended there ran before the sequence.
func (o *outage) report(phase api.Phase) {
	o.mu.Lock()
	defer o.mu.Unlock()
	i := slices.IndexFunc(o.timeline, func(p api.Phase) bool { return p.Name == phase.Name })
	if i < 0 {
		o.timeline = append(o.timeline, phase)
	} else if phase.Name != phases.Guard || o.timeline[i].Outcome == "running" {
		o.timeline[i] = phase
	}
}

func (o *outage) restartSequences() {
	o.leaving.stop()
	o.stopping.stop()
	o.leaving, o.stopping, o.advised, o.notes = nil, nil, false, nil
	o.mu.Lock()
	defer o.mu.Unlock()
	o.timeline = nil
}

// advance starts the offline sequence, and records which tasks have run.
func (o *outage) advance(ctx context.Context) {
	if o.leaving == nil {
		o.leaving = o.startSequence(ctx, phases.Offline, map[string]func(context.Context) error{}, phases.Mark, phases.Notify, phases.Drain)
	}
	if !o.leaving.plain || o.stopping != nil && !o.stopping.plain {
		for _, phase := range o.snapshot().view.Phases {
			ran := phase.Outcome == "done" || phase.Outcome != "running" && o.recovers(phase.Name)
			if ran && !slices.Contains(o.rec.Done, phase.Name) {
				o.rec.Done, o.dirty = append(o.rec.Done, phase.Name), true
			}
		}
	}
	if err := o.leaving.failure(); err != nil && !o.readOnly && !o.committed {
		o.abort(err)
	}
}

func (o *outage) recovers(phase string) bool {
	return !slices.ContainsFunc(o.cfg.Phases, func(s phases.Spec) bool { return s.Name == phase && s.Recover != nil && !*s.Recover })
}

func (o *outage) phaseBlockers() (blockers []api.Blocker) {
	if err := o.leaving.failure(); err != nil {
		return []api.Blocker{{Kind: "phase", Detail: err.Error(), Fix: "mend the task and run offline again, or run online"}}
	}
	if o.leaving == nil || o.leaving.plain {
		return nil
	}
	for _, phase := range o.snapshot().view.Phases {
		if phase.Outcome == "running" && o.leaving.gates[phase.Name] == nil {
			blockers = append(blockers, api.Blocker{Kind: "phase", Detail: "phase " + phase.Name + " is running"})
		}
	}
	return blockers
}

// startStopping runs the phases after the verdict. For a restart, the caller's
// command takes the place of the built-in ones.
func (o *outage) startStopping(ctx context.Context, kill bool) {
	actions := map[string]func(context.Context) error{}
	if kill && !o.rec.Exited {
		o.inspect(ctx)
		processes := o.rec.Processes
		if overlap(o.here.Processes, processes) {
			processes = add(slices.Clone(processes), filter(o.here.Processes, func(p providers.Process) bool { return belongs(p, o.rec.Processes) })...)
		}
		// The entries themselves go when the process has: go-zero would put them back.
		if qos, ok := o.qos(); ok && o.rec.QoS {
			actions[phases.Deregister] = func(ctx context.Context) error {
				ctx, cancel := context.WithTimeout(ctx, callTimeout)
				defer cancel()
				if err := qos.ReadOnly(ctx); err != nil {
					o.a.log.Warn("Dubbo's read-only command failed, which the verdict did not count on", "error", err)
				}
				return nil
			}
		}
		timeout := o.cfg.StopTimeout
		actions[phases.Stop] = func(ctx context.Context) error {
			if len(processes) == 0 {
				return errors.New("its process is not known")
			}
			var err error
			o.stopped, err = providers.Stop(ctx, processes, timeout)
			return err
		}
	}
	o.stopped, o.killing, o.stopReported = providers.Stopped{}, kill, false
	o.stopping = o.startSequence(ctx, phases.Stopping, actions)
}

func killedNote(timeout time.Duration) string {
	return "it had not exited after stop_timeout (" + timeout.String() + "), so it was killed with SIGKILL"
}
