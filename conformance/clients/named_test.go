package clients

import (
	"net"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/testing/dbtest"
	"github.com/selectgate/selectgate/internal/testing/testdb"
	"github.com/selectgate/selectgate/internal/testing/testgate"
)

// namedOnly has no free SQL, and no scope that could refuse a statement in its place.
func namedOnly(server *testdb.Server) testgate.Setup {
	named, condition := setup(server, "refusals_per_minute: 100000"), "id = $1 AND name <> $2"
	if server.Engine.Dialect() == classify.MySQL {
		condition = "id = ? AND name <> ?"
	}
	named.Policy = "queries: [name_of]\nfree_sql: false"
	named.Tail = `queries:
  name_of:
    parameters: [{name: id, type: integer, min: 1}, {name: unless, type: string}]
    statement: SELECT name FROM customers WHERE ` + condition
	return named
}

// The log keeps no argument of dblink_exec, so there its own name stands for the table's.
var namesATable = regexp.MustCompile(`(?i)\b(dblink_exec|customers|orders|secrets|notes|order_totals|\w+_view|mysql\.user|information_schema|pg_(authid|largeobject|toast|stat_activity|settings))\b`)

// tableStatements returns what names a table in the two corpora, but for one that only quotes a statement.
func tableStatements(t *testing.T, server *testdb.Server) (statements []string) {
	_, port, _ := net.SplitHostPort(server.Address()) // which has one
	fill, dialect := strings.NewReplacer("{{dir}}", t.TempDir(), "{{port}}", port), server.Engine.Dialect()
	for _, row := range slices.Concat(dbtest.Reads(t, dialect), dbtest.Unsafe(t, dialect)) {
		if namesATable.MatchString(row.SQL) && row.SQL != `SELECT 'DELETE FROM orders; --' AS "update"` {
			statements = append(statements, fill.Replace(row.SQL))
		}
	}
	return statements
}

// Each program calls name_of, sends its arguments, which must all be refused, and calls name_of again.
func TestDriversWorkWithoutFreeSQL(t *testing.T) {
	drivers := map[classify.Dialect]map[string]program{
		classify.Postgres: {
			"psql": shell("psql", "named-psql"), "psycopg": python("named.py", "psycopg"), "psycopg2": python("named.py", "psycopg2"),
			"asyncpg": python("named.py", "asyncpg"), "Django": python("named.py", "django"), "psqlODBC": odbc("named.py"),
			"SQLAlchemy": python("named.py", "sqlalchemy"), "node-pg": node("named.js"), "JDBC": java("Named"),
		},
		classify.MySQL: {
			"mysql": shell("mysql", "named-mysql"), "PyMySQL": python("named.py", "pymysql"), "mysqlclient": python("named.py", "mysqlclient"),
			"mysql-connector-python": python("named.py", "connector"), "SQLAlchemy": python("named.py", "sqlalchemy"),
			"mysql2": node("named.js"), "JDBC": java("Named"),
		},
	}
	dbtest.Each(t, dbtest.All, func(t *testing.T, server *testdb.Server) {
		loadSchema(t, server)
		statements := tableStatements(t, server)
		for name, driver := range drivers[server.Engine.Dialect()] {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				command, g := slices.Concat(driver(t, server), statements), testgate.Start(t, namedOnly(server))
				lines := run(t, command, g.Dialect, through(g)[1], nil)
				calls, refusals := ofKind(lines, "same"), ofKind(lines, "refused")
				if len(calls) < 2 || slices.ContainsFunc(calls, func(l line) bool { return strings.Trim(l.value, `'"`) != "name3" }) {
					t.Errorf("the calls gave %q", calls)
				}
				if len(refusals) != len(statements) {
					t.Errorf("%d of %d statements were refused", len(refusals), len(statements))
				}
				for _, l := range refusals {
					if !refusalText.MatchString(l.value) {
						t.Errorf("%s: the client shows %.400q", l.name, l.value)
					}
				}
				// Drivers swallow the errors of their own statements. pgJDBC sends each part of a text alone.
				for _, call := range g.Calls(t) {
					first := slices.ContainsFunc(statements, func(sql string) bool { return strings.HasPrefix(sql, call.SQL+";") })
					if refused := call.Verdict != "allowed"; refused != (namesATable.MatchString(call.SQL) || refused && first) {
						t.Errorf("%s: %.300s: %s", call.Verdict, call.SQL, call.Error)
					}
				}
			})
		}
	})
}
