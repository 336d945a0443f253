// Command grpc is a grpc-go provider or consumer that uses etcd's own endpoints
// manager and resolver. On SIGTERM it deregisters and calls GracefulStop.
package main

import (
	"context"
	"errors"
	"net"
	"os/signal"
	"syscall"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/naming/endpoints"
	"go.etcd.io/etcd/client/v3/naming/resolver"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/bowout/bowout/integration/frameworks/app"
	"github.com/bowout/bowout/internal/sample"
)

func main() { app.Main(provide, consume) }

func provide(f app.Flags) error {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	listener, err := net.Listen("tcp", f.Listen)
	if err != nil {
		return err
	}
	server := grpc.NewServer()
	app.Serve(server, f.Listen)
	served := make(chan error, 1)
	go func() { served <- server.Serve(listener) }()

	etcd, err := clientv3.NewFromURLs(f.Etcd)
	if err != nil {
		return err
	}
	service := "services/" + f.Name
	manager, err := endpoints.NewManager(etcd, service)
	if err != nil {
		return err
	}
	lease, err := app.Lease(ctx, etcd, 10)
	if err != nil {
		return err
	}
	key := service + "/" + f.Listen
	if err := manager.AddEndpoint(ctx, key, endpoints.Endpoint{Addr: f.Listen}, clientv3.WithLease(lease)); err != nil {
		return err
	}

	<-ctx.Done()
	err = manager.DeleteEndpoint(context.Background(), key)
	server.GracefulStop()
	return errors.Join(err, <-served)
}

func consume(f app.Flags) (sample.Caller, error) {
	etcd, err := clientv3.NewFromURLs(f.Etcd)
	if err != nil {
		return nil, err
	}
	builder, err := resolver.NewBuilder(etcd)
	if err != nil {
		return nil, err
	}
	conn, err := grpc.NewClient("etcd:///services/"+f.Name, grpc.WithResolvers(builder),
		grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithDisableRetry(),
		grpc.WithDefaultServiceConfig(`{"loadBalancingPolicy": "round_robin"}`))
	return app.Caller(conn), err
}
