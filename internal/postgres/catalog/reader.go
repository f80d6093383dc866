package catalog

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/selectgate/selectgate/internal/upstream/facts"
)

// preamble holds for the one transaction of a read, so it needs nothing from the login's own
// settings and survives a pooler. With this search path no user's object can stand in for a built-in.
const preamble = `SELECT pg_catalog.set_config('search_path', 'pg_catalog, pg_temp', true),
	pg_catalog.set_config('transaction_read_only', 'on', true),
	pg_catalog.set_config('client_encoding', $1, true),
	pg_catalog.set_config('statement_timeout', $2, true),
	pg_catalog.set_config('quote_all_identifiers', 'off', true),
	pg_catalog.set_config('jit', 'off', true),
	pg_catalog.set_config('max_parallel_workers_per_gather', '0', true)`

// A conn runs the catalog's queries.
type conn struct {
	*pgconn.PgConn
	// timeout bounds one query.
	timeout time.Duration
}

func newReader(connect func(context.Context) (*pgconn.PgConn, error), timeout time.Duration) *facts.Reader[*conn] {
	return facts.NewReader(func(ctx context.Context) (*conn, error) {
		ctx, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		opened, err := connect(ctx)
		return &conn{opened, timeout}, err
	})
}

func (c *conn) HangUp() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_ = c.Close(ctx) // the socket is closed whatever the error
}

// read runs a query whose rows are one JSON value each, and decodes them.
func read[Row any](ctx context.Context, c *conn, sql string, params ...[]byte) ([]Row, error) {
	ctx, cancel := context.WithTimeout(ctx, c.timeout)
	defer cancel()
	encoding := "UTF8"
	if c.ParameterStatus("server_encoding") == "SQL_ASCII" {
		encoding = "SQL_ASCII" // its names can be any bytes, which it would refuse to send as UTF8
	}
	var batch pgconn.Batch
	batch.ExecParams(preamble, [][]byte{[]byte(encoding), strconv.AppendInt(nil, c.timeout.Milliseconds(), 10)}, nil, nil, nil)
	batch.ExecParams(sql, params, nil, nil, nil)
	results, err := c.ExecBatch(ctx, &batch).ReadAll()
	if err == nil && len(results) != 2 {
		err = errors.New("a result is missing")
	}
	if err != nil {
		return nil, fmt.Errorf("querying: %w", err)
	}
	rows := make([]Row, len(results[1].Rows))
	for i, values := range results[1].Rows {
		if err := json.Unmarshal(values[0], &rows[i]); err != nil {
			return nil, fmt.Errorf("decoding a row: %w", err)
		}
	}
	return rows, nil
}

// unspellable reports whether a parameter had a character that the database's encoding lacks.
func unspellable(err error) bool {
	failure, ok := errors.AsType[*pgconn.PgError](err)
	return ok && (failure.Code == "22P05" || failure.Code == "0A000") // the second comes from SQL_ASCII
}
