package testdb_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/testing/dbtest"
	"github.com/selectgate/selectgate/internal/testing/testdb"
)

func TestMain(m *testing.M) { dbtest.Main(m) }

func TestShopIsLoadedAndStatementsAreLogged(t *testing.T) {
	dbtest.Each(t, dbtest.All, func(t *testing.T, server *testdb.Server) {
		dbtest.Shop(t, server)
		logged := dbtest.WatchLog(t, server)
		const query = "SELECT count(*) FROM orders"
		var orders int
		if err := dbtest.Open(t, server, "shop").QueryRowContext(t.Context(), query).Scan(&orders); err != nil || orders != 30 {
			t.Fatalf("got %d orders, %v; want 30", orders, err)
		}
		if log := logged(); !strings.Contains(log, query) || strings.Contains(log, "CREATE TABLE") {
			t.Errorf("the log should hold the query and nothing from before it:\n%s", log)
		}
	})
}

// The corpus proves something only if its statements would succeed without the gateway.
func TestServerDoesNotStopWhatTheGatewayMust(t *testing.T) {
	dbtest.Each(t, dbtest.All, func(t *testing.T, server *testdb.Server) {
		dbtest.Shop(t, server)
		dir, err := server.ScratchDir()
		if err != nil {
			t.Fatal(err)
		}
		file := filepath.Join(dir, "out")
		write := "SELECT 1 INTO OUTFILE '" + file + "'"
		if server.Engine.Dialect() == classify.Postgres {
			write = fmt.Sprintf("SELECT dblink_exec('host=127.0.0.1 port=%d dbname=shop user=postgres', $$COPY (SELECT 1) TO '%s'$$)", server.Port, file)
		}
		dbtest.Exec(t, server, "shop", write)
		if data, err := os.ReadFile(file); err != nil || string(data) != "1\n" {
			t.Errorf("the file holds %q, %v", data, err)
		}
	})
}

func TestRestartKeepsPortAndData(t *testing.T) {
	dbtest.Each(t, dbtest.All, func(t *testing.T, server *testdb.Server) {
		dbtest.Shop(t, server)
		port := server.Port
		server.Stop()
		if server.Exec(t.Context(), "", "SELECT 1") == nil {
			t.Error("a stopped server answered")
		}
		if err := server.Restart(t.Context()); err != nil || server.Port != port {
			t.Fatalf("restart: %v, port %d became %d", err, port, server.Port)
		}
		dbtest.Exec(t, server, "shop", "SELECT * FROM orders")
	})
}

func TestCopiesOfATemplateShareNoData(t *testing.T) {
	dbtest.Each(t, dbtest.All, func(t *testing.T, server *testdb.Server) {
		dbtest.Shop(t, server)
		other := dbtest.Start(t, server.Engine, testdb.Options{})
		if other.Password != server.Password {
			t.Error("the second server was not copied from the first one's template")
		}
		if other.Exec(t.Context(), "shop", "SELECT 1") == nil {
			t.Error("the second server has the first one's database")
		}
	})
}

func TestPgBouncerLendsConnectionsAsItsModeSays(t *testing.T) {
	server := dbtest.Newest(t, classify.Postgres)
	dbtest.Exec(t, server, "", "CREATE ROLE pooled LOGIN PASSWORD 'secret'")
	for mode, wantShared := range map[testdb.PoolMode]bool{testdb.SessionPooling: false, testdb.TransactionPooling: true} {
		url := "postgres://pooled:secret@" + dbtest.PgBouncer(t, server, mode).Address() + "/postgres?sslmode=disable"
		backend := func() string {
			conn, err := pgconn.Connect(t.Context(), url)
			if err != nil {
				t.Fatal(err)
			}
			t.Cleanup(func() { conn.Close(t.Context()) })
			results, err := conn.Exec(t.Context(), "SELECT pg_backend_pid()").ReadAll()
			if err != nil {
				t.Fatal(err)
			}
			return string(results[0].Rows[0][0])
		}
		if first, second := backend(), backend(); (first == second) != wantShared {
			t.Errorf("in %s mode two idle clients had the backends %s and %s", mode, first, second)
		}
		if _, err := pgconn.Connect(t.Context(), url+"&search_path=x"); err == nil || !strings.Contains(err.Error(), "unsupported startup parameter") {
			t.Errorf("in %s mode a login with a startup parameter gave %v", mode, err)
		}
	}
}
