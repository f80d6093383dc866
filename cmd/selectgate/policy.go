package main

import (
	"fmt"

	"github.com/spf13/cobra"
)

func policyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "policy",
		Short:   "Find the right policy for an agent, and prove it before it is in force",
		Long:    "None of these commands changes the configuration. They work whether or not the gateway runs.",
		Example: "  selectgate policy show --agent wren\n  selectgate policy scan",
		Args:    cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			return usagef("say what to do: selectgate policy show or scan")
		},
	}
	cmd.AddCommand(policyShowCommand(), policyScanCommand())
	return cmd
}

func remark(cmd *cobra.Command, lines []string) {
	for _, line := range lines {
		fmt.Fprintln(cmd.ErrOrStderr(), line)
	}
}
