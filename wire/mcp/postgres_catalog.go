package mcp

import "strconv"

const (
	postgresName        = `quote_ident(n.nspname) || '.' || quote_ident(c.relname)`
	postgresTableFields = `SELECT ` + postgresName + `,
  CASE c.relkind WHEN 'v' THEN 'view' WHEN 'm' THEN 'materialized view' WHEN 'f' THEN 'foreign table' ELSE 'table' END,
  CASE WHEN c.relkind <> 'v' AND c.reltuples >= 0 THEN c.reltuples::int8 END, obj_description(c.oid, 'pg_class')`
	postgresRelations = ` FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace`
	postgresColumns   = postgresRelations + `
JOIN pg_catalog.pg_attribute a ON a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped`
	postgresComments = `
LEFT JOIN pg_catalog.pg_description d ON d.objoid = c.oid AND d.classoid = 'pg_catalog.pg_class'::regclass AND d.objsubid = `
	postgresReadable = ` WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f')`
	postgresListed   = postgresReadable + `
  AND NOT c.relispartition AND n.nspname !~ '^pg_' AND n.nspname <> 'information_schema'
  AND has_schema_privilege(n.oid, 'USAGE') AND has_any_column_privilege(c.oid, 'SELECT')`
	postgresNamed = ` WHERE n.nspname = $1 AND c.relname = $2`
)

var postgresDialect = dialect{
	name: "PostgreSQL", placeholders: "$1, $2 and so on", connect: connectPostgres, explain: "EXPLAIN (FORMAT TEXT) ",
	placeholder: func(number int) string { return "$" + strconv.Itoa(number) + "::text" },
	catalog: catalog{
		tables: postgresTableFields + postgresRelations + postgresListed + `
  AND strpos(lower(n.nspname || '.' || c.relname), lower($1::text)) > 0
ORDER BY n.nspname, c.relname`,
		find: postgresTableFields + `, n.nspname, c.relname` + postgresRelations + postgresReadable + `
  AND c.relname IN ($2::text, lower($2::text))
  AND (n.nspname IN ($1::text, lower($1::text)) OR $1::text = '' AND pg_table_is_visible(c.oid))
ORDER BY c.relname = $2::text DESC, n.nspname = $1::text DESC LIMIT 1`,
		columns: `SELECT a.attname, format_type(a.atttypid, a.atttypmod), CASE WHEN a.attnotnull THEN 'NO' ELSE 'YES' END,
  pg_get_expr(d.adbin, d.adrelid), col_description(c.oid, a.attnum), 'NO'` + postgresColumns + `
LEFT JOIN pg_catalog.pg_attrdef d ON d.adrelid = c.oid AND d.adnum = a.attnum` + postgresNamed + ` ORDER BY a.attnum`,
		// The enum is the column's type, that of its elements, or that under its domain.
		labels: `SELECT a.attname, e.enumlabel` + postgresColumns + `
JOIN pg_catalog.pg_type t ON t.oid = a.atttypid
JOIN pg_catalog.pg_enum e ON e.enumtypid IN (t.oid, t.typelem, t.typbasetype)` + postgresNamed + ` ORDER BY a.attnum, e.enumsortorder`,
		keys: `SELECT pg_get_constraintdef(k.oid)` + postgresRelations + `
JOIN pg_catalog.pg_constraint k ON k.conrelid = c.oid AND k.contype IN ('p', 'u', 'f')` + postgresNamed + ` ORDER BY k.contype = 'p' DESC, 1`,
		moreKeys: `SELECT pg_get_indexdef(i.indexrelid)` + postgresRelations + `
JOIN pg_catalog.pg_index i ON i.indrelid = c.oid` + postgresNamed + `
  AND NOT EXISTS (SELECT FROM pg_catalog.pg_constraint k WHERE k.conindid = i.indexrelid AND k.contype IN ('p', 'u')) ORDER BY 1`,
		references:   postgresForeignKeys("con", "conf"),
		referencedBy: postgresForeignKeys("conf", "con"),
		tableSearch: searchable{
			listing: postgresTableFields + postgresRelations + postgresComments + "0" + postgresListed,
			order:   "n.nspname, c.relname", name: "c.relname", comment: "d.description", parent: "n.nspname",
		},
		columnSearch: searchable{
			listing: `SELECT ` + postgresName + `, a.attname, format_type(a.atttypid, a.atttypmod), d.description` +
				postgresColumns + postgresComments + "a.attnum" + postgresListed,
			order: "n.nspname, c.relname, a.attnum", name: "a.attname", comment: "d.description", parent: "c.relname",
		},
	},
}

// postgresForeignKeys takes the prefixes that pg_constraint gives to the named table's side and to the
// other. The keys that were copied to the other table's partitions are left out.
func postgresForeignKeys(own, other string) string {
	return `SELECT quote_ident(m.nspname) || '.' || quote_ident(o.relname), k.conname, a.attname, b.attname` + postgresRelations + `
JOIN pg_catalog.pg_constraint k ON k.contype = 'f' AND k.` + own + `relid = c.oid
JOIN pg_catalog.pg_class o ON o.oid = k.` + other + `relid AND (k.conparentid = 0 OR NOT o.relispartition)
JOIN pg_catalog.pg_namespace m ON m.oid = o.relnamespace
JOIN pg_catalog.pg_attribute a ON a.attrelid = c.oid AND a.attnum = ANY (k.` + own + `key)
JOIN pg_catalog.pg_attribute b ON b.attrelid = o.oid AND b.attnum = k.` + other + `key[array_position(k.` + own + `key, a.attnum)]` +
		postgresNamed + ` ORDER BY 1, 2, array_position(k.` + own + `key, a.attnum)`
}
