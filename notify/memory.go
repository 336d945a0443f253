package notify

import (
	"context"
	"strconv"
	"sync"

	"github.com/bowout/bowout/registry"
)

// Memory is a board that one agent has to itself. It lets the guard count this
// host's own claims when a registry has no board. The zero value is ready.
type Memory struct {
	mu       sync.Mutex
	records  map[place]registry.Record
	watchers map[chan struct{}]place
	revision int
}

type place struct{ dir, name string }

// Get implements registry.Board.
func (m *Memory) Get(_ context.Context, dir, name string) (registry.Record, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.records[place{dir, name}], nil
}

// List implements registry.Board.
func (m *Memory) List(_ context.Context, dir string) (records []registry.Record, _ error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for at, record := range m.records {
		if at.dir == dir {
			records = append(records, record)
		}
	}
	return records, nil
}

// Put implements registry.Board.
func (m *Memory) Put(_ context.Context, dir, name string, value []byte) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.write(place{dir, name}, value)
	return nil
}

// Swap implements registry.Board.
func (m *Memory) Swap(_ context.Context, dir, name, version string, value []byte) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.records[place{dir, name}].Version != version {
		return registry.ErrConflict
	}
	m.write(place{dir, name}, value)
	return nil
}

func (m *Memory) write(at place, value []byte) {
	if m.records == nil {
		m.records = map[place]registry.Record{}
	}
	m.revision++
	if m.records[at] = (registry.Record{Name: at.name, Value: value, Version: strconv.Itoa(m.revision)}); value == nil {
		delete(m.records, at)
	}
	for ch, watched := range m.watchers {
		if watched == at || watched == (place{dir: at.dir}) {
			registry.Signal(ch)
		}
	}
}

// Notify implements registry.Board.
func (m *Memory) Notify(ctx context.Context, dir, name string) (<-chan struct{}, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.watchers == nil {
		m.watchers = map[chan struct{}]place{}
	}
	ch := make(chan struct{}, 1)
	m.watchers[ch] = place{dir, name}
	context.AfterFunc(ctx, func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		delete(m.watchers, ch)
	})
	return ch, nil
}
