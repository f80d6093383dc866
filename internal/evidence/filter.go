package evidence

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/evidence/logfile"
)

// A Filter selects calls and events. An empty list selects all; otherwise any of its items may match.
type Filter struct {
	// Since is inclusive and Until is exclusive. A zero time sets no bound.
	Since, Until                            time.Time
	Agents, Principals, Databases, Sessions []string
	// Tables match those that a call names or reaches through a view.
	Tables                 []classify.Pattern
	Columns                []classify.ColumnPattern
	Verdict                string
	Calls, Rules, Outcomes []string
	MinDuration            time.Duration
	// Text is looked for in the SQL, in any case.
	Text string
	// Prepares adds the statements that were prepared without an error. They are not calls.
	Prepares bool
}

func among(list []string, value string) bool { return len(list) == 0 || slices.Contains(list, value) }

func (f *Filter) selects(when time.Time, actor *logfile.Actor) bool {
	return !when.Before(f.Since) && (f.Until.IsZero() || when.Before(f.Until)) &&
		among(f.Agents, actor.Agent) && among(f.Principals, actor.Principal) &&
		among(f.Databases, actor.Database) && among(f.Sessions, actor.Session)
}

// CallsOnly reports whether the filter asks for something that no event has.
func (f *Filter) CallsOnly() bool {
	return len(f.Tables)+len(f.Columns)+len(f.Calls)+len(f.Rules)+len(f.Outcomes) > 0 || f.Verdict != "" || f.MinDuration > 0 || f.Text != ""
}

// Narrow reports whether the filter asks for more than a period.
func (f *Filter) Narrow() bool {
	return f.CallsOnly() || len(f.Agents)+len(f.Principals)+len(f.Databases)+len(f.Sessions) > 0
}

func (f *Filter) selectsEvent(event *Event) bool {
	return !f.CallsOnly() && f.selects(event.Time, &event.Actor)
}

func (f *Filter) selectsIntent(call *Call) bool {
	return f.selects(call.Time, &call.Actor) && among(f.Calls, call.Call) &&
		(f.Text == "" || strings.Contains(strings.ToLower(call.SQL), strings.ToLower(f.Text))) &&
		(len(f.Tables) == 0 || slices.ContainsFunc(call.Tables, f.selectsTable) || slices.ContainsFunc(call.Behind, f.selectsTable)) &&
		(len(f.Columns) == 0 || slices.ContainsFunc(call.Columns, func(stored string) bool { return MatchesColumn(f.Columns, stored) }) ||
			slices.ContainsFunc(call.Behind, f.mayHoldColumn))
}

// mayHoldColumn reports whether a column is asked for by the name of a table behind a view. The log does not say
// which of that table's columns the view reads, and too many calls are better than too few.
func (f *Filter) mayHoldColumn(stored string) bool {
	return anyReading(stored, func(table classify.Table) bool {
		return slices.ContainsFunc(f.Columns, func(want classify.ColumnPattern) bool {
			name, _ := want.Table().Name()
			return name != "*" && want.Table().Matches(table)
		})
	})
}

func (f *Filter) selectsTable(stored string) bool {
	return anyReading(stored, func(table classify.Table) bool {
		return slices.ContainsFunc(f.Tables, func(want classify.Pattern) bool { return want.Matches(table) })
	})
}

// MatchesColumn reports whether any pattern covers a column as the log spells it.
func MatchesColumn(patterns []classify.ColumnPattern, stored string) bool {
	for at := range len(stored) {
		if stored[at] == '.' && anyReading(stored[:at], func(table classify.Table) bool {
			column := classify.Column{Table: table, Name: stored[at+1:]}
			return slices.ContainsFunc(patterns, func(want classify.ColumnPattern) bool { return want.Matches(column) })
		}) {
			return true
		}
	}
	return false
}

// anyReading tries each table that a stored name can mean. The log has no quotes, and a name can hold a dot.
func anyReading(stored string, matches func(classify.Table) bool) bool {
	for at := range len(stored) {
		if stored[at] == '.' && matches(classify.Table{Schema: stored[:at], Name: stored[at+1:]}) {
			return true
		}
	}
	return !strings.Contains(stored, ".") && matches(classify.Table{Name: stored})
}

func (f *Filter) selectsOutcome(call *Call) bool {
	return (f.Verdict == "" || f.Verdict == call.Verdict) && (f.Prepares || !call.Prepare || call.Outcome != OK) &&
		among(f.Rules, call.Rule) && among(f.Outcomes, call.Outcome) && call.Duration >= f.MinDuration
}

// String describes the filter in words, with times in UTC.
func (f *Filter) String() string {
	var parts []string
	if !f.Since.IsZero() {
		parts = append(parts, "from "+f.Since.UTC().Format(time.RFC3339))
	}
	if !f.Until.IsZero() {
		parts = append(parts, "before "+f.Until.UTC().Format(time.RFC3339))
	}
	for _, list := range []struct {
		name  string
		items []string
	}{
		{"agent", f.Agents}, {"principal", f.Principals}, {"database", f.Databases}, {"session", f.Sessions},
		{"table", written(f.Tables)}, {"column", written(f.Columns)}, {"call", f.Calls}, {"rule", f.Rules}, {"outcome", f.Outcomes},
	} {
		if len(list.items) > 0 {
			parts = append(parts, list.name+" "+strings.Join(list.items, " or "))
		}
	}
	if f.Verdict != "" {
		parts = append(parts, "verdict "+f.Verdict)
	}
	if f.Text != "" {
		parts = append(parts, fmt.Sprintf("with the text %q", f.Text))
	}
	if f.MinDuration > 0 {
		parts = append(parts, "at least "+f.MinDuration.String()+" long")
	}
	return strings.Join(parts, ", ")
}

func written[T fmt.Stringer](patterns []T) (texts []string) {
	for _, pattern := range patterns {
		texts = append(texts, pattern.String())
	}
	return texts
}
