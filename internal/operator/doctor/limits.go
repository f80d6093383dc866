package doctor

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/config"
	"github.com/selectgate/selectgate/internal/config/scope"
	"github.com/selectgate/selectgate/internal/upstream"
	"github.com/selectgate/selectgate/internal/upstream/inspect"
)

// The checks on a database that tell a real bound from one in name only. Closed is made for one agent.
const (
	Quota  = "quota"
	Closed = "closed"
)

// Past these, a limit counts as very large. A budget or a rate does at largeFactor times its default.
const (
	largeTimeout = 10 * time.Minute
	largeRows    = 1_000_000
	largeFactor  = 100
)

func checkLimits(agent *config.Agent) Finding {
	limits, usual := agent.Limits, config.DefaultLimits()
	finding := passed(OfAgent(agent.Name, Limits), "a call may take %v, and return %d rows and %d bytes", limits.StatementTimeout, limits.MaxRows, limits.MaxBytes)
	var keys, steps []string
	for _, limit := range []struct {
		key         string
		value, most int64
		unit        time.Duration // zero for a count
	}{
		{"statement_timeout", int64(limits.StatementTimeout), int64(largeTimeout), time.Minute},
		{"max_rows", limits.MaxRows, largeRows, 0},
		{"calls_per_minute", limits.CallsPerMinute, largeFactor * usual.CallsPerMinute, 0},
		{"refusals_per_minute", limits.RefusalsPerMinute, largeFactor * usual.RefusalsPerMinute, 0},
		{"rows_per_hour", limits.RowsPerHour, largeFactor * usual.RowsPerHour, 0},
		{"bytes_per_hour", limits.BytesPerHour, largeFactor * usual.BytesPerHour, 0},
		{"time_per_hour", int64(limits.TimePerHour), largeFactor * int64(usual.TimePerHour), time.Minute},
		{"log_bytes_per_hour", limits.LogBytesPerHour, largeFactor * usual.LogBytesPerHour, 0},
	} {
		if limit.value <= limit.most {
			continue
		}
		most := fmt.Sprint(limit.most)
		if limit.unit != 0 {
			most = fmt.Sprintf("%dm", limit.most/int64(limit.unit))
		}
		keys, steps = append(keys, limit.key), append(steps, limit.key+" to "+most)
	}
	if keys != nil {
		finding.Severity, finding.Summary = Warning, "these limits are very large: "+strings.Join(keys, ", ")
		finding.Fix = fmt.Sprintf("In agents.%s.limits, lower %s, or less.", agent.Name, strings.Join(steps, ", "))
	}
	return finding
}

// checkQuota is for MySQL and MariaDB. PostgreSQL has no quota on a login's work.
func (e *exam) checkQuota() Finding {
	most := largeFactor * config.DefaultLimits().CallsPerMinute * 60
	if e.QueriesPerHour > 0 && e.QueriesPerHour <= most {
		return passed(e.id(Quota), "the server holds the login to %d statements an hour", e.QueriesPerHour)
	}
	return Finding{
		ID: e.id(Quota), Severity: Note, Summary: "the server sets the login no quota, or a very large one",
		Fix: fmt.Sprintf("Give the login a MAX_QUERIES_PER_HOUR of at most %d, with ALTER USER. The gateway's own statements count against it too.", most),
	}
}

// checkClosed looks for a table that exists and that the agent cannot read.
func (e *exam) checkClosed(ctx context.Context, db inspect.Database, agent *config.Agent) Finding {
	id := e.id(Closed)
	inventory, err := db.Inventory(ctx, agent.Policy)
	if err != nil {
		return Finding{
			ID: id, Severity: Warning, Summary: "the tables could not be listed", Details: []string{err.Error()},
			Fix: "Let the login read the server's catalogs.",
		}
	}
	// A view holds no data of its own, and MySQL's other databases are closed with no scope at all.
	tables := slices.DeleteFunc(inventory.Relations, func(r upstream.Relation) bool {
		return r.View || e.target.Dialect == classify.MySQL && !strings.EqualFold(r.Schema, e.target.Database)
	})
	for _, table := range tables {
		switch {
		case !scope.Readable(agent.Policy, &scope.Relation{Table: table.Table}):
			return passed(id, "the agent's scope closes a table that exists: %s", table.Table)
		case table.Withheld:
			return passed(id, "the login's grants close a table that exists: %s", table.Table)
		}
	}
	// MySQL hides a table from a login with no grant on it, so there the scope has to say that some are left out.
	unnamed := &scope.Relation{Table: classify.Table{Schema: e.target.Database, Name: "\x00"}}
	if inventory.Partial && (len(agent.Policy.DenyTables) > 0 || !scope.Readable(agent.Policy, unnamed)) {
		return passed(id, "the agent's scope leaves tables out, and the login is granted the others one by one, so the server hides the rest")
	}
	return Finding{
		ID: id, Severity: Note, Summary: "the agent can read every table that the login can see, so nothing is known to be closed",
		Fix: fmt.Sprintf("List only the tables that it needs in agents.%s.tables.allow.", agent.Name),
	}
}
