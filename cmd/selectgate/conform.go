package main

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/selectgate/selectgate/conformance"
)

func conformCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "conform --agent NAME",
		Short: "Probe the running gateway under an agent's policy",
		Long: "Probe the running gateway over its own ports: writes, side effects, guards, scope, caps, timeout, kill and the log.\n" +
			"Every probe is harmless even if it gets through, and none draws on the agent's budget. One keeps a core of the\n" +
			"database busy for the agent's statement_timeout. The status is 1 if a probe fails or cannot run.",
		Example: "  selectgate conform --agent wren\n  selectgate conform --agent wren --json",
		Args:    cobra.NoArgs,
	}
	source := agentSourceFlags(cmd, "the agent's `NAME`")
	asJSON := cmd.Flags().Bool("json", false, "print JSON, with each statement and why it is harmless")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		options, err := source.probeOptions(cmd)
		if err != nil {
			return err
		}
		if options.Format = "text"; *asJSON {
			options.Format = "json"
		}
		passed, err := conformance.Conform(cmd.Context(), cmd.OutOrStdout(), options)
		if err == nil && !passed {
			return errReported
		}
		return usageIfOptions(err)
	}
	return cmd
}

// probeOptions also tells a person at a terminal why the command will take a while.
func (s *agentSource) probeOptions(cmd *cobra.Command) (conformance.Options, error) {
	_, agent, err := s.loadAgent()
	if err != nil {
		return conformance.Options{}, err
	}
	if isCharDevice(cmd.ErrOrStderr()) {
		cmd.PrintErrf("Probing. This waits for the agent's statement_timeout of %v, unless that is over a minute.\n", agent.Limits.StatementTimeout)
	}
	return conformance.Options{Config: s.path(), Agent: agent.Name}, nil
}

func usageIfOptions(err error) error {
	if errors.Is(err, conformance.ErrOptions) {
		return usageError{err}
	}
	return err
}
