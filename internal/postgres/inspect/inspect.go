// Package inspect asks an operator's questions of a PostgreSQL server. Only its own SQL runs there.
package inspect

import (
	"context"
	"crypto/tls"
	"fmt"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/selectgate/selectgate/classify"
	pgclassify "github.com/selectgate/selectgate/classify/postgres"
	"github.com/selectgate/selectgate/internal/config/dsn"
	"github.com/selectgate/selectgate/internal/config/scope"
	"github.com/selectgate/selectgate/internal/postgres/catalog"
	"github.com/selectgate/selectgate/internal/postgres/link"
	"github.com/selectgate/selectgate/internal/upstream"
	"github.com/selectgate/selectgate/internal/upstream/verdicts"
)

// A Database answers with the upstream login, on connections of its own.
type Database struct {
	target dsn.Target
	judge  *verdicts.Judge[pgclassify.Session]
	// session is the state of a new session, once the server has told it.
	session atomic.Pointer[pgclassify.Session]
}

// Open connects to nothing yet.
func Open(target dsn.Target) *Database {
	connect := func(ctx context.Context) (*pgconn.PgConn, error) { return link.ConnectOwn(ctx, target) }
	return &Database{target: target, judge: verdicts.NewJudge(catalog.New(connect))}
}

// Close closes the connection that the catalog keeps.
func (d *Database) Close() { d.judge.Close() }

// Ping logs in as a link would, and leaves.
func Ping(ctx context.Context, target dsn.Target) error {
	conn, err := link.ConnectOwn(ctx, target)
	if err == nil {
		inspector{conn}.close()
	}
	return err
}

// An inspector is one connection for such questions.
type inspector struct{ *pgconn.PgConn }

// maxListed bounds the rows of one of its answers.
const maxListed = 1_000_000

// dialBare logs in as anyone with the password could: without the DSN's settings.
func dialBare(ctx context.Context, target dsn.Target) (inspector, error) {
	target.Params = nil
	conn, err := link.ConnectOwn(ctx, target)
	return inspector{conn}, err
}

func (in inspector) close() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	if in.TxStatus() != 'I' && !in.IsBusy() { // or a pooler would have to close the server's connection
		_ = in.Exec(ctx, "ROLLBACK").Close()
	}
	_ = in.Close(ctx) // nothing was written that could be lost
}

// confine begins a transaction that cannot write or run for long, and finds only built-in names. It has
// the login's own role, whatever another user of a pooler has left.
func (in inspector) confine(ctx context.Context) error {
	return in.Exec(ctx, "BEGIN READ ONLY; SET LOCAL SESSION AUTHORIZATION DEFAULT; SET LOCAL role TO DEFAULT; SET LOCAL search_path = pg_catalog, pg_temp; "+
		"SET LOCAL standard_conforming_strings = on; SET LOCAL statement_timeout = '30s'; SET LOCAL jit = off").Close()
}

// rows returns an answer as text, with NULL as "".
func (in inspector) rows(ctx context.Context, query string, params ...[]byte) (rows [][]string, err error) {
	result := in.ExecParams(ctx, query, params, nil, nil, nil)
	for result.NextRow() && len(rows) < maxListed {
		var row []string
		for _, value := range result.Values() {
			row = append(row, string(value))
		}
		rows = append(rows, row)
	}
	if _, err = result.Close(); err == nil && len(rows) == maxListed {
		err = fmt.Errorf("the answer has %d rows or more", maxListed)
	}
	return rows, err
}

const settingsQuery = `
SELECT name, setting FROM pg_catalog.pg_settings WHERE name IN ('server_version', 'statement_timeout', 'lock_timeout', 'temp_file_limit')
UNION ALL
SELECT 'secret', name FROM pg_catalog.pg_settings
WHERE name IN ('primary_conninfo', 'archive_command', 'restore_command', 'ssl_passphrase_command') AND setting NOT IN ('', '(disabled)')
UNION ALL
SELECT 'login', pg_catalog.quote_ident(session_user)`

// Inspect looks at what the upstream login could do if the gateway failed.
func (d *Database) Inspect(ctx context.Context) (*upstream.Inspection, error) {
	in, err := dialBare(ctx, d.target)
	if err != nil {
		return nil, err
	}
	defer in.close()
	found := &upstream.Inspection{Product: upstream.PostgreSQL}
	_, found.Encrypted = in.Conn().(*tls.Conn)
	if err := in.settings(ctx, found); err != nil { // before confine changes them
		return nil, fmt.Errorf("reading the login's settings: %w", err)
	}
	if err := in.confine(ctx); err != nil {
		return nil, err
	}
	if err := d.powers(ctx, in, found); err != nil {
		return nil, fmt.Errorf("reading the login's privileges: %w", err)
	}
	if found.Hidden, err = d.hidden(ctx, in); err != nil {
		return nil, fmt.Errorf("looking for hidden calls: %w", err)
	}
	return found, nil
}

func (in inspector) settings(ctx context.Context, found *upstream.Inspection) error {
	rows, err := in.rows(ctx, settingsQuery)
	for _, row := range rows {
		switch name, value := row[0], row[1]; {
		case name == "server_version":
			found.Version = value
			_, _ = fmt.Sscanf(value, "%d.%d", &found.Major, &found.Minor) // a beta has only the first
		case name == "statement_timeout":
			milliseconds, _ := strconv.Atoi(value) // anything else counts as none
			found.Timeout = time.Duration(milliseconds) * time.Millisecond
		case name == "lock_timeout" && value == "0", name == "temp_file_limit" && value == "-1":
			found.Unbounded = append(found.Unbounded, name)
		case name == "secret":
			found.Secrets = append(found.Secrets, value)
		case name == "login":
			found.Login = value
		}
	}
	return err
}

// hiddenQuery lists each function that an object of the database's own calls and the login may
// execute. An OID below 16384 marks what initdb made.
const hiddenQuery = `
WITH trees(kind, name, class, oid, tree) AS (
	SELECT 'view', c.oid::regclass::text, c.tableoid, c.oid, r.ev_action::text
	FROM pg_rewrite r JOIN pg_class c ON c.oid = r.ev_class WHERE c.relkind = 'v' AND r.ev_type = '1' AND c.oid >= 16384
	UNION ALL
	SELECT 'domain', contypid::regtype::text, 'pg_type'::regclass, contypid, conbin::text FROM pg_constraint WHERE contypid >= 16384
	UNION ALL
	SELECT 'row security policy', format('%I on %s', polname, polrelid::regclass), tableoid, oid, polqual::text FROM pg_policy WHERE polcmd IN ('r', '*')
), calls(kind, name, class, oid, function) AS (
	SELECT kind, name, class, oid, m[1]::oid FROM trees, regexp_matches(tree, ':(?:funcid|opfuncid|aggfnoid|winfnoid) ([1-9][0-9]*)', 'g') m
	UNION
	SELECT 'operator', oid::regoperator::text, tableoid, oid, oprcode::oid FROM pg_operator WHERE oid >= 16384
	UNION
	SELECT 'cast', format('from %s to %s', castsource::regtype, casttarget::regtype), tableoid, oid, castfunc FROM pg_cast WHERE oid >= 16384
	UNION
	SELECT 'overload', 'of the built-in ' || quote_ident(proname), tableoid, oid, oid FROM pg_proc
	WHERE oid >= 16384 AND proname IN (SELECT proname FROM pg_proc WHERE oid < 16384)
)
SELECT kind || ' ' || name || ' calls ' || p.oid::regprocedure,
	format('SELECT %s.%I(%s)', p.pronamespace::regnamespace, p.proname, array_to_string(array_fill('NULL'::text, ARRAY[p.pronargs::int]), ', '))
FROM calls JOIN pg_proc p ON p.oid = calls.function
WHERE has_function_privilege(p.oid, 'EXECUTE')
	AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = calls.class AND objid = calls.oid AND deptype = 'e')
UNION ALL
SELECT 'function ' || oid::regprocedure || ' runs with the rights of ' || proowner::regrole, ''
FROM pg_proc WHERE prosecdef AND prorettype NOT IN ('trigger'::regtype, 'event_trigger'::regtype)
	AND has_function_privilege(oid, 'EXECUTE') AND has_schema_privilege(pronamespace, 'USAGE')
ORDER BY 1`

// hidden has the classifier judge each of those calls as if a client had made it.
func (d *Database) hidden(ctx context.Context, in inspector) (hidden []string, err error) {
	rows, err := in.rows(ctx, hiddenQuery)
	if err != nil {
		return nil, err
	}
	policy := &classify.Policy{}
	for _, row := range rows {
		if call := row[1]; call != "" {
			if allowed, err := d.allows(ctx, call, policy); err != nil {
				return nil, err
			} else if allowed {
				continue
			}
		}
		hidden = append(hidden, row[0])
	}
	return hidden, nil
}

// Judge returns the gateway's verdict on a text in a new session.
func (d *Database) Judge(ctx context.Context, sql string, policy *classify.Policy) (*classify.Verdict, error) {
	if d.session.Load() == nil {
		login, err := link.Defaults(ctx, d.target)
		if err != nil {
			return nil, err
		}
		d.session.Store(&pgclassify.Session{User: login.User, SearchPath: login.SearchPath, LoginSearchPath: login.SearchPath})
	}
	return d.judge.Classify(ctx, sql, *d.session.Load(), policy)
}

func (d *Database) allows(ctx context.Context, sql string, policy *classify.Policy) (bool, error) {
	verdict, err := d.Judge(ctx, sql, policy)
	return err == nil && verdict.Refusal == nil, err
}

const inventoryQuery = `
SELECT n.nspname, c.relname, c.relkind IN ('v', 'm'), c.relispartition OR EXISTS (SELECT FROM pg_inherits WHERE c.oid IN (inhrelid, inhparent)),
	pg_get_userbyid(c.relowner), has_schema_privilege(n.oid, 'USAGE') AND has_any_column_privilege(c.oid, 'SELECT')
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f') AND n.nspname !~ '^pg_' AND n.nspname <> 'information_schema' ORDER BY 1, 2`

const ownFunctionsQuery = `
SELECT n.nspname, p.proname, oidvectortypes(p.proargtypes)
FROM pg_proc p JOIN pg_namespace n ON n.oid = p.pronamespace WHERE p.oid >= 16384 AND p.prokind <> 'p' AND n.nspname !~ '^pg_temp_' ORDER BY 1, 2, 3`

// Inventory lists what a login would need for a policy.
func (d *Database) Inventory(ctx context.Context, policy *classify.Policy) (*upstream.Inventory, error) {
	in, err := dialBare(ctx, d.target)
	if err != nil {
		return nil, err
	}
	defer in.close()
	if err := in.confine(ctx); err != nil {
		return nil, err
	}
	relations, err := in.rows(ctx, inventoryQuery)
	if err != nil {
		return nil, fmt.Errorf("listing tables: %w", err)
	}
	functions, err := in.rows(ctx, ownFunctionsQuery)
	if err != nil {
		return nil, fmt.Errorf("listing functions: %w", err)
	}
	found := &upstream.Inventory{Product: upstream.PostgreSQL}
	for _, row := range relations {
		relation := upstream.Relation{Table: classify.Table{Schema: row[0], Name: row[1]}, View: row[2] == "t", Owner: row[4], Withheld: row[5] == "f"}
		relation.Readable = scope.Readable(policy, &scope.Relation{Table: relation.Table})
		if sharesRows := row[3] == "t"; relation.Readable && (relation.View || sharesRows) { // its name does not settle it
			if relation.Readable, err = d.allows(ctx, "TABLE "+upstream.Quote(classify.Postgres, row[0], row[1]), policy); err != nil {
				return nil, err
			}
		}
		found.Relations = append(found.Relations, relation)
	}
	for _, row := range functions {
		if policy.AllowsFunction(row[0], row[1]) {
			found.Functions = append(found.Functions, upstream.Function{Schema: row[0], Name: row[1], Arguments: row[2]})
		}
	}
	return found, nil
}

// Watch passes use a function that reports whether the server is running a statement of this login's
// with marker in its first kilobyte.
func (d *Database) Watch(ctx context.Context, use func(running func(marker string) (bool, error)) error) error {
	in, err := dialBare(ctx, d.target)
	if err != nil {
		return err
	}
	defer in.close()
	return use(func(marker string) (bool, error) {
		rows, err := in.rows(ctx, "SELECT query FROM pg_catalog.pg_stat_activity WHERE state = 'active' AND usename = session_user")
		for _, row := range rows {
			if strings.Contains(row[0], marker) {
				return true, err
			}
		}
		return false, err
	})
}
