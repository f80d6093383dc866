package admin_test

import (
	"database/sql"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/selectgate/selectgate/internal/server/admin"
	"github.com/selectgate/selectgate/internal/testing/dbtest"
	"github.com/selectgate/selectgate/internal/testing/testgate"
)

func TestTwentyConnectionsPagingGetExactlyTheRowBudget(t *testing.T) {
	const budget = 5003
	onEveryEngine(t, fmt.Sprint("rows_per_hour: ", budget), func(t *testing.T, g *gateway) {
		token := g.token(time.Hour)
		var conns []*sql.Conn
		for range 10 {
			conns = append(conns, g.Conn(t), g.session(token.User, token.Password))
		}
		var got atomic.Int64
		var readers sync.WaitGroup
		for _, conn := range conns {
			readers.Go(func() {
				for page := 0; got.Load() <= budget; page++ {
					count, err := read(conn, fmt.Sprintf("SELECT id FROM items ORDER BY id LIMIT 100 OFFSET %d", page%10*100))
					if got.Add(int64(count)); err != nil || count != 100 {
						if testgate.Rule(err) != "budget" {
							t.Errorf("a page of %d rows ended with %v", count, err)
						}
						return
					}
				}
			})
		}
		if readers.Wait(); got.Load() != budget {
			t.Errorf("the clients got %d rows", got.Load())
		}
		if agent := g.do(admin.Status, "").Status.Agents[0]; agent.Usage.Rows.Used != budget || agent.State != "limited" {
			t.Errorf("status %+v", agent)
		}
	})
}

func TestASpentBudgetOutlastsReconnectReloadAndRestart(t *testing.T) {
	for setting, c := range map[string]struct{ limit, query, rule string }{
		"calls_per_minute":    {"4", "SELECT 1", "rate"},
		"refusals_per_minute": {"2", "DELETE FROM items", "rate"},
		"rows_per_hour":       {"1500", "SELECT id FROM items", "budget"},
		"bytes_per_hour":      {"20KB", "SELECT id FROM items", "budget"},
		"time_per_hour":       {"5ms", "SELECT sum(a.id + b.id) FROM items a, items b WHERE a.id < 200", "budget"},
		"log_bytes_per_hour":  {"8KB", "SELECT 1", "budget"},
	} {
		t.Run(setting, func(t *testing.T) {
			onBothDialects(t, setting+": "+c.limit, func(t *testing.T, g *gateway) {
				conn := g.Conn(t)
				must(t, run(conn, "BEGIN"))
				refused := func(conn *sql.Conn) {
					t.Helper()
					_, err := read(conn, c.query)
					wantError(t, err, "selectgate: "+c.rule+": ", setting, "retry in ")
				}
				for range 20 {
					if _, err := read(conn, c.query); string(testgate.Rule(err)) == c.rule {
						break
					}
				}
				refused(conn)
				must(t, conn.PingContext(t.Context()))
				must(t, run(conn, "ROLLBACK"))
				must(t, run(g.session("other", "other-password"), "SELECT 1"))

				token := g.token(time.Hour)
				refused(g.session(token.User, token.Password))
				g.do(admin.Reload, "")
				refused(g.Conn(t))
				g.Restart(t)
				refused(g.Conn(t))
			})
		})
	}
}

func TestConnectionsAreSharedWithTokensButNotWithProbes(t *testing.T) {
	onBothDialects(t, "max_connections: 2", func(t *testing.T, g *gateway) {
		token := g.token(time.Hour)
		pool := g.Open(t)
		must(t, pool.PingContext(t.Context()))
		g.session(token.User, token.Password)
		_, err := g.connect(token.User, token.Password)
		wantError(t, err, "selectgate: rate: ", "max_connections")

		probe, err := g.try(admin.Request{Action: admin.Issue, Name: testgate.Agent, TTL: time.Hour, Probe: true})
		must(t, err)
		must(t, run(g.session(probe.Login.User, probe.Login.Password), "SELECT 1"))
		usage := func() int64 { return g.do(admin.Status, "").Status.Agents[0].Usage.Connections.Used }
		must(t, pool.Close())
		dbtest.Eventually(t, "the connection to be given back", func() bool { return usage() == 1 })
		g.session(token.User, token.Password)
	})
}
