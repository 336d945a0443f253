package sink

import (
	"context"
	"errors"
	"math"
	"strconv"
	"strings"
)

const maxWeight = 256

// warm sets the weights of each backend in which a server is warming up, and puts
// back those of every other.
func (h *haproxy) warm(ctx context.Context, v *view, servers []server, members []member, block []bool) (err error) {
	backends := map[string][]int{}
	for i, s := range servers {
		backends[s.backend] = append(backends[s.backend], i)
	}
	for backend, indexes := range backends {
		shares := make([]share, len(indexes))
		for k, i := range indexes {
			weight, _ := strconv.Atoi(h.was(servers[i], "weight"))
			shares[k] = share{weight: weight, live: members[i].usable && !block[i], progress: 1}
			for _, r := range v.ramps {
				if same, _ := h.resolver.same(ctx, members[i].address, r.Address); same && !h.static[backend] {
					shares[k].progress = min(r.progress(), 1)
				}
			}
		}
		for k, weight := range rampWeights(shares) {
			failed := h.set(ctx, servers[indexes[k]], "weight", strconv.Itoa(weight))
			if failed != nil && strings.Contains(failed.Error(), "static LB algorithm") {
				v.warn("no warm-up: the backend's balance algorithm takes no new weights", backend)
				h.static[backend] = true
				break
			}
			err = errors.Join(err, failed)
		}
	}
	return err
}

// share is one server's part in a backend.
type share struct {
	weight   int
	live     bool
	progress float64 // of its warm-up, from 0 to 1
}

// rampWeights returns weights under which a warming server's share of calls is its
// progress times its full share, but no other gets more than twice its own. All are
// scaled up, since the default weight of 1 leaves no steps below it.
func rampWeights(shares []share) []int {
	var total, warming float64
	heaviest := 1
	for _, s := range shares {
		heaviest = max(heaviest, s.weight)
		if s.live {
			if total += float64(s.weight); s.progress < 1 {
				warming += float64(s.weight)
			}
		}
	}
	weights := make([]int, len(shares))
	for i, s := range shares {
		if weights[i] = s.weight; warming == 0 || warming == total {
			continue
		}
		weights[i] *= maxWeight / heaviest
		if s.live && s.progress < 1 {
			part := warming / total
			factor := max(s.progress*(1-part)/(1-s.progress*part), (part-0.5)/part)
			weights[i] = max(1, int(math.Round(float64(weights[i])*factor)))
		}
	}
	return weights
}
