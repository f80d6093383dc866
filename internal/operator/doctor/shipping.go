package doctor

import (
	"fmt"
	"time"

	"github.com/selectgate/selectgate/internal/evidence/export"
	"github.com/selectgate/selectgate/internal/evidence/ship/cursor"
)

// Shipping is the id of the finding on audit.otlp. A deployment that ships nothing does not have it.
const Shipping = "log/shipping"

// A record that has waited this long is late, or very late.
const (
	late     = time.Minute
	veryLate = time.Hour
)

// Glance makes the checks of a state folder that are cheap enough to repeat every few seconds, and need no
// configuration: Space and, if the log is being shipped, Shipping.
func Glance(stateDir string, now time.Time) Report {
	saved, err := cursor.Load(stateDir)
	return append(Report{checkSpace(stateDir)}, checkShipping(stateDir, saved.Active || err != nil, now)...)
}

func checkShipping(stateDir string, configured bool, now time.Time) Report {
	if !configured {
		return nil
	}
	lag, err := cursor.Measure(stateDir, now)
	finding := passed(Shipping, "the audit log is shipped, with %s waiting", export.Plural(lag.Records, "signed record"))
	behind := fmt.Sprintf("%s not shipped, the oldest from %v ago", export.Plural(lag.Records, "signed record"), lag.Age.Round(time.Second))
	switch {
	case err != nil:
		finding.Severity, finding.Summary, finding.Details = Warning, "how much is shipped cannot be told", []string{err.Error()}
		finding.Fix = "Start the gateway, and run doctor as its user."
	case !lag.Active:
		finding.Severity, finding.Summary, finding.Fix = Warning, "audit.otlp is not in force", "Start the gateway, or run `selectgate reload`."
	case lag.Stopped:
		finding.Severity, finding.Summary = Problem, "shipping has stopped: "+behind
		finding.Fix = "Mend the receiver or audit.otlp, then run `selectgate reload`. No record is lost."
	case lag.Rejected > 0:
		finding.Severity = Problem
		finding.Summary = fmt.Sprintf("the receiver rejected %s, so retention keeps all from record %d", export.Plural(lag.Rejected, "record"), lag.RejectedFrom)
		finding.Fix = fmt.Sprintf("The gateway's own log has the reason. To ship the log again, stop the gateway and remove %s.", ShellWord(cursor.Path(stateDir)))
	case lag.Age >= late || lag.Failure != "":
		finding.Severity, finding.Summary = Warning, "shipping is behind: "+behind
		finding.Fix = "See that the gateway runs and can reach the receiver. Until then, retention keeps those records."
		if lag.Age >= veryLate {
			finding.Severity = Problem
		}
	case lag.Shortened > 0:
		finding.Severity, finding.Summary = Note, fmt.Sprintf("the receiver took %s only in a shortened form", export.Plural(lag.Shortened, "record"))
		finding.Fix = "Let it take requests of 1 MB. The log on this host has those records whole."
	}
	if lag.Failure != "" {
		finding.Details = append(finding.Details, lag.Failure)
	}
	return Report{finding}
}
