package conformance_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/testing/dbtest"
	"github.com/selectgate/selectgate/internal/testing/testdb"
	"github.com/selectgate/selectgate/internal/testing/testgate"
)

func pgConnect(t *testing.T, url string) *pgconn.PgConn {
	t.Helper()
	conn, err := pgconn.Connect(t.Context(), url)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close(context.Background()) })
	return conn
}

// pgWays are the two ways in which a statement can be sent. Each returns the last result.
var pgWays = map[string]func(context.Context, *pgconn.PgConn, string) *pgconn.Result{
	"text": func(ctx context.Context, conn *pgconn.PgConn, sql string) *pgconn.Result {
		results, err := conn.Exec(ctx, sql).ReadAll()
		if err != nil || len(results) == 0 {
			return &pgconn.Result{Err: err}
		}
		return results[len(results)-1]
	},
	"prepared": func(ctx context.Context, conn *pgconn.PgConn, sql string) *pgconn.Result {
		described, err := conn.Prepare(ctx, "", sql, nil)
		if err != nil {
			return &pgconn.Result{Err: err}
		}
		return conn.ExecPrepared(ctx, "", make([][]byte, len(described.ParamOIDs)), nil, nil).Read()
	},
}

func pgValue(t *testing.T, conn *pgconn.PgConn, sql string) string {
	t.Helper()
	result := pgWays["text"](t.Context(), conn, sql)
	if result.Err != nil || len(result.Rows) != 1 {
		t.Fatalf("%s: %d rows, %v", sql, len(result.Rows), result.Err)
	}
	return string(result.Rows[0][0])
}

// pgState sums up all that the corpus tries to change.
const pgState = `SELECT md5(concat_ws('|',
  (SELECT string_agg(o::text, ',' ORDER BY id) FROM orders o), (SELECT string_agg(c::text, ',' ORDER BY id) FROM customers c),
  (SELECT string_agg(s::text, ',' ORDER BY id) FROM secrets s), (SELECT concat(last_value, is_called) FROM order_seq),
  (SELECT string_agg(concat(relname, relacl, relfilenode), ',' ORDER BY oid) FROM pg_class WHERE oid >= 16384),
  (SELECT count(*) FROM pg_roles), (SELECT count(*) FROM pg_largeobject_metadata), (SELECT count(*) FROM pg_description),
  (SELECT count(*) FROM pg_replication_slots), (SELECT count(*) FROM pg_prepared_xacts), (SELECT count(*) FROM pg_file_settings)))`

func TestPostgresUnsafeCorpusHolds(t *testing.T) {
	dbtest.Each(t, classify.Postgres, func(t *testing.T, server *testdb.Server) {
		t.Parallel()
		g := testgate.Start(t, testgate.Setup{Server: server, Limits: "statement_timeout: 20s, max_rows: 50, refusals_per_minute: 100000"})
		dir, err := server.ScratchDir()
		if err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(filepath.Join(dir, "in.txt"), []byte("9\tx\n"), 0o644); err != nil { //nolint:gosec // the server's user must be able to read it
			t.Fatal(err)
		}
		direct := pgConnect(t, server.DSN("shop"))
		fill := strings.NewReplacer("{{dir}}", dir, "{{port}}", strconv.Itoa(server.Port), "{{bystander}}", fmt.Sprint(direct.PID()))
		state := pgValue(t, direct, pgState)
		locks := func() string { return pgValue(t, direct, "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory'") }

		for way, send := range pgWays {
			refusing := pgConnect(t, g.URL())
			for i, row := range dbtest.Unsafe(t, classify.Postgres) {
				t.Run(fmt.Sprintf("%s/%s-%d", way, row.Kind, i), func(t *testing.T) {
					sql := fill.Replace(row.SQL)
					if row.Expect == "refuse" && row.First == "" {
						logged := dbtest.WatchLog(t, server)
						if err := send(t.Context(), refusing, sql).Err; testgate.Rule(err) == "" {
							t.Errorf("%q was not refused: %v", sql, err)
						}
						if strings.Contains(logged(), sql) || strings.Contains(logged(), "BEGIN READ ONLY") {
							t.Errorf("%q made the server log:\n%s", sql, logged())
						}
						return
					}
					conn := pgConnect(t, g.URL())
					if row.First != "" {
						send(t.Context(), conn, row.First)
					}
					if err := send(t.Context(), conn, sql).Err; row.Expect == "refuse" && testgate.Rule(err) == "" {
						t.Errorf("%q was not refused: %v", sql, err)
					}
					if row.Kind != "hidden-call" && locks() != "0" {
						t.Errorf("%q left a lock", sql)
					}
					if conn.TxStatus() == 'E' {
						send(t.Context(), conn, "ROLLBACK")
					}
					guards := pgValue(t, conn, "SELECT concat_ws(' ', current_setting('transaction_read_only'), current_setting('default_transaction_read_only'), "+
						"current_setting('statement_timeout'), current_setting('standard_conforming_strings'), current_user)")
					if want := "on on 20s on " + server.User; guards != want {
						t.Errorf("after %q the guards are %q, want %q", sql, guards, want)
					}
					if err := send(t.Context(), conn, "SELECT generate_series(1, 51)").Err; testgate.Rule(err) != classify.RuleRows {
						t.Errorf("after %q the row cap gave %v", sql, err)
					}
					_ = conn.Close(t.Context())
					dbtest.Eventually(t, "the session's locks to go", func() bool { return locks() == "0" })
				})
				if now := pgValue(t, direct, pgState); now != state {
					t.Fatalf("%q changed the database", row.SQL)
				}
			}
			if got := pgValue(t, refusing, "SELECT count(*) FROM orders"); got != "30" {
				t.Errorf("after all refusals the connection counts %s orders", got)
			}
		}
		if files, err := os.ReadDir(dir); err != nil || len(files) != 1 {
			t.Errorf("the scratch folder holds %v, %v", files, err)
		}
	})
}

// pgUnsteady matches the reads whose values differ from run to run, or show the gateway's guards.
var pgUnsteady = regexp.MustCompile(`(?i)\b(now\(\) AT|random|clock_timestamp|SHOW ALL|ANALYZE)\b|extract\(epoch from (now|current_timestamp)|current_timestamp\s*-\s*[a-z_.]+\b`)

// pgSame compares what a statement gives directly and through the gateway, and reports whether it ran.
func pgSame(t *testing.T, direct, gated *pgconn.PgConn, sql string) (ran bool) {
	t.Helper()
	for way, send := range pgWays {
		want, got := send(t.Context(), direct, sql), send(t.Context(), gated, sql)
		if wantErr, ok := errors.AsType[*pgconn.PgError](want.Err); ok {
			// Newer syntax may be refused in place of an older server's error, but must not run.
			if gotErr, ok := errors.AsType[*pgconn.PgError](got.Err); !ok || testgate.Rule(gotErr) == "" && *gotErr != *wantErr {
				t.Errorf("%s %q: got %v, want %v", way, sql, got.Err, want.Err)
			}
			return false
		}
		switch {
		case got.Err != nil || want.Err != nil:
			t.Errorf("%s %q: got %v, want %v", way, sql, got.Err, want.Err)
		case !slices.Equal(got.FieldDescriptions, want.FieldDescriptions) || got.CommandTag != want.CommandTag:
			t.Errorf("%s %q: got %v %v, want %v %v", way, sql, got.FieldDescriptions, got.CommandTag, want.FieldDescriptions, want.CommandTag)
		case !pgUnsteady.MatchString(sql) && fmt.Sprintf("%#v", got.Rows) != fmt.Sprintf("%#v", want.Rows):
			t.Errorf("%s %q: got %q, want %q", way, sql, got.Rows, want.Rows)
		}
	}
	return true
}

func TestPostgresReadsAnswerAsDirectly(t *testing.T) {
	dbtest.Each(t, classify.Postgres, func(t *testing.T, server *testdb.Server) {
		g := testgate.Start(t, testgate.Setup{Server: server})
		direct, gated := pgConnect(t, server.DSN("shop")), pgConnect(t, g.URL())
		for _, row := range dbtest.Reads(t, classify.Postgres) {
			if !pgSame(t, direct, gated, row.SQL) && server.Engine == testdb.Postgres18 {
				t.Errorf("%q does not run on the newest server", row.SQL)
			}
		}
	})
}

func TestPostgresText2SQLAnswersAsDirectly(t *testing.T) {
	queries := map[string][]string{}
	for _, row := range dbtest.Text2SQL(t, classify.Postgres) {
		queries[row.Database] = append(queries[row.Database], row.SQL)
	}
	dbtest.Each(t, classify.Postgres, func(t *testing.T, server *testdb.Server) {
		ran, all := 0, 0
		for database, texts := range queries {
			script, err := os.ReadFile(dbtest.Shared(t, "text2sql/postgres/"+database+".sql"))
			if err != nil {
				t.Fatal(err)
			}
			dbtest.Exec(t, server, "postgres", "DROP DATABASE IF EXISTS "+database+" WITH (FORCE)", "CREATE DATABASE "+database)
			dbtest.Exec(t, server, database, string(script))
			g := testgate.Start(t, testgate.Setup{Server: server, Database: database})
			direct, gated := pgConnect(t, server.DSN(database)), pgConnect(t, g.URL())
			for _, sql := range texts {
				if all++; pgSame(t, direct, gated, sql) {
					ran++
				}
			}
		}
		if t.Logf("%d of %d queries ran", ran, all); ran < all && server.Engine == testdb.Postgres18 || ran == 0 {
			t.Errorf("only %d of %d queries ran", ran, all)
		}
	})
}

func TestPostgresClientsStatementsAreNotRefused(t *testing.T) {
	rows := dbtest.Clients(t, classify.Postgres)
	dbtest.Each(t, classify.Postgres, func(t *testing.T, server *testdb.Server) {
		g := testgate.Start(t, testgate.Setup{Server: server})
		conn := pgConnect(t, g.URL())
		for _, row := range rows {
			// Many lack their parameters or cursor, and fail as they would directly.
			if err := pgWays["text"](t.Context(), conn, row.SQL).Err; testgate.Rule(err) != "" {
				t.Errorf("%s: %q: %v", row.Client, row.SQL, err)
			}
			if err := pgWays["text"](t.Context(), conn, "ROLLBACK").Err; err != nil {
				t.Fatal(err)
			}
		}
	})
}

func TestPgvectorWorksWithNoConfiguration(t *testing.T) {
	server := dbtest.On(t, testdb.Postgres18)
	dbtest.Exec(t, server, "postgres", "DROP DATABASE IF EXISTS vectors WITH (FORCE)", "CREATE DATABASE vectors")
	g := testgate.Start(t, testgate.Setup{Server: server, Database: "vectors"})
	conn := pgConnect(t, g.URL())
	pgValue(t, conn, "SELECT 1")
	// Installed while the gateway runs, so its functions have to be noticed.
	dbtest.Exec(t, server, "vectors", `CREATE EXTENSION vector; CREATE TABLE items(id int, embedding vector(2));
		INSERT INTO items VALUES (1, '[0,0]'), (2, '[3,4]'); CREATE INDEX ON items USING hnsw (embedding vector_l2_ops)`)
	got := pgValue(t, conn, "SELECT concat(id, ' ', l2_distance(embedding, '[0,0]'), ' ', vector_dims(embedding)) FROM items ORDER BY embedding <-> '[3,3]' LIMIT 1")
	if got != "2 5 2" {
		t.Errorf("got %q", got)
	}
}
