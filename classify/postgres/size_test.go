package postgres

import (
	"fmt"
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

func (s shape) filling(bytes int) string { return s.times(bytes / len(s.open+s.close)) }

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
	// The scanner takes quadratic time on these.
	"signs":    {"SELECT 1", "+-", "1", ""},
	"comments": {"SELECT 1", "/*", " ", "*/"},
}

func TestDeepTextIsRefusedWithoutACrash(t *testing.T) {
	for name, shape := range deepShapes {
		if verdict := offline(shape.times(25_000)); ruleOf(verdict) != classify.RuleSize {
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
		"union all":     shape{"SELECT 1", " UNION ALL SELECT a FROM t WHERE b = 1", "", ""}.times(2000),
		"concatenation": shape{"SELECT ", "a || ' ' || ", "a", ""}.times(1000),
		"long numbers":  shape{"SELECT ", "-" + strings.Repeat("9", 78) + ",", "1", ""}.times(5000),
		"banner":        "/" + strings.Repeat("*", 5000) + "/ SELECT 1",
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

func BenchmarkSize(b *testing.B) {
	for kind, shapes := range map[string]map[string]shape{"long": longShapes, "deep": deepShapes} {
		for name, shape := range shapes {
			for _, bytes := range []int{10_000, 100_000, 1_000_000} {
				sql := shape.filling(bytes)
				b.Run(fmt.Sprintf("%s/%s/%d", kind, name, bytes), func(b *testing.B) {
					b.SetBytes(int64(len(sql)))
					b.ReportAllocs()
					for b.Loop() {
						offline(sql)
					}
				})
			}
		}
	}
}
