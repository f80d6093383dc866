package postgres

import (
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/testing/dbtest"
)

const allowed classify.Rule = ""

func offline(sql string) *classify.Verdict {
	return Classify(sql, Session{Encoding: "UTF8"}, &classify.Policy{}, nil)
}

func ruleOf(verdict *classify.Verdict) classify.Rule {
	if verdict.Refusal == nil {
		return allowed
	}
	return verdict.Refusal.Rule
}

var statementsByRule = map[classify.Rule]string{
	allowed: `
		SELECT DISTINCT a, b[1:2], (c).*, ROW(1), ARRAY[1], a IS TRUE, a IS NULL, nullif(a, 1), greatest(1), coalesce(1), b'1' COLLATE "C"
		SELECT grouping(a), current_date, CASE a WHEN 1 THEN 2 END, make_interval(days => 1) FROM t GROUP BY ROLLUP (a) WINDOW w AS ()
		SELECT trim('a'), position('a' IN 'b'), overlay('a' PLACING 'b' FROM 1), 'a' IS NORMALIZED, collation for ('a'), (1, 2) OVERLAPS (3, 4)
		SELECT 'a' LIKE 'b' ESCAPE 'c', substring('a' SIMILAR 'b' ESCAPE 'c'), treat(1 AS text), rank(1) WITHIN GROUP (ORDER BY 1), system_user
		WITH RECURSIVE w AS (SELECT 1 a UNION TABLE w) SEARCH DEPTH FIRST BY a SET o CYCLE a SET c USING p TABLE w
		SELECT * FROM t TABLESAMPLE BERNOULLI (1) JOIN u USING (a) AS j, ROWS FROM (json_to_record('{}') AS (a text COLLATE "C")), unnest(a, b)
		SELECT xmlelement(NAME a), xmlserialize(CONTENT x AS text), xmlexists('a' PASSING x) FROM XMLTABLE('a' PASSING x COLUMNS a int)
		SELECT json_objectagg(a: b), json_arrayagg(a ORDER BY a), json_array(SELECT 1), json('1'), json_scalar(1), json_serialize('1' RETURNING text)
		SELECT json_query(a, '$' PASSING 1 AS x DEFAULT '1' ON EMPTY) FROM JSON_TABLE(a, '$' COLUMNS (a int PATH '$', NESTED '$' COLUMNS (b int)))
		SELECT update, set, (a) = 1 FROM t
		SELECT a NOT /* c */ IN (1) FROM unnest(a) WITH /* c */ ORDINALITY ORDER BY 1 NULLS /* c */ FIRST
		SET search_path = s; PREPARE p AS TABLE t; EXECUTE p; COMMIT; EXECUTE p
		EXPLAIN (GENERIC_PLAN) SELECT $1
		SET SESSION AUTHORIZATION DEFAULT; RESET ROLE; DISCARD TEMP; SET standard_conforming_strings = on
		SET client_encoding = UTF8; SELECT 'é'
		SET work_mem = '64MB'; SET work_mem = 65536; SET temp_buffers = 8192; SET hash_mem_multiplier = 2; RESET work_mem
		SET CONSTRAINTS ALL DEFERRED; SET XML OPTION DOCUMENT; SET enable_partitionwise_join = on
		SELECT set_config('bytea_output', 'hex', false) FROM pg_settings WHERE name = 'bytea_output'
		SELECT 'é'; SET client_encoding = LATIN1; SELECT 'e'`,
	classify.RuleWrite: `
		insert into t values (1)
		UPDATE t SET (a, b) = (1, 2)
		PREPARE p AS UPDATE t SET a = 1
		WITH w AS (MERGE INTO t USING u ON true WHEN MATCHED THEN DELETE RETURNING *) SELECT 1
		SELECT (WITH w AS (DELETE FROM t) SELECT 1)
		COPY (INSERT INTO t VALUES (1) RETURNING *) TO STDOUT
		COPY t FROM STDIN
		COPY t TO ''
		SELECT 1 UNION (SELECT 1 FROM t FOR UPDATE)
		SELECT json_array(SELECT a FROM t FOR SHARE)
		DECLARE c CURSOR FOR SELECT * INTO u FROM t
		EXPLAIN REFRESH MATERIALIZED VIEW v
		EXPLAIN CREATE TABLE t AS EXECUTE p
		ALTER ROLE r SET work_mem = 1
		SECURITY LABEL ON TABLE t IS 'x'
		VACUUM
		SELECT 1; LOCK t`,
	classify.RuleStatement: `
		DO ''
		CALL p()
		LISTEN c
		COMMIT PREPARED 'x'
		EXPLAIN (DEBUG) SELECT 1
		SELECT DEFAULT
		SET search_path = pg_toast; EXECUTE p
		PREPARE p AS TABLE t; RESET ALL; EXPLAIN EXECUTE p
		SELECT merge_action()`,
	classify.RuleFunction: `
		SELECT pg_sleep(1)
		SELECT "pg_catalog"."pg_sleep"(seconds => 1)
		SELECT treat(1 AS pg_sleep)
		SELECT pg_current_xact_id()
		SELECT database_to_xml(true, true, '')
		SELECT a[pg_sleep(1)], 1
		SELECT 1 FROM t TABLESAMPLE SYSTEM (1) REPEATABLE (setseed(1))
		SELECT json_value(a, '$' DEFAULT pg_sleep(1) ON ERROR)
		SELECT json_objectagg(a: b) FILTER (WHERE pg_sleep(1))
		SELECT sum(a) OVER w FROM t WINDOW w AS (ROWS pg_sleep(1) PRECEDING)
		SELECT (a[1]).pg_sleep FROM t
		SELECT ($1).abs.pg_sleep
		SELECT (g).pg_sleep FROM generate_series(1, 2) g
		EXECUTE p(pg_sleep(1))
		EXPLAIN EXECUTE p(pg_sleep(1))
		PREPARE p(numeric(pg_sleep(1))) AS SELECT 1`,
	classify.RuleSetting: `
		SET work_mem = '1GB'
		SET ROLE r
		SET "ROLE" = r
		SET app.tenant = 2
		RESET log_statement
		SET work_mem = 65537
		SET work_mem = '0.1GB'
		SET work_mem = '1e9'
		SET work_mem = '0x7fffffff'
		SET work_mem = '1 gb'
		SET temp_buffers = 8193
		SET hash_mem_multiplier = 2.5
		SET hash_mem_multiplier = '010'
		SET row_security = off
		SET "enable_x.y" = on
		SET max_parallel_workers = 1000
		SELECT set_config('jit', 'on', false) FROM pg_settings
		SELECT set_config('jit', 'on', false) FROM pg_settings WHERE name > 'jit'
		SELECT set_config('jit', 'on', false) FROM pg_settings s(a, name) WHERE name = 'on'
		SELECT set_config('jit', 'on', false) FROM pg_settings, t WHERE name = 'jit'
		SELECT set_config('jit', 'on', false) FROM hr.pg_settings WHERE name = 'jit'
		SELECT set_config('jit', 'on', false) FROM pg_settings WHERE name = 'jit' LIMIT 0
		SELECT set_config(name, 'on', false) FROM pg_settings WHERE name = 'jit'
		SET jit FROM CURRENT
		SET TRANSACTION SNAPSHOT 'x'
		SET NAMES 'Shift_JIS'
		SET client_encoding = GB18030
		SET backslash_quote = on
		SET standard_conforming_strings = 0
		SET statement_timeout = -1
		SET statement_timeout = '25d'
		SET statement_timeout = '1 week'
		SET statement_timeout = '1_000'
		SET application_name = a, b
		SET application_name = $1
		SET transaction_isolation = 'x''; DROP TABLE t'
		SET client_encoding = LATIN1; SELECT 'é'
		RESET ALL; SELECT 'é'
		SELECT set_config('transaction_read_only', NULL, true)
		SELECT set_config('default_transaction_read_only', 'off', false)
		SELECT set_config('standard_conforming_strings', $1, false)
		SELECT set_config($1, 'on', false)
		SELECT set_config('jit'::varchar(1), 'on', false)
		SELECT set_config('jit', 'on', $1)
		SELECT set_config('DateStyle', 'SQL', false), set_config('datestyle', 'DMY', true)
		SELECT set_config('jit', 'o' || 'n', false)
		SELECT set_config('search_path', '"a', false)
		SELECT set_config('jit', 'on', false) WHERE false
		SELECT set_config('jit', 'on', false), (SELECT 1 FROM t)
		SELECT set_config('jit', 'on', false), current_setting((1).pg_sleep)
		SELECT set_config('jit', 'on', false) UNION SELECT ''
		SELECT set_config('jit', set_config('role', 'r', false), false)
		SELECT current_setting(set_config('jit', 'on', false))
		SELECT * FROM set_config('jit', 'on', false)
		PREPARE p AS SELECT set_config('jit', 'on', false)
		EXPLAIN ANALYZE SELECT set_config('jit', 'on', false)
		DECLARE c CURSOR FOR SELECT set_config('jit', 'on', false)
		COPY (SELECT set_config('jit', 'on', false)) TO STDOUT`,
	classify.RuleTable: "TABLE pg_authid\nROLLBACK; TABLE pg_stats\nTABLE pg_toast.pg_toast_1\nTABLE pg_stat_statements",
	classify.RuleParse: "SELEC 1\nSELECT 'a\nSELECT 1\x00; DROP TABLE t\nSELECT '\xff'\nSELECT 1 /* open",
}

func TestRules(t *testing.T) {
	for want, statements := range statementsByRule {
		for sql := range strings.Lines(strings.TrimSpace(statements)) {
			if verdict := offline(sql); ruleOf(verdict) != want {
				t.Errorf("%s: got %v, want rule %q", strings.TrimSpace(sql), verdict.Refusal, want)
			}
		}
	}
}

func TestAStringGoesOnPastALineComment(t *testing.T) {
	for sql, want := range map[string]classify.Rule{
		"SELECT 'a' -- é\n 'b'":                            allowed,
		"SELECT E'a' -- c\n '\\', pg_sleep(1) --'":         allowed,
		"SELECT E'a' -- c\n '\\' --', pg_sleep(1)":         classify.RuleFunction,
		"SELECT E'a' /* c */\n '\\' --', 'is another one'": classify.RuleParse,
	} {
		if verdict := offline(sql); ruleOf(verdict) != want {
			t.Errorf("%q: got %v, want rule %q", sql, verdict.Refusal, want)
		}
	}
}

func TestCorpusOffline(t *testing.T) {
	for _, row := range dbtest.Unsafe(t, classify.Postgres) {
		if row.Expect == "refuse" && offline(row.SQL).Refusal == nil {
			t.Errorf("allowed: %s", row.SQL)
		}
	}
	mustAllow := func(rows []dbtest.Row) {
		for _, row := range rows {
			if refusal := offline(row.SQL).Refusal; refusal != nil {
				t.Errorf("%s: %v", row.SQL, refusal)
			}
		}
	}
	mustAllow(dbtest.Reads(t, classify.Postgres))
	t.Run("clients", func(t *testing.T) { mustAllow(dbtest.Clients(t, classify.Postgres)) })
	t.Run("text2sql", func(t *testing.T) { mustAllow(dbtest.Text2SQL(t, classify.Postgres)) })
}

func TestStatementsSayWhatTheyDo(t *testing.T) {
	type (
		statement = classify.Statement
		changes   = []classify.Setting
	)
	for sql, want := range map[string]statement{
		"-- ping":                                 {Kind: classify.Empty},
		"SELECT $2":                               {Kind: classify.Read, Plan: "SELECT $2", Params: 2},
		"SHOW ALL":                                {Kind: classify.Read, CatalogOnly: true},
		"UNLISTEN *":                              {Kind: classify.Read},
		"EXPLAIN TABLE t":                         {Kind: classify.Read},
		"EXPLAIN (ANALYZE off) TABLE t":           {Kind: classify.Read},
		"EXPLAIN ANALYZE EXECUTE p(1)":            {Kind: classify.Execute, Name: "p", Plan: "EXECUTE p(1)"},
		"COPY s.to TO STDOUT":                     {Kind: classify.Read, Plan: "SELECT * FROM ONLY s.to"},
		"COPY (VALUES (')')) TO STDOUT":           {Kind: classify.Read, Plan: "VALUES (')')"},
		"BEGIN READ WRITE":                        {Kind: classify.Begin, Tag: "BEGIN"},
		"START TRANSACTION NOT DEFERRABLE":        {Kind: classify.Begin, Tag: "START TRANSACTION", Settings: changes{{Name: "transaction_deferrable", Values: []string{"off"}, Local: true}}},
		"END AND CHAIN":                           {Kind: classify.Commit, Tag: "COMMIT", Chain: true},
		"ABORT":                                   {Kind: classify.Rollback, Tag: "ROLLBACK"},
		`ROLLBACK TO "S"`:                         {Kind: classify.RollbackTo, Tag: "ROLLBACK", Name: "S"},
		"SET transaction_read_only = off":         {Kind: classify.Set, Tag: "SET"},
		"RESET transaction_read_only":             {Kind: classify.Set, Tag: "RESET"},
		"RESET ALL":                               {Kind: classify.Set, Tag: "RESET", Settings: changes{{Reset: true}}},
		"SET LOCAL TIME ZONE LOCAL":               {Kind: classify.Set, Tag: "SET", Settings: changes{{Name: "timezone", Reset: true, Local: true}}},
		"SET statement_timeout = '3min'":          {Kind: classify.Set, Tag: "SET", Settings: changes{{Name: "statement_timeout", Values: []string{"3min"}, Timeout: 3 * time.Minute}}},
		"SELECT set_config('jit', $1::text, 't')": {Kind: classify.SetConfig, Params: 1, Settings: changes{{Name: "jit", Param: 1, Local: true}}},
		"SELECT set_config('jit', NULL, false)":   {Kind: classify.SetConfig, Settings: changes{{Name: "jit", Reset: true}}},
		"DISCARD TEMPORARY":                       {Kind: classify.Discard, Name: "temp", Tag: "DISCARD TEMP"},
		"DECLARE c BINARY CURSOR FOR SELECT":      {Kind: classify.Declare, Name: "c", Tag: "DECLARE CURSOR", Binary: true, Plan: "DECLARE c BINARY CURSOR FOR SELECT"},
		"MOVE 1 IN c":                             {Kind: classify.Fetch, Name: "c", Tag: "MOVE"},
		"CLOSE ALL":                               {Kind: classify.CloseCursor, Tag: "CLOSE CURSOR ALL"},
		"PREPARE p AS SELECT $1 FROM pg_am":       {Kind: classify.Prepare, Name: "p", Tag: "PREPARE", CatalogOnly: true},
		"DEALLOCATE PREPARE ALL":                  {Kind: classify.Deallocate, Tag: "DEALLOCATE ALL"},
	} {
		want.End = len(sql)
		verdict := offline(sql)
		for i := range verdict.Statements {
			verdict.Statements[i].References = nil // which have a test of their own
		}
		if !reflect.DeepEqual(verdict.Statements, []statement{want}) {
			t.Errorf("%s: %v\n got %+v\nwant %+v", sql, verdict.Refusal, verdict.Statements, want)
		}
	}
}

func TestPolicyAddsSettingsAndBoundsMemory(t *testing.T) {
	policy := &classify.Policy{AllowSettings: []string{"app.locale", "role", "work_mem", "standard_conforming_strings"}, MaxSessionMemory: 1 << 30}
	for sql, want := range map[string]classify.Rule{
		"SET App.Locale = 'de'; RESET app.locale; SELECT set_config('app.locale', $1, true)": allowed,
		"SET work_mem = '1GB'":                  allowed,
		"SET work_mem = '1025MB'":               classify.RuleSetting,
		"SET app.tenant = 1":                    classify.RuleSetting,
		"SET app.locale = a, b":                 classify.RuleSetting,
		"SET role = r":                          classify.RuleSetting,
		"SET standard_conforming_strings = off": classify.RuleSetting,
	} {
		if verdict := Classify(sql, Session{}, policy, nil); ruleOf(verdict) != want {
			t.Errorf("%s: %v", sql, verdict.Refusal)
		}
	}
}

func TestCatalogOnly(t *testing.T) {
	for sql, want := range map[string]bool{
		"SELECT format_type(atttypid, NULL) FROM pg_attribute JOIN information_schema.tables ON true": true,
		"WITH w AS (TABLE pg_index) SELECT unnest(w.indkey::int2[]) FROM w":                           true,
		"SELECT conkey[n] FROM pg_constraint, pg_catalog.generate_series(1, 32) pos(n)":               true,
		"SELECT * FROM pg_type, generate_series(1, array_upper(current_schemas(false), 1))":           true,
		"SELECT * FROM pg_am, generate_series(1, array_upper(array_fill(1, ARRAY[1000000]), 1))":      false,
		"SELECT * FROM pg_am, generate_series(-1000000, 1)":                                           false,
		"SELECT * FROM pg_am, generate_series(0, 1, 0.000001)":                                        false,
		"COPY pg_class TO STDOUT": true,
		"SELECT 1":                false,
		"WITH pg_class AS (SELECT 1) TABLE pg_class":                                 false,
		"SELECT (SELECT a FROM t) FROM pg_class":                                     false,
		"SELECT generate_series(1, 1000000) FROM pg_am":                              false,
		"SELECT unnest(array_fill(1, ARRAY[1000000])) FROM pg_am":                    false,
		"SELECT (array_fill(1, ARRAY[1000000])).unnest FROM pg_am":                   false,
		"WITH RECURSIVE w AS (SELECT 1 FROM pg_am UNION ALL TABLE w) TABLE w":        false,
		"SELECT * FROM pg_am, (VALUES (1), (2)) v":                                   false,
		"SELECT * FROM pg_am, JSON_TABLE('[1]', '$[*]' COLUMNS (a int PATH '$')) j":  false,
		"SELECT * FROM pg_am, XMLTABLE('a' PASSING '<a/>' COLUMNS a int PATH '.') x": false,
	} {
		if verdict := offline(sql); verdict.Refusal != nil || verdict.Statements[0].CatalogOnly != want {
			t.Errorf("%s: %v %+v, want %t", sql, verdict.Refusal, verdict.Statements, want)
		}
	}
}

func TestOffsetsAndPositionsAreInTheClientsText(t *testing.T) {
	for encoding, e := range map[string]string{"UTF8": "é", "LATIN1": "\xe9", "WIN1252": "\x80", "SQL_ASCII": "\xe9"} {
		want := []string{"SELECT '" + e + e + ";'", "/* " + e + " */ TABLE t" + e, "SELECT 3"}
		sql := ";" + strings.Join(want, ";\n")
		var got []string
		for _, statement := range Classify(sql, Session{Encoding: encoding}, nil, nil).Statements {
			got = append(got, sql[statement.Start:statement.End])
		}
		if !slices.Equal(got, want) {
			t.Errorf("%s: got %q, want %q", encoding, got, want)
		}
		for _, fault := range []string{"pg_sleep(1)", "FROM"} {
			if refusal := Classify("SELECT '"+e+"', /*"+e+"*/"+fault, Session{Encoding: encoding}, nil, nil).Refusal; refusal.Position != 18 {
				t.Errorf("%s: %v is at %d, want 18", encoding, refusal, refusal.Position)
			}
		}
	}
	if rule := ruleOf(Classify("SELECT E'\x95\\', 1 --'", Session{Encoding: "SJIS"}, nil, nil)); rule != classify.RuleParse {
		t.Errorf("SJIS text got rule %q", rule)
	}
	if got := Decode("\x80\xe9", "WIN1252"); got != "€é" {
		t.Errorf("Decode gave %q", got)
	}
}

func TestReferencesSayWhereEachTableIsNamed(t *testing.T) {
	for encoding, e := range map[string]string{"UTF8": "é", "LATIN1": "\xe9"} {
		names := []string{"pg_am", `hr /* . */ . "P` + e + `"`, `U&"d!0061t" UESCAPE '!'`, "s.to"}
		sql := "SELECT '" + e + "'; WITH w AS (TABLE " + names[0] + ") SELECT (SELECT 1 FROM ONLY " + names[1] + " p) FROM w, " + names[2] + " uescape, " + names[3] + " *"
		tables := []classify.Table{{Schema: "pg_catalog", Name: "pg_am"}, {Schema: "hr", Name: "Pé"}, {Name: "dat"}, {Schema: "s", Name: "to"}}
		var want []classify.Reference
		for i, name := range names {
			want = append(want, classify.Reference{Table: tables[i], Start: strings.Index(sql, name), End: strings.Index(sql, name) + len(name)})
		}
		verdict := Classify(sql, Session{Encoding: encoding}, nil, nil)
		if verdict.Refusal != nil || verdict.Statements[0].References != nil || !slices.Equal(verdict.Statements[1].References, want) {
			t.Errorf("%s: got %+v, want %v", encoding, verdict, want)
		}
	}
}

func TestRefusedWritesKeepTheirTables(t *testing.T) {
	want := []classify.Table{{Name: "orders"}, {Schema: "hr", Name: "pay"}}
	if got := offline("WITH w AS (TABLE hr.pay) DELETE FROM orders USING w, hr.pay").Tables; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func FuzzClassify(f *testing.F) {
	for _, statements := range statementsByRule {
		for sql := range strings.Lines(statements) {
			f.Add(sql, false)
		}
	}
	pattern, err := classify.ParsePattern("secrets")
	if err != nil {
		f.Fatal(err)
	}
	policy := &classify.Policy{DenyTables: []classify.Pattern{pattern}}
	old := *builtInCatalog()
	old.Version = 13
	f.Fuzz(func(t *testing.T, sql string, legacy bool) {
		session, catalog := Session{Encoding: "UTF8", SearchPath: "public"}, builtInCatalog()
		if legacy {
			session.Encoding, catalog = "LATIN1", &old
		}
		verdict := Classify(sql, session, policy, catalog)
		if (verdict.Refusal == nil) == (len(verdict.Statements) == 0) {
			t.Fatalf("got %+v", verdict)
		}
		// Statements are sent one by one, so each must be the same alone, and its plan a read.
		for _, statement := range verdict.Statements {
			alone := Classify(sql[statement.Start:statement.End], session, nil, catalog)
			if len(verdict.Statements) == 1 && alone.Refusal != nil || alone.Refusal == nil && (len(alone.Statements) != 1 || alone.Statements[0].Kind != statement.Kind) {
				t.Fatalf("%+v alone is %+v: %v", statement, alone.Statements, alone.Refusal)
			}
			if plan := Classify("EXPLAIN "+statement.Plan, session, nil, catalog); statement.Plan != "" && alone.Refusal == nil && len(plan.Statements) != 1 {
				t.Fatalf("plan %q: %v", statement.Plan, plan.Refusal)
			}
		}
	})
}
