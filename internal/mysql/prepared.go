package mysql

import (
	"context"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"strings"
	"unicode/utf8"

	protocol "github.com/go-mysql-org/go-mysql/mysql"

	"github.com/selectgate/selectgate/audit"
	"github.com/selectgate/selectgate/classify"
	classifier "github.com/selectgate/selectgate/classify/mysql"
	"github.com/selectgate/selectgate/internal/mysql/proto"
	"github.com/selectgate/selectgate/internal/upstream"
)

// A Statement is a client's prepared statement. It outlives the server's, which is made again when
// the link has been lost or the session lexes differently.
type Statement struct {
	sql    string
	params int
	// database is the one that was current when it was prepared, where its names go on being looked up.
	database string

	// The server's statement has this id, and was made from this text in this session.
	onServer bool
	id       uint32
	text     string
	session  classifier.Session

	// cursor is that of the latest execution that opened one. It stays here after it is closed.
	cursor *relay
}

// SQL returns the client's text.
func (s *Statement) SQL() string { return s.sql }

// Params returns how many parameters the statement has.
func (s *Statement) Params() int { return s.params }

// Cursor returns the result that a fetch would read from, or nil.
func (s *Statement) Cursor() *upstream.Result {
	if s.cursor == nil {
		return nil
	}
	return s.cursor.result
}

// NewStatement returns a statement that is yet to be judged and prepared.
func (c *Conn) NewStatement(sql string) *Statement {
	return &Statement{sql: sql, database: c.session.Database}
}

// sessionOf returns the state in which the server reads the statement from now on.
func (c *Conn) sessionOf(s *Statement) classifier.Session {
	session := c.session
	session.Database, session.MultiStatements = s.database, false
	return session
}

// ClassifyStatement judges a statement as it would now run.
func (c *Conn) ClassifyStatement(ctx context.Context, s *Statement, policy *classify.Policy) (*classify.Verdict, error) {
	return c.classify(ctx, s.sql, c.sessionOf(s), policy)
}

func newJob(run *upstream.Run, s *Statement, out *proto.Writer) (*job, error) {
	if len(run.Verdict.Statements) != 1 {
		return nil, classify.Refuse(classify.RuleStatement, "only one statement can be prepared at a time")
	}
	return &job{Statement: &run.Verdict.Statements[0], run: run, sql: s.sql, out: out, prepared: s}, nil
}

// Prepare prepares a statement and writes the answer, in which it has the given id. Those that the
// gateway runs itself do not reach the server.
func (c *Conn) Prepare(run *upstream.Run, s *Statement, id uint32, out *proto.Writer) error {
	j, err := newJob(run, s, out)
	if err != nil {
		return err
	}
	if err := run.CheckHeld(len(c.statements)+c.cursors+1, c.heldBytes+int64(len(s.sql))); err != nil {
		return err
	}
	var d description
	rows := c.last.rows
	if j.Kind == classify.Read || j.Forward != "" {
		_, err = c.command(run, s.sql, func(l *link) (end proto.End, err error) {
			d, err = c.prepareFor(l, j)
			return proto.End{Warnings: d.warnings}, err
		})
	}
	if err != nil {
		c.dropFromServer(s)
		return err
	}
	c.last.rows, c.last.onServer = rows, false // preparing leaves ROW_COUNT() alone
	s.params = len(d.params)
	c.statements[s] = struct{}{}
	c.heldBytes += int64(len(s.sql))
	out.Prepared(id, d.params, d.columns, proto.End{Status: c.Status(), Warnings: d.warnings})
	return nil
}

func (c *Conn) prepareFor(l *link, j *job) (description, error) {
	s := j.prepared
	d, err := c.prepareIn(l, s.database, j.text())
	if err == nil {
		s.onServer, s.id, s.text, s.session = true, d.id, j.text(), c.sessionOf(s)
	}
	return d, err
}

// prepareIn prepares text as if the given database were the current one.
func (c *Conn) prepareIn(l *link, database, text string) (description, error) {
	if database == c.session.Database || database == "" { // with none, each table in the text named its own
		return l.prepare(text)
	}
	if _, err := l.use(database, c.session.Charset); err != nil {
		return description{}, err
	}
	d, err := l.prepare(text)
	if broken(err) {
		return d, err
	}
	if _, back := l.use(c.session.Database, c.session.Charset); back != nil {
		return d, errors.New("the session could not return to its database")
	}
	return d, err
}

// prepareAgain makes sure that the server has read the statement as the classifier just has.
func (c *Conn) prepareAgain(j *job) error {
	s := j.prepared
	if s.onServer && s.session == c.sessionOf(s) && s.text == j.text() {
		return nil
	}
	c.dropFromServer(s)
	_, err := c.exchange(j.run, func(l *link) (proto.End, error) {
		d, err := c.prepareFor(l, j)
		if l.disturbed = true; err == nil && len(d.params) != s.params {
			c.dropFromServer(s)
			err = proto.Errorf(protocol.ER_NEED_REPREPARE, "Prepared statement needs to be re-prepared")
		}
		return proto.End{}, err
	})
	return err
}

// dropFromServer closes the server's statement with the next thing that is sent.
func (c *Conn) dropFromServer(s *Statement) {
	if s.onServer && c.link != nil {
		c.link.forget(s.id)
	}
	s.onServer = false
}

// Params returns an execution's parameters as the audit log keeps them.
func (c *Conn) Params(execution proto.Execution) []audit.Param {
	params := make([]audit.Param, len(execution.Params))
	for i, value := range execution.Params {
		text := value.Text()
		if decoded := classifier.Decode(text, c.session.Charset); !value.IsBlob() && !strings.ContainsRune(decoded, utf8.RuneError) {
			text = decoded
		}
		if !utf8.ValidString(text) || strings.Contains(text, "\x00") {
			text = "0x" + hex.EncodeToString(value.Data)
		}
		params[i] = audit.Param{Text: text, Null: value.Null}
	}
	return params
}

// Execute runs a prepared statement and writes its answer. After an error the caller must close its cursor.
func (c *Conn) Execute(run *upstream.Run, s *Statement, execution proto.Execution, out *proto.Writer) error {
	j, err := newJob(run, s, out)
	if err != nil {
		return err
	}
	c.CloseCursor(s)
	if j.execution = execution; execution.Cursor {
		if err := run.CheckHeld(len(c.statements)+c.cursors+1, c.heldBytes); err != nil {
			return err
		}
	}
	if err := c.answer(j); err != nil {
		return err
	}
	if s.hasCursor() {
		run.Suspended = s.cursor.result
	}
	return nil
}

func (s *Statement) hasCursor() bool { return s.cursor != nil && !s.cursor.result.Closed }

func (c *Conn) openCursor(s *Statement, r relay) {
	s.cursor = &relay{result: r.result, shape: r.shape, grants: r.grants}
	c.cursors++
}

// endCursor notes that the server no longer has the statement's cursor.
func (c *Conn) endCursor(s *Statement) {
	if s.hasCursor() {
		s.cursor.result.Closed = true
		c.cursors--
	}
}

// Fetch writes up to count more rows of a statement's cursor. After an error rows may have been
// dropped, so the caller must close the cursor.
func (c *Conn) Fetch(run *upstream.Run, s *Statement, count uint32, out *proto.Writer) error {
	if err := run.Permit(s.sql); err != nil {
		return err
	}
	defer run.Within(c.settings.timeout)()
	if err := c.ready(run); err != nil {
		return err
	}
	if !s.hasCursor() {
		return proto.Errorf(protocol.ER_STMT_HAS_NO_OPEN_CURSOR,
			"The statement has no open cursor: it was read to its end, closed, or lost with the connection to the database")
	}
	r := *s.cursor
	r.run, r.out = run, out
	end, err := c.exchange(run, func(l *link) (proto.End, error) {
		l.in.Sequence = l.out.Command(protocol.COM_STMT_FETCH, statementID(s.id)+string(binary.LittleEndian.AppendUint32(nil, count)))
		if err := l.out.Flush(); err != nil {
			return proto.End{}, err
		}
		return r.rows(l)
	})
	if end.Status&protocol.SERVER_STATUS_LAST_ROW_SEND != 0 {
		c.endCursor(s)
	}
	if end, err = c.concludeResult(&r, end, err, false); err != nil {
		return err
	}
	if r.result.Overflow != nil { // truncated
		c.CloseCursor(s)
		end.Status = protocol.SERVER_STATUS_LAST_ROW_SEND
	}
	if s.hasCursor() {
		run.Suspended = r.result
	}
	out.End(c.forClient(end, 0))
	return nil
}

// CloseCursor closes a statement's cursor, if it has one.
func (c *Conn) CloseCursor(s *Statement) {
	if s.hasCursor() {
		c.endCursor(s)
		c.link.command(protocol.COM_STMT_RESET, statementID(s.id))
		c.flush()
	}
}

// Close frees a statement.
func (c *Conn) Close(s *Statement) {
	delete(c.statements, s)
	c.heldBytes -= int64(len(s.sql))
	c.endCursor(s)
	c.dropFromServer(s)
	c.flush()
}

// flush sends what is queued without waiting for the server. It is a few bytes for each statement
// that the session holds, so the socket always has room.
func (c *Conn) flush() {
	if c.link != nil {
		if err := c.link.out.Flush(); err != nil {
			c.lose(err)
		}
	}
}
