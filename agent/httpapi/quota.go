package httpapi

import (
	"fmt"
	"sync"
)

// Limits on what is open at once. Local operators have none, so no crowd of other
// callers can lock them out. A stream is any request that may last: a subscriber's,
// a reporter's, and a call that waits. There is room for more connections than
// streams, so that a caller at its limit can still acknowledge.
const (
	streamsPerUser     = 256
	connectionsPerUser = 1024
	streamsPerToken    = 1024
	connectionsPerHost = 2048
	connectionsOnTCP   = 4096
)

// share is one limit, and whom it is counted against.
type share struct {
	holder string
	limit  int
}

// quota counts what each holder has open. The zero value is ready.
type quota struct {
	mu   sync.Mutex
	open map[string]int
}

// take takes one of every share, or of none. Release may be called repeatedly.
func (q *quota) take(shares ...share) (release func(), ok bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, s := range shares {
		if q.open[s.holder] >= s.limit {
			return nil, false
		}
	}
	if q.open == nil {
		q.open = map[string]int{}
	}
	for _, s := range shares {
		q.open[s.holder]++
	}
	return sync.OnceFunc(func() {
		q.mu.Lock()
		defer q.mu.Unlock()
		for _, s := range shares {
			if q.open[s.holder]--; q.open[s.holder] == 0 {
				delete(q.open, s.holder)
			}
		}
	}), true
}

func (a *Access) connectionShares(p peer) []share {
	if p.cred == nil {
		return []share{{"tcp", connectionsOnTCP}, {p.remote.Addr().String(), connectionsPerHost}}
	}
	return a.userShares(p, connectionsPerUser)
}

func (a *Access) streamShares(p peer, callerName string) []share {
	if p.cred == nil {
		return []share{{callerName, streamsPerToken}}
	}
	return a.userShares(p, streamsPerUser)
}

func (a *Access) userShares(p peer, limit int) []share {
	if a.isOperator(p) {
		return nil
	}
	return []share{{fmt.Sprint("uid ", p.cred.Uid), limit}}
}
