package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/selectgate/selectgate/internal/operator/console"
)

func consoleCommand() *cobra.Command {
	c := newControl(&cobra.Command{
		Use:   "console",
		Short: "Serve the web console on loopback",
		Long: "Serve the web console until Ctrl-C, and print its address. The key in that address works once.\n" +
			"It has the authority of this user's other commands. From another machine, use an SSH tunnel.",
		Example: "  selectgate console\n  selectgate console --listen 127.0.0.1:6590    # then: ssh -L 6590:127.0.0.1:6590 HOST",
		Args:    cobra.NoArgs,
	})
	listen := c.Flags().String("listen", console.AnyPort, "`HOST:PORT` on loopback; port 0 picks a free one")
	c.RunE = func(*cobra.Command, []string) error {
		stateDir, err := c.findStateDir()
		if err != nil {
			return usagef("%w; name the state folder with --state-dir", err)
		}
		served, err := console.Start(console.Options{Listen: *listen, StateDir: stateDir, Config: c.source.load})
		if errors.Is(err, console.ErrNotLoopback) {
			return usagef("--listen %q: %w", *listen, err)
		} else if err != nil {
			return err
		}
		if c.json {
			err = printJSON(c.OutOrStdout(), map[string]string{"url": served.URL})
		} else {
			_, err = fmt.Fprintln(c.OutOrStdout(), served.URL)
		}
		if err == nil {
			c.PrintErrln("Open that address in a browser. Its key works once. Press Ctrl-C to stop.")
			<-c.Context().Done()
		}
		return errors.Join(err, served.Close())
	}
	return c.Command
}
