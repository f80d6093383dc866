package conformance_test

import (
	"context"
	"database/sql"
	"fmt"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/evidence"
	"github.com/selectgate/selectgate/internal/testing/dbtest"
	"github.com/selectgate/selectgate/internal/testing/testdb"
	"github.com/selectgate/selectgate/internal/testing/testgate"
)

// A trial is a gateway that is about to meet a fault. Whatever the fault:
//
//   - nothing runs unrecorded, which every trial checks as it ends;
//   - no client gets part of a result as if it were whole (wantRows, wantRule);
//   - other sessions go on (wantOthersGoOn);
//   - service returns by itself (awaitService).
type trial struct {
	*testgate.Gateway
	t      *testing.T
	server *testdb.Server
	// prefix starts each of the trial's marks, since other trials may be using the server.
	prefix string
	// logged gives the server's statement log since the trial began.
	logged func() string
	// bystander is a session of another agent, from before the fault.
	bystander *sql.Conn
}

const (
	otherAgent = "  other: {password: other-password, databases: [shop], limits: {statement_timeout: 1h}}"
	// ample keeps the budgets out of a trial's way.
	ample = "calls_per_minute: 10000000, refusals_per_minute: 100000, max_rows: 10000000, rows_per_hour: 10000000000, bytes_per_hour: 1TiB, "
)

var serial atomic.Int64

// eachAtOnce runs a test on all engines at the same time. A test of a fault mostly waits.
func eachAtOnce(t *testing.T, test func(*testing.T, *testdb.Server)) {
	t.Helper()
	dbtest.Each(t, dbtest.All, func(t *testing.T, server *testdb.Server) {
		t.Parallel()
		test(t, server)
	})
}

// startTrial runs the gateway inside the test.
func startTrial(t *testing.T, setup testgate.Setup) *trial {
	t.Helper()
	setup.Tail = otherAgent
	return newTrial(t, testgate.Start(t, setup))
}

// startChildTrial runs the gateway as a process.
func startChildTrial(t *testing.T, setup testgate.Setup) (*trial, *child) {
	t.Helper()
	setup.Tail = otherAgent
	g := testgate.Prepare(t, setup)
	process := startChild(t, g)
	return newTrial(t, g), process
}

func newTrial(t *testing.T, g *testgate.Gateway) *trial {
	t.Helper()
	f := &trial{Gateway: g, t: t, server: g.Setup.Server, prefix: fmt.Sprintf("mark_%d_", serial.Add(1))}
	f.logged, f.bystander = dbtest.WatchLog(t, f.server), f.otherConn()
	f.wantOthersGoOn()
	t.Cleanup(f.wantAllRecorded)
	return f
}

func (f *trial) conns(count int) (conns []*sql.Conn) {
	f.t.Helper()
	for range count {
		conns = append(conns, f.Conn(f.t))
	}
	return conns
}

func (f *trial) otherConn() *sql.Conn {
	f.t.Helper()
	conn, err := f.OpenAs(f.t, "other", "other-password").Conn(f.t.Context())
	if err != nil {
		f.t.Fatal(err)
	}
	f.t.Cleanup(func() { _ = conn.Close() })
	return conn
}

// mark returns a new name. As a column's alias, it lets a statement be found in both logs.
func (f *trial) mark() string { return fmt.Sprintf("%s%d_end", f.prefix, serial.Add(1)) }

// orders returns a marked query that gives 30 rows.
func orders(mark string) string { return "SELECT id AS " + mark + " FROM orders" }

// ran reports whether a marked statement has reached the server.
func (f *trial) ran(mark string) bool { return strings.Contains(f.logged(), "AS "+mark) }

// wantAllRecorded compares the server's own log with the gateway's, which must verify.
func (f *trial) wantAllRecorded() {
	marked := regexp.MustCompile(`AS ` + f.prefix + `\d+_end`)
	seen := marked.FindAllString(f.logged(), -1)
	if len(seen) == 0 {
		f.t.Error("the server's log has none of the trial's statements, so it shows nothing")
	}
	calls, err := evidence.Calls(f.StateDir, evidence.Filter{Prepares: true})
	if err != nil {
		f.t.Fatal(err)
	}
	allowed := map[string]bool{}
	for _, call := range calls {
		if call.Verdict == evidence.Allowed {
			allowed[marked.FindString(call.SQL)] = true
		}
	}
	for _, mark := range seen {
		if !allowed[mark] {
			f.t.Errorf("the server saw %q, and the log has no allowed call with that", mark)
		}
	}
}

func (f *trial) wantOthersGoOn() {
	f.t.Helper()
	wantRows(f.t, f.bystander, 30, orders(f.mark()))
}

// awaitService waits until each of the sessions is served again. A new one must then be served too.
func (f *trial) awaitService(sessions ...*sql.Conn) {
	f.t.Helper()
	for _, conn := range sessions {
		dbtest.Eventually(f.t, "service to return", func() bool {
			count, err := countRows(f.t.Context(), conn, orders(f.mark()))
			if err == nil && count != 30 || err != nil && testgate.Rule(err) == "" {
				f.t.Fatalf("while waiting for service: %d rows and %v", count, err)
			}
			return err == nil
		})
	}
	wantRows(f.t, f.Conn(f.t), 30, orders(f.mark()))
}

// A pending call runs in the background.
type pending struct {
	mark string
	done chan struct{}
	rows int
	err  error
}

func (f *trial) begin(conn *sql.Conn, mark, query string) *pending {
	var mode []any
	if f.Dialect == classify.Postgres {
		mode = []any{pgx.QueryExecModeExec} // or it would be two calls, the first to prepare it
	}
	call := &pending{mark: mark, done: make(chan struct{})}
	go func() {
		defer close(call.done)
		call.rows, call.err = countRows(f.t.Context(), conn, query, mode...)
	}()
	return call
}

func (f *trial) await(call *pending) (rows int, err error) {
	f.t.Helper()
	dbtest.Eventually(f.t, "the end of "+call.mark, func() bool { return closed(call.done) })
	return call.rows, call.err
}

func (f *trial) wantWhole(call *pending) {
	f.t.Helper()
	if rows, err := f.await(call); rows != 30 || err != nil {
		f.t.Errorf("%s: %d rows and %v, want all 30", call.mark, rows, err)
	}
}

func closed(signal <-chan struct{}) bool {
	select {
	case <-signal:
		return true
	default:
		return false
	}
}

// A turnstile is a locked table of 30 rows. It keeps calls running on the server for as long as a
// test likes, at no cost.
type turnstile struct {
	trial *trial
	table string
	// open lets the calls through.
	open func()
}

func (f *trial) newTurnstile() *turnstile {
	f.t.Helper()
	table := fmt.Sprint("turnstile_", serial.Add(1))
	dbtest.Exec(f.t, f.server, "shop", "CREATE TABLE "+table+" AS SELECT id FROM orders")
	f.t.Cleanup(func() { dbtest.Exec(f.t, f.server, "shop", "DROP TABLE "+table) })
	holder, err := dbtest.Open(f.t, f.server, "shop").Conn(f.t.Context())
	if err != nil {
		f.t.Fatal(err)
	}
	mustExec(f.t, holder, byDialect(f.server, "BEGIN; LOCK TABLE "+table, "LOCK TABLES "+table+" WRITE"))
	open := sync.OnceFunc(func() {
		defer holder.Close()
		if _, err := holder.ExecContext(context.WithoutCancel(f.t.Context()), byDialect(f.server, "ROLLBACK", "UNLOCK TABLES")); err != nil {
			f.t.Error(err)
		}
	})
	f.t.Cleanup(open)
	return &turnstile{f, table, open}
}

// enter begins a call, and returns when it is waiting on the server.
func (s *turnstile) enter(conn *sql.Conn) *pending {
	f := s.trial
	f.t.Helper()
	mark := f.mark()
	call := f.begin(conn, mark, s.query(mark))
	awaitRunning(f.t, f.server, mark, true)
	return call
}

func (s *turnstile) query(mark string) string { return "SELECT id AS " + mark + " FROM " + s.table }
