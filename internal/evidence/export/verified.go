package export

import (
	"fmt"
	"strings"
	"time"

	"github.com/selectgate/selectgate/internal/evidence/logfile"
)

// DescribeLog says what a verification has found, a sentence or two to a line.
func DescribeLog(log *logfile.Summary, trust logfile.Trust) string {
	var text strings.Builder
	if log.Damage != nil {
		for _, damage := range append([]*logfile.Damage{log.Damage}, log.FurtherDamage...) {
			fmt.Fprintf(&text, "DAMAGED: %s\n", Printable(damage.Error()))
			if damage.Resumed > 0 {
				fmt.Fprintf(&text, "  Checking went on at record %d.\n", damage.Resumed)
			}
		}
		for _, loss := range log.Losses {
			fmt.Fprintf(&text, "The gateway noted a loss %s.\n", Printable(loss))
		}
		fmt.Fprintf(&text, "Of the rest, the signatures hold for %s.\n", Plural(log.Intact, "record"))
		return text.String()
	}
	fmt.Fprintf(&text, "Verified: %s with %s in %s, from %s to %s.\nKey: %s\n", Plural(log.End-log.First, "record"),
		Plural(log.Calls, "call"), Plural(int64(log.Files), "file"), Printable(log.Earliest), Printable(log.Latest), Printable(log.Key))
	if n := len(log.Rotations); n > 0 {
		fmt.Fprintf(&text, "The key was changed %s, last at %s.\n", Plural(int64(n), "time"), log.Rotations[n-1].Format(time.RFC3339))
	}
	if log.First > 0 {
		fmt.Fprintf(&text, "Retention has removed the first %s.\n", Plural(log.First, "record"))
	}
	if unsigned := log.End - log.Signed; unsigned > 0 {
		fmt.Fprintf(&text, "Not signed yet, and checked by checksum only: the last %s.\n", Plural(unsigned, "record"))
	}
	if log.TornBytes > 0 {
		fmt.Fprintln(&text, "The last line is unfinished: it is being written, or was torn by a crash and is removed at the next start.")
	}
	if log.Recoveries > 0 {
		fmt.Fprintf(&text, "Crashes or failed writes noted: %d. See \"recovered\" in `selectgate audit export --events`.\n", log.Recoveries)
	}
	if trust.Checkpoint != "" {
		fmt.Fprintln(&text, "The log extends the checkpoint given.")
	} else {
		fmt.Fprintln(&text, "Only a checkpoint kept elsewhere (--checkpoint) can rule out that the log was rolled back or signed anew.")
	}
	return text.String()
}

// NotInLog is the error for what a scan has not found.
func NotInLog(what string, log *logfile.Summary) error {
	switch {
	case log.Damage != nil:
		return fmt.Errorf("%s is not in the log, which is damaged: %s", what, Printable(log.Damage.Error()))
	case log.First > 0:
		return fmt.Errorf("%s is not in the log, which retention has cut to %s and later", what, Printable(log.Earliest))
	}
	return fmt.Errorf("%s is not in the log", what)
}
