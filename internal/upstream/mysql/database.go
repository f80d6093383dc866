package mysql

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/go-mysql-org/go-mysql/client"
	protocol "github.com/go-mysql-org/go-mysql/mysql"
	"go.uber.org/zap"

	"github.com/selectgate/selectgate/internal/dsn"
	"github.com/selectgate/selectgate/internal/upstream/mysql/catalog"
)

// A Database is one configured upstream. It is safe for concurrent use.
type Database struct {
	log     *zap.Logger
	catalog *catalog.Catalog
	target  atomic.Pointer[dsn.Target]
	version atomic.Pointer[string] // from the latest greeting
}

// Open makes no connection, so it works while the server is down.
func Open(target dsn.Target, log *zap.Logger) *Database {
	d := &Database{log: log}
	d.Retarget(target)
	d.catalog = catalog.New(target.Database, func(ctx context.Context) (*client.Conn, error) { return d.dial(ctx) })
	return d
}

// Retarget gives connections made from now on a new password or new TLS settings.
func (d *Database) Retarget(target dsn.Target) { d.target.Store(&target) }

// Close ends the catalog's connection. Each session ends its own.
func (d *Database) Close() { d.catalog.Close() }

func (d *Database) dial(ctx context.Context, options ...client.Option) (*client.Conn, error) {
	conn, err := dial(ctx, *d.target.Load(), options...)
	if err == nil {
		d.version.Store(new(conn.GetServerVersion()))
	}
	return conn, err
}

// aside does work on a connection of its own, which is closed when ctx ends.
func (d *Database) aside(ctx context.Context, work func(*client.Conn) error) error {
	conn, err := d.dial(ctx)
	if err != nil {
		return err
	}
	socket := conn.Conn.Conn
	defer socket.Close()
	defer context.AfterFunc(ctx, func() { _ = socket.Close() })()
	err = work(conn)
	_ = conn.Quit() // a courtesy, which keeps the server's count of aborted clients down
	return err
}

// Version returns the version in the server's latest greeting. It connects only if there has been
// none, and returns "" if that fails.
func (d *Database) Version(ctx context.Context) string {
	if d.version.Load() == nil && d.aside(ctx, func(*client.Conn) error { return nil }) != nil {
		return ""
	}
	return *d.version.Load()
}

// kill sends KILL QUERY or KILL CONNECTION for one of the gateway's own threads.
func (d *Database) kill(ctx context.Context, what string, thread uint32) error {
	return d.aside(ctx, func(conn *client.Conn) error {
		_, err := conn.Execute("KILL " + what + " " + strconv.FormatUint(uint64(thread), 10))
		if failure, ok := errors.AsType[*protocol.MyError](err); ok && failure.Code == protocol.ER_NO_SUCH_THREAD {
			return nil
		}
		return err
	})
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
