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
	"github.com/bowout/bowout/sdk"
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
	ip, _, err := net.SplitHostPort(*listen)
	if err != nil {
		return err
	}
	transport := sample.Transport(ip)
	transport.DisableKeepAlives = !*keepAlive
	service := stock.Service(*registry, *layout, *name)
	lookup := func(ctx context.Context) ([]string, error) { return stock.Lookup(ctx, *registry, *layout, service) }

	var call sample.Caller
	if *subscribe {
		consumer, err := sdk.Subscribe(service, sdk.Options{Name: "checkout"})
		if err != nil {
			return err
		}
		call = sample.Subscriber(consumer.NewPool(lookup, *period), transport)
	} else {
		cache := &sample.Cache{Lookup: lookup}
		if err := cache.Refresh(ctx); err != nil {
			log.Print(err)
		}
		go cache.Poll(ctx, *period)
		call = cache.Stock(transport)
	}
	fmt.Println("started")
	return http.ListenAndServe(*listen, sample.Door(call))
}
