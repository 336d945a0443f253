package rest

import (
	"context"
	"net"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/bowout/bowout/registry"
)

var get = Request{Method: http.MethodGet, Path: "/x"}

// serve starts a server that gives one status, and returns its address and count of requests.
func serve(t *testing.T, status int) (string, *atomic.Int32) {
	calls := new(atomic.Int32)
	s := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		calls.Add(1)
		w.Header().Set("Location", "/elsewhere")
		w.WriteHeader(status)
		_, _ = w.Write([]byte(r.URL.Path))
	}))
	t.Cleanup(s.Close)
	return s.Listener.Addr().String(), calls
}

func client(t *testing.T, hosts ...string) *Client {
	c, err := New(registry.Options{Hosts: hosts}, "/base")
	require.NoError(t, err)
	t.Cleanup(c.Close)
	return c
}

func listen(t *testing.T) net.Listener {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { l.Close() })
	return l
}

func TestStaysWithTheServerThatAnswers(t *testing.T) {
	starting, refused := serve(t, http.StatusServiceUnavailable)
	good, _ := serve(t, http.StatusOK)
	dead := listen(t)
	assert.False(t, Refuses(t.Context(), dead.Addr().String()))
	dead.Close()
	assert.True(t, Refuses(t.Context(), dead.Addr().String()))

	c := client(t, dead.Addr().String(), starting, good)
	for range 3 {
		body, err := c.Do(t.Context(), get)
		require.NoError(t, err)
		assert.Equal(t, "/base/x", string(body))
	}
	assert.EqualValues(t, 1, refused.Load())
}

func TestMovesOnAfterASilentServer(t *testing.T) {
	good, _ := serve(t, http.StatusOK)
	c := client(t, listen(t).Addr().String(), good)
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	_, err := c.Do(ctx, get)
	require.ErrorIs(t, err, context.DeadlineExceeded)
	assert.EqualValues(t, 1, c.current.Load())
}

func TestAnAnswerIsFinal(t *testing.T) {
	for _, status := range []int{http.StatusFound, http.StatusUnauthorized, http.StatusNotFound, http.StatusInternalServerError} {
		first, calls := serve(t, status)
		_, err := client(t, first, first).Do(t.Context(), get)
		assert.Equal(t, status, Status(err))
		assert.EqualValues(t, 1, calls.Load())
		if status == http.StatusUnauthorized {
			assert.ErrorIs(t, err, registry.ErrDenied)
		} else {
			assert.NotErrorIs(t, err, registry.ErrDenied)
		}
	}
}

func TestTLS(t *testing.T) {
	s := httptest.NewTLSServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	defer s.Close()
	c, err := New(registry.Options{Hosts: []string{s.Listener.Addr().String()}, TLS: s.Client().Transport.(*http.Transport).TLSClientConfig}, "")
	require.NoError(t, err)
	defer c.Close()
	_, err = c.Do(t.Context(), get)
	require.NoError(t, err)
}
