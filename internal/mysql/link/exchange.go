package link

import (
	"context"
	"encoding/binary"
	"slices"
	"time"

	protocol "github.com/go-mysql-org/go-mysql/mysql"

	"github.com/selectgate/selectgate/internal/mysql/proto"
	"github.com/selectgate/selectgate/internal/mysql/session"
	"github.com/selectgate/selectgate/internal/upstream"
)

// An exchange is one command on a client's behalf.
type exchange struct {
	// send queues the command, and returns the sequence number that its answer starts with.
	send func() byte
	read func(sequence byte) (proto.End, error)
	// ends has the transaction rolled back in the same write.
	ends bool
}

// exchange runs a command after Align, and stops it on the server if the run is stopped. A run that was
// stopped ends in that error, whatever the server says. The link may be closed afterwards.
func (l *Link) exchange(run *upstream.Run, e exchange) (outcome session.Outcome, err error) {
	if run.Context.Err() != nil {
		return outcome, context.Cause(run.Context)
	}
	ahead := len(l.owed)
	sequence := e.send()
	l.holding, l.disturbed = true, false
	var conditions *proto.Table
	if e.ends {
		if !l.Login.MariaDB { // MySQL forgets them at the rollback
			l.askConditions(&conditions)
		}
		l.rollBackBehind()
	}
	l.guard.Begin(run.Context)
	if err = l.collectFirst(ahead); err == nil {
		outcome.End, err = e.read(sequence)
	}
	if fate, _ := l.guard.End(); fate != upstream.Usable || broken(err) {
		l.guard.HangUp()
		l.lose(err)
		if run.Context.Err() != nil {
			return session.Outcome{}, fate.Explain(context.Cause(run.Context))
		}
		return session.Outcome{}, upstream.Unreachable
	}
	l.lastUsed = time.Now()
	outcome.Sent, outcome.Completed, outcome.Killed = true, err == nil, l.killed.Swap(false)
	if outcome.Killed || err != nil || outcome.Warnings > 0 && !l.Login.MariaDB {
		if failed := l.recover(run.Context, e.ends, outcome.Killed, &conditions); failed != nil {
			return session.Outcome{}, failed
		}
		if !l.Login.MariaDB && !outcome.Killed {
			outcome.Conditions = conditions
		}
	}
	if !e.ends && l.status&session.ReadOnly != session.ReadOnly {
		outcome.RolledBack, l.holding = true, false
	}
	if run.Context.Err() != nil {
		err = context.Cause(run.Context)
	}
	return outcome, err
}

func (l *Link) askConditions(into **proto.Table) {
	l.command(protocol.COM_QUERY, session.ShowWarnings, func(table *proto.Table, refusal error) error {
		if refusal == nil { // a kill can hit this in place of the statement
			*into = table
		}
		return nil
	})
}

// rollBackBehind queues the rollback behind a statement that is queued.
func (l *Link) rollBackBehind() {
	l.holding = false
	l.command(protocol.COM_QUERY, rollBackAndChain, func(_ *proto.Table, refusal error) error {
		if refusal != nil { // likewise
			l.level = ""
		}
		return nil
	})
}

// recover learns what the answer to a command has not said: the conditions, and after an error whether
// the transaction has survived. SHOW WARNINGS answers both.
func (l *Link) recover(ctx context.Context, ended, killed bool, conditions **proto.Table) error {
	if killed { // a kill that came as the statement ended can still be pending, and spends itself on this
		l.command(protocol.COM_QUERY, "DO 0", ignore)
	}
	if !ended {
		l.askConditions(conditions)
	}
	level := l.level
	if err := l.wait(ctx, l.collect); err != nil {
		return err
	}
	// The rollback may not have run, or after an error may have found no transaction to take its level from.
	if ended && (killed || l.level != l.isolation) {
		l.say("ROLLBACK")
		l.begin(level, "")
		l.post()
	}
	return nil
}

// Run sends a step's text or executes its statement, and relays the answer up to its last packet.
func (l *Link) Run(run *upstream.Run, step *session.Step, out Results) (session.Outcome, error) {
	held := l.prepared[step.Prepared]
	if step.Prepared != nil && held.reading != l.readingOf(step) { // PrepareAgain has not been called
		return session.Outcome{}, errReprepare
	}
	var cursor []proto.Column
	send := func() byte {
		if step.Prepared != nil {
			return l.out.Execute(held.id, step.Execution)
		}
		return l.out.Command(protocol.COM_QUERY, step.Text())
	}
	read := func(sequence byte) (proto.End, error) {
		columns, end, err := l.head(sequence, !step.Execution.Cursor)
		if err != nil || columns == nil {
			return end, err
		}
		out.Columns(columns, step.AfterColumns(end))
		if end.Status&protocol.SERVER_STATUS_CURSOR_EXISTS != 0 && step.Execution.Cursor {
			cursor = columns
			return end, nil
		}
		return l.relay(run, step, columns, out)
	}
	outcome, err := l.exchange(run, exchange{send, read, step.Ends && !step.Execution.Cursor})
	if outcome.Completed {
		outcome.Cursor = cursor
	}
	return outcome, err
}

// Fetch relays up to count more rows of a step's cursor.
func (l *Link) Fetch(run *upstream.Run, step *session.Step, count uint32, out Results) (session.Outcome, error) {
	return l.exchange(run, exchange{
		send: func() byte {
			return l.out.Command(protocol.COM_STMT_FETCH, statementID(l.prepared[step.Prepared].id)+string(binary.LittleEndian.AppendUint32(nil, count)))
		},
		read: func(sequence byte) (proto.End, error) {
			l.in.Sequence = sequence
			return l.relay(run, step, step.Prepared.CursorColumns(), out)
		},
	})
}

// FieldList serves COM_FIELD_LIST. step is the statement that stands for it, and names the same table.
func (l *Link) FieldList(run *upstream.Run, step *session.Step, table, pattern string) (columns []proto.Column, _ session.Outcome, _ error) {
	outcome, err := l.exchange(run, exchange{
		send: func() byte { return l.out.Command(protocol.COM_FIELD_LIST, table+"\x00"+pattern) },
		read: func(sequence byte) (end proto.End, err error) {
			l.in.Sequence = sequence
			columns, end, err = l.definitions(anyNumber)
			return end, err
		},
		ends: step.Ends,
	})
	return columns, outcome, err
}

// Statistics serves COM_STATISTICS. step is the statement that stands for it.
func (l *Link) Statistics(run *upstream.Run, step *session.Step) (line []byte, _ session.Outcome, _ error) {
	outcome, err := l.exchange(run, exchange{
		send: func() byte { return l.out.Command(protocol.COM_STATISTICS, "") },
		read: func(sequence byte) (proto.End, error) {
			packet, err := l.start(sequence)
			if err == nil && packet[0] == protocol.ERR_HEADER {
				return l.end(packet)
			}
			line = slices.Clone(packet)
			return proto.End{}, err
		},
		ends: step.Ends,
	})
	return line, outcome, err
}
