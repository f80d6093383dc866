package postgres

import (
	"context"
	"errors"
	"strconv"
	"unicode/utf8"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/host/ascii"
	"github.com/selectgate/selectgate/internal/postgres/link"
	"github.com/selectgate/selectgate/internal/postgres/proto"
	"github.com/selectgate/selectgate/internal/postgres/session"
	"github.com/selectgate/selectgate/internal/upstream"
)

// Results is the way to the client, through the gate.
type Results interface {
	link.Results
	// Failure counts a server's error, which can quote data, and returns what the client may have of it.
	Failure(*proto.Error) error
	// Truncate cuts short a result that has hit a cap, and reports false if that is an error instead.
	Truncate(*upstream.Result) bool
	// Truncates says what Truncate would.
	Truncates(*upstream.Result) bool
}

// RunStep carries out a step that has been allowed and recorded.
func (c *Conn) RunStep(run *upstream.Run, step *session.Step, out Results) error {
	if len(run.Verdict.Statements) > 1 {
		return c.Fail(proto.Errorf("42601", "cannot insert multiple commands into a prepared statement"))
	}
	judged := &run.Verdict.Statements[0]
	recorded, err := run.Recorded(step.SQL())
	if err == nil || !session.Forwarded(judged) { // ending a transaction needs no record
		err = c.perform(run, step, judged, recorded, out)
	}
	run.Suspended = step.Suspended(err != nil)
	return c.Fail(err)
}

// RunQuery carries out a Query message that has been allowed and recorded, one statement at a time.
func (c *Conn) RunQuery(run *upstream.Run, sql string, out Results) error {
	message, unrecorded := run.Recorded(sql)
	statements := run.Verdict.Statements
	encoding, counted, offset := c.Encoding(), 0, 0
	for i := range statements {
		judged, text, recorded := &statements[i], sql, message
		forwarded := session.Forwarded(judged)
		switch {
		case forwarded && unrecorded != nil:
			return unrecorded
		case i > 0 && run.Context.Err() != nil: // the statements that the gateway carries out itself do not look
			return c.Fail(context.Cause(run.Context))
		case len(statements) > 1:
			text = sql[judged.Start:judged.End]
			offset, counted = offset+characters(sql[counted:judged.Start], encoding), judged.Start
			if c.Encoding() != encoding && !ascii.Is(text) { // as after a ROLLBACK, which the classifier cannot foresee
				return classify.Refuse(classify.RuleSetting, "text that is not ASCII follows a change of client_encoding; send it as a message of its own")
			}
		}
		var err error
		if len(statements) > 1 && forwarded {
			recorded = message.Part(judged)
			if judged, err = c.JudgeAgain(text, judged.Kind, run.Verdict, c.judge(run.Context, run.Policy)); err != nil {
				return c.Fail(err)
			}
		}
		err = c.perform(run, c.ResolveQuery(text, judged, i == 0, i == len(statements)-1), judged, recorded, out)
		c.CloseStatement("")
		c.ClosePortal("")
		if err != nil {
			return c.Fail(inQuery(err, judged, offset))
		}
	}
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

// inQuery words an error as it would be for a statement that begins offset characters into a Query message.
func inQuery(err error, judged *classify.Statement, offset int) error {
	switch failure, ok := errors.AsType[*proto.Error](err); {
	case ok && failure.Code == "08P01" && judged.Params > 0: // about the gateway's Bind, which the client knows nothing of
		return proto.Errorf("42P02", "there is no parameter $%d", judged.Params)
	case ok && failure.Position > 0:
		failure.Position += int32(offset) //nolint:gosec // within max_statement_bytes
	}
	return err
}

// perform checks that a step can go ahead, then has the server or the session do it.
func (c *Conn) perform(run *upstream.Run, step *session.Step, judged *classify.Statement, recorded upstream.Recorded, out Results) error {
	c.hold()
	c.closeHolds()
	defer c.follow()
	if err := c.Check(step, judged, run.Gate); err != nil {
		return err
	}
	if session.Forwarded(&step.Judged) {
		return c.forward(run, step, recorded, out)
	}
	replies, runs, err := c.Answer(step)
	for _, reply := range replies {
		out.Reply(reply)
	}
	switch {
	case !runs:
		return err
	case !session.Signals(&step.Judged):
		return c.control(run, &step.Judged, out)
	}
	if err := run.Gate.Signal(step.Target(), step.Judged.Kind == classify.KillConnection); err != nil {
		return err
	}
	for _, reply := range step.Signalled() {
		out.Reply(reply)
	}
	return nil
}

// forward has the server do a step.
func (c *Conn) forward(run *upstream.Run, step *session.Step, recorded upstream.Recorded, out Results) error {
	defer run.Gate.Within(c.StatementTimeout())()
	hold := c.HoldOf(step)
	l, err := c.linkFor(run, hold)
	if err == nil {
		err = c.confirmVerdicts(run.Context, l)
	}
	if err != nil {
		return err
	}
	request, err := c.Request(step, recorded, c.judge(run.Context, run.Policy))
	if err != nil {
		return err
	}
	result := request.Result
	if result.Overflow != nil && request.Execute { // it has hit its cap before: it can still be described, but not run
		if !out.Truncates(result) {
			return result.Overflow
		}
		request.Execute = false
	}
	c.linkID.Store(uint64(l.ID))
	outcome, err := l.Run(run, c.stateFor(hold, run.Gate.Timeouts()), request, out)
	err = c.Ran(step, request, &outcome, err)

	executed := step.Messages.Execute && (outcome.Bound || !request.Bind)
	if executed && result.Overflow != nil && (err == nil || errors.Is(err, result.Overflow)) && out.Truncate(result) {
		out.Reply(proto.Complete(tagOf(&step.Judged, &outcome) + strconv.FormatInt(outcome.Rows, 10)))
		return nil
	}
	if failure, ok := errors.AsType[*proto.Error](err); ok {
		return out.Failure(failure)
	}
	if err == nil && executed {
		out.Reply(outcome.Ending)
	}
	return err
}

// linkFor returns the link of a cursor's hold, or if that is nil the session's own.
func (c *Conn) linkFor(run *upstream.Run, hold *session.Hold) (*link.Link, error) {
	if hold != nil {
		return c.holds[hold].link, nil
	}
	err := c.borrow(run)
	return c.link, err
}

// stateFor returns the state in which to send a statement now.
func (c *Conn) stateFor(hold *session.Hold, timeouts upstream.Timeouts) session.State {
	c.timeouts = timeouts
	if hold != nil {
		return c.HoldState(timeouts)
	}
	return c.Enter(timeouts)
}

func tagOf(judged *classify.Statement, outcome *session.Outcome) string {
	switch {
	case outcome.Copying:
		return "COPY "
	case judged.Kind == classify.Fetch:
		return "FETCH "
	default:
		return "SELECT "
	}
}

// control has the session carry out a statement, and the server follow as far as it must.
func (c *Conn) control(run *upstream.Run, statement *classify.Statement, out Results) error {
	if warning := c.Warning(statement); warning != nil {
		out.Reply(proto.Warning(warning))
	}
	var reported map[string]string
	trial, err := c.Trial(statement, run.Gate.Timeouts())
	if trial != nil {
		if err = c.borrow(run); err == nil {
			reported, err = c.link.Try(trial)
		}
	}
	if err != nil {
		return err
	}
	effect, err := c.Control(statement, reported)
	switch {
	case err != nil:
		return err
	case effect.Discarded && c.link != nil:
		c.link.Clear()
	case effect.Depth > 0 && c.OnServer():
		if c.link.Mirror(statement.Kind, effect.Depth); c.link.Closed() && !c.Resumable() {
			return c.link.Why()
		}
	}
	out.Reply(proto.Complete(effect.Tag))
	return nil
}
