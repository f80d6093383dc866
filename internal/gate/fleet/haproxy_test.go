package fleet_test

import (
	"context"
	"database/sql"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/server/admin"
)

func TestTwoGatewaysBehindHAProxyShareABudgetAndAHalt(t *testing.T) {
	for _, dialect := range []classify.Dialect{classify.Postgres, classify.MySQL} {
		t.Run(string(dialect), func(t *testing.T) {
			t.Parallel()
			const budget = 300
			p := plan{db: database(t, dialect), url: startStore(t).URL(), limits: "rows_per_hour: 300", proxies: "127.0.0.1"}
			a, b := p.start(t), p.start(t)
			front := balance(t, a, b)

			conns := []*sql.Conn{front.session("agent"), front.session("agent"), front.session("agent"), front.session("agent")}
			var served atomic.Int64
			var reading sync.WaitGroup
			for _, conn := range conns {
				_, err := read(conn, 1) // so that each gateway serves some, however the rest is scheduled
				must(t, err)
				served.Add(1)
			}
			for _, conn := range conns {
				reading.Go(func() { served.Add(int64(drain(t, conn))) })
			}
			reading.Wait()
			t.Logf("served %d rows of a budget of %d", served.Load(), budget)
			if got := served.Load(); got > budget || got < budget*8/10 {
				t.Errorf("served %d rows of a budget of %d", got, budget)
			}
			if len(a.Calls(t)) == 0 || len(b.Calls(t)) == 0 {
				t.Fatal("one gateway served every call")
			}
			status := a.do(admin.Status, "").Status
			if usage := status.Agents[0].Usage; usage.Rows.Used != served.Load() || usage.Connections.Used != 4 || len(status.Gateways) != 2 || len(status.Problems) > 0 {
				t.Errorf("after %d rows on 4 connections the status is %+v", served.Load(), status)
			}

			conn := front.session("other")
			query, elsewhere := p.sleep(t, on(t, conn)), a
			for _, s := range a.do(admin.Sessions, "").Sessions {
				if s.Running != nil && s.Gateway == status.Gateways[0].Name {
					elsewhere = b
				}
			}
			effect := elsewhere.do(admin.Halt, "").Effect
			query.ends(halted)
			if effect.NotShared != "" || effect.Sessions != 5 {
				t.Errorf("the halt's effect is %+v", effect)
			}
			wantError(t, on(t, conn)("SELECT 1"), halted)
			elsewhere.do(admin.Resume, "")
			must(t, on(t, conn)("SELECT 1"))
		})
	}
}

func TestHAProxyPassesOnTheClientAndAvoidsAStoppedGateway(t *testing.T) {
	t.Parallel()
	p := plan{db: database(t, classify.Postgres), url: startStore(t).URL(), proxies: "127.0.0.1"}
	a, b := p.start(t), p.start(t)
	front := balance(t, a, b)
	must(t, a.Close())
	for _, mode := range []string{"disable", "require", "disable", "require"} {
		settings, err := pgconn.ParseConfig(front.URL() + "?sslmode=" + mode)
		must(t, err)
		conn, err := pgconn.ConnectConfig(t.Context(), settings)
		must(t, err)
		must(t, conn.Exec(t.Context(), "SELECT 'who'").Close())
		if got, want := b.Call(t, "'who'").Client, conn.Conn().LocalAddr().String(); got != want {
			t.Errorf("with sslmode=%s the log has the client %s, want %s", mode, got, want)
		}
		conn.Close(t.Context())
	}
}

func TestOnlyAListedProxyMayNameTheClient(t *testing.T) {
	t.Parallel()
	p := plan{db: database(t, classify.Postgres), url: startStore(t).URL(), proxies: "127.0.0.0/30"}
	g := p.start(t)
	const remote = "PROXY TCP4 203.0.113.7 127.0.0.1 4711 6543\r\n"
	connect := func(header, mode string) error {
		settings, err := pgconn.ParseConfig(g.URL() + "?sslmode=" + mode)
		must(t, err)
		settings.DialFunc = func(ctx context.Context, network, address string) (net.Conn, error) {
			conn, err := new(net.Dialer).DialContext(ctx, network, address)
			if err == nil {
				_, err = conn.Write([]byte(header))
			}
			return conn, err
		}
		conn, err := pgconn.ConnectConfig(t.Context(), settings)
		if err != nil {
			return err
		}
		defer conn.Close(t.Context())
		return conn.Exec(t.Context(), "SELECT 'who'").Close()
	}

	wantError(t, connect(remote, "disable"), "TLS is required")
	wantError(t, connect("PROXY UNKNOWN\r\n", "disable"), "TLS is required")
	must(t, connect(remote, "require"))
	if client := g.Call(t, "'who'").Client; client != "203.0.113.7:4711" {
		t.Errorf("the log has the client %s", client)
	}
	if connect("", "require") == nil {
		t.Error("a listed proxy was served without a header")
	}

	p.proxies = "127.0.0.2"
	g.write(p)
	g.do(admin.Reload, "")
	if connect(remote, "require") == nil || connect(remote, "disable") == nil {
		t.Error("a header was taken from a peer that is not listed")
	}
	must(t, connect("", "disable"))
	if client := g.Call(t, "'who'").Client; !strings.HasPrefix(client, "127.0.0.1:") {
		t.Errorf("the log has the client %s", client)
	}
}
