package gate

import (
	"github.com/selectgate/selectgate/audit"
	"github.com/selectgate/selectgate/classify"
)

// An Observer is told how each call and login ends, on the caller's own goroutine, so it must be
// quick. It has no say in any of them. A function that is nil is not called.
type Observer struct {
	// Refused is for a call that never ran, and Finished for one that did.
	Refused     func(agent string, rule classify.Rule)
	Finished    func(agent string, outcome audit.Outcome)
	LoginFailed func()
}

// Observe sets the observer. It must be called before the first client is served.
func (g *Gate) Observe(observer Observer) { g.observer = observer }

func (s *Session) observeRefusal(refusal *classify.Refusal) {
	if refused := s.gate.observer.Refused; refused != nil && refusal != nil {
		refused(s.actor.Agent, refusal.Rule)
	}
}

func (s *Session) observeOutcome(outcome audit.Outcome) {
	if finished := s.gate.observer.Finished; finished != nil {
		finished(s.actor.Agent, outcome)
	}
}

func (g *Gate) observeFailedLogin() {
	if failed := g.observer.LoginFailed; failed != nil {
		failed()
	}
}
