package fleet_test

import (
	"context"
	"database/sql"
	"flag"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/zap"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/config"
	"github.com/selectgate/selectgate/internal/server"
	"github.com/selectgate/selectgate/internal/server/admin"
	"github.com/selectgate/selectgate/internal/testing/dbtest"
	"github.com/selectgate/selectgate/internal/testing/fleettest"
	"github.com/selectgate/selectgate/internal/testing/testdb"
	"github.com/selectgate/selectgate/internal/testing/testgate"
)

// serveVariable makes the test binary a gateway, which a test can kill. It names the configuration.
const serveVariable = "FLEET_TEST_SERVE"

func TestMain(m *testing.M) {
	path := os.Getenv(serveVariable)
	if path == "" {
		_ = flag.Set("test.parallel", "8") // these tests mostly wait for leases to run out
		dbtest.Main(m)
	}
	cfg, err := config.Load(path)
	if err == nil {
		_, err = server.Start(context.Background(), cfg, server.Options{Log: zap.NewNop(), Sync: noSync})
	}
	if err != nil {
		fmt.Println(err)
		os.Exit(1)
	}
	select {}
}

func noSync(*os.File) error { return nil }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, part string) {
	t.Helper()
	if !says(err, part) {
		t.Fatalf("got %v, want an error with %q", err, part)
	}
}

func says(err error, part string) bool { return err != nil && strings.Contains(err.Error(), part) }

// What clients are told.
const (
	halted     = "selectgate: halted: an operator has halted"
	cutOff     = "selectgate: upstream: this gateway cannot reach the store"
	rowsSpent  = "(rows_per_hour); retry in"
	noPassword = "password authentication failed"
)

func startStore(t *testing.T, settings ...string) *fleettest.Store {
	t.Helper()
	dbtest.SkipIfShort(t)
	if _, err := fleettest.Find(); err != nil {
		dbtest.Missing(t, err)
	}
	store, err := fleettest.Start(settings...)
	must(t, err)
	t.Cleanup(func() { store.Kill() })
	return store
}

func command(t *testing.T, store *fleettest.Store, words ...string) string {
	t.Helper()
	client, err := store.Client()
	must(t, err)
	defer client.Close()
	reply, err := client.Do(t.Context(), client.B().Arbitrary(words[0]).Args(words[1:]...).Build()).ToAny()
	must(t, err)
	return fmt.Sprint(reply)
}

func freeAddress(t *testing.T) string {
	t.Helper()
	address, err := fleettest.FreeAddress()
	must(t, err)
	return address
}

var loaded sync.Map // of servers that have the database "fleet"

// database returns a server whose database "fleet" has 1000 rows in the table items.
func database(t *testing.T, dialect classify.Dialect) *testdb.Server {
	db := dbtest.Newest(t, dialect)
	once, _ := loaded.LoadOrStore(db, new(sync.Once))
	once.(*sync.Once).Do(func() {
		must(t, db.CreateDatabase(t.Context(), "fleet"))
		rows := make([]string, 1000)
		for i := range rows {
			rows[i] = fmt.Sprintf("(%d)", i)
		}
		dbtest.Exec(t, db, "fleet", "CREATE TABLE items (id int PRIMARY KEY)", "INSERT INTO items VALUES "+strings.Join(rows, ","))
	})
	return db
}

// A plan describes the gateways of a test. They have the agents "agent" and "other", who may sleep.
type plan struct {
	db      *testdb.Server
	url     string
	limits  string // of "agent"
	proxies string
	fleet   string // further keys
	tail    string // further sections
}

type gateway struct {
	*testgate.Gateway
	t       *testing.T
	metrics string
}

// prepare writes a gateway's configuration. Its port is known once it runs.
func (p plan) prepare(t *testing.T) *gateway {
	dir, dialect := t.TempDir(), p.db.Engine.Dialect()
	g := &gateway{t: t, Gateway: &testgate.Gateway{
		Setup: testgate.Setup{Database: "fleet"}, Dialect: dialect,
		ConfigPath: filepath.Join(dir, "selectgate.yaml"), StateDir: filepath.Join(dir, "state"),
	}}
	g.write(p)
	return g
}

func (g *gateway) write(p plan) {
	must(g.t, os.WriteFile(g.ConfigPath, fmt.Appendf(nil, `state_dir: state
listen: {%s: "127.0.0.1:0", http: "127.0.0.1:0", metrics: "127.0.0.1:0", trusted_proxies: [%s]}
fleet: {url: %q, %s}
limits: {statement_timeout: 5m}
databases:
  fleet: {dsn: %q}
agents:
  agent: {password: agent-password, databases: [fleet], functions: {allow: [pg_sleep, sleep]}, limits: {%s}}
  other: {password: other-password, databases: [fleet], functions: {allow: [pg_sleep, sleep]}}
%s
`, g.Dialect, p.proxies, p.url, p.fleet, p.db.DSN("fleet"), p.limits, p.tail), 0o600))
}

func (p plan) start(t *testing.T) *gateway {
	g := p.prepare(t)
	must(t, g.start())
	return g
}

func (g *gateway) start() error {
	cfg, err := config.Load(g.ConfigPath)
	must(g.t, err)
	running, err := server.Start(context.Background(), cfg, server.Options{Log: zap.NewNop(), Sync: noSync})
	if err != nil {
		return err
	}
	g.t.Cleanup(func() { must(g.t, running.Close()) })
	g.Server, g.Addr, g.metrics = running, running.Address(g.Dialect), running.MetricsAddress()
	return nil
}

// spawn runs the gateway as a process of its own.
func (g *gateway) spawn() *fleettest.Process {
	cmd := exec.Command(os.Args[0])
	cmd.Env = append(os.Environ(), serveVariable+"="+g.ConfigPath)
	process, err := fleettest.Spawn(cmd, func() bool {
		answer, err := admin.Send(g.t.Context(), g.StateDir, admin.Request{Action: admin.Status})
		if err == nil {
			g.Addr = answer.Status.Listen[g.Dialect]
		}
		return err == nil
	})
	must(g.t, err)
	g.t.Cleanup(process.Kill)
	return process
}

func (g *gateway) try(action admin.Action, name string) (*admin.Answer, error) {
	load := func() (*config.Config, error) { return config.Load(g.ConfigPath) }
	return admin.Do(g.t.Context(), g.StateDir, load, admin.Request{Action: action, Name: name, TTL: time.Hour})
}

func (g *gateway) do(action admin.Action, name string) *admin.Answer {
	g.t.Helper()
	answer, err := g.try(action, name)
	must(g.t, err)
	return answer
}

func (g *gateway) session(user string) *sql.Conn {
	g.t.Helper()
	conn, err := g.OpenAs(g.t, user, user+"-password").Conn(g.t.Context())
	must(g.t, err)
	return conn
}

// visit logs in, makes one call and leaves.
func (g *gateway) visit(user, password string) error {
	db := g.OpenAs(g.t, user, password)
	defer db.Close()
	_, err := db.ExecContext(g.t.Context(), "SELECT 1 FROM items WHERE id < 0")
	return err
}

// await waits until an agent's visit fails with the text, or succeeds if that is empty.
func (g *gateway) await(agent, text string) {
	g.t.Helper()
	dbtest.Eventually(g.t, fmt.Sprintf("%s to be told %q", agent, text), func() bool {
		err := g.visit(agent, agent+"-password")
		return text == "" && err == nil || text != "" && says(err, text)
	})
}

// read returns how many rows the client got, also before an error.
func read(conn *sql.Conn, limit int) (count int, err error) {
	rows, err := conn.QueryContext(context.Background(), fmt.Sprintf("SELECT id FROM items LIMIT %d", limit))
	if err != nil {
		return 0, err
	}
	defer rows.Close()
	for rows.Next() {
		count++
	}
	return count, rows.Err()
}

// drain reads until the budget of rows is spent, and returns how many it got.
func drain(t *testing.T, conn *sql.Conn) (total int) {
	for {
		count, err := read(conn, 7)
		if total += count; err != nil {
			if !says(err, rowsSpent) {
				t.Errorf("after %d rows: %v", total, err)
			}
			return total
		}
	}
}

// A sleeper is a query that the server is running.
type sleeper struct {
	t      *testing.T
	direct *sql.DB
	count  string
	done   chan error
}

// sleep has run start a long query, and waits until the server has it.
func (p plan) sleep(t *testing.T, run func(query string) error) *sleeper {
	t.Helper()
	mark := fmt.Sprintf("mark%d", time.Now().UnixNano())
	query, count := "SELECT pg_sleep(200) AS "+mark, "SELECT count(*) FROM pg_stat_activity WHERE state = 'active' AND query LIKE 'SELECT pg_sleep%"+mark+"'"
	if p.db.Engine.Dialect() == classify.MySQL {
		query, count = "SELECT sleep(200) AS "+mark, "SELECT count(*) FROM information_schema.processlist WHERE info LIKE 'SELECT sleep%"+mark+"'"
	}
	s := &sleeper{t, dbtest.Open(t, p.db, "fleet"), count, make(chan error, 1)}
	go func() { s.done <- run(query) }()
	dbtest.Eventually(t, "the server to run "+query, func() bool { return len(s.done) > 0 || s.running() })
	if len(s.done) > 0 {
		t.Fatalf("%s ended early: %v", query, <-s.done)
	}
	return s
}

func on(t *testing.T, conn *sql.Conn) func(string) error {
	return func(query string) error {
		_, err := conn.ExecContext(t.Context(), query)
		return err
	}
}

func (s *sleeper) running() bool {
	var count int
	must(s.t, s.direct.QueryRowContext(s.t.Context(), s.count).Scan(&count))
	return count > 0
}

// ends waits until the query has left the server, and its client has the error.
func (s *sleeper) ends(part string) {
	s.t.Helper()
	dbtest.Eventually(s.t, "the query to end", func() bool { return len(s.done) > 0 && !s.running() })
	wantError(s.t, <-s.done, part)
}

// A cable carries one gateway's connections to the store. While it is pulled, bytes vanish and
// nothing is closed, as when a network is split.
type cable struct {
	url    string
	mu     sync.Mutex
	pulled bool
	ends   []net.Conn
	// While closed is set it hangs up on every caller, and attempts counts them.
	closed   atomic.Bool
	attempts atomic.Int64
	// store is where new connections go.
	store atomic.Pointer[fleettest.Store]
}

func newCable(t *testing.T, store *fleettest.Store) *cable {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	c := &cable{url: strings.Replace(store.URL(), store.Address, listener.Addr().String(), 1)}
	c.store.Store(store)
	t.Cleanup(func() {
		listener.Close()
		c.plug()
	})
	go func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			if c.closed.Load() {
				c.attempts.Add(1)
				near.Close()
				continue
			}
			far, err := net.Dial("tcp", c.store.Load().Address)
			if err != nil {
				near.Close()
				continue
			}
			c.mu.Lock()
			c.ends = append(c.ends, near, far)
			c.mu.Unlock()
			go c.carry(near, far)
			go c.carry(far, near)
		}
	}()
	return c
}

func (c *cable) carry(from io.Reader, to io.WriteCloser) {
	defer to.Close()
	buffer := make([]byte, 32<<10)
	for {
		n, err := from.Read(buffer)
		c.mu.Lock()
		pulled := c.pulled
		c.mu.Unlock()
		if err == nil && !pulled {
			_, err = to.Write(buffer[:n])
		}
		if err != nil {
			return
		}
	}
}

func (c *cable) pull() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.pulled = true
}

// shut makes the store look stopped. Unlike a real start, plug then takes no time, even on a busy machine.
func (c *cable) shut() {
	c.closed.Store(true)
	c.hangUp()
}

// awaitAttempts waits until the gateway has found the cable shut several times.
func (c *cable) awaitAttempts(t *testing.T) {
	dbtest.Eventually(t, "the gateway to try the store again", func() bool { return c.attempts.Load() >= 8 })
}

// plug ends the connections that have lost bytes, and lets new ones through.
func (c *cable) plug() {
	c.hangUp()
	c.closed.Store(false)
}

func (c *cable) hangUp() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, end := range c.ends {
		end.Close()
	}
	c.pulled, c.ends = false, nil
}

// balance runs deploy/haproxy.cfg with nothing changed but its addresses, and returns it in the guise of a gateway.
func balance(t *testing.T, a, b *gateway) *gateway {
	program, err := exec.LookPath("haproxy")
	if err != nil {
		if program, err = exec.LookPath("/usr/sbin/haproxy"); err != nil {
			dbtest.Missing(t, fmt.Errorf("%w; run scripts/install-servers test", err))
		}
	}
	shipped, err := os.ReadFile(filepath.Join(dbtest.Root(t), "deploy/haproxy.cfg"))
	must(t, err)
	dir, front := t.TempDir(), freeAddress(t)
	served, idle := "6543", "6306"
	if a.Dialect == classify.MySQL {
		served, idle = idle, served
	}
	text := strings.NewReplacer("bind :"+served, "bind "+front, "bind :"+idle, "bind "+filepath.Join(dir, "idle")).
		Replace(regexp.MustCompile(`(?m)^#.*$`).ReplaceAllString(string(shipped), ""))
	for host, g := range map[string]*gateway{`10\.0\.0\.11`: a, `10\.0\.0\.12`: b} {
		text = regexp.MustCompile(host+`:\d+ check port 9090`).ReplaceAllString(text, g.Addr+" check port "+strings.TrimPrefix(g.metrics, "127.0.0.1:"))
		text = regexp.MustCompile(host+`:\d+`).ReplaceAllString(text, g.Addr)
	}
	if regexp.MustCompile(`bind :|server \S+ (?:[^1]|1[^2])`).MatchString(strings.NewReplacer("timeout server", "", "default-server", "").Replace(text)) {
		t.Fatalf("an address off loopback is left in:\n%s", text)
	}
	path := filepath.Join(dir, "haproxy.cfg")
	must(t, os.WriteFile(path, []byte(text), 0o600))
	process, err := fleettest.Spawn(exec.Command(program, "-db", "-f", path), func() bool {
		conn, err := net.Dial("tcp", front)
		return err == nil && conn.Close() == nil
	})
	must(t, err)
	t.Cleanup(process.Kill)
	return &gateway{t: t, Gateway: &testgate.Gateway{Setup: a.Setup, Dialect: a.Dialect, Addr: front}}
}
