package rest

import (
	"context"
	"slices"

	"golang.org/x/sync/errgroup"
)

// Gather calls f for each item, Parallel at a time, and joins the results in
// order. The first error ends it.
func Gather[T, R any](ctx context.Context, items []T, f func(context.Context, T) ([]R, error)) ([]R, error) {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(Parallel)
	results := make([][]R, len(items))
	for i, item := range items {
		group.Go(func() (err error) {
			results[i], err = f(ctx, item)
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	return slices.Concat(results...), nil
}
