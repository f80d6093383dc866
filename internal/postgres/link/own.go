package link

import (
	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/selectgate/selectgate/internal/postgres/session"
)

// ownPortal runs the gateway's own SQL. The unnamed portal is the client's, and must outlast that.
const ownPortal = session.OwnPrefix + "own"

// The statements around every call.
var (
	begin     = keep("begin", "BEGIN READ ONLY")
	rollback  = keep("rollback", "ROLLBACK")
	savepoint = keep("guard", "SAVEPOINT selectgate_call")
	release   = keep("release", "RELEASE "+savepoint.sql)
)

// A keptStatement is one that a link prepares once, unless it is shared.
type keptStatement struct {
	name, sql string
	// run holds the messages that run it, and replies is how many they bring.
	run     []byte
	replies int
}

func keep(name, sql string) *keptStatement {
	var l Link
	l.addRun(session.OwnPrefix + name)
	if sql != "ROLLBACK" { // which takes its portal with it
		l.addClose('P', ownPortal)
	}
	return &keptStatement{name: session.OwnPrefix + name, sql: sql, run: l.batch, replies: l.owed}
}

func (l *Link) prepareKept() {
	for _, kept := range []*keptStatement{begin, rollback, savepoint, release} {
		l.add(&pgproto3.Parse{Name: kept.name, Query: kept.sql})
		l.owed++
	}
}

func (l *Link) addKept(kept *keptStatement) {
	if l.shared() {
		l.addOwn(kept.sql)
		return
	}
	l.batch = append(l.batch, kept.run...)
	l.owed += kept.replies
}

// addOwn adds a statement of the gateway's own. It takes the place of the client's unnamed statement.
func (l *Link) addOwn(sql string) {
	l.add(&pgproto3.Parse{Query: sql})
	l.owed++
	l.addRun("")
	l.addClose('P', ownPortal)
}

func (l *Link) addRun(name string) {
	l.add(&pgproto3.Bind{PreparedStatement: name, DestinationPortal: ownPortal})
	l.add(&pgproto3.Execute{Portal: ownPortal})
	l.owed += 2
}

// skipOwn reads the replies to the gateway's own messages.
func (l *Link) skipOwn(count int) error {
	for count > 0 {
		kind, size, err := l.next()
		switch {
		case err != nil:
			return err
		case kind == '1', kind == '2', kind == '3', kind == 'C':
			count--
		case kind != 'N' && kind != 'D':
			return unexpected(kind)
		}
		if err := l.in.Skip(size); err != nil {
			return err
		}
	}
	return nil
}
