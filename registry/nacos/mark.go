package nacos

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/bowout/bowout/internal/wait"
	"github.com/bowout/bowout/registry"
	"github.com/bowout/bowout/registry/internal/rest"
)

// lag bounds how long Nacos takes to show a change everywhere: a second to tell
// the other nodes of a lost client, and then half a second until they push.
const lag = 2 * time.Second

// mark is the config that says an override is bowout's. It is written before the
// override and deleted after it. Metadata could not say so: an override's cannot
// be read apart from the provider's, so it could not be put back as it was.
type mark struct {
	Format int `json:"format"`
	ref
	Since time.Time `json:"since"`
	// Publishers are the clients that registered the instance, if the server tells.
	Publishers []string `json:"publishers,omitempty"`
}

// old reports whether the override must have been written by now.
func (m mark) old() bool { return time.Since(m.Since) > time.Minute }

func markPrefix(ip string) string { return "mark." + digest(ip) + "." }

func (r *Registry) markKey(at ref) configKey { return r.key(markPrefix(at.IP) + digest(at.String())) }

// marksOn returns the marks on the addresses of refs. On r-nacos, where marked
// instances are not among them, it returns those on any of hosts.
func (r *Registry) marksOn(ctx context.Context, s server, hosts registry.Hosts, refs []ref) (map[ref]mark, error) {
	var prefixes []string
	for _, at := range refs {
		prefixes = append(prefixes, markPrefix(at.IP))
	}
	if slices.Sort(prefixes); s.dialect == rnacos {
		prefixes = []string{"mark."}
	}
	configs, err := rest.Gather(ctx, slices.Compact(prefixes), func(ctx context.Context, prefix string) ([]config, error) {
		return s.configs(ctx, r.key(prefix))
	})
	marks := map[ref]mark{}
	for _, c := range configs {
		var m mark
		if json.Unmarshal([]byte(c.Content), &m) == nil && m.Format == format && hosts.Has(m.IP) {
			marks[m.ref] = m
		}
	}
	return marks, err
}

// markOn returns the mark on an instance, or nil.
func (r *Registry) markOn(ctx context.Context, s server, at ref) (*mark, error) {
	content, err := s.config(ctx, r.markKey(at))
	if err != nil || content == "" {
		return nil, err
	}
	m := new(mark)
	if json.Unmarshal([]byte(content), m) != nil || m.Format != format {
		return nil, fmt.Errorf("config %s is not a mark of format %d", r.markKey(at), format)
	}
	return m, nil
}

// current returns an instance as it will be listed once our own writes show, or nil.
func (r *Registry) current(ctx context.Context, s server, at ref) (*instance, error) {
	asked := time.Now()
	i, err := s.instance(ctx, at)
	if err != nil || i == nil {
		return nil, err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if last, ok := r.switched[at]; ok && (last.at.After(asked) || s.dialect != rnacos && asked.Sub(last.at) < lag) {
		i.Enabled = last.value
	}
	return i, nil
}

func (r *Registry) noteSwitch(at ref, enabled bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.switched.set(at, enabled, time.Now())
	if !enabled {
		delete(r.exits, at.address())
	}
}

// change runs f while nothing else in this process changes the instance. The
// instance and its mark may be nil.
func (r *Registry) change(ctx context.Context, s server, at ref, f func(*instance, *mark) error) error {
	done, err := r.turns.take(ctx, at.String())
	if err != nil {
		return err
	}
	defer done()
	m, err := r.markOn(ctx, s, at)
	if err != nil {
		return err
	}
	i, err := r.current(ctx, s, at)
	if err != nil {
		return err
	}
	return f(i, m)
}

// Mark implements registry.Entries. It leaves alone what an operator has disabled.
func (r *Registry) Mark(ctx context.Context, e registry.Entry) error {
	s, d, err := r.prepare(ctx, e)
	if err != nil {
		return err
	}
	if e.State == registry.Unknown {
		return fmt.Errorf("the metadata of %q is not understood", e.Key)
	}
	return r.change(ctx, s, d.ref, func(i *instance, m *mark) error {
		if i == nil || !i.Enabled && m == nil {
			return nil
		}
		if i.Enabled {
			publishers, err := s.publishers(ctx, d.ref)
			if err != nil {
				return err
			}
			content, _ := json.Marshal(mark{format, d.ref, time.Now().UTC(), publishers}) // Nothing in it can fail.
			if err := s.setConfig(ctx, r.markKey(d.ref), string(content), ""); err != nil {
				return err
			}
		}
		listed, err := s.turn(ctx, d.ref, i, false)
		if listed && err == nil {
			r.noteSwitch(d.ref, false)
		}
		return err
	})
}

// turn enables or disables an instance, unless it is no longer listed. A cluster
// hands the update to one certain node, which may not have heard of a new
// instance yet, so its "not found" is believed only once ours agrees.
func (s server) turn(ctx context.Context, at ref, i *instance, enabled bool) (listed bool, err error) {
	for start := time.Now(); i != nil; {
		if err := s.patch(ctx, at, enabled, i.Weight); !missing(err) || time.Since(start) > 2*lag {
			return true, err
		}
		if !wait.Sleep(ctx, lag/20) {
			return true, ctx.Err()
		}
		if i, err = s.instance(ctx, at); err != nil {
			return true, err
		}
	}
	return false, nil
}

// Unmark implements registry.Entries. An override cannot be deleted, so one
// stays, which says that the instance is enabled and has the weight that it had.
func (r *Registry) Unmark(ctx context.Context, e registry.Entry) error {
	s, d, err := r.prepare(ctx, e)
	if err != nil {
		return err
	}
	return r.change(ctx, s, d.ref, func(i *instance, m *mark) error {
		if m == nil {
			return nil
		}
		return r.lift(ctx, s, d, i)
	})
}

// lift enables an instance, or else whatever registers next in its place, and
// deletes its mark.
func (r *Registry) lift(ctx context.Context, s server, d detail, i *instance) error {
	listed, err := s.turn(ctx, d.ref, i, true)
	if !listed && s.dialect != rnacos {
		err = ignoreMissing(s.write(ctx, s.override(d.ref, true, d.Weight)))
	}
	if err != nil {
		return err
	}
	r.noteSwitch(d.ref, true)
	return s.setConfig(ctx, r.markKey(d.ref), "", "")
}

// disown deletes a mark whose override is gone, so that it cannot vouch for one
// that an operator makes later.
func (r *Registry) disown(ctx context.Context, s server, at ref) error {
	return r.change(ctx, s, at, func(i *instance, m *mark) error {
		if m == nil || !m.old() || i == nil || !i.Enabled {
			return nil
		}
		return s.setConfig(ctx, r.markKey(at), "", "")
	})
}

// Remove implements registry.Entries. An override outlives its instance by a
// minute, and would disable the next process, so Remove lifts it. It fails while
// that would send consumers to the process that has exited.
func (r *Registry) Remove(ctx context.Context, e registry.Entry) error {
	s, d, err := r.prepare(ctx, e)
	if err != nil {
		return err
	}
	exited := r.noteExit(d.address())
	if m, err := r.markOn(ctx, s, d.ref); err != nil || m == nil {
		return err
	}
	if s.dialect == rnacos {
		return r.change(ctx, s, d.ref, func(i *instance, _ *mark) error {
			// A new connection's instance comes up enabled, so this is the old one.
			if i != nil && !i.Enabled {
				if err := s.deregister(ctx, d.ref); err != nil {
					return err
				}
			}
			return s.setConfig(ctx, r.markKey(d.ref), "", "")
		})
	}
	// An override reaches all nodes at once, and news of a lost client does not.
	if !wait.Sleep(ctx, time.Until(exited.Add(lag))) {
		return ctx.Err()
	}
	return r.change(ctx, s, d.ref, func(i *instance, m *mark) (err error) {
		if m == nil {
			return nil
		}
		if i != nil {
			if i, err = evict(ctx, s, *m, i); err != nil {
				return err
			}
		}
		return r.lift(ctx, s, d, i)
	})
}

// noteExit returns when the process at an address was first reported gone, so
// that its many entries share one wait.
func (r *Registry) noteExit(address string) time.Time {
	r.mu.Lock()
	defer r.mu.Unlock()
	if _, ok := r.exits[address]; !ok {
		r.exits.set(address, struct{}{}, time.Now())
	}
	return r.exits[address].at
}

// evict deals with an instance that is still listed after its process has
// exited. It returns a successor's as it is, and nil once the old one is gone.
func evict(ctx context.Context, s server, m mark, i *instance) (*instance, error) {
	publishers, err := s.publishers(ctx, m.ref)
	if err != nil {
		return nil, err
	}
	replaced := len(publishers) > 0 && len(m.Publishers) > 0 &&
		!slices.ContainsFunc(publishers, func(id string) bool { return slices.Contains(m.Publishers, id) })
	if replaced || !rest.Refuses(ctx, m.address()) {
		return i, nil
	}
	if err := s.deregister(ctx, m.ref); err != nil {
		return nil, err
	}
	if !wait.Sleep(ctx, lag) {
		return nil, ctx.Err()
	}
	if i, err = s.instance(ctx, m.ref); err == nil && i != nil {
		err = fmt.Errorf("%s is still registered and nothing listens there, so it stays disabled", m.ref)
	}
	return nil, err
}
