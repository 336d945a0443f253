package ledger_test

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/bowout/bowout/internal/ledger"
)

func TestEveryRequestIsCounted(t *testing.T) {
	var book ledger.Ledger
	load := book.Open()
	for _, runs := range []int{0, 1, 1, 2} {
		load.Send(func(_ context.Context, id string) (string, error) {
			for range runs {
				book.Observe("a", "ran "+id)
			}
			if runs == 0 {
				return "", errors.New("refused")
			}
			return "a", nil
		})
	}
	tally := load.Stop()
	require.Equal(t, []int{4, 1, 1}, []int{tally.Requests, tally.Lost, tally.Twice})
	require.Contains(t, tally.String(), "refused")
	require.Equal(t, 3, load.Served("a", time.Time{}))
}

func TestSlowAnswersDoNotSlowTheLoad(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		load := new(ledger.Ledger).Start(100, func(context.Context, string) (string, error) {
			time.Sleep(10 * time.Second)
			return "a", nil
		})
		time.Sleep(time.Second + time.Millisecond)
		require.Equal(t, ledger.Tally{Requests: 100}, load.Stop())
	})
}

func TestPostIsNotRetriedOnAReusedConnection(t *testing.T) {
	var calls atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		if calls.Add(1) == 2 {
			panic(http.ErrAbortHandler)
		}
	}))
	defer server.Close()
	call := ledger.Door(server.Listener.Addr().String(), 0)

	_, err := call(t.Context(), "first")
	require.NoError(t, err)
	_, err = call(t.Context(), "second")
	require.Error(t, err)
	require.EqualValues(t, 2, calls.Load())
}
