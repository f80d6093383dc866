package session

import (
	"cmp"

	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/selectgate/selectgate/audit"
	"github.com/selectgate/selectgate/classify"
	pgclassify "github.com/selectgate/selectgate/classify/postgres"
	"github.com/selectgate/selectgate/internal/postgres/proto"
	"github.com/selectgate/selectgate/internal/upstream"
)

// A Step is a client's messages, with the statement or portal that they name looked up. It goes
// through Resolve, JudgeStep and Check, and then either Answer, or Request and Ran.
type Step struct {
	Messages *proto.Step
	// Judged is what the step's text does. It is set by Check.
	Judged classify.Statement

	statement *Statement // nil if the step starts from a portal
	portal    *Portal    // nil if the step neither binds one nor starts from one
	state     pgclassify.Session
	// simple is set if the step stands for a statement of a Query message, and later if that is not its first.
	simple, later bool
}

// Resolve looks up what a step names.
func (s *Session) Resolve(messages *proto.Step) (*Step, error) {
	messages.Statement, messages.Portal = key(messages.Statement), key(messages.Portal)
	step := &Step{Messages: messages}
	switch {
	case messages.Parse:
		if messages.Statement == "" { // even if the new one is refused: the client must not get to run the old one for it
			s.CloseStatement("")
		}
		step.statement = &Statement{Name: messages.Statement, Types: messages.Types, sql: messages.SQL, encoding: s.Encoding()}
	case messages.UsesStatement():
		if step.statement = s.statements[messages.Statement]; step.statement == nil {
			return nil, s.Fail(errNoStatement(messages.Statement))
		}
	default:
		if step.portal = s.portals[messages.Portal]; step.portal == nil {
			return nil, s.errNoPortal(messages.Portal)
		}
		step.state = s.stateFor(step.portal)
		return step, nil
	}
	if messages.Bind && messages.Portal == "" {
		s.ClosePortal("")
	}
	step.state = s.stateOf(step.statement)
	return step, nil
}

// ResolveQuery returns the step that stands for one statement of a Query message.
func (s *Session) ResolveQuery(sql string, judged *classify.Statement, first, last bool) *Step {
	messages := &proto.Step{Parse: true, SQL: sql, Bind: true, DescribePortal: true, Execute: true, Last: last}
	if cursor := s.portals[judged.Name]; judged.Kind == classify.Fetch && cursor != nil && cursor.judged.Binary {
		messages.ResultFormats = []int16{pgproto3.BinaryFormat}
	}
	step, _ := s.Resolve(messages) // a step that parses has nothing to look up
	step.simple, step.later = true, !first
	return step
}

// SQL returns the text that the step runs.
func (s *Step) SQL() string {
	if s.statement != nil {
		return s.statement.sql
	}
	return s.portal.sql
}

// Fetches returns the result that the step asks more of, or nil.
func (s *Step) Fetches() *upstream.Result {
	if s.portal == nil {
		return nil
	}
	return &s.portal.result
}

// Suspended returns the result that the client can ask more of after the step, or nil. A step that
// has failed ends it.
func (s *Step) Suspended(failed bool) *upstream.Result {
	p := s.portal
	if p == nil || !p.open || p.result.Closed {
		return nil
	}
	if p.open = !failed; failed {
		return nil
	}
	return &p.result
}

// Params returns the step's parameters as the log keeps them.
func (s *Step) Params() []audit.Param {
	var params []audit.Param
	for i, value := range s.Messages.Values {
		if s.Messages.Binary(i) && value != nil {
			params = append(params, audit.Param{Text: proto.Readable(s.paramType(i), value)})
		} else {
			params = append(params, audit.Param{Text: string(value), Null: value == nil})
		}
	}
	return params
}

func (s *Step) paramType(i int) uint32 {
	if i < len(s.statement.Types) {
		return s.statement.Types[i]
	}
	return 0
}

// Check says whether a step that has been allowed can go ahead. judged is the verdict on its text.
func (s *Session) Check(step *Step, judged *classify.Statement, gate upstream.Gate) error {
	m := step.Messages
	switch step.Judged = *judged; {
	case step.portal != nil:
		step.Judged = step.portal.judged
	case step.statement.ByPrepare: // the text is a PREPARE, but what runs is its query
		step.Judged.Kind = classify.Read
	}
	if err := cmp.Or(s.checkUsable(step.Judged.Kind), s.checkName(m.Statement), s.checkName(m.Portal)); err != nil {
		return err
	}
	if step.portal != nil && step.portal.result.Closed { // it has gone with the server's transaction since it was looked up
		return s.errNoPortal(m.Portal)
	}
	if m.Parse {
		if s.statements[m.Statement] != nil {
			return errStatementExists(m.Statement)
		}
		if err := s.checkNew(gate, m.Statement, step.SQL()); err != nil {
			return err
		}
		step.statement.read = step.Judged.Kind == classify.Read
	}
	if m.Bind {
		if s.portals[m.Portal] != nil {
			return proto.Errorf("42P03", `cursor "%s" already exists`, m.Portal)
		}
		if err := s.checkNew(gate, m.Portal, step.SQL()); err != nil {
			return err
		}
	}
	return cmp.Or(s.checkNamed(step, gate), s.checkHold(step))
}

// checkNamed checks what the step's text uses or creates by name.
func (s *Session) checkNamed(step *Step, gate upstream.Gate) error {
	m, kind, name := step.Messages, step.Judged.Kind, step.Judged.Name
	if step.portal != nil && m.Execute && Forwarded(&step.Judged) {
		if err := s.checkPortal(step.portal); err != nil {
			return err
		}
	}
	switch prepared, cursor := s.statements[name], s.portals[name]; {
	case kind == classify.Execute && step.portal != nil && step.portal.started:
		// The server has the rows, and needs the statement no more.
	case kind == classify.Execute && prepared == nil && (m.Bind || m.Execute): // until then it can still be prepared
		return errNoStatement(name)
	case kind == classify.Execute && prepared != nil && !prepared.read:
		return classify.Refuse(classify.RuleStatement, "EXECUTE can run only a prepared query; send the statement itself")
	case kind == classify.Fetch && cursor != nil && cursor.judged.Kind != classify.Read:
		// The server would run that portal's statement, unseen by the gateway.
		return classify.Refuse(classify.RuleStatement, "FETCH and MOVE work only on a cursor or portal of a plain query; send Execute for this one")
	case kind == classify.Prepare && m.Execute && prepared != nil:
		return errStatementExists(name)
	case kind == classify.Declare && m.Execute && cursor != nil && cursor.hold != nil: // the session's own link does not have it
		return proto.Errorf("42P03", `cursor "%s" already exists`, name)
	case kind == classify.Declare && m.Execute && step.Judged.Hold:
		return cmp.Or(s.checkNew(gate, name, step.SQL()), s.checkRoomToHold())
	case kind == classify.Prepare && m.Execute, kind == classify.Declare && m.Execute, kind == classify.Fetch && cursor == nil:
		return s.checkNew(gate, name, step.SQL())
	case kind == classify.SetConfig:
		return s.tx.checkRoom(step.Judged.Settings)
	}
	return nil
}

// Answer plays the server's part for a step that is not forwarded, up to the running of its
// statement. If run is set, Control is to do that.
func (s *Session) Answer(step *Step) (replies []proto.Reply, run bool, err error) {
	m := step.Messages
	if m.Parse {
		typeTarget(step)
		s.statements[m.Statement] = step.statement
		replies = append(replies, proto.ParseComplete)
	}
	if m.DescribeStatement {
		replies = append(replies, proto.Parameters(step.statement.Types), columnsOf(&step.Judged, false))
	}
	if m.Bind {
		if params := step.Params(); Signals(&step.Judged) && step.Judged.Params > 0 && len(params) > 0 {
			step.Judged.Name = params[0].Text
		}
		s.newPortal(step)
		s.portals[m.Portal] = step.portal
		replies = append(replies, proto.BindComplete)
	}
	if m.DescribePortal {
		replies = append(replies, columnsOf(&step.Judged, step.portal.binary))
	}
	if !m.Execute {
		return replies, false, nil
	}
	spent := !step.portal.open && !m.Bind
	step.portal.open = false
	switch {
	case step.Judged.Kind == classify.Empty:
		return append(replies, proto.EmptyQuery), false, nil
	case spent:
		return replies, false, proto.Errorf("55000", `portal "%s" cannot be run`, m.Portal)
	default:
		return replies, true, nil
	}
}

// newPortal makes the portal that a step binds. The session has it once the Bind has succeeded.
func (s *Session) newPortal(step *Step) {
	step.portal = &Portal{
		sql: step.SQL(), state: step.state, judged: step.Judged, depth: len(s.tx.savepoints),
		open:   !step.Messages.Execute, // otherwise it is the result that tells
		result: upstream.Result{CatalogOnly: step.Judged.CatalogOnly},
		binary: len(step.Messages.ResultFormats) > 0 && step.Messages.ResultFormats[0] == pgproto3.BinaryFormat,
	}
	switch step.Judged.Kind {
	case classify.Execute:
		step.portal.executes = s.statements[step.Judged.Name]
	case classify.Fetch:
		step.portal.fetches = s.portals[step.Judged.Name]
	default:
	}
}
