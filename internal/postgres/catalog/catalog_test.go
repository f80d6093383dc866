package catalog

import (
	"context"
	"fmt"
	"reflect"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"pgregory.net/rapid"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/classify/postgres"
	"github.com/selectgate/selectgate/internal/testing/dbtest"
	"github.com/selectgate/selectgate/internal/testing/testdb"
	"github.com/selectgate/selectgate/internal/upstream/facts"
)

// age makes every fact older, as if time had passed.
func age(c *judged, by time.Duration) {
	s := c.current.Load()
	s.checked.Set(s.checked.Get() - by)
	for _, f := range s.known {
		f.Read.Set(f.Read.Get() - by)
	}
}

func TestNewNamesAreNoticedAtOnce(t *testing.T) {
	server := dbtest.Newest(t, classify.Postgres)
	c := database(t, server, "new_names", "CREATE TABLE secrets(id int)")
	expect(t, c, "deny:secrets", allowed, "TABLE later")
	expect(t, c, "", classify.RuleFunction, "SELECT similarity('a', 'b')")
	dbtest.Exec(t, server, "new_names", "CREATE VIEW later AS TABLE secrets")
	expect(t, c, "deny:secrets", classify.RuleTable, "TABLE later")
	dbtest.Exec(t, server, "new_names", "CREATE EXTENSION pg_trgm")
	expect(t, c, "", allowed, "SELECT similarity('a', 'b')")
}

func TestRedefinitionsAreNoticedWithinFiveSeconds(t *testing.T) {
	server := dbtest.Newest(t, classify.Postgres)
	c := database(t, server, "changes", `CREATE EXTENSION pg_trgm;
		CREATE TABLE secrets(id int) PARTITION BY LIST (id); CREATE TABLE a(id int); CREATE TABLE b(id int); CREATE VIEW v AS TABLE a;
		CREATE SCHEMA postgres`)
	policy := policyOf(t, "deny:secrets")
	for _, test := range []struct{ sql, change string }{
		{"TABLE v", "CREATE OR REPLACE VIEW public.v AS TABLE secrets"},
		{"TABLE a", "CREATE VIEW postgres.a AS TABLE secrets"},
		{"TABLE b", "ALTER TABLE secrets ATTACH PARTITION b DEFAULT"},
		{"SELECT similarity('a', 'b')", "ALTER FUNCTION similarity VOLATILE"},
		{"SELECT show_trgm('a')", "ALTER EXTENSION pg_trgm DROP FUNCTION show_trgm"},
		{"SELECT s.f FROM (SELECT 1) s", "CREATE FUNCTION f(anyelement) RETURNS int LANGUAGE sql AS 'SELECT 1'"},
	} {
		if refusal := verdictOn(t, c, test.sql, usual, policy).Refusal; refusal != nil {
			t.Fatalf("%s: %v", test.sql, refusal)
		}
		dbtest.Exec(t, server, "changes", test.change)
		age(c, 5*time.Second)
		if verdictOn(t, c, test.sql, usual, policy).Refusal == nil {
			t.Errorf("%s is still allowed after %s", test.sql, test.change)
		}
	}
}

func TestTemporaryObjectsAndNewTablesCauseNoReload(t *testing.T) {
	server := dbtest.Newest(t, classify.Postgres)
	c := database(t, server, "churn", "CREATE TABLE orders(id int)")
	expect(t, c, "", allowed, "TABLE orders")
	before := c.current.Load().routines
	direct(t, server, "churn", "CREATE TABLE more(); CREATE TEMP TABLE t(); CREATE FUNCTION pg_temp.f() RETURNS int LANGUAGE sql AS 'SELECT 1'")
	age(c, facts.MaxAge)
	expect(t, c, "", allowed, "TABLE orders")
	if c.current.Load().routines != before {
		t.Error("the functions were loaded again")
	}
}

// direct runs sql on a connection that stays open until the test ends.
func direct(t *testing.T, server *testdb.Server, name, sql string) {
	t.Helper()
	conn, err := pgconn.Connect(t.Context(), server.DSN(name))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close(context.Background()) })
	if err := conn.Exec(t.Context(), sql).Close(); err != nil {
		t.Fatal(err)
	}
}

func TestLookUpsPassLocksAndIgnoreTheLoginsSearchPath(t *testing.T) {
	dbtest.Each(t, classify.Postgres, func(t *testing.T, server *testdb.Server) {
		c := database(t, server, "hostile", `
			CREATE TABLE secrets(id int) PARTITION BY LIST (id); CREATE TABLE part PARTITION OF secrets DEFAULT; CREATE VIEW v AS TABLE secrets;
			CREATE TABLE public.pg_rewrite(ev_class oid, ev_type "char", ev_action text);
			CREATE FUNCTION public.regexp_matches(text, text, text) RETURNS SETOF text[] LANGUAGE sql AS 'SELECT NULL::text[] LIMIT 0';
			CREATE FUNCTION public.set_config(text, text, bool) RETURNS text LANGUAGE sql AS 'SELECT 1';
			ALTER DATABASE hostile SET search_path = public, pg_catalog;
			ALTER DATABASE hostile SET standard_conforming_strings = off;
			ALTER DATABASE hostile SET client_encoding = SJIS`)
		direct(t, server, "hostile", "BEGIN; LOCK secrets, part, v")
		expect(t, c, "deny:secrets", classify.RuleTable, "TABLE v\nTABLE part")
	})
}

func TestOutageFailsClosedAndEndsByItself(t *testing.T) {
	server := dbtest.Start(t, dbtest.Newest(t, classify.Postgres).Engine, testdb.Options{})
	c := open(t, server.DSN("postgres"))
	verdictOn(t, c, "TABLE pg_class", usual, defaultPolicy)
	server.Stop()
	age(c, 5*time.Second)
	if verdict, err := c.Classify(t.Context(), "TABLE pg_class", usual, defaultPolicy); err == nil {
		t.Errorf("got %+v from an old snapshot", verdict)
	}
	for range 2 { // the second time, the catalog has not seen its connection die
		if err := server.Restart(t.Context()); err != nil {
			t.Fatal(err)
		}
		age(c, 5*time.Second)
		expect(t, c, "", allowed, "TABLE pg_class")
	}
	c.Close()
	if _, err := c.Classify(t.Context(), "TABLE pg_class", usual, defaultPolicy); err == nil {
		t.Error("a closed catalog gave a verdict")
	}
}

func TestCachedVerdictsEqualUncachedOnes(t *testing.T) {
	server := dbtest.Newest(t, classify.Postgres)
	c := database(t, server, "cached", scopeSchema)
	policies := []*classify.Policy{defaultPolicy, policyOf(t, "deny:public.secrets"), policyOf(t, "allow:open.* function:tokens")}
	texts := []string{
		"TABLE secrets", "RESET ALL; TABLE secrets", "TABLE second_view", "TABLE missing", "SELECT tokens()", "BEGIN READ ONLY",
		"BEGIN ISOLATION LEVEL SERIALIZABLE", "SET lock_timeout = 1", "SET lock_timeout = 2", "TABLE geheimnisse_ä", "COMMIT; TABLE secrets",
		"TABLE secrets LIMIT 1", "TABLE secrets LIMIT 2", "SELECT FROM pg_class, generate_series(1, 32)", "SELECT FROM pg_class, generate_series(1, 33)",
	}
	paths := rapid.SampledFrom([]string{`"$user", public`, "open", ""})
	rapid.Check(t, func(rt *rapid.T) {
		for range 10 {
			sql, policy := rapid.SampledFrom(texts).Draw(rt, "sql"), rapid.SampledFrom(policies).Draw(rt, "policy")
			session := postgres.Session{
				Encoding:   rapid.SampledFrom([]string{"UTF8", "LATIN1"}).Draw(rt, "encoding"),
				SearchPath: paths.Draw(rt, "path"), LoginSearchPath: paths.Draw(rt, "login path"),
				User: rapid.SampledFrom([]string{"postgres", "open"}).Draw(rt, "user"),
			}
			got := verdictOn(t, c, sql, session, policy)
			if want := postgres.Classify(sql, session, policy, c.current.Load().facts); !reflect.DeepEqual(got, want) {
				rt.Fatalf("got %+v, want %+v", got, want)
			}
		}
	})
}

func TestConcurrentSessionsShareOneConnection(t *testing.T) {
	server := dbtest.Newest(t, classify.Postgres)
	dbtest.Shop(t, server)
	connections := 0
	c := newJudged(func(ctx context.Context) (*pgconn.PgConn, error) {
		connections++
		return pgconn.Connect(ctx, server.DSN("shop"))
	})
	defer c.Close()
	policy := policyOf(t, "deny:secrets")
	var sessions sync.WaitGroup
	for session := range 16 {
		sessions.Go(func() {
			for i := range 10 {
				padding := strings.Repeat(" ", session*20<<10)
				for sql, want := range map[string]classify.Rule{"TABLE orders": allowed, "TABLE secrets_view": "table", fmt.Sprint("TABLE t", i): allowed} {
					if verdict, err := c.Classify(t.Context(), sql+padding, usual, policy); err != nil || ruleOf(verdict) != want {
						t.Errorf("%s: %+v, %v", sql, verdict, err)
					}
				}
			}
		})
	}
	if sessions.Wait(); connections != 1 {
		t.Errorf("connected %d times", connections)
	}
}

func TestPlansAndSettingsMeanTheSameToTheServer(t *testing.T) {
	dbtest.Each(t, classify.Postgres, func(t *testing.T, server *testdb.Server) {
		dbtest.Shop(t, server)
		c := open(t, server.DSN("shop"))
		conn, err := pgconn.Connect(t.Context(), server.DSN("shop"))
		if err != nil {
			t.Fatal(err)
		}
		defer func() { _ = conn.Close(context.Background()) }()
		last := func(sql string) string {
			results, err := conn.Exec(t.Context(), sql).ReadAll()
			if err != nil {
				t.Fatalf("%s: %v", sql, err)
			}
			return string(results[len(results)-1].Rows[0][0])
		}
		for _, sql := range []string{
			"COPY BINARY public . orders (id) TO STDOUT", "COPY (TABLE orders -- )\n) TO STDOUT", `COPY U&"orders" UESCAPE '!' TO STDOUT`,
			"EXPLAIN ANALYSE VERBOSE (TABLE orders)", "EXPLAIN (FORMAT 'json', ANALYZE 1) TABLE orders", "DECLARE c CURSOR FOR TABLE orders",
		} {
			if plan := last("EXPLAIN " + verdictOn(t, c, sql, usual, defaultPolicy).Statements[0].Plan); !strings.Contains(plan, "Scan on orders") {
				t.Errorf("%s: the plan is %s", sql, plan)
			}
		}
		for sql := range strings.Lines(strings.TrimSpace(settingStatements)) {
			verdict := verdictOn(t, c, sql, usual, defaultPolicy)
			if verdict.Refusal != nil {
				t.Errorf("%s: %v", sql, verdict.Refusal)
				continue
			}
			setting := verdict.Statements[0].Settings[0]
			show := "; SELECT setting FROM pg_settings WHERE lower(name) = '" + setting.Name + "'"
			want := last("RESET ALL; " + sql + show)
			got := last("RESET ALL; SET " + setting.Name + " = $v$" + strings.Join(setting.Values, "$v$, $v$") + "$v$" + show)
			if strings.HasSuffix(setting.Name, "_timeout") {
				got = fmt.Sprint(setting.Timeout.Milliseconds())
			}
			if setting.Name == "client_encoding" {
				got = setting.Values[0]
			}
			if got != want {
				t.Errorf("%s gives %s, but %+v gives %s", sql, want, setting, got)
			}
		}
	})
}

const settingStatements = `
SET TIME ZONE 'Europe/Berlin'
SET TIME ZONE -7
SET TIME ZONE 5.5
SET TIME ZONE INTERVAL '-08:30' HOUR TO MINUTE
SET TIME ZONE INTERVAL '90' HOUR TO MINUTE
SET TIME ZONE INTERVAL '2' HOUR
SET TIME ZONE INTERVAL '3 hours'
SET "DateStyle" = German, YMD
SET extra_float_digits = -2
SET extra_float_digits = 0
SET jit = false
SET application_name = ''
SET NAMES 'iso-8859-15'
SET client_encoding = 'windows_1252'
SET client_encoding = '''utf-8'''
SET SCHEMA 'My, "Schema"'
SET search_path = "$user", PUBLIC, 'Two Words'
SET search_path = ''
SELECT set_config('search_path', 'a, "B"', false)
SET SESSION CHARACTERISTICS AS TRANSACTION READ WRITE, ISOLATION LEVEL SERIALIZABLE
SET SESSION CHARACTERISTICS AS TRANSACTION DEFERRABLE
SET lock_timeout = 1500
SET lock_timeout = 2.5
SET lock_timeout = ' 1.5 s '
SET lock_timeout = '010'
SET lock_timeout = '0x1F'
SET lock_timeout = '1e3ms'
SET lock_timeout = '400us'
SET lock_timeout = '0.011min'
SET lock_timeout = '1.01d'
SELECT set_config('LOCK_TIMEOUT', '2h', false)
`

func BenchmarkClassify(b *testing.B) {
	server := dbtest.Newest(b, classify.Postgres)
	dbtest.Shop(b, server)
	benchmark(b, open(b, server.DSN("shop")))
}

func BenchmarkAmong100000Relations(b *testing.B) {
	benchmark(b, database(b, dbtest.Newest(b, classify.Postgres), "many", "CREATE TABLE orders(id int)", `DO $$ BEGIN
		FOR s IN 1..1000 LOOP
			EXECUTE format('CREATE SCHEMA s%s; CREATE TABLE s%1$s.orders(id int)', s);
			FOR t IN 1..99 LOOP EXECUTE format('CREATE TABLE s%s.t%s(id int) PARTITION BY LIST (id)', s, t); END LOOP;
			COMMIT;
		END LOOP; END $$`))
}

func benchmark(b *testing.B, c *judged) {
	b.Helper()
	numbered := make([]string, 100_000)
	for i := range numbered {
		numbered[i] = fmt.Sprint("SELECT total FROM orders WHERE id = ", i)
	}
	for name, next := range map[string]func(int) string{
		"cached":    func(int) string { return "SELECT total FROM orders WHERE id = 1" },
		"numbers":   func(i int) string { return numbered[i%len(numbered)] },
		"uncached":  func(i int) string { return fmt.Sprint("SELECT total FROM orders WHERE id = 1 AND a", i) },
		"look-up":   func(int) string { return "TABLE missing" },
		"first use": func(int) string { c.current.Store(nil); return "TABLE orders" },
		"renewal":   func(int) string { age(c, facts.MaxAge); return "TABLE orders" },
	} {
		verdictOn(b, c, "TABLE orders", usual, defaultPolicy)
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for i := 0; b.Loop(); i++ {
				if _, err := c.Classify(b.Context(), next(i), usual, defaultPolicy); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
