package gate

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/selectgate/selectgate/audit"
	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/gate/budget"
	"github.com/selectgate/selectgate/internal/gate/login"
)

// The JSON names in this file are those of `status --json` and `sessions --json`.

// Status is the gateway at one moment.
type Status struct {
	// Policy is the hash of the configuration in force.
	Policy string `json:"policy"`
	// Listen holds the address of each protocol that is served.
	Listen map[classify.Dialect]string `json:"listen"`
	// Halted is set if the whole gateway is.
	Halted bool   `json:"halted"`
	Halts  []Halt `json:"halts"`
	// Problems says what cannot be written to disk, or shared with the fleet.
	Problems []string      `json:"problems"`
	Agents   []AgentStatus `json:"agents"`
	// Databases are as this gateway finds them.
	Databases []DatabaseStatus `json:"databases"`
	// Gateways lists a fleet's members, this one first.
	Gateways []GatewayStatus `json:"gateways,omitempty"`
}

// AgentStatus is one agent's use against its budgets.
type AgentStatus struct {
	Name string `json:"name"`
	// State is "revoked", "halted", "blocked" (see Gate.Block), "paused", "limited" (a rate or a budget is spent) or "active".
	State string `json:"state"`
	// Refusal is what a blocked, paused or limited agent is being told.
	Refusal string       `json:"refusal,omitempty"`
	Usage   budget.Usage `json:"usage"`
}

// Status reports on the gateway and on each agent.
func (g *Gate) Status() Status {
	cfg := g.Config()
	status := Status{Policy: cfg.Hash, Halted: g.halts.has(everyAgent), Halts: g.halts.list(), Problems: []string{}, Agents: []AgentStatus{}}
	status.Listen, status.Databases = g.Addresses(), g.databaseStatus(cfg.Databases)
	if err := g.audit.Err(); err != nil {
		status.Problems = append(status.Problems, "every call is refused, as the audit log cannot be written: "+err.Error())
	}
	if err := g.ledger.Err(); err != nil {
		status.Problems = append(status.Problems, "a restart would forget recent spending: "+err.Error())
	}
	status.Problems = append(status.Problems, g.fleet.problems()...)
	for _, listed := range g.logins.List() {
		agent := cfg.Agents[listed.Name]
		if agent == nil { // a reload is adding it at this moment
			continue
		}
		account := g.ledger.Account(listed.Name, agent.Limits)
		line := AgentStatus{Name: listed.Name, State: "active", Usage: account.Usage()}
		switch stopped, refusal := g.halts.refusal(listed.Name), cmp.Or(account.Check(), account.CheckLog(shortCallBytes)); {
		case listed.Revoked:
			line.State = "revoked"
		case stopped != nil && stopped == g.halts.block(listed.Name):
			line.State, line.Refusal = "blocked", stopped.Reason
		case stopped != nil:
			line.State = "halted"
		case refusal != nil && line.Usage.PausedMS > 0:
			line.State, line.Refusal = "paused", refusal.Reason
		case refusal != nil:
			line.State, line.Refusal = "limited", refusal.Reason
		}
		status.Agents = append(status.Agents, line)
	}
	return status
}

// Addresses returns where each protocol is served. A stopped gateway has none.
func (g *Gate) Addresses() map[classify.Dialect]string {
	g.mu.Lock()
	defer g.mu.Unlock()
	return maps.Clone(g.addresses)
}

// Logins returns the agents with their tokens.
func (g *Gate) Logins() []login.Agent { return g.logins.List() }

// SessionStatus is one open session.
type SessionStatus struct {
	Session       string    `json:"session"`
	Agent         string    `json:"agent"`
	User          string    `json:"user"`
	Principal     string    `json:"principal"`
	Client        string    `json:"client"`
	Application   string    `json:"application"`
	Database      string    `json:"database"`
	Dialect       string    `json:"dialect"`
	Since         time.Time `json:"since"`
	Calls         int64     `json:"calls"`
	InTransaction bool      `json:"in_transaction"`
	// Link is the server's id for the link that the session holds: its process id or connection id.
	Link uint64 `json:"link,omitempty"`
	// Gateway names the member of a fleet that has the session.
	Gateway string `json:"gateway,omitempty"`
	// Running is nil between calls.
	Running *RunningCall `json:"running"`
}

// A RunningCall is a call that has not ended. It may still be waiting for its turn.
type RunningCall struct {
	Call string `json:"call"`
	// SQL is the start of the text. The audit log has all of it.
	SQL        string `json:"sql"`
	DurationMS int64  `json:"duration_ms"`
}

const maxShownSQL = 4096

// Sessions returns the open sessions, oldest first.
func (g *Gate) Sessions() []SessionStatus {
	sessions := []SessionStatus{}
	for _, s := range g.allSessions() {
		sessions = append(sessions, g.describe(s))
	}
	slices.SortFunc(sessions, func(a, b SessionStatus) int { return cmp.Compare(a.Session, b.Session) })
	return sessions
}

func (g *Gate) describe(s *Session) SessionStatus {
	actor := g.actorOf(s)
	s.mu.Lock()
	defer s.mu.Unlock()
	status := SessionStatus{
		Session: actor.Session, Agent: actor.Agent, User: s.login.User, Principal: actor.Principal, Client: actor.Client,
		Application: actor.Application, Database: actor.Database, Dialect: actor.Dialect,
		Since: s.began.UTC(), Calls: s.calls, InTransaction: !s.releaseAt.IsZero(), Link: s.connection.LinkID(),
	}
	if g.fleet != nil {
		status.Gateway = g.fleet.store.Self().String()
	}
	if running := s.running; running != nil {
		status.Running = &RunningCall{Call: running.call, SQL: clip(running.sql, maxShownSQL), DurationMS: time.Since(running.since).Milliseconds()}
	}
	return status
}

// actorOf is Session.caller for those who do not hold the session's connection.
func (g *Gate) actorOf(s *Session) audit.Actor {
	actor := s.actor
	if agent := g.Config().Agents[actor.Agent]; agent != nil {
		actor.Principal = agent.Principal
	}
	actor.Principal = cmp.Or(s.login.Principal, actor.Principal)
	return actor
}
