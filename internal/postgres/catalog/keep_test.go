package catalog

import (
	"testing"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/classify/postgres"
	"github.com/selectgate/selectgate/internal/testing/dbtest"
	"github.com/selectgate/selectgate/internal/testing/testdb"
	"github.com/selectgate/selectgate/internal/upstream/facts"
	"github.com/selectgate/selectgate/internal/upstream/verdicts"
)

func TestVerdictLastsUntilItsOwnFactsChange(t *testing.T) {
	server := dbtest.Newest(t, classify.Postgres)
	c := database(t, server, "lasting", "CREATE TABLE a(id int); CREATE TABLE b(id int)")
	a, b := verdictOn(t, c, "TABLE a", usual, defaultPolicy), verdictOn(t, c, "TABLE b", usual, defaultPolicy)
	dbtest.Exec(t, server, "lasting", "ALTER TABLE b ADD more int")
	age(c, facts.MaxAge)
	if now := verdictOn(t, c, "TABLE b", usual, defaultPolicy); now == b || len(now.Columns) != 2 {
		t.Errorf("the new column was missed: %+v", now)
	}
	if verdictOn(t, c, "TABLE a", usual, defaultPolicy) != a {
		t.Error("the verdict on another table was thrown away")
	}
}

func TestCallAfterAPauseReadsNothing(t *testing.T) {
	server := dbtest.Newest(t, classify.Postgres)
	for name, change := range map[string]string{"quiet": "SELECT 1", "busy": "CREATE OR REPLACE VIEW v AS TABLE secrets"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := database(t, server, "paused_"+name, "CREATE TABLE secrets(id int); CREATE VIEW v AS SELECT 1 AS id")
			policy := policyOf(t, "deny:secrets")
			verdictOn(t, c, "TABLE secrets", usual, policy) // for the suggestions
			verdictOn(t, c, "TABLE v", usual, policy)
			dbtest.Exec(t, server, "paused_"+name, change)
			paused := facts.Now()
			dbtest.Eventually(t, "the facts to be renewed in the background", func() bool {
				s := c.current.Load()
				_, _, rested := s.Try(verdicts.Question[postgres.Session]{SQL: "TABLE v", Session: usual, Policy: policy})
				g, _ := rested.(*grounds)
				for _, f := range g.facts {
					if f.Read.Get() < paused {
						return false
					}
				}
				return len(g.facts) > 0 && s.checked.Get() > paused
			})
			if verdict := verdictOn(t, c, "TABLE v", usual, policy); (verdict.Refusal != nil) != (name == "busy") {
				t.Errorf("got %v", verdict.Refusal)
			}
		})
	}
}

func TestForgottenCatalogClosesItsConnection(t *testing.T) {
	t.Parallel()
	server := dbtest.Newest(t, classify.Postgres)
	c := database(t, server, "idle", "SELECT 1")
	expect(t, c, "", allowed, "TABLE pg_class")
	c.Forget()
	watcher := dbtest.Open(t, server, "postgres")
	dbtest.Eventually(t, "the connection to close", func() bool {
		open := 1
		err := watcher.QueryRowContext(t.Context(), "SELECT count(*) FROM pg_stat_activity WHERE datname = 'idle'").Scan(&open)
		return err == nil && open == 0
	})
	expect(t, c, "", allowed, "TABLE pg_class")
}

func TestTableWithManyPartitionsHoldsUpNoOther(t *testing.T) {
	server := dbtest.Newest(t, classify.Postgres)
	c := database(t, server, "partitions", `CREATE TABLE small(); CREATE TABLE big(id int) PARTITION BY LIST (id); CREATE VIEW over_big AS TABLE big;
		DO $$ BEGIN FOR i IN 1..250 LOOP EXECUTE format('CREATE TABLE p%s PARTITION OF big FOR VALUES IN (%1$s)', i); END LOOP; END $$`)
	expect(t, c, "deny:p250", classify.RuleTable, "TABLE big\nTABLE over_big")
	if big := c.current.Load().known[classify.Table{Schema: "public", Name: "big"}]; !big.large || len(big.relations[0].Kin) != 250 {
		t.Errorf("got %+v", big.finding)
	}
	defer dbtest.Occupy(t, c.bulk)()
	age(c, facts.MaxAge)
	expect(t, c, "deny:p250", allowed, "TABLE small\nTABLE p1\nSELECT 1")
}

func TestCatalogLeavesNothingOnAPoolersConnection(t *testing.T) {
	server := dbtest.Newest(t, classify.Postgres)
	database(t, server, "pooled", `CREATE TABLE secrets(id int); CREATE VIEW "ä" AS TABLE secrets; ALTER DATABASE pooled SET client_encoding = LATIN1`)
	pooler := dbtest.PgBouncer(t, server, testdb.TransactionPooling, "default_pool_size = 1")
	expect(t, open(t, pooler.DSN("pooled")), "deny:secrets", classify.RuleTable, `TABLE "ä"`)
	rows, err := texts(t, open(t, pooler.DSN("pooled")), "SELECT to_json(count(*)::text) FROM pg_prepared_statements")
	if err != nil || rows[0] != "0" {
		t.Errorf("prepared statements: %v, %v", rows, err)
	}
	conn, err := pgconn.Connect(t.Context(), pooler.DSN("pooled"))
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = conn.Close(t.Context()) }()
	results, err := conn.Exec(t.Context(), "SELECT name FROM pg_settings WHERE source = 'session'").ReadAll()
	if err != nil || len(results[0].Rows) > 0 {
		t.Errorf("settings are left: %+v, %v", results, err)
	}
}
