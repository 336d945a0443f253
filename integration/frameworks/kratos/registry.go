package main

import (
	"context"
	"encoding/json"

	"github.com/go-kratos/kratos/v2/registry"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/bowout/bowout/integration/frameworks/app"
)

// etcdRegistry stands in for Kratos's contrib module for etcd. It writes the same
// keys and values under the same 15 s lease, and reads the whole service again
// after every change.
type etcdRegistry struct{ etcd *clientv3.Client }

func prefix(name string) string { return "/microservices/" + name + "/" }

func (r etcdRegistry) Register(ctx context.Context, s *registry.ServiceInstance) error {
	value, err := json.Marshal(s)
	if err != nil {
		return err
	}
	lease, err := app.Lease(ctx, r.etcd, 15)
	if err != nil {
		return err
	}
	_, err = r.etcd.Put(ctx, prefix(s.Name)+s.ID, string(value), clientv3.WithLease(lease))
	return err
}

func (r etcdRegistry) Deregister(ctx context.Context, s *registry.ServiceInstance) error {
	_, err := r.etcd.Delete(ctx, prefix(s.Name)+s.ID)
	return err
}

func (r etcdRegistry) GetService(ctx context.Context, name string) ([]*registry.ServiceInstance, error) {
	resp, err := r.etcd.Get(ctx, prefix(name), clientv3.WithPrefix())
	if err != nil {
		return nil, err
	}
	instances := make([]*registry.ServiceInstance, len(resp.Kvs))
	for i, kv := range resp.Kvs {
		if err := json.Unmarshal(kv.Value, &instances[i]); err != nil {
			return nil, err
		}
	}
	return instances, nil
}

func (r etcdRegistry) Watch(ctx context.Context, name string) (registry.Watcher, error) {
	ctx, stop := context.WithCancel(ctx)
	// The notice that the watch was created brings about the first read.
	changes := r.etcd.Watch(ctx, prefix(name), clientv3.WithPrefix(), clientv3.WithCreatedNotify())
	return watcher{stop: stop, next: func() ([]*registry.ServiceInstance, error) {
		<-changes
		return r.GetService(ctx, name)
	}}, nil
}

type watcher struct {
	next func() ([]*registry.ServiceInstance, error)
	stop func()
}

func (w watcher) Next() ([]*registry.ServiceInstance, error) { return w.next() }

func (w watcher) Stop() error {
	w.stop()
	return nil
}
