package session

import (
	"errors"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/host/ascii"
	"github.com/selectgate/selectgate/internal/postgres/proto"
	"github.com/selectgate/selectgate/internal/upstream"
)

// A Request is a forwarded step, as a link takes it.
type Request struct {
	// Step says which messages to send. Its SQL is not used: the text comes from Plan.
	proto.Step
	// Prepared is the step's own statement. Its Object is nil if the step starts from a portal.
	Prepared
	// Executes is the statement that an EXECUTE names, if it is about to be looked up.
	Executes Prepared
	// Creates is the statement that a PREPARE is about to make, or nil.
	Creates *Statement
	// Result is what the rows count against.
	Result *upstream.Result
	// Simple is set for a statement of a Query message.
	Simple bool
	// Ends is set if the server's transaction can end with the request.
	Ends bool
	// Unknown is set for a FETCH from a cursor that the session has not itself declared.
	Unknown bool
}

// Prepared is a statement with the plan to prepare it from.
type Prepared struct {
	Object *Statement
	Plan   upstream.Plan
	// Unreadable, if set, is the error to give if the link does not have the statement already.
	Unreadable error
}

// An Outcome is how far the server got with a Request.
type Outcome struct {
	Parsed, Bound bool
	// Sent is set if the step's own messages were sent. Completed is set if the server did all of them,
	// even if the client is not to have the result.
	Sent, Completed bool
	// Ending is the reply that says that the result is whole or suspended. The link holds it back.
	Ending proto.Reply
	// Rows counts those that were passed on. Copying is set if they are a COPY's.
	Rows    int64
	Copying bool
	// Ended is set if the server's transaction was rolled back with the request.
	Ended bool
	// Reported holds the server's parameter statuses.
	Reported map[string]string
}

// Request readies a forwarded step for a link. recorded is the step's text.
func (s *Session) Request(step *Step, recorded upstream.Recorded, judge Judge) (*Request, error) {
	m, kind, name := step.Messages, step.Judged.Kind, step.Judged.Name
	if m.Parse {
		step.statement.recorded = recorded
	}
	hold := s.HoldOf(step)
	if m.Bind {
		s.newPortal(step)
	}
	r := &Request{
		Step: *m, Prepared: s.prepared(step.statement, recorded.Plan(&step.Judged)), Simple: step.simple,
		// After set_config the transaction has to stay, for the server to report the setting as it was made.
		Ends:    m.Last && !s.tx.block && kind != classify.SetConfig && hold == nil && !step.Judged.Hold && !s.anyAwaitsHold(),
		Unknown: kind == classify.Fetch && s.portals[name] == nil,
	}
	if hold != nil && step.portal != nil && !step.portal.declared {
		r.Portal, hold.fetching = "", step.portal
	}
	if r.Result = step.Fetches(); r.Result == nil {
		r.Result = new(upstream.Result) // for what comes before there is a portal
	}
	if kind == classify.Fetch && m.Execute {
		if r.Unknown { // one that an allowed function has opened; if there is none, the server says so
			s.portals[name] = &Portal{judged: classify.Statement{Kind: classify.Read}, depth: len(s.tx.savepoints), declared: true, started: true}
			step.portal.fetches = s.portals[name]
		}
		r.Result = &s.portals[name].result
	}
	if kind == classify.Prepare && m.Execute {
		r.Creates = &Statement{Name: name, ByPrepare: true, sql: step.SQL(), recorded: recorded, encoding: step.state.Encoding, read: true}
	}
	if named := s.statements[name]; kind == classify.Execute && named != nil && (step.portal == nil || !step.portal.started) {
		verdict, err := judge(named.sql, s.stateOf(named))
		if err = errorOf(verdict, err); err != nil {
			return nil, err
		}
		r.Executes = s.prepared(named, named.recorded.Plan(&verdict.Statements[0]))
	}
	return r, nil
}

func (s *Session) prepared(statement *Statement, plan upstream.Plan) Prepared {
	p := Prepared{Object: statement, Plan: plan}
	if statement != nil && statement.encoding != s.Encoding() && !ascii.Is(plan.WholeText()) { // the server would not read the same text
		p.Unreadable = errNoStatement(statement.Name)
	}
	return p
}

// Ran brings the session up to date with the outcome of a request that ended in err. It returns the
// error for the client.
func (s *Session) Ran(step *Step, r *Request, outcome *Outcome, err error) error {
	if outcome.Parsed {
		s.statements[r.Statement] = step.statement
	}
	if outcome.Bound {
		s.portals[step.Messages.Portal] = step.portal
	}
	for _, p := range [...]Prepared{r.Prepared, r.Executes} {
		if p.Unreadable != nil && errors.Is(err, p.Unreadable) {
			s.CloseStatement(p.Object.Name)
		}
	}
	s.tx.unseen = s.tx.unseen || step.Judged.Traits.CallsAllowed
	if outcome.Ended && s.HoldOf(step) == nil {
		s.Released()
	}
	if outcome.Sent && r.Execute && r.Result.Overflow == nil {
		r.Result.Overflow = interruption(err)
	}
	if outcome.Completed && r.Execute && !step.portal.started {
		if step.Judged.Kind == classify.Declare && r.Ends && !step.later {
			// The server saw the gateway's transaction block, where the client has none.
			return proto.Errorf("25P01", "DECLARE CURSOR can only be used in transaction blocks")
		}
		step.portal.started = true
		if step.Judged.Kind != classify.SetConfig || string(outcome.Ending.Body) != "SELECT 0\x00" { // with no row, set_config has not run
			s.apply(step, r, outcome.Reported)
		}
	}
	if step.Messages.Execute {
		step.portal.open = err == nil && outcome.Ending.Kind == 's'
	}
	return err
}

// interruption returns why a result that the gateway stopped with err can give no more rows. The
// client's transaction goes on, and the server may have read past the rows that were sent.
func interruption(err error) *classify.Refusal {
	const advice = "an earlier fetch from this cursor was stopped, so the next would skip rows; close it and open it again"
	if refusal, ok := errors.AsType[*classify.Refusal](err); ok {
		return classify.Refuse(refusal.Rule, advice)
	}
	if errors.Is(err, upstream.ErrCancelled) { // ROLLBACK TO can bring the transaction back
		return classify.Refuse(classify.RuleTimeout, advice)
	}
	return nil
}

// apply makes the changes of a statement that the server has run.
func (s *Session) apply(step *Step, r *Request, reported map[string]string) {
	switch judged := step.Judged; judged.Kind {
	case classify.SetConfig:
		s.change(judged.Settings, reported)
	case classify.Prepare:
		s.statements[judged.Name] = r.Creates
	case classify.Declare:
		if !s.OnServer() {
			return // it has gone with its transaction
		}
		judged.Kind = classify.Read // which is what running the cursor does
		s.forgetPortal(judged.Name) // one that only the gateway had
		s.portals[judged.Name] = &Portal{
			sql: step.SQL(), state: step.state, judged: judged, depth: len(s.tx.savepoints), declared: true, started: true,
			result: upstream.Result{CatalogOnly: judged.CatalogOnly},
		}
	default:
	}
}
