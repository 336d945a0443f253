package phases

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/bowout/bowout/agent/api"
)

// The values of api.Phase.Outcome.
const (
	outcomeRunning  = "running"
	outcomeDone     = "done"
	outcomeFailed   = "failed"
	outcomeTimedOut = "timed out"
)

// Run is what one run of a sequence needs.
type Run struct {
	// Actions are the work of the built-in phases. A missing one does nothing.
	Actions map[string]func(context.Context) error
	// Done names the phases that finished before the agent restarted. Their tasks
	// are not run again, but their actions are.
	Done []string
	// Env is added to the environment of commands, and so is BOWOUT_PHASE.
	Env []string
	// Report, if not nil, is called at the start and the end of each phase, one
	// call at a time. A user's phase that has nothing to do is not reported.
	Report func(api.Phase)
}

// Run runs a sequence, with phases side by side wherever the graph allows.
//
// An action's error, or a task's in a phase that does not recover, cancels the
// other phases and is returned once they have ended. An action's is not wrapped.
func (g *Graph) Run(ctx context.Context, s Sequence, r Run) error {
	var reporting sync.Mutex
	report := func(status api.Phase) {
		reporting.Lock()
		defer reporting.Unlock()
		if r.Report != nil {
			r.Report(status)
		}
	}
	phases := g.phases(s)
	finished := map[string]chan struct{}{}
	for _, p := range phases {
		finished[p.name] = make(chan struct{})
	}
	group, ctx := errgroup.WithContext(ctx)
	for _, p := range phases {
		group.Go(func() error {
			for _, name := range p.needs {
				if needed, ok := finished[name]; ok {
					select {
					case <-needed:
					case <-ctx.Done():
					}
				}
			}
			if ctx.Err() != nil {
				return context.Cause(ctx)
			}
			if err := p.run(ctx, r, report); err != nil {
				return err
			}
			close(finished[p.name])
			return nil
		})
	}
	return group.Wait()
}

func (p *phase) run(ctx context.Context, r Run, report func(api.Phase)) (err error) {
	hasTasks := len(p.tasks) > 0 && !slices.Contains(r.Done, p.name)
	if !hasTasks && !p.builtin {
		return nil
	}
	status := api.Phase{Name: p.name, Started: time.Now(), Outcome: outcomeRunning}
	report(status)
	status.Outcome = outcomeDone
	defer func() {
		if err != nil && status.Outcome == outcomeDone {
			status.Outcome = outcomeFailed
		}
		status.ElapsedMS = time.Since(status.Started).Milliseconds()
		report(status)
	}()

	if hasTasks {
		status.Outcome, status.Failures = p.runTasks(ctx, append(slices.Clone(r.Env), "BOWOUT_PHASE="+p.name))
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if len(status.Failures) > 0 && !p.recover {
			return fmt.Errorf("phase %q has recover: false, and %s", p.name, strings.Join(status.Failures, "; "))
		}
	}
	if action := r.Actions[p.name]; action != nil && p.builtin {
		return action(ctx)
	}
	return nil
}

// runTasks runs all of p's tasks at once. One that fails does not stop the others.
func (p *phase) runTasks(ctx context.Context, env []string) (outcome string, failures []string) {
	limited, cancel := context.WithTimeoutCause(ctx, p.timeout, errTimeout)
	defer cancel()
	errs := make([]error, len(p.tasks))
	var running sync.WaitGroup
	for i, task := range p.tasks {
		running.Go(func() {
			if errs[i] = task.run(limited, env); errs[i] != nil && limited.Err() != nil {
				errs[i] = context.Cause(limited)
			}
		})
	}
	running.Wait()

	outcome = outcomeDone
	for i, err := range errs {
		label := p.tasks[i].label()
		if errors.Is(err, errTimeout) {
			outcome, failures = outcomeTimedOut, append(failures, fmt.Sprintf("task %q timed out after %v", label, p.timeout))
		} else if err != nil {
			failures = append(failures, fmt.Sprintf("task %q failed: %v", label, err))
		}
	}
	if outcome == outcomeDone && len(failures) > 0 {
		outcome = outcomeFailed
	}
	return outcome, failures
}

var errTimeout = errors.New("the phase's timeout has passed")
