package link

import (
	"errors"
	"slices"

	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/selectgate/selectgate/internal/postgres/proto"
	"github.com/selectgate/selectgate/internal/postgres/session"
	"github.com/selectgate/selectgate/internal/upstream"
)

// has reports whether the server has the statement, with the text that would be sent for it now.
func (l *Link) has(p session.Prepared) bool {
	held, ok := l.prepared[p.Object.Name]
	return ok && held.object == p.Object && held.text == p.Plan.WholeText()
}

// remember notes that the server has prepared a statement. The unnamed one is never counted on,
// since the gateway's own SQL takes its place.
func (l *Link) remember(name string, object *session.Statement, text string) {
	if name != "" {
		l.prepared[name] = prepared{object, text}
	}
}

// restore prepares a statement under its own name, unless the server has it.
func (l *Link) restore(run *upstream.Run, state session.State, p session.Prepared) error {
	if p.Object == nil || l.has(p) {
		return nil
	}
	if p.Unreadable != nil {
		return p.Unreadable
	}
	name, text := p.Object.Name, p.Plan.WholeText()
	replies := 1
	send := func() {
		if p.Object.ByPrepare {
			l.add(&pgproto3.Parse{Query: text})
			l.addRun("")
			l.addClose('P', ownPortal)
			replies += l.takeOwed()
		} else {
			l.add(&pgproto3.Parse{Name: name, Query: text, ParameterOIDs: p.Object.Types})
		}
		l.add(&pgproto3.Describe{ObjectType: 'S', Name: name})
	}
	read := func() error {
		if err := l.skipOwn(replies); err != nil {
			return err
		}
		l.remember(name, nil, "")
		for {
			kind, size, err := l.next()
			var body []byte
			if err == nil {
				body, err = l.body(size)
			}
			if err != nil {
				return err
			}
			if kind == 'T' || kind == 'n' {
				return checkColumns(p.Object, proto.Reply{Kind: kind, Body: body})
			}
		}
	}
	err := l.exchange(run, &exchange{state: state, replaces: name, send: send, read: read})
	if err == nil {
		l.remember(name, p.Object, text)
	}
	if failure, ok := errors.AsType[*proto.Error](err); ok {
		failure.Position = 0
	}
	return err
}

// errResultChanged marks the error for a statement that has other columns than when it was first prepared.
var errResultChanged = errors.New("the result has changed")

// checkColumns notes a statement's column types, or makes sure that they are the ones noted before.
// The client would decode the rows by those.
func checkColumns(statement *session.Statement, description proto.Reply) error {
	if description.Kind != 'T' {
		return nil
	}
	var described pgproto3.RowDescription
	if err := described.Decode(description.Body); err != nil {
		return err
	}
	types := make([]uint32, len(described.Fields))
	for i, field := range described.Fields {
		types[i] = field.DataTypeOID
	}
	if statement.Columns != nil && !slices.Equal(statement.Columns, types) {
		changed := proto.Errorf("0A000", "cached plan must not change result type") // the server's error for the same trouble
		changed.Routine = "RevalidateCachedQuery"                                   // by which drivers know to prepare again
		return errors.Join(changed, errResultChanged)
	}
	statement.Columns = types
	return nil
}
