package postgres

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"unicode/utf8"

	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/selectgate/selectgate/audit"
	"github.com/selectgate/selectgate/classify"
	pgclassify "github.com/selectgate/selectgate/classify/postgres"
	"github.com/selectgate/selectgate/internal/host/ascii"
	"github.com/selectgate/selectgate/internal/postgres/proto"
	"github.com/selectgate/selectgate/internal/upstream"
)

// A Step is a client's step, with the statement or portal that it names looked up.
type Step struct {
	messages  *proto.Step
	statement *statement // nil if the step starts from a portal
	portal    *portal    // nil until the step has one
	session   pgclassify.Session
}

// Resolve looks up what a step names. Its error is the one that the server would give.
func (c *Conn) Resolve(messages *proto.Step) (*Step, error) {
	messages.Statement, messages.Portal = key(messages.Statement), key(messages.Portal)
	step := &Step{messages: messages}
	switch {
	case messages.Parse:
		if messages.Statement == "" { // even if the new one is refused: the client must not get to run the old one for it
			c.CloseStatement("")
		}
		step.statement = &statement{sql: messages.SQL, encoding: c.Encoding(), types: messages.Types}
	case messages.UsesStatement():
		if step.statement = c.statements[messages.Statement]; step.statement == nil {
			return nil, c.noted(errNoStatement(messages.Statement))
		}
	default:
		if step.portal = c.portals[messages.Portal]; step.portal == nil {
			return nil, c.errNoPortal(messages.Portal)
		}
		step.session = step.portal.session
		return step, nil
	}
	if messages.Bind && messages.Portal == "" {
		c.ClosePortal("")
	}
	step.session = c.sessionOf(step.statement)
	return step, nil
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

// Params returns the step's parameters as the log keeps them.
func (s *Step) Params() []audit.Param {
	var params []audit.Param
	for i, value := range s.messages.Values {
		if s.messages.Binary(i) && value != nil {
			params = append(params, audit.Param{Text: proto.Readable(s.paramType(i), value)})
		} else {
			params = append(params, audit.Param{Text: string(value), Null: value == nil})
		}
	}
	return params
}

func (s *Step) paramType(i int) uint32 {
	if i < len(s.statement.types) {
		return s.statement.types[i]
	}
	return 0
}

// A job is one statement's part of a run.
type job struct {
	*Step
	run    *upstream.Run
	out    *proto.Writer
	judged classify.Statement
	// simple is set if the statement came in a Query message, whose answer has fewer parts.
	simple bool
	// offset is how many characters of the client's message came before the statement.
	offset int
}

// RunStep carries out a step that has been allowed and recorded, and writes the answer to out.
func (c *Conn) RunStep(run *upstream.Run, step *Step, out *proto.Writer) error {
	if len(run.Verdict.Statements) > 1 {
		return c.noted(proto.Errorf("42601", "cannot insert multiple commands into a prepared statement"))
	}
	j := &job{Step: step, run: run, out: out, judged: run.Verdict.Statements[0]}
	switch {
	case step.portal != nil:
		j.judged = step.portal.judged
	case step.statement.byPrepare: // the text is a PREPARE, but what runs is its query
		j.judged.Kind = classify.Read
	}
	if forwarded(j.judged.Kind) {
		if err := run.Permit(step.SQL()); err != nil {
			return err
		}
	}
	err := c.perform(j)
	if p := step.portal; p != nil && p.open && !p.result.Closed {
		if p.open = err == nil; p.open {
			run.Suspended = &p.result
		}
	}
	return c.noted(err)
}

// RunQuery carries out a Query message that has been allowed and recorded, one statement at a time.
func (c *Conn) RunQuery(run *upstream.Run, sql string, out *proto.Writer) error {
	statements := run.Verdict.Statements
	if slices.ContainsFunc(statements, func(s classify.Statement) bool { return forwarded(s.Kind) }) {
		if err := run.Permit(sql); err != nil {
			return err
		}
	}
	encoding, counted, offset := c.Encoding(), 0, 0
	for i, judged := range statements {
		if i > 0 && run.Context.Err() != nil { // the statements that the gateway carries out itself do not look
			return c.noted(context.Cause(run.Context))
		}
		text := sql
		if len(statements) > 1 {
			text = sql[judged.Start:judged.End]
			offset, counted = offset+characters(sql[counted:judged.Start], encoding), judged.Start
			if c.Encoding() != encoding && !ascii.Is(text) { // as after a ROLLBACK, which the classifier cannot foresee
				return classify.Refuse(classify.RuleSetting, "text that is not ASCII follows a change of client_encoding; send it as a message of its own")
			}
			if err := c.judgeAgain(run, text, &judged); err != nil {
				return err
			}
		}
		messages := &proto.Step{Parse: true, SQL: text, Bind: true, DescribePortal: true, Execute: true, Last: i == len(statements)-1}
		if cursor := c.portals[judged.Name]; judged.Kind == classify.Fetch && cursor != nil && cursor.judged.Binary {
			messages.ResultFormats = []int16{pgproto3.BinaryFormat}
		}
		step, err := c.Resolve(messages)
		if err == nil {
			err = c.perform(&job{Step: step, run: run, out: out, judged: judged, simple: true, offset: offset})
		}
		c.CloseStatement("")
		c.ClosePortal("")
		if failure, ok := errors.AsType[*proto.Error](err); ok && failure.Code == "08P01" && judged.Params > 0 {
			// The server complains of the gateway's Bind, which the client knows nothing of.
			err = proto.Errorf("42P02", "there is no parameter $%d", judged.Params)
		}
		if err != nil {
			return c.noted(err)
		}
	}
	return nil
}

// judgeAgain judges one of several statements in the state that those before it have left. The
// verdict on the whole message foresaw that state, but it is this one that the server will be in.
func (c *Conn) judgeAgain(run *upstream.Run, text string, judged *classify.Statement) error {
	if !forwarded(judged.Kind) {
		return nil
	}
	verdict, err := c.JudgeQuery(run.Context, text, run.Policy)
	switch {
	case err != nil:
		return upstream.Unreachable
	case verdict.Refusal != nil:
		return &classify.Refusal{Rule: verdict.Refusal.Rule, Reason: verdict.Refusal.Reason}
	case len(verdict.Statements) != 1 || verdict.Statements[0].Kind != judged.Kind ||
		slices.ContainsFunc(verdict.Tables, func(t classify.Table) bool { return !slices.Contains(run.Verdict.Tables, t) }):
		return classify.Refuse(classify.RuleStatement, "an earlier statement of this message changed what a later one means; send them separately")
	}
	*judged = verdict.Statements[0]
	return nil
}

// characters counts as the server does for an error's position. The encodings other than UTF8 that a
// client can have take one byte each.
func characters(text, encoding string) int {
	if encoding == "UTF8" {
		return utf8.RuneCountInString(text)
	}
	return len(text)
}

// noted lets an error fail the client's transaction if it would on a direct connection. The gateway's
// own refusals do not, since some clients never roll back.
func (c *Conn) noted(err error) error {
	if _, own := errors.AsType[*classify.Refusal](err); err != nil && !own {
		c.tx.failed = true
	}
	return err
}

// perform checks that a job can go ahead, then has the server or the gateway do it.
func (c *Conn) perform(j *job) error {
	m := j.messages
	if err := c.checkUsable(j.judged.Kind); err != nil {
		return err
	}
	if err := cmp.Or(c.checkName(m.Statement), c.checkName(m.Portal)); err != nil {
		return err
	}
	if m.Parse {
		if c.statements[m.Statement] != nil {
			return errStatementExists(m.Statement)
		}
		if err := c.checkNew(j.run, m.Statement, j.SQL()); err != nil {
			return err
		}
		j.statement.read = j.judged.Kind == classify.Read
	}
	if m.Bind {
		if c.portals[m.Portal] != nil {
			return proto.Errorf("42P03", `cursor "%s" already exists`, m.Portal)
		}
		if err := c.checkNew(j.run, m.Portal, j.SQL()); err != nil {
			return err
		}
	}
	if forwarded(j.judged.Kind) {
		return c.forward(j)
	}
	return c.answer(j)
}

// answer plays the server's part for a statement that is not forwarded.
func (c *Conn) answer(j *job) error {
	m := j.messages
	if m.Parse {
		c.parsed(j)
	}
	if m.DescribeStatement {
		j.out.Send(&pgproto3.ParameterDescription{ParameterOIDs: j.statement.types})
		j.out.Send(&pgproto3.NoData{})
	}
	if m.Bind {
		c.bound(j)
	}
	if m.DescribePortal && !j.simple {
		j.out.Send(&pgproto3.NoData{})
	}
	if !m.Execute {
		return nil
	}
	spent := !j.portal.open && !m.Bind
	j.portal.open = false
	if j.judged.Kind == classify.Empty {
		j.out.Send(&pgproto3.EmptyQueryResponse{})
		return nil
	}
	if spent {
		return proto.Errorf("55000", `portal "%s" cannot be run`, m.Portal)
	}
	tag, err := c.control(j.run, j.out, &j.judged)
	if err == nil {
		j.out.Send(&pgproto3.CommandComplete{CommandTag: []byte(tag)})
	}
	return err
}

// parsed and bound note that a step's Parse or Bind has succeeded, and tell the client.
func (c *Conn) parsed(j *job) {
	c.statements[j.messages.Statement] = j.statement
	if !j.simple {
		j.out.Send(&pgproto3.ParseComplete{})
	}
}

func (c *Conn) bound(j *job) {
	j.portal = &portal{
		sql: j.SQL(), session: j.session, judged: j.judged, depth: len(c.tx.savepoints),
		open:   !j.messages.Execute, // otherwise it is the result that tells
		result: upstream.Result{CatalogOnly: j.judged.CatalogOnly},
	}
	switch j.judged.Kind {
	case classify.Execute:
		j.portal.executes = c.statements[j.judged.Name]
	case classify.Fetch:
		j.portal.fetches = c.portals[j.judged.Name]
	default:
	}
	c.portals[j.messages.Portal] = j.portal
	if !j.simple {
		j.out.Send(&pgproto3.BindComplete{})
	}
}
