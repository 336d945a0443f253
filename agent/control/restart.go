package control

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"syscall"
	"time"

	"github.com/bowout/bowout/agent/api"
)

// commandGrace is how long an interrupted command has between SIGTERM and SIGKILL.
const commandGrace = 10 * time.Second

// Restart takes a provider offline, runs a command, and brings it back once ready.
type Restart struct {
	Target, Reason string
	// Timeout bounds the offline, and then again the online.
	Timeout time.Duration
	Command []string
	// Stdout and Stderr are handed to the command. They are files because a pipe
	// of ours would be held open by any daemon that the command leaves behind.
	Stdout, Stderr *os.File

	Progress func([]api.Provider)
	// Drained is called with the verdict, just before the command runs.
	Drained func(api.Result)
}

// Run runs the command only after a safe verdict. If the command fails, the
// provider stays offline.
func (r Restart) Run(ctx context.Context, client *api.Client) api.Result {
	if _, err := exec.LookPath(r.Command[0]); err != nil {
		return api.Failure(api.Errorf(api.BadUsage, "nothing was taken offline: %v: check COMMAND", err))
	}
	started, token := time.Now(), rand.Text()
	drained := client.Offline(ctx, api.OfflineRequest{
		Target: r.Target, Timeout: r.Timeout, Reason: r.Reason, Queue: true, Restart: token,
	}, r.Progress)
	if drained.Code != api.OK {
		return Interrupted(ctx, drained)
	}
	r.Drained(drained)

	var res api.Result
	back := api.OnlineRequest{Target: r.Target, Timeout: r.Timeout, Restart: token}
	if err := r.execute(ctx); err == nil {
		res = Interrupted(ctx, client.Online(ctx, back, r.Progress))
	} else {
		back.Abandon = true
		res = client.Online(context.WithoutCancel(ctx), back, nil)
		failure := fmt.Sprintf("%s failed (%v), so the provider stays offline: fix it, then restart again or run `bowout online`", r.Command[0], err)
		if res.Code != api.OK {
			failure += "; also, " + res.Error
		}
		res.Code, res.Error = api.Failed, failure
	}
	res.Safe, res.Changed, res.ElapsedMS = false, true, time.Since(started).Milliseconds()
	for i := range res.Providers {
		if j := indexOf(drained.Providers, res.Providers[i]); j >= 0 {
			carryOver(&res.Providers[i], drained.Providers[j])
		}
	}
	return res
}

func (r Restart) execute(ctx context.Context) error {
	cmd := exec.CommandContext(ctx, r.Command[0], r.Command[1:]...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, r.Stdout, r.Stderr
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	cmd.WaitDelay = commandGrace
	return cmd.Run()
}

// carryOver keeps in the final result on what evidence the command was run, and
// the phases before it, so that no failed task goes unreported.
func carryOver(p *api.Provider, drained api.Provider) {
	p.Evidence = drained.Evidence
	earlier := slices.DeleteFunc(slices.Clone(drained.Phases), func(old api.Phase) bool {
		return slices.ContainsFunc(p.Phases, func(phase api.Phase) bool { return phase.Name == old.Name })
	})
	p.Phases = append(earlier, p.Phases...)
}
