package main

import (
	"cmp"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/selectgate/selectgate/internal/evidence/export"
	"github.com/selectgate/selectgate/internal/evidence/logfile"
	"github.com/selectgate/selectgate/internal/server/admin"
)

const redactHelp = "remove literals, parameters and the names given at a failed login"

type auditExport struct {
	export.Job
	output, bundle string
	stateDir       string
}

func auditExportCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "export",
		Short: "Export calls or events as data, as a report, or as a bundle that an auditor can verify",
		Long: "Export calls or events. All times are UTC. What is read is also verified: from a damaged log,\n" +
			"all that is readable is exported and the status is 1.",
		Example: `  selectgate audit export --since 24h --verdict refused
  selectgate audit export --since 2026-01-01 --until 2026-03-31 --format html --output q1.html
  selectgate audit export --agent wren --bundle wren.bundle
  selectgate audit export --state-dir gateway-a --state-dir gateway-b --format csv`,
		Args: cobra.NoArgs,
	}
	var job auditExport
	stateDirs, filter, flags := logsFlags(cmd), filterFlags(cmd, true), cmd.Flags()
	flags.StringVar(&job.Format, "format", "jsonl", "the `FORMAT`: "+strings.Join(export.Formats, ", "))
	flags.StringVarP(&job.output, "output", "o", "", "write to `FILE`, not to standard output; a name such as q1.csv sets the default format")
	flags.StringVar(&job.bundle, "bundle", "", "write the stored records, their proofs and a signed checkpoint to `FILE`")
	checkpoint := flags.String("checkpoint", "", "have the bundle also prove that the log extends the checkpoint, or the earlier bundle, in `FILE`")
	flags.BoolVar(&job.Events, "events", false, "export logins, configuration changes and operators' actions in place of calls")
	flags.BoolVar(&job.Redact, "redact", false, redactHelp)
	asJSON := flags.Bool("json", false, "the same as --format jsonl")
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		named := strings.ToLower(strings.TrimPrefix(filepath.Ext(job.output), "."))
		if !flags.Changed("format") && !*asJSON && slices.Contains(export.Formats, named) {
			job.Format = named
		}
		switch bundling := flags.Changed("bundle"); {
		case !slices.Contains(export.Formats, job.Format):
			return usagef("--format is one of %s, not %q", strings.Join(export.Formats, ", "), job.Format)
		case *asJSON && job.Format != "jsonl":
			return usagef("--json does not go with --format %s", job.Format)
		case bundling && (job.bundle == "" || flags.Changed("format") || flags.Changed("output") || *asJSON):
			return usagef("--bundle takes a file's name and has its own format; leave out --format, --json and --output")
		case !bundling && flags.Changed("checkpoint"):
			return usagef("--checkpoint goes with --bundle; to check the log itself, use `selectgate audit verify --checkpoint`")
		}
		if job.bundle != "" {
			job.Format = export.Bundle
		}
		if err := job.Check(); err != nil {
			return usageError{err}
		}
		if job.Filter, err = filter(job.Events); err != nil {
			return err
		}
		if flags.Changed("checkpoint") {
			if job.Trust.Checkpoint, err = logfile.ReadCheckpoint(*checkpoint); err != nil {
				return fmt.Errorf("--checkpoint: %w", err)
			}
		}
		dirs, err := stateDirs()
		if err != nil {
			return err
		} else if len(dirs) > 1 {
			return job.runMerged(cmd, dirs)
		}
		job.stateDir = dirs[0]
		return job.run(cmd)
	}
	return cmd
}

func (e *auditExport) run(cmd *cobra.Command) error {
	snapshot, err := logfile.Snap(e.stateDir)
	if err != nil {
		return err
	}
	return export.ToFile(cmp.Or(e.bundle, e.output), cmd.OutOrStdout(), snapshot.Dir, func(out io.Writer) error {
		e.record(cmd, e.stateDir, "")
		show, erase := progressOn(cmd.ErrOrStderr())
		if isCharDevice(out) {
			show = nil
		}
		said, log, err := e.Run(cmd.Context(), out, e.stateDir, show)
		if erase(); err != nil {
			return err
		}
		fmt.Fprintln(cmd.ErrOrStderr(), said)
		if e.bundle != "" {
			check := "--bundle " + e.bundle + " --key " + log.Key
			if kept := cmd.Flag("checkpoint"); kept.Changed {
				check += " --checkpoint " + kept.Value.String()
			}
			fmt.Fprintf(cmd.ErrOrStderr(), "To check it:\n  selectgate audit verify %s\n", check)
		} else if log.Damage != nil {
			return export.Keep(export.Doubt(log.Damage))
		}
		return nil
	})
}

// record asks a running gateway to note the export, before any of it is written.
func (e *auditExport) record(cmd *cobra.Command, stateDir, prefix string) {
	if unrecorded := admin.RecordExport(cmd.Context(), stateDir, &e.Job, cmp.Or(e.bundle, e.output, "-")); unrecorded != "" {
		fmt.Fprintln(cmd.ErrOrStderr(), prefix+unrecorded)
	}
}
