package app

import (
	"context"

	clientv3 "go.etcd.io/etcd/client/v3"
)

// Lease returns a lease of ttl seconds that lives as long as the client.
func Lease(ctx context.Context, c *clientv3.Client, ttl int64) (clientv3.LeaseID, error) {
	lease, err := c.Grant(ctx, ttl)
	if err != nil {
		return 0, err
	}
	renewals, err := c.KeepAlive(c.Ctx(), lease.ID)
	if err != nil {
		return 0, err
	}
	go func() {
		for range renewals {
		}
	}()
	return lease.ID, nil
}
