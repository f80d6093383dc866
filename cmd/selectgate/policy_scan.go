package main

import (
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/selectgate/selectgate/audit"
	"github.com/selectgate/selectgate/internal/config"
	"github.com/selectgate/selectgate/internal/evidence/export"
	"github.com/selectgate/selectgate/internal/operator/policy"
	"github.com/selectgate/selectgate/internal/server/admin"
)

func policyScanCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "scan",
		Short: "Find columns that look personal or secret",
		Long: "Looks at the names of all columns and at the first rows of each table, and prints a columns: block to review.\n" +
			"It prints no value, and its run is recorded in the audit log. It is an aid and no guarantee.",
		Example: "  selectgate policy scan\n  selectgate policy scan --agent wren --json",
		Args:    cobra.NoArgs,
	}
	source, flags := agentSourceFlags(cmd, "list only what the agent `NAME` can still read unmasked"), cmd.Flags()
	options := policy.ScanOptions{Timeout: policy.DefaultScanTimeout}
	flags.IntVar(&options.Rows, "rows", policy.DefaultScanRows, "read at most `N` rows of each table; with 0, go by names alone")
	flags.Var((*config.Duration)(&options.Timeout), "timeout", "give up on a table after this long")
	asJSON := flags.Bool("json", false, "print JSON")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if options.Rows < 0 || options.Rows > policy.MaxScanRows {
			return usagef("--rows is from 0 to %d", policy.MaxScanRows)
		}
		if options.Timeout < time.Millisecond || options.Timeout > time.Hour {
			return usagef("--timeout is from 1ms to 1h")
		}
		cfg, err := source.load()
		if flags.Changed("agent") {
			cfg, options.Agent, err = source.loadAgent()
		}
		if err != nil {
			return err
		}
		options.Record = func(event audit.Event) error { return admin.RecordAnyway(cmd.Context(), cfg, event) }
		var erase func()
		options.Progress, erase = scanProgressOn(cmd.ErrOrStderr())
		report, err := policy.Scan(cmd.Context(), cfg, options)
		if erase(); err != nil {
			return err
		}
		defer remark(cmd, report.Remarks())
		if *asJSON {
			return printJSON(cmd.OutOrStdout(), report.Findings)
		}
		_, err = io.WriteString(cmd.OutOrStdout(), report.Block())
		return err
	}
	return cmd
}

// scanProgressOn keeps one line up to date on a terminal. Elsewhere it adds a line now and then.
func scanProgressOn(w io.Writer) (show func(database string, done, total int), erase func()) {
	pause, end := 5*time.Second, "\n"
	if erase = func() {}; isCharDevice(w) {
		pause, end, erase = 100*time.Millisecond, "\x1b[K\r", func() { fmt.Fprint(w, "\x1b[K") }
	}
	var last time.Time
	return func(database string, done, total int) {
		if done == 0 || time.Since(last) > pause {
			last = time.Now()
			fmt.Fprintf(w, "Scanning %s: table %d of %d%s", export.Printable(database), done+1, total, end)
		}
	}, erase
}
