package catalog

import (
	"slices"
	"strings"
	"testing"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/testing/dbtest"
	"github.com/selectgate/selectgate/internal/testing/testdb"
)

const scopeSchema = `
CREATE TABLE orders(id int PRIMARY KEY);
CREATE TABLE secrets(id int, token text);
CREATE TABLE "Secrets"(id int);
CREATE TABLE "geheimnisse_ä"(id int);
CREATE TABLE a_name_of_exactly_sixty_three_bytes_which_the_server_cuts_to_it(id int);
CREATE SCHEMA open; CREATE TABLE open.secrets(id int);
DO 'BEGIN CREATE ROLE open SUPERUSER; EXCEPTION WHEN duplicate_object OR unique_violation THEN END';
CREATE SCHEMA hr; CREATE TABLE hr.pay(id int);
CREATE VIEW orders_view AS SELECT lower(id::text), count(*) OVER () FROM (SELECT * FROM orders) o;
CREATE VIEW secrets_view AS SELECT id FROM secrets;
CREATE VIEW second_view AS SELECT * FROM secrets_view;
CREATE VIEW sublink_view AS WITH w AS (SELECT (SELECT max(token) FROM secrets) t) SELECT * FROM w;
CREATE VIEW pay_view AS SELECT * FROM hr.pay;
CREATE MATERIALIZED VIEW secrets_copy AS SELECT * FROM secrets;
CREATE FUNCTION tokens() RETURNS SETOF text LANGUAGE sql AS 'SELECT token FROM secrets';
CREATE VIEW function_view AS SELECT * FROM tokens();
CREATE VIEW xml_view AS SELECT table_to_xml('secrets', true, false, '');
CREATE VIEW ring_a AS SELECT 1 AS id; CREATE VIEW ring_b AS SELECT * FROM ring_a; CREATE OR REPLACE VIEW ring_a AS SELECT * FROM ring_b;
CREATE TABLE events(year int) PARTITION BY LIST (year);
CREATE TABLE events_1 PARTITION OF events FOR VALUES IN (1) PARTITION BY LIST (year);
CREATE TABLE events_1_1 PARTITION OF events_1 DEFAULT;
CREATE TABLE hr.events_2 PARTITION OF events FOR VALUES IN (2);
CREATE VIEW events_view AS SELECT * FROM events;
CREATE TABLE mother(id int); CREATE TABLE father(id int); CREATE TABLE child() INHERITS (mother, father);
CREATE FUNCTION dump(regclass) RETURNS text LANGUAGE sql AS 'SELECT 1';

CREATE VIEW hashes AS SELECT rolpassword FROM pg_authid;
CREATE VIEW activity AS SELECT query FROM pg_stat_activity;
CREATE VIEW raw_activity AS SELECT query FROM pg_stat_get_activity(NULL);
CREATE VIEW file AS SELECT pg_read_file('postgresql.conf');
CREATE VIEW role_names AS SELECT rolname FROM pg_roles;
CREATE EXTENSION pg_stat_statements SCHEMA open;
CREATE VIEW statements AS SELECT query FROM open.pg_stat_statements(true);
`

func TestTableScope(t *testing.T) {
	dbtest.Each(t, classify.Postgres, func(t *testing.T, server *testdb.Server) {
		c := database(t, server, "scope", scopeSchema)
		for _, test := range scopeTests {
			t.Run(test.name, func(t *testing.T) { expect(t, c, test.policy, test.want, test.statements) })
		}

		t.Run("a refusal suggests only what may be read", func(t *testing.T) {
			verdict := verdictOn(t, c, "SELECT * FROM orders, secrets", usual, policyOf(t, "allow:public.orders allow:public.*_view deny:public.secrets"))
			_, suggested, _ := strings.Cut(verdict.Refusal.Reason, "tables you may read include ")
			if want := "public.orders, public.orders_view"; suggested != want {
				t.Errorf("the reason is %q, want it to suggest %s", verdict.Refusal.Reason, want)
			}
			if want := []classify.Table{{Schema: "public", Name: "orders"}, {Schema: "public", Name: "secrets"}}; !slices.Equal(verdict.Tables, want) {
				t.Errorf("tables = %v, want %v", verdict.Tables, want)
			}
		})

		t.Run("the session's path, user and encoding count", func(t *testing.T) {
			policy := policyOf(t, "deny:public.secrets deny:geheimnisse_ä")
			byPath, byUser, latin := usual, usual, usual
			byPath.SearchPath, byUser.User, latin.Encoding = "OPEN, public", "open", "LATIN1"
			got := []classify.Rule{
				ruleOf(verdictOn(t, c, "TABLE secrets", byPath, policy)),
				ruleOf(verdictOn(t, c, "TABLE secrets", byUser, policy)),
				ruleOf(verdictOn(t, c, "RESET search_path; TABLE secrets", byPath, policy)),
				ruleOf(verdictOn(t, c, "DISCARD ALL; TABLE secrets", byPath, policy)),
				ruleOf(verdictOn(t, c, "ROLLBACK; TABLE secrets", byPath, policy)),
				ruleOf(verdictOn(t, c, "TABLE geheimnisse_\xe4", latin, policy)),
			}
			if want := []classify.Rule{allowed, allowed, "table", "table", "table", "table"}; !slices.Equal(got, want) {
				t.Errorf("rules = %q, want %q", got, want)
			}
		})

		t.Run("the path skips a schema that the login cannot use", func(t *testing.T) {
			dbtest.Exec(t, server, "scope", "CREATE ROLE plain LOGIN PASSWORD 'plain'")
			plain := open(t, "postgres://plain:plain@"+server.Address()+"/scope?sslmode=disable")
			session := usual
			session.User = "plain"
			for _, catalog := range []*judged{plain, c} { // whatever the role of the catalog's own connection
				for _, sql := range []string{"SET search_path = open, public; TABLE secrets", "TABLE second_view"} {
					if verdict := verdictOn(t, catalog, sql, session, policyOf(t, "deny:public.secrets")); ruleOf(verdict) != classify.RuleTable {
						t.Errorf("%s: got %v", sql, verdict.Refusal)
					}
				}
			}
		})
	})
}

var scopeTests = []struct {
	name, policy string
	want         classify.Rule
	statements   string
}{
	{"every place a table can appear", "deny:public.secrets", classify.RuleTable, `
		SELECT * FROM SECRETS
		SELECT * FROM scope.public.secrets
		SELECT * FROM ONLY (secrets)
		SELECT * FROM U&"s\0065crets"
		SELECT * FROM "Secrets"
		SELECT * FROM secrets TABLESAMPLE SYSTEM (100)
		SELECT * FROM orders JOIN secrets USING (id)
		SELECT 1 UNION SELECT id FROM secrets
		SELECT 1 LIMIT (SELECT id FROM secrets)
		SELECT count(*) FILTER (WHERE EXISTS (TABLE secrets)) OVER (ORDER BY 1)
		SELECT '1'::numeric((SELECT id FROM secrets))
		SELECT * FROM XMLTABLE('/a' PASSING '<a/>' COLUMNS x text DEFAULT (SELECT token FROM secrets))
		VALUES (ARRAY(SELECT token FROM secrets))
		COPY secrets TO STDOUT
		COPY (TABLE secrets) TO STDOUT
		EXPLAIN TABLE secrets
		DECLARE c CURSOR FOR TABLE secrets
		PREPARE p AS TABLE secrets
		EXECUTE p((SELECT id FROM secrets))
		SELECT pg_total_relation_size('secrets')
		SET search_path = open; SET search_path = public; TABLE secrets
		SELECT set_config('search_path', 'nowhere, PUBLIC', false); TABLE secrets
		BEGIN; SET LOCAL search_path = open; COMMIT; TABLE secrets
		SAVEPOINT s; SET search_path = open; ROLLBACK TO s; TABLE secrets`},
	{"a long name is cut as the server cuts it", "deny:*_cuts_to_it", classify.RuleTable,
		"TABLE a_name_of_exactly_sixty_three_bytes_which_the_server_cuts_to_it_and_more"},
	{"other tables of the same name", `deny:public."secrets"`, allowed, `
		TABLE open.secrets
		TABLE "Secrets"
		SET search_path = open, public; TABLE secrets
		COMMIT; TABLE orders
		SELECT id AS secrets, 'secrets' FROM orders AS secrets
		SELECT pg_relation_size('orders_pkey'), pg_table_size(oid) FROM pg_class`},
	{"a CTE that shadows", "deny:secrets", allowed, `
		WITH secrets AS (SELECT 1) TABLE secrets
		WITH secrets AS (SELECT 1), b AS (TABLE secrets) SELECT (TABLE secrets) FROM b UNION TABLE secrets
		WITH RECURSIVE b AS (TABLE secrets), secrets AS (SELECT 1 UNION TABLE secrets) TABLE b
		WITH secrets AS (SELECT 1) SELECT * FROM (WITH secrets AS (TABLE secrets) TABLE secrets) s, secrets`},
	{"a CTE that does not", "deny:secrets", classify.RuleTable, `
		WITH secrets AS (TABLE secrets) TABLE secrets
		WITH b AS (TABLE secrets), secrets AS (SELECT 1) TABLE b
		WITH secrets AS (SELECT 1) TABLE public.secrets
		WITH "SECRETS" AS (SELECT 1) TABLE secrets
		(WITH secrets AS (SELECT 1, '') TABLE secrets) UNION TABLE secrets
		SELECT * FROM (WITH secrets AS (SELECT 1) TABLE secrets) s, secrets
		WITH secrets AS (SELECT 1) SELECT 1; TABLE secrets
		ROLLBACK; WITH ä AS (SELECT 1) TABLE U&"\00e4"`},
	{"views that expose a denied table", "deny:public.secrets", classify.RuleTable, `
		TABLE secrets_view
		TABLE second_view
		TABLE sublink_view
		TABLE secrets_copy
		TABLE function_view
		TABLE xml_view`},
	{"views that do not", "deny:public.secrets", allowed, "TABLE orders_view\nTABLE ring_a\nTABLE role_names"},
	{"a view that allow names", "allow:public.* allow:public.secrets_view deny:public.secrets", allowed, "TABLE secrets_view\nTABLE second_view"},
	{"a view over an allowed function", "deny:public.secrets function:tokens", allowed, "TABLE function_view"},
	{"deny wins over a name", "allow:public.secrets deny:secrets", classify.RuleTable, "TABLE secrets"},
	{"outside allow", "allow:public.*", classify.RuleTable, "TABLE hr.pay\nTABLE pay_view\nTABLE hr.missing"},
	{"inside allow", "allow:public.*", allowed, "TABLE events\nTABLE missing\nTABLE pg_class\nTABLE information_schema.tables"},
	{"a missing name that is denied", "deny:public.missing", classify.RuleTable, "TABLE missing\nCOMMIT; TABLE missing"},
	{"a denied parent", "deny:public.events", classify.RuleTable, "TABLE events_1_1\nTABLE hr.events_2\nTABLE events_view"},
	{"a denied partition", "deny:events_1_1", classify.RuleTable, "TABLE events\nTABLE events_1\nTABLE events_view"},
	{"its sibling", "deny:events_1_1", allowed, "TABLE hr.events_2"},
	{"a partition that allow names", "allow:events_1 deny:events", allowed, "TABLE events_1"},
	{"inheritance", "deny:mother", classify.RuleTable, "TABLE child\nTABLE father"},
	{"a table given to a function", "deny:secrets function:dump function:table_to_xml", classify.RuleTable, `
		SELECT dump('secrets')
		SELECT dump(' PUBLIC . "secrets_view" '::regclass)
		SELECT dump('16400')
		SELECT dump('sec' || 'rets')
		SELECT dump(oid) FROM pg_class
		SELECT table_to_xml('pg_authid', true, false, '')
		SELECT table_to_xml(nulls => true, tbl => 'secrets', tableforest => false, targetns => '')`},
	{"a table given to a function as a field", "deny:secrets function:dump", classify.RuleFunction, "SELECT ('secrets'::regclass).dump"},
	{"an allowed table given to a function", "deny:secrets function:dump", allowed, "SELECT dump('orders'::regclass)"},
	{"sensitive catalogs", "", classify.RuleTable, `
		TABLE pg_shadow
		TABLE pg_user_mappings
		TABLE information_schema.user_mapping_options
		TABLE pg_subscription
		TABLE pg_hba_file_rules
		TABLE pg_statistic
		TABLE pg_stats_ext
		COPY pg_authid TO STDOUT
		TABLE open.pg_stat_statements
		TABLE pg_toast.pg_toast_1260
		SET search_path = pg_toast; TABLE pg_toast_2618
		TABLE hashes
		TABLE activity
		TABLE raw_activity
		TABLE file
		TABLE statements`},
	{"a wildcard does not open them", "allow:*.* allow:pg_catalog.pg_*", classify.RuleTable, "TABLE pg_authid\nTABLE activity"},
	{"their twins", "", classify.RuleFunction, `
		SELECT * FROM pg_stat_get_activity(NULL)
		SELECT pg_stat_get_backend_activity(1)
		SELECT g.pg_stat_get_backend_activity FROM generate_series(1, 9) g
		SELECT * FROM pg_hba_file_rules()
		SELECT * FROM open.pg_stat_statements(true)`},
	{"named in allow", "allow:public.* allow:pg_catalog.pg_stat_activity allow:open.pg_stat_statements", allowed, `
		TABLE pg_stat_activity
		TABLE activity
		TABLE statements
		SELECT * FROM pg_stat_get_activity(NULL)`},
	{"no scope", "", allowed, "TABLE missing\nTABLE function_view\nTABLE pg_roles\nTABLE pg_user\nTABLE pg_stat_user_tables"},
	{"other databases", "", classify.RuleDatabase, "TABLE other.public.orders\nSELECT other.pg_catalog.now()\nCOPY other.public.orders TO STDOUT"},
}

func TestNamesInADatabaseThatIsNotUTF8(t *testing.T) {
	server := dbtest.Newest(t, classify.Postgres)
	dbtest.Exec(t, server, "postgres", "CREATE DATABASE latin ENCODING LATIN1 LOCALE 'C' TEMPLATE template0")
	long := strings.Repeat("é", 40) // 40 bytes to the server, and 80 to the parser, which cuts it
	dbtest.Exec(t, server, "latin", "SET client_encoding = UTF8", "CREATE TABLE café(); CREATE TABLE thé(); CREATE TABLE "+long+"()")
	c := open(t, server.DSN("latin"))
	expect(t, c, "deny:thé deny:"+long, allowed, "TABLE café")
	if tables := verdictOn(t, open(t, server.DSN("latin")), "SELECT FROM 中, café", usual, defaultPolicy).Tables; tables[1].Schema != "public" {
		t.Errorf("a name that the database cannot spell hid another: %v", tables)
	}
	expect(t, c, "deny:thé deny:"+long, classify.RuleTable, "TABLE thé\nTABLE "+long+"\nWITH "+long+"x AS (SELECT) TABLE "+long+"\nTABLE 中")
	expect(t, c, "deny:thé", classify.RuleTable, "SET search_path = "+long+", public; TABLE café")
	expect(t, c, "", allowed, "SELECT * FROM 中, pg_class")
}
