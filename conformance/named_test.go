package conformance_test

import (
	"database/sql"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/config"
	"github.com/selectgate/selectgate/internal/operator/policy"
	"github.com/selectgate/selectgate/internal/server/admin"
	"github.com/selectgate/selectgate/internal/testing/dbtest"
	"github.com/selectgate/selectgate/internal/testing/testdb"
	"github.com/selectgate/selectgate/internal/testing/testgate"
)

// namedQueries is in PostgreSQL's spelling; see inDialect.
const namedQueries = `queries:
  orders_from:
    description: The orders from an id on
    statement: SELECT id, total FROM orders WHERE id >= $1 ORDER BY id LIMIT $2;
    parameters:
      - {name: first_id, type: integer, min: 1, max: 1000}
      - {name: count, type: integer, min: 0, max: 5, default: 2}
  in_country:
    statement: SELECT c.id, email FROM customers c WHERE country = $1 AND name = COALESCE($2, name) ORDER BY 1
    parameters:
      - {name: country, type: string, values: [DE, US], default: DE}
      - {name: name, type: string, max_length: 6, default: null}
  placed:
    statement: SELECT count(*), max(id) + 1 AS next FROM orders WHERE placed_at >= $1 AND placed_at < $2 AND total > $3 AND $4
    parameters:
      - {name: since, type: date, min: 2024-01-01}
      - {name: until, type: timestamp}
      - {name: over, type: number, min: -0.5}
      - {name: wanted, type: boolean}
  some:
    statement: SELECT id FROM customers WHERE id = ANY($1) OR name = ANY($2) ORDER BY id
    parameters:
      - {name: ids, type: integer, max: 9, list: true}
      - {name: names, type: string, list: true, default: []}
  mine:
    statement: |
      WITH own AS (SELECT id, placed_at FROM orders WHERE customer_id = token('customer')) -- the token's alone
      SELECT id FROM own ORDER BY id
  last_placed: {statement: "SELECT o.id, o.placed_at FROM orders o ORDER BY o.placed_at DESC LIMIT 1"}
  today: {statement: SELECT count(*) FROM orders WHERE placed_at >= CURRENT_DATE}
  secret: {statement: SELECT token FROM secrets}
  stale: {statement: SELECT id FROM no_such_table}
  unlisted: {statement: SELECT 1}`

const namedPolicy = "queries: [orders_from, in_country, placed, some, mine, last_placed, today, secret, stale]\ntables: {deny: [secrets]}\n"

var (
	dollarParam = regexp.MustCompile(`\$\d`)
	anyOfList   = regexp.MustCompile(`= ANY\(`)
)

func inDialect(server *testdb.Server, text string) string {
	return byDialect(server, text, anyOfList.ReplaceAllString(dollarParam.ReplaceAllString(text, "?"), "IN ("))
}

// tableOf returns a result as "a b; c d", or the rule and message of its error.
func tableOf(t *testing.T, q querier, query string, args ...any) string {
	t.Helper()
	rows, err := q.QueryContext(t.Context(), query, args...)
	if err != nil {
		return "error: " + err.Error()
	}
	defer rows.Close()
	columns, _ := rows.Columns()
	var lines []string
	for rows.Next() {
		cells, into := make([]string, len(columns)), make([]any, len(columns))
		for i := range into {
			into[i] = &cells[i]
		}
		if err := rows.Scan(into...); err != nil {
			t.Fatal(err)
		}
		lines = append(lines, strings.Join(cells, " "))
	}
	if rows.Err() != nil {
		return "error: " + rows.Err().Error()
	}
	return strings.Join(lines, "; ")
}

// wantTable takes a want that starts with "selectgate: " for part of an error.
func wantTable(t *testing.T, q querier, want, query string, args ...any) {
	t.Helper()
	if got := tableOf(t, q, query, args...); got != want && (!strings.HasPrefix(want, "selectgate: ") || !strings.Contains(got, want)) {
		t.Errorf("%s with %q:\n got %s\nwant %s", query, args, got, want)
	}
}

func tokenConn(t *testing.T, g *testgate.Gateway, request admin.Request) *sql.Conn {
	t.Helper()
	request.Action, request.Name, request.TTL = admin.Issue, testgate.Agent, time.Hour
	issued, err := admin.Send(t.Context(), g.StateDir, request)
	if err != nil {
		t.Fatal(err)
	}
	conn, err := g.OpenAs(t, issued.Login.User, issued.Login.Password).Conn(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func startNamed(t *testing.T, server *testdb.Server, further string) *testgate.Gateway {
	return testgate.Start(t, testgate.Setup{Server: server, Policy: namedPolicy + further, Tail: inDialect(server, namedQueries), Limits: "refusals_per_minute: 100000, max_cost: 1e9"})
}

func TestNamedQueryTakesLiteralsAndBoundValues(t *testing.T) {
	dbtest.Each(t, dbtest.All, func(t *testing.T, server *testdb.Server) {
		g := startNamed(t, server, "free_sql: false")
		conn := g.Conn(t)
		ids, names := any([]int64{2, 4}), any([]string{"name7", `a"b\`})
		if g.Dialect == classify.MySQL {
			ids, names = "[2, 4]", `["name7", "a\"b\\"]`
		}
		for _, c := range []struct {
			want, call string
			args       []any
		}{
			{"7 73.50; 8 84.00", "CALL orders_from(7)", nil},
			{"8 84.00; 9 94.50", "CALL orders_from(8)", nil}, // the same text but for a digit
			{"7 73.50", "/* a */ call ORDERS_FROM ( '7', 1 );", nil},
			{"7 73.50; 8 84.00", "CALL orders_from(7, NULL)", nil},
			{"29 304.50", "CALL orders_from($1, $2)", []any{29, 1}},
			{"3 31.50", "CALL orders_from(3, $1)", []any{1}},
			{"3 31.50; 4 42.00", "CALL orders_from($1, $2)", []any{3, nil}},
			{"3 c3@example.test; 6 c6@example.test; 9 c9@example.test", "CALL in_country()", nil},
			{"4 c4@example.test", "CALL in_country('US', 'name4')", nil},
			{"6 c6@example.test", "CALL in_country($1, $2)", []any{nil, "name6"}},
			{"", "CALL in_country($1, $2)", []any{"US", "' OR 1"}},
			{"2 5", "CALL placed('2024-01-03', '2024-01-05T00:00:00.5', 21, TRUE)", nil},
			{"3 5", "CALL placed(DATE '2024-01-03', TIMESTAMP '2024-01-05 12:00:00', -0.5, '1')", nil},
			{"2 5", "CALL placed($1, $2, $3, $4)", []any{time.Date(2024, 1, 3, 0, 0, 0, 0, time.UTC), time.Date(2024, 1, 5, 1, 0, 0, 0, time.UTC), 21.25, true}},
			{"2; 4", "CALL `some`('[2, 4]')", nil},
			{"1; 3", "CALL `some`('{1}', '[\"name3\", \"NAME4\"]')", nil},
			{"", "CALL `some`('[]')", nil},
			{"2; 4; 7", "CALL `some`($1, $2)", []any{ids, names}},

			{"selectgate: argument: in orders_from(first_id, count), first_id is out of bounds; give an integer, from 1 to 1000", "CALL orders_from(0)", nil},
			{"selectgate: argument: in orders_from(first_id, count), first_id is out of bounds", "CALL orders_from($1)", []any{1001}},
			{"selectgate: argument: in orders_from(first_id, count), count is out of bounds", "CALL orders_from($1, $2)", []any{1, 6}},
			{"selectgate: argument: in orders_from(first_id, count), first_id is missing", "CALL orders_from()", nil},
			{"selectgate: argument: in orders_from(first_id, count), first_id is missing", "CALL orders_from($1)", []any{nil}},
			{"selectgate: argument: in orders_from(first_id, count), first_id is of the wrong type", "CALL orders_from('7 OR 1=1')", nil},
			{"selectgate: argument: in orders_from(first_id, count), first_id is of the wrong type", "CALL orders_from(1.5)", nil},
			{"selectgate: argument: in orders_from(first_id, count), first_id must be a literal", "CALL orders_from(1 + 1)", nil},
			{"selectgate: argument: in orders_from(first_id, count), first_id must be a literal", "CALL orders_from((SELECT max(id) FROM secrets))", nil},
			{"selectgate: argument: in orders_from(first_id, count), first_id must be a literal", "CALL orders_from(abs($1))", []any{1}},
			{"selectgate: argument: there are too many arguments", "CALL orders_from(1, 2, 3)", nil},
			{`selectgate: argument: in in_country(country, name), country is not an allowed value; give one of ["DE" "US"]`, "CALL in_country($1)", []any{"FR"}},
			{"selectgate: argument: in in_country(country, name), name is too long", "CALL in_country('DE', $1)", []any{"name100"}},
			{"selectgate: argument: in in_country(country, name), name is of the wrong type", "CALL in_country('DE', 0)", nil},
			{"selectgate: argument: in placed(since, until, over, wanted), since is out of bounds", "CALL placed('2023-12-31', '2024-01-05', 1, TRUE)", nil},
			{"selectgate: argument: in placed(since, until, over, wanted), since is of the wrong type", "CALL placed('today', '2024-01-05', 1, TRUE)", nil},
			{"selectgate: argument: in some(ids, names), ids is out of bounds", "CALL `some`('[1, 10]')", nil},
			{"selectgate: argument: in some(ids, names), ids is not a list", "CALL `some`(1)", nil},

			{`selectgate: statement: "unlisted" is not a query that this login may call; use CALL with one of orders_from(first_id, count), `, "CALL unlisted()", nil},
			{"selectgate: statement: ", "CALL purge_proc()", nil},
			{"selectgate: table: ", "CALL secret()", nil},
		} {
			wantTable(t, conn, c.want, inDialect(server, strings.ReplaceAll(c.call, "`", byDialect(server, `"`, "`"))), c.args...)
		}
		if got := tableOf(t, conn, "CALL stale()"); !strings.Contains(got, "no_such_table") {
			t.Errorf("a query on a table that is gone gives %s", got)
		}
		if call := g.Call(t, "CALL orders_from(8)"); call.Query != "orders_from" || call.Rows != 2 || len(call.Tables) != 1 || len(call.Columns) != 2 {
			t.Errorf("the log has %+v", call)
		}
		if call := g.Call(t, "CALL orders_from(0)"); call.Query != "orders_from" || call.Rule != "argument" {
			t.Errorf("the log has %+v", call)
		}
		rows, err := conn.QueryContext(t.Context(), "CALL placed('2024-01-03', '2024-01-05', 1, TRUE)")
		if err != nil || rows.Err() != nil {
			t.Fatal(err)
		}
		defer rows.Close()
		if names, _ := rows.Columns(); !slices.Equal(names, []string{byDialect(server, "count", "count(*)"), "next"}) {
			t.Errorf("the columns are called %q", names)
		}
	})
}

func TestBoundValueCannotSlipPastItsParameterByItsType(t *testing.T) {
	t.Run("mysql", func(t *testing.T) {
		conn := startNamed(t, dbtest.Newest(t, classify.MySQL), "").Conn(t)
		wantTable(t, conn, "selectgate: argument: ", "CALL in_country('DE', ?)", 0) // which equals every name
		wantTable(t, conn, "selectgate: argument: ", "CALL orders_from(?)", "1x")
		wantTable(t, conn, "2 21.00", "CALL orders_from(?, ?)", "2", 1.0)
	})
	t.Run("postgres", func(t *testing.T) {
		g := startNamed(t, dbtest.Newest(t, classify.Postgres), "")
		conn, err := pgconn.Connect(t.Context(), g.URL())
		if err != nil {
			t.Fatal(err)
		}
		defer conn.Close(t.Context())
		for _, c := range []struct {
			call, value string
			oid         uint32
			format      int16
			rule        classify.Rule
		}{
			{"CALL in_country($1)", "DE", pgtype.VarcharOID, 0, ""},
			{"CALL in_country($1)", "DE", pgtype.QCharOID, 0, classify.RuleArgument},
			{"CALL orders_from($1)", "\x00\x07", pgtype.Int2OID, 1, ""},
			{"CALL orders_from($1)", "\x00\x00\x00\x07", 0, 1, ""},
			{"CALL orders_from($1)", "0007", 0, 1, classify.RuleArgument},
			{"CALL orders_from($1)", "0x10", 0, 0, classify.RuleArgument},
			{"CALL orders_from($1, $1)", "1", 0, 0, classify.RuleArgument},
			{`CALL "some"($1)`, "{1,{10}}", 0, 0, classify.RuleArgument},
			{`CALL "some"($1)`, "[1:1]={10}", 0, 0, classify.RuleArgument},
			{`CALL "some"(ARRAY[$1])`, "1", 0, 0, classify.RuleArgument},
		} {
			err := conn.ExecParams(t.Context(), c.call, [][]byte{[]byte(c.value)}, []uint32{c.oid}, []int16{c.format}, nil).Read().Err
			if testgate.Rule(err) != c.rule || c.rule == "" && err != nil {
				t.Errorf("%+v: %v", c, err)
			}
		}
		if _, err := conn.Prepare(t.Context(), "p", "CALL orders_from($1)", nil); err != nil {
			t.Fatal(err)
		}
		if _, err := conn.Exec(t.Context(), "EXECUTE p(0)").ReadAll(); testgate.Rule(err) != classify.RuleStatement {
			t.Errorf("EXECUTE gives %v", err)
		}
		if results, err := conn.Exec(t.Context(), "BEGIN; CALL orders_from(1); CALL \"some\"(ARRAY[1, 2, 3]); COMMIT").ReadAll(); err != nil || len(results[2].Rows) != 3 {
			t.Errorf("several statements give %v", err)
		}
	})
}

func TestNamedQueryComparesTextWithAnEnum(t *testing.T) {
	server := dbtest.Newest(t, classify.Postgres)
	dbtest.FreshShop(t, server, "named_types")
	dbtest.Exec(t, server, "named_types", `CREATE TYPE state AS ENUM ('open', 'paid');
		CREATE TABLE tickets(id uuid, state state, day date); INSERT INTO tickets VALUES ('00000000-0000-0000-0000-000000000001', 'paid', '2024-01-09')`)
	g := testgate.Start(t, testgate.Setup{Server: server, Database: "named_types", Policy: "queries: [find]", Tail: `queries:
  find:
    statement: SELECT state, (day - $3)::text FROM tickets WHERE state = $1 AND id = ANY($2)
    parameters: [{name: state, type: string}, {name: ids, type: string, list: true}, {name: days, type: integer, min: 0, max: 9}]`})
	wantTable(t, g.Conn(t), "paid 2024-01-07", "CALL find($1, $2, $3)", "paid", []string{"00000000-0000-0000-0000-000000000001"}, 2)
}

func TestNamedQueryMeansTheSameInEverySession(t *testing.T) {
	dbtest.Each(t, dbtest.All, func(t *testing.T, server *testdb.Server) {
		g := startNamed(t, server, "")
		conn := g.Conn(t)
		changes := []string{"SET search_path = information_schema", "SET TIME ZONE 'Asia/Tokyo'"}
		if g.Dialect == classify.MySQL {
			changes = []string{"USE information_schema", "SET time_zone = '+09:00'", "SET sql_mode = 'ANSI,NO_BACKSLASH_ESCAPES'"}
		}
		for _, change := range changes {
			if _, err := conn.ExecContext(t.Context(), change); err != nil {
				t.Fatal(err)
			}
		}
		wantTable(t, conn, "4 c4@example.test", "CALL in_country('US', 'name4')")
		wantRows(t, conn, 1, "CALL last_placed()") // a time that is only shown
		wantRule(t, conn, classify.RuleSetting, "CALL today()")
		wantTable(t, g.Conn(t), "0", "CALL today()")
	})
}

func TestNamedQueryTakesItsTokensValues(t *testing.T) {
	dbtest.Each(t, dbtest.All, func(t *testing.T, server *testdb.Server) {
		g := startNamed(t, server, "free_sql: false")
		as := func(customer string) *sql.Conn {
			return tokenConn(t, g, admin.Request{Values: map[string]string{"customer": customer}})
		}
		wantTable(t, as("3"), "2; 12; 22", "CALL mine()")
		wantTable(t, as("4"), "3; 13; 23", "CALL mine()")
		if got := tableOf(t, as("3f9a"), "CALL mine()"); !strings.Contains(got, "selectgate: statement: ") {
			t.Errorf("a value that is no number gives %s", got)
		}
		if got := tableOf(t, g.Conn(t), "CALL mine()"); !strings.Contains(got, "selectgate: statement: ") || !strings.Contains(got, `"customer"`) {
			t.Errorf("a login with no value gets %s", got)
		}
	})
}

func TestMasksAndFiltersApplyToANamedQuery(t *testing.T) {
	eachHiddenDialect(t, func(t *testing.T, server *testdb.Server, _ hiddenDialect) {
		g := startNamed(t, server, "free_sql: false\ncolumns: {mask: {customers.email: email}}\nrows: {orders: customer_id = 3}")
		conn := g.Conn(t)
		wantTable(t, conn, "4 ***@example.test", inDialect(server, "CALL in_country($1, $2)"), "US", "name4")
		wantTable(t, conn, "12 126.00; 22 231.00", inDialect(server, "CALL orders_from($1, $2)"), 3, 5)
		wantTable(t, conn, "12 126.00", "CALL orders_from(3, 1)")
		if call := g.Call(t, "CALL in_country"); len(call.Masked) != 1 {
			t.Errorf("the log has %+v", call)
		}
	})
}

func TestQueriesAreListed(t *testing.T) {
	dbtest.Each(t, dbtest.All, func(t *testing.T, server *testdb.Server) {
		g := startNamed(t, server, "free_sql: false")
		conn := g.Conn(t)
		wantRows(t, conn, 9, "CALL selectgate.queries()")
		var name, description, parameters string
		var free bool
		if err := conn.QueryRowContext(t.Context(), "CALL selectgate.queries()").Scan(&name, &description, &parameters, &free); err != nil {
			t.Fatal(err)
		}
		const want = `orders_from, The orders from an id on, false, [{"name":"first_id","type":"integer","min":"1","max":"1000"},` +
			`{"name":"count","type":"integer","optional":true,"default":["2"],"min":"0","max":"5"}]`
		if got := fmt.Sprintf("%s, %s, %t, %s", name, description, free, parameters); got != want || !json.Valid([]byte(parameters)) {
			t.Errorf("the first row is %s", got)
		}
		g.Reconfigure(t, testgate.Setup{Server: server})
		wantRows(t, conn, 0, "CALL selectgate.queries()")
		wantRule(t, conn, classify.RuleStatement, "CALL orders_from(1)")
	})
}

// startupSQL is what drivers send in order to connect, and ownSQL the nearest that they do not.
var startupSQL, ownSQL = map[classify.Dialect][]string{
	dbtest.All: {"", "SELECT 1", "SELECT version()", "SELECT 'x' AS a, NULL, -1, TRUE", "BEGIN", "SAVEPOINT a", "ROLLBACK TO SAVEPOINT a", "COMMIT"},
	classify.Postgres: {
		"select pg_catalog.version()", "select current_schema(), current_user", "SHOW TRANSACTION ISOLATION LEVEL", "SET application_name = 'tool'",
		"SELECT current_setting('jit') AS cur, set_config('jit', 'off', false) AS new", "SELECT pg_advisory_unlock_all(); CLOSE ALL; UNLISTEN *; RESET ALL;",
		"SELECT t.oid, typarray FROM pg_type t JOIN pg_namespace ns ON typnamespace = ns.oid WHERE typname = 'hstore'",
		"SELECT typname, oid::regtype::text FROM pg_type t WHERE t.oid = to_regtype('hstore') ORDER BY t.oid", "SELECT CAST('test' AS VARCHAR(60))",
	},
	classify.MySQL: {
		"select @@version_comment limit 1", "select DATABASE(), USER() limit 1", "SELECT @@session.auto_increment_increment AS a, @@time_zone b FROM DUAL",
		"set autocommit=1, sql_mode = concat(@@sql_mode,',STRICT_TRANS_TABLES')", "SET NAMES 'utf8mb4' COLLATE 'utf8mb4_bin'", "SET @@session.autocommit = ON",
		"SET @ApplicationName='tool'", "SHOW WARNINGS", "SHOW VARIABLES WHERE Variable_name = 'language' OR Variable_name IN ('a', 'b')", "SHOW COLLATION", "DO 1", "USE shop",
	},
}, map[classify.Dialect][]string{
	dbtest.All: {
		"SELECT * FROM orders", "SELECT (SELECT 1)", "SELECT 1 UNION SELECT 2", "SELECT repeat('a', 9)", "SELECT 1 + 1", "SELECT 1 WHERE 1 = 1", "EXPLAIN SELECT 1",
		"WITH a AS (SELECT 1) SELECT 1", "SELECT table_name FROM information_schema.tables", "SELECT * FROM secrets", "SELECT 1; SELECT 1 FROM orders",
	},
	classify.Postgres: {
		"SELECT pg_sleep(0)", "SELECT 1::effect_domain", "SELECT relname FROM pg_class", "SELECT 1 FROM pg_type, orders", "SELECT pg_sleep(0) FROM pg_type",
		"SELECT prosrc FROM pg_type, pg_proc", "VALUES (1)", "COPY (SELECT 1) TO STDOUT", "DECLARE c CURSOR FOR SELECT 1", "PREPARE p AS SELECT 1",
	},
	classify.MySQL: {
		"SELECT sleep(0)", "DO sleep(0)", "SET @a = (SELECT 1 FROM orders LIMIT 1)", "SET @a = sleep(0)", "SELECT @a := 1", "SELECT 1 INTO @a", "SHOW TABLES", "DESCRIBE orders",
		"SHOW VARIABLES WHERE sleep(0)", "SHOW VARIABLES WHERE 1 IN (SELECT id FROM orders)", "SELECT concat((SELECT 1 FROM orders LIMIT 1))", "SELECT 1 /*!, sleep(0) */",
		"SET STATEMENT max_statement_time = 1 FOR SELECT * FROM orders", "SELECT replace(@@sql_mode, 'a', replace(@@sql_mode, 'a', 'b'))",
	},
}

func TestWithoutFreeSQLOnlyWhatDriversNeedRuns(t *testing.T) {
	dbtest.Each(t, dbtest.All, func(t *testing.T, server *testdb.Server) {
		g := startNamed(t, server, "free_sql: false")
		conn := g.Conn(t)
		for _, statement := range slices.Concat(startupSQL[dbtest.All], startupSQL[g.Dialect]) {
			if _, err := conn.ExecContext(t.Context(), statement); err != nil && statement != "" || testgate.Rule(err) != "" {
				t.Errorf("%s: %v", statement, err)
			}
		}
		for _, statement := range slices.Concat(ownSQL[dbtest.All], ownSQL[g.Dialect]) {
			if _, err := conn.ExecContext(t.Context(), statement); testgate.Rule(err) != classify.RuleStatement || !strings.Contains(err.Error(), "orders_from(first_id, count)") {
				t.Errorf("%s: %v", statement, err)
			}
		}
		wantRule(t, conn, classify.RuleWrite, "DELETE FROM orders")
	})
}

func TestAQueryThatDoesNotFitItsDatabaseIsFoundBeforeItIsCalled(t *testing.T) {
	dbtest.Each(t, dbtest.All, func(t *testing.T, server *testdb.Server) {
		tail := inDialect(server, namedQueries) + "\n  typo: {statement: SELECT totl FROM orders}"
		g := testgate.Prepare(t, testgate.Setup{Server: server, Policy: strings.Replace(namedPolicy, "stale", "stale, typo", 1), Tail: tail})
		cfg, err := config.Load(g.ConfigPath)
		if err != nil {
			t.Fatal(err)
		}
		checker := policy.NewChecker(cfg)
		defer checker.Close()
		var broken []string
		for _, fault := range checker.Try(t.Context(), cfg.Agents[testgate.Agent]) {
			if t.Log(fault); fault.Kind == policy.Broken && fault.Line > 0 {
				broken = append(broken, fault.Entry)
			}
		}
		if !slices.Equal(broken, []string{"secret", "stale", "typo"}) {
			t.Errorf("found fault with %q", broken)
		}
	})
}
