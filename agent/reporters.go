package agent

import (
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/bowout/bowout/agent/api"
	"github.com/bowout/bowout/agent/journal"
	"github.com/bowout/bowout/notify/wire"
	"github.com/bowout/bowout/providers"
	"github.com/bowout/bowout/registry"
)

const answerTimeout = time.Second

// reporters are the local processes that count their own work for the agent.
type reporters struct {
	a *Agent

	mu      sync.Mutex
	streams []*reporter
	// workers run jobs. They are kept on disk until they exit, because one that is
	// not connected at the moment may well be running a job.
	workers   []journal.Worker
	questions map[string]chan wire.Count
}

type reporter struct {
	journal.Worker
	jobs bool
	wake chan struct{}
	ask  chan wire.Question
}

func newReporters(a *Agent) (*reporters, error) {
	workers, err := a.store.Workers()
	return &reporters{a: a, workers: workers, questions: map[string]chan wire.Count{}}, err
}

// Report implements api.Service.
func (a *Agent) Report(ctx context.Context, by api.Caller, name string, jobs bool) (<-chan api.ReportEvent, error) {
	process, ok := callerProcess(by)
	if !ok {
		return nil, api.Errorf(api.Refused, "the agent cannot see this process: use its Unix socket, and share its pid namespace")
	}
	r := &reporter{Worker: journal.Worker{Name: name, Process: process}, jobs: jobs, wake: make(chan struct{}, 1), ask: make(chan wire.Question)}
	if err := a.reports.enrol(r); err != nil {
		return nil, api.Errorf(api.Failed, "cannot write in state_dir: %v", err)
	}
	events := make(chan api.ReportEvent)
	go a.reports.serve(ctx, r, events)
	return events, nil
}

func (rs *reporters) enrol(r *reporter) error {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	if r.jobs && !slices.Contains(rs.workers, r.Worker) {
		workers := append(filter(rs.workers, func(w journal.Worker) bool { return w.Process.Alive() }), r.Worker)
		if err := rs.a.store.SaveWorkers(workers); err != nil {
			return err
		}
		rs.workers = workers
	}
	rs.streams = append(rs.streams, r)
	return nil
}

// serve sends the state before each question, so that no count predates it.
func (rs *reporters) serve(ctx context.Context, r *reporter, events chan<- api.ReportEvent) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(rs.a.ctx, cancel)()
	defer func() {
		rs.mu.Lock()
		defer rs.mu.Unlock()
		rs.streams = filter(rs.streams, func(other *reporter) bool { return other != r })
		close(events)
	}()
	send := func(event api.ReportEvent) {
		select {
		case events <- event:
		case <-ctx.Done():
		}
	}
	var told *wire.State
	var question *wire.Question
	for ctx.Err() == nil {
		if state := rs.stateOf(r); told == nil || state != *told {
			told = &state
			send(api.ReportEvent{State: told})
		}
		if question != nil {
			send(api.ReportEvent{Question: question})
		}
		select {
		case <-ctx.Done():
		case <-r.wake:
			question = nil
		case q := <-r.ask:
			question = &q
		}
	}
}

func (rs *reporters) stateOf(r *reporter) wire.State {
	for _, o := range rs.a.allOutages() {
		s := o.snapshot()
		// A held worker's successor must take no job, even before we have seen it.
		if s.state.ReadOnly && (belongs(r.Process, s.who.Processes) || s.who.Unlisted && s.view.Hold && s.who.Name == r.Name) {
			return s.state
		}
	}
	return wire.State{}
}

func belongs(p providers.Process, family []providers.Process) bool {
	return slices.Contains(family, p) || slices.ContainsFunc(family, p.Within)
}

// refresh tells every reporter whose state has changed.
func (rs *reporters) refresh() {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	for _, r := range rs.streams {
		registry.Signal(r.wake)
	}
}

func (rs *reporters) livingWorkers() []journal.Worker {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	return filter(rs.workers, func(w journal.Worker) bool { return w.Process.Alive() })
}

// of returns the reporters of a provider. A worker that is not connected is among
// them, and fails to answer.
func (rs *reporters) of(processes []providers.Process) []*reporter {
	rs.mu.Lock()
	streams := slices.Clone(rs.streams)
	rs.mu.Unlock()
	for _, w := range rs.livingWorkers() {
		if !slices.ContainsFunc(streams, func(r *reporter) bool { return r.jobs && r.Worker == w }) {
			streams = append(streams, &reporter{Worker: w, jobs: true})
		}
	}
	return filter(streams, func(r *reporter) bool { return belongs(r.Process, processes) })
}

func (rs *reporters) count(ctx context.Context, r *reporter) (wire.Count, error) {
	if r.ask == nil {
		return wire.Count{}, errors.New("it is not connected to the agent")
	}
	id, answer := rand.Text(), make(chan wire.Count, 1)
	rs.mu.Lock()
	rs.questions[id] = answer
	rs.mu.Unlock()
	defer func() {
		rs.mu.Lock()
		defer rs.mu.Unlock()
		delete(rs.questions, id)
	}()
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	for ask := r.ask; ; ask = nil {
		select {
		case ask <- wire.Question{ID: id}:
		case count := <-answer:
			return count, nil
		case <-ctx.Done():
			return wire.Count{}, errors.New("it does not answer")
		}
	}
}

// Answer implements api.Service.
func (a *Agent) Answer(id string, count wire.Count) error {
	if min(count.Requests, count.JobsRunning, count.JobsQueued, count.HandedBack) < 0 {
		return api.Errorf(api.BadUsage, "a count cannot be negative")
	}
	a.reports.mu.Lock()
	defer a.reports.mu.Unlock()
	answer := a.reports.questions[id]
	if answer == nil {
		return api.Errorf(api.NotFound, "no such question, or it is stale")
	}
	delete(a.reports.questions, id)
	answer <- count
	return nil
}
