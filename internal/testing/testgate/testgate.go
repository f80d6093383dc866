// Package testgate runs a whole gateway inside a test, from a real configuration file and in front of
// a real server.
package testgate

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/go-sql-driver/mysql"
	_ "github.com/jackc/pgx/v5/stdlib" // the driver "pgx"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/config"
	"github.com/selectgate/selectgate/internal/config/dsn"
	"github.com/selectgate/selectgate/internal/evidence"
	"github.com/selectgate/selectgate/internal/server"
	"github.com/selectgate/selectgate/internal/testing/dbtest"
	"github.com/selectgate/selectgate/internal/testing/testdb"
)

// The login of the one agent that every Setup has.
const (
	Agent    = "agent"
	Password = "agent-password"
)

// A Setup describes a gateway. Only Server is needed.
type Setup struct {
	Server *testdb.Server
	// Database is the database on Server and its key in the configuration. The default is "shop",
	// which is loaded with the corpus schema.
	Database string
	// DSN takes the place of Server's superuser login.
	DSN string
	// TokensOnly leaves the agent without a password.
	TokensOnly bool
	// PoolSize is the database's pool.size, or zero.
	PoolSize int
	// Listen is further keys of that section, in YAML's flow style: "http: 127.0.0.1:0".
	Listen string
	// Limits is the inside of the agent's limits, in YAML's flow style: "max_rows: 5, on_overflow: truncate".
	Limits string
	// Policy is further keys of the agent, one to a line: "tables: {deny: [secrets]}".
	Policy string
	// Tail is added to the file right after the agent. Indented by two spaces, it holds further agents.
	Tail string
	// Sync takes the place of fdatasync.
	Sync func(*os.File) error
}

// Config returns the text of the configuration file.
func (s Setup) Config() string {
	password := "password: " + Password
	if s.TokensOnly {
		password = ""
	}
	database := fmt.Sprintf("dsn: %q", cmp.Or(s.DSN, s.Server.DSN(s.database())))
	if size := cmp.Or(s.PoolSize, routedPoolSize()); size > 0 {
		database += fmt.Sprintf(", pool: {size: %d}", size)
	}
	return fmt.Sprintf(`state_dir: state
listen: {%s: "127.0.0.1:0", %[9]s}
databases:
  %[2]s: {%s}
agents:
  %s:
    %s
    databases: [%[2]s]
    limits: {%[6]s}
    %s
%s
`, s.Server.Engine.Dialect(), s.database(), database, Agent, password, s.Limits,
		strings.ReplaceAll(s.Policy, "\n", "\n    "), s.Tail, s.Listen)
}

// route names the variable by which `make test-pooled` runs tests another way: with "pgbouncer" behind
// stock PgBouncer in transaction mode, and with "pool" on a pool of two links.
const route = "SELECTGATE_TEST_ROUTE"

func routedPoolSize() int {
	if os.Getenv(route) == "pool" {
		return 2
	}
	return 0
}

func (s Setup) database() string { return cmp.Or(s.Database, "shop") }

// A Gateway is running until its test ends.
type Gateway struct {
	*server.Server
	Setup      Setup
	Dialect    classify.Dialect
	ConfigPath string
	StateDir   string
	// Addr is where clients connect.
	Addr string

	logged *observer.ObservedLogs
	pooler *testdb.PgBouncer
}

// Prepare writes a gateway's configuration, and leaves it to the caller to run it and set Addr.
func Prepare(tb testing.TB, setup Setup) *Gateway {
	tb.Helper()
	if setup.Database == "" {
		dbtest.Shop(tb, setup.Server)
	}
	dir := tb.TempDir()
	g := &Gateway{Dialect: setup.Server.Engine.Dialect(), ConfigPath: filepath.Join(dir, "selectgate.yaml"), StateDir: filepath.Join(dir, "state")}
	g.Write(tb, setup)
	return g
}

// Start starts a gateway. When the test ends it is stopped, and must not have panicked, and its
// log must verify.
func Start(tb testing.TB, setup Setup) *Gateway {
	tb.Helper()
	g := Prepare(tb, setup)
	g.start(tb)
	tb.Cleanup(func() {
		if err := g.Close(); err != nil && setup.Sync == nil {
			tb.Errorf("stopping the gateway: %v", err)
		}
		if g.Panics() > 0 || tb.Failed() && g.logged.Len() > 0 {
			tb.Errorf("the gateway's errors: %v", g.logged.All())
		}
		if _, err := evidence.Verify(g.StateDir); err != nil {
			tb.Errorf("the audit log does not verify: %v", err)
		}
	})
	return g
}

func (g *Gateway) start(tb testing.TB) {
	tb.Helper()
	cfg, err := config.Load(g.ConfigPath)
	if err != nil {
		tb.Fatal(err)
	}
	// Not the test's own log, which a fuzz target may not use.
	core, logged := observer.New(zap.ErrorLevel)
	log := zap.New(core)
	g.logged = logged
	if g.Server, err = server.Start(context.Background(), cfg, server.Options{Log: log, Version: "test", Sync: g.Setup.Sync}); err != nil {
		tb.Fatal(err)
	}
	g.Addr = g.Address(g.Dialect)
	g.Warnings() // so that the start's own questions to the server are over
}

// Panics returns how many panics the gateway has recovered from since it was started.
func (g *Gateway) Panics() int { return g.logged.FilterMessageSnippet("panicked").Len() }

// Write replaces the configuration file, without a reload.
func (g *Gateway) Write(tb testing.TB, setup Setup) {
	tb.Helper()
	g.Setup = setup
	if os.Getenv(route) == "pgbouncer" && g.Dialect == classify.Postgres {
		if g.pooler == nil {
			g.pooler = dbtest.PgBouncer(tb, setup.Server, testdb.TransactionPooling)
		}
		setup.DSN = strings.Replace(cmp.Or(setup.DSN, setup.Server.DSN(setup.database())), setup.Server.Address(), g.pooler.Address(), 1)
	}
	if err := os.WriteFile(g.ConfigPath, []byte(setup.Config()), 0o600); err != nil {
		tb.Fatal(err)
	}
}

// Reconfigure replaces the configuration file and reloads it.
func (g *Gateway) Reconfigure(tb testing.TB, setup Setup) {
	tb.Helper()
	g.Write(tb, setup)
	if err := g.Reload("test"); err != nil {
		tb.Fatal(err)
	}
}

// Restart stops the gateway and starts it on the same state folder, at another address.
func (g *Gateway) Restart(tb testing.TB) {
	tb.Helper()
	if err := g.Close(); err != nil {
		tb.Fatal(err)
	}
	g.start(tb)
}

// URL returns the agent's DSN.
func (g *Gateway) URL() string {
	return dsn.ClientURL(g.Dialect, g.Addr, Agent, Password, g.Setup.database())
}

// Open returns connections as the agent, through pgx or go-sql-driver/mysql.
func (g *Gateway) Open(tb testing.TB) *sql.DB {
	tb.Helper()
	return g.OpenAs(tb, Agent, Password)
}

// OpenAs is Open for another login. It connects at the first use.
func (g *Gateway) OpenAs(tb testing.TB, user, password string) *sql.DB {
	tb.Helper()
	driver, source := "pgx", dsn.ClientURL(g.Dialect, g.Addr, user, password, g.Setup.database())
	if g.Dialect == classify.MySQL {
		settings := mysql.NewConfig()
		settings.Net, settings.Addr, settings.User, settings.Passwd, settings.DBName = "tcp", g.Addr, user, password, g.Setup.database()
		driver, source = "mysql", settings.FormatDSN()
	}
	db, err := sql.Open(driver, source)
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() { _ = db.Close() })
	return db
}

// Conn returns one session of the agent, which is never swapped for another behind the test's back.
func (g *Gateway) Conn(tb testing.TB) *sql.Conn {
	tb.Helper()
	conn, err := g.Open(tb).Conn(tb.Context())
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() { _ = conn.Close() })
	return conn
}

// Calls returns the calls in the audit log.
func (g *Gateway) Calls(tb testing.TB) []evidence.Call {
	tb.Helper()
	calls, err := evidence.Calls(g.StateDir, evidence.Filter{})
	if err != nil {
		tb.Fatal(err)
	}
	return calls
}

// Call waits until the latest call whose SQL contains text has an outcome, and returns it.
func (g *Gateway) Call(tb testing.TB, text string) (found evidence.Call) {
	tb.Helper()
	dbtest.Eventually(tb, "an outcome for "+text, func() bool {
		for _, call := range g.Calls(tb) {
			if strings.Contains(call.SQL, text) {
				found = call
			}
		}
		return found.Outcome != "" && found.Outcome != evidence.Unknown
	})
	return found
}

// Events returns what the audit log has besides calls.
func (g *Gateway) Events(tb testing.TB) []evidence.Event {
	tb.Helper()
	events, err := evidence.Events(g.StateDir, evidence.Filter{})
	if err != nil {
		tb.Fatal(err)
	}
	return events
}

var refusal = regexp.MustCompile(`selectgate: ([a-z]+): `)

// Rule returns the rule of the refusal that a driver reports, or "" for nil and any other error.
func Rule(err error) classify.Rule {
	if err != nil {
		if found := refusal.FindStringSubmatch(err.Error()); found != nil {
			return classify.Rule(found[1])
		}
	}
	return ""
}
