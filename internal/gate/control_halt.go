package gate

import (
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/gate/fleet"
	"github.com/selectgate/selectgate/internal/host/statefile"
)

const (
	haltsFile    = "halts.json"
	haltsVersion = 1
	// everyAgent stands in for an agent's name in the halt of the whole gateway.
	everyAgent = ""
)

// A Halt is an operator's order to run nothing, for one agent or for all.
type Halt struct {
	// Agent is empty if every agent is halted.
	Agent    string    `json:"agent"`
	Operator string    `json:"operator"`
	Reason   string    `json:"reason"`
	Since    time.Time `json:"since"`
}

// halts holds the halts in force. Reading and changing them never waits for the disk.
type halts struct {
	path string
	// fleet is nil for a single gateway.
	fleet *fleet.Store

	// blocks holds a *classify.Refusal for each agent that Gate.Block has named.
	blocks sync.Map

	// changing orders the writers of inForce, each of which stores a new map.
	changing sync.Mutex
	inForce  atomic.Pointer[map[string]Halt]

	// saving is held across a write. saved is the map that the file holds.
	saving sync.Mutex
	saved  *map[string]Halt
}

func openHalts(stateDir string) (*halts, error) {
	h := &halts{path: filepath.Join(stateDir, haltsFile), saved: &map[string]Halt{}}
	if err := statefile.Read(h.path, haltsVersion, h.saved); err != nil {
		return nil, fmt.Errorf("%w; restore the file, or delete it, which lifts every halt", err)
	}
	h.inForce.Store(h.saved)
	return h, nil
}

// The operator's reason is left out: it is for other operators, not for an agent under suspicion.
var (
	errAllHalted   = classify.Refuse(classify.RuleHalted, "an operator has halted the gateway; do not retry until they resume it")
	errAgentHalted = classify.Refuse(classify.RuleHalted, "an operator has halted this agent; do not retry until they resume it")
)

// refusal returns why the agent may run nothing, or nil if it may.
func (h *halts) refusal(agent string) *classify.Refusal {
	switch {
	case h.has(everyAgent):
		return errAllHalted
	case h.has(agent):
		return errAgentHalted
	case h.fleet != nil && !h.fleet.InStep(): // there may be a halt that has not reached us
		return fleet.Unreachable
	}
	return h.block(agent)
}

func (h *halts) has(agent string) bool {
	_, ok := (*h.inForce.Load())[agent]
	return ok
}

func (h *halts) list() []Halt {
	list := slices.AppendSeq([]Halt{}, maps.Values(*h.inForce.Load()))
	slices.SortFunc(list, func(a, b Halt) int { return strings.Compare(a.Agent, b.Agent) })
	return list
}

func (h *halts) change(edit func(map[string]Halt)) {
	h.changing.Lock()
	defer h.changing.Unlock()
	next := map[string]Halt{}
	maps.Copy(next, *h.inForce.Load())
	edit(next)
	h.inForce.Store(&next)
}

// save brings the file up to date, if it is not. It makes one that is missing, even with no halt in it.
func (h *halts) save() error {
	h.saving.Lock()
	defer h.saving.Unlock()
	current := h.inForce.Load()
	if current == h.saved && !statefile.Missing(h.path) {
		return nil
	}
	if err := statefile.Write(h.path, haltsVersion, current); err != nil {
		return fmt.Errorf("saving the halts: %w", err)
	}
	h.saved = current
	return nil
}
