package policy

import (
	"fmt"
	"slices"

	"github.com/selectgate/selectgate/audit"
	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/config"
	"github.com/selectgate/selectgate/internal/evidence"
)

// checkLimits reports whether the call would still get an answer.
func (r *replay) checkLimits(c *loggedCall, verdict *classify.Verdict, agent *config.Agent) bool {
	if r.used[agent.Name] == nil {
		r.used[agent.Name] = new(usage)
	}
	used, cost, limits := r.used[agent.Name], c.cost(verdict), &agent.Limits
	used.advance(c.Time)
	if i := used.over(cost, limits); i >= 0 {
		r.noteLimit(c, Refused, budgets[i].rule, budgets[i].limit, used[i].total+cost[i], limits)
		return false
	}
	used.spend(cost)
	switch {
	case r.raisesItsLimit(c, agent):
		r.doubts.add(doubtStopped, c)
		return true
	case c.Outcome == string(audit.Truncated) && !limits.Truncate:
		r.note(c, Truncated, Refused, classify.Rule(c.Rule), "its result was cut short, and on_overflow is no longer truncate")
		return false
	case c.Outcome != evidence.OK: // it did not get its whole answer before either
		return true
	}
	if c.Duration > limits.StatementTimeout {
		r.noteLimit(c, Refused, classify.RuleTimeout, statementTimeout, int64(c.Duration), limits)
		return false
	}
	results := int64(0)
	for _, statement := range verdict.Statements {
		if yieldsRows(statement) {
			results++
		}
	}
	fate := Refused
	if limits.Truncate {
		fate = Truncated
	}
	switch rows, bytes := c.result(verdict); {
	case results == 0, rows <= limits.MaxRows && bytes <= limits.MaxBytes:
		return true
	case rows > limits.MaxRows*results:
		r.noteLimit(c, fate, classify.RuleRows, maxRows, rows, limits)
	case bytes > limits.MaxBytes*results:
		r.noteLimit(c, fate, classify.RuleBytes, maxBytes, bytes, limits)
	default:
		r.doubts.add(doubtResults, c)
		return true
	}
	return limits.Truncate
}

func (r *replay) noteLimit(c *loggedCall, fate Fate, rule classify.Rule, l limit, needed int64, limits *config.Limits) {
	r.note(c, Allowed, fate, rule, fmt.Sprintf("%s is %s, and this needed %s", l.key, l.unit.show(l.of(limits)), l.unit.show(needed)))
}

// unseenLimits names the limits that a draft lowers, and whose use the log does not show.
func unseenLimits(present, draft *config.Agent) (notes []string) {
	was, is := present.Limits, draft.Limits
	for key, lower := range map[string]bool{
		"max_cost":                    is.MaxCost > 0 && (was.MaxCost == 0 || is.MaxCost < was.MaxCost),
		"idle_in_transaction_timeout": is.IdleInTransactionTimeout < was.IdleInTransactionTimeout,
		"max_transaction_time":        is.MaxTransactionTime < was.MaxTransactionTime,
		"max_session_memory":          is.MaxSessionMemory > 0 && (was.MaxSessionMemory == 0 || is.MaxSessionMemory < was.MaxSessionMemory),
		"per_token":                   is.PerToken != nil && (was.PerToken == nil || *is.PerToken != *was.PerToken),
		"max_prepared":                is.MaxPrepared < was.MaxPrepared,
		"max_connections":             is.MaxConnections < was.MaxConnections,
		"max_running":                 is.MaxRunning < was.MaxRunning,
		"refusals_per_minute":         is.RefusalsPerMinute < was.RefusalsPerMinute,
		"log_bytes_per_hour":          is.LogBytesPerHour < was.LogBytesPerHour,
	} {
		if lower {
			notes = append(notes, fmt.Sprintf("agents.%s.limits.%s, which the draft tightens", draft.Name, key))
		}
	}
	slices.Sort(notes)
	return notes
}

func unseenGateways(cfg *config.Config) []string {
	if cfg.Fleet == (config.Fleet{}) {
		return nil
	}
	return []string{"the calls of the fleet's other gateways, since each has a log of its own"}
}

// raisesItsLimit reports whether a limit stopped the call, and the draft has a higher one than is in force.
func (r *replay) raisesItsLimit(c *loggedCall, draft *config.Agent) bool {
	present := r.cfg.Agents[c.Agent]
	if c.Rule == "" || present == nil || draft == nil {
		return false
	}
	was, is := &present.Limits, &draft.Limits
	raised := func(limits ...limit) bool {
		return slices.ContainsFunc(limits, func(l limit) bool { return l.of(is) > l.of(was) })
	}
	switch classify.Rule(c.Rule) {
	case classify.RuleRows:
		return raised(maxRows)
	case classify.RuleBytes:
		return raised(maxBytes)
	case classify.RuleTimeout:
		return raised(statementTimeout)
	case classify.RuleRate:
		return raised(callsPerMinute)
	case classify.RuleBudget:
		return raised(rowsPerHour, bytesPerHour, timePerHour)
	case classify.RuleCost:
		return was.MaxCost > 0 && (is.MaxCost == 0 || is.MaxCost > was.MaxCost)
	default:
		return false
	}
}
