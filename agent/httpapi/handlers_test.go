package httpapi

import (
	"context"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bowout/bowout/agent/api"
	"github.com/bowout/bowout/notify/wire"
)

func TestRequestsArriveWhole(t *testing.T) {
	service := &stub{result: safe}
	f := start(t, service)
	for _, target := range []string{"orders", "/services/orders", "a//b/../c", "..", "[::1]:80", "g/I:1.0 ?#%41\n", api.TargetAll} {
		want := api.OfflineRequest{
			Target: target, Timeout: 1500 * time.Microsecond, Reason: "a&force=true;\x1b", Restart: "r", OwnRequests: 2,
			Stop: true, Hold: true, Queue: true, DryRun: true, NoWait: true,
		}
		require.NoError(t, f.client.Offline(t.Context(), want, nil).Err(), target)
		assert.Equal(t, want, service.last().offline)
	}
	by := service.last().by
	assert.Equal(t, api.Caller{Name: by.Name, Operator: true, Local: true, UID: uint32(os.Geteuid()), PID: os.Getpid()}, by)

	want := api.OnlineRequest{Target: ":80", Timeout: time.Minute, Release: true, Restart: "r", Abandon: true}
	require.NoError(t, f.client.Online(t.Context(), want, nil).Err())
	assert.Equal(t, want, service.last().online)
}

func TestEachExitCodeHasItsOwnStatus(t *testing.T) {
	for code, status := range []int{200, 500, 400, 404, 409, 504, 502, 503} {
		f := start(t, &stub{result: api.Result{Safe: true, Code: api.Code(code)}})
		assert.Equal(t, status, f.status(local, http.MethodPost, offlinePath))
		res := f.client.Offline(t.Context(), api.OfflineRequest{Target: "orders"}, nil)
		assert.Equal(t, api.Code(code), res.Code)
		assert.Equal(t, code == 0, res.Safe)
	}
}

func TestOfflineIs200OnlyWhenSafe(t *testing.T) {
	f := start(t, &stub{result: safe})
	for _, query := range []string{"?no-wait=true", "?dry-run", "?dry_run=1"} {
		resp, body := f.send(local, http.MethodPost, offlinePath+query, "")
		assert.Equal(t, http.StatusAccepted, resp.StatusCode)
		assert.Contains(t, body, `"safe":false`)
	}
	assert.Equal(t, http.StatusAccepted, f.status(local, http.MethodPost, offlinePath, "Accept", api.EventStream))

	f = start(t, &stub{})
	assert.Equal(t, http.StatusInternalServerError, f.status(local, http.MethodPost, offlinePath))
	assert.Equal(t, http.StatusOK, f.status(local, http.MethodPost, "/v1/providers/orders/online"))
}

func TestListsAreNeverNull(t *testing.T) {
	for _, res := range []api.Result{{}, safe, {Providers: []api.Provider{{Entries: []api.Entry{{}}}}}} {
		f := start(t, &stub{result: res})
		for _, path := range []string{"/v1/providers", "/v1/offlines", "/v1/history", "/v1/doctor", "/v1/nothing"} {
			_, body := f.send(local, http.MethodGet, path, "")
			assert.Contains(t, body, "[")
			assert.NotContains(t, body, "null")
		}
	}
}

func TestMistakesChangeNothing(t *testing.T) {
	service := &stub{result: safe}
	f := start(t, service)
	for _, query := range []string{
		"dryrun=true", "timeout=30", "timeout=0", "timeout=-1s", "force=", "force=maybe", "stop=1&stop=0",
		"reason=%zz", "own-requests=-1", "reason=" + strings.Repeat("x", api.MaxText+1),
	} {
		assert.Equal(t, http.StatusBadRequest, f.status(local, http.MethodPost, offlinePath+"?"+query), query)
	}
	for _, method := range []string{http.MethodGet, http.MethodHead, http.MethodPut} {
		assert.Equal(t, http.StatusMethodNotAllowed, f.status(operate, method, offlinePath))
	}
	for body, status := range map[string]int{`{"dry_run": true}`: 400, strings.Repeat(" ", maxBody+1): 413} {
		resp, _ := f.send(operate, http.MethodPost, offlinePath, body)
		assert.Equal(t, status, resp.StatusCode)
	}
	for _, count := range []string{"", "{}", "null", `{"requests": -1}`, `{"requests": 0, "jobs_running": -1}`} {
		resp, _ := f.send(local, http.MethodPost, "/v1/reports/q1", count)
		assert.Equal(t, http.StatusBadRequest, resp.StatusCode, count)
	}
	assert.Equal(t, http.StatusBadRequest, f.status(local, http.MethodPost, "/v1/providers/orders/online?abandon"))
	assert.Equal(t, http.StatusBadRequest, f.status(local, http.MethodGet, "/v1/notices?name=x"))
	assert.Equal(t, http.StatusBadRequest, f.status(local, http.MethodGet, "/v1/notices?"+strings.Repeat("service=s&", api.MaxServices+1)))
	assert.Zero(t, service.last().calls)
}

func TestClosingTellsAWaitingCallerThatTheAgentIsDown(t *testing.T) {
	f := start(t, &stub{result: api.Result{Code: api.Deadline}, wait: func(ctx context.Context, progress func([]api.Provider)) {
		progress(safe.Providers)
		<-ctx.Done()
	}})
	res := f.client.Offline(t.Context(), api.OfflineRequest{Target: "orders"}, func(providers []api.Provider) {
		assert.Equal(t, "orders", providers[0].Name)
		go f.Close()
	})
	assert.Equal(t, api.AgentDown, res.Code)
}

func TestAWaitOutlastsEveryTimeout(t *testing.T) {
	t.Parallel()
	f := start(t, &stub{result: safe, wait: func(ctx context.Context, _ func([]api.Provider)) {
		select {
		case <-ctx.Done():
			t.Error("the request was cancelled")
		case <-time.After(ioTimeout + time.Second):
		}
	}})
	streamed := make(chan api.Result)
	go func() { streamed <- f.client.Offline(t.Context(), api.OfflineRequest{Target: "orders"}, nil) }()
	assert.Equal(t, http.StatusOK, f.status(operate, http.MethodPost, offlinePath))
	assert.NoError(t, (<-streamed).Err())
}

func TestSubscriberProtocol(t *testing.T) {
	service := &stub{}
	f := start(t, service)
	req := api.SubscribeRequest{Services: []string{"a\n\nevent: synced\ndata: {}\n\n", "b"}, Name: "n", Instance: "i", Proxy: true}
	stream, err := f.client.Subscribe(t.Context(), req)
	require.NoError(t, err)
	defer stream.Close()
	assert.Equal(t, req, service.last().subscribe)

	notice := wire.Notice{ID: "n/1", Service: req.Services[0], Address: "127.0.0.1:1"}
	for _, want := range []wire.Event{{Name: wire.EventOffline, Notice: notice}, {Name: wire.EventSynced}} {
		got, err := stream.Next()
		require.NoError(t, err)
		assert.Equal(t, want, got)
	}
	require.NoError(t, f.client.Acknowledge(t.Context(), notice.ID))
	assert.Equal(t, notice.ID, service.last().id)
	require.NoError(t, f.client.Goodbye(t.Context(), stream.ID))
	assert.Equal(t, "s1", service.last().id)

	stale := start(t, &stub{result: api.Result{Code: api.NotFound}})
	assert.Equal(t, http.StatusNotFound, stale.status(local, http.MethodPost, "/v1/notices/old/ack"))
}

func TestReporterProtocol(t *testing.T) {
	service := &stub{}
	f := start(t, service)
	stream, err := f.client.Report(t.Context(), "orders", true)
	require.NoError(t, err)
	defer stream.Close()
	for _, want := range []api.ReportEvent{{State: &wire.State{ReadOnly: true}}, {Question: &wire.Question{ID: "q1"}}} {
		got, err := stream.Next()
		require.NoError(t, err)
		assert.Equal(t, want, got)
	}
	_, err = stream.Next()
	assert.Equal(t, api.AgentDown, api.CodeOf(err))

	count := wire.Count{Requests: 1, Ports: []int{80}, JobsRunning: 2, JobsQueued: 3, HandedBack: 4}
	require.NoError(t, f.client.Answer(t.Context(), "q1", count))
	assert.Equal(t, count, service.last().count)
}

func TestProbesSayOnlyYesOrNo(t *testing.T) {
	up, down := start(t, &stub{}), start(t, &stub{result: api.Result{Code: api.RegistryDown, Error: "a secret"}})
	for _, c := range []struct {
		f          *fixture
		path, want string
	}{
		{up, "/readyz", "yes"}, {up, "/v1/providers/orders/ready", "yes"}, {down, "/healthz", "yes"},
		{down, "/readyz", "no"}, {down, "/v1/providers/orders/ready", "no"},
		{up, "/v1/providers/draining/ready", "no"}, {up, "/v1/providers/@pid:1/ready", "no"},
	} {
		resp, body := c.f.send("", http.MethodGet, c.path, "", "Host", "balancer.example")
		assert.Equal(t, c.want+"\n", body, c.path)
		assert.Equal(t, c.want == "yes", resp.StatusCode == http.StatusOK, c.path)
		assert.Equal(t, resp.StatusCode, c.f.status("", http.MethodOptions, c.path))
	}
}
