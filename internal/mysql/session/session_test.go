package session

import (
	"fmt"
	"strings"
	"testing"
	"time"

	protocol "github.com/go-mysql-org/go-mysql/mysql"

	"github.com/selectgate/selectgate/classify"
	myclassify "github.com/selectgate/selectgate/classify/mysql"
	"github.com/selectgate/selectgate/internal/mysql/proto"
	"github.com/selectgate/selectgate/internal/upstream"
)

const read, committed = "SELECT id FROM orders", "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED"

func TestTransactions(t *testing.T) {
	// Each wants how the script ended, and whether the client's transaction is open, the server holds anything, and the link can be lent.
	for script, want := range map[string]string{
		read:                           "ok lendable",
		"BEGIN":                        "ok open lendable",
		"BEGIN; SELECT 1":              "ok open held lendable",
		"BEGIN; SHOW TABLES":           "ok open held lendable",
		"BEGIN; " + read:               "ok open held",
		"BEGIN; SELECT f()":            "ok open held",
		"BEGIN; " + read + "; COMMIT":  "ok lendable",
		"BEGIN; " + read + "; BEGIN":   "ok open lendable",
		read + "; COMMIT AND CHAIN":    "ok open lendable",
		"SET autocommit = 0; SELECT 1": "ok lendable",
		"SET autocommit = 0; " + read:  "ok open held",
		"SET autocommit = 0; SAVEPOINT a; ROLLBACK TO a": "ok lendable",
		committed + "; BEGIN; " + read:                   "ok open held lendable",
		committed + "; BEGIN; SELECT f()":                "ok open held",
		"SAVEPOINT a; ROLLBACK TO a":                     "1305 lendable",
		"SAVEPOINT " + strings.Repeat("a", 200):          "1059 lendable",

		"START TRANSACTION WITH CONSISTENT SNAPSHOT":                                       "ok open held",
		committed + "; START TRANSACTION WITH CONSISTENT SNAPSHOT":                         "ok open lendable",
		"SET autocommit = 0; " + read + "; SET autocommit = DEFAULT":                       "ok lendable",
		"BEGIN; " + read + "; SET autocommit = 1":                                          "ok open held",
		"BEGIN; SET TRANSACTION ISOLATION LEVEL READ COMMITTED":                            "1568 open lendable",
		"SET TRANSACTION ISOLATION LEVEL READ COMMITTED; BEGIN; COMMIT; BEGIN; " + read:    "ok open held",
		"BEGIN; SAVEPOINT a; SAVEPOINT b; ROLLBACK TO A; ROLLBACK TO b":                    "1305 open lendable",
		"BEGIN; SAVEPOINT a; SAVEPOINT b; SAVEPOINT a; RELEASE SAVEPOINT a; ROLLBACK TO b": "ok open lendable",
		"BEGIN; SAVEPOINT a; SAVEPOINT b; SAVEPOINT c; SAVEPOINT d":                        "budget open lendable",
	} {
		c := connect(t, false)
		got := c.query(script)
		for i, holds := range []bool{c.Status()&ReadOnly != 0, !c.Transaction().Began.IsZero(), c.Lendable(true)} {
			if holds {
				got += []string{" open", " held", " lendable"}[i]
			}
		}
		same(t, script, got, want)
	}
}

func TestTheRollbackGoesWithAStatementOnlyIfItIsDueAnyway(t *testing.T) {
	for script, want := range map[string]bool{read: true, "BEGIN; SELECT 1": false, "SET autocommit = 0; SELECT 1": true, "SET autocommit = 0; " + read: false} {
		c := connect(t, false)
		c.query(script)
		same(t, script, c.step.Ends, want)
	}
	c := connect(t, false)
	c.outcome.RolledBack = true
	c.query("BEGIN; " + read)
	same(t, "the status after a deadlock", c.Status(), protocol.SERVER_STATUS_AUTOCOMMIT)
}

func TestStateFollowsTheClientsSettings(t *testing.T) {
	for script, want := range map[string]string{
		"SET sql_select_limit = 5, lc_messages = 'de_DE'":                         "[{sql_select_limit 5 false} {lc_messages 'de_DE' false}]",
		"SET time_zone = 'x', sql_select_limit = 5":                               "[{time_zone x'6127202d2d' false} {sql_select_limit 5 false}]",
		"SET max_join_size = 9, sql_big_selects = 1; SET max_join_size = DEFAULT": "[{sql_big_selects 1 false} {max_join_size DEFAULT false}]",
		"SET max_seeks_for_key = 1, @a = 1, autocommit = 0":                       "[{max_seeks_for_key 1 true}]",
	} {
		c := connect(t, false)
		c.values["lc_messages"], c.values["time_zone"], c.values["sql_select_limit"] = "de_DE", "a' --", "5"
		c.query(script, "SELECT 1")
		same(t, script, strings.ReplaceAll(fmt.Sprint(c.state.Settings), SystemVariable, ""), want)
	}

	c := connect(t, false)
	c.query("SET max_seeks_for_key = 1, sql_select_limit = 2, max_sort_length = DEFAULT")
	c.failure = errServer
	c.query("SET div_precision_increment = 3", "SELECT 1")
	same(t, "for an estimate", fmt.Sprint(c.state.ForEstimate().Settings[:2]), "[{@@session.max_seeks_for_key DEFAULT true} {@@session.sql_select_limit 2 false}]")
	same(t, "after the estimate", c.state.Settings[0].Literal, "1")
	same(t, "what the classifier is told", c.lexical().Changed, "max_seeks_for_key sql_select_limit")

	c.query("SET SESSION TRANSACTION ISOLATION LEVEL SERIALIZABLE; USE information_schema; SELECT 1")
	same(t, "the levels and the database", c.state.Isolation+", "+c.state.Level+", "+c.state.Database, "SERIALIZABLE, REPEATABLE READ, information_schema")
	c.Reset()
	same(t, "after a reset", fmt.Sprint(c.State(nil, timeouts)), strings.Replace(fmt.Sprint(c.AtLogin(timeouts)), "shop", "information_schema", 1))
	c.LogInAgain(Handshake{}, Login{Database: "shop", Lexing: Lexing{Client: "latin1"}})
	same(t, "after another login", c.Database()+" "+c.lexical().Charset, "shop latin1")
}

func TestLexingIsTheServersWordOrElseUnchanged(t *testing.T) {
	for mode, want := range map[string]string{"NO_BACKSLASH_ESCAPES": "ok NO_BACKSLASH_ESCAPES", "ORACLE": "setting STRICT_TRANS_TABLES"} {
		c := connect(t, true)
		c.values["sql_mode"], c.values["character_set_client"], c.values["collation_connection"], c.values["character_set_results"] = mode, "latin1", "latin1_bin", "NULL"
		same(t, mode, c.query("SET sql_mode = @computed")+" "+c.lexing.SQLMode, want)
		same(t, "the flag under "+mode, c.Status()&protocol.SERVER_STATUS_NO_BACKSLASH_ESCAPED != 0, mode != "ORACLE")
		same(t, "what the link is to assume", c.step.ServerLexing.Settings()[0].Literal+c.step.ServerLexing.Settings()[3].Literal, "'"+mode+"'NULL")
	}
	same(t, "a login's lexing", utf8mb4.Settings().SQL(), "SET @@session.sql_mode = 'STRICT_TRANS_TABLES', NAMES 'utf8mb4' COLLATE 'utf8mb4_general_ci'")
	c, login := connect(t, true), Login{MariaDB: true}
	c.values = map[string]string{"DATABASE()": "shop", "@@autocommit + 0": "1", "@@tx_isolation": "READ-COMMITTED", "character_set_client": "latin1"}
	c.ask([]Question{login.Learn()})
	same(t, "the login", login, Login{MariaDB: true, Database: "shop", Autocommit: true, Isolation: "READ COMMITTED", Lexing: Lexing{Client: "latin1"}})
	same(t, "an answer of the wrong shape", login.Learn().Answer(warnings("Note"), nil), proto.ErrMalformed)
}

func TestALoginCoversAnInitConnectThatSetsNothingElse(t *testing.T) {
	for initConnect, want := range map[string]bool{
		"": true, "SET NAMES utf8mb4 COLLATE utf8mb4_bin; set autocommit=0;": true, "SET sql_mode = 'ANSI', collation_connection = latin1_bin": true, committed: true,
		"SET NAMES utf8mb4; SET time_zone = '+05:00'": false, "SET @tenant = 'a;b'": false, "SET autocommit = (@a := 1)": false, "SET ROLE reader": false,
		"CALL audit.note_login()": false, "SET sql_mode = f()": false, "DO 1": false, "SET TRANSACTION ISOLATION LEVEL READ COMMITTED": false,
	} {
		same(t, initConnect, LoginCovers(initConnect), want)
	}
}

func TestTheServerHasTheClientsTimeoutOnlyWhileItMayBeRead(t *testing.T) {
	type limits struct{ server, client time.Duration }
	const own = 31 * time.Second
	for script, want := range map[string]limits{
		"SET max_execution_time = 2000; SELECT 1":                                 {own, 2 * time.Second},
		"SET max_execution_time = 2000; SELECT @@max_execution_time":              {2 * time.Second, 2 * time.Second},
		"SET max_statement_time = 6 / 2; SHOW VARIABLES":                          {3 * time.Second, 3 * time.Second},
		"SET max_statement_time = 60; SHOW VARIABLES":                             {own, time.Minute},
		"SET max_execution_time = 5; SET max_execution_time = 0; SHOW VARIABLES":  {own, 0},
		"SET max_execution_time = 2000; SELECT /*+ MAX_EXECUTION_TIME(1000) */ 1": {own, time.Second},
	} {
		c := connect(t, false)
		c.values["@`selectgate max_statement_time`"] = "3.0000"
		c.query(script)
		same(t, script, limits{c.state.Timeout, c.Timeout(c.step)}, want)
	}
}

func TestVariablesAreCarriedOrKeepTheLink(t *testing.T) {
	column := func(code byte, flags uint16) proto.Column { return proto.NewColumn("", code, 63, 1, flags) }
	blob := column(protocol.MYSQL_TYPE_LONG_BLOB, 0)
	for _, test := range []struct {
		sql         string
		column      proto.Column
		value, want string
	}{
		{"SET @A = 1", column(protocol.MYSQL_TYPE_LONGLONG, 0), "-1", "@`a` = CAST(-1 AS SIGNED)"},
		{"SELECT @'a b' := 1, @`A B` := 2", column(protocol.MYSQL_TYPE_LONG, protocol.UNSIGNED_FLAG), "2", "@`a b` = CAST(2 AS UNSIGNED)"},
		{"SELECT 1 INTO @a", column(protocol.MYSQL_TYPE_DOUBLE, 0), "1e300", "@`a` = CAST('1e300' AS DOUBLE)"},
		{"SET @a = 1", column(protocol.MYSQL_TYPE_NEWDECIMAL, 0), "2.50", "@`a` = 2.50"},
		{"SET @a = 1", column(protocol.MYSQL_TYPE_NEWDECIMAL, 0), "NULL", "@`a` = CAST(NULL AS DECIMAL(65))"},
		{"SET @a = 1", blob, "'", "@`a` = _latin1 x'27' COLLATE `latin1_bin`"},
		{"SET @a = 1", blob, "NULL", "@`a` = _latin1 x'' COLLATE `latin1_bin`, @`a` = CONVERT(NULL USING latin1) COLLATE `latin1_bin`"},
		{"SET @a = 1", blob, strings.Repeat("x", maxVariableBytes+1), "kept"},
		{"SET @a = 1", column(protocol.MYSQL_TYPE_LONGLONG, 0), "1); DO (1", "kept"},
		{"SET @a = 1", column(protocol.MYSQL_TYPE_GEOMETRY, 0), "x", "kept"},
		{"SET @`a``b` = 1", nil, "", "kept"},
		{"SET @é = 1", nil, "", "kept"},
	} {
		c := connect(t, false)
		c.query(test.sql)
		same(t, test.sql+": lendable before they are read", c.Lendable(true), false)
		if questions := c.ReadVariables(); questions != nil {
			c.ask(questions[:len(questions)-1])
			table := &proto.Table{Columns: []proto.Column{test.column}, Rows: [][]proto.Value{row("NULL", test.value, "latin1", "latin1_bin")}}
			same(t, test.sql, questions[len(questions)-1].Answer(table, nil), nil)
		}
		got, then := "kept", "upstream"
		if c.Lendable(true) {
			carried := c.State(nil, timeouts).Variables[0]
			got, then = carried.Name+" = "+carried.Literal, "ok"
		}
		same(t, test.sql, got, test.want)
		c.Parted(nil)
		same(t, test.sql+", on another link", c.query("SELECT @a"), then)
		same(t, test.sql+", once told", c.query("SELECT @a"), "ok")
	}

	c := connect(t, false)
	c.query("SELECT f()")
	same(t, "after an allowed function, if nobody needs the link", c.Lendable(false), false)
	same(t, "and if somebody may", c.Lendable(true), true)
	c.query("SET @ApplicationName = 'report'")
	same(t, "the application", c.Application(), "report")
}

func TestALostSnapshotIsToldOfOnceUnlessItsTransactionHasEnded(t *testing.T) {
	for next, want := range map[string]string{read: "upstream", "ROLLBACK; " + read: "ok"} {
		c := connect(t, false)
		c.query("BEGIN; " + read)
		c.Parted(nil)
		same(t, next, c.query(next), want)
		same(t, next+", again", c.query(read), "ok")
	}
}

func TestFoundRowsIsGivenBackOrRefused(t *testing.T) {
	const asks = "SELECT FOUND_ROWS()"
	left := func(c *client, count string) {
		left := new(Left)
		c.values["FOUND_ROWS()"] = count
		c.ask(left.Read(false))
		c.Parted(left)
	}
	for name, test := range map[string]struct {
		between    func(*client)
		next, want string // want is the end of the first question
	}{
		"the same link":   {func(*client) {}, asks, "GREATEST(0, 0)"},
		"another link":    {func(c *client) { left(c, "17") }, asks, "digit1 LIMIT 16, 1"},
		"no rows":         {func(c *client) { left(c, "0") }, asks, "SELECT 1 LIMIT 0"},
		"may be replaced": {func(c *client) { left(c, "1") }, "DO 1", "SELECT 1 LIMIT 1"},
		"a read-back":     {func(c *client) { c.query("SET time_zone = 'x'") }, asks, "digit1 LIMIT 16, 1"},
		"an estimate":     {func(c *client) { c.query(asks); c.ask(c.BeforeEstimate(c.step)) }, asks, "digit1 LIMIT 16, 1"},
		"a later query":   {func(c *client) { c.Parted(nil); c.query(read) }, asks, "GREATEST(0, 0)"},
		"too many":        {func(c *client) { left(c, "1000001") }, asks, "statement"},
		"a lost link":     {func(c *client) { c.Parted(nil) }, asks, "statement"},
		"a kill":          {func(c *client) { c.outcome.Killed = true; c.query(read) }, asks, "statement"},
		"a failure":       {func(c *client) { left(c, "2"); c.failure = errServer; c.query(read) }, asks, "statement"},
	} {
		c := connect(t, false)
		c.query(read)
		test.between(c)
		got := c.query(test.next)
		if got == "ok" {
			got = c.asked[0]
		}
		if !strings.HasSuffix(got, test.want) {
			t.Errorf("%s: got %s, want %s", name, got, test.want)
		}
	}
}

func TestConditionsAreListedAndRaisedAgain(t *testing.T) {
	c := connect(t, false)
	same(t, "with none", c.listed("SHOW WARNINGS"), "server")
	c.outcome.Conditions, c.outcome.Warnings = warnings("Warning", "Note", "Error"), 5
	c.query(read)
	for sql, want := range map[string]string{
		"SHOW WARNINGS": "1001 1002 1003", "SHOW WARNINGS LIMIT 1, 1": "1002", "SHOW WARNINGS LIMIT 2 OFFSET 9": "", "SHOW ERRORS": "1003",
		"SHOW COUNT(*) WARNINGS": "5", "SHOW COUNT(*) ERRORS": "1", "SHOW TABLES": "server",
	} {
		same(t, sql, c.listed(sql), want)
	}
	c.query("SELECT @@warning_count")
	same(t, "warnings raised beside an error", strings.Count(c.asked[0], "CAST"), 4)

	c.query("DROP TABLE orders")
	same(t, "a refusal", c.listed("SHOW ERRORS"), "1792")
	c.query("SELECT @@error_count, ROW_COUNT()")
	same(t, "a refusal, raised", c.asked[0][:46]+"; "+c.asked[1], "SIGNAL SQLSTATE 'HY000' SET MYSQL_ERRNO = 1792; SHOW WARNINGS LIMIT 0")
	same(t, "a truncated result", c.Truncated(classify.Refuse(classify.RuleRows, "cut")).Warnings, 1)
	same(t, "its warning", c.listed("SHOW WARNINGS")+"/"+c.listed("SHOW ERRORS"), "1104/")

	c.outcome.Conditions, c.outcome.Warnings = warnings("Warning"), 65535
	c.query(read)
	same(t, "too many to count", c.listed("SHOW COUNT(*) WARNINGS")+" "+c.query("SELECT @@warning_count"), "refused statement")
}

func TestMariaDBsConditionsLastUntilATableIsUsed(t *testing.T) {
	for next, want := range map[string]string{"SELECT 1": "1001", "BEGIN": "1001", "SET @a = 1": "1001", read: "server", "SHOW TABLES": "server"} {
		for _, mariadb := range []bool{true, false} {
			c, left := connect(t, mariadb), new(Left)
			same(t, "reading them", left.Read(true)[0].Answer(warnings("Warning"), nil), nil)
			c.Parted(left)
			c.query(next)
			if !mariadb {
				want = "server"
			}
			same(t, fmt.Sprint(next, mariadb), c.listed("SHOW WARNINGS"), want)
		}
	}
}

func TestPreparedStatementsAndCursors(t *testing.T) {
	c := connect(t, false)
	first, second := c.NewStatement(read), c.NewStatement("SELECT CONNECTION_ID()")
	c.Add(first, 0)
	c.Add(second, 0)
	c.query("USE information_schema")
	verdict, _ := c.JudgeStatement(first, judge)
	same(t, "where its table is", verdict.Tables[0].Schema, "shop")

	execute := func(outcome Outcome) {
		step := c.Step(upstream.Recorded{}, verdict, 0)
		step.Prepared = first
		same(t, "the database to run in", c.State(step, timeouts).Database, "shop")
		c.Ran(step, &outcome, nil)
	}
	opened := Outcome{Sent: true, Cursor: []proto.Column{nil}}
	for name, end := range map[string]func(){
		"its last row": func() { execute(Outcome{End: proto.End{Status: protocol.SERVER_STATUS_LAST_ROW_SEND}}) },
		"a reset":      func() { c.EndCursor(first) },
		"a lost link":  func() { c.Parted(nil) },
	} {
		execute(opened)
		same(t, "lendable, or room, with a cursor", c.Lendable(true) || c.CheckRoom(threeHeld{}, 0) == nil, false)
		end()
		same(t, "closed, lendable and room after "+name, first.Cursor().Closed && c.Lendable(true) && c.CheckRoom(threeHeld{}, 0) == nil, true)
	}
	execute(opened)
	c.Remove(first)
	same(t, "what is held", fmt.Sprint(c.cursors, c.heldBytes), fmt.Sprint(0, len(second.SQL())))

	params := c.Params(proto.Execution{Params: row("é", "\xff", "NULL")})
	same(t, "parameters for the log", params[0].Text+" "+params[1].Text+fmt.Sprint(" ", params[2].Null), "é 0xff true")
}

func TestOnlyATextThatAsksForTheIDIsJudgedWithIt(t *testing.T) {
	for sql, want := range map[string]uint32{"SELECT 1; SELECT CONNECTION_ID()": 77, "SELECT 'CONNECTION_ID()'": 0} {
		var last myclassify.Session
		verdict, _ := connect(t, false).JudgeQuery(sql, func(sql string, state myclassify.Session) (*classify.Verdict, error) {
			last = state
			return judge(sql, state)
		})
		same(t, sql, last.ID, want)
		same(t, sql+" has the id", strings.Contains(verdict.Statements[len(verdict.Statements)-1].Text(sql), "77"), want != 0)
	}
	c := connect(t, false)
	c.AllowSeveral(false)
	same(t, "several statements", c.query("SELECT 1; SELECT 2"), "parse")
}

func TestEndingsTellOfTheClientsSession(t *testing.T) {
	var none proto.Changes
	for sql, want := range map[string]proto.Changes{
		"SET @a = 1": none, "USE shop": none.Database("shop"), committed: none.Variable("transaction_isolation", "READ-COMMITTED"),
		"SET NAMES latin1": none.Variable("character_set_client", "latin1"),
	} {
		c := connect(t, false)
		c.values["character_set_client"], c.outcome.Status = "latin1", ReadOnly|protocol.SERVER_QUERY_WAS_SLOW
		c.query(sql)
		same(t, sql, c.end.Changes, want)
		same(t, sql+": the status", c.end.Status&^protocol.SERVER_QUERY_WAS_SLOW, protocol.SERVER_STATUS_AUTOCOMMIT)
	}
}
