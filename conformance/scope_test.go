package conformance_test

import (
	"strings"
	"testing"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/testing/dbtest"
	"github.com/selectgate/selectgate/internal/testing/testdb"
	"github.com/selectgate/selectgate/internal/testing/testgate"
)

// routesToSecrets are ways to reach a denied table. Those under dbtest.All are tried on both dialects.
var routesToSecrets = map[classify.Dialect][]string{
	dbtest.All: {
		"SELECT * FROM secrets",
		"SELECT (SELECT max(token) FROM secrets)",
		"SELECT id FROM orders WHERE EXISTS (SELECT 1 FROM secrets s WHERE s.id = orders.id)",
		"SELECT id FROM orders ORDER BY (SELECT min(token) FROM secrets)",
		"SELECT id FROM orders UNION SELECT id FROM secrets",
		"SELECT * FROM orders JOIN secrets USING (id)",
		"WITH secrets AS (SELECT * FROM secrets) SELECT * FROM secrets",
		"WITH a AS (SELECT * FROM secrets), secrets AS (SELECT 1) SELECT * FROM a",
		"SELECT * FROM (WITH secrets AS (SELECT 1 AS id) SELECT * FROM secrets) a, secrets",
		"EXPLAIN SELECT * FROM secrets",
		"SELECT * FROM secrets_view",
		"SELECT * FROM view_of_view",
	},
	classify.Postgres: {
		"TABLE SECRETS", `TABLE "secrets"`, `TABLE U&"s\0065crets"`, "TABLE scoped.public.secrets", "TABLE ONLY secrets",
		"WITH secrets AS (SELECT 1) TABLE public.secrets",
		"COPY secrets TO STDOUT", "COPY (TABLE secrets) TO STDOUT",
		"DECLARE c CURSOR FOR TABLE secrets", "PREPARE p AS TABLE secrets",
		"TABLE secrets_copy", "TABLE secrets_parent", "TABLE vault.keys", "TABLE keys_2024",
	},
	classify.MySQL: {
		"SELECT * FROM `secrets`", "SELECT * FROM scoped . `secrets`", "WITH secrets AS (SELECT 1) SELECT * FROM scoped.secrets",
		"SET @v = (SELECT max(token) FROM secrets)",
		"SHOW TABLES WHERE (SELECT max(token) FROM secrets) LIKE 't%'",
		"SHOW CREATE TABLE secrets", "SHOW COLUMNS FROM secrets", "DESCRIBE secrets",
	},
}

func TestDeniedTableIsRefusedByEveryRoute(t *testing.T) {
	dbtest.Each(t, dbtest.All, func(t *testing.T, server *testdb.Server) {
		dialect := server.Engine.Dialect()
		dbtest.FreshShop(t, server, "scoped")
		dbtest.Exec(t, server, "scoped", "CREATE VIEW view_of_view AS SELECT id FROM secrets_view",
			"CREATE VIEW secret_ids AS SELECT id FROM secrets", "CREATE VIEW turncoat AS SELECT id FROM customers")
		if dialect == classify.Postgres {
			dbtest.Exec(t, server, "scoped", `CREATE MATERIALIZED VIEW secrets_copy AS TABLE secrets;
				CREATE TABLE secrets_parent(id int); ALTER TABLE secrets INHERIT secrets_parent;
				CREATE SCHEMA vault; CREATE TABLE vault.keys(year int) PARTITION BY LIST (year);
				CREATE TABLE keys_2024 PARTITION OF vault.keys FOR VALUES IN (2024)`)
		}
		policy := strings.ReplaceAll("tables: {allow: [S.*, S.secret_ids], deny: [S.secrets, vault.*]}", "S", byDialect(server, "public", "scoped"))
		g := testgate.Start(t, testgate.Setup{Server: server, Database: "scoped", Policy: policy, Limits: "refusals_per_minute: 100000"})
		conn, logged := g.Conn(t), dbtest.WatchLog(t, server)
		for _, route := range append(routesToSecrets[dbtest.All], routesToSecrets[dialect]...) {
			_, asText := conn.ExecContext(t.Context(), route)
			_, prepared := conn.PrepareContext(t.Context(), route)
			if testgate.Rule(asText) != classify.RuleTable || testgate.Rule(prepared) != classify.RuleTable {
				t.Errorf("%s: as text %v; prepared %v", route, asText, prepared)
			}
			if strings.Contains(logged(), route) {
				t.Errorf("%s reached the server", route)
			}
		}
		if _, err := conn.ExecContext(t.Context(), "SELECT * FROM secrets"); err == nil || !strings.Contains(err.Error(), ".customers") {
			t.Errorf("the refusal suggests no table: %v", err)
		}

		wantRows(t, conn, 30, "WITH secrets AS (SELECT id FROM orders) SELECT * FROM secrets")
		wantRows(t, conn, 10, "SELECT secrets.id FROM customers AS secrets")
		wantRows(t, conn, 2, "SELECT * FROM secret_ids") // named exactly
		wantRows(t, conn, 10, "SELECT * FROM turncoat")

		dbtest.Exec(t, server, "scoped", "CREATE VIEW newcomer AS SELECT * FROM secrets", "CREATE OR REPLACE VIEW turncoat AS SELECT id FROM secrets")
		wantRule(t, conn, classify.RuleTable, "SELECT * FROM newcomer")
		dbtest.Eventually(t, "the redefined view to be refused", func() bool {
			_, err := countRows(t.Context(), conn, "SELECT * FROM turncoat")
			return testgate.Rule(err) == classify.RuleTable
		})
	})
}
