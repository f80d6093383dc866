// Package inspect opens a database of either dialect for an operator's questions. Nothing that it
// offers runs SQL from outside, or changes anything.
package inspect

import (
	"context"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/config/dsn"
	mysql "github.com/selectgate/selectgate/internal/mysql/inspect"
	postgres "github.com/selectgate/selectgate/internal/postgres/inspect"
	"github.com/selectgate/selectgate/internal/upstream"
)

// A Database answers with the upstream login, on connections of its own.
type Database interface {
	Inspect(context.Context) (*upstream.Inspection, error)
	Inventory(context.Context, *classify.Policy) (*upstream.Inventory, error)
	Watch(ctx context.Context, use func(running func(marker string) (bool, error)) error) error
	Names(context.Context) (*upstream.Names, error)
	// MayHide reports whether a table, or some of its columns, may exist although the login sees none.
	MayHide(context.Context, classify.Table) (bool, error)
	// HasUnlisted reports whether a function exists although Names leaves it out.
	HasUnlisted(ctx context.Context, function string) (bool, error)
	// ColumnGrants returns the columns that the login may read, for at least those of the tables that it may not read whole.
	ColumnGrants(context.Context, []classify.Table) (map[classify.Table][]string, error)
	// Columns returns those that the login can see.
	Columns(context.Context, []classify.Table) (map[classify.Table][]string, error)
	// Indexed returns the columns of every index. On MySQL, of those in the configured database.
	Indexed(context.Context) ([]upstream.IndexedColumn, error)
	// Judge returns the gateway's verdict on a text in a new session.
	Judge(ctx context.Context, sql string, policy *classify.Policy) (*classify.Verdict, error)
	// Prepare has the server resolve statements that Judge has allowed, and runs none. It returns the
	// first that the server finds fault with, and the fault, or else an empty complaint.
	Prepare(ctx context.Context, statements []string) (at int, complaint string, err error)
	// List returns the tables and views that are not the server's own. On MySQL, those are the
	// configured database's and those of others.
	List(ctx context.Context, others []string) ([]upstream.Listing, error)
	// Sample is the one question that reads rows.
	Sample(ctx context.Context, use func(upstream.Sampler) error) error
	// Followers returns a maker of stand-ins for sessions. key is the database's in the configuration.
	Followers(ctx context.Context, key string) (func() upstream.Follower, error)
	Close()
}

// Open connects to nothing yet.
func Open(target dsn.Target) Database {
	if target.Dialect == classify.MySQL {
		return mysql.Open(target)
	}
	return postgres.Open(target)
}

// Ping logs in as a link would, and leaves.
func Ping(ctx context.Context, target dsn.Target) error {
	if target.Dialect == classify.MySQL {
		return mysql.Ping(ctx, target)
	}
	return postgres.Ping(ctx, target)
}
