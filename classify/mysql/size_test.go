package mysql

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/selectgate/selectgate/classify"
)

// A shape is a text that grows: head, open many times, middle, close as many times.
type shape struct{ head, open, middle, close string }

func (s shape) times(n int) string {
	return s.head + strings.Repeat(s.open, n) + s.middle + strings.Repeat(s.close, n)
}

// bracketedShapes nest by brackets, which the lexer counts.
var bracketedShapes = map[string]shape{
	"parentheses":       {"SELECT ", "(", "1", ")"},
	"queries":           {"", "(", "SELECT 1", ") LIMIT 1"},
	"braces":            {"SELECT ", "{fn ", "1", "}"},
	"rows":              {"SELECT ", "ROW(1,", "1", ")"},
	"in":                {"SELECT ", "1 IN (", "a", ")"},
	"calls":             {"SELECT ", "abs(", "1", ")"},
	"casts":             {"SELECT ", "CAST(", "1", " AS CHAR)"},
	"conversions":       {"SELECT ", "CONVERT(", "1", " USING latin1)"},
	"trim":              {"SELECT ", "TRIM(LEADING 1 FROM ", "1", ")"},
	"json_value":        {"SELECT ", "JSON_VALUE(", "1", ",'$' NULL ON ERROR)"},
	"aggregates":        {"SELECT ", "GROUP_CONCAT(1 ORDER BY ", "1", ")"},
	"windows":           {"SELECT ", "SUM(1) OVER (PARTITION BY ", "1", ")"},
	"frames":            {"SELECT ", "SUM(1) OVER (RANGE INTERVAL ", "1", " DAY PRECEDING)"},
	"match":             {"SELECT ", "MATCH (a) AGAINST ((", "1", "))"},
	"member of":         {"SELECT ", "1 MEMBER OF ((", "1", "))"},
	"subqueries":        {"SELECT ", "(SELECT ", "1", ")"},
	"exists":            {"SELECT ", "EXISTS (SELECT ", "1", ")"},
	"any":               {"SELECT ", "1 = ANY (SELECT ", "1", ")"},
	"derived tables":    {"", "SELECT * FROM (", "TABLE t", ") d"},
	"lateral":           {"", "SELECT * FROM t, LATERAL (", "TABLE t", ") d"},
	"values":            {"", "VALUES ROW((", "SELECT 1", "))"},
	"unions, right":     {"", "SELECT 1 UNION (", "SELECT 1", ")"},
	"unions, left":      {"", "(", "SELECT 1", " UNION SELECT 1)"},
	"with":              {"", "WITH w AS (SELECT 1) SELECT (", "TABLE w", ")"},
	"joins":             {"SELECT 1 FROM ", "t JOIN (", "t", ")"},
	"outer join escape": {"SELECT 1 FROM ", "{oj t LEFT JOIN ", "t", " ON 1}"},
	"json_table":        {"SELECT 1 FROM JSON_TABLE(1, '$' ", "COLUMNS (NESTED '$' ", "COLUMNS (a FOR ORDINALITY))", ")"},
	"system time":       {"", "SELECT 1 FROM t FOR SYSTEM_TIME AS OF (", "SELECT 1", ")"},
	"and in or":         {"SELECT ", "1 OR (1 AND ", "1", ")"},
	"date arithmetic":   {"SELECT ", "DATE_ADD(1, INTERVAL ", "1", " DAY)"},
	"extract":           {"SELECT ", "EXTRACT(DAY FROM ", "1", ")"},
	"position":          {"SELECT ", "POSITION(1 IN ", "1", ")"},
	"interval function": {"SELECT ", "INTERVAL(1, ", "1", ")"},
	"within group":      {"SELECT ", "MEDIAN(1) WITHIN GROUP (ORDER BY ", "1", ")"},
	"named windows":     {"", "SELECT 1 FROM t WINDOW w AS (ORDER BY (", "SELECT 1", "))"},
	"join conditions":   {"", "SELECT 1 FROM t JOIN t ON (", "SELECT 1", ")"},
	"orderings":         {"", "SELECT 1 UNION SELECT 1 ORDER BY (", "SELECT 1", ")"},
	"table lists":       {"SELECT 1 FROM ", "(t, ", "t", ")"},
	"in a SET":          {"SET sql_mode = ", "CONCAT(", "''", ")"},
	"in a SHOW":         {"SHOW TABLES WHERE ", "(", "1", ")"},
}

// chainedShapes nest with no bracket, so the parser builds the whole tree before its depth is known.
var chainedShapes = map[string]shape{
	"sum":          {"SELECT 1", "+1", "", ""},
	"comparisons":  {"SELECT 1", "=1", "", ""},
	"xor":          {"SELECT 1", " XOR 1", "", ""},
	"not":          {"SELECT ", "NOT ", "1", ""},
	"signs":        {"SELECT ", "-+~!", "1", ""},
	"binary":       {"SELECT ", "BINARY ", "1", ""},
	"is null":      {"SELECT 1", " IS NULL", "", ""},
	"like":         {"SELECT 1", " LIKE 1 ESCAPE 1", "", ""},
	"between":      {"SELECT 1", " BETWEEN 1 AND 1", "", ""},
	"collations":   {"SELECT 1", " COLLATE a", "", ""},
	"assignments":  {"SELECT ", "@a:=", "1", ""},
	"intervals":    {"SELECT 1", "+INTERVAL 1 DAY", "", ""},
	"in intervals": {"SELECT ", "1+INTERVAL ", "1", " DAY"},
	"case":         {"SELECT ", "CASE WHEN 1 THEN ", "1", " END"},
	"case operand": {"SELECT ", "CASE ", "1", " WHEN 1 THEN 1 END"},
	"case else":    {"SELECT ", "CASE WHEN 1 THEN 1 ELSE ", "1", " END"},
	"tables":       {"SELECT 1 FROM t", ",t", "", ""},
	"joins":        {"SELECT 1 FROM t", " JOIN t", "", ""},
	"natural":      {"SELECT 1 FROM t", " NATURAL JOIN t", "", ""},
	"joins, right": {"SELECT 1 FROM t", " LEFT JOIN t", "", " ON 1"},
	"in a SET":     {"SET @a = ", "- ", "1", ""},
}

func TestDeepTextIsRefusedWithoutACrash(t *testing.T) {
	t.Parallel()
	for times, shapes := range map[int]map[string]shape{600: bracketedShapes, 5000: chainedShapes} {
		for name, shape := range shapes {
			if refusal := Classify(shape.times(40), shop, nil, nil).Refusal; refusal != nil {
				t.Errorf("%s, a little of it: %v", name, refusal)
			}
			if rule := ruleOf(shape.times(times), shop, nil, nil); rule != classify.RuleSize {
				t.Errorf("%s: got rule %q", name, rule)
			}
		}
	}
	// Only MySQL may define a name again inside its own definition.
	definitions, onMySQL := shape{"", "WITH w AS (", "SELECT 1", ") SELECT 1"}, NewCatalog(Contents{Database: "shop"})
	for times, want := range map[int]classify.Rule{40: "", 600: classify.RuleSize} {
		if rule := ruleOf(definitions.times(times), shop, nil, onMySQL); rule != want {
			t.Errorf("%d definitions: got rule %q", times, rule)
		}
	}
	// The deepest tree that the parser can be given.
	if rule := ruleOf(shape{"SELECT ", "!", "1", ""}.times(maxCopied-2), shop, nil, nil); rule != classify.RuleSize {
		t.Errorf("got rule %q", rule)
	}
	for _, prefix := range []string{"EXPLAIN ", "ANALYZE ", "SET STATEMENT sql_select_limit = 1 FOR ", "BEGIN NOT ATOMIC ", "IF 1 THEN ", "WITH w AS (SELECT 1) "} {
		if ruleOf(strings.Repeat(prefix, 5000)+"SELECT 1", shop, nil, nil) == "" {
			t.Errorf("%s is allowed in front of itself", prefix)
		}
	}
}

func TestDeepTextUnderASmallStackLimit(t *testing.T) {
	t.Parallel()
	test := exec.CommandContext(t.Context(), "sh", "-c", `ulimit -s 256 && exec "$0" -test.v -test.run '^TestDeepTextIsRefusedWithoutACrash$'`, os.Args[0])
	if output, err := test.CombinedOutput(); err != nil || !strings.Contains(string(output), "--- PASS") {
		t.Errorf("%v: %s", err, output)
	}
}
