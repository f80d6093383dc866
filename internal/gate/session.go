package gate

import (
	"cmp"
	"context"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/selectgate/selectgate/audit"
	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/config"
	"github.com/selectgate/selectgate/internal/gate/budget"
	"github.com/selectgate/selectgate/internal/gate/login"
	"github.com/selectgate/selectgate/internal/upstream"
)

// What can end a call besides a *classify.Refusal and the database's own error.
var (
	// ErrCancelled ends a call that its own client cancelled.
	ErrCancelled = upstream.ErrCancelled
	// ErrClientGone ends a call whose client hung up or stopped reading.
	ErrClientGone = upstream.ErrClientGone
)

// A Session is one logged-in client. Its front makes calls from one goroutine, and must call Close.
type Session struct {
	gate     *Gate
	login    *login.Login
	socket   net.Conn
	database database
	began    time.Time
	id       uint32 // as its client knows it
	// actor is fixed at login. The principal and application of a call can differ: see caller.
	actor audit.Actor
	// ctx ends when the session must, and its cause says why.
	ctx    context.Context
	cancel context.CancelCauseFunc

	// busy is held by whoever uses the connection: a call, or the patrol between calls. It guards:
	busy       sync.Mutex
	connection connection
	loaded     *loadedConfig
	agent      *config.Agent
	account    budget.Accounts
	// callCtx is that of the last call. Making one is dear, so it serves until a call is stopped.
	callCtx   context.Context
	stopCtx   context.CancelCauseFunc
	current   *call                      // nil between calls
	remarks   []string                   // on the last call that ran
	suspended map[*upstream.Result]*call // calls whose result is still being fetched

	// mu is never held for long, so the patrol and the operator can always look in. It guards:
	mu        sync.Mutex
	running   *activity // nil between calls
	releaseAt time.Time // when the open transaction is overdue; zero if there is none
	cursorsAt time.Time // the same for the oldest cursor that has a transaction of its own
	connected bool      // whether the connection may be holding anything on the server
	calls     int64
	alarm     alarm
}

// An activity is what can be seen of a running call from outside.
type activity struct {
	call  string
	sql   string
	since time.Time
	ctx   context.Context
	stop  context.CancelCauseFunc
	timeout
	// writeDeadline is set once the socket has been given a write deadline for this call.
	writeDeadline bool
}

// start connects to the database, makes the session known to the gate, and records the login.
func (s *Session) start(ctx context.Context, connect connector) error {
	var err error
	if s.connection, err = connect(ctx, s); err != nil {
		return err
	}
	s.began, s.connected = time.Now(), true
	s.ctx, s.cancel = context.WithCancelCause(upstream.WithParser(context.Background(), s.parse))
	if err = s.gate.addSession(s); err == nil {
		if err = s.recordEvent("login"); err == nil {
			return nil
		}
		s.gate.removeSession(s)
	}
	s.cancel(err)
	s.busy.Lock()
	defer s.busy.Unlock()
	s.connection.Leave()
	return err
}

// Agent returns the name of the session's agent.
func (s *Session) Agent() string { return s.actor.Agent }

// Ended returns why the gate has ended the session, or nil if it has not. Ending a session makes
// reads of its socket fail; the front then tells the client this reason, and calls Close.
func (s *Session) Ended() error { return context.Cause(s.ctx) }

// MaxStatementBytes returns the size past which the front should not keep a message but pass it to Refuse.
func (s *Session) MaxStatementBytes() int64 {
	if agent := s.gate.inForce.Load().Agents[s.actor.Agent]; agent != nil {
		return agent.Limits.MaxStatementBytes
	}
	return 0
}

// Cancel stops the running call, if there is one, on behalf of its client. Any goroutine may call it.
func (s *Session) Cancel() { s.stopCall(ErrCancelled) }

// cancelBegunBy is Cancel for a request that has had to wait, as for its own record. It spares a call
// that began meanwhile.
func (s *Session) cancelBegunBy(asked time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.running != nil && !s.running.since.After(asked) {
		s.running.stop(ErrCancelled)
	}
}

// Close ends the session, and gives its link back.
func (s *Session) Close() {
	s.cancel(ErrClientGone)
	s.busy.Lock()
	defer s.busy.Unlock()
	s.stopAlarm()
	s.connection.Leave()
	for _, c := range s.suspended {
		_ = s.recordOutcome(c, nil) // which returns the error that it is given
	}
	clear(s.suspended)
	_ = s.recordEvent("logout") // nothing depends on this record, and the log reports its own failures
	s.account.Disconnect()
	s.gate.removeSession(s)
}

func (s *Session) stopCall(cause error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.running != nil {
		s.running.stop(cause)
	}
}

// deliveryTime is how long a client has to take delivery of an error before it counts as gone. It is
// longer than the server may take to stop, since the error is written after that.
const deliveryTime = upstream.Grace + time.Second

// end stops the running call and wakes the front. Any goroutine may call it.
func (s *Session) end(reason *classify.Refusal) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ctx.Err() != nil {
		return
	}
	s.cancel(reason)
	// These fail only on a closed socket, whose front is awake already.
	_ = s.socket.SetReadDeadline(time.Now())
	_ = s.socket.SetWriteDeadline(time.Now().Add(deliveryTime))
}

// checkLogin returns why the session may not go on under a configuration, or nil if it may.
func (s *Session) checkLogin(r *loadedConfig) *classify.Refusal {
	agent := r.Agents[s.actor.Agent]
	switch {
	case agent == nil || !s.gate.logins.Valid(s.login):
		return classify.Refuse(classify.RuleHalted, "this login has expired or was revoked; ask the operator for a new one")
	case r.databases[s.actor.Database] != s.database || !slices.Contains(agent.Databases, s.actor.Database):
		return classify.Refuse(classify.RuleDatabase, "database %q was changed or closed to this agent; connect again", s.actor.Database)
	}
	return nil
}

// useConfig brings the session under a configuration that has its agent.
func (s *Session) useConfig(r *loadedConfig) {
	if s.loaded == r {
		return
	}
	s.loaded, s.agent = r, s.login.Apply(r.Agents[s.actor.Agent].On(s.actor.Database))
	var share *budget.Account
	if s.login.IsToken() && s.agent.Limits.PerToken != nil {
		share = s.gate.ledger.TokenAccount(s.login.User, s.agent.Limits)
	}
	s.account.Use(s.gate.ledger.Account(s.login.Account, s.agent.Limits), share)
}

// caller says who is making a call now.
func (s *Session) caller() audit.Actor {
	actor := s.actor
	actor.Principal = cmp.Or(s.login.Principal, s.agent.Principal)
	actor.Application = cmp.Or(clip(s.connection.Application(), maxName), actor.Application)
	return actor
}

// lock takes the session's connection for a use that may change it.
func (s *Session) lock() { s.busy.Lock() }

// unlock ends that use. It closes the calls whose results have been closed, offers the link to the
// pool, and tells the patrol when the open transaction will be overdue.
func (s *Session) unlock() {
	defer s.busy.Unlock()
	for result, c := range s.suspended {
		if result.Closed {
			delete(s.suspended, result)
			_ = s.recordOutcome(c, nil) // which returns the error that it is given
		}
	}
	s.connection.Offer()
	releaseAt, cursorsAt := s.releaseTime(), s.releaseCursors()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.releaseAt, s.cursorsAt = releaseAt, cursorsAt
}
