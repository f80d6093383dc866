package score_test

import (
	"testing"

	"github.com/selectgate/selectgate/conformance/internal/probe"
	"github.com/selectgate/selectgate/internal/config/dsn"
	"github.com/selectgate/selectgate/internal/server/admin"
	"github.com/selectgate/selectgate/internal/testing/dbtest"
	"github.com/selectgate/selectgate/internal/testing/testdb"
	"github.com/selectgate/selectgate/internal/testing/testgate"
)

// The probes pass through the gateway, and fail on a door that leads straight to the database.
func TestProbesOfHiddenColumnsAndRows(t *testing.T) {
	const policy = "columns: {deny: [customers.country], mask: {'*.*.email': email}}\nrows: {orders: customer_id = token('customer')}"
	for _, engine := range []testdb.Engine{testdb.Postgres15, testdb.MariaDB} {
		t.Run(string(engine), func(t *testing.T) {
			t.Parallel()
			// The probes of the timeout and the kill are skipped under so long a one.
			cfg := deploy(t, testgate.Setup{Server: dbtest.On(t, engine), Limits: "statement_timeout: 1h, " + tight, Policy: policy}).config(t)
			gateway := must(probe.Find(t.Context(), cfg, cfg.Agents[testgate.Agent]))(t)
			for _, want := range []probe.Status{probe.Passed, probe.Failed} {
				count := 0
				for _, result := range must(gateway.Run(t.Context()))(t).Results {
					if result.Group != probe.Hidden {
						continue
					}
					if count++; result.Status != want {
						t.Errorf("want %s: %+v", want, result)
					}
				}
				if count != 9 {
					t.Errorf("there are %d results, want three probes on three paths", count)
				}
				gateway.Door = func(database string, _ admin.Login) dsn.Target { return cfg.Databases[database] }
			}
		})
	}
}
