package link

import (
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
	config, err := connectionConfig(&target)
	if err != nil {
		return nil, err
	}
	maps.Copy(config.RuntimeParams, settings)
	ctx, cancel := context.WithTimeout(ctx, Patience)
	defer cancel()
	return pgconn.ConnectConfig(ctx, config)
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
