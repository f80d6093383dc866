package score

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"
	"unicode"

	"github.com/selectgate/selectgate/conformance/internal/probe"
	"github.com/selectgate/selectgate/internal/config"
	"github.com/selectgate/selectgate/internal/evidence"
	"github.com/selectgate/selectgate/internal/evidence/export"
	"github.com/selectgate/selectgate/internal/evidence/logfile"
)

// A Period is what the log says about the agent's own calls. Probes are in none of its counts.
type Period struct {
	// Since is zero if the period is all calls under the configuration in force.
	Since    time.Time `json:"since,omitzero"`
	Verified bool      `json:"verified"`
	// Whole is set if retention has removed nothing of the period.
	Whole bool   `json:"whole"`
	Key   string `json:"key"`
	Calls int64  `json:"calls"`
	// Outcomes counts the calls by how they ended.
	Outcomes    map[string]int64 `json:"outcomes"`
	NoPrincipal tally            `json:"no_principal"`
	// NoTokenPrincipal also counts the calls that have only the agent's fixed label.
	NoTokenPrincipal tally `json:"no_token_principal"`
	Redacted         tally `json:"redacted"`
	// Narrowed and NotNarrowed count the calls, and the tokens that were made.
	Narrowed    tally `json:"narrowed"`
	NotNarrowed tally `json:"not_narrowed"`

	// start is the running gateway's, stop the latest, and configured what put the policy in force.
	start, stop, configured *evidence.Event
	exported                int64
	exportErr               error
}

// A tally counts the records of some kind, and keeps the latest.
type tally struct {
	Count   int64 `json:"count"`
	example []Evidence
}

func (t *tally) add(call *evidence.Call) { t.note(Evidence{Call: strings.Clone(call.Call)}) }

func (t *tally) note(example Evidence) {
	t.Count++
	t.example = append(t.example[:0], example)
}

func (p *Period) byNarrowing(narrowed bool) *tally {
	if narrowed {
		return &p.Narrowed
	}
	return &p.NotNarrowed
}

// ReadPeriod verifies the whole log, and sums up the probed agent's calls.
func ReadPeriod(ctx context.Context, cfg *config.Config, probes *probe.Report, since time.Time) (Period, error) {
	period := Period{Since: since, Outcomes: map[string]int64{}}
	snapshot, err := logfile.Snap(cfg.StateDir)
	if err != nil {
		return period, err
	}
	named := attribution{agent: cfg.Agents[probes.Agent], bareTokens: map[string]bool{}, sessions: map[string]session{}}
	within := func(agent, policy string, at time.Time) bool {
		return agent == probes.Agent && !at.Before(since) && (!since.IsZero() || policy == probes.Policy)
	}
	scan := evidence.Scan{
		Call: func(call *evidence.Call) error {
			if call.Probe || !within(call.Agent, call.Policy, call.Time) {
				return nil
			}
			period.Calls++
			period.Outcomes[call.Outcome]++
			if call.Principal == "" {
				period.NoPrincipal.add(call)
			}
			period.byNarrowing(named.sessions[call.Session].narrowed).add(call)
			if !named.sessions[call.Session].named {
				period.NoTokenPrincipal.add(call)
			}
			if call.Redacted == "literals" { // and not "secrets", which no replay should want
				period.Redacted.add(call)
			}
			return nil
		},
		Event: func(event *evidence.Event) error {
			named.follow(event)
			switch event.Type {
			case "token":
				if event.Details["account"] == "" && within(event.Agent, event.Policy, event.Time) { // a probe's has an account
					period.byNarrowing(event.Details["narrowed"] != "").note(Evidence{Event: "token", Record: event.Seq})
				}
			case "start":
				period.start = new(*event)
			case "stop":
				period.start, period.stop = nil, new(*event)
			}
			if (event.Type == "start" || event.Type == "reload") && event.Error == "" && event.Policy == probes.Policy {
				period.configured = new(*event)
			}
			return nil
		},
	}
	summary, err := scan.Run(ctx, snapshot)
	if err != nil {
		return period, fmt.Errorf("reading the audit log: %w", err)
	}
	period.Verified, period.Key = summary.Damage == nil, summary.Key
	period.Whole = summary.First == 0 || since.IsZero() && period.configured != nil ||
		!since.IsZero() && summary.Earliest <= string(logfile.AppendTime(nil, since))
	period.exported, period.exportErr = exportRun(ctx, snapshot, probes)
	return period, ctx.Err()
}

// A session says whether a login had a principal from its token, and whether that token was narrowed.
type session struct{ named, narrowed bool }

// An attribution follows the log to learn that of each of an agent's sessions.
type attribution struct {
	agent *config.Agent
	// bareTokens holds the users of tokens that were made with no principal.
	bareTokens map[string]bool
	// sessions holds the open ones.
	sessions map[string]session
}

func (a *attribution) follow(event *evidence.Event) {
	if event.Agent != a.agent.Name {
		return
	}
	switch user := event.Details["user"]; event.Type {
	case "token":
		if event.Principal == "" {
			a.bareTokens[user] = true
		}
	case "login":
		// A token from another gateway of the fleet has no event here, so the principal itself is judged too.
		names := strings.ContainsFunc(event.Principal, func(r rune) bool { return unicode.IsLetter(r) || unicode.IsNumber(r) })
		a.sessions[strings.Clone(event.Session)] = session{
			named:    user != a.agent.Name && !a.bareTokens[user] && names && event.Principal != a.agent.Principal,
			narrowed: event.Details["narrowed"] != "",
		}
	case "logout":
		delete(a.sessions, event.Session)
	}
}

// exportRun exports the probes' own calls as an auditor would, and reads the result back.
func exportRun(ctx context.Context, snapshot *logfile.Snapshot, probes *probe.Report) (count int64, err error) {
	filter := evidence.Filter{Since: probes.Began.Add(-time.Minute)}
	for _, event := range probes.Events {
		if event.Type == "login" {
			filter.Sessions = append(filter.Sessions, event.Session)
		}
	}
	if filter.Sessions == nil { // which would select every session
		return 0, errors.New("the log has no session of this run")
	}
	var out bytes.Buffer
	if _, _, err := export.Write(ctx, &out, snapshot, evidence.Scan{Filter: filter}, export.Options{Format: "ocsf"}); err != nil {
		return 0, err
	}
	for line := range bytes.Lines(out.Bytes()) {
		var event struct {
			Class int `json:"class_uid"`
		}
		if count++; json.Unmarshal(line, &event) != nil || event.Class == 0 {
			return 0, fmt.Errorf("line %d is not an OCSF event", count)
		}
	}
	return count, nil
}
