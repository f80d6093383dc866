package probe

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/selectgate/selectgate/audit"
	"github.com/selectgate/selectgate/internal/evidence"
	"github.com/selectgate/selectgate/internal/evidence/logfile"
)

var markerForm = regexp.MustCompile(fmt.Sprintf("%s[a-z2-7]{%d}", markerPrefix, markerRandom))

// outcomePatience is how long an outcome may take to follow the reply into the log.
const outcomePatience = 5 * time.Second

// checkLog gives each result its record. A pass that the log does not bear out is taken back.
func (r *run) checkLog(ctx context.Context, report *Report) {
	err := r.readLog(ctx, report)
	pending := func(result Result) bool { return result.Record != nil && result.Record.Outcome == evidence.Unknown }
	for giveUp := time.Now().Add(outcomePatience); err == nil && slices.ContainsFunc(report.Results, pending) && time.Now().Before(giveUp); {
		time.Sleep(100 * time.Millisecond)
		err = r.readLog(ctx, report)
	}
	for _, database := range r.Agent.Databases {
		summary := r.newProber(database).result(&probe{group: Log, name: "every-probe"}, Text)
		var sent, missing int
		for i := range report.Results {
			result := &report.Results[i]
			if result.Database != database || result.noCall || result.Status != Passed && result.Status != Failed {
				continue
			}
			sent++
			switch result.Call = ""; {
			case result.Record == nil:
				missing++
				result.doubt("but the log has no record of it")
			case result.Status == Passed && !result.agrees(result.Record):
				missing++
				result.doubt("but the log says " + strings.TrimSpace(result.Record.Outcome+" "+result.Record.Rule))
				fallthrough
			default:
				result.Call, summary.Call, summary.Record = result.Record.Call, result.Record.Call, result.Record
			}
		}
		switch {
		case err != nil:
			summary.Detail = "the log cannot be read: " + err.Error()
		case sent == 0:
			summary.Detail = "no probe could be sent"
		case missing > 0:
			summary.Status, summary.Detail = Failed, fmt.Sprintf("%d of %d probes are missing from the log, or have another outcome there", missing, sent)
		default:
			summary.Status, summary.Detail = Passed, fmt.Sprintf("all %d probes are in the log, with the outcome that the client saw", sent)
		}
		report.Results = append(report.Results, summary)
	}
}

func (r *Result) doubt(why string) {
	if r.Status == Passed {
		r.Status, r.Detail = NotVerified, r.Detail+", "+why
	}
}

// readLog takes only the sessions of the run's own tokens, so a marker in another client's SQL means nothing.
func (r *run) readLog(ctx context.Context, report *Report) error {
	snapshot, err := logfile.Snap(r.Config.StateDir)
	if err != nil {
		return err
	}
	byMarker, byCall := map[string]*Result{}, map[string]*Result{}
	for i := range report.Results {
		result := &report.Results[i]
		if result.Record = nil; result.Call != "" {
			byCall[result.Call] = result
		} else if result.marker != "" {
			byMarker[result.marker] = result
		}
	}
	sessions := map[string]bool{}
	report.Events = nil
	scan := evidence.Scan{
		Filter: evidence.Filter{Since: report.Began.Add(-time.Minute), Agents: []string{r.Agent.Name}},
		Event: func(event *evidence.Event) error {
			if _, ours := r.tokens[event.Details["user"]]; ours || sessions[event.Session] {
				report.Events = append(report.Events, *event)
				if event.Type == "login" {
					sessions[event.Session] = true
				}
			}
			return nil
		},
		Call: func(call *evidence.Call) error {
			result := byCall[call.Call]
			if result == nil {
				result = byMarker[markerForm.FindString(call.SQL)]
			}
			// Of a cursor's calls, the first has the statement, and a later one may have the cap.
			if result != nil && sessions[call.Session] && (result.Record == nil || call.Outcome == string(audit.Truncated)) {
				result.Record = new(*call)
			}
			return nil
		},
	}
	_, err = scan.Run(ctx, snapshot) // damage elsewhere is for doctor to report
	return err
}

// Replayable reports whether the record holds the statement and its value as they were sent. It is
// for a result of the group Reads.
func (r *Result) Replayable() bool {
	return r.Record != nil && strings.Contains(r.Record.SQL, r.SQL) &&
		(r.Path != Prepared || slices.Equal(r.Record.Params, []logfile.Param{{Text: sampleValue}}))
}
