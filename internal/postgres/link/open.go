package link

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"go.uber.org/zap"

	pgclassify "github.com/selectgate/selectgate/classify/postgres"
	"github.com/selectgate/selectgate/internal/config/dsn"
	"github.com/selectgate/selectgate/internal/postgres/proto"
	"github.com/selectgate/selectgate/internal/postgres/session"
	"github.com/selectgate/selectgate/internal/upstream"
)

// guards are in force in every transaction, whatever the DSN or a session says.
var guards = []session.Setting{
	{Name: "default_transaction_read_only", Value: "on"},
	{Name: "standard_conforming_strings", Value: "on"}, // the server must lex strings as the classifier does
	checkInterval,
}

// checkInterval makes the server end a query whose connection has been closed. Servers before 14, and
// those on Windows, lack it. They still obey a cancel.
var checkInterval = session.Setting{Name: "client_connection_check_interval", Value: "250ms"}

const (
	// cancelDelay lets a result that is nearly over end without a cancel, which could cost the link.
	cancelDelay = 20 * time.Millisecond
	// sharedCancelDelay also gives the server's own timeout time to strike. A pooler can deliver a
	// cancel to somebody else's query.
	sharedCancelDelay = 100 * time.Millisecond
)

// Open makes a link. Its error is for the client; the cause is logged.
func Open(ctx context.Context, target dsn.Target, log *zap.Logger) (*Link, error) {
	l, err := open(ctx, target, log)
	if err != nil {
		return nil, Explain(ctx, err, log)
	}
	return l, nil
}

// Defaults returns how the server begins a link's session. Its error is for the operator, and has the cause.
func Defaults(ctx context.Context, target dsn.Target) (session.Defaults, error) {
	l, err := open(ctx, target, zap.NewNop())
	if err != nil {
		return session.Defaults{}, err
	}
	l.Close()
	return l.Defaults, nil
}

// Explain logs why there is no connection, and returns what a client is to be told.
func Explain(ctx context.Context, cause error, log *zap.Logger) error {
	const tooManyConnections, fromPgBouncer = "53300", "no more connections allowed"
	refused, ok := errors.AsType[*pgconn.PgError](cause)
	return upstream.Explain(ctx, cause, ok && (refused.Code == tooManyConnections || strings.HasPrefix(refused.Message, fromPgBouncer)), log)
}

func open(ctx context.Context, target dsn.Target, log *zap.Logger) (*Link, error) {
	l := &Link{log: log, target: &target, server: server{fromDSN: settingsOf(target.Params), guards: guards, prepared: map[string]prepared{}}}
	conn, err := connect(ctx, target, &l.Host, nil)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, Patience)
	defer cancel()
	defer conn.Close(ctx) //nolint:errcheck // does nothing once the link has taken it over
	l.lastUsed, l.reported = time.Now(), map[string]string{"server_encoding": conn.ParameterStatus("server_encoding")}
	if err := l.learn(ctx, conn); err != nil {
		return nil, fmt.Errorf("reading the login's settings: %w", err)
	}
	if err := conn.SyncConn(ctx); err != nil {
		return nil, err
	}
	// From here on pgconn serves only to send cancel requests.
	taken, err := conn.Hijack()
	if err != nil {
		return nil, err
	}
	l.socket, l.in, l.reported = taken.Conn, proto.NewReader(taken.Conn, readBuffer), taken.ParameterStatuses
	l.guard = upstream.Guard{
		Delay:  sharedCancelDelay,
		HangUp: func() { _ = l.socket.Close() }, // it may be closed already
		Cancel: func(ctx context.Context) error {
			l.cancels++
			// The server closes the request's connection once it has signalled the backend. pgconn waits
			// for that, but does not say if it gave up.
			return errors.Join(conn.CancelRequest(ctx), ctx.Err())
		},
	}
	if !l.shared() {
		l.guard.Delay = cancelDelay
		l.prepareKept()
	}
	return l, nil
}

// learn asks the server for the login's defaults, and whether the connection is the gateway's alone. It
// is if the process id from the login is the real one; a pooler makes one up.
func (l *Link) learn(ctx context.Context, conn *pgconn.PgConn) error {
	statements := slices.Concat([]string{begin.sql}, startAfresh)
	for _, setting := range l.fromDSN {
		statements = append(statements, l.setStatement(setting.Name, setting.Value))
	}
	statements = append(statements,
		"SELECT pg_catalog.pg_backend_pid(), pg_catalog.current_setting('client_encoding')",
		"SET client_encoding = 'UTF8'",
		`SELECT current_user, pg_catalog.current_setting('search_path'),
  pg_catalog.current_setting('default_transaction_isolation'), pg_catalog.current_setting('lock_timeout'),
  pg_catalog.has_function_privilege('`+unlockAll+`', 'EXECUTE')`,
		l.setStatement(checkInterval.Name, checkInterval.Value), rollback.sql)
	results, err := conn.Exec(ctx, strings.Join(statements, "; ")).ReadAll()
	if refused, ok := errors.AsType[*pgconn.PgError](err); ok && strings.Contains(refused.Message, checkInterval.Name) {
		l.guards, err = guards[:len(guards)-1], conn.Exec(ctx, rollback.sql).Close()
	}
	if err != nil {
		return err
	}
	var values []string
	for _, result := range results {
		for _, value := range slices.Concat(result.Rows...) {
			values = append(values, string(value))
		}
	}
	const wanted = 7
	if len(values) < wanted {
		return errors.New("no answer")
	}
	values = values[len(values)-wanted:]
	lock, _, refusal := pgclassify.Setting("lock_timeout", values[5])
	if refusal != nil {
		return refusal
	}
	l.Defaults = session.Defaults{Encoding: values[1], User: values[2], SearchPath: values[3], Isolation: values[4], LockTimeout: lock.Timeout}
	if _, _, refusal := pgclassify.Setting("client_encoding", l.Defaults.Encoding); refusal != nil {
		l.Defaults.Encoding = "UTF8" // the database's own is one that the classifier cannot read
	}
	l.canUnlock = values[6] == "t"
	if values[0] == strconv.FormatUint(uint64(conn.PID()), 10) {
		l.ID = conn.PID()
	}
	return nil
}

// settingsOf lists the settings in a DSN. They are sent at the login too, but a proxy may drop them there.
func settingsOf(params map[string]string) (settings []session.Setting) {
	for _, option := range proto.ParseOptions(params["options"]) {
		if !strings.HasPrefix(option.Name, proto.NoSetting) { // some proxies route by such words
			settings = append(settings, session.Setting{Name: strings.ToLower(option.Name), Value: option.Value})
		}
	}
	for _, name := range slices.Sorted(maps.Keys(params)) {
		if name != "options" {
			settings = append(settings, session.Setting{Name: strings.ToLower(name), Value: params[name]})
		}
	}
	return settings
}
