package main

import (
	"context"
	"net"
	"net/http"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/naming/endpoints"
	"go.uber.org/zap"

	"github.com/bowout/bowout/internal/sample"
)

// The first argument of the copies that the demo starts.
const (
	roleAgent    = "agent"
	roleProvider = "provider"
)

const (
	service      = "services/orders"
	leaseSeconds = 10
)

// directory is how the applications use etcd: through its own gRPC naming package.
type directory struct {
	*clientv3.Client
	endpoints.Manager
}

func openDirectory(etcd string) (*directory, error) {
	client, err := clientv3.New(clientv3.Config{Endpoints: []string{etcd}, Logger: zap.NewNop()})
	if err != nil {
		return nil, err
	}
	manager, err := endpoints.NewManager(client, service)
	return &directory{client, manager}, err
}

func key(addr string) string { return service + "/" + addr }

func (d *directory) lookup(ctx context.Context) ([]string, error) {
	list, err := d.List(ctx)
	var addrs []string
	for _, endpoint := range list {
		addrs = append(addrs, endpoint.Addr)
	}
	return addrs, err
}

// runProvider is an application that knows nothing of bowout.
func runProvider(ctx context.Context, etcd, addr string) error {
	listener, err := net.Listen("tcp", addr)
	if err != nil {
		return err
	}
	go http.Serve(listener, (&sample.Provider{Addr: addr}).Handler()) //nolint:errcheck // It ends with the process.

	d, err := openDirectory(etcd)
	if err != nil {
		return err
	}
	lease, err := d.Grant(ctx, leaseSeconds)
	if err != nil {
		return err
	}
	if err := d.AddEndpoint(ctx, key(addr), endpoints.Endpoint{Addr: addr}, clientv3.WithLease(lease.ID)); err != nil {
		return err
	}
	renewals, err := d.KeepAlive(ctx, lease.ID)
	if err != nil {
		return err
	}
	for range renewals {
	}
	return nil
}
