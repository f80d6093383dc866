package doctor_test

import (
	"database/sql"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/config"
	"github.com/selectgate/selectgate/internal/config/dsn"
	"github.com/selectgate/selectgate/internal/operator/doctor"
	"github.com/selectgate/selectgate/internal/testing/dbtest"
	"github.com/selectgate/selectgate/internal/testing/testdb"
)

func TestMain(m *testing.M) { dbtest.Main(m) }

// load returns a configuration with the database "db" and the agent "wren", which has these further keys.
func load(t *testing.T, url string, keys ...string) *config.Config {
	t.Helper()
	path := filepath.Join(t.TempDir(), "selectgate.yaml")
	text := fmt.Sprintf("state_dir: state\ndatabases: {db: {dsn: %q}}\nagents:\n  wren:\n    databases: [db]\n    %s\n", url, strings.Join(keys, "\n    "))
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	cfg, err := config.Load(path)
	if err != nil {
		t.Fatal(err)
	}
	return cfg
}

func find(t *testing.T, report doctor.Report, id string) doctor.Finding {
	t.Helper()
	finding, ok := report.Find(id)
	if !ok {
		t.Fatalf("there is no finding %s in %+v", id, report)
	}
	return finding
}

func examine(t *testing.T, url string) doctor.Report {
	t.Helper()
	report := doctor.Run(t.Context(), load(t, url), nil)
	for _, finding := range report {
		if (finding.Severity == doctor.OK) != (finding.Fix == "") {
			t.Errorf("a fix belongs with all but a pass: %+v", finding)
		}
	}
	return report
}

var everyHarm = []string{"write", "administer", "files", "programs", "servers", "databases"}

func harms(t *testing.T, report doctor.Report) (found []string) {
	t.Helper()
	for _, harm := range everyHarm {
		if severity := find(t, report, doctor.OfDatabase("db", harm)).Severity; severity == doctor.Warning || severity == doctor.Problem {
			found = append(found, harm)
		}
	}
	return found
}

func create(t *testing.T, server *testdb.Server, database string, scripts ...string) {
	t.Helper()
	if err := server.CreateDatabase(t.Context(), database); err != nil {
		t.Fatal(err)
	}
	if server.Engine == testdb.Postgres14 { // which lets everyone, as doctor would rightly say
		dbtest.Exec(t, server, database, "REVOKE CREATE ON SCHEMA public FROM PUBLIC")
	}
	dbtest.Exec(t, server, database, scripts...)
}

// onlyGlobalTimeout reports whether the server has no timeout for one login.
func onlyGlobalTimeout(server *testdb.Server) bool {
	return server.Engine.Dialect() == classify.MySQL && server.Engine != testdb.MariaDB
}

func as(server *testdb.Server, database, user string) string {
	target := server.Target(database)
	target.User, target.Password = user, "a-password"
	return target.URL()
}

func TestSuperuserCouldDoEverythingAndObjectsHideCalls(t *testing.T) {
	dbtest.Each(t, dbtest.All, func(t *testing.T, server *testdb.Server) {
		t.Parallel()
		dbtest.Shop(t, server)
		target := server.Target("shop")
		target.TLS = dsn.TLS{Mode: "verify-full", CAFile: server.CAFile()}
		report := examine(t, target.URL())
		if got := harms(t, report); !slices.Equal(got, everyHarm) {
			t.Errorf("the harms are %v", got)
		}
		if fix := find(t, report, "database/db/write").Fix; !strings.Contains(fix, "selectgate grants --agent wren") {
			t.Errorf("the fix is %q", fix)
		}
		for _, finding := range report {
			if strings.Contains(fmt.Sprint(finding.SQL), "ALTER") {
				t.Errorf("this would limit the administrator's own work: %+v", finding)
			}
		}
		for id, want := range map[string]string{"tls": "certificate is checked", "timeout": "no time limit"} {
			if finding := find(t, report, "database/db/"+id); !strings.Contains(finding.Summary, want) {
				t.Errorf("want %q in %+v", want, finding)
			}
		}
		if version := find(t, report, "database/db/version"); version.Severity != doctor.OK {
			t.Errorf("a tested version gives %+v", version)
		}
		hidden, wanted := strings.Join(find(t, report, "database/db/hidden").Details, "\n"), []string{"purge_view", "effect_view"}
		if server.Engine.Dialect() == classify.Postgres {
			wanted = append(wanted, "operator public.###", "operator public.+", "cast from integer to public.effect_type", "domain public.effect_domain", "built-in lower")
		}
		for _, want := range wanted {
			if !strings.Contains(hidden, want) || strings.Contains(hidden, "secrets_view") {
				t.Errorf("want %q, and no view without a call, in:\n%s", want, hidden)
			}
		}
		var printed strings.Builder
		if err := report.Print(&printed); err != nil || strings.Contains(printed.String(), server.Password) || strings.Contains(printed.String(), "IDENTIFIED") {
			t.Errorf("printing gave %v and\n%s", err, &printed)
		}
	})
}

// In grant, LOGIN and ROLE1, ROLE2 are new for each row.
type powerRow struct {
	name, grant string
	harms       []string
	detail      string
	// replace is set if doctor has no SQL for it, and advises a new login.
	replace bool
}

var powerRows = map[classify.Dialect][]powerRow{
	classify.Postgres: {
		{name: "reader"},
		{"insert", "GRANT INSERT ON t TO LOGIN", []string{"write"}, "INSERT on table public.t", false},
		{"one column", "GRANT UPDATE (a) ON t TO LOGIN", []string{"write"}, "UPDATE on table public.t", false},
		{"everyone", "GRANT CREATE ON SCHEMA public TO PUBLIC", []string{"write"}, "like everyone", false},
		{"two roles away, not inherited", "ALTER ROLE LOGIN NOINHERIT; GRANT DELETE ON t TO ROLE2; GRANT ROLE2 TO ROLE1; GRANT ROLE1 TO LOGIN", []string{"write"}, "through the role", false},
		{"owner", "CREATE TABLE LOGIN (a int); ALTER TABLE LOGIN OWNER TO LOGIN", []string{"write"}, "owns table", true},
		{"creates roles", "ALTER ROLE LOGIN CREATEROLE", []string{"administer"}, "create roles", false},
		{"alter system", "GRANT ALTER SYSTEM ON PARAMETER work_mem TO LOGIN", []string{"administer"}, "work_mem", false},
		{"file role", "GRANT pg_read_server_files TO ROLE1; GRANT ROLE1 TO LOGIN", []string{"files"}, "server's files", false},
		{"file function", "GRANT EXECUTE ON FUNCTION pg_read_file(text) TO LOGIN", []string{"files"}, "pg_read_file", false},
		{"programs", "GRANT pg_execute_server_program TO LOGIN", []string{"programs"}, "run programs", false},
		{"dblink", "CREATE EXTENSION dblink", []string{"servers"}, "dblink_connect", false},
		{"foreign program", "CREATE EXTENSION file_fdw; CREATE SERVER files FOREIGN DATA WRAPPER file_fdw; " +
			"CREATE FOREIGN TABLE piped (a text) SERVER files OPTIONS (program 'true'); GRANT SELECT ON piped TO LOGIN", []string{"programs"}, "public.piped", false},
		{"member of a superuser", "ALTER ROLE ROLE1 SUPERUSER; GRANT ROLE1 TO LOGIN", everyHarm, "superuser through the role", false},
		{"every database", "GRANT pg_read_all_data TO LOGIN", []string{"databases"}, "in database elsewhere", true},
	},
	classify.MySQL: {
		{name: "reader"},
		{"insert", "GRANT INSERT ON t TO LOGIN", []string{"write"}, "INSERT on `powers`.`t`", false},
		{"one column", "GRANT UPDATE (`b) ON *.* TO x`) ON t TO LOGIN", []string{"write"}, "UPDATE on `powers`.`t`", true},
		{"two roles away, not active", "GRANT DELETE ON powers.t TO ROLE2; GRANT ROLE2 TO ROLE1; GRANT ROLE1 TO LOGIN", []string{"write"}, "role", true},
		{"routines", "GRANT EXECUTE ON powers.* TO LOGIN", []string{"write"}, "EXECUTE", false},
		{"reload", "GRANT RELOAD ON *.* TO LOGIN", []string{"administer"}, "RELOAD", false},
		{"grant option", "GRANT SELECT ON t TO LOGIN WITH GRANT OPTION", []string{"administer"}, "pass its privileges on", true},
		{"file", "GRANT FILE ON *.* TO LOGIN", []string{"files"}, "FILE", false},
		{"super", "GRANT SUPER ON *.* TO LOGIN", []string{"administer", "servers"}, "SUPER", false},
		{"loadable functions", "GRANT INSERT ON mysql.func TO LOGIN", []string{"write", "administer", "programs", "databases"}, "`mysql`.`func`", false},
		{"another database", "GRANT SELECT ON elsewhere.* TO LOGIN", []string{"databases"}, "elsewhere", false},
		{"every database", "GRANT SELECT ON *.* TO LOGIN", []string{"databases"}, "SELECT on *.*", true},
	},
}

func TestEachPowerIsFoundAndItsFixTakesItAway(t *testing.T) {
	dbtest.Each(t, dbtest.All, func(t *testing.T, server *testdb.Server) {
		t.Parallel()
		dialect := server.Engine.Dialect()
		table, login := "CREATE TABLE t (a int)", "CREATE ROLE LOGIN LOGIN PASSWORD 'a-password'"
		rows := powerRows[dialect]
		if dialect == classify.MySQL {
			table, login = "CREATE TABLE t (a int, `b) ON *.* TO x` int)", "CREATE USER LOGIN IDENTIFIED BY 'a-password'"
			if server.Engine == testdb.MariaDB {
				rows = append(slices.Clone(rows), powerRow{"everyone", "GRANT DELETE ON powers.t TO PUBLIC", []string{"write"}, "like everyone", false})
			}
		}
		if server.Engine == testdb.Postgres14 { // which has no privileges on parameters
			rows = slices.DeleteFunc(slices.Clone(rows), func(row powerRow) bool { return row.name == "alter system" })
		}
		create(t, server, "elsewhere", table)
		create(t, server, "powers", table)
		for i, row := range rows {
			user := fmt.Sprint("login", i)
			names := strings.NewReplacer("ROLE LOGIN LOGIN", "ROLE "+user+" LOGIN", "LOGIN", user, "ROLE1", user+"a", "ROLE2", user+"b")
			dbtest.Exec(t, server, "powers", names.Replace(strings.TrimSuffix(login+"; CREATE ROLE ROLE1; CREATE ROLE ROLE2; GRANT SELECT ON t TO LOGIN; "+row.grant, "; ")))
			report := examine(t, as(server, "powers", user))
			if got := harms(t, report); !slices.Equal(got, row.harms) {
				t.Errorf("%s: the harms are %v, want %v: %+v", row.name, got, row.harms, report[:9])
				continue
			}
			if row.harms == nil {
				continue
			}
			finding := find(t, report, doctor.OfDatabase("db", row.harms[0]))
			if !strings.Contains(strings.Join(finding.Details, "\n"), row.detail) || row.replace != (finding.SQL == nil) || row.replace != strings.Contains(finding.Fix, "grants") {
				t.Errorf("%s: %+v", row.name, finding)
			} else if !row.replace {
				dbtest.Exec(t, server, "powers", finding.SQL...)
				if got := harms(t, examine(t, as(server, "powers", user))); got != nil {
					t.Errorf("%s: after %q the harms are %v", row.name, finding.SQL, got)
				}
			}
		}
	})
}

func TestOnlyTheServersOwnTimeoutCounts(t *testing.T) {
	dbtest.Each(t, dbtest.All, func(t *testing.T, server *testdb.Server) {
		t.Parallel()
		url := as(server, "clock", "clocked")
		switch {
		case server.Engine.Dialect() == classify.Postgres:
			create(t, server, "clock", "CREATE ROLE clocked LOGIN PASSWORD 'a-password'")
			url += "&options=-c%20statement_timeout%3D5s"
		default:
			create(t, server, "clock", "CREATE USER clocked IDENTIFIED BY 'a-password'; GRANT SELECT ON clock.* TO clocked")
			if server.Engine != testdb.MariaDB {
				defer dbtest.Exec(t, server, "clock", "SET PERSIST max_execution_time = 0")
			}
		}
		report := examine(t, url)
		finding := find(t, report, "database/db/timeout")
		if finding.Severity != doctor.Warning || onlyGlobalTimeout(server) != strings.Contains(finding.Fix, "global") {
			t.Fatalf("%+v", finding)
		}
		if strings.Contains(finding.Fix, "init_connect") {
			dbtest.Exec(t, server, "clock", `SET GLOBAL init_connect = 'SET max_execution_time = IF(CURRENT_USER() LIKE "clocked@%", 7000, 0)'`)
			if finding := find(t, examine(t, url), "database/db/timeout"); !strings.HasSuffix(finding.Summary, "7s") {
				t.Errorf("with init_connect: %+v", finding)
			}
			dbtest.Exec(t, server, "clock", "SET GLOBAL init_connect = ''")
		}
		bounds, bounded := report.Find("database/db/bounds")
		if bounded != (server.Engine.Dialect() == classify.Postgres) || bounded && len(bounds.SQL) != 2 {
			t.Errorf("%+v", bounds)
		}
		dbtest.Exec(t, server, "clock", append(finding.SQL, bounds.SQL...)...)
		report = examine(t, url)
		if finding := find(t, report, "database/db/timeout"); finding.Severity != doctor.OK || !strings.HasSuffix(finding.Summary, "35s") {
			t.Errorf("after the fix: %+v", finding)
		}
		if finding, _ := report.Find("database/db/bounds"); bounded && finding.Severity != doctor.OK {
			t.Errorf("after the fix: %+v", finding)
		}

		report = examine(t, strings.Replace(url, "a-password", "a-wrong-one", 1))
		finding = find(t, report, "database/db/reachable")
		if _, judged := report.Find("database/db/write"); judged || finding.Severity != doctor.Problem || strings.Contains(fmt.Sprint(report), "a-wrong-one") {
			t.Errorf("with a wrong password: %+v", report)
		}
	})
}

func TestPostgresPoliciesDefinersAndSecretSettings(t *testing.T) {
	server := dbtest.Newest(t, classify.Postgres)
	create(t, server, "veiled", "CREATE TABLE t (a int); CREATE POLICY locking ON t USING (pg_try_advisory_lock(a))",
		"CREATE FUNCTION elevated() RETURNS int SECURITY DEFINER LANGUAGE sql AS 'SELECT 1'",
		"ALTER SYSTEM SET primary_conninfo = 'password=hunter2'", "SELECT pg_reload_conf()")
	defer dbtest.Exec(t, server, "veiled", "ALTER SYSTEM RESET primary_conninfo", "SELECT pg_reload_conf()")
	var report doctor.Report
	dbtest.Eventually(t, "the setting to be found", func() bool {
		report = examine(t, server.DSN("veiled"))
		return slices.Contains(find(t, report, "database/db/secrets").Details, "primary_conninfo")
	})
	hidden := find(t, report, "database/db/hidden").Details
	if len(hidden) != 2 || !strings.Contains(hidden[0], "elevated") || !strings.Contains(hidden[1], "locking") || strings.Contains(fmt.Sprint(report), "hunter2") {
		t.Errorf("%+v", report)
	}
}

// connect opens direct connections with a DSN.
func connect(t *testing.T, url string) *sql.DB {
	t.Helper()
	target, err := dsn.Parse(url)
	if err != nil {
		t.Fatal(err)
	}
	driver := "pgx"
	if _, address := target.Address(); target.Dialect == classify.MySQL {
		driver, url = "mysql", fmt.Sprintf("%s:%s@tcp(%s)/%s", target.User, string(target.Password), address, target.Database)
	}
	db, err := sql.Open(driver, url)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { db.Close() })
	return db
}

func TestEveryHostIsTried(t *testing.T) {
	server := dbtest.Newest(t, classify.Postgres)
	port, err := testdb.FreePort()
	if err != nil {
		t.Fatal(err)
	}
	down := fmt.Sprint("127.0.0.1:", port)
	finding := find(t, examine(t, strings.Replace(server.DSN("postgres"), server.Address(), server.Address()+","+down, 1)), "database/db/hosts")
	if finding.Severity != doctor.Warning || len(finding.Details) != 1 || !strings.HasPrefix(finding.Details[0], down) {
		t.Errorf("got %+v", finding)
	}
}

func TestIndexesOnHiddenColumnsAndAllowedFunctionsAreNamed(t *testing.T) {
	dbtest.Each(t, dbtest.All, func(t *testing.T, server *testdb.Server) {
		t.Parallel()
		byPay := "CREATE INDEX by_pay ON staff (team, pay)"
		if server.Engine.Dialect() == classify.Postgres {
			byPay = "CREATE INDEX by_pay ON staff ((pay + 1))"
		}
		create(t, server, "hinting", "CREATE TABLE staff (id int PRIMARY KEY, team int, pay int, mail varchar(40), note int)", byPay, "CREATE INDEX by_mail ON staff (mail)")
		hints := func(keys ...string) doctor.Finding {
			return find(t, doctor.Run(t.Context(), load(t, server.DSN("hinting"), keys...), nil), doctor.OfAgent("wren", doctor.Hints))
		}
		if finding := hints("columns: {deny: [staff.note]}"); finding.Severity != doctor.OK {
			t.Errorf("with no index on a hidden column: %+v", finding)
		}
		finding := hints("columns: {deny: [staff.pay], mask: {'*.*.mail': email}}", "functions: {allow: [sleep]}")
		if got := strings.Join(finding.Details, "\n"); !regexp.MustCompile(`^.* by_mail .*staff.mail\n.* by_pay .*staff.pay\n.* sleep .*$`).MatchString(got) {
			t.Errorf("the details are:\n%s", got)
		}
		if server.Engine.Dialect() == classify.MySQL { // where one DSN reaches many databases
			create(t, server, "hinting_far", "CREATE TABLE cards (pin int, KEY by_pin (pin))")
			if finding := hints("columns: {deny: [hinting_far.cards.pin]}"); len(finding.Details) != 1 || !strings.Contains(finding.Details[0], "by_pin") {
				t.Errorf("with an index in another database: %+v", finding)
			}
		}
	})
}
