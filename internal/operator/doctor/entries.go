package doctor

import (
	"context"
	"slices"

	"github.com/selectgate/selectgate/internal/config"
	"github.com/selectgate/selectgate/internal/operator/policy"
)

// Entries is the check of an agent's policy against its databases.
const Entries = "entries"

func checkEntries(ctx context.Context, checker *policy.Checker, agent *config.Agent) Finding {
	ctx, cancel := context.WithTimeout(ctx, inspectionTimeout)
	defer cancel()
	faults := append(checker.Check(ctx, agent), checker.Try(ctx, agent)...)
	has := func(kind policy.Kind) bool {
		return slices.ContainsFunc(faults, func(f policy.Fault) bool { return f.Kind == kind })
	}
	finding := passed(OfAgent(agent.Name, Entries), "every entry of its policy matches something in its databases")
	for _, fault := range faults {
		finding.Details = append(finding.Details, fault.String())
	}
	switch {
	case slices.ContainsFunc(faults, func(f policy.Fault) bool { return f.Vital && f.Kind == policy.Unmatched }):
		finding.Severity, finding.Summary = Problem, "an entry under columns or rows matches nothing, so a reload fails and a start blocks the agent"
		finding.Fix = "Correct or remove it. Until then, what it was meant to hide may be open."
	case has(policy.Broken):
		finding.Severity, finding.Summary = Problem, "a mask or a filter cannot be applied, which closes its table, or a named query cannot be called"
		finding.Fix = "Correct it, and run `selectgate reload`."
	case has(policy.Unmatched):
		finding.Severity, finding.Summary = Warning, "entries of its policy match nothing, so they allow or deny nothing"
		finding.Fix = "Correct or remove them, unless they are for objects that are yet to be made."
	case has(policy.Unchecked):
		finding.Severity, finding.Summary = Warning, "its policy could not be checked against all of its databases"
		finding.Fix = "Run doctor again when they answer."
	case has(policy.Unseen):
		finding.Severity, finding.Summary = Note, "its policy denies what the upstream login cannot see"
		finding.Fix = "That is as it should be if the login has no grant for them. Check their spelling by hand."
	}
	return finding
}
