package postgres

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/classify/postgres/internal/syntax"
)

// shopCatalog adds some tables to the built-in catalog. A column is text if its name starts with t.
func shopCatalog() *Catalog {
	catalog := *builtInCatalog()
	catalog.Relations, catalog.Defaults = maps.Clone(catalog.Relations), map[string]string{searchPath: "public", "timezone": "UTC"}
	for name, columns := range map[string]string{"a": "id x tmail tsecret", "b": "id a_id y", "c": "id z"} {
		relation := &Relation{Table: classify.Table{Schema: "public", Name: name}, Columns: strings.Fields(columns)}
		for _, column := range relation.Columns {
			attribute := Attribute{Type: int4Type, Category: "N", TypeName: "integer"}
			if column[0] == 't' {
				attribute = Attribute{Type: textType, Category: "S", TypeName: "text"}
			}
			relation.Attributes = append(relation.Attributes, attribute)
		}
		catalog.Relations[relation.Table] = []*Relation{relation}
	}
	a := catalog.Relations[classify.Table{Schema: "public", Name: "a"}]
	view := &Relation{Table: classify.Table{Schema: "public", Name: "v"}, Columns: []string{"id"}, Reads: a, Uses: map[classify.Table][]string{a[0].Table: {"id"}}}
	catalog.Relations[view.Table] = []*Relation{view}
	return &catalog
}

var shopSession = Session{SearchPath: "public", LoginSearchPath: "public"}

// hiding denies a.tsecret, masks a.tmail, and filters the tables.
func hiding(tb testing.TB, filters map[string]string) *classify.Policy {
	tb.Helper()
	denied, err1 := classify.ParseColumnPattern("a.tsecret")
	masked, err2 := classify.ParseColumnPattern("a.tmail")
	if err1 != nil || err2 != nil {
		tb.Fatal(err1, err2)
	}
	policy := &classify.Policy{DenyColumns: []classify.DeniedColumn{{Pattern: denied}}, Masks: []classify.Mask{{Pattern: masked, Kind: classify.MaskNullify}}}
	for table, sql := range filters {
		pattern, err := classify.ParsePattern(table)
		if err != nil {
			tb.Fatal(err)
		}
		policy.Filters = append(policy.Filters, classify.Filter{Pattern: pattern, SQL: sql, Line: 7})
	}
	return policy
}

func TestVerdictNamesTheColumnsThatAreRead(t *testing.T) {
	catalog := shopCatalog()
	for sql, want := range map[string]string{
		"SELECT count(*) FROM a":                                             "",
		"TABLE a":                                                            "a.id a.tmail a.tsecret a.x",
		"SELECT b.* FROM a, b WHERE x = 1":                                   "a.x b.a_id b.id b.y",
		"SELECT to_json(k) FROM c k":                                         "c.id c.z",
		"SELECT k.to_json FROM c k":                                          "c.id c.z",
		"SELECT p FROM c k(p)":                                               "c.id",
		"SELECT (SELECT id + z FROM b) FROM c":                               "b.id c.z",
		"SELECT (SELECT id FROM unnest('{}')) FROM c":                        "c.id",
		"SELECT (SELECT 1 FROM b, (SELECT id) s) FROM c":                     "c.id",
		"SELECT (SELECT 1 FROM b, LATERAL (SELECT id) s) FROM c":             "b.id",
		"SELECT (SELECT 1 FROM c, b JOIN b k ON z = 1) FROM c outside(p, z)": "c.z",
		"SELECT (SELECT id FROM (SELECT 1 AS id) s(k)) FROM c":               "c.id",
		"SELECT 1 FROM a JOIN b USING (id) NATURAL JOIN c":                   "a.id b.id c.id",
		"SELECT j.y FROM (b CROSS JOIN c) j":                                 "b.y",
		"SELECT count(*) AS z FROM c ORDER BY z":                             "",
		"SELECT 1 AS z FROM c GROUP BY z":                                    "c.z",
		"SELECT sum(1) OVER w FROM b WINDOW w AS (ORDER BY y)":               "b.y",
		"WITH a AS (SELECT z AS x FROM c) SELECT x FROM a":                   "c.z",
		"SELECT y FROM b UNION SELECT public.c.z FROM c":                     "b.y c.z",
		"COPY b (y) TO STDOUT; COPY c TO STDOUT":                             "b.y c.id c.z",
		"EXPLAIN SELECT id FROM v":                                           "v.id",
	} {
		verdict := Classify(sql, shopSession, nil, catalog)
		if got := strings.ReplaceAll(fmt.Sprint(verdict.Columns), "public.", ""); verdict.Refusal != nil || got != "["+want+"]" {
			t.Errorf("%s: got %s, %v, want %s", sql, got, verdict.Refusal, want)
		}
	}
	v := Classify("SELECT a.* FROM a, b, v", shopSession, hiding(t, map[string]string{"b": "y > 0"}), catalog)
	if got := fmt.Sprint(v.Columns, v.Masked, v.Filtered, v.Behind); got != "[public.a.id public.a.tmail public.a.x] [public.a.tmail] [public.b] [public.a]" {
		t.Errorf("got %s, %v", got, v.Refusal)
	}
}

func TestOnlySafeConditionsAreCopiedInsideTheFence(t *testing.T) {
	catalog, policy := shopCatalog(), hiding(t, map[string]string{"a": "true", "b": "true"})
	for sql, want := range map[string]string{
		"SELECT 1 FROM a WHERE 7 < id AND x IN (1, $1) AND x + 1 = 2":                  ` AND "id" > 7 AND "x" IN (1, $1)`,
		"SELECT 1 FROM a WHERE id = $1::bigint AND x = ANY ($2) AND x = 1::oid":        ` AND "id" = CAST($1 AS pg_catalog.int8) AND "x" = ANY ($2)`,
		"SELECT 1 FROM a WHERE tmail = 'x' AND (id = 1 OR x = 1)":                      "",
		"SELECT $1 FROM a WHERE id = $1":                                               "",
		"SELECT 1 FROM a JOIN b ON a_id = a.id WHERE a.id = 7":                         ` AND "id" = 7| AND "a_id" = 7`,
		"SELECT 1 FROM a LEFT JOIN b ON a_id = a.id AND x = 1 AND a_id = 2":            `| AND "a_id" = 2`,
		"SELECT 1 FROM a FULL JOIN b USING (id) WHERE a.id = 1":                        "|",
		"SELECT (SELECT 1 FROM b WHERE a_id = a.id AND x = 1) FROM a WHERE id IN (12)": ` AND "a_id" IN (12)| AND "id" IN (12)`,
	} {
		verdict := Classify(sql, shopSession, policy, catalog)
		if verdict.Refusal != nil {
			t.Fatalf("%s: %v", sql, verdict.Refusal)
		}
		var copies []string
		for _, after := range strings.Split(verdict.Statements[0].Text(sql), "WHERE (true)")[1:] {
			inside, _, _ := strings.Cut(after, " OFFSET 0")
			copies = append(copies, inside)
		}
		if got := strings.Join(copies, "|"); got != want {
			t.Errorf("%s:\n got %s\nwant %s", sql, got, want)
		}
	}
}

func TestStatementOnOpenTablesIsSentAsItIs(t *testing.T) {
	const sql = "WITH a AS (TABLE c) SELECT * FROM a, v"
	if verdict := Classify(sql, shopSession, hiding(t, nil), shopCatalog()); verdict.Refusal != nil || verdict.Statements[0].Edits != nil {
		t.Errorf("got %+v, %v", verdict.Statements, verdict.Refusal)
	}
}

func TestSecondLookRefusesAReferenceThatWasMissed(t *testing.T) {
	catalog, policy := shopCatalog(), hiding(t, nil)
	for _, sql := range []string{
		"TABLE a", "COPY a TO STDOUT", "SELECT 'é', (SELECT 1 FROM public.a) FROM a x, ONLY a y",
		"WITH a AS (TABLE a), b AS (TABLE public.a) TABLE a", "SELECT 1 FROM (WITH a AS (SELECT) TABLE a) s, a",
	} {
		whole := Classify(sql, shopSession, policy, catalog).Statements[0]
		tree, _, _ := syntax.Parse(sql, catalog.Version)
		for missed := -1; missed < len(whole.Edits); missed++ {
			statement := whole
			if missed >= 0 {
				statement.Edits = slices.Delete(slices.Clone(whole.Edits), missed, missed+1)
			}
			j := judge{source: source{sent: sql, text: sql}, policy: policy, catalog: catalog}
			j.setPath("public")
			if j.lookAgain(&statement, tree); (j.refusal != nil) != (missed >= 0) || len(whole.Edits) == 0 {
				t.Errorf("%s without edit %d of %d: %v", sql, missed, len(whole.Edits), j.refusal)
			}
		}
	}
}

func TestFilterThatCannotBeAppliedClosesItsTable(t *testing.T) {
	catalog := shopCatalog()
	for filter, want := range map[string]string{
		"y =":                      "syntax error",
		"true) OR (true":           "closes a parenthesis",
		"true; SELECT 1":           "syntax error",
		"true /*":                  "unterminated",
		"nope = 1":                 "there is no column nope",
		"k.y = 1":                  "there is no column k.y",
		"y IN (TABLE nowhere)":     "there is no table nowhere",
		"y = $1":                   "has a parameter",
		"nextval('s') > 0":         "nextval is not allowed",
		"nope(y)":                  "nope is not known",
		"y = token(y)":             "token takes one key",
		"y::text ~ token('k')":     "regular expression",
		"y IN (TABLE c FOR SHARE)": "would lock rows",
		"EXISTS (SELECT FROM unnest('{}') WHERE w = 1)": "cannot tell where its column w",
	} {
		policy := hiding(t, map[string]string{"b": filter})
		policy.Token = map[string]string{"k": "1"}
		refusal := Classify("SELECT (SELECT 1 FROM b) FROM (SELECT 1 AS nope, 1 AS y, 1 AS w) k", shopSession, policy, catalog).Refusal
		if refusal == nil || refusal.Rule != classify.RuleTable || !strings.Contains(refusal.Reason, "line 7") || !strings.Contains(refusal.Reason, want) {
			t.Errorf("%s: got %v, want %q", filter, refusal, want)
		}
	}
}

func TestOfflineADeniedColumnIsKnownByItsPattern(t *testing.T) {
	for sql, want := range map[string]classify.Rule{"SELECT tsecret FROM a": classify.RuleColumn, "SELECT a.tsecret FROM a, b": classify.RuleColumn, "SELECT tmail FROM a": allowed} {
		if verdict := Classify(sql, Session{}, hiding(t, nil), nil); ruleOf(verdict) != want {
			t.Errorf("%s: %v", sql, verdict.Refusal)
		}
	}
}

// FuzzProtect holds the edits to their form. The second look runs on every text, so it is the oracle for the rest.
func FuzzProtect(f *testing.F) {
	for _, sql := range []string{
		"TABLE ONLY (a)", "COPY a (id) TO STDOUT", "SELECT public.a.id FROM a * JOIN b USING (id) WHERE a.id IN (1, -2) GROUP BY 1",
		"EXPLAIN ANALYZE WITH w AS (TABLE a) SELECT 'é' FROM w, (a x NATURAL JOIN c) j(p)", "SELECT *; DECLARE c CURSOR FOR SELECT b.* FROM b WHERE $1 = y",
	} {
		f.Add(sql, "y = token('k') AND id IN (SELECT z FROM c)", "UTF8")
		f.Add(sql, `"b".y::text LIKE 'é' || token('k')`, "LATIN1")
	}
	catalog := shopCatalog()
	f.Fuzz(func(t *testing.T, sql, filter, encoding string) {
		policy, session := hiding(t, map[string]string{"b": filter}), shopSession
		policy.Token, session.Encoding = map[string]string{"k": "1"}, encoding
		verdict := Classify(sql, session, policy, catalog)
		if verdict.Refusal != nil && strings.Contains(verdict.Refusal.Reason, "could not apply that") {
			t.Fatalf("the first pass missed a reference: %v", verdict.Refusal)
		}
		for _, statement := range verdict.Statements {
			at := statement.Start
			for _, edit := range statement.Edits {
				if edit.Start < at || edit.End < edit.Start || edit.End > statement.End {
					t.Fatalf("the edits are out of order: %+v", statement)
				}
				at = edit.End
			}
		}
	})
}
