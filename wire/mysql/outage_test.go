package mysql_test

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/go-mysql-org/go-mysql/client"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/evidence"
	"github.com/selectgate/selectgate/internal/testing/dbtest"
	"github.com/selectgate/selectgate/internal/testing/testdb"
	"github.com/selectgate/selectgate/internal/testing/testgate"
)

// A relay stands between a gateway and its server. It tells links from other connections by their transactions.
type relay struct {
	dsn string
	// While links is locked, the server's answers on those wait here. While all is, every answer does.
	links, all sync.RWMutex
	// writes counts the gateway's on links. Each can cost a round trip, and nothing else can.
	writes atomic.Int64
	// cleared is set once one of them has reset a link.
	cleared atomic.Bool
}

type watcher func([]byte)

func (w watcher) Write(piece []byte) (int, error) {
	w(piece)
	return len(piece), nil
}

func pass(lock *sync.RWMutex) {
	lock.RLock()
	defer lock.RUnlock()
}

func startRelay(t *testing.T, server *testdb.Server) *relay {
	t.Helper()
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	r := &relay{dsn: "mysql://" + server.User + ":" + server.Password + "@" + listener.Addr().String() + "/shop?tls=false"}
	pump := func(to, from net.Conn, each watcher) {
		defer to.Close()
		_, _ = io.Copy(to, io.TeeReader(from, each))
	}
	go func() {
		for near, err := listener.Accept(); err == nil; near, err = listener.Accept() {
			far, err := new(net.Dialer).DialContext(t.Context(), "tcp", server.Address())
			if err != nil {
				_ = near.Close()
				continue
			}
			var isLink atomic.Bool
			go pump(far, near, func(piece []byte) {
				if isLink.Load() || bytes.Contains(piece, []byte("START TRANSACTION READ ONLY")) {
					isLink.Store(true)
					r.writes.Add(1)
					r.cleared.CompareAndSwap(false, bytes.Contains(piece, []byte("\x01\x00\x00\x00\x1f")))
				}
			})
			go pump(near, far, func([]byte) {
				if pass(&r.all); isLink.Load() {
					pass(&r.links)
				}
			})
		}
	}()
	return r
}

func isLogout(event evidence.Event) bool { return event.Type == "logout" }

func TestRoundTrips(t *testing.T) {
	const read = "SELECT id FROM orders LIMIT 1"
	dbtest.Each(t, classify.MySQL, func(t *testing.T, server *testdb.Server) {
		for _, size := range []int{0, 2} {
			r := startRelay(t, server)
			g := testgate.Start(t, testgate.Setup{Server: server, DSN: r.dsn, PoolSize: size, Limits: many})
			atMost := func(trips int64, what string, steps func()) {
				t.Helper()
				before := r.writes.Load()
				if steps(); r.writes.Load()-before > trips {
					t.Errorf("pool.size %d: %s took %d writes, want %d", size, what, r.writes.Load()-before, trips)
				}
			}
			s := gated(t, g)
			s.run(read)
			atMost(6, "six calls back to back", func() { s.run(read, read, "SELECT CAST(name AS SIGNED) FROM customers", "SELECT 1", read, read) })
			atMost(2, "a call that fails and the next", func() { s.transcript("SELECT nothing FROM orders"); s.run(read) })
			atMost(2, "preparing and executing", func() {
				statement, err := s.Prepare(read)
				if err == nil {
					_, err = statement.Execute()
				}
				if err != nil {
					t.Fatal(err)
				}
			})

			// Nothing that waits for the server can end while its answers are held.
			s.run("BEGIN", read)
			r.links.Lock()
			s.run("COMMIT")
			_ = s.Quit()
			dbtest.Eventually(t, "the link to be given back", func() bool { return r.cleared.Load() && slices.ContainsFunc(g.Events(t), isLogout) })
			next := gated(t, g)
			next.run("USE shop", "SET autocommit = 0", "BEGIN")
			if err := next.Ping(); err != nil {
				t.Fatal(err)
			}
			r.links.Unlock()
			atMost(1, "the next session's first call", func() { next.run(read) })
		}
	})
}

func TestFrozenServerIsAnOutageAndNoTimeout(t *testing.T) {
	t.Parallel()
	server := dbtest.On(t, testdb.MariaDB)
	r := startRelay(t, server)
	s := gated(t, testgate.Start(t, testgate.Setup{Server: server, DSN: r.dsn}))
	s.run("SET time_zone = '+02:00'", "SELECT 1")
	r.all.Lock()
	_, err := s.Execute("SELECT /*+ MAX_EXECUTION_TIME(100) */ 1")
	r.all.Unlock()
	if testgate.Rule(err) != classify.RuleUpstream {
		t.Errorf("got %v", err)
	}
	s.want("+02:00", "SELECT @@time_zone")
}

func TestIdleSessionsOutliveARestartUnseen(t *testing.T) {
	t.Parallel()
	server := dbtest.Start(t, testdb.MariaDB, testdb.Options{})
	free, capped := testgate.Start(t, testgate.Setup{Server: server}), testgate.Start(t, testgate.Setup{Server: server, PoolSize: 2})
	sessions := []session{gated(t, free), gated(t, free), gated(t, capped), gated(t, capped), gated(t, capped)}
	for i, s := range sessions {
		s.run(fmt.Sprint("SET div_precision_increment = ", i), "SELECT id FROM orders")
	}
	sessions[4].run("SET @kept = 'yes'")
	if err := server.Restart(t.Context()); err != nil {
		t.Fatal(err)
	}
	for i, s := range sessions {
		s.want(fmt.Sprint(i, " 30"), "SELECT @@div_precision_increment, COUNT(*) FROM orders")
	}
	sessions[4].want("yes", "SELECT @kept")
}

func TestServerThatIsOutOfConnectionsSaysSo(t *testing.T) {
	dbtest.Each(t, classify.MySQL, func(t *testing.T, server *testdb.Server) {
		dbtest.Shop(t, server)
		dbtest.Exec(t, server, "shop", "CREATE USER IF NOT EXISTS crowded IDENTIFIED BY 'crowded-password' WITH MAX_USER_CONNECTIONS 5", "GRANT SELECT ON shop.* TO crowded")
		g := testgate.Start(t, testgate.Setup{Server: server, Limits: many, DSN: "mysql://crowded:crowded-password@" + server.Address() + "/shop"})
		var err error
		for i := 0; i < 6 && err == nil; i++ {
			var conn *client.Conn
			if conn, err = client.Connect(g.Addr, testgate.Agent, testgate.Password, "shop"); err == nil {
				t.Cleanup(func() { _ = conn.Close() })
				_, err = conn.Execute("SELECT COUNT(*) FROM orders")
			}
		}
		if testgate.Rule(err) != classify.RuleUpstream || !strings.Contains(err.Error(), "out of connections") {
			t.Errorf("got %v", err)
		}
	})
}
