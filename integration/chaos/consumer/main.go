// Command consumer calls a service at a steady rate, with no retries, and prints
// a record.Call for each. Unlike a front door it can say how old its list was.
package main

import (
	"context"
	"encoding/json"
	"flag"
	"log"
	"net/http"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/bowout/bowout/integration/chaos/record"
	"github.com/bowout/bowout/integration/stock"
	"github.com/bowout/bowout/internal/ledger"
	"github.com/bowout/bowout/internal/sample"
	"github.com/bowout/bowout/sdk"
)

const (
	period, gap = 400 * time.Millisecond, 40 * time.Millisecond
	// One call in slowEvery takes slow, so that a drain nearly always meets one.
	quick, slow, slowEvery = 20 * time.Millisecond, 250 * time.Millisecond, 4
)

var (
	registry  = flag.String("registry", "", "registry `URL`")
	service   = flag.String("service", "", "the service to call")
	ip        = flag.String("ip", "", "the address to call from")
	subscribe = flag.Bool("subscribe", false, "take notices")
)

func main() {
	flag.Parse()
	ctx := context.Background()
	var listed atomic.Pointer[time.Time]
	listed.Store(&time.Time{})
	lookup := func(ctx context.Context) ([]string, error) {
		began := time.Now()
		addresses, err := stock.Lookup(ctx, *registry, "", *service)
		if err == nil {
			listed.Store(&began)
		}
		return addresses, err
	}
	start := poller
	if *subscribe {
		start = subscriber
	}
	choose := start(ctx, lookup)

	var printing sync.Mutex
	out, transport := json.NewEncoder(os.Stdout), sample.Transport(*ip)
	for n, tick := 0, time.Tick(gap); ; n++ {
		<-tick
		call := record.Call{Listed: *listed.Load(), Sent: time.Now()}
		address, done := choose()
		if call.Listed.IsZero() && address == "" {
			continue // It has not started yet.
		}
		go func() {
			call.Address, call.Err = address, send(ctx, transport, address, n)
			call.Done = time.Now()
			done()
			printing.Lock()
			defer printing.Unlock()
			if err := out.Encode(call); err != nil {
				log.Fatal(err)
			}
		}()
	}
}

// send returns what went wrong, if anything.
func send(ctx context.Context, via http.RoundTripper, address string, n int) string {
	if address == "" {
		return "no provider is listed"
	}
	work := quick
	if n%slowEvery == 0 {
		work = slow
	}
	if _, err := ledger.Post(ctx, via, address, "", work); err != nil {
		return err.Error()
	}
	return ""
}

// chooser returns an address or "", and what to call when the request is over.
type chooser func() (address string, done func())

func poller(ctx context.Context, lookup sdk.Lookup) chooser {
	cache, turn := &sample.Cache{Lookup: lookup}, 0
	if err := cache.Refresh(ctx); err != nil {
		log.Print(err)
	}
	go cache.Poll(ctx, period)
	return func() (string, func()) {
		addresses := cache.Addresses()
		if turn++; len(addresses) == 0 {
			return "", func() {}
		}
		return addresses[turn%len(addresses)], func() {}
	}
}

// subscriber makes no call before it is counted, or the declaration that every
// consumer subscribes would be false for a moment.
func subscriber(ctx context.Context, lookup sdk.Lookup) chooser {
	consumer, err := sdk.Subscribe(*service, sdk.Options{Name: "checkout"})
	if err == nil {
		err = consumer.WaitSynced(ctx)
	}
	if err != nil {
		log.Fatal(err)
	}
	pool := consumer.NewPool(lookup, period)
	return func() (string, func()) {
		call, err := pool.Choose()
		if err != nil {
			return "", func() {}
		}
		return call.Address, call.Done
	}
}
