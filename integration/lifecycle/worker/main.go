// Command worker is a provider on the Go SDK. It serves calls if it has -listen,
// and runs jobs if it has -jobs. Its shutdown hook takes it offline first.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/bowout/bowout/integration/stock"
	"github.com/bowout/bowout/internal/sample"
	"github.com/bowout/bowout/sdk"
)

var (
	registry = flag.String("registry", "", "registry `URL`")
	name     = flag.String("name", "", "application name")
	listen   = flag.String("listen", "", "host:port to serve on and to register")
	gate     = flag.String("jobs", "", "submit three jobs at each SIGUSR1, which last until this `file` exists")
	figures  = flag.String("figures", "", "publish the job figures at this host:port, and do not talk to the agent")
	stubborn = flag.Bool("stubborn", false, "ignore SIGTERM")
)

func main() {
	flag.Parse()
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGTERM, syscall.SIGUSR1)
	if *stubborn {
		signal.Ignore(syscall.SIGTERM)
	}
	var jobs *sdk.Jobs
	if *gate != "" {
		jobs = sdk.NewJobs(1, 10)
	}
	var (
		provider *sdk.Provider
		server   *sdk.Server
		err      error
	)
	if *figures != "" {
		err = publish(jobs)
	} else {
		provider = sdk.NewProvider(sdk.Options{Name: *name}, jobs)
		if *listen != "" {
			server, err = serve(ctx, provider)
		} else {
			err = provider.WaitSynced(ctx)
		}
	}
	if err != nil {
		return err
	}
	fmt.Println("started")

	for <-signals == syscall.SIGUSR1 {
		submit(jobs)
	}
	if provider != nil {
		if err := provider.Offline(ctx); err != nil {
			return err
		}
		fmt.Println("offline in the hook")
	}
	if server != nil {
		return server.Stop(ctx)
	}
	return nil
}

func serve(ctx context.Context, provider *sdk.Provider) (*sdk.Server, error) {
	listener, err := net.Listen("tcp", *listen)
	if err != nil {
		return nil, err
	}
	routes := (&sample.Provider{Addr: *listen}).Handler()
	routes.HandleFunc("POST /offline", func(w http.ResponseWriter, r *http.Request) {
		if err := provider.Offline(r.Context()); err != nil {
			log.Print(err)
			w.WriteHeader(http.StatusInternalServerError)
		}
	})
	server := provider.HTTP(&http.Server{Handler: routes})
	go server.Serve(listener) //nolint:errcheck // It returns at Stop.
	_, err = stock.Register(ctx, *registry, "", stock.Service(*registry, "", *name), *listen)
	return server, err
}

// publish does what a provider in any language can: two figures and two URLs.
func publish(jobs *sdk.Jobs) error {
	listener, err := net.Listen("tcp", *figures)
	if err != nil {
		return err
	}
	routes := http.NewServeMux()
	routes.HandleFunc("GET /metrics", func(w http.ResponseWriter, _ *http.Request) {
		running, queued, _ := jobs.Counts()
		fmt.Fprintf(w, "jobs{state=\"running\"} %d\njobs{state=\"queued\"} %d\n", running, queued)
	})
	routes.HandleFunc("POST /intake/{change}", func(_ http.ResponseWriter, r *http.Request) {
		fmt.Println("intake", r.PathValue("change"))
	})
	go http.Serve(listener, routes) //nolint:errcheck // It lasts as long as the process.
	return nil
}

func submit(jobs *sdk.Jobs) {
	for i := range 3 {
		err := jobs.Submit(sdk.Job{
			Run: func(context.Context) {
				fmt.Println("job began")
				for _, err := os.Stat(*gate); err != nil; _, err = os.Stat(*gate) {
					time.Sleep(50 * time.Millisecond)
				}
				time.Sleep(time.Duration(i) * 300 * time.Millisecond)
				fmt.Println("job done")
			},
			HandBack: func() error {
				fmt.Println("job handed back")
				return nil
			},
		})
		if err != nil {
			fmt.Println("job refused:", err)
		}
	}
}
