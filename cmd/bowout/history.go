package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/bowout/bowout/agent/api"
	"github.com/bowout/bowout/agent/console"
)

func (c *cli) history() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "history",
		Short: "Show who took what offline, when, why, and on what evidence",
		Args:  cobra.NoArgs,
	}
	limit := cmd.Flags().Uint16("limit", 100, "show the latest `N` events")
	return c.clientCommand(cmd, func(ctx context.Context, _ []string) error {
		events, err := c.client().History(ctx, int(*limit))
		if err != nil {
			return c.finish(api.Failure(err), nil, err)
		}
		return c.finish(api.History{Events: events}, console.History(events), nil)
	})
}
