package mysql

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/classify/mysql/internal/lex"
)

// A sensitivity names the settings and sql_modes that matter to an expression with any of some words.
// Words in lower case stand for a column of that type.
type sensitivity struct{ words, settings map[string]bool }

const (
	clockWords = "timestamp NOW CURDATE CURTIME CURRENT_DATE CURRENT_TIME CURRENT_TIMESTAMP LOCALTIME LOCALTIMESTAMP SYSDATE FROM_UNIXTIME UNIX_TIMESTAMP "
	dateWords  = clockWords + "date datetime time DATE DATETIME TIME TIMESTAMP INTERVAL STR_TO_DATE DATE_FORMAT YEAR MONTH DAY DATEDIFF TIMESTAMPDIFF TO_DAYS"
)

var sensitivities = []sensitivity{
	{setOf(clockWords), setOf("time_zone")},
	{setOf(dateWords), setOf("ALLOW_INVALID_DATES NO_ZERO_DATE NO_ZERO_IN_DATE TIME_ROUND_FRACTIONAL TIME_TRUNCATE_FRACTIONAL")},
	{setOf("DATE_FORMAT DAYNAME MONTHNAME STR_TO_DATE TO_CHAR FORMAT"), setOf("lc_time_names")},
	{setOf("WEEK YEARWEEK"), setOf("default_week_format")},
	{setOf("/ DIV AVG STD STDDEV STDDEV_POP STDDEV_SAMP VARIANCE VAR_POP VAR_SAMP"), setOf("div_precision_increment")},
	{setOf("-"), setOf("NO_UNSIGNED_SUBTRACTION")},
	{setOf("REAL"), setOf("REAL_AS_FLOAT")},
	{setOf("char"), setOf("PAD_CHAR_TO_FULL_LENGTH")},
	{setOf("NOT"), setOf("HIGH_NOT_PRECEDENCE")},
	{setOf("LIKE"), setOf("NO_BACKSLASH_ESCAPES")},
	{setOf("REGEXP RLIKE REGEXP_INSTR REGEXP_REPLACE REGEXP_SUBSTR"), setOf("default_regex_flags")},
	{setOf("AES_ENCRYPT AES_DECRYPT"), setOf("block_encryption_mode")},
	{setOf("GROUP_CONCAT JSON_ARRAYAGG JSON_OBJECTAGG"), setOf("group_concat_max_len")},
	{setOf("ORDER GROUP DISTINCT OVER"), setOf("max_sort_length")},
	{setOf("OVER"), setOf("windowing_use_high_precision")},
	{setOf("RECURSIVE"), setOf("cte_max_recursion_depth max_recursive_iterations")},
	{setOf("MATCH"), setOf("innodb_ft_enable_stopword")},
}

// alwaysMatter can change any expression.
var alwaysMatter = setOf("default_collation_for_utf8mb4 EMPTY_STRING_IS_NULL")

// sessionFunctions answer differently from one session to the next.
var sessionFunctions = setOf("DATABASE SCHEMA FOUND_ROWS ROW_COUNT LAST_INSERT_ID CONNECTION_ID")

// checkSettings refuses a session in which an expression could mean something else than under the server's own settings.
func (j *judge) checkSettings(r *rendering, ts tokens) *classify.Refusal {
	words := r.words(ts)
	if r.refusal != nil {
		return r.refusal
	}
	readsView := slices.ContainsFunc(r.view.reads, func(s *source) bool { return s.entry.View }) // which may hold any word
	for _, name := range j.departures() {
		// Of a setting that only settings.allow admits, nothing is known.
		matters := alwaysMatter[name] || settings[name] == 0 && !sqlModes[name]
		for _, s := range sensitivities {
			matters = matters || s.settings[name] && (readsView || slices.ContainsFunc(words, func(word string) bool { return s.words[word] }))
		}
		if matters {
			what, advice := name, "SET "+name+" = DEFAULT"
			if sqlModes[name] {
				what, advice = "the sql_mode "+name, "SET sql_mode = DEFAULT"
			}
			return classify.Refuse(classify.RuleSetting, "%s has a %s that %s could change; %s", r.entry.Table, r.kind, what, advice)
		}
	}
	return nil
}

// words returns an expression's keywords and the types of its columns, less those that no setting can change.
func (r *rendering) words(ts tokens) (words []string) {
	for i, token := range ts {
		previous, rest := ts.at(i-1), ts[i+1:]
		switch column := r.columns[token.Start]; {
		case sessionFunctions[token.Key] && rest.startsWith("("):
			r.fail("%s() depends on the session", token.Key)
		case column != nil && (rest.startsWith("IS", "NULL") || rest.startsWith("IS", "NOT", "NULL")) && !comparisons[previous.Key]:
		case column != nil && column.baseType() == "timestamp" && ts.at(i-2).Key == "UNIX_TIMESTAMP" && rest.startsWith(")"):
		case column != nil:
			words = append(words, column.baseType())
		case token.Key == "UNIX_TIMESTAMP" && rest.startsWith("(", ")"):
		case token.Key == "UNIX_TIMESTAMP" && rest.at(2).Key == ")" && r.isTimestamp(rest.at(1)):
		case token.Key == "NOT" && (previous.Key == "IS" || endsOperand(previous)): // as in NOT IN, whose precedence is fixed
		default:
			words = append(words, token.Key)
		}
	}
	// Those that a * stands for, or whose names are ambiguous to us.
	for _, column := range r.view.types {
		if !slices.Contains(slices.Collect(maps.Values(r.columns)), column) {
			words = append(words, column.baseType())
		}
	}
	return words
}

func (r *rendering) isTimestamp(token lex.Token) bool {
	return cmp.Or(r.columns[token.Start], &Column{}).baseType() == "timestamp"
}

// departures returns the settings that the client has changed, and the sql_modes in which it differs from the server.
func (j *judge) departures() []string {
	if j.policy.NullTokens { // the text is only being checked, in no session
		return nil
	}
	names := append(strings.Fields(j.session.Changed), j.seen.settings...)
	ours, servers := strings.Split(j.session.SQLMode, ","), strings.Split(j.catalog.sqlMode, ",")
	for _, mode := range slices.Concat(ours, servers) {
		if sqlModes[mode] && slices.Contains(ours, mode) != slices.Contains(servers, mode) {
			names = append(names, mode)
		}
	}
	return names
}

func (j *judge) hasChanged(setting string) bool { return slices.Contains(j.departures(), setting) }
