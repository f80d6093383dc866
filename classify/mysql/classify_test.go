package mysql

import (
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/selectgate/selectgate/classify"
)

// ruleOf returns the rule that refuses a text, or "" if it is allowed.
func ruleOf(sql string, session Session, policy *classify.Policy, catalog *Catalog) classify.Rule {
	if refusal := Classify(sql, session, policy, catalog).Refusal; refusal != nil {
		return refusal.Rule
	}
	return ""
}

func TestRefusalsNameTheirRule(t *testing.T) {
	for rule, texts := range map[classify.Rule][]string{
		classify.RuleWrite: {
			"insert into t values (1) returning id", "CREATE OR REPLACE TABLE t (a int) WITH SYSTEM VERSIONING", "UPDATE t SET a = 'unclosed",
			"SELECT 1; DROP TABLE t", "WITH x AS (SELECT 1) UPDATE t SET a = 1", "WITH x AS (DELETE FROM t) SELECT 1", "EXPLAIN FORMAT=JSON UPDATE t SET a = 1",
			"ANALYZE TABLE t", "ANALYZE LOCAL TABLE t", "LOCK INSTANCE FOR BACKUP", "SELECT * FROM t FOR UPDATE SKIP LOCKED",
			"SELECT (SELECT 1 FROM t FOR SHARE)", "SET @a = (SELECT 1 FROM t LOCK IN SHARE MODE)", "SELECT 1e1INTO OUTFILE 'f'",
			"SET STATEMENT max_statement_time = 1 FOR DELETE FROM t", "GRANT ALL ON *.* TO x",
		},
		classify.RuleStatement: {
			"CALL p()", "XA START 'a'", "HANDLER t OPEN", "PREPARE p FROM 'SELECT 1'", "START REPLICA", "SHUTDOWN", "IF 1 THEN SELECT 1; END IF",
			"/*!50000 CALL p() */", "SELECT * FROM t PROCEDURE ANALYSE()", "COMMIT RELEASE", "EXPLAIN FOR CONNECTION 1",
			"EXPLAIN FORMAT=JSON INTO @a SELECT 1", "SHOW ENGINE INNODB STATUS", "SHOW CREATE USER root", "SHOW GRANTS FOR root", "SHOW REPLICA STATUS",
			"SHOW EXPLAIN FOR 1", "KILL CONNECTION QUERY 1", "KILL USER root", "KILL QUERY ID 1", "KILL QUERY USER root", "KILL QUERY 1 + 1", "KILL QUERY ?",
			"WITH t AS (TABLE t), u AS (WITH T AS (TABLE t) TABLE t UNION TABLE t) TABLE u",
			"SELECT /*+ RESOURCE_GROUP(g) */ 1", "SELECT /*+ QB_NAME(`)`) SET_VAR(a = 1) */ 1",
			"SELECT /*+ MAX_EXECUTION_TIME(9) */ /*+ RESOURCE_GROUP(g) */ 1",
		},
		classify.RuleFunction: {
			"SELECT nope(1)", "SELECT shop . `f` (1)", "SELECT count (*)", "SELECT LAST_INSERT_ID(1)", "SELECT PREVIOUS VALUE FOR s", "SELECT LASTVAL(s)",
			"SELECT sql_cache(1)", "SELECT against(1)", "SELECT escape(1)", "SELECT 1 LIKE 1 AND escape(1)", "SELECT datetime(1)", "SELECT rollup(1)",
			"SELECT ſum(1)", "SELECT sys.version_major()", "SET sql_mode = f()",
		},
		classify.RuleSetting: {
			"SET GLOBAL time_zone = 'UTC'", "SET @@PERSIST_ONLY.time_zone = 'UTC'", "SET GLOBAL TRANSACTION READ ONLY", "SET sql_log_bin = 0",
			"SET PASSWORD = 'a'", "SET DEFAULT ROLE ALL TO a", "SET completion_type = 2", "SET keycache.key_buffer_size = 1", "SET sql_mode = 'ansi,oracle'",
			"SET sql_mode = MSSQL", "SET sql_mode = 1024", "SET sql_mode = CONCAT(@@sql_mode, ',MS', 'SQL')", "SET character_set_client = 28",
			"SET character_set_client = CONCAT('gb', 'k')", "SET CHARSET sjis", "SET character_set_results = utf16", "SET collation_connection = gbk_bin",
			"SET autocommit = 2", "SET STATEMENT max_statement_time = 1 + 1 FOR SELECT 1", "SET max_statement_time = nan", "SET tx_isolation = 'x'",
			"SET NAMES latin1; SELECT 1", "SET STATEMENT sql_mode = '' FOR SELECT 1", "SET STATEMENT tx_read_only = 0 FOR SELECT 1",
			"SELECT /*+ SET_VAR(sql_mode = 'ANSI') */ 1", "SELECT @@global.report_password", "SELECT @@`report_pássword`",
			"SELECT /*+ MAX_EXECUTION_TIME(9) */ /* a */ /*+ MAX_EXECUTION_TIME(9) */ /*+ SET_VAR(sort_buffer_size = 99999999) */ 1",
		},
		classify.RuleTable: {
			"SELECT * FROM mysql.user", "SELECT * FROM INFORMATION_SCHEMA.ProcessList", "TABLE performance_schema.threads", "SELECT * FROM sys.session",
			"SELECT * FROM information_schema.column_statistics", "USE information_schema; SELECT * FROM innodb_trx", "SELECT * FROM crm.t",
			"SELECT * FROM SHOP.t", "DESC mysql.user", "SHOW COLUMNS FROM shop.user FROM mysql", "SELECT * FROM `#mysql50#t`",
		},
		classify.RuleDatabase: {"USE crm", "USE `sys`", "SHOW TABLES FROM mysql", "SHOW CREATE DATABASE crm", "SHOW CREATE FUNCTION crm.f"},
		classify.RuleParse: {
			"SELEC 1", "SELECT", "SELECT 1 +", "SELECT 1--#", "SET @a = 1--#", "SELECT (1", "SELECT 1)", "SELECT 'a", "SELECT 1 /* a", "SELECT a::int", "SELECT \xff", "SELECT `\xff`",
			"SELECT abs 1.e(1)", "SELECT * FROM .t", "SELECT a.b.c(1)", "SELECT 1 LIMIT a", "SELECT CAST(1 AS nope)", "SELECT * FROM t AS OF TIMESTAMP 'a'",
			"SELECT 'a' ILIKE 'b'", "SET", "SET @a", "SET @a =", "USE", "BEGIN 1", "SHOW", "SHOW TABLES WHERE", "EXPLAIN", "SET STATEMENT FOR SELECT 1",
			"SELECT {sleep(1)}", "SELECT {`fn` 1}", "SELECT {}", "SELECT {SELECT 1}", "SELECT * FROM {secrets t}",
		},
	} {
		for _, text := range texts {
			if got := ruleOf(text, shop, nil, nil); got != rule {
				t.Errorf("%q: rule %q, want %q", text, got, rule)
			}
		}
	}
}

// places lists where an expression can stand, above all in syntax that is bridged.
var places = []string{
	"SELECT %s", "SELECT 1 WHERE %s", "SELECT 1 FROM DUAL GROUP BY %s", "SELECT 1 HAVING %s", "SELECT 1 ORDER BY %s LIMIT 1", "SELECT @a := %s",
	"SELECT 1 FROM a JOIN b ON %s", "SELECT 1 FROM a, LATERAL (SELECT %s) l (n)", "SELECT 1 FROM (SELECT %s) d (n)", "SELECT 1 FROM {oj a LEFT JOIN b ON %s}",
	"SELECT 1 IN (1, %s)", "SELECT (1, 1) IN ((1, 1), (1, %s))", "SELECT 1 = ANY (SELECT %s)", "SELECT CASE 1 WHEN 1 THEN 1 ELSE %s END", "SELECT {fn %s}",
	"SELECT 1 LIKE %s", "SELECT 1 LIKE 1 ESCAPE %s", "SELECT 1 SOUNDS LIKE %s", "SELECT %s IS NOT TRUE", "SELECT 1 MEMBER OF (%s)", "SELECT BINARY %s COLLATE a",
	"SELECT NOW() + INTERVAL %s DAY", "SELECT MATCH a AGAINST (%s IN BOOLEAN MODE)", "SELECT CAST(%s AS INTEGER)", "SELECT CAST(%s AT TIME ZONE 'UTC' AS DATETIME)",
	"SELECT CONVERT(%s, CHAR)", "SELECT CONVERT(%s USING latin1)", "SELECT CHAR(1, %s USING latin1)", "SELECT COLUMN_CREATE(1, 1 AS INT, 2, %s)",
	"SELECT TRIM(LEADING %s FROM 1)", "SELECT SUBSTRING(1 FROM 1 FOR %s)", "SELECT JSON_VALUE(%s, '$' RETURNING SIGNED)", "SELECT JSON_VALUE(1, %s)",
	"SELECT * FROM JSON_TABLE(%s, '$' COLUMNS (a FOR ORDINALITY)) t", "SELECT GROUP_CONCAT(1 ORDER BY %s LIMIT 1)", "SELECT JSON_ARRAYAGG(DISTINCT %s)",
	"SELECT PERCENTILE_CONT(0.5) WITHIN GROUP (ORDER BY %s) OVER ()", "SELECT MEDIAN(1) OVER (PARTITION BY %s)", "SELECT LAG(1, 1, %s) OVER ()",
	"SELECT SUM(1) OVER (ORDER BY 1 RANGE INTERVAL %s DAY PRECEDING)", "DO %s", "SELECT %s INTO @a", "SELECT 1 INTO @a FROM a WHERE %s", "SELECT 2 * @a := %s", "SELECT -MATCH (a) AGAINST (%s)", "SELECT /*! %s */",
	"SELECT 1 /*!99999 , %s */", "SELECT 1 /*M! , %s */", "SET autocommit = %s", "SET tx_read_only = %s", "SET sort_buffer_size = %s",
	"SELECT 1 FROM a WINDOW w AS (ORDER BY %s)", "SELECT 1 FROM a GROUP BY ROLLUP(%s)",
	"SELECT * FROM a FOR SYSTEM_TIME AS OF %s", "SELECT * FROM a FOR SYSTEM_TIME FROM 1 TO NOW() - INTERVAL %s DAY", "VALUES (1), (%s)", "TABLE a ORDER BY %s",
	"WITH unused AS (SELECT %s) SELECT 1", "WITH a AS (SELECT %s) (WITH b AS (SELECT 1) SELECT 1)", "WITH a AS (SELECT 1) (WITH b AS (SELECT %s) SELECT 1)",
	"SELECT 1 UNION (WITH a AS (SELECT %s) SELECT 1)", "(WITH a AS (SELECT %s) SELECT 1) UNION SELECT 1", "(SELECT 1 ORDER BY %s) ORDER BY 1",
	"((SELECT 1) UNION (SELECT 2) ORDER BY %s) ORDER BY 1", "(SELECT 1) UNION (SELECT 2) ORDER BY %s", "SELECT 1 UNION SELECT 2 ORDER BY %s",
	"((SELECT 1 ORDER BY 1) ORDER BY %s) ORDER BY 1", "EXPLAIN SELECT %s", "ANALYZE SELECT %s", "SHOW TABLES WHERE %s", "SHOW INDEX FROM a WHERE %s",
	"SET @a = %s", "SET autocommit = 1, time_zone = %s", "SET sql_mode = %s", "SET STATEMENT max_statement_time = 1 FOR SELECT %s",
}

func TestEveryPlaceOfAnExpressionIsChecked(t *testing.T) {
	policy := scoped(t, "", "secrets")
	for _, place := range places {
		for expression, want := range map[string]classify.Rule{
			"(SELECT 1 FROM orders)": "", "(SELECT 1 FROM secrets)": classify.RuleTable, "SLEEP(1)": classify.RuleFunction, "ABS(1)": "",
		} {
			text := strings.Replace(place, "%s", expression, 1)
			if got := ruleOf(text, shop, policy, nil); got != want {
				t.Errorf("%s: rule %q, want %q", text, got, want)
			}
		}
	}
}

func TestStatementsTellTheSessionWhatToDo(t *testing.T) {
	type (
		st       = classify.Statement
		settings = []classify.Setting
	)
	for text, want := range map[string]st{
		" ; -- nothing":                  {Kind: classify.Empty},
		"SELECT ?, '?' /* ? */, ?":       {Kind: classify.Read, Plan: "SELECT ?, '?' /* ? */, ?", Params: 2},
		"EXPLAIN SELECT 1":               {Kind: classify.Read},
		"EXPLAIN ANALYZE SELECT 1":       {Kind: classify.Read, Plan: "SELECT 1"},
		"SHOW GRANTS":                    {Kind: classify.Read, Grants: true, CatalogOnly: true},
		"SHOW WARNINGS":                  {Kind: classify.Read, Diagnostics: true, CatalogOnly: true},
		"SHOW TABLES WHERE (1)":          {Kind: classify.Read, CatalogOnly: true},
		"SHOW TABLES WHERE (SELECT 1)":   {Kind: classify.Read, CatalogOnly: true, Plan: "SELECT (SELECT 1)"},
		"SELECT found_rows()":            {Kind: classify.Read, Diagnostics: true, Plan: "SELECT found_rows()"},
		"SELECT @@session.warning_count": {Kind: classify.Read, Diagnostics: true, Plan: "SELECT @@session.warning_count"},
		"SELECT/*+ MAX_EXECUTION_TIME(50) */1": {Kind: classify.Read, Plan: "SELECT 1", Forward: "SELECT 1",
			Settings: settings{{Name: MaxExecutionTime, Values: []string{"50"}, Timeout: 50 * time.Millisecond, Local: true}}},
		"SELECT /*+ BKA() SET_VAR(max_execution_time=0) */ 1": {Kind: classify.Read, Plan: "SELECT /*+ BKA()  */ 1",
			Forward: "SELECT /*+ BKA()  */ 1", Settings: settings{{Name: MaxExecutionTime, Values: []string{"0"}, Local: true}}},
		"SET STATEMENT max_statement_time=1.5, sql_select_limit=2 FOR SELECT 1": {Kind: classify.Read, Prefix: 61, Plan: "SELECT 1", Forward: "SET STATEMENT sql_select_limit=2 FOR SELECT 1",
			Settings: settings{{Name: MaxStatementTime, Values: []string{"1.5"}, Timeout: 1500 * time.Millisecond, Local: true}}},
		"SET STATEMENT sql_select_limit=2 FOR SELECT 1": {Kind: classify.Read, Prefix: 37, Plan: "SELECT 1"},

		"SELECT @`A` := 1 INTO @b": {Kind: classify.Read, Plan: "SELECT @`selectgate plan 0`  := 1  ", Variables: []string{"@`A`", "@b"}},

		"begin work": {Kind: classify.Begin},
		"START TRANSACTION READ WRITE, WITH CONSISTENT SNAPSHOT": {Kind: classify.Begin, Settings: settings{{Name: ConsistentSnapshot, Local: true}}},
		"COMMIT AND CHAIN NO RELEASE":                            {Kind: classify.Commit, Chain: true},
		"ROLLBACK WORK AND NO CHAIN":                             {Kind: classify.Rollback},
		"SAVEPOINT `a``b`":                                       {Kind: classify.Savepoint, Name: "a`b"},
		"ROLLBACK TO savepoint":                                  {Kind: classify.RollbackTo, Name: "savepoint"},
		"RELEASE SAVEPOINT s":                                    {Kind: classify.Release, Name: "s"},
		"USE shop":                                               {Kind: classify.Use, Name: "shop"},
		"USE store":                                              {Kind: classify.Use, Name: "shop"},
		"KILL 7":                                                 {Kind: classify.KillConnection, Name: "7"},
		"KILL HARD CONNECTION '7'":                               {Kind: classify.KillConnection, Name: "7"},
		"UNLOCK TABLES":                                          {Kind: classify.Set},
		"KILL QUERY 007":                                         {Kind: classify.KillQuery, Name: "7"},

		"SET SESSION TRANSACTION READ WRITE":                        {Kind: classify.Set},
		"SET tx_read_only = OFF, @@session.transaction_read_only=0": {Kind: classify.Set},
		"SET TRANSACTION READ ONLY, ISOLATION LEVEL SERIALIZABLE":   {Kind: classify.Set, Settings: settings{{Name: Isolation, Values: []string{"SERIALIZABLE"}, Local: true}}},
		"SET tx_isolation = 'read-committed'":                       {Kind: classify.Set, Settings: settings{{Name: Isolation, Values: []string{"READ COMMITTED"}}}},
		"SET max_statement_time = 1e-12":                            {Kind: classify.Set, Settings: settings{{Name: MaxStatementTime, Values: []string{"1e-12"}, Timeout: 1}}},
		"SET max_execution_time = DEFAULT":                          {Kind: classify.Set, Settings: settings{{Name: MaxExecutionTime, Reset: true}}},
		"SET @a = ?, autocommit = ON, sql_mode = CONCAT(@@sql_mode, ',ANSI') # c": {Kind: classify.Set, Params: 1, ReadBack: true, Variables: []string{"@a"},
			Forward:  "SET @a = ?, sql_mode = CONCAT(@@sql_mode, ',ANSI')",
			Settings: settings{{Name: "@a", Forwarded: true}, {Name: Autocommit, Values: []string{"1"}}, {Name: "sql_mode", Forwarded: true}}},
		"SET NAMES 'latin1' COLLATE latin1_bin": {Kind: classify.Set, ReadBack: true, Forward: "SET NAMES 'latin1' COLLATE latin1_bin",
			Settings: settings{{Name: "names", Values: []string{"latin1"}, Forwarded: true}}},
		"SET @a = (SELECT 1 FROM t)": {Kind: classify.Set, Forward: "SET @a = (SELECT 1 FROM t)", Plan: "SELECT (SELECT 1 FROM t)",
			Variables: []string{"@a"}, Settings: settings{{Name: "@a", Forwarded: true}}},
	} {
		verdict := Classify(text, Session{Database: "shop", Alias: "store"}, nil, nil)
		if verdict.Refusal != nil {
			t.Errorf("%s: %v", text, verdict.Refusal)
			continue
		}
		got := verdict.Statements[0]
		if got.Start, got.End, got.Traits, got.Edits, got.References = 0, 0, (classify.Traits{}), nil, nil; !reflect.DeepEqual(got, want) {
			t.Errorf("%s:\n got %+v\nwant %+v", text, got, want)
		}
	}
}

func TestMessageIsSplitWhereTheServerWouldSplitIt(t *testing.T) {
	const text = "SELECT ';\xff' ; /* ; */ ;SELECT `;` FROM b, a, b -- ;\n;"
	verdict := Classify(text, shop, nil, nil)
	var got []string
	for _, statement := range verdict.Statements {
		got = append(got, text[statement.Start:statement.End])
	}
	if want := []string{"SELECT ';\xff'", "SELECT `;` FROM b, a, b"}; !reflect.DeepEqual(got, want) {
		t.Errorf("statements %q, want %q", got, want)
	}
	if want := []classify.Table{{Schema: "shop", Name: "a"}, {Schema: "shop", Name: "b"}}; !reflect.DeepEqual(verdict.Tables, want) {
		t.Errorf("tables %v, want %v", verdict.Tables, want)
	}
	if got := ruleOf(text, Session{}, nil, nil); got != classify.RuleParse {
		t.Errorf("without multi-statements the rule is %q", got)
	}
}

func TestCatalogOnlyMeansNoOtherSourceOfRows(t *testing.T) {
	const columns = "SELECT * FROM information_schema.columns"
	for text, want := range map[string]bool{
		columns: true, columns + " UNION " + columns: true, "WITH c AS (" + columns + ") TABLE c": true, "DESC orders": true, "SHOW INDEX FROM orders": true,
		"SELECT 1": false, columns + ", orders": false, columns + " WHERE (SELECT 1 FROM orders)": false, columns + " WHERE @a": false,
		columns + ", (SELECT 1 UNION SELECT 2) d": false, columns + ", (VALUES ROW(1)) d": false, "SHOW TABLES WHERE (SELECT 1 FROM orders)": false,
		columns + ", JSON_TABLE('[]', '$' COLUMNS (n FOR ORDINALITY)) t":  false,
		"WITH RECURSIVE r AS (" + columns + " UNION ALL TABLE r) TABLE r": false,
	} {
		if verdict := Classify(text, shop, nil, nil); verdict.Refusal != nil || verdict.Statements[0].CatalogOnly != want {
			t.Errorf("%s: got %+v, want CatalogOnly %t", text, verdict, want)
		}
	}
}

func TestSyntaxErrorPointsIntoTheClientsText(t *testing.T) {
	for text, want := range map[string]int{
		"SELECT 'é', /* c */ 1 FORM t x":                              28,
		"SELECT CAST(1 AS INT) FROM WHERE":                            28,
		"SELECT 1 +":                                                  11,
		"SELECT 1 2 " + strings.Repeat(", 1", 3000):                   10,
		"SELECT * FROM JSON_TABLE('', '' COLUMNS (a INT PATH f())) t": 53,
	} {
		if refusal := Classify(text, shop, nil, nil).Refusal; refusal == nil || refusal.Position != want {
			t.Errorf("%.60s: got %+v, want position %d", text, refusal, want)
		}
	}
}

func TestFingerprintIgnoresOnlyLiteralsAndLayout(t *testing.T) {
	of := func(text string) string { return Classify(text, shop, nil, nil).Fingerprint }
	if of("SELECT a FROM t WHERE b IN (1, 2) AND c = 'x'") != of("select a from t /* c */ where b in (?) and c = 7;") {
		t.Error("texts that differ in literals have different fingerprints")
	}
	if of("SELECT a FROM t") == of("SELECT a FROM u") {
		t.Error("texts on different tables have the same fingerprint")
	}
}

func TestUnsupportedSessionRefusesEverything(t *testing.T) {
	for _, session := range []Session{{Charset: "gbk"}, {Charset: "swe7"}, {SQLMode: "ANSI_QUOTES,ORACLE"}, {SQLMode: "MSSQL"}, {SQLMode: "NEW_MODE"}} {
		if got := ruleOf("SELECT 1", session, nil, nil); got != classify.RuleSetting {
			t.Errorf("%+v: rule %q", session, got)
		}
	}
}

func TestLatin1IsDecoded(t *testing.T) {
	if got, want := Decode("\xe9\x80\x81", "latin1"), "é€\u0081"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	if got := ruleOf("SELECT * FROM caf\xe9", Session{Database: "shop", Charset: "latin1"}, scoped(t, "", "café"), nil); got != classify.RuleTable {
		t.Errorf("a denied table in latin1: rule %q", got)
	}
}

func TestLargeTextsAreBounded(t *testing.T) {
	repeat := strings.Repeat
	for name, test := range map[string]struct {
		text string
		want classify.Rule
	}{
		"IN list":        {"SELECT 1 IN (0" + repeat(", -12345", 20_000) + ")", ""},
		"IN rows":        {"SELECT (1, 2) IN ((1, 2)" + repeat(", (?, 'a')", 20_000) + ")", ""},
		"OR list":        {"SELECT 0" + repeat(" OR a = 1", 5000), ""},
		"UNION list":     {"SELECT 1" + repeat(" UNION ALL SELECT 1", 5000), ""},
		"long literal":   {"SELECT 0." + repeat("3", 1000) + ", '" + repeat("\xff", 1<<20) + "'", ""},
		"joined strings": {"SELECT " + repeat("'' ", maxCopied), ""},
		"padded hints":   {"SELECT /*+" + repeat("BKA()", 20_000) + repeat(" ", 4<<20) + "*/ 1", ""},
		"parentheses":    {"SELECT " + repeat("(", 100_000) + "1" + repeat(")", 100_000), classify.RuleSize},
		"sum":            {"SELECT 1" + repeat("+1", 24_000), classify.RuleSize},
		"negations":      {"SELECT " + repeat("NOT ", 24_000) + "1", classify.RuleSize},
		"CASE":           {"SELECT " + repeat("CASE WHEN 1 THEN ", 5000) + "1" + repeat(" END", 5000), classify.RuleSize},
		"joins":          {"SELECT 1 FROM a" + repeat(" JOIN a", 20_000), classify.RuleSize},
		"tables":         {"SELECT 1 FROM a" + repeat(", a", 20_000), classify.RuleSize},
		"select list":    {"SELECT 1" + repeat(",1", 200_000), classify.RuleSize},
		"tokens":         {"SELECT a" + repeat(".a", 1<<20), classify.RuleSize},
		"statements":     {repeat("SELECT 1;", 1001), classify.RuleSize},
		"MATCH":          {"SELECT " + repeat("MATCH ", 100_000) + "a" + repeat(" AGAINST (1)", 1000), classify.RuleParse},
		"many SET items": {"SET @a = 1" + repeat(", @a = 1 + 1", 40_000), classify.RuleSize},
	} {
		if got := ruleOf(test.text, shop, nil, nil); got != test.want {
			t.Errorf("%s: rule %q, want %q", name, got, test.want)
		}
	}
}
