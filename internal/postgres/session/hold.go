package session

import (
	"time"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/upstream"
)

// A Hold is a server's transaction that has outlived the client's, for the sake of cursors WITH HOLD.
// Nothing is ever committed, so such a cursor keeps the transaction that it was declared in, and that
// keeps its link. The session goes on with another.
type Hold struct {
	Began time.Time
	// Lost is the error for a fetch once the transaction has gone.
	Lost error
	// fetching is the portal that the link has under no name. One FETCH at a time needs no more.
	fetching *Portal
}

// maxHolds bounds the links that one session keeps in this way.
const maxHolds = 8

// ErrHoldExpired is why a Hold is lost when its time is up.
var ErrHoldExpired = classify.Refuse(classify.RuleTimeout,
	"this cursor was open longer than max_transaction_time; close it, declare it again, and fetch sooner or in larger parts")

// ErrHoldLost is why a Hold is lost when its link is.
var ErrHoldLost = classify.Refuse(classify.RuleUpstream,
	"the connection to the database was interrupted, and this cursor went with it; close it and declare it again")

// awaitsHold reports whether the portal is a cursor that a commit would make a Hold for.
func (p *Portal) awaitsHold() bool { return p.declared && p.judged.Hold && p.hold == nil }

func (s *Session) anyAwaitsHold() bool {
	for _, p := range s.portals {
		if p.awaitsHold() {
			return true
		}
	}
	return false
}

// keepCursors makes a Hold of the transaction that is being committed, if it needs one.
func (s *Session) keepCursors() {
	for _, p := range s.portals {
		if !p.awaitsHold() {
			continue
		}
		if s.newHold == nil {
			s.newHold = &Hold{Began: s.tx.began}
		}
		p.hold = s.newHold
	}
}

// TakeHold returns the Hold that the session's link now belongs to, once, or nil.
func (s *Session) TakeHold() (hold *Hold) {
	hold, s.newHold = s.newHold, nil
	return hold
}

// Needs reports whether a Hold still has a cursor.
func (s *Session) Needs(hold *Hold) bool {
	for _, p := range s.portals {
		if p.declared && p.hold == hold {
			return true
		}
	}
	return false
}

func (s *Session) checkRoomToHold() error {
	holds := map[*Hold]bool{}
	for _, p := range s.portals {
		if p.declared && p.hold != nil && p.hold.Lost == nil {
			holds[p.hold] = true
		}
	}
	if len(holds) >= maxHolds {
		return classify.Refuse(classify.RuleBudget,
			"this session has %d cursors WITH HOLD open, and each keeps a connection to the database; close some and retry", maxHolds)
	}
	return nil
}

// HoldOf returns the Hold whose link is to run a step, or nil for the session's own.
func (s *Session) HoldOf(step *Step) *Hold {
	if step.portal != nil && step.portal.declared {
		return step.portal.hold
	}
	if cursor := s.portals[step.Judged.Name]; step.Judged.Kind == classify.Fetch && cursor != nil {
		return cursor.hold
	}
	return nil
}

// checkHold says whether a step can run on the link of its Hold.
func (s *Session) checkHold(step *Step) error {
	switch hold := s.HoldOf(step); {
	case hold == nil:
		return nil
	case hold.Lost != nil:
		return hold.Lost
	case step.portal != nil && !step.portal.declared && step.portal != hold.fetching:
		return classify.Refuse(classify.RuleStatement, "another FETCH from a cursor WITH HOLD has taken this one's place; bind it again")
	default:
		return nil
	}
}

// HoldState returns the State for the link of a Hold, which may be idle for as long as it may last.
func (s *Session) HoldState(limits upstream.Timeouts) State {
	limits.Idle += limits.Transaction
	state := s.state(limits)
	state.Running, state.Held = s.tx.now.running(state.Settings, limits), true
	return state
}
