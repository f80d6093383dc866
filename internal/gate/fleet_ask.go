package gate

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/selectgate/selectgate/audit"
	"github.com/selectgate/selectgate/internal/gate/fleet"
)

// What one gateway can ask of the others. Beside each are the fields of question that it reads.
const (
	askLearn     = "learn" // merge now, and count the sessions of Everyone, or of the agent or token Name
	askStatus    = "status"
	askSessions  = "sessions"
	askKill      = "kill"       // Name: a session
	askCancel    = "cancel"     // Key
	askKillQuery = "kill_query" // Name, User and Dialect: the asking session's; ID; Age
	askKillPeer  = "kill_peer"  // the same
)

type question struct {
	Kind     string  `json:"kind"`
	Name     string  `json:"name,omitempty"`
	Everyone bool    `json:"everyone,omitempty"`
	Database string  `json:"database,omitempty"`
	User     string  `json:"user,omitempty"`
	Dialect  string  `json:"dialect,omitempty"`
	ID       uint64  `json:"id,omitempty"`
	Key      [8]byte `json:"key,omitzero"`
	// Age is how long ago the client asked. It is no time of day, as gateways' clocks differ.
	Age time.Duration `json:"age_ns,omitempty"`
}

type reply struct {
	Error    string          `json:"error,omitempty"`
	Found    bool            `json:"found,omitempty"`
	Effect   Effect          `json:"effect,omitzero"`
	Actor    audit.Actor     `json:"actor,omitzero"`
	Status   Status          `json:"status,omitzero"`
	Sessions []SessionStatus `json:"sessions,omitempty"`
}

func (m *membership) answer(q question) (r reply) {
	g := m.gate
	var err error
	switch q.Kind {
	case askLearn:
		r.Effect = g.count(func(s *Session) bool { return q.Everyone || s.actor.Agent == q.Name || s.login.User == q.Name })
		err = m.merge()
	case askStatus:
		err = g.ledger.Share(true) // so that the asker finds the latest spending in the store
		r.Status = g.Status()
	case askSessions:
		r.Sessions = g.Sessions()
	case askKill:
		r = g.killHere(q.Name)
	case askCancel:
		if cancel := g.cancelByKey.Load(); cancel != nil {
			r.Found = (*cancel)(q.Key)
		}
	case askKillQuery, askKillPeer:
		r.Found = g.signalHere(q)
	default:
		err = fmt.Errorf("it does not know the request %q", q.Kind)
	}
	if err != nil {
		r.Error = err.Error()
	}
	return r
}

// ask returns the other gateways' replies, and says in words which are lacking, if any are. A single
// gateway has no others.
func (m *membership) ask(q question) (replies []fleet.Answer[reply], unheard string) {
	if m == nil {
		return nil, ""
	}
	answers, silent, err := fleet.Ask[question, reply](m.store, q)
	if err != nil {
		return nil, err.Error()
	}
	var lacking []string
	for _, member := range silent {
		lacking = append(lacking, fmt.Sprintf("gateway %s did not answer", member))
	}
	for _, answer := range answers {
		if answer.Body.Error != "" {
			lacking = append(lacking, fmt.Sprintf("gateway %s failed: %s", answer.From, answer.Body.Error))
		} else {
			replies = append(replies, answer)
		}
	}
	return replies, strings.Join(lacking, "; ")
}

// find returns the reply of the gateway that had what q names.
func (m *membership) find(q question) (found reply, unheard string) {
	replies, unheard := m.ask(q)
	for _, r := range replies {
		if r.Body.Found {
			return r.Body, ""
		}
	}
	return reply{}, unheard
}

// ServeCancels gives the gate the PostgreSQL front's way to cancel by key, for requests that reach
// another gateway. It reports whether a session had the key.
func (g *Gate) ServeCancels(cancel func(key [8]byte) bool) { g.cancelByKey.Store(&cancel) }

// CancelElsewhere passes a cancel request to the other gateways, and waits until they have acted on it.
// As on a server, its sender is told nothing either way.
func (g *Gate) CancelElsewhere(key [8]byte) { g.fleet.ask(question{Kind: askCancel, Key: key}) }

// A GatewayStatus is one running member of a fleet.
type GatewayStatus struct {
	Name   string `json:"name"`
	Policy string `json:"policy"`
}

// FleetStatus is Status with the connections, calls and problems of the whole fleet, if there is one.
func (g *Gate) FleetStatus() Status {
	if g.fleet == nil {
		return g.Status()
	}
	replies, unheard := g.fleet.ask(question{Kind: askStatus})
	if err := g.ledger.Share(true); err != nil {
		unheard = err.Error()
	}
	status := g.Status()
	status.Gateways = []GatewayStatus{{g.fleet.store.Self().String(), status.Policy}}
	if unheard != "" {
		status.Problems = append(status.Problems, "this is not the whole fleet: "+unheard)
	}
	for _, r := range replies {
		other := r.Body.Status
		status.Gateways = append(status.Gateways, GatewayStatus{r.From.String(), other.Policy})
		if other.Policy != status.Policy {
			other.Problems = append(other.Problems, "its policy differs from this gateway's; give all the same configuration, and reload")
		}
		for _, problem := range other.Problems {
			status.Problems = append(status.Problems, fmt.Sprintf("gateway %s: %s", r.From, problem))
		}
		for _, agent := range other.Agents {
			if i := slices.IndexFunc(status.Agents, func(a AgentStatus) bool { return a.Name == agent.Name }); i >= 0 {
				sum := &status.Agents[i].Usage
				sum.Connections.Used += agent.Usage.Connections.Used
				sum.Running.Used += agent.Usage.Running.Used
				sum.Waiting += agent.Usage.Waiting
			}
		}
	}
	slices.SortFunc(status.Gateways[1:], func(a, b GatewayStatus) int { return cmp.Compare(a.Name, b.Name) })
	return status
}

func (m *membership) problems() []string {
	if m == nil {
		return nil
	}
	switch failure := m.failure.Load(); {
	case failure == nil && m.store.InStep():
		return nil
	case failure == nil:
		return []string{"every call is refused, as the fleet's store is too slow"}
	case m.store.InStep():
		return []string{fmt.Sprintf("every call will be refused within %v: %v", fleet.Grace, *failure)}
	default:
		return []string{fmt.Sprintf("every call is refused: %v", *failure)}
	}
}

// FleetSessions is Sessions for the whole fleet, if there is one. unheard says whose are missing.
func (g *Gate) FleetSessions() (sessions []SessionStatus, unheard string) {
	replies, unheard := g.fleet.ask(question{Kind: askSessions})
	sessions = g.Sessions()
	for _, r := range replies {
		sessions = append(sessions, r.Body.Sessions...)
	}
	slices.SortFunc(sessions, func(a, b SessionStatus) int { return cmp.Compare(a.Session, b.Session) })
	return sessions, unheard
}
