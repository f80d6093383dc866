package inspect

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	protocol "github.com/go-mysql-org/go-mysql/mysql"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/upstream"
)

const columnsOfDatabase = `
SELECT table_name, column_name,
	CASE WHEN column_type IN ('tinyint(1)', 'bit(1)') THEN 'boolean'
		WHEN data_type IN ('char', 'varchar', 'tinytext', 'text', 'mediumtext', 'longtext') THEN 'text'
		WHEN data_type IN ('json', 'inet4', 'inet6', 'binary', 'varbinary') THEN 'document'
		WHEN data_type IN ('tinyint', 'smallint', 'mediumint', 'int', 'bigint', 'decimal', 'float', 'double') THEN 'number'
		WHEN data_type IN ('date', 'datetime', 'timestamp', 'year') THEN 'date'
		ELSE 'other' END,
	privileges
FROM information_schema.columns WHERE table_schema = %s ORDER BY ordinal_position`

// remoteEngines read their rows from elsewhere.
var remoteEngines = []string{"federated", "connect", "spider", "sphinx"}

// List returns the tables and views of the configured database and of others.
func (d *Database) List(ctx context.Context, others []string) (listings []upstream.Listing, err error) {
	databases := slices.Compact(slices.Sorted(slices.Values(append([]string{d.target.Database}, others...))))
	err = d.inspect(ctx, func(in inspector) error {
		for _, database := range databases {
			tables, err := in.rows("SELECT table_schema, table_name, table_type, engine FROM information_schema.tables WHERE table_schema = " + literal(database))
			if err != nil {
				return err
			}
			rows, err := in.rows(fmt.Sprintf(columnsOfDatabase, literal(database)))
			if err != nil {
				return err
			}
			columns := map[string][]upstream.ListedColumn{}
			for _, row := range rows {
				columns[row[0]] = append(columns[row[0]], upstream.ListedColumn{Name: row[1], Type: upstream.ColumnType(row[2]), Withheld: !strings.Contains(row[3], "select")})
			}
			slices.SortFunc(tables, slices.Compare)
			for _, row := range tables {
				view := row[2] == "VIEW"
				listings = append(listings, upstream.Listing{
					Table: classify.Table{Schema: row[0], Name: row[1]}, Columns: columns[row[1]],
					View: view, Stored: !view && !slices.Contains(remoteEngines, strings.ToLower(row[3])),
				})
			}
		}
		return nil
	})
	return listings, err
}

// Sample passes use a way to read the first rows of tables.
func (d *Database) Sample(ctx context.Context, use func(upstream.Sampler) error) error {
	return d.inspect(ctx, func(in inspector) error {
		return use(func(sample upstream.Sample) ([][]string, error) {
			limit := fmt.Sprint("max_execution_time = ", sample.Timeout.Milliseconds())
			if in.product == upstream.MariaDB {
				limit = fmt.Sprintf("max_statement_time = %.3f", sample.Timeout.Seconds())
			}
			if _, err := in.Execute(fmt.Sprintf("SET SESSION %s, lock_wait_timeout = %.0f", limit, math.Ceil(sample.Timeout.Seconds()))); err != nil {
				return nil, err
			}
			values := make([]string, len(sample.Columns))
			for i, column := range sample.Columns {
				values[i] = fmt.Sprintf("LEFT(CONVERT(%s USING utf8mb4), %d)", quote(column), upstream.SampledLength)
			}
			rows, err := in.rows(fmt.Sprintf("SELECT %s FROM %s LIMIT %d", strings.Join(values, ", "), quote(sample.Table.Schema, sample.Table.Name), sample.Rows))
			if failure, ok := errors.AsType[*protocol.MyError](err); ok {
				return nil, unsampled(failure.Code)
			}
			return rows, err
		})
	})
}

func unsampled(code uint16) upstream.Unsampled {
	const mysqlTimeout, mariaDBTimeout = 3024, 1969
	switch {
	case code == mysqlTimeout, code == mariaDBTimeout, code == protocol.ER_LOCK_WAIT_TIMEOUT:
		return upstream.SampleTooSlow
	case slices.Contains(accessDenied, code):
		return upstream.SampleDenied
	default:
		return upstream.Unsampled(fmt.Sprint("the server answered with error ", code))
	}
}
