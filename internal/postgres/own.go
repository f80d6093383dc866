package postgres

import "github.com/jackc/pgx/v5/pgproto3"

// The gateway's own SQL runs in named statements and portals. The unnamed ones are the client's,
// and must outlast it.
const (
	ownPrefix = "selectgate:"
	ownName   = ownPrefix + "own"
)

// The statements around every call.
var (
	begin        = keep("begin", "BEGIN READ ONLY")
	rollback     = keep("rollback", "ROLLBACK")
	guard        = keep("guard", "SAVEPOINT selectgate_call")
	releaseGuard = keep("release", "RELEASE "+guard.sql)
)

// A keptStatement is one that each link prepares once.
type keptStatement struct {
	name, sql string
	// run holds the messages that run it, and replies is how many they bring.
	run     []byte
	replies int
}

func keep(name, sql string) *keptStatement {
	var l link
	l.addRun(ownPrefix + name)
	if sql != "ROLLBACK" { // which takes its portal with it
		l.addClose('P', ownName)
	}
	return &keptStatement{name: ownPrefix + name, sql: sql, run: l.batch, replies: l.owed}
}

func (l *link) prepareKept() {
	for _, kept := range []*keptStatement{begin, rollback, guard, releaseGuard} {
		l.add(&pgproto3.Parse{Name: kept.name, Query: kept.sql})
		l.owed++
	}
}

// addOwn adds a statement of the gateway's own, which must return no rows.
func (l *link) addOwn(sql string) {
	l.add(&pgproto3.Parse{Name: ownName, Query: sql})
	l.owed++
	l.addRun(ownName)
	l.closeOwn()
}

func (l *link) addKept(kept *keptStatement) {
	l.batch = append(l.batch, kept.run...)
	l.owed += kept.replies
}

func (l *link) addRun(name string) {
	l.add(&pgproto3.Bind{PreparedStatement: name, DestinationPortal: ownName})
	l.add(&pgproto3.Execute{Portal: ownName})
	l.owed += 2
}

func (l *link) closeOwn() {
	l.addClose('P', ownName)
	l.addClose('S', ownName)
}

// skipOwn reads the replies to the gateway's own messages.
func (l *link) skipOwn(count int) error {
	for count > 0 {
		kind, size, err := l.next()
		switch {
		case err != nil:
			return err
		case kind == '1', kind == '2', kind == '3', kind == 'C':
			count--
		case kind != 'N':
			return unexpected(kind)
		}
		if err := l.in.Skip(size); err != nil {
			return err
		}
	}
	return nil
}
