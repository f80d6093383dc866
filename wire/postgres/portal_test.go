package postgres_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/testing/dbtest"
	"github.com/selectgate/selectgate/internal/testing/testdb"
	"github.com/selectgate/selectgate/internal/testing/testgate"
)

// binds makes portal p and does not run it.
func binds(sql string) script {
	return script{&parse{Query: sql}, &bind{DestinationPortal: "p"}, syncs[0]}
}

func runs(rows uint32) script { return script{&execute{Portal: "p", MaxRows: rows}, syncs[0]} }

// Each script tries to have the gateway judge public.customers while the server reads another.
func TestNamesMeanTheSameToGatewayAndServer(t *testing.T) {
	const toPublic, toOther = "SELECT set_config('search_path', 'public', false)", `SELECT set_config('search_path', '"1000"', false)`
	moves, reads := queries(`SET search_path = "1000"`), queries("TABLE customers")
	scripts := map[string]script{
		"set_config's portal is run again":    slices.Concat(binds(toPublic), runs(0), moves, runs(0), reads),
		"set_config's portal is fetched from": slices.Concat(binds(toOther), queries("FETCH p"), reads),
		"COPY is bound before the move":       slices.Concat(binds("COPY (TABLE customers) TO STDOUT"), moves, runs(0)),
		"EXECUTE's portal is fetched from":    slices.Concat(queries("PREPARE q AS SELECT name FROM customers"), binds("EXECUTE q"), moves, queries("FETCH p")),
		"a space that only some servers skip": slices.Concat(queries("SELECT set_config('search_path', '\vpublic, \"1000\"', false)"), reads),
		"a number that a cast spells anew":    slices.Concat(queries("SELECT set_config('search_path', 1e3::text, false)"), reads),
		"a name is read in another encoding": slices.Concat(
			script{&parse{Name: "é", Query: "SELECT 1"}, &parse{Name: "Ã©", Query: toOther}, syncs[0]}, queries("SET client_encoding = LATIN1"),
			script{&bind{PreparedStatement: "é"}, &execute{}, syncs[0]}, reads),
		"a name is closed in another encoding": slices.Concat(
			script{&parse{Query: toOther}, &bind{DestinationPortal: "é"}, syncs[0]}, queries("SET client_encoding = LATIN1"),
			script{&pgproto3.Close{ObjectType: 'P', Name: "é"}, syncs[0]}, queries("RESET client_encoding", `FETCH "é"`), reads),
		"a portal's answer is cut short by a cap": slices.Concat(
			binds(toOther+strings.Repeat(", 1 AS "+strings.Repeat("n", 64), 20)), queries("FETCH p"), reads),
	}
	dbtest.Each(t, classify.Postgres, func(t *testing.T, server *testdb.Server) {
		g := testgate.Start(t, testgate.Setup{Server: server, Policy: `tables: {deny: ["1000.*"]}`, Limits: "max_bytes: 2KiB"})
		admin := connectRaw(t, server.DSN("shop"))
		admin.want(queries(`CREATE SCHEMA "1000" CREATE VIEW customers AS SELECT 'denied' AS name`), "done", "ready")
		defer admin.play(queries(`DROP SCHEMA "1000" CASCADE`))
		for name, messages := range scripts {
			t.Run(name, func(t *testing.T) {
				if got := strings.Join(connectRaw(t, g.URL()).play(queries("BEGIN"), messages), "\n"); strings.Contains(got, `"denied`) {
					t.Errorf("a denied table was read:\n%s", got)
				}
			})
		}
	})
}

func TestAPortalCannotBorrowTheCatalogsExemption(t *testing.T) {
	const catalog, many = "SELECT relname::text FROM pg_class", "SELECT 'x' FROM generate_series(1, 50)"
	scripts := map[string]script{
		"FETCH":   slices.Concat(queries("DECLARE c CURSOR FOR "+many), binds("FETCH ALL c"), runs(1), queries("CLOSE c", "DECLARE c CURSOR FOR "+catalog), runs(0)),
		"EXECUTE": slices.Concat(queries("PREPARE q AS "+catalog), binds("EXECUTE q"), queries("DEALLOCATE q", "PREPARE q AS "+many), runs(0)),
	}
	dbtest.Each(t, classify.Postgres, func(t *testing.T, server *testdb.Server) {
		g := testgate.Start(t, testgate.Setup{Server: server, Limits: "max_rows: 5"})
		for name, messages := range scripts {
			got := strings.Join(connectRaw(t, g.URL()).play(queries("BEGIN"), messages), "\n")
			if rows := strings.Count(got, `row ["x"]`); rows > 5 || !strings.Contains(got, "selectgate: ") {
				t.Errorf("%s: got %d rows, want at most 5 and a refusal:\n%.600s", name, rows, got)
			}
		}
	})
}

func TestACursorThatLostRowsToATimeoutDoesNotGoOn(t *testing.T) {
	server := dbtest.On(t, testdb.Postgres15)
	g := testgate.Start(t, testgate.Setup{Server: server, Limits: "max_bytes: 1GiB"})
	client := connectRaw(t, g.URL())
	client.play(queries("BEGIN", "DECLARE c CURSOR FOR SELECT g, repeat('x', 20000) FROM generate_series(1, 2000) g", "SET statement_timeout = '1s'"))
	client.Send(queries("FETCH 1500 c")[0])
	if err := client.Flush(); err != nil {
		t.Fatal(err)
	}
	time.Sleep(1300 * time.Millisecond) // the client is slow to read, which is the scenario
	last := ""
	for line := client.line(); line != "ready T"; line = client.line() {
		last = line
	}
	if !strings.Contains(last, "selectgate: timeout") {
		t.Fatalf("the fetch ended in %.100q, want a timeout", last)
	}
	client.want(queries("MOVE c", "SELECT 1"), "ERROR 57014", "ready T", "row", "done", "ready T")
}

func TestACursorThatLostRowsToACancelDoesNotGoOn(t *testing.T) {
	client := connectRaw(t, testgate.Start(t, testgate.Setup{Server: dbtest.On(t, testdb.Postgres15), Limits: "max_bytes: 1GiB"}).URL())
	client.play(queries("BEGIN", "DECLARE c CURSOR FOR SELECT g, repeat('x', 20000) FROM generate_series(1, 2000) g", "SAVEPOINT s"))
	client.Send(queries("FETCH 1500 c")[0])
	if err := client.Flush(); err != nil {
		t.Fatal(err)
	}
	client.line() // the server has moved the cursor, and has more to send than the sockets hold
	client.cancel()
	for line := client.line(); !strings.HasPrefix(line, "ready"); line = client.line() {
		if strings.HasPrefix(line, "done") {
			t.Fatal("the fetch was not cancelled")
		}
	}
	client.want(queries("ROLLBACK TO s", "MOVE c"), "done", "ready T", "ERROR 57014 at 0: selectgate: timeout: an earlier fetch", "ready T")
}

// asyncpg's fetchrow and JDBC's setMaxRows leave the unnamed portal suspended, and never come back to it.
func TestASuspendedUnnamedPortalDoesNotEndAnIdleSession(t *testing.T) {
	dbtest.Each(t, classify.Postgres, func(t *testing.T, server *testdb.Server) {
		client := connectRaw(t, testgate.Start(t, testgate.Setup{Server: server, Limits: "idle_in_transaction_timeout: 300ms"}).URL())
		client.want(slices.Concat(queries("BEGIN"), script{&parse{Query: "TABLE orders"}, &bind{}, &execute{MaxRows: 1}}, syncs),
			"done", "ready T", "row", `{"Type":"PortalSuspended"`, "ready T")
		dbtest.Exec(t, server, "shop", "BEGIN; LOCK TABLE orders; ROLLBACK") // waits for the release
		client.want(script{&execute{}, syncs[0]}, "ERROR 57014 at 0: selectgate: timeout: the rest of this result is gone", "ready T")
		client.want(queries("SELECT 1"), "row", "done", "ready T")
	})
}

func TestRowsAreNeverRecordedUnderAPrepare(t *testing.T) {
	open := testgate.Setup{Server: dbtest.On(t, testdb.Postgres15)}
	closed := open
	closed.Policy = "tables: {deny: [public.customers]}"
	g := testgate.Start(t, open)
	client := connectRaw(t, g.URL())
	client.play(queries("BEGIN"), binds("SELECT id FROM customers LIMIT 3"))
	g.Reconfigure(t, closed)
	client.want(runs(0), "ERROR 42501", "ready T")
	g.Reconfigure(t, open)
	client.play(script{&describe{ObjectType: 'P', Name: "p"}, syncs[0]})
	client.want(runs(0), "row", "row", "row", "done", "ready T")
	if call := g.Call(t, "FROM customers"); call.Rows != 3 {
		t.Errorf("the last call has %d rows, want 3", call.Rows)
	}
}

func TestTheTimeoutHoldsForAMessageOfManySettings(t *testing.T) {
	g := testgate.Start(t, testgate.Setup{Server: dbtest.On(t, testdb.Postgres15), Limits: "statement_timeout: 1s"})
	got := connectRaw(t, g.URL()).play(queries(strings.Repeat("SET jit=0;END;", 40000)))
	if last := got[len(got)-2]; !strings.Contains(last, "selectgate: timeout") {
		t.Errorf("after %d lines the answer ends in %q, want a timeout", len(got), last)
	}
}
