// Package postgres runs a session's calls on a PostgreSQL server, and makes the result look like a
// direct connection. It joins the parts below it: a session says what the client believes, a link
// from the pool brings a server into line with that, and the catalog has the facts for the classifier.
package postgres

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"go.uber.org/zap"

	pgclassify "github.com/selectgate/selectgate/classify/postgres"
	"github.com/selectgate/selectgate/internal/config/dsn"
	"github.com/selectgate/selectgate/internal/postgres/catalog"
	"github.com/selectgate/selectgate/internal/postgres/inspect"
	"github.com/selectgate/selectgate/internal/postgres/link"
	"github.com/selectgate/selectgate/internal/postgres/session"
	"github.com/selectgate/selectgate/internal/upstream/pool"
	"github.com/selectgate/selectgate/internal/upstream/verdicts"
)

// A Database is one upstream, shared by its sessions.
type Database struct {
	target atomic.Pointer[dsn.Target]
	hosts  *verdicts.Hosts[pgclassify.Session]
	pool   pool.Pool[*link.Link]
	log    *zap.Logger

	// logins holds those that the server has lately confirmed, by their startup settings. A client
	// that comes with the same ones needs no round trip.
	mu     sync.Mutex
	logins map[string]session.Login
	since  time.Time
}

const (
	maxLogins    = 64
	loginsExpire = time.Minute
)

// Open returns a Database. It connects to nothing yet.
func Open(target dsn.Target, log *zap.Logger) *Database {
	d := &Database{log: log}
	d.Retarget(target)
	d.hosts = verdicts.NewHosts(&d.target, func(target func() dsn.Target) verdicts.Catalog[pgclassify.Session] {
		return catalog.New(func(ctx context.Context) (*pgconn.PgConn, error) { return link.ConnectOwn(ctx, target()) })
	}, inspect.Ping)
	return d
}

// Retarget changes how links are made from now on. New sessions get new links.
func (d *Database) Retarget(target dsn.Target) {
	d.target.Store(&target)
	d.pool.Configure(target.PoolSize)
	d.mu.Lock()
	defer d.mu.Unlock()
	d.logins = nil
}

// Close closes the catalogs' connections and the pool.
func (d *Database) Close() {
	d.pool.Close()
	d.hosts.Close()
}

// Powers names the worst thing that the upstream login can do beyond reading, or returns "".
func (d *Database) Powers(ctx context.Context) (string, error) {
	return inspect.WorstPower(ctx, *d.target.Load())
}

func (d *Database) newSeat(agent string) *pool.Seat[*link.Link] {
	dial := func(ctx context.Context) (*link.Link, error) { return link.Open(ctx, *d.target.Load(), d.log) }
	return &pool.Seat[*link.Link]{Pool: &d.pool, Agent: agent, Dial: dial}
}

func (d *Database) knownLogin(key string) (session.Login, bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	login, ok := d.logins[key]
	return login, ok && time.Since(d.since) < loginsExpire && d.pool.Warm()
}

func (d *Database) keepLogin(key string, login session.Login) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.logins == nil || len(d.logins) >= maxLogins || time.Since(d.since) >= loginsExpire {
		d.logins, d.since = map[string]session.Login{}, time.Now()
	}
	d.logins[key] = login
}
