package catalog

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/go-mysql-org/go-mysql/client"
	protocol "github.com/go-mysql-org/go-mysql/mysql"
)

const maxRows = 1_000_000

// A server's defaults could cut a listing short, hold a snapshot open, or change how a view is printed.
var setup = []string{
	"SET NAMES utf8mb4",
	"SET SESSION sql_mode = '', autocommit = 1, sql_select_limit = 18446744073709551615, sql_big_selects = 1, sql_quote_show_create = 1, " +
		"lock_wait_timeout = 10 /*M! * 0, max_error_count = 65535 */",
	"SET SESSION TRANSACTION READ ONLY",
}

// A reader lends one connection to one caller at a time.
type reader struct {
	life    context.Context
	connect func(context.Context) (*client.Conn, error)
	// turn is a lock that can be waited for with a context. Its holder owns conn.
	turn chan struct{}
	conn *conn
}

type conn struct{ *client.Conn }

func newReader(life context.Context, connect func(context.Context) (*client.Conn, error)) *reader {
	return &reader{life: life, connect: connect, turn: make(chan struct{}, 1)}
}

func (r *reader) use(ctx context.Context, work func(*conn) error) error {
	select {
	case r.turn <- struct{}{}:
		defer func() { <-r.turn }()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	if r.life.Err() != nil {
		return errClosed
	}
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	defer context.AfterFunc(r.life, cancel)()
	reused := r.conn != nil
	err := r.attempt(ctx, work)
	if err != nil && reused && ctx.Err() == nil { // the server may have dropped the connection while it was idle
		return r.attempt(ctx, work)
	}
	return err
}

func (r *reader) attempt(ctx context.Context, work func(*conn) error) (err error) {
	var statements []string
	if r.conn == nil {
		opened, err := r.connect(ctx)
		if err != nil {
			return fmt.Errorf("connecting: %w", err)
		}
		r.conn, statements = &conn{opened}, setup
	}
	// The client takes no context, so closing its socket is the way to interrupt it.
	socket := r.conn.Conn.Conn.Conn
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
			return fmt.Errorf("setting up the connection: %w", err)
		}
	}
	return work(r.conn)
}

func (r *reader) disconnect() {
	if r.conn != nil {
		_ = r.conn.Quit()  // a courtesy, which keeps the server's count of aborted clients down
		_ = r.conn.Close() // nothing was written that could be lost
		r.conn = nil
	}
}

func (r *reader) hangUp() {
	r.turn <- struct{}{}
	r.disconnect()
	<-r.turn
}

// hangUpIfIdle leaves the connection to a caller that has it, who will do the same.
func (r *reader) hangUpIfIdle() {
	select {
	case r.turn <- struct{}{}:
		r.disconnect()
		<-r.turn
	default:
	}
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
