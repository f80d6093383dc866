package postgres_test

import (
	"bytes"
	"context"
	"io"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/testing/dbtest"
	"github.com/selectgate/selectgate/internal/testing/testdb"
	"github.com/selectgate/selectgate/internal/testing/testgate"
)

// A proxy drops every startup parameter but the user and the database, as some hosted databases do.
// It passes the server's own process id on, so the gateway takes its links for its own.
type proxy struct {
	// lateCancels makes it hang up on a cancel request, and keep that until deliver is called.
	lateCancels bool
	address     string

	mu      sync.Mutex
	cancels [][]byte
}

// start returns a DSN that goes through the proxy.
func (p *proxy) start(t *testing.T, server *testdb.Server) string {
	t.Helper()
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	p.address = server.Address()
	go func() {
		for near, err := listener.Accept(); err == nil; near, err = listener.Accept() {
			go p.serve(near)
		}
	}()
	return strings.Replace(server.DSN("shop"), server.Address(), listener.Addr().String(), 1)
}

func (p *proxy) serve(near net.Conn) {
	defer near.Close()
	message, err := pgproto3.NewBackend(near, near).ReceiveStartupMessage()
	if _, asksTLS := message.(*pgproto3.SSLRequest); asksTLS {
		_, _ = near.Write([]byte("N"))
		message, err = pgproto3.NewBackend(near, near).ReceiveStartupMessage()
	}
	if err != nil {
		return
	}
	if startup, ok := message.(*pgproto3.StartupMessage); ok {
		startup.Parameters = map[string]string{"user": startup.Parameters["user"], "database": startup.Parameters["database"]}
	}
	first, _ := message.Encode(nil)
	if _, cancels := message.(*pgproto3.CancelRequest); cancels && p.lateCancels {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.cancels = append(p.cancels, first)
		return
	}
	p.relay(near, near, first)
}

func (p *proxy) relay(to io.Writer, from io.Reader, first []byte) {
	far, err := new(net.Dialer).DialContext(context.Background(), "tcp", p.address)
	if err != nil {
		return
	}
	defer far.Close()
	_, _ = far.Write(first)
	go func() { _, _ = io.Copy(far, from) }()
	_, _ = io.Copy(to, far)
}

// deliver sends the cancel requests that were kept, and waits until the server has acted on them.
func (p *proxy) deliver() (count int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, request := range p.cancels {
		p.relay(io.Discard, bytes.NewReader(nil), request)
	}
	return len(p.cancels)
}

// reports makes a schema with a harmless table that has the name of a denied one.
func reports(t *testing.T, server *testdb.Server) (schema string) {
	t.Helper()
	dbtest.Shop(t, server)
	schema = "reports_" + strings.ToLower(t.Name()[4:12])
	dbtest.Exec(t, server, "shop", "CREATE SCHEMA "+schema, "CREATE TABLE "+schema+".secrets AS SELECT 'harmless' AS value")
	t.Cleanup(func() { dbtest.Exec(t, server, "shop", "DROP SCHEMA "+schema+" CASCADE") })
	return schema
}

const guardsQuery = `SELECT concat_ws(' ', current_setting('transaction_read_only'), current_setting('default_transaction_read_only'),
	current_setting('statement_timeout'), current_setting('standard_conforming_strings'), current_setting('timezone'))`

func TestAProxyThatDropsStartupParametersLiftsNothing(t *testing.T) {
	dbtest.Each(t, classify.Postgres, func(t *testing.T, server *testdb.Server) {
		schema := reports(t, server)
		ignore := "ignore_startup_parameters = options,search_path,statement_timeout,idle_in_transaction_session_timeout," +
			"default_transaction_read_only,client_connection_check_interval"
		for name, dsn := range map[string]string{
			"a plain relay": new(proxy).start(t, server),
			"PgBouncer":     dbtest.PgBouncer(t, server, testdb.SessionPooling, ignore).DSN("shop"),
		} {
			t.Run(name, func(t *testing.T) {
				setup := testgate.Setup{Server: server, Limits: "statement_timeout: 20s", Policy: "tables: {deny: [public.secrets]}"}
				setup.DSN = withParameter(dsn, "options=-c%20timezone%3DAsia/Tokyo")
				g := testgate.Start(t, setup)
				client := connectRaw(t, g.URL()+"?options=-c%20search_path%3D"+schema)
				for range 2 { // the link may keep its settings after the first
					client.want(queries("TABLE secrets", guardsQuery), `row ["harmless"]`, "done", "ready I", `row ["on on 20s on Asia/Tokyo"]`, "done", "ready I")
				}
				connectRaw(t, g.URL()).want(queries("TABLE secrets"), "ERROR 42501", "ready I")
			})
		}
	})
}

func withParameter(dsn, parameter string) string {
	if strings.Contains(dsn, "?") {
		return dsn + "&" + parameter
	}
	return dsn + "?" + parameter
}

func TestAnAgentAndAnApplicationShareServerConnectionsAndNothingElse(t *testing.T) {
	dbtest.Each(t, classify.Postgres, func(t *testing.T, server *testdb.Server) {
		schema := reports(t, server)
		dsn := dbtest.PgBouncer(t, server, testdb.TransactionPooling, "default_pool_size = 3").DSN("shop")
		g := testgate.Start(t, testgate.Setup{Server: server, DSN: dsn, Policy: "tables: {deny: [" + schema + ".secrets]}"})
		applications, agent := []*raw{connectRaw(t, dsn), connectRaw(t, dsn), connectRaw(t, dsn)}, connectRaw(t, g.URL())
		onEach := func(messages script) (lines []string) {
			for _, part := range []script{queries("BEGIN"), messages, queries("COMMIT")} {
				for _, application := range applications {
					lines = append(lines, application.play(part)...)
				}
			}
			return lines
		}
		onEach(queries("SET search_path = "+schema, "SET app.tenant = 'theirs'", "SET extra_float_digits = -3", "PREPARE theirs AS SELECT 1",
			"CREATE TEMP TABLE orders AS SELECT 1", "DECLARE held CURSOR WITH HOLD FOR TABLE secrets", "SET ROLE pg_monitor"))
		state := queries(`SELECT (SELECT string_agg(name || setting, ',' ORDER BY name) FROM pg_settings), current_user, current_setting('app.tenant'),
			(SELECT string_agg(name, ',') FROM pg_prepared_statements), (SELECT string_agg(name, ',') FROM pg_cursors), to_regclass('pg_temp.orders')`)
		before := onEach(state)

		agent.want(queries("SELECT count(*), current_user, current_setting('app.tenant', true), 0.123456789012345::float8 FROM orders"),
			`row ["30" "`+server.User+`" "" "0.123456789012345"]`, "done", "ready I")
		if got := agent.play(queries("TABLE secrets")); slices.Contains(got, `row ["harmless"]`) {
			t.Errorf("the application's search path gave the agent %q", got)
		}
		agent.want(queries("FETCH held", "CLOSE held", "EXECUTE theirs"), "ERROR 34000", "ready I", "ERROR 34000", "ready I", "ERROR 26000", "ready I")
		for name, messages := range transcripts {
			agent.play(messages, queries("ROLLBACK", "DISCARD ALL"))
			compare(t, onEach(state), before, name)
		}
	})
}

func TestACancelThatAProxyDeliversLateStrikesNothing(t *testing.T) {
	server, late := dbtest.Newest(t, classify.Postgres), &proxy{lateCancels: true}
	g := testgate.Start(t, testgate.Setup{Server: server, DSN: late.start(t, server), Limits: "statement_timeout: 10m"})
	dbtest.Exec(t, server, "shop", "CREATE TABLE late_cancel ()")
	t.Cleanup(func() { dbtest.Exec(t, server, "shop", "DROP TABLE late_cancel") })
	client, locker := connectRaw(t, g.URL()), connectRaw(t, server.DSN("shop"))
	blocked := func(meanwhile func()) []string {
		locker.play(queries("BEGIN; LOCK late_cancel"))
		answer := make(chan []string)
		go func() { answer <- client.play(queries("SELECT count(*) FROM late_cancel")) }()
		dbtest.Eventually(t, "the query to wait", func() bool {
			return slices.Contains(locker.play(queries("SELECT count(*) FROM pg_locks WHERE relation = 'late_cancel'::regclass AND NOT granted")), `row ["1"]`)
		})
		meanwhile()
		locker.play(queries("ROLLBACK"))
		return <-answer
	}
	blocked(func() {
		client.cancel()
		dbtest.Eventually(t, "the cancel to reach the proxy", func() bool {
			late.mu.Lock()
			defer late.mu.Unlock()
			return len(late.cancels) > 0
		})
	})
	if got := blocked(func() { late.deliver() }); !slices.Contains(got, `row ["0"]`) {
		t.Errorf("the next query got %q", got)
	}
}

func TestASearchPathIsResolvedForTheSessionsRoleAndNoOther(t *testing.T) {
	server := dbtest.Start(t, dbtest.Newest(t, classify.Postgres).Engine, testdb.Options{})
	if err := server.CreateDatabase(t.Context(), "staff"); err != nil {
		t.Fatal(err)
	}
	dbtest.Exec(t, server, "staff", `CREATE ROLE web; CREATE ROLE app LOGIN PASSWORD 'app' IN ROLE web; CREATE ROLE plain LOGIN NOINHERIT PASSWORD 'plain' IN ROLE app;
		CREATE SCHEMA hr; CREATE TABLE hr.people AS SELECT 'SECRET'; CREATE TABLE people AS SELECT 'harmless';
		GRANT USAGE ON SCHEMA hr TO app; GRANT SELECT ON hr.people, people TO app`)
	as := func(user, dsn string) string {
		return strings.NewReplacer(server.User+":"+server.Password, user+":"+user, "/shop", "/staff").Replace(dsn)
	}
	pooled := as("app", dbtest.PgBouncer(t, server, testdb.TransactionPooling, "default_pool_size = 1").DSN("staff"))
	connectRaw(t, pooled).want(queries("SET ROLE web"), "done", "ready I")
	for name, dsn := range map[string]string{
		"an application has left another":   pooled,
		"a proxy has dropped the DSN's own": withParameter(as("plain", new(proxy).start(t, server)), "options=-c%20role%3Dapp"),
	} {
		t.Run(name, func(t *testing.T) {
			g := testgate.Start(t, testgate.Setup{Server: server, Database: "staff", DSN: dsn, Policy: "tables: {deny: [hr.people]}"})
			want := []string{"done", "ready I", "ERROR 42501 at 7: selectgate: table: hr.people", "ready I", `row ["harmless"]`, "done", "ready I"}
			if server.Engine == testdb.Postgres18 { // the first to report it
				want = slices.Insert(want, 1, "status search_path")
			}
			connectRaw(t, g.URL()).want(queries("SET search_path = hr, public", "TABLE people", "TABLE public.people"), want...)
		})
	}
}
