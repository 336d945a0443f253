package consul

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
	"unicode"

	"github.com/hashicorp/consul/api"
	"golang.org/x/sync/errgroup"

	"github.com/bowout/bowout/registry"
)

// otherAgent is the layout of a service that no configured agent holds.
const otherAgent = "consul/other-agent"

// Consul has no index by address, so a survey makes the servers read the whole
// catalog. One that took longer than slowSurvey is reused for surveyShare times
// as long as it took, up to surveyLife.
const (
	slowSurvey  = 25 * time.Millisecond
	surveyShare = 50
	surveyLife  = time.Minute
)

// survey is what the catalog holds for some hosts. It does not change.
type survey struct {
	hosts    registry.Hosts
	until    time.Time
	services []*api.CatalogService
}

// Find implements registry.Entries. The agents are asked for what they hold, and
// the catalog for what other agents hold, which cannot be marked from here.
func (r *Registry) Find(ctx context.Context, hosts registry.Hosts) ([]registry.Entry, error) {
	var (
		mu                   sync.Mutex
		held                 = map[string][]registry.Entry{} // by node
		agentErr, catalogErr error
		catalog              *survey
		all                  sync.WaitGroup
	)
	for _, a := range r.agents {
		all.Go(func() {
			ctx, cancel := r.attempt(ctx)
			defer cancel()
			node, entries, err := a.find(ctx, hosts)
			mu.Lock()
			defer mu.Unlock()
			if agentErr = errors.Join(agentErr, explain(err)); err == nil {
				held[node] = entries
			}
		})
	}
	catalog, catalogErr = r.survey(ctx, hosts, r.catalog.Load())
	all.Wait()
	if len(held) == 0 {
		return nil, agentErr
	}
	if agentErr != nil { // Only the catalog of this moment can stand in for an agent.
		catalog, catalogErr = r.survey(ctx, hosts, nil)
	}
	if catalogErr != nil {
		return nil, catalogErr
	}

	found := slices.Concat(slices.Collect(maps.Values(held))...)
	for _, s := range catalog.services {
		e := entry(s.Node, s.Address, &api.AgentService{
			ID: s.ServiceID, Service: s.ServiceName, Address: s.ServiceAddress, Port: s.ServicePort, TaggedAddresses: s.ServiceTaggedAddresses,
		}, nil)
		_, answered := held[s.Node]
		switch {
		case answered || !slices.ContainsFunc(e.Addresses, hosts.HasAddress):
		case agentErr != nil:
			return nil, agentErr
		case e.State == registry.Serving:
			e.Layout, e.State = otherAgent, registry.Unknown
			found = append(found, e)
		}
	}
	slices.SortFunc(found, func(a, b registry.Entry) int { return strings.Compare(a.Key, b.Key) })
	return found, nil
}

// find returns the agent's node, and those of its services that point at hosts.
func (a *agent) find(ctx context.Context, hosts registry.Hosts) (string, []registry.Entry, error) {
	me, err := a.self(ctx)
	if err != nil {
		return "", nil, err
	}
	services, err := a.calls.Agent().ServicesWithFilterOpts(`Address == "" or Address matches `+pattern(hosts), query(ctx))
	if err != nil {
		return "", nil, err
	}
	failing, err := a.checks(ctx, `Status != "passing"`)
	if err != nil {
		return "", nil, err
	}
	byKey := map[string]registry.Entry{}
	for _, id := range slices.Sorted(maps.Keys(services)) { // A twin sorts after its original.
		e := entry(me.Config.NodeName, me.Member.Addr, services[id], failing)
		if original, isTwin := byKey[e.Key]; isTwin {
			e.Healthy = original.Healthy
		}
		if slices.ContainsFunc(e.Addresses, hosts.HasAddress) {
			byKey[e.Key] = e
		}
	}
	return me.Config.NodeName, slices.Collect(maps.Values(byKey)), nil
}

func (a *agent) checks(ctx context.Context, filter string) (checks api.HealthChecks, err error) {
	found, err := a.calls.Agent().ChecksWithFilterOpts(filter, query(ctx))
	for _, c := range found {
		checks = append(checks, &api.HealthCheck{CheckID: c.CheckID, ServiceID: c.ServiceID, Status: c.Status})
	}
	return checks, err
}

// pattern returns a filter's literal for a regular expression that matches hosts,
// and every IPv6 address, as those have many spellings.
func pattern(hosts registry.Hosts) string {
	choices := []string{".*:.*"}
	for _, host := range hosts {
		choices = append(choices, regexp.QuoteMeta(host))
	}
	return literal(`(?i)^(` + strings.Join(choices, "|") + `)\.?$`)
}

// literal quotes text for a filter, whose grammar ends a string at any quote.
func literal(text string) string {
	quoted := strconv.Quote(text)
	return `"` + strings.ReplaceAll(quoted[1:len(quoted)-1], `\"`, `\x22`) + `"`
}

// survey returns last if it is still of use, or else asks the catalog. Consul
// before 1.14 ignores the filter on names, and so is asked about every service.
func (r *Registry) survey(ctx context.Context, hosts registry.Hosts, last *survey) (*survey, error) {
	start := time.Now()
	if last != nil && start.Before(last.until) && slices.Equal(last.hosts, hosts) {
		return last, nil
	}
	filter := fmt.Sprintf(`ServiceAddress matches %s or (ServiceAddress == "" and Address matches %[1]s)`, pattern(hosts))
	filtered := func(ctx context.Context) *api.QueryOptions {
		return (&api.QueryOptions{Filter: filter}).WithContext(ctx)
	}
	var names map[string][]string
	err := r.read(ctx, func(ctx context.Context, c *api.Client) (err error) {
		names, _, err = c.Catalog().Services(filtered(ctx))
		return err
	})
	if err != nil {
		return nil, err
	}
	delete(names, "consul") // the servers themselves

	now := &survey{hosts: slices.Clone(hosts)}
	var mu sync.Mutex
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(maxCalls / 2)
	for name := range names {
		if !askable(name) {
			continue
		}
		group.Go(func() error {
			return r.read(ctx, func(ctx context.Context, c *api.Client) error {
				services, _, err := c.Catalog().Service(name, "", filtered(ctx))
				mu.Lock()
				defer mu.Unlock()
				now.services = append(now.services, services...)
				return err
			})
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	if took := time.Since(start); took > slowSurvey {
		now.until = start.Add(min(surveyShare*took, surveyLife))
	}
	r.catalog.Store(now)
	return now, nil
}

// askable reports whether a service's name can be put in a query's path. No
// consumer can look up one that cannot, and asking would fail the whole survey.
func askable(name string) bool {
	return path.Clean("/"+name) == "/"+name && name != "" && !strings.ContainsFunc(name, func(c rune) bool { return !unicode.IsPrint(c) })
}
