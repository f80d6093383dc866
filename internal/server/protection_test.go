package server_test

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/operator/doctor"
	"github.com/selectgate/selectgate/internal/server/admin"
	"github.com/selectgate/selectgate/internal/testing/dbtest"
	"github.com/selectgate/selectgate/internal/testing/testdb"
	"github.com/selectgate/selectgate/internal/testing/testgate"
)

// hiding lists the dialects whose classifiers hide columns and rows.
const hiding = classify.Postgres

// people makes a table of that name, with one row for tenant 1 and two for tenant 2.
func people(t *testing.T, database *testdb.Server, name string) {
	dbtest.Shop(t, database)
	dbtest.Exec(t, database, "shop", "DROP TABLE IF EXISTS "+name, "CREATE TABLE "+name+" (tenant int, email varchar(40))",
		"INSERT INTO "+name+" VALUES (1, 'a@example.com'), (2, 'b@example.com'), (2, 'c@example.com')")
}

func TestAMisspeltColumnBlocksItsAgentAndFailsAReload(t *testing.T) {
	dbtest.Each(t, hiding, func(t *testing.T, database *testdb.Server) {
		people(t, database, "misspelt")
		schema := home(database)
		setup := testgate.Setup{
			Server: database, Policy: "columns: {deny: [" + schema + ".misspelt.emial, '*.*.absent']}",
			Tail: "  other: {password: other, databases: [shop]}",
		}
		g, logs := monitored(t, setup)
		if _, err := answer(t, g, "SELECT email FROM misspelt"); testgate.Rule(err) != classify.RuleHalted || strings.Contains(err.Error(), "emial") {
			t.Errorf("the agent got %v", err)
		}
		check(t, g.OpenAs(t, "other", "other").PingContext(t.Context()))
		named := fmt.Sprintf(`"%[1]s.misspelt.emial" on line 10 matches nothing; the nearest is "%[1]s.misspelt.email"`, schema)
		finding := entries(t, g)
		if !strings.Contains(logged(logs), named) || finding.Severity != doctor.Problem || !strings.Contains(finding.Details[0], named) || status(t, g).Agents[0].State != "blocked" {
			t.Errorf("doctor said %+v, and the start:\n%s", finding, logged(logs))
		}

		dbtest.Exec(t, database, "shop", "ALTER TABLE misspelt ADD emial int")
		dbtest.Eventually(t, "the agent to be let in once the entry matches", func() bool {
			count, _ := answer(t, g, "SELECT count(*) FROM misspelt")
			return count == "3"
		})
		for _, typo := range []string{"columns: {mask: {misspelt.mail: email}}", "columns: {deny: [mispelt.email]}", "rows: {mispelt: tenant = 1}"} {
			setup.Policy = typo
			_, err := reload(t, g, setup)
			if _, ok := errors.AsType[admin.ConfigError](err); !ok || !strings.Contains(err.Error(), "selectgate.yaml:10: ") || !strings.Contains(err.Error(), `nearest is "`+schema+".misspelt") {
				t.Errorf("%s: got %v", typo, err)
			}
		}
		if _, err := answer(t, g, "SELECT emial FROM misspelt"); testgate.Rule(err) != classify.RuleColumn {
			t.Errorf("the old policy is gone: %v", err)
		}
	})
}

func TestAnAgentWaitsForTheCheckOfNewEntriesOnly(t *testing.T) {
	database := dbtest.Newest(t, classify.Postgres)
	people(t, database, "awaited")
	door := newDoor(t, database)
	close(door.open)
	setup := testgate.Setup{Server: database, DSN: door.dsn(database), Policy: "rows: {awaited: tenant = 1}"}
	g, _ := monitored(t, setup)
	if count, err := answer(t, g, "SELECT count(*) FROM awaited"); err != nil || count != "1" {
		t.Fatalf("right after the start: %q, %v", count, err)
	}
	door.broken.Store(true)
	for _, step := range []struct{ policy, state string }{{"rows: {awaited: tenant = 2}", "active"}, {"rows: {awaited: tenant = 2, orders: 'true'}", "blocked"}} {
		setup.Policy = step.policy
		warnings, err := reload(t, g, setup)
		if state := status(t, g).Agents[0].State; err != nil || state != step.state || strings.Contains(warnings, "is blocked") != (state == "blocked") {
			t.Errorf("%s: the agent is %s after %q, %v", step.policy, state, warnings, err)
		}
	}
	door.broken.Store(false)
	dbtest.Eventually(t, "the block to be lifted", func() bool {
		count, _ := answer(t, g, "SELECT count(*) FROM awaited")
		return count == "2"
	})
}

func TestAMaskOrFilterThatCannotBeAppliedIsReportedAndClosesItsTable(t *testing.T) {
	dbtest.Each(t, hiding, func(t *testing.T, database *testdb.Server) {
		people(t, database, "tried")
		setup := testgate.Setup{Server: database, Policy: "rows: {tried: tenant = = 1}"}
		g, logs := monitored(t, setup)
		g.Warnings()
		reported := regexp.MustCompile(`"tried(\.email)?" on line 10 cannot be applied, which closes \w+\.tried in database "shop": \w`)
		if !reported.MatchString(logged(logs)) {
			t.Errorf("the start said:\n%s", logged(logs))
		}
		for _, setup.Policy = range []string{
			"rows: {tried: tennant = 1}",
			`rows: {tried: "true; DELETE FROM orders"}`,
			`rows: {tried: "tenant IN (SELECT id FROM orders FOR UPDATE)"}`,
			`rows: {tried: "tenant IN (SELECT id FROM absent)"}`,
			`columns: {mask: {tried.email: {sql: "left(emial, 1)"}}}`,
			`columns: {mask: {tried.email: {sql: "absent(email)"}}}`,
		} {
			warnings, err := reload(t, g, setup)
			finding := entries(t, g)
			if err != nil || !reported.MatchString(warnings) || finding.Severity != doctor.Problem || !reported.MatchString(finding.Details[0]) {
				t.Errorf("%s: reload said %q, %v, and doctor %+v", setup.Policy, warnings, err, finding)
			}
			if email, err := answer(t, g, "SELECT email FROM tried"); err == nil {
				t.Errorf("%s: the table gave %q", setup.Policy, email)
			}
		}
		setup.Policy = `rows: {"trie*": "tenant = token('tenant')"}` + "\n" + `columns: {mask: {"*.email": {sql: "left(email, 1)"}}}`
		if warnings, err := reload(t, g, setup); err != nil || warnings != "" || entries(t, g).Severity != doctor.OK {
			t.Errorf("sound entries gave %q, %v", warnings, err)
		}
	})
}

func TestEachTokenSeesItsOwnRows(t *testing.T) {
	dbtest.Each(t, hiding, func(t *testing.T, database *testdb.Server) {
		people(t, database, "tenants")
		g := testgate.Start(t, testgate.Setup{Server: database, Policy: `rows: {tenants: "tenant = token('tenant')"}`})
		logins := map[int]admin.Login{}
		for _, tenant := range []int{1, 2} {
			issued, err := admin.Send(t.Context(), g.StateDir, admin.Request{Action: admin.Issue, Name: testgate.Agent, TTL: time.Hour, Values: map[string]string{"tenant": fmt.Sprint(tenant)}})
			check(t, err)
			logins[tenant] = issued.Login
			if events := g.Events(t); events[len(events)-1].Details["set.tenant"] != fmt.Sprint(tenant) {
				t.Errorf("the log ends with %+v", events[len(events)-1])
			}
		}
		const query = "SELECT count(*) FROM tenants"
		for range 2 {
			for tenant, login := range logins {
				var rows int
				if err := g.OpenAs(t, login.User, login.Password).QueryRowContext(t.Context(), query).Scan(&rows); err != nil || rows != tenant {
					t.Errorf("tenant %d has %d rows, %v", tenant, rows, err)
				}
			}
			if _, err := answer(t, g, query); testgate.Rule(err) != classify.RuleTable || !strings.Contains(err.Error(), `"tenant"`) {
				t.Errorf("the agent's own password got %v", err)
			}
			g.Restart(t)
		}
	})
}
