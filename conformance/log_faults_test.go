package conformance_test

import (
	"bytes"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/evidence"
	"github.com/selectgate/selectgate/internal/evidence/logfile"
	"github.com/selectgate/selectgate/internal/testing/dbtest"
	"github.com/selectgate/selectgate/internal/testing/testdb"
	"github.com/selectgate/selectgate/internal/testing/testgate"
)

func TestAfterKill9EverythingTheServerSawIsInTheLog(t *testing.T) {
	eachAtOnce(t, func(t *testing.T, server *testdb.Server) {
		f, gateway := startChildTrial(t, testgate.Setup{Server: server, Limits: ample})
		random := rand.New(rand.NewPCG(2, 9)) //nolint:gosec // seeded on purpose
		// An answer takes several writes, so that a kill can fall between them.
		const wide = ", repeat('x', 1500) FROM orders"
		for range 20 { // a hundred times over the five engines
			var begun atomic.Int64
			var killed atomic.Bool
			killAt := 20 + random.Int64N(100)
			var load sync.WaitGroup
			for client, conn := range f.conns(6) {
				load.Go(func() {
					for err := error(nil); err == nil; {
						var rows int
						if begun.Add(1) == killAt {
							load.Go(func() { killed.Store(true); gateway.kill() })
						}
						if query := "SELECT id AS " + f.mark() + wide; client%2 == 0 {
							rows, err = countRows(t.Context(), conn, query)
						} else {
							rows, err = countRows(t.Context(), conn, query+" WHERE id > "+byDialect(server, "$1", "?"), 0)
						}
						if err == nil && rows != 30 || err != nil && !killed.Load() {
							t.Errorf("%d rows and %v", rows, err)
						}
					}
				})
			}
			if load.Wait(); t.Failed() {
				return
			}
			if _, err := evidence.Verify(f.StateDir); err != nil {
				t.Fatalf("after the kill: %v", err)
			}
			gateway = startChild(t, f.Gateway)
		}
		f.awaitService()
	})
}

// recoveries returns the log's notes of its own troubles.
func (f *trial) recoveries() []evidence.Event {
	return slices.DeleteFunc(f.Events(f.t), func(event evidence.Event) bool { return event.Type != logfile.EventRecovered })
}

func TestTornLastRecordIsNotedAndServiceReturns(t *testing.T) {
	eachAtOnce(t, func(t *testing.T, server *testdb.Server) {
		f, gateway := startChildTrial(t, testgate.Setup{Server: server})
		whole, torn := f.mark(), f.mark()
		wantRows(t, f.Conn(t), 30, orders(whole))
		f.Call(t, whole)
		gateway.kill()

		// Another call's intent, as far as it had got when the power failed.
		files, err := logfile.List(logfile.Dir(f.StateDir))
		if err != nil {
			t.Fatal(err)
		}
		last := files[len(files)-1].Path
		content, err := os.ReadFile(last)
		if err != nil {
			t.Fatal(err)
		}
		content = content[:bytes.LastIndexByte(content, '\n')+1] // the kill may have torn a line itself
		before, _, _ := bytes.Cut(content, []byte(whole))
		fragment := string(before[bytes.LastIndexByte(before, '\n')+1:]) + torn
		if err := os.WriteFile(last, append(content, fragment...), 0o600); err != nil {
			t.Fatal(err)
		}

		startChild(t, f.Gateway)
		f.bystander = f.otherConn()
		f.wantOthersGoOn()
		f.awaitService()
		if summary, err := evidence.Verify(f.StateDir); err != nil || summary.TornBytes != 0 {
			t.Errorf("after the restart: %+v, %v", summary, err)
		}
		if noted := f.recoveries(); len(noted) != 1 || noted[0].Details["torn_bytes"] != strconv.Itoa(len(fragment)) {
			t.Errorf("%d bytes were torn, and the log notes %+v", len(fragment), noted)
		}
		if slices.ContainsFunc(f.Calls(t), func(call evidence.Call) bool { return strings.Contains(call.SQL, torn) }) {
			t.Error("the torn record was taken for a call")
		}
		if call := f.Call(t, whole); call.Outcome != evidence.OK || call.Rows != 30 {
			t.Errorf("the last whole call is recorded as %+v", call)
		}
	})
}

// A syncHold holds back every sync of a file that has a given mark in it.
type syncHold struct {
	mu      sync.Mutex
	mark    string
	barrier *barrier
}

func (h *syncHold) hold(t *testing.T, mark string) *barrier {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.mark, h.barrier = mark, newBarrier(t)
	return h.barrier
}

func (h *syncHold) sync(file *os.File) error {
	h.mu.Lock()
	mark, barrier := h.mark, h.barrier
	h.mu.Unlock()
	if barrier != nil {
		if content, _ := os.ReadFile(file.Name()); bytes.Contains(content, []byte(mark)) {
			_ = barrier.wait() // never fails
		}
	}
	return file.Sync()
}

// The page cache outlives a kill, so only a sync that is held back can show that the gateway waits for it.
func TestNothingIsSentUntilTheRecordIsSynced(t *testing.T) {
	eachAtOnce(t, func(t *testing.T, server *testdb.Server) {
		var syncs syncHold
		f := startTrial(t, testgate.Setup{Server: server, Sync: syncs.sync})
		conn, direct := f.Conn(t), dbtest.Open(t, server, "shop")
		for _, args := range [][]any{nil, {0}} {
			mark := f.mark()
			held := syncs.hold(t, mark)
			var call sync.WaitGroup
			call.Go(func() {
				wantRows(t, conn, 30, orders(mark)+strings.Repeat(" WHERE id > "+byDialect(server, "$1", "?"), len(args)), args...)
			})
			f.awaitReached(held, "the sync")
			for range 50 { // ample time for the server to get to a statement that had been sent
				wantRows(t, direct, 1, "SELECT 1")
			}
			awaitRunning(t, server, mark, false)
			if f.ran(mark) {
				t.Errorf("with %d parameters, a statement reached the server while its sync was held back", len(args))
			}
			held.lift()
			if call.Wait(); !f.ran(mark) {
				t.Errorf("%s is not in the server's log at all, so the check above shows nothing", mark)
			}
		}
	})
}

// outlastLogOutage puts a trial through a time in which the log cannot be written, for a cause that
// the log must note afterwards.
func (f *trial) outlastLogOutage(cause syscall.Errno, begin func() (end func())) {
	t := f.t
	conn, stile := f.Conn(t), f.newTurnstile()
	running := stile.enter(f.bystander)
	end := begin()

	// The log may have some room left, so the first calls may be served. wantAllRecorded covers those.
	dbtest.Eventually(t, "a call to be refused", func() bool {
		rows, err := countRows(t.Context(), conn, orders(f.mark())+" /* "+strings.Repeat("x", 10_000)+" */")
		if err == nil && rows != 30 || err != nil && testgate.Rule(err) != classify.RuleAudit {
			t.Fatalf("%d rows and %v", rows, err)
		}
		return err != nil
	})
	if err := f.Open(t).PingContext(t.Context()); testgate.Rule(err) != classify.RuleAudit {
		t.Errorf("a login that cannot be recorded gave %v", err)
	}
	text, prepared := f.mark(), f.mark()
	wantRule(t, conn, classify.RuleAudit, orders(text))
	wantRule(t, conn, classify.RuleAudit, orders(prepared)+" WHERE id > "+byDialect(f.server, "$1", "?"), 0)
	stile.open()
	f.wantWhole(running) // it was on record before the fault

	end()
	f.awaitService(conn, f.bystander)
	if f.ran(text) || f.ran(prepared) {
		t.Error("a statement that could not be recorded reached the server")
	}
	if call := f.Call(t, running.mark); call.Outcome != evidence.OK || call.Rows != 30 {
		t.Errorf("the call that ended during the outage is recorded as %+v", call)
	}
	if noted := f.recoveries(); !slices.ContainsFunc(noted, func(event evidence.Event) bool { return strings.Contains(event.Error, cause.Error()) }) {
		t.Errorf("the cause was %q, and the log notes %+v", cause, noted)
	}
}

func TestFailingSyncRefusesCallsUntilItWorks(t *testing.T) {
	eachAtOnce(t, func(t *testing.T, server *testdb.Server) {
		var failing atomic.Bool
		f := startTrial(t, testgate.Setup{Server: server, Limits: ample, Sync: func(file *os.File) error {
			if failing.Load() {
				return syscall.EIO
			}
			return file.Sync()
		}})
		conn := f.Conn(t)
		f.outlastLogOutage(syscall.EIO, func() func() {
			failing.Store(true)
			wantRule(t, conn, classify.RuleAudit, orders(f.mark())) // its write succeeds, which is not enough
			return func() { failing.Store(false) }
		})
	})
}
