package conformance

import (
	"crypto/rand"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bowout/bowout/integration/servers"
	"github.com/bowout/bowout/integration/stock"
	"github.com/bowout/bowout/registry"
	"github.com/bowout/bowout/registry/eureka"
	"github.com/bowout/bowout/registry/registrytest"
)

var eurekaBackend = backend{
	kind: servers.EurekaUncached, open: eureka.Open, layouts: []string{"eureka/instance"},
	faults: func(*servers.Server, string) registrytest.Faults { return registrytest.Faults{AnonymousMark: true} },
	settle: awaitWholeList,
}

// awaitWholeList waits until the list of all applications has an instance. Eureka
// caches each list by itself, for up to 3 minutes, so one can be behind another.
func awaitWholeList(t *testing.T, s *servers.Server, service, address string) {
	id := strings.Replace(address, ":", ":"+service+":", 1)
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "http://"+s.Addresses()[0]+"/eureka/apps/", nil)
		require.NoError(c, err)
		req.Header.Set("Accept", "application/json")
		resp, err := http.DefaultClient.Do(req)
		require.NoError(c, err)
		defer resp.Body.Close()
		list, err := io.ReadAll(resp.Body)
		require.NoError(c, err)
		require.Contains(c, string(list), id)
	}, 4*time.Minute, 20*time.Millisecond)
}

func init() { backends = append(backends, eurekaBackend) }

// The server here has a password, and a cache that stays as it is for the whole test.
func TestEurekaReadsPastTheResponseCache(t *testing.T) {
	t.Parallel()
	s := servers.Start(t, servers.Eureka, servers.Auth(), servers.Extra("eureka.server.response-cache-update-interval-ms=86400000"))
	at := "eureka://" + s.Username + ":" + s.Password + "@" + s.Addresses()[0]
	h := harness{eurekaBackend, s, "eureka/instance"}
	ctx, host := t.Context(), ownHost()
	register := func(address string) stock.Deregister {
		deregister, err := stock.Register(ctx, at, "", "orders", address)
		require.NoError(t, err)
		return deregister
	}
	withdraw, withdrawPeer := register(host+":8080"), register("127.0.0.9:8080")
	r := h.Open(t)
	e := awaitEntries(t, r, host, 1, registry.Serving)[0]
	pool := func() (addresses []string) {
		members, err := r.Pool(ctx, e)
		require.NoError(t, err)
		for _, m := range members {
			addresses = append(addresses, m.Addresses...)
		}
		return addresses
	}
	require.Len(t, pool(), 2)

	require.NoError(t, r.Mark(ctx, e))
	assert.Equal(t, []string{"127.0.0.9:8080"}, pool())
	awaitEntries(t, r, host, 1, registry.Disabled)
	require.NoError(t, withdrawPeer(ctx))
	assert.Empty(t, pool(), "a peer that is only in the cache")
	cached, err := stock.Lookup(ctx, at, "", "orders")
	require.NoError(t, err)
	require.Len(t, cached, 2, "the cache has not changed")

	require.NoError(t, withdraw(ctx))
	awaitEntries(t, r, host, 0, registry.Serving)
	withdraw = register(host + ":8080")
	awaitEntries(t, r, host, 1, registry.Serving)
	require.NoError(t, withdraw(ctx))

	opts := s.Options(t)
	opts.Password = "wrong-secret"
	_, err = open(t, eureka.Open, opts).Check(ctx)
	require.ErrorIs(t, err, registry.ErrDenied)
	assert.NotContains(t, err.Error(), opts.Password)
}

func TestEurekaOverrides(t *testing.T) {
	t.Parallel()
	h := harness{eurekaBackend, servers.Shared(t, servers.EurekaUncached), "eureka/instance"}
	r := h.Open(t)
	// start returns a new provider that listens, and the URL of its instance.
	start := func(t *testing.T) (owner registrytest.Owner, e registry.Entry, instance string) {
		t.Parallel()
		host := ownHost()
		listener, err := net.Listen("tcp", host+":0")
		require.NoError(t, err)
		t.Cleanup(func() { listener.Close() })
		owner = h.Own(t, "t"+strings.ToLower(rand.Text()), listener.Addr().String())
		e = awaitEntries(t, r, host, 1, registry.Serving)[0]
		return owner, e, "http://" + h.server.Addresses()[0] + "/eureka/apps/" + e.Key
	}
	override := func(t *testing.T, instance, status string) {
		assert.Contains(t, httpCall(t, http.MethodGet, instance), `"overriddenStatus":"`+status+`"`)
	}

	t.Run("a killed provider's successor is up at once", func(t *testing.T) {
		owner, e, instance := start(t)
		require.NoError(t, r.Mark(t.Context(), e))
		owner.Kill()
		time.Sleep(time.Millisecond) // The successor's timestamp must differ.
		h.Own(t, e.Service, e.Addresses[0]).Kill()
		override(t, instance, "OUT_OF_SERVICE")
		require.NoError(t, r.Remove(t.Context(), e))
		override(t, instance, "UNKNOWN")
		assert.Contains(t, httpCall(t, http.MethodGet, instance), `"status":"UP"`)
	})
	t.Run("an operator's DOWN stays", func(t *testing.T) {
		_, e, instance := start(t)
		httpCall(t, http.MethodPut, instance+"/status?value=DOWN")
		require.NoError(t, r.Mark(t.Context(), e))
		require.NoError(t, r.Unmark(t.Context(), e))
		override(t, instance, "DOWN")
	})
	t.Run("an operator's UP comes back", func(t *testing.T) {
		_, e, instance := start(t)
		httpCall(t, http.MethodPut, instance+"/status?value=DOWN")
		httpCall(t, http.MethodPut, instance+"/status?value=UP")
		host, _, _ := strings.Cut(e.Addresses[0], ":")
		e = awaitEntries(t, r, host, 1, registry.Serving)[0]
		require.NoError(t, r.Mark(t.Context(), e))
		override(t, instance, "OUT_OF_SERVICE")
		require.NoError(t, r.Unmark(t.Context(), e))
		override(t, instance, "UP")
	})
	t.Run("a wrong path is no empty pool", func(t *testing.T) {
		_, e, _ := start(t)
		opts := h.server.Options(t)
		opts.Path = "/elsewhere"
		lost := open(t, eureka.Open, opts)
		_, err := lost.Pool(t.Context(), e)
		require.ErrorContains(t, err, "does not answer as Eureka")
		require.Error(t, lost.Mark(t.Context(), e))
	})
}
