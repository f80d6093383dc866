package inspect

import (
	"context"
	"fmt"
	"slices"

	protocol "github.com/go-mysql-org/go-mysql/mysql"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/upstream"
)

// ColumnGrants returns the columns that the login may read of each of the tables that it may not read whole.
func (d *Database) ColumnGrants(ctx context.Context, tables []classify.Table) (map[classify.Table][]string, error) {
	columns := map[classify.Table][]string{}
	return columns, d.inspect(ctx, func(in inspector) error {
		user, host, err := in.account()
		if err != nil {
			return err
		}
		own, err := in.rows("SELECT DISTINCT table_schema, table_name FROM information_schema.column_privileges WHERE privilege_type = 'SELECT' AND grantee = " +
			literal("'"+user+"'@'"+host+"'"))
		if err != nil {
			return err
		}
		for _, table := range tables {
			// That list leaves out a role's grants, which show when * is refused.
			complaint, err := in.prepare("SELECT * FROM " + quote(table.Schema, table.Name))
			listed := slices.ContainsFunc(own, func(row []string) bool { return row[0] == table.Schema && row[1] == table.Name })
			if err == nil && (listed || complaint != nil && slices.Contains(accessDenied, complaint.Code)) {
				err = in.addColumns(columns, table, "FIND_IN_SET('select', privileges)")
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
}

// Columns returns the columns of tables that the login can see.
func (d *Database) Columns(ctx context.Context, tables []classify.Table) (map[classify.Table][]string, error) {
	columns := map[classify.Table][]string{}
	return columns, d.inspect(ctx, func(in inspector) error {
		for _, table := range tables {
			if err := in.addColumns(columns, table, "TRUE"); err != nil {
				return err
			}
		}
		return nil
	})
}

// Indexed returns the columns of every index that the login can see, outside the server's own databases.
func (d *Database) Indexed(ctx context.Context) (indexed []upstream.IndexedColumn, err error) {
	err = d.inspect(ctx, func(in inspector) error {
		rows, err := in.rows("SELECT table_schema, table_name, column_name, index_name FROM information_schema.statistics " +
			"WHERE column_name IS NOT NULL AND table_schema NOT IN ('mysql', 'sys', 'performance_schema') ORDER BY 1, 2, 3, 4")
		indexed = upstream.IndexedColumns(rows)
		return err
	})
	return indexed, err
}

// Prepare has the server resolve statements, and runs none. It returns the first complaint about one.
func (d *Database) Prepare(ctx context.Context, statements []string) (at int, complaint string, err error) {
	err = d.inspect(ctx, func(in inspector) error {
		for i, statement := range statements {
			switch refused, err := in.prepare(statement); {
			case err != nil:
				return err
			case refused != nil && slices.Contains(passing, refused.Code):
				return refused
			case refused != nil:
				at, complaint = i, refused.Message
				return nil
			}
		}
		return nil
	})
	return at, complaint, err
}

// passing are the errors that say nothing about a statement.
var passing = []uint16{protocol.ER_LOCK_WAIT_TIMEOUT, protocol.ER_QUERY_INTERRUPTED, protocol.ER_MAX_PREPARED_STMT_COUNT_REACHED, protocol.ER_USER_LIMIT_REACHED}

// addColumns asks for one table by its name, so that the server opens no other.
func (in inspector) addColumns(columns map[classify.Table][]string, table classify.Table, condition string) error {
	rows, err := in.rows(fmt.Sprintf("SELECT table_name, column_name FROM information_schema.columns WHERE table_schema = %s AND table_name = %s AND %s ORDER BY ordinal_position",
		literal(table.Schema), literal(table.Name), condition))
	for _, row := range rows {
		if row[0] == table.Name { // the comparison may have ignored case
			columns[table] = append(columns[table], row[1])
		}
	}
	return err
}

// literal writes text so that nothing in it can be taken for SQL.
func literal(text string) string { return fmt.Sprintf("_utf8mb4 X'%x'", text) }
