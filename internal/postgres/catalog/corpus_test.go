package catalog

import (
	"database/sql"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/testing/dbtest"
	"github.com/selectgate/selectgate/internal/testing/testdb"
)

func eachShop(t *testing.T, test func(t *testing.T, c *judged, direct *sql.DB)) {
	t.Helper()
	dbtest.Each(t, classify.Postgres, func(t *testing.T, server *testdb.Server) {
		dbtest.Shop(t, server)
		test(t, open(t, server.DSN("shop")), dbtest.Open(t, server, "shop"))
	})
}

func TestUnsafeCorpusIsRefused(t *testing.T) {
	eachShop(t, func(t *testing.T, c *judged, _ *sql.DB) {
		for _, row := range dbtest.Unsafe(t, classify.Postgres) {
			if row.Expect == "refuse" && verdictOn(t, c, row.SQL, usual, defaultPolicy).Refusal == nil {
				t.Errorf("allowed: %s", row.SQL)
			}
		}
	})
}

func TestReadsThatTheServerRunsAreAllowed(t *testing.T) {
	eachShop(t, func(t *testing.T, c *judged, direct *sql.DB) {
		for _, row := range dbtest.Reads(t, classify.Postgres) {
			if refusal := verdictOn(t, c, row.SQL, usual, defaultPolicy).Refusal; refusal != nil {
				if _, err := direct.ExecContext(t.Context(), row.SQL); err == nil {
					t.Errorf("%s: %v", row.SQL, refusal)
				}
			}
		}
	})
}

func TestRecordedClientsAreAllowedAlsoUnderAScope(t *testing.T) {
	eachShop(t, func(t *testing.T, c *judged, direct *sql.DB) {
		// A client that was recorded on a later server can name a catalog that this one lacks.
		namesLaterCatalog := func(text string) bool {
			_, err := direct.ExecContext(t.Context(), text)
			return err != nil && regexp.MustCompile(`relation "pg_catalog\.\w+" does not exist`).MatchString(err.Error())
		}
		for _, policy := range []*classify.Policy{defaultPolicy, policyOf(t, "allow:public.orders allow:public.customers deny:secrets")} {
			for _, row := range dbtest.Clients(t, classify.Postgres) {
				if refusal := verdictOn(t, c, row.SQL, usual, policy).Refusal; refusal != nil && !namesLaterCatalog(row.SQL) {
					t.Errorf("%s: %s: %v", row.Client, row.SQL, refusal)
				}
			}
		}
	})
}

func TestPsqlDescribeCommandsAreAllowedUnderAScope(t *testing.T) {
	commands := strings.Fields(`d+ dA+ dAc+ dAf+ dAo+ dAp+ da db+ dc+ dconfig+ dC+ dd dD+ ddp dE+ des+ det+ dew+ df+ dF+ dFd+ dFp+ dFt+ dg+
		di+ dl+ dL+ dm+ dn+ do+ dO+ dp dP+ drds dRp+ ds+ dt+ dT+ du+ dv+ dx+ dX dy+ l+ z d+:public.* sf:purge_orders sv:secrets_view`)
	query := regexp.MustCompile(`(?s)\*+ QUERY \*+/?\n(.*?)\n/?\*{20}`)
	dbtest.Each(t, classify.Postgres, func(t *testing.T, server *testdb.Server) {
		dbtest.Shop(t, server)
		args := []string{"--no-psqlrc", "--echo-hidden", "--dbname", server.DSN("shop")}
		for _, command := range commands {
			args = append(args, "--command", `\`+strings.Replace(command, ":", " ", 1))
		}
		output, err := exec.CommandContext(t.Context(), server.Bin("psql"), args...).Output()
		queries := query.FindAllStringSubmatch(string(output), -1)
		if len(queries) < len(commands) {
			t.Fatalf("psql showed %d queries: %v", len(queries), err)
		}
		c, policy := open(t, server.DSN("shop")), policyOf(t, "allow:public.orders")
		for _, match := range queries {
			if refusal := verdictOn(t, c, match[1], usual, policy).Refusal; refusal != nil {
				t.Errorf("%s: %v", match[1], refusal)
			}
		}
	})
}

func TestTextToSQLBenchmarkIsAllowed(t *testing.T) {
	eachShop(t, func(t *testing.T, c *judged, _ *sql.DB) {
		for _, row := range dbtest.Text2SQL(t, classify.Postgres) {
			if verdict := verdictOn(t, c, row.SQL, usual, defaultPolicy); verdict.Refusal != nil || verdict.Statements[0].CatalogOnly {
				t.Errorf("%s: %v %+v", row.SQL, verdict.Refusal, verdict.Statements)
			}
		}
	})
}
