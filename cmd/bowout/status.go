package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/bowout/bowout/agent/api"
	"github.com/bowout/bowout/agent/console"
	"github.com/bowout/bowout/agent/control"
)

func (c *cli) status() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status [TARGET]",
		Short: "Show this host's providers, and what each drain is waiting for",
		Long: `Show this host's providers, and what each drain is waiting for.
With a TARGET it also lists entries, the writes that mark them, peers and subscribers.`,
	}
	c.targetFlags(cmd)
	watch := cmd.Flags().Bool("watch", false, "keep showing changes until interrupted")

	return c.clientCommand(cmd, func(ctx context.Context, args []string) error {
		targets, err := c.targets(cmd, args, true)
		if err != nil {
			return err
		}
		client, detail := c.client(), c.all || targets[0] != api.TargetAll
		status := func() api.Result {
			return control.Each(targets, nil, func(target string, _ func([]api.Provider)) api.Result {
				return client.Status(ctx, target)
			})
		}
		res := status()
		if !*watch || res.Code != api.OK {
			return c.finish(res, console.Status(res, detail), res.Err())
		}
		view := console.NewWatch(c.stdout, c.json, detail)
		if err = view.Show(res); err == nil {
			err = control.Watch(ctx, status, view.Show)
		}
		if err != nil {
			return api.Errorf(api.Failed, "cannot print the status: %v", err)
		}
		return nil
	})
}
