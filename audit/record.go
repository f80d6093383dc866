package audit

import "time"

// An Actor says who made a call or a login.
type Actor struct {
	Session     string
	Agent       string
	Principal   string
	Client      string // the client's address
	Application string
	Database    string // its key in the configuration
	Dialect     string
	// Probe marks a login that the operator made to test the gateway. No client can choose it.
	Probe bool
}

// A Param is the value of one parameter, as readable text.
type Param struct {
	Text string // need not be UTF-8
	Null bool
}

// An Intent is the first record of a call, and the only one of a call that is refused.
type Intent struct {
	Call string
	Actor
	// Prepare marks a statement that is sent to be prepared and not executed.
	Prepare bool
	// SQL is the client's text, exactly; it need not be UTF-8.
	SQL string
	// Keep, if not zero, cuts a refused call's SQL to so many bytes and drops its Params, once secrets
	// have been looked for in all of them.
	Keep int
	// Omitted counts the bytes of the client's message that are not stored.
	Omitted     int64
	Params      []Param
	Fingerprint string
	Tables      []string
	// Columns are those that the call reads, as schema.table.column, and Masked those of them under a mask.
	Columns, Masked []string
	// Filtered are the tables under a row filter, and Behind those that are reached through views.
	Filtered, Behind []string
	Query            string // the named query that it calls
	Policy           string // the hash of the configuration in force
	// Rule is empty if the call is allowed.
	Rule  string
	Error string
}

// A Result says how a call ended.
type Result string

// The results. Unknown is never written: an export gives it to a call that has no outcome.
const (
	OK        Result = "ok"
	Refused   Result = "refused"
	Failed    Result = "error"
	TimedOut  Result = "timeout"
	Cancelled Result = "cancelled"
	Overflow  Result = "overflow"
	Truncated Result = "truncated"
	Unknown   Result = "unknown"
)

// An Outcome is the second record of an allowed call.
type Outcome struct {
	Result Result
	Rule   string // set if the gateway ended the call
	Error  string
	// MayHoldRows says that Error is the database's own, and has what may be data from a row removed from it.
	MayHoldRows bool
	Rows        int64
	Bytes       int64
	Duration    time.Duration
}

// An Event is anything in the log that is not a call.
type Event struct {
	// Type is "start", "stop", "login", "login_failed", "logout", "counts", or an operator's action
	// such as "halt", "resume", "kill", "reload", "agent_add", "agent_revoke", "token" or "export".
	Type string
	Actor
	// Operator is the operating-system user who asked for the action.
	Operator string
	Policy   string
	Error    string
	Details  map[string]string
}
