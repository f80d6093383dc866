package link

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/selectgate/selectgate/internal/config/dsn"
)

// Patience is how long the server gets for a login, or for statements of the gateway's own.
const Patience = 5 * time.Second

// Connect logs in with the DSN's settings, and over them the given ones. No guard is among them: a
// pooler would turn the login down, or drop the guard without a word.
func Connect(ctx context.Context, target dsn.Target, settings map[string]string) (*pgconn.PgConn, error) {
	return connect(ctx, target, new(dsn.Server), settings)
}

// connect also says which of the target's servers it has reached.
func connect(ctx context.Context, target dsn.Target, reached *dsn.Server, settings map[string]string) (*pgconn.PgConn, error) {
	return dsn.Connect(ctx, target, Patience, func(ctx context.Context, one dsn.Target) (*pgconn.PgConn, error) {
		*reached = one.Server()
		config, err := connectionConfig(&one)
		if err != nil {
			return nil, err
		}
		maps.Copy(config.RuntimeParams, settings)
		conn, err := pgconn.ConnectConfig(ctx, config)
		if rejects(err, one) {
			return nil, dsn.Rejection{Err: err}
		} else if err != nil {
			return nil, err
		}
		if err := checkRole(ctx, conn, one.SessionAttrs); err != nil {
			_ = conn.Close(ctx) // nothing was done on it
			return nil, err
		}
		return conn, nil
	})
}

// rejects reports whether err turns the login down for good, and not because the server is down or busy.
func rejects(err error, target dsn.Target) bool {
	if refused, ok := errors.AsType[*pgconn.PgError](err); ok {
		switch refused.Code {
		case "28000", "28P01", "3D000", "42501", "42704", "22023": // the login, the database, or a setting in the DSN
			return true
		case "08P01": // PgBouncer's code for everything
			return strings.Contains(refused.Message, "authentication failed") || strings.HasPrefix(refused.Message, "no such")
		}
		return false
	}
	// pgconn has no types for these.
	return err != nil && (strings.Contains(err.Error(), "channel binding required") ||
		target.TLS.Mode != "prefer" && strings.Contains(err.Error(), "server refused TLS"))
}

// roles holds, for each value of target_session_attrs, its check and the error for a server that fails it.
var roles = map[string]struct {
	check pgconn.ValidateConnectFunc
	wrong error
}{
	"read-write": {pgconn.ValidateConnectTargetSessionAttrsReadWrite, pgconn.ErrReadOnlyConnection},
	"read-only":  {pgconn.ValidateConnectTargetSessionAttrsReadOnly, pgconn.ErrReadWriteConnection},
	"primary":    {pgconn.ValidateConnectTargetSessionAttrsPrimary, pgconn.ErrStandbyConnection},
	"standby":    {pgconn.ValidateConnectTargetSessionAttrsStandby, pgconn.ErrPrimaryConnection},
}

// checkRole is not left to pgconn, which under sslmode=prefer would ask again without TLS.
func checkRole(ctx context.Context, conn *pgconn.PgConn, attrs string) error {
	role, asked := roles[attrs]
	if !asked {
		return nil
	}
	err := role.check(ctx, conn)
	if errors.Is(err, role.wrong) {
		return dsn.ErrWrongRole
	}
	return err
}

// ConnectOwn is Connect for the gateway's own queries. It names itself only on a connection that is its
// alone: PgBouncer would leave the name there for a client that gives none.
func ConnectOwn(ctx context.Context, target dsn.Target) (*pgconn.PgConn, error) {
	conn, err := Connect(ctx, target, map[string]string{"client_encoding": "UTF8"})
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, Patience)
	defer cancel()
	const name = "SELECT pg_catalog.set_config('application_name', 'selectgate', false) WHERE pg_catalog.int8eq(pg_catalog.pg_backend_pid(), %d)"
	if err := conn.Exec(ctx, fmt.Sprintf(name, conn.PID())).Close(); err != nil {
		return nil, errors.Join(err, conn.Close(ctx))
	}
	return conn, nil
}

func connectionConfig(target *dsn.Target) (*pgconn.Config, error) {
	// pgconn fills in from the environment whatever is not given, so all of that is given or overwritten.
	config, err := pgconn.ParseConfig("host=localhost port=5432 user=- password=- sslmode=disable sslnegotiation=postgres " +
		"sslrootcert='' sslcert='' sslkey='' target_session_attrs=any connect_timeout=0 min_protocol_version=3.0 max_protocol_version=3.0")
	if err != nil {
		return nil, fmt.Errorf("preparing the connection: %w", err)
	}
	config.Host, config.Port = target.Host, uint16(target.Port) //nolint:gosec // checked by package dsn
	config.User, config.Password, config.Database = target.User, string(target.Password), target.Database
	config.ChannelBinding, config.RequireAuth = cmp.Or(target.ChannelBinding, "prefer"), ""
	config.DialFunc = (&net.Dialer{KeepAlive: 15 * time.Second}).DialContext
	config.RuntimeParams = map[string]string{}
	for name, value := range target.Params {
		config.RuntimeParams[strings.ToLower(name)] = value // or a setting could be there twice
	}
	if config.TLSConfig, err = target.TLSConfig(); err != nil {
		return nil, err
	}
	if target.TLS.Mode == "prefer" {
		config.Fallbacks = []*pgconn.FallbackConfig{{Host: config.Host, Port: config.Port}}
	}
	return config, nil
}
