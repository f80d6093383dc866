package main

import (
	"errors"
	"fmt"
	"io/fs"

	"github.com/spf13/cobra"

	"github.com/selectgate/selectgate/internal/operator/setup"
)

func initCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "init --upstream DSN",
		Short: "Write a first configuration, and print its agent's DSN",
		Long: "Writes a commented configuration with one database and one agent, with mode 0600, and prints\n" +
			"the agent's DSN. It never overwrites a file, and does not connect to the database.",
		Example: "  selectgate init --config selectgate.yaml --upstream postgres://reader:secret@localhost/shop",
		Args:    cobra.NoArgs,
	}
	source, upstream := configFlag(cmd), upstreamFlags(cmd)
	asJSON := cmd.Flags().Bool("json", false, "print JSON")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		target, err := upstream.target()
		if err != nil {
			return err
		}
		path := source.path()
		agentDSN, err := setup.WriteConfig(path, target, upstream.listen)
		switch {
		case errors.Is(err, fs.ErrExist):
			return fmt.Errorf("%s exists and is left as it is; name another file with --config", path)
		case errors.Is(err, fs.ErrPermission):
			return fmt.Errorf("%w; name a file that you can write, as in --config selectgate.yaml", err)
		case err != nil:
			return err
		case *asJSON:
			return printJSON(cmd.OutOrStdout(), map[string]string{"config": path, "agent": setup.Agent, "dsn": agentDSN})
		}
		fmt.Fprintf(cmd.ErrOrStderr(), "Wrote %s. Start the gateway with: selectgate serve --config %[1]q\n"+
			"Give the agent this DSN. Its password is not stored, so it is shown only now.\n", path)
		_, err = fmt.Fprintln(cmd.OutOrStdout(), agentDSN)
		fmt.Fprintf(cmd.ErrOrStderr(), "The agent has no scope yet: it can read every table and column of %q that the upstream login can.\n"+
			"See which those are, and then narrow them in the file:\n"+
			"  selectgate policy show --agent %s --config %q\n"+
			"Next, `selectgate policy scan` finds the personal data among them. Once the agent has worked for a day,\n"+
			"`selectgate policy learn` narrows it to what it uses.\n", target.Database, setup.Agent, path)
		return err
	}
	return cmd
}
