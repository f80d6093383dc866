package gate

import (
	"context"
	"time"

	"github.com/selectgate/selectgate/classify"
)

// An entry that hides a column or filters a table protects nothing if it is misspelt. So its agent runs
// nothing until the entry is known to match. The refusals do not say which entry it is.
var (
	// BlockPending lasts until the databases first answer. A login waits for it to pass.
	BlockPending = classify.Refuse(classify.RuleUpstream, "this agent's policy is still being checked against its databases; retry in a few seconds")
	// BlockUnchecked lasts while one of them does not.
	BlockUnchecked = classify.Refuse(classify.RuleUpstream,
		"this agent's policy cannot be checked, as one of its databases cannot be reached; retry in a few seconds, and tell the operator if it lasts")
	// BlockUnmatched lasts while an entry matches nothing.
	BlockUnmatched = classify.Refuse(classify.RuleHalted,
		"this agent is blocked, as an entry of its policy matches nothing in its databases; do not retry until the operator has corrected it")
)

// Block refuses an agent's logins and calls, as a halt does, until it is called with nil. It is not saved.
func (g *Gate) Block(agent string, why *classify.Refusal) {
	if why == nil {
		g.halts.blocks.Delete(agent)
	} else {
		g.halts.blocks.Store(agent, why)
	}
}

func (h *halts) block(agent string) *classify.Refusal {
	stored, _ := h.blocks.Load(agent)
	why, _ := stored.(*classify.Refusal)
	return why
}

// awaitCheck lets a client that comes right after the start log in.
func (h *halts) awaitCheck(ctx context.Context, agent string) {
	for h.block(agent) == BlockPending && ctx.Err() == nil {
		time.Sleep(10 * time.Millisecond)
	}
}

// Stops returns why an agent may run nothing at all now, or nil.
func (g *Gate) Stops(agent string) *classify.Refusal { return g.halts.refusal(agent) }
