package admin_test

import (
	"context"
	"database/sql"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/config"
	"github.com/selectgate/selectgate/internal/evidence"
	"github.com/selectgate/selectgate/internal/server/admin"
	"github.com/selectgate/selectgate/internal/testing/dbtest"
	"github.com/selectgate/selectgate/internal/testing/testdb"
	"github.com/selectgate/selectgate/internal/testing/testgate"
)

func TestMain(m *testing.M) { dbtest.Main(m) }

// A gateway serves the database "control", whose table items has 1000 rows, to the agents "agent"
// and "other". Both may sleep.
type gateway struct {
	*testgate.Gateway
	t      *testing.T
	direct *sql.DB
}

var loaded = map[*testdb.Server]bool{}

func setup(t *testing.T, server *testdb.Server, limits string) testgate.Setup {
	if !loaded[server] {
		must(t, server.CreateDatabase(t.Context(), "control"))
		rows := make([]string, 1000)
		for i := range rows {
			rows[i] = fmt.Sprintf("(%d)", i)
		}
		dbtest.Exec(t, server, "control", "CREATE TABLE items (id int PRIMARY KEY)", "INSERT INTO items VALUES "+strings.Join(rows, ","))
		loaded[server] = true
	}
	const sleeps = "functions: {allow: [pg_sleep, sleep]}"
	return testgate.Setup{
		Server: server, Database: "control", Limits: "statement_timeout: 5m, " + limits, Policy: sleeps,
		Tail: "  other: {password: other-password, databases: [control], limits: {statement_timeout: 5m}, " + sleeps + "}",
	}
}

func start(t *testing.T, s testgate.Setup) *gateway {
	return &gateway{testgate.Start(t, s), t, dbtest.Open(t, s.Server, "control")}
}

// onEveryEngine is for what depends on how a server behaves.
func onEveryEngine(t *testing.T, limits string, test func(*testing.T, *gateway)) {
	dbtest.Each(t, dbtest.All, func(t *testing.T, server *testdb.Server) { test(t, start(t, setup(t, server, limits))) })
}

func onBothDialects(t *testing.T, limits string, test func(*testing.T, *gateway)) {
	for _, dialect := range []classify.Dialect{classify.Postgres, classify.MySQL} {
		t.Run(string(dialect), func(t *testing.T) { test(t, start(t, setup(t, dbtest.Newest(t, dialect), limits))) })
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Fatalf("got %v, want an error with %q", err, part)
		}
	}
}

func (g *gateway) try(request admin.Request) (*admin.Answer, error) {
	return admin.Do(g.t.Context(), g.StateDir, func() (*config.Config, error) { return config.Load(g.ConfigPath) }, request)
}

func (g *gateway) do(action admin.Action, name string) *admin.Answer {
	g.t.Helper()
	answer, err := g.try(admin.Request{Action: action, Name: name})
	must(g.t, err)
	return answer
}

func (g *gateway) token(ttl time.Duration) admin.Login {
	g.t.Helper()
	answer, err := g.try(admin.Request{Action: admin.Issue, Name: testgate.Agent, TTL: ttl, Principal: "ticket-7"})
	must(g.t, err)
	return answer.Login
}

func (g *gateway) connect(user, password string) (*sql.Conn, error) {
	conn, err := g.OpenAs(g.t, user, password).Conn(g.t.Context())
	if err == nil {
		g.t.Cleanup(func() { _ = conn.Close() })
	}
	return conn, err
}

func (g *gateway) session(user, password string) *sql.Conn {
	g.t.Helper()
	conn, err := g.connect(user, password)
	must(g.t, err)
	return conn
}

func (g *gateway) wantNoLogin(user, password string) {
	g.t.Helper()
	_, err := g.connect(user, password)
	wantError(g.t, err, g.pick("28P01", "1045"))
}

func (g *gateway) pick(postgres, mysql string) string {
	if g.Dialect == classify.Postgres {
		return postgres
	}
	return mysql
}

// read returns how many rows the client got, also before an error.
func read(conn *sql.Conn, query string) (count int, err error) {
	rows, err := conn.QueryContext(context.Background(), query)
	if err != nil {
		return 0, err
	}
	defer rows.Close()
	for rows.Next() {
		count++
	}
	return count, rows.Err()
}

func run(conn *sql.Conn, query string) error {
	_, err := conn.ExecContext(context.Background(), query)
	return err
}

// onServer counts the statements with the mark that the server's own process list shows as running.
func (g *gateway) onServer(mark string) (count int) {
	g.t.Helper()
	query := g.pick(
		"SELECT count(*) FROM pg_stat_activity WHERE state = 'active' AND pid <> pg_backend_pid() AND query LIKE '%MARK%'",
		"SELECT count(*) FROM information_schema.processlist WHERE id <> connection_id() AND info LIKE '%MARK%'")
	must(g.t, g.direct.QueryRowContext(g.t.Context(), strings.Replace(query, "MARK", mark, 1)).Scan(&count))
	return count
}

// begin starts a query that holds the mark, and waits until the server is running it.
func (g *gateway) begin(conn *sql.Conn, query, mark string) <-chan error {
	g.t.Helper()
	before, done := g.onServer(mark), make(chan error, 1)
	go func() { done <- run(conn, query) }() // not prepared first, which the server would also show as running
	g.t.Cleanup(func() { _ = g.Close() })    // a connection cannot be closed while its query runs
	dbtest.Eventually(g.t, "the server to run "+query, func() bool { return len(done) > 0 || g.onServer(mark) > before })
	if len(done) > 0 {
		g.t.Fatalf("%s ended early: %v", query, <-done)
	}
	return done
}

func (g *gateway) sleep(conn *sql.Conn, mark string) <-chan error {
	g.t.Helper()
	return g.begin(conn, "SELECT "+g.pick("pg_sleep", "sleep")+"(200) AS "+mark, mark)
}

func (g *gateway) waitUntilGone(mark string) {
	g.t.Helper()
	dbtest.Eventually(g.t, mark+" to leave the process list", func() bool { return g.onServer(mark) == 0 })
}

// event returns the latest event of a type, which must name this process's user as its operator.
func (g *gateway) event(kind string) (found evidence.Event) {
	g.t.Helper()
	for _, event := range g.Events(g.t) {
		if event.Type == kind {
			found = event
		}
	}
	if found.Operator == "" || found.Operator != admin.Operator() {
		g.t.Fatalf("the latest %s event is %+v", kind, found)
	}
	return found
}
