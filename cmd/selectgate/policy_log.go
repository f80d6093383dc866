package main

import (
	"errors"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/selectgate/selectgate/internal/evidence/export"
	"github.com/selectgate/selectgate/internal/operator/policy"
)

// sinceFlag gives a command --since, and returns what reads it.
func sinceFlag(cmd *cobra.Command) func() (time.Time, error) {
	text := cmd.Flags().String("since", "", "only calls from `TIME` on: a date in UTC, RFC 3339 with its zone, or an age such as 24h or 90d")
	return func() (since time.Time, err error) {
		if cmd.Flags().Changed("since") {
			if since, err = export.ParseTime(*text, time.Now(), false); err != nil {
				err = usagef("--since: %w", err)
			}
		}
		return since, err
	}
}

func policyLearnCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "learn --agent NAME",
		Short: "Print the narrowest block under which an agent's allowed calls still pass",
		Long: "Reads an agent's calls in the audit log, and prints its block with only the tables and functions that it used,\n" +
			"denies for sensitive columns that it never read, and lower limits. The result is never wider than the present policy.",
		Example: "  selectgate policy learn --agent wren --since 7d > draft.yaml",
		Args:    cobra.NoArgs,
	}
	source, since := agentSourceFlags(cmd, "the agent's `NAME`"), sinceFlag(cmd)
	asJSON := cmd.Flags().Bool("json", false, "print the bare block as JSON")
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		options := policy.LogOptions{Agent: source.name}
		if options.Since, err = since(); err != nil {
			return err
		}
		cfg, _, err := source.loadAgent()
		if err != nil {
			return err
		}
		var erase func()
		options.Progress, erase = progressOn(cmd.ErrOrStderr())
		learned, err := policy.Learn(cmd.Context(), cfg, options)
		if erase(); err != nil {
			return err
		}
		defer remark(cmd, learned.Remarks())
		if *asJSON {
			return printJSON(cmd.OutOrStdout(), learned.Block)
		}
		_, err = io.WriteString(cmd.OutOrStdout(), learned.YAML())
		return err
	}
	return cmd
}

func policyReplayCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "replay --draft FILE",
		Short: "Judge the logged calls under a draft configuration, and run none",
		Long: "Prints the calls that the draft would newly refuse, allow or mask, and exits 1 if an allowed call would be refused,\n" +
			"or if a misspelt entry would fail a reload.\n" +
			"Only policy is taken from the draft. The log and the databases are those of --config.",
		Example: "  selectgate policy replay --draft draft.yaml --since 7d",
		Args:    cobra.NoArgs,
	}
	source, since, flags := configFlag(cmd), sinceFlag(cmd), cmd.Flags()
	var options policy.LogOptions
	path := flags.String("draft", "", "a configuration `FILE`, or one with only the agents that change")
	flags.StringVar(&options.Agent, "agent", "", "only the calls of the agent `NAME`")
	strict := flags.Bool("strict", false, "also exit 1 if a call could not be judged, or if there was none")
	asJSON := flags.Bool("json", false, "print JSON")
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		if *path == "" {
			return usagef("name the draft, with --draft FILE")
		}
		if options.Since, err = since(); err != nil {
			return err
		}
		cfg, err := source.load()
		if err != nil {
			return err
		}
		draft, err := cfg.LoadDraft(*path)
		if err != nil {
			return usageError{err}
		}
		if flags.Changed("agent") && cfg.Agents[options.Agent] == nil && draft[options.Agent] == nil {
			return usagef("neither %s nor %s has an agent %q", cfg.Path, *path, options.Agent)
		}
		var erase func()
		options.Progress, erase = progressOn(cmd.ErrOrStderr())
		replayed, err := policy.Replay(cmd.Context(), cfg, draft, options)
		if erase(); err != nil {
			return err
		}
		if *asJSON {
			err = printJSON(cmd.OutOrStdout(), replayed)
		} else {
			err = replayed.Print(cmd.OutOrStdout())
		}
		if replayed.Breaks() || *strict && (len(replayed.Unjudged) > 0 || replayed.Calls == 0) {
			return errors.Join(err, errReported)
		}
		return err
	}
	return cmd
}
