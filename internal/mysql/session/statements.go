package session

import (
	"encoding/hex"
	"strings"
	"unicode/utf8"

	protocol "github.com/go-mysql-org/go-mysql/mysql"

	"github.com/selectgate/selectgate/audit"
	myclassify "github.com/selectgate/selectgate/classify/mysql"
	"github.com/selectgate/selectgate/internal/mysql/proto"
	"github.com/selectgate/selectgate/internal/upstream"
)

// A Statement is a client's prepared statement. It outlives the server's, which is made again on
// another link, or when the session lexes differently.
type Statement struct {
	sql    string
	params int
	// database is the one that was current when it was prepared, where its names go on being looked up.
	database string
	// cursor is that of the latest execution that opened one. It stays here after it is closed.
	cursor *cursor
}

type cursor struct {
	result  *upstream.Result
	columns []proto.Column
}

// SQL returns the client's text.
func (s *Statement) SQL() string { return s.sql }

// Params returns how many parameters the statement has.
func (s *Statement) Params() int { return s.params }

// Cursor returns the result that a fetch would read from, or nil if there never was one.
func (s *Statement) Cursor() *upstream.Result {
	if s.cursor == nil {
		return nil
	}
	return s.cursor.result
}

// CursorColumns returns those of the open cursor, or nil if there is none.
func (s *Statement) CursorColumns() []proto.Column {
	if s.cursor == nil || s.cursor.result.Closed {
		return nil
	}
	return s.cursor.columns
}

// ErrNoCursor is the error for a fetch that has nothing to read from.
var ErrNoCursor = proto.Errorf(protocol.ER_STMT_HAS_NO_OPEN_CURSOR,
	"The statement has no open cursor: it was read to its end, closed, or lost with the connection to the database")

// NewStatement returns a statement that is yet to be judged and prepared.
func (s *Session) NewStatement(sql string) *Statement {
	return &Statement{sql: sql, database: s.database}
}

// CheckRoom refuses to let the session hold one more statement or cursor, with so much text, if it is full.
func (s *Session) CheckRoom(gate upstream.Gate, text int) error {
	return gate.CheckHeld(len(s.statements)+s.cursors+1, s.heldBytes+int64(text))
}

// Add keeps a statement that has been prepared.
func (s *Session) Add(statement *Statement, params int) {
	statement.params = params
	s.statements[statement] = struct{}{}
	s.heldBytes += int64(len(statement.sql))
}

// Remove frees a statement.
func (s *Session) Remove(statement *Statement) {
	delete(s.statements, statement)
	s.heldBytes -= int64(len(statement.sql))
	s.EndCursor(statement)
}

// EndCursor notes that the server no longer has a statement's cursor, and reports whether it had one.
func (s *Session) EndCursor(statement *Statement) bool {
	if statement.CursorColumns() == nil {
		return false
	}
	statement.cursor.result.Closed = true
	s.cursors--
	return true
}

func (s *Session) endCursors() {
	for statement := range s.statements {
		s.EndCursor(statement)
	}
}

// Params returns an execution's parameters as the audit log keeps them.
func (s *Session) Params(execution proto.Execution) []audit.Param {
	params := make([]audit.Param, len(execution.Params))
	for i, value := range execution.Params {
		text := value.Text()
		if decoded := myclassify.Decode(text, s.lexing.Client); !value.IsBlob() && !strings.ContainsRune(decoded, utf8.RuneError) {
			text = decoded
		}
		if !utf8.ValidString(text) || strings.Contains(text, "\x00") {
			text = "0x" + hex.EncodeToString(value.Data)
		}
		params[i] = audit.Param{Text: text, Null: value.Null}
	}
	return params
}
