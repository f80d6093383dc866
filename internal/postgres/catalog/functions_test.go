package catalog

import (
	"testing"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/testing/dbtest"
	"github.com/selectgate/selectgate/internal/testing/testdb"
)

const functionSchema = `
CREATE TYPE address AS (city text, street text);
CREATE TABLE people(id int, name text, badge text, city text, home address);
CREATE TABLE pets(id int);
CREATE FUNCTION badge(pets) RETURNS int LANGUAGE sql AS 'SELECT 1';
CREATE FUNCTION length(pets) RETURNS int LANGUAGE sql AS 'SELECT 1';
CREATE FUNCTION anything(anyelement) RETURNS int LANGUAGE sql AS 'SELECT 1';
CREATE FUNCTION many(VARIADIC anyarray) RETURNS int LANGUAGE sql AS 'SELECT 1';
CREATE FUNCTION optional(pets, int = 0) RETURNS int LANGUAGE sql AS 'SELECT 1';
CREATE FUNCTION city(text) RETURNS int LANGUAGE sql AS 'SELECT 1';
CREATE FUNCTION key(text) RETURNS int LANGUAGE sql AS 'SELECT 1';
CREATE FUNCTION lower(int) RETURNS int LANGUAGE sql AS 'SELECT 1';
CREATE FUNCTION upper(text) RETURNS text LANGUAGE sql AS 'SELECT 1';
CREATE FUNCTION now(int) RETURNS int LANGUAGE sql AS 'SELECT 1';
CREATE FUNCTION set_config(text, text, bool) RETURNS int LANGUAGE sql AS 'SELECT 1';
CREATE FUNCTION pg_catalog.smuggled() RETURNS int IMMUTABLE LANGUAGE sql AS 'SELECT 1';
CREATE FUNCTION "json_value"(text, text) RETURNS int LANGUAGE sql AS 'SELECT 1';
CREATE TABLE "system_user"(id int);
CREATE FUNCTION joined(text, text) RETURNS bool LANGUAGE sql AS 'SELECT true';
CREATE OPERATOR ### (leftarg = text, rightarg = text, function = joined);
CREATE OPERATOR + (leftarg = text, rightarg = text, function = joined);
CREATE OPERATOR !!! (rightarg = int8, function = pg_advisory_lock);
CREATE EXTENSION hstore; CREATE EXTENSION pg_trgm; CREATE EXTENSION pgcrypto; CREATE EXTENSION citext; CREATE EXTENSION unaccent;
CREATE EXTENSION tablefunc; CREATE EXTENSION dblink; CREATE EXTENSION pageinspect;
CREATE FUNCTION dynamic(text) RETURNS int STABLE LANGUAGE plpgsql AS 'BEGIN EXECUTE $1; END';
CREATE FUNCTION owners() RETURNS int STABLE SECURITY DEFINER LANGUAGE sql AS 'SELECT 1';
ALTER EXTENSION hstore ADD FUNCTION dynamic; ALTER EXTENSION hstore ADD FUNCTION owners;
`

var functionTests = []struct {
	name, policy string
	want         classify.Rule
	statements   string
}{
	{"built-ins beside overloads", "", allowed, `
		SELECT lower(name), upper(name), now(), length(name), id + 1 FROM people
		SELECT 1 OPERATOR(pg_catalog.+) 1, 'a' OPERATOR(pg_catalog.~) 'a', 1 BETWEEN 0 AND 2
		SELECT uuid('00000000-0000-0000-0000-000000000000'), jsonb('1'), hstore('a=>1')
		SELECT ts_rewrite('a'::tsquery, 'a', 'b'), gen_random_uuid()
		SELECT set_config('jit', 'off', false)
		SET search_path = public, pg_catalog; SELECT lower(name), gen_random_uuid() FROM people`},
	{"the overloads", "", classify.RuleFunction, `
		SELECT public.lower(id) FROM people
		SELECT lower(1)
		SELECT lower(id::int) FROM people
		SELECT now(id) FROM people
		SET search_path = public, pg_catalog; SELECT upper('a')
		SET search_path = public, pg_catalog; SELECT set_config('jit', 'off', false)
		SELECT public.set_config('jit', 'off', false)
		SELECT smuggled()
		SELECT ts_rewrite('a'::tsquery, 'SELECT 1')
		SELECT no_such_function()`},
	{"operators", "", classify.RuleFunction, `
		SELECT 'a' ### 'b'
		SELECT 'a' OPERATOR(public.+) 'b'
		SELECT 'a' OPERATOR(public.+) ANY (SELECT 'b')
		SELECT 'a' ### ALL (ARRAY['b'])
		SELECT name FROM people ORDER BY name USING ###
		SELECT !!! 1`},
	{"functions.allow", "function:public.joined function:badge function:PG_SLEEP function:public.later", allowed, `
		SELECT joined('a', 'b'), 'a' ### 'b', pg_sleep(1), later()
		SELECT p.badge FROM pets p`},
	{"functions.allow with another schema", "function:other.joined", classify.RuleFunction, "SELECT joined('a', 'b')"},
	{"functions.allow does not open set_config", "function:set_config", classify.RuleSetting, "SELECT set_config('role', 'x', false) FROM pets"},
	{"extensions", "", allowed, `
		SELECT similarity('a', 'b'), 'a' % 'b', 'a' <-> 'b', digest('a', 'sha1'), unaccent('é'), akeys('a=>1'), max('a'::citext)
		SELECT e.key FROM each('a=>1') e`},
	{"extensions that reach further", "", classify.RuleFunction, `
		SELECT * FROM connectby('people', 'id', 'id', '1', 0) t(a int, b int, c int)
		SELECT * FROM crosstab2('SELECT 1')
		SELECT * FROM dblink('x', 'y') t(a int)
		SELECT get_raw_page('people', 0)
		SELECT set_limit(0.5)
		SELECT dynamic('SELECT 1')
		SELECT owners()`},
	{"calls written as fields", "", classify.RuleFunction, `
		SELECT p.badge FROM pets p
		SELECT p.length FROM pets p
		SELECT public.pets.badge FROM pets
		SELECT (p).badge FROM pets p
		SELECT (p.*).badge FROM pets p
		SELECT p.optional FROM pets p
		SELECT s.anything FROM (SELECT 1) s
		SELECT j.anything FROM (pets JOIN people USING (id)) j
		SELECT (ARRAY[1]).many
		SELECT p.badge FROM people p WHERE EXISTS (SELECT p.badge FROM pets p)
		SELECT p.anything FROM (SELECT 1 AS anything) p(renamed)
		WITH w(renamed) AS (SELECT 1 AS anything) SELECT w.anything FROM w
		SELECT s.anything FROM (SELECT 1 UNION SELECT 1 AS anything) s
		SELECT s.anything FROM (SELECT p.* AS anything FROM pets p) s
		SELECT (name).city FROM people
		SELECT (p.name).city FROM people p
		SELECT (p.home).street.city FROM people p
		SELECT (p.home).city FROM people p(id, home, badge, city, other)
		SELECT (home).city FROM people, LATERAL (SELECT (home).city FROM (SELECT 'a'::text AS home) s) l
		SELECT (name).city FROM people, (SELECT 1 AS city) name
		SELECT lower.city FROM lower('a')
		SELECT text.city FROM CAST('a' AS text)
		SELECT btrim.city FROM trim('a'), (SELECT (SELECT 1 FROM people btrim)) s
		SELECT g.city FROM unnest(ARRAY['a']) g(other)`},
	{"columns that share a function's name", "", allowed, `
		SELECT p.badge, p.city, people.city, (p).badge, (p.*).city, badge FROM people p, people
		SELECT (p.home).city, (home).city FROM people p JOIN pets USING (id)
		SELECT p.city FROM pets p
		SELECT s.badge, s.anything FROM (SELECT p.badge, 1 AS anything FROM people p) s
		SELECT s.badge FROM (SELECT * FROM pets JOIN people USING (id)) s
		SELECT s.badge FROM (SELECT p.* FROM people p) s
		WITH w AS (TABLE people) SELECT w.badge, x.badge FROM w, w x
		SELECT v.anything FROM (VALUES (1)) v(anything)
		SELECT g.city FROM unnest(ARRAY['a']) g(city)
		SELECT e.key, (json_each('{}')).key FROM json_each('{}') e
		SELECT r.city FROM json_to_record('{}') r(city text)`},
}

func TestFunctions(t *testing.T) {
	dbtest.Each(t, classify.Postgres, func(t *testing.T, server *testdb.Server) {
		c := database(t, server, "functions", functionSchema)
		for _, test := range functionTests {
			t.Run(test.name, func(t *testing.T) { expect(t, c, test.policy, test.want, test.statements) })
		}
		t.Run("words that only newer servers take for syntax", func(t *testing.T) {
			s, err := c.checked(t.Context(), 0)
			if err != nil {
				t.Fatal(err)
			}
			expect(t, c, "", allowed, "SELECT system_user, json_object('{a,1}'), '1'::json, json('1')")
			if s.facts.Version >= 17 {
				expect(t, c, "deny:system_user", allowed, "SELECT JSON_VALUE('1', '$') FROM system_user")
			} else if s.facts.Version < 16 {
				expect(t, c, "", classify.RuleFunction, "SELECT JSON_VALUE('1', '$')\nSELECT json_value /**/ ('1', '$')")
				expect(t, c, "deny:system_user", classify.RuleTable, "SELECT * FROM system_user\nSELECT system_user.id FROM System_User")
			}
		})
	})
}

func TestPgvectorNeedsNoConfiguration(t *testing.T) {
	c := database(t, dbtest.On(t, testdb.Postgres18), "vectors", "CREATE EXTENSION vector; CREATE TABLE items(id int, embedding vector(3))")
	expect(t, c, "allow:items", allowed, `
		SELECT id FROM items ORDER BY embedding <=> '[1,2,3]' LIMIT 5
		SELECT i.embedding <-> $1, embedding <#> $1, l2_distance(embedding, '[1,2,3]'::vector(3)), vector_dims(embedding) FROM items i
		SELECT avg(embedding), sum(embedding + embedding), binary_quantize(avg(embedding)) FROM items
		SET hnsw.ef_search = 100`)
}
