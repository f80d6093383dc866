// Package inspect asks an operator's questions of a MySQL or MariaDB server. Only its own SQL runs there.
package inspect

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/go-mysql-org/go-mysql/client"
	protocol "github.com/go-mysql-org/go-mysql/mysql"

	"github.com/selectgate/selectgate/classify"
	classifier "github.com/selectgate/selectgate/classify/mysql"
	"github.com/selectgate/selectgate/internal/config/dsn"
	"github.com/selectgate/selectgate/internal/config/scope"
	"github.com/selectgate/selectgate/internal/mysql/catalog"
	"github.com/selectgate/selectgate/internal/mysql/link"
	"github.com/selectgate/selectgate/internal/upstream"
	"github.com/selectgate/selectgate/internal/upstream/verdicts"
)

// A Database answers with the upstream login, on connections of its own.
type Database struct {
	target dsn.Target
	judge  *verdicts.Judge[classifier.Session]
}

// Open connects to nothing yet.
func Open(target dsn.Target) *Database {
	connect := func(ctx context.Context) (*client.Conn, error) { return link.Connect(ctx, target, false) }
	return &Database{target, verdicts.NewJudge(catalog.New(target.Database, connect))}
}

// Close closes the connection that the catalog keeps.
func (d *Database) Close() { d.judge.Close() }

// Ping logs in as a link would, and leaves.
func Ping(ctx context.Context, target dsn.Target) error {
	return link.Aside(ctx, target, func(*client.Conn) error { return nil })
}

// An inspector asks the operator's questions of the catalog. Only this package's own SQL runs on it.
type inspector struct {
	*client.Conn
	product upstream.Product
}

// maxListed bounds the rows of one of its answers.
const maxListed = 1_000_000

// inspect does work on a read-only connection whose time limit is still the login's own.
func (d *Database) inspect(ctx context.Context, work func(inspector) error) error {
	return link.Aside(ctx, d.target, func(conn *client.Conn) error {
		for _, statement := range []string{
			"SET NAMES utf8mb4",
			// A server's defaults could cut a listing short, or change how a grant is printed.
			"SET SESSION sql_mode = '', autocommit = 1, sql_select_limit = 18446744073709551615, sql_big_selects = 1, sql_quote_show_create = 1, lock_wait_timeout = 10",
			"SET SESSION TRANSACTION READ ONLY",
		} {
			if _, err := conn.Execute(statement); err != nil {
				return fmt.Errorf("setting up the connection: %w", err)
			}
		}
		if strings.Contains(conn.GetServerVersion(), "MariaDB") {
			return work(inspector{conn, upstream.MariaDB})
		}
		return work(inspector{conn, upstream.MySQL})
	})
}

// rows returns an answer whose columns are all text, with NULL as "".
func (in inspector) rows(query string) (rows [][]string, err error) {
	var result protocol.Result
	err = in.ExecuteSelectStreaming(query, &result, func(values []protocol.FieldValue) error {
		if len(rows) == maxListed {
			return fmt.Errorf("the answer has more than %d rows", maxListed)
		}
		row := make([]string, len(values))
		for i := range values {
			if values[i].Type == protocol.FieldValueTypeString { // a NULL still holds the row before's bytes
				row[i] = string(values[i].AsString())
			}
		}
		rows = append(rows, row)
		return nil
	}, nil)
	return rows, err
}

// variables returns those of the session's variables that an inspection goes by, if the server has them.
func (in inspector) variables() (map[string]string, error) {
	rows, err := in.rows("SHOW SESSION VARIABLES WHERE Variable_name IN ('version', 'max_execution_time', 'max_statement_time', 'partial_revokes')")
	values := map[string]string{}
	for _, row := range rows {
		values[row[0]] = row[1]
	}
	return values, err
}

func (in inspector) account() (user, host string, err error) {
	rows, err := in.rows("SELECT CURRENT_USER()")
	if err != nil || len(rows) == 0 {
		return "", "", fmt.Errorf("reading the login's account: %w", cmp.Or(err, protocol.ErrMalformPacket))
	}
	at := max(strings.LastIndex(rows[0][0], "@"), 0)
	return rows[0][0][:at], strings.TrimPrefix(rows[0][0][at:], "@"), nil
}

// Inspect looks at what the upstream login could do if the gateway failed.
func (d *Database) Inspect(ctx context.Context) (*upstream.Inspection, error) {
	found := &upstream.Inspection{}
	err := d.inspect(ctx, func(in inspector) error {
		variables, err := in.variables()
		if err != nil {
			return fmt.Errorf("reading the login's settings: %w", err)
		}
		found.Product, found.Version = in.product, variables["version"]
		_, _ = fmt.Sscanf(found.Version, "%d.%d", &found.Major, &found.Minor) // any other form counts as old
		_, found.Encrypted = in.Conn.Conn.Conn.(*tls.Conn)
		limit, unit := variables[classifier.MaxExecutionTime], time.Millisecond
		if in.product == upstream.MariaDB {
			limit, unit = variables[classifier.MaxStatementTime], time.Second
		}
		count, _ := strconv.ParseFloat(limit, 64) // anything else counts as none
		found.Timeout = time.Duration(count * float64(unit))
		user, host, err := in.account()
		if err != nil {
			return err
		}
		found.Login = quote(user) + "@" + quote(host)
		found.QueriesPerHour = in.quota()
		if err := d.hidden(ctx, in, found); err != nil {
			return fmt.Errorf("looking for hidden calls: %w", err)
		}
		if err := in.powers(d.target.Database, found); err != nil {
			return fmt.Errorf("reading the login's privileges: %w", err)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return found, nil
}

// quota returns the login's MAX_QUERIES_PER_HOUR, or zero if the server shows none.
func (in inspector) quota() (queries int64) {
	rows, _ := in.rows("SHOW CREATE USER CURRENT_USER()")
	for _, row := range rows {
		_, rest, _ := strings.Cut(row[0], " MAX_QUERIES_PER_HOUR ")
		_, _ = fmt.Sscan(rest, &queries)
	}
	return queries
}

// grantedByTable reports whether the login lacks SELECT on its database as a whole. Only then does
// the server deny it a table that does not exist.
func (in inspector) grantedByTable() bool {
	_, err := in.rows("SELECT 1 FROM `selectgate: no such table` WHERE false")
	failure, ok := errors.AsType[*protocol.MyError](err)
	return ok && failure.Code == protocol.ER_TABLEACCESS_DENIED_ERROR
}

func quote(names ...string) string { return upstream.Quote(classify.MySQL, names...) }

// hidden has the classifier judge each view's definition as if a client had sent it.
func (d *Database) hidden(ctx context.Context, in inspector, found *upstream.Inspection) error {
	views, err := in.rows("SELECT table_schema, table_name, view_definition FROM information_schema.views WHERE table_schema = DATABASE() ORDER BY 2")
	if err != nil {
		return err
	}
	policy := &classify.Policy{}
	for _, row := range views {
		view := "view " + quote(row[0], row[1])
		if row[2] == "" {
			found.Hidden = append(found.Hidden, view+" cannot be checked, as the login lacks SHOW VIEW")
			continue
		}
		if refusal, err := d.refusal(ctx, row[2], policy); err != nil {
			return err
		} else if refusal != nil {
			reason, _, _ := strings.Cut(refusal.Reason, ";") // the rest is advice for a client
			found.Hidden = append(found.Hidden, view+": "+reason)
		}
	}
	return nil
}

// Judge returns the gateway's verdict on a text in a new session.
func (d *Database) Judge(ctx context.Context, sql string, policy *classify.Policy) (*classify.Verdict, error) {
	return d.judge.Classify(ctx, sql, classifier.Session{Database: d.target.Database}, policy)
}

func (d *Database) refusal(ctx context.Context, sql string, policy *classify.Policy) (*classify.Refusal, error) {
	verdict, err := d.Judge(ctx, sql, policy)
	if err != nil {
		return nil, err
	}
	return verdict.Refusal, nil
}

const notTheServers = " NOT IN ('information_schema', 'performance_schema', 'mysql', 'sys')"

// Inventory lists what a login would need for a policy.
func (d *Database) Inventory(ctx context.Context, policy *classify.Policy) (*upstream.Inventory, error) {
	found := &upstream.Inventory{}
	var relations, functions [][]string
	err := d.inspect(ctx, func(in inspector) error {
		variables, err := in.variables()
		if err != nil {
			return err
		}
		found.Product, found.LiteralGrants = in.product, variables["partial_revokes"] == "ON"
		if _, found.Host, err = in.account(); err != nil {
			return err
		}
		found.Partial = in.grantedByTable()
		if relations, err = in.rows("SELECT table_schema, table_name, table_type FROM information_schema.tables WHERE table_schema" + notTheServers); err != nil {
			return fmt.Errorf("listing tables: %w", err)
		}
		functions, err = in.rows("SELECT routine_schema, routine_name FROM information_schema.routines WHERE routine_type = 'FUNCTION' AND routine_schema = DATABASE()")
		return err
	})
	if err != nil {
		return nil, err
	}
	slices.SortFunc(relations, slices.Compare)
	slices.SortFunc(functions, slices.Compare)
	for _, row := range relations {
		relation := upstream.Relation{Table: classify.Table{Schema: row[0], Name: row[1]}, View: row[2] == "VIEW"}
		if scope.Readable(policy, &scope.Relation{Table: relation.Table}) {
			refusal, err := d.refusal(ctx, "SELECT * FROM "+quote(row[0], row[1]), policy)
			if err != nil {
				return nil, err
			}
			relation.Readable = refusal == nil
		}
		found.Relations = append(found.Relations, relation)
	}
	for _, row := range functions {
		if policy.AllowsFunction(row[0], row[1]) {
			found.Functions = append(found.Functions, upstream.Function{Schema: row[0], Name: row[1]})
		}
	}
	return found, nil
}

// Watch passes use a function that reports whether the server is running a statement of this login's
// that holds marker.
func (d *Database) Watch(ctx context.Context, use func(running func(marker string) (bool, error)) error) error {
	return d.inspect(ctx, func(in inspector) error {
		return use(func(marker string) (bool, error) {
			rows, err := in.rows("SELECT LEFT(info, 1024) FROM information_schema.processlist WHERE info IS NOT NULL")
			return slices.ContainsFunc(rows, func(row []string) bool { return strings.Contains(row[0], marker) }), err
		})
	})
}
