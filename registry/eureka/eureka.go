// Package eureka is the back end for Eureka. A mark is the status override
// OUT_OF_SERVICE. Eureka has no place for a board, and nothing in it can say who
// set an override, so a marked entry is reported as Disabled.
//
// The server's lists come from a cache that is up to 30 s old, and only single
// instances can be read past it. So lists are used to learn which instances
// exist, and all that is said of one comes from reading it.
package eureka

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/bowout/bowout/registry"
	"github.com/bowout/bowout/registry/internal/rest"
)

const (
	// memory is how long an instance that has gone is still asked for, because
	// its successor usually has the same id.
	memory = time.Hour
	// maxPeers is how many serving peers Pool reads one by one.
	maxPeers = 32
)

// Registry is a Eureka cluster.
type Registry struct {
	client *rest.Client
	header http.Header

	mu sync.Mutex
	// known holds the instances that were lately read.
	known map[ref]sighting
}

type sighting struct {
	instance
	at time.Time
}

// Open returns the back end.
func Open(opts registry.Options) (registry.Registry, error) {
	client, err := rest.New(opts, "/eureka")
	if err != nil {
		return nil, err
	}
	r := &Registry{client: client, header: http.Header{"Accept": {"application/json"}}, known: map[ref]sighting{}}
	if opts.Username != "" {
		r.header.Set("Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(opts.Username+":"+opts.Password)))
	} else if opts.Token != "" {
		r.header.Set("Authorization", "Bearer "+opts.Token)
	}
	return r, nil
}

// Check implements registry.Registry. Eureka does not tell its version.
func (r *Registry) Check(ctx context.Context) (string, error) {
	if err := r.verify(ctx); err != nil {
		return "", err
	}
	return "Eureka", r.write(ctx, http.MethodPut, ref{"BOWOUT-CHECK", "nobody"}, "/status", outOfService)
}

// verify fails unless Eureka itself answers and is ready to list instances. It
// says "not found" just as a proxy or a wrong path does.
func (r *Registry) verify(ctx context.Context) error {
	_, err := r.applications(ctx, "/vips/bowout-check")
	return err
}

// Close implements registry.Registry.
func (r *Registry) Close() error {
	r.client.Close()
	return nil
}

func (r *Registry) get(ctx context.Context, path string, answer any) error {
	body, err := r.client.Do(ctx, rest.Request{Method: http.MethodGet, Path: path, Header: r.header})
	if err != nil {
		return err
	}
	if err := json.Unmarshal(body, answer); err != nil {
		return fmt.Errorf("GET %s: %w", path, err)
	}
	return nil
}

// write changes an instance, and succeeds if there is none.
func (r *Registry) write(ctx context.Context, method string, at ref, resource string, value status) error {
	req := rest.Request{Method: method, Path: at.path() + resource, Header: r.header}
	if value != "" {
		req.Params = url.Values{"value": {string(value)}}
	}
	_, err := r.client.Do(ctx, req)
	if rest.Status(err) == http.StatusNotFound {
		return r.verify(ctx)
	}
	return err
}

// applications returns the instances in one of the server's cached lists.
func (r *Registry) applications(ctx context.Context, path string) (listed []instance, err error) {
	var answer struct {
		Applications *struct{ Application []application }
	}
	err = r.get(ctx, path, &answer)
	switch {
	case rest.Status(err) == http.StatusNotFound || err == nil && answer.Applications == nil:
		return nil, errors.New("the server does not answer as Eureka: check the URL's port, and its path, which is /eureka by default")
	case rest.Status(err) == http.StatusForbidden:
		return nil, fmt.Errorf("the server has only just started, or refuses this user: %w", err)
	case err != nil:
		return nil, err
	}
	for _, a := range answer.Applications.Application {
		listed = append(listed, a.Instance...)
	}
	return listed, nil
}

// read returns an instance as it is now, or nil.
func (r *Registry) read(ctx context.Context, at ref) (*instance, error) {
	var answer struct{ Instance *instance }
	err := r.get(ctx, at.path(), &answer)
	if rest.Status(err) == http.StatusNotFound {
		return nil, nil
	}
	if err == nil && answer.Instance == nil {
		err = fmt.Errorf("GET %s: the answer holds no instance", at.path())
	}
	if err != nil {
		return nil, err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.known[at] = sighting{*answer.Instance, time.Now()}
	return answer.Instance, nil
}

// candidates returns the listed instances, and then those that are remembered
// and not listed, as far as they match.
func (r *Registry) candidates(listed []instance, match func(instance) bool) []instance {
	listed = slices.DeleteFunc(listed, func(i instance) bool { return !match(i) })
	has := map[ref]bool{}
	for _, i := range listed {
		has[i.ref()] = true
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for at, s := range r.known {
		if time.Since(s.at) > memory {
			delete(r.known, at)
		} else if !has[at] && match(s.instance) {
			listed = append(listed, s.instance)
		}
	}
	return listed
}

// reread returns those of the instances that still exist and match, as they are now.
func (r *Registry) reread(ctx context.Context, instances []instance, match func(instance) bool) ([]instance, error) {
	return rest.Gather(ctx, instances, func(ctx context.Context, old instance) ([]instance, error) {
		i, err := r.read(ctx, old.ref())
		if i == nil || !match(*i) {
			return nil, err
		}
		return []instance{*i}, nil
	})
}

// Find implements registry.Entries. It sees an instance with a new id when the
// server's list does, and so do consumers. Any other it sees at once.
func (r *Registry) Find(ctx context.Context, hosts registry.Hosts) (entries []registry.Entry, err error) {
	listed, err := r.applications(ctx, "/apps/")
	if err != nil {
		return nil, err
	}
	here := func(i instance) bool { return i.on(hosts) }
	found, err := r.reread(ctx, r.candidates(listed, here), here)
	for _, i := range found {
		e := i.entry()
		if !hosts.Has(i.HostName) {
			e.Addresses = append(e.Addresses, i.addresses(i.IPAddr)...)
		}
		entries = append(entries, e)
	}
	slices.SortFunc(entries, func(a, b registry.Entry) int { return strings.Compare(a.Key, b.Key) })
	return entries, err
}

// Pool implements registry.Entries. It shows an override at once: the default
// consumer_cache includes the server's own. In a large application, peers beyond
// the first maxPeers that serve are as the cache has them, and not Healthy.
func (r *Registry) Pool(ctx context.Context, e registry.Entry) (pool []registry.Entry, err error) {
	d, err := detailOf(e)
	if err != nil {
		return nil, err
	}
	var answer struct{ Application application }
	if err = r.get(ctx, "/apps/"+url.PathEscape(d.App), &answer); rest.Status(err) == http.StatusNotFound {
		err = r.verify(ctx)
	}
	if err != nil {
		return nil, err
	}
	peer := func(i instance) bool {
		return i.App == d.App && i.ref() != d.ref && strings.EqualFold(i.service(), e.Service)
	}
	serving := func(i instance) bool { return i.state() == registry.Serving }
	batch, waiting := []instance{{App: d.App, InstanceID: d.ID}}, r.candidates(answer.Application.Instance, peer)
	for len(batch)+len(waiting) > 0 && len(pool) <= maxPeers {
		n := min(len(waiting), maxPeers)
		found, err := r.reread(ctx, append(batch, waiting[:n]...), serving)
		if err != nil {
			return nil, err
		}
		for _, i := range found {
			pool = append(pool, i.entry())
		}
		batch, waiting = nil, waiting[n:]
	}
	for _, i := range waiting {
		if serving(i) && slices.ContainsFunc(answer.Application.Instance, func(l instance) bool { return l.ref() == i.ref() }) {
			unread := i.entry()
			unread.Healthy = false
			pool = append(pool, unread)
		}
	}
	return pool, nil
}

// Watch returns a nil channel: Eureka can only be polled.
func (r *Registry) Watch(context.Context, registry.Entry) (<-chan struct{}, error) { return nil, nil }
