// Package mysql runs a session's calls on a MySQL or MariaDB server, and makes the result look like a
// direct connection. It joins the parts below it: a session says what the client believes, a link
// from the pool brings a server into line with that, and the catalog has the facts for the classifier.
package mysql

import (
	"context"
	"sync"
	"time"

	"github.com/go-mysql-org/go-mysql/client"
	"go.uber.org/zap"

	myclassify "github.com/selectgate/selectgate/classify/mysql"
	"github.com/selectgate/selectgate/internal/config/dsn"
	"github.com/selectgate/selectgate/internal/mysql/catalog"
	"github.com/selectgate/selectgate/internal/mysql/inspect"
	"github.com/selectgate/selectgate/internal/mysql/link"
	"github.com/selectgate/selectgate/internal/mysql/session"
	"github.com/selectgate/selectgate/internal/upstream/pool"
	"github.com/selectgate/selectgate/internal/upstream/verdicts"
)

// A Database is one upstream, shared by its sessions.
type Database struct {
	dialer link.Dialer
	hosts  *verdicts.Hosts[myclassify.Session]
	pool   pool.Pool[*link.Link]

	// logins holds how the server has last begun a session for each handshake. A client that comes with
	// the same one needs no round trip.
	mu     sync.Mutex
	logins map[session.Handshake]login

	// probing has room for one: whoever is connecting to learn the version. It guards probedAt.
	probing  chan struct{}
	probedAt time.Time
}

type login struct {
	session.Login
	seen time.Time
}

// loginsExpire bounds how long new sessions go by the server's former defaults.
const loginsExpire = 5 * time.Minute

// Open returns a Database. It connects to nothing yet.
func Open(target dsn.Target, log *zap.Logger) *Database {
	d := &Database{probing: make(chan struct{}, 1)}
	d.dialer.Log = log
	d.Retarget(target)
	d.hosts = verdicts.NewHosts(&d.dialer.Target, func(host func() dsn.Target) verdicts.Catalog[myclassify.Session] {
		return catalog.New(target.Database, func(ctx context.Context) (*client.Conn, error) { return link.Connect(ctx, host(), false) })
	}, inspect.Ping)
	return d
}

func (d *Database) target() dsn.Target { return *d.dialer.Target.Load() }

// Retarget changes how links are made from now on. New sessions get new links.
func (d *Database) Retarget(target dsn.Target) {
	d.dialer.Target.Store(&target)
	d.pool.Configure(target.PoolSize)
	d.mu.Lock()
	defer d.mu.Unlock()
	d.logins = map[session.Handshake]login{}
}

// Close closes the catalogs' connections and the pool.
func (d *Database) Close() {
	d.pool.Close()
	d.dialer.Wait()
	d.hosts.Close()
}

// Powers says what the upstream login can do beyond reading, or "".
func (d *Database) Powers(ctx context.Context) (string, error) {
	return inspect.Powers(ctx, d.target())
}

func (d *Database) openLink(ctx context.Context, handshake session.Handshake) (*link.Link, error) {
	l, err := d.dialer.Open(ctx, handshake)
	if err == nil {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.logins[handshake] = login{l.Login, time.Now()}
	}
	return l, err
}

func (d *Database) knownLogin(handshake session.Handshake) (session.Login, bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	known := d.logins[handshake]
	return known.Login, time.Since(known.seen) < loginsExpire && d.pool.Warm()
}

// probePause keeps clients that have not logged in from making the gateway hammer a server that is down.
const probePause = 250 * time.Millisecond

// Version returns the version in the server's latest greeting. It connects only if there has been
// none, and returns "" if that fails.
func (d *Database) Version(ctx context.Context) string {
	if d.dialer.Version.Load() == nil {
		d.probe(ctx)
	}
	if version := d.dialer.Version.Load(); version != nil {
		return *version
	}
	return ""
}

func (d *Database) probe(ctx context.Context) {
	select {
	case d.probing <- struct{}{}:
		defer func() { <-d.probing }()
	case <-ctx.Done():
		return
	}
	if d.dialer.Version.Load() == nil && time.Since(d.probedAt) > probePause {
		_ = link.Aside(ctx, d.target(), func(conn *client.Conn) error { // the login that follows logs the cause
			d.dialer.Version.Store(new(conn.GetServerVersion()))
			return nil
		})
		d.probedAt = time.Now()
	}
}
