package mysql

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-mysql-org/go-mysql/client"
	"go.uber.org/zap"

	"github.com/selectgate/selectgate/internal/config/dsn"
	"github.com/selectgate/selectgate/internal/mysql/catalog"
	"github.com/selectgate/selectgate/internal/mysql/inspect"
	dial "github.com/selectgate/selectgate/internal/mysql/link"
)

// A Database is one configured upstream. It is safe for concurrent use.
type Database struct {
	log     *zap.Logger
	catalog *catalog.Catalog
	target  atomic.Pointer[dsn.Target]
	version atomic.Pointer[string] // from the latest greeting
	// killing is read-locked by each kill that runs in the background, so that Close can wait for them.
	killing sync.RWMutex

	// probing has room for one: whoever is connecting to learn the version. It guards probedAt.
	probing  chan struct{}
	probedAt time.Time
}

// Open makes no connection, so it works while the server is down.
func Open(target dsn.Target, log *zap.Logger) *Database {
	d := &Database{log: log, probing: make(chan struct{}, 1)}
	d.Retarget(target)
	d.catalog = catalog.New(target.Database, func(ctx context.Context) (*client.Conn, error) { return d.dial(ctx, false) })
	return d
}

// Retarget gives connections made from now on a new password or new TLS settings.
func (d *Database) Retarget(target dsn.Target) { d.target.Store(&target) }

// Close ends the catalog's connection. Each session ends its own.
func (d *Database) Close() {
	d.killing.Lock()
	defer d.killing.Unlock()
	d.catalog.Close()
}

func (d *Database) dial(ctx context.Context, extended bool, options ...client.Option) (*client.Conn, error) {
	conn, err := dial.Connect(ctx, *d.target.Load(), extended, options...)
	if err == nil {
		d.version.Store(new(conn.GetServerVersion()))
	}
	return conn, err
}

// probePause keeps clients that have not logged in from making the gateway hammer a server that is down.
const probePause = 250 * time.Millisecond

// Version returns the version in the server's latest greeting. It connects only if there has been
// none, and returns "" if that fails.
func (d *Database) Version(ctx context.Context) string {
	if d.version.Load() == nil {
		d.probe(ctx)
	}
	if version := d.version.Load(); version != nil {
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
	if d.version.Load() == nil && time.Since(d.probedAt) > probePause {
		_ = dial.Aside(ctx, *d.target.Load(), func(conn *client.Conn) error { // the login that follows logs the cause
			d.version.Store(new(conn.GetServerVersion()))
			return nil
		})
		d.probedAt = time.Now()
	}
}

// Powers says what the upstream login can do beyond reading, or "".
func (d *Database) Powers(ctx context.Context) (string, error) {
	return inspect.Powers(ctx, *d.target.Load())
}
