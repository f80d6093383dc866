package main

import "github.com/spf13/cobra"

func policyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "policy",
		Short:   "See what an agent can read",
		Example: "  selectgate policy show --agent wren",
		Args:    cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			return usagef("say what to do: selectgate policy show")
		},
	}
	cmd.AddCommand(policyShowCommand())
	return cmd
}
