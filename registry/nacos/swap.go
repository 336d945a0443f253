package nacos

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/bowout/bowout/internal/wait"
	"github.com/bowout/bowout/registry"
)

// The compare-and-set of Nacos covers only the change of a config that exists:
// it creates one that was deleted meanwhile, and no delete has a condition. So
// agents also take a lock, which needs only writes and a search that sees them.
// Each publishes a ticket and then searches, and goes ahead if it finds no other.
// Of two that do so at once, at least one finds the other.
const (
	// ticketLife is how long after publishing its ticket an agent may write.
	ticketLife = registry.LockLife - 5*time.Second
	// Looks at a lock come at growing intervals between these two.
	firstLook, lastLook = 10 * time.Millisecond, 320 * time.Millisecond
)

// swap replaces a config, or deletes it if content is empty, if it is at version.
func (r *Registry) swap(ctx context.Context, s server, key configKey, version, content string) error {
	done, err := r.turns.take(ctx, key.String())
	if err != nil {
		return err
	}
	defer done()
	unchanged := func(ctx context.Context) error {
		now, err := s.config(ctx, key)
		if err == nil && versionOf(now) != version {
			return registry.ErrConflict
		}
		return err
	}
	l := &lock{r: r, s: s, prefix: "lock." + digest(key.String()) + "."}
	defer l.withdraw(ctx)
	if err := l.acquire(ctx, unchanged); err != nil {
		return fmt.Errorf("change config %s: %w", key, err)
	}
	held, cancel := context.WithDeadline(ctx, l.deadline)
	defer cancel()
	if err := unchanged(held); err != nil {
		return err
	}
	if err = s.setConfig(held, key, content, version); err == nil {
		return nil
	}
	// The answer does not tell a conflict from a failure, or from a write that
	// reached one node before another was tried.
	switch now, readErr := s.config(ctx, key); {
	case readErr != nil || versionOf(now) == version:
		return err
	case now == content:
		return nil
	}
	return registry.ErrConflict
}

// lock is one attempt to take the lock of one config.
type lock struct {
	r      *Registry
	s      server
	prefix string
	// ticket is the id of our config, if it may be published.
	ticket   string
	deadline time.Time
}

// acquire returns once ours is the only ticket, or when worthwhile fails. Whoever
// finds an earlier ticket steps back, so that one of any crowd gets through.
func (l *lock) acquire(ctx context.Context, worthwhile func(context.Context) error) (err error) {
	rank := fmt.Sprintf("%s%016x.", l.prefix, time.Now().UnixMicro())
	behind, contested := false, false
	defer func() {
		if err != nil && contested && ctx.Err() != nil {
			err = registry.ErrLocked
		}
	}()
	for pause := firstLook; ; pause = min(2*pause, lastLook) {
		if l.ticket == "" && !behind {
			l.ticket, l.deadline = rank+digest(rand.Text()), time.Now().Add(ticketLife)
			if err := l.s.setConfig(ctx, l.r.key(l.ticket), token(), ""); err != nil {
				return err
			}
		}
		rivals, err := l.rivals(ctx)
		if err != nil || l.ticket != "" && len(rivals) == 0 {
			return err
		}
		contested = true
		behind = slices.ContainsFunc(rivals, func(id string) bool { return id < max(rank, l.ticket) })
		if behind || time.Until(l.deadline) < ticketLife/2 {
			l.withdraw(ctx)
		}
		if !wait.Sleep(ctx, pause) {
			return ctx.Err()
		}
		if err := worthwhile(ctx); err != nil {
			return err
		}
	}
}

// rivals returns the other tickets, and deletes those of agents that have died.
// Age is measured by our own clock.
func (l *lock) rivals(ctx context.Context) (ids []string, err error) {
	found, err := l.s.search(ctx, l.r.key(l.prefix))
	for _, c := range found {
		if c.DataID == l.ticket {
			continue
		}
		l.r.mu.Lock()
		if _, ok := l.r.tickets[c.DataID]; !ok {
			l.r.tickets.set(c.DataID, struct{}{}, time.Now())
		}
		seen := l.r.tickets[c.DataID].at
		l.r.mu.Unlock()
		if time.Since(seen) < registry.LockLife {
			ids = append(ids, c.DataID)
		} else if err := l.s.setConfig(ctx, l.r.key(c.DataID), "", ""); err != nil {
			return nil, err
		}
	}
	return ids, err
}

// withdraw deletes our ticket, even if ctx has ended.
func (l *lock) withdraw(ctx context.Context) {
	if l.ticket == "" {
		return
	}
	limit := ticketLife
	if ctx.Err() != nil {
		limit = time.Second
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), limit)
	defer cancel()
	if err := l.s.setConfig(ctx, l.r.key(l.ticket), "", ""); err != nil {
		l.r.log.Warn("a lock stays until it expires", "config", l.ticket, "error", err)
	}
	l.ticket = ""
}

// turns lets one goroutine at a time work on a thing.
type turns struct{ busy sync.Map }

func (t *turns) take(ctx context.Context, name string) (done func(), err error) {
	mine := make(chan struct{})
	for {
		other, taken := t.busy.LoadOrStore(name, mine)
		if !taken {
			return func() {
				t.busy.Delete(name)
				close(mine)
			}, nil
		}
		select {
		case <-other.(chan struct{}):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}
