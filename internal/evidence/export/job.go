package export

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"

	"github.com/selectgate/selectgate/internal/evidence"
	"github.com/selectgate/selectgate/internal/evidence/logfile"
)

// Bundle is the one format of a Job that is not among Formats.
const Bundle = "bundle"

// A Job is an export as an operator asks for it.
type Job struct {
	Options
	Filter evidence.Filter
	Trust  logfile.Trust
}

// Check refuses options that do not go together.
func (j *Job) Check() error {
	switch {
	case j.Format != Bundle && !slices.Contains(Formats, j.Format):
		return fmt.Errorf("there is no format %q", j.Format)
	case j.Format == Bundle && j.Redact:
		return errors.New("a bundle cannot be redacted, since its proofs are of the records as stored; set audit.literals: redact to store them so")
	case j.Format == "html" && j.Events:
		return errors.New("a report holds both calls and events; leave out --events, or export the events alone as jsonl, csv or ocsf")
	}
	return nil
}

// Details describes the job for the audit log.
func (j *Job) Details(output string) map[string]string {
	return map[string]string{
		"format": j.Format, "selection": cmp.Or(j.Filter.String(), "all"), "output": output,
		"events": strconv.FormatBool(j.Events), "redact": strconv.FormatBool(j.Redact),
	}
}

// Run writes the export, and says what it holds. Damage makes a bundle fail, and is otherwise in the summary.
func (j *Job) Run(ctx context.Context, out io.Writer, stateDir string, progress func(done, total int64)) (said string, log logfile.Summary, err error) {
	scan := evidence.Scan{Filter: j.Filter, Trust: j.Trust, Progress: progress}
	if j.Format == Bundle {
		return j.bundle(ctx, out, stateDir, scan)
	}
	snapshot, err := logfile.Snap(stateDir)
	if err != nil {
		return "", log, err
	}
	count, log, err := Write(ctx, out, snapshot, scan, j.Options)
	return fmt.Sprintf("Exported %s%s. Times are UTC.", Plural(count, j.Noun()), j.Selection()), log, err
}

func (j *Job) bundle(ctx context.Context, out io.Writer, stateDir string, scan evidence.Scan) (said string, log logfile.Summary, err error) {
	snapshot, err := evidence.SnapSigned(ctx, stateDir)
	if err != nil {
		return "", log, err
	}
	bundle, log, err := evidence.WriteBundle(ctx, out, snapshot, scan, j.Events)
	said = fmt.Sprintf("Bundled %s and %s%s.", Plural(bundle.Calls, "call"), Plural(bundle.Events, "event"), j.Selection())
	if newer := log.End - bundle.Checkpoint.Size; newer > 0 {
		said += fmt.Sprintf(" Left out, as newer than the latest checkpoint: %s.", Plural(newer, "record"))
	}
	return said, log, err
}

// Noun is what the job exports one of.
func (j *Job) Noun() string {
	if j.Events {
		return "event"
	}
	return "call"
}

// Selection is the filter in parentheses, after a space, or empty.
func (j *Job) Selection() string {
	if words := j.Filter.String(); words != "" {
		return " (" + Printable(words) + ")"
	}
	return ""
}

// Doubt is the error for an export from a damaged log.
func Doubt(damage *logfile.Damage) error {
	return fmt.Errorf("the log is damaged, so the export may be wrong or incomplete: %s", Printable(damage.Error()))
}
