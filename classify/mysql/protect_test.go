package mysql

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/selectgate/selectgate/classify"
)

// guarded returns a catalog, and a policy that denies customers.country, masks customers.email and filters orders.
func guarded(tb testing.TB, filter string) (*Catalog, *classify.Policy) {
	tb.Helper()
	table := func(name string, columns ...string) Relation {
		details := &Details{Keys: []Key{{Name: "PRIMARY", Kind: "PRIMARY", Columns: []string{"id"}}}}
		for _, column := range columns {
			name, kind, _ := strings.Cut(column, " ")
			details.Columns = append(details.Columns, Column{Name: name, Type: kind})
		}
		return Relation{Table: classify.Table{Schema: "shop", Name: name}, Engine: "InnoDB", Details: details}
	}
	view := func(name, definition string) Relation {
		relation := table(name, "id int")
		relation.View, relation.Definition = true, definition
		return relation
	}
	column := func(text string) classify.ColumnPattern {
		pattern, err := classify.ParseColumnPattern(text)
		if err != nil {
			tb.Fatal(err)
		}
		return pattern
	}
	catalog := NewCatalog(Contents{Database: "shop", Functions: []classify.Table{{Schema: "shop", Name: "may_see"}}, Relations: []Relation{
		table("customers", "id int", "email varchar(9)", "country text"), table("shops", "id int", "country text"),
		table("orders", "id int", "tenant int", "note text", "seen timestamp"),
		view("ids", "select `shop`.`customers`.`id` AS `id` from `shop`.`customers`"),
		view("hashes", "select `c`.`hash` AS `id` from `shop`.`customers` `c`"),
	}})
	return catalog, &classify.Policy{
		DenyColumns: []classify.DeniedColumn{{Pattern: column("customers.country")}, {Pattern: column("customers.hash")}},
		Masks:       []classify.Mask{{Pattern: column("customers.email"), Kind: classify.MaskNullify}},
		Filters:     []classify.Filter{{Pattern: column("orders.id").Table(), SQL: filter, Line: 12}},
		Token:       map[string]string{"n": "3", "word": "3f9a", "wild": "%_", "quote": "a'\\"},
	}
}

func TestProtectedTablesBecomeDerivedOnes(t *testing.T) {
	catalog, policy := guarded(t, "tenant = 1")
	const orders = "FROM `shop`.`orders` WHERE (tenant = 1)"
	for text, want := range map[string]string{
		"SELECT * FROM shops":                           "SELECT * FROM shops",
		"TABLE customers":                               "SELECT * FROM (SELECT `id`, IF(0, `email`, NULL) AS `email` FROM `shop`.`customers`) `customers`",
		"SELECT shop.customers.ID FROM customers":       "SELECT customers.ID AS `ID` FROM (SELECT `id` FROM `shop`.`customers`) `customers`",
		"SELECT (SELECT count(*) FROM orders)":          "SELECT (SELECT count(*) FROM (SELECT 1 " + orders + fence + ") `orders`) AS `(SELECT count(*) FROM orders)`",
		"SELECT 1 FROM orders o USE KEY (PRIMARY)":      "SELECT 1 FROM (SELECT 1 FROM `shop`.`orders` USE KEY (`PRIMARY`) WHERE (tenant = 1)" + fence + ") o  ",
		"SELECT 1 FROM orders o WHERE 7 < o.id && 1":    "SELECT 1 FROM (SELECT `id` " + orders + " AND 7 < `id`" + fence + ") o WHERE 7 < o.id && 1",
		"SELECT ? FROM orders o WHERE id = ? LIMIT ?":   "SELECT ? FROM (SELECT `id` " + orders + " AND `id` = ?" + fence + ") o WHERE id  IS NOT NULL  LIMIT ?",
		"SELECT 1 FROM orders o WHERE ? AND id = ?":     "SELECT 1 FROM (SELECT `id` " + orders + fence + ") o WHERE ? AND id = ?",
		"SELECT 1 FROM orders o WHERE id = 7 OR 1":      "SELECT 1 FROM (SELECT `id` " + orders + fence + ") o WHERE id = 7 OR 1",
		"SELECT 1 FROM orders o WHERE note = 7":         "SELECT 1 FROM (SELECT `note` " + orders + fence + ") o WHERE note = 7",
		"SELECT 1 FROM orders o WHERE NOT id IN (1, 2)": "SELECT 1 FROM (SELECT `id` " + orders + fence + ") o WHERE NOT id IN (1, 2)",
	} {
		verdict := Classify(text, shop, policy, catalog)
		if verdict.Refusal != nil {
			t.Errorf("%s: %v", text, verdict.Refusal)
		} else if s := verdict.Statements[0]; s.Text(text) != want || s.CostQuery(text) != want {
			t.Errorf("%s:\n got %s\nwant %s\nplan %s", text, s.Text(text), want, s.CostQuery(text))
		}
	}
}

func TestConstantsFollowAJoinOnlyWhereNoAnswerChanges(t *testing.T) {
	catalog, policy := guarded(t, "tenant = 1")
	for from, inside := range map[string]string{
		"shops s JOIN orders o ON o.id = s.id WHERE s.id = 7":                     " AND `id` = 7",
		"orders o, shops s WHERE s.id IN (7, 8) AND s.id = o.tenant":              " AND `tenant` IN (7, 8)",
		"shops s LEFT JOIN orders o ON s.id = o.id AND o.tenant > 2 WHERE 7=s.id": " AND 7= `id` AND `tenant` > 2",
		"orders o JOIN shops s ON o.note = s.country WHERE s.country = 'x'":       " AND `note` = 'x'",

		"shops s JOIN orders o ON o.id = s.id AND LEFT(o.note, 1) OR 1 WHERE s.id = 7":          "",
		"shops s JOIN orders o LEFT JOIN shops x ON o.id = s.id AND o.id = 3 WHERE s.id = 7":    "",
		"shops x RIGHT JOIN shops s NATURAL JOIN orders o ON o.tenant = s.id WHERE s.id = 7":    "",
		"shops s LEFT JOIN orders o ON o.id = s.id LEFT JOIN shops x ON s.id = 7":               "",
		"orders o JOIN shops s ON o.id = s.id + 1 WHERE s.id = 7":                               "",
		"orders o JOIN shops s ON o.id = s.country WHERE s.country = '7x'":                      "",
		"orders o JOIN shops s ON o.note = s.id WHERE s.id = 7":                                 "",
		"orders o JOIN shops s ON o.id = s.id AND o.id = ? WHERE s.id = ?":                      "",
		"orders o JOIN customers c ON o.note = c.email WHERE c.email = 'x'":                     "",
		"orders o JOIN shops s ON 1 BETWEEN 0 AND o.id = s.id WHERE s.id = 7":                   "",
		"shops s JOIN orders o ON o.id = s.id WHERE s.id = 7 OR s.country IS NULL AND s.id = 7": "",
	} {
		text := "SELECT 1 FROM " + from
		if verdict := Classify(text, shop, policy, catalog); verdict.Refusal != nil {
			t.Errorf("%s: %v", from, verdict.Refusal)
		} else if sent := verdict.Statements[0].Text(text); !strings.Contains(sent, "(tenant = 1)"+inside+fence) {
			t.Errorf("%s is sent as %s", from, sent)
		}
	}
}

func TestEveryPlaceOfAnExpressionIsProtected(t *testing.T) {
	catalog, policy := guarded(t, "tenant = 1")
	for _, place := range places {
		text := strings.Replace(place, "%s", "(SELECT note FROM orders)", 1)
		switch verdict := Classify(text, shop, policy, catalog); {
		case verdict.Refusal != nil && !strings.Contains(verdict.Refusal.Reason, "a plan would count"):
			t.Errorf("%s: %v", text, verdict.Refusal)
		case verdict.Refusal == nil && !strings.Contains(text, "/*"):
			s := verdict.Statements[0]
			if !strings.Contains(s.Text(text), fence) || !strings.Contains(s.CostQuery(text), fence) {
				t.Errorf("%s is sent as %s and explained as %s", text, s.Text(text), s.CostQuery(text))
			}
		}
	}
}

func TestSecondLookRefusesAMissedReference(t *testing.T) {
	catalog, policy := guarded(t, "tenant IN (SELECT id FROM customers)")
	const text = "SELECT 1 FROM orders o JOIN customers c WHERE EXISTS (TABLE orders)"
	statement := Classify(text, shop, policy, catalog).Statements[0]
	for _, missed := range statement.References {
		partial := statement
		partial.Edits = slices.DeleteFunc(slices.Clone(statement.Edits), func(e classify.Edit) bool { return e.End == missed.End })
		if j := newJudge(text, shop, policy, catalog); !j.needsSecondLook(&partial) || j.secondLook(&partial) == nil {
			t.Errorf("allowed %s", partial.Text(text))
		}
	}
	if refusal := newJudge(text, shop, policy, catalog).secondLook(&statement); refusal != nil || len(statement.References) != 3 {
		t.Errorf("with all %d references replaced: %v", len(statement.References), refusal)
	}
}

func TestVerdictListsWhatIsRead(t *testing.T) {
	catalog, policy := guarded(t, "tenant = 1")
	for text, want := range map[string]string{
		"SELECT * FROM customers":                                               "[customers.email customers.id] [customers.email] [] []",
		"SELECT count(*) FROM orders WHERE id IN (SELECT id FROM ids)":          "[ids.id orders.id] [] [orders] [customers]",
		"SELECT 1 FROM shops s WHERE EXISTS (SELECT id FROM orders WHERE s.id)": "[orders.id shops.id] [] [orders] []",
		"SELECT (SELECT 等级 FROM shops) FROM (SELECT 1 AS 等级) t":                 "[] [] [] []",
		"SELECT (SELECT s.id FROM orders S) FROM shops s":                       "[orders.id shops.id] [] [orders] []", // the server decides
		"SELECT country FROM customers, shops":                                  "[shops.country] [] [] []",
		"SELECT id AS country FROM customers ORDER BY country":                  "[customers.id] [] [] []",
		"SELECT id FROM customers ORDER BY COUNTRY":                             "column",
		"SELECT 1 FROM shops WHERE (SELECT c.country FROM customers c)":         "column",
		"TABLE hashes": "table", // the login cannot see that column, and the view can
	} {
		verdict := Classify(text, shop, policy, catalog)
		got := strings.ReplaceAll(fmt.Sprint(verdict.Columns, verdict.Masked, verdict.Filtered, verdict.Behind), "shop.", "")
		if verdict.Refusal != nil {
			got = string(verdict.Refusal.Rule)
		}
		if got != want {
			t.Errorf("%s: got %s, want %s", text, got, want)
		}
	}
	if got := fmt.Sprint(Classify("TABLE shops", shop, nil, catalog).Columns); got != "[shop.shops.country shop.shops.id]" {
		t.Errorf("with no policy: %s", got)
	}
}

func TestOperatorsSQLIsPinnedOrClosesItsTable(t *testing.T) {
	const exact = " COLLATE utf8mb4_0900_bin)"
	for filter, want := range map[string]string{
		`note = "é"||id IN (TABLE ids) -- c`:                   "(note =  _utf8mb4 x'c3a9' OR id IN (TABLE `shop`.`ids`))",
		"may_see(id) AND HEX(id) = note":                       "(`shop`.`may_see`(id) AND CONVERT(HEX(id) USING utf8mb4) = note)",
		"tenant IN (1, token('n'))":                            "(tenant IN (1, (3)))",
		"token('quote') = lower(note)":                         "((_utf8mb4 x'61275c'" + exact + " = lower(note))",
		"id % 10 = token('n')":                                 "(id % 10 = (_utf8mb4'3'" + exact + ")",
		"FIND_IN_SET(note, token('word'))":                     "(FIND_IN_SET(note, (_utf8mb4'3f9a'" + exact + "))",
		"note LIKE CONCAT(token('wild'), '%')":                 "CONCAT((_utf8mb4 x'5c255c5f'",
		"note REGEXP token('quote')":                           "x'61275c5c'",
		"note LIKE token('wild') ESCAPE '!'":                   "cannot match",
		"(note LIKE 'a') = token('n') OR note = token('wild')": "_utf8mb4'%_'",
		"tenant = token('word')":                               "its value is not exactly one",
		"id % 10 = token('word')":                              "its value is not exactly one",
		"tenant = COALESCE(token('word'), 0)":                  "its value is not exactly one",
		"seen > token('word')":                                 "cannot compare",
		"tenant = token('other')":                              `carries "other"`,
		"tenant = ":                                            "line 12 of the configuration cannot be applied: it does not parse",
		"1) OR (1":                                             "line 12",
		"note IN (1, 2)":                                       "compares text with a number",
		"id = note":                                            "compares text with a number",
		"1, 2":                                                 "not one expression",
		"tenent = 1":                                           "names no real column: tenent",
		"id IN (SELECT id FROM gone)":                          "does not exist",
		"id IN (SELECT 1 FROM ids FOR UPDATE)":                 "locking read",
		"GET_LOCK('k', 0)":                                     "neither a built-in",
		"tenant = @t":                                          "uses a variable",
		"note = DATABASE()":                                    "depends on the session",
	} {
		catalog, policy := guarded(t, filter)
		const text = "TABLE orders"
		verdict := Classify(text, shop, policy, catalog)
		got := fmt.Sprint(verdict.Refusal)
		if verdict.Refusal == nil {
			got = verdict.Statements[0].Text(text)
		}
		if !strings.Contains(got, want) {
			t.Errorf("%s:\n got %s\nwant %s", filter, got, want)
		}
	}
}

func TestSettingThatCouldChangeAFilterClosesItsTable(t *testing.T) {
	for _, test := range []struct {
		filter, text string
		session      Session
		want         classify.Rule
	}{
		{"seen > '2024-01-01'", "TABLE orders", Session{Changed: "time_zone"}, classify.RuleSetting},
		{"seen > '2024-01-01'", "SET time_zone = '+09:00'; TABLE orders", shop, classify.RuleSetting},
		{"seen > '2024-01-01'", "SET STATEMENT time_zone = '+09:00' FOR TABLE orders", shop, classify.RuleSetting},
		{"seen > '2024-01-01'", "SELECT /*+ SET_VAR(time_zone = '+09:00') */ id FROM orders", shop, classify.RuleSetting},
		{"seen > '2024-01-01'", "TABLE customers", Session{Changed: "time_zone"}, ""},
		{"seen IS NULL OR UNIX_TIMESTAMP(seen) > UNIX_TIMESTAMP() - 9", "TABLE orders", Session{Changed: "time_zone"}, ""},
		{"NOT tenant <> 3", "TABLE orders", Session{SQLMode: "HIGH_NOT_PRECEDENCE"}, classify.RuleSetting},
		{"tenant NOT IN (3)", "TABLE orders", Session{SQLMode: "HIGH_NOT_PRECEDENCE,ANSI_QUOTES"}, ""},
		{"id / 3 > 1", "TABLE orders", Session{Changed: "div_precision_increment"}, classify.RuleSetting},
		{"tenant = 3", "TABLE orders", Session{Changed: "div_precision_increment time_zone optimizer_switch"}, ""},
		{"tenant = 3", "TABLE orders", Session{Changed: "timestamp"}, classify.RuleSetting},
		{"tenant = 3", "TABLE orders", Session{Changed: "max_join_size"}, classify.RuleSetting},
	} {
		catalog, policy := guarded(t, test.filter)
		if got := ruleOf(test.text, test.session, policy, catalog); got != test.want {
			t.Errorf("%s under %s in %+v: rule %q, want %q", test.text, test.filter, test.session, got, test.want)
		}
	}
}
