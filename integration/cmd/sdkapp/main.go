// Command sdkapp is a provider, or a gRPC consumer, that uses the Go SDK. As a
// provider it takes itself offline on SIGTERM, and exits 0 only if that was safe.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	pb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/resolver"
	"google.golang.org/grpc/resolver/manual"

	"github.com/bowout/bowout/integration/stock"
	"github.com/bowout/bowout/internal/sample"
	"github.com/bowout/bowout/sdk"
	"github.com/bowout/bowout/sdk/sdkgrpc"
)

var (
	registry = flag.String("registry", "", "registry `URL`")
	name     = flag.String("name", "", "the providers' application name")
	listen   = flag.String("listen", "", "host:port to serve on")
	role     = flag.String("role", "http", "http, jobs, grpc or grpc-consumer")
)

func main() {
	flag.Parse()
	run := provide
	if *role == "grpc-consumer" {
		run = consume
	}
	if err := run(context.Background(), stock.Service(*registry, "", *name)); err != nil {
		log.Fatal(err)
	}
}

type calls struct {
	pb.UnimplementedTestServiceServer
	*sample.Provider
}

// UnaryCall carries the call's id as its payload, and its milliseconds as the size.
func (c calls) UnaryCall(_ context.Context, req *pb.SimpleRequest) (*pb.SimpleResponse, error) {
	return &pb.SimpleResponse{Hostname: c.Run(string(req.Payload.Body), time.Duration(req.ResponseSize)*time.Millisecond)}, nil
}

func provide(ctx context.Context, service string) error {
	term := make(chan os.Signal, 1)
	signal.Notify(term, syscall.SIGTERM)
	ln, err := net.Listen("tcp", *listen)
	if err != nil {
		return err
	}
	var jobs *sdk.Jobs
	if *role == "jobs" {
		jobs = sdk.NewJobs(1, 8)
	}
	provider, work := sdk.NewProvider(sdk.Options{Name: *name}, jobs), &sample.Provider{Addr: *listen}

	var server interface {
		Serve(net.Listener) error
		Stop(context.Context) error
	}
	if *role == "grpc" {
		s := sdkgrpc.NewServer(provider)
		pb.RegisterTestServiceServer(s, calls{Provider: work})
		server = s
	} else {
		server = provider.HTTP(&http.Server{Handler: routes(provider, jobs, work)})
	}
	go server.Serve(ln) //nolint:errcheck // It returns at Stop.
	if _, err := stock.Register(ctx, *registry, "", service, *listen); err != nil {
		return err
	}
	if err := provider.WaitSynced(ctx); err != nil {
		return err
	}
	fmt.Println("started")

	<-term
	return errors.Join(provider.Offline(ctx), server.Stop(ctx))
}

func routes(provider *sdk.Provider, jobs *sdk.Jobs, work *sample.Provider) http.Handler {
	mux := work.Handler()
	handle := func(pattern string, do func(*http.Request) error) {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			if err := do(r); err != nil {
				http.Error(w, err.Error(), http.StatusServiceUnavailable)
			}
		})
	}
	handle("POST /offline", func(r *http.Request) error { return provider.Offline(r.Context()) })
	handle("POST /job", func(r *http.Request) error {
		id, takes := sample.ParseCall(r)
		return jobs.Submit(sdk.Job{
			Run:      func(context.Context) { time.Sleep(takes); fmt.Println("finished", id) },
			HandBack: func() error { fmt.Println("handed back", id); return nil },
		})
	})
	return mux
}

// consume has a resolver that looks the service up only when it is asked to.
func consume(ctx context.Context, service string) error {
	consumer, err := sdk.Subscribe(service, sdk.Options{Name: "checkout"})
	if err != nil {
		return err
	}
	cache := &sample.Cache{Lookup: func(ctx context.Context) ([]string, error) { return stock.Lookup(ctx, *registry, "", service) }}
	discovery := manual.NewBuilderWithScheme("registry")
	resolve := func() {
		var state resolver.State
		if cache.Refresh(ctx) == nil {
			for _, address := range cache.Addresses() {
				state.Addresses = append(state.Addresses, resolver.Address{Addr: address})
			}
			discovery.UpdateState(state)
		}
	}
	discovery.BuildCallback = func(resolver.Target, resolver.ClientConn, resolver.BuildOptions) { go resolve() }
	discovery.ResolveNowCallback = func(resolver.ResolveNowOptions) { go resolve() }

	conn, err := grpc.NewClient("registry:///", append([]grpc.DialOption{
		grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithResolvers(discovery), grpc.WithDisableRetry(), grpc.WithNoProxy(),
	}, sdkgrpc.DialOptions(consumer)...)...)
	if err != nil {
		return err
	}
	fmt.Println("started")
	return http.ListenAndServe(*listen, sample.Door(func(ctx context.Context, id string, work time.Duration) (string, error) {
		reply, err := pb.NewTestServiceClient(conn).UnaryCall(ctx, &pb.SimpleRequest{
			Payload: &pb.Payload{Body: []byte(id)}, ResponseSize: int32(work.Milliseconds()),
		})
		return reply.GetHostname(), err
	}))
}
