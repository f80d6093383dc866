package session

import (
	"cmp"
	"time"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/upstream"
)

// A transaction is the client's, as the client sees it. Statements outside BEGIN and COMMIT have one
// too, which ends at Sync.
type transaction struct {
	// block is set by BEGIN.
	block bool
	// failed is set by an error after which the server would accept only ROLLBACK.
	failed bool
	// lost is the error to give once the server's transaction has gone, and with it something that the client relies on.
	lost error
	snapshot
	// changed is set once the snapshot may differ from the session's committed settings.
	changed bool
	// isolation and deferrable are empty unless the client has chosen them for this transaction.
	isolation, deferrable string
	savepoints            []savepoint

	// began is when the server's transaction began. It is zero while the server has none for this one:
	// until the first statement that is sent, and after Released.
	began         time.Time
	closedPortals []string
	// unseen is set once a function of functions.allow has run, which may have opened a cursor or made a setting.
	unseen bool
	// cut is set if the unnamed portal still had rows when the server's transaction went.
	cut bool
}

// A snapshot holds the settings in force now, and those that a COMMIT would leave.
type snapshot struct {
	now, lasting settings
	// size is roughly the memory that they hold, if no savepoint has them yet.
	size int
}

type savepoint struct {
	name string
	snapshot
	// kept is roughly the memory of this savepoint and all before it.
	kept int
}

// ErrLost is the usual reason for a transaction's being lost.
var ErrLost = classify.Refuse(classify.RuleUpstream,
	"the connection to the database was interrupted, and this transaction's snapshot or cursors went with it; send ROLLBACK and start again")

var errCut = classify.Refuse(classify.RuleTimeout,
	"the rest of this result is gone, since its transaction was idle or open for too long, or was interrupted; run the query again, and fetch without long pauses")

const (
	// maxKept bounds the memory of a transaction's settings and savepoints: about 10,000 savepoints.
	maxKept   = 1 << 20
	entrySize = 100
)

// checkRoom refuses to let the transaction grow by these settings, or by a savepoint, if it is full.
func (tx *transaction) checkRoom(more []classify.Setting) error {
	size := tx.kept() + entrySize*len(tx.closedPortals)
	for _, change := range more {
		size += entrySize
		for _, text := range change.Values {
			size += len(text)
		}
	}
	if size > maxKept {
		return classify.Refuse(classify.RuleBudget, "this transaction has too many savepoints or settings; release some, or end it")
	}
	return nil
}

// kept is roughly the memory that the transaction's settings and savepoints hold.
func (tx *transaction) kept() int {
	if n := len(tx.savepoints); n > 0 {
		return tx.size + tx.savepoints[n-1].kept
	}
	return tx.size
}

// end ends the client's transaction. The server's is rolled back either way; committing means only
// that the settings last.
func (s *Session) end(commit bool) {
	if commit {
		s.committed = s.tx.lasting
		s.keepCursors()
	}
	s.dropPortals(0)
	if s.tx.changed {
		s.startOver()
	} else {
		s.tx = transaction{snapshot: s.tx.snapshot}
	}
}

func (s *Session) startOver() {
	s.tx, s.listed, s.spelt, s.news = transaction{snapshot: snapshot{now: s.committed, lasting: s.committed}}, nil, "", true
}

// Sync ends a series of statements, of which the last may have failed, and returns the transaction
// status for the client.
func (s *Session) Sync(failed bool) (status byte) {
	switch {
	case !s.tx.block:
		s.end(!failed && s.tx.lost == nil)
		return 'I'
	case s.tx.failed || s.tx.lost != nil:
		return 'E'
	default:
		return 'T'
	}
}

// InBlock reports whether the client has begun a transaction, and not ended it.
func (s *Session) InBlock() bool { return s.tx.block }

// OnServer reports whether the server has a transaction for the session.
func (s *Session) OnServer() bool { return !s.tx.began.IsZero() }

// Transaction describes what the server holds open for the session.
func (s *Session) Transaction() upstream.Transaction {
	if !s.OnServer() {
		return upstream.Transaction{}
	}
	return upstream.Transaction{Began: s.tx.began, IdleLimit: s.tx.now[idleTimeout].timeout, TimeLimit: s.tx.now[TransactionTimeout].timeout}
}

// Resumable reports whether a new transaction on the server would serve the client as well as this
// one. Under READ COMMITTED each statement has a snapshot of its own, so only open cursors matter.
//
// The unnamed portal is not one of those. Drivers leave it suspended whenever they want only the first
// rows (asyncpg's fetchrow, JDBC's setMaxRows), and one that does come back for more gets errCut.
func (s *Session) Resumable() bool {
	if !s.OnServer() || s.tx.failed && len(s.tx.savepoints) == 0 { // a failed one can only end
		return true
	}
	for name, p := range s.portals {
		if p.hold == nil && (p.open && (name != "" || !p.started) || p.declared) {
			return false
		}
	}
	level := s.isolation()
	return level == "read committed" || level == "read uncommitted"
}

// Lendable reports whether the session can do without its link. That asks for more than Resumable,
// since a link can be taken at any moment, and not just from a transaction that is overdue.
func (s *Session) Lendable() bool {
	unnamed := s.portals[""]
	return !s.OnServer() || s.Resumable() && !s.tx.unseen && (unnamed == nil || !unnamed.open)
}

func (s *Session) isolation() string {
	// A default that was changed within the transaction does not apply to it.
	return cmp.Or(s.tx.isolation, s.committed[DefaultIsolation].text, s.login.Isolation)
}

// Interrupted notes that the server's transaction has gone with its link. If it cannot be begun again
// unnoticed, the client gets why until it ends its own.
func (s *Session) Interrupted(why error) {
	if !s.Resumable() {
		s.tx.lost = why
	}
	s.Released()
}

// Released notes that the server's transaction is over, while the client's may go on.
func (s *Session) Released() {
	if !s.OnServer() {
		return
	}
	if p := s.portals[""]; p != nil && p.open {
		s.tx.cut = true
	}
	s.tx.began, s.tx.closedPortals, s.tx.unseen = time.Time{}, nil, false
	s.dropPortals(0)
}
