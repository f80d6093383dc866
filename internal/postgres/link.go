package postgres

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/selectgate/selectgate/internal/postgres/proto"
	"github.com/selectgate/selectgate/internal/upstream"
)

const (
	readBuffer = 32 << 10
	// maxKeptBatch keeps one large statement from pinning its buffer for the rest of the session.
	maxKeptBatch = 8 << 10
	// maxReply bounds a message that is not a row. The largest is the description of 1,664 columns.
	maxReply = 1 << 20
	// maxReport is where an error or notice is cut. One can quote a value of any size.
	maxReport = 64 << 10
)

// A link is one connection to the server. Messages are gathered into a batch, which is sent in one
// write and ends in Sync.
type link struct {
	socket  net.Conn
	in      *proto.Reader
	stopper upstream.Stopper
	// reported holds the server's parameter statuses, and changed says whether they have news.
	reported map[string]string
	changed  bool
	lastUsed time.Time

	batch    []byte
	batchErr error
	// owed counts the replies that the gateway's own messages will bring, since they were last counted.
	owed int
	// unread is the size of a body that its reader has turned down.
	unread int
	// queried is set if the batch holds a Query message, which brings a ReadyForQuery of its own.
	queried bool
}

// newLink takes a connection over from pgconn, which is kept only to send cancel requests.
func newLink(ctx context.Context, conn *pgconn.PgConn) (*link, error) {
	if err := conn.SyncConn(ctx); err != nil {
		return nil, err
	}
	taken, err := conn.Hijack()
	if err != nil {
		return nil, err
	}
	l := &link{socket: taken.Conn, in: proto.NewReader(taken.Conn, readBuffer), reported: taken.ParameterStatuses, changed: true, lastUsed: time.Now()}
	l.stopper.HangUp = func() { _ = l.socket.Close() } // it may be closed already
	l.stopper.Cancel = func(ctx context.Context) error {
		// The server closes the request's connection once it has signalled the backend. pgconn waits
		// for that, but does not say if it gave up.
		return errors.Join(conn.CancelRequest(ctx), ctx.Err())
	}
	l.prepareKept()
	return l, nil
}

// close says goodbye if it can, which spares the server's log a complaint.
func (l *link) close() {
	_ = l.socket.SetDeadline(time.Now().Add(100 * time.Millisecond))
	_, _ = l.socket.Write([]byte{'X', 0, 0, 0, 4})
	l.stopper.HangUp()
}

func (l *link) add(message pgproto3.FrontendMessage) {
	if l.batchErr == nil {
		l.batch, l.batchErr = message.Encode(l.batch)
	}
}

// addClose closes a statement or portal. It can wait in the batch until there is something to send.
func (l *link) addClose(kind byte, name string) {
	l.add(&pgproto3.Close{ObjectType: kind, Name: name})
	l.owed++
}

func (l *link) takeOwed() (owed int) {
	owed, l.owed = l.owed, 0
	return owed
}

func (l *link) send() error {
	l.add(&pgproto3.Sync{})
	if l.batchErr != nil {
		return fmt.Errorf("encoding a message: %w", l.batchErr)
	}
	_, err := l.socket.Write(l.batch)
	if l.batch = l.batch[:0]; cap(l.batch) > maxKeptBatch {
		l.batch = nil
	}
	return err
}

// next returns the header of the next message that is neither a parameter status nor an error. An
// ErrorResponse is returned as a *proto.Error; after any other error the link is of no more use.
func (l *link) next() (kind byte, size int, err error) {
	for {
		if kind, size, err = l.in.Next(); err != nil {
			return 0, 0, err
		}
		switch kind {
		case 'S':
			var status pgproto3.ParameterStatus
			if err := l.decode(&status, size); err != nil {
				return 0, 0, err
			}
			l.reported[status.Name], l.changed = status.Value, true
		case 'E':
			return 0, 0, l.readError(size)
		default:
			return kind, size, nil
		}
	}
}

func (l *link) body(size int) ([]byte, error) {
	if size > maxReply {
		return nil, fmt.Errorf("the server sent a message of %d bytes that is not a row", size)
	}
	return l.in.Body(size)
}

func (l *link) decode(message pgproto3.BackendMessage, size int) error {
	body, err := l.body(size)
	if err != nil {
		return err
	}
	return message.Decode(body)
}

// report reads the fields of an error or notice, cut short if they are very long.
func (l *link) report(size int) ([]byte, error) {
	fields, err := l.in.Prefix(size, maxReport)
	if err != nil || size <= maxReport {
		return fields, err
	}
	// Cut after an ASCII byte, which ends a character in every encoding that a client can have.
	end := bytes.LastIndexFunc(fields, func(r rune) bool { return r > 0 && r < 0x80 })
	return append(fields[:end+1], "... (cut short by selectgate)\x00\x00"...), nil
}

func (l *link) readError(size int) error {
	fields, err := l.report(size)
	if err != nil {
		return err
	}
	failure := new(proto.Error)
	if err := failure.Decode(fields); err != nil {
		return fmt.Errorf("reading an error: %w", err)
	}
	if failure.SeverityUnlocalized != "ERROR" {
		return fmt.Errorf("the server ended the connection (SQLSTATE %s)", failure.Code)
	}
	return failure
}

// drain reads to the end of the batch's answer, dropping what it finds. It returns the server's
// transaction status, and the server's error if one was among what it dropped.
func (l *link) drain() (status byte, failure *proto.Error, err error) {
	if err := l.in.Skip(l.unread); err != nil {
		return 0, nil, err
	}
	l.unread = 0
	for {
		kind, size, err := l.next()
		if reported, ok := errors.AsType[*proto.Error](err); ok {
			failure = reported
			continue
		}
		if err == nil && kind == 'Z' && l.queried {
			l.queried = false
		} else if err == nil && kind == 'Z' {
			var ready pgproto3.ReadyForQuery
			err = l.decode(&ready, size)
			if l.lastUsed = time.Now(); ready.TxStatus == 'E' || failure != nil {
				l.closeOwn() // the error may have skipped the messages that close them
			}
			return ready.TxStatus, failure, err
		}
		if err == nil {
			err = l.in.Skip(size)
		}
		if err != nil {
			return 0, nil, err
		}
	}
}

func unexpected(kind byte) error {
	return fmt.Errorf("the server sent an unexpected message of kind %q", kind)
}
