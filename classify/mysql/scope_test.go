package mysql

import (
	"strings"
	"testing"

	"github.com/selectgate/selectgate/classify"
)

func sampleCatalog(foldNames bool) *Catalog {
	table := func(schema, name, engine string) Relation {
		return Relation{Table: classify.Table{Schema: schema, Name: name}, Engine: engine}
	}
	view := func(name, definition string) Relation {
		return Relation{Table: classify.Table{Schema: "shop", Name: name}, View: true, Definition: definition}
	}
	return NewCatalog(Contents{
		Database: "shop", FoldNames: foldNames,
		Relations: []Relation{
			table("shop", "orders", "InnoDB"), table("shop", "secrets", "InnoDB"), table("shop", "merged", "MRG_MyISAM"), table("crm", "leads", "InnoDB"),
			view("of_orders", "select * from shop.orders"), view("of_secrets", "select * from shop.secrets"), view("of_view", "select * from shop.of_secrets"),
			view("unreadable", ""), view("calls", "select `shop`.`net`(1)"), view("of_users", "select * from mysql.user"),
			view("of_unseen", "select * from shop.unseen"), view("loop", "select * from shop.loop"),
		},
		Functions: []classify.Table{{Schema: "shop", Name: "lower"}, {Schema: "shop", Name: "NVL"}, {Schema: "shop", Name: "médian"}, {Name: "is_uuid"}, {Schema: "crm", Name: "md5"}},
	})
}

func TestTableScope(t *testing.T) {
	for _, test := range []struct {
		name, allow, deny string
		fold              bool
		allowed, refused  string
	}{
		{name: "no scope", allowed: "orders of_view unreadable calls merged loop missing information_schema.tables", refused: "crm.leads of_users Shop.orders"},
		{name: "deny", deny: "shop.secrets", allowed: "orders of_orders", refused: "secrets `shop`.`secrets` of_secrets of_view unreadable calls merged of_unseen"},
		{name: "view named exactly", allow: "shop.* of_secrets unreadable", deny: "secrets", allowed: "of_secrets of_view unreadable", refused: "secrets"},
		{name: "allow", allow: "shop.orders", allowed: "orders information_schema.columns", refused: "secrets of_orders missing"},
		{name: "other database named", allow: "crm.* mysql.user mysql.*", allowed: "crm.leads mysql.user", refused: "orders mysql.db"},
		{name: "no database named", allow: "* *.* leads user processlist", allowed: "orders", refused: "crm.leads mysql.user information_schema.processlist"},
		{name: "catalog denied", deny: "information_schema.views", allowed: "information_schema.tables", refused: "INFORMATION_SCHEMA.VIEWS"},
		{name: "folded names", deny: "`shop`.`secrets`", fold: true, allowed: "SHOP.Orders", refused: "SECRETS Shop.OF_VIEW ſecrets MYSQL.user"},
	} {
		policy, catalog := scoped(t, test.allow, test.deny), sampleCatalog(test.fold)
		for want, tables := range map[classify.Rule]string{"": test.allowed, classify.RuleTable: test.refused} {
			for table := range strings.FieldsSeq(tables) {
				for _, route := range []string{"SELECT * FROM %s", "TABLE %s", "EXPLAIN SELECT 1 FROM (%s)", "DESC %s", "SHOW CREATE TABLE %s", "SHOW KEYS FROM %s"} {
					text := strings.Replace(route, "%s", table, 1)
					if got := ruleOf(text, shop, policy, catalog); got != want {
						t.Errorf("%s: %s: rule %q, want %q", test.name, text, got, want)
					}
				}
			}
		}
	}
}

func TestUseMovesTheStatementsThatFollow(t *testing.T) {
	policy, catalog := scoped(t, "shop.* crm.*", "crm.leads"), sampleCatalog(false)
	for text, want := range map[string]classify.Rule{
		"TABLE leads": "", "USE crm; TABLE leads": classify.RuleTable, "SELECT MD5(1)": "", "USE crm; SELECT MD5(1)": classify.RuleFunction, "USE hr": classify.RuleDatabase,
	} {
		if got := ruleOf(text, shop, policy, catalog); got != want {
			t.Errorf("%s: rule %q, want %q", text, got, want)
		}
	}
}

func TestCTENamedLikeADeniedTable(t *testing.T) {
	for text, want := range map[string]classify.Rule{
		"WITH secrets AS (SELECT 1) SELECT * FROM secrets":                                   "",
		"WITH secrets AS (SELECT 1), b AS (TABLE secrets) SELECT (TABLE secrets) FROM b":     "",
		"WITH RECURSIVE secrets AS (SELECT 1 UNION TABLE secrets) TABLE secrets":             "",
		"WITH secrets AS (TABLE secrets) TABLE secrets":                                      classify.RuleTable,
		"WITH secrets AS (SELECT 1) TABLE shop.secrets":                                      classify.RuleTable,
		"WITH SECRETS AS (SELECT 1) TABLE secrets":                                           classify.RuleTable,
		"WITH RECURSIVE a AS (TABLE secrets), secrets AS (SELECT 1) TABLE a":                 classify.RuleTable,
		"SELECT * FROM (WITH secrets AS (SELECT 1) TABLE secrets) d, secrets":                classify.RuleTable,
		"WITH secrets AS (SELECT 1) SELECT 1 UNION (WITH other AS (SELECT 1) TABLE secrets)": classify.RuleTable,
	} {
		if got := ruleOf(text, shop, scoped(t, "", "secrets"), sampleCatalog(false)); got != want {
			t.Errorf("%s: rule %q, want %q", text, got, want)
		}
	}
}

func TestRefusalSuggestsReadableTables(t *testing.T) {
	refusal := Classify("TABLE of_view", shop, scoped(t, "", "secrets"), sampleCatalog(false)).Refusal
	_, advice, _ := strings.Cut(refusal.Reason, ";")
	if !strings.Contains(advice, "shop.of_orders") || strings.Contains(advice, "secrets") {
		t.Errorf("reason: %s", refusal.Reason)
	}
}

func TestStoredFunctionsNeedThePolicy(t *testing.T) {
	for _, test := range []struct{ allow, allowed, refused string }{
		{"", "LOWER(1) NVL2(1,1,1)", "shop.lower(1) `lower`(1) nvl(1,1) MEDIAN(1) IS_UUID(1) net(1) (TABLE`calls`)"},
		{"net nvl sleep", "net(1) shop.NET(1) `net`(1) nvl(1,1) SLEEP(1) (TABLE`calls`)", "crm.net(1) net(other())"},
		{"crm.net shop.sleep", "crm.net(1) shop.sleep(1)", "net(1) SLEEP(1)"},
	} {
		policy := scoped(t, "", "secrets")
		policy.AllowFunctions = strings.Fields(test.allow)
		for want, calls := range map[bool]string{true: test.allowed, false: test.refused} {
			for call := range strings.FieldsSeq(calls) {
				if rule := ruleOf("SELECT "+call, shop, policy, sampleCatalog(false)); (rule == "") != want {
					t.Errorf("with functions.allow %q, %s: rule %q", test.allow, call, rule)
				}
			}
		}
	}
}
