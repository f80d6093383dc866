// Package remedy says which lines of the configuration would lift a refusal.
//
// The names in a refusal are the agent's own choice. Only a plain name is ever taken from one, so no
// wildcard and no YAML of the agent's can reach the lines that an operator copies.
package remedy

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/config"
	"github.com/selectgate/selectgate/internal/evidence"
	"github.com/selectgate/selectgate/internal/operator/setup"
)

// A Remedy is a change to an agent's section.
type Remedy struct {
	// Note says what the change does. With no Lines, it says what stands in the way of one.
	Note string
	// Lines give the whole new value of each key that changes.
	Lines string
}

var (
	outOfScope   = regexp.MustCompile(`^(\w+)\.(\w+) is outside this agent's table scope`)
	deniedColumn = regexp.MustCompile(`^(\w+)\.(\w+)\.(\w+) is `)
	function     = regexp.MustCompile(`^(?:\w+ (\w+\.\w+) is not allowed|"?(\w+(?:\.\w+)?)"? ).* functions\.allow$`)
	setting      = regexp.MustCompile(`^(?:the setting "([a-z_][\w.]*)" cannot be changed through|"?([a-z_]\w*)"? may not be set; go on)`)
	plainKey     = regexp.MustCompile(`^[a-zA-Z][\w-]*$`)
)

// For returns the remedy for a refused or stopped call under a configuration, or nil if it knows none.
func For(cfg *config.Config, call *evidence.Call) *Remedy {
	agent := cfg.Agents[call.Agent]
	if agent == nil {
		return nil
	}
	policy := agent.Policy
	var match []string
	is := func(rule classify.Rule, message *regexp.Regexp) bool {
		match = message.FindStringSubmatch(call.Error)
		return call.Rule == string(rule) && match != nil
	}
	switch {
	case is(classify.RuleTable, outOfScope):
		return forTable(agent, classify.Table{Schema: match[1], Name: match[2]})
	case is(classify.RuleColumn, deniedColumn):
		return forColumn(agent, classify.Column{Table: classify.Table{Schema: match[1], Name: match[2]}, Name: match[3]})
	case is(classify.RuleFunction, function) && !slices.Contains(policy.AllowFunctions, match[1]+match[2]):
		return change(agent, "The gateway cannot see what the function does, so this vouches for it.",
			"functions", list("allow", append(slices.Clip(policy.AllowFunctions), match[1]+match[2])))
	case is(classify.RuleSetting, setting) && canAllow(cfg, agent, call.Database, match[1]+match[2]):
		return change(agent, "The agent can then give the setting any value.",
			"settings", list("allow", append(slices.Clip(policy.AllowSettings), match[1]+match[2])))
	}
	return forLimit(agent, call)
}

func forTable(agent *config.Agent, table classify.Table) *Remedy {
	var deny, allow, lines []string
	for _, pattern := range agent.Policy.DenyTables {
		if !pattern.Matches(table) {
			deny = append(deny, pattern.String())
		} else if !pattern.Exact() {
			return wider("tables.deny", pattern)
		}
	}
	if len(deny) < len(agent.Policy.DenyTables) {
		lines = append(lines, list("deny", deny))
	}
	for _, pattern := range agent.Policy.AllowTables {
		allow = append(allow, pattern.String())
	}
	if allow != nil && !slices.ContainsFunc(agent.Policy.AllowTables, func(p classify.Pattern) bool { return p.Matches(table) }) {
		lines = append(lines, list("allow", append(allow, table.String())))
	}
	if lines == nil {
		return nil
	}
	return change(agent, "This opens "+table.String()+" to the agent.", "tables", lines...)
}

func forColumn(agent *config.Agent, column classify.Column) *Remedy {
	var deny []string
	for _, denied := range agent.Policy.DenyColumns {
		if !denied.Pattern.Matches(column) {
			deny = append(deny, denied.Pattern.String())
		} else if !denied.Pattern.Exact() {
			return wider("columns.deny", denied.Pattern)
		}
	}
	if len(deny) == len(agent.Policy.DenyColumns) {
		return nil
	}
	return change(agent, "This opens "+column.String()+" to the agent. A mask may be enough.", "columns", list("deny", deny))
}

func wider(key string, pattern fmt.Stringer) *Remedy {
	return &Remedy{Note: fmt.Sprintf("The entry %q under %s closes it, and may close others too. Narrow that entry to open it.", pattern, key)}
}

// canAllow asks the classifier, since settings.allow cannot open a setting that the gateway relies on.
func canAllow(cfg *config.Config, agent *config.Agent, database, name string) bool {
	trial := *agent
	trial.Policy = &classify.Policy{AllowSettings: []string{name}}
	checker, err := setup.AgentChecker(&config.Config{Databases: cfg.Databases, Agents: map[string]*config.Agent{"": &trial}}, "", "", database)
	return err == nil && !slices.Contains(agent.Policy.AllowSettings, name) && checker.Check("SET "+name+" = '1'").Refusal == nil
}

func forLimit(agent *config.Agent, call *evidence.Call) *Remedy {
	l := agent.Limits
	twice := func(n int64) string { return strconv.FormatInt(2*n, 10) }
	longer := func(d time.Duration) string { return (2 * d).String() }
	for _, limit := range []struct {
		rule                 classify.Rule
		message, key, higher string
	}{
		{classify.RuleRows, "more than", "max_rows", twice(l.MaxRows)},
		{classify.RuleBytes, "more than", "max_bytes", twice(l.MaxBytes)},
		{classify.RuleSize, " bytes", "max_statement_bytes", twice(l.MaxStatementBytes)},
		{classify.RuleCost, "estimates a cost", "max_cost", twice(int64(l.MaxCost) + 1)},
		{classify.RuleTimeout, "ran longer than", "statement_timeout", longer(l.StatementTimeout)},
		{classify.RuleRate, "(max_running)", "max_running", twice(l.MaxRunning)},
		{classify.RuleRate, "(calls_per_minute)", "calls_per_minute", twice(l.CallsPerMinute)},
		{classify.RuleBudget, "(max_prepared)", "max_prepared", twice(l.MaxPrepared)},
		{classify.RuleBudget, "(rows_per_hour)", "rows_per_hour", twice(l.RowsPerHour)},
		{classify.RuleBudget, "(bytes_per_hour)", "bytes_per_hour", twice(l.BytesPerHour)},
		{classify.RuleBudget, "(time_per_hour)", "time_per_hour", longer(l.TimePerHour)},
		{classify.RuleBudget, "(log_bytes_per_hour)", "log_bytes_per_hour", twice(l.LogBytesPerHour)},
	} {
		if call.Rule == string(limit.rule) && strings.Contains(call.Error, limit.message) {
			return change(agent, "This is twice the limit in the file. The agent may need more than that.", "limits", limit.key+": "+limit.higher)
		}
	}
	return nil
}

func list(key string, entries []string) string {
	quoted := make([]string, len(entries))
	for i, entry := range entries {
		quoted[i] = strings.ReplaceAll(strconv.Quote(entry), "${", "$${")
	}
	return key + ": [" + strings.Join(quoted, ", ") + "]"
}

func change(agent *config.Agent, note, section string, lines ...string) *Remedy {
	name := agent.Name
	if !plainKey.MatchString(name) {
		name = strconv.Quote(name)
	}
	return &Remedy{note, fmt.Sprintf("agents:\n  %s:\n    %s:\n      %s\n", name, section, strings.Join(lines, "\n      "))}
}
