package mysql

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-mysql-org/go-mysql/client"
	"go.uber.org/zap"

	"github.com/selectgate/selectgate/internal/config/dsn"
	"github.com/selectgate/selectgate/internal/mysql/catalog"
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
	conn, err := dial(ctx, *d.target.Load(), extended, options...)
	if err == nil {
		d.version.Store(new(conn.GetServerVersion()))
	}
	return conn, err
}

// aside does work on a connection of its own, which is closed when ctx ends.
func (d *Database) aside(ctx context.Context, work func(*client.Conn) error) error {
	conn, err := d.dial(ctx, false)
	if err != nil {
		return err
	}
	socket := conn.Conn.Conn
	hangUp := func() { _ = socket.Close() } // as a rule Quit has closed it already
	defer hangUp()
	defer context.AfterFunc(ctx, hangUp)()
	err = work(conn)
	_ = conn.Quit() // a courtesy, which keeps the server's count of aborted clients down
	return err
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
		_ = d.aside(ctx, func(*client.Conn) error { return nil }) // the login that follows logs the cause
		d.probedAt = time.Now()
	}
}

// readingPrivileges are those that let a login look and nothing more.
var readingPrivileges = []string{"USAGE", "SELECT", "SHOW VIEW", "SHOW DATABASES", "SHOW_ROUTINE", "SHOW CREATE ROUTINE"}

var (
	grantLine  = regexp.MustCompile("^GRANT ([A-Z].*?) ON ")
	columnList = regexp.MustCompile(`\s*\([^)]*\)`)
)

// Powers says what the login can do beyond reading, or "".
func (d *Database) Powers(ctx context.Context) (string, error) {
	var powers []string
	err := d.aside(ctx, func(conn *client.Conn) error {
		grants, err := conn.Execute("SHOW GRANTS") // on both servers this takes in the active roles
		if err != nil {
			return fmt.Errorf("reading the login's grants: %w", err)
		}
		for _, row := range grants.Values {
			match := grantLine.FindStringSubmatch(string(row[0].AsString()))
			if match == nil { // the grant of a role
				continue
			}
			for privilege := range strings.SplitSeq(columnList.ReplaceAllString(match[1], ""), ",") {
				if privilege = strings.TrimSpace(privilege); !slices.Contains(readingPrivileges, privilege) && !slices.Contains(powers, privilege) {
					powers = append(powers, privilege)
				}
			}
		}
		return nil
	})
	const named = 4
	switch {
	case err != nil || len(powers) == 0:
		return "", err
	case len(powers) > named:
		return fmt.Sprintf("holds %s and %d more privileges", strings.Join(powers[:named], ", "), len(powers)-named), nil
	default:
		return "holds " + strings.Join(powers, ", "), nil
	}
}
