package consul

import (
	"context"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/bowout/bowout/internal/wait"
	"github.com/bowout/bowout/registry"
)

const (
	// blockFor is the longest that one blocking query waits.
	blockFor = 10 * time.Second
	// pollEvery paces a watch after an error, or while maxBlocking others block.
	pollEvery = 250 * time.Millisecond
)

// question is a query that supports blocking.
type question func(*api.Client, *api.QueryOptions) (*api.QueryMeta, error)

// watch is one loop of blocking queries, shared by all who ask the same. An
// agent counts a blocked query against its connection limit even after the
// client has hung up, so a query is never abandoned: the next listener takes it over.
type watch struct {
	// listeners is guarded by Registry.mu.
	listeners map[chan struct{}]bool
}

func (r *Registry) watch(ctx context.Context, name string, ask question) (<-chan struct{}, error) {
	signals := make(chan struct{}, 1)
	if !r.listen(ctx, name, signals, nil) {
		first, cancel := context.WithTimeout(ctx, blockFor)
		defer cancel()
		index, err := r.index(first, ask)
		if err != nil {
			return nil, err
		}
		r.listen(ctx, name, signals, func(w *watch) { r.follow(name, w, ask, index) })
	}
	return signals, nil
}

// listen adds a listener to the named watch. If there is none it starts one with
// loop or, given no loop, reports false.
func (r *Registry) listen(ctx context.Context, name string, signals chan struct{}, loop func(*watch)) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	w := r.watches[name]
	if w == nil {
		if loop == nil {
			return false
		}
		w = &watch{listeners: map[chan struct{}]bool{}}
		r.watches[name] = w
		go loop(w)
	}
	w.listeners[signals] = true
	context.AfterFunc(ctx, func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(w.listeners, signals)
	})
	return true
}

// follow asks again and again, until nobody listens.
func (r *Registry) follow(name string, w *watch, ask question, index uint64) {
	for {
		next, err := r.next(ask, index)
		if err != nil {
			r.log.Debug("Consul watch is broken", "watch", name, "error", err)
			wait.Sleep(r.life, pollEvery)
		}
		r.mu.Lock()
		if next != index && err == nil {
			for signals := range w.listeners {
				registry.Signal(signals)
			}
		}
		done := len(w.listeners) == 0 || r.life.Err() != nil
		if done {
			delete(r.watches, name)
		}
		r.mu.Unlock()
		if done {
			return
		}
		index = next // 0 after an error, so that the next answer comes at once and signals
	}
}

// next returns the index of the answer once it has passed index, or some time has.
func (r *Registry) next(ask question, index uint64) (uint64, error) {
	ctx, cancel := context.WithTimeout(r.life, blockFor+5*time.Second)
	defer cancel()
	if index == 0 {
		return r.index(ctx, ask)
	}
	select {
	case r.blocking <- struct{}{}:
		defer func() { <-r.blocking }()
		opts := &api.QueryOptions{WaitIndex: index, WaitTime: blockFor}
		return indexOf(ask(r.agents[r.preferred.Load()].queries, opts.WithContext(ctx)))
	default:
		wait.Sleep(ctx, pollEvery)
		return r.index(ctx, ask)
	}
}

func (r *Registry) index(ctx context.Context, ask question) (index uint64, err error) {
	err = r.read(ctx, func(ctx context.Context, c *api.Client) (err error) {
		index, err = indexOf(ask(c, query(ctx)))
		return err
	})
	return index, err
}

func indexOf(meta *api.QueryMeta, err error) (uint64, error) {
	if err != nil {
		return 0, err
	}
	return max(meta.LastIndex, 1), nil // A query that waits for index 0 does not block.
}
