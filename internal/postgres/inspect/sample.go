package inspect

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/upstream"
)

// listingQuery takes no type for text unless the server or citext wrote its conversion, since a cast can run any code.
const listingQuery = `
SELECT n.nspname, c.relname, c.relkind, c.relispartition, c.relhassubclass OR EXISTS (SELECT FROM pg_inherits WHERE inhrelid = c.oid), a.attname,
	CASE WHEN t.typcategory = 'B' THEN 'boolean'
		WHEN t.typcategory = 'D' THEN 'date'
		WHEN b.oid >= 16384 AND b.typname <> 'citext' THEN 'other'
		WHEN t.typcategory = 'S' THEN 'text'
		WHEN t.typcategory = 'N' THEN 'number'
		WHEN t.typcategory = 'I' OR b.typname IN ('json', 'jsonb', 'xml', '_text', '_varchar') THEN 'document'
		ELSE 'other' END,
	has_schema_privilege(n.oid, 'USAGE') AND has_column_privilege(c.oid, a.attnum, 'SELECT')
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped
JOIN pg_type t ON t.oid = a.atttypid JOIN pg_type b ON b.oid = coalesce(nullif(t.typbasetype, 0), t.oid)
WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f') AND n.nspname !~ '^pg_' AND n.nspname <> 'information_schema' ORDER BY 1, 2, a.attnum`

// List returns the tables and views of every schema but the server's own.
func (d *Database) List(ctx context.Context, _ []string) (listings []upstream.Listing, err error) {
	err = d.confined(ctx, func(in inspector) error {
		rows, err := in.rows(ctx, listingQuery)
		for _, row := range rows {
			table, kind := classify.Table{Schema: row[0], Name: row[1]}, row[2]
			if len(listings) == 0 || listings[len(listings)-1].Table != table {
				listings = append(listings, upstream.Listing{
					Table: table, View: kind == "v" || kind == "m", Stored: kind != "v" && kind != "f", Partition: row[3] == "t", Kin: row[4] == "t",
				})
			}
			last := &listings[len(listings)-1]
			last.Columns = append(last.Columns, upstream.ListedColumn{Name: row[5], Type: upstream.ColumnType(row[6]), Withheld: row[7] != "t"})
		}
		return err
	})
	return listings, err
}

// Sample passes use a way to read the first rows of tables. Each is read in a transaction of its own,
// so no lock is kept.
func (d *Database) Sample(ctx context.Context, use func(upstream.Sampler) error) error {
	in, err := dialBare(ctx, d.target)
	if err != nil {
		return err
	}
	defer in.close()
	return use(func(sample upstream.Sample) ([][]string, error) {
		if err := in.confine(ctx); err != nil {
			return nil, err
		}
		if err := in.Exec(ctx, fmt.Sprintf("SET LOCAL statement_timeout = %d", sample.Timeout.Milliseconds())).Close(); err != nil {
			return nil, err
		}
		values := make([]string, len(sample.Columns))
		for i, column := range sample.Columns {
			values[i] = fmt.Sprintf("left(%s::text, %d)", upstream.Quote(classify.Postgres, column), upstream.SampledLength)
		}
		rows, err := in.rows(ctx, fmt.Sprintf("SELECT %s FROM %s LIMIT %d",
			strings.Join(values, ", "), upstream.Quote(classify.Postgres, sample.Table.Schema, sample.Table.Name), sample.Rows))
		if failure, ok := errors.AsType[*pgconn.PgError](err); ok {
			err = unsampled(failure.Code)
		}
		if lost := in.Exec(ctx, "ROLLBACK").Close(); lost != nil {
			return nil, lost
		}
		return rows, err
	})
}

func unsampled(code string) upstream.Unsampled {
	switch code {
	case "57014", "55P03":
		return upstream.SampleTooSlow
	case "42501":
		return upstream.SampleDenied
	default:
		return upstream.Unsampled("the server answered with SQLSTATE " + code)
	}
}
