// Command consumer is a front door to a service. It polls the registry as a stock
// consumer does and, with -subscribe, also takes notices from the agent at
// BOWOUT_SOCKET. Its calls come from the address that it listens on.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"net"
	"net/http"
	"time"

	"github.com/bowout/bowout/integration/stock"
	"github.com/bowout/bowout/internal/sample"
)

var (
	registry  = flag.String("registry", "", "registry `URL`")
	layout    = flag.String("layout", "", "layout, if not the registry's default")
	name      = flag.String("name", "", "the providers' application name")
	listen    = flag.String("listen", "", "host:port of the front door")
	period    = flag.Duration("period", time.Second, "time between lookups")
	subscribe = flag.Bool("subscribe", false, "take notices")
	keepAlive = flag.Bool("keep-alive", true, "reuse connections")
)

func main() {
	flag.Parse()
	log.Fatal(run(context.Background()))
}

func run(ctx context.Context) error {
	listener, err := net.Listen("tcp", *listen)
	if err != nil {
		return err
	}
	service := stock.Service(*registry, *layout, *name)
	cache := &sample.Cache{Lookup: func(ctx context.Context) ([]string, error) {
		return stock.Lookup(ctx, *registry, *layout, service)
	}}
	if err := cache.Refresh(ctx); err != nil {
		log.Print(err)
	}
	go cache.Poll(ctx, *period)

	dialer := &net.Dialer{LocalAddr: &net.TCPAddr{IP: listener.Addr().(*net.TCPAddr).IP}}
	transport := &http.Transport{DialContext: dialer.DialContext, MaxIdleConnsPerHost: 64, DisableKeepAlives: !*keepAlive}
	call := cache.Stock(transport)
	if *subscribe {
		return fmt.Errorf("-subscribe needs the SDK")
	}
	fmt.Println("started")
	return http.Serve(listener, sample.Door(call))
}
