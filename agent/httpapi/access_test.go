package httpapi

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/bowout/bowout/agent/api"
	"github.com/bowout/bowout/agent/config"
)

func TestEachTokenHasOnlyItsOwnRights(t *testing.T) {
	f := start(t, &stub{result: safe})
	for _, op := range readDocument(t).operations() {
		for _, token := range []right{"", "wrong", read, subscribe, operate} {
			want := 0
			switch {
			case op.Right == probe:
			case token == "" || token == "wrong":
				want = http.StatusUnauthorized
			case op.Right == local || token != op.Right && token != operate:
				want = http.StatusForbidden
			}
			got := f.status(token, op.method, op.example())
			if got != http.StatusUnauthorized && got != http.StatusForbidden {
				got = 0
			}
			assert.Equal(t, want, got, "%s %s with token %q", op.method, op.path, token)
		}
	}
}

func TestATokenThatIsNotSetOpensNothing(t *testing.T) {
	service := &stub{result: safe}
	f := start(t, service)
	require.Equal(t, http.StatusOK, f.status(operate, http.MethodPost, offlinePath))
	by := service.last().by
	assert.Equal(t, api.Caller{Name: "operate token", Operator: true, Remote: by.Remote}, by)
	assert.Equal(t, loopback, by.Remote.Addr())

	cfg := tcpConfig()
	cfg.Tokens.Operate = ""
	access, err := NewAccess(cfg)
	require.NoError(t, err)
	f.SetAccess(access)
	for _, header := range []string{"Bearer operate", "Bearer ", "Bearer", "Basic read"} {
		assert.Equal(t, http.StatusUnauthorized, f.status("", http.MethodPost, offlinePath, "Authorization", header))
	}
}

func TestForeignHostsAndOriginsAreRefused(t *testing.T) {
	f := start(t, &stub{result: safe})
	for _, c := range []struct {
		header, value string
		want          int
	}{
		{"Host", "localhost:7480", 200}, {"Host", "agent.example.", 200}, {"Host", "[::1]:7480", 200},
		{"Host", "rebound.example", 403}, {"Host", "127.0.0.1.rebound.example", 403},
		{"Origin", f.url, 200},
		{"Origin", "http://other.example", 403}, {"Origin", "http://127.0.0.1:1", 403}, {"Origin", "null", 403},
	} {
		assert.Equal(t, c.want, f.status(operate, http.MethodPost, offlinePath, c.header, c.value), c.value)
		assert.Equal(t, c.want, f.status("", http.MethodGet, "/", c.header, c.value), c.value)
	}
}

func stranger(groups ...uint32) peer {
	return peer{cred: &unix.Ucred{Uid: uint32(os.Geteuid()) + 1}, groups: groups}
}

func TestOperatorsAreRootTheAgentsUserAndTheGroup(t *testing.T) {
	access, err := NewAccess(&config.Config{Group: "4242"})
	require.NoError(t, err)
	assert.True(t, access.isOperator(peer{cred: &unix.Ucred{Uid: 0}}))
	assert.True(t, access.isOperator(peer{cred: &unix.Ucred{Uid: uint32(os.Geteuid())}}))
	assert.True(t, access.isOperator(stranger(7, 4242)))
	assert.False(t, access.isOperator(stranger(7)))
	assert.False(t, new(Access).isOperator(stranger(0)), "without a group, gid 0 is nothing special")

	_, err = NewAccess(&config.Config{Group: "no-such-group"})
	assert.Equal(t, api.BadUsage, api.CodeOf(err))
}

func TestQuotasSpareOperators(t *testing.T) {
	var q quota
	var release func()
	access := new(Access)
	for range streamsPerUser {
		var ok bool
		release, ok = q.take(access.streamShares(stranger(), "")...)
		require.True(t, ok)
	}
	taken := func(p peer) bool {
		_, ok := q.take(access.streamShares(p, "")...)
		return ok
	}
	assert.False(t, taken(stranger()))
	assert.True(t, taken(peer{cred: &unix.Ucred{Uid: 0}}))
	release()
	release()
	assert.True(t, taken(stranger()))
	assert.False(t, taken(stranger()), "a second release frees nothing")
}

// fill uses up all but one of a share.
func fill(q *quota, s share) {
	for range s.limit - 1 {
		q.take(s)
	}
}

func TestATokenAtItsLimitOfStreamsCanStillAcknowledge(t *testing.T) {
	f := start(t, &stub{})
	fill(&f.streams, share{"subscribe token", streamsPerToken})
	client, req := api.NewTCPClient(f.url, "subscribe", nil), api.SubscribeRequest{Services: []string{"s"}}
	defer client.Close()
	last, err := client.Subscribe(t.Context(), req)
	require.NoError(t, err)
	assert.Equal(t, http.StatusTooManyRequests, f.status(subscribe, http.MethodGet, "/v1/notices?service=s"))
	assert.NoError(t, client.Acknowledge(t.Context(), "n1"))

	last.Close()
	assert.Eventually(t, func() bool {
		return f.status(subscribe, http.MethodGet, "/v1/notices?service=s") == http.StatusOK
	}, time.Minute, 10*time.Millisecond)
}

func TestConnectionsOverTheLimitAreClosed(t *testing.T) {
	f := start(t, &stub{})
	fill(&f.connections, share{"tcp", connectionsOnTCP})
	for _, want := range []string{"HTTP", ""} {
		conn, err := net.Dial("tcp", strings.TrimPrefix(f.url, "http://"))
		require.NoError(t, err)
		defer conn.Close()
		fmt.Fprint(conn, "GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n")
		got, _ := io.ReadAll(io.LimitReader(conn, 4))
		assert.Equal(t, want, string(got))
	}
	assert.NoError(t, f.client.Status(t.Context(), "").Err())
}

func TestListenUnixReplacesOnlyAStaleSocket(t *testing.T) {
	path := socketPath(t)
	first, err := ListenUnix(path)
	require.NoError(t, err)
	info, err := os.Stat(path)
	require.NoError(t, err)
	assert.Equal(t, os.FileMode(0o666), info.Mode().Perm())
	_, err = ListenUnix(path)
	assert.ErrorContains(t, err, "another agent is running")

	first.(*net.UnixListener).SetUnlinkOnClose(false) // as after SIGKILL
	first.Close()
	second, err := ListenUnix(path)
	require.NoError(t, err)
	second.Close()

	require.NoError(t, os.WriteFile(path, []byte("data"), 0o600))
	_, err = ListenUnix(path)
	assert.ErrorContains(t, err, "not a socket")
	assert.FileExists(t, path)
	_, err = ListenUnix(path + strings.Repeat("x", 100))
	assert.ErrorContains(t, err, "shorter")
}
