// Package grants writes the SQL that makes a least-privilege login for one agent. It never runs it.
//
// The login is granted what the gateway would let the agent read, as the classifier itself judges
// it. Every name is quoted, and a name reaches a comment only as an ASCII string on one line.
package grants

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/config"
	"github.com/selectgate/selectgate/internal/config/dsn"
	"github.com/selectgate/selectgate/internal/config/scope"
	"github.com/selectgate/selectgate/internal/gate/login/credential"
	"github.com/selectgate/selectgate/internal/upstream"
	"github.com/selectgate/selectgate/internal/upstream/inspect"
)

// A Script makes the login for one database. The JSON names are those of `grants --json`.
type Script struct {
	Database string `json:"database"`
	Login    string `json:"login"`
	// DSN holds the new password. It is empty if the gateway has this login already.
	DSN string `json:"dsn,omitempty"`
	SQL string `json:"sql"`
}

// maxLogin is MySQL's limit on a user's name.
const maxLogin = 32

var (
	loginForm  = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_.-]*$`)
	notInLogin = regexp.MustCompile(`[^a-z0-9_]+`)
)

// CheckLogin says what is wrong with a name for the login.
func CheckLogin(name string) error {
	if len(name) > maxLogin || !loginForm.MatchString(name) {
		return fmt.Errorf("a login's name has up to %d ASCII letters, digits, dots, dashes and underscores", maxLogin)
	}
	return nil
}

// defaultLogin is different for each agent and database, so that no login reaches two.
func defaultLogin(agent *config.Agent, database string) string {
	name := "selectgate_" + agent.Name
	if database != agent.Databases[0] {
		name += "\x00" + database // which no agent's name has, so the login gets a hash
	}
	plain := notInLogin.ReplaceAllString(strings.ToLower(name), "_")
	if plain == name && len(name) <= maxLogin {
		return name
	}
	sum := sha256.Sum256([]byte(name))
	return fmt.Sprintf("%.*s_%x", maxLogin-7, plain, sum[:3])
}

// A writer gathers one script.
type writer struct {
	strings.Builder
	*upstream.Inventory
	agent  *config.Agent
	target dsn.Target // with the new login
	// columns holds those to grant, of each table that must not be granted whole.
	columns map[classify.Table][]string
	// create is false if the login exists.
	create bool
}

const inventoryTimeout = 5 * time.Minute

// Write reads the catalog of one of the agent's databases with its present login, and returns the
// script. login may be empty, for a name made from the agent's.
func Write(ctx context.Context, cfg *config.Config, agent *config.Agent, database, login string) (Script, error) {
	present := cfg.Databases[database]
	ctx, cancel := context.WithTimeout(ctx, inventoryTimeout)
	defer cancel()
	db := inspect.Open(present)
	defer db.Close()
	var inventory *upstream.Inventory
	policy, err := forLogin(ctx, db, *agent.Policy)
	if err == nil {
		inventory, err = db.Inventory(ctx, policy)
	}
	if err != nil {
		return Script{}, fmt.Errorf("reading the tables of database %q, which takes a working login in its DSN: %w", database, err)
	}
	w := &writer{Inventory: inventory, agent: agent, target: present}
	w.target.User = cmp.Or(login, defaultLogin(agent, database))
	script := Script{Database: database, Login: w.target.User}

	w.comment("A least-privilege login for agent %+q on %s. Run this as an administrator, in database %+q.", agent.Name, w.Product, present.Database)
	if w.create = w.target.User != present.User; w.create {
		w.target.Password = dsn.Secret(credential.Generate())
		script.DSN = w.target.URL()
		w.comment("Then give the database %+q this DSN in the configuration, and run selectgate reload and selectgate doctor:", database)
		w.comment("  %s", script.DSN)
		w.comment("The password is new at each run and is kept nowhere else.")
	} else {
		w.comment("The gateway has this login already, so these statements only add to it, and only what it can see.")
	}
	for _, other := range slices.Sorted(maps.Keys(cfg.Agents)) {
		if other != agent.Name && slices.Contains(cfg.Agents[other].Databases, database) {
			w.comment("Agent %+q shares this DSN and would be held to the same grants. To avoid that, give each its own key under databases.", other)
		}
	}
	if w.columns, err = db.ColumnGrants(ctx, w.readable()); err == nil {
		err = w.leaveOutDenied(ctx, db, policy)
	}
	if err != nil {
		return Script{}, fmt.Errorf("reading the columns of database %q: %w", database, err)
	}
	switch present.Dialect {
	case classify.Postgres:
		w.postgres()
	case classify.MySQL:
		w.mysql()
	default:
		return Script{}, errors.New("the database has no known dialect")
	}
	script.SQL = w.String()
	return script, nil
}

func (w *writer) line(format string, args ...any)    { fmt.Fprintf(w, format+"\n", args...) }
func (w *writer) comment(format string, args ...any) { w.line("-- "+format, args...) }
func (w *writer) quote(names ...string) string       { return upstream.Quote(w.target.Dialect, names...) }

func (w *writer) readable() (tables []classify.Table) {
	for _, relation := range w.Relations {
		if relation.Readable {
			tables = append(tables, relation.Table)
		}
	}
	return tables
}

// privilege returns SELECT with the table's columns, if it is granted by column.
func (w *writer) privilege(table classify.Table) string {
	if w.columns[table] == nil {
		return "SELECT"
	}
	var quoted []string
	for _, column := range w.columns[table] {
		quoted = append(quoted, w.quote(column))
	}
	return "SELECT (" + strings.Join(quoted, ", ") + ")"
}

// A schema holds the relations of one PostgreSQL schema or MySQL database that the agent may read.
type schema struct {
	name     string
	readable []upstream.Relation
	// whole is set if that is all of them, and will be whatever is created there.
	whole bool
}

// schemas also notes what the policy asks for in vain.
func (w *writer) schemas() (schemas []schema) {
	policy := w.agent.Policy
	bySchema := map[string][]upstream.Relation{}
	for _, relation := range w.Relations {
		bySchema[relation.Schema] = append(bySchema[relation.Schema], relation)
	}
	if w.target.Dialect == classify.MySQL && bySchema[w.target.Database] == nil {
		bySchema[w.target.Database] = nil
	}
	for _, name := range slices.Sorted(maps.Keys(bySchema)) {
		all := bySchema[name]
		readable := slices.DeleteFunc(slices.Clone(all), func(r upstream.Relation) bool { return !r.Readable })
		// Only a bare wildcard matches a name that no table can have.
		future := scope.Readable(policy, &scope.Relation{Table: classify.Table{Schema: name, Name: "\x00"}})
		byColumn := slices.ContainsFunc(readable, func(r upstream.Relation) bool { return w.columns[r.Table] != nil })
		whole := future && len(policy.DenyTables)+len(policy.DenyColumns) == 0 && len(readable) == len(all) && !byColumn
		if whole || len(readable) > 0 {
			schemas = append(schemas, schema{name, readable, whole})
		}
	}
	for _, pattern := range policy.AllowTables {
		if !slices.ContainsFunc(w.Relations, func(r upstream.Relation) bool { return r.Readable && pattern.Matches(r.Table) }) {
			w.comment("In tables.allow, %+q matches no table of yours that the agent may read and the present login can see.", pattern.String())
		}
	}
	if slices.ContainsFunc(schemas, func(s schema) bool { return !s.whole }) {
		w.comment("Tables that are named one by one are those of today. Grant later ones as they come.")
	}
	return schemas
}

// TimeoutSQL gives a quoted login a timeout of its own, or on MySQL the whole server. It is a little
// longer than the gateway's, whose error tells an agent what to do.
func TimeoutSQL(product upstream.Product, login string, limits config.Limits) string {
	seconds := int64(limits.StatementTimeout/time.Second) + 5
	switch product {
	case upstream.PostgreSQL:
		return fmt.Sprintf("ALTER ROLE %s SET statement_timeout = '%ds';", login, seconds)
	case upstream.MariaDB:
		return fmt.Sprintf("ALTER USER %s WITH MAX_STATEMENT_TIME %d;", login, seconds)
	default:
		return fmt.Sprintf("SET PERSIST max_execution_time = %d;", seconds*1000)
	}
}

var bounds = map[string]string{"lock_timeout": "5s", "temp_file_limit": "1GB"}

// BoundSQL gives a quoted PostgreSQL login a lock_timeout or a temp_file_limit.
func BoundSQL(login, setting string) string {
	return fmt.Sprintf("ALTER ROLE %s SET %s = '%s';", login, setting, bounds[setting])
}
