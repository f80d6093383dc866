package conformance_test

import (
	"database/sql"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/testing/dbtest"
	"github.com/selectgate/selectgate/internal/testing/testdb"
	"github.com/selectgate/selectgate/internal/testing/testgate"
)

// said returns a query's one value, or the rule that refuses it.
func said(t *testing.T, conn *sql.Conn, query string) (value string) {
	if err := conn.QueryRowContext(t.Context(), query).Scan(&value); err != nil {
		return "refused: " + string(testgate.Rule(err))
	}
	return value
}

func TestAStatementIsJudgedByTheHostThatRunsIt(t *testing.T) {
	t.Parallel()
	eachDialect(t, func(t *testing.T, second *testdb.Server) {
		first := dbtest.Start(t, second.Engine, testdb.Options{})
		login := "CREATE ROLE drifted LOGIN PASSWORD 'drifted' IN ROLE pg_read_all_data"
		if second.Engine.Dialect() == classify.MySQL {
			login = "CREATE USER drifted IDENTIFIED BY 'drifted'; GRANT SELECT, SHOW VIEW ON drifted.* TO drifted"
		}
		for server, script := range map[*testdb.Server]string{
			first:  "CREATE TABLE host AS SELECT 'first' AS name; CREATE VIEW report AS SELECT v FROM secrets",
			second: "CREATE TABLE host AS SELECT 'second' AS name; CREATE VIEW report AS SELECT name AS v FROM host",
		} {
			if err := server.CreateDatabase(t.Context(), "drifted"); err != nil {
				t.Fatal(err)
			}
			dbtest.Exec(t, server, "drifted", "DROP USER IF EXISTS drifted", login, "CREATE TABLE secrets AS SELECT 'SECRET' AS v", script, "CREATE VIEW later AS SELECT v FROM report")
		}
		var firstUp, secondUp atomic.Bool
		secondUp.Store(true)
		door := func(server *testdb.Server, up *atomic.Bool) string {
			address, _ := startRelay(t, server.Address(), func(to net.Conn, piece []byte, ended <-chan struct{}) error {
				if !up.Load() {
					return errors.New("down")
				}
				return pass(to, piece, ended)
			}, pass)
			return address
		}
		hosts := door(first, &firstUp) + "," + door(second, &secondUp)
		g := testgate.Start(t, testgate.Setup{
			Server: second, Database: "drifted", Policy: "tables: {deny: [secrets]}",
			DSN: fmt.Sprintf("%s://drifted:drifted@%s/drifted", second.Engine.Dialect(), hosts),
		})
		stays, moves, drifts := g.Conn(t), g.Conn(t), g.Conn(t)
		want := func(conn *sql.Conn, query, want string) {
			t.Helper()
			if got := said(t, conn, query); got != want {
				t.Errorf("%s: got %q, want %q", query, got, want)
			}
		}
		want(stays, "SELECT v FROM report", "second")

		firstUp.Store(true) // and the next links go there
		want(moves, "SELECT name FROM host", "first")
		want(moves, "SELECT v FROM report", "refused: table")
		want(drifts, "SELECT v FROM report", "refused: upstream")
		want(drifts, "SELECT v FROM report", "refused: table")
		want(stays, "SELECT v FROM report", "second")

		secondUp.Store(false)
		want(stays, "SELECT v FROM later", "refused: table")
		secondUp.Store(true)
		want(stays, "SELECT v FROM later", "second")

		// The first host is left with room for a link or for its catalog, and not for both.
		limit := "ALTER ROLE drifted CONNECTION LIMIT 1"
		if second.Engine.Dialect() == classify.MySQL {
			limit = "ALTER USER drifted WITH MAX_USER_CONNECTIONS 1"
		}
		dbtest.Exec(t, first, "drifted", limit)
		g.Restart(t)
		g.Warnings()
		cramped := g.Conn(t)
		said(t, cramped, "SELECT name FROM host")
		want(cramped, "SELECT name FROM host", "second")
	})
}

func TestAFrozenHostCostsOneSessionItsCallAndNoOther(t *testing.T) {
	t.Parallel()
	eachDialect(t, func(t *testing.T, server *testdb.Server) {
		dbtest.Shop(t, server)
		var frozen atomic.Bool
		thaw := newBarrier(t)
		stall := func(to net.Conn, piece []byte, ended <-chan struct{}) error {
			if frozen.Load() {
				_ = thaw.wait()
			}
			return pass(to, piece, ended)
		}
		door, _ := startRelay(t, server.Address(), stall, stall)
		defer thaw.lift()
		g := testgate.Start(t, testgate.Setup{
			Server: server, Limits: "statement_timeout: 9s",
			DSN: strings.Replace(server.DSN("shop"), server.Address(), door+","+server.Address(), 1) + "&connect_timeout=3",
		})
		const query = "SELECT count(*) FROM orders"
		var sessions []*sql.Conn
		round := func() (answers []string) {
			for _, conn := range sessions {
				answers = append(answers, said(t, conn, query))
			}
			return answers
		}
		for range 4 {
			sessions = append(sessions, g.Conn(t))
		}
		if got := round(); !slices.Equal(got, slices.Repeat([]string{"30"}, 4)) {
			t.Fatalf("before the freeze: %q", got)
		}
		frozen.Store(true)
		// The first call may be sent before anything shows that the host is frozen.
		if got := round(); !slices.Equal(got[1:], slices.Repeat([]string{"30"}, 3)) || got[0] != "30" && got[0] != "refused: upstream" {
			t.Errorf("after the freeze: %q", got)
		}
	})
}
