package conformance_test

import (
	"database/sql"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/go-sql-driver/mysql"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/gate"
	"github.com/selectgate/selectgate/internal/server/admin"
	"github.com/selectgate/selectgate/internal/testing/dbtest"
	"github.com/selectgate/selectgate/internal/testing/testdb"
	"github.com/selectgate/selectgate/internal/testing/testgate"
)

// canceller returns a function that cancels a session's call as drivers do, and waits for the
// gateway's word that it has: a CancelRequest on PostgreSQL, and KILL QUERY on MySQL.
func (f *trial) canceller(conn *sql.Conn) (cancel func()) {
	t := f.t
	t.Helper()
	var send func() error
	var err error
	if f.Dialect == classify.Postgres {
		err = conn.Raw(func(driver any) error {
			session := driver.(*stdlib.Conn).Conn().PgConn()
			send = func() error { return session.CancelRequest(t.Context()) }
			return nil
		})
	} else {
		killer, id := f.Conn(t), ""
		err = conn.QueryRowContext(t.Context(), "SELECT CONNECTION_ID()").Scan(&id)
		send = func() error {
			_, err := killer.ExecContext(t.Context(), killQuery+" "+id)
			return err
		}
	}
	if err != nil {
		t.Fatal(err)
	}
	return func() {
		if err := send(); err != nil {
			t.Errorf("cancelling: %v", err)
		}
	}
}

// outcomeOf says what a client's error tells it of how its call was stopped, in the log's words.
func outcomeOf(err error) string {
	postgres, _ := errors.AsType[*pgconn.PgError](err)
	my, _ := errors.AsType[*mysql.MySQLError](err)
	switch rule := testgate.Rule(err); {
	case rule == classify.RuleTimeout:
		return "timeout"
	case rule == classify.RuleRows, rule == classify.RuleBytes:
		return "overflow"
	case rule == "" && (postgres != nil && postgres.Code == "57014" || my != nil && my.Number == 1317):
		return "cancelled"
	}
	return ""
}

// wantStopped checks that the client and the log both know how a call was stopped.
func (f *trial) wantStopped(call *pending, outcome string) {
	f.t.Helper()
	if rows, err := f.await(call); outcomeOf(err) != outcome {
		f.t.Errorf("%d rows and %v, want the outcome %s", rows, err, outcome)
	}
	if recorded := f.Call(f.t, call.mark); recorded.Outcome != outcome {
		f.t.Errorf("recorded as %+v, want the outcome %s", recorded, outcome)
	}
}

// liftTimeout takes back a session's own timeout, to which that statement is itself still subject.
func (f *trial) liftTimeout(conn *sql.Conn) {
	f.t.Helper()
	dbtest.Eventually(f.t, "the timeout to be lifted", func() bool {
		_, err := conn.ExecContext(f.t.Context(), setTimeout(f.server, 0))
		if err != nil && outcomeOf(err) != "timeout" {
			f.t.Fatal(err)
		}
		return err == nil
	})
}

// The gateway stops three calls, each for another reason. Its cancels are held up on their way to the
// server until those calls have ended and the next are running.
func TestGatewaysLateCancelHitsNoOtherCall(t *testing.T) {
	eachAtOnce(t, func(t *testing.T, server *testdb.Server) {
		answers, cancels := newBarrier(t), newBarrier(t)
		var held, delivered atomic.Int64
		dsn := relayedDSN(t, server, func(to net.Conn, piece []byte, ended <-chan struct{}) error {
			if isCancel(piece) {
				held.Add(1)
				_ = cancels.wait() // never fails
				go func() { <-ended; delivered.Add(1) }()
			}
			return pass(to, piece, ended)
		}, at("WAIT_HERE", answers.wait, pass))
		f := startTrial(t, testgate.Setup{Server: server, DSN: dsn, Limits: "statement_timeout: 1h, max_bytes: 10KiB"})
		stile := f.newTurnstile()
		cancelling, overflowing, impatient := f.Conn(t), f.Conn(t), f.Conn(t)
		cancel := f.canceller(cancelling)
		mustExec(t, impatient, setTimeout(server, 1000))
		begin := func(conn *sql.Conn, width int) *pending {
			mark := f.mark()
			return f.begin(conn, mark, wideRows(mark, width, "wait_here"))
		}

		cancelled := begin(cancelling, 1)
		f.awaitReached(answers, "a result")
		timedOut, capped := begin(impatient, 1), begin(overflowing, 1000)
		cancel()
		dbtest.Eventually(t, "a cancel for each call", func() bool { return held.Load() >= 3 })
		answers.lift()
		f.wantStopped(cancelled, "cancelled")
		f.wantStopped(timedOut, "timeout")
		f.wantStopped(capped, "overflow")

		f.liftTimeout(impatient)
		next := []*pending{stile.enter(cancelling), stile.enter(impatient), stile.enter(overflowing), stile.enter(f.bystander)}
		cancels.lift()
		dbtest.Eventually(t, "the server to act on the cancels", func() bool { return delivered.Load() == held.Load() })
		stile.open()
		for _, call := range next {
			f.wantWhole(call)
		}
	})
}

// A cancel races with the end of its call, by the client's wish or at a cap, or comes after it.
func TestRacingCancelHitsNoOtherCall(t *testing.T) {
	eachAtOnce(t, func(t *testing.T, server *testdb.Server) {
		f := startTrial(t, testgate.Setup{Server: server, Limits: "statement_timeout: 1h, max_rows: 30"})
		stile, conn := f.newTurnstile(), f.Conn(t)
		bystanding := stile.enter(f.bystander)
		cancel := f.canceller(conn)
		for i := range 20 {
			var racing sync.WaitGroup
			racing.Go(cancel)
			rows, err := countRows(t.Context(), conn, fmt.Sprintf("SELECT a.id AS %s FROM orders a, orders b, orders c WHERE b.id + c.id < %d GROUP BY a.id", f.mark(), i+3))
			// A call that is cancelled before it could run is refused with rule timeout.
			if racing.Wait(); err == nil && rows != 30 || err != nil && outcomeOf(err) == "" {
				t.Fatalf("a cancelled call gave %d rows and %v", rows, err)
			}
			wantRows(t, conn, 30, orders(f.mark()))
			wantRule(t, conn, classify.RuleRows, fmt.Sprintf("SELECT a.id AS %s FROM orders a, orders b, orders c LIMIT %d", f.mark(), 31+60*i*i))
			wantRows(t, conn, 30, orders(f.mark()))
		}
		cancel() // with no call running
		next := stile.enter(conn)
		stile.open()
		f.wantWhole(next)
		f.wantWhole(bystanding)
	})
}

// KILL QUERY is a call, and waits for its record. A slow disk must not carry it over to a call that
// was sent after it. A CancelRequest has no record, and acts at once.
func TestKillThatWaitsForItsRecordHitsNoLaterCall(t *testing.T) {
	dbtest.Each(t, classify.MySQL, func(t *testing.T, server *testdb.Server) {
		t.Parallel()
		var syncs syncHold
		f := startTrial(t, testgate.Setup{Server: server, Limits: "statement_timeout: 1h", Sync: syncs.sync})
		stile, conn := f.newTurnstile(), f.Conn(t)
		cancel, held := f.canceller(conn), syncs.hold(t, killQuery)
		var killing sync.WaitGroup
		killing.Go(cancel)
		f.awaitReached(held, "the record of the kill")
		mark := f.mark()
		next := f.begin(conn, mark, stile.query(mark))
		dbtest.Eventually(t, "the next call to begin", func() bool {
			answer, err := admin.Send(t.Context(), f.StateDir, admin.Request{Action: admin.Sessions})
			return err == nil && slices.ContainsFunc(answer.Sessions, func(s gate.SessionStatus) bool {
				return s.Running != nil && strings.Contains(s.Running.SQL, mark)
			})
		})
		held.lift()
		killing.Wait()
		stile.open()
		f.wantWhole(next)
	})
}
