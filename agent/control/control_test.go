package control

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/bowout/bowout/agent/api"
)

func TestSeveralTargetsGiveTheHighestCode(t *testing.T) {
	orders := []api.Provider{{Name: "orders", Addresses: []string{"10.0.0.7:80"}}}
	results := map[string]api.Result{
		"orders":  {Safe: true, Changed: true, Providers: orders},
		":80":     {Safe: true, Providers: orders},
		"late":    {Code: api.Deadline, Error: "late"},
		"unknown": {Code: api.NotFound, Error: "unknown"},
	}
	each := func(targets ...string) api.Result {
		return Each(targets, nil, func(target string, _ func([]api.Provider)) api.Result { return results[target] })
	}
	assert.Equal(t, api.Result{Safe: true, Changed: true, Providers: orders}, each("orders", ":80"))
	assert.Equal(t, api.Result{Changed: true, Providers: orders, Code: api.Deadline, Error: "late; unknown"}, each("late", "orders", "unknown"))
	assert.False(t, each().Safe)
}
