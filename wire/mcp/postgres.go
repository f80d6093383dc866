package mcp

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/selectgate/selectgate/internal/config/dsn"
	"github.com/selectgate/selectgate/internal/postgres/proto"
)

type postgresConnection struct{ *pgconn.PgConn }

func connectPostgres(ctx context.Context, target dsn.Target, dial dialer) (connection, error) {
	// pgconn fills in from the environment whatever is not given, so all of that is given or overwritten.
	config, err := pgconn.ParseConfig("host=localhost port=5432 user=- password=- sslmode=disable sslnegotiation=postgres " +
		"sslrootcert='' sslcert='' sslkey='' target_session_attrs=any connect_timeout=0")
	if err != nil {
		return nil, err
	}
	config.Host, config.Port = target.Host, uint16(target.Port)
	config.User, config.Password, config.Database = target.User, string(target.Password), target.Database
	config.RuntimeParams = map[string]string{"application_name": application, "client_encoding": "UTF8"}
	maps.Copy(config.RuntimeParams, target.Params)
	if config.TLSConfig, err = target.TLSConfig(); err != nil {
		return nil, err
	}
	if target.TLS.Mode == "prefer" {
		config.Fallbacks = []*pgconn.FallbackConfig{{Host: config.Host, Port: config.Port}}
	}
	config.DialFunc = pgconn.DialFunc(dial)
	conn, err := pgconn.ConnectConfig(ctx, config)
	if answer, ok := errors.AsType[*pgconn.PgError](err); ok {
		return nil, errors.New(answer.Message) // once, and not for each way that was tried
	} else if err != nil {
		return nil, err
	}
	if conn.ParameterStatus(proto.MarkName) != proto.MarkValue {
		postgresConnection{conn}.close()
		return nil, ErrNotGateway
	}
	return postgresConnection{conn}, nil
}

func (c postgresConnection) close() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_ = c.Close(ctx) // the socket is closed either way, which stops a call that is running
}

func (c postgresConnection) read(ctx context.Context, sql string, params []value, into *page) error {
	types, err := c.execute(ctx, sql, params, into)
	if err != nil {
		return err
	}
	return c.nameTypes(ctx, types, into.columns)
}

// execute writes the messages itself, since only Execute can limit the rows with the text unchanged.
// Rows that are never fetched draw on no budget.
func (c postgresConnection) execute(ctx context.Context, sql string, params []value, into *page) (types []uint32, failure error) {
	bind := &pgproto3.Bind{Parameters: make([][]byte, len(params))}
	for i, param := range params {
		if param != nil {
			bind.Parameters[i] = []byte(textOf(param))
		}
	}
	out := c.Frontend()
	out.Send(&pgproto3.Parse{Query: sql})
	out.Send(bind)
	out.Send(&pgproto3.Describe{ObjectType: 'P'})
	out.Send(&pgproto3.Execute{MaxRows: uint32(into.wanted())})
	out.Send(&pgproto3.Sync{})
	if err := out.Flush(); err != nil {
		return nil, fmt.Errorf("sending the statement: %w", err)
	}
	for {
		message, err := c.ReceiveMessage(ctx)
		if last, ok := errors.AsType[*pgconn.PgError](err); ok {
			return nil, postgresError(last)
		} else if err != nil {
			return nil, fmt.Errorf("reading the gateway's answer: %w", err)
		}
		switch m := message.(type) {
		case *pgproto3.RowDescription:
			into.columns = into.columns[:0]
			for _, field := range m.Fields {
				types, into.columns = append(types, field.DataTypeOID), append(into.columns, column{Name: string(field.Name)})
			}
		case *pgproto3.DataRow:
			row := make([]value, len(types))
			for i, text := range m.Values[:min(len(m.Values), len(row))] {
				row[i] = postgresValue(types[i], text)
			}
			into.add(row)
		case *pgproto3.NoticeResponse:
			if !into.remark(m.Message) {
				into.warn(m.Message)
			}
		case *pgproto3.ErrorResponse:
			failure = postgresError(pgconn.ErrorResponseToPgError(m))
		case *pgproto3.ReadyForQuery:
			return types, failure
		case *pgproto3.CopyOutResponse:
			return nil, errors.New("COPY gives no rows that this tool can show; send the SELECT by itself")
		case *pgproto3.ParseComplete, *pgproto3.BindComplete, *pgproto3.NoData, *pgproto3.PortalSuspended,
			*pgproto3.CommandComplete, *pgproto3.EmptyQueryResponse, *pgproto3.ParameterStatus:
		default:
			return nil, fmt.Errorf("the gateway sent an unexpected %T", m)
		}
	}
}

func postgresError(answer *pgconn.PgError) error {
	failure := serverError{answer.Message}
	if !failure.refusal() {
		failure.message = strings.Join(strings.Fields(answer.Message+" (SQLSTATE "+answer.Code+") "+answer.Detail+" "+answer.Hint), " ")
	}
	return failure
}

func postgresValue(oid uint32, text []byte) value {
	if text == nil {
		return nil
	}
	switch oid {
	case pgtype.BoolOID:
		return string(text) == "t"
	case pgtype.Int2OID, pgtype.Int4OID, pgtype.Int8OID, pgtype.OIDOID:
		return integer(string(text))
	case pgtype.Float4OID, pgtype.Float8OID:
		return float(string(text))
	default:
		return textOrHex(text)
	}
}

// nameTypes asks the catalog only about types that are not built in.
func (c postgresConnection) nameTypes(ctx context.Context, types []uint32, columns []column) error {
	builtIn := pgtype.NewMap()
	unknown := map[string][]*column{}
	for i, oid := range types {
		if known, ok := builtIn.TypeForOID(oid); ok {
			columns[i].Type = known.Name
		} else {
			number := strconv.FormatUint(uint64(oid), 10)
			columns[i].Type, unknown[number] = "oid "+number, append(unknown[number], &columns[i])
		}
	}
	if len(unknown) == 0 {
		return nil
	}
	names, list := newPage(len(unknown)), "{"+strings.Join(slices.Sorted(maps.Keys(unknown)), ",")+"}"
	_, err := c.execute(ctx, "SELECT oid, typname FROM pg_catalog.pg_type WHERE oid = ANY ($1::oid[])", []value{list}, names)
	for _, row := range names.rows {
		for _, named := range unknown[textOf(row[0])] {
			named.Type = textOf(row[1])
		}
	}
	if _, answered := errors.AsType[serverError](err); answered {
		return nil // the rows are sound, and may have spent the last of a budget
	}
	return err
}
