package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/selectgate/selectgate/audit"
	"github.com/selectgate/selectgate/internal/evidence"
	"github.com/selectgate/selectgate/internal/evidence/export"
	"github.com/selectgate/selectgate/internal/evidence/logfile"
	"github.com/selectgate/selectgate/internal/server/admin"
)

const redactHelp = "remove literals, parameters and the names given at a failed login"

type auditExport struct {
	export.Options
	output, bundle string
	trust          logfile.Trust
	filter         evidence.Filter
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
		case bundling && job.Redact:
			return usagef("a bundle cannot be redacted, since its proofs are of the records as stored; set audit.literals: redact to store them so")
		case bundling && (job.bundle == "" || flags.Changed("format") || flags.Changed("output") || *asJSON):
			return usagef("--bundle takes a file's name and has its own format; leave out --format, --json and --output")
		case !bundling && flags.Changed("checkpoint"):
			return usagef("--checkpoint goes with --bundle; to check the log itself, use `selectgate audit verify --checkpoint`")
		case job.Events && job.Format == "html":
			return usagef("a report holds both calls and events; leave out --events, or export the events alone as jsonl, csv or ocsf")
		}
		if job.filter, err = filter(job.Events); err != nil {
			return err
		}
		if flags.Changed("checkpoint") {
			if job.trust.Checkpoint, err = logfile.ReadCheckpoint(*checkpoint); err != nil {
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
		scan := evidence.Scan{Filter: e.filter, Trust: e.trust, Progress: show}
		if e.bundle != "" {
			return e.writeBundle(cmd, out, scan, erase)
		}
		count, log, err := export.Write(cmd.Context(), out, snapshot, scan, e.Options)
		if erase(); err != nil {
			return err
		}
		fmt.Fprintf(cmd.ErrOrStderr(), "Exported %s%s. Times are UTC.\n", export.Plural(count, e.noun()), e.selection())
		if log.Damage != nil {
			return export.Keep(fmt.Errorf("the log is damaged, so the export may be wrong or incomplete: %s", export.Printable(log.Damage.Error())))
		}
		return nil
	})
}

func (e *auditExport) writeBundle(cmd *cobra.Command, out io.Writer, scan evidence.Scan, erase func()) error {
	snapshot, err := evidence.SnapSigned(cmd.Context(), e.stateDir)
	if err != nil {
		return err
	}
	bundle, log, err := evidence.WriteBundle(cmd.Context(), out, snapshot, scan, e.Events)
	if erase(); err != nil {
		return err
	}
	notes := cmd.ErrOrStderr()
	check := "--bundle " + e.bundle + " --key " + log.Key
	if kept := cmd.Flag("checkpoint"); kept.Changed {
		check += " --checkpoint " + kept.Value.String()
	}
	fmt.Fprintf(notes, "Bundled %s and %s%s. To check it:\n  selectgate audit verify %s\n",
		export.Plural(bundle.Calls, "call"), export.Plural(bundle.Events, "event"), e.selection(), check)
	if newer := log.End - bundle.Checkpoint.Size; newer > 0 {
		fmt.Fprintf(notes, "Left out, as newer than the latest checkpoint: %s.\n", export.Plural(newer, "record"))
	}
	return nil
}

func (e *auditExport) noun() string {
	if e.Events {
		return "event"
	}
	return "call"
}

func (e *auditExport) selection() string {
	if words := e.filter.String(); words != "" {
		return " (" + export.Printable(words) + ")"
	}
	return ""
}

// record asks a running gateway to note the export, before any of it is written.
func (e *auditExport) record(cmd *cobra.Command, stateDir, prefix string) {
	details := map[string]string{
		"format": e.Format, "selection": cmp.Or(e.filter.String(), "all"), "output": cmp.Or(e.bundle, e.output, "-"),
		"events": strconv.FormatBool(e.Events), "redact": strconv.FormatBool(e.Redact),
	}
	if e.bundle != "" {
		details["format"] = "bundle"
	}
	switch err := admin.Record(cmd.Context(), stateDir, audit.Event{Type: "export", Details: details}); {
	case errors.Is(err, admin.ErrNotRunning):
		fmt.Fprintln(cmd.ErrOrStderr(), prefix+"The gateway is not running here, so this export is not recorded in the log.")
	case err != nil:
		fmt.Fprintf(cmd.ErrOrStderr(), "%sThis export is not recorded in the log: %v\n", prefix, err)
	}
}
