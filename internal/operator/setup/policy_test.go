package setup_test

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/selectgate/selectgate/internal/operator/policy"
	"github.com/selectgate/selectgate/internal/testing/dbtest"
	"github.com/selectgate/selectgate/internal/testing/testdb"
)

func wantText(t *testing.T, got string, patterns ...string) {
	t.Helper()
	for _, pattern := range patterns {
		if !regexp.MustCompile("(?m)" + pattern).MatchString(got) {
			t.Errorf("want %s in:\n%s", pattern, got)
		}
	}
}

func TestAPolicyIsShownExplainedAndRemoved(t *testing.T) {
	t.Run("postgres", func(t *testing.T) {
		engine := testdb.Postgres15
		u, database, address := newUser(t), dbtest.On(t, engine), freeAddress(t)
		check(t, database.CreateDatabase(t.Context(), "shown"))
		dbtest.Exec(t, database, "shown", "CREATE TABLE people (id int, email varchar(40), salary int)", "INSERT INTO people VALUES (1, 'a@b', 2)",
			"CREATE TABLE vault (pin int)", "CREATE TABLE other (a int)", "CREATE VIEW pins AS SELECT pin FROM vault", "CREATE VIEW pay AS SELECT salary FROM people")
		rest := fmt.Sprintf("state_dir: state\nlisten: {%s: %q}\ndatabases: {shown: {dsn: %q}}\nagents:\n", engine.Dialect(), address, database.DSN("shown"))
		u.write("c.yaml", rest+`  wren:
    password: secret
    databases: [shown]
    tables:
      allow: ["p*", vault]
      deny:
        - vault
    columns:
      deny: [people.salary]
      mask: {people.email: redact}
    rows:
      people: id = token('id')
`)
		u.env = append(u.env, "SELECTGATE_CONFIG=c.yaml")
		out, _ := u.run(0, "", "policy", "show", "--agent", "wren")
		wantText(t, out,
			`^closed   \w+\.other  not in tables.allow \(line 9\)$`, `^closed   \w+\.vault  tables.deny "vault" \(line 11\)$`,
			`^closed   \w+\.pins  .*\n +\w+\.pins exposes`, `^closed   \w+\.pay  `,
			`^filtered \w+\.people  tables.allow "p\*" \(line 9\)  rows "people" is id = token\('id'\) \(line 16\)
 +masked email  columns.mask "people.email" is redact \(line 14\)
 +denied salary  columns.deny "people.salary" \(line 13\)
 +open   id$`)
		out, _ = u.run(0, "", "policy", "show", "--agent", "wren", "--json")
		var tables []policy.TableAccess
		check(t, json.Unmarshal([]byte(out), &tables))
		if len(tables) < 5 || tables[2].Columns[2].Reasons[0].Line != 13 {
			t.Errorf("got %s", out)
		}

		_, why := u.run(1, "", "check", "--live", "--agent", "wren", "SELECT 1")
		wantText(t, why, "not running")
		gateway := u.start("serve")
		url := fmt.Sprintf("%s://wren:secret@%s/shown", engine.Dialect(), address)
		dbtest.Eventually(t, "the gateway to answer", func() bool { _, err := count(t, url, "SELECT 1"); return err == nil })
		serverLog := dbtest.WatchLog(t, database)
		live := func(status int, args ...string) string {
			t.Helper()
			out, why := u.run(status, "", append([]string{"check", "--live", "--agent", "wren"}, args...)...)
			return out + why
		}
		wantText(t, live(1, "SELECT * FROM pins"), `^refused: table: `, `^  \w+\.pins reads \w+\.vault: tables.deny "vault" \(line 11\)$`)
		wantText(t, live(1, "SELECT * FROM pay"), `^  \w+\.pay reads \w+\.people\.salary: columns.deny "people.salary" \(line 13\)$`)
		wantText(t, live(1, "SELECT email FROM people"), `^refused: table: .*"id"`)
		wantText(t, live(0, "--set", "id=4711", "SELECT email AS canary FROM people"), `^allowed: reads \w+\.people$`, `^would send: SELECT email AS canary FROM +\(SELECT .*4711`)
		wantText(t, live(1, "--json", "SELECT pin FROM vault"), `"rule": "table"`, `"line": 11`)
		wantText(t, live(1, "SELECT * FROM\u00a0people"), `^refused: parse: character 14 is a no-break space`)
		wantText(t, live(2, "--database", "crm", "SELECT 1"), "none of agent")
		if strings.Contains(serverLog(), "canary") {
			t.Error("a checked text reached the server")
		}

		out, _ = u.run(0, "", "agent", "token", "wren", "--set", "id=1", "--json")
		var token struct{ DSN string }
		check(t, json.Unmarshal([]byte(out), &token))
		if rows, err := count(t, token.DSN, "SELECT count(*) FROM people"); err != nil || rows != 1 {
			t.Errorf("the token got %d, %v", rows, err)
		}
		u.run(0, "", "halt")
		wantText(t, live(1, "SELECT 1"), "^refused: halted: ")
		u.run(0, "", "resume")

		out, _ = u.run(0, "", "agent", "remove", "wren")
		wantText(t, out, `^Removed "wren"`)
		u.run(2, "", "agent", "remove", "wren")
		if got := u.read("c.yaml"); got != rest {
			t.Errorf("the file is now:\n%s", got)
		}
		u.run(0, "", "agent", "add", "wren")
		for _, login := range []string{url, token.DSN} {
			if _, err := count(t, login, "SELECT 1"); err == nil {
				t.Errorf("%s works for the next agent of that name", login)
			}
		}
		gateway.stop()
		out, _ = u.run(0, "", "audit", "export", "--events")
		wantText(t, out, `"agent_remove".*"wren"`)
	})
}
