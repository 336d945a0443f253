package agent

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/bowout/bowout/providers"
)

// sights lets outages share their looks at addresses. Each look reads all of
// /proc, so one for each provider would take time in the square of their number.
type sights struct {
	// looking admits one look at a time.
	looking sync.Mutex

	mu     sync.Mutex
	wanted map[string]bool
	seen   map[string]sight
}

type sight struct {
	providers.Endpoint
	at time.Time
}

// inspect is providers.Inspect, as of no earlier than since.
func (s *sights) inspect(ctx context.Context, addresses []string, since time.Time) []providers.Endpoint {
	endpoints, silent := s.known(addresses, since)
	if endpoints == nil && !silent {
		s.looking.Lock()
		defer s.looking.Unlock()
		endpoints, _ = s.known(addresses, since)
	}
	if endpoints != nil {
		return endpoints
	}
	// An address that lets a connect time out is looked at alone, and holds nobody up.
	all := slices.Clone(addresses)
	if !silent {
		s.mu.Lock()
		all, s.wanted = add(all, slices.Collect(maps.Keys(s.wanted))...), nil
		s.mu.Unlock()
	}
	at := time.Now()
	endpoints = providers.Inspect(ctx, all)
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.DeleteFunc(s.seen, func(_ string, old sight) bool { return time.Since(old.at) > 2*callTimeout })
	for _, e := range endpoints {
		if ctx.Err() == nil {
			s.seen[e.Address] = sight{e, at}
		}
	}
	return endpoints[:len(addresses):len(addresses)]
}

// known returns the endpoints if all were seen in time, and otherwise asks for them.
// Silent means that one of them neither accepted nor refused when last seen.
func (s *sights) known(addresses []string, since time.Time) (endpoints []providers.Endpoint, silent bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.seen == nil {
		s.seen = map[string]sight{}
	}
	for _, address := range addresses {
		if seen, ok := s.seen[address]; ok {
			if silent = silent || !seen.Accepts && !seen.Refused; !seen.at.Before(since) {
				endpoints = append(endpoints, seen.Endpoint)
			}
		}
	}
	if len(endpoints) == len(addresses) {
		return endpoints, silent
	}
	if s.wanted == nil {
		s.wanted = map[string]bool{}
	}
	for _, address := range addresses {
		if !silent {
			s.wanted[address] = true
		}
	}
	return nil, silent
}
