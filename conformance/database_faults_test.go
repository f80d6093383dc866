package conformance_test

import (
	"bytes"
	"database/sql"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/testing/dbtest"
	"github.com/selectgate/selectgate/internal/testing/testdb"
	"github.com/selectgate/selectgate/internal/testing/testgate"
)

// interrupt reads a result that has no end, and brings a fault about once the first row has come.
func (f *trial) interrupt(q querier, mark string, fault func()) error {
	f.t.Helper()
	rows, err := q.QueryContext(f.t.Context(), "SELECT "+streamed+"a.id AS "+mark+", repeat('x', 1000) FROM "+endless)
	if err != nil {
		f.t.Fatal(err)
	}
	if !rows.Next() {
		f.t.Fatal(rows.Err())
	}
	var faulting sync.WaitGroup
	faulting.Go(fault)
	defer faulting.Wait()
	for rows.Next() {
		continue
	}
	return errors.Join(rows.Err(), rows.Close())
}

func TestServiceResumesWhenTheDatabaseReturns(t *testing.T) {
	t.Parallel()
	for _, engine := range []testdb.Engine{testdb.Postgres15, testdb.MariaDB} {
		t.Run(string(engine), func(t *testing.T) {
			t.Parallel()
			server := dbtest.Start(t, engine, testdb.Options{})
			f := startTrial(t, testgate.Setup{Server: server, Limits: ample + "statement_timeout: 1h, max_bytes: 4GiB"})
			conn, reader := f.Conn(t), f.Conn(t)
			mustExec(t, conn, byDialect(server, "SET timezone = 'Asia/Tokyo'", "SET time_zone = '+09:00'"))
			prepared, err := conn.PrepareContext(t.Context(), byDialect(server,
				"SELECT current_setting('timezone') FROM orders WHERE id = $1", "SELECT @@time_zone FROM orders WHERE id = ?"))
			if err != nil {
				t.Fatal(err)
			}
			defer prepared.Close()

			mark := f.mark()
			if err := f.interrupt(reader, mark, server.Stop); err == nil {
				t.Error("the client took part of a result for the whole")
			}
			if call := f.Call(t, mark); call.Outcome != "error" || call.Rows == 0 {
				t.Errorf("recorded as %+v", call)
			}
			_, during := countRows(t.Context(), conn, orders(f.mark()))
			for _, err := range []error{during, f.Open(t).PingContext(t.Context())} {
				if testgate.Rule(err) != classify.RuleUpstream {
					t.Fatalf("with the database down: %v", err)
				}
				if _, said, _ := strings.Cut(err.Error(), "selectgate:"); strings.Contains(said, fmt.Sprint(":", server.Port)) || strings.Contains(said, server.User) {
					t.Errorf("the error names the upstream: %v", err)
				}
			}

			if err := server.Restart(t.Context()); err != nil {
				t.Fatal(err)
			}
			f.awaitService(conn, reader, f.bystander)
			var zone string
			if err := prepared.QueryRowContext(t.Context(), 1).Scan(&zone); err != nil || zone != byDialect(server, "Asia/Tokyo", "+09:00") {
				t.Errorf("the session came back with time zone %q and %v", zone, err)
			}
		})
	}
}

// When the whole database stalls, no cancel gets through to it either.
func TestDatabaseThatStallsInMidResult(t *testing.T) {
	eachAtOnce(t, func(t *testing.T, server *testdb.Server) {
		var stalled atomic.Bool
		stall := newBarrier(t)
		dsn := relayedDSN(t, server, pass, func(to net.Conn, piece []byte, ended <-chan struct{}) error {
			if stalled.Load() {
				_ = stall.wait() // never fails
			}
			return pass(to, piece, ended)
		})
		f := startTrial(t, testgate.Setup{Server: server, DSN: dsn, Limits: ample + "statement_timeout: 3s, max_bytes: 4GiB"})
		conn, mark := f.Conn(t), f.mark()
		// PostgreSQL's cancel needs no answer, so only MySQL's shows that the server is silent.
		rule, outcome := classify.Rule(byDialect(server, "timeout", "upstream")), byDialect(server, "timeout", "error")
		if err := f.interrupt(conn, mark, func() { stalled.Store(true) }); testgate.Rule(err) != rule {
			t.Errorf("the result ended with %v", err)
		}
		stall.lift()
		f.wantOthersGoOn()
		f.awaitService(conn)
		awaitRunning(t, server, mark, false)
		if call := f.Call(t, mark); call.Outcome != outcome {
			t.Errorf("recorded as %+v", call)
		}
	})
}

// wideRows returns a query of 30 rows of some width. From the middle of the 21st on, they say word in
// capitals, which the query's own text does not.
func wideRows(mark string, width int, word string) string {
	return fmt.Sprintf("SELECT concat(repeat('x', %d), repeat(CASE WHEN id > 20 THEN upper('%s') ELSE '' END, 3)) AS %s FROM orders ORDER BY id", width, word, mark)
}

func TestConnectionThatStallsOrDiesInMidRow(t *testing.T) {
	eachAtOnce(t, func(t *testing.T, server *testdb.Server) {
		stall := newBarrier(t)
		dsn := relayedDSN(t, server, pass, at("STALL_HERE", stall.wait, at("DIE_HERE", func() error { return net.ErrClosed }, pass)))
		f := startTrial(t, testgate.Setup{Server: server, DSN: dsn, Limits: ample + "statement_timeout: 3s"})
		cases := []struct {
			word    string
			width   int
			rule    classify.Rule
			outcome string
			call    *pending
		}{
			{word: "die_here", width: 10, rule: classify.RuleUpstream, outcome: "error"},
			{word: "die_here", width: 100_000, rule: classify.RuleUpstream, outcome: "error"},
			{word: "stall_here", width: 10, rule: classify.RuleTimeout, outcome: "timeout"},
			{word: "stall_here", width: 100_000, rule: classify.RuleTimeout, outcome: "timeout"},
		}
		var survivors []*sql.Conn
		for i, c := range cases {
			conn, mark := f.Conn(t), f.mark()
			if c.outcome != "timeout" {
				conn = f.otherConn() // which has all the time that it needs
			}
			cases[i].call = f.begin(conn, mark, wideRows(mark, c.width, c.word))
			// PostgreSQL's rows are streamed if they are wider than a buffer, and no error can follow half of one.
			if c.width > 32<<10 && f.Dialect == classify.Postgres {
				cases[i].rule = ""
			} else {
				survivors = append(survivors, conn)
			}
		}
		f.awaitReached(stall, "a result")
		f.wantOthersGoOn()
		for _, c := range cases {
			if rows, err := f.await(c.call); rows > 20 || err == nil || testgate.Rule(err) != c.rule {
				t.Errorf("%s at width %d: %d rows and %v, want rule %q", c.word, c.width, rows, err, c.rule)
			}
			if call := f.Call(t, c.call.mark); call.Outcome != c.outcome {
				t.Errorf("%s at width %d: recorded as %+v", c.word, c.width, call)
			}
		}
		f.awaitService(survivors...)
	})
}

// The server gets each cancel in a form that it accepts and that does nothing.
func TestDatabaseThatIgnoresACancel(t *testing.T) {
	eachAtOnce(t, func(t *testing.T, server *testdb.Server) {
		var ignored atomic.Int64
		dsn := relayedDSN(t, server, func(to net.Conn, piece []byte, ended <-chan struct{}) error {
			if isCancel(piece) {
				ignored.Add(1)
				if bytes.HasPrefix(piece, []byte(cancelRequest)) {
					piece[len(piece)-1]++
				}
				piece = bytes.Replace(piece, []byte(killQuery), fmt.Appendf(nil, "%*s", len(killQuery), "DO"), 1)
			}
			return pass(to, piece, ended)
		}, pass)
		// With a timeout of an hour, the server's own clock is no help.
		f := startTrial(t, testgate.Setup{Server: server, DSN: dsn, Limits: "statement_timeout: 1h, max_rows: 100, max_running: 3"})
		stile := f.newTurnstile()
		cancelling, overflowing, impatient := f.Conn(t), f.Conn(t), f.Conn(t)
		cancel := f.canceller(cancelling)
		mustExec(t, impatient, setTimeout(server, 1000))
		bystanding, mark := stile.enter(f.otherConn()), f.mark()
		// A server that is busy, unlike one that waits or writes, does not notice a closed socket by itself.
		cancelled := f.begin(cancelling, mark, slowQuery(mark))
		awaitRunning(t, server, mark, true)
		cancel()
		mark = f.mark()
		capped := f.begin(overflowing, mark, "SELECT "+streamed+"a.id AS "+mark+", repeat('x', 1000) FROM "+endless)
		mark = f.mark()
		timedOut := f.begin(impatient, mark, stile.query(mark))
		f.wantOthersGoOn()

		f.wantStopped(cancelled, "cancelled")
		f.wantStopped(capped, "overflow")
		f.wantStopped(timedOut, "timeout")
		for _, call := range []*pending{cancelled, capped, timedOut} {
			awaitRunning(t, server, call.mark, false)
		}
		if ignored.Load() < 2 {
			t.Errorf("only %d cancels came to be ignored", ignored.Load())
		}
		stile.open()
		f.wantWhole(bystanding)
		f.liftTimeout(impatient)
		for _, conn := range []*sql.Conn{cancelling, overflowing, impatient} {
			wantRows(t, conn, 30, orders(f.mark()))
		}
	})
}
