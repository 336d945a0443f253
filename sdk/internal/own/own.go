// Package own marks the contexts of a provider's own requests, so that one which
// asks for an offline is not made to wait for itself.
package own

import (
	"context"
	"sync/atomic"
)

type key struct{}

// Request marks ctx as that of a request, until end is called.
func Request(ctx context.Context) (_ context.Context, end func()) {
	ended := new(atomic.Bool)
	return context.WithValue(ctx, key{}, ended), func() { ended.Store(true) }
}

// Running reports whether ctx comes from a request that has not ended.
func Running(ctx context.Context) bool {
	ended, marked := ctx.Value(key{}).(*atomic.Bool)
	return marked && !ended.Load()
}
