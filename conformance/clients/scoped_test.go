package clients

import (
	"fmt"
	"strings"
	"testing"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/testing/dbtest"
	"github.com/selectgate/selectgate/internal/testing/testdb"
	"github.com/selectgate/selectgate/internal/testing/testgate"
)

// The table orders has a foreign key to a denied table, and a denied column that a view reads.
func TestSchemaLoadersSeeOnlyTheScope(t *testing.T) {
	dbtest.Each(t, dbtest.All, func(t *testing.T, server *testdb.Server) {
		loadSchema(t, server)
		loaders := map[string]program{"SQLAlchemy": python("reflect.py"), "JDBC": java("Reflect")}
		if server.Engine.Dialect() == classify.Postgres {
			loaders["psql"] = shell("psql", "reflect")
		}
		for name, loader := range loaders {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				command, setup := loader(t, server), setup(server, "")
				// A login that sees every table, so that only the gateway keeps any from the loader.
				everything := direct(server)
				if server.Engine.Dialect() == classify.MySQL {
					everything.user, everything.password, setup.DSN = server.User, server.Password, server.DSN(database)
				}
				whole := fmt.Sprint(run(t, command, server.Engine.Dialect(), everything, nil))
				for _, tables := range []string{`deny: ["customers*", secrets]`, "allow: [orders, readings]"} {
					setup.Policy = "tables: {" + tables + "}\ncolumns: {deny: [orders.placed_at]}"
					g := testgate.Start(t, setup)
					scoped := fmt.Sprint(run(t, command, g.Dialect, through(g)[0], nil))
					for word, shown := range map[string]bool{
						"readings": true, "customer_id": true, "customers": false, "secrets": false, "placed_at": false, "big_orders": false,
					} {
						if at := strings.Index(scoped, word); !strings.Contains(whole, word) || (at >= 0) != shown {
							t.Errorf("%s: %s is at %d: %.300s", tables, word, at, scoped[max(at-150, 0):])
						}
					}
					for _, call := range g.Calls(t) {
						if call.Verdict != "allowed" {
							t.Errorf("refused: %.300s: %s", call.SQL, call.Error)
						}
					}
				}
			})
		}
	})
}
