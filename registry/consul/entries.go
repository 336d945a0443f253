package consul

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/bowout/bowout/registry"
)

const (
	// parkedPrefix comes before the name of a marked service.
	parkedPrefix = "bowout-offline--"
	// twinSuffix follows the ID of the copy that lives for the length of a Mark.
	twinSuffix = ":bowout-twin"
)

// checkID names the failing check of a mark. The prefix makes Consul's tools
// show it as maintenance. The suffix keeps it apart from an operator's, of which
// a service has only one, with no owner.
func checkID(serviceID string) string { return api.ServiceMaintPrefix + serviceID + ":bowout" }

// detail is Entry.Detail.
type detail struct {
	Node string `json:"node"`
	ID   string `json:"id"`
}

// entry describes a service on a node. The checks may include those of other services.
func entry(node, nodeAddress string, s *api.AgentService, checks api.HealthChecks) registry.Entry {
	id := strings.TrimSuffix(s.ID, twinSuffix)
	name, parked := strings.CutPrefix(s.Service, parkedPrefix)
	e := registry.Entry{Key: node + "/" + id, Layout: "consul/service", Service: name, State: registry.Serving}
	e.Detail, _ = json.Marshal(detail{node, id}) // Two strings cannot fail.
	if parked {
		e.State = registry.Marked
	}
	if s.Kind != api.ServiceKindTypical {
		e.Layout, e.State = "consul/"+string(s.Kind), registry.Unknown
	}
	if s.Port != 0 {
		e.Addresses = []string{net.JoinHostPort(cmp.Or(s.Address, nodeAddress), strconv.Itoa(s.Port))}
	}
	// Kratos puts a URL for each of its servers among the tagged addresses.
	for _, tag := range slices.Sorted(maps.Keys(s.TaggedAddresses)) {
		if u, err := url.Parse(s.TaggedAddresses[tag].Address); err == nil && u.Port() != "" && !slices.Contains(e.Addresses, u.Host) {
			e.Addresses = append(e.Addresses, u.Host)
		}
	}
	e.Healthy = !slices.ContainsFunc(checks, func(c *api.HealthCheck) bool {
		return (c.ServiceID == "" || c.ServiceID == s.ID) && c.CheckID != checkID(s.ID) && c.Status != api.HealthPassing
	})
	return e
}

// Pool implements registry.Entries. It lists failing instances too, as Spring
// Cloud does by default.
func (r *Registry) Pool(ctx context.Context, e registry.Entry) ([]registry.Entry, error) {
	var instances []*api.ServiceEntry
	err := r.read(ctx, func(ctx context.Context, c *api.Client) (err error) {
		instances, _, err = c.Health().Service(e.Service, "", false, consistent(ctx))
		return err
	})
	var pool []registry.Entry
	for _, i := range instances {
		if member := entry(i.Node.Node, i.Node.Address, i.Service, i.Checks); member.State == registry.Serving && len(member.Addresses) > 0 {
			pool = append(pool, member)
		}
	}
	return pool, err
}

// Watch implements registry.Entries.
func (r *Registry) Watch(ctx context.Context, e registry.Entry) (<-chan struct{}, error) {
	return r.watch(ctx, "service "+e.Service, func(c *api.Client, q *api.QueryOptions) (*api.QueryMeta, error) {
		_, meta, err := c.Health().Service(e.Service, "", false, q)
		return meta, err
	})
}
