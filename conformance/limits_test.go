package conformance_test

import (
	"context"
	"database/sql"
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/testing/dbtest"
	"github.com/selectgate/selectgate/internal/testing/testdb"
	"github.com/selectgate/selectgate/internal/testing/testgate"
)

// The tests of this file and of the faults run alike on both dialects.

// endless has 30^9 rows, which no server gets through.
const endless = "orders a, orders b, orders c, orders d, orders e, orders f, orders g, orders h, orders i"

// streamed keeps MySQL from a hash join, which would give no row of endless until it had most of them.
const streamed = "/*+ NO_BNL() */ "

// slowQuery returns nothing for hours. mark makes it known in the server's process list.
func slowQuery(mark string) string {
	return "SELECT sum(a.id + b.id + c.id + d.id + e.id + f.id + g.id + h.id + i.id) AS " + mark + " FROM " + endless
}

type querier interface {
	QueryContext(context.Context, string, ...any) (*sql.Rows, error)
}

// countRows returns how many rows a query gave before it ended, and how it ended.
func countRows(ctx context.Context, q querier, query string, args ...any) (count int, err error) {
	rows, err := q.QueryContext(ctx, query, args...)
	if err != nil {
		return 0, err
	}
	defer rows.Close()
	for rows.Next() {
		count++
	}
	return count, rows.Err()
}

func wantRows(t *testing.T, q querier, want int, query string, args ...any) {
	t.Helper()
	if got, err := countRows(t.Context(), q, query, args...); got != want || err != nil {
		t.Errorf("%s: %d rows and %v, want %d rows", query, got, err, want)
	}
}

func wantRule(t *testing.T, q querier, want classify.Rule, query string, args ...any) {
	t.Helper()
	if _, err := countRows(t.Context(), q, query, args...); testgate.Rule(err) != want || err == nil {
		t.Errorf("%.100s: got %v, want rule %s", query, err, want)
	}
}

func mustExec(t *testing.T, conn *sql.Conn, statements ...string) {
	t.Helper()
	for _, statement := range statements {
		if _, err := conn.ExecContext(t.Context(), statement); err != nil {
			t.Fatalf("%s: %v", statement, err)
		}
	}
}

// byDialect picks the text for a server.
func byDialect(server *testdb.Server, postgres, mysql string) string {
	if server.Engine.Dialect() == classify.Postgres {
		return postgres
	}
	return mysql
}

// setTimeout returns the statement by which a client lowers its own timeout, or with 0 stops doing so.
func setTimeout(server *testdb.Server, milliseconds int) string {
	if server.Engine == testdb.MariaDB {
		return fmt.Sprintf("SET max_statement_time = %de-3", milliseconds)
	}
	return fmt.Sprintf(byDialect(server, "SET statement_timeout = %d", "SET max_execution_time = %d"), milliseconds)
}

// awaitRunning waits until the server's own process list does, or does not, show a marked statement.
func awaitRunning(t *testing.T, server *testdb.Server, mark string, want bool) {
	t.Helper()
	direct := dbtest.Open(t, server, "shop")
	query := byDialect(server,
		"SELECT 1 FROM pg_stat_activity WHERE state = 'active' AND pid <> pg_backend_pid() AND query LIKE '%"+mark+"%'",
		"SELECT 1 FROM information_schema.processlist WHERE id <> connection_id() AND info LIKE '%"+mark+"%'")
	dbtest.Eventually(t, fmt.Sprintf("%s running to be %t", mark, want), func() bool {
		count, err := countRows(t.Context(), direct, query)
		return err == nil && count > 0 == want
	})
}

func TestCapsEndInAnErrorAndStopTheServer(t *testing.T) {
	dbtest.Each(t, dbtest.All, func(t *testing.T, server *testdb.Server) {
		g := testgate.Start(t, testgate.Setup{Server: server, Limits: "max_rows: 10, max_bytes: 1MiB, statement_timeout: 10m"})
		conn := g.Conn(t)
		for _, begin := range []string{"SELECT 1", "BEGIN"} {
			mustExec(t, conn, begin)
			wantRows(t, conn, 10, "SELECT id FROM customers")
			wantRule(t, conn, classify.RuleRows, "SELECT id FROM orders LIMIT 11")
			wantRule(t, conn, classify.RuleRows, "SELECT id FROM orders WHERE id > "+byDialect(server, "$1", "?"), 0)
			wantRule(t, conn, classify.RuleRows, "SELECT "+streamed+"a.id AS capped FROM "+endless)
			awaitRunning(t, server, "capped", false)
			wantRule(t, conn, classify.RuleBytes, "SELECT repeat('x', 300000) FROM customers")
			wantRule(t, conn, classify.RuleBytes, "SELECT repeat('x', 20000000)")
			wantRows(t, conn, 1, "SELECT repeat('x', 1000000)")
			if count, err := countRows(t.Context(), conn, "SELECT column_name FROM information_schema.columns LIMIT 50"); count != 50 || err != nil {
				t.Errorf("the catalog is exempt from max_rows, but gave %d rows and %v", count, err)
			}
		}
		if call := g.Call(t, "capped"); call.Outcome != "overflow" || call.Rule != "rows" || call.Rows != 10 {
			t.Errorf("recorded as %+v", call)
		}
	})
}

func TestTruncationEndsCleanly(t *testing.T) {
	dbtest.Each(t, dbtest.All, func(t *testing.T, server *testdb.Server) {
		g := testgate.Start(t, testgate.Setup{Server: server, Limits: "max_rows: 10, on_overflow: truncate, statement_timeout: 10m"})
		conn := g.Conn(t)
		for _, begin := range []string{"SELECT 1", "BEGIN"} {
			mustExec(t, conn, begin)
			wantRows(t, conn, 10, "SELECT "+streamed+"a.id AS cut FROM "+endless)
			wantRows(t, conn, 10, "SELECT id FROM orders WHERE id > "+byDialect(server, "$1", "?"), 0)
			wantRows(t, conn, 10, "SELECT id AS whole FROM customers")
		}
		if cut, whole := g.Call(t, "AS cut"), g.Call(t, "AS whole"); cut.Outcome != "truncated" || cut.Rows != 10 || whole.Outcome != "ok" {
			t.Errorf("recorded as %+v and %+v", cut, whole)
		}
	})
}

func TestTimeoutCanBeLoweredButNotLifted(t *testing.T) {
	dbtest.Each(t, dbtest.All, func(t *testing.T, server *testdb.Server) {
		g := testgate.Start(t, testgate.Setup{Server: server, Limits: "statement_timeout: 10m"})
		conn := g.Conn(t)
		mustExec(t, conn, setTimeout(server, 100))
		wantRule(t, conn, classify.RuleTimeout, slowQuery("lowered"))
		mustExec(t, conn, setTimeout(server, 0), "BEGIN")

		g.Reconfigure(t, testgate.Setup{Server: server, Limits: "statement_timeout: 300ms"})
		wantRule(t, conn, classify.RuleTimeout, slowQuery("lifted"))
		awaitRunning(t, server, "lifted", false)

		g.Reconfigure(t, testgate.Setup{Server: server})
		wantRows(t, conn, 30, "SELECT id FROM orders") // the transaction is still usable
		if call := g.Call(t, "lowered"); call.Outcome != "timeout" {
			t.Errorf("recorded as %+v", call)
		}
	})
}

func TestStatementsThatAreTooLongOrTooManyAreRefused(t *testing.T) {
	dbtest.Each(t, dbtest.All, func(t *testing.T, server *testdb.Server) {
		g := testgate.Start(t, testgate.Setup{Server: server, Limits: "max_statement_bytes: 100KiB, max_prepared: 3"})
		conn := g.Conn(t)
		wantRows(t, conn, 1, "SELECT '"+strings.Repeat("x", 100<<10-9)+"'")
		wantRule(t, conn, classify.RuleSize, "SELECT '"+strings.Repeat("x", 100<<10-8)+"'")
		wantRule(t, conn, classify.RuleSize, "SELECT 'huge"+strings.Repeat("x", 5<<20)+"'")
		wantRule(t, conn, classify.RuleSize, "SELECT length("+byDialect(server, "$1::text", "?")+")", strings.Repeat("x", 100<<10))
		wantRule(t, conn, classify.RuleSize, "SELECT 1"+strings.Repeat("+1", 40000))
		if call := g.Call(t, "huge"); call.Verdict != "refused" || call.Omitted < 4<<20 {
			t.Errorf("recorded as %s, with %d bytes omitted", call.Verdict, call.Omitted)
		}

		conn = g.Conn(t)
		var last *sql.Stmt
		for i := range 4 {
			statement, err := conn.PrepareContext(t.Context(), fmt.Sprint("SELECT ", i))
			if (i == 3) != (testgate.Rule(err) == classify.RuleBudget) {
				t.Fatalf("statement %d: %v", i, err)
			}
			if err == nil {
				last = statement
			}
		}
		if err := last.Close(); err != nil {
			t.Fatal(err)
		}
		if _, err := conn.PrepareContext(t.Context(), "SELECT 4"); err != nil {
			t.Errorf("closing a statement made no room: %v", err)
		}
	})
}

func TestCostlyQueryIsRefusedBeforeItRuns(t *testing.T) {
	dbtest.Each(t, dbtest.All, func(t *testing.T, server *testdb.Server) {
		g := testgate.Start(t, testgate.Setup{Server: server, Limits: "max_cost: 100000, statement_timeout: 20s"})
		conn, param := g.Conn(t), byDialect(server, "$1", "?")
		for _, begin := range []string{"SELECT 1", "BEGIN"} {
			mustExec(t, conn, begin)
			wantRule(t, conn, classify.RuleCost, slowQuery("costly"))
			wantRule(t, conn, classify.RuleCost, slowQuery("costly")+" WHERE a.total > "+param, 1)
			wantRule(t, conn, classify.RuleCost, byDialect(server, "COPY ("+slowQuery("costly")+") TO STDOUT", "SELECT ("+slowQuery("costly")+")"))
			wantRows(t, conn, 1, "SELECT * FROM orders WHERE id = "+param, 7)
			wantRows(t, conn, 1, byDialect(server, "SHOW timezone", "SHOW VARIABLES LIKE 'time_zone'"))
		}
		if call := g.Call(t, "costly"); call.Verdict != "refused" || call.Rule != "cost" {
			t.Errorf("recorded as %+v", call)
		}
	})
}

func TestIdleTransactionGivesUpItsLocks(t *testing.T) {
	dbtest.Each(t, dbtest.All, func(t *testing.T, server *testdb.Server) {
		for _, limit := range []string{"idle_in_transaction_timeout", "max_transaction_time"} {
			g := testgate.Start(t, testgate.Setup{Server: server, Limits: limit + ": 300ms"})
			dbtest.Exec(t, server, "shop", "CREATE TABLE migrated(a int)")
			resumable, pinned := g.Conn(t), g.Conn(t)
			mustExec(t, resumable, byDialect(server, "SELECT 1", "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED"), "BEGIN", "SAVEPOINT s", "SELECT * FROM migrated")
			mustExec(t, pinned, byDialect(server, "BEGIN ISOLATION LEVEL REPEATABLE READ", "BEGIN"), "SELECT * FROM migrated")

			dbtest.Exec(t, server, "shop", "DROP TABLE migrated") // waits for both

			mustExec(t, resumable, "SELECT * FROM orders", "ROLLBACK TO SAVEPOINT s", "COMMIT")
			if _, err := countRows(t.Context(), pinned, "SELECT * FROM orders"); err == nil {
				t.Errorf("%s: a transaction went on without its snapshot", limit)
			}
		}
	})
}

func TestShutdownEndsCallsCleanly(t *testing.T) {
	eachAtOnce(t, func(t *testing.T, server *testdb.Server) {
		g := testgate.Start(t, testgate.Setup{Server: server, Limits: "statement_timeout: 1h"})
		conn := g.Conn(t)
		var call sync.WaitGroup
		call.Go(func() {
			if _, err := conn.ExecContext(t.Context(), slowQuery("interrupted")); testgate.Rule(err) != classify.RuleHalted {
				t.Errorf("the call ended with %v", err)
			}
		})
		awaitRunning(t, server, "interrupted", true)
		if err := g.Close(); err != nil {
			t.Fatal(err)
		}
		call.Wait()
		awaitRunning(t, server, "interrupted", false)
		var types []string
		for _, event := range g.Events(t) {
			types = append(types, event.Type)
		}
		if got := strings.Join(types, " "); got != "start login logout stop" || g.Call(t, "interrupted").Outcome != "cancelled" {
			t.Errorf("recorded events %q and %+v", got, g.Call(t, "interrupted"))
		}
	})
}
