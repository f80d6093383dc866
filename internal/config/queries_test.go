package config_test

import (
	"strings"
	"testing"

	"github.com/selectgate/selectgate/internal/config"
)

func withQuery(dialect, query, agent string) (*config.Config, error) {
	return config.Parse([]byte(`databases: {shop: {dsn: "`+dialect+`://u:p@127.0.0.1/shop"}, crm: {dsn: "postgres://u:p@127.0.0.1/crm"}}
agents: {a: {databases: [shop, crm], `+agent+`}}
queries:
  `+query), "c.yaml")
}

func TestABadQueryIsRefusedWithItsLine(t *testing.T) {
	one := func(statement, parameters string) string {
		return "q: {database: shop, statement: \"" + statement + "\", parameters: [" + parameters + "]}"
	}
	const id = "{name: id, type: integer}"
	for _, c := range []struct{ dialects, query, want string }{
		{"postgres mysql", one("DELETE FROM orders", ""), "c.yaml:4: queries.q.statement: DELETE would change"},
		{"postgres mysql", one("SELECT * FROM orders FOR UPDATE", ""), "lock"},
		{"postgres mysql", one("SELECT 1; SELECT 2", ""), "c.yaml:4: queries.q.statement: "},
		{"postgres mysql", one("SELEC 1", ""), "syntax error"},
		{"postgres mysql", one("SHOW tables", ""), "c.yaml:4: queries.q.statement: "},
		{"postgres mysql", one("SELECT token(1)", ""), "token takes one key"},
		{"postgres", one("WITH d AS (DELETE FROM orders RETURNING id) SELECT own_function(id) FROM d", ""), "DELETE would change"},
		{"postgres", one("SELECT pg_read_file('x')", ""), "pg_read_file is not allowed"},
		{"postgres", one("SELECT $2", id), "it uses $2, which is not among its parameters"},
		{"postgres", one("SELECT 1", id), "it does not use $1"},
		{"mysql", one("SELECT load_file('x')", ""), "c.yaml:4: queries.q.statement: "},
		{"mysql", one("SELECT ?, ?", id), "one ? for each of its 1 parameters, and has 2"},
		{"mysql", one("SELECT @a", ""), "uses a variable"},
		{"mysql", one("SELECT a, b FROM t ORDER BY a, (?) DESC", id), "would choose a column"},
		{"mysql", one("SELECT a FROM t WHERE a = ?", "{name: id, type: integer, list: true}"), "must stand alone in IN (?)"},
		{"postgres", one("SELECT $1", "{name: id, type: int}"), "needs a type"},
		{"postgres", one("SELECT $1", "{type: string}"), "needs a name"},
		{"postgres", one("SELECT $1, $2", id+", "+id), "two parameters are called id"},
		{"postgres", one("SELECT $1", "{name: id, type: integer, min: 5, max: 4}"), "max: is out of bounds"},
		{"postgres", one("SELECT $1", "{name: id, type: integer, max: 4, default: 5}"), "default: is out of bounds"},
		{"postgres", one("SELECT $1", "{name: id, type: integer, values: [1, x]}"), "is of the wrong type"},
		{"postgres", one("SELECT $1", "{name: id, type: integer, values: []}"), "is empty"},
		{"postgres", one("SELECT $1", "{name: id, type: integer, default: [1, 2]}"), "add list: true"},
		{"postgres", one("SELECT $1", "{name: id, type: string, min: 1}"), "has no min or max"},
		{"postgres", one("SELECT $1", "{name: id, type: date, max_length: 1}"), "only a string"},
		{"postgres", "Describe_Table: {database: shop, statement: SELECT 1}", "built-in MCP tool"},
		{"postgres", "my-query: {database: shop, statement: SELECT 1}", "a query's name is"},
		{"postgres", "q: {statement: SELECT 1}", "has no database"},
		{"postgres", "q: {database: shop}", "has no statement"},
		{"postgres", one("SELECT 1", "") + "\n  Q: {database: shop, statement: SELECT 2}", "only in case"},
	} {
		for dialect := range strings.FieldsSeq(c.dialects) {
			if _, err := withQuery(dialect, c.query, ""); err == nil || !strings.Contains(err.Error(), c.want) {
				t.Errorf("%s, %s:\n got %v\nwant %s", dialect, c.query, err, c.want)
			}
		}
	}
	for agent, want := range map[string]string{"queries: [r]": "not a key under queries", "free_sql: false": "could run nothing"} {
		if _, err := withQuery("postgres", one("SELECT 1", ""), agent); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", agent, err, want)
		}
	}
}

func TestAQueryBelongsToItsDatabaseAndToThePolicysHash(t *testing.T) {
	hashes := map[string]bool{}
	for _, rest := range []string{
		`statement: "SELECT similarity(name, $1) FROM t", parameters: [{name: s, type: string}]`,
		`statement: "SELECT similarity(name, $1) FROM t", parameters: [{name: s, type: string, default: ""}]`,
		`statement: "SELECT similarity(note, $1) FROM t", parameters: [{name: s, type: string, default: ""}]`,
	} {
		c, err := withQuery("postgres", "q: {database: crm, "+rest+"}", "queries: [q], free_sql: false")
		if err != nil {
			t.Fatal(err)
		}
		if a := c.Agents["a"]; len(a.On("crm").Policy.Queries) != 1 || len(a.On("shop").Policy.Queries) != 0 || !a.On("shop").Policy.NoFreeSQL {
			t.Errorf("on shop the policy is %+v", a.On("shop").Policy)
		}
		hashes[c.Hash] = true
	}
	if len(hashes) != 3 {
		t.Errorf("three policies have %d hashes", len(hashes))
	}
}
