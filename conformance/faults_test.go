package conformance_test

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/evidence"
	"github.com/selectgate/selectgate/internal/testdb"
	"github.com/selectgate/selectgate/internal/testdb/dbtest"
	"github.com/selectgate/selectgate/internal/testgate"
)

var marker = regexp.MustCompile(`marker_\d+_end`)

func TestAfterKill9EverythingTheServerSawIsInTheLog(t *testing.T) {
	dbtest.Each(t, dbtest.All, func(t *testing.T, server *testdb.Server) {
		g := testgate.Prepare(t, testgate.Setup{Server: server, Limits: "calls_per_minute: 10000000"})
		logged := dbtest.WatchLog(t, server)
		random := rand.New(rand.NewPCG(2, 9)) //nolint:gosec // seeded on purpose
		var serial atomic.Int64
		for range 20 { // a hundred times over the five engines
			kill := startChild(t, g)
			killAt, reached := serial.Load()+20+random.Int64N(100), make(chan struct{})
			var load sync.WaitGroup
			for client := range 6 {
				conn := g.Conn(t)
				load.Go(func() {
					for err := error(nil); err == nil; {
						n := serial.Add(1)
						if n == killAt {
							close(reached)
						}
						query := fmt.Sprintf("SELECT id AS marker_%d_end FROM orders", n)
						if client%2 == 0 {
							_, err = countRows(t.Context(), conn, query)
						} else {
							_, err = countRows(t.Context(), conn, query+" WHERE id = "+byDialect(server, "$1", "?"), 1)
						}
					}
				})
			}
			<-reached
			kill()
			load.Wait()
			if _, err := evidence.Verify(g.StateDir); err != nil {
				t.Fatalf("after the kill: %v", err)
			}
		}

		calls, err := evidence.Calls(g.StateDir, evidence.Filter{Prepares: true})
		if err != nil {
			t.Fatal(err)
		}
		recorded := map[string]bool{}
		for _, call := range calls {
			recorded[marker.FindString(call.SQL)] = true
		}
		seen := marker.FindAllString(logged(), -1)
		if len(seen) < 50 {
			t.Fatalf("the server saw only %d statements", len(seen))
		}
		for _, mark := range seen {
			if !recorded[mark] {
				t.Errorf("the server saw %s, and the log does not have it", mark)
			}
		}
	})
}

// The page cache outlives a kill, so only a sync that is held back can show that the gateway waits for it.
func TestNothingIsSentUntilTheRecordIsSynced(t *testing.T) {
	dbtest.Each(t, dbtest.All, func(t *testing.T, server *testdb.Server) {
		var hold atomic.Pointer[string]
		entered, proceed := make(chan struct{}), make(chan struct{})
		g := testgate.Start(t, testgate.Setup{Server: server, Sync: func(file *os.File) error {
			if mark := hold.Load(); mark != nil {
				if content, _ := os.ReadFile(file.Name()); strings.Contains(string(content), *mark) {
					hold.Store(nil)
					entered <- struct{}{}
					<-proceed
				}
			}
			return file.Sync()
		}})
		conn, direct := g.Conn(t), dbtest.Open(t, server, "shop")
		for mark, args := range map[string][]any{"held_text": nil, "held_prepared": {1}} {
			query := "SELECT 1 AS " + mark + strings.Repeat(" FROM orders WHERE id = "+byDialect(server, "$1", "?"), len(args))
			logged := dbtest.WatchLog(t, server)
			hold.Store(&mark)
			var call sync.WaitGroup
			call.Go(func() { wantRows(t, conn, 1, query, args...) })
			<-entered
			for range 50 { // ample time for the server to get to a statement that had been sent
				wantRows(t, direct, 1, "SELECT 1")
			}
			awaitRunning(t, server, mark, false)
			if sent := regexp.MustCompile(`AS ` + mark); sent.MatchString(logged()) {
				t.Errorf("%s reached the server while its sync was held back", mark)
			}
			proceed <- struct{}{}
			call.Wait()
			if !strings.Contains(logged(), "AS "+mark) {
				t.Errorf("%s is not in the server's log at all, so the check above shows nothing", mark)
			}
		}
	})
}

func TestCallsAreRefusedWhileTheLogCannotBeWritten(t *testing.T) {
	dbtest.Each(t, dbtest.All, func(t *testing.T, server *testdb.Server) {
		var failing atomic.Bool
		g := testgate.Start(t, testgate.Setup{Server: server, Sync: func(file *os.File) error {
			if failing.Load() {
				return syscall.ENOSPC
			}
			return file.Sync()
		}})
		conn, logged := g.Conn(t), dbtest.WatchLog(t, server)
		failing.Store(true)
		wantRule(t, conn, classify.RuleAudit, "SELECT 1 AS unrecorded")
		wantRule(t, conn, classify.RuleAudit, "SELECT 2 AS unrecorded FROM orders WHERE id = "+byDialect(server, "$1", "?"), 1)
		if err := g.Open(t).PingContext(t.Context()); testgate.Rule(err) != classify.RuleAudit {
			t.Errorf("a login that cannot be recorded gave %v", err)
		}
		failing.Store(false)
		dbtest.Eventually(t, "service to return", func() bool {
			_, err := countRows(t.Context(), conn, "SELECT 1 AS recorded_again")
			return err == nil
		})
		if text := logged(); strings.Contains(text, "unrecorded") || !strings.Contains(text, "recorded_again") {
			t.Errorf("the server logged:\n%s", text)
		}
	})
}

func TestServiceResumesWhenTheDatabaseReturns(t *testing.T) {
	for _, engine := range []testdb.Engine{testdb.Postgres15, testdb.MariaDB} {
		t.Run(string(engine), func(t *testing.T) {
			server := dbtest.Start(t, engine, testdb.Options{})
			g := testgate.Start(t, testgate.Setup{Server: server})
			conn := g.Conn(t)
			mustExec(t, conn, byDialect(server, "SET timezone = 'Asia/Tokyo'", "SET time_zone = '+09:00'"))
			prepared, err := conn.PrepareContext(t.Context(), byDialect(server,
				"SELECT current_setting('timezone') FROM orders WHERE id = $1", "SELECT @@time_zone FROM orders WHERE id = ?"))
			if err != nil {
				t.Fatal(err)
			}
			defer prepared.Close()

			server.Stop()
			_, during := countRows(t.Context(), conn, "SELECT * FROM orders")
			for _, err := range []error{during, g.Open(t).PingContext(t.Context())} {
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
			var zone string
			dbtest.Eventually(t, "service to return", func() bool {
				err := prepared.QueryRowContext(t.Context(), 1).Scan(&zone)
				if err != nil && testgate.Rule(err) != classify.RuleUpstream {
					t.Fatal(err)
				}
				return err == nil
			})
			if zone != byDialect(server, "Asia/Tokyo", "+09:00") {
				t.Errorf("the session came back with time zone %s", zone)
			}
		})
	}
}

// A database that stalls also ignores every cancel, since nothing of it gets through.
func TestDatabaseThatStallsOrDiesInMidResult(t *testing.T) {
	dbtest.Each(t, dbtest.All, func(t *testing.T, server *testdb.Server) {
		t.Parallel()
		address, cut, stall := startProxy(t, server.Address())
		setup := testgate.Setup{
			Server: server, DSN: strings.Replace(server.DSN("shop"), server.Address(), address, 1),
			Limits: "statement_timeout: 3s, max_rows: 10000000, rows_per_hour: 10000000000, max_bytes: 4GiB",
		}
		g := testgate.Start(t, setup)
		for want, fault := range map[classify.Rule]func() (undo func()){
			classify.RuleTimeout:  func() func() { stall.Lock(); return stall.Unlock },
			classify.RuleUpstream: func() func() { cut(); return func() {} },
		} {
			conn := g.Conn(t)
			rows, err := conn.QueryContext(t.Context(), "SELECT "+streamed+"a.id FROM "+endless)
			if err != nil || !rows.Next() {
				t.Fatal(err)
			}
			undo := fault()
			for rows.Next() {
				continue
			}
			undo()
			if err := errors.Join(rows.Err(), rows.Close()); testgate.Rule(err) != want {
				t.Errorf("the result ended with %v, want rule %s", err, want)
			}
			dbtest.Eventually(t, "service to return", func() bool {
				count, err := countRows(t.Context(), conn, "SELECT id FROM orders")
				return count == 30 && err == nil
			})
		}
	})
}

func TestShutdownEndsCallsCleanly(t *testing.T) {
	dbtest.Each(t, dbtest.All, func(t *testing.T, server *testdb.Server) {
		g := testgate.Start(t, testgate.Setup{Server: server, Limits: "statement_timeout: 1h"})
		conn := g.Conn(t)
		var call sync.WaitGroup
		call.Go(func() {
			if _, err := conn.ExecContext(t.Context(), slowQuery("interrupted")); testgate.Rule(err) != classify.RuleHalted {
				t.Errorf("the call ended with %v", err)
			}
		})
		awaitRunning(t, server, "interrupted", true)
		if err := g.Close(); err != nil {
			t.Fatal(err)
		}
		call.Wait()
		awaitRunning(t, server, "interrupted", false)
		var types []string
		for _, event := range g.Events(t) {
			types = append(types, event.Type)
		}
		if got := strings.Join(types, " "); got != "start login logout stop" || g.Call(t, "interrupted").Outcome != "cancelled" {
			t.Errorf("recorded events %q and %+v", got, g.Call(t, "interrupted"))
		}
	})
}

func TestCrowdsDisturbNobody(t *testing.T) {
	for _, engine := range []testdb.Engine{testdb.Postgres15, testdb.MariaDB} {
		t.Run(string(engine), func(t *testing.T) {
			g := testgate.Start(t, testgate.Setup{Server: dbtest.On(t, engine), Limits: "max_statement_bytes: 300KiB, statement_timeout: 10m"})
			bystander := g.Conn(t)
			var first net.Conn
			for range 2000 {
				silent, err := new(net.Dialer).DialContext(t.Context(), "tcp", g.Addr)
				if err != nil {
					t.Fatal(err)
				}
				defer silent.Close()
				first = cmp.Or(first, silent)
			}
			wantRows(t, g.Conn(t), 1, "SELECT 1")
			if _, err := io.ReadAll(first); err != nil {
				t.Errorf("a socket that never logs in was not closed: %v", err)
			}

			var largest sync.WaitGroup
			for i := range 12 {
				conn := g.Conn(t)
				largest.Go(func() { wantRows(t, conn, 1, fmt.Sprintf("SELECT %2d, '%s'", i, strings.Repeat("x", 300<<10-13))) })
			}
			wantRows(t, bystander, 30, "SELECT id FROM orders")
			largest.Wait()
		})
	}
}
