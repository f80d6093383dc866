package proto

import (
	"encoding/binary"
	"errors"
	"fmt"
	"strings"

	protocol "github.com/go-mysql-org/go-mysql/mysql"

	"github.com/selectgate/selectgate/classify"
)

// An Error is an ERR packet.
type Error struct {
	Code uint16
	// State has five characters.
	State   string
	Message string
}

func (e *Error) Error() string { return fmt.Sprintf("ERROR %d (%s): %s", e.Code, e.State, e.Message) }

// Errorf makes an Error with the SQLSTATE that the servers give to its code.
func Errorf(code uint16, format string, args ...any) *Error {
	state, known := protocol.MySQLState[code]
	if !known {
		state = protocol.DEFAULT_MYSQL_STATE
	}
	return &Error{Code: code, State: state, Message: fmt.Sprintf(format, args...)}
}

var ruleErrors = map[classify.Rule]Error{
	classify.RuleParse:     {Code: 1064, State: "42000"},
	classify.RuleWrite:     {Code: 1792, State: "25006"},
	classify.RuleStatement: {Code: 1227, State: "42000"},
	classify.RuleFunction:  {Code: 1227, State: "42000"},
	classify.RuleSetting:   {Code: 1227, State: "42000"},
	classify.RuleTable:     {Code: 1142, State: "42000"},
	classify.RuleColumn:    {Code: 1143, State: "42000"},
	classify.RuleArgument:  {Code: 1210, State: "HY000"},
	classify.RuleDatabase:  {Code: 1044, State: "42000"},
	classify.RuleSize:      {Code: 1104, State: "42000"},
	classify.RuleRows:      {Code: 1104, State: "42000"},
	classify.RuleBytes:     {Code: 1104, State: "42000"},
	classify.RuleCost:      {Code: 1104, State: "42000"},
	classify.RuleTimeout:   {Code: 3024, State: "HY000"},
	classify.RuleRate:      {Code: 1226, State: "42000"},
	classify.RuleBudget:    {Code: 1226, State: "42000"},
	classify.RuleHalted:    {Code: 1317, State: "70100"},
	classify.RuleAudit:     {Code: 1105, State: "HY000"},
	classify.RuleUpstream:  {Code: 1158, State: "HY000"}, // on its usual 08S01 drivers drop a connection that is still good
}

// maxMessage is what fits in the C client's buffer, which cuts off the rest.
const maxMessage = 511

// ErrorFor returns what a client is told of a call's error. What is neither a server's error nor a
// refusal is the client's own cancel.
func ErrorFor(err error) *Error {
	if failure, ok := errors.AsType[*Error](err); ok {
		return failure
	}
	refusal, ok := errors.AsType[*classify.Refusal](err)
	if !ok {
		return Errorf(protocol.ER_QUERY_INTERRUPTED, "Query execution was interrupted")
	}
	failure, known := ruleErrors[refusal.Rule]
	if !known {
		failure = ruleErrors[classify.RuleAudit]
	}
	fitted := *refusal // the reason gives way, so that the call's id survives
	if over := len(refusal.Error()) - maxMessage; over > 0 {
		fitted.Reason = strings.ToValidUTF8(fitted.Reason[:max(len(fitted.Reason)-over-3, 0)], "") + "..."
	}
	failure.Message = fitted.Error()
	return &failure
}

// Fail writes an ERR packet, which may also take the place of a row.
func (w *Writer) Fail(failure *Error) {
	packet := binary.LittleEndian.AppendUint16([]byte{protocol.ERR_HEADER}, failure.Code)
	state := failure.State
	if w.MariaDB && failure.Code == ruleErrors[classify.RuleTimeout].Code {
		// MariaDB's drivers know a timeout by this state. Connector/J reports HY000 as a connection's fault.
		state = "70100"
	}
	w.Packet(append(packet, "#"+state+failure.Message...))
}
