package postgres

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

var deepShapes = map[string]shape{
	"sum":          {"SELECT ", "1+", "1", ""},
	"sum of calls": {"SELECT ", "mod(1,1)+", "1", ""},
	"casts":        {"SELECT 1", "::int", "", ""},
	"is null":      {"SELECT 1", " ISNULL", "", ""},
	"collations":   {"SELECT 1", " COLLATE a", "", ""},
	"time zones":   {"SELECT 1", " AT LOCAL", "", ""},
	"in":           {"SELECT 1", " IN(1,2)", "", ""},
	"union":        {"SELECT 1,2", " UNION SELECT 1,2", "", ""},
	"joins":        {"SELECT FROM t", " JOIN t ON a AND b", "", ""},
	"not":          {"SELECT ", "NOT ", "a", ""},
	"minus":        {"SELECT ", "- ", "a", ""},
	"parentheses":  {"SELECT ", "(", "1", ")"},
	"calls":        {"SELECT ", "abs(", "1", ")"},
	"arrays":       {"SELECT ARRAY", "[", "1", "]"},
	"subqueries":   {"SELECT ", "(SELECT ", "1", ")"},
	"case":         {"SELECT ", "CASE WHEN a THEN ", "1", " END"},
	"with":         {"", "WITH w AS (", "SELECT", ") SELECT"},
	"in a write":   {"DELETE FROM t WHERE 1", "::int", "", ""},

	"at time zone":    {"SELECT 1", " AT TIME ZONE a", "", ""},
	"is true":         {"SELECT 1", " IS TRUE", "", ""},
	"is json":         {"SELECT 1", " IS JSON", "", ""},
	"any":             {"SELECT 1", " = ANY(a)", "", ""},
	"named operators": {"SELECT 1", " OPERATOR(+) 1", "", ""},
	"prefixes":        {"SELECT ", "@ ", "1", ""},
	"sum in case":     {"SELECT 1", "+CASE WHEN a THEN 1 END", "", ""},
	"and in or":       {"SELECT ", "a OR (a AND ", "a", ")"},
	"between":         {"SELECT ", "1 BETWEEN 1 AND (", "1", ")"},
	"case operand":    {"SELECT ", "CASE ", "1", " WHEN 1 THEN 1 END"},
	"rows":            {"SELECT ", "(1,", "1", ")"},
	"cast calls":      {"SELECT ", "CAST(", "1", " AS int)"},
	"type modifiers":  {"SELECT ", "1::numeric(", "1", ")"},
	"subscripts":      {"SELECT ", "a[", "1", "]"},
	"fields":          {"SELECT ", "(", "a", ").b"},
	"named arguments": {"SELECT ", "abs(a => ", "1", ")"},
	"filters":         {"SELECT ", "count(*) FILTER (WHERE ", "a", ")"},
	"ordered calls":   {"SELECT ", "sum(1 ORDER BY ", "1", ")"},
	"windows":         {"SELECT ", "sum(1) OVER (PARTITION BY ", "1", ")"},
	"frames":          {"SELECT ", "sum(1) OVER (ROWS ", "1", " PRECEDING)"},
	"xml":             {"SELECT ", "xmlelement(NAME a, ", "1", ")"},
	"json":            {"SELECT ", "json_object('a': ", "1", ")"},
	"json defaults":   {"SELECT ", "json_value(a, '$' DEFAULT ", "1", " ON ERROR)"},
	"json_table":      {"SELECT FROM JSON_TABLE(a, '$' ", "COLUMNS (NESTED '$' ", "COLUMNS (a int))", ")"},
	"json queries":    {"SELECT ", "json_array(SELECT ", "1", ")"},
	"array queries":   {"SELECT ", "ARRAY(SELECT ", "1", ")"},
	"keyword calls":   {"SELECT ", "coalesce(extract(day FROM ", "a", "))"},
	"patterns":        {"SELECT ", "a LIKE a ESCAPE (", "a", ")"},
	"xmltable":        {"", "SELECT FROM xmltable('a' PASSING (", "SELECT", ") COLUMNS a int)"},
	"rows from":       {"", "SELECT FROM ROWS FROM (abs((", "SELECT", ")))"},
	"grouping sets":   {"SELECT GROUP BY ", "GROUPING SETS (", "a", ")"},
	"queries":         {"", "(", "SELECT", ")"},
	"values":          {"", "VALUES ((", "SELECT", "))"},
	"limits":          {"", "SELECT LIMIT (", "SELECT", ")"},
	"derived tables":  {"", "SELECT FROM LATERAL (", "SELECT", ") d"},
	"samples":         {"", "SELECT FROM t TABLESAMPLE system((", "SELECT", "))"},
	"intersect":       {"TABLE t", " INTERSECT TABLE t", "", ""},
	"union, right":    {"", "SELECT UNION (", "SELECT", ")"},
	"cross joins":     {"SELECT FROM t", " CROSS JOIN t", "", ""},
	"joins, right":    {"SELECT FROM t", " JOIN t", "", " ON a"},
	"joins, grouped":  {"SELECT FROM ", "(", "t", " NATURAL JOIN t)"},
	"under explain":   {"EXPLAIN ANALYZE DECLARE c CURSOR FOR SELECT 1", "::int", "", ""},
	"nested writes":   {"", "WITH w AS (", "SELECT", ") DELETE FROM t"},
	"routine bodies":  {"", "CREATE PROCEDURE p() BEGIN ATOMIC ", "", "; END"},
	// The scanner takes quadratic time on these.
	"signs":    {"SELECT 1", "+-", "1", ""},
	"comments": {"SELECT 1", "/*", " ", "*/"},
}

func TestDeepTextIsRefusedWithoutACrash(t *testing.T) {
	t.Parallel()
	for name, shape := range deepShapes {
		if verdict := offline(shape.times(12_000)); ruleOf(verdict) != classify.RuleSize {
			t.Errorf("%s: got %v", name, verdict.Refusal)
		}
		if verdict := offline(shape.times(90)); verdict.Refusal != nil && verdict.Refusal.Rule != classify.RuleWrite {
			t.Errorf("%s, a little of it: %v", name, verdict.Refusal)
		}
	}
	if refusal := offline(shape{"SELECT ", "/**/ --\n", "1", ""}.times(100_000)).Refusal; refusal != nil {
		t.Errorf("many comments: %v", refusal)
	}
	// The parser looks for the position of this error by recursion.
	if rule := ruleOf(offline("(SELECT LIMIT 1) LIMIT " + deepShapes["casts"].times(25_000)[len("SELECT "):])); rule != classify.RuleParse {
		t.Errorf("an error in a deep tree got rule %q", rule)
	}
}

func TestDeepTextUnderASmallStackLimit(t *testing.T) {
	t.Parallel()
	test := exec.CommandContext(t.Context(), "sh", "-c", `ulimit -s 256 && exec "$0" -test.v -test.run '^TestDeepTextIsRefusedWithoutACrash$'`, os.Args[0])
	if output, err := test.CombinedOutput(); err != nil || !strings.Contains(string(output), "--- PASS") {
		t.Errorf("%v: %s", err, output)
	}
}

func TestTextThatWouldMultiplyInTheParserIsRefused(t *testing.T) {
	for name, sql := range map[string]string{
		"row assignments": shape{"", "UPDATE t SET (a,b,c)=(WITH w AS (", "SELECT", ") SELECT)"}.times(40),
		"merged rows":     shape{"", "MERGE INTO t USING u ON a WHEN MATCHED THEN UPDATE SET a=1,(a,b)=(WITH w AS (", "SELECT", ") SELECT)"}.times(40),
		"negated number":  "SELECT " + strings.Repeat("- ", 4000) + strings.Repeat("9", 900_000),
		"tokens":          shape{"SELECT ", "a,", "a", ""}.times(800_000),
	} {
		if rule := ruleOf(offline(sql)); rule != classify.RuleSize && rule != classify.RuleWrite {
			t.Errorf("%s: got rule %q", name, rule)
		}
	}
}

func TestWorkThatMultipliesIsBounded(t *testing.T) {
	// Each of these columns may be a call, and is looked for in all that follows FROM.
	columns := "SELECT " + strings.Repeat("s.nextval,", 1000) + "1 FROM "
	for name, from := range map[string]shape{
		"arguments":   {"(SELECT * FROM concat(1", ",1", "), (SELECT 1 nextval) b) s", ""},
		"definitions": {"abs(1) s(nextval int", ",a int", ")", ""},
		"aliases":     {"t s(nextval", ",a", ")", ""},
	} {
		if refusal := offline(columns + from.times(10)).Refusal; refusal != nil {
			t.Errorf("%s, a few of them: %v", name, refusal)
		}
		if rule := ruleOf(offline(columns + from.times(3000))); rule != classify.RuleSize {
			t.Errorf("%s: got rule %q", name, rule)
		}
	}
}

func TestExplainDoesNotNest(t *testing.T) {
	if rule := ruleOf(offline(shape{"", "EXPLAIN ", "SELECT", ""}.times(25_000))); rule != classify.RuleParse {
		t.Errorf("got rule %q", rule)
	}
}

var longShapes = map[string]shape{
	"in list":    {"SELECT * FROM t WHERE a IN (", "123456,", "1)", ""},
	"negatives":  {"SELECT * FROM t WHERE a IN (", "-1,", "1)", ""},
	"values":     {"VALUES ", "(12345,'abc'),", "(1,'a')", ""},
	"or":         {"SELECT * FROM t WHERE ", "t.a = 1 OR ", "false", ""},
	"case arms":  {"SELECT CASE", " WHEN a = 1 THEN lower(b)", " END", ""},
	"columns":    {"SELECT ", "s.nextval,", "1 FROM (SELECT 1 AS nextval) s", ""},
	"statements": {"", "SELECT a FROM t;", "", ""},
	"string":     {"SELECT '", "1+(/*", "'", ""},
}

func TestLongHonestTextIsAllowed(t *testing.T) {
	texts := map[string]string{
		"union all":      shape{"SELECT 1", " UNION ALL SELECT a FROM t WHERE b = 1", "", ""}.times(2000),
		"concatenation":  shape{"SELECT ", "a || ' ' || ", "a", ""}.times(1000),
		"long numbers":   shape{"SELECT ", "-" + strings.Repeat("9", 78) + ",", "1", ""}.times(5000),
		"widest aliases": "SELECT " + strings.Repeat("s.nextval,", 500) + shape{"1 FROM t s(nextval", ",a", ")", ""}.times(1599),
		"widest record":  "SELECT " + strings.Repeat("s.nextval,", 500) + shape{"1 FROM json_to_record('{}') s(nextval int", ",a int", ")", ""}.times(1599),
		"banner":         "/" + strings.Repeat("*", 5000) + "/ SELECT 1",
	}
	for name, shape := range longShapes {
		texts[name] = shape.times(20_000)
	}
	for name, sql := range texts {
		if refusal := offline(sql).Refusal; refusal != nil {
			t.Errorf("%s: %v", name, refusal)
		}
	}
}
