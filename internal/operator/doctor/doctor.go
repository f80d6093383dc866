// Package doctor examines a deployment, and says how to mend what it finds.
//
// It changes nothing: it reads catalogs with the upstream login, looks at files, and asks the running
// gateway for its status. A check that passes is a finding too, so that a scorecard can cite it, and
// a check that cannot be made never passes.
package doctor

import (
	"context"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/selectgate/selectgate/internal/config"
	"github.com/selectgate/selectgate/internal/evidence/export"
	"github.com/selectgate/selectgate/internal/operator/policy"
)

// A Severity says how much a finding matters.
type Severity string

// The severities.
const (
	OK      Severity = "ok"
	Note    Severity = "note"    // worth knowing, and usual
	Warning Severity = "warning" // a weaker second line of defence
	Problem Severity = "problem" // the gateway cannot work, or is all that prevents harm
)

// A Finding is the result of one check. The JSON names are those of `doctor --json`.
type Finding struct {
	ID       string   `json:"id"`
	Severity Severity `json:"severity"`
	Summary  string   `json:"summary"`
	Details  []string `json:"details,omitempty"`
	// Fix is set unless the severity is OK.
	Fix string `json:"fix,omitempty"`
	// SQL carries the fix out, or a part of it, when an administrator runs it in the database.
	SQL []string `json:"sql,omitempty"`
}

// The ids of the findings that a deployment has one of.
const (
	Running    = "gateway/running"
	Ceilings   = "gateway/ceilings"
	FailClosed = "gateway/fail-closed"
	ConfigFile = "config/permissions"
	StateDir   = "state/permissions"
	Space      = "state/space"
	Integrity  = "log/integrity"
	SigningKey = "log/key"
	StateFiles = "state/files"
)

// OfDatabase returns the id of a check on the database with that key in the configuration.
func OfDatabase(name, check string) string { return "database/" + name + "/" + check }

// OfAgent returns the id of a check on an agent.
func OfAgent(name, check string) string { return "agent/" + name + "/" + check }

// A Report is all the findings of one run, in a fixed order.
type Report []Finding

// Find returns the finding with an id, if that check was made.
func (r Report) Find(id string) (Finding, bool) {
	if i := slices.IndexFunc(r, func(f Finding) bool { return f.ID == id }); i >= 0 {
		return r[i], true
	}
	return Finding{}, false
}

// Count returns the number of findings of a severity.
func (r Report) Count(severity Severity) (count int) {
	for _, finding := range r {
		if finding.Severity == severity {
			count++
		}
	}
	return count
}

// Run examines the whole deployment or, if only is not nil, as much as concerns that agent.
func Run(ctx context.Context, cfg *config.Config, only *config.Agent) Report {
	agents, databases := slices.Sorted(maps.Keys(cfg.Agents)), slices.Sorted(maps.Keys(cfg.Databases))
	if only != nil {
		agents, databases = []string{only.Name}, only.Databases
	}
	// Side by side, so that databases that do not answer are waited for once.
	parts := make([]Report, len(databases))
	var examining sync.WaitGroup
	for i, name := range databases {
		examining.Go(func() { parts[i] = examineDatabase(ctx, cfg, name, only) })
	}
	checker := policy.NewChecker(cfg)
	defer checker.Close()
	policies := make([]Report, len(agents))
	var checking sync.WaitGroup
	for i, name := range agents {
		checking.Go(func() {
			agent := cfg.Agents[name]
			policies[i] = append(Report{checkEntries(ctx, checker, agent), checkColumns(agent)}, checkHints(ctx, checker, agent)...)
		})
	}
	running, inForce := checkRunning(ctx, cfg)
	report := Report{running, checkCeilings(), checkFailClosed(), checkConfigFile(cfg), checkStateDir(cfg.StateDir), checkSpace(cfg.StateDir), checkLog(ctx, cfg.StateDir)}
	report = slices.Concat(report, checkKey(cfg.StateDir), Report{checkStateFiles(cfg)}, checkShipping(cfg.StateDir, cfg.OTLP.Endpoint != "", time.Now()))
	checking.Wait()
	for i, name := range agents {
		report = slices.Concat(report, examineAgent(cfg.Agents[name], inForce), policies[i])
	}
	examining.Wait()
	return append(slices.Concat(parts...), report...)
}

// maxPrinted bounds the lines of one list on a terminal. JSON has them all.
const maxPrinted = 12

// Print writes the report for a terminal.
func (r Report) Print(w io.Writer) error {
	var out strings.Builder
	list := func(prefix string, lines []string) {
		for _, line := range lines[:min(len(lines), maxPrinted)] {
			fmt.Fprintf(&out, "%9s%s%s\n", "", prefix, export.Printable(line))
		}
		if len(lines) > maxPrinted {
			fmt.Fprintf(&out, "%9s%s(and %d more, which --json shows)\n", "", prefix, len(lines)-maxPrinted)
		}
	}
	for _, finding := range r {
		label := string(finding.Severity)
		if finding.Severity == Warning || finding.Severity == Problem {
			label = strings.ToUpper(label)
		}
		fmt.Fprintf(&out, "%-8s %s\n", label, export.Printable(finding.ID+": "+finding.Summary))
		list("- ", finding.Details)
		if finding.Fix != "" {
			list("Fix: ", []string{finding.Fix})
		}
		list("  ", finding.SQL)
	}
	fmt.Fprintf(&out, "\n%s, %s, %s.\n", export.Plural(int64(r.Count(Problem)), "problem"),
		export.Plural(int64(r.Count(Warning)), "warning"), export.Plural(int64(r.Count(Note)), "note"))
	_, err := io.WriteString(w, out.String())
	return err
}

func passed(id, format string, args ...any) Finding {
	return Finding{ID: id, Severity: OK, Summary: fmt.Sprintf(format, args...)}
}

// ShellWord quotes text for a command that the operator will paste.
func ShellWord(text string) string {
	if text != "" && strings.Trim(text, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_./-") == "" {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}
