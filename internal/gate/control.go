package gate

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/selectgate/selectgate/audit"
	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/config"
	"github.com/selectgate/selectgate/internal/gate/login"
)

// The operator's actions follow one rule. Those that take access away (halt, kill, revoke) act
// first and are saved and recorded afterwards, so that a full disk cannot stand in their way. Those
// that give access (resume, token) do nothing unless they are recorded. The same goes for a fleet's
// store: the first kind take effect here without it, and the second do not.

// Stopped returns the controls of a gateway that is not running: Halt, Resume, Halts, Revoke, Issue
// and Record work on its state folder. The caller holds the folder's lock, and does not call Close.
// auditLog is nil if the log cannot be opened. If cfg has nothing but a StateDir, only the halts can
// be changed, and any agent's name is taken on trust.
func Stopped(cfg *config.Config, auditLog *audit.Log) (*Gate, error) {
	g := &Gate{audit: auditLog, log: zap.NewNop()}
	g.inForce.Store(&loadedConfig{Config: cfg})
	err := g.reportLost(cfg.Hash, cfg.StateDir)
	if err != nil { // which must not stand in the way of a halt
		g.lost = append(g.lost, err.Error())
	}
	if g.halts, err = openHalts(cfg.StateDir); err != nil || cfg.Agents == nil {
		return g, err
	}
	if g.logins, err = login.Open(cfg.StateDir); err != nil {
		return nil, err
	}
	return g, g.logins.Configure(cfg.Agents)
}

// An Effect is what came of an action that has taken effect.
type Effect struct {
	// Sessions counts the open sessions that it touched, and Running those of them that were in a call.
	Sessions int `json:"sessions"`
	Running  int `json:"running"`
	// NotSaved says why the action would not outlast a restart, and NotRecorded why it is not in the log.
	NotSaved    string `json:"not_saved,omitempty"`
	NotRecorded string `json:"not_recorded,omitempty"`
	// NotShared says why it may not be in force on every gateway of a fleet.
	NotShared string `json:"not_shared,omitempty"`
}

// Record writes an operator's action to the log.
func (g *Gate) Record(operator string, event audit.Event) error {
	if g.audit == nil {
		return errors.New("the audit log cannot be opened")
	}
	event.Operator, event.Policy = operator, cmp.Or(event.Policy, g.Config().Hash)
	err := g.audit.Event(event)
	g.log.Info("operator's action", zap.String("action", event.Type), zap.String("agent", event.Agent),
		zap.String("operator", operator), zap.NamedError("not_recorded", err))
	return err
}

// Halt stops an agent, or every agent if the name is empty: running calls are cancelled on the
// server, and new calls and logins are refused.
func (g *Gate) Halt(operator, agent, reason string) (Effect, error) {
	// A misspelt name must not pass for a halt.
	if agents := g.Config().Agents; agent != everyAgent && agents != nil && agents[agent] == nil {
		return Effect{}, fmt.Errorf("there is no agent %q, so nothing was halted; `selectgate agent list` shows them", agent)
	}
	effect := g.count(func(s *Session) bool { return agent == everyAgent || s.actor.Agent == agent })
	halt := Halt{Agent: agent, Operator: operator, Reason: clip(reason, maxErrorBytes), Since: time.Now().UTC()}
	g.halts.change(func(halts map[string]Halt) { halts[agent] = halt })
	g.patrol()
	effect = g.spread(effect, g.postHalt(halt), question{Name: agent, Everyone: agent == everyAgent})
	effect.NotSaved = patiently(g.halts.save)
	return g.recordAfter(effect, operator, audit.Event{Type: "halt", Actor: audit.Actor{Agent: agent}, Details: details("reason", reason)}), nil
}

// Resume lifts the halt that Halt made with the same name, and no other.
func (g *Gate) Resume(operator, agent, reason string) (Effect, error) {
	if err := g.consult(); err != nil {
		return Effect{}, fmt.Errorf("nothing was resumed: %w", err)
	}
	if !g.halts.has(agent) {
		switch halts, agents := g.halts.list(), g.Config().Agents; {
		case agent != everyAgent && agents != nil && agents[agent] == nil:
			return Effect{}, fmt.Errorf("there is no agent %q; `selectgate agent list` shows them", agent)
		case g.halts.has(everyAgent):
			return Effect{}, errors.New("the whole gateway is halted, and `selectgate resume` without --agent lifts that")
		case agent == everyAgent && len(halts) > 0:
			return Effect{}, fmt.Errorf("only single agents are halted, and each is resumed by name, as in `selectgate resume --agent %s`", halts[0].Agent)
		}
	}
	if err := g.Record(operator, audit.Event{Type: "resume", Actor: audit.Actor{Agent: agent}, Details: details("reason", reason)}); err != nil {
		return Effect{}, fmt.Errorf("nothing was resumed, as it cannot be recorded: %w", err)
	}
	if g.fleet == nil {
		g.halts.change(func(halts map[string]Halt) { delete(halts, agent) })
	} else if err := g.fleet.lift(agent); err != nil {
		return Effect{}, fmt.Errorf("the halt may still be in force; look at `selectgate status`: %w", err)
	}
	effect := g.spread(Effect{}, nil, question{})
	effect.NotSaved = patiently(func() error { return errors.Join(g.fleet.save(), g.halts.save()) })
	return effect, nil
}

// Halts returns the halts in force, that of the whole gateway first.
func (g *Gate) Halts() []Halt { return g.halts.list() }

var errKilled = classify.Refuse(classify.RuleHalted, "an operator has ended this session")

// Kill ends one session, and cancels what it is running.
func (g *Gate) Kill(operator, session string) (Effect, error) {
	killed, unheard := g.killHere(session), ""
	if !killed.Found {
		killed, unheard = g.fleet.find(question{Kind: askKill, Name: session})
	}
	switch {
	case unheard != "":
		return Effect{}, fmt.Errorf("session %q was not found, but %s", session, unheard)
	case !killed.Found:
		return Effect{}, fmt.Errorf("there is no open session %q; `selectgate sessions` shows them", session)
	}
	return g.recordAfter(killed.Effect, operator, audit.Event{Type: "kill", Actor: killed.Actor}), nil
}

func (g *Gate) killHere(session string) reply {
	g.mu.Lock()
	target := g.sessions[strings.ToUpper(session)] // a ULID reads the same in either case
	g.mu.Unlock()
	if target == nil {
		return reply{}
	}
	effect := g.count(func(s *Session) bool { return s == target })
	target.end(errKilled)
	return reply{Found: true, Effect: effect, Actor: g.actorOf(target)}
}

// Revoke ends a token, given its user name, or an agent's password and all its tokens, and with
// them their sessions.
func (g *Gate) Revoke(operator, user, reason string) (Effect, error) {
	return g.revoke(operator, "", user, reason)
}

// revoke and issue take the address of the client, if an issuer is asking.
func (g *Gate) revoke(operator, client, user, reason string) (Effect, error) {
	effect := g.count(func(s *Session) bool { return s.login.User == user || s.actor.Agent == user })
	revoked, err := g.logins.Revoke(user)
	if revoked == nil {
		return Effect{}, err
	}
	if err != nil {
		effect.NotSaved = err.Error()
	}
	g.patrol()
	effect = g.spread(effect, g.consult(), question{Name: user})
	return g.recordAfter(effect, operator, audit.Event{
		Type: "agent_revoke", Actor: audit.Actor{Agent: revoked.Agent, Principal: revoked.Principal, Client: client},
		Details: details("user", user, "reason", reason),
	}), nil
}

// Issue makes a token, and returns it with its password.
func (g *Gate) Issue(operator string, grant login.Grant) (*login.Login, string, error) {
	return g.issue(operator, "", grant)
}

func (g *Gate) issue(operator, client string, grant login.Grant) (*login.Login, string, error) {
	if err := g.consult(); err != nil {
		return nil, "", fmt.Errorf("no token was made: %w", err)
	}
	token, password, err := g.logins.Issue(grant)
	if err != nil {
		return nil, "", err
	}
	facts := details("user", token.User, "expires", token.Expires.Format(time.RFC3339), "account", grant.Account, "issuer", grant.Issuer)
	for key, list := range map[string][]string{"queries": token.Queries, "tables": token.Tables} {
		if list != nil {
			facts[key] = strings.Join(list, ", ")
		}
	}
	if agent := g.Config().Agents[token.Agent]; agent != nil && token.Confines(agent.Policy) {
		facts["narrowed"] = "true"
	}
	for key, value := range token.Values {
		facts["set."+key] = value
	}
	err = g.Record(operator, audit.Event{Type: "token", Actor: audit.Actor{Agent: token.Agent, Principal: token.Principal, Client: client}, Details: facts})
	if err != nil {
		_, _ = g.logins.Revoke(token.User) // tidiness only: nobody has seen its password
		return nil, "", fmt.Errorf("no token was made, as it cannot be recorded: %w", err)
	}
	// So that it works everywhere at once. A gateway that misses this learns of it at a later beat.
	g.spread(Effect{}, g.consult(), question{})
	return token, password, nil
}

// Upkeep forgets expired tokens, and saves what could not be saved before.
func (g *Gate) Upkeep() error {
	g.ledger.ForgetTokens(func(user string) bool { return g.logins.Token(user) == nil })
	return errors.Join(g.fleet.save(), g.halts.save(), g.logins.Sweep())
}

func (g *Gate) count(match func(*Session) bool) (effect Effect) {
	for _, s := range g.allSessions() {
		if match(s) {
			effect.Sessions++
			if g.describe(s).Running != nil {
				effect.Running++
			}
		}
	}
	return effect
}

func (g *Gate) recordAfter(effect Effect, operator string, event audit.Event) Effect {
	event.Error = effect.NotSaved
	if effect.NotShared != "" {
		maps.Copy(event.Details, details("not_shared", effect.NotShared))
	}
	effect.NotRecorded = patiently(func() error { return g.Record(operator, event) })
	return effect
}

// diskPatience is how long an operator is kept waiting for a disk that hangs.
const diskPatience = 10 * time.Second

// patiently returns why write has failed or not finished, or "". A write that is slow goes on.
func patiently(write func() error) string {
	done := make(chan error, 1)
	go func() { done <- write() }()
	select {
	case err := <-done:
		if err != nil {
			return err.Error()
		}
		return ""
	case <-time.After(diskPatience):
		return fmt.Sprintf("the disk has not answered in %v", diskPatience)
	}
}

// details makes an event's details from pairs of key and value, leaving out empty values.
func details(pairs ...string) map[string]string {
	kept := map[string]string{}
	for i := 0; i+1 < len(pairs); i += 2 {
		if pairs[i+1] != "" {
			kept[pairs[i]] = clip(pairs[i+1], maxErrorBytes)
		}
	}
	return kept
}
