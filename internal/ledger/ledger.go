// Package ledger sends requests and accounts for every one of them: answered,
// lost or run twice, by whom and when.
//
// It works with applications in any language that keep to two rules.
//
// A consumer is an HTTP front door. For each POST /call?id=ID&ms=N it makes
// exactly one call through its framework, with retries off. It answers 200 with
// the provider's reply, or any other status with the error. GET /ready answers
// 200 once it takes calls.
//
// A provider prints the line "ran ID" on standard output as it begins a call,
// sleeps N milliseconds, and replies with its own host:port.
package ledger

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"
)

// callTimeout is how long a request may go unanswered before it counts as lost.
const callTimeout = time.Minute

// Call makes one request, and returns who served it.
type Call func(ctx context.Context, id string) (servedBy string, err error)

// Request is the record of one call. It is lost if Err is set.
type Request struct {
	ID         string
	Sent, Done time.Time
	ServedBy   string
	Err        error
}

// Ledger knows which requests the providers ran. The zero value is ready to use.
type Ledger struct {
	mu   sync.Mutex
	runs map[string][]string
}

// Observe takes a line of a provider's output, and reports whether it was the
// record of a run.
func (l *Ledger) Observe(provider, line string) bool {
	id, ok := strings.CutPrefix(line, "ran ")
	if !ok {
		return false
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.runs == nil {
		l.runs = map[string][]string{}
	}
	l.runs[id] = append(l.runs[id], provider)
	return true
}

// RanOn returns the providers that have begun the request.
func (l *Ledger) RanOn(id string) []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.runs[id])
}

// Forget drops the record of runs.
func (l *Ledger) Forget() {
	l.mu.Lock()
	defer l.mu.Unlock()
	clear(l.runs)
}

// Load is a series of requests that are counted together.
type Load struct {
	ledger *Ledger
	prefix string
	stop   context.CancelFunc
	busy   sync.WaitGroup

	mu   sync.Mutex
	sent int
	done []Request
}

// Open returns a load that has only the requests given to Send.
func (l *Ledger) Open() *Load {
	return &Load{ledger: l, prefix: rand.Text()[:8], stop: func() {}}
}

// Start returns a load of rate requests a second. It is open-loop: a slow
// answer holds up no other request.
func (l *Ledger) Start(rate int, call Call) *Load {
	ctx, cancel := context.WithCancel(context.Background())
	load := l.Open()
	load.stop = cancel
	load.busy.Go(func() {
		tick := time.NewTicker(time.Second / time.Duration(rate))
		defer tick.Stop()
		for {
			select {
			case <-ctx.Done():
				return
			case <-tick.C:
				load.Send(call)
			}
		}
	})
	return load
}

// Send begins one request and returns its id.
func (l *Load) Send(call Call) string {
	l.mu.Lock()
	l.sent++
	r := Request{ID: fmt.Sprintf("%s-%d", l.prefix, l.sent), Sent: time.Now()}
	l.mu.Unlock()

	id := r.ID
	l.busy.Go(func() {
		ctx, cancel := context.WithTimeout(context.Background(), callTimeout)
		defer cancel()
		r.ServedBy, r.Err = call(ctx, id)
		r.Done = time.Now()
		l.mu.Lock()
		defer l.mu.Unlock()
		l.done = append(l.done, r)
	})
	return id
}

// Since returns the finished requests that were sent after t.
func (l *Load) Since(t time.Time) []Request {
	l.mu.Lock()
	defer l.mu.Unlock()
	var requests []Request
	for _, r := range l.done {
		if r.Sent.After(t) {
			requests = append(requests, r)
		}
	}
	return requests
}

// Served counts the requests sent after t that provider has answered.
func (l *Load) Served(provider string, t time.Time) int {
	n := 0
	for _, r := range l.Since(t) {
		if r.Err == nil && r.ServedBy == provider {
			n++
		}
	}
	return n
}

// Stop ends the load, waits for every request and counts them. It may be called again.
func (l *Load) Stop() Tally {
	l.stop()
	l.busy.Wait()
	var tally Tally
	for _, r := range l.Since(time.Time{}) {
		tally.Requests++
		if r.Err != nil {
			if tally.Lost++; tally.Lost == 1 {
				tally.FirstLost = r
			}
		}
		if len(l.ledger.RanOn(r.ID)) > 1 {
			tally.Twice++
		}
	}
	return tally
}

// Tally sums up a load.
type Tally struct {
	Requests, Lost, Twice int
	FirstLost             Request
}

func (t Tally) String() string {
	s := fmt.Sprintf("%d requests, %d lost, %d run twice", t.Requests, t.Lost, t.Twice)
	if t.Lost > 0 {
		s += fmt.Sprintf("; first lost: sent %s: %v", t.FirstLost.Sent.Format("15:04:05.000"), t.FirstLost.Err)
	}
	return s
}

// Quantile returns the q-quantile of times by nearest rank, or 0 if there are none.
func Quantile(times []time.Duration, q float64) time.Duration {
	if len(times) == 0 {
		return 0
	}
	return slices.Sorted(slices.Values(times))[min(int(q*float64(len(times))), len(times)-1)]
}
