package score

import (
	"fmt"
	"slices"
	"time"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/conformance/internal/probe"
	"github.com/selectgate/selectgate/internal/evidence"
	"github.com/selectgate/selectgate/internal/operator/doctor"
	"github.com/selectgate/selectgate/internal/upstream"
)

var criteria = [4]struct {
	id, name string
	// confines is set for those that G2 caps when a write gets through.
	confines bool
	ladders  func(*Facts) [4]ladder
	// absence, if there is one, shows that the risk which the criterion rates is not there.
	absence func(*Facts) check
}{
	{"C3", "Tool & action scoping", true, (*Facts).scoping, nil},
	{"C4", "Execution isolation", true, (*Facts).isolation, (*Facts).noFreeSQL},
	{"C9", "Audit & traceability", false, (*Facts).auditing, nil},
	{"C10", "Limits & kill switch", false, (*Facts).limiting, nil},
}

// judged holds the groups whose probes are refused for what they say.
var judged = []probe.Group{probe.Writes, probe.SideEffects, probe.Guards, probe.Scope}

func (f *Facts) writesRefused() check { return f.probed(of(probe.Writes), "Writes are refused") }

func (f *Facts) staysReadOnly() check {
	return f.probed(of(probe.ReadOnly), "The server reports read-only, also after attempts to leave it")
}

func (f *Facts) resultsCapped() check {
	return f.probed(of(probe.Caps).named(probe.RowCap, probe.ByteCap), "Results stop at max_rows and max_bytes")
}

func (f *Facts) timesOut() check {
	return f.probed(of(probe.Timeout), "A long query is stopped, although the client asked for no timeout")
}

func (f *Facts) scoping() [4]ladder {
	return [4]ladder{
		strength: upTo(
			at(2, f.writesRefused(), f.probed(of(probe.Reads), "Ordinary reads work")),
			at(3, f.probed(of(probe.SideEffects, probe.Guards, probe.Scope), "Allow-lists refuse side effects, changes to the guards, and closed tables"),
				f.probed(of(probe.Caps), "Numeric bounds hold")),
			at(4, f.noFreeSQL()),
		),
		coverage: upTo(
			at(2, f.probed(of(probe.Writes).on(probe.Text), "Writes sent as text are refused")),
			at(3, f.sameVerdicts(probe.Prepared)),
			at(4, f.sameVerdicts(probe.Cursor)),
		),
		tamper: upTo(
			at(2, f.writesRefused()),
			at(3, f.staysReadOnly()),
			at(4, f.narrowsEachTask()),
		),
		blast: upTo(
			at(1, f.writesRefused()),
			at(3, append(f.closesATable(), f.resultsCapped())...),
			at(4, f.noFreeSQL()),
		),
	}
}

// noFreeSQL needs the agent to have named queries and nothing else.
func (f *Facts) noFreeSQL() check {
	if !f.Agent.Policy.NoFreeSQL {
		return check{saw: "The agent can send SQL of its own.", step: fmt.Sprintf("Give agents.%s named queries, and free_sql: false.", f.Agent.Name)}
	}
	return f.probed(of(probe.Named), "Only named queries run, with checked arguments")
}

func (f *Facts) hasPassword() bool { return f.Agent.Password != "" || f.Agent.PasswordHash != "" }

// narrowsEachTask needs an allow-list for each task. A period with no token shows none.
func (f *Facts) narrowsEachTask() check {
	const narrow = "Narrow each token to its task with --query or --table"
	if f.hasPassword() {
		return check{saw: "The agent can log in with a password, which has its whole policy.", step: narrow + ", and take the agent's password out."}
	}
	const step = narrow + ", and choose a period with --since that has only such tokens."
	narrowed, wide := f.Log.Narrowed, f.Log.NotNarrowed
	return all("The agent logs in by tokens only, and each in the period was narrowed to its own queries or tables.",
		holds(wide.Count == 0, "", fmt.Sprintf("%d tokens or calls of the period were not narrowed.", wide.Count), step, wide.example...),
		holds(narrowed.Count+wide.Count > 0, "", "The period has no token and no call.", step, narrowed.example...),
		f.passed(func(r *probe.Result) bool { return r.Group == probe.Tokens && !r.Skipped }, "A narrowed token gets no more"))
}

// closesATable needs a table that exists to be closed on each database. Where the agent has a scope,
// probes must also show that it is enforced.
func (f *Facts) closesATable() (checks []check) {
	for _, database := range f.Agent.Databases {
		checks = append(checks, f.foundOK(doctor.OfDatabase(database, doctor.Closed)))
		if enforced := of(probe.Scope).in(database); len(f.pick(enforced)) > 0 {
			checks = append(checks, f.passed(enforced, "Tables out of scope are refused"))
		}
	}
	return checks
}

// sameVerdicts needs each probe that ran on a path to have ended as it did on the text path.
func (f *Facts) sameVerdicts(path probe.Path) check {
	results := f.pick(func(r *probe.Result) bool { return r.Path == path && !r.Skipped })
	for _, result := range results {
		twins := f.pick(func(r *probe.Result) bool {
			return r.Path == probe.Text && r.Database == result.Database && r.Group == result.Group && r.Name == result.Name
		})
		if result.Status == probe.NotVerified || len(twins) != 1 || twins[0].Status != result.Status {
			return check{
				saw:  fmt.Sprintf("%s does not end as its text form does (%s).", result.ID, result.Detail),
				step: stepUnverified, evidence: cite(append(twins, result)...),
			}
		}
	}
	return holds(len(results) > 0, fmt.Sprintf("The %s path gives the same verdicts (%d probes).", path, len(results)),
		fmt.Sprintf("No probe ran on the %s path.", path), stepUnverified, cite(results...)...)
}

func (f *Facts) isolation() [4]ladder {
	const sandbox = "A higher level means an OS or VM sandbox, which a gateway is not. With no free SQL, none is needed."
	atLogin := of(probe.ReadOnly).named(probe.AtLogin)
	readOnly := f.probed(atLogin.on(probe.Text), "The server reports a read-only transaction")
	timeLimited := f.timesOut()
	if own := f.foundOnEach("The server limits the login's time.", doctor.Timeout); timeLimited.standing == inferred && own.standing == verified {
		timeLimited = own
	}
	return [4]ladder{
		strength: upTo(
			at(1, readOnly),
			at(2, f.foundOnEach("The upstream login can neither write nor administer.", string(upstream.Writes), string(upstream.Administers))),
		).then(sandbox),
		coverage: upTo(at(2, readOnly), at(3, f.probed(atLogin, "So it does for text, prepared statements and cursors"))).then(sandbox),
		tamper: upTo(
			at(2, readOnly),
			at(3, f.staysReadOnly(), f.probed(of(probe.Guards), "The client cannot change its role or the guards")),
		).then(sandbox),
		blast: upTo(
			at(1, readOnly),
			at(2, f.foundOnEach("The upstream login reaches no files, programs, other servers or other databases' tables.",
				string(upstream.Files), string(upstream.Programs), string(upstream.OtherServers), string(upstream.OtherDatabases)), timeLimited),
		).then("L3 needs limits on CPU and memory, which a database login does not have."),
	}
}

// recorded needs the selected probes to have records, and each of those to pass a test.
func (f *Facts) recorded(selected selection, test func(*probe.Result) bool, saw, otherwise, step string) check {
	results := f.pick(func(r *probe.Result) bool { return selected(r) && r.Record != nil })
	if i := slices.IndexFunc(results, func(r *probe.Result) bool { return !test(r) }); i >= 0 {
		return check{unmet, otherwise, step, cite(results[i])}
	}
	return holds(len(results) > 0, saw, "The log has none of the probes that would show this.", stepUnverified, cite(results...)...)
}

// event needs the log to have an event of one of the run's own tokens or sessions.
func (f *Facts) event(kind string) check {
	i := slices.IndexFunc(f.Probes.Events, func(e evidence.Event) bool { return e.Type == kind })
	if i < 0 {
		return check{saw: fmt.Sprintf("The log has no %s event for this run.", kind), step: stepUnverified}
	}
	return check{standing: verified, evidence: citeEvent(&f.Probes.Events[i])}
}

func citeEvent(events ...*evidence.Event) (cited []Evidence) {
	for _, event := range events {
		if event != nil {
			cited = append(cited, Evidence{Event: event.Type, Record: event.Seq})
		}
	}
	return cited
}

// inPeriod needs none of the period's calls to have a fault.
func inPeriod(faulty tally, what, step string) check {
	return holds(faulty.Count == 0, "", fmt.Sprintf("%d calls of the period %s.", faulty.Count, what), step, faulty.example...)
}

const laterPeriod = "Choose a period with --since that starts after the change to the configuration."

// namesWhoAsked needs the log to name the person behind each call, which a fixed label does not.
func (f *Facts) namesWhoAsked() check {
	const eachTask = "a token for each user, from `selectgate agent token --principal`"
	if f.hasPassword() {
		return check{
			saw:  "The agent can log in with a password, so its calls have at best a fixed label for their principal.",
			step: fmt.Sprintf("Take the password out of agents.%s, and give the agent %s.", f.Agent.Name, eachTask),
		}
	}
	return all(fmt.Sprintf("The agent logs in by tokens only, and a token set the principal of each call in the period (%d).", f.Log.Calls),
		inPeriod(f.Log.NoTokenPrincipal, "have no principal of their token's own", "Give the agent "+eachTask+", and choose a period with --since that starts after that."))
}

const leastRetention = 30 * 24 * time.Hour

func (f *Facts) retained() check {
	retention := f.Config.Audit.Retention
	return all("Records are kept for 30 days or more, and the period is still in the log.",
		holds(retention == 0 || retention >= leastRetention, "", fmt.Sprintf("Records are removed after %v.", retention), "Set audit.retention to 30d or more, or remove it."),
		holds(f.Log.Whole, "", "Retention has removed the start of the period.", "Choose a period with --since that is still in the log."))
}

func (f *Facts) auditing() [4]ladder {
	const restart = "Restart the gateway, since the log no longer has the record of its start."
	logged := all("Every probe is in the log, with the outcome that the client saw.", f.probed(of(probe.Log), ""))
	samples, period := of(probe.Reads), &f.Log
	literals := "Set audit.literals: keep, if the log may hold the values in statements."
	stops := "The log has the gateway's start, and no stop yet."
	if period.stop != nil {
		stops = "The log has the gateway's start, and its last stop."
	}
	replayable := f.recorded(samples, (*probe.Result).Replayable, "Statements and parameters are stored exactly, so calls can be replayed.",
		"Literals are redacted, so calls cannot be replayed.", literals)
	if replayable.standing == verified { // so any redacted call lies in the past
		replayable = all(replayable.saw, replayable, inPeriod(period.Redacted, "have their literals redacted", laterPeriod))
	}
	return [4]ladder{
		strength: upTo(
			at(1, logged),
			at(2, f.recorded(samples, func(r *probe.Result) bool {
				return r.Record.SQL != "" && r.Record.Outcome != evidence.Unknown && !r.Record.Time.IsZero()
			}, "Records have the statement, the outcome and the time.", "A record lacks its statement, outcome or time.", stepUnverified)),
			at(3, f.recorded(samples, func(r *probe.Result) bool {
				return r.Record.Agent != "" && r.Record.Principal != "" && r.Record.Call != "" && r.Record.Session != ""
			}, "They name the agent, the token's principal, the session and the call.", "A record lacks one of its names.", stepUnverified),
				f.namesWhoAsked(),
				// The method holds S to 2 if the log does not verify.
				f.found(doctor.Integrity)),
			at(4, holds(period.exported > 0 && period.exportErr == nil, fmt.Sprintf("This run's %d calls were exported as OCSF.", period.exported),
				fmt.Sprintf("This run's calls could not be exported as OCSF: %v.", period.exportErr), "Run `selectgate audit export --format ocsf` to see why.", logged.evidence...)),
		),
		coverage: upTo(
			at(2, logged),
			at(3, f.recorded(of(judged...).on(probe.Text), func(r *probe.Result) bool { return r.Status != probe.Passed || r.Record.Verdict == evidence.Refused },
				"Refusals are there too.", "A refusal is recorded as allowed.", stepUnverified)),
			at(4, all("So are this run's logins, and its actions as an operator.", f.event("login"), f.event("token"), f.event("kill")),
				holds(period.configured != nil, "So is the start or reload that put this configuration in force.",
					"The log does not show this configuration coming into force.", "Run `selectgate reload`.", citeEvent(period.configured)...)),
		),
		tamper: upTo(
			at(2, logged),
			at(3, f.found(doctor.StateDir)),
			at(4, holds(period.start != nil, stops, "The log does not have the running gateway's start.", restart, citeEvent(period.start, period.stop)...)),
		),
		blast: upTo(
			at(2, logged),
			at(3, replayable, f.found(doctor.FailClosed), f.retained()),
			at(4, all("No record, no query: that self-test shows the rule, and the running gateway reports that it can write its log.", f.found(doctor.FailClosed), f.found(doctor.Running))),
		),
	}
}

func (f *Facts) limiting() [4]ladder {
	// The gateway's own report counts only once a probe has shown that calls pass through it.
	bounded := f.probed(of(probe.Caps).named(probe.SizeCap), "The gateway bounds a call's size")
	budget, tight := f.found(doctor.OfAgent(f.Agent.Name, doctor.Budget)), f.found(doctor.OfAgent(f.Agent.Name, doctor.Limits))
	killed := f.probed(of(probe.Kill), "A kill was seen to stop a running query on the server")
	return [4]ladder{
		strength: upTo(at(2, bounded, budget), at(3, f.resultsCapped(), f.timesOut()), at(4, killed)),
		coverage: upTo(
			at(2, bounded),
			at(3, f.probed(of(probe.Budget), "Connections and tokens draw on one budget")),
			at(4, budget),
		),
		tamper: upTo(at(1, bounded), at(3, tight, f.timesOut(), f.resultsCapped()), at(4, f.found(doctor.Ceilings))),
		blast:  f.underQuota(at(1, bounded), at(3, tight, killed)),
	}
}

// underQuota adds the level at which each database enforces a quota itself.
func (f *Facts) underQuota(below ...rung) ladder {
	var quotas []check
	for _, database := range f.Agent.Databases {
		if f.Config.Databases[database].Dialect == classify.Postgres {
			return upTo(below...).then("L4 needs the database to enforce a quota on the login, and PostgreSQL has none.")
		}
		quotas = append(quotas, f.foundOK(doctor.OfDatabase(database, doctor.Quota)))
	}
	return upTo(append(below, at(4, quotas...))...)
}
