package gate

import (
	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/gate/budget"
	"github.com/selectgate/selectgate/internal/gate/login"
)

// ProbePrincipal is whom a probe's calls are booked to, in place of the agent's principal.
const ProbePrincipal = "selectgate conform"

// ProbeAccount names one of the budgets on which an agent's deployment is checked. It is never an
// agent's own, since no agent's name holds a control character.
func ProbeAccount(agent, name string) string { return login.ProbePrefix + name + " of " + agent }

// EndProbe forgets the budget that ProbeAccount names, and returns what it had in use.
func (g *Gate) EndProbe(agent, name string) budget.Usage {
	return g.ledger.Forget(ProbeAccount(agent, name))
}

// Announce notes where a protocol is served, for Status. The configuration may say only "port 0".
func (g *Gate) Announce(dialect classify.Dialect, address string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.addresses == nil {
		g.addresses = map[classify.Dialect]string{}
	}
	g.addresses[dialect] = address
}
