package catalog

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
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

// A reader runs the catalog's queries on one connection.
type reader struct {
	life    context.Context
	connect func(context.Context) (*pgconn.PgConn, error)
	// timeout bounds one read, with the connecting.
	timeout time.Duration

	// turn is held to use the fields below.
	turn     chan struct{}
	conn     *pgconn.PgConn
	lastUsed time.Time
}

func newReader(life context.Context, connect func(context.Context) (*pgconn.PgConn, error), timeout time.Duration) *reader {
	return &reader{life: life, connect: connect, timeout: timeout, turn: make(chan struct{}, 1)}
}

// use runs work when its turn comes. The context that work gets also ends when the catalog is closed.
func (r *reader) use(ctx context.Context, work func(context.Context) error) error {
	select {
	case r.turn <- struct{}{}:
		defer func() { <-r.turn }()
	case <-ctx.Done():
		return fmt.Errorf("waiting for a turn: %w", context.Cause(ctx))
	}
	if r.life.Err() != nil {
		return errClosed
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(r.life, cancel)()
	defer func() { r.lastUsed = time.Now() }()
	return work(ctx)
}

func (r *reader) hangUp() { r.hangUpIfIdle(0) }

func (r *reader) hangUpIfIdle(idle time.Duration) {
	r.turn <- struct{}{}
	defer func() { <-r.turn }()
	if time.Since(r.lastUsed) >= idle {
		r.disconnect()
	}
}

// read runs a query whose rows are one JSON value each, and decodes them. The caller holds the turn.
func read[Row any](ctx context.Context, r *reader, sql string, params ...[]byte) ([]Row, error) {
	ctx, cancel := context.WithTimeout(ctx, r.timeout)
	defer cancel()
	reused := r.conn != nil
	values, err := r.run(ctx, sql, params)
	if err != nil && reused && r.conn == nil && ctx.Err() == nil {
		values, err = r.run(ctx, sql, params) // the server may have restarted since the last read
	}
	if err != nil {
		return nil, err
	}
	rows := make([]Row, len(values))
	for i, value := range values {
		if err := json.Unmarshal(value[0], &rows[i]); err != nil {
			return nil, fmt.Errorf("decoding a row: %w", err)
		}
	}
	return rows, nil
}

func (r *reader) run(ctx context.Context, sql string, params [][]byte) ([][][]byte, error) {
	if r.conn == nil {
		conn, err := r.connect(ctx)
		if err != nil {
			return nil, fmt.Errorf("connecting: %w", err)
		}
		r.conn = conn
	}
	encoding := "UTF8"
	if r.conn.ParameterStatus("server_encoding") == "SQL_ASCII" {
		encoding = "SQL_ASCII" // its names can be any bytes, which it would refuse to send as UTF8
	}
	var batch pgconn.Batch
	batch.ExecParams(preamble, [][]byte{[]byte(encoding), strconv.AppendInt(nil, r.timeout.Milliseconds(), 10)}, nil, nil, nil)
	batch.ExecParams(sql, params, nil, nil, nil)
	results, err := r.conn.ExecBatch(ctx, &batch).ReadAll()
	if err == nil && len(results) != 2 {
		err = errors.New("a result is missing")
	}
	if err != nil {
		if !unspellable(err) {
			r.disconnect()
		}
		return nil, fmt.Errorf("querying: %w", err)
	}
	return results[1].Rows, nil
}

func (r *reader) disconnect() {
	if r.conn != nil {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		_ = r.conn.Close(ctx) // the socket is closed whatever the error
		r.conn = nil
	}
}

// unspellable reports whether a parameter had a character that the database's encoding lacks.
func unspellable(err error) bool {
	failure, ok := errors.AsType[*pgconn.PgError](err)
	return ok && (failure.Code == "22P05" || failure.Code == "0A000") // the second comes from SQL_ASCII
}
