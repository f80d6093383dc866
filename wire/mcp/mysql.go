package mcp

import (
	"bytes"
	"cmp"
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/go-sql-driver/mysql"

	"github.com/selectgate/selectgate/internal/config/dsn"
	"github.com/selectgate/selectgate/internal/gate/remark"
	"github.com/selectgate/selectgate/internal/mysql/proto"
)

type mysqlConnection struct {
	pool *sql.DB
	*sql.Conn
}

func connectMySQL(ctx context.Context, target dsn.Target, dial dialer) (connection, error) {
	config := mysql.NewConfig()
	config.Net, config.Addr = target.Address()
	config.User, config.Passwd, config.DBName = target.User, string(target.Password), target.Database
	config.ConnectionAttributes, config.Logger = "program_name:"+application, &mysql.NopLogger{}
	config.DialFunc, config.AllowFallbackToPlaintext = dial.toGateway, target.TLS.Mode == "prefer"
	var err error
	if config.TLS, err = target.TLSConfig(); err != nil {
		return nil, err
	}
	connector, err := mysql.NewConnector(config)
	if err != nil {
		return nil, err
	}
	pool := sql.OpenDB(connector)
	conn, err := pool.Conn(ctx)
	if err != nil {
		_ = pool.Close() // it holds nothing
		if answer, ok := errors.AsType[*mysql.MySQLError](err); ok {
			return nil, errors.New(answer.Message)
		}
		return nil, err
	}
	return mysqlConnection{pool, conn}, nil
}

// toGateway looks at the greeting before the driver does, so a database is never even sent a login.
func (dial dialer) toGateway(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := dial(ctx, network, address)
	if err != nil {
		return nil, err
	}
	hangUp := func() { _ = conn.Close() } // nothing has been sent
	defer context.AfterFunc(ctx, hangUp)()

	const maxGreeting = 1024
	var seen bytes.Buffer
	greeting, err := proto.ReadExactly(io.TeeReader(conn, &seen), new(byte), maxGreeting)
	if err != nil {
		hangUp()
		return nil, fmt.Errorf("no MySQL greeting came from %s: %w", address, cmp.Or(ctx.Err(), err))
	}
	if !proto.Marked(greeting) {
		hangUp()
		return nil, ErrNotGateway
	}
	return replayed{conn, io.MultiReader(&seen, conn)}, nil
}

// A replayed connection gives again what has been read of it.
type replayed struct {
	net.Conn
	in io.Reader
}

func (r replayed) Read(p []byte) (int, error) { return r.in.Read(p) }

func (c mysqlConnection) close() {
	// The socket is closed either way, which stops a call that is running.
	_ = c.Close()
	_ = c.pool.Close()
}

func (c mysqlConnection) read(ctx context.Context, text string, params []value, into *page) error {
	err := c.execute(ctx, text, params, into)
	if answer, ok := errors.AsType[*mysql.MySQLError](err); ok {
		failure := serverError{answer.Message}
		if !failure.refusal() {
			failure.message += fmt.Sprintf(" (error %d)", answer.Number)
		}
		return failure
	}
	return err
}

func (c mysqlConnection) execute(ctx context.Context, text string, params []value, into *page) error {
	// This limits the rows with the text unchanged, and rows that are never sent draw on no budget.
	if !strings.HasPrefix(text, mysqlExplain) { // it would change the plan
		if _, err := c.ExecContext(ctx, "SET SESSION sql_select_limit = "+strconv.Itoa(into.wanted())); err != nil {
			return err
		}
	}
	if hungUp, err := c.fetch(ctx, text, params, into); hungUp || err != nil {
		return err
	}
	remarks := newPage(mostRows)
	if hungUp, err := c.fetch(ctx, remark.Query, nil, remarks); hungUp || err != nil {
		return cmp.Or(err, errors.New("the statement reads too many masked columns; select fewer"))
	}
	for _, row := range remarks.rows {
		into.remark(textOf(row[0]))
	}
	warnings := newPage(maxWarnings)
	if _, err := c.fetch(ctx, "SHOW WARNINGS LIMIT "+strconv.Itoa(maxWarnings), nil, warnings); err != nil {
		return err // without them, a truncated result would pass for the whole
	}
	for _, row := range warnings.rows {
		if row[0] != "Note" {
			into.warn(textOf(row[len(row)-1]))
		}
	}
	return nil
}

func (c mysqlConnection) fetch(ctx context.Context, text string, params []value, into *page) (hungUp bool, err error) {
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	arguments := make([]any, len(params))
	for i, param := range params {
		arguments[i] = mysqlArgument(param)
	}
	rows, err := c.QueryContext(ctx, text, arguments...)
	if err != nil {
		return false, err
	}
	defer func() { _ = rows.Close() }() // Err has reported any failure
	types, err := rows.ColumnTypes()
	if err != nil {
		return false, err
	}
	cells, pointers := make([]any, len(types)), make([]any, len(types))
	into.columns = make([]column, len(types))
	for i, described := range types {
		pointers[i], into.columns[i] = &cells[i], column{described.Name(), strings.ToLower(described.DatabaseTypeName())}
	}
	for count := 1; rows.Next(); count++ {
		if count > into.wanted() { // the statement has a LIMIT of its own, which outranks the session's
			hangUp()
			return true, nil
		}
		if err := rows.Scan(pointers...); err != nil {
			return false, err
		}
		row := make([]value, len(cells))
		for i, cell := range cells {
			row[i] = mysqlValue(into.columns[i].Type, cell)
		}
		into.add(row)
	}
	return false, rows.Err()
}

// mysqlArgument sends a number that is no integer as its digits, since a float64 would change them.
func mysqlArgument(param value) any {
	number, ok := param.(json.Number)
	if !ok {
		return param
	}
	if signed, err := number.Int64(); err == nil {
		return signed
	}
	if unsigned, err := strconv.ParseUint(string(number), 10, 64); err == nil {
		return unsigned
	}
	return string(number)
}

var mysqlBinaryTypes = []string{"binary", "varbinary", "tinyblob", "blob", "mediumblob", "longblob", "bit", "geometry", "vector"}

func mysqlValue(columnType string, cell any) value {
	switch cell := cell.(type) {
	case nil:
		return nil
	case int64, uint64:
		return integer(fmt.Sprint(cell))
	case float32, float64:
		return float(fmt.Sprint(cell))
	case []byte:
		if slices.Contains(mysqlBinaryTypes, columnType) {
			return hexadecimal(cell)
		}
		return textOrHex(cell)
	default:
		return fmt.Sprint(cell)
	}
}
