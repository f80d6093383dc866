package postgres_test

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/evidence"
	"github.com/selectgate/selectgate/internal/testing/dbtest"
	"github.com/selectgate/selectgate/internal/testing/testdb"
	"github.com/selectgate/selectgate/internal/testing/testgate"
)

func output(t *testing.T, program string, args ...string) string {
	t.Helper()
	out, err := exec.CommandContext(t.Context(), program, args...).CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", program, err, out)
	}
	return string(out)
}

const slowQuery = "SELECT count(*) AS slow FROM generate_series(1, 100000) a, generate_series(1, 100000) b, orders"

func awaitSlowQuery(t *testing.T, server *testdb.Server, running int) {
	t.Helper()
	direct := readOnly(t, server)
	dbtest.Eventually(t, fmt.Sprint(running, " slow queries"), func() bool {
		return slices.Contains(direct.play(queries("SELECT count(*) FROM pg_stat_activity WHERE state = 'active' AND backend_type = 'client backend' "+
			"AND query LIKE 'SELECT count(*) AS slow%'")), fmt.Sprintf(`row ["%d"]`, running))
	})
}

func TestPsql(t *testing.T) {
	dbtest.Each(t, classify.Postgres, func(t *testing.T, server *testdb.Server) {
		g, psql := testgate.Start(t, testgate.Setup{Server: server, Limits: "statement_timeout: 1h"}), server.Bin("psql")
		for _, command := range []string{`\d orders`, `\d+ customers`, `\dt+`, `\dv`, `\df`, `\dn+`, `\du`, `\dx`, `\sv secrets_view`, `\copy customers to stdout csv header`} {
			got, want := output(t, psql, "-X", "-c", command, g.URL()), output(t, psql, "-X", "-c", command, server.DSN("shop"))
			if got != want || got == "" {
				t.Errorf("%s: got\n%s\nwant\n%s", command, got, want)
			}
		}

		var said strings.Builder
		interrupted := exec.CommandContext(t.Context(), psql, "-X", "-c", slowQuery, g.URL())
		interrupted.Stderr = &said
		if err := interrupted.Start(); err != nil {
			t.Fatal(err)
		}
		awaitSlowQuery(t, server, 1)
		if err := errors.Join(interrupted.Process.Signal(os.Interrupt), interrupted.Wait()); !strings.Contains(said.String(), "canceling statement due to user request") {
			t.Errorf("Ctrl-C gave %v: %s", err, &said)
		}
		awaitSlowQuery(t, server, 0)
		if call := g.Call(t, "AS slow"); call.Outcome != "cancelled" || call.Application != "psql" {
			t.Errorf("recorded as %+v", call)
		}
	})
}

func TestPgbench(t *testing.T) {
	dbtest.Each(t, classify.Postgres, func(t *testing.T, server *testdb.Server) {
		dbtest.Exec(t, server, "postgres", "DROP DATABASE IF EXISTS bench WITH (FORCE)", "CREATE DATABASE bench")
		output(t, server.Bin("pgbench"), "-i", "-q", server.DSN("bench"))
		g := testgate.Start(t, testgate.Setup{Server: server, Database: "bench"})
		for _, protocol := range []string{"simple", "extended", "prepared"} {
			if got := output(t, server.Bin("pgbench"), "-S", "-n", "-M", protocol, "-c", "4", "-t", "50", g.URL()); !strings.Contains(got, "processed: 200/200") {
				t.Errorf("%s:\n%s", protocol, got)
			}
		}
		selects := slices.DeleteFunc(g.Calls(t), func(call evidence.Call) bool { return !strings.Contains(call.SQL, "abalance") })
		if len(selects) != 600 {
			t.Errorf("600 transactions left %d calls in the log", len(selects))
		}
	})
}

func TestPgxInEachQueryMode(t *testing.T) {
	dbtest.Each(t, classify.Postgres, func(t *testing.T, server *testdb.Server) {
		g := testgate.Start(t, testgate.Setup{Server: server})
		for _, mode := range []string{"cache_statement", "cache_describe", "describe_exec", "exec", "simple_protocol"} {
			conn, err := pgx.Connect(t.Context(), g.URL()+"?default_query_exec_mode="+mode)
			if err != nil {
				t.Fatal(err)
			}
			var names [3]string
			batch := new(pgx.Batch)
			for i := range 2 {
				batch.Queue("SELECT name FROM customers WHERE id = $1", i+1).QueryRow(func(row pgx.Row) error { return row.Scan(&names[i]) })
			}
			err = errors.Join(conn.Ping(t.Context()), conn.SendBatch(t.Context(), batch).Close(), pgx.BeginFunc(t.Context(), conn, func(tx pgx.Tx) error {
				if _, err := tx.Exec(t.Context(), "DELETE FROM orders WHERE id = $1", 1); testgate.Rule(err) != classify.RuleWrite {
					t.Errorf("%s: a write gave %v", mode, err)
				}
				return pgx.BeginFunc(t.Context(), tx, func(nested pgx.Tx) error {
					return nested.QueryRow(t.Context(), "SELECT name FROM customers WHERE id = $1", 3).Scan(&names[2])
				})
			}), conn.DeallocateAll(t.Context()), conn.Close(t.Context()))
			if err != nil || names != [3]string{"name1", "name2", "name3"} {
				t.Errorf("%s: %q, %v", mode, names, err)
			}
		}
	})
}

func TestBinaryParametersAreLoggedReadably(t *testing.T) {
	g := testgate.Start(t, testgate.Setup{Server: dbtest.Newest(t, classify.Postgres)})
	conn, err := pgx.Connect(t.Context(), g.URL())
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close(context.Background())
	_, err = conn.Exec(t.Context(), "SELECT $1::int8, $2::float8, $3::bool, $4::timestamptz, $5::date, $6::bytea, $7::int4[], $8::text[], $9::numeric, $10::inet, $11::int, $12::uuid, $13::interval AS typed",
		-7, 1.5, true, time.Date(2024, 1, 2, 3, 4, 5, 0, time.UTC), time.Date(2024, 1, 2, 0, 0, 0, 0, time.UTC), []byte{0, 255}, []int32{1, 2}, []string{"a b", `"`, "null"},
		12.25, netip.MustParsePrefix("192.0.2.0/24"), nil, [16]byte{15: 1}, 90*time.Minute)
	if err != nil {
		t.Fatal(err)
	}
	call := g.Call(t, "typed")
	var got []string
	for _, param := range call.Params {
		if got = append(got, param.Text); param.Null {
			got[len(got)-1] = "NULL"
		}
	}
	want := []string{"-7", "1.5", "t", "2024-01-02 03:04:05Z", "2024-01-02", `\x00ff`, "{1,2}", `{"a b","\"","null"}`, "12.25", "192.0.2.0/24", "NULL",
		"00000000-0000-0000-0000-000000000001", "01:30:00"}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestCancelHitsOnlyItsOwnCall(t *testing.T) {
	server := dbtest.Newest(t, classify.Postgres)
	g := testgate.Start(t, testgate.Setup{Server: server, Limits: "statement_timeout: 1h, calls_per_minute: 1000000"})
	connect := func() *pgconn.PgConn {
		conn, err := pgconn.Connect(t.Context(), g.URL()+"?sslmode=disable")
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = conn.Close(context.Background()) })
		return conn
	}
	racer, bystander := connect(), connect()
	var slow sync.WaitGroup
	slow.Go(func() { _ = bystander.Exec(t.Context(), slowQuery).Close() })
	awaitSlowQuery(t, server, 1)
	for i := range 100 {
		var cancel sync.WaitGroup
		cancel.Go(func() { _ = racer.CancelRequest(t.Context()) })
		err := racer.Exec(t.Context(), fmt.Sprintf("SELECT count(*) FROM generate_series(1, %d)", i*50)).Close()
		cancel.Wait()
		if failed, ok := errors.AsType[*pgconn.PgError](err); err != nil && (!ok || failed.Code != "57014") {
			t.Fatalf("a cancelled call gave %v", err)
		}
		if err := racer.Exec(t.Context(), "SELECT count(*) FROM generate_series(1, 5000)").Close(); err != nil {
			t.Fatalf("the call after a cancel gave %v", err)
		}
	}
	awaitSlowQuery(t, server, 1)
	if err := bystander.CancelRequest(t.Context()); err != nil {
		t.Fatal(err)
	}
	slow.Wait()
}
