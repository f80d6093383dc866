package postgres

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"go.uber.org/zap"

	"github.com/selectgate/selectgate/classify"
	pgclassify "github.com/selectgate/selectgate/classify/postgres"
	"github.com/selectgate/selectgate/internal/config"
	"github.com/selectgate/selectgate/internal/host/socket"
	"github.com/selectgate/selectgate/internal/postgres/proto"
	"github.com/selectgate/selectgate/internal/upstream"
)

// A Conn is one session's state, and its link to the server when it has one. It is not safe for
// concurrent use.
type Conn struct {
	database *Database
	// link is nil once lost or given up, until the next call connects again.
	link *link
	// login describes the session as the server had it before the client set anything.
	login login
	// startup holds the settings that the client gave at login, and settings those committed since.
	startup, settings journal
	tx                transaction
	statements        map[string]*statement
	portals           map[string]*portal
	// told holds the parameter statuses as the client has them.
	told map[string]string
}

// A login holds what RESET returns to, for the settings that the gateway goes by.
type login struct {
	user, encoding, searchPath, isolation string
	timeouts                              timeouts
}

// Connect opens a session with the client's startup settings, which the classifier has passed. Its
// error is upstream.Unreachable, or the server's complaint about one of those settings.
func (d *Database) Connect(ctx context.Context, startup []classify.Setting, limits *config.Limits) (*Conn, error) {
	c := &Conn{
		database: d, startup: startup,
		statements: map[string]*statement{}, portals: map[string]*portal{}, told: map[string]string{},
	}
	err := c.dial(ctx, limits)
	const invalidParameterValue = "22023"
	if refused, ok := errors.AsType[*pgconn.PgError](err); ok && refused.Code == invalidParameterValue {
		return nil, proto.Errorf(refused.Code, "%s", refused.Message)
	}
	if err != nil {
		return nil, c.lose(err)
	}
	return c, nil
}

const loginQuery = `SELECT current_user, pg_catalog.current_setting('search_path'),
  pg_catalog.current_setting('default_transaction_isolation'), pg_catalog.current_setting('lock_timeout')`

func (c *Conn) dial(ctx context.Context, limits *config.Limits) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	pinned := serverTimeouts(limits, c.startup.timeout, 0)
	params := map[string]string{statementTimeout: milliseconds(pinned.statement), idleTimeout: milliseconds(pinned.idle)}
	for _, setting := range c.startup {
		if !isTimeout(setting.Name) {
			params[setting.Name] = valueOf(setting)
		}
	}
	if c.login.encoding != "" { // connecting again: prepared statements and cached verdicts count on these
		params[clientEncoding], params[searchPath] = c.login.encoding, c.login.searchPath
	}
	conn, err := c.database.dial(ctx, params)
	if err != nil {
		return err
	}
	defer conn.Close(ctx) //nolint:errcheck // does nothing once the link has taken it over
	encoding := conn.ParameterStatus(clientEncoding)
	if _, _, refusal := pgclassify.Setting(clientEncoding, encoding); refusal != nil {
		if params[clientEncoding] != "" {
			return refusal
		}
		// The client named no encoding, and the database's own is one that the classifier cannot read.
		c.startup = append(c.startup, classify.Setting{Name: clientEncoding, Values: []string{"UTF8"}})
		return c.dial(ctx, limits)
	}

	result := conn.ExecParams(ctx, loginQuery, nil, nil, nil, nil).Read()
	if result.Err != nil || len(result.Rows) != 1 || len(result.Rows[0]) != 4 {
		return fmt.Errorf("reading the session's settings: %w", errors.Join(result.Err, errors.New("no answer")))
	}
	column := func(i int) string { return pgclassify.Decode(string(result.Rows[0][i]), encoding) }
	lock, _, refusal := pgclassify.Setting(lockTimeout, column(3))
	if refusal != nil {
		return fmt.Errorf("reading the login's lock_timeout: %w", refusal)
	}
	pinned.lock = lock.Timeout
	c.login = login{user: column(0), encoding: encoding, searchPath: column(1), isolation: column(2), timeouts: pinned}
	c.link, err = newLink(ctx, conn)
	return err
}

// staleAfter is how long a link may lie unused before it is looked at first. A server that has
// restarted in the meantime then costs the client no error.
const staleAfter = 20 * time.Millisecond

// connect makes sure of a link that has the session's committed settings.
func (c *Conn) connect(run *upstream.Run) error {
	if c.link != nil && time.Since(c.link.lastUsed) > staleAfter && socket.HungUp(c.link.socket) {
		c.Disconnect()
	}
	if c.tx.lost {
		return errLost
	}
	if c.link != nil {
		return nil
	}
	if err := c.dial(run.Context, run.Limits); err != nil {
		if run.Context.Err() != nil {
			return context.Cause(run.Context)
		}
		return c.lose(err)
	}
	c.replay(c.settings)
	return c.housekeep()
}

// sendOwn sends a batch that holds only the gateway's own statements. It returns the server's
// refusal of one as a *proto.Error; on any other error the link has been given up.
func (c *Conn) sendOwn() error {
	l := c.link
	l.takeOwed()
	err := l.socket.SetDeadline(time.Now().Add(patience))
	if err == nil {
		err = l.send()
	}
	var failure *proto.Error
	if err == nil {
		_, failure, err = l.drain()
	}
	if err = errors.Join(err, l.socket.SetDeadline(time.Time{})); err != nil {
		return c.lose(err)
	}
	if failure != nil {
		return failure
	}
	return nil
}

// housekeep is sendOwn for statements that have no reason to fail. If one does, the server's state
// is in doubt, and the link is given up.
func (c *Conn) housekeep() error {
	if c.link.owed == 0 {
		return nil
	}
	err := c.sendOwn()
	if failure, ok := errors.AsType[*proto.Error](err); ok {
		return c.lose(fmt.Errorf("a statement of the gateway's own failed with SQLSTATE %s", failure.Code))
	}
	return err
}

// lose gives up the link, logs why, and returns what the client is to be told.
func (c *Conn) lose(cause error) error {
	c.database.log.Warn("no connection to the upstream", zap.Error(cause))
	c.Disconnect()
	return upstream.Unreachable
}

// Disconnect closes the link, which rolls back its transaction and frees every lock. A transaction
// that cannot be begun again unnoticed is lost.
func (c *Conn) Disconnect() {
	if c.link == nil {
		return
	}
	c.link.close()
	c.link = nil
	if !c.tx.began.IsZero() {
		c.tx.lost = !c.resumable()
		c.forgetServerTransaction()
	}
}

// Application returns the client's application_name.
func (c *Conn) Application() string { return c.setting(applicationName, "") }

// Encoding returns the client's encoding.
func (c *Conn) Encoding() string { return c.setting(clientEncoding, c.login.encoding) }

// inStep reports whether the server has the settings that the client should see.
func (c *Conn) inStep() bool {
	return c.link != nil && !c.tx.failed && (len(c.tx.settings) == 0 || !c.tx.began.IsZero())
}

// checkLexing makes sure that the server still reads text as the classifier does. Only a function
// that no parse tree shows can have changed that.
func (c *Conn) checkLexing() error {
	if c.inStep() && (c.link.reported["standard_conforming_strings"] != "on" || c.link.reported[clientEncoding] != c.Encoding()) {
		return c.lose(errors.New("something on the server changed standard_conforming_strings or client_encoding"))
	}
	return nil
}

// Changed returns the parameter statuses that have changed since it was last called.
func (c *Conn) Changed() map[string]string {
	if !c.inStep() || !c.link.changed {
		return nil
	}
	c.link.changed = false
	changed := map[string]string{}
	for name, value := range c.link.reported {
		if told, ok := c.told[name]; !ok || told != value {
			c.told[name], changed[name] = value, value
		}
	}
	return changed
}

// milliseconds rounds up, since to the server zero means no limit.
func milliseconds(d time.Duration) string {
	return strconv.FormatInt((d + time.Millisecond - 1).Milliseconds(), 10)
}
