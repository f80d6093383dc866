package mysql

import (
	"cmp"
	"context"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	protocol "github.com/go-mysql-org/go-mysql/mysql"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/mysql/proto"
	"github.com/selectgate/selectgate/internal/upstream"
)

// A job is one statement of a call.
type job struct {
	*classify.Statement
	run *upstream.Run
	// sql is the whole of the call's text.
	sql string
	out *proto.Writer
	// more is SERVER_MORE_RESULTS_EXISTS if another statement follows.
	more uint16
	// prepared is set, with execution, if the statement came by COM_STMT_EXECUTE.
	prepared  *Statement
	execution proto.Execution
}

// text returns what the server is sent for a Read or a Set.
func (j *job) text() string {
	if j.Kind == classify.Set {
		return j.Forward
	}
	return cmp.Or(j.Forward, j.sql[j.Start:j.End])
}

// body returns the client's statement from its own first word on, which is after any SET STATEMENT.
func (j *job) body() string { return j.sql[j.Start+j.Prefix : j.End] }

// Query runs the statements of a COM_QUERY, one at a time, and writes their answers. At the first
// error it stops, and leaves that to its caller to write.
func (c *Conn) Query(run *upstream.Run, sql string, out *proto.Writer) error {
	statements := run.Verdict.Statements
	for i := range statements {
		j := job{Statement: &statements[i], run: run, sql: sql, out: out}
		if i < len(statements)-1 {
			j.more = protocol.SERVER_MORE_RESULTS_EXISTS
		}
		if err := c.answer(&j); err != nil {
			return err
		}
	}
	return nil
}

// resultFlags are the status flags that speak of one result and not of the session.
const resultFlags = protocol.SERVER_STATUS_NO_GOOD_INDEX_USED | protocol.SERVER_STATUS_NO_INDEX_USED | protocol.SERVER_QUERY_WAS_SLOW |
	protocol.SERVER_STATUS_CURSOR_EXISTS | protocol.SERVER_STATUS_LAST_ROW_SEND | protocol.SERVER_STATUS_METADATA_CHANGED

// forClient replaces the server's view of the session with the client's.
func (c *Conn) forClient(end proto.End, more uint16) proto.End {
	end.Status = end.Status&resultFlags | c.Status() | more
	return end
}

func (c *Conn) answer(j *job) error {
	if j.run.Context.Err() != nil {
		return context.Cause(j.run.Context)
	}
	end, err := c.do(j)
	if err != nil {
		return err
	}
	if c.options.SessionTrack && !end.Rows {
		end.Changes = c.changes(j)
	}
	if j.out.End(c.forClient(end, j.more)); j.out.Err() != nil {
		return causeOr(j.run.Context, upstream.ErrClientGone)
	}
	return nil
}

// do runs a statement and writes all of its answer but the last packet.
func (c *Conn) do(j *job) (end proto.End, err error) {
	switch j.Kind {
	case classify.Read:
		if end, answered, err := c.showConditions(j); answered {
			return end, err
		}
		return c.forward(j)
	case classify.Set:
		return c.set(j)
	case classify.Empty:
	case classify.Begin:
		err = c.begin(j.run, j.Statement)
	case classify.Commit, classify.Rollback:
		c.finish(j.Chain)
	case classify.Savepoint, classify.Release, classify.RollbackTo:
		err = c.savepoint(j.run, j.Statement)
	case classify.Use:
		return end, c.use(j.run, j.sql, j.Name)
	case classify.KillQuery:
		id, _ := strconv.ParseUint(j.Name, 10, 64) // on an error it is an id that no session has
		err = causeOr(j.run.Context, c.kill(id))
	default:
		err = classify.Refuse(classify.RuleStatement, "the gateway cannot run this kind of statement on MySQL")
	}
	c.last = aftermath{}
	return end, err
}

// forward sends a statement's text to the server, and relays the answer.
func (c *Conn) forward(j *job) (end proto.End, err error) {
	run := j.run
	if err := run.Permit(j.sql); err != nil {
		return end, err
	}
	defer run.Within(c.timeout(j.Statement))()
	if err := c.ready(run); err != nil {
		return end, err
	}
	if err := c.clear(j); err != nil {
		return end, err
	}
	c.variables = c.variables || assignsVariable(j.text())
	r := relay{run: run, out: j.out, result: &upstream.Result{CatalogOnly: j.CatalogOnly}, grants: j.Grants}
	end, err = c.exchange(run, func(l *link) (proto.End, error) {
		var sequence byte
		if r.shape.Binary = j.prepared != nil; r.shape.Binary {
			sequence = l.out.Execute(j.prepared.id, j.execution)
		} else {
			sequence = l.out.Command(protocol.COM_QUERY, j.text())
		}
		if c.endsItsTransaction(j) {
			l.rollBackBehind()
		}
		columns, end, err := l.head(sequence, !j.execution.Cursor)
		if err != nil || columns == nil {
			return end, err
		}
		r.shape.Columns = columns
		j.out.Columns(columns, c.forClient(end, j.more))
		if end.Status&protocol.SERVER_STATUS_CURSOR_EXISTS != 0 && j.execution.Cursor {
			c.openCursor(j.prepared, r)
			return end, nil
		}
		return r.rows(l)
	})
	c.noteFoundRows(j, err)
	return c.concludeResult(&r, end, err, j.readsData())
}

// clear takes the steps that must come before a statement is sent, and says if it must not be.
func (c *Conn) clear(j *job) error {
	var err error
	if j.prepared != nil {
		err = c.prepareAgain(j)
	}
	if err == nil {
		err = c.checkCost(j)
	}
	if err != nil {
		return c.conclude(j.run, proto.End{}, err, false)
	}
	return c.restoreAftermath(j)
}

// timeout returns the client's own limit for a statement, or zero.
func (c *Conn) timeout(statement *classify.Statement) time.Duration {
	for _, setting := range statement.Settings {
		if setting.Local && setting.Timeout > 0 {
			return setting.Timeout
		}
	}
	return c.settings.timeout
}

// readsData reports whether the statement may read a table, and so take a snapshot.
func (j *job) readsData() bool {
	if j.CatalogOnly {
		return false
	}
	return len(j.run.Verdict.Tables) > 0 || slices.ContainsFunc(j.run.Policy.AllowFunctions, func(function string) bool {
		name := function[strings.LastIndexByte(function, '.')+1:]
		return strings.Contains(strings.ToLower(j.text()), strings.ToLower(name))
	})
}

var intoVariable = regexp.MustCompile(`(?is)\binto\b.*@`)

// assignsVariable errs towards yes, which costs one needless error if the link is ever lost.
func assignsVariable(text string) bool {
	return strings.Contains(text, "@") && (strings.Contains(text, ":=") || intoVariable.MatchString(text))
}

// exchange sends the server something on the client's behalf, and stops it there if the run is
// stopped. A run that was stopped ends in that error, whatever the server says. The link may be gone
// afterwards. The caller has called ready, and must call conclude.
func (c *Conn) exchange(run *upstream.Run, work func(*link) (proto.End, error)) (proto.End, error) {
	if run.Context.Err() != nil {
		return proto.End{}, context.Cause(run.Context)
	}
	l := c.link
	if l.disturbed = false; l.began.IsZero() {
		l.began = time.Now()
	}
	finish := l.stopper.Guard(run.Context)
	end, err := work(l)
	if finish() != upstream.Usable || broken(err) {
		l.stopper.HangUp()
		c.lose(err)
		err = upstream.Unreachable
	}
	return end, causeOr(run.Context, err)
}

// concludeResult is conclude for a result that may have hit a cap.
func (c *Conn) concludeResult(r *relay, end proto.End, err error, readsData bool) (proto.End, error) {
	if r.result.Overflow == nil || r.run.Context.Err() != nil {
		return end, c.conclude(r.run, end, err, readsData)
	}
	// The rows up to the cap were sound, so nothing that came after them matters, not even a lost link.
	_ = c.conclude(r.run, end, err, readsData)
	warning := r.run.Meter.Truncate(r.result)
	if warning == nil {
		return end, r.result.Overflow
	}
	c.last = aftermathOf("Warning", warning)
	return proto.End{Rows: true, Warnings: 1}, nil
}

// conclude tidies up after the exchanges of one statement, and returns its error.
func (c *Conn) conclude(run *upstream.Run, end proto.End, failure error, readsData bool) error {
	c.last = aftermath{rows: end.Rows || failure != nil, onServer: true}
	l := c.link
	if l == nil {
		return failure
	}
	// An error does not say whether the transaction has survived it, and MySQL forgets its warnings
	// at our ROLLBACK. SHOW WARNINGS answers both.
	killed := l.killed.Swap(false)
	if l.settleBehind(!killed && failure == nil); killed || failure != nil || end.Warnings > 0 && !l.mariadb {
		if err := c.own(run.Context, func(l *link) error { return c.keepConditions(l, end.Warnings, killed) }); err != nil {
			return err
		}
	}
	c.afterStatement(readsData)
	return failure
}

// FieldList serves COM_FIELD_LIST. sql is the statement that stands for it, and has been judged.
func (c *Conn) FieldList(run *upstream.Run, sql, table, pattern string, out *proto.Writer) error {
	var columns []proto.Column
	end, err := c.command(run, sql, func(l *link) (end proto.End, err error) {
		l.in.Sequence = l.out.Command(protocol.COM_FIELD_LIST, table+"\x00"+pattern)
		if err = l.out.Flush(); err == nil {
			columns, end, err = l.definitions(anyNumber)
		}
		return end, err
	})
	if err != nil {
		return err
	}
	result := upstream.Result{CatalogOnly: true}
	for _, column := range columns {
		if refusal := run.Meter.Row(&result, int64(len(column))); refusal != nil {
			return refusal
		}
		out.Frame(column)
	}
	out.End(c.forClient(end, 0))
	return nil
}

// Statistics serves COM_STATISTICS. sql is the statement that stands for it, and has been judged.
func (c *Conn) Statistics(run *upstream.Run, sql string, out *proto.Writer) error {
	var line []byte
	_, err := c.command(run, sql, func(l *link) (proto.End, error) {
		packet, err := l.start(l.out.Command(protocol.COM_STATISTICS, ""))
		if err == nil && packet[0] == protocol.ERR_HEADER {
			return l.end(packet)
		}
		line = slices.Clone(packet)
		return proto.End{}, err
	})
	if err != nil {
		return err
	}
	if refusal := run.Meter.Extra(&upstream.Result{}, int64(len(line))); refusal != nil {
		return refusal
	}
	out.Frame(line)
	return nil
}

// command runs a command that reads no table's rows.
func (c *Conn) command(run *upstream.Run, sql string, work func(*link) (proto.End, error)) (end proto.End, err error) {
	if err := run.Permit(sql); err != nil {
		return end, err
	}
	if err := c.ready(run); err != nil {
		return end, err
	}
	end, err = c.exchange(run, work)
	return end, c.conclude(run, end, err, false)
}
