package session

import (
	"strings"

	"github.com/selectgate/selectgate/internal/mysql/proto"
)

// A Question is a statement of the gateway's own, with what to make of its answer. Only this package
// makes one, and none holds a client's SQL.
type Question struct {
	sql string
	// read is nil if the answer does not matter, whatever it is.
	read func(*proto.Table, error) error
}

// ping is the question that resets ROW_COUNT() and leaves the conditions, which no statement does on MySQL.
var ping Question

// SQL returns the statement to send, or "" for a COM_PING.
func (q Question) SQL() string { return q.sql }

// Answer takes the server's rows, or its refusal. After an error the server's state is in doubt.
func (q Question) Answer(table *proto.Table, refusal error) error {
	if q.read == nil {
		return nil
	}
	return q.read(table, refusal)
}

// selectRow asks for the values of some expressions.
func selectRow(expressions []string, read func([]proto.Column, []proto.Value) error) Question {
	// The LIMIT overrides the client's sql_select_limit.
	return Question{"SELECT " + strings.Join(expressions, ", ") + " LIMIT 1", func(table *proto.Table, refusal error) error {
		switch {
		case refusal != nil:
			return refusal
		case len(table.Rows) != 1 || len(table.Rows[0]) != len(expressions):
			return proto.ErrMalformed
		}
		return read(table.Columns, table.Rows[0])
	}}
}

// selectBytes is selectRow for values that no character set is to touch.
func selectBytes(expressions []string, read func([]proto.Value) error) Question {
	cast := make([]string, len(expressions))
	for i, expression := range expressions {
		cast[i] = asBytes(expression)
	}
	return selectRow(cast, func(_ []proto.Column, values []proto.Value) error { return read(values) })
}

func asBytes(expression string) string { return "CAST(" + expression + " AS BINARY)" }
