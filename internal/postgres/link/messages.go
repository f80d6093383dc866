package link

import (
	"bytes"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/selectgate/selectgate/internal/postgres/proto"
)

const (
	readBuffer = 16 << 10
	// maxKeptBatch keeps one large statement from pinning its buffer for the rest of the link's life.
	maxKeptBatch = 8 << 10
	// maxReply bounds a message that is not a row. The largest is the description of 1,664 columns.
	maxReply = 1 << 20
	// maxReport is where an error or notice is cut. One can quote a value of any size.
	maxReport = 64 << 10
)

func (l *Link) add(message pgproto3.FrontendMessage) {
	if l.batchErr == nil {
		l.batch, l.batchErr = message.Encode(l.batch)
	}
}

// addClose closes a statement or portal. It can wait in the batch until there is something to send.
func (l *Link) addClose(kind byte, name string) {
	l.add(&pgproto3.Close{ObjectType: kind, Name: name})
	l.owed++
}

func (l *Link) takeOwed() (owed int) {
	owed, l.owed = l.owed, 0
	return owed
}

// send ends the batch with Sync, and writes it.
func (l *Link) send() error {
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
func (l *Link) next() (kind byte, size int, err error) {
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
			l.reported[status.Name] = status.Value
		case 'E':
			return 0, 0, l.readError(size)
		default:
			return kind, size, nil
		}
	}
}

func (l *Link) body(size int) ([]byte, error) {
	if size > maxReply {
		return nil, fmt.Errorf("the server sent a message of %d bytes that is not a row", size)
	}
	return l.in.Body(size)
}

func (l *Link) decode(message pgproto3.BackendMessage, size int) error {
	body, err := l.body(size)
	if err != nil {
		return err
	}
	return message.Decode(body)
}

// report reads the fields of an error or notice, cut short if they are very long.
func (l *Link) report(size int) ([]byte, error) {
	fields, err := l.in.Prefix(size, maxReport)
	if err != nil || size <= maxReport {
		return fields, err
	}
	// Cut after an ASCII byte, which ends a character in every encoding that a client can have.
	end := bytes.LastIndexFunc(fields, func(r rune) bool { return r > 0 && r < 0x80 })
	return append(fields[:end+1], "... (cut short by selectgate)\x00\x00"...), nil
}

func (l *Link) readError(size int) error {
	fields, err := l.report(size)
	if err != nil {
		return err
	}
	failure := new(proto.Error)
	if err := failure.Decode(fields); err != nil {
		return fmt.Errorf("reading an error: %w", err)
	}
	if failure.SeverityUnlocalized == "ERROR" {
		return failure
	}
	// A standby ends the connection of a transaction that is in the way of its recovery. Drivers retry on this code.
	const serializationFailure = "40001"
	if failure.Code == serializationFailure {
		failure.Severity, failure.SeverityUnlocalized = "ERROR", "ERROR"
		l.conflict = failure
	}
	return fmt.Errorf("the server ended the connection (SQLSTATE %s)", failure.Code)
}

// drain reads to the end of a batch's answer, dropping what it finds. It returns the server's
// transaction status, and the server's error if one was among what it dropped.
func (l *Link) drain() (status byte, failure *proto.Error, err error) {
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
		if err == nil && kind == 'Z' && l.queried && l.unanswered == 0 {
			l.queried = false
		} else if err == nil && kind == 'Z' {
			var ready pgproto3.ReadyForQuery
			l.lastUsed = time.Now()
			err = l.decode(&ready, size)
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
