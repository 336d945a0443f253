package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/bowout/bowout/agent/api"
	"github.com/bowout/bowout/agent/console"
)

func (c *cli) doctor() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check that drains will work on this host, and say how to fix what will not",
		Args:  cobra.NoArgs,
	}
	return c.clientCommand(cmd, func(ctx context.Context, _ []string) error {
		diagnosis, err := c.client().Doctor(ctx)
		if err != nil {
			return c.finish(api.Failure(err), nil, err)
		}
		return c.finish(diagnosis, console.Findings(diagnosis.Findings), diagnosis.Err())
	})
}
