package gate

import (
	"errors"
	"fmt"
	"strconv"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/selectgate/selectgate/audit"
	"github.com/selectgate/selectgate/classify"
)

var errAudit = classify.Refuse(classify.RuleAudit, "the audit log cannot be written, so nothing is run; retry later and tell the operator")

const (
	// eventBytes is what log_bytes_per_hour is charged for a login or logout.
	eventBytes = 500
	// shortCallBytes is about what it is charged for the shortest of calls.
	shortCallBytes = 1024
	// maxErrorBytes bounds an error in the log. A database's error can quote any amount of data.
	maxErrorBytes = 2000
	// maxUnparsedBytes is how much is kept of a statement that is refused before it is parsed.
	maxUnparsedBytes = 4096
)

// record puts the call's intent on disk, with its refusal if it has one. It returns nil only if the
// call may now run.
func (s *Session) record(c *call, req *request, refusal *classify.Refusal) (stands *classify.Refusal) {
	if c.recorded { // a further fetch, which its first record covers
		if refusal != nil {
			_ = s.recordOutcome(c, refusal) // which returns the refusal that we have
		}
		return refusal
	}
	defer func() { s.observeRefusal(stands) }()
	intent := s.intent(c, req, refusal)
	if spent := s.account.TakeLog(intent.Size()); spent != nil {
		if refusal == nil && c.free(req) {
			// It runs with no receipt, so the upstream would send none of its text if it wanted to.
			s.gate.tally.add(s.actor.Agent, "ping_or_rollback")
			return nil
		}
		if refusal == nil {
			refusal = spent
		}
		s.gate.tally.add(s.actor.Agent, "refused_"+string(refusal.Rule))
		return refusal
	}
	var err error
	if c.receipt, err = s.gate.audit.Intend(intent); err != nil {
		s.gate.log.Error("refused a call: the audit log cannot be written", zap.Error(err))
		return errAudit
	}
	c.recorded = true
	return refusal
}

func (s *Session) intent(c *call, req *request, refusal *classify.Refusal) audit.Intent {
	intent := audit.Intent{Call: c.id, Actor: s.caller(), Prepare: req.prepare, SQL: req.sql, Params: req.params, Policy: s.loaded.Hash}
	if req.partial || req.size > s.agent.Limits.MaxStatementBytes || c.verdict == nil && req.size > maxUnparsedBytes {
		intent.Keep, intent.Omitted = maxUnparsedBytes, req.size-int64(min(len(req.sql), maxUnparsedBytes))
	}
	if c.verdict != nil {
		intent.Fingerprint, intent.Query = c.verdict.Fingerprint, c.verdict.Query
		intent.Tables, intent.Filtered, intent.Behind = namesOf(c.verdict.Tables), namesOf(c.verdict.Filtered), namesOf(c.verdict.Behind)
		intent.Columns, intent.Masked = namesOf(c.verdict.Columns), namesOf(c.verdict.Masked)
	}
	if refusal != nil {
		intent.Rule, intent.Error = string(refusal.Rule), clip(refusal.Reason, maxErrorBytes)
	}
	return intent
}

func namesOf[T fmt.Stringer](items []T) []string {
	names := make([]string, len(items))
	for i, item := range items {
		names[i] = item.String()
	}
	return names
}

// recordOutcome ends a call that ran, and returns its error as the client should get it.
func (s *Session) recordOutcome(c *call, err error) error {
	outcome := audit.Outcome{Result: audit.OK, Rows: c.meter.Rows, Bytes: c.meter.Bytes, Duration: c.spent}
	refusal, refused := errors.AsType[*classify.Refusal](err)
	switch {
	case refused:
		outcome.Result, outcome.Rule, outcome.Error = resultOf(refusal, c), string(refusal.Rule), refusal.Reason
		err = c.sign(refusal)
	case errors.Is(err, ErrCancelled), errors.Is(err, ErrClientGone):
		outcome.Result, outcome.Error = audit.Cancelled, err.Error()
	case err != nil:
		outcome.Result, outcome.Error, outcome.MayHoldRows = audit.Failed, clip(err.Error(), maxErrorBytes), !s.gate.Config().Audit.KeepErrors
		if s.account.TakeLog(int64(len(outcome.Error))) != nil {
			outcome.Error, outcome.MayHoldRows = "left out: log_bytes_per_hour is spent", false
		}
	case c.meter.Truncated != nil:
		outcome.Result, outcome.Rule = audit.Truncated, string(c.meter.Truncated.Rule)
	}
	if c.recorded {
		s.gate.audit.Finish(c.receipt, outcome)
	}
	s.observeOutcome(outcome)
	return err
}

// resultOf names the outcome of a call that the gateway ended after it was allowed.
func resultOf(refusal *classify.Refusal, c *call) audit.Result {
	switch rule := refusal.Rule; {
	case rule == classify.RuleTimeout:
		return audit.TimedOut
	case rule == classify.RuleHalted:
		return audit.Cancelled
	case rule == classify.RuleRows, rule == classify.RuleBytes, rule == classify.RuleBudget && c.meter.Rows > 0:
		return audit.Overflow
	case rule == classify.RuleUpstream, c.meter.Rows > 0: // a call that returned rows was not refused
		return audit.Failed
	default:
		return audit.Refused
	}
}

// recordEvent records the session's login or logout.
func (s *Session) recordEvent(kind string) error {
	if s.account.TakeLog(eventBytes) != nil {
		s.gate.tally.add(s.actor.Agent, kind)
		return nil
	}
	event := audit.Event{Type: kind, Actor: s.caller(), Policy: s.loaded.Hash, Details: map[string]string{"user": s.login.User}}
	if s.login.Confines(s.agent.Policy) { // another gateway of a fleet may have the token's own record
		event.Details["narrowed"] = "true"
	}
	if err := s.gate.audit.Event(event); err != nil {
		s.gate.log.Error("the audit log cannot be written", zap.Error(err))
		return errAudit
	}
	return nil
}

// maxFailedLogins is how many failed logins get a record each between two flushes of the tally.
// Anyone who can reach the port can fail to log in, and must not be able to fill the disk that way.
const maxFailedLogins = 100

func (g *Gate) recordFailedLogin(actor audit.Actor, user string, reason error) {
	g.observeFailedLogin()
	if !g.tally.roomForFailedLogin() {
		g.tally.add(actor.Agent, "login_failed")
		return
	}
	event := audit.Event{
		Type: "login_failed", Actor: actor, Policy: g.Config().Hash,
		Error: clip(reason.Error(), maxErrorBytes), Details: map[string]string{"user": clip(user, maxName)},
	}
	if err := g.audit.Event(event); err != nil {
		g.log.Error("the audit log cannot be written", zap.Error(err))
	}
}

// tallyInterval is how often counts are written to the log.
const tallyInterval = 10 * time.Second

// A tally counts what gets no record of its own. Its keys are the gateway's own words and the names
// of configured agents, so it stays small.
type tally struct {
	mu           sync.Mutex
	counts       map[string]map[string]int64 // by agent, then by what happened
	failedLogins int
}

func (t *tally) add(agent, what string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.counts == nil {
		t.counts = map[string]map[string]int64{}
	}
	if t.counts[agent] == nil {
		t.counts[agent] = map[string]int64{}
	}
	t.counts[agent][what]++
}

func (t *tally) roomForFailedLogin() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.failedLogins++
	return t.failedLogins <= maxFailedLogins
}

func (g *Gate) flushTally() {
	g.tally.mu.Lock()
	counts := g.tally.counts
	g.tally.counts, g.tally.failedLogins = nil, 0
	g.tally.mu.Unlock()
	for agent, byKind := range counts {
		event := audit.Event{Type: "counts", Actor: audit.Actor{Agent: agent}, Policy: g.Config().Hash, Details: map[string]string{}}
		for what, count := range byKind {
			event.Details[what] = strconv.FormatInt(count, 10)
		}
		if err := g.audit.Event(event); err != nil {
			g.log.Error("counts were lost: the audit log cannot be written", zap.String("agent", agent), zap.Any("counts", byKind), zap.Error(err))
		}
	}
}
