package policy_test

import (
	"strings"
	"testing"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/testing/testdb"
	"github.com/selectgate/selectgate/internal/testing/testgate"
)

func TestLearnAndReplayWithNamedQueries(t *testing.T) {
	eachDialect(t, func(t *testing.T, server *testdb.Server) {
		schema := create(t, server, "called", store...)
		const written = "queries: [buyer, stock]\nfree_sql: false\ncolumns: {mask: {customers.email: email}}\nrows: {customers: id > 0}"
		setup := testgate.Setup{Server: server, Database: "called", Policy: written, Tail: namedQueries(server, 9)}
		g := testgate.Start(t, setup)
		call, db := "CALL buyer($1)", g.Open(t)
		if isMySQL(server) {
			call = "CALL buyer(?)"
		}
		_, err := db.ExecContext(t.Context(), call, 2)
		check(t, err)
		if _, err := db.ExecContext(t.Context(), call, 10); testgate.Rule(err) != classify.RuleArgument {
			t.Fatal(err)
		}
		sendOn(t, g, db)

		learned := learn(t, g)
		wantEntries(t, learned, schema, map[string]string{"tables.allow": "S.customers,S.items", "columns.deny": "S.customers.phone,S.customers.password_hash"})
		for _, line := range []string{"free_sql: false", "- stock  # never called", ".items  # only for the query stock"} {
			if !strings.Contains(learned.YAML(), line) {
				t.Errorf("%q is not in:\n%s", line, learned.YAML())
			}
		}
		wantNoChange(t, replay(t, g, learned.YAML()))
		for _, c := range []struct{ old, new, want string }{
			{"max: 9", "max: 1", "1 refused argument"},
			{"max: 9", "max: 10", "1 allowed argument"},
			{"WHERE id =", "WHERE id >", "1 altered "},
			{"id > 0", "id > 1", "1 altered "},
			{"email: email", "email: redact", "1 altered "},
		} {
			if replayed := replay(t, g, strings.Replace(setup.Config(), c.old, c.new, 1)); summary(replayed) != c.want {
				t.Errorf("%+v, got\n%s", c, printed(t, replayed))
			}
		}

		// With its argument redacted, a call can still be told from the name of its query.
		setup.Tail += "\naudit: {literals: redact}"
		g = testgate.Start(t, setup)
		check(t, send(t, g, "CALL buyer(1)")[0])
		wantEntries(t, learn(t, g), schema, map[string]string{"tables.allow": "S.customers,S.items"})
		if replayed := replay(t, g, strings.Replace(setup.Config(), "[buyer, stock]", "[stock]", 1)); summary(replayed) != "1 refused statement" {
			t.Errorf("without the query:\n%s", printed(t, replayed))
		}
	})
}
