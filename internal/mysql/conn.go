// Package mysql runs one client's calls on a MySQL or MariaDB server.
//
// The server's session is read-only, and is always inside a read-only transaction as well. A client's
// statement is sent only after the server's own status flags have said so. The transaction is never
// committed: when it has served, ROLLBACK AND CHAIN replaces it with an empty one, which holds no
// lock and no snapshot. The answer to that is read at the next call, so nobody waits for it.
//
// The client's transactions, savepoints and time limits are kept here, and their text is never sent.
// So is all that it takes to give the session a new link when the old one is lost.
package mysql

import (
	"context"
	"errors"
	"net"
	"sync/atomic"
	"time"

	"github.com/go-mysql-org/go-mysql/client"
	protocol "github.com/go-mysql-org/go-mysql/mysql"
	"go.uber.org/zap"

	"github.com/selectgate/selectgate/classify"
	classifier "github.com/selectgate/selectgate/classify/mysql"
	"github.com/selectgate/selectgate/internal/host/socket"
	"github.com/selectgate/selectgate/internal/upstream"
)

// Options are what a client asks for in its handshake.
type Options struct {
	// ID is the connection id that the client was greeted with.
	ID        uint32
	Collation byte
	// Database is the name that the client gave, if any. It does not choose the session's.
	Database string
	// These are the capabilities of the same names.
	MultiStatements, IgnoreSpace, SessionTrack, ExtendedMetadata bool
}

// A Conn is one session's connection. Only Is may be called at the same time as another method, with
// one exception: the gate's patrol touches nothing that Status, Failed and Params do.
type Conn struct {
	db      *Database
	options Options
	// kill cancels the call of another session, or refuses to.
	kill func(id uint64) error

	link     *link         // nil if there is none
	threadID atomic.Uint64 // the link's, or zero

	session  classifier.Session
	settings settings
	tx       transaction
	last     aftermath
	found    foundRows
	// knownDatabase is the one that a client with session tracking takes to be current.
	knownDatabase string
	// variables is set if the client may have assigned a user variable on this link.
	variables bool
	// lostSnapshot and lostVariables say what went with a link, until the client has been told.
	lostSnapshot, lostVariables bool

	statements map[*Statement]struct{}
	heldBytes  int64 // of the statements' text
	cursors    int
}

// Connect opens a session. kill serves KILL QUERY. The error is a *classify.Refusal.
func (d *Database) Connect(ctx context.Context, options Options, kill func(id uint64) error) (*Conn, error) {
	c := &Conn{
		db: d, options: options, kill: kill, statements: map[*Statement]struct{}{}, knownDatabase: options.Database,
		session: classifier.Session{Database: d.target.Load().Database, MultiStatements: options.MultiStatements},
	}
	if err := c.connect(ctx); err != nil {
		if _, refused := errors.AsType[*classify.Refusal](err); !refused {
			err = upstream.Unreachable // the time to log in ran out
		}
		return nil, err
	}
	return c, nil
}

// SetAlias gives the database's name in the configuration, which USE takes as well as its own.
func (c *Conn) SetAlias(alias string) { c.session.Alias = alias }

// Is reports whether id is the one that the client was greeted with, or if thread is set, the one
// that CONNECTION_ID() gives it.
func (c *Conn) Is(id uint64, thread bool) bool {
	return id != 0 && (id == uint64(c.options.ID) || thread && id == c.threadID.Load())
}

// Classify judges a message in the session's present state.
func (c *Conn) Classify(ctx context.Context, sql string, policy *classify.Policy) (*classify.Verdict, error) {
	return c.classify(ctx, sql, c.session, policy)
}

func (c *Conn) classify(ctx context.Context, sql string, session classifier.Session, policy *classify.Policy) (*classify.Verdict, error) {
	verdict, err := c.db.catalog.Classify(ctx, sql, session, policy)
	if err != nil {
		return nil, upstream.Unjudged(ctx, err, c.db.log)
	}
	return verdict, nil
}

func (c *Conn) connect(ctx context.Context) error {
	conn, err := c.db.dial(ctx, c.options.ExtendedMetadata, func(conn *client.Conn) error {
		conn.UnsetCapability(protocol.CLIENT_DEPRECATE_EOF) // the older form is the one that every server has
		if c.options.IgnoreSpace {
			return conn.SetCapability(protocol.CLIENT_IGNORE_SPACE)
		}
		return nil
	})
	if err != nil {
		c.db.log.Warn("connecting to the database", zap.Error(err))
		return causeOr(ctx, upstream.Unreachable)
	}
	c.link = c.db.takeOver(conn)
	if c.options.ExtendedMetadata {
		if err := c.own(ctx, (*link).checkMetadata); err != nil {
			return err
		}
	}
	return c.own(ctx, c.setUp)
}

// causeOr returns why ctx has ended, or err if it has not.
func causeOr(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

// own runs statements of the gateway's own. They are not cancelled when ctx ends, since they are
// quick and some tidy up after a cancel, but they then have only a short time left. Any failure
// closes the link, whose state is then unknown.
func (c *Conn) own(ctx context.Context, work func(*link) error) error {
	l := c.link
	finish := upstream.Stopper{Cancel: func(context.Context) error { return nil }, HangUp: l.close}.Guard(ctx)
	err := work(l)
	if finish() == upstream.Usable && err == nil {
		return nil
	}
	if refusal, ok := errors.AsType[*classify.Refusal](err); ok {
		c.Disconnect()
		return refusal
	}
	c.lose(err)
	return causeOr(ctx, upstream.Unreachable)
}

// staleAfter is how long a link can sit idle before it is worth a look whether the server has closed it.
const staleAfter = 5 * time.Second

// reach makes sure of a link on which the verdict of the present call holds.
func (c *Conn) reach(ctx context.Context) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if l := c.link; l != nil && time.Since(l.usedAt) > staleAfter && socket.HungUp(l.socket) {
		c.lose(errors.New("the server closed an idle connection"))
	}
	if c.link != nil {
		c.link.usedAt = time.Now()
		return nil
	}
	judged := c.session
	if err := c.connect(ctx); err != nil {
		return err
	}
	if c.session != judged {
		return classify.Refuse(classify.RuleUpstream,
			"the connection to the database was made anew, and has another current database, sql_mode or character set; check them and retry")
	}
	return nil
}

// ready brings the server to where a client's statement may be sent.
func (c *Conn) ready(run *upstream.Run) error {
	if err := c.reach(run.Context); err != nil {
		return err
	}
	if refusal := c.confess(); refusal != nil {
		return refusal
	}
	timeout := run.Limits.StatementTimeout
	if l := c.link; l.answered() { // with no wait, there is nothing to stop
		if _, err := l.collect(); err != nil {
			c.lose(err)
			return upstream.Unreachable
		}
		if c.isGuarded(l, timeout) {
			return nil
		}
	}
	return c.own(run.Context, func(l *link) error { return c.guard(l, timeout) })
}

// confess returns, once, the error for what went with a lost link and cannot be restored.
func (c *Conn) confess() *classify.Refusal {
	var lost string
	switch {
	case c.lostSnapshot && c.lostVariables:
		lost = "the transaction's snapshot and the session's user variables; start the transaction again and set them again"
	case c.lostSnapshot:
		lost = "the transaction's snapshot; start the transaction again, or retry to read newer data"
	case c.lostVariables:
		lost = "the session's user variables; set them again and retry"
	default:
		return nil
	}
	c.lostSnapshot, c.lostVariables = false, false
	return classify.Refuse(classify.RuleUpstream, "the connection to the database was lost, and with it %s", lost)
}

// lose gives up a link that has failed.
func (c *Conn) lose(cause error) {
	if cause != nil && !errors.Is(cause, net.ErrClosed) {
		c.db.log.Warn("lost a connection to the database", zap.Error(cause))
	}
	c.link.close()
	c.link, c.found = nil, foundRows{lost: true}
	c.threadID.Store(0)
	c.lostSnapshot, c.tx.snapshot = c.lostSnapshot || c.tx.snapshot, false
	c.lostVariables, c.variables = c.lostVariables || c.variables, false
	for statement := range c.statements {
		c.endCursor(statement)
		statement.onServer = false
	}
}

// Disconnect closes the link, and with it the server lets go of all that the session holds, including
// any lock that a view or function took. The next call connects again.
func (c *Conn) Disconnect() {
	l := c.link
	if l == nil {
		return
	}
	// A goodbye keeps the server from logging an aborted connection, as does reading what it has
	// sent. Neither is worth waiting for, and their failure changes nothing.
	const patience = 50 * time.Millisecond
	_ = l.socket.SetDeadline(time.Now().Add(patience))
	_, _ = l.collect()
	l.out.Command(protocol.COM_QUIT, "")
	_ = l.out.Flush()
	c.lose(nil)
}

// Offer does nothing, since a link is its session's own.
func (c *Conn) Offer() {}

// Leave ends the session.
func (c *Conn) Leave() { c.Disconnect() }

// LinkID returns the server's id for the link, or zero.
func (c *Conn) LinkID() uint64 { return c.threadID.Load() }

// Application returns the name that the client has given itself since its login, if any.
func (c *Conn) Application() string { return c.settings.application }

// Ping asks the server for a sign of life.
func (c *Conn) Ping(run *upstream.Run) error {
	if err := c.reach(run.Context); err != nil {
		return err
	}
	return c.own(run.Context, func(l *link) error {
		l.command(protocol.COM_PING, "")
		c.last.rows = false
		_, err := l.collect()
		return err
	})
}

// Reset returns the session to how it was after login, except for its current database.
func (c *Conn) Reset(run *upstream.Run) error {
	for statement := range c.statements {
		c.Close(statement)
	}
	c.endTransaction()
	c.settings, c.last = newSettings(c.settings.defaults), aftermath{}
	c.variables, c.lostVariables = false, false
	if c.link == nil {
		return c.connect(run.Context)
	}
	return c.own(run.Context, func(l *link) error {
		l.command(protocol.COM_RESET_CONNECTION, "")
		return c.setUp(l)
	})
}
