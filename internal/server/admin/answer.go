package admin

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/selectgate/selectgate/audit"
	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/config"
	"github.com/selectgate/selectgate/internal/config/dsn"
	"github.com/selectgate/selectgate/internal/gate"
	"github.com/selectgate/selectgate/internal/gate/budget"
	"github.com/selectgate/selectgate/internal/gate/login"
	"github.com/selectgate/selectgate/internal/operator/policy"
)

// An Answer is the gateway's reply. Beside each field are the actions that fill it.
type Answer struct {
	// Error is turned into an error by Send.
	Error string `json:"error,omitempty"`
	// BadConfig makes that error a ConfigError.
	BadConfig bool `json:"bad_config,omitempty"`
	// Stopped is set if the gateway is not running, and the command did the work itself.
	Stopped bool `json:"-"`
	// Warnings are what the operator should hear of, although the command has worked.
	Warnings []string `json:"warnings,omitempty"`

	Effect   gate.Effect                 `json:"effect"`   // Halt, Resume, Kill, Revoke
	Halts    []gate.Halt                 `json:"halts"`    // Halt, Resume: those now in force
	Policy   string                      `json:"policy"`   // Reload
	Listen   map[classify.Dialect]string `json:"listen"`   // Reload
	Status   gate.Status                 `json:"status"`   // Status
	Sessions []gate.SessionStatus        `json:"sessions"` // Sessions
	Unheard  string                      `json:"unheard"`  // Sessions: which gateways of a fleet are missing
	Agents   []login.Agent               `json:"agents"`   // Agents
	Login    Login                       `json:"login"`    // Issue
	Usage    budget.Usage                `json:"usage"`    // EndProbe

	Explanation *policy.Explanation `json:"explanation,omitempty"` // Check
}

// A ConfigError is the failure of a reload that is the fault of the configuration.
type ConfigError struct{ Err error }

func (e ConfigError) Error() string { return e.Err.Error() }

func (e ConfigError) Unwrap() error { return e.Err }

// A Login is a new password, which is shown once. The JSON names are those of `agent token --json`.
type Login struct {
	User      string       `json:"user"`
	Password  string       `json:"password"`
	Agent     string       `json:"agent"`
	Principal string       `json:"principal"`
	Expires   time.Time    `json:"expires,omitzero"`
	Set       login.Values `json:"set,omitempty"`
	login.Narrowing
	// DSN is that of the agent's first database, and DSNs has one for each, by name.
	DSN  string            `json:"dsn"`
	DSNs map[string]string `json:"dsns"`
}

// newLogin takes the addresses that the gateway has, if it is running: with port 0 the file does not tell.
func newLogin(cfg *config.Config, listening map[classify.Dialect]string, agent *config.Agent, user, password string) Login {
	l := Login{User: user, Password: password, Agent: agent.Name, Principal: agent.Principal, DSNs: map[string]string{}}
	for _, name := range agent.Databases {
		dialect := cfg.Databases[name].Dialect
		address := cfg.Listen.Address(dialect)
		if _, port, err := net.SplitHostPort(listening[dialect]); err == nil {
			host, _, _ := net.SplitHostPort(address) // which may be the name on a certificate, and so stays
			address = net.JoinHostPort(host, port)
		}
		l.DSNs[name] = dsn.ClientURL(dialect, address, user, password, name)
	}
	l.DSN = l.DSNs[agent.Databases[0]]
	return l
}

// perform carries out a request, on a running gateway or a stopped one.
func perform(g *gate.Gate, reload Reloader, operator string, request Request) (answer Answer, err error) {
	switch request.Action {
	case Status:
		answer.Status = g.FleetStatus()
	case Sessions:
		answer.Sessions, answer.Unheard = g.FleetSessions()
	case Agents:
		answer.Agents = g.Logins()
	case Kill:
		answer.Effect, err = g.Kill(operator, request.Name)
	case Halt:
		answer.Effect, err = g.Halt(operator, request.Name, request.Reason)
		answer.Halts = g.Halts()
	case Resume:
		answer.Effect, err = g.Resume(operator, request.Name, request.Reason)
		answer.Halts = g.Halts()
	case Revoke:
		answer.Effect, err = g.Revoke(operator, request.Name, request.Reason)
	case Issue, issueWithTerms:
		answer.Login, err = issue(g, operator, request)
	case EndProbe:
		answer.Usage = g.EndProbe(request.Name, request.Budget)
	case RotateKey:
		err = g.RotateKey(operator)
	case Reload:
		answer.Warnings, err = reload(operator)
		answer.Policy, answer.Listen = g.Config().Hash, g.Addresses()
	case Check:
		answer.Explanation, err = explain(g, request)
	case noteRemove:
		if g.Config().Agents[request.Name] != nil { // the file may be ahead of the gateway
			answer.Effect, err = g.Revoke(operator, request.Name, "removed from the configuration")
		}
		if err == nil {
			err = recordEvent(g, operator, request)
		}
	case noteAdd, record:
		err = recordEvent(g, operator, request)
	default:
		err = fmt.Errorf("the gateway does not know the command %q", request.Action)
	}
	return answer, err
}

func issue(g *gate.Gate, operator string, request Request) (Login, error) {
	cfg := g.Config()
	agent := cfg.Agents[request.Name]
	if agent == nil {
		return Login{}, fmt.Errorf("there is no agent %q; `selectgate agent list` shows them", request.Name)
	}
	grant := login.Grant{Agent: request.Name, Principal: request.Principal, TTL: request.TTL, Values: request.Values, Narrowing: request.Narrowing}
	if request.Probe {
		grant.Account, grant.Principal = gate.ProbeAccount(request.Name, request.Budget), gate.ProbePrincipal
	}
	token, password, err := g.Issue(operator, grant)
	if err != nil {
		return Login{}, err
	}
	return NewToken(cfg, g.Addresses(), token, password), nil
}

// NewToken returns what is shown of a token that has just been made for one of cfg's agents.
func NewToken(cfg *config.Config, listening map[classify.Dialect]string, token *login.Login, password string) Login {
	agent := *cfg.Agents[token.Agent]
	if open := token.Databases(&agent); len(open) > 0 { // it has none only if a reload came in between
		agent.Databases = open
	}
	issued := newLogin(cfg, listening, &agent, token.User, password)
	issued.Principal, issued.Expires = cmp.Or(token.Principal, issued.Principal), token.Expires.Truncate(time.Second)
	issued.Set, issued.Narrowing = token.Values, token.Narrowing
	return issued
}

// recordEvent records what a command has done by itself. It takes no other type of event, so that
// the log cannot be given a halt or a login that never happened.
func recordEvent(g *gate.Gate, operator string, request Request) error {
	event := request.Event
	switch {
	case event == nil:
		return errors.New("the request holds no event")
	case request.Action == noteAdd && event.Type == "agent_add", request.Action == noteRemove && event.Type == "agent_remove":
	case request.Action == record && (event.Type == "export" || event.Type == "scorecard" || event.Type == "policy_scan"):
	default:
		return fmt.Errorf("an event of type %q cannot be recorded from outside the gateway", event.Type)
	}
	return g.Record(operator, audit.Event{
		Type: event.Type, Actor: audit.Actor{Agent: event.Agent, Principal: event.Principal},
		Policy: event.Policy, Error: event.Error, Details: event.Details,
	})
}
