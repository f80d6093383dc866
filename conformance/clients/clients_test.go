package clients

import (
	"strings"
	"testing"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/testing/dbtest"
	"github.com/selectgate/selectgate/internal/testing/testdb"
	"github.com/selectgate/selectgate/internal/testing/testgate"
)

func TestClientsSeeWhatTheySeeDirectly(t *testing.T) {
	clients := []struct {
		name    string
		dialect classify.Dialect
		program program
	}{
		{"psql", classify.Postgres, shell("psql", "psql")},
		{"psycopg", classify.Postgres, python("with_psycopg.py")},
		{"psycopg2", classify.Postgres, python("with_psycopg2.py")},
		{"asyncpg", classify.Postgres, python("with_asyncpg.py")},
		{"Django", classify.Postgres, python("with_django.py")},
		{"psqlODBC", classify.Postgres, odbc("with_odbc.py")},
		{"node-pg", classify.Postgres, node("with-pg.js")},
		{"mysql", classify.MySQL, shell("mysql", "mysql")},
		{"PyMySQL", classify.MySQL, python("with_mysql.py", "pymysql")},
		{"mysqlclient", classify.MySQL, python("with_mysql.py", "mysqlclient")},
		{"mysql-connector-python", classify.MySQL, python("with_mysql.py", "connector")},
		{"mysql2", classify.MySQL, node("with-mysql2.js")},
		{"JDBC", dbtest.All, java("WithJdbc")},
		{"SQLAlchemy", dbtest.All, python("with_sqlalchemy.py")},
		{"Chat2DB", dbtest.All, java("LikeChat2db")},
		{"DB-GPT", dbtest.All, python("like_dbgpt.py")},
	}
	dbtest.Each(t, dbtest.All, func(t *testing.T, server *testdb.Server) {
		loadSchema(t, server)
		for _, client := range clients {
			if client.dialect != dbtest.All && client.dialect != server.Engine.Dialect() {
				continue
			}
			t.Run(client.name, func(t *testing.T) {
				t.Parallel()
				command := client.program(t, server)
				compare(t, testgate.Start(t, setup(server, "")), command, nil, "write", "rows")
			})
		}
	})
}

// Wren AI never reconnects, and on PostgreSQL never ends its transaction.
func TestWrenKeepsItsOneConnectionAndBlocksNoMigration(t *testing.T) {
	dbtest.Each(t, dbtest.All, func(t *testing.T, server *testdb.Server) {
		command := python("like_wren.py")(t, server)
		loadSchema(t, server)
		patient := setup(server, "idle_in_transaction_timeout: 1h")
		g := testgate.Start(t, patient)
		postgres := g.Dialect == classify.Postgres

		alter := func(seconds string) error {
			limit := "SET lock_wait_timeout = CEIL(" + seconds + ")"
			if postgres {
				limit = "SET lock_timeout = '" + seconds + "s'"
			}
			return server.Exec(t.Context(), database, limit, "ALTER TABLE customers ADD COLUMN note text")
		}
		compare(t, g, command, map[string]func(){
			"shorten the timeout": func() { g.Reconfigure(t, setup(server, "statement_timeout: 500ms")) },
			"restore the limits":  func() { g.Reconfigure(t, patient) },
			"shorten the idle limit": func() {
				// Unless the session is in the way now, the migration below proves nothing.
				if postgres {
					if err := alter("0.05"); err == nil || !strings.Contains(err.Error(), "lock timeout") {
						t.Errorf("before the idle limit, ALTER TABLE gave %v; want a lock timeout", err)
					}
				}
				g.Reconfigure(t, setup(server, "idle_in_transaction_timeout: 200ms"))
			},
			"migrate": func() {
				if err := alter("20"); err != nil {
					t.Errorf("the idle session blocked ALTER TABLE: %v", err)
				}
			},
			"undo the migration": func() {
				dbtest.Exec(t, server, database, "ALTER TABLE customers DROP COLUMN note")
				g.Reconfigure(t, patient)
			},
		}, "write", "table", "rows", "timeout")
	})
}
