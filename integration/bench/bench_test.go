// Package bench measures bowout beside what people do without it. Each benchmark
// sets its own number of rounds, so run them with -benchtime 1x on an idle machine.
package bench

import (
	"context"
	"testing"
	"time"

	"github.com/prometheus/procfs"
	"github.com/stretchr/testify/require"

	"github.com/bowout/bowout/agent/api"
	"github.com/bowout/bowout/integration/harness"
	"github.com/bowout/bowout/integration/servers"
	"github.com/bowout/bowout/internal/ledger"
	"github.com/bowout/bowout/notify/wire"
)

// rate is the load in requests a second: each of two providers always has a call running.
const rate = 200

func onEtcd(b *testing.B) *harness.World {
	return harness.New(b, servers.Shared(b, servers.Etcd).URL())
}

// pair starts a provider with an agent, and a spare that satisfies the guard.
func pair(w *harness.World, config string) (p, spare *harness.Process) {
	return w.Host(config).Provider(harness.GoProvider()), w.NewHost().Provider(harness.GoProvider())
}

func median(times []time.Duration) time.Duration { return ledger.Quantile(times, 0.5) }

// report adds a figure, and drops the meaningless time of the whole benchmark.
func report(b *testing.B, value float64, unit string) {
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(value, unit)
}

func reportTime(b *testing.B, d time.Duration, name string) {
	report(b, float64(d)/float64(time.Millisecond), name+"-ms")
}

// cycles takes the target offline and back over HTTP, and returns the time of each offline.
func cycles(b *testing.B, h *harness.Host, target string, n int) []time.Duration {
	client := h.Client()
	defer client.Close()
	times := make([]time.Duration, n)
	for i := range times {
		began := time.Now()
		result := client.Offline(b.Context(), api.OfflineRequest{Target: target}, nil)
		times[i] = time.Since(began)
		require.True(b, result.Safe, result.Error)
		require.Equal(b, "acknowledged", result.Providers[0].Evidence.NewCalls)
		result = client.Online(b.Context(), api.OnlineRequest{Target: target}, nil)
		require.Equal(b, api.OK, result.Code, result.Error)
	}
	return times
}

// acknowledge adds a subscriber that makes no calls, and acknowledges at once.
func acknowledge(b *testing.B, h *harness.Host, name string, services ...string) {
	client, ctx := h.Client(), b.Context()
	stream, err := client.Subscribe(ctx, api.SubscribeRequest{Services: services, Name: name})
	require.NoError(b, err)
	synced, failed := context.WithCancelCause(ctx)
	go func() {
		for {
			event, err := stream.Next()
			switch {
			case err != nil:
				failed(err)
				return
			case event.Name == wire.EventSynced:
				failed(nil)
			case event.Name == wire.EventOffline:
				_ = client.Acknowledge(ctx, event.Notice.ID) // The offline fails if this does.
			}
		}
	}()
	<-synced.Done()
	require.Equal(b, context.Canceled, context.Cause(synced))
}

// usage is what a process holds, and what it has used so far.
type usage struct {
	mib, cpuSeconds, ioBytes, descriptors float64
}

func usageOf(b *testing.B, pid int) usage {
	proc, err := procfs.NewProc(pid)
	require.NoError(b, err)
	stat, err := proc.Stat()
	require.NoError(b, err)
	io, err := proc.IO()
	require.NoError(b, err)
	fds, err := proc.FileDescriptorsLen()
	require.NoError(b, err)
	return usage{float64(stat.ResidentMemory()) / (1 << 20), stat.CPUTime(), float64(io.RChar + io.WChar), float64(fds)}
}

// observe watches the agent for d, and reports its memory, CPU and traffic.
func observe(b *testing.B, h *harness.Host, d time.Duration, name string) {
	before := usageOf(b, h.Agent.PID())
	time.Sleep(d)
	after := usageOf(b, h.Agent.PID())
	report(b, after.mib, name+"-MiB")
	report(b, 100*(after.cpuSeconds-before.cpuSeconds)/d.Seconds(), name+"-%core")
	report(b, (after.ioBytes-before.ioBytes)/d.Seconds(), name+"-B/s")
}
