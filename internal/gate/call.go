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
	// classify judges the text in the session's present state. Its error is the catalog's.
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
	meter    upstream.Meter
	// spent is the time taken by the call's earlier runs.
	spent time.Duration
}

// call takes hold of the session's connection and puts a request through the pipeline.
func (s *Session) call(req *request) error {
	s.busy.Lock()
	defer s.settle()
	return s.pipeline(req)
}

// pipeline is the life of a call. It returns nil, a *classify.Refusal, ErrCancelled, ErrClientGone or
// the database's own error. The caller holds busy.
func (s *Session) pipeline(req *request) error {
	c, ctx, stop := s.begin(req)
	defer s.finish(stop)
	// A prepare that describes an open portal must not become the record of its later rows.
	canLast := !req.prepare || c.recorded

	refusal := s.bound(req)
	if refusal == nil {
		refusal = s.classify(ctx, c, req)
	}
	slot, refusal := s.admit(ctx, c, req, refusal)
	if slot {
		defer s.account.Release()
	}
	if refusal = s.record(c, req, refusal); refusal != nil {
		return c.sign(refusal)
	}
	suspended, err := s.run(ctx, stop, c, req) // counts as it goes, through c.meter
	if err == nil && suspended != nil && canLast {
		s.suspended[suspended] = c
		return nil
	}
	return s.recordOutcome(c, err)
}

// begin brings the session up to date and starts the call's clock. From here on the call can be
// stopped, so a halt either stops it or is seen by admit.
func (s *Session) begin(req *request) (*call, context.Context, context.CancelCauseFunc) {
	regime := s.gate.inForce.Load()
	if refusal := s.standing(regime); refusal != nil {
		s.end(refusal)
	} else {
		s.adopt(regime)
	}
	if tx := s.connection.Transaction(); !tx.Began.IsZero() && s.transactionTimeLeft(tx) <= 0 {
		s.release()
	}

	c := s.suspended[req.fetches]
	delete(s.suspended, req.fetches)
	if c == nil {
		c = &call{id: audit.NewID()}
	}
	c.meter.Limits, c.meter.Take = &s.agent.Limits, s.account.Take

	ctx, stop := context.WithCancelCause(s.ctx)
	now, limit := time.Now(), s.agent.Limits.StatementTimeout
	running := &activity{call: c.id, sql: req.sql, since: now, deadline: now.Add(limit - c.spent), limit: limit, ctx: ctx, stop: stop}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.running, s.connected = running, true
	s.ringBy(running.deadline)
	s.calls++
	return c, ctx, stop
}

// finish takes the call out of the sight of those who could stop it.
func (s *Session) finish(stop context.CancelCauseFunc) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.running.hurried && s.ctx.Err() == nil {
		_ = s.socket.SetWriteDeadline(time.Time{}) // a closed socket has no deadline to lift
	}
	s.running = nil
	stop(nil)
}

func (s *Session) bound(req *request) *classify.Refusal {
	if limit := s.agent.Limits.MaxStatementBytes; req.size > limit {
		return classify.Refuse(classify.RuleSize, "the statement and its parameters have %d bytes and the limit is %d; send less at a time", req.size, limit)
	}
	return nil
}

func (s *Session) classify(ctx context.Context, c *call, req *request) *classify.Refusal {
	verdict, err := req.classify(ctx, s.agent.Policy)
	if err != nil {
		if ctx.Err() != nil {
			return stopped(ctx)
		}
		return upstream.Unreachable
	}
	c.verdict = verdict
	return verdict.Refusal
}

// admit asks whether the agent may make a call now, and waits for its turn. An answer of no comes
// before the refusal that the call has earned so far, since no other statement would fare better.
func (s *Session) admit(ctx context.Context, c *call, req *request, earned *classify.Refusal) (slot bool, _ *classify.Refusal) {
	if s.ctx.Err() != nil {
		return false, stopped(s.ctx)
	}
	if refusal := s.gate.halts.refusal(s.actor.Agent); refusal != nil {
		return false, refusal
	}
	if earned == nil && c.free(req) {
		return false, nil
	}
	check := s.account.Admit
	if req.prepare {
		check = s.account.Check // preparing is not a call of its own
	}
	if !c.recorded { // a further fetch was admitted with its first, and is still metered
		if refusal := check(); refusal != nil {
			return false, refusal
		}
	}
	if earned != nil {
		if earned.Rule != classify.RuleUpstream { // an outage is not the agent's doing
			s.account.Refused()
		}
		return false, earned
	}
	if ctx.Err() != nil {
		return false, stopped(ctx)
	}
	if s.account.Acquire(ctx) {
		return true, nil
	}
	if refusal, ok := errors.AsType[*classify.Refusal](context.Cause(ctx)); ok && refusal.Rule == classify.RuleTimeout {
		return false, classify.Refuse(classify.RuleRate,
			"this agent has %d calls running (max_running) and none ended in time; retry when one has", s.agent.Limits.MaxRunning)
	}
	return false, stopped(ctx)
}

// stopped says why a call was stopped before it could run.
func stopped(ctx context.Context) *classify.Refusal {
	if refusal, ok := errors.AsType[*classify.Refusal](context.Cause(ctx)); ok {
		return refusal
	}
	return classify.Refuse(classify.RuleTimeout, "%v before it could run", context.Cause(ctx))
}

// maxFreeBytes is room for any ping or ROLLBACK that a driver sends, with a comment.
const maxFreeBytes = 1024

// free reports whether the call only pings, cancels or lets go of something. Such a call draws on no budget,
// so that a client can always tidy up, and none of its text goes to the database.
func (c *call) free(req *request) bool {
	return req.size <= maxFreeBytes && !slices.ContainsFunc(c.verdict.Statements, func(statement classify.Statement) bool {
		switch statement.Kind {
		case classify.Empty, classify.Commit, classify.Rollback, classify.RollbackTo, classify.Release, classify.Deallocate, classify.KillQuery:
			return false
		default:
			return true
		}
	})
}

func (s *Session) run(ctx context.Context, stop context.CancelCauseFunc, c *call, req *request) (*upstream.Result, error) {
	run := upstream.Run{
		Context: ctx, Stop: stop, Receipt: c.receipt, Verdict: c.verdict,
		Policy: s.agent.Policy, Limits: &s.agent.Limits, Meter: &c.meter,
	}
	began := time.Now()
	err := req.run(&run)
	took := time.Since(began)
	c.spent += took
	s.account.SpendTime(took)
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
