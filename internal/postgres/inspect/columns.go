package inspect

import (
	"context"

	"github.com/selectgate/selectgate/classify"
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
