// Package upstream is what the gate hands to a dialect's connection for each call: the receipt that
// lets client SQL be sent, the way to its limits, and the signal to stop.
//
// The packages below this one are the only code that connects to a database. Each sends a client's
// text only as a Plan, and only inside a read-only transaction that it rolls back.
package upstream

import (
	"context"
	"errors"
	"time"

	"go.uber.org/zap"

	"github.com/selectgate/selectgate/audit"
	"github.com/selectgate/selectgate/classify"
)

// Reasons to stop a run, besides a *classify.Refusal.
var (
	ErrCancelled  = errors.New("the client cancelled the call")
	ErrClientGone = errors.New("the client went away")
)

// Unreachable is what a client is told of any trouble with the connection to the database. The cause
// can name an address or a login, so it goes to the operational log alone.
var Unreachable = classify.Refuse(classify.RuleUpstream,
	"the database cannot be reached; try again in a few seconds, and tell the DBA if this goes on")

// Full is Unreachable for a server that has turned a new link away for lack of room.
var Full = classify.Refuse(classify.RuleUpstream,
	"the database is out of connections; try again in a few seconds, and ask the DBA to raise its limit or to set pool.size")

// IsOutage reports whether err is Unreachable or Full.
func IsOutage(err error) bool { return errors.Is(err, Unreachable) || errors.Is(err, Full) }

// Explain logs why a link could not be made or the catalog could not be read, and returns what a client
// is told. full says that the server has turned a connection away for lack of room.
func Explain(ctx context.Context, cause error, full bool, log *zap.Logger) error {
	if refusal, ok := errors.AsType[*classify.Refusal](cause); ok && (refusal.Rule == classify.RuleRate || refusal.Rule == classify.RuleUpstream) {
		return refusal
	}
	if ctx.Err() != nil {
		return Outage(context.Cause(ctx))
	}
	log.Warn("no connection to the upstream", zap.Error(cause))
	if full {
		return Full
	}
	return Unreachable
}

// A Run is one stretch of work for a call: all of it, or one fetch of a result that is read in parts.
// It belongs to the session's goroutine, except for Context.
type Run struct {
	// Context ends when the work must stop. Its cause is the error for the client. If it has not ended, the
	// session's next run has it too.
	Context context.Context
	Stop    context.CancelCauseFunc
	Receipt audit.Receipt
	Verdict *classify.Verdict
	Policy  *classify.Policy
	Gate    Gate
	// SessionID is the process id or connection id that the client was told at its login.
	SessionID uint32
	// Suspended is set by the connection if the call goes on after this run. The call then lasts
	// until that result is closed.
	Suspended *Result
}

// A Gate applies the agent's limits to a run. A dialect says what a statement asks for, and never
// sees a limit itself. Rows and bytes need no asking: they pass the gate on their way to the client.
type Gate interface {
	// Timeouts returns those for the server to enforce, behind the gate's own clock.
	Timeouts() Timeouts
	// Within stops the run with rule timeout unless done is called within the client's own limit.
	// That can only bring the end nearer, and zero is none.
	Within(asked time.Duration) (done func())
	// LimitsCost reports whether the agent has a max_cost. CheckCost must then pass each query's estimate.
	LimitsCost() bool
	CheckCost(estimate float64) error
	// CheckHeld refuses to let the session hold count prepared statements, portals and cursors, whose
	// text comes to size bytes, if that is over its limits.
	CheckHeld(count int, size int64) error
	// StandAside gives up the call's place among max_running while it waits for a link. The sessions
	// that hold the links may need that place to finish.
	StandAside(wait func() error) error
	// Signal cancels the running call of the same login's session with that id, or with end ends that session.
	Signal(id uint64, end bool) error
}

// Timeouts are the server's own limits on a statement, and on a transaction that is idle. Transaction
// is the longest that the gateway lets one last.
type Timeouts struct{ Statement, Idle, Transaction time.Duration }

// Timeout is the refusal for a call that ran past limit.
func Timeout(limit time.Duration) *classify.Refusal {
	return classify.Refuse(classify.RuleTimeout, "the call ran longer than %v and was stopped; narrow it with WHERE or LIMIT, or split it up", limit)
}

// Lower returns the timeout in force when a client asks for one: it can shorten the limit and do
// nothing else. Zero, for either, is no limit.
func Lower(limit, asked time.Duration) time.Duration {
	if asked > 0 && (limit == 0 || asked < limit) {
		return asked
	}
	return limit
}

// A Result counts one result against its caps. That of a cursor or portal lasts across its fetches.
type Result struct {
	// CatalogOnly exempts the result from the limits on rows, though not from those on bytes.
	CatalogOnly bool
	// Overflow is the cap that the result has hit, if any. No more of its rows are ever sent.
	Overflow *classify.Refusal
	// Closed is set by the connection once no more can be fetched.
	Closed bool
	// Rows and Bytes are the gate's count.
	Rows, Bytes int64
}

// A Transaction describes what a connection holds open on the server between calls.
type Transaction struct {
	// Began is zero if the server has no transaction open for this session.
	Began time.Time
	// IdleLimit and TimeLimit are the client's own, or zero.
	IdleLimit, TimeLimit time.Duration
}
