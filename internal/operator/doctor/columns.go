package doctor

import (
	"fmt"

	"github.com/selectgate/selectgate/internal/config"
)

// Columns is the check that an agent's policy hides some columns.
const Columns = "columns"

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
