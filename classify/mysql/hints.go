package mysql

import (
	"regexp"
	"strings"
	"time"
	"unicode"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/classify/mysql/internal/lex"
)

// planHints only steer the optimizer. RESOURCE_GROUP is left out: it moves work past the DBA's quotas.
var planHints = setOf(`BKA NO_BKA BNL NO_BNL DERIVED_CONDITION_PUSHDOWN NO_DERIVED_CONDITION_PUSHDOWN
	GROUP_INDEX NO_GROUP_INDEX HASH_JOIN NO_HASH_JOIN INDEX NO_INDEX INDEX_MERGE NO_INDEX_MERGE JOIN_FIXED_ORDER
	JOIN_INDEX NO_JOIN_INDEX JOIN_ORDER JOIN_PREFIX JOIN_SUFFIX MERGE NO_MERGE MRR NO_MRR NO_ICP NO_RANGE_OPTIMIZATION
	ORDER_INDEX NO_ORDER_INDEX QB_NAME SEMIJOIN NO_SEMIJOIN SKIP_SCAN NO_SKIP_SCAN SUBQUERY`)

var (
	// Arguments hold no parentheses, not even in quotes, so none can hide a second hint.
	hintPattern   = regexp.MustCompile(`^\s*(\w+)\s*\(([^()]*)\)`)
	setVarPattern = regexp.MustCompile(`^\s*(\w+)\s*=\s*([\w.]+|'[^']*')\s*$`)
)

// hints judges one comment of optimizer hints.
func (j *judge) hints(token lex.Token) *classify.Refusal {
	at := token.Start + len("/*+")
	end := at + len(strings.TrimRightFunc(j.sql[at:token.End-len("*/")], unicode.IsSpace))
	asked := len(j.seen.timeouts)
	var cuts []span
	for at < end {
		match := hintPattern.FindStringSubmatch(j.sql[at:end])
		if match == nil {
			return j.refuse(token, classify.RuleStatement, "the optimizer hint near '%s' is not understood; remove it", j.near(at))
		}
		if refusal := j.hint(token, strings.ToUpper(match[1]), match[2]); refusal != nil {
			return refusal
		}
		if len(j.seen.timeouts) > asked+len(cuts) {
			cuts = append(cuts, span{at, at + len(match[0])})
		}
		at += len(match[0])
	}
	// An empty hint would earn a warning.
	if onlyTimeouts := len(cuts) > 0 && len(cuts) == strings.Count(j.text(token), "("); onlyTimeouts {
		cuts = []span{{token.Start, token.End}}
	}
	j.seen.timeoutText = append(j.seen.timeoutText, cuts...)
	return nil
}

func (j *judge) hint(token lex.Token, name, arguments string) *classify.Refusal {
	var variable, value string
	switch match := setVarPattern.FindStringSubmatch(arguments); {
	case planHints[name]:
		return nil
	case name == "MAX_EXECUTION_TIME":
		variable, value = MaxExecutionTime, strings.TrimSpace(arguments)
	case name == "SET_VAR" && match != nil:
		variable, value = strings.ToLower(match[1]), match[2]
	default:
		return j.refuse(token, classify.RuleStatement, "the optimizer hint %s is not allowed in this form; remove it", excerpt(name))
	}
	unit := time.Millisecond
	switch kind := settings[variable]; {
	case kind == plain:
		return nil
	case kind == seconds:
		unit = time.Second
	case kind != milliseconds:
		return j.refuse(token, classify.RuleSetting, "%s may not be set by a hint; remove the hint", excerpt(variable))
	}
	timeout, ok := parseTimeout(value, unit)
	if !ok {
		return j.refuse(token, classify.RuleSetting, "%s is not a value for %s; write a plain number", excerpt(value), variable)
	}
	j.askTimeout(classify.Setting{Name: variable, Values: []string{value}, Timeout: timeout})
	return nil
}
