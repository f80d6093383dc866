package main

import (
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"

	"github.com/spf13/cobra"

	"github.com/selectgate/selectgate/internal/evidence"
	"github.com/selectgate/selectgate/internal/evidence/export"
	"github.com/selectgate/selectgate/internal/evidence/logfile"
)

// logName matches what a gateway calls its log. Other text in a damaged key's file stays out of the rows.
var logName = regexp.MustCompile(`^selectgate/[0-9A-Z]{26}\b`)

// runMerged exports the logs of several gateways as one.
func (e *auditExport) runMerged(cmd *cobra.Command, dirs []string) error {
	if e.bundle != "" || !evidence.CanMerge(e.Format) {
		return usagef("a bundle or a report is of one log; make one for each --state-dir, or merge them as jsonl, csv or ocsf")
	}
	exports, counts, logs := make([]evidence.Export, len(dirs)), make([]int64, len(dirs)), make([]logfile.Summary, len(dirs))
	named, folders := map[string]string{}, make([]string, len(dirs))
	for i, dir := range dirs {
		snapshot, err := logfile.Snap(dir)
		if err != nil {
			return err
		}
		name := logName.FindString(snapshot.PublicKey)
		if other, ok := named[name]; ok && name != "" {
			return usagef("%s and %s hold the same log, so its rows would be doubled; give only one", other, dir)
		}
		named[name], folders[i] = dir, snapshot.Dir
		exports[i] = evidence.Export{Log: name, Write: func(out io.Writer) (err error) {
			counts[i], logs[i], err = export.Write(cmd.Context(), out, snapshot, evidence.Scan{Filter: e.Filter}, e.Options)
			return err
		}}
	}
	return export.ToFile(e.output, cmd.OutOrStdout(), folders[0], func(out io.Writer) error {
		for _, dir := range dirs {
			e.record(cmd, dir, export.Printable(dir)+": ")
		}
		if err := evidence.Merge(out, e.Format, exports); err != nil {
			return err
		}
		var count int64
		var damage []error
		for i, log := range logs {
			if count += counts[i]; log.Damage != nil {
				damage = append(damage, fmt.Errorf("the log in %s is damaged, so the export may be wrong or incomplete: %s",
					export.Printable(dirs[i]), export.Printable(log.Damage.Error())))
			}
		}
		fmt.Fprintf(cmd.ErrOrStderr(), "Exported %s from %d logs%s. Times are UTC.\n", export.Plural(count, e.Noun()), len(dirs), e.Selection())
		if damage != nil {
			return export.Keep(errors.Join(damage...))
		}
		return nil
	}, folders[1:]...)
}

// verifyLogs checks every log, whatever is wrong with those before it. A log that comes twice is a
// failure, since it may stand in the place of one that is missing.
func verifyLogs(cmd *cobra.Command, dirs []string, trusts []logfile.Trust, asJSON bool) error {
	type result struct {
		StateDir string `json:"state_dir"`
		Verified bool   `json:"verified"`
		Error    string `json:"error,omitempty"`
		*logfile.Summary
	}
	var results []result
	var text strings.Builder
	verified := map[string]string{} // folders by their log's key
	for i, dir := range dirs {
		fmt.Fprintf(&text, "%s:\n", export.Printable(dir))
		log, err := scanLog(cmd, dir, evidence.Scan{Trust: trusts[i]})
		if cmd.Context().Err() != nil {
			return cmd.Context().Err()
		} else if err != nil {
			results = append(results, result{StateDir: dir, Error: err.Error()})
			fmt.Fprintf(&text, "NOT READ: %s\n\n", export.Printable(err.Error()))
			continue
		}
		if log.Damage == nil {
			if other, repeated := verified[log.Key]; repeated {
				problem := "it is the same log as in " + other + "; give only one, or verify each by itself"
				results = append(results, result{StateDir: dir, Error: problem})
				fmt.Fprintf(&text, "NOT COUNTED: %s\n\n", export.Printable(problem))
				continue
			}
			verified[log.Key] = dir
		}
		results = append(results, result{StateDir: dir, Verified: log.Damage == nil, Summary: &log})
		fmt.Fprintln(&text, export.DescribeLog(&log, trusts[i]))
	}
	var err error
	if asJSON {
		err = printJSON(cmd.OutOrStdout(), struct {
			Verified bool     `json:"verified"`
			Logs     []result `json:"logs"`
		}{len(verified) == len(dirs), results})
	} else {
		_, err = fmt.Fprintf(cmd.OutOrStdout(), "%sLogs that verify: %d of %d.\n", &text, len(verified), len(dirs))
	}
	if err == nil && len(verified) < len(dirs) {
		return errReported
	}
	return err
}
