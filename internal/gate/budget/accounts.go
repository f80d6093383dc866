package budget

import (
	"context"
	"time"

	"github.com/selectgate/selectgate/classify"
)

// Accounts are what one session draws on: its agent's account and, under limits.per_token, its token's.
// The methods are those of an Account. The token's is asked first, so what it refuses costs the other
// tokens nothing. One goroutine uses it at a time.
type Accounts struct {
	agent *Account
	token *Account // nil if the login has no share of its own
	// connected is set between Connect and Disconnect.
	connected bool
}

// Use says which accounts to draw on from now. It comes between calls.
func (s *Accounts) Use(agent, token *Account) {
	if s.connected && s.token != nil && token != s.token {
		s.token.Disconnect()
	}
	if s.connected && token != nil && token != s.token { // a new limit closes no session, so it is not asked
		token.mu.Lock()
		token.connections++
		token.mu.Unlock()
	}
	s.agent, s.token = agent, token
}

// ask returns the first refusal.
func (s *Accounts) ask(question func(*Account) *classify.Refusal) *classify.Refusal {
	if s.token != nil {
		if refusal := question(s.token); refusal != nil {
			return refusal
		}
	}
	return question(s.agent)
}

// hold is ask for something that must be given back.
func (s *Accounts) hold(take func(*Account) *classify.Refusal, give func(*Account)) *classify.Refusal {
	return s.ask(func(a *Account) *classify.Refusal {
		refusal := take(a)
		if refusal != nil && a == s.agent && s.token != nil {
			give(s.token)
		}
		return refusal
	})
}

func (s *Accounts) tell(news func(*Account)) {
	if s.token != nil {
		news(s.token)
	}
	news(s.agent)
}

// Connect counts the session. Unless it refuses, Disconnect must follow.
func (s *Accounts) Connect() *classify.Refusal {
	refusal := s.hold((*Account).Connect, (*Account).Disconnect)
	s.connected = refusal == nil
	return refusal
}

// Disconnect undoes Connect.
func (s *Accounts) Disconnect() {
	s.connected = false
	s.tell((*Account).Disconnect)
}

// Check refuses as Admit would, and counts nothing.
func (s *Accounts) Check() *classify.Refusal { return s.ask((*Account).Check) }

// Admit counts one call, unless either account refuses it.
func (s *Accounts) Admit() *classify.Refusal {
	if s.token != nil {
		if refusal := s.Check(); refusal != nil { // or the token would count a call that the agent then refuses
			return refusal
		}
	}
	return s.ask((*Account).Admit)
}

// Acquire waits for a slot. If ctx ends first it says which limit was in the way; otherwise Release must follow.
func (s *Accounts) Acquire(ctx context.Context) *classify.Refusal {
	return s.hold(func(a *Account) *classify.Refusal {
		if a.Acquire(ctx) {
			return nil
		}
		a.mu.Lock()
		defer a.mu.Unlock()
		return classify.Refuse(classify.RuleRate,
			"this %s has %d calls running (%smax_running) and none ended in time; retry when one has", a.holder.name, a.maxRunning, a.holder.keyPrefix)
	}, (*Account).Release)
}

// Release gives back the slot that Acquire took.
func (s *Accounts) Release() { s.tell((*Account).Release) }

// Take spends rows and bytes that are about to be sent.
func (s *Accounts) Take(rowCount, byteCount int64) *classify.Refusal {
	return s.ask(func(a *Account) *classify.Refusal { return a.Take(rowCount, byteCount) })
}

// CheckLog refuses as TakeLog would, and counts nothing.
func (s *Accounts) CheckLog(byteCount int64) *classify.Refusal {
	return s.ask(func(a *Account) *classify.Refusal { return a.CheckLog(byteCount) })
}

// TakeLog spends bytes that are about to be written to the audit log.
func (s *Accounts) TakeLog(byteCount int64) *classify.Refusal {
	return s.ask(func(a *Account) *classify.Refusal { return a.TakeLog(byteCount) })
}

// SpendTime counts time that a call has already run for.
func (s *Accounts) SpendTime(d time.Duration) { s.tell(func(a *Account) { a.SpendTime(d) }) }

// Refused counts a refusal. The one that pauses a token is not the agent's, so one token alone never pauses it.
func (s *Accounts) Refused() {
	if s.token == nil || !s.token.countRefusal() {
		s.agent.Refused()
	}
}

// Usage gives, for each thing that is spent over time, the account that has less of it left.
func (s *Accounts) Usage() Usage {
	usage := s.agent.Usage()
	if s.token != nil {
		own := s.token.Usage()
		for whole, part := range map[*Gauge]Gauge{
			&usage.Calls: own.Calls, &usage.Rows: own.Rows, &usage.Bytes: own.Bytes, &usage.TimeMS: own.TimeMS, &usage.LogBytes: own.LogBytes,
		} {
			if part.Limit-part.Used < whole.Limit-whole.Used {
				*whole = part
			}
		}
	}
	return usage
}
