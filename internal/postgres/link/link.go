// Package link is one connection to a PostgreSQL server, and the only code that sends it a client's
// SQL. It takes that SQL only as an upstream.Plan, and runs it only in a read-only transaction that
// it rolls back.
//
// A link believes nothing of the server that it has not set itself. Each transaction begins by
// bringing the server into the session's State (align.go), in the same batch as the client's text.
// The extended protocol is used whatever the client used, since it takes one statement at a time, and
// since after an error the server skips to the next Sync: if a guard fails, nothing behind it runs.
//
// Behind a pooler the server's connection is shared. The link then assumes that each transaction
// finds somebody else's settings on it, and leaves nothing there.
package link

import (
	"errors"
	"fmt"
	"net"
	"time"

	"go.uber.org/zap"

	"github.com/selectgate/selectgate/internal/config/dsn"
	"github.com/selectgate/selectgate/internal/host/socket"
	"github.com/selectgate/selectgate/internal/postgres/proto"
	"github.com/selectgate/selectgate/internal/postgres/session"
	"github.com/selectgate/selectgate/internal/upstream"
)

// A Link is not safe for concurrent use. Messages are gathered into a batch, which is sent in one
// write and ends in Sync. A link that cannot go on closes itself.
type Link struct {
	// Defaults are the upstream login's, under the DSN's settings.
	Defaults session.Defaults
	// ID is the server's process id. It is zero behind a pooler, where each transaction may have another.
	ID uint32
	// Host is the one of the target's servers that the link leads to.
	Host dsn.Server

	target *dsn.Target
	socket net.Conn
	in     *proto.Reader
	guard  upstream.Guard
	log    *zap.Logger
	// reported holds the server's parameter statuses.
	reported map[string]string
	lastUsed time.Time
	closed   bool
	// canUnlock is set unless the login may not call unlockAll.
	canUnlock bool
	// conflict is the error with which a standby has ended the connection, if it has.
	conflict *proto.Error
	// cancels counts the cancel requests that were sent and have not been seen to strike.
	cancels int

	server

	batch    []byte
	batchErr error
	// owed counts the replies that the gateway's own messages will bring, since they were last counted.
	owed int
	// unanswered counts the batches that were posted, and whose answers are still to be read.
	unanswered int
	// unread is the size of a body that its reader has turned down.
	unread int
	// queried is set if the batch holds a Query message, which brings a ReadyForQuery of its own.
	queried bool
}

// shared reports whether others may use the server's connection between this link's transactions.
func (l *Link) shared() bool { return l.ID == 0 }

// Closed reports whether the link is of no more use.
func (l *Link) Closed() bool { return l.closed }

// Tainted reports whether a cancel request may still be on its way, as through a proxy that hangs up
// before it has delivered one. It would strike whatever runs then.
func (l *Link) Tainted() bool { return l.cancels > 0 }

// staleAfter is how long a link may lie unused before it is worth a look whether the server has left.
const staleAfter = 20 * time.Millisecond

// Alive reports whether the server still has its end open, and has not been found frozen or gone. A
// restart or a failover then costs the client no error.
func (l *Link) Alive() bool {
	return !l.closed && (time.Since(l.lastUsed) < staleAfter || !socket.HungUp(l.socket) && !l.target.TimedOutSince(l.Host, l.lastUsed))
}

// Why returns the error for a client whose transaction has gone with a link that is not alive.
func (l *Link) Why() error {
	if !l.closed && l.socket.SetReadDeadline(time.Now().Add(goodbye)) == nil {
		for err := error(nil); err == nil; { // on to the server's last message
			_, _, err = l.drain()
		}
	}
	if l.conflict != nil {
		return l.conflict
	}
	return session.ErrLost
}

// goodbye bounds the last words on a connection, in either direction.
const goodbye = 100 * time.Millisecond

// Close rolls the transaction back and frees every lock. It says goodbye if it can, which spares the
// server's log a complaint.
func (l *Link) Close() {
	if l.closed {
		return
	}
	l.closed = true
	_ = l.socket.SetDeadline(time.Now().Add(goodbye))
	_ = l.collect()
	_, _ = l.socket.Write([]byte{'X', 0, 0, 0, 4})
	l.guard.HangUp()
	l.guard.Release()
}

// lose closes the link, logs why, and returns what the client is to be told.
func (l *Link) lose(cause error) error {
	l.log.Warn("no connection to the upstream", zap.Error(cause))
	l.unanswered = 0
	l.Close()
	if l.conflict != nil {
		return l.conflict
	}
	return upstream.Unreachable
}

// post sends a batch of the gateway's own statements, which have no reason to fail. Nobody waits for
// the answer: it is read, and checked, ahead of the next one.
func (l *Link) post() {
	l.takeOwed()
	l.unanswered++
	if err := l.send(); err != nil {
		_ = l.lose(err) // whoever holds the link sees that it is closed
	}
}

// collect reads the answers to the batches that were posted.
func (l *Link) collect() error {
	for ; l.unanswered > 0; l.unanswered-- {
		_, failure, err := l.drain()
		if err != nil {
			return err
		}
		if failure != nil {
			return ownFailed(failure)
		}
	}
	return nil
}

func ownFailed(failure *proto.Error) error {
	return fmt.Errorf("a statement of the gateway's own failed with SQLSTATE %s", failure.Code)
}

// write sends the batch behind those that were posted, and reads their answers. A pooler is left to
// finish with those first: some give the server away when they see it idle, whatever else is under way.
func (l *Link) write() error {
	if l.shared() {
		if err := l.collect(); err != nil {
			return err
		}
	}
	if err := l.send(); err != nil {
		return err
	}
	return l.collect()
}

// ask sends a batch that holds only the gateway's own statements, and waits for the answer. It returns
// the server's refusal of one as a *proto.Error; after any other error the link is closed.
func (l *Link) ask() error {
	l.takeOwed()
	err := l.socket.SetDeadline(time.Now().Add(Patience))
	if err == nil {
		err = l.write()
	}
	var failure *proto.Error
	if err == nil {
		_, failure, err = l.drain()
	}
	if err = errors.Join(err, l.socket.SetDeadline(time.Time{})); err != nil {
		return l.lose(err)
	}
	if failure != nil {
		l.failed()
		failure.Position = 0 // which would point into the gateway's text
		return failure
	}
	return nil
}

// insist is ask for statements that have no reason to fail. If one does, the server's state is in
// doubt, and the link is closed.
func (l *Link) insist() {
	if failure, ok := errors.AsType[*proto.Error](l.ask()); ok && !l.closed {
		_ = l.lose(ownFailed(failure)) // whoever holds the link sees that it is closed
	}
}
