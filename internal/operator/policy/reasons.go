package policy

import (
	"fmt"
	"slices"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/config"
)

// The classifier decides what an agent may read. These only find the entries behind its decisions.

// A Reason is an entry of the configuration. The JSON names are those of `policy show` and `check --live`.
type Reason struct {
	// Key is the list that the entry is in, such as tables.deny.
	Key string `json:"key"`
	// Entry is empty if the reason is that the list has none that matches.
	Entry string `json:"entry,omitempty"`
	Line  int    `json:"line,omitempty"`
	// Value is a mask's name or expression, or a filter's condition.
	Value string `json:"value,omitempty"`
}

func (r Reason) String() string {
	text := fmt.Sprintf("%s %q", r.Key, r.Entry)
	if r.Entry == "" {
		text = "not in " + r.Key
	}
	if r.Value != "" {
		text += " is " + r.Value
	}
	if r.Line > 0 {
		text += fmt.Sprintf(" (line %d)", r.Line)
	}
	return text
}

// tableReasons returns the entries under tables and rows that bear on a table.
func tableReasons(cfg *config.Config, agent *config.Agent, table classify.Table) (reasons []Reason) {
	matching := func(key string, patterns []classify.Pattern) (found []Reason) {
		for _, pattern := range patterns {
			if pattern.Matches(table) {
				found = append(found, Reason{Key: key, Entry: pattern.String(), Line: cfg.Line(agent.Name, key, pattern.String())})
			}
		}
		return found
	}
	if denied := matching("tables.deny", agent.Policy.DenyTables); denied != nil {
		return denied
	}
	if reasons = matching("tables.allow", agent.Policy.AllowTables); reasons == nil && len(agent.Policy.AllowTables) > 0 && !system(table) {
		return []Reason{{Key: "tables.allow", Line: cfg.Line(agent.Name, "tables.allow", "")}}
	}
	reasons = append(reasons, matching("tables.trust", agent.Policy.TrustTables)...)
	return append(reasons, filterReasons(agent.Policy, table)...)
}

func filterReasons(policy *classify.Policy, table classify.Table) (reasons []Reason) {
	for _, filter := range policy.Filters {
		if filter.Pattern.Matches(table) {
			reasons = append(reasons, Reason{Key: "rows", Entry: filter.Pattern.String(), Line: filter.Line, Value: filter.SQL})
		}
	}
	return reasons
}

// columnReasons returns the entries under columns that decide on a column. A deny wins over a mask,
// and a mask with no wildcard over the others.
func columnReasons(policy *classify.Policy, column classify.Column) (reasons []Reason) {
	for _, denied := range policy.DenyColumns {
		if denied.Pattern.Matches(column) {
			return []Reason{{Key: "columns.deny", Entry: denied.Pattern.String(), Line: denied.Line}}
		}
	}
	for _, mask := range policy.Masks {
		if !mask.Pattern.Matches(column) {
			continue
		}
		reason := Reason{Key: "columns.mask", Entry: mask.Pattern.String(), Line: mask.Line, Value: string(mask.Kind)}
		if mask.Kind == classify.MaskSQL {
			reason.Value = mask.SQL
		}
		if mask.Pattern.Exact() {
			return []Reason{reason}
		}
		reasons = append(reasons, reason)
	}
	return reasons
}

func system(table classify.Table) bool {
	return slices.Contains([]string{"pg_catalog", "pg_toast", "information_schema", "performance_schema", "mysql", "sys"}, table.Schema)
}
