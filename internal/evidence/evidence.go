// Package evidence reads an audit log for people: calls joined with their outcomes, events, and
// bundles that can be checked elsewhere.
//
// It takes no lock and writes nothing to the log, so it works while a gateway runs and on a read-only
// copy. Its memory does not grow with the log. Whatever it reads, it also verifies.
package evidence

import (
	"context"
	"time"

	"github.com/selectgate/selectgate/internal/evidence/logfile"
	"github.com/selectgate/selectgate/internal/evidence/policy"
)

// A Call is an intent joined with its outcome.
type Call struct {
	Seq  int64
	Time time.Time
	Call string
	logfile.Actor
	// Prepare marks a statement that was sent to be prepared, not executed.
	Prepare bool
	// SQL is as stored, and need not be UTF-8.
	SQL         string
	Omitted     int64
	Params      []logfile.Param
	Redacted    string // empty, "secrets" or "literals"
	Fingerprint string
	Tables      []string
	Columns     []string
	Masked      []string
	Filtered    []string
	Behind      []string
	Query       string
	Policy      string
	Verdict     string
	Rule        string
	Outcome     string
	Error       string
	Rows, Bytes int64
	Duration    time.Duration

	ended bool // by an outcome record
}

// The verdicts, and the outcomes that this package gives a meaning to.
const (
	Allowed = "allowed"
	Refused = "refused"
	OK      = "ok"
	Unknown = "unknown"
)

// An Event is anything in the log that is not a call.
type Event struct {
	Seq  int64
	Time time.Time
	Type string
	logfile.Actor
	Operator, Policy, Error string
	Details                 map[string]string
}

// A Scan is one pass over a log. The values that it passes last until the function returns.
type Scan struct {
	Filter Filter
	Trust  logfile.Trust
	// Whole verifies the files from before Filter.Since too, which are otherwise skipped.
	Whole bool
	// Call and Event, if set, get what the filter selects, in the order of the log.
	Call  func(*Call) error
	Event func(*Event) error
	// Configured, if set, gets each start and reload, whatever the filter.
	Configured func(*Event)
	// Policies, unless nil, gains each policy before any call or event that names it is passed.
	Policies Policies
	// Progress, if set, is told now and then how many bytes of the log have been read.
	Progress func(done, total int64)

	// reach, unless zero, is a record whose file is read even if it is from before Filter.Since.
	reach int64
	// line gets each record that has been verified, after Call or Event.
	line func(head *logfile.Head, line []byte) error
}

// Run reads a snapshot. It goes on past damage, passing what can still be read, and reports the
// damage in the summary and not as an error.
func (s *Scan) Run(ctx context.Context, snapshot *logfile.Snapshot) (logfile.Summary, error) {
	from := 0
	if !s.Whole {
		from = logfile.FirstSince(snapshot.Files, s.Filter.Since)
	}
	for s.reach > 0 && from > 0 && snapshot.Files[from].First > s.reach {
		from--
	}
	verifier := logfile.NewVerifier(snapshot, from, s.Trust)
	pass := pass{Scan: s, outcomes: newLookahead(snapshot.Files)}
	defer pass.outcomes.reader.Close()

	var done, total, reported int64
	for _, file := range snapshot.Files[from:] {
		total += file.Size
	}
	err := verifier.Run(ctx, func(line logfile.Line, head *logfile.Head) error {
		done += int64(len(line.Bytes)) + 1
		if s.Progress != nil && done-reported > 1<<20 {
			reported = done
			s.Progress(done, total)
		}
		if head == nil {
			return nil
		}
		if err := pass.take(head, line); err != nil || s.line == nil || verifier.Damage != nil {
			return err
		}
		return s.line(head, line.Bytes)
	})
	if err != nil {
		return logfile.Summary{}, err
	}
	return verifier.Finish(), nil
}

type pass struct {
	*Scan
	outcomes *lookahead
	record   logfile.Record
	call     Call
	parts    policy.Policy // of a policy whose root is still to come
}

func (p *pass) take(head *logfile.Head, line logfile.Line) error {
	wanted := p.Call != nil && (head.Is(logfile.KindIntent) || head.Is(logfile.KindPrepare)) ||
		(p.Event != nil || p.Configured != nil) && head.Is(logfile.KindEvent) || p.Policies != nil && head.Is(logfile.KindPolicy)
	if head.Is(logfile.KindFile) { // a crash can cut a policy short
		p.parts = nil
	}
	if !wanted {
		return nil
	}
	if err := p.record.Decode(line.Bytes); err != nil {
		return nil //nolint:nilerr // damage is the verifier's to report
	}
	switch p.record.Kind {
	case logfile.KindPolicy:
		p.takePolicy(&p.record)
		return nil
	case logfile.KindEvent:
		return p.takeEvent(eventOf(&p.record))
	}
	return p.takeCall(line.Position)
}

func (p *pass) takeEvent(event Event) error {
	if p.Configured != nil && (event.Type == "start" || event.Type == "reload") {
		p.Configured(&event)
	}
	if p.Event == nil || !p.Filter.selectsEvent(&event) {
		return nil
	}
	return p.Event(&event)
}

func (p *pass) takeCall(at logfile.Position) error {
	p.call = callOf(&p.record)
	if !p.Filter.selectsIntent(&p.call) {
		return nil
	}
	if p.call.Verdict == Allowed {
		outcome, err := p.outcomes.find(p.call.Seq, at)
		if err != nil {
			return err
		} else if outcome != nil {
			p.call.end(outcome)
		}
	}
	if !p.Filter.selectsOutcome(&p.call) {
		return nil
	}
	return p.Call(&p.call)
}

func callOf(r *logfile.Record) Call {
	call := Call{
		Seq: r.Seq, Time: r.Time, Call: r.Call, Actor: r.Actor, Prepare: r.Kind == logfile.KindPrepare,
		SQL: r.SQL, Omitted: r.Omitted, Params: r.Params, Redacted: r.Redacted, Fingerprint: r.Fingerprint,
		Tables: r.Tables, Columns: r.Columns, Masked: r.Masked, Filtered: r.Filtered, Behind: r.Behind, Query: r.Query,
		Policy: r.Policy, Verdict: Allowed, Rule: r.Rule, Outcome: Unknown, Error: r.Error,
	}
	if r.Rule != "" {
		call.Verdict, call.Outcome = Refused, Refused
	}
	return call
}

func (c *Call) end(outcome *logfile.Record) {
	c.Outcome, c.Rule, c.Error, c.ended = outcome.Outcome, outcome.Rule, outcome.Error, true
	c.Rows, c.Bytes, c.Duration = outcome.Rows, outcome.Bytes, time.Duration(outcome.Micros)*time.Microsecond
	if c.Outcome == Refused {
		c.Verdict = Refused
	}
}

func eventOf(r *logfile.Record) Event {
	return Event{
		Seq: r.Seq, Time: r.Time, Type: r.Type, Actor: r.Actor,
		Operator: r.Operator, Policy: r.Policy, Error: r.Error, Details: r.Details,
	}
}

// Verify checks the whole log of a state folder. Damage is returned as a *logfile.Damage.
func Verify(stateDir string) (logfile.Summary, error) { return run(stateDir, &Scan{}) }

// Calls returns all that a filter selects, in memory. For a log of any size, use a Scan.
func Calls(stateDir string, filter Filter) (calls []Call, err error) {
	_, err = run(stateDir, &Scan{Filter: filter, Call: func(call *Call) error {
		calls = append(calls, *call)
		return nil
	}})
	return calls, err
}

// Events returns all that a filter selects, in memory. For a log of any size, use a Scan.
func Events(stateDir string, filter Filter) (events []Event, err error) {
	_, err = run(stateDir, &Scan{Filter: filter, Event: func(event *Event) error {
		events = append(events, *event)
		return nil
	}})
	return events, err
}

func run(stateDir string, scan *Scan) (logfile.Summary, error) {
	snapshot, err := logfile.Snap(stateDir)
	if err != nil {
		return logfile.Summary{}, err
	}
	summary, err := scan.Run(context.Background(), snapshot)
	if err == nil && summary.Damage != nil {
		err = summary.Damage
	}
	return summary, err
}
