package inspect

import (
	"context"
	"encoding/json"
	"errors"
	"slices"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/upstream"
)

const columnGrantsQuery = `
SELECT n.nspname, c.relname, a.attname
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace JOIN pg_attribute a ON a.attrelid = c.oid
WHERE a.attacl IS NOT NULL AND a.attnum > 0 AND NOT a.attisdropped
	AND NOT has_table_privilege(c.oid, 'SELECT') AND has_column_privilege(c.oid, a.attnum, 'SELECT') ORDER BY a.attnum`

// ColumnGrants returns the columns that the login may read of each table that it may not read whole.
func (d *Database) ColumnGrants(ctx context.Context, _ []classify.Table) (map[classify.Table][]string, error) {
	return d.columns(ctx, columnGrantsQuery)
}

const columnsQuery = `
SELECT n.nspname, c.relname, a.attname
FROM json_to_recordset($1) AS wanted("Schema" name, "Name" name)
JOIN pg_namespace n ON n.nspname = wanted."Schema" JOIN pg_class c ON c.relnamespace = n.oid AND c.relname = wanted."Name"
JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped ORDER BY a.attnum`

// Columns returns the columns of tables.
func (d *Database) Columns(ctx context.Context, tables []classify.Table) (map[classify.Table][]string, error) {
	wanted, err := json.Marshal(append([]classify.Table{}, tables...))
	if err != nil {
		return nil, err
	}
	return d.columns(ctx, columnsQuery, wanted)
}

// indexedQuery finds the columns of an expression or a predicate through pg_depend.
const indexedQuery = `
SELECT n.nspname, c.relname, a.attname, x.relname
FROM pg_index i JOIN pg_class x ON x.oid = i.indexrelid JOIN pg_class c ON c.oid = i.indrelid
JOIN pg_namespace n ON n.oid = c.relnamespace JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum > 0
WHERE n.nspname !~ '^pg_' AND NOT c.relispartition AND (a.attnum = ANY (i.indkey) OR (i.indexprs IS NOT NULL OR i.indpred IS NOT NULL) AND EXISTS (
	SELECT FROM pg_depend d WHERE d.classid = 'pg_class'::regclass AND d.objid = x.oid AND d.refobjid = c.oid AND d.refobjsubid = a.attnum))
ORDER BY 1, 2, 3, 4`

// Indexed returns the columns of every index.
func (d *Database) Indexed(ctx context.Context) (indexed []upstream.IndexedColumn, err error) {
	err = d.confined(ctx, func(in inspector) error {
		rows, err := in.rows(ctx, indexedQuery)
		indexed = upstream.IndexedColumns(rows)
		return err
	})
	return indexed, err
}

// Prepare has the server resolve statements, and runs none. It returns the first complaint about one.
func (d *Database) Prepare(ctx context.Context, statements []string) (at int, complaint string, err error) {
	err = d.confined(ctx, func(in inspector) (err error) {
		for at = 0; at < len(statements) && err == nil; at++ {
			_, err = in.Prepare(ctx, "", statements[at], nil)
		}
		// Any other class is the server's own trouble, such as a timeout.
		if refused, ok := errors.AsType[*pgconn.PgError](err); ok && slices.Contains([]string{"42", "22", "0A", "3F"}, refused.Code[:2]) {
			at, complaint = at-1, refused.Message
			return nil
		}
		return err
	})
	return at, complaint, err
}

// columns runs a query for schema, table and column.
func (d *Database) columns(ctx context.Context, query string, params ...[]byte) (map[classify.Table][]string, error) {
	columns := map[classify.Table][]string{}
	return columns, d.confined(ctx, func(in inspector) error {
		rows, err := in.rows(ctx, query, params...)
		for _, row := range rows {
			table := classify.Table{Schema: row[0], Name: row[1]}
			columns[table] = append(columns[table], row[2])
		}
		return err
	})
}
