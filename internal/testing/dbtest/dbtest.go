// Package dbtest gives tests real database servers and the corpus.
//
// Each and On share one server per engine among all tests of a binary, started at first use, so a
// package that calls them needs:
//
//	func TestMain(m *testing.M) { dbtest.Main(m) }
//
// A missing engine skips the test, or fails it when CI=true. SELECTGATE_TEST_ENGINES narrows the
// engines to a comma-separated list of prefixes of their names, such as "pg15,maria". With -short every
// test that needs a server is skipped.
package dbtest

import (
	"context"
	"database/sql"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/testing/testdb"
	"github.com/selectgate/selectgate/internal/upstream/facts"
)

// All is the dialect that stands for every engine.
const All classify.Dialect = ""

var (
	mu      sync.Mutex
	running bool                                                 // whether Run is there to close the shared servers
	shared  = map[testdb.Engine]func() (*testdb.Server, error){} // each starts its server once
	shops   = map[*testdb.Server]func() error{}                  // each loads the corpus schema once
)

// Main runs the tests, closes the shared servers and exits.
func Main(m *testing.M) { os.Exit(Run(m)) }

// Run is Main for a TestMain that has more to clean up. It returns the exit status.
func Run(m *testing.M) int {
	running = true
	status := m.Run()
	for _, start := range shared {
		if server, err := start(); err == nil {
			if err := server.Close(); err != nil {
				fmt.Fprintln(os.Stderr, err)
				status = 1
			}
		}
	}
	return status
}

// Each runs test as a subtest on the shared server of each engine of a dialect, or of All.
func Each(t *testing.T, dialect classify.Dialect, test func(t *testing.T, server *testdb.Server)) {
	t.Helper()
	for _, engine := range append(testdb.Engines(), testdb.Older...) {
		if (dialect == All || engine.Dialect() == dialect) && selected(engine) {
			t.Run(string(engine), func(t *testing.T) { test(t, On(t, engine)) })
		}
	}
}

// Newest returns the shared server of the dialect's newest engine that is installed and selected.
func Newest(tb testing.TB, dialect classify.Dialect) *testdb.Server {
	tb.Helper()
	engines := testdb.Engines(dialect)
	for _, engine := range slices.Backward(slices.Concat(testdb.Older, engines)) {
		if _, err := engine.Find(); engine.Dialect() == dialect && selected(engine) && (err == nil || inCI()) {
			return On(tb, engine)
		}
	}
	return On(tb, engines[0])
}

// On returns the shared server of one engine. A test that stops its server uses Start instead.
func On(tb testing.TB, engine testdb.Engine) *testdb.Server {
	tb.Helper()
	Need(tb, engine)
	if !running {
		tb.Fatal("add to this package: func TestMain(m *testing.M) { dbtest.Main(m) }")
	}
	mu.Lock()
	start, ok := shared[engine]
	if !ok {
		start = sync.OnceValues(func() (*testdb.Server, error) {
			return startFromTemplate(context.Background(), engine, testdb.Options{})
		})
		shared[engine] = start
	}
	mu.Unlock()
	server, err := start()
	check(tb, err)
	return server
}

// Start returns a server for this test alone, which is closed when the test ends.
func Start(tb testing.TB, engine testdb.Engine, options testdb.Options) *testdb.Server {
	tb.Helper()
	Need(tb, engine)
	server, err := startFromTemplate(tb.Context(), engine, options)
	check(tb, err)
	tb.Cleanup(func() { check(tb, server.Close()) })
	return server
}

// startFromTemplate keeps the templates in the user's cache, so each engine is initialised once on a machine.
func startFromTemplate(ctx context.Context, engine testdb.Engine, options testdb.Options) (*testdb.Server, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return nil, err
	}
	options.Templates = filepath.Join(cache, "selectgate", "templates")
	return testdb.Start(ctx, engine, options)
}

// PgBouncer puts a pooler in front of a PostgreSQL server until the test ends. Give its DSN to testgate.Setup.
func PgBouncer(tb testing.TB, server *testdb.Server, mode testdb.PoolMode, settings ...string) *testdb.PgBouncer {
	tb.Helper()
	if _, err := testdb.FindPgBouncer(); err != nil {
		Missing(tb, err)
	}
	pooler, err := server.StartPgBouncer(tb.Context(), mode, settings...)
	check(tb, err)
	tb.Cleanup(func() { check(tb, pooler.Close()) })
	return pooler
}

// SkipIfShort leaves a test that starts a server out of `make test-quick`.
func SkipIfShort(tb testing.TB) {
	tb.Helper()
	if testing.Short() {
		tb.Skip("-short leaves out the tests that start a server")
	}
}

// Need ends the test unless the engine is installed and selected.
func Need(tb testing.TB, engine testdb.Engine) {
	tb.Helper()
	SkipIfShort(tb)
	if !selected(engine) {
		tb.Skipf("SELECTGATE_TEST_ENGINES leaves out %s", engine)
	}
	if _, err := engine.Find(); err != nil {
		Missing(tb, err)
	}
}

// Missing ends a test that lacks a program: it skips, or fails when CI=true.
func Missing(tb testing.TB, why error) {
	tb.Helper()
	if inCI() {
		tb.Fatal(why)
	}
	tb.Skip(why)
}

func inCI() bool { return os.Getenv("CI") == "true" }

func selected(engine testdb.Engine) bool {
	return slices.ContainsFunc(strings.Split(os.Getenv("SELECTGATE_TEST_ENGINES"), ","), func(prefix string) bool {
		return prefix == string(engine) || strings.HasPrefix(string(engine), prefix) && !slices.Contains(testdb.Older, engine)
	})
}

// Exec runs scripts as the superuser, and fails the test on an error. It also works in a cleanup.
func Exec(tb testing.TB, server *testdb.Server, database string, scripts ...string) {
	tb.Helper()
	check(tb, server.Exec(context.WithoutCancel(tb.Context()), database, scripts...))
}

// Open returns direct connections as the superuser, which are closed when the test ends.
func Open(tb testing.TB, server *testdb.Server, database string) *sql.DB {
	tb.Helper()
	db, err := server.Open(database)
	check(tb, err)
	tb.Cleanup(func() { check(tb, db.Close()) })
	return db
}

// WatchLog returns a function that gives what the server's statement log has gained since this call.
func WatchLog(tb testing.TB, server *testdb.Server) func() string {
	tb.Helper()
	_, offset, err := server.Log(testdb.EndOfLog)
	check(tb, err)
	return func() string {
		tb.Helper()
		text, _, err := server.Log(offset)
		check(tb, err)
		return text
	}
}

// Eventually waits until cond holds, and after a minute fails the test, naming what it waited for.
func Eventually(tb testing.TB, what string, cond func() bool) {
	tb.Helper()
	for deadline := time.Now().Add(time.Minute); !cond(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			tb.Fatalf("gave up waiting for: %s", what)
		}
	}
}

// Occupy holds a catalog reader's turn until release, as a slow reading would.
func Occupy[C facts.Conn](t *testing.T, r *facts.Reader[C]) (release func()) {
	t.Helper()
	taken, released := make(chan struct{}), make(chan struct{})
	go r.Use(t.Context(), func(context.Context, C) error { //nolint:errcheck // the work has none
		close(taken)
		<-released
		return nil
	})
	<-taken
	return func() { close(released) }
}

func check(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}
