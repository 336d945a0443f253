package nacos

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/bowout/bowout/registry"
	"github.com/bowout/bowout/registry/internal/rest"
)

// The calls here read the server's table of clients, which has no cache in front
// of it. r-nacos and Nacos before 2.2 lack them, and they may need an
// administrator, so bowout works without.

func (s server) clientCall(ctx context.Context, path string, params url.Values, answer any) error {
	if s.dialect == rnacos {
		return nil
	}
	err := s.get(ctx, s.path("/v2/ns/client"+path, "/ns/client"+path), params, answer)
	if errors.Is(err, registry.ErrDenied) || rest.Status(err) == http.StatusNotFound {
		return nil
	}
	return err
}

// publishers returns the ids of the clients that register an instance, if the
// server tells.
func (s server) publishers(ctx context.Context, at ref) (ids []string, err error) {
	params := url.Values{
		"namespaceId": {at.Namespace}, "groupName": {at.Group}, "serviceName": {at.Name},
		"ip": {at.IP}, "port": {strconv.Itoa(at.Port)},
	}
	var list []struct{ ClientID string }
	err = s.clientCall(ctx, "/service/publisher/list", params, &list)
	for _, publisher := range list {
		ids = append(ids, publisher.ClientID)
	}
	return ids, err
}

// published returns what the clients that connect from hosts have registered,
// if the server tells.
func (s server) published(ctx context.Context, hosts registry.Hosts) ([]ref, error) {
	var ids []string
	if err := s.clientCall(ctx, "/list", nil, &ids); err != nil {
		return nil, err
	}
	ids = slices.DeleteFunc(ids, func(id string) bool { return !hosts.Has(clientHost(id)) })
	return rest.Gather(ctx, ids, func(ctx context.Context, id string) (refs []ref, err error) {
		type place struct {
			IP, Cluster, ClusterName string
			Port                     int
		}
		var list []struct {
			Namespace, NamespaceID, Group, GroupName, ServiceName string
			RegisteredInstance, PublisherInfo                     place
		}
		err = s.clientCall(ctx, "/publish/list", url.Values{"clientId": {id}}, &list)
		for _, l := range list {
			of := service{cmp.Or(l.Namespace, l.NamespaceID), cmp.Or(l.Group, l.GroupName), l.ServiceName}
			at := cmp.Or(l.RegisteredInstance, l.PublisherInfo)
			refs = append(refs, ref{of, cmp.Or(at.Cluster, at.ClusterName), at.IP, at.Port})
		}
		return refs, err
	})
}

// clientHost returns the host in a client's id, which is millis_host_port for a
// connection and host:port#ephemeral for one that uses HTTP.
func clientHost(id string) string {
	separator := ":"
	if !strings.Contains(id, "#") {
		_, id, _ = strings.Cut(id, "_")
		separator = "_"
	}
	return id[:max(0, strings.LastIndex(id, separator))]
}
