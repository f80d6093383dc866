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
		Example: "  selectgate policy scan --agent wren\n  selectgate policy learn --agent wren > draft.yaml\n  selectgate policy replay --draft draft.yaml",
		Args:    cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			return usagef("say what to do: selectgate policy show, scan, learn or replay")
		},
	}
	cmd.AddCommand(policyShowCommand(), policyScanCommand(), policyLearnCommand(), policyReplayCommand())
	return cmd
}

func remark(cmd *cobra.Command, lines []string) {
	for _, line := range lines {
		fmt.Fprintln(cmd.ErrOrStderr(), line)
	}
}
