package postgres

import (
	"cmp"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/selectgate/selectgate/classify"
)

// A settingKind says how a setting's value is checked.
type settingKind uint8

const (
	anyValue   settingKind = iota + 1 // the server checks it
	timeLimit                         // the gateway keeps the lower of it and its own
	schemaList                        // followed, since it changes what names mean
	charset                           // one of encodings
	isolation                         // one of isolationLevels
	boolean                           // on or off
	memory                            // at most max_session_memory
	multiplier                        // of a memory setting, at most maxMultiplier
	onlyOn                            // only on is accepted, and is passed on
	pinned                            // any boolean is accepted, and changes nothing
	pinnedOn                          // only on is accepted
	resetOnly                         // cannot be set, so a reset is accepted and changes nothing
)

// formatSettings say how values are read, written or compared. They can have any value.
var formatSettings = wordSet(`
	bytea_output datestyle default_text_search_config extra_float_digits intervalstyle lc_monetary lc_numeric lc_time
	quote_all_identifiers timezone_abbreviations xmlbinary xmloption
	pg_trgm.similarity_threshold pg_trgm.strict_word_similarity_threshold pg_trgm.word_similarity_threshold`)

// plainSettings can have any value too. So can the planner's switches, whose names start with enable_.
var plainSettings = wordSet(`
	application_name client_min_messages escape_string_warning lc_messages ssl_renegotiation_limit timezone
` + // The planner's. A cost is estimated without them.
	`constraint_exclusion cpu_index_tuple_cost cpu_operator_cost cpu_tuple_cost cursor_tuple_fraction effective_cache_size
	from_collapse_limit join_collapse_limit geqo geqo_effort geqo_seed geqo_selection_bias geqo_threshold
	jit jit_above_cost jit_inline_above_cost jit_optimize_above_cost plan_cache_mode random_page_cost seq_page_cost
	max_parallel_workers_per_gather min_parallel_index_scan_size min_parallel_table_scan_size
	parallel_leader_participation parallel_setup_cost parallel_tuple_cost recursive_worktable_factor synchronize_seqscans
` + // pgvector's recall depends on these, and the extension bounds them.
	`hnsw.ef_search hnsw.iterative_scan hnsw.max_scan_tuples ivfflat.iterative_scan ivfflat.max_probes ivfflat.probes
` + // These matter only to writes.
	`check_function_bodies default_statistics_target default_table_access_method default_tablespace default_toast_compression
	default_with_oids gin_pending_list_limit max_parallel_maintenance_workers synchronous_commit`)

var plannerSwitch = regexp.MustCompile(`^enable_[a-z_]+$`)

// memoryUnits gives the bytes that a number with no unit counts.
var memoryUnits = map[string]float64{"work_mem": 1 << 10, "maintenance_work_mem": 1 << 10, "temp_buffers": 8 << 10}

// maxMultiplier is the default of hash_mem_multiplier.
const maxMultiplier = 2

// settings holds those whose values are checked here.
var settings = map[string]settingKind{
	"hash_mem_multiplier":      multiplier,
	"hnsw.scan_mem_multiplier": multiplier,
	// Off would tell by its errors which tables have row security.
	"row_security": onlyOn,

	"idle_in_transaction_session_timeout": timeLimit,
	"idle_session_timeout":                timeLimit,
	"lock_timeout":                        timeLimit,
	"statement_timeout":                   timeLimit,
	"transaction_timeout":                 timeLimit,

	"search_path":                    schemaList,
	"client_encoding":                charset,
	"default_transaction_isolation":  isolation,
	"transaction_isolation":          isolation,
	"default_transaction_deferrable": boolean,
	"transaction_deferrable":         boolean,

	// Drivers and pools ask for read-write as a matter of course.
	"default_transaction_read_only": pinned,
	"transaction_read_only":         pinned,
	// Off would make the server end strings where the parser does not.
	"standard_conforming_strings": pinnedOn,
	// Pools reset these between clients.
	"role":                  resetOnly,
	"session_authorization": resetOnly,
}

// kindOf returns how a setting is checked, or 0 if it is not on the allow-list. settings.allow only
// adds names, so it cannot lift the check of one that is listed here.
func kindOf(policy *classify.Policy, name string) settingKind {
	switch {
	case settings[name] != 0:
		return settings[name]
	case memoryUnits[name] != 0:
		return memory
	case formatSettings[name], plainSettings[name], plannerSwitch.MatchString(name), slices.Contains(policy.AllowSettings, name):
		return anyValue
	default:
		return 0
	}
}

var isolationLevels = []string{"read uncommitted", "read committed", "repeatable read", "serializable"}

// maxValue bounds a setting's value, which the gateway keeps for the life of the session.
const maxValue = 16 << 10

// Setting is [SettingUnder] the default policy.
func Setting(name, value string) (setting classify.Setting, ignored bool, refusal *classify.Refusal) {
	return SettingUnder(&classify.Policy{}, name, value)
}

// SettingUnder judges one name and value in UTF-8, as a startup packet or set_config gives them. An
// ignored setting is accepted, and must not be passed on to the server.
func SettingUnder(policy *classify.Policy, name, value string) (setting classify.Setting, ignored bool, refusal *classify.Refusal) {
	setting = classify.Setting{Name: strings.Clone(lowerASCII(name))}
	kind := kindOf(policy, setting.Name)
	switch {
	case kind == 0 || kind == resetOnly:
		return classify.Setting{}, false, refuseSetting(name)
	case len(value) > maxValue || strings.IndexByte(value, 0) >= 0:
		return classify.Setting{}, false, classify.Refuse(classify.RuleSetting, "the value for %s is too long or holds a NUL byte; use a plain, short one", setting.Name)
	}
	setting.Values = []string{strings.Clone(value)}
	if wanted := checkValue(&setting, kind, policy); wanted != "" {
		return classify.Setting{}, false, classify.Refuse(classify.RuleSetting, "%s cannot be set to %.64q; use %s", setting.Name, value, wanted)
	}
	if kind == pinned || kind == pinnedOn {
		return classify.Setting{}, true, nil
	}
	return setting, false, nil
}

// checkValue puts the value in its usual form. If it is not allowed, it says what would be.
func checkValue(setting *classify.Setting, kind settingKind, policy *classify.Policy) (wanted string) {
	value, ok := setting.Values[0], false
	switch kind {
	case anyValue:
		ok = true
	case timeLimit:
		setting.Timeout, ok = parseTimeout(value)
		wanted = "milliseconds, or a number with a unit such as '30s'"
	case schemaList:
		setting.Values, ok = splitNames(value, ',')
		if !strings.ContainsFunc(value, func(r rune) bool { return r < ' ' || r > '~' }) { // which every server splits as we do
			setting.Spelling = &value
		}
		if ok = ok && len(setting.Values) <= maxSchemas; len(setting.Values) == 0 {
			setting.Values = []string{""}
		}
		wanted = "up to " + strconv.Itoa(maxSchemas) + " schema names with commas between them"
	case charset:
		var found encoding
		found, ok = findEncoding(value)
		setting.Values[0], wanted = found.name, "UTF8, or a single-byte encoding such as LATIN1"
	case isolation:
		setting.Values[0] = lowerASCII(value)
		ok, wanted = slices.Contains(isolationLevels, setting.Values[0]), "one of "+strings.Join(isolationLevels, ", ")
	case boolean, pinned:
		setting.Values[0] = parseBoolean(value)
		ok, wanted = setting.Values[0] != "", "on or off"
	case memory:
		number, unit, valid := parseQuantity(value)
		size := cmp.Or(sizeUnits[unit], memoryUnits[setting.Name])
		ok = valid && (unit == "" || sizeUnits[unit] != 0) && number >= 0 && number*size <= float64(policy.SessionMemory())
		wanted = "a size of at most '" + strconv.FormatInt(policy.SessionMemory()>>10, 10) + "kB', which is this agent's max_session_memory"
	case multiplier:
		number, unit, valid := parseQuantity(value)
		ok, wanted = valid && unit == "" && number <= maxMultiplier, "at most "+strconv.Itoa(maxMultiplier)+", and raise work_mem if you need more"
	case onlyOn:
		ok, wanted = parseBoolean(value) == "on", "on"
	case pinnedOn:
		ok, wanted = parseBoolean(value) == "on", "on, and write E'...' where backslashes are to escape"
	case resetOnly:
		wanted = "DEFAULT"
	}
	if ok {
		return ""
	}
	return wanted
}

func refuseSetting(name string) *classify.Refusal {
	return classify.Refuse(classify.RuleSetting, "the setting %.64q cannot be changed through this gateway; go on without it "+
		"(planner, locale and output settings, search_path and timeouts can be set), or ask the operator to list it under settings.allow", name)
}

// parseBoolean returns "on", "off", or "" for what the server takes for neither.
func parseBoolean(value string) string {
	value = lowerASCII(value)
	switch starts := func(word string) bool { return value != "" && strings.HasPrefix(word, value) }; {
	case starts("true"), starts("yes"), value == "on", value == "1":
		return "on"
	case starts("false"), starts("no"), value == "of", value == "off", value == "0":
		return "off"
	default:
		return ""
	}
}

var quantitySyntax = regexp.MustCompile(`^\s*([-+]?(?:0[xX][[:xdigit:]]+|(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?))\s*([a-zA-Z]*)\s*$`)

// parseQuantity reads a number and its unit as the server reads a setting that is an integer: 010 is octal.
func parseQuantity(value string) (number float64, unit string, ok bool) {
	parts := quantitySyntax.FindStringSubmatch(value)
	if parts == nil {
		return 0, "", false
	}
	whole, err := strconv.ParseInt(parts[1], 0, 64)
	if number = float64(whole); err != nil && strings.ContainsAny(parts[1], ".eE") {
		number, err = strconv.ParseFloat(parts[1], 64)
	}
	return number, parts[2], err == nil
}

var sizeUnits = map[string]float64{"B": 1, "kB": 1 << 10, "MB": 1 << 20, "GB": 1 << 30, "TB": 1 << 40}

// timeUnits gives each unit in milliseconds, and the next smaller one, to which a fraction is rounded.
var timeUnits = map[string]struct{ size, step float64 }{
	"":    {1, 1},
	"us":  {0.001, 0.001},
	"ms":  {1, 0.001},
	"s":   {1000, 1},
	"min": {60_000, 1000},
	"h":   {3_600_000, 60_000},
	"d":   {86_400_000, 3_600_000},
}

// parseTimeout reads a time as the server does, to which under half a millisecond is zero.
func parseTimeout(value string) (time.Duration, bool) {
	number, name, ok := parseQuantity(value)
	unit, known := timeUnits[name]
	if !ok || !known {
		return 0, false
	}
	milliseconds := math.RoundToEven(math.RoundToEven(number*unit.size/unit.step) * unit.step)
	if milliseconds < 0 || milliseconds > math.MaxInt32 {
		return 0, false
	}
	return time.Duration(milliseconds) * time.Millisecond, true
}
