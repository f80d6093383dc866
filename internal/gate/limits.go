package gate

import (
	"context"
	"errors"
	"time"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/config"
	"github.com/selectgate/selectgate/internal/postgres"
	"github.com/selectgate/selectgate/internal/upstream"
)

// limits applies the agent's limits to the session's running call, for either dialect. It is the
// upstream.Gate of each run. Rows and bytes are in meter.go, and rates and budgets in package budget.
type limits struct{ *Session }

func (l limits) checkSize(size int64) *classify.Refusal {
	if limit := l.agent.Limits.MaxStatementBytes; size > limit {
		return classify.Refuse(classify.RuleSize, "the statement and its parameters have %d bytes and the limit is %d; send less at a time", size, limit)
	}
	return nil
}

func (l limits) Timeouts() upstream.Timeouts { return serverTimeouts(&l.agent.Limits) }

func serverTimeouts(limits *config.Limits) upstream.Timeouts {
	// The gateway releases an idle transaction itself, so the server's turn comes later. To the
	// server, a transaction is already idle while a slow client is still reading.
	const margin = 5 * time.Second
	return upstream.Timeouts{
		Statement: limits.StatementTimeout, Idle: limits.IdleInTransactionTimeout + limits.StatementTimeout + margin, Transaction: limits.MaxTransactionTime,
	}
}

func (l limits) Within(asked time.Duration) (done func()) {
	if asked <= 0 || asked >= l.agent.Limits.StatementTimeout {
		return func() {}
	}
	was := l.setTimeout(timeout{time.Now().Add(asked), asked}, false)
	return func() { l.setTimeout(was, true) }
}

func (l limits) LimitsCost() bool { return l.agent.Limits.MaxCost > 0 }

func (l limits) CheckCost(estimate float64) error {
	if estimate <= l.agent.Limits.MaxCost {
		return nil
	}
	return overCost(l.agent.Policy, estimate, l.agent.Limits.MaxCost)
}

// overCost is the refusal for an estimate above max_cost. Under a row filter it leaves the estimate
// out, since that counts hidden rows.
func overCost(policy *classify.Policy, estimate, limit float64) *classify.Refusal {
	const advice = "filter on indexed columns, join fewer tables, or add a LIMIT"
	if len(policy.Filters) > 0 {
		return classify.Refuse(classify.RuleCost, "the planner estimates a cost above the limit of %.0f; %s", limit, advice)
	}
	return classify.Refuse(classify.RuleCost, "the planner estimates a cost of %.0f and the limit is %.0f; %s", estimate, limit, advice)
}

// heldStatements bounds the text that one session may keep prepared, in multiples of
// max_statement_bytes. Without it the defaults would let a session pin a gigabyte.
const heldStatements = 32

func (l limits) CheckHeld(count int, size int64) error {
	switch limits := &l.agent.Limits; {
	case int64(count) > limits.MaxPrepared:
		return classify.Refuse(classify.RuleBudget,
			"this session already has %d prepared statements and cursors open (max_prepared); close some and retry", limits.MaxPrepared)
	case size > heldStatements*limits.MaxStatementBytes:
		return classify.Refuse(classify.RuleBudget,
			"this session's prepared statements and cursors hold more than %d bytes of SQL; close some and retry", heldStatements*limits.MaxStatementBytes)
	}
	return nil
}

func (l limits) StandAside(wait func() error) error {
	c := l.current
	placed := c.placed
	l.leavePlace(c)
	began := time.Now()
	err := wait()
	if err == nil && placed {
		err = asError(l.takePlace(c))
	}
	c.waited += time.Since(began)
	return err
}

// takePlace waits until the call is among the agent's max_running.
func (l limits) takePlace(c *call) *classify.Refusal {
	full := l.account.Acquire(c.ctx)
	if c.placed = full == nil; c.placed || timedOut(c.ctx) {
		return full
	}
	return stopped(context.Cause(c.ctx))
}

func (l limits) leavePlace(c *call) {
	if c.placed {
		c.placed = false
		l.account.Release()
	}
}

func timedOut(ctx context.Context) bool {
	refusal, ok := errors.AsType[*classify.Refusal](context.Cause(ctx))
	return ok && refusal.Rule == classify.RuleTimeout
}

func (s *Session) transactionTimeLeft(tx upstream.Transaction) time.Duration {
	return upstream.Lower(s.agent.Limits.MaxTransactionTime, tx.TimeLimit) - time.Since(tx.Began)
}

// releaseTime returns when the open transaction will be overdue if no call comes, or zero if there is none.
func (s *Session) releaseTime() time.Time {
	tx := s.connection.Transaction()
	if tx.Began.IsZero() {
		return time.Time{}
	}
	idle := upstream.Lower(s.agent.Limits.IdleInTransactionTimeout, tx.IdleLimit)
	return time.Now().Add(min(idle, s.transactionTimeLeft(tx)))
}

// releaseCursors ends the cursors that have kept a transaction of their own for max_transaction_time.
// It returns when the next will have, or zero. The caller has locked the session.
func (s *Session) releaseCursors() time.Time {
	limit := s.agent.Limits.MaxTransactionTime
	if conn, ok := s.connection.(*postgres.Conn); ok && conn.HasCursors() {
		if oldest := conn.ReleaseCursors(time.Now().Add(-limit)); !oldest.IsZero() {
			return oldest.Add(limit)
		}
	}
	return time.Time{}
}

// release lets go of an overdue transaction, so that its locks and snapshot hold nobody up. If that
// cannot be hidden from the client, the session ends. The caller has locked the session.
func (s *Session) release() {
	tx := s.connection.Transaction()
	if tx.Began.IsZero() || s.connection.Release() {
		return
	}
	s.connection.Disconnect()
	const advice = "and cannot be resumed, as it has a snapshot or an open cursor; connect again, and end transactions sooner or use READ COMMITTED"
	if s.transactionTimeLeft(tx) <= 0 {
		s.end(classify.Refuse(classify.RuleTimeout, "the transaction was open longer than %v (max_transaction_time) %s",
			upstream.Lower(s.agent.Limits.MaxTransactionTime, tx.TimeLimit), advice))
	} else {
		s.end(classify.Refuse(classify.RuleTimeout, "the transaction was idle longer than %v (idle_in_transaction_timeout) %s",
			upstream.Lower(s.agent.Limits.IdleInTransactionTimeout, tx.IdleLimit), advice))
	}
}

// asError keeps a nil refusal from becoming an error that is not nil.
func asError(refusal *classify.Refusal) error {
	if refusal == nil {
		return nil
	}
	return refusal
}
