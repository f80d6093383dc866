package mysql_test

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/go-mysql-org/go-mysql/client"
	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/testing/dbtest"
	"github.com/selectgate/selectgate/internal/testing/testdb"
	"github.com/selectgate/selectgate/internal/testing/testgate"
)

func TestSessionAnswersAsADirectOne(t *testing.T) {
	const read, warn = "SELECT id FROM orders LIMIT 1", "SELECT CAST(name AS SIGNED) FROM customers LIMIT 3"
	scripts := map[string][]string{
		"warnings": {
			warn, "SHOW WARNINGS", "show /* again */ warnings limit 1, 1", "SHOW ERRORS", "SHOW WARNINGS LIMIT 2", "SHOW COUNT(*) WARNINGS",
			warn, "SELECT @@warning_count, @@error_count", read, "SHOW WARNINGS", "BEGIN", warn, "SHOW WARNINGS", warn, "SELECT @@warning_count",
		},
		"errors":        {"SELECT nothing FROM orders", "SHOW ERRORS", "SHOW WARNINGS", "SELECT nothing FROM orders", "SELECT @@error_count, ROW_COUNT()"},
		"late error":    {"SELECT (SELECT id FROM orders WHERE id <= c.id) FROM customers c ORDER BY id", "SHOW ERRORS", read},
		"explain notes": {"EXPLAIN SELECT * FROM orders WHERE id = 1", "SHOW WARNINGS"},
		"row counts": {
			"SELECT SQL_CALC_FOUND_ROWS id FROM orders LIMIT 2", "SELECT FOUND_ROWS(), ROW_COUNT()", "SET @a = 1", "SELECT ROW_COUNT()",
			"SELECT id FROM customers", "SET sql_select_limit = 5", "SELECT FOUND_ROWS()", "BEGIN", read, "SAVEPOINT a", "SELECT ROW_COUNT()",
			"COMMIT", warn, "SELECT FOUND_ROWS(), @@warning_count", "SELECT SQL_CALC_FOUND_ROWS 1 / 0 FROM orders a, orders b LIMIT 900", "SELECT FOUND_ROWS(), @@warning_count",
		},
		"explicit transaction": {"BEGIN", read, "COMMIT", read, "START TRANSACTION WITH CONSISTENT SNAPSHOT", "COMMIT AND CHAIN", read, "BEGIN", "ROLLBACK"},
		"autocommit off":       {"SET autocommit = 0", "SELECT @@autocommit", read, "SELECT 1", "COMMIT", read, "SET autocommit = 1", "SELECT @@autocommit", read},
		"autocommit in a transaction": {
			"BEGIN", read, "SET autocommit = 1", "SET autocommit = 0", "SELECT @@autocommit", "SET autocommit = DEFAULT", "SELECT @@autocommit",
		},
		"savepoints": {
			"SAVEPOINT a", "ROLLBACK TO a", "BEGIN", read, "SAVEPOINT a", "SAVEPOINT b", "SAVEPOINT c", "ROLLBACK TO B", "RELEASE SAVEPOINT c",
			"RELEASE SAVEPOINT a", "ROLLBACK TO b", "SAVEPOINT d", "COMMIT", "ROLLBACK TO d",
		},
		"isolation": {
			"SET SESSION TRANSACTION ISOLATION LEVEL SERIALIZABLE", "SHOW VARIABLES LIKE 't%_isolation'", "BEGIN", read,
			"SET TRANSACTION ISOLATION LEVEL READ COMMITTED", "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED", "SHOW VARIABLES LIKE 't%_isolation'",
		},
		"settings outlast a commit": {"BEGIN", "SET time_zone = '+02:00', @n = 7", "COMMIT", "SELECT @n, placed_at FROM orders WHERE id = 1"},
		"sql_mode": {
			"SET sql_mode = CONCAT(@@sql_mode, ',ANSI_QUOTES')", `SELECT "id" FROM "shop"."customers" LIMIT 1`,
			"SET sql_mode = 'NO_BACKSLASH_ESCAPES'", `SELECT 'a\'`, "BEGIN", "SET sql_mode = DEFAULT", `SELECT 'a\''`,
		},
		"character sets": {"SET NAMES latin1", "SELECT '\xe9', HEX('\xe9')", "SET character_set_results = NULL", "SELECT @@character_set_results, @@character_set_client"},
		"failed SET":     {"SET time_zone = 'Nowhere', autocommit = 0", "SHOW ERRORS", "SELECT @@autocommit"},
		"several statements": {
			"SELECT 1; SET @a = 2; BEGIN; SELECT @a; COMMIT;", "SELECT 1; SELECT nothing FROM orders; SET @a = 3", "SELECT @a", warn + "; SHOW WARNINGS",
		},
		"many columns": {"SELECT *, 1 AS " + strings.Repeat("long", 60) + ", c.* FROM orders a, orders b, orders c, customers d ORDER BY a.id, b.id, c.id, d.id LIMIT 1", read},
		"databases":    {"USE information_schema", "SELECT DATABASE()", "USE shop; " + read},
		"comments":     {"/* ping */", "-- first\nSELECT 1 AS one -- last"},
	}
	each(t, testgate.Setup{}, func(t *testing.T, g *testgate.Gateway, server *testdb.Server) {
		logged := dbtest.WatchLog(t, server)
		answers := map[string][]string{}
		for name, script := range scripts {
			s := gated(t, g)
			for _, sql := range script {
				answers[name] = append(answers[name], s.transcript(sql))
			}
			_ = s.Quit()
		}
		if found := regexp.MustCompile(`(?i)COMMIT\b.{0,20}\n`).FindAllString(strings.ReplaceAll(logged(), "autocommit", ""), -1); found != nil {
			t.Errorf("the server logged %q", found)
		}
		for name, script := range scripts {
			s := direct(t, server)
			for i, sql := range script {
				if got, want := answers[name][i], s.transcript(sql); got != want {
					t.Errorf("%s, step %d, %s:\n got %s\nwant %s", name, i, sql, got, want)
				}
			}
			_ = s.Quit()
		}
	})
}

func TestHandshakeSetsTheSessionUpAsDirectly(t *testing.T) {
	const state = "SELECT @@character_set_client, @@character_set_results, @@collation_connection, @@sql_mode"
	each(t, testgate.Setup{}, func(t *testing.T, g *testgate.Gateway, server *testdb.Server) {
		for _, collation := range []string{"latin1_bin", "utf8_general_ci", "utf8mb4_unicode_ci", "utf8mb4_0900_ai_ci"} {
			option := func(c *client.Conn) error {
				return errors.Join(c.SetCollation(collation), c.SetCapability(mysql.CLIENT_IGNORE_SPACE))
			}
			through, beside := gated(t, g, option), direct(t, server, option)
			if through.want(beside.value(state), state); through.GetServerVersion() != beside.GetServerVersion() {
				t.Errorf("greeted as %s, want %s", through.GetServerVersion(), beside.GetServerVersion())
			}
		}
		_, err := client.Connect(g.Addr, testgate.Agent, testgate.Password, "", func(c *client.Conn) error { return c.SetCollation("gbk_chinese_ci") })
		if testgate.Rule(err) != classify.RuleSetting {
			t.Errorf("a login in GBK gave %v", err)
		}
	})
}

// ledger makes a table of one number, and returns a function that adds one to it.
func ledger(t *testing.T, server *testdb.Server) (bump func()) {
	t.Helper()
	dbtest.Shop(t, server)
	dbtest.Exec(t, server, "shop", "DROP TABLE IF EXISTS ledger", "CREATE TABLE ledger(n int)", "INSERT INTO ledger VALUES (0)")
	return func() {
		dbtest.Exec(t, server, "shop", "SET innodb_lock_wait_timeout = 5", "UPDATE ledger SET n = n + 1")
	}
}

func TestSnapshotsAreTheClients(t *testing.T) {
	const read = "SELECT n FROM ledger"
	tests := []struct {
		before []string
		stable bool
	}{
		{[]string{read}, false},
		{[]string{"SELECT CAST('x' AS SIGNED) FROM ledger"}, false},
		{[]string{"BEGIN"}, false},
		{[]string{"BEGIN", read}, true},
		{[]string{"BEGIN", read, "COMMIT"}, false},
		{[]string{"START TRANSACTION WITH CONSISTENT SNAPSHOT"}, true},
		{[]string{"SET autocommit = 0", read}, true},
		{[]string{"SET autocommit = 0", read, "SET autocommit = 1"}, false},
		{[]string{"BEGIN", read, "SET autocommit = 0", "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED"}, true},
		{[]string{"SET TRANSACTION ISOLATION LEVEL READ COMMITTED", "BEGIN", read}, false},
		{[]string{"SET TRANSACTION ISOLATION LEVEL READ COMMITTED", "BEGIN", read, "COMMIT", "BEGIN", read}, true},
		{[]string{"SET SESSION TRANSACTION ISOLATION LEVEL SERIALIZABLE", "BEGIN", read}, true}, // and takes no lock, or bump would fail
	}
	each(t, testgate.Setup{Limits: "max_rows: 5"}, func(t *testing.T, g *testgate.Gateway, server *testdb.Server) {
		bump := ledger(t, server)
		for old, test := range tests {
			s := gated(t, g)
			s.run(test.before...)
			bump()
			want := old + 1
			if test.stable { // not even these end it
				want = old
				_ = s.refused(classify.RuleWrite, "DELETE FROM ledger")
				_ = s.refused(classify.RuleRows, "SELECT a.id FROM orders a, orders b, orders c, orders d")
				_ = s.refused(classify.RuleTimeout, briefly(slow("hinted")))
			}
			if got := s.value(read); got != fmt.Sprint(want) {
				t.Errorf("after %q: read %s, want %d", test.before, got, want)
			}
			_ = s.Quit()
		}
	})
}

func TestLocksGoAtOnceOrWhenIdle(t *testing.T) {
	each(t, testgate.Setup{Limits: "idle_in_transaction_timeout: 1h, max_transaction_time: 1h"}, func(t *testing.T, g *testgate.Gateway, server *testdb.Server) {
		ledger(t, server)
		migrate := func() { dbtest.Exec(t, server, "shop", "SET lock_wait_timeout = 30", "LOCK TABLES ledger WRITE") }
		s := gated(t, g)
		for _, sql := range []string{"SELECT n FROM ledger", "SELECT CAST('x' AS SIGNED) FROM ledger", "SELECT nothing FROM ledger"} {
			s.transcript(sql)
			migrate()
		}
		if _, err := s.Prepare("SELECT n FROM ledger"); err != nil {
			t.Fatal(err)
		}
		migrate()

		g.Reconfigure(t, testgate.Setup{Server: server, Limits: "idle_in_transaction_timeout: 200ms"})
		unused, pinned := gated(t, g), gated(t, g)
		unused.run("SET autocommit = 0", "SELECT 1", "SHOW TABLES")
		s.run("SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED", "SET autocommit = 0", "SELECT CAST('x' AS SIGNED) FROM ledger")
		pinned.run("SET autocommit = 0", "SELECT n FROM ledger")
		migrate()
		if got := s.value("SHOW WARNINGS"); !strings.HasPrefix(got, "Warning 1292") || !s.IsInTransaction() {
			t.Errorf("the release showed: %q, in a transaction: %t", got, s.IsInTransaction())
		}
		unused.want("0", "SELECT n FROM ledger")
		if err := pinned.refused(classify.RuleTimeout, "SELECT n FROM ledger"); !strings.Contains(err.Error(), "idle") {
			t.Errorf("the session ended with %v", err)
		}
	})
}

func TestGatewaysOwnConditionsShow(t *testing.T) {
	each(t, testgate.Setup{Limits: "max_rows: 2, on_overflow: truncate"}, func(t *testing.T, g *testgate.Gateway, _ *testdb.Server) {
		const warning = "Warning 1104 selectgate: rows: truncated: the result has more than 2 rows; add a LIMIT or aggregate"
		s := gated(t, g)
		for _, args := range [][]any{nil, {0}} {
			result, err := s.Execute("SELECT id FROM orders WHERE id > "+[]string{"0", "?"}[len(args)]+" ORDER BY id", args...)
			if err != nil || text(result) != "1 2" {
				t.Fatalf("got %+v, %v", result, err)
			}
			s.want(warning, "SHOW WARNINGS")
			s.want("1", "SELECT @@warning_count")
		}
		if got := s.transcript("SELECT id FROM orders ORDER BY id; SELECT 5"); got != `["id" "\x011" "\x012"] status 0x2, 1 warnings; ["5" "\x015"] status 0x2, 0 warnings; ` {
			t.Errorf("a message with a truncated result gave %s", got)
		}
		failure, _ := errors.AsType[*mysql.MyError](s.refused(classify.RuleWrite, "DROP TABLE orders"))
		s.want("Error 1792 "+failure.Message, "SHOW ERRORS")
		s.want("1", "SELECT @@error_count")
	})
}

func TestComputedModeThatCannotBeFollowedIsUndone(t *testing.T) {
	s := gated(t, one(t, testgate.Setup{}))
	s.run("SET sql_mode = 'ANSI_QUOTES', @kept = 1")
	_ = s.refused(classify.RuleSetting, "SET sql_mode = REVERSE('ELCARO')")
	s.want("ANSI_QUOTES 1", "SELECT @@sql_mode, @kept")
}

// cutLink ends the session's connection on the server, and spends the call that finds that out.
func (s session) cutLink(server *testdb.Server) {
	s.t.Helper()
	id, admin := s.thread(), direct(s.t, server)
	admin.run("KILL " + id)
	admin.awaitGone(id)
	if err := s.Ping(); err != nil && testgate.Rule(err) != classify.RuleUpstream { // after a long wait, the gateway looks first
		s.t.Fatal(err)
	}
}

func TestLostLinkIsRestoredOrConfessed(t *testing.T) {
	each(t, testgate.Setup{}, func(t *testing.T, g *testgate.Gateway, server *testdb.Server) {
		const state = "SELECT DATABASE(), @@time_zone, @@sql_mode, @@collation_connection, @@character_set_results, @@sql_select_limit, @@autocommit, @@sql_big_selects"
		s := gated(t, g)
		statement, err := s.Prepare("SELECT placed_at FROM orders WHERE id = ?")
		if err != nil {
			t.Fatal(err)
		}
		s.run("SET time_zone = CONCAT('+0', '3:00'), sql_select_limit = 7, autocommit = 0, sql_big_selects = TRUE", "SET sql_mode = ''",
			"SET NAMES latin1 COLLATE latin1_bin", "SET character_set_results = NULL", "USE information_schema")
		before := s.value(state)
		s.cutLink(server)
		s.want(before, state)
		if result, err := statement.Execute(1); err != nil || text(result) != "2024-01-02 03:00:00" {
			t.Errorf("the statement gave %v", err)
		}
		s.want("information_schema", "SELECT DATABASE()")

		for lost, before := range map[string][]string{
			"snapshot":       {"BEGIN", "SELECT id FROM orders"},
			"user variables": {"SELECT @n := 1"},
			"variables":      {"SET @n = 1"},
		} {
			s := gated(t, g)
			s.run(before...)
			s.cutLink(server)
			if err := s.refused(classify.RuleUpstream, "SELECT @n FROM orders"); !strings.Contains(err.Error(), lost) {
				t.Errorf("lost the %s, and was told %v", lost, err)
			}
			s.want("30", "SELECT COUNT(*) FROM orders")
		}

		s = gated(t, g)
		s.run("BEGIN", "SELECT id FROM orders")
		s.cutLink(server)
		s.run("ROLLBACK", "SELECT id FROM orders") // nothing that it still relies on is lost
	})
}

func TestResetGivesACleanGuardedSession(t *testing.T) {
	each(t, testgate.Setup{}, func(t *testing.T, g *testgate.Gateway, _ *testdb.Server) {
		const state = "SELECT @n, @@time_zone, @@sql_mode, @@collation_connection, @@autocommit; " +
			"SHOW VARIABLES WHERE variable_name IN ('tx_read_only', 'transaction_read_only', 'max_execution_time', 'max_statement_time')"
		s := gated(t, g)
		fresh := s.transcript(state)
		statement, err := s.Prepare("SELECT 1")
		if err != nil {
			t.Fatal(err)
		}
		s.run("SET @n = 1, time_zone = '+05:00', autocommit = 0, sql_mode = 'NO_BACKSLASH_ESCAPES'", "SET NAMES latin1", "SELECT id FROM orders")
		if s.send("\x1f"); s.read() != "\x00\x00\x00\x02\x00\x00\x00" {
			t.Error("the reset was not answered with a plain OK")
		}
		if got := s.transcript(state); got != fresh || !strings.Contains(got, `read_only\x02ON`) {
			t.Errorf("got %s, want %s", got, fresh)
		}
		if _, err := statement.Execute(); err == nil {
			t.Error("a statement outlived the reset")
		}
	})
}

func TestKillQueryReachesOnlyTheAgentsOwn(t *testing.T) {
	setup := testgate.Setup{Limits: "statement_timeout: 1h", Tail: "  other: {password: other-password, databases: [shop]}"}
	each(t, setup, func(t *testing.T, g *testgate.Gateway, server *testdb.Server) {
		victim, killer, stranger, admin := gated(t, g), gated(t, g), dial(t, g.Addr, "other", "other-password"), direct(t, server)
		_ = killer.refused(classify.RuleStatement, fmt.Sprint("KILL QUERY ", admin.GetConnectionID()))
		for _, id := range []string{fmt.Sprint(victim.GetConnectionID()), victim.value("SELECT CONNECTION_ID()")} {
			ended := make(chan error)
			go func() {
				_, err := victim.Execute(slow("victim"))
				ended <- err
			}()
			admin.awaitRunning("victim", true)
			_ = stranger.refused(classify.RuleStatement, "KILL QUERY "+id)
			admin.awaitRunning("victim", true)
			killer.run("KILL QUERY " + id)
			if failure, ok := errors.AsType[*mysql.MyError](<-ended); !ok || failure.Code != mysql.ER_QUERY_INTERRUPTED {
				t.Errorf("the query ended with %v", failure)
			}
			admin.awaitRunning("victim", false)
			killer.run("KILL QUERY " + id) // too late, and must not hit the next
			victim.want("30", "SELECT COUNT(*) FROM orders")
		}
		if call := g.Call(t, "victim"); call.Outcome != "cancelled" {
			t.Errorf("recorded as %+v", call)
		}
	})
}

func TestTimedOutSleepIsAnError(t *testing.T) {
	each(t, testgate.Setup{Policy: "functions: {allow: [sleep]}"}, func(t *testing.T, g *testgate.Gateway, _ *testdb.Server) {
		s := gated(t, g)
		s.run("SET max_execution_time = 50")
		_ = s.refused(classify.RuleTimeout, "SELECT SLEEP(600)")
		_ = s.refused(classify.RuleTimeout, "SET @n = SLEEP(?)", 600)
		s.run("SET max_execution_time = 0")
		s.want("0", "SELECT SLEEP(0.1)")
	})
}

func TestHiddenCallCannotWriteAndItsLockGoesWithTheSession(t *testing.T) {
	each(t, testgate.Setup{Policy: "functions: {allow: [purge_orders, side_effect]}"}, func(t *testing.T, g *testgate.Gateway, server *testdb.Server) {
		s, admin := gated(t, g), direct(t, server)
		s.run("SET SESSION TRANSACTION READ WRITE", "START TRANSACTION READ WRITE")
		_, err := s.Execute("SELECT purge_orders()")
		if failure, ok := errors.AsType[*mysql.MyError](err); !ok || failure.Code != 1792 || testgate.Rule(err) != "" {
			t.Errorf("got %v, want the server's own refusal", err)
		}
		s.want("1", "SELECT side_effect()")
		admin.want("30 0", "SELECT COUNT(*), IS_FREE_LOCK('k') FROM orders")
		_ = s.Close()
		dbtest.Eventually(t, "the lock to go", func() bool { return admin.value("SELECT IS_FREE_LOCK('k')") == "1" })
	})
}

func TestFunctionCannotLiftTheGuards(t *testing.T) {
	each(t, testgate.Setup{Policy: "functions: {allow: [unguard, purge_orders]}"}, func(t *testing.T, g *testgate.Gateway, server *testdb.Server) {
		dbtest.Exec(t, server, "shop", "CREATE FUNCTION IF NOT EXISTS unguard() RETURNS int NO SQL BEGIN "+
			"SET SESSION character_set_client = gbk, SESSION sql_mode = 'NO_BACKSLASH_ESCAPES'; SET SESSION TRANSACTION READ WRITE; RETURN 1; END")
		s := gated(t, g)
		const lexing = "SELECT @@character_set_client, @@sql_mode"
		before := s.value(lexing)
		s.want("1", "SELECT unguard()")
		s.want(before, lexing)
		for _, sql := range []string{"SELECT 1", "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED", "START TRANSACTION READ WRITE"} {
			s.run(sql)
			if _, err := s.Execute("SELECT purge_orders()"); err == nil || !strings.Contains(err.Error(), "ERROR 1792") {
				t.Errorf("after %s a write gave %v", sql, err)
			}
		}
	})
}

func TestCostOfSubqueriesAndUnionsCounts(t *testing.T) {
	const four = "orders a, orders b, orders c, orders d"
	each(t, testgate.Setup{Limits: "max_cost: 20000"}, func(t *testing.T, g *testgate.Gateway, server *testdb.Server) {
		for _, format := range []string{"1", "2"} {
			s := gated(t, g)
			if server.Engine != testdb.MariaDB && server.Engine != testdb.MySQL80 {
				s.run("SET explain_json_format_version = " + format)
			}
			for _, sql := range []string{
				"SELECT 1 UNION SELECT SUM(a.id) FROM " + four,
				"SELECT * FROM (SELECT a.id, SUM(b.total + c.total + d.total) FROM " + four + " GROUP BY a.id) t",
				"SELECT (SELECT SUM(c.id + d.id) FROM orders c, orders d WHERE c.total + d.total > a.total + b.total) FROM orders a, orders b",
				"SET @n = (SELECT SUM(a.id) FROM " + four + ")",
				// MySQL's planner runs these subqueries by itself.
				"SELECT * FROM (SELECT SUM(a.id) FROM " + four + ") t",
				"SELECT id FROM orders WHERE id = (SELECT SUM(a.id) FROM " + four + ")",
				"SELECT /*+ SET_VAR(explain_json_format_version = 2) */ 1 FROM DUAL WHERE 0 < (SELECT SUM(a.id) FROM " + four + ")",
			} {
				if _, err := s.Execute(sql); testgate.Rule(err) != classify.RuleCost {
					t.Errorf("%s: got %v", sql, err)
				}
			}
			if server.Engine != testdb.MariaDB && server.Engine != testdb.MySQL80 { // after a refusal, and within a query that is explained
				s.want(format, "SELECT @@explain_json_format_version")
				s.want(format, "SELECT @@explain_json_format_version FROM orders LIMIT 1")
			}
			s.want("", "SELECT id FROM orders WHERE 1 = 0")
			s.want("1", "SELECT SQL_CALC_FOUND_ROWS id FROM orders WHERE id < ? ORDER BY id LIMIT ?", 8, 1)
			s.want("7", "SELECT FOUND_ROWS()")
			s.want("3", "SELECT (SELECT COUNT(*) FROM orders o WHERE o.customer_id = c.id) FROM customers c LIMIT 1")
		}
	})
}

func TestCostCheckLeavesTheSessionAsItWas(t *testing.T) {
	script := []string{
		"SET @n = 0", "SELECT * FROM (SELECT @n := @n + 1 AS n) t", "SELECT id FROM orders WHERE id = (SELECT @`N` := @n + 1)", "SELECT @n",
		"SET @m = (SELECT n FROM (SELECT @n := @n + 1 AS n) t)", "SELECT @n, @m",
		"SELECT @a := @a + 1, @b FROM orders, (SELECT @a:=0, @b:=0) t WHERE id < @m + 2",
		"SELECT nothing FROM orders", "SHOW ERRORS",
	}
	each(t, testgate.Setup{Limits: "max_cost: 20000"}, func(t *testing.T, g *testgate.Gateway, server *testdb.Server) {
		through, beside := gated(t, g), direct(t, server)
		for _, sql := range script {
			if got, want := through.transcript(sql), beside.transcript(sql); got != want {
				t.Errorf("%s:\n got %s\nwant %s", sql, got, want)
			}
		}
	})
}

func TestOlderCommandsAreServed(t *testing.T) {
	each(t, testgate.Setup{Policy: "tables: {deny: [secrets]}"}, func(t *testing.T, g *testgate.Gateway, server *testdb.Server) {
		for _, options := range [][]client.Option{nil, {withEOF}} {
			s, beside := gated(t, g, options...), direct(t, server, options...)
			s.send("\x04orders\x00")
			beside.send("\x04orders\x00")
			got, gotEnd := s.untilEnd()
			if want, wantEnd := beside.untilEnd(); fmt.Sprint(got) != fmt.Sprint(want) || len(gotEnd) != len(wantEnd) {
				t.Errorf("COM_FIELD_LIST: got %q %q, want %q %q", got, gotEnd, want, wantEnd)
			}
			if s.send("\x04secrets\x00"); !strings.Contains(s.read(), "selectgate: table: ") {
				t.Error("COM_FIELD_LIST shows a denied table")
			}
			if s.send("\x09"); !strings.HasPrefix(s.read(), "Uptime: ") {
				t.Error("COM_STATISTICS has no uptime")
			}
			if err := s.UseDB("mysql"); testgate.Rule(err) != classify.RuleDatabase {
				t.Errorf("COM_INIT_DB gave %v", err)
			}
			if err := errors.Join(s.UseDB("information_schema"), s.Ping()); err != nil {
				t.Error(err)
			}
			s.want("information_schema", "SELECT DATABASE()")
		}
	})
}

func TestGrantsShowNoHash(t *testing.T) {
	g := one(t, testgate.Setup{})
	const want = "GRANT ALL PRIVILEGES ON *.* TO `root`@`%` WITH GRANT OPTION"
	if got := direct(t, g.Setup.Server).value("SHOW GRANTS"); !strings.Contains(got, "IDENTIFIED BY PASSWORD '*") {
		t.Fatalf("the server shows no hash to hide: %s", got)
	}
	s := gated(t, g)
	s.want(want, "SHOW GRANTS")
	statement, err := s.Prepare("SHOW GRANTS")
	if err != nil {
		t.Fatal(err)
	}
	if result, err := statement.Execute(); err != nil || text(result) != want {
		t.Errorf("prepared: %+v, %v", result, err)
	}
}
