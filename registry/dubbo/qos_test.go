package dubbo

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// answering returns a QoS port that gives these replies, and 404 to all else.
// The real one is tested in integration/matrix; this one is for its faults.
func answering(t *testing.T, replies map[string]string) QoS {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch reply, ok := replies[r.URL.Path[1:]]; {
		case !ok:
			w.WriteHeader(http.StatusNotFound)
		case reply == "denied":
			w.WriteHeader(http.StatusForbidden)
		case reply == "hang":
			<-r.Context().Done()
		default:
			_, _ = io.WriteString(w, reply)
		}
	}))
	t.Cleanup(server.Close)
	return QoS{Dial: func(ctx context.Context) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "tcp", server.Listener.Addr().String())
	}}
}

func TestOnlyOKIsSuccess(t *testing.T) {
	q := answering(t, map[string]string{"ls": "", "offline": "service not found", "online": "denied", "gracefulShutdown": "denied"})
	assert.ErrorContains(t, q.Offline(t.Context()), "service not found")
	assert.ErrorContains(t, q.Online(t.Context()), "403")
	assert.ErrorContains(t, q.ReadOnly(t.Context()), "403")

	old := answering(t, nil)
	assert.Error(t, old.Online(t.Context()))
	assert.NoError(t, old.ReadOnly(t.Context()), "a version without the command")

	assert.ErrorContains(t, answering(t, map[string]string{"ls": strings.Repeat("x", maxReply+1)}).Offline(t.Context()), "too large")
}

func TestACommandEndsWithItsContext(t *testing.T) {
	q := answering(t, map[string]string{"online": "hang"})
	ctx, cancel := context.WithCancel(t.Context())
	dial := q.Dial
	q.Dial = func(ctx context.Context) (net.Conn, error) {
		defer cancel()
		return dial(ctx)
	}
	assert.ErrorIs(t, q.Online(ctx), context.Canceled)
}

func TestOfflineLeavesAloneWhatOnlineCouldNotPutBack(t *testing.T) {
	table := func(rows ...string) string {
		return "As Provider side:\n| Provider Service Name | PUB |\n| " + strings.Join(rows, " |\n| ") + " |\nAs Consumer side:\n| a.Z | N |\n"
	}
	for ls, partly := range map[string]bool{
		table("a.B | Y", "a.C | N"):                                             true,
		table("a.B | nacos-A(Y)/nacos-I(N)"):                                    true,
		table("a.B | Y", "app/org.apache.dubbo.metadata.MetadataService:1 | N"): false,
		table("a.B | nacos-A(Y)/nacos-I(Y)", "DubboInternal - grpc.health | "):  false,
		table("a.B | nacos-A(N)/nacos-I(N)"):                                    false,
	} {
		err := answering(t, map[string]string{"ls": ls, "offline": "OK"}).Offline(t.Context())
		if partly {
			require.ErrorIs(t, err, ErrPartlyRegistered, ls)
		} else {
			require.NoError(t, err, ls)
		}
	}
}

func FuzzPartlyRegistered(f *testing.F) {
	f.Add("| a.B | Y |\n| a.C | N |\n")
	f.Add("|||\n|")
	f.Fuzz(func(t *testing.T, table string) {
		if partlyRegistered(table) {
			require.True(t, strings.Contains(table, "Y") && strings.Contains(table, "N"))
		}
	})
}
