// Package admin carries an operator's commands to the gateway, over a Unix socket in the state folder.
//
// Only the gateway's own user and root are served. The kernel says who is calling, and that is the
// operator in the audit log: a request cannot name another. Each connection carries one JSON request
// and one JSON answer. What can be done to a stopped gateway goes through the same code, run by the
// command itself while it holds the state folder's lock.
package admin

import (
	"time"

	"github.com/selectgate/selectgate/audit"
	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/gate/login"
)

const (
	socketName      = "admin.sock"
	protocolVersion = 1
)

// An Action is what a Request asks for.
type Action string

// The actions. Beside each are the fields of Request that it reads.
const (
	Status   Action = "status"
	Sessions Action = "sessions"
	Kill     Action = "kill"   // Name: a session
	Halt     Action = "halt"   // Name: an agent, or empty for all; Reason
	Resume   Action = "resume" // Name: an agent, or empty; Reason
	Check    Action = "check"  // Name: an agent; SQL, Database, Dialect, Values
	Reload   Action = "reload"
	Agents   Action = "agents"
	Issue    Action = "token"        // Name: an agent; TTL, Principal, Values, Narrowing, Probe, Budget
	EndProbe Action = "probe_end"    // Name: an agent; Budget
	Revoke   Action = "agent_revoke" // Name: an agent, or a token's user; Reason

	RotateKey Action = "key_rotate"

	// issueWithTerms is what Send makes of an Issue with Values or a Narrowing. A gateway that knows
	// neither refuses it, where it would ignore the fields and make a plain token.
	issueWithTerms Action = "token_with_terms"

	noteRemove Action = "agent_remove" // Name: an agent; Event
	noteAdd    Action = "agent_add"    // Name: an agent; Event.Details
	record     Action = "record"       // Event
)

// A Request is one command.
type Request struct {
	Version   int           `json:"version"` // filled in by Send
	Action    Action        `json:"action"`
	Name      string        `json:"name,omitempty"`
	Reason    string        `json:"reason,omitempty"`
	Principal string        `json:"principal,omitempty"`
	TTL       time.Duration `json:"ttl_ns,omitempty"`
	Values    login.Values  `json:"values,omitempty"`
	login.Narrowing
	// SQL need not be UTF-8.
	SQL      []byte           `json:"sql,omitempty"`
	Database string           `json:"database,omitempty"`
	Dialect  classify.Dialect `json:"dialect,omitempty"`
	// Config, if set, is the file that the gateway must have been started with.
	Config string `json:"config,omitempty"`
	// Probe asks for a token that draws on a budget of its own, for checking a live deployment.
	Probe bool `json:"probe,omitempty"`
	// Budget names that budget. Probe tokens of one agent share it if they give the same name.
	Budget string       `json:"budget,omitempty"`
	Event  *audit.Event `json:"event,omitempty"`
}
