package gate

import (
	"cmp"
	"time"

	"github.com/selectgate/selectgate/classify"
)

var (
	errEndedByPeer = classify.Refuse(classify.RuleHalted, "another session of this login has ended this one; connect again")
	errNoSuchPeer  = classify.Refuse(classify.RuleStatement, "only this login's own sessions can be cancelled or ended, and none of them has that id")
)

// Signal cancels the running call of the session that has an id, or ends that session. It reaches the
// sessions of the same login in the whole fleet, and no others. It is called only during a call.
func (l limits) Signal(id uint64, end bool) error {
	q := question{Kind: askKillQuery, Name: l.Agent(), User: l.login.User, Dialect: l.actor.Dialect, ID: id, Age: time.Since(l.running.since)}
	if end {
		q.Kind = askKillPeer
	}
	if l.gate.signalHere(q) {
		return nil
	}
	if elsewhere, _ := l.gate.fleet.find(q); elsewhere.Found {
		return nil
	}
	return errNoSuchPeer
}

// signalHere serves a question of Signal's, and reports whether this gateway has the session.
func (g *Gate) signalHere(q question) bool {
	asked := time.Now().Add(-q.Age)
	for _, s := range g.allSessions() {
		// An older gateway of the fleet names only the agent, and asks only about MySQL.
		sameLogin := s.Agent() == q.Name && (q.User == "" || s.login.User == q.User)
		if !sameLogin || uint64(s.id) != q.ID || s.actor.Dialect != cmp.Or(q.Dialect, string(classify.MySQL)) {
			continue
		}
		if q.Kind == askKillPeer {
			s.end(errEndedByPeer)
		} else {
			s.cancelBegunBy(asked)
		}
		return true
	}
	return false
}
