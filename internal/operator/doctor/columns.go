package doctor

import (
	"context"
	"fmt"
	"slices"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/config"
	"github.com/selectgate/selectgate/internal/config/scope"
	"github.com/selectgate/selectgate/internal/operator/policy"
)

// Columns is the check that an agent's policy hides some columns, and Hints the one for what could still tell of them.
const (
	Columns = "columns"
	Hints   = "hints"
)

// checkColumns leaves the search for personal data to a scan, which reads rows.
func checkColumns(agent *config.Agent) Finding {
	id, scan := OfAgent(agent.Name, Columns), "`selectgate policy scan --agent "+ShellWord(agent.Name)+"`"
	if len(agent.Policy.DenyColumns)+len(agent.Policy.Masks) > 0 {
		return passed(id, "its policy denies or masks columns; %s looks for any that it misses", scan)
	}
	return Finding{
		ID: id, Severity: Note, Summary: "its policy denies and masks no column",
		Fix: fmt.Sprintf("Run %s to find the personal data that it can read.", scan),
	}
}

// checkHints names what lies outside the promise that hidden data stays hidden.
func checkHints(ctx context.Context, checker *policy.Checker, agent *config.Agent) Report {
	if !agent.Policy.Protects() {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, inspectionTimeout)
	defer cancel()
	finding := passed(OfAgent(agent.Name, Hints), "no index is on a hidden column, and no function is vouched for")
	for _, database := range agent.Databases {
		indexed, err := checker.Indexed(ctx, database)
		if err != nil {
			finding.Details = append(finding.Details, fmt.Sprintf("the indexes of database %q could not be read: %v", database, err))
		}
		for _, c := range indexed {
			if scope.DeniesColumn(agent.Policy, c.Column) ||
				slices.ContainsFunc(agent.Policy.Masks, func(m classify.Mask) bool { return m.Pattern.Matches(c.Column) }) {
				finding.Details = append(finding.Details, fmt.Sprintf("the index %s can put rows in the order of %s", c.Index, c.Column))
			}
		}
	}
	for _, function := range agent.Policy.AllowFunctions {
		finding.Details = append(finding.Details, "the function "+function+" is in functions.allow, and reads every table unmasked and unfiltered")
	}
	if finding.Details != nil {
		finding.Severity, finding.Summary = Note, "some things can tell of its hidden data, and no mask or filter covers them"
		finding.Fix = "Review each. Where the order of a column is a secret too, drop its index or give the agent a copy of the table."
	}
	return Report{finding}
}
