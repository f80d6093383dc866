package export

import (
	"cmp"
	"crypto/sha256"
	_ "embed"
	"encoding/base64"
	"fmt"
	"html/template"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/selectgate/selectgate/internal/evidence"
	"github.com/selectgate/selectgate/internal/evidence/logfile"
)

var (
	//go:embed report.html
	reportHTML string
	//go:embed report.css
	reportCSS string
	//go:embed report.js
	reportJS string
)

// The totals cover everything. These bound what is listed, and so the memory and the page's size.
const (
	maxListed     = 10000 // allowed calls, and as many refused, so that a flood of one cannot hide the other
	maxEvents     = 200
	maxGroups     = 2000 // rows of a table, after which the rest are added up in one
	maxNames      = 6    // agents named in one row
	maxListedText = 1000
	maxName       = 200
	maxSearched   = 64 // tables by which one call can be found, and as many behind views
	pageRows      = 50
)

// meanings explain the rules to a reader who has not seen the gateway's documentation.
var meanings = map[string]string{
	"parse":     "Not valid SQL",
	"write":     "Would have changed data or schema, or taken a lock",
	"statement": "A kind of statement that is not allowed",
	"function":  "Called a function that is not allowed",
	"setting":   "Changed a setting that is not allowed",
	"table":     "Named a table outside the agent's scope",
	"column":    "Named a column that the agent may not read",
	"database":  "Named a database outside the agent's scope",
	"size":      "The statement was too long or too deeply nested",
	"rows":      "The result had too many rows",
	"bytes":     "The result was too large",
	"cost":      "The database estimated it as too costly",
	"timeout":   "Ran too long",
	"rate":      "Too many calls in a short time",
	"budget":    "The agent had used up an allowance",
	"halted":    "Stopped by an operator",
	"audit":     "The audit record could not be written",
	"upstream":  "The database could not be reached",
}

// Rules lists the rules that a call can name.
func Rules() []string { return slices.Sorted(maps.Keys(meanings)) }

// A groupKey is what the calls of a group share.
type groupKey struct{ Name, Within, Agent, Principal string }

// A group adds up some calls.
type group struct {
	groupKey
	Calls, Refused, Stopped, Masked, Rows, Bytes int64
	Last                                         time.Time
	Agents                                       []string
}

func (g *group) add(call *evidence.Call) {
	g.Calls++
	if call.Verdict == evidence.Refused {
		g.Refused++
	} else if call.Rule != "" {
		g.Stopped++
	}
	g.Rows, g.Bytes = g.Rows+call.Rows, g.Bytes+call.Bytes
	if call.Time.After(g.Last) {
		g.Last = call.Time
	}
	if len(g.Agents) <= maxNames && !slices.Contains(g.Agents, call.Agent) {
		name := "…"
		if len(g.Agents) < maxNames {
			name = strings.Clone(call.Agent)
		}
		g.Agents = append(g.Agents, name)
	}
}

type groups map[groupKey]*group

func (all groups) of(key groupKey) *group {
	if g := all[key]; g != nil {
		return g
	}
	key = groupKey{own(key.Name), own(key.Within), own(key.Agent), own(key.Principal)}
	if all[key] == nil && len(all) >= maxGroups {
		key = groupKey{Name: "(all others)"}
	}
	if all[key] == nil {
		all[key] = &group{groupKey: key}
	}
	return all[key]
}

// own returns a name that is short, and keeps no record alive.
func own(name string) string { return strings.Clone(cut(name, maxName)) }

func (all groups) sorted() []*group {
	return slices.SortedFunc(maps.Values(all), func(a, b *group) int {
		return cmp.Or(cmp.Compare(b.Calls, a.Calls), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Within, b.Within),
			cmp.Compare(a.Agent, b.Agent), cmp.Compare(a.Principal, b.Principal))
	})
}

// A ring keeps the last items added to it, in no order.
type ring[T any] struct {
	items []T
	added int
}

func (r *ring[T]) add(item T, limit int) {
	if len(r.items) < limit {
		r.items = append(r.items, item)
	} else {
		r.items[r.added%limit] = item
	}
	r.added++
}

type listedEvent struct {
	Seq        int64
	Time       time.Time
	Type, Text string
}

// A report gathers a whole scan before it writes anything, since it opens with the verification.
type report struct {
	filter                                evidence.Filter
	redact                                bool
	total                                 group
	probes                                int64 // the calls of conform, which are in nothing else
	timeline                              Timeline
	agents, tables, columns, rules, kinds groups
	history                               history
	sensitive                             sensitivity
	allowed, refused                      ring[evidence.Call]
	events                                ring[listedEvent]
}

func newReport(filter evidence.Filter, redact bool) *report {
	policies := evidence.Policies{}
	return &report{
		filter: filter, redact: redact, agents: groups{}, tables: groups{}, columns: groups{}, rules: groups{}, kinds: groups{},
		history: history{policies: policies}, sensitive: sensitivity{policies: policies, read: map[string]bool{}, judged: map[string]bool{}},
	}
}

func (r *report) addCall(call *evidence.Call) {
	if call.Probe {
		r.probes++
		return
	}
	if !call.Prepare || call.Outcome != evidence.OK { // --prepares lists those, but they have read nothing
		r.count(call)
	}
	list := &r.allowed
	if call.Verdict == evidence.Refused {
		list = &r.refused
	}
	if r.redact && large(call) { // first, while the quotes still pair up
		Redact(call)
	}
	list.add(brief(call), maxListed)
}

func (r *report) count(call *evidence.Call) {
	refused := call.Verdict == evidence.Refused
	r.total.add(call)
	r.timeline.Add(call)
	r.agents.of(groupKey{Name: call.Agent, Within: call.Principal}).add(call)
	if call.Rule != "" {
		r.rules.of(groupKey{Name: call.Rule, Within: meanings[call.Rule]}).add(call)
	}
	r.history.addCall(call)
	if refused {
		return
	}
	for _, table := range call.Tables {
		r.tables.of(groupKey{Name: table, Within: call.Database}).add(call)
	}
	for _, table := range call.Behind {
		if !slices.Contains(call.Tables, table) {
			r.tables.of(groupKey{Name: table, Within: call.Database}).add(call)
		}
	}
	r.sensitive.learn(call.Policy)
	for _, column := range call.Columns {
		if masked := slices.Contains(call.Masked, column); masked || r.sensitive.covers(column) {
			g := r.columns.of(groupKey{column, call.Database, call.Agent, call.Principal})
			if g.add(call); masked {
				g.Masked++
			}
		}
	}
}

// large reports whether the record that a call's strings keep alive is too big to hold on to.
func large(call *evidence.Call) bool {
	size := len(call.SQL) + len(call.Error) + len(call.Application) + len(call.Principal)
	for _, param := range call.Params {
		size += len(param.Text) + 24
	}
	for _, names := range [...][]string{call.Tables, call.Columns, call.Masked, call.Filtered, call.Behind} {
		for _, name := range names {
			size += len(name) + 16
		}
	}
	return size > maxListedText
}

// brief returns as much of a call as a list shows, and can afford to keep.
func brief(call *evidence.Call) evidence.Call {
	if !large(call) {
		return *call
	}
	short := evidence.Call{
		Seq: call.Seq, Time: call.Time, Call: own(call.Call), Prepare: call.Prepare, Redacted: own(call.Redacted),
		Actor:   logfile.Actor{Agent: own(call.Agent), Principal: own(call.Principal), Database: own(call.Database), Session: own(call.Session), Probe: call.Probe},
		SQL:     strings.Clone(logfile.Start(call.SQL, maxListedText)),
		Verdict: call.Verdict, Rule: own(call.Rule), Outcome: own(call.Outcome), Rows: call.Rows, Duration: call.Duration,
		Error: strings.Clone(cut(call.Error, maxListedText/2)),
	}
	short.Omitted = call.Omitted + int64(len(call.SQL)-len(short.SQL))
	short.Tables, short.Behind = ownAll(call.Tables), ownAll(call.Behind)
	for i, param := range call.Params {
		if i == maxNames {
			short.Params = append(short.Params, logfile.Param{Text: fmt.Sprintf("… [%d more]", len(call.Params)-i)})
			break
		}
		short.Params = append(short.Params, logfile.Param{Text: strings.Clone(cut(param.Text, 80)), Null: param.Null})
	}
	return short
}

// ownAll copies the names that a call is searched by.
func ownAll(names []string) (copies []string) {
	for _, name := range names[:min(len(names), maxSearched)] {
		copies = append(copies, own(name))
	}
	return copies
}

func (r *report) addEvent(event *evidence.Event) error {
	if event.Probe && event.Operator == "" { // a probe's login or logout
		return nil
	}
	r.kinds.of(groupKey{Name: event.Type}).Calls++
	if event.Type != "login" && event.Type != "logout" && event.Type != "login_failed" {
		r.events.add(listedEvent{event.Seq, event.Time, own(event.Type), describe(event)}, maxEvents)
	}
	return nil
}

type page struct {
	Policy                                string
	Style                                 template.CSS
	Script                                template.JS
	Made, From, To                        time.Time
	Selection                             string
	Redacted                              bool
	Log                                   logfile.Summary
	SignedRecords, Unsigned, Allowed      int64
	Total                                 group
	Probes                                int64
	Chart                                 Chart
	Agents, Tables, Columns, Rules, Kinds []*group
	Steps                                 []step
	MoreSteps                             bool
	Events                                []listedEvent
	MoreEvents                            bool
	Calls                                 []evidence.Call
	Partial                               bool
	MaxListed                             int64
	PageRows                              int
}

func (r *report) write(out io.Writer, log logfile.Summary, now time.Time) error {
	calls := slices.Concat(r.allowed.items, r.refused.items)
	slices.SortFunc(calls, newestFirst)
	slices.SortFunc(r.events.items, func(a, b listedEvent) int { return cmp.Compare(b.Seq, a.Seq) })
	for i := range calls {
		if r.redact && calls[i].Redacted != "literals" {
			Redact(&calls[i])
		}
	}
	others := r.filter
	others.Since, others.Until = time.Time{}, time.Time{}
	agents := r.filter.Agents
	if len(agents) == 0 {
		for key := range r.agents {
			agents = append(agents, key.Name)
		}
	}
	hash := func(text string) string {
		sum := sha256.Sum256([]byte(text))
		return "'sha256-" + base64.StdEncoding.EncodeToString(sum[:]) + "'"
	}
	layout, err := Layout("report").Funcs(template.FuncMap{
		"tables": func(call evidence.Call) string {
			return visible(strings.Join(slices.Concat(call.Tables, call.Behind), "\n"), true)
		},
	}).Parse(reportHTML)
	if err != nil {
		return err
	}
	return layout.Execute(out, page{
		// Should escaping ever fail, the browser still runs no other script and loads nothing.
		Policy: "default-src 'none'; base-uri 'none'; form-action 'none'; style-src " + hash(Style+reportCSS) + "; script-src " + hash(reportJS),
		Style:  template.CSS(Style + reportCSS), Script: template.JS(reportJS), //nolint:gosec // embedded constants
		Made: now, From: cmp.Or(r.filter.Since, r.timeline.first), To: cmp.Or(r.filter.Until, now),
		Selection: others.String(), Redacted: r.redact, Probes: r.probes,
		Log: log, SignedRecords: log.Signed - log.First, Unsigned: log.End - log.Signed, Total: r.total, Allowed: r.total.Calls - r.total.Refused,
		Chart:  r.timeline.Calls(),
		Agents: r.agents.sorted(), Tables: r.tables.sorted(), Columns: r.columns.sorted(), Rules: r.rules.sorted(), Kinds: r.kinds.sorted(),
		Steps: r.history.tell(r.filter.Narrow(), agents), MoreSteps: r.history.steps.added > maxEvents,
		Events: r.events.items, MoreEvents: r.events.added > maxEvents,
		Calls: calls, Partial: max(r.allowed.added, r.refused.added) > maxListed, MaxListed: maxListed, PageRows: pageRows,
	})
}

func size(bytes int64) string {
	value, unit := float64(bytes), 0
	for ; value >= 1000; unit++ {
		value /= 1000
	}
	if unit == 0 {
		return fmt.Sprintf("%d B", bytes)
	}
	return fmt.Sprintf("%.1f %cB", value, " kMGTPE"[unit])
}
