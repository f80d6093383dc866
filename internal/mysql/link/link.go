// Package link is one connection to a MySQL or MariaDB server, and the only code that sends it a client's
// SQL. It takes that SQL only as an upstream.Plan, inside a session.Step.
//
// The server's session is read-only, and is always inside a read-only transaction as well. A client's
// statement is sent only after the server's own status flags have said so (align.go). The transaction is
// never committed: when it has served, ROLLBACK AND CHAIN replaces it with an empty one, which holds no
// lock and no snapshot. As a rule that goes in the same write as the statement, and its answer is read
// at the next call, so nobody waits for it.
package link

import (
	"context"
	"errors"
	"net"
	"sync/atomic"
	"time"

	protocol "github.com/go-mysql-org/go-mysql/mysql"
	"go.uber.org/zap"

	"github.com/selectgate/selectgate/internal/config/dsn"
	"github.com/selectgate/selectgate/internal/host/socket"
	"github.com/selectgate/selectgate/internal/mysql/proto"
	"github.com/selectgate/selectgate/internal/mysql/session"
	"github.com/selectgate/selectgate/internal/upstream"
)

// A Link is not safe for concurrent use. Commands are queued, and sent in one write. After a
// *proto.Error, which is the server's refusal, it is still in step. A link that cannot go on closes itself.
type Link struct {
	// Login is how the server began the session.
	Login session.Login

	target *dsn.Target
	socket net.Conn // beneath any TLS
	in     *proto.Reader
	out    *proto.Writer
	log    *zap.Logger
	thread thread
	// guard stops a client's statement, and ownGuard gives up on those of the gateway.
	guard, ownGuard upstream.Guard
	// extended is set if the link's clients expect extended metadata, and extend if the server sends none.
	extended, extend bool
	// resettable is set if a reset loses nothing that the server gave the session at its login.
	resettable bool
	// planFormats is set if the server's plans may come in another format than the one that an estimate needs.
	planFormats bool

	lastUsed time.Time
	closed   bool
	// killed is set when a KILL QUERY has been sent for the link.
	killed atomic.Bool
	// owed lists the answers to the gateway's own commands that are unread.
	owed []owed
	// lender, if not nil, is where to send what the session that offered the link has left on it.
	lender chan<- *session.Left

	server
	// room is for the columns of the result that is being relayed.
	room room
}

type owed struct {
	sequence byte
	// read takes the rows or the server's refusal. If it is nil the command has no reason to fail.
	read func(*proto.Table, error) error
}

// ID returns the server's id for the connection.
func (l *Link) ID() uint64 { return l.thread.id }

// Host returns the one of the target's servers that the link leads to.
func (l *Link) Host() dsn.Server { return l.thread.address }

// Closed reports whether the link is of no more use.
func (l *Link) Closed() bool { return l.closed }

// staleAfter is how long a link may lie unused before it is worth a look whether the server has left.
const staleAfter = 20 * time.Millisecond

// Alive reports whether the server still has its end open, and has not been found frozen or gone. A
// restart or a failover then costs the client no error.
func (l *Link) Alive() bool {
	return !l.closed && (time.Since(l.lastUsed) < staleAfter || !socket.HungUp(l.socket) && !l.target.TimedOutSince(l.Host(), l.lastUsed))
}

// Fits reports whether the link can be brought into line with another session.
func (l *Link) Fits(handshake session.Handshake, database string) bool {
	return l.extended == handshake.ExtendedMetadata && l.Reusable() && (database != "" || l.database == "") // no command leaves a database
}

// Reusable reports whether the link can serve a session other than its last.
func (l *Link) Reusable() bool { return l.resettable || !l.used }

const (
	// goodbye bounds the last words on a connection, which keep the server from logging it as aborted.
	goodbye = 50 * time.Millisecond
	// Patience bounds the gateway's own statements when there is no call whose time they could take.
	Patience = 2 * time.Second
)

// Close rolls the transaction back and frees every lock, including any that a view or function took.
func (l *Link) Close() {
	if l.closed {
		return
	}
	wait := goodbye
	if l.lender != nil {
		wait = Patience
	}
	// If any of this fails, the connection ends all the same.
	_ = l.socket.SetDeadline(time.Now().Add(wait))
	l.save()
	_ = l.collect()
	l.out.Command(protocol.COM_QUIT, "")
	_ = l.out.Flush()
	l.lose(nil)
}

func (l *Link) hangUp() { _ = l.socket.Close() } // it may be closed already

// lose closes the link, and logs why.
func (l *Link) lose(cause error) {
	if cause != nil && !errors.Is(cause, net.ErrClosed) {
		l.log.Warn("lost a connection to the database", zap.Error(cause))
	}
	l.closed = true
	l.hangUp()
	l.guard.Release()
	l.ownGuard.Release()
	l.repay(nil)
}

// Lend readies the link for being offered to the pool. If it then changes hands or is closed, what its
// session has left on it is read first, and sent to lender. That is nil if it could not be read, and
// lender must have room for it. A session that gets its link back calls Lend with nil.
func (l *Link) Lend(lender chan<- *session.Left) { l.lender = lender }

// save queues the reading of what the last session has left, if that wants it.
func (l *Link) save() {
	if l.lender == nil {
		return
	}
	left := new(session.Left)
	l.queue(left.Read(l.Login.MariaDB))
	final := &l.owed[len(l.owed)-1]
	read := final.read
	final.read = func(table *proto.Table, refusal error) error {
		err := read(table, refusal)
		if err == nil {
			l.repay(left)
		}
		return err
	}
}

func (l *Link) repay(left *session.Left) {
	if l.lender != nil {
		l.lender <- left
		l.lender = nil
	}
}

// command queues a command of the gateway's own.
func (l *Link) command(command byte, argument string, read func(*proto.Table, error) error) {
	l.owed = append(l.owed, owed{l.out.Command(command, argument), read})
	l.disturbed = true
}

// say queues statements of the gateway's own that have no reason to fail.
func (l *Link) say(statements ...string) {
	for _, statement := range statements {
		l.command(protocol.COM_QUERY, statement, nil)
	}
}

func (l *Link) queue(questions []session.Question) {
	for _, question := range questions {
		command := protocol.COM_QUERY
		if question.SQL() == "" {
			command = protocol.COM_PING
		}
		l.command(command, question.SQL(), question.Answer)
	}
}

func ignore(*proto.Table, error) error { return nil }

// post sends what is queued without waiting for the server. That is never more than the socket has room for.
func (l *Link) post() {
	if err := l.out.Flush(); err != nil && !l.closed {
		l.lose(err)
	}
}

// collect sends what is queued and reads every answer that is owed.
func (l *Link) collect() error { return l.collectFirst(len(l.owed)) }

func (l *Link) collectFirst(count int) error {
	if err := l.out.Flush(); err != nil {
		return err
	}
	for _, answer := range l.owed[:count] {
		table, err := l.readTable(answer.sequence, false)
		if answer.read != nil && !broken(err) {
			err = answer.read(table, err)
		}
		if err != nil {
			return ownError{err}
		}
	}
	l.owed = l.owed[:copy(l.owed, l.owed[count:])]
	return nil
}

// An ownError is the failure of a command of the gateway's own. The server's state is then in doubt.
type ownError struct{ cause error }

func (e ownError) Error() string { return "a command of the gateway's own: " + e.cause.Error() }

func (e ownError) Is(target error) bool { return errors.Is(e.cause, target) }

// broken reports whether an error has put the link out of step.
func broken(err error) bool {
	_, refused := errors.AsType[*proto.Error](err)
	return err != nil && !refused
}

// wait does work that only reads the answers to the gateway's own commands. Those are not cancelled when
// ctx ends, since they are quick and some tidy up after a cancel, but they then have only a short time
// left. Any failure closes the link, and the error is for the client.
func (l *Link) wait(ctx context.Context, work func() error) error {
	l.ownGuard.Begin(ctx)
	err := work()
	if fate, _ := l.ownGuard.End(); fate == upstream.Usable && err == nil {
		l.lastUsed = time.Now()
		return nil
	}
	l.lose(err)
	switch {
	case ctx.Err() != nil:
		return upstream.Outage(context.Cause(ctx))
	case errors.Is(err, session.ErrVariables):
		return session.ErrVariables
	default:
		return upstream.Unreachable
	}
}

// Ask puts a session's questions to the server, in one write.
func (l *Link) Ask(ctx context.Context, questions []session.Question) error {
	if len(questions) == 0 {
		return nil
	}
	l.queue(questions)
	return l.wait(ctx, l.confirm)
}

// Ping asks the server for a sign of life.
func (l *Link) Ping(ctx context.Context) error {
	l.command(protocol.COM_PING, "", nil)
	return l.wait(ctx, l.collect)
}
