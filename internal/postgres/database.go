// Package postgres runs a session's calls on a PostgreSQL server, and makes the result look like a
// direct connection.
//
// The gateway owns every transaction. A client's BEGIN, COMMIT, SAVEPOINT and SET never reach the
// server: they change a model of the session (transaction.go, settings.go), which the gateway acts
// out in its own words. So the server sees BEGIN READ ONLY and ROLLBACK and never COMMIT, and a
// transaction or a whole connection can be given up and rebuilt without the client's knowing.
//
// A client's other statements go through exchange (exchange.go), and only there. They use the
// extended protocol whatever the client used, since it takes one statement at a time, and since
// after an error the server skips to the next Sync: if BEGIN READ ONLY fails, nothing behind it runs.
// The one exception is relay.asQuery.
package postgres

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"strings"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"go.uber.org/zap"

	"github.com/selectgate/selectgate/internal/config/dsn"
	"github.com/selectgate/selectgate/internal/postgres/catalog"
)

// patience is how long the server gets for a login, or for statements of the gateway's own.
const patience = 5 * time.Second

// A Database is one upstream, shared by its sessions.
type Database struct {
	target  atomic.Pointer[dsn.Target]
	catalog *catalog.Catalog
	log     *zap.Logger
}

// Open returns a Database. It connects to nothing yet.
func Open(target dsn.Target, log *zap.Logger) *Database {
	d := &Database{log: log}
	d.Retarget(target)
	d.catalog = catalog.New(d.dialOwn)
	return d
}

// Retarget changes how connections are made from now on.
func (d *Database) Retarget(target dsn.Target) { d.target.Store(&target) }

// Close closes the catalog's connection. Sessions close their own.
func (d *Database) Close() { d.catalog.Close() }

// guards are in force on every connection. They are set at startup, which makes them what RESET ALL
// and DISCARD ALL return to.
var guards = map[string]string{
	"default_transaction_read_only": "on",
	"standard_conforming_strings":   "on", // the server must lex strings as the classifier does
	checkInterval:                   "250ms",
}

// checkInterval makes the server end a query whose connection has been closed.
const checkInterval = "client_connection_check_interval"

// dialOwn connects for the gateway's own queries.
func (d *Database) dialOwn(ctx context.Context) (*pgconn.PgConn, error) {
	return d.dial(ctx, map[string]string{"application_name": "selectgate", "client_encoding": "UTF8"})
}

// dial connects with the DSN's settings, then the given ones, then the guards.
func (d *Database) dial(ctx context.Context, settings map[string]string) (*pgconn.PgConn, error) {
	config, err := connectionConfig(d.target.Load())
	if err != nil {
		return nil, err
	}
	maps.Copy(config.RuntimeParams, settings)
	maps.Copy(config.RuntimeParams, guards)
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	conn, err := pgconn.ConnectConfig(ctx, config)
	if refused, ok := errors.AsType[*pgconn.PgError](err); ok && strings.Contains(refused.Message, checkInterval) {
		// Servers before 14, and those on Windows, lack it. They still obey a cancel.
		delete(config.RuntimeParams, checkInterval)
		conn, err = pgconn.ConnectConfig(ctx, config)
	}
	return conn, err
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
		config.RuntimeParams[strings.ToLower(name)] = value // or a guard could be there twice
	}
	if config.TLSConfig, err = target.TLSConfig(); err != nil {
		return nil, err
	}
	if target.TLS.Mode == "prefer" {
		config.Fallbacks = []*pgconn.FallbackConfig{{Host: config.Host, Port: config.Port}}
	}
	return config, nil
}

const powersQuery = `
SELECT power FROM (VALUES
  (1, 'is a superuser', EXISTS (SELECT FROM pg_roles WHERE rolsuper AND pg_has_role(oid, 'MEMBER'))),
  (2, 'can create roles or databases', EXISTS (SELECT FROM pg_roles WHERE (rolcreaterole OR rolcreatedb) AND pg_has_role(oid, 'MEMBER'))),
  (3, 'can reach the server''s files or programs', EXISTS (SELECT FROM pg_roles
      WHERE rolname IN ('pg_read_server_files', 'pg_write_server_files', 'pg_execute_server_program') AND pg_has_role(oid, 'MEMBER'))),
  (4, 'can change tables', EXISTS (SELECT FROM pg_class WHERE relkind IN ('r', 'p') AND relpersistence <> 't'
      AND has_table_privilege(oid, 'INSERT, UPDATE, DELETE, TRUNCATE')))
) AS powers(rank, power, held) WHERE held ORDER BY rank LIMIT 1`

// Powers names the worst thing that the upstream login can do beyond reading, or returns "".
func (d *Database) Powers(ctx context.Context) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	conn, err := d.dial(ctx, map[string]string{"application_name": "selectgate", "search_path": "pg_catalog"})
	if err != nil {
		return "", err
	}
	defer conn.Close(ctx) //nolint:errcheck // the answer is in by then
	result := conn.ExecParams(ctx, powersQuery, nil, nil, nil, nil).Read()
	if result.Err != nil || len(result.Rows) == 0 {
		return "", result.Err
	}
	return string(result.Rows[0][0]), nil
}
