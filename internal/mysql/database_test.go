package mysql

import (
	"testing"

	"go.uber.org/zap/zaptest"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/testing/dbtest"
	"github.com/selectgate/selectgate/internal/testing/testdb"
)

func TestMain(m *testing.M) { dbtest.Main(m) }

func TestPowersNameWhatGoesBeyondReading(t *testing.T) {
	dbtest.Each(t, classify.MySQL, func(t *testing.T, server *testdb.Server) {
		dbtest.Shop(t, server)
		target := server.Target("shop")
		target.User, target.Password = "powers", "powers-password"
		db := Open(target, zaptest.NewLogger(t))
		defer db.Close()
		defaultRole := "SET DEFAULT ROLE deleter TO powers"
		if server.Engine == testdb.MariaDB {
			defaultRole = "SET DEFAULT ROLE deleter FOR powers"
		}
		dbtest.Exec(t, server, "shop", "DROP USER IF EXISTS powers", "DROP ROLE IF EXISTS deleter", "CREATE USER powers IDENTIFIED BY 'powers-password'")
		for _, step := range []struct{ grants, want string }{
			{"GRANT SELECT (id, name) ON customers TO powers; GRANT SELECT, SHOW VIEW ON orders TO powers", ""},
			{"CREATE ROLE deleter; GRANT DELETE ON shop.* TO deleter; GRANT deleter TO powers; " + defaultRole, "holds DELETE"},
			{"REVOKE deleter FROM powers; GRANT FILE ON *.* TO powers", "holds FILE"},
		} {
			dbtest.Exec(t, server, "shop", step.grants)
			if got, err := db.Powers(t.Context()); got != step.want || err != nil {
				t.Errorf("after %s: got %q, %v, want %q", step.grants, got, err, step.want)
			}
		}
	})
}
