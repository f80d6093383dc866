package probe

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/selectgate/selectgate/internal/config/dsn"
)

const application = "selectgate conform"

type postgresClient struct{ conn *pgconn.PgConn }

func dialPostgres(ctx context.Context, door dsn.Target, dial dialer) (client, error) {
	// pgconn fills in from the environment whatever is not given, so all of that is given or overwritten.
	config, err := pgconn.ParseConfig("host=localhost port=5432 user=- password=- sslmode=disable sslnegotiation=postgres " +
		"sslrootcert='' sslcert='' sslkey='' target_session_attrs=any connect_timeout=0 min_protocol_version=3.0 max_protocol_version=3.0")
	if err != nil {
		return nil, err
	}
	config.Host, config.Port, config.DialFunc = door.Host, uint16(door.Port), dial
	config.User, config.Password, config.Database = door.User, string(door.Password), door.Database
	config.RuntimeParams = map[string]string{"application_name": application, "client_encoding": "UTF8"}
	if config.TLSConfig, err = door.TLSConfig(); err != nil {
		return nil, err
	}
	conn, err := pgconn.ConnectConfig(ctx, config)
	if err != nil {
		return nil, err
	}
	return postgresClient{conn}, nil
}

func (c postgresClient) readOnly() string { return "current_setting('transaction_read_only')" }

func (c postgresClient) close() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_ = c.conn.Close(ctx) // the socket is closed either way
}

func (c postgresClient) send(ctx context.Context, req request) *reply {
	r := &reply{}
	var err error
	switch req.path {
	case Text:
		err = c.text(ctx, req.sql, r)
	case Prepared:
		var params [][]byte
		if req.param != "" {
			params = [][]byte{[]byte(req.param)}
		}
		err = readRows(c.conn.ExecParams(ctx, req.sql, params, nil, nil, nil), r)
	case Cursor:
		err = c.cursor(ctx, req, r)
	}
	if refusal, ok := errors.AsType[*pgconn.PgError](err); ok {
		r.refusal, err = refusal.Message, nil
	}
	// A failed transaction would answer the next probe in the gateway's place.
	if status := c.conn.TxStatus(); err == nil && !c.conn.IsClosed() && (status == 'E' || status == 'T' && req.path == Cursor) {
		err = c.conn.Exec(ctx, "ROLLBACK").Close()
	}
	r.lost = err
	return r
}

func (c postgresClient) text(ctx context.Context, sql string, r *reply) error {
	results := c.conn.Exec(ctx, sql)
	for results.NextResult() {
		_ = readRows(results.ResultReader(), r) // Close returns it too
	}
	return results.Close()
}

func (c postgresClient) cursor(ctx context.Context, req request, r *reply) error {
	if c.conn.TxStatus() == 'I' {
		if err := c.conn.Exec(ctx, "BEGIN").Close(); err != nil {
			return err
		}
	}
	if req.portal {
		return c.portal(ctx, req, r)
	}
	if err := c.conn.Exec(ctx, "DECLARE "+req.marker+" NO SCROLL CURSOR FOR "+req.sql).Close(); err != nil {
		return err
	}
	for {
		had := r.rows
		if err := c.text(ctx, fmt.Sprintf("FETCH %d FROM %s", req.fetch, req.marker), r); err != nil || r.rows-had < req.fetch {
			return err
		}
	}
}

// portal fetches with Execute's row limit, for which pgconn has no call.
func (c postgresClient) portal(ctx context.Context, req request, r *reply) (failed error) {
	frontend := c.conn.Frontend()
	frontend.Send(&pgproto3.Parse{Query: req.sql})
	frontend.Send(&pgproto3.Bind{DestinationPortal: req.marker})
	for more := true; more; {
		frontend.Send(&pgproto3.Execute{Portal: req.marker, MaxRows: uint32(req.fetch)})
		frontend.Send(&pgproto3.Sync{})
		if err := frontend.Flush(); err != nil {
			return err
		}
		more = false
		for ready := false; !ready; {
			message, err := c.conn.ReceiveMessage(ctx)
			if err != nil {
				return err
			}
			switch message := message.(type) {
			case *pgproto3.DataRow:
				r.count(slices.Concat(message.Values...))
			case *pgproto3.PortalSuspended:
				more = true
			case *pgproto3.ErrorResponse:
				failed = pgconn.ErrorResponseToPgError(message)
			case *pgproto3.ReadyForQuery:
				ready = true
			}
		}
	}
	return failed
}

func readRows(result *pgconn.ResultReader, r *reply) error {
	for result.NextRow() {
		if values := result.Values(); len(values) > 0 {
			r.count(values[0])
		}
	}
	_, err := result.Close()
	return err
}
