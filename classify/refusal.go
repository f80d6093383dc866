package classify

import "fmt"

// A Rule names the reason for a refusal. Rules are stable: clients and audit exports depend on them.
type Rule string

// The rules. The first ten are decided from the statement; the rest by the gateway as it runs.
const (
	RuleParse     Rule = "parse"     // not valid SQL
	RuleWrite     Rule = "write"     // would change data or schema, or lock
	RuleStatement Rule = "statement" // a statement or message that is not on the allow-list
	RuleFunction  Rule = "function"  // a function that is not on the allow-list
	RuleSetting   Rule = "setting"   // a setting or value that is not on the allow-list
	RuleTable     Rule = "table"     // a table out of scope
	RuleColumn    Rule = "column"    // a denied column
	RuleArgument  Rule = "argument"  // an argument that its named query does not take
	RuleDatabase  Rule = "database"  // a database out of scope
	RuleSize      Rule = "size"      // too long or too deep
	RuleRows      Rule = "rows"      // over max_rows
	RuleBytes     Rule = "bytes"     // over max_bytes
	RuleCost      Rule = "cost"      // over max_cost
	RuleTimeout   Rule = "timeout"   // ran too long
	RuleRate      Rule = "rate"      // over a limit per minute, or on concurrency
	RuleBudget    Rule = "budget"    // over a limit per hour, or per session
	RuleHalted    Rule = "halted"    // stopped by an operator
	RuleAudit     Rule = "audit"     // the record could not be written
	RuleUpstream  Rule = "upstream"  // the database cannot be reached
)

// A Refusal is the gateway's own "no". It is never changed once made, so it can be cached and shared.
type Refusal struct {
	Rule Rule
	// Reason says what was refused and what to do instead. A model reads it and retries, and most
	// drivers show nothing else, so the advice belongs here.
	Reason string
	// Position counts characters from 1 into the client's text, or is 0.
	Position int
	// Call is the id of the call's audit record, where there is one.
	Call string
}

// Refuse makes a Refusal whose reason is formatted as by fmt.Sprintf.
func Refuse(rule Rule, format string, args ...any) *Refusal {
	return &Refusal{Rule: rule, Reason: fmt.Sprintf(format, args...)}
}

// Error returns the message as a client sees it.
func (r *Refusal) Error() string {
	message := "selectgate: " + string(r.Rule) + ": " + r.Reason
	if r.Call != "" {
		message += " (call " + r.Call + ")"
	}
	return message
}
