package bench

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/bowout/bowout/agent/api"
	"github.com/bowout/bowout/integration/harness"
	"github.com/bowout/bowout/integration/matrix"
	"github.com/bowout/bowout/integration/servers"
	"github.com/bowout/bowout/internal/ledger"
	"github.com/bowout/bowout/internal/sample"
)

func deploy(b *testing.B, prefix string) *matrix.Fleet {
	i := slices.IndexFunc(matrix.Cells, func(c matrix.Cell) bool { return strings.HasPrefix(c.Name, prefix) })
	require.GreaterOrEqual(b, i, 0, "no cell is named %s", prefix)
	return matrix.Cells[i].Deploy(b, matrix.Bounds{})
}

// BenchmarkSubscribers times a stop with 20 ms calls, beside go-zero's own, which
// is the quickest stock stop that loses nothing.
func BenchmarkSubscribers(b *testing.B) {
	var goZero time.Duration
	b.Run("go-zero-sigterm", func(b *testing.B) {
		f := deploy(b, "go-zero/etcd")
		load := f.Load(rate, f.Consumer.Call(harness.Work))
		goZero = median(f.Roll(load, matrix.Term, 5))
		reportTime(b, goZero, "p50")
		report(b, float64(load.Stop().Lost), "lost")
	})
	for _, kind := range []servers.Kind{servers.Etcd, servers.Consul, servers.ZooKeeper, servers.Nacos} {
		for _, via := range []string{"command", "http"} {
			b.Run(string(kind)+"/"+via, func(b *testing.B) {
				took := subscriberStops(b, kind, via == "http")
				if goZero > 0 {
					report(b, float64(goZero)/float64(took), "x-sooner")
				}
			})
		}
	}
}

func subscriberStops(b *testing.B, kind servers.Kind, http bool) time.Duration {
	rounds := 200
	if kind == servers.Nacos {
		rounds = 20 // It shows each change half a second late.
	}
	w := harness.New(b, servers.Shared(b, kind).URL())
	p, spare := pair(w, harness.Acknowledging)
	consumer := w.Host("").Consumer(harness.Subscriber(time.Second))
	consumer.Reach(p, spare)
	p.AwaitSubscribers(1)
	load, client := w.Load(rate, consumer.Call(harness.Work)), p.Client()

	var times, lags []time.Duration
	for range rounds {
		w.Traffic(load, p)
		began := time.Now()
		if http {
			require.True(b, client.Offline(b.Context(), api.OfflineRequest{Target: p.Addr()}, nil).Safe)
		} else {
			p.Offline(p.Addr())
		}
		ended := time.Now()
		last := began
		for _, r := range load.Since(began.Add(-time.Second)) {
			if r.ServedBy == p.Addr() && r.Done.After(last) {
				last = r.Done
			}
		}
		times, lags = append(times, ended.Sub(began)), append(lags, ended.Sub(last))
		require.Equal(b, api.OK, client.Online(b.Context(), api.OnlineRequest{Target: p.Addr()}, nil).Code)
	}
	w.NoneLost(load)
	reportTime(b, median(times), "p50")
	reportTime(b, ledger.Quantile(times, 0.99), "p99")
	reportTime(b, ledger.Quantile(lags, 0.99), "p99-after-last-call")
	return median(times)
}

// BenchmarkSpringStarter times a stop with the starter, beside "offline, sleep 30".
func BenchmarkSpringStarter(b *testing.B) {
	f := deploy(b, "starter-spring/consul")
	load := f.Consumer.Load(f.Providers...)
	took := median(f.Cycle(load, 21))
	f.NoneLost(load)

	load = f.Consumer.Load(f.Providers...)
	script, _ := matrix.Deregister(f.Open(f.Registries[0]), 30*time.Second)(f.Providers[0])
	time.Sleep(6 * time.Second) // The rest of the consumer's cache period.
	reportTime(b, took, "p50")
	reportTime(b, script, "script")
	report(b, float64(load.Stop().Lost), "script-lost")
	report(b, float64(script)/float64(took), "x-sooner")
}

// BenchmarkOtherSubscribers times a stop behind the other starter cells, and the proxies.
func BenchmarkOtherSubscribers(b *testing.B) {
	for _, cell := range []string{"starter-spring/zookeeper", "starter-spring/nacos", "starter-dubbo/zookeeper", "starter-dubbo/nacos", "haproxy/etcd", "nginx/etcd"} {
		b.Run(cell, func(b *testing.B) {
			f := deploy(b, cell)
			load := f.Consumer.Load(f.Providers...)
			took := median(f.Cycle(load, 9))
			f.NoneLost(load)
			reportTime(b, took, "p50")
		})
	}
}

// The bounds for stock consumers. The consumer uses nearly all of its cache period.
const (
	cache      = 2 * time.Second
	maxRequest = time.Second
	period     = cache - 100*time.Millisecond
)

// BenchmarkStockConsumers times a stop on each kind of evidence, beside a careful
// script that sleeps for both bounds.
func BenchmarkStockConsumers(b *testing.B) {
	const inflight = `providers: [{name: orders, port: $PORT, inflight: {url: "http://$ADDR/metrics", metric: ` + sample.InflightMetric + `}}]`
	for _, way := range []struct {
		name, config string
		keepAlive    bool
	}{{"script", "", true}, {"waited", "", true}, {"counted", inflight, true}, {"closed", "", false}} {
		b.Run(way.name, func(b *testing.B) {
			w := onEtcd(b)
			p, spare := pair(w, harness.Short+way.config)
			f := &matrix.Fleet{World: w, Providers: []*harness.Process{p}}
			load := w.NewHost().Consumer(harness.Poller(period, fmt.Sprint("-keep-alive=", way.keepAlive))).Load(p, spare)
			stop := matrix.Bowout
			if way.name == "script" {
				stop = matrix.Deregister(w.Open(p.Registry), cache+maxRequest)
			}
			times := f.Roll(load, stop, 3)
			w.NoneLost(load)
			reportTime(b, median(times), "p50")
			reportTime(b, slices.Max(times), "max")
			reportTime(b, slices.Max(times)-cache, "max-past-cache")
		})
	}
}
