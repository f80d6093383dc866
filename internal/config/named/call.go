// Package named decides what a CALL of a named query may be given, the same way for every dialect. It
// does no I/O.
//
// A classifier reads the arguments and gets checked values back. It writes those into the operator's
// statement as constants, and then judges the result as it would the agent's own text. So a named query
// can read nothing that the agent's policy closes.
package named

import (
	"fmt"
	"slices"
	"strings"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/config/scope"
)

// A Form is the way in which an argument was written.
type Form uint8

// The forms.
const (
	Expression Form = iota // anything that is not allowed
	Null
	Quoted // a string, which can spell a value of any type
	Bare   // a number, TRUE or FALSE
	List   // of Items
	Bound  // the protocol's parameter with the number Param
)

// An Argument is what the client gave for one parameter.
type Argument struct {
	Form Form
	// Text is in UTF-8.
	Text  string
	Items []Argument
	Param int
}

// A Value is an argument that fits its parameter.
type Value struct {
	*classify.Parameter
	// Items holds the plain spelling of each value: one, unless the parameter is a list. It is nil for NULL.
	Items []string
	// Param, if not zero, is the protocol's parameter that will bring the value. Items is then the default.
	Param int
}

// Concerns reports whether a CALL of the name is for this package to answer.
func Concerns(policy *classify.Policy, name string) bool {
	return len(policy.Queries) > 0 || policy.NoFreeSQL || strings.EqualFold(name, Listing)
}

// Find returns the query of that name, in any case.
func Find(policy *classify.Policy, name string) (*classify.Query, *classify.Refusal) {
	if query := findOwn(policy, name); query != nil {
		return query, nil
	}
	for _, query := range policy.Queries {
		if strings.EqualFold(query.Name, name) {
			return query, nil
		}
	}
	return nil, classify.Refuse(classify.RuleStatement, "%.64q is not a query that this login may call; %s", name, offer(policy))
}

// RefuseFreeSQL returns the refusal of a statement that a login without free SQL may not send. earned is
// the one that it has already, if any. That stands unless its advice would lead to more free SQL.
func RefuseFreeSQL(policy *classify.Policy, earned *classify.Refusal) *classify.Refusal {
	rule := classify.RuleStatement
	if earned != nil && (earned.Rule == classify.RuleSetting || earned.Rule == classify.RuleSize) {
		return earned
	} else if earned != nil && earned.Rule == classify.RuleWrite {
		rule = earned.Rule
	}
	return classify.Refuse(rule, "this login cannot run SQL of its own; %s", offer(policy))
}

func offer(policy *classify.Policy) string {
	const most = 30
	var calls []string
	for _, query := range policy.Queries {
		calls = append(calls, signature(query))
	}
	if len(calls) == 0 {
		return "it has no named query on this database"
	}
	if len(calls) > most {
		calls = append(calls[:most], fmt.Sprintf("and %d more", len(calls)-most))
	}
	return "use CALL with one of " + strings.Join(calls, ", ") + ". CALL " + Listing + "() describes them"
}

func signature(query *classify.Query) string {
	names := make([]string, len(query.Parameters))
	for i, p := range query.Parameters {
		names[i] = p.Name
	}
	return query.Name + "(" + strings.Join(names, ", ") + ")"
}

// Fill returns a value for each of the query's parameters, and the arguments that are yet to be checked.
func Fill(query *classify.Query, arguments []Argument) (values []Value, bound []classify.Argument, _ *classify.Refusal) {
	if len(arguments) > len(query.Parameters) {
		return nil, nil, classify.Refuse(classify.RuleArgument, "there are too many arguments; write CALL %s", signature(query))
	}
	for i := range query.Parameters {
		value, argument := Value{Parameter: &query.Parameters[i]}, Argument{Form: Null}
		if i < len(arguments) {
			argument = arguments[i]
		}
		place := classify.Argument{Param: argument.Param, Query: query, Parameter: value.Parameter}
		var refusal *classify.Refusal
		switch {
		case argument.Form != Bound:
			value.Items, refusal = Check(place, argument)
		case slices.ContainsFunc(bound, func(other classify.Argument) bool { return other.Param == place.Param }):
			refusal = Refuse(place, "shares its placeholder with another argument")
		default:
			value.Items, value.Param, bound = value.Default, place.Param, append(bound, place)
		}
		if refusal != nil {
			return nil, nil, refusal
		}
		values = append(values, value)
	}
	return values, bound, nil
}

// Check returns the Items of the value that an argument stands for.
func Check(place classify.Argument, argument Argument) ([]string, *classify.Refusal) {
	items, fault := Read(place.Parameter, argument)
	if fault != "" {
		return nil, Refuse(place, fault)
	}
	return items, nil
}

// Refuse says what is wrong with an argument, and what is allowed. It never quotes the value.
func Refuse(place classify.Argument, fault string) *classify.Refusal {
	return classify.Refuse(classify.RuleArgument, "in %s, %s %s; give %s", signature(place.Query), place.Parameter.Name, fault, Allowed(place.Parameter))
}

// RefuseStatement turns the refusal of an operator's expression into that of a named query.
func RefuseStatement(refusal *classify.Refusal) *classify.Refusal {
	if refusal.Rule != classify.RuleTable {
		return refusal
	}
	return &classify.Refusal{Rule: classify.RuleStatement, Reason: refusal.Reason}
}

// Called returns the Query of a verdict whose text calls the queries with these names.
func Called(names []string) string {
	return strings.Join(slices.Compact(slices.Sorted(slices.Values(names))), ",")
}

// RefuseUnfit returns the refusal of a query whose statement does not fit its database.
func RefuseUnfit(query *classify.Query, reason string) *classify.Refusal {
	return classify.Refuse(classify.RuleStatement, "%s is closed, because its statement on line %d%s%s; tell the gateway's operator",
		query.Name, query.Line, scope.NotApplied, Cause(reason))
}

// Cause returns a refusal's reason without its advice, and without the words that name the operator's entry.
func Cause(reason string) string {
	if _, after, found := strings.Cut(reason, scope.NotApplied); found {
		reason = after
	}
	cause, _, _ := strings.Cut(reason, "; ")
	return cause
}
