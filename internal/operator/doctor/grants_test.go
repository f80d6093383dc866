package doctor_test

import (
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"unicode"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/operator/doctor"
	"github.com/selectgate/selectgate/internal/operator/grants"
	"github.com/selectgate/selectgate/internal/testing/dbtest"
	"github.com/selectgate/selectgate/internal/testing/testdb"
	"github.com/selectgate/selectgate/internal/testing/testgate"
	"github.com/selectgate/selectgate/internal/upstream"
)

// The live tests of package grants are here, where doctor judges their logins on the same servers.

// follow prints the grants and runs them as an operator would, through the server's own client.
func follow(t *testing.T, server *testdb.Server, database, url, login string, keys ...string) grants.Script {
	t.Helper()
	script, _ := followAs(t, server, server.User, server.Password, database, url, login, keys...)
	return script
}

// followAs is follow for another administrator. It also returns what the client printed.
func followAs(t *testing.T, server *testdb.Server, admin, password, database, url, login string, keys ...string) (grants.Script, string) {
	t.Helper()
	cfg := load(t, url, keys...)
	script, err := grants.Write(t.Context(), cfg, cfg.Agents["wren"], "db", login)
	if err != nil {
		t.Fatal(err)
	}
	if strings.ContainsFunc(script.SQL, func(r rune) bool { return r != '\n' && !unicode.IsPrint(r) }) {
		t.Errorf("the script can steer a terminal: %q", script.SQL)
	}
	if script.DSN != "" && connect(t, script.DSN).PingContext(t.Context()) == nil {
		t.Error("the login exists before its SQL was run")
	}
	client := exec.CommandContext(t.Context(), server.Bin("psql"), "-X", "-v", "ON_ERROR_STOP=1", loginURL(server, admin, password, database))
	if server.Engine.Dialect() == classify.MySQL {
		client = exec.CommandContext(t.Context(), server.Bin("mysql"), "--no-defaults", "-h", "127.0.0.1", "-P", strconv.Itoa(server.Port), "-u", admin, database)
		client.Env = append(os.Environ(), "MYSQL_PWD="+password)
	}
	client.Stdin = strings.NewReader(script.SQL)
	out, err := client.CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %s\n%s", err, out, script.SQL)
	}
	return script, string(out)
}

func loginURL(server *testdb.Server, user, password, database string) string {
	return fmt.Sprintf("%s://%s:%s@%s/%s", server.Engine.Dialect(), user, password, server.Address(), database)
}

func TestGrantsOpenExactlyTheScope(t *testing.T) {
	dbtest.Each(t, dbtest.All, func(t *testing.T, server *testdb.Server) {
		t.Parallel()
		dialect := server.Engine.Dialect()
		readable := map[string]bool{
			"orders": true, "Order Lines": true, "a\"b`c'd; -- %s": true, "größe": true, "select": true, "order_view": true,
			"secrets": false, "secret_view": false,
			"line\nbreak\\! x": dialect == classify.Postgres, // MySQL has no way to escape it
		}
		var tables []string
		for name := range readable {
			if !strings.HasSuffix(name, "_view") {
				tables = append(tables, "CREATE TABLE "+upstream.Quote(dialect, name)+" (a int)")
			}
		}
		schema, function := "public", "CREATE FUNCTION net(a int) RETURNS int LANGUAGE sql AS 'SELECT a'; REVOKE EXECUTE ON FUNCTION net FROM PUBLIC"
		if dialect == classify.MySQL {
			schema, function = "scoped", "CREATE FUNCTION net(a int) RETURNS int DETERMINISTIC RETURN a"
		}
		create(t, server, "scoped", append(tables, function, "CREATE VIEW order_view AS SELECT * FROM orders", "CREATE VIEW secret_view AS SELECT * FROM secrets")...)
		policy := []string{fmt.Sprintf("tables: {allow: ['%s.*', typo], deny: [secrets]}", schema), "functions: {allow: [net]}"}
		script := follow(t, server, "scoped", server.DSN("scoped"), "", policy...)
		global := onlyGlobalTimeout(server)
		if script.Login != "selectgate_wren" || !strings.Contains(script.SQL, `"typo" matches no table`) || global != strings.Contains(script.SQL, "only a global one") {
			t.Errorf("%+v", script)
		}

		direct := connect(t, script.DSN)
		through := testgate.Start(t, testgate.Setup{Server: server, Database: "scoped", DSN: script.DSN, Policy: strings.Join(policy, "\n")}).Open(t)
		for name, want := range readable {
			query := "SELECT net(a) FROM " + upstream.Quote(dialect, name)
			_, directErr := direct.ExecContext(t.Context(), query)
			_, gatewayErr := through.ExecContext(t.Context(), query)
			if (directErr == nil) != want || (gatewayErr == nil) != want {
				t.Errorf("%q: want readable %t, got %v directly and %v through the gateway", name, want, directErr, gatewayErr)
			}
		}
		direct.SetMaxOpenConns(1)
		if _, err := direct.ExecContext(t.Context(), map[classify.Dialect]string{
			classify.Postgres: "SET default_transaction_read_only = off", classify.MySQL: "SET SESSION TRANSACTION READ WRITE",
		}[dialect]); err != nil {
			t.Fatal(err)
		}
		if _, err := direct.ExecContext(t.Context(), "DELETE FROM orders"); err == nil || !strings.Contains(err.Error(), "denied") {
			t.Errorf("a write gives %v", err)
		}

		report := examine(t, script.DSN)
		if got := harms(t, report); got != nil || dialect == classify.Postgres && find(t, report, "database/db/bounds").Severity != doctor.OK ||
			!global && find(t, report, "database/db/timeout").Severity != doctor.OK {
			t.Errorf("doctor finds %v in %+v", got, report)
		}
		if again := follow(t, server, "scoped", script.DSN, "", policy...); again.DSN != "" || strings.Contains(again.SQL, "CREATE ") {
			t.Errorf("for a login in use, the script is\n%s", again.SQL)
		}
	})
}

func TestGrantsWithoutScopeCoverLaterTablesAndNoLookalikeDatabase(t *testing.T) {
	dbtest.Each(t, dbtest.All, func(t *testing.T, server *testdb.Server) {
		t.Parallel()
		create(t, server, "shop_eu", "CREATE TABLE today (a int)")
		create(t, server, "shop1eu", "CREATE TABLE other (a int)")
		script := follow(t, server, "shop_eu", server.DSN("shop_eu"), "Whole-Reader")
		dbtest.Exec(t, server, "shop_eu", "CREATE TABLE tomorrow (a int)")
		if _, err := connect(t, script.DSN).ExecContext(t.Context(), "SELECT * FROM today, tomorrow"); err != nil {
			t.Error(err)
		}
		if got := harms(t, examine(t, script.DSN)); got != nil {
			t.Errorf("doctor finds %v after\n%s", got, script.SQL)
		}
		if server.Engine.Dialect() == classify.MySQL {
			dbtest.Exec(t, server, "shop_eu", "GRANT SELECT ON `shop_eu`.* TO `Whole-Reader`")
			if finding := find(t, examine(t, script.DSN), "database/db/databases"); !strings.Contains(fmt.Sprint(finding.Details), "shop1eu") {
				t.Errorf("with an unescaped underscore: %+v", finding)
			}
		}
	})
}

// wantReads checks which of the queries a login can run.
func wantReads(t *testing.T, script grants.Script, queries map[string]bool) {
	t.Helper()
	direct := connect(t, script.DSN)
	for query, want := range queries {
		if _, err := direct.ExecContext(t.Context(), query); (err == nil) != want {
			t.Errorf("%s: want readable %t, got %v after\n%s", query, want, err, script.SQL)
		}
	}
}

func TestGrantsWorkForAnAdministratorWhoOwnsNothing(t *testing.T) {
	dbtest.Each(t, dbtest.All, func(t *testing.T, server *testdb.Server) {
		t.Parallel()
		const odd = `"$sql$ $sqlblock$ '"`
		setup := `CREATE ROLE managing LOGIN CREATEROLE PASSWORD 'p'; CREATE ROLE ` + odd + `; ALTER TABLE today OWNER TO ` + odd + `;
			GRANT SELECT ON today TO managing WITH GRANT OPTION`
		if server.Engine.Dialect() == classify.MySQL {
			setup = "CREATE USER managing IDENTIFIED BY 'p'; GRANT CREATE USER ON *.* TO managing; GRANT SELECT, SHOW VIEW ON managed.* TO managing WITH GRANT OPTION"
		}
		create(t, server, "managed", "CREATE TABLE today (a int)", setup)
		script, said := followAs(t, server, "managing", "p", "managed", loginURL(server, "managing", "p", "managed"), "managed_reader")
		wantReads(t, script, map[string]bool{"SELECT * FROM today": true})
		if server.Engine.Dialect() == classify.Postgres && (!strings.Contains(said, "run: ALTER DEFAULT PRIVILEGES FOR ROLE "+odd) || !strings.Contains(said, "no temp_file_limit")) {
			t.Errorf("psql said:\n%s", said)
		}
	})
}

func TestGrantsDoNotWidenColumnGrants(t *testing.T) {
	dbtest.Each(t, dbtest.All, func(t *testing.T, server *testdb.Server) {
		t.Parallel()
		login := "CREATE ROLE narrowed LOGIN PASSWORD 'p'; CREATE ROLE narrowing ROLE narrowed"
		if server.Engine.Dialect() == classify.MySQL {
			login = "CREATE USER narrowed IDENTIFIED BY 'p'; CREATE ROLE narrowing; GRANT narrowing TO narrowed; SET DEFAULT ROLE narrowing TO narrowed"
		}
		if server.Engine == testdb.MariaDB {
			login = strings.Replace(login, "DEFAULT ROLE narrowing TO", "DEFAULT ROLE narrowing FOR", 1)
		}
		create(t, server, "columned", "CREATE TABLE whole (a int)", "CREATE TABLE own (a int, b int)", "CREATE TABLE every (a int)", "CREATE TABLE inherited (a int, b int)", login,
			"GRANT SELECT ON whole TO narrowed", "GRANT SELECT (a), UPDATE (b) ON own TO narrowed", "GRANT SELECT (a) ON every TO narrowed", "GRANT SELECT (a) ON inherited TO narrowing")
		script := follow(t, server, "columned", loginURL(server, "narrowed", "p", "columned"), "columned_reader")
		dbtest.Exec(t, server, "columned", "ALTER TABLE every ADD b int", "ALTER TABLE whole ADD b int")
		wantReads(t, script, map[string]bool{
			"SELECT whole.b, own.a, every.a, inherited.a FROM whole, own, every, inherited": true,
			"SELECT b FROM own": false, "SELECT b FROM every": false, "SELECT b FROM inherited": false,
		})
	})
}

func TestGrantsLeaveOutDeniedColumnsThatThePolicyDoesNotRead(t *testing.T) {
	dbtest.Each(t, dbtest.All, func(t *testing.T, server *testdb.Server) {
		t.Parallel()
		function := "CREATE FUNCTION first_letter(t text) RETURNS text IMMUTABLE RETURN left(t, 1); REVOKE EXECUTE ON FUNCTION first_letter FROM PUBLIC"
		if server.Engine.Dialect() == classify.MySQL {
			function = "CREATE FUNCTION first_letter(t text) RETURNS text DETERMINISTIC RETURN left(t, 1)"
		}
		create(t, server, "hiding", function, "CREATE TABLE people (id int, name varchar(9), tenant int, salary int)", "INSERT INTO people VALUES (1, 'Ada', 7, 100), (2, 'Bo', 8, 200)",
			"CREATE TABLE members (tenant int, code varchar(9), note varchar(9))", "INSERT INTO members VALUES (7, 'seven', 'x')",
			"CREATE TABLE logins (id int, hash int)", "INSERT INTO logins VALUES (5, 6)", "CREATE TABLE plain (a int)")
		policy := []string{
			"tables: {deny: [members]}",
			`columns: {deny: [people.tenant, people.salary, logins.hash], mask: {people.name: {sql: "first_letter(name)"}}}`,
			`rows: {people: "tenant IN (SELECT m.tenant FROM members m WHERE m.code = 'seven' OR m.code = token('code'))"}`,
		}
		script := follow(t, server, "hiding", server.DSN("hiding"), "hiding_reader", policy...)
		wantReads(t, script, map[string]bool{
			"SELECT id, first_letter(name), tenant FROM people": true, "SELECT tenant, code FROM members": true, "SELECT * FROM plain": true,
			"SELECT salary FROM people": false, "SELECT note FROM members": false, "SELECT hash FROM logins": false,
		})

		policy[2] = strings.Replace(policy[2], "token('code')", "''", 1)
		through := testgate.Start(t, testgate.Setup{Server: server, Database: "hiding", DSN: script.DSN, Policy: strings.Join(policy, "\n")}).Open(t)
		var id, login int
		var name string
		if err := through.QueryRowContext(t.Context(), "SELECT * FROM people, logins").Scan(&id, &name, &login); err != nil || id != 1 || name != "A" || login != 5 {
			t.Errorf("through the gateway: %d, %q, %d, %v", id, name, login, err)
		}
	})
}
