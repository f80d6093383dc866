package mysql

import (
	"regexp"
	"strings"
	"unicode"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/classify/mysql/internal/lex"
)

// planHints only steer the optimizer.
var planHints = setOf(`BKA NO_BKA BNL NO_BNL DERIVED_CONDITION_PUSHDOWN NO_DERIVED_CONDITION_PUSHDOWN
	GROUP_INDEX NO_GROUP_INDEX HASH_JOIN NO_HASH_JOIN INDEX NO_INDEX INDEX_MERGE NO_INDEX_MERGE JOIN_FIXED_ORDER
	JOIN_INDEX NO_JOIN_INDEX JOIN_ORDER JOIN_PREFIX JOIN_SUFFIX MERGE NO_MERGE MRR NO_MRR NO_ICP NO_RANGE_OPTIMIZATION
	ORDER_INDEX NO_ORDER_INDEX QB_NAME SEMIJOIN NO_SEMIJOIN SKIP_SCAN NO_SKIP_SCAN SUBQUERY`)

var (
	// Arguments hold no parentheses, not even in quotes, so none can hide a second hint.
	hintPattern   = regexp.MustCompile("^\\s*(\\w+)\\s*\\(((?:[^()'\"`]|'[^()']*'|\"[^()\"]*\"|`[^()`]*`)*)\\)")
	setVarPattern = regexp.MustCompile(`^\s*(\w+)\s*=\s*([\w.]+|'[^']*'|"[^"]*")\s*$`)
	// These do more than steer a plan. RESOURCE_GROUP moves work past the DBA's quotas.
	strongHint = regexp.MustCompile(`(?i)SET_VAR|RESOURCE_GROUP`)
)

// hints judges one comment of optimizer hints. A server ignores a hint that it does not know, and all
// that follows it. Those are not sent, in case some server does know them.
func (j *judge) hints(token lex.Token) *classify.Refusal {
	at := token.Start + len("/*+")
	end := at + len(strings.TrimRightFunc(j.sql[at:token.End-len("*/")], unicode.IsSpace))
	var cuts, unplanned []classify.Edit
	kept := false
	for at < end {
		match := hintPattern.FindStringSubmatch(j.sql[at:end])
		if match == nil {
			break
		}
		kind, refusal := j.hint(strings.ToUpper(match[1]), match[2])
		if refusal != nil {
			refusal.Position = j.position(token)
			return refusal
		}
		if kind == 0 {
			break
		}
		cut := classify.Edit{Start: at, End: at + len(match[0]), Text: " "}
		if at = cut.End; !kind.forwarded() {
			cuts = append(cuts, cut)
		} else if kept = true; kind != plain {
			unplanned = append(unplanned, cut)
		}
	}
	if strongHint.MatchString(j.sql[at:end]) {
		return j.refuse(token, classify.RuleStatement, "the optimizer hint near '%s' is not allowed in this form; remove it", j.near(at))
	}
	if at < end {
		cuts = append(cuts, classify.Edit{Start: at, End: end, Text: " "})
	}
	if !kept && len(cuts) > 0 { // an empty hint would earn a warning
		cuts = []classify.Edit{{Start: token.Start, End: token.End, Text: " "}}
	}
	for _, cut := range cuts {
		j.change(cut)
	}
	for _, cut := range unplanned {
		j.seen.unplanned.add(cut)
	}
	return nil
}

// hint judges one hint, and returns the kind of setting that it amounts to, or zero if it is not known.
func (j *judge) hint(name, arguments string) (settingKind, *classify.Refusal) {
	var setting classify.Setting
	switch match := setVarPattern.FindStringSubmatch(arguments); {
	case planHints[name]:
		return plain, nil
	case name == "MAX_EXECUTION_TIME":
		setting = classify.Setting{Name: MaxExecutionTime, Values: []string{strings.TrimSpace(arguments)}}
	case name == "SET_VAR" && match != nil:
		setting = classify.Setting{Name: strings.ToLower(match[1]), Values: []string{strings.Trim(match[2], `'"`)}}
	default:
		return 0, nil
	}
	kind := j.kindOf(setting.Name)
	isTimeout := kind == milliseconds || kind == seconds
	if kind == 0 || kind > memory && !isTimeout {
		return 0, classify.Refuse(classify.RuleSetting, "%s may not be set by a hint; remove the hint", excerpt(setting.Name))
	}
	j.seen.settings = append(j.seen.settings, setting.Name)
	refusal := j.constantValue(kind, &setting)
	if isTimeout {
		j.askTimeout(setting)
	}
	return kind, refusal
}
