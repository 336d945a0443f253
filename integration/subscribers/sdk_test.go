package subscribers

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bowout/bowout/integration/harness"
	"github.com/bowout/bowout/integration/matrix"
	"github.com/bowout/bowout/integration/servers"
)

func sdkApp(role string) harness.Program {
	return harness.GoProgram("integration/cmd/sdkapp", "-role", role)
}

func post(t *testing.T, p *harness.Process, path string) int {
	resp, err := client.Post("http://"+p.Addr()+path, "", nil)
	require.NoError(t, err)
	resp.Body.Close()
	return resp.StatusCode
}

func TestGRPCOnBothSides(t *testing.T) {
	t.Parallel()
	f := matrix.Cell{
		Registries: []servers.Kind{servers.Etcd}, Provider: sdkApp("grpc"), Consumer: sdkApp("grpc-consumer"), Subscriber: true,
	}.Deploy(t, matrix.Bounds{})
	load := f.Consumer.Load(f.Providers...)
	slow := f.Load(10, f.Consumer.Call(400*time.Millisecond))
	f.Roll(load, matrix.Bowout, 2)
	f.Roll(load, matrix.Term, 2)
	t.Log(f.NoneLost(load), "and", f.NoneLost(slow))

	slow = f.Load(10, f.Consumer.Call(400*time.Millisecond))
	f.Traffic(slow, f.Providers...)
	f.Providers[0].Kill()
	assert.Positive(t, slow.Stop().Lost, "the control, a kill with no offline, must lose calls")
}

func TestProviderThatAsksFromAHandlerIsCountedOut(t *testing.T) {
	t.Parallel()
	f := matrix.Cell{
		Registries: []servers.Kind{servers.Etcd}, Provider: sdkApp("http"), Consumer: harness.Poller(harness.Period),
	}.Deploy(t, matrix.Bounds{ConsumerCache: 2 * time.Second, MaxRequest: time.Hour})
	load, p := f.Consumer.Load(f.Providers...), f.Providers[0]
	for range 4 {
		load.Send(f.Consumer.Call(3 * time.Second))
	}
	require.Equal(t, http.StatusOK, post(t, p, "/offline"))
	p.Kill()
	t.Log(f.NoneLost(load))
}

func TestJobsOutlastMaxRequest(t *testing.T) {
	t.Parallel()
	for mode, queued := range map[string]string{"wait_all": "finished", "wait_running": "handed back"} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			w := harness.New(t, servers.Shared(t, servers.Etcd).URL())
			p := w.Host("providers: [{port: $PORT, min_online: 0, consumer_cache: 100ms, max_request: 100ms, jobs: {mode: " + mode + "}}]").Provider(sdkApp("jobs"))
			require.Equal(t, http.StatusOK, post(t, p, "/job?id=long&ms=5000"))
			require.Equal(t, http.StatusOK, post(t, p, "/job?id=queued&ms=500"))
			p.Offline(p.Addr())
			assert.Equal(t, http.StatusServiceUnavailable, post(t, p, "/job?id=late"))
			p.Kill()
			for _, line := range []string{"finished long", queued + " queued"} {
				assert.Equal(t, 1, strings.Count(p.Log(), line), p.Log())
			}
		})
	}
}
