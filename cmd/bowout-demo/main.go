// Command bowout-demo restarts three providers under load in three ways, and
// prints what each way lost and how long it took. It needs nothing installed: etcd
// is embedded, and the agents and providers are copies of this program.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/bowout/bowout/agent/daemon"
	"github.com/bowout/bowout/internal/ledger"
)

const (
	rate = 200
	work = 20 * time.Millisecond
	// cache is how long the consumer keeps its list, and sleep is what a careful
	// script would allow for that. In production both are ten times as long.
	cache = 2 * time.Second
	sleep = 3 * time.Second
)

func main() {
	stay := flag.Bool("stay", false, "leave everything running, and print commands to try")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	var err error
	switch args := flag.Args(); {
	case len(args) == 0:
		err = demo(ctx, os.Stdout, *stay)
	case len(args) == 2 && args[0] == roleAgent:
		err = daemon.Run(ctx, daemon.Options{Config: args[1], Log: os.Stderr, Version: "demo"})
	case len(args) == 3 && args[0] == roleProvider:
		err = runProvider(ctx, args[1], args[2])
	default:
		flag.Usage()
		os.Exit(2)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "bowout-demo:", err)
		os.Exit(1)
	}
}

func demo(ctx context.Context, out io.Writer, stay bool) error {
	f := new(fleet)
	defer f.close()
	if err := f.start(ctx); err != nil {
		return f.explain(ctx, err)
	}
	fmt.Fprintf(out, "Three providers are registered in etcd. A consumer sends them %d requests a second,\n", rate)
	fmt.Fprintf(out, "keeps its list for %v and never retries. Each way restarts all three with SIGKILL.\n\n", cache)

	const row = "%-28v %8v %6v %14v\n"
	fmt.Fprintf(out, row, "", "requests", "lost", "time per stop")
	var last ledger.Tally
	for _, way := range []struct {
		name    string
		prepare func(context.Context, *host) error
	}{
		{"deregister, kill", f.deregister(0)},
		{fmt.Sprintf("deregister, sleep %v, kill", sleep), f.deregister(sleep)},
		{"bowout offline, kill", offline},
	} {
		tally, took, err := f.roll(ctx, way.prepare)
		if err != nil {
			return f.explain(ctx, fmt.Errorf("%s: %w", way.name, err))
		}
		fmt.Fprintf(out, row, way.name, tally.Requests, tally.Lost, fmt.Sprint(took.Milliseconds(), " ms"))
		last = tally
	}
	if last.Lost > 0 {
		return errors.New("bowout lost requests: " + last.String())
	}
	fmt.Fprintln(out, "\nbowout told the consumer, and answered once the consumer had finished its last call.")
	if stay {
		f.stay(ctx, out)
	}
	return nil
}
