package mysql

import (
	"context"
	"strconv"
	"time"

	protocol "github.com/go-mysql-org/go-mysql/mysql"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/mysql/link"
	"github.com/selectgate/selectgate/internal/mysql/proto"
	"github.com/selectgate/selectgate/internal/mysql/session"
	"github.com/selectgate/selectgate/internal/upstream"
)

// Results is the way to the client, through the gate.
type Results interface {
	link.Results
	// Extra counts bytes that are no row, or refuses them.
	Extra(size int64) error
	// Truncate returns the warning with which a result that has hit a cap is cut short, or nil if that is an error.
	Truncate(*upstream.Result) *classify.Refusal
}

// RunQuery carries out a COM_QUERY that has been allowed and recorded, one statement at a time. At the
// first error it stops, and leaves that to its caller to write.
func (c *Conn) RunQuery(run *upstream.Run, sql string, out Results) error {
	recorded, unrecorded := run.Recorded(sql)
	for i := range run.Verdict.Statements {
		if err := c.perform(run, c.Step(recorded, run.Verdict, i), unrecorded, out); err != nil {
			return err
		}
	}
	return nil
}

// perform has the server or the session do a step, and writes its answer. unrecorded is the error if the
// call has no record, which ending a transaction does not need.
func (c *Conn) perform(run *upstream.Run, step *session.Step, unrecorded error, out Results) (err error) {
	switch {
	case run.Context.Err() != nil:
		return context.Cause(run.Context)
	case unrecorded != nil && (session.Forwarded(step.Statement) || step.Kind == classify.Use):
		return unrecorded
	}
	c.hold()
	defer c.follow()
	var end proto.End
	switch step.Kind {
	case classify.Read:
		end, err = c.read(run, step, out)
	case classify.Set:
		end, err = c.set(run, step, out)
	case classify.Use:
		err = c.use(run, step)
	default:
		err = c.control(run, step)
	}
	if err != nil {
		return err
	}
	if out.End(c.Ending(step, end)); out.Err() != nil {
		return causeOr(run.Context, upstream.ErrClientGone)
	}
	return nil
}

// causeOr returns why ctx has ended, or err if it has not.
func causeOr(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

func (c *Conn) read(run *upstream.Run, step *session.Step, out Results) (proto.End, error) {
	columns, rows, err := c.ShowConditions(step)
	if err != nil {
		return proto.End{}, err
	}
	if columns == nil {
		outcome, err := c.forward(run, step, out)
		return c.truncate(run, step, outcome.End, err, out)
	}
	out.Columns(columns, step.AfterColumns(proto.End{}))
	return proto.End{Rows: true}, writeRows(step.Result, rows, out) // a warning can quote data
}

func writeRows[Row ~[]byte](result *upstream.Result, rows []Row, out Results) error {
	for _, row := range rows {
		if err := out.Admit(result, int64(len(row))); err != nil {
			return err
		}
		out.Frame(row)
	}
	return nil
}

// truncate decides how a result ends that may have hit a cap. The rows up to the cap were sound, so
// nothing that came after them matters, not even a lost link.
func (c *Conn) truncate(run *upstream.Run, step *session.Step, end proto.End, err error, out Results) (proto.End, error) {
	if step.Result.Overflow == nil || run.Context.Err() != nil {
		return end, err
	}
	if warning := out.Truncate(step.Result); warning != nil {
		return c.Truncated(warning), nil
	}
	return end, step.Result.Overflow
}

// forward has the server do a step, and relays the answer up to its last packet.
func (c *Conn) forward(run *upstream.Run, step *session.Step, out Results) (outcome session.Outcome, err error) {
	limit, began := c.Timeout(step), time.Now()
	defer run.Gate.Within(limit)()
	if err := c.align(run, step); err != nil {
		return outcome, err
	}
	if outcome, err = c.clear(run, step); err == nil {
		outcome, err = c.link.Run(run, step, out)
	}
	// The server may have had the client's own limit, and can end a statement at it in what looks like success.
	if limit > 0 && step.Traits.ReadsTimeout && !c.link.Closed() && time.Since(began) >= limit {
		run.Stop(upstream.Timeout(limit))
		err = context.Cause(run.Context)
	}
	c.Ran(step, &outcome, err)
	return outcome, err
}

// clear takes the steps that must come before a statement is sent, and says if it must not be.
func (c *Conn) clear(run *upstream.Run, step *session.Step) (outcome session.Outcome, err error) {
	if step.Prepared != nil {
		outcome, err = c.link.PrepareAgain(run, step)
	}
	if err == nil && run.Gate.LimitsCost() && step.Traits.Scans && step.CostQuery() != "" {
		outcome, err = c.checkCost(run, step)
	}
	if err == nil {
		err = c.restore(run, step, false)
	}
	return outcome, err
}

// checkCost has the gate pass the planner's estimate. A planner runs some subqueries, and evaluates what
// the statement asks about the one before.
func (c *Conn) checkCost(run *upstream.Run, step *session.Step) (outcome session.Outcome, err error) {
	if err := c.link.Align(run.Context, c.link.ForEstimate(c.State(step, c.limits))); err != nil {
		return outcome, err
	}
	if err := c.link.Ask(run.Context, c.BeforeEstimate(step)); err != nil {
		return outcome, err
	}
	if err := c.restore(run, step, true); err != nil {
		return outcome, err
	}
	cost, outcome, err := c.link.Estimate(run, step)
	if err == nil {
		err = run.Gate.CheckCost(cost)
	}
	if err == nil {
		err = c.link.Align(run.Context, c.State(step, c.limits))
	}
	return outcome, err
}

// restore has the server look as the client's last statement left it, as far as the step can tell.
func (c *Conn) restore(run *upstream.Run, step *session.Step, forEstimate bool) error {
	if err := c.link.Ask(run.Context, c.RestoreFoundRows(step, forEstimate)); err != nil {
		return err
	}
	questions, err := c.RestoreLast(step, c.link.Disturbed())
	if err != nil {
		return err
	}
	return c.link.Ask(run.Context, questions)
}

// set runs a SET: first the part that goes to the server, which can fail, then the gateway's own.
func (c *Conn) set(run *upstream.Run, step *session.Step, out Results) (proto.End, error) {
	var outcome session.Outcome
	err := c.CheckSet(step)
	if err == nil && session.Forwarded(step.Statement) {
		outcome, err = c.forward(run, step, out)
	}
	if outcome.Sent {
		if err := c.link.Ask(run.Context, c.ReadBack(step, outcome.Completed)); err != nil {
			return outcome.End, err
		}
		c.link.Assume(step.ServerLexing, c.State(nil, c.limits).Settings)
	}
	if err != nil {
		return outcome.End, err
	}
	return outcome.End, c.Set(step)
}

func (c *Conn) use(run *upstream.Run, step *session.Step) error {
	if step.Name != c.Database() {
		if err := c.align(run, step); err != nil {
			return err
		}
	}
	c.Used(step)
	return nil
}

// control has the session carry out a statement, and the server follow as far as it must.
func (c *Conn) control(run *upstream.Run, step *session.Step) error {
	snapshot, err := c.Control(step.Statement, run.Gate)
	switch {
	case snapshot:
		c.follow()
		if err = c.align(run, nil); err == nil {
			err = c.link.Snapshot(run.Context)
		}
		c.SnapshotTaken(err)
	case step.Kind == classify.KillQuery || step.Kind == classify.KillConnection:
		id, _ := strconv.ParseUint(step.Name, 10, 64) // on an error it is an id that no session has
		err = causeOr(run.Context, run.Gate.Signal(id, step.Kind == classify.KillConnection))
	}
	return err
}

// command has the server do something about the only statement of a call, short of running it.
func (c *Conn) command(run *upstream.Run, sql string, statement *session.Statement, do func(*session.Step) (session.Outcome, error)) (*session.Step, proto.End, error) {
	recorded, err := run.Recorded(sql)
	if err != nil {
		return nil, proto.End{}, err
	}
	step := c.Command(recorded, run.Verdict, 0)
	step.Prepared = statement
	c.hold()
	defer c.follow()
	if err := c.align(run, step); err != nil {
		return step, proto.End{}, err
	}
	outcome, err := do(step)
	c.Ran(step, &outcome, err)
	return step, outcome.End, err
}

// FieldList serves COM_FIELD_LIST. sql is the statement that stands for it, and has been judged.
func (c *Conn) FieldList(run *upstream.Run, sql, table, pattern string, out Results) error {
	var columns []proto.Column
	step, end, err := c.command(run, sql, nil, func(step *session.Step) (outcome session.Outcome, err error) {
		columns, outcome, err = c.link.FieldList(run, step, table, pattern)
		return outcome, err
	})
	if err == nil {
		err = writeRows(&upstream.Result{CatalogOnly: true}, columns, out)
	}
	if err == nil {
		out.End(c.Ending(step, end))
	}
	return err
}

// Statistics serves COM_STATISTICS. sql is the statement that stands for it, and has been judged.
func (c *Conn) Statistics(run *upstream.Run, sql string, out Results) error {
	var line []byte
	_, _, err := c.command(run, sql, nil, func(step *session.Step) (outcome session.Outcome, err error) {
		line, outcome, err = c.link.Statistics(run, step)
		return outcome, err
	})
	if err == nil {
		err = out.Extra(int64(len(line)))
	}
	if err == nil {
		out.Frame(line)
	}
	return err
}

// Prepare prepares a statement, and returns its description. Those that the gateway runs itself do not reach the server.
func (c *Conn) Prepare(run *upstream.Run, statement *session.Statement) (d proto.Description, err error) {
	if err := c.CheckRoom(run.Gate, len(statement.SQL())); err != nil {
		return d, err
	}
	if session.Forwarded(&run.Verdict.Statements[0]) {
		_, _, err = c.command(run, statement.SQL(), statement, func(step *session.Step) (outcome session.Outcome, err error) {
			d, outcome, err = c.link.Prepare(run, step)
			return outcome, err
		})
	}
	if err == nil {
		c.Add(statement, len(d.Params))
		d.End.Status = c.Status()
	}
	return d, err
}

// Execute runs a prepared statement and writes its answer. After an error the caller must close its cursor.
func (c *Conn) Execute(run *upstream.Run, statement *session.Statement, execution proto.Execution, out Results) error {
	c.CloseCursor(statement)
	if execution.Cursor {
		if err := c.CheckRoom(run.Gate, 0); err != nil {
			return err
		}
	}
	recorded, unrecorded := run.Recorded(statement.SQL())
	step := c.Step(recorded, run.Verdict, 0)
	step.Prepared, step.Execution = statement, execution
	err := c.perform(run, step, unrecorded, out)
	if statement.CursorColumns() != nil {
		run.Suspended = statement.Cursor()
	}
	return err
}

// Fetch writes up to count more rows of a statement's cursor. After an error rows may have been
// dropped, so the caller must close the cursor.
func (c *Conn) Fetch(run *upstream.Run, statement *session.Statement, count uint32, out Results) error {
	if c.hold(); statement.CursorColumns() == nil {
		return c.Refused(session.ErrNoCursor)
	}
	step, end, err := c.command(run, statement.SQL(), statement, func(step *session.Step) (session.Outcome, error) {
		if statement.CursorColumns() == nil { // it has gone with a link that was found dead just now
			return session.Outcome{}, session.ErrNoCursor
		}
		defer run.Gate.Within(c.Timeout(step))()
		step.Result = statement.Cursor()
		return c.link.Fetch(run, step, count, out)
	})
	if step == nil {
		return err
	}
	if end, err = c.truncate(run, step, end, err, out); err != nil {
		return err
	}
	if step.Result.Overflow != nil {
		c.CloseCursor(statement)
		end.Status = protocol.SERVER_STATUS_LAST_ROW_SEND
	}
	if statement.CursorColumns() != nil {
		run.Suspended = step.Result
	}
	out.End(c.Ending(step, end))
	return nil
}

// CloseCursor closes a statement's cursor, if it has one. A session with a cursor holds its link.
func (c *Conn) CloseCursor(statement *session.Statement) {
	if c.EndCursor(statement) {
		c.link.CloseCursor(statement)
		c.follow()
	}
}

// CloseStatement frees a statement.
func (c *Conn) CloseStatement(statement *session.Statement) {
	c.Remove(statement)
	if c.hold(); c.link != nil {
		c.link.CloseStatement(statement)
		c.follow()
	}
}
