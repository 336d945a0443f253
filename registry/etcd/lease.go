package etcd

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/bowout/bowout/registry"
)

// Lease implements registry.Leaser.
func (r *Registry) Lease(ctx context.Context, e registry.Entry) (registry.Lease, error) {
	var d detail
	if err := json.Unmarshal(e.Detail, &d); err != nil {
		return registry.Lease{}, fmt.Errorf("etcd: entry %q: %w", e.Key, err)
	}
	asked := time.Now()
	lease, err := r.client.TimeToLive(ctx, clientv3.LeaseID(d.Lease))
	if err != nil || lease.TTL <= 0 {
		return registry.Lease{}, err
	}
	left := time.Duration(lease.TTL) * time.Second // It is rounded down.
	return registry.Lease{Earliest: asked.Add(left), Latest: time.Now().Add(left + time.Second), Term: lease.RaftTerm}, nil
}
