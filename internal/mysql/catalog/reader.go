package catalog

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/go-mysql-org/go-mysql/client"
	protocol "github.com/go-mysql-org/go-mysql/mysql"

	"github.com/selectgate/selectgate/internal/upstream/facts"
)

const maxRows = 1_000_000

// A server's defaults could cut a listing short, hold a snapshot open, or change how a view is printed.
var setup = []string{
	"SET NAMES utf8mb4",
	"SET SESSION sql_mode = '', autocommit = 1, sql_select_limit = 18446744073709551615, sql_big_selects = 1, sql_quote_show_create = 1, " +
		"lock_wait_timeout = 10 /*M! * 0, max_error_count = 65535 */",
	"SET SESSION TRANSACTION READ ONLY",
}

// A conn runs the catalog's queries.
type conn struct{ *client.Conn }

const readTimeout = 30 * time.Second

func newReader(connect func(context.Context) (*client.Conn, error)) *facts.Reader[*conn] {
	return facts.NewReader(func(ctx context.Context) (*conn, error) {
		opened, err := connect(ctx)
		if err != nil {
			return nil, err
		}
		c := &conn{opened}
		if err = c.within(ctx, (*conn).setUp); err != nil {
			c.HangUp()
		}
		return c, err
	})
}

func (c *conn) setUp() error {
	for _, statement := range setup {
		if _, err := c.Execute(statement); err != nil {
			return fmt.Errorf("setting up the connection: %w", err)
		}
	}
	return nil
}

func use(ctx context.Context, r *facts.Reader[*conn], work func(*conn) error) error {
	return r.Use(ctx, func(ctx context.Context, c *conn) error { return c.within(ctx, work) })
}

// within ends work with ctx. The client takes no context, so closing its socket is the way to interrupt it.
func (c *conn) within(ctx context.Context, work func(*conn) error) error {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	socket := c.Conn.Conn.Conn
	stop := context.AfterFunc(ctx, func() { _ = socket.Close() })
	if err := work(c); stop() {
		return err
	}
	return context.Cause(ctx)
}

func (c *conn) HangUp() {
	_ = c.Quit()  // a courtesy, which keeps the server's count of aborted clients down
	_ = c.Close() // nothing was written that could be lost
}

// errLocked says that an answer leaves out a relation that another statement holds. Only MariaDB
// opens the relations that it lists, and it is told not to wait for them.
var errLocked = errors.New("a relation is locked")

// rows runs a query whose columns are all text, and passes on each row, with NULL as "".
func (c *conn) rows(query string, each func([]string)) error {
	var result protocol.Result
	count := 0
	return c.ExecuteSelectStreaming(query, &result, func(values []protocol.FieldValue) error {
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

// listing is rows for a query on relations. It can return errLocked.
func (c *conn) listing(query string, each func([]string)) error {
	err := c.rows(query, each)
	if hasCode(err, protocol.ER_LOCK_WAIT_TIMEOUT) {
		return errLocked
	}
	if err != nil || !strings.Contains(c.GetServerVersion(), "MariaDB") {
		return err
	}
	warnings, err := c.Execute("SHOW WARNINGS") // the client does not pass on their number
	if err != nil {
		return err
	}
	for _, row := range warnings.Values {
		if row[1].AsUint64() == protocol.ER_LOCK_WAIT_TIMEOUT {
			return errLocked
		}
	}
	return nil
}

func hasCode(err error, codes ...uint16) bool {
	failure, ok := errors.AsType[*protocol.MyError](err)
	return ok && slices.Contains(codes, failure.Code)
}
