package operator

import (
	"crypto/tls"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bowout/bowout/agent/api"
	"github.com/bowout/bowout/integration/harness"
	"github.com/bowout/bowout/integration/servers"
)

// as returns a command line that runs a program as another user, from a copy that
// this user may read. Groups is empty or a list of gids.
func as(h *harness.Host, uid int, groups string, argv ...string) []string {
	t := h.World.T
	require.NoError(t, os.Chmod(filepath.Dir(h.Dir), 0o755))
	copied := filepath.Join(h.Dir, filepath.Base(argv[0]))
	servers.Run(t, "", "cp", "--update", argv[0], copied)
	if groups == "" {
		groups = fmt.Sprint(uid)
	}
	return append([]string{"setpriv", fmt.Sprint("--reuid=", uid), fmt.Sprint("--regid=", uid), "--groups=" + groups, copied}, argv[1:]...)
}

func providerAs(h *harness.Host, uid int) *harness.Process {
	return h.Provider(func(t testing.TB, at harness.Place) harness.App {
		app := harness.GoProvider()(t, at)
		app.Argv = as(h, uid, "", app.Argv...)
		return app
	})
}

func TestAnotherUserMayReadButNotChange(t *testing.T) {
	const owner, stranger, operators = 64001, 64002, "64003"
	h := newWorld(t).Host(quick + "group: \"" + operators + "\"\n")
	p := providerAs(h, owner)
	expect := func(want api.Code, uid int, groups string, args ...string) {
		t.Helper()
		code, out := output(h, as(h, uid, groups, append([]string{harness.Binary(t)}, args...)...)...)
		require.Equal(t, want, api.Code(code), "uid %d: %v: %s", uid, args, out)
	}

	expect(api.OK, stranger, "", "status", h.Addr())
	expect(api.Refused, stranger, "", "offline", h.Addr())
	expect(api.Refused, stranger, "", "offline", "--all", "--force", "--stop")
	expect(api.Refused, stranger, "", "restart", "--pid", fmt.Sprint(p.PID()), "--", "true")
	require.Equal(t, api.Online, h.Expect(api.OK, "status", h.Addr()).Providers[0].State)

	expect(api.OK, owner, "", "offline", h.Addr())
	assert.Contains(t, h.AwaitState(api.Drained).By, fmt.Sprint(owner))
	expect(api.Refused, stranger, "", "online", h.Addr())
	// More groups than the first guess at their number.
	expect(api.OK, stranger, strings.Repeat("7,", 40)+operators, "online", h.Addr())
	assert.False(t, p.Exited())
}

func TestTheUnitsCapabilitiesSuffice(t *testing.T) {
	h := newWorld(t).NewHost()
	p := providerAs(h, 64001)
	unit := read(t, servers.Root(t), "deploy/systemd/bowout.service")
	capabilities := regexp.MustCompile(`(?m)^CapabilityBoundingSet=(.+)$`).FindStringSubmatch(unit)[1]
	kept := strings.NewReplacer(" ", "", "cap_", ",+").Replace(strings.ToLower(capabilities))

	h.Configure(quick)
	h.Agent = h.World.Start("agent", exec.Command("setpriv", "--no-new-privs", "--inh-caps=-all", "--bounding-set=-all"+kept,
		harness.Binary(t), "agent", "--config", h.ConfigFile()))
	awaitLog(h, "agent ready")
	assert.Equal(t, []int{p.PID()}, h.AwaitState(api.Online).PIDs)
	h.Offline(h.Addr(), "--stop")
	h.World.Until("the provider has exited", p.Exited)
}

func TestTheTCPListenerRefuses(t *testing.T) {
	w := newWorld(t)
	config, address := listener(t)
	h := w.Host(quick + config)
	h.Provider(harness.GoProvider())
	provider := "http://" + address + "/v1/providers/" + h.Addr()

	for name, c := range map[string]struct {
		method, token, body string
		headers             []string
		want                int
	}{
		"no token":            {http.MethodPost, "", "", nil, http.StatusUnauthorized},
		"a wrong token":       {http.MethodPost, operateToken + "x", "", nil, http.StatusUnauthorized},
		"the read token":      {http.MethodPost, readToken, "", nil, http.StatusForbidden},
		"the subscribe token": {http.MethodPost, subscribeToken, "", nil, http.StatusForbidden},
		"a foreign Origin":    {http.MethodPost, operateToken, "", []string{"Origin", "http://other.example"}, http.StatusForbidden},
		"a foreign Host":      {http.MethodPost, operateToken, "", []string{"Host", "other.example"}, http.StatusForbidden},
		"an oversized body":   {http.MethodPost, operateToken, strings.Repeat(" ", 17<<10), nil, http.StatusRequestEntityTooLarge},
		"a GET":               {http.MethodGet, operateToken, "", nil, http.StatusMethodNotAllowed},
	} {
		status, body := fetch(t, c.method, provider+"/offline", c.token, c.body, c.headers...)
		assert.Equal(t, c.want, status, "%s: %s", name, body)
	}
	events, err := h.Client().History(t.Context(), 0)
	require.NoError(t, err)
	require.Empty(t, events)

	expect := func(want int, method, url, token string) string {
		t.Helper()
		status, body := fetch(t, method, url, token, "")
		require.Equal(t, want, status, body)
		return body
	}
	expect(http.StatusOK, http.MethodGet, "http://"+address+"/readyz", "")
	expect(http.StatusOK, http.MethodGet, provider+"/ready", "")
	assert.Contains(t, expect(http.StatusOK, http.MethodPost, provider+"/offline", operateToken), `"safe":true`)
	expect(http.StatusServiceUnavailable, http.MethodGet, provider+"/ready", "")

	metrics := expect(http.StatusOK, http.MethodGet, "http://"+address+"/metrics", readToken)
	assert.Contains(t, metrics, `bowout_events_total{action="offline"} 1`)
	assert.Contains(t, metrics, `bowout_provider_offline_seconds{address="`+h.Addr()+`",hold="false"`)
	for _, name := range regexp.MustCompile(`bowout_\w+`).FindAllString(read(t, servers.Root(t), "deploy/prometheus/alerts.yaml"), -1) {
		assert.Contains(t, metrics, "# TYPE "+name+" ", "an alert uses it")
	}
	assert.NotContains(t, h.Agent.Log(), operateToken)
}

func TestTLSWithClientCertificates(t *testing.T) {
	w := newWorld(t)
	certs := servers.NewCerts(t)
	config, address := listener(t)
	w.Host(config + fmt.Sprintf("tls: {cert_file: %q, key_file: %q, ca_file: %[1]q}\n", certs.CertFile, certs.KeyFile))
	status := func(scheme, token string, config *tls.Config) api.Code {
		client := api.NewTCPClient(scheme+address, token, config)
		defer client.Close()
		return client.Status(t.Context(), "").Code
	}
	assert.Equal(t, api.OK, status("https://", readToken, certs.Client()))
	assert.Equal(t, api.Refused, status("https://", "", certs.Client()))
	assert.Equal(t, api.AgentDown, status("https://", readToken, &tls.Config{RootCAs: certs.Client().RootCAs}))
	assert.Equal(t, api.AgentDown, status("http://", readToken, nil))
}
