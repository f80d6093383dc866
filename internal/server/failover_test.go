package server_test

import (
	"database/sql"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/config/dsn"
	"github.com/selectgate/selectgate/internal/testing/dbtest"
	"github.com/selectgate/selectgate/internal/testing/testdb"
	"github.com/selectgate/selectgate/internal/testing/testgate"
	"github.com/selectgate/selectgate/internal/upstream/inspect"
)

func eachDialect(t *testing.T, test func(*testing.T, *testdb.Server)) {
	for _, dialect := range []classify.Dialect{classify.Postgres, classify.MySQL} {
		t.Run(string(dialect), func(t *testing.T) { test(t, dbtest.Newest(t, dialect)) })
	}
}

// frozen returns the address of a port that accepts connections and never answers.
func frozen(t *testing.T) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	t.Cleanup(func() { listener.Close() })
	return listener.Addr().String()
}

// closed returns the address of a port on which nothing listens.
func closed(t *testing.T) string {
	port, err := testdb.FreePort()
	check(t, err)
	return fmt.Sprint("127.0.0.1:", port)
}

// answer makes one call in a new session.
func answer(t *testing.T, g *testgate.Gateway, query string) (text string, err error) {
	db := g.Open(t)
	defer db.Close()
	err = db.QueryRowContext(t.Context(), query).Scan(&text)
	return text, err
}

func TestHostsAreTriedInOrder(t *testing.T) {
	eachDialect(t, func(t *testing.T, database *testdb.Server) {
		hosts := closed(t) + "," + frozen(t) + "," + database.Address()
		g := testgate.Start(t, testgate.Setup{
			Server: database, DSN: strings.Replace(database.DSN("shop"), database.Address(), hosts, 1) + "&connect_timeout=1",
		})
		dbtest.Eventually(t, "the third host to answer", func() bool { // a busy machine can miss the timeout there too
			orders, _ := answer(t, g, "SELECT count(*) FROM orders")
			return orders == "30"
		})
	})
}

func TestTheReplicaElseThePrimary(t *testing.T) {
	primary := dbtest.Newest(t, classify.Postgres)
	standby := dbtest.Start(t, primary.Engine, testdb.Options{})
	dbtest.Exec(t, standby, "postgres", `DO $$ BEGIN EXECUTE format('COPY (SELECT) TO %L', current_setting('data_directory') || '/standby.signal'); END $$`)
	check(t, standby.Restart(t.Context()))
	start := func(attrs string, servers ...*testdb.Server) *testgate.Gateway {
		hosts := servers[0].Address() + "," + servers[1].Address()
		url := strings.Replace(primary.DSN("postgres"), primary.Address(), hosts, 1) + "&target_session_attrs=" + attrs
		return testgate.Start(t, testgate.Setup{Server: primary, Database: "postgres", DSN: url})
	}
	on := func(g *testgate.Gateway, want *testdb.Server) bool {
		port, _ := answer(t, g, "SHOW port")
		return port == strconv.Itoa(want.Port)
	}
	for attrs, order := range map[string][2]*testdb.Server{
		"primary": {standby, primary}, "read-write": {standby, primary}, "standby": {primary, standby}, "read-only": {primary, standby},
	} {
		if !on(start(attrs, order[:]...), order[1]) {
			t.Errorf("%s did not pick the second host", attrs)
		}
	}
	g := start("prefer-standby", primary, standby)
	if !on(g, standby) {
		t.Error("prefer-standby did not pick the standby")
	}
	standby.Stop()
	dbtest.Eventually(t, "the primary to take over", func() bool { return on(g, primary) })
}

func TestChannelBindingIsRequiredIfAskedFor(t *testing.T) {
	database := dbtest.Newest(t, classify.Postgres)
	login := func(address string) error {
		target, err := dsn.Parse(fmt.Sprintf("postgres://%s:%s@%s/postgres?sslmode=prefer&channel_binding=require", database.User, database.Password, address))
		check(t, err)
		return inspect.Ping(t.Context(), target)
	}
	check(t, login(database.Address()))
	// This pooler stands in the middle, and has no TLS to bind to.
	if err := login(dbtest.PgBouncer(t, database, testdb.SessionPooling).Address()); !dsn.Rejected(err) || !strings.Contains(err.Error(), "channel binding") {
		t.Errorf("got %v", err)
	}
}

// reader makes a login that can read the database shop, and returns a function that sets its password.
func reader(t *testing.T, database *testdb.Server, user string) (url func(password string) string, setPassword func(string)) {
	dbtest.Shop(t, database)
	create, alter := "CREATE ROLE %s LOGIN IN ROLE pg_read_all_data", "ALTER ROLE %s PASSWORD '%s'"
	if database.Engine.Dialect() == classify.MySQL {
		create, alter = "CREATE USER %s; GRANT SELECT, SHOW VIEW ON shop.* TO %[1]s", "ALTER USER %s IDENTIFIED BY '%s'"
	}
	dbtest.Exec(t, database, "shop", "DROP USER IF EXISTS "+user, fmt.Sprintf(create, user))
	return func(password string) string {
			return fmt.Sprintf("%s://%s:%s@%s/shop", database.Engine.Dialect(), user, password, database.Address())
		}, func(password string) {
			dbtest.Exec(t, database, "shop", fmt.Sprintf(alter, user, password))
		}
}

func TestARotatedPasswordNeedsNoReload(t *testing.T) {
	eachDialect(t, func(t *testing.T, database *testdb.Server) {
		url, setPassword := reader(t, database, "rotated")
		secret := filepath.Join(t.TempDir(), "secret")
		for keys, content := range map[string]func(string) string{
			fmt.Sprintf("dsn: %q, password_command: [cat, %q]", url(""), secret): func(password string) string { return password },
			fmt.Sprintf("dsn_file: %q", secret):                                  url,
		} {
			rotate := func(password string) {
				setPassword(password)
				check(t, os.WriteFile(secret, []byte(content(password)+"\n"), 0o600))
			}
			rotate("hunter2-first")
			setup := testgate.Setup{Server: database, DSN: "DSN"}
			g, logs := monitoredFrom(t, setup, strings.Replace(setup.Config(), `dsn: "DSN"`, keys, 1))
			// This session keeps its link, so that the next needs a login.
			held, err := g.Conn(t).BeginTx(t.Context(), &sql.TxOptions{Isolation: sql.LevelRepeatableRead})
			check(t, err)
			defer func() { _ = held.Rollback() }()
			_, err = held.ExecContext(t.Context(), "SELECT * FROM orders")
			check(t, err)

			rotate("hunter2-second")
			if orders, err := answer(t, g, "SELECT count(*) FROM orders"); err != nil || orders != "30" {
				t.Errorf("%s: got %q, %v", keys, orders, err)
			}
			if said := fmt.Sprint(logs.All(), g.Events(t)); strings.Contains(said, "hunter2") {
				t.Errorf("a password is in a log: %s", said)
			}
		}
	})
}
