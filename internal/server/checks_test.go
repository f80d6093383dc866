package server_test

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"

	"go.uber.org/zap/zaptest/observer"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/config"
	"github.com/selectgate/selectgate/internal/gate"
	"github.com/selectgate/selectgate/internal/operator/doctor"
	"github.com/selectgate/selectgate/internal/server/admin"
	"github.com/selectgate/selectgate/internal/testing/dbtest"
	"github.com/selectgate/selectgate/internal/testing/testdb"
	"github.com/selectgate/selectgate/internal/testing/testgate"
)

func home(database *testdb.Server) string {
	if database.Engine.Dialect() == classify.Postgres {
		return "public"
	}
	return "shop"
}

func logged(logs *observer.ObservedLogs) (text string) {
	for _, entry := range logs.All() {
		text += entry.Message + "\n"
	}
	return text
}

// reload returns the warnings of `selectgate reload`, once the file holds a setup.
func reload(t *testing.T, g *testgate.Gateway, setup testgate.Setup) (string, error) {
	t.Helper()
	check(t, os.WriteFile(g.ConfigPath, []byte(strings.Replace(setup.Config(), "listen: {", `listen: {metrics: "127.0.0.1:0", `, 1)), 0o600))
	answer, err := admin.Send(t.Context(), g.StateDir, admin.Request{Action: admin.Reload})
	if err != nil {
		return "", err
	}
	return strings.Join(answer.Warnings, "\n"), nil
}

func entries(t *testing.T, g *testgate.Gateway) doctor.Finding {
	t.Helper()
	cfg, err := config.Load(g.ConfigPath)
	check(t, err)
	finding, _ := doctor.Run(t.Context(), cfg, nil).Find("agent/agent/entries")
	return finding
}

// A door is a port that holds each connection until it is opened, and then relays it to a server.
type door struct {
	address string
	open    chan struct{}
	// broken makes it hang up instead, and frozen hold new connections for good.
	broken, frozen atomic.Bool
}

func newDoor(t *testing.T, database *testdb.Server) *door {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	t.Cleanup(func() { listener.Close() })
	d := &door{address: listener.Addr().String(), open: make(chan struct{})}
	relay := func(near net.Conn) {
		defer near.Close()
		open := d.open
		if d.frozen.Load() {
			open = nil
		}
		select {
		case <-open:
		case <-t.Context().Done():
			return
		}
		if far, err := net.Dial("tcp", database.Address()); err == nil {
			defer far.Close()
			if !d.broken.Load() {
				go func() { _, _ = io.Copy(far, near); far.Close() }()
				_, _ = io.Copy(near, far)
			}
		}
	}
	go func() {
		for near, err := listener.Accept(); err == nil; near, err = listener.Accept() {
			go relay(near)
		}
	}()
	return d
}

func (d *door) dsn(database *testdb.Server) string {
	return strings.Replace(database.DSN("shop"), database.Address(), d.address, 1) + "&connect_timeout=600"
}

func TestEntriesThatMatchNothingAreNamed(t *testing.T) {
	dbtest.Each(t, dbtest.All, func(t *testing.T, database *testdb.Server) {
		schema, builtIn, catalog := home(database), "pg_sleep", "pg_catalog.pg_authid"
		if schema == "shop" {
			builtIn, catalog = "sleep, benchmark, current_user", "mysql.user"
		}
		dbtest.Shop(t, database)
		dbtest.Exec(t, database, "shop", "DROP FUNCTION IF EXISTS net_of_vat", map[string]string{
			"public": "CREATE FUNCTION net_of_vat() RETURNS int RETURN 1", "shop": "CREATE FUNCTION net_of_vat() RETURNS int DETERMINISTIC RETURN 1",
		}[schema])
		door := newDoor(t, database)
		setup := testgate.Setup{Server: database, DSN: door.dsn(database), Policy: fmt.Sprintf(
			"tables: {allow: ['%[1]s.*', '%[1]sx.*', ORDERS, %[2]s], deny: [%[1]s.secrtes, customers.email, '*.secret*']}\nfunctions: {allow: [net_of_vat, net_of_vta, %[3]s]}",
			schema, catalog, builtIn)}
		want := regexp.MustCompile(strings.ReplaceAll(`^agents.agent.tables.allow: "@x.\*" matches nothing; the nearest is "@.\*"
agents.agent.tables.deny: "@.secrtes" matches nothing; the nearest is "@.secrets"
agents.agent.tables.deny: "customers.email" matches nothing; the nearest is "@.customers"; .* columns.deny
agents.agent.functions.allow: "net_of_vta" matches nothing; the nearest is "@.net_of_vat"$`, "@", schema))

		g, logs := monitored(t, setup) // which would never return if the start waited for the database
		close(door.open)
		g.Warnings()
		reloaded, err := reload(t, g, setup)
		check(t, err)
		started, _, _ := strings.Cut(logged(logs), "reloaded")
		finding := entries(t, g)
		for by, said := range map[string]string{
			"the start": strings.Join(regexp.MustCompile(`agents\..*`).FindAllString(started, -1), "\n"),
			"reload":    reloaded, "doctor": strings.Join(finding.Details, "\n"),
		} {
			if !want.MatchString(said) || finding.Severity != doctor.Warning {
				t.Errorf("%s said:\n%s", by, said)
			}
		}
	})
}

func TestEntriesAreCheckedOnceTheDatabaseAnswers(t *testing.T) {
	database := dbtest.Newest(t, classify.Postgres)
	door := newDoor(t, database)
	door.broken.Store(true)
	close(door.open)
	g, logs := monitored(t, testgate.Setup{Server: database, DSN: door.dsn(database), Policy: "tables: {deny: [secrtes]}"})
	if warnings := g.Warnings(); len(warnings) != 1 || strings.Contains(logged(logs), "secrtes") {
		t.Errorf("with the database down, the start said:\n%s", logged(logs))
	}
	if finding := entries(t, g); finding.Severity != doctor.Warning || !strings.Contains(finding.Summary, "could not be checked") {
		t.Errorf("doctor said %+v", finding)
	}
	door.broken.Store(false)
	dbtest.Eventually(t, "the entry to be named", func() bool { return strings.Contains(logged(logs), `"secrtes" matches nothing`) })
}

func TestADenyOfWhatMySQLHidesIsNoMistake(t *testing.T) {
	dbtest.Each(t, classify.MySQL, func(t *testing.T, database *testdb.Server) {
		dbtest.Shop(t, database)
		dbtest.Exec(t, database, "shop", "DROP USER IF EXISTS narrow", "CREATE USER narrow IDENTIFIED BY 'p'", "GRANT SELECT ON shop.orders TO narrow")
		setup := testgate.Setup{Server: database, DSN: "mysql://narrow:p@" + database.Address() + "/shop", Policy: "tables: {deny: [secrets, 'shop.hidden_*']}\nfunctions: {allow: [sleep]}"}
		g, _ := monitored(t, setup)
		if warnings, err := reload(t, g, setup); err != nil || warnings != "" || entries(t, g).Severity != doctor.Note {
			t.Errorf("got %q, %v and %+v", warnings, err, entries(t, g))
		}
		setup.Policy = "tables: {deny: [odrers]}\nfunctions: {allow: [missing]}"
		if warnings, err := reload(t, g, setup); err != nil || !strings.Contains(warnings, `the nearest is "shop.orders"`) || !strings.Contains(warnings, `"missing" matches nothing`) {
			t.Errorf("got %q, %v", warnings, err)
		}
	})
}

func TestAReloadKeepsTheOldConfigurationIfItsNewDSNIsRejected(t *testing.T) {
	eachDialect(t, func(t *testing.T, database *testdb.Server) {
		url, setPassword := reader(t, database, "reloaded")
		setPassword("right")
		g, _ := monitored(t, testgate.Setup{Server: database, DSN: url("right")})
		for _, bad := range []string{url("hunter2"), url("right") + "_absent", url("right") + "?sslmode=verify-full"} {
			_, err := reload(t, g, testgate.Setup{Server: database, DSN: bad})
			if _, ok := errors.AsType[admin.ConfigError](err); !ok || !strings.Contains(err.Error(), "databases.shop") || strings.Contains(err.Error(), "hunter2") {
				t.Errorf("%s: got %v", bad, err)
			}
		}
		if _, err := reload(t, g, testgate.Setup{Server: database, DSN: url("right"), Policy: "hunter2: x"}); err == nil || !strings.Contains(err.Error(), "hunter2") {
			t.Errorf("a password in a key's place gave %v", err)
		}
		reasons := ""
		for _, event := range g.Events(t) {
			reasons += event.Error + "\n"
		}
		if strings.Count(reasons, "databases.shop") != 3 || !strings.Contains(reasons, "unknown key ?") || regexp.MustCompile("hunter2|reloaded").MatchString(reasons) {
			t.Errorf("the log gives these reasons:\n%s", reasons)
		}
		if orders, err := answer(t, g, "SELECT count(*) FROM orders"); err != nil || orders != "30" {
			t.Errorf("afterwards a session got %q, %v", orders, err)
		}

		// A narrower policy must not have to wait for a database.
		setPassword("changed")
		for i, same := range []string{url("right"), strings.Replace(url("right"), database.Address(), closed(t), 1)} {
			warnings, err := reload(t, g, testgate.Setup{Server: database, DSN: same, Limits: fmt.Sprint("max_running: ", i+1)})
			if err != nil || !strings.Contains(warnings, `database "shop" cannot be reached`) || status(t, g).Agents[0].Usage.Running.Limit != int64(i+1) {
				t.Errorf("%s: got %q, %v", same, warnings, err)
			}
		}
	})
}

func status(t *testing.T, g *testgate.Gateway) gate.Status {
	t.Helper()
	answer, err := admin.Send(t.Context(), g.StateDir, admin.Request{Action: admin.Status})
	check(t, err)
	return answer.Status
}

func TestStatusAndMetricsShowEachDatabasesHealth(t *testing.T) {
	eachDialect(t, func(t *testing.T, database *testdb.Server) {
		t.Parallel()
		door := newDoor(t, database)
		g, _ := monitored(t, testgate.Setup{Server: database, DSN: door.dsn(database)})
		const up, lastError = `database_up{database="shop"}`, `database_last_error_timestamp_seconds{database="shop"}`
		if got := status(t, g).Databases; len(got) != 1 || got[0].State != "unknown" {
			t.Errorf("while the database says nothing: %+v", got)
		}
		close(door.open)
		g.Warnings()
		if series, ok := scrape(t, g)[lastError]; !ok || series != 0 || scrape(t, g)[up] != 1 {
			t.Errorf("got %v", scrape(t, g))
		}

		door.broken.Store(true)
		dbtest.Eventually(t, "the outage to show, with no client to notice it", func() bool { return scrape(t, g)[up] == 0 })
		var printed strings.Builder
		check(t, admin.PrintStatus(&printed, status(t, g)))
		if !regexp.MustCompile(`\nshop +\w+ +DOWN +- +\S+Z: \w`).MatchString(printed.String()) {
			t.Errorf("status printed:\n%s", &printed)
		}
		door.broken.Store(false)
		dbtest.Eventually(t, "the database to be up again", func() bool { return status(t, g).Databases[0].State == "up" })
		if got := status(t, g).Databases[0]; got.LastError == "" || got.Host != door.address || scrape(t, g)[lastError] == 0 {
			t.Errorf("afterwards: %+v", got)
		}

		door.frozen.Store(true)
		dbtest.Eventually(t, "status to say that the database is silent", func() bool {
			printed.Reset()
			check(t, admin.PrintStatus(&printed, status(t, g)))
			return strings.Contains(printed.String(), "no answer yet; up at ")
		})
	})
}

func TestStatusShowsACatalogThatCannotBeRead(t *testing.T) {
	database := dbtest.Newest(t, classify.Postgres)
	check(t, database.CreateDatabase(t.Context(), "hardened"))
	dbtest.Exec(t, database, "hardened", "DROP ROLE IF EXISTS hardened", "CREATE ROLE hardened LOGIN PASSWORD 'hardened'", "REVOKE SELECT ON pg_proc FROM public")
	g, _ := monitored(t, testgate.Setup{Server: database, Database: "hardened", DSN: "postgres://hardened:hardened@" + database.Address() + "/hardened"})
	conn := g.Conn(t)
	if _, err := conn.ExecContext(t.Context(), "SELECT 1"); testgate.Rule(err) != classify.RuleUpstream {
		t.Fatalf("got %v", err)
	}
	if got := status(t, g).Databases[0]; got.State != "failing" || !strings.Contains(got.LastError, "pg_proc") || scrape(t, g)[`database_up{database="hardened"}`] != 0 {
		t.Errorf("got %+v", got)
	}
	dbtest.Exec(t, database, "hardened", "GRANT SELECT ON pg_proc TO public")
	_, err := conn.ExecContext(t.Context(), "SELECT 1")
	if check(t, err); status(t, g).Databases[0].State != "up" || scrape(t, g)[`database_up{database="hardened"}`] != 1 {
		t.Errorf("afterwards: %+v", status(t, g).Databases)
	}
}

func TestKnownSeriesStartAtZero(t *testing.T) {
	g, _ := monitored(t, testgate.Setup{Server: dbtest.Newest(t, classify.Postgres), Limits: "max_rows: 5, statement_timeout: 200ms", Policy: "functions: {allow: [pg_sleep]}"})
	before := scrape(t, g)
	source, err := os.ReadFile("../../classify/refusal.go")
	check(t, err)
	rules := regexp.MustCompile(`Rule += "(\w+)"`).FindAllStringSubmatch(string(source), -1)
	for _, rule := range rules {
		if count, ok := before[`calls_total{agent="agent",outcome="refused",rule="`+rule[1]+`",verdict="refused"}`]; !ok || count != 0 {
			t.Errorf("the rule %s has no series at 0", rule[1])
		}
	}
	conn := g.Conn(t)
	for _, sql := range []string{"SELECT 1", "SELECT absent", "SELECT * FROM orders", "SELECT pg_sleep(60)", "DELETE FROM orders"} {
		_, _ = conn.ExecContext(t.Context(), sql)
	}
	for name := range scrape(t, g) {
		if _, ok := before[name]; !ok || len(rules) == 0 {
			t.Errorf("%s appeared only with its first count", name)
		}
	}
}
