package catalog

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/go-mysql-org/go-mysql/client"
	protocol "github.com/go-mysql-org/go-mysql/mysql"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/classify/mysql"
)

const (
	maxDatabases = 256
	maxRows      = 1_000_000
)

// A server's defaults could cut a listing short, hold a snapshot open, or change how a view is printed.
var setup = []string{
	"SET NAMES utf8mb4",
	"SET SESSION sql_mode = '', autocommit = 1, sql_select_limit = 18446744073709551615, sql_big_selects = 1, sql_quote_show_create = 1, lock_wait_timeout = 10",
	"SET SESSION TRANSACTION READ ONLY",
}

// A reader reads the server's catalog over one connection. It is not safe for concurrent use.
type reader struct {
	database string
	connect  func(context.Context) (*client.Conn, error)
	conn     *client.Conn
}

func (r *reader) disconnect() {
	if r.conn != nil {
		_ = r.conn.Close() // nothing was written that could be lost
		r.conn = nil
	}
}

// read returns the server's functions and the relations of some databases.
func (r *reader) read(ctx context.Context, databases []string) (mysql.Contents, error) {
	if len(databases) > maxDatabases {
		return mysql.Contents{}, fmt.Errorf("more than %d databases are in use", maxDatabases)
	}
	reused := r.conn != nil
	contents, err := r.attempt(ctx, databases)
	if err != nil && reused && ctx.Err() == nil {
		// The server may have dropped the connection while it was idle.
		return r.attempt(ctx, databases)
	}
	return contents, err
}

func (r *reader) attempt(ctx context.Context, databases []string) (contents mysql.Contents, err error) {
	var statements []string
	if r.conn == nil {
		conn, err := r.connect(ctx)
		if err != nil {
			return contents, fmt.Errorf("connecting: %w", err)
		}
		r.conn, statements = conn, setup
	}
	// The client takes no context, so closing its socket is the way to interrupt it.
	socket := r.conn.Conn.Conn
	stop := context.AfterFunc(ctx, func() { _ = socket.Close() })
	defer func() {
		if !stop() {
			err = context.Cause(ctx)
		}
		if err != nil {
			r.disconnect()
		}
	}()
	for _, statement := range statements {
		if _, err := r.conn.Execute(statement); err != nil {
			return contents, fmt.Errorf("setting up the connection: %w", err)
		}
	}
	return r.contents(databases)
}

func (r *reader) contents(databases []string) (mysql.Contents, error) {
	contents := mysql.Contents{Database: r.database}
	err := r.rows("SELECT VERSION(), CAST(@@lower_case_table_names AS CHAR)", func(row []string) {
		contents.MariaDB, contents.FoldNames = strings.Contains(row[0], "MariaDB"), row[1] != "0"
		var major, minor, patch int
		_, _ = fmt.Sscanf(row[0], "%d.%d.%d", &major, &minor, &patch) // a part that is missing counts as 0
		contents.Version = major*10000 + minor*100 + patch
	})
	if err != nil {
		return contents, fmt.Errorf("reading the server's settings: %w", err)
	}
	if contents.Functions, err = r.functions(); err != nil {
		return contents, fmt.Errorf("listing functions: %w", err)
	}
	for _, database := range databases {
		if contents.FoldNames {
			database = strings.ToLower(database)
		}
		relations, err := r.relations(database)
		if err != nil {
			return contents, fmt.Errorf("listing tables: %w", err)
		}
		contents.Relations = append(contents.Relations, relations...)
	}
	slices.SortFunc(contents.Relations, func(a, b mysql.Relation) int { return a.Compare(b.Table) })
	contents.Relations = slices.Compact(contents.Relations)
	return contents, nil
}

func (r *reader) functions() ([]classify.Table, error) {
	var functions []classify.Table
	add := func(row []string) { functions = append(functions, classify.Table{Schema: row[0], Name: row[1]}) }
	if err := r.rows("SELECT routine_schema, routine_name FROM information_schema.routines WHERE routine_type = 'FUNCTION'", add); err != nil {
		return nil, err
	}
	// Only a privileged login may list the loadable functions.
	if err := r.rows("SELECT '', name FROM mysql.func", add); err != nil && !isDenied(err) {
		return nil, err
	}
	slices.SortFunc(functions, classify.Table.Compare)
	return functions, nil
}

func isDenied(err error) bool {
	refusal, ok := errors.AsType[*protocol.MyError](err)
	return ok && (refusal.Code == protocol.ER_TABLEACCESS_DENIED_ERROR || refusal.Code == protocol.ER_DBACCESS_DENIED_ERROR ||
		refusal.Code == protocol.ER_COLUMNACCESS_DENIED_ERROR || refusal.Code == protocol.ER_NO_SUCH_TABLE)
}

func (r *reader) relations(database string) ([]mysql.Relation, error) {
	// No server has such a name, and comparing with it is an error.
	if strings.ContainsFunc(database, func(r rune) bool { return r > 0xffff }) {
		return nil, nil
	}
	// The name can come from a client, so it travels in hexadecimal.
	where := " WHERE table_schema = _utf8 x'" + hex.EncodeToString([]byte(database)) + "'"
	definitions := map[classify.Table]string{}
	err := r.rows("SELECT table_schema, table_name, view_definition FROM information_schema.views"+where, func(row []string) {
		definitions[classify.Table{Schema: row[0], Name: row[1]}] = row[2]
	})
	if err != nil {
		return nil, err
	}
	var relations []mysql.Relation
	err = r.rows("SELECT table_schema, table_name, table_type, engine FROM information_schema.tables"+where, func(row []string) {
		table := classify.Table{Schema: row[0], Name: row[1]}
		relations = append(relations, mysql.Relation{Table: table, View: row[2] == "VIEW", Definition: definitions[table], Engine: row[3]})
	})
	return relations, err
}

// rows runs a query whose columns are all text, and passes on each row, with NULL as "".
func (r *reader) rows(query string, each func([]string)) error {
	var result protocol.Result
	count := 0
	return r.conn.ExecuteSelectStreaming(query, &result, func(values []protocol.FieldValue) error {
		if count++; count > maxRows {
			return fmt.Errorf("the listing has more than %d rows", maxRows)
		}
		row := make([]string, len(values))
		for i := range values {
			if values[i].Type == protocol.FieldValueTypeString { // a NULL still holds the row before's bytes
				row[i] = string(values[i].AsString())
			}
		}
		each(row)
		return nil
	}, nil)
}
