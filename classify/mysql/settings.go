package mysql

import (
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/classify/mysql/internal/lex"
	"github.com/selectgate/selectgate/internal/host/ascii"
)

// A settingKind says who applies a setting and which values it may have.
type settingKind uint8

const (
	plain settingKind = iota + 1 // any value; changes only what this session's own reads return
	userVariable
	sqlMode
	charset
	resultCharset
	collation

	// The rest never reach the server in the client's words.
	ignored
	autocommit
	isolation
	milliseconds
	seconds
)

func (k settingKind) forwarded() bool { return k < ignored }
func (k settingKind) readsBack() bool { return k >= sqlMode && k <= collation }

var settings = map[string]settingKind{
	Autocommit:       autocommit,
	Isolation:        isolation,
	"tx_isolation":   isolation,
	MaxExecutionTime: milliseconds,
	MaxStatementTime: seconds,

	// Pools switch these back and forth. The session stays read-only.
	"transaction_read_only": ignored,
	"tx_read_only":          ignored,

	"sql_mode":                 sqlMode,
	"character_set_client":     charset,
	"character_set_connection": charset,
	"character_set_results":    resultCharset,
	"collation_connection":     collation,

	"time_zone":                       plain,
	"lc_time_names":                   plain,
	"lc_messages":                     plain,
	"default_week_format":             plain,
	"div_precision_increment":         plain,
	"block_encryption_mode":           plain,
	"explain_format":                  plain,
	"explain_json_format_version":     plain,
	"information_schema_stats_expiry": plain,
	"sql_auto_is_null":                plain,
	"sql_notes":                       plain,
	"sql_warnings":                    plain,
	"sql_quote_show_create":           plain,

	// The gateway's limits do not rest on these, so raising them lifts nothing.
	"sql_select_limit":         plain,
	"sql_safe_updates":         plain,
	"sql_big_selects":          plain,
	"max_join_size":            plain,
	"group_concat_max_len":     plain,
	"cte_max_recursion_depth":  plain,
	"max_recursive_iterations": plain,
	"net_read_timeout":         plain,
	"net_write_timeout":        plain,
	"wait_timeout":             plain,
	"interactive_timeout":      plain,
	"lock_wait_timeout":        plain,
	"innodb_lock_wait_timeout": plain,

	// MariaDB's drivers set these when they connect.
	"session_track_schema":           plain,
	"session_track_state_change":     plain,
	"session_track_system_variables": plain,
}

var (
	settingScopes   = setOf("SESSION LOCAL GLOBAL PERSIST PERSIST_ONLY")
	isolationLevels = []string{"READ UNCOMMITTED", "READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE"}
	booleans        = map[string]string{"0": "0", "OFF": "0", "FALSE": "0", "1": "1", "ON": "1", "TRUE": "1"}
)

// settingValue judges an assignment's value and fills in its setting.
func (j *judge) settingValue(a *assignment) *classify.Refusal {
	setting, first := &a.setting, a.value[0]
	setting.Forwarded = a.kind.forwarded()
	constant := len(a.value) == 1 && (isNameOrString(first) || first.Kind == lex.Number)
	if constant && first.Key == "DEFAULT" {
		setting.Reset = true
		return nil
	}
	if constant {
		value := j.value(first)
		setting.Values = []string{value}
		if refusal := j.constantValue(a, value); refusal != nil {
			refusal.Position = j.position(first)
			return refusal
		}
		return nil
	}
	if refusal := j.expression(a.value); refusal != nil {
		return refusal
	}
	switch a.kind {
	case plain, userVariable:
		return nil
	case sqlMode:
		return checkSQLMode(j.concatenation(a.value))
	default:
		return j.refuse(first, classify.RuleSetting, "%s can only be set to a constant; write the value itself", setting.Name)
	}
}

func (j *judge) constantValue(a *assignment, value string) *classify.Refusal {
	setting, upper := &a.setting, strings.ToUpper(value)
	valid := true
	switch a.kind {
	case plain, userVariable:
	case sqlMode:
		if value != "0" {
			return checkSQLMode(value)
		}
	case charset:
		return checkCharset(value)
	case resultCharset:
		if a.value[0].Key != "NULL" && upper != "BINARY" { // both ask for no conversion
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

var diagnosticVariables = setOf("warning_count error_count")

// secretVariables can hold a credential in the clear.
var secretVariables = setOf(`report_password wsrep_sst_auth file_key_management_filekey hashicorp_key_management_token
	authentication_ldap_simple_bind_root_pwd authentication_ldap_sasl_bind_root_pwd s3_secret_key s3_access_key`)

// systemVariable consumes and judges the name that follows @@ in an expression.
func (j *judge) systemVariable(ts *tokens) *classify.Refusal {
	for more := true; more; more = ts.take(".") {
		part, ok := ts.takeName()
		if !ok {
			return j.syntaxError(part)
		}
		name := strings.ToLower(j.value(part))
		if secretVariables[name] || !ascii.Is(name) { // the servers match names without regard to accents
			return j.refuse(part, classify.RuleSetting, "the variable %s can hold a secret and may not be read; leave it out", excerpt(name))
		}
		if diagnosticVariables[name] {
			j.seen.diagnostics, j.seen.traits.ReadsWarningCount = true, true
		}
	}
	return nil
}
