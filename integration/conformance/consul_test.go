package conformance

import (
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/hashicorp/consul/api"
	"github.com/stretchr/testify/require"

	"github.com/bowout/bowout/integration/servers"
	"github.com/bowout/bowout/registry"
	"github.com/bowout/bowout/registry/consul"
	"github.com/bowout/bowout/registry/registrytest"
)

func init() {
	backends = append(backends, backend{
		kind: servers.Consul, open: consul.Open, layouts: []string{"consul/service"},
		faults: func(s *servers.Server, _ string) registrytest.Faults {
			return registrytest.Faults{CutShort: func(t *testing.T, e registry.Entry) {
				require.Error(t, consulCutAfter(t, s, 1).Mark(t.Context(), e))
			}}
		},
	})
}

// consulBehind returns a back end whose writes reach the agent only if allow,
// called before each with its number from 1, says so.
func consulBehind(t *testing.T, s *servers.Server, allow func(write int) bool) registry.Registry {
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: s.Addresses()[0]})
	var writes atomic.Int32
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPut && !allow(int(writes.Add(1))) {
			http.Error(w, "cut off", http.StatusBadGateway)
			return
		}
		proxy.ServeHTTP(w, r)
	}))
	t.Cleanup(front.Close)
	return open(t, consul.Open, registry.Options{Hosts: []string{strings.TrimPrefix(front.URL, "http://")}})
}

func consulCutAfter(t *testing.T, s *servers.Server, writes int) registry.Registry {
	return consulBehind(t, s, func(write int) bool { return write <= writes })
}

func consulAdmin(t testing.TB, s *servers.Server, node int) *api.Client {
	cfg := &api.Config{Address: s.Addresses()[node], Token: s.Token}
	if s.Certs != nil {
		cfg.Scheme, cfg.Transport = "https", &http.Transport{TLSClientConfig: s.Certs.Client()}
	}
	c, err := api.NewClient(cfg)
	require.NoError(t, err)
	return c
}
