package chaos

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/bowout/bowout/agent/api"
	"github.com/bowout/bowout/integration/chaos/record"
)

// moment is when in a stop its fault begins.
type moment int

const (
	before moment = iota // the call to offline
	during               // the drain
	after                // the kill
)

func (m moment) String() string { return [...]string{"before", "during", "after"}[m] }

// plan is every choice in one stop. It follows from the seed alone.
type plan struct {
	fault *fault
	when  moment
	// delay is how long after that moment the fault begins, and length how long it lasts.
	delay, length time.Duration
	// variant picks between two forms of a fault.
	variant bool
	// relents: the script first takes the provider offline and brings it back, with no restart.
	relents bool
	// backsOut: after an offline that failed, the script brings the provider back before it tries again.
	backsOut bool
	downtime time.Duration
}

func (f *fleet) draw(random *rand.Rand, menu []*fault) plan {
	var tickets []*fault
	for _, candidate := range menu {
		if candidate.needs == nil || candidate.needs(f) {
			for range candidate.weight {
				tickets = append(tickets, candidate)
			}
		}
	}
	upTo := func(d time.Duration) time.Duration { return time.Duration(random.Int64N(int64(d))) }
	p := plan{fault: tickets[random.IntN(len(tickets))], variant: random.IntN(2) == 0, relents: random.IntN(6) == 0}
	p.backsOut = random.IntN(2) == 0 && p.fault != crashProvider
	p.when = p.fault.moments[random.IntN(len(p.fault.moments))]
	// Squaring favours the first moments, when the writes are made.
	share := random.Float64()
	p.delay = time.Duration(share * share * float64(consumerCache))
	p.length, p.downtime = 300*time.Millisecond+upTo(2*time.Second), 100*time.Millisecond+upTo(300*time.Millisecond)
	if f.subscribing {
		p.delay /= 8
	}
	return p
}

// roll is one deploy: every host starts its script at once, and only the guard
// makes them take turns.
func (f *fleet) roll(random *rand.Rand, menu []*fault) {
	var scripts sync.WaitGroup
	for _, h := range f.hosts {
		s := &stop{host: h, plan: f.draw(random, menu)}
		scripts.Go(s.run)
	}
	scripts.Wait()
}

// stop is one run of a deploy script, with its fault.
type stop struct {
	*host
	plan
	began sync.Once
	asked time.Time

	// turn is held to kill the provider or to start the next, and by a fault that
	// must know which has happened.
	turn  sync.Mutex
	entry record.Stop
}

func (s *stop) run() {
	s.entry = record.Stop{Address: s.Addr(), Fault: fmt.Sprintf("%s, %s", s.fault.name, s.when)}
	if s.relents && (s.offline(nil) == nil || !s.online()) {
		return
	}
	var injecting sync.WaitGroup
	inject := func(delay time.Duration) {
		injecting.Go(func() {
			time.Sleep(delay)
			s.fault.inject(s)
		})
	}
	defer s.awaitOnline()
	defer injecting.Wait()

	if s.when == before {
		inject(0)
		time.Sleep(s.length / 4)
	}
	s.asked = time.Now()
	verdict := s.offline(func() {
		s.began.Do(func() {
			if s.when == during {
				inject(s.delay)
			}
		})
	})
	if verdict == nil {
		return
	}
	s.kill(verdict.Evidence.NewCalls)
	if s.when == after {
		inject(s.delay / 4)
	}
	time.Sleep(s.downtime)
	if s.fault.whileDown {
		injecting.Wait()
	}
	s.restart()
}

// offline asks until the answer is "safe", as a script that retries would.
func (s *stop) offline(begun func()) (verdict *api.Provider) {
	seen := func(providers []api.Provider) {
		if len(providers) == 1 && (providers[0].State == api.Draining || providers[0].State == api.Drained) && begun != nil {
			begun()
		}
	}
	s.await(func(ctx context.Context) string {
		result := s.client.Offline(ctx, api.OfflineRequest{Target: s.Addr(), Queue: true, Timeout: 20 * time.Second}, seen)
		if result.Code == api.NotFound && s.app.Exited() { // It crashed, and the registry has noticed.
			verdict = &api.Provider{}
			return ""
		}
		if result.Code != api.OK || !result.Safe || len(result.Providers) != 1 {
			if s.backsOut {
				s.backsOut = false
				s.online()
			}
			return fmt.Sprintf("offline of %s (%s) fails: %+v", s.Addr(), s.entry.Fault, result)
		}
		if verdict = &result.Providers[0]; begun != nil {
			begun()
		}
		return ""
	})
	return verdict
}

func (s *stop) online() bool {
	return s.await(func(ctx context.Context) string {
		if result := s.client.Online(ctx, api.OnlineRequest{Target: s.Addr()}, nil); result.Code != api.OK {
			return fmt.Sprintf("online of %s fails: %+v", s.Addr(), result)
		}
		return ""
	}) && s.awaitOnline()
}

// kill ends the provider on the evidence given or, with none, as a crash. Only
// the first call counts.
func (s *stop) kill(evidence string) {
	s.turn.Lock()
	defer s.turn.Unlock()
	if s.entry.Killed.IsZero() {
		s.entry.Killed, s.entry.NewCalls, s.entry.Crash = time.Now(), evidence, evidence == ""
		s.app.Kill()
	}
}

func (s *stop) restart() {
	s.turn.Lock()
	defer s.turn.Unlock()
	s.entry.Back = s.startProvider(s.Host.Name)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.record.Stops = append(s.record.Stops, s.entry)
}
