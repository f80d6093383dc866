package postgres_test

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/testing/dbtest"
	"github.com/selectgate/selectgate/internal/testing/testdb"
	"github.com/selectgate/selectgate/internal/testing/testgate"
)

// value returns the one value that a query gives.
func (r *raw) value(sql string) string {
	r.t.Helper()
	for _, line := range r.play(queries(sql)) {
		if quoted, ok := strings.CutPrefix(line, "row ["); ok {
			value, _ := strconv.Unquote(strings.TrimSuffix(quoted, "]"))
			return value
		}
	}
	r.t.Fatalf("%s gave no row", sql)
	return ""
}

func TestAStandbysRecoveryConflictIsOneThatDriversRetry(t *testing.T) {
	engine := dbtest.Newest(t, classify.Postgres).Engine
	primary := dbtest.Start(t, engine, testdb.Options{})
	standby := dbtest.Start(t, engine, testdb.Options{Args: []string{"--max_standby_streaming_delay=0"}})
	data := connectRaw(t, standby.DSN("postgres")).value("SHOW data_directory")
	standby.Stop()
	dbtest.Exec(t, primary, "postgres", "CREATE TABLE busy AS SELECT 1", "CREATE TABLE idle AS SELECT 1", fmt.Sprintf(
		`COPY (SELECT WHERE false) TO PROGRAM 'rm -r %[1]s && %s -D %[1]s -R -c fast -N -d "%[3]s"'`, data, primary.Bin("pg_basebackup"), primary.DSN("postgres")))
	if err := standby.Restart(t.Context()); err != nil {
		t.Fatal(err)
	}
	g := testgate.Start(t, testgate.Setup{Server: standby, Database: "postgres", Limits: "statement_timeout: 10m", Policy: "functions: {allow: [pg_sleep]}"})
	busy, idle, direct := connectRaw(t, g.URL()), connectRaw(t, g.URL()), connectRaw(t, standby.DSN("postgres"))
	idle.play(queries("BEGIN ISOLATION LEVEL REPEATABLE READ", "TABLE idle"))
	answer := make(chan []string)
	go func() { answer <- outcomes(busy.play(queries("BEGIN", "SELECT pg_sleep(600) FROM busy"))) }()
	dbtest.Eventually(t, "the query to run", func() bool {
		return direct.value("SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'") == "1"
	})

	dbtest.Exec(t, primary, "postgres", "ALTER TABLE idle ADD a int", "ALTER TABLE busy ADD a int")
	if got := <-answer; !slices.EqualFunc(got, []string{"done BEGIN", "ready T", "ERROR 40001", "ready E"}, strings.HasPrefix) {
		t.Errorf("the running query got %q", got)
	}
	idle.want(queries("TABLE idle"), "ERROR 40001", "ready E")
	for _, client := range []*raw{busy, idle} {
		client.want(queries("ROLLBACK", "SELECT 1"), "done", "ready I", "row", "done", "ready I")
	}
}

func TestAServerThatIsFullOrFrozenIsNotBlamedOnTheQuery(t *testing.T) {
	server := dbtest.Start(t, dbtest.Newest(t, classify.Postgres).Engine, testdb.Options{})
	dbtest.Exec(t, server, "postgres", "CREATE ROLE few LOGIN PASSWORD 'few' CONNECTION LIMIT 2") // the catalog's, and one link
	dsn := strings.Replace(server.DSN("postgres"), server.User+":"+server.Password, "few:few", 1)
	g := testgate.Start(t, testgate.Setup{Server: server, Database: "postgres", DSN: dsn})
	direct := connectRaw(t, server.DSN("postgres"))
	dbtest.Eventually(t, "the checks at the start to end", func() bool {
		return direct.value("SELECT count(*) <= 1 FROM pg_stat_activity WHERE usename = 'few'") == "t"
	})
	first := connectRaw(t, g.URL())
	dbtest.Eventually(t, "a first call", func() bool { return slices.Contains(first.play(queries("SELECT 1")), `row ["1"]`) })
	connectRaw(t, g.URL()).want(queries("SELECT 1"), "ERROR 08006 at 0: selectgate: upstream: the database is out of connections", "ready I")

	// It is the same if the catalog's connection is turned away, or a pooler does that.
	pooler := dbtest.PgBouncer(t, server, testdb.TransactionPooling, "max_client_conn = 1").DSN("postgres")
	pooled := testgate.Start(t, testgate.Setup{Server: server, Database: "postgres", DSN: pooler})
	dbtest.Eventually(t, "the pooler to be called full", func() bool {
		db := pooled.Open(t)
		defer db.Close()
		_, err := db.ExecContext(t.Context(), "SELECT 1")
		return strings.Contains(fmt.Sprint(err), "the database is out of connections")
	})

	first.play(queries("SET statement_timeout = 200"))
	for pid := range strings.FieldsSeq(direct.value(`SELECT concat_ws(' ', split_part(pg_read_file('postmaster.pid'), E'\n', 1), string_agg(pid::text, ' '))
		FROM pg_stat_activity WHERE usename = 'few'`)) {
		process, _ := strconv.Atoi(pid)
		if err := syscall.Kill(process, syscall.SIGSTOP); err != nil {
			t.Fatal(err)
		}
		defer func() { _ = syscall.Kill(process, syscall.SIGCONT) }()
	}
	first.want(queries("SELECT 1"), "ERROR 08006 at 0: selectgate: upstream: the database cannot be reached", "ready I")
}
