package link

import (
	"encoding/binary"

	protocol "github.com/go-mysql-org/go-mysql/mysql"

	"github.com/selectgate/selectgate/internal/mysql/proto"
	"github.com/selectgate/selectgate/internal/mysql/session"
	"github.com/selectgate/selectgate/internal/upstream"
)

// prepared is a client's statement as the server has it.
type prepared struct {
	id uint32
	reading
}

// A reading is a text, and what decides how the server reads it.
type reading struct{ text, sqlMode, charset string }

func (l *Link) readingOf(step *session.Step) reading {
	return reading{step.Text(), l.lexing.SQLMode, l.lexing.Client}
}

var errReprepare = proto.Errorf(protocol.ER_NEED_REPREPARE, "Prepared statement needs to be re-prepared")

// statementID returns an id as the commands about a prepared statement start with it.
func statementID(id uint32) string { return string(binary.LittleEndian.AppendUint32(nil, id)) }

// Prepare has the server prepare a step's statement.
func (l *Link) Prepare(run *upstream.Run, step *session.Step) (proto.Description, session.Outcome, error) {
	return l.prepareStep(run, step, step.Ends)
}

func (l *Link) prepareStep(run *upstream.Run, step *session.Step, ends bool) (proto.Description, session.Outcome, error) {
	reading := l.readingOf(step)
	id, d, outcome, err := l.prepare(run, reading.text, ends)
	if err == nil {
		if l.prepared == nil {
			l.prepared = map[*session.Statement]prepared{}
		}
		l.prepared[step.Prepared] = prepared{id, reading}
	}
	return d, outcome, err
}

// PrepareAgain makes sure that the server has read a step's statement as the classifier just has.
func (l *Link) PrepareAgain(run *upstream.Run, step *session.Step) (session.Outcome, error) {
	if held, ok := l.prepared[step.Prepared]; ok && held.reading == l.readingOf(step) {
		return session.Outcome{}, nil
	}
	l.CloseStatement(step.Prepared)
	d, outcome, err := l.prepareStep(run, step, false)
	if err == nil && len(d.Params) != step.Prepared.Params() {
		l.CloseStatement(step.Prepared)
		err = errReprepare
	}
	outcome.Sent, outcome.Completed, l.disturbed = false, false, true
	return outcome, err
}

func (l *Link) prepare(run *upstream.Run, text string, ends bool) (id uint32, d proto.Description, outcome session.Outcome, err error) {
	outcome, err = l.exchange(run, exchange{
		send: func() byte { return l.out.Command(protocol.COM_STMT_PREPARE, text) },
		read: func(sequence byte) (_ proto.End, err error) {
			id, d, err = l.description(sequence)
			return d.End, err
		},
		ends: ends,
	})
	if err != nil && outcome.Completed { // the run was stopped too late
		l.forget(id)
	}
	return id, d, outcome, err
}

func (l *Link) description(sequence byte) (id uint32, d proto.Description, err error) {
	packet, err := l.start(sequence)
	if err != nil {
		return 0, d, err
	}
	f := proto.Parse(packet)
	if f.Byte() != protocol.OK_HEADER {
		if _, err = l.end(packet); err == nil {
			err = proto.ErrMalformed
		}
		return 0, d, err
	}
	id = f.Uint32()
	columns, params := f.Uint16(), f.Uint16()
	f.Byte()
	if d.End.Warnings = f.Uint16(); f.Err() != nil {
		return 0, d, f.Err()
	}
	if d.Params, _, err = l.definitions(int(params)); err == nil {
		d.Columns, _, err = l.definitions(int(columns))
	}
	return id, d, err
}

// forget queues the closing of a prepared statement, which has no answer.
func (l *Link) forget(id uint32) { l.out.Command(protocol.COM_STMT_CLOSE, statementID(id)) }

// CloseStatement closes a statement if the server has it, without waiting.
func (l *Link) CloseStatement(statement *session.Statement) {
	if held, ok := l.prepared[statement]; ok {
		delete(l.prepared, statement)
		l.forget(held.id)
		l.post()
	}
}

// CloseCursor closes a statement's cursor, without waiting.
func (l *Link) CloseCursor(statement *session.Statement) {
	l.command(protocol.COM_STMT_RESET, statementID(l.prepared[statement].id), nil)
	l.post()
}
