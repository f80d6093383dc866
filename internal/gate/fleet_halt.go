package gate

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"go.uber.org/zap"

	"github.com/selectgate/selectgate/internal/gate/fleet"
)

// A halt holds until a resume names its id. So a store that has lost a halt lifts nothing, a gateway
// that slept through a resume does not bring the halt back, and a resume never lifts a halt that was
// unknown when it was given. No clock has a say.
const (
	haltFact   = "halt:"   // with an id, a Halt
	liftedFact = "lifted:" // with the id of a halt that has been resumed

	// maxLifted bounds the resumes that are remembered. Forgetting one can only bring its halt back.
	maxLifted = 10000
)

// id sorts by age.
func (h Halt) id() string { return fmt.Sprintf("%020d:%s", h.Since.UnixNano(), h.Agent) }

func (h Halt) fact() string {
	text, _ := json.Marshal(h) // it is saved as JSON too
	return string(text)
}

func haltsIn(facts fleet.Facts) ([]Halt, error) {
	var halts []Halt
	for _, name := range slices.Sorted(maps.Keys(facts)) {
		if strings.HasPrefix(name, haltFact) {
			var halt Halt
			if err := json.Unmarshal([]byte(facts[name]), &halt); err != nil {
				return nil, fmt.Errorf("the fleet's store has a damaged %q: %w", name, err)
			}
			halts = append(halts, halt)
		}
	}
	return halts, nil
}

// mergeHalts does for halts what login.Store.Merge does for logins. The caller holds merging.
func (m *membership) mergeHalts(facts fleet.Facts) (missing fleet.Facts, obsolete []string, err error) {
	posted, err := haltsIn(facts)
	if err != nil {
		return nil, nil, err
	}
	state := m.state.Load()
	lifted := slices.Clone(state.Lifted)
	for name := range facts {
		if id, ok := strings.CutPrefix(name, liftedFact); ok {
			lifted = append(lifted, id)
		}
	}
	slices.Sort(lifted)
	lifted = slices.Compact(lifted)
	isLifted := func(halt Halt) bool {
		_, found := slices.BinarySearch(lifted, halt.id())
		return found
	}

	missing = fleet.Facts{}
	m.gate.halts.change(func(inForce map[string]Halt) {
		for agent, halt := range inForce {
			if isLifted(halt) {
				delete(inForce, agent)
				m.gate.log.Info("the fleet has lifted a halt", zap.String("agent", agent))
			} else if name := haltFact + halt.id(); facts[name] == "" {
				missing[name] = halt.fact()
			}
		}
		for _, halt := range posted {
			// Of an agent's halts the newest is kept here, but one that only this gateway has must stay.
			held, halted := inForce[halt.Agent]
			if isLifted(halt) {
				obsolete = append(obsolete, haltFact+halt.id())
			} else if !halted || halt.Since.After(held.Since) && facts[haltFact+held.id()] != "" {
				inForce[halt.Agent] = halt
				m.gate.log.Warn("the fleet has a halt", zap.String("agent", halt.Agent), zap.String("operator", halt.Operator))
			}
		}
	})

	forgotten := max(len(lifted)-maxLifted, 0)
	for i, id := range lifted {
		if i < forgotten {
			obsolete = append(obsolete, liftedFact+id)
		} else if facts[liftedFact+id] == "" {
			missing[liftedFact+id] = "{}"
		}
	}
	if !slices.Equal(lifted[forgotten:], state.Lifted) {
		m.state.Store(&savedMembership{ID: state.ID, Lifted: lifted[forgotten:]})
	}
	return missing, obsolete, nil
}

var errStoppedMember = errors.New("this gateway is stopped, and the fleet hears of it only when it starts; give the command on one that is running")

// consult brings the gate up to date before it gives access, which a member cannot do on its own.
func (g *Gate) consult() error {
	switch {
	case g.fleet != nil:
		return g.fleet.merge()
	case g.Config().Fleet.Address != "":
		return errStoppedMember
	}
	return nil
}

// lift resumes an agent on every gateway, however many of them had halted it.
func (m *membership) lift(agent string) error {
	facts, _, _, err := m.store.Facts()
	if err != nil {
		return err
	}
	halts, err := haltsIn(facts)
	if err != nil {
		return err
	}
	lifted := fleet.Facts{}
	for _, halt := range append(halts, m.gate.halts.list()...) {
		if halt.Agent == agent {
			lifted[liftedFact+halt.id()] = "{}"
		}
	}
	if err := m.store.Post(lifted, nil); err != nil {
		return err
	}
	return m.merge()
}

// postHalt gives the store a halt without a merge, which might have to wait for the disk.
func (g *Gate) postHalt(halt Halt) error {
	if g.fleet == nil {
		return g.consult()
	}
	defer g.fleet.reconsider() // which tries again, should this fail
	return g.fleet.store.Post(fleet.Facts{haltFact + halt.id(): halt.fact()}, nil)
}

// spread has the other gateways learn at once of an action, unless giving it to the store has failed.
// It adds to the effect what they say of the sessions that q names.
func (g *Gate) spread(effect Effect, posting error, q question) Effect {
	if posting != nil {
		effect.NotShared = posting.Error()
		return effect
	}
	q.Kind = askLearn
	replies, unheard := g.fleet.ask(q)
	for _, r := range replies {
		effect.Sessions += r.Body.Effect.Sessions
		effect.Running += r.Body.Effect.Running
	}
	effect.NotShared = unheard
	return effect
}
