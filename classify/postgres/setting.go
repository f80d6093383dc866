package postgres

import (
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
	pinned                            // any boolean is accepted, and changes nothing
	pinnedOn                          // only on is accepted
	resetOnly                         // cannot be set, so a reset is accepted and changes nothing
)

var settings = map[string]settingKind{
	"application_name":    anyValue,
	"bytea_output":        anyValue,
	"client_min_messages": anyValue,
	"datestyle":           anyValue,
	"extra_float_digits":  anyValue,
	"intervalstyle":       anyValue,
	"jit":                 anyValue,
	"timezone":            anyValue,

	// pgvector's recall depends on these, and the extension bounds them.
	"hnsw.ef_search":         anyValue,
	"hnsw.iterative_scan":    anyValue,
	"ivfflat.iterative_scan": anyValue,
	"ivfflat.probes":         anyValue,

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

var isolationLevels = []string{"read uncommitted", "read committed", "repeatable read", "serializable"}

// maxValue bounds a setting's value, which the gateway keeps for the life of the session.
const maxValue = 16 << 10

// Setting judges one name and value in UTF-8, as a startup packet or set_config gives them. An
// ignored setting is accepted, and must not be passed on to the server.
func Setting(name, value string) (setting classify.Setting, ignored bool, refusal *classify.Refusal) {
	setting = classify.Setting{Name: strings.Clone(lowerASCII(name))}
	kind := settings[setting.Name]
	switch {
	case kind == 0 || kind == resetOnly:
		return classify.Setting{}, false, refuseSetting(name)
	case len(value) > maxValue || strings.IndexByte(value, 0) >= 0:
		return classify.Setting{}, false, classify.Refuse(classify.RuleSetting, "the value for %s is too long or holds a NUL byte; use a plain, short one", setting.Name)
	}
	setting.Values = []string{strings.Clone(value)}
	if wanted := checkValue(&setting, kind); wanted != "" {
		return classify.Setting{}, false, classify.Refuse(classify.RuleSetting, "%s cannot be set to %.64q; use %s", setting.Name, value, wanted)
	}
	if kind == pinned || kind == pinnedOn {
		return classify.Setting{}, true, nil
	}
	return setting, false, nil
}

// checkValue puts the value in its usual form. If it is not allowed, it says what would be.
func checkValue(setting *classify.Setting, kind settingKind) (wanted string) {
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
		"(search_path, TimeZone, DateStyle, application_name, isolation levels and timeouts can be set)", name)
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

var timeoutSyntax = regexp.MustCompile(`^\s*([-+]?(?:0[xX][[:xdigit:]]+|(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?))\s*([a-z]*)\s*$`)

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

// parseTimeout reads a time as the server does: 010 is octal, and under half a millisecond is zero.
func parseTimeout(value string) (time.Duration, bool) {
	parts := timeoutSyntax.FindStringSubmatch(value)
	if parts == nil {
		return 0, false
	}
	whole, err := strconv.ParseInt(parts[1], 0, 64)
	number := float64(whole)
	if err != nil && strings.ContainsAny(parts[1], ".eE") {
		number, err = strconv.ParseFloat(parts[1], 64)
	}
	unit, known := timeUnits[parts[2]]
	if err != nil || !known {
		return 0, false
	}
	milliseconds := math.RoundToEven(math.RoundToEven(number*unit.size/unit.step) * unit.step)
	if milliseconds < 0 || milliseconds > math.MaxInt32 {
		return 0, false
	}
	return time.Duration(milliseconds) * time.Millisecond, true
}
