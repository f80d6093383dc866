package postgres_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/testing/dbtest"
	"github.com/selectgate/selectgate/internal/testing/testdb"
	"github.com/selectgate/selectgate/internal/testing/testgate"
)

const overRows = "ERROR 54000 at 0: selectgate: rows: the result has more than 3 rows; add a LIMIT or aggregate (call "

func TestRefusalsLeaveTheSessionUsable(t *testing.T) {
	dbtest.Each(t, classify.Postgres, func(t *testing.T, server *testdb.Server) {
		c := connectRaw(t, testgate.Start(t, testgate.Setup{Server: server}).URL())
		logged := dbtest.WatchLog(t, server)
		c.want(queries("SELECT 'first'; DELETE FROM orders"), "ERROR 25006", "ready I")
		c.want(slices.Concat(extended("SELECT 1"), extended("DELETE FROM orders"), extended("SELECT 'skipped'"), syncs), `row ["1"]`, "done", "ERROR 25006", "ready I")
		// A refused Parse takes the unnamed statement with it, as a failed one does.
		c.want(script{&parse{Query: "SELECT 1"}, syncs[0], &parse{Query: "TRUNCATE orders"}, syncs[0], &bind{}, &execute{}, syncs[0]},
			"ready I", "ERROR 25006", "ready I", "ERROR 26000", "ready I")
		c.want(queries("BEGIN", "DROP TABLE orders", "SELEC 1", "SELECT 2"),
			"done", "ready T", "ERROR 25006", "ready T", "ERROR 42601 at 1: selectgate: parse: ", "ready T", `row ["2"]`, "done", "ready T")
		c.want(script{&pgproto3.FunctionCall{Function: 952}}, "ERROR 42501 at 0: selectgate: statement: ", "ready T")
		c.want(slices.Concat(extended("SELECT set_config('client_encoding', $1, false)", "SJIS"), syncs), "ERROR 42501 at 0: selectgate: setting: ", "ready T")
		c.want(script{&parse{Name: "s", Query: "SELECT set_config('search_path', 'x', false)"}, syncs[0], queries("EXECUTE s")[0]}, "ready T", "ERROR 42501", "ready T")
		c.want(script{&parse{Name: "selectgate:own", Query: "SELECT 1"}, syncs[0]}, "ERROR 42501", "ready T")
		c.want(queries("COMMIT", "SELECT $1"), "done COMMIT", "ready I", "ERROR 42P02", "ready I")
		for _, text := range []string{"first", "skipped", "DELETE", "TRUNCATE", "COMMIT"} {
			if strings.Contains(logged(), text) {
				t.Errorf("the server saw %s", text)
			}
		}
	})
}

func TestRowCapCountsAcrossFetches(t *testing.T) {
	dbtest.Each(t, classify.Postgres, func(t *testing.T, server *testdb.Server) {
		g := testgate.Start(t, testgate.Setup{Server: server, Limits: "max_rows: 3"})
		c := connectRaw(t, g.URL())
		c.want(queries("BEGIN; DECLARE c SCROLL CURSOR FOR TABLE orders; DECLARE other CURSOR FOR TABLE customers"), "done", "done", "done", "ready T")
		c.want(queries("FETCH 2 c", "FETCH BACKWARD 1 c", "FETCH 1 c", "FETCH 1 c", "FETCH 1 other", "CLOSE c"),
			"row", "row", "done", "ready T", "row", "done", "ready T", overRows, "ready T", overRows, "ready T", "row", "done", "ready T", "done", "ready T")
		// Fetching by FETCH and by Execute draws on the same count.
		c.want(script{&parse{Query: "SELECT id AS paged FROM orders"}, &bind{DestinationPortal: "p"}, &execute{Portal: "p", MaxRows: 2}, syncs[0],
			queries("FETCH 1 p")[0], &execute{Portal: "p", MaxRows: 2}, syncs[0]},
			"row", "row", "{", "ready T", "row", "done", "ready T", overRows, "ready T")
		c.want(queries("COPY orders TO STDOUT (HEADER false)"), "copy", "copy", "copy", overRows, "ready T")
		c.want(queries("COPY (TABLE orders LIMIT 3) TO STDOUT (FORMAT csv, HEADER)"), "copy", "copy", "copy", "copy", "done COPY 3", "ready T")
		c.want(queries("COPY (TABLE orders LIMIT 3) TO STDOUT (FORMAT binary)"), "copy", "copy", "copy", "copy", "done COPY 3", "ready T")

		var paged []string
		g.Call(t, "FORMAT binary")
		for _, call := range g.Calls(t) {
			if strings.Contains(call.SQL, "paged") {
				paged = append(paged, call.Outcome)
			}
		}
		if !slices.Equal(paged, []string{"overflow"}) {
			t.Errorf("the Executes on one portal were recorded as %q", paged)
		}
	})
}

func TestTruncationComesWithAWarning(t *testing.T) {
	dbtest.Each(t, classify.Postgres, func(t *testing.T, server *testdb.Server) {
		c := connectRaw(t, testgate.Start(t, testgate.Setup{Server: server, Limits: "max_rows: 2, on_overflow: truncate"}).URL())
		const warning, many = "WARNING 01000: selectgate: rows: truncated: ", "SELECT a.id FROM orders a, orders b, orders c, orders d"
		c.want(queries("SET timezone = 'Asia/Tokyo'; "+many+"; SHOW timezone"),
			"done", "row", "row", warning, "done SELECT 2", `row ["Asia/Tokyo"]`, "done", "status TimeZone=Asia/Tokyo", "ready I")
		c.want(queries("COPY ("+many+") TO STDOUT (FORMAT binary)"), "copy", "copy", `copy "\xff\xff"`, warning, "done COPY 2", "ready I")
		c.want(queries("BEGIN; DECLARE c CURSOR FOR "+many, "FETCH ALL c", "FETCH 5 c", "CLOSE c"),
			"done", "done", "ready T", "row", "row", warning, "done FETCH 2", "ready T", warning, "done FETCH 0", "ready T", "done", "ready T")
	})
}

func TestTimeoutsAreClampedOnTheServerToo(t *testing.T) {
	dbtest.Each(t, classify.Postgres, func(t *testing.T, server *testdb.Server) {
		dbtest.Shop(t, server)
		dbtest.Exec(t, server, "shop", "DROP ROLE IF EXISTS patient; CREATE ROLE patient LOGIN PASSWORD 'p'; ALTER ROLE patient SET lock_timeout = '5s'")
		g := testgate.Start(t, testgate.Setup{Server: server, DSN: "postgres://patient:p@" + server.Address() + "/shop"})
		if warnings := g.Warnings(); len(warnings) != 0 {
			t.Errorf("a login with no privileges drew %q", warnings)
		}
		c := connectRaw(t, g.URL()+"?options=-c%20statement_timeout%3D180s")
		for _, step := range [][2]string{
			{"SELECT 1", "30s 5s"},
			{"SET statement_timeout = '20s'; SET lock_timeout = 1000", "20s 1s"},
			{"SET statement_timeout = 0; SET lock_timeout = '1h'", "30s 5s"},
			{"BEGIN; SELECT set_config('statement_timeout', '0', false), set_config('lock_timeout', '0', true)", "30s 5s"},
			{"SAVEPOINT s; SET LOCAL statement_timeout = '25s'", "25s 5s"},
			{"ROLLBACK TO s", "30s 5s"},
			{"COMMIT; RESET ALL", "30s 5s"},
			{"DISCARD ALL", "30s 5s"},
		} {
			c.play(queries(step[0]))
			c.want(queries("SELECT current_setting('statement_timeout') || ' ' || current_setting('lock_timeout')"), `row ["`+step[1]+`"]`, "done", "ready")
		}
	})
}

func TestWhatAViewDoesBehindTheParseTreeIsContained(t *testing.T) {
	dbtest.Each(t, classify.Postgres, func(t *testing.T, server *testdb.Server) {
		dbtest.FreshShop(t, server, "hidden")
		dbtest.Exec(t, server, "hidden", `
			CREATE FUNCTION relex() RETURNS text LANGUAGE sql AS $$SELECT set_config('standard_conforming_strings', 'off', false)$$;
			CREATE VIEW relex AS SELECT relex();
			CREATE FUNCTION stubborn() RETURNS int LANGUAGE plpgsql AS $$BEGIN LOOP
			  BEGIN PERFORM pg_sleep(1000); EXCEPTION WHEN query_canceled THEN NULL; END; END LOOP; END$$;
			CREATE VIEW stubborn AS SELECT stubborn()`)
		g := testgate.Start(t, testgate.Setup{Server: server, Database: "hidden"})
		c, direct := connectRaw(t, g.URL()), readOnly(t, server)
		c.want(queries("BEGIN", "TABLE relex", "SHOW standard_conforming_strings"),
			"done", "ready T", "row", "ERROR 08006", "ready T", `row ["on"]`, "done", "ready T")
		c.want(queries("SET statement_timeout = 200", "TABLE stubborn", "RESET ALL; SELECT 1"),
			"done", "ready T", "ERROR 57014 at 0: selectgate: timeout: ", "ready T", "done", "row", "done", "ready T")
		dbtest.Eventually(t, "the function that ignores cancels to end", func() bool {
			return slices.Contains(direct.play(queries("SELECT count(*) FROM pg_stat_activity WHERE query = 'TABLE stubborn'")), `row ["0"]`)
		})
	})
}

// Wren AI sends BEGIN once, never ends the transaction, and never connects again.
func TestTransactionThatNeverEnds(t *testing.T) {
	dbtest.Each(t, classify.Postgres, func(t *testing.T, server *testdb.Server) {
		g := testgate.Start(t, testgate.Setup{Server: server, Limits: "max_rows: 3, idle_in_transaction_timeout: 300ms"})
		c := connectRaw(t, g.URL())
		c.want(queries("BEGIN", "SET LOCAL timezone = 'Asia/Tokyo'"), "done", "ready T", "done", "status TimeZone=Asia/Tokyo", "ready T")
		c.want(queries("DELETE FROM orders"), "ERROR 25006", "ready T")
		c.want(queries("TABLE orders"), "row", "row", "row", overRows, "ready T")
		c.want(queries("SAVEPOINT s; SET statement_timeout = 50", "SELECT count(*) FROM generate_series(1, 100000) a, generate_series(1, 100000) b", "ROLLBACK TO s"),
			"done", "done", "ready T", "ERROR 57014 at 0: selectgate: timeout: ", "ready T", "done", "ready T")
		c.want(queries("TABLE orders LIMIT 0"), "done", "ready T")
		dbtest.Exec(t, server, "shop", "BEGIN; LOCK TABLE orders; ROLLBACK")
		c.want(queries("", "SHOW timezone"), "ready T", `row ["Asia/Tokyo"]`, "done", "ready T")

		c.want(queries("DECLARE c CURSOR FOR TABLE orders"), "done", "ready T")
		if got := c.line(); !strings.HasPrefix(got, "FATAL 57014 at 0: selectgate: timeout: the transaction was idle longer than 300ms") {
			t.Errorf("an idle transaction with a cursor got %s", got)
		}
	})
}

func TestLostSnapshotIsAnErrorUntilRollback(t *testing.T) {
	server := dbtest.Newest(t, classify.Postgres)
	c := connectRaw(t, testgate.Start(t, testgate.Setup{Server: server}).URL()+"?application_name=doomed")
	c.want(queries("BEGIN ISOLATION LEVEL REPEATABLE READ; SAVEPOINT s; SELECT 1"), "done", "done", "row", "done", "ready T")
	dbtest.Exec(t, server, "shop", "SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity WHERE application_name = 'doomed'")
	c.want(queries("SELECT 1", "ROLLBACK TO s", "COMMIT", "SELECT 1"),
		"ERROR 08006", "ready E", "ERROR 08006", "ready E", "done ROLLBACK", "ready I", "row", "done", "ready I")
}

func TestPreparedStatementsAndCursorsAreJudgedAgain(t *testing.T) {
	dbtest.Each(t, classify.Postgres, func(t *testing.T, server *testdb.Server) {
		dbtest.FreshShop(t, server, "rejudged")
		dbtest.Exec(t, server, "rejudged", "CREATE SCHEMA vault; CREATE TABLE vault.orders AS SELECT 'secret' AS id")
		setup := testgate.Setup{Server: server, Database: "rejudged", Policy: "tables: {deny: [vault.*]}"}
		g := testgate.Start(t, setup)
		c := connectRaw(t, g.URL())
		const denied = "ERROR 42501"
		run := script{&bind{PreparedStatement: "s"}, &execute{}, syncs[0]}
		c.play(script{&parse{Name: "s", Query: "SELECT id::text FROM orders LIMIT 1"}}, syncs, queries("PREPARE p AS SELECT id::text FROM orders LIMIT 1"))

		for _, move := range []script{
			queries("SET search_path = vault, public"),
			slices.Concat(extended("SELECT set_config('search_path', $1, false)", "VAULT"), syncs),
		} {
			c.play(move)
			c.want(slices.Concat(run, queries("EXECUTE p", "EXECUTE s")), denied, "ready", denied, "ready", denied, "ready")
			c.play(queries("RESET search_path"))
			c.want(run, "row", "done", "ready")
		}
		for _, text := range []string{
			"SET search_path = vault; EXECUTE p",
			"BEGIN; SET search_path = vault; SAVEPOINT a; SET search_path = public; ROLLBACK TO a; TABLE orders",
		} {
			if got := strings.Join(c.play(queries(text, "ROLLBACK; RESET ALL")), "\n"); strings.Contains(got, `"secret"`) || !strings.HasPrefix(got, denied) {
				t.Errorf("%s gave\n%s", text, got)
			}
		}

		c.play(queries("BEGIN; DECLARE c CURSOR FOR TABLE customers"), script{&parse{Query: "TABLE customers"}, &bind{DestinationPortal: "p"}, &execute{Portal: "p", MaxRows: 1}}, syncs)
		setup.Policy = "tables: {deny: [customers]}"
		g.Reconfigure(t, setup)
		c.want(script{queries("FETCH c")[0], &execute{Portal: "c"}, syncs[0], &execute{Portal: "p"}, syncs[0], &execute{Portal: "p"}, syncs[0]},
			denied, "ready T", denied, "ready T", denied, "ready T", denied, "ready T")
	})
}

func TestResultTypeThatChangedDuringAnOutageIsAnError(t *testing.T) {
	server := dbtest.Newest(t, classify.Postgres)
	c := connectRaw(t, testgate.Start(t, testgate.Setup{Server: server}).URL()+"?application_name=outage")
	dbtest.Exec(t, server, "shop", "CREATE TABLE retyped AS SELECT 1::int4 AS a")
	defer dbtest.Exec(t, server, "shop", "DROP TABLE retyped")
	c.play(script{&parse{Name: "s", Query: "TABLE retyped"}}, syncs)
	dbtest.Exec(t, server, "shop", "SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity WHERE application_name = 'outage'",
		"ALTER TABLE retyped ALTER a TYPE float4")
	run := script{&bind{PreparedStatement: "s", ResultFormatCodes: []int16{1}}, &execute{}, syncs[0]}
	c.play(run) // which may be the call that finds the connection gone
	c.want(run, "ERROR 0A000 at 0: cached plan must not change result type", "ready I")
}
