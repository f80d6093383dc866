package main

import (
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/selectgate/selectgate/conformance"
	"github.com/selectgate/selectgate/internal/evidence/export"
	"github.com/selectgate/selectgate/internal/evidence/logfile"
)

func scorecardCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "scorecard --agent NAME",
		Short: "Score an agent's SQL path on C3, C4, C9 and C10, with evidence",
		Long: "Run conform and doctor, verify the log, and score the agent's SQL path on four criteria of the Defense-in-Depth Score.\n" +
			"The gateway must be running. It records the SHA-256 of the output in its log.",
		Example: "  selectgate scorecard --agent wren --baseline wren\n" +
			"  selectgate scorecard --agent wren --since 90d --format html --output scorecard.html\n" +
			"  selectgate scorecard --agent wren --format json --fail-under 3",
		Args: cobra.NoArgs,
	}
	source, flags := agentSourceFlags(cmd, "the agent's `NAME`"), cmd.Flags()
	format := flags.String("format", "markdown", "the `FORMAT`: json, markdown or html")
	asJSON := flags.Bool("json", false, "the same as --format json")
	output := flags.StringP("output", "o", "", "write to `FILE`, not to standard output")
	baseline := flags.String("baseline", "", "show the published row of `PRODUCT` beside it: chat2db, wren, db-gpt or ongrid")
	since := flags.String("since", "", "cover the log from `TIME`, a date or an age such as 90d (default: the calls under this configuration)")
	failUnder := flags.Float64("fail-under", 0, "exit 1 if the total, out of 4, is below `SCORE`")
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		var from time.Time
		switch {
		case *asJSON && flags.Changed("format") && *format != "json":
			return usagef("--json does not go with --format %s", *format)
		case !(*failUnder >= 0 && *failUnder <= 4): // also NaN, which no total is below
			return usagef("--fail-under is a total from 0 to 4, such as 3.1")
		case flags.Changed("since"):
			if from, err = export.ParseTime(*since, time.Now(), false); err != nil {
				return usagef("--since: %w", err)
			} else if from.After(time.Now()) {
				return usagef("--since %s is in the future", *since)
			}
		}
		options, err := source.probeOptions(cmd)
		if err != nil {
			return err
		}
		if options.Format, options.Baseline, options.Since = *format, *baseline, from; *asJSON {
			options.Format = "json"
		}
		stateDir, err := source.stateDir()
		if err != nil {
			return err
		}
		var total float64
		err = export.ToFile(*output, cmd.OutOrStdout(), logfile.Dir(stateDir), func(out io.Writer) (err error) {
			total, err = conformance.Scorecard(cmd.Context(), out, options)
			return err
		})
		if err == nil && total < *failUnder {
			return fmt.Errorf("the total is %.3f, which is under %v", total, *failUnder)
		}
		return usageIfOptions(err)
	}
	return cmd
}
