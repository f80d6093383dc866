package session

import (
	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/postgres/proto"
)

// Forwarded reports whether a statement goes to the server. The rest are carried out by Control.
func Forwarded(statement *classify.Statement) bool {
	switch statement.Kind {
	case classify.Read, classify.SetConfig, classify.Declare, classify.Fetch, classify.Prepare, classify.Execute:
		return true
	default:
		return false
	}
}

// checkUsable gives the error for a statement in a transaction that can only be left.
func (s *Session) checkUsable(kind classify.Kind) error {
	switch {
	case kind == classify.Empty, kind == classify.Commit, kind == classify.Rollback:
		return nil
	case s.tx.lost != nil:
		return s.tx.lost
	case s.tx.failed && kind != classify.RollbackTo:
		return proto.Errorf("25P02", "current transaction is aborted, commands ignored until end of transaction block")
	default:
		return nil
	}
}

// Warning returns what the server would warn of before it carried out a statement, or nil.
func (s *Session) Warning(statement *classify.Statement) *proto.Error {
	switch kind := statement.Kind; {
	case kind == classify.Begin && s.tx.block:
		return proto.Errorf("25001", "there is already a transaction in progress")
	case (kind == classify.Commit || kind == classify.Rollback) && !s.tx.block && !statement.Chain:
		return proto.Errorf("25P01", "there is no transaction in progress")
	default:
		return nil
	}
}

// An Effect is what a statement that is not forwarded has done.
type Effect struct {
	Tag string
	// Depth is that of the savepoint which was made, released or rolled back to, counted from 1. If the
	// server has a transaction, it must do the same.
	Depth int
	// Discarded is set if the server must let go of all that it holds for the session.
	Discarded bool
}

// Control carries out a statement that only changes the session. If its settings had a Trial,
// reported holds the parameter statuses that came of that.
func (s *Session) Control(statement *classify.Statement, reported map[string]string) (effect Effect, err error) {
	effect.Tag = statement.Tag
	switch statement.Kind {
	case classify.Begin:
		s.tx.block = true
		s.change(statement.Settings, reported)
	case classify.Set:
		s.change(statement.Settings, reported)
	case classify.Commit, classify.Rollback:
		effect.Tag, err = s.leave(statement)
	case classify.Savepoint:
		effect.Depth, err = s.savepoint(statement.Name)
	case classify.Release, classify.RollbackTo:
		effect.Depth, err = s.unwind(statement)
	case classify.CloseCursor:
		err = s.closeCursor(statement.Name)
	case classify.Deallocate:
		err = s.deallocate(statement.Name)
	case classify.Discard:
		// A session that only reads has no sequences or temporary tables, and its plans are the server's affair.
		if effect.Discarded = statement.Name == "all"; effect.Discarded {
			err = s.discardAll()
		}
	default:
		err = classify.Refuse(classify.RuleStatement, "this kind of statement is not allowed")
	}
	return effect, err
}

func (s *Session) leave(statement *classify.Statement) (tag string, err error) {
	tag = "ROLLBACK"
	if statement.Kind == classify.Commit && !s.tx.failed && s.tx.lost == nil {
		tag = "COMMIT"
	}
	if !s.tx.block && statement.Chain {
		return "", proto.Errorf("25P01", "%s AND CHAIN can only be used in transaction blocks", tag)
	}
	isolation, deferrable := s.isolation(), s.tx.deferrable
	s.end(tag == "COMMIT")
	if statement.Chain {
		s.tx.block, s.tx.isolation, s.tx.deferrable = true, isolation, deferrable
	}
	return tag, nil
}

func (s *Session) savepoint(name string) (depth int, err error) {
	if !s.tx.block {
		return 0, proto.Errorf("25P01", "SAVEPOINT can only be used in transaction blocks")
	}
	if err := s.tx.checkRoom(nil); err != nil {
		return 0, err
	}
	kept := s.tx.kept() + entrySize
	s.tx.size = 0
	s.tx.savepoints = append(s.tx.savepoints, savepoint{name, s.tx.snapshot, kept})
	return len(s.tx.savepoints), nil
}

// unwind carries out RELEASE and ROLLBACK TO.
func (s *Session) unwind(statement *classify.Statement) (depth int, err error) {
	command := "ROLLBACK TO SAVEPOINT"
	if statement.Kind == classify.Release {
		command = "RELEASE SAVEPOINT"
	}
	if !s.tx.block {
		return 0, proto.Errorf("25P01", "%s can only be used in transaction blocks", command)
	}
	depth = len(s.tx.savepoints)
	for depth > 0 && s.tx.savepoints[depth-1].name != statement.Name {
		depth--
	}
	if depth == 0 {
		return 0, proto.Errorf("3B001", `savepoint "%s" does not exist`, statement.Name)
	}
	if statement.Kind == classify.Release {
		s.tx.savepoints = s.tx.savepoints[:depth-1]
		for _, p := range s.portals {
			p.depth = min(p.depth, depth-1)
		}
		return depth, nil
	}
	s.tx.savepoints, s.tx.failed = s.tx.savepoints[:depth], false
	s.restore(s.tx.savepoints[depth-1].snapshot)
	s.dropPortals(depth)
	return depth, nil
}

// closeCursor carries out CLOSE. Behind a pooler the server's own could reach the cursors of others.
func (s *Session) closeCursor(name string) error {
	switch {
	case name == "":
		for name, p := range s.portals {
			if p.judged.Kind != classify.CloseCursor { // it spares the portal that runs it
				s.ClosePortal(name)
			}
		}
	case s.portals[name] != nil:
		s.ClosePortal(name)
	case s.tx.unseen && s.checkName(name) == nil && s.tx.checkRoom(nil) == nil: // a function may have opened it
		s.tx.closedPortals = append(s.tx.closedPortals, name)
	default:
		return proto.Errorf("34000", `cursor "%s" does not exist`, name)
	}
	return nil
}

func (s *Session) deallocate(name string) error {
	if name != "" && s.statements[name] == nil {
		return errNoStatement(name)
	}
	for held := range s.statements {
		if held != "" && (name == "" || held == name) {
			s.CloseStatement(held)
		}
	}
	return nil
}

func (s *Session) discardAll() error {
	if s.tx.block {
		return proto.Errorf("25001", "DISCARD ALL cannot run inside a transaction block")
	}
	for name := range s.portals {
		s.forgetPortal(name)
	}
	s.committed = s.login.settings
	s.startOver()
	return s.deallocate("")
}
