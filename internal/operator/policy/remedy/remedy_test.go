package remedy_test

import (
	"strings"
	"testing"

	"github.com/selectgate/selectgate/internal/config"
	"github.com/selectgate/selectgate/internal/operator/policy/remedy"
	"github.com/selectgate/selectgate/internal/testing/dbtest"
	"github.com/selectgate/selectgate/internal/testing/testdb"
	"github.com/selectgate/selectgate/internal/testing/testgate"
)

func TestMain(m *testing.M) { dbtest.Main(m) }

// Remedies are read from the words of refusals, so each is tried on the real ones.
func TestTheLinesLiftTheRefusal(t *testing.T) {
	const (
		none  = "there is no remedy"
		wider = "Narrow that entry"
	)
	for engine, own := range map[testdb.Engine]struct{ sleep, setting, guard, hostile string }{
		testdb.Postgres15: {"SELECT pg_sleep(0.01)", "SET app.locale = 'x'", "SET role = postgres", `SELECT 1 FROM "*"`},
		testdb.MariaDB:    {"SELECT SLEEP(0.01)", "SET timestamp = 5", "SET completion_type = 1", "SELECT 1 FROM `*`"},
	} {
		t.Run(string(engine), func(t *testing.T) {
			t.Parallel()
			setup := testgate.Setup{Server: dbtest.On(t, engine)}
			g := testgate.Start(t, setup)
			for _, c := range []struct{ policy, limits, sql, note string }{
				{policy: "tables: {allow: [orders]}", sql: "SELECT 1 FROM customers"},
				{policy: "tables: {allow: [orders], deny: [customers, secrets]}", sql: "SELECT 2 FROM customers"},
				{policy: "columns: {deny: [customers.email, customers.name]}", sql: "SELECT email FROM customers"},
				{sql: own.sleep},
				{sql: own.setting},
				{limits: "max_rows: 2", sql: "SELECT id FROM orders LIMIT 3"},
				{limits: "max_bytes: 1KiB", sql: "SELECT repeat('x', 1500)"},
				{limits: "max_statement_bytes: 1KiB", sql: "SELECT 'long'" + strings.Repeat(" ", 1500)},
				{policy: "tables: {deny: ['sec*']}", sql: "SELECT 1 FROM secrets", note: wider},
				{policy: "tables: {allow: [orders]}", sql: own.hostile, note: none},
				{sql: own.guard, note: none},
				{sql: "DELETE FROM orders", note: none},
			} {
				setup.Policy, setup.Limits = c.policy, c.limits
				g.Reconfigure(t, setup)
				db := g.Open(t)
				if _, err := db.ExecContext(t.Context(), c.sql); testgate.Rule(err) == "" {
					t.Fatalf("%s: %v", c.sql, err)
				}
				cfg, err := config.Load(g.ConfigPath)
				if err != nil {
					t.Fatal(err)
				}
				call := g.Call(t, strings.TrimSpace(c.sql))
				found := remedy.For(cfg, &call)
				if found == nil {
					found = &remedy.Remedy{Note: none}
				}
				if (found.Lines == "") != (c.note != "") || !strings.Contains(found.Note, c.note) {
					t.Errorf("%s, refused as %q: %+v", c.sql, call.Error, found)
				} else if found.Lines != "" {
					g.Reconfigure(t, with(setup, found.Lines))
					if _, err := db.ExecContext(t.Context(), c.sql); err != nil {
						t.Errorf("%s, under\n%s%v", c.sql, found.Lines, err)
					}
				}
				_ = db.Close()
			}
		})
	}
}

// with puts the lines in place of the agent's one section.
func with(setup testgate.Setup, lines string) testgate.Setup {
	section := strings.ReplaceAll(strings.TrimPrefix(lines, "agents:\n  agent:\n    "), "\n    ", "\n")
	if limit, ok := strings.CutPrefix(section, "limits:"); ok {
		setup.Limits = strings.TrimSpace(limit)
	} else {
		setup.Policy = section
	}
	return setup
}
