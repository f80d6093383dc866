package policy

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/config"
	"github.com/selectgate/selectgate/internal/upstream"
	"github.com/selectgate/selectgate/internal/upstream/inspect"
)

// A liveDatabase is a database with what it held when it was opened.
type liveDatabase struct {
	inspect.Database
	key, home string
	dialect   classify.Dialect
	// tables has every relation, the server's own too, by its name as the log spells it, in lower case.
	tables map[string][]classify.Table
	// listings has the relations that are not the server's own, in order, and listed has them by name.
	listings []upstream.Listing
	listed   map[classify.Table]*upstream.Listing
}

// liveDatabases opens each database of a configuration when it is first asked for.
type liveDatabases struct {
	cfg  *config.Config
	open map[string]*liveDatabase
}

func newLiveDatabases(cfg *config.Config) *liveDatabases {
	return &liveDatabases{cfg, map[string]*liveDatabase{}}
}

func (l *liveDatabases) close() {
	for _, db := range l.open {
		db.Close()
	}
}

// get takes a key that the configuration has.
func (l *liveDatabases) get(ctx context.Context, key string) (*liveDatabase, error) {
	if db := l.open[key]; db != nil {
		return db, nil
	}
	target := l.cfg.Databases[key]
	db := &liveDatabase{
		Database: inspect.Open(target), key: strings.Clone(key), home: target.Database, dialect: target.Dialect,
		tables: map[string][]classify.Table{}, listed: map[classify.Table]*upstream.Listing{},
	}
	if err := db.read(ctx, l.cfg); err != nil {
		db.Close()
		return nil, fmt.Errorf("reading the catalog of database %q: %w", key, err)
	}
	l.open[db.key] = db
	return db, nil
}

func (db *liveDatabase) read(ctx context.Context, cfg *config.Config) error {
	all, err := db.Names(ctx)
	if err != nil {
		return err
	}
	// On MySQL, an agent reaches another database of the server if its tables.allow names that.
	var reaching []classify.Pattern
	for _, agent := range cfg.Agents {
		if db.dialect == classify.MySQL && slices.Contains(agent.Databases, db.key) {
			reaching = append(reaching, slices.DeleteFunc(slices.Clone(agent.Policy.AllowTables), fitsAnySchema)...)
		}
	}
	var others []string
	for _, table := range all.Tables {
		name := strings.ToLower(table.String())
		db.tables[name] = append(db.tables[name], table)
		if !slices.Contains(others, table.Schema) && !db.isSystem(table) && matchesAny(reaching, table) {
			others = append(others, table.Schema)
		}
	}
	db.listings, err = db.List(ctx, others)
	for i, listing := range db.listings {
		db.listed[listing.Table] = &db.listings[i]
	}
	return err
}

func fitsAnySchema(pattern classify.Pattern) bool {
	schema, literal := pattern.Schema()
	return !literal && strings.Trim(schema, "*") == ""
}

func matchesAny(patterns []classify.Pattern, table classify.Table) bool {
	return slices.ContainsFunc(patterns, func(pattern classify.Pattern) bool { return pattern.Matches(table) })
}

// isSystem asks the listing too, since a PostgreSQL schema can be called sys or mysql.
func (db *liveDatabase) isSystem(table classify.Table) bool {
	return system(table) && db.listed[table] == nil
}

// selectFrom writes a query for some columns of a table, or with none for all.
func (db *liveDatabase) selectFrom(table classify.Table, columns ...string) string {
	list := []string{"*"}
	for _, column := range columns {
		list = append(list, upstream.Quote(db.dialect, column))
	}
	return "SELECT " + strings.Join(list[min(len(columns), 1):], ", ") + " FROM " + db.quote(table)
}

func (db *liveDatabase) quote(table classify.Table) string {
	return upstream.Quote(db.dialect, table.Schema, table.Name)
}

// withAnyToken returns a policy as it is for a login whose token has every value that it needs.
func withAnyToken(policy *classify.Policy) *classify.Policy {
	open := *policy
	open.NullTokens = true
	return &open
}
