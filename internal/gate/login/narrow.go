package login

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/config"
)

// A Narrowing is the part of its agent's policy that one token keeps. A nil list takes nothing away.
// The JSON names are those of `agent token --json`.
type Narrowing struct {
	// Queries are names. With these and no Tables, the token has no free SQL.
	Queries []string `json:"queries,omitzero"`
	// Tables are patterns.
	Tables []string `json:"tables,omitzero"`
}

const maxNarrowings = 100

// Narrows reports whether there is either list.
func (n Narrowing) Narrows() bool { return n.Queries != nil || n.Tables != nil }

func (n Narrowing) check() error {
	for _, list := range [][]string{n.Queries, n.Tables} {
		switch {
		case list != nil && len(list) == 0:
			return errors.New("a token's list of queries or tables is empty; name some, or leave the list out to keep all of the agent's")
		case len(list) > maxNarrowings:
			return fmt.Errorf("a token can list %d queries and %[1]d tables at most", maxNarrowings)
		case slices.ContainsFunc(list, func(item string) bool { return strings.TrimSpace(item) == "" || !oneLine(item, maxValueBytes) }):
			return fmt.Errorf("each of a token's queries and tables must be one line of text, not empty and of %d bytes at most", maxValueBytes)
		}
	}
	for _, table := range n.Tables {
		if _, err := classify.ParsePattern(table); err != nil {
			return err
		}
	}
	return nil
}

// fits makes sure that the agent has each of the queries.
func (n Narrowing) fits(agent *config.Agent) error {
	for _, name := range n.Queries {
		if len(Narrowing{Queries: []string{name}}.queriesOf(agent.Policy)) == 0 {
			return fmt.Errorf("%q is not under agents.%s.queries, and a token can only narrow its agent", name, agent.Name)
		}
	}
	return nil
}

func (n Narrowing) queriesOf(policy *classify.Policy) []*classify.Query {
	return slices.DeleteFunc(slices.Clone(policy.Queries), func(query *classify.Query) bool {
		return n.Queries != nil && !slices.ContainsFunc(n.Queries, func(name string) bool { return strings.EqualFold(name, query.Name) })
	})
}

func (n Narrowing) lacksFreeSQL(policy *classify.Policy) bool {
	return policy.NoFreeSQL || n.Queries != nil && n.Tables == nil
}

// Confines reports whether the narrowing is more than one in name, as --table 'public.*' would be.
func (n Narrowing) Confines(policy *classify.Policy) bool {
	return n.Queries != nil && n.lacksFreeSQL(policy) || n.Tables != nil && !slices.ContainsFunc(n.Tables, func(table string) bool {
		pattern, _ := classify.ParsePattern(table)
		name, literal := pattern.Name()
		return !literal && strings.Trim(name, "*") == ""
	})
}

// Databases returns those of the agent's on which the login can run something.
func (l *Login) Databases(agent *config.Agent) []string {
	return slices.DeleteFunc(slices.Clone(agent.Databases), func(name string) bool {
		return l.lacksFreeSQL(agent.Policy) && !l.IsProbe() && len(l.queriesOf(agent.On(name).Policy)) == 0
	})
}

// An appliedAgent is a configured agent, and the same as one token's sessions see it.
type appliedAgent struct{ configured, applied *config.Agent }

// Apply returns the agent as this login's sessions see it. Verdicts are cached by a policy's address,
// so a token with values or a narrowing gets a policy that no other login has.
func (l *Login) Apply(agent *config.Agent) *config.Agent {
	if len(l.Values) == 0 && !l.Narrows() && (!l.IsProbe() || !agent.Policy.NoFreeSQL) {
		return agent
	}
	if last := l.applied.Load(); last != nil && last.configured == agent {
		return last.applied
	}
	applied, policy := *agent, *agent.Policy
	applied.Policy, policy.Token, policy.Probe = &policy, l.Values, l.IsProbe()
	policy.Queries, policy.NoFreeSQL = l.queriesOf(agent.Policy), l.lacksFreeSQL(agent.Policy)
	for _, table := range l.Tables {
		pattern, _ := classify.ParsePattern(table) // it was checked when the token was made, and the zero Pattern matches no table
		policy.TokenTables = append(policy.TokenTables, pattern)
	}
	l.applied.Store(&appliedAgent{agent, &applied})
	return &applied
}
