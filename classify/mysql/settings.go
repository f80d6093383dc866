package mysql

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/classify/mysql/internal/lex"
)

var (
	settingScopes   = setOf("SESSION LOCAL GLOBAL PERSIST PERSIST_ONLY")
	isolationLevels = []string{"READ UNCOMMITTED", "READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE"}
	booleans        = map[string]string{"0": "0", "OFF": "0", "FALSE": "0", "1": "1", "ON": "1", "TRUE": "1"}
)

// settingValue judges an assignment's value and fills in its setting.
func (j *judge) settingValue(a *assignment) *classify.Refusal {
	setting, first := &a.setting, a.value[0]
	setting.Forwarded, setting.Planner = a.kind.forwarded(), a.kind == planner || a.kind == memory
	constant := len(a.value) == 1 && (isNameOrString(first) || first.Kind == lex.Number)
	if constant && first.Key == "DEFAULT" {
		setting.Reset = true
		j.forget(setting.Name)
		return nil
	}
	if constant {
		setting.Values = []string{j.value(first)}
		refusal := j.constantValue(a.kind, setting)
		if refusal != nil {
			refusal.Position = j.position(first)
		}
		return refusal
	}
	if refusal := j.expression(a.value); refusal != nil {
		return refusal
	}
	switch end := a.value[len(a.value)-1].End; a.kind {
	case plain, planner, userVariable:
	case memory:
		j.change(classify.Edit{Start: first.Start, End: first.Start, Text: "CAST(LEAST("})
		j.change(classify.Edit{Start: end, End: end, Text: fmt.Sprintf(", %d) AS SIGNED)", j.policy.SessionMemory())})
	case sqlMode:
		return checkSQLMode(j.concatenation(a.value))
	case charset, resultCharset, collation: // the value is judged when it is read back from the server
		if !isVariable(a.value) {
			return j.refuse(first, classify.RuleSetting, "%s can only be set to a constant or a variable; write the value itself", setting.Name)
		}
	case ignored, autocommit, isolation, milliseconds, seconds:
		setting.Variable = "@`selectgate " + setting.Name + "`"
	}
	return nil
}

// forget notes that a setting is back at the server's own value.
func (j *judge) forget(name string) {
	if last := len(j.seen.settings) - 1; last >= 0 && j.seen.settings[last] == name {
		j.seen.settings = j.seen.settings[:last]
	}
}

func isVariable(ts tokens) bool {
	if ts.take("@@") {
		return len(ts) == 1 || len(ts) == 3 && ts[1].Key == "."
	}
	return len(ts) == 1 && ts[0].Kind == lex.Variable
}

// Computed returns a setting that has a Variable as if the client had written that variable's value.
func Computed(setting classify.Setting, value string) (classify.Setting, *classify.Refusal) {
	setting.Variable, setting.Values = "", []string{value}
	if newJudge("", Session{}, nil, nil).constantValue(settings[setting.Name], &setting) != nil {
		// The value may be from a row, and a refusal's reason is stored as it is.
		return setting, classify.Refuse(classify.RuleSetting, "the expression does not give a value for %s; correct it", setting.Name)
	}
	return setting, nil
}

// constantValue judges a setting's one value, and brings it into its usual form.
func (j *judge) constantValue(kind settingKind, setting *classify.Setting) *classify.Refusal {
	value := setting.Values[0]
	upper, valid := strings.ToUpper(value), true
	switch kind {
	case plain, planner, userVariable:
	case memory:
		var size float64
		if size, valid = parseSize(upper); size > float64(j.policy.SessionMemory()) {
			return classify.Refuse(classify.RuleSetting, "%s is over this agent's max_session_memory; set it to at most %d", setting.Name, j.policy.SessionMemory())
		}
	case sqlMode:
		if value != "0" {
			return checkSQLMode(value)
		}
	case charset:
		return checkCharset(value)
	case resultCharset:
		if upper != "NULL" { // which asks for no conversion
			return checkCharset(value)
		}
	case collation:
		name, _, _ := strings.Cut(value, "_")
		return checkCharset(name)
	case autocommit, ignored:
		setting.Values[0], valid = booleans[upper]
	case isolation:
		setting.Values[0] = strings.ReplaceAll(upper, "-", " ")
		valid = slices.Contains(isolationLevels, setting.Values[0])
	case milliseconds:
		setting.Timeout, valid = parseTimeout(value, time.Millisecond)
	case seconds:
		setting.Timeout, valid = parseTimeout(value, time.Second)
	}
	if !valid {
		return classify.Refuse(classify.RuleSetting, "%s is not a value for %s; correct it", excerpt(value), setting.Name)
	}
	return nil
}

// parseSize reads a number of bytes, which in a hint may end in K, M or G.
func parseSize(text string) (float64, bool) {
	unit := 1.0
	for i, suffix := range []string{"K", "M", "G"} {
		if digits, found := strings.CutSuffix(text, suffix); found {
			text, unit = digits, math.Pow(1024, float64(i+1))
		}
	}
	count, err := strconv.ParseUint(text, 10, 64)
	return float64(count) * unit, err == nil
}

// parseTimeout neither rounds a small limit down to none nor lets a huge one overflow.
func parseTimeout(text string, unit time.Duration) (time.Duration, bool) {
	const year = 365 * 24 * time.Hour
	count, err := strconv.ParseFloat(text, 64)
	if err != nil || count < 0 || math.IsNaN(count) {
		return 0, false
	}
	if count == 0 {
		return 0, true
	}
	return time.Duration(max(1, min(math.Round(count*float64(unit)), float64(year)))), true
}

// concatenation returns what CONCAT(@@sql_mode, '...') adds. For other expressions it returns
// nothing, and their result is judged when it is read back from the server.
func (j *judge) concatenation(ts tokens) string {
	if !ts.take("CONCAT") {
		return ""
	}
	arguments, _ := ts.takeGroup()
	var modes strings.Builder
	for argument := range arguments.split(",") {
		switch {
		case len(argument) == 1 && argument[0].Kind == lex.String:
			modes.WriteString(j.value(argument[0]))
		case argument.startsWith("@@"):
			modes.WriteString(",")
		default:
			return ""
		}
	}
	return modes.String()
}
