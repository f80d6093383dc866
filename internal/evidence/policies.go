package evidence

import (
	"cmp"
	"context"
	"errors"
	"io"
	"strings"

	"github.com/selectgate/selectgate/internal/evidence/logfile"
	"github.com/selectgate/selectgate/internal/evidence/policy"
)

// Policies are those that a scan has read so far, by hash. A hash that is not among them is opaque:
// the release that wrote it kept only the hash.
type Policies map[string]policy.Policy

// takePolicy gathers the parts of a policy, which end with its root.
func (p *pass) takePolicy(record *logfile.Record) {
	if p.Policies[record.Policy] != nil {
		return
	}
	part := policy.Part{Agent: record.Agent, Database: record.Database, Text: record.Text}
	if p.parts = append(p.parts, part); !part.IsRoot() {
		return
	}
	if p.parts.Hash() == record.Policy && p.parts.Whole() {
		p.Policies[record.Policy] = p.parts
	}
	p.parts = nil
}

// A policyChoice picks the policy records that go into a bundle: the parts of its own agents and of
// their databases, and the root, each from the first file that has them.
type policyChoice struct {
	filter Filter
	agents map[string]bool
	// databases are those of the agents taken from the policy being read. done holds the hashes before it.
	databases, done map[string]bool
}

// newPolicyChoice reads the log for the agents of what is selected, unless the filter names them. A
// policy comes before its calls, so the bundle's own pass would learn of them too late.
func newPolicyChoice(ctx context.Context, snapshot *logfile.Snapshot, filter Filter, events bool) (*policyChoice, error) {
	c := &policyChoice{filter: filter, agents: map[string]bool{}, databases: map[string]bool{}, done: map[string]bool{}}
	add := func(agent string) error {
		if !c.agents[agent] {
			c.agents[strings.Clone(agent)] = true
		}
		return nil
	}
	for _, agent := range filter.Agents {
		c.agents[agent] = true
	}
	if len(c.agents) > 0 {
		return c, nil
	}
	scan := Scan{Filter: filter}
	if events {
		scan.Event = func(event *Event) error { return add(event.Agent) }
	} else {
		scan.Call = func(call *Call) error { return add(call.Agent) }
	}
	return c, scan.skim(ctx, snapshot, c.agents)
}

// skim is Run without verification. It passes over the records of the agents in known.
func (s *Scan) skim(ctx context.Context, snapshot *logfile.Snapshot, known map[string]bool) error {
	reader := logfile.NewReader(snapshot.Files, logfile.Position{File: logfile.FirstSince(snapshot.Files, s.Filter.Since)})
	defer reader.Close()
	pass := pass{Scan: s, outcomes: newLookahead(snapshot.Files)}
	defer pass.outcomes.reader.Close()
	for {
		line, err := reader.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if head, ok := logfile.ParseHead(line.Bytes); ok && !line.Torn && !known[string(head.Agent())] {
			err = pass.take(&head, line)
		}
		if err := cmp.Or(err, ctx.Err()); err != nil {
			return err
		}
	}
}

func (c *policyChoice) takes(line []byte) bool {
	var record logfile.Record
	if record.Decode(line) != nil || c.done[record.Policy] || !c.filter.Until.IsZero() && !record.Time.Before(c.filter.Until) {
		return false
	}
	switch part := (policy.Part{Agent: record.Agent, Database: record.Database, Text: record.Text}); {
	case part.IsRoot():
		c.done[record.Policy] = true
		clear(c.databases)
		return true
	case part.Agent == "":
		return c.databases[part.Database]
	case c.agents[part.Agent]:
		for _, database := range part.Read().Databases {
			c.databases[database] = true
		}
		return true
	}
	return false
}
