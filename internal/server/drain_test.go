package server_test

import (
	"context"
	"net"
	"net/http"
	"testing"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/server/admin"
	"github.com/selectgate/selectgate/internal/testing/dbtest"
	"github.com/selectgate/selectgate/internal/testing/testgate"
)

func TestDrainingLetsRunningCallsFinish(t *testing.T) {
	for dialect, lock := range map[classify.Dialect][2]string{
		classify.Postgres: {"BEGIN; LOCK TABLE orders", "ROLLBACK"},
		classify.MySQL:    {"LOCK TABLES orders WRITE", "UNLOCK TABLES"},
	} {
		for _, patient := range []bool{true, false} {
			database := dbtest.Newest(t, dialect)
			g, _ := monitored(t, testgate.Setup{Server: database})
			idle := g.Conn(t)
			busy, err := g.Conn(t).PrepareContext(t.Context(), "SELECT count(*) FROM orders")
			check(t, err)
			defer busy.Close()
			direct, err := dbtest.Open(t, database, "shop").Conn(t.Context())
			check(t, err)
			defer direct.Close()
			_, err = direct.ExecContext(t.Context(), lock[0])
			check(t, err)
			var orders int
			answered := make(chan error, 1)
			go func() { answered <- busy.QueryRowContext(t.Context()).Scan(&orders) }()
			status := func() (open, running int64) {
				answer, err := admin.Send(t.Context(), g.StateDir, admin.Request{Action: admin.Status})
				check(t, err)
				return answer.Status.Agents[0].Usage.Connections.Used, answer.Status.Agents[0].Usage.Running.Used
			}
			dbtest.Eventually(t, "the call to run", func() bool { _, running := status(); return running == 1 })

			ctx, giveUp := context.WithCancel(t.Context())
			defer giveUp()
			stopped := make(chan error, 1)
			go func() { stopped <- g.Shutdown(ctx) }()
			dbtest.Eventually(t, "the idle session to end", func() bool { open, _ := status(); return open == 1 })
			if code, _ := get(t, g, "/readyz"); code != http.StatusServiceUnavailable || idle.PingContext(t.Context()) == nil {
				t.Errorf("%s: /readyz answers %d, or the idle session still works", dialect, code)
			}
			if conn, err := net.Dial("tcp", g.Addr); err == nil {
				conn.Close()
				t.Errorf("%s: the port is still open", dialect)
			}
			if !patient {
				giveUp()
				if err := <-answered; testgate.Rule(err) != classify.RuleHalted {
					t.Errorf("%s: the call that took too long got %v", dialect, err)
				}
			}
			_, err = direct.ExecContext(t.Context(), lock[1])
			check(t, err)
			if patient {
				if err := <-answered; err != nil || orders != 30 {
					t.Errorf("%s: the running call got %d, %v", dialect, orders, err)
				}
			}
			check(t, <-stopped)
		}
	}
}
