package admin_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/selectgate/selectgate/internal/server/admin"
	"github.com/selectgate/selectgate/internal/testing/dbtest"
	"github.com/selectgate/selectgate/internal/testing/testgate"
)

// lockItems takes the table's strongest lock on a direct connection, as a migration would.
func (g *gateway) lockItems() (unlock func()) {
	g.t.Helper()
	ctx, cancel := context.WithTimeout(g.t.Context(), time.Minute)
	defer cancel()
	conn, err := g.direct.Conn(ctx)
	must(g.t, err)
	g.t.Cleanup(func() { _ = conn.Close() })
	_, err = conn.ExecContext(ctx, g.pick("BEGIN; LOCK TABLE items", "LOCK TABLES items WRITE"))
	must(g.t, err)
	return func() { must(g.t, run(conn, g.pick("ROLLBACK", "UNLOCK TABLES"))) }
}

func TestAReloadInMidQueryAppliesFromTheNextCall(t *testing.T) {
	onEveryEngine(t, "", func(t *testing.T, g *gateway) {
		conn := g.Conn(t)
		// Prepared ahead, so that the one call that waits for the lock is the execution.
		prepared, err := conn.PrepareContext(t.Context(), "SELECT id AS midway FROM items")
		must(t, err)
		defer prepared.Close()
		execute := func() error {
			_, err := prepared.ExecContext(t.Context())
			return err
		}
		oldPolicy := g.do(admin.Status, "").Status.Policy
		unlock, done := g.lockItems(), make(chan error, 1)
		go func() { done <- execute() }()
		dbtest.Eventually(t, "the query to wait for the lock", func() bool { return g.onServer("midway") == 1 })

		next := g.Setup
		next.Limits, next.Policy = "max_rows: 1", "tables: {deny: [items]}"
		g.Write(t, next)
		newPolicy := g.do(admin.Reload, "").Policy
		unlock()
		must(t, <-done)
		if call := g.Call(t, "midway"); call.Rows != 1000 || call.Policy != oldPolicy || newPolicy == oldPolicy {
			t.Errorf("the log has %+v", call)
		}

		wantError(t, execute(), "selectgate: table: ")
		_, err = read(conn, "SELECT 1 UNION SELECT 2")
		wantError(t, err, "selectgate: rows: ")
		if call := g.Call(t, "UNION"); call.Policy != newPolicy || g.event("reload").Policy != newPolicy {
			t.Errorf("the log has %+v", call)
		}
	})
}

func TestAReloadThatRemovesAnAgentStopsItsQuery(t *testing.T) {
	onBothDialects(t, "", func(t *testing.T, g *gateway) {
		call, spared := g.sleep(g.session("other", "other-password"), "doomed"), g.Conn(t)
		next := g.Setup
		next.Tail = ""
		g.Reconfigure(t, next)
		wantError(t, <-call, "selectgate: halted: ")
		g.waitUntilGone("doomed")
		must(t, run(spared, "SELECT 1"))
	})
}

func TestABadReloadLeavesTheOldConfigurationAndSaysWhy(t *testing.T) {
	onBothDialects(t, "max_rows: 5", func(t *testing.T, g *gateway) {
		conn, next := g.Conn(t), g.Setup
		next.Limits = "max_rows: 5000, max_bytes: 0"
		g.Write(t, next)
		_, err := g.try(admin.Request{Action: admin.Reload})
		wantError(t, err, "selectgate.yaml:9", "max_bytes")
		_, err = read(conn, "SELECT id FROM items")
		wantError(t, err, "more than 5 rows")
		g.session(testgate.Agent, testgate.Password)
		if event := g.event("reload"); !strings.Contains(event.Error, "max_bytes") {
			t.Errorf("the log has %+v", event)
		}
	})
}
