package gate

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/selectgate/selectgate/audit"
	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/upstream"
)

// A request is what a dialect's session puts into the pipeline.
type request struct {
	// sql is the client's text, exactly. For an execution, it is the text that was prepared.
	sql    string
	params []audit.Param
	// size is that of the text and the parameters as the client sent them.
	size int64
	// partial is set if sql is only the start of a message of that size.
	partial bool
	// prepare is set if the text is only to be prepared.
	prepare bool
	// fetches is the result that the client asks more of, if it does.
	fetches *upstream.Result
	// classify judges the text in the session's present state. Its error is for the client.
	classify func(context.Context, *classify.Policy) (*classify.Verdict, error)
	// run does the work, and returns the error for the client.
	run func(*upstream.Run) error
}

// A call is one entry of the audit log, from its intent to its outcome.
type call struct {
	id      string
	verdict *classify.Verdict
	receipt audit.Receipt
	// recorded is set once the intent is on disk.
	recorded bool
	meter    meter
	// spent is the time taken by the call's earlier runs.
	spent time.Duration

	// These belong to the present run. ctx ends when it must stop.
	ctx  context.Context
	stop context.CancelCauseFunc
	// placed is set while the call is among the agent's max_running.
	placed bool
	// waited is the time that it has stood in a queue, which is not charged to the agent.
	waited time.Duration
}

// call locks the session and puts a request through the pipeline.
func (s *Session) call(req *request) error {
	s.lock()
	defer s.unlock()
	return s.pipeline(req)
}

// pipeline is the life of a call. It returns nil, a *classify.Refusal, ErrCancelled, ErrClientGone or
// the database's own error. The caller has locked the session.
func (s *Session) pipeline(req *request) error {
	c := s.begin(req)
	defer s.finish()
	defer limits{s}.leavePlace(c)
	// A client can ask for the description of a portal that is open. That call ends at once: the
	// portal's later rows belong to the call that ran it.
	canLast := !req.prepare || c.recorded

	refusal := s.turnAway(c, req)
	if refusal == nil {
		refusal = s.admit(c, req, s.classify(c, req))
	}
	if refusal = s.record(c, req, refusal); refusal != nil {
		return c.sign(refusal)
	}
	suspended, err := s.run(c, req) // counts as it goes, through c.meter
	s.remarks = s.remarksOn(c)
	if err == nil && suspended != nil && canLast {
		s.suspended[suspended] = c
		return nil
	}
	return s.recordOutcome(c, err)
}

// begin brings the session up to date and starts the call's clock. From here on the call can be
// stopped, so a halt either stops it or is seen by turnAway.
func (s *Session) begin(req *request) *call {
	loaded := s.gate.inForce.Load()
	if refusal := s.checkLogin(loaded); refusal != nil {
		s.end(refusal)
	} else {
		s.useConfig(loaded)
	}
	if tx := s.connection.Transaction(); !tx.Began.IsZero() && s.transactionTimeLeft(tx) <= 0 {
		s.release()
	}

	c := s.suspended[req.fetches]
	delete(s.suspended, req.fetches)
	if c == nil {
		c = &call{id: audit.NewID()}
	}
	s.current = c
	c.meter.Limits, c.meter.Take = &s.agent.Limits, s.account.Take
	if s.callCtx == nil || s.callCtx.Err() != nil {
		s.callCtx, s.stopCtx = context.WithCancelCause(s.ctx)
	}
	c.ctx, c.stop = s.callCtx, s.stopCtx

	now, limit := time.Now(), s.agent.Limits.StatementTimeout
	running := &activity{call: c.id, sql: req.sql, since: now, timeout: timeout{now.Add(limit - c.spent), limit}, ctx: c.ctx, stop: c.stop}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.running, s.connected = running, true
	s.setAlarm(running.deadline)
	s.calls++
	return c
}

// finish takes the call out of the sight of those who could stop it.
func (s *Session) finish() {
	s.current = nil
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.running.writeDeadline && s.ctx.Err() == nil {
		_ = s.socket.SetWriteDeadline(time.Time{}) // a closed socket has no deadline to lift
	}
	s.running = nil
}

// turnAway refuses an agent that may make no call now, before its text has cost a parse. A short text
// gets further on a spent budget, since it may be a COMMIT or a ROLLBACK.
func (s *Session) turnAway(c *call, req *request) *classify.Refusal {
	if s.ctx.Err() != nil {
		return stopped(context.Cause(s.ctx))
	}
	if refusal := s.gate.halts.refusal(s.actor.Agent); refusal != nil {
		return refusal
	}
	if req.size <= maxFreeBytes || c.recorded {
		return nil
	}
	if refusal := s.account.Check(); refusal != nil || req.size > s.agent.Limits.MaxStatementBytes {
		return refusal
	}
	// Records are taken whole, so the log's budget is spent before its last byte is.
	return s.account.CheckLog(int64(len(req.sql)))
}

func (s *Session) classify(c *call, req *request) *classify.Refusal {
	if refusal := (limits{s}).checkSize(req.size); refusal != nil {
		return refusal
	}
	verdict, err := req.classify(c.ctx, s.agent.Policy)
	if err != nil {
		return stopped(err)
	}
	c.verdict = verdict
	return verdict.Refusal
}

// admit counts the call against the agent's rate, and waits for its turn. An answer of no comes before
// the refusal that the call has earned so far, since no other statement would fare better.
func (s *Session) admit(c *call, req *request, earned *classify.Refusal) *classify.Refusal {
	if refusal := s.turnAway(c, req); refusal != nil { // the parse may have taken long
		return refusal
	}
	if earned == nil && c.free(req) {
		return nil
	}
	check := s.account.Admit
	if req.prepare {
		check = s.account.Check // preparing is not a call of its own
	}
	if !c.recorded { // a further fetch was admitted with its first, and is still metered
		if refusal := check(); refusal != nil {
			return refusal
		}
	}
	if earned != nil {
		if earned.Rule != classify.RuleUpstream && earned.Rule != classify.RuleRate { // an outage or a queue is not the agent's doing
			s.account.Refused()
		}
		return earned
	}
	if c.ctx.Err() != nil {
		return stopped(context.Cause(c.ctx))
	}
	return limits{s}.takePlace(c)
}

// stopped says why a call was stopped before it could run.
func stopped(cause error) *classify.Refusal {
	if refusal, ok := errors.AsType[*classify.Refusal](cause); ok {
		return refusal
	}
	return classify.Refuse(classify.RuleTimeout, "%v before it could run", cause)
}

// maxFreeBytes is room for any ping or ROLLBACK that a driver sends, with a comment.
const maxFreeBytes = 1024

// free reports whether the call only pings, cancels or lets go of something. Such a call draws on no budget,
// so that a client can always tidy up, and none of its text goes to the database.
func (c *call) free(req *request) bool {
	return req.size <= maxFreeBytes && !slices.ContainsFunc(c.verdict.Statements, func(statement classify.Statement) bool {
		switch statement.Kind {
		case classify.Empty, classify.Commit, classify.Rollback, classify.RollbackTo, classify.Release, classify.Deallocate, classify.KillQuery, classify.KillConnection:
			return false
		default:
			return true
		}
	})
}

func (s *Session) run(c *call, req *request) (*upstream.Result, error) {
	run := upstream.Run{
		Context: c.ctx, Stop: c.stop, Receipt: c.receipt, Verdict: c.verdict, Policy: s.agent.Policy, Gate: limits{s}, SessionID: s.id,
	}
	began := time.Now()
	c.waited = 0
	err := req.run(&run)
	took := time.Since(began)
	c.spent += took
	s.account.SpendTime(took - c.waited)
	return run.Suspended, err
}

// sign adds the call's id to a refusal, if there is a record by that id.
func (c *call) sign(refusal *classify.Refusal) *classify.Refusal {
	if !c.recorded {
		return refusal
	}
	signed := *refusal
	signed.Call = c.id
	return &signed
}

// refuse records and returns a refusal that a front has decided on, for a message that it does not
// pass on. start is as much of the message as is fit for the log, and size is the whole. A message
// that is over MaxStatementBytes is refused for that, and needs no reason.
func (s *Session) refuse(start string, size int64, reason *classify.Refusal) error {
	if reason == nil {
		reason = classify.Refuse(classify.RuleSize, "the message has %d bytes, which is over the limit; send less at a time", size)
	}
	return s.call(&request{sql: start, size: size, partial: true,
		classify: func(context.Context, *classify.Policy) (*classify.Verdict, error) {
			return &classify.Verdict{Refusal: reason}, nil
		}})
}
