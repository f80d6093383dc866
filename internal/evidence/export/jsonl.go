package export

import (
	"strconv"

	"github.com/selectgate/selectgate/internal/evidence"
	"github.com/selectgate/selectgate/internal/evidence/logfile"
)

// AppendCall appends a call as a line of JSON. Every field but sql_base64 is always present.
func AppendCall(dst []byte, call *evidence.Call) []byte {
	dst = append(logfile.AppendTime(append(dst, `{"time":"`...), call.Time), '"')
	dst = appendField(dst, "call", call.Call)
	dst = appendActor(dst, &call.Actor)
	dst = appendField(dst, "sql", call.SQL)
	dst = logfile.AppendSQLBase64(dst, call.SQL)
	dst = appendParams(logfile.AppendKey(dst, "params"), call.Params)
	dst = appendField(dst, "fingerprint", call.Fingerprint)
	dst = logfile.AppendStrings(logfile.AppendKey(dst, "tables"), call.Tables)
	dst = appendReach(dst, call)
	dst = appendField(dst, "policy", call.Policy)
	dst = appendField(dst, "verdict", call.Verdict)
	dst = appendField(dst, "rule", call.Rule)
	dst = appendField(dst, "outcome", call.Outcome)
	dst = appendField(dst, "error", call.Error)
	dst = logfile.AppendNumber(dst, "rows", call.Rows)
	dst = logfile.AppendNumber(dst, "bytes", call.Bytes)
	dst = appendMillis(logfile.AppendKey(dst, "duration_ms"), call.Duration)
	dst = appendField(dst, "kind", kindOf(call))
	dst = appendField(dst, "redacted", call.Redacted)
	dst = logfile.AppendNumber(dst, "omitted", call.Omitted)
	dst = strconv.AppendBool(logfile.AppendKey(dst, "probe"), call.Probe)
	return append(logfile.AppendNumber(dst, "record", call.Seq), '}', '\n')
}

// AppendEvent appends an event as a line of JSON.
func AppendEvent(dst []byte, event *evidence.Event) []byte {
	dst = append(logfile.AppendTime(append(dst, `{"time":"`...), event.Time), '"')
	dst = appendField(dst, "type", event.Type)
	dst = appendActor(dst, &event.Actor)
	dst = appendField(dst, "operator", event.Operator)
	dst = appendField(dst, "policy", event.Policy)
	dst = appendField(dst, "error", event.Error)
	dst = logfile.AppendObject(logfile.AppendKey(dst, "details"), event.Details)
	dst = strconv.AppendBool(logfile.AppendKey(dst, "probe"), event.Probe)
	return append(logfile.AppendNumber(dst, "record", event.Seq), '}', '\n')
}

// appendReach appends what a call reads besides the tables that it names, and its named query.
func appendReach(dst []byte, call *evidence.Call) []byte {
	dst = logfile.AppendStrings(logfile.AppendKey(dst, "columns"), call.Columns)
	dst = logfile.AppendStrings(logfile.AppendKey(dst, "masked"), call.Masked)
	dst = logfile.AppendStrings(logfile.AppendKey(dst, "filtered"), call.Filtered)
	dst = logfile.AppendStrings(logfile.AppendKey(dst, "behind"), call.Behind)
	return appendField(dst, "query", call.Query)
}

func appendActor(dst []byte, actor *logfile.Actor) []byte {
	dst = appendField(dst, "session", actor.Session)
	dst = appendField(dst, "agent", actor.Agent)
	dst = appendField(dst, "principal", actor.Principal)
	dst = appendField(dst, "client", actor.Client)
	dst = appendField(dst, "application", actor.Application)
	dst = appendField(dst, "database", actor.Database)
	return appendField(dst, "dialect", actor.Dialect)
}

func appendField(dst []byte, key, text string) []byte {
	return logfile.AppendString(logfile.AppendKey(dst, key), text)
}
