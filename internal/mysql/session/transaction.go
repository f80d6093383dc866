package session

import (
	"cmp"
	"slices"
	"strings"
	"time"

	protocol "github.com/go-mysql-org/go-mysql/mysql"

	"github.com/selectgate/selectgate/classify"
	myclassify "github.com/selectgate/selectgate/classify/mysql"
	"github.com/selectgate/selectgate/internal/mysql/proto"
	"github.com/selectgate/selectgate/internal/upstream"
)

// A transaction is the client's, as the client sees it. The server's can end and begin again beneath it.
type transaction struct {
	open      bool
	isolation string
	// snapshot is set once it has read under REPEATABLE READ, after which a new one would show.
	snapshot bool
	// unseen is set once a function of functions.allow has run in it.
	unseen bool
	// savepoints exist only here: with nothing to undo, the server need not hear of them.
	savepoints []string
}

const (
	repeatableRead = "REPEATABLE READ"
	serializable   = "SERIALIZABLE"
)

var isolationLevels = []string{"READ UNCOMMITTED", "READ COMMITTED", repeatableRead, serializable}

// level returns the isolation level of the client's transaction, or of its next if none is open.
func (s *Session) level() string {
	level := cmp.Or(s.tx.isolation, s.nextIsolation, s.isolation)
	if level == serializable { // which would turn every read into a locking read
		return repeatableRead
	}
	return level
}

func (s *Session) begin() { s.tx.open, s.tx.isolation, s.nextIsolation = true, s.level(), "" }

func (s *Session) end() { s.tx, s.began, s.lostSnapshot = transaction{}, time.Time{}, false }

// Control carries out a statement about the transaction. After a Begin that reports snapshot, the
// server must take one, and the session be told of that with SnapshotTaken.
func (s *Session) Control(statement *classify.Statement, gate upstream.Gate) (snapshot bool, err error) {
	s.answered()
	switch statement.Kind {
	case classify.Empty, classify.KillQuery, classify.KillConnection:
	case classify.Begin:
		s.end()
		s.begin()
		consistent := func(s classify.Setting) bool { return s.Name == myclassify.ConsistentSnapshot }
		return s.tx.isolation == repeatableRead && slices.ContainsFunc(statement.Settings, consistent), nil
	case classify.Commit, classify.Rollback: // which come to the same
		level := s.level()
		s.end()
		s.nextIsolation = ""
		if statement.Chain {
			s.tx = transaction{open: true, isolation: level}
		}
	case classify.Savepoint, classify.Release, classify.RollbackTo:
		err = s.savepoint(statement, gate)
	default:
		err = classify.Refuse(classify.RuleStatement, "the gateway cannot run this kind of statement on MySQL")
	}
	return false, err
}

// SnapshotTaken completes a START TRANSACTION WITH CONSISTENT SNAPSHOT, unless that has failed.
func (s *Session) SnapshotTaken(err error) {
	if err != nil {
		s.end()
		return
	}
	s.tx.snapshot, s.began = true, time.Now()
}

// maxSavepointName is the servers' limit on a name, in bytes of UTF-8.
const maxSavepointName = 64 * 3

func (s *Session) savepoint(statement *classify.Statement, gate upstream.Gate) error {
	name := statement.Name
	at := slices.IndexFunc(s.tx.savepoints, func(held string) bool { return strings.EqualFold(held, name) })
	switch {
	case len(name) > maxSavepointName:
		return proto.Errorf(protocol.ER_TOO_LONG_IDENT, "Identifier name '%.100s' is too long", name)
	case statement.Kind == classify.Savepoint:
		return s.addSavepoint(name, at, gate)
	case at < 0:
		return proto.Errorf(protocol.ER_SP_DOES_NOT_EXIST, "SAVEPOINT %s does not exist", name)
	case statement.Kind == classify.RollbackTo:
		at++
	}
	s.tx.savepoints = s.tx.savepoints[:at]
	return nil
}

func (s *Session) addSavepoint(name string, namesake int, gate upstream.Gate) error {
	switch {
	case namesake >= 0:
		s.tx.savepoints = slices.Delete(s.tx.savepoints, namesake, namesake+1)
	case gate.CheckHeld(len(s.tx.savepoints)+1, 0) != nil:
		return classify.Refuse(classify.RuleBudget, "this transaction already has %d savepoints (max_prepared); release some and retry", len(s.tx.savepoints))
	case !s.tx.open && s.autocommit: // it ends with its own statement
		return nil
	}
	s.tx.savepoints = append(s.tx.savepoints, strings.Clone(name))
	return nil
}

// followServer decides whether the server's transaction outlives the statement that has just been sent.
func (s *Session) followServer(step *Step, outcome *Outcome) {
	if outcome.RolledBack {
		s.end()
		return
	}
	if step.readsData {
		if !s.autocommit && !s.tx.open {
			s.begin()
		}
		s.tx.snapshot, s.nextIsolation = s.tx.isolation == repeatableRead, ""
	}
	if s.tx.open && s.began.IsZero() {
		s.began = time.Now()
	}
	s.tx.unseen = s.tx.open && (s.tx.unseen || step.Traits.CallsAllowed)
}

// OnServer reports whether the server's transaction holds anything for the client's.
func (s *Session) OnServer() bool { return !s.began.IsZero() }

// Transaction describes what the server holds open for the session.
func (s *Session) Transaction() upstream.Transaction { return upstream.Transaction{Began: s.began} }

// Resumable reports whether a new transaction on the server would serve the client as well as this
// one. Cursors are no hindrance: the server has copied their rows.
func (s *Session) Resumable() bool { return !s.tx.snapshot }

// Lendable reports whether the session can do without its link. needed says that others may be waiting
// for it. If none can be, it is also kept for what a function of functions.allow may have left there.
func (s *Session) Lendable(needed bool) bool {
	return s.Resumable() && s.cursors == 0 && !s.variables.onlyOnLink() && !s.tx.unseen && (needed || !s.variables.unseen)
}

// Released notes that the server's transaction is over, while the client's may go on.
func (s *Session) Released() { s.began = time.Time{} }

// Parted notes that the session has its link no more. left is what could be saved from it, if anything.
// Whatever else the client relies on is an error at its next statement.
func (s *Session) Parted(left *Left) {
	s.keep(left)
	s.Released()
	s.endCursors()
	s.lostSnapshot, s.tx.snapshot, s.tx.unseen = s.lostSnapshot || s.tx.snapshot, false, false
	if s.variables.unseen = false; s.variables.onlyOnLink() {
		s.lostVariables = true
		s.ForgetVariables()
	}
}

// Lost returns, once, the error for what went with a link and cannot be restored.
func (s *Session) Lost() error {
	var lost string
	switch {
	case s.lostSnapshot && s.lostVariables:
		lost = "the transaction's snapshot and the session's user variables; start the transaction again and set them again"
	case s.lostSnapshot:
		lost = "the transaction's snapshot; start the transaction again, or retry to read newer data"
	case s.lostVariables:
		lost = "the session's user variables; set them again and retry"
	default:
		return nil
	}
	s.lostSnapshot, s.lostVariables = false, false
	return classify.Refuse(classify.RuleUpstream, "the connection to the database was lost, and with it %s", lost)
}
