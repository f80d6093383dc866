package mysql

import (
	"encoding/hex"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/classify/mysql/internal/lex"
	"github.com/selectgate/selectgate/internal/config/scope"
)

// MySQL compares loosely: 3 = '3f9a', and 'acme' = 'ACME '. So token('KEY') is written according to
// what it meets. Beside text it has a collation that goes byte for byte. Beside a number, and wherever
// we cannot tell, its value must be exactly a number.

var (
	// operandEnds are the words that a comparison's operand does not reach past.
	operandEnds = setOf(`AND OR XOR && || NOT , WHERE ON HAVING CASE WHEN THEN ELSE END SELECT DISTINCT FROM GROUP ORDER LIMIT UNION AS
		= <> != < <= > >= <=> IN BETWEEN LIKE REGEXP RLIKE IS ANY SOME ALL ) }`)
	arithmetic = setOf("+ - * / % DIV MOD & | ^ << >> ~ INTERVAL")
	// textFunctions take and return text.
	textFunctions = setOf(`CONCAT CONCAT_WS LOWER UPPER LCASE UCASE TRIM LTRIM RTRIM LEFT RIGHT SUBSTR SUBSTRING SUBSTRING_INDEX MID REPLACE
		REVERSE LPAD RPAD HEX UNHEX MD5 SHA1 SHA2 TO_BASE64 FROM_BASE64 UUID_TO_BIN BIN_TO_UUID JSON_QUOTE JSON_UNQUOTE JSON_VALUE
		JSON_EXTRACT REGEXP_REPLACE REGEXP_SUBSTR`)
	// textReaders take text, and return a number.
	textReaders = setOf("FIND_IN_SET LOCATE INSTR STRCMP LENGTH CHAR_LENGTH JSON_CONTAINS JSON_SEARCH")
)

// maxExactDigits is what a double holds. Text is compared with a number as one.
const maxExactDigits = 15

// token writes the value of the token('KEY') at index i of ts, which are the arguments of function if that is set.
func (r *rendering) token(ts tokens, i int, function string) {
	argument := ts[i+2 : ts.after(i+1)-1]
	if len(argument) != 1 || argument[0].Kind != lex.String {
		r.fail("token takes one key in quotes, as in token('tenant')")
		return
	}
	key, kind := r.value(argument[0]), r.kindBeside(ts, i, function)
	value, refusal := scope.TokenValue(r.agent.policy, r.entry.Table, key, kind == numberValue || kind == otherValue)
	if refusal == nil {
		value, refusal = r.asPattern(ts[i], key, value)
	}
	switch {
	case refusal != nil:
		r.refusal = refusal
	case value == "":
		r.write(" NULL")
	case kind == otherValue && len(value) > maxExactDigits, kind == dateValue && !isDate(value):
		r.refusal = classify.Refuse(classify.RuleTable, "%s cannot compare the token's %q exactly; log in with a token whose value is a plain number, or for a date YYYY-MM-DD", r.entry.Table, key)
	case kind == numberValue:
		r.write("(", value, ")")
	case kind == bytesValue:
		r.write("(_binary x'", hex.EncodeToString([]byte(value)), "')")
	case r.catalog.mariaDB:
		r.write("(", utf8Literal(value), " COLLATE utf8mb4_nopad_bin)")
	default:
		r.write("(", utf8Literal(value), " COLLATE utf8mb4_0900_bin)")
	}
}

var likeEscapes = strings.NewReplacer(`\`, `\\`, "%", `\%`, "_", `\_`)

// asPattern takes the wildcards' meaning out of a value that goes into the pattern of LIKE or REGEXP.
func (r *rendering) asPattern(place lex.Token, key, value string) (string, *classify.Refusal) {
	at := r.all.find(place.Start)
	for i, token := range r.all[:at] {
		if token.Key != "LIKE" && token.Key != "REGEXP" && token.Key != "RLIKE" {
			continue
		}
		switch pattern := operandAfter(r.all[i+1:]); {
		case i+len(pattern) < at:
		case token.Key != "LIKE":
			return regexp.QuoteMeta(value), nil
		case pattern.index("ESCAPE") < len(pattern) || r.agent.mode.NoBackslashEscapes:
			if strings.ContainsFunc(value, func(c rune) bool { return !unicode.IsLetter(c) && !unicode.IsDigit(c) }) {
				return "", classify.Refuse(classify.RuleTable, "%s cannot match the token's %q exactly; log in with a token whose value has only letters and digits", r.entry.Table, key)
			}
		default:
			return likeEscapes.Replace(value), nil
		}
	}
	return value, nil
}

// kindBeside returns the kind of value that the token at index i of ts meets.
func (r *rendering) kindBeside(ts tokens, i int, function string) valueKind {
	before, after := ts.at(i-1), ts.at(i+4)
	switch {
	case arithmetic[before.Key] || arithmetic[after.Key]:
		return numberValue
	case after.Key == "NOT":
		return r.kindOf(operandAfter(ts[i+6:]))
	case comparisons[after.Key], after.Key == "IN", after.Key == "BETWEEN", after.Key == "WHEN" && before.Key == "CASE":
		return r.kindOf(operandAfter(ts[i+5:]))
	case after.Key == "LIKE", after.Key == "REGEXP", before.Key == "LIKE", before.Key == "REGEXP", before.Key == "RLIKE":
		return textValue
	case comparisons[before.Key], before.Key == "BETWEEN":
		return r.kindOf(r.operandBefore(r.all.find(before.Start)))
	case before.Key == "AND" && ts.at(i-3).Key == "BETWEEN":
		return r.kindOf(r.operandBefore(r.all.find(ts[i-3].Start)))
	case before.Key == "AND" && ts.at(i-6).Key == "BETWEEN":
		return r.kindOf(r.operandBefore(r.all.find(ts[i-6].Start)))
	}
	if open := r.all.find(ts[0].Start) - 1; r.all.at(open-1).Key == "IN" && !holdsQuery(ts) {
		return r.kindOf(r.operandBefore(open - 1))
	}
	if textFunctions[function] || textReaders[function] || r.kind == "mask" && function == "" {
		return textValue
	}
	return otherValue
}

// comparesLoosely reports whether the operator at an index of all has a text column on one side and a number on the other.
func (r *rendering) comparesLoosely(at int) bool {
	left, right := r.operandBefore(at), operandAfter(r.all[at+1:])
	isText := func(ts tokens) bool { return isColumn(ts) && r.kindOf(ts) == textValue }
	return isText(left) && r.kindOf(right) == numberValue || isText(right) && r.kindOf(left) == numberValue
}

func operandAfter(ts tokens) tokens {
	ts.takeAny("ANY", "SOME", "ALL")
	end := 0
	for end < len(ts) && !operandEnds[ts[end].Key] {
		end = ts.after(end)
	}
	return ts[:end]
}

// operandBefore returns the operand to the left of the operator at an index of all.
func (r *rendering) operandBefore(end int) tokens {
	if r.all.at(end-1).Key == "NOT" {
		end--
	}
	start := end
	for depth := 0; start > 0; start-- {
		switch key := r.all[start-1].Key; {
		case key == ")":
			depth++
		case depth > 0 && key == "(":
			depth--
		case depth == 0 && (key == "(" || operandEnds[key]):
			return r.all[start:end]
		}
	}
	return nil
}

// kindOf returns the kind of an operand's value, as far as that shows.
func (r *rendering) kindOf(ts tokens) valueKind {
	if len(ts) == 0 {
		return otherValue
	}
	if ts[0].Key == "(" && ts.after(0) == len(ts) {
		inner := ts[1 : len(ts)-1]
		if inner.take("SELECT") {
			inner.take("DISTINCT")
			return r.kindOf(operandAfter(inner))
		}
		kinds := []valueKind(nil)
		for item := range inner.split(",") {
			kinds = append(kinds, r.kindOf(item))
		}
		if len(slices.Compact(kinds)) == 1 {
			return kinds[0]
		}
		return otherValue
	}
	last := ts[len(ts)-1]
	switch column := r.columns[last.Start]; {
	case column != nil && isColumn(ts):
		return column.kind()
	case len(ts) == 1 && last.Kind == lex.Number:
		return numberValue
	case len(ts) == 1 && last.Kind == lex.String,
		len(ts) > 2 && isColumn(ts[:len(ts)-2]) && (ts[len(ts)-2].Key == "->" || ts[len(ts)-2].Key == "->>"),
		(textFunctions[ts[0].Key] || ts[0].Key == "TOKEN") && ts.at(1).Key == "(" && ts.after(1) == len(ts):
		return textValue
	default:
		return otherValue
	}
}

// isColumn reports whether ts is one name, with or without qualifiers.
func isColumn(ts tokens) bool {
	for i, token := range ts {
		if i%2 == 0 && (!token.IsName() || reservedWords[token.Key]) || i%2 == 1 && token.Key != "." {
			return false
		}
	}
	return len(ts)%2 == 1
}

// isDate reports whether every date type holds the text without a warning.
func isDate(text string) bool {
	return slices.ContainsFunc([]string{time.DateOnly, time.DateTime}, func(layout string) bool {
		date, err := time.Parse(layout, text)
		return err == nil && len(text) == len(layout) && date.Year() > 1970 && date.Year() < 2038
	})
}
