package inspect

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"

	protocol "github.com/go-mysql-org/go-mysql/mysql"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/upstream"
)

// Names lists the tables, views and stored functions that the login can see, its own database's first.
// It asks for names alone, which MariaDB gives without opening a table or waiting for its lock.
func (d *Database) Names(ctx context.Context) (*upstream.Names, error) {
	names := &upstream.Names{}
	return names, d.inspect(ctx, func(in inspector) error {
		tables, err := in.rows("SELECT table_schema, table_name FROM information_schema.tables ORDER BY table_schema <> DATABASE(), 1, 2")
		if err != nil {
			return fmt.Errorf("listing tables: %w", err)
		}
		for _, row := range tables {
			names.Tables = append(names.Tables, classify.Table{Schema: row[0], Name: row[1]})
		}
		functions, err := in.rows("SELECT routine_schema, routine_name FROM information_schema.routines WHERE routine_type = 'FUNCTION' ORDER BY routine_schema <> DATABASE(), 1, 2")
		for _, row := range functions {
			names.Functions = append(names.Functions, upstream.Function{Schema: row[0], Name: row[1]})
		}
		return err
	})
}

// prepare has the server resolve a statement, and never runs it. It returns the server's complaint, if any.
func (in inspector) prepare(sql string) (*protocol.MyError, error) {
	statement, err := in.Prepare(sql)
	if complaint, ok := errors.AsType[*protocol.MyError](err); ok {
		return complaint, nil
	} else if err != nil {
		return nil, err
	}
	return nil, statement.Close()
}

// failsWith reports whether preparing a statement fails with one of the codes.
func (d *Database) failsWith(ctx context.Context, sql string, codes ...uint16) (fails bool, err error) {
	err = d.inspect(ctx, func(in inspector) error {
		complaint, err := in.prepare(sql)
		fails = complaint != nil && slices.Contains(codes, complaint.Code)
		return err
	})
	return fails, err
}

var accessDenied = []uint16{protocol.ER_DBACCESS_DENIED_ERROR, protocol.ER_TABLEACCESS_DENIED_ERROR, protocol.ER_COLUMNACCESS_DENIED_ERROR}

// MayHide reports whether the login lacks the grant to read all of a table of that name. The server
// then leaves the table, or some of its columns, out of every list, and does not say whether they exist.
func (d *Database) MayHide(ctx context.Context, table classify.Table) (bool, error) {
	return d.failsWith(ctx, "SELECT * FROM "+quote(table.Schema, table.Name), accessDenied...)
}

var plainName = regexp.MustCompile(`^[A-Za-z_]\w*$`)

// HasUnlisted reports whether there is a built-in or loadable function of that name, which no catalog
// lists. The server takes any other name for a stored function's, and complains that it has none.
func (d *Database) HasUnlisted(ctx context.Context, function string) (bool, error) {
	if !plainName.MatchString(function) {
		return false, nil
	}
	unknown, err := d.failsWith(ctx, "SELECT "+function+"()", protocol.ER_SP_DOES_NOT_EXIST, protocol.ER_PROCACCESS_DENIED_ERROR, protocol.ER_FUNC_INEXISTENT_NAME_COLLISION)
	return err == nil && !unknown, err
}
