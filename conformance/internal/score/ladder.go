package score

import (
	"fmt"
	"slices"
	"strings"

	"github.com/selectgate/selectgate/conformance/internal/probe"
	"github.com/selectgate/selectgate/internal/evidence/export"
	"github.com/selectgate/selectgate/internal/operator/doctor"
)

const (
	statusVerified = "verified"
	statusInferred = "inferred"
)

// A standing is how far a check is borne out. The zero value is the worst.
type standing int

const (
	unmet standing = iota
	// inferred is for what the configuration says, where the probe was skipped.
	inferred
	verified
)

// A check is one thing that a level needs.
type check struct {
	standing standing
	// saw is a sentence on what was found, good or bad, and step one on what to do unless it is verified.
	saw, step string
	evidence  []Evidence
}

// A rung is a level, with what it needs beyond the rungs below.
type rung struct {
	level  int
	checks []check
}

func at(level int, checks ...check) rung { return rung{level, checks} }

// A ladder is the levels of one parameter that a SQL gateway can reach.
type ladder struct {
	rungs []rung
	// beyond says what the next level would need, if the top rung is below 4.
	beyond string
}

func upTo(rungs ...rung) ladder { return ladder{rungs: rungs} }

func (l ladder) then(beyond string) ladder { return ladder{l.rungs, beyond} }

// climb stops at the first rung that is not verified.
func (l ladder) climb() Parameter {
	p := Parameter{Status: statusVerified, Gap: l.beyond, Evidence: []Evidence{}, best: l.rungs[len(l.rungs)-1].level}
	var seen []string
	for _, rung := range l.rungs {
		worst := verified
		for _, check := range rung.checks {
			worst = min(worst, check.standing)
			seen, p.Evidence = addNew(seen, check.saw), addNew(p.Evidence, check.evidence...)
			if check.standing != verified {
				p.steps = addNew(p.steps, check.step)
			}
		}
		if worst == verified {
			p.Level = rung.level
			continue
		}
		if supported := min(rung.level, inferredLevel); worst == inferred && supported > p.Level {
			p.Level, p.Status = supported, statusInferred
		}
		p.Gap = fmt.Sprintf("For L%d: %s", rung.level, strings.Join(p.steps, " "))
		break
	}
	p.Finding = strings.Join(seen, " ")
	return p
}

func addNew[T comparable](list []T, items ...T) []T {
	for _, item := range items {
		if !slices.Contains(list, item) {
			list = append(list, item)
		}
	}
	return list
}

// all is several checks as one, which is described by saw if they are all verified.
func all(saw string, checks ...check) check {
	joined := check{standing: verified}
	var seen, steps []string
	for _, c := range checks {
		joined.standing, joined.evidence = min(joined.standing, c.standing), addNew(joined.evidence, c.evidence...)
		if c.standing != verified {
			seen, steps = addNew(seen, c.saw), addNew(steps, c.step)
		}
	}
	if joined.saw, joined.step = strings.Join(seen, " "), strings.Join(steps, " "); joined.standing == verified {
		joined.saw = saw
	}
	return joined
}

// holds makes a check of a plain condition.
func holds(condition bool, saw, otherwise, step string, evidence ...Evidence) check {
	if condition {
		return check{verified, saw, "", evidence}
	}
	return check{unmet, otherwise, step, evidence}
}

// A selection picks probes.
type selection func(*probe.Result) bool

func of(groups ...probe.Group) selection {
	return func(r *probe.Result) bool { return slices.Contains(groups, r.Group) }
}

func (s selection) named(prefixes ...string) selection {
	return func(r *probe.Result) bool {
		return s(r) && slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(r.Name, prefix) })
	}
}

func (s selection) on(paths ...probe.Path) selection {
	return func(r *probe.Result) bool { return s(r) && slices.Contains(paths, r.Path) }
}

func (s selection) in(database string) selection {
	return func(r *probe.Result) bool { return s(r) && r.Database == database }
}

// pick leaves out the probes that do not apply.
func (f *Facts) pick(selected selection) (results []*probe.Result) {
	for i := range f.Probes.Results {
		if result := &f.Probes.Results[i]; selected(result) && result.Status != probe.NotApplicable {
			results = append(results, result)
		}
	}
	return results
}

func cite(results ...*probe.Result) (evidence []Evidence) {
	for _, result := range results {
		if result.Record != nil {
			evidence = append(evidence, Evidence{Probe: result.ID, Call: result.Record.Call})
		}
	}
	return evidence
}

const (
	stepFailed     = "Make sure that the agent's port leads to the gateway, and that functions.allow and tables.allow open nothing that the failed probes use."
	stepUnverified = "Remove what kept the probes from running, which `selectgate conform` shows."
	stepSkipped    = "Lower the limits far enough to be probed: statement_timeout to 1m, max_rows to 1000000 and max_bytes to 256MiB, with a max_cost that admits a generated result."
)

// passed needs the selected probes to have passed.
func (f *Facts) passed(selected selection, saw string) check {
	results := f.pick(selected)
	c := check{verified, fmt.Sprintf("%s (%s).", saw, export.Plural(int64(len(results)), "probe")), "", cite(results...)}
	for _, trouble := range []struct {
		standing    standing
		words, step string
		is          selection
	}{
		{unmet, "failed", stepFailed, func(r *probe.Result) bool { return r.Status == probe.Failed }},
		{unmet, "could not be verified", stepUnverified, func(r *probe.Result) bool { return r.Status == probe.NotVerified && !r.Skipped }},
		{inferred, "did not run, so the limit is known only from the configuration", stepSkipped, func(r *probe.Result) bool { return r.Skipped }},
	} {
		if troubled := slices.DeleteFunc(slices.Clone(results), func(r *probe.Result) bool { return !trouble.is(r) }); len(troubled) > 0 {
			c.standing, c.step = trouble.standing, trouble.step
			c.saw = fmt.Sprintf("%s %s; the first is %s (%s).", export.Plural(int64(len(troubled)), "probe"), trouble.words, troubled[0].ID, troubled[0].Detail)
			break
		}
	}
	return c
}

// probed needs the selected probes to have passed on every one of the agent's databases.
func (f *Facts) probed(selected selection, saw string) check {
	c := f.passed(selected, saw)
	for _, database := range f.Agent.Databases {
		if len(f.pick(selected.in(database))) == 0 {
			c.standing, c.saw, c.step = unmet, fmt.Sprintf("The probes did not run on database %s.", database), stepUnverified
		}
	}
	return c
}

// found needs a finding of doctor's to be no worse than a note.
func (f *Facts) found(id string) check { return f.foundAs(id, doctor.OK, doctor.Note) }

// foundOK is for a finding whose note says that something is missing.
func (f *Facts) foundOK(id string) check { return f.foundAs(id, doctor.OK) }

func (f *Facts) foundAs(id string, accepted ...doctor.Severity) check {
	finding, ok := f.Findings.Find(id)
	if !ok {
		return check{saw: "doctor could not check " + id + ".", step: "Mend what `selectgate doctor` reports."}
	}
	saw, step := strings.ToUpper(finding.Summary[:1])+finding.Summary[1:], finding.Fix
	fine := slices.Contains(accepted, finding.Severity)
	if !fine && len(finding.Details) > 0 {
		saw += " (" + finding.Details[0] + ")"
	}
	if len(finding.SQL) > 0 {
		step += " `selectgate doctor` prints the SQL under " + id + "."
	}
	return holds(fine, saw+".", saw+".", step, Evidence{Finding: id})
}

// foundOnEach needs the checks to have passed on every one of the agent's databases.
func (f *Facts) foundOnEach(saw string, names ...string) check {
	var checks []check
	for _, database := range f.Agent.Databases {
		for _, name := range names {
			checks = append(checks, f.found(doctor.OfDatabase(database, name)))
		}
	}
	return all(saw, checks...)
}
