package etcd

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/bowout/bowout/registry"
)

// Renewed implements registry.Leaser.
func (r *Registry) Renewed(ctx context.Context, e registry.Entry) (time.Time, error) {
	var d detail
	if err := json.Unmarshal(e.Detail, &d); err != nil {
		return time.Time{}, fmt.Errorf("etcd: entry %q: %w", e.Key, err)
	}
	asked := time.Now()
	lease, err := r.client.TimeToLive(ctx, clientv3.LeaseID(d.Lease))
	if err != nil || lease.TTL <= 0 {
		return time.Time{}, err
	}
	// The time left is rounded down, which can only make this too early.
	return asked.Add(-time.Duration(lease.GrantedTTL-lease.TTL) * time.Second), nil
}
