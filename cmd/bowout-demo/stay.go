package main

import (
	"context"
	"fmt"
	"io"
	"os/exec"
	"time"
)

const commands = `
It is all still running. In another terminal, try:

  export BOWOUT_SOCKET=%[2]s
  %[1]s status
  %[1]s offline orders --dry-run
  %[1]s offline orders --reason 'trying it out'
  %[1]s online orders
  %[1]s history

Changes in traffic show here. Ctrl-C ends the demo.

`

// stay keeps the load going until ctx ends, and prints a line whenever the set of
// providers with traffic changes or a request is lost.
func (f *fleet) stay(ctx context.Context, out io.Writer) {
	bowout := "bowout"
	if _, err := exec.LookPath(bowout); err != nil {
		bowout = "go run ./cmd/bowout"
	}
	fmt.Fprintf(out, commands, bowout, f.hosts[0].socket)

	lost, shown := 0, ""
	for ctx.Err() == nil {
		load := f.ledger.Start(rate, f.call)
		if pause(ctx, time.Second) != nil {
			load.Stop()
			return
		}
		lost += load.Stop().Lost
		f.ledger.Forget() // This may go on for days.

		var line string
		for _, h := range f.hosts {
			state := "serving"
			if load.Served(h.addr, time.Time{}) == 0 {
				state = "no calls"
			}
			line += fmt.Sprintf("%s %-8s   ", h.addr, state)
		}
		if line += fmt.Sprint(lost, " lost"); line != shown {
			fmt.Fprintln(out, time.Now().Format(time.TimeOnly), " ", line)
			shown = line
		}
	}
}
