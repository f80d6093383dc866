package doctor

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync/atomic"

	"github.com/selectgate/selectgate/audit"
	"github.com/selectgate/selectgate/internal/config"
	"github.com/selectgate/selectgate/internal/gate"
	"github.com/selectgate/selectgate/internal/server/admin"
)

// checkRunning also returns the gateway's status, if cfg is the configuration in force.
func checkRunning(ctx context.Context, cfg *config.Config) (Finding, *gate.Status) {
	answer, err := admin.Send(ctx, cfg.StateDir, admin.Request{Action: admin.Status})
	switch {
	case errors.Is(err, admin.ErrNotRunning):
		return Finding{ID: Running, Severity: Warning, Summary: "the gateway is not running", Fix: "Run `selectgate serve`."}, nil
	case err != nil:
		return Finding{ID: Running, Severity: Problem, Summary: "the gateway does not answer", Details: []string{err.Error()}, Fix: "Run doctor as the gateway's user, and read the gateway's own log."}, nil
	case answer.Status.Policy != cfg.Hash:
		return Finding{ID: Running, Severity: Warning, Summary: "the gateway runs under another configuration than this file's", Fix: "Run `selectgate reload`."}, nil
	case len(answer.Status.Problems) > 0 && cfg.Fleet.Address != "":
		return Finding{
			ID: Running, Severity: Problem, Summary: "the gateway reports trouble with its fleet or its state folder", Details: answer.Status.Problems,
			Fix: "See that every gateway runs, reaches the store, has the same configuration and can write its disk. `selectgate status` lists them.",
		}, &answer.Status
	case len(answer.Status.Problems) > 0:
		return Finding{
			ID: Running, Severity: Problem, Summary: "the gateway cannot write to its state folder", Details: answer.Status.Problems,
			Fix: "Free some space or mend the disk. The gateway keeps trying.",
		}, &answer.Status
	}
	return passed(Running, "the gateway runs under this configuration (policy %s)", cfg.Hash), &answer.Status
}

const reinstall = "This program is faulty. Install a release of selectgate."

// checkCeilings tries the configuration's reader on limits that it must refuse.
func checkCeilings() Finding {
	accepts := func(limit string) bool {
		_, err := config.Parse([]byte("databases: {d: {dsn: 'postgres://u@localhost/d'}}\nlimits: {"+limit+"}\n"), "self-test.yaml")
		return err == nil
	}
	finding := Finding{ID: Ceilings, Severity: Problem, Summary: "self-test: the configuration's limits are not held to their ceilings", Fix: reinstall}
	for _, limit := range []struct{ key, usual, huge string }{
		{"statement_timeout", "30s", "1000h"}, {"max_rows", "100", "1e12"}, {"max_bytes", "1MiB", "100TiB"},
		{"max_connections", "10", "1e12"}, {"max_running", "10", "1e12"}, {"calls_per_minute", "100", "1e12"},
	} {
		if !accepts(limit.key+": "+limit.usual) || accepts(limit.key+": "+limit.huge) || accepts(limit.key+": 0") {
			finding.Details = append(finding.Details, limit.key)
		}
	}
	if finding.Details != nil {
		return finding
	}
	return passed(Ceilings, "self-test: a configuration with a limit of zero, or one over its ceiling, is refused")
}

// checkFailClosed breaks the disk under a scratch log. Doing that to the real one would stop every agent.
func checkFailClosed() Finding {
	dir, err := os.MkdirTemp("", "selectgate-self-test-")
	if err != nil {
		return Finding{ID: FailClosed, Severity: Warning, Summary: "the self-test on a scratch log could not run", Details: []string{err.Error()}, Fix: "Set TMPDIR to a folder that this user can write."}
	}
	defer os.RemoveAll(dir) //nolint:errcheck // it holds nothing of value
	if err := testScratchLog(dir); err != nil {
		return Finding{ID: FailClosed, Severity: Problem, Summary: "the self-test on a scratch log failed", Details: []string{err.Error()}, Fix: "Check the disk under TMPDIR. If it is sound: " + reinstall}
	}
	return passed(FailClosed, "self-test on a scratch log: a statement gets its receipt only after a sync, and none when the sync fails")
}

func testScratchLog(dir string) error {
	var broken, synced atomic.Bool
	log, err := audit.Open(dir, audit.Options{Warn: func(string) {}, Sync: func(file *os.File) error {
		if broken.Load() {
			return errors.New("the disk was broken on purpose")
		}
		defer synced.Store(true)
		return file.Sync()
	}})
	if err != nil {
		return err
	}
	defer log.Close() //nolint:errcheck // its disk is broken by then
	const sql = "SELECT 1"
	synced.Store(false)
	switch receipt, err := log.Intend(audit.Intent{SQL: sql}); {
	case err != nil:
		return err
	case !synced.Load() || !receipt.Covers(sql):
		return errors.New("a statement got no receipt, or got it before a sync")
	}
	broken.Store(true)
	if receipt, err := log.Intend(audit.Intent{SQL: sql}); err == nil || receipt.Covers(sql) {
		return errors.New("a statement got a receipt although the sync failed")
	}
	return nil
}

// The checks on an agent.
const (
	Scope     = "scope"
	Principal = "principal"
	Limits    = "limits"
	Budget    = "budget"
)

func examineAgent(agent *config.Agent, inForce *gate.Status) Report {
	id := func(check string) string { return OfAgent(agent.Name, check) }
	report := Report{
		passed(id(Scope), "tables.allow is %v", agent.Policy.AllowTables),
		passed(id(Principal), "it acts for %s", agent.Principal),
		checkLimits(agent),
	}
	if len(agent.Policy.AllowTables) == 0 {
		report[0].Severity, report[0].Summary = Warning, "it has no tables.allow, so any table that is not denied is open to it, new ones too"
		report[0].Fix = fmt.Sprintf("List the tables that it needs in agents.%s.tables.allow.", agent.Name)
	}
	if agent.Principal == "" {
		report[1].Severity, report[1].Summary = Warning, "the log will not say on whose behalf it acts, unless each token does"
		report[1].Fix = fmt.Sprintf("Set agents.%s.principal.", agent.Name)
	}
	if inForce == nil {
		return report
	}
	for _, status := range inForce.Agents {
		if usage := status.Usage; status.Name == agent.Name {
			report = append(report, passed(id(Budget), "the running gateway reports one budget for all its logins: %d connections, %d running calls, %d calls a minute",
				usage.Connections.Limit, usage.Running.Limit, usage.Calls.Limit))
		}
	}
	return report
}
