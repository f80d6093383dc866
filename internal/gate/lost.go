package gate

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"path/filepath"
	"slices"
	"time"

	"github.com/selectgate/selectgate/audit"
	"github.com/selectgate/selectgate/internal/evidence/logfile"
	"github.com/selectgate/selectgate/internal/gate/login"
	"github.com/selectgate/selectgate/internal/host/statefile"
)

// An order is a kind of operator's action that takes access away. A file in the state folder keeps it in
// force, so losing the file would lift it without a word. The audit log is the second witness.
type order struct {
	file, name string
	// given and lifted are the types of the events that begin and end it.
	given, lifted string
	advice        string
}

var orders = []order{
	{haltsFile, "halt", "halt", "resume", "run `selectgate halt` again if it should hold"},
	{login.FileName, "revocation", "agent_revoke", "agent_add", "run `selectgate agent revoke` again unless its password has changed"},
}

// eventLost records that an order was lost with its file.
const eventLost = "state_lost"

// reportLost records the orders that are no longer in force because their file is gone, and keeps a
// warning for each. It must run before the files are opened, which makes them anew. A gateway keeps
// both files even while they are empty, so as a rule nothing is read.
func (g *Gate) reportLost(cfgHash, stateDir string) error {
	for _, o := range orders {
		if !statefile.Missing(filepath.Join(stateDir, o.file)) {
			continue
		}
		inForce, err := o.inForce(stateDir)
		if err != nil {
			g.lost = append(g.lost, fmt.Sprintf("%s is missing, and the audit log cannot say whether it held a %s: %v", o.file, o.name, err))
		}
		for _, agent := range slices.Sorted(maps.Keys(inForce)) {
			whom, given := fmt.Sprintf("agent %q", agent), inForce[agent]
			if agent == everyAgent {
				whom = "the whole gateway"
			}
			since := given.Time.Format(time.RFC3339)
			loss := fmt.Sprintf("%s is missing, and with it the %s of %s, given by %s at %s", o.file, o.name, whom, given.Operator, since)
			g.lost = append(g.lost, loss+"; "+o.advice)
			if g.audit == nil {
				continue
			}
			event := audit.Event{Type: eventLost, Actor: audit.Actor{Agent: agent}, Policy: cfgHash, Error: loss, Details: details("file", o.file, "since", since)}
			if err := g.audit.Event(event); err != nil {
				return fmt.Errorf("recording that %s: %w", loss, err)
			}
		}
	}
	return nil
}

// Lost returns a warning for each halt or revocation that was found to be lost when the gate was opened.
func (g *Gate) Lost() []string { return g.lost }

// inForce returns, by agent, the records of the orders that the log does not show to have ended.
func (o order) inForce(stateDir string) (map[string]logfile.Record, error) {
	snapshot, err := logfile.Snap(stateDir)
	if errors.Is(err, logfile.ErrNoLog) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	reader := logfile.NewReader(snapshot.Files, logfile.Position{})
	defer reader.Close()
	inForce := map[string]logfile.Record{}
	for {
		line, err := reader.Next()
		if errors.Is(err, io.EOF) {
			return inForce, nil
		} else if err != nil {
			return inForce, err
		}
		var event logfile.Record
		if head, ok := logfile.ParseHead(line.Bytes); !ok || !head.Is(logfile.KindEvent) || event.Decode(line.Bytes) != nil {
			continue
		}
		switch ofToken := cmp.Or(event.Details["user"], event.Agent) != event.Agent; {
		case event.Type == o.given && !ofToken: // a token ends with the file
			inForce[event.Agent] = event
		case event.Type == o.lifted, event.Type == eventLost && event.Details["file"] == o.file:
			delete(inForce, event.Agent)
		}
	}
}
