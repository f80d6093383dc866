package inspect

import (
	"context"
	"fmt"
	"slices"

	"github.com/selectgate/selectgate/classify"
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
