package catalog

import (
	"context"
	"encoding/json"
	"errors"

	"github.com/selectgate/selectgate/classify/postgres"
)

// In these queries, an OID below 16384 marks what initdb made.

// stateQuery is the cheap check. Any change to a row gives it a new xmin, and so a new stamp.
// Temporary objects, and the types that come with every table, are left out. $1 holds the roles of
// sessions. The connection's own says nothing of them: behind a pooler it may be one that an application has left.
const stateQuery = `
WITH lasting AS (
	SELECT oid, nspname FROM pg_namespace WHERE nspname !~ '^pg_(toast_)?temp_'
), versions(version) AS (
	SELECT concat_ws(' ', 'f', p.oid, p.xmin, n.nspname) FROM pg_proc p JOIN lasting n ON n.oid = p.pronamespace WHERE p.oid >= 16384
	UNION ALL
	SELECT concat_ws(' ', 'o', o.oid, o.xmin, n.nspname) FROM pg_operator o JOIN lasting n ON n.oid = o.oprnamespace WHERE o.oid >= 16384
	UNION ALL
	SELECT concat_ws(' ', 'c', oid, xmin) FROM pg_cast WHERE oid >= 16384
	UNION ALL
	SELECT concat_ws(' ', 'e', oid, xmin) FROM pg_extension
	UNION ALL
	SELECT concat_ws(' ', 'm', objid, refobjid) FROM pg_depend
	WHERE refclassid = 'pg_extension'::regclass AND classid = 'pg_proc'::regclass AND deptype = 'e'
)
SELECT json_build_object(
	'Version', current_setting('server_version_num')::int,
	'Database', current_database(),
	'Legacy', current_setting('server_encoding') <> 'UTF8',
	'Closed', (SELECT json_object_agg(name, (SELECT coalesce(json_object_agg(nspname, true), '{}') FROM lasting WHERE NOT has_schema_privilege(role, oid, 'USAGE')))
		FROM json_array_elements_text($1::json) name, to_regrole(quote_ident(name)) role WHERE role IS NOT NULL),
	'Defaults', (SELECT json_object_agg(lower(name), reset_val) FROM pg_settings
		WHERE name ~* '^(search_path|timezone.*|.*style|lc_.*|xml.*|bytea_output|extra_float_digits|default_text_search_config|quote_all_identifiers)$'),
	'Commits', CASE WHEN pg_is_in_recovery() THEN clock_timestamp()::text ELSE txid_current_snapshot()::text END,
	'Stamp', (SELECT concat_ws(' ', version(), count(*), sum(hashtextextended(version, 0))) FROM versions))`

type state struct {
	Version  int
	Database string
	Legacy   bool
	// Closed holds, by role, the schemas that a search path skips.
	Closed   map[string]map[string]bool
	Defaults map[string]string
	// Commits changes whenever a transaction that has written ends. A standby's snapshot does not show
	// that, so there it changes every time.
	Commits string
	Stamp   string
}

const functionsQuery = `
SELECT json_strip_nulls(json_build_object(
	'OID', p.oid::int8, 'Schema', n.nspname, 'Name', p.proname,
	'BuiltIn', p.oid < 16384, 'Extension', e.extname, 'Volatile', p.provolatile = 'v', 'Immutable', p.provolatile = 'i',
	'Sets', (SELECT array_agg(lower(split_part(item, '=', 1))) FROM unnest(p.proconfig) item), 'Result', p.prorettype::int8,
	'Reaches', CASE WHEN e.extname IS NOT NULL THEN
		p.prosecdef OR l.lanname NOT IN ('c', 'internal') AND
		(NOT l.lanpltrusted OR p.prosrc ~* '[[:<:]](execute|dblink[a-z_]*|[a-z]+_to_xml[a-z_]*|ts_stat|pg_read_[a-z_]*file)[[:>:]]') END,
	'Arguments', p.proargtypes::oid[]::int8[], 'Defaults', p.pronargdefaults, 'Variadic', p.provariadic <> 0,
	'TakesRow', (SELECT t.typtype = 'c'
			OR t.typname IN ('record', 'any', 'anyelement', 'anynonarray', 'anycompatible', 'anycompatiblenonarray')
			OR t.typtype = 'd' AND t.typcategory = 'C'
			OR p.oid >= 16384 AND t.oid IN (
				SELECT k.casttarget FROM pg_cast k JOIN pg_type s ON s.oid = k.castsource WHERE s.typtype = 'c' AND k.castcontext = 'i')
		FROM pg_type t WHERE t.oid = CASE WHEN p.pronargs = 1 AND p.provariadic <> 0 THEN p.provariadic ELSE p.proargtypes[0] END),
	'ReturnsSet', p.proretset,
	'Columns', CASE WHEN p.prorettype = 'record'::regtype THEN
		(SELECT array_agg(a.name ORDER BY a.place) FROM unnest(p.proargnames, p.proargmodes) WITH ORDINALITY a(name, mode, place)
		WHERE a.mode IN ('o', 'b', 't') AND a.name <> '') END))
FROM pg_proc p
JOIN pg_namespace n ON n.oid = p.pronamespace
JOIN pg_language l ON l.oid = p.prolang
LEFT JOIN (pg_depend d JOIN pg_extension e ON e.oid = d.refobjid)
	ON d.classid = 'pg_proc'::regclass AND d.objid = p.oid AND d.refclassid = 'pg_extension'::regclass AND d.deptype = 'e'
WHERE p.prokind <> 'p' AND n.nspname !~ '^pg_temp_'
ORDER BY p.oid`

type functionRow struct {
	OID uint32
	postgres.Function
}

const operatorsQuery = `
SELECT json_build_object('Schema', n.nspname, 'Name', o.oprname, 'Function', o.oprcode::oid::int8)
FROM pg_operator o JOIN pg_namespace n ON n.oid = o.oprnamespace ORDER BY o.oid`

type operatorRow struct {
	Schema, Name string
	Function     uint32
}

// typesQuery lists base, range and enum types that came with the server or an extension. Reading
// the others would mean reading a row for every table.
const typesQuery = `
SELECT to_json(typname) FROM pg_type WHERE oid < 16384 AND typtype <> 'c' AND typtype <> 'p' AND typcategory <> 'A'
UNION ALL
SELECT to_json(t.typname) FROM pg_depend d JOIN pg_type t ON t.oid = d.objid
WHERE d.classid = 'pg_type'::regclass AND d.refclassid = 'pg_extension'::regclass AND t.typtype IN ('b', 'r', 'e') AND t.typcategory <> 'A'`

// routines are the functions, operators and types of a database.
type routines struct {
	byOID     map[uint32]*postgres.Function
	functions map[string][]*postgres.Function
	operators map[string][]postgres.Operator
	types     map[string]bool
}

func (c *conn) state(ctx context.Context, roles []string) (state, error) {
	listed, err := json.Marshal(roles)
	if err != nil {
		return state{}, err
	}
	rows, err := read[state](ctx, c, stateQuery, listed)
	if err != nil {
		return state{}, err
	}
	if len(rows) != 1 {
		return state{}, errors.New("the server did not report its state")
	}
	return rows[0], nil
}

// routines loads them all. The stamp was read first, so a change meanwhile only causes another load.
func (c *conn) routines(ctx context.Context) (*routines, error) {
	operators, err := read[operatorRow](ctx, c, operatorsQuery)
	if err != nil {
		return nil, err
	}
	functions, err := read[functionRow](ctx, c, functionsQuery)
	if err != nil {
		return nil, err
	}
	types, err := read[string](ctx, c, typesQuery)
	if err != nil {
		return nil, err
	}
	all := &routines{
		types: setOf(types), byOID: map[uint32]*postgres.Function{},
		functions: map[string][]*postgres.Function{}, operators: map[string][]postgres.Operator{},
	}
	for i := range functions {
		function := &functions[i].Function
		all.byOID[functions[i].OID] = function
		all.functions[function.Name] = append(all.functions[function.Name], function)
	}
	for _, operator := range operators {
		if function := all.byOID[operator.Function]; function != nil {
			all.operators[operator.Name] = append(all.operators[operator.Name], postgres.Operator{Schema: operator.Schema, Function: function})
		}
	}
	return all, nil
}
