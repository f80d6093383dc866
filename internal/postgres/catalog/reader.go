package catalog

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
)

// readTimeout bounds one read of the catalog, with the connecting.
const readTimeout = 10 * time.Second

// preamble holds for the one transaction of a read, so it needs nothing from the login's own
// settings and survives a pooler. With this search path no user's object can stand in for a built-in.
const preamble = `SELECT pg_catalog.set_config('search_path', 'pg_catalog, pg_temp', true),
	pg_catalog.set_config('transaction_read_only', 'on', true),
	pg_catalog.set_config('statement_timeout', '10s', true),
	pg_catalog.set_config('jit', 'off', true),
	pg_catalog.set_config('max_parallel_workers_per_gather', '0', true)`

// A reader runs the catalog's queries on one connection. It is not safe for concurrent use.
type reader struct {
	connect func(context.Context) (*pgconn.PgConn, error)
	conn    *pgconn.PgConn
}

// read runs a query whose rows are one JSON value each, and decodes them.
func read[Row any](ctx context.Context, r *reader, sql string, params ...[]byte) ([]Row, error) {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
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
		if err := r.open(ctx); err != nil {
			return nil, err
		}
	}
	var batch pgconn.Batch
	batch.ExecParams(preamble, nil, nil, nil, nil)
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

func (r *reader) open(ctx context.Context) error {
	conn, err := r.connect(ctx)
	if err != nil {
		return fmt.Errorf("connecting: %w", err)
	}
	r.conn = conn
	encoding := "UTF8"
	if conn.ParameterStatus("server_encoding") == "SQL_ASCII" {
		encoding = "SQL_ASCII" // its names can be any bytes, which it would refuse to send as UTF8
	}
	if conn.ParameterStatus("client_encoding") != encoding {
		if err := conn.Exec(ctx, "SET client_encoding = "+encoding).Close(); err != nil {
			r.disconnect()
			return fmt.Errorf("setting the encoding: %w", err)
		}
	}
	return nil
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
