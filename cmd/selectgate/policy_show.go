package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/selectgate/selectgate/internal/operator/policy"
)

func policyShowCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "show --agent NAME",
		Short: "Show what an agent can read, table by table and column by column",
		Long: "Judge each table of the agent's databases under the policy in the file, against the live catalog, and print the\n" +
			"line of the file behind each decision. It reads no rows, and works whether or not the gateway runs.",
		Example: "  selectgate policy show --agent wren\n  selectgate policy show --agent wren --json",
		Args:    cobra.NoArgs,
	}
	source := agentSourceFlags(cmd, "the agent's `NAME`")
	asJSON := cmd.Flags().Bool("json", false, "print JSON")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		cfg, agent, err := source.loadAgent()
		if err != nil {
			return err
		}
		tables := []policy.TableAccess{}
		for _, database := range agent.Databases {
			more, err := policy.Show(cmd.Context(), cfg, agent, database)
			if err != nil {
				return fmt.Errorf("reading the catalog of database %q: %w", database, err)
			}
			tables = append(tables, more...)
		}
		if *asJSON {
			return printJSON(cmd.OutOrStdout(), tables)
		}
		return policy.PrintAccess(cmd.OutOrStdout(), tables)
	}
	return cmd
}
