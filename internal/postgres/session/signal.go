package session

import (
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/postgres/proto"
)

// Signals reports whether a statement cancels or ends a session. The gate does that, and the answer is one row that says true.
func Signals(statement *classify.Statement) bool {
	return statement.Kind == classify.KillQuery || statement.Kind == classify.KillConnection
}

// Target returns the id of the session that a step which Signals is about, or zero for what is no id.
func (s *Step) Target() uint64 {
	id, _ := strconv.ParseUint(strings.TrimSpace(s.Judged.Name), 10, 32)
	return id
}

// Signalled returns the answer to such a step.
func (s *Step) Signalled() [2]proto.Reply {
	return [...]proto.Reply{proto.True(s.portal.binary), proto.Complete("SELECT 1")}
}

// columnsOf describes the result of a statement that is not forwarded.
func columnsOf(statement *classify.Statement, binary bool) proto.Reply {
	if Signals(statement) {
		return proto.BooleanColumn(statement.Tag, binary)
	}
	return proto.NoData
}

// typeTarget gives the parameter of a statement that Signals its type, unless the client has.
func typeTarget(step *Step) {
	if Signals(&step.Judged) && step.Judged.Params > 0 && step.paramType(0) == 0 {
		step.statement.Types = []uint32{pgtype.Int4OID}
	}
}
