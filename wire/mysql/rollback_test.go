package mysql_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/selectgate/selectgate/internal/testing/dbtest"
	"github.com/selectgate/selectgate/internal/testing/testdb"
	"github.com/selectgate/selectgate/internal/testing/testgate"
)

func TestStatementInAutocommitIsRolledBackHoweverItEnds(t *testing.T) {
	each(t, testgate.Setup{Limits: "max_rows: 5"}, func(t *testing.T, g *testgate.Gateway, server *testdb.Server) {
		bump, s := ledger(t, server), gated(t, g)
		s.run("SET SESSION TRANSACTION ISOLATION LEVEL SERIALIZABLE")
		for i, sql := range []string{
			"SELECT n FROM ledger",
			"SELECT n, (SELECT id FROM orders) FROM ledger",
			"SELECT n FROM ledger, orders",
			"SELECT n FROM ledger, orders a, orders b, orders c, orders d, orders e, orders f",
			briefly(slow("stopped")) + ", ledger",
		} {
			s.transcript(sql)
			bump()
			s.run("BEGIN")
			s.want(fmt.Sprint(2*i+1), "SELECT n FROM ledger")
			bump() // which a locking read would hold up
			s.run("COMMIT")
		}
		s.run("SELECT 1")
		if err := s.Ping(); err != nil { // by which the server has seen all that went before
			t.Fatal(err)
		}
		logged := dbtest.WatchLog(t, server)
		s.run("SELECT n FROM ledger", "SELECT n FROM ledger")
		if err := s.Ping(); err != nil {
			t.Fatal(err)
		}
		if log := logged(); strings.Count(log, "ROLLBACK") != 2 {
			t.Errorf("want one rollback for each of two statements, got:\n%s", log)
		}
	})
}
