package policy

import (
	"context"
	"fmt"
	"io"
	"math"
	"slices"
	"strings"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/config"
	"github.com/selectgate/selectgate/internal/config/scope"
	"github.com/selectgate/selectgate/internal/evidence/export"
	"github.com/selectgate/selectgate/internal/upstream"
	"github.com/selectgate/selectgate/internal/upstream/inspect"
)

// A TableAccess is what an agent gets of one table. The JSON names are those of `policy show --json`.
type TableAccess struct {
	Database string `json:"database"`
	Table    string `json:"table"`
	// Access is "open", "filtered" or "closed".
	Access string `json:"access"`
	// Refusal is what the agent is told of a closed table, if the name alone does not close it.
	Refusal string         `json:"refusal,omitempty"`
	Reasons []Reason       `json:"reasons,omitempty"`
	Columns []ColumnAccess `json:"columns,omitempty"`
}

// A ColumnAccess is what an agent gets of one column of a table that it can read.
type ColumnAccess struct {
	Column string `json:"column"`
	// Access is "open", "masked" or "denied".
	Access  string   `json:"access"`
	Reasons []Reason `json:"reasons,omitempty"`
}

// Show returns what an agent can read of each table in one of its databases, as the gateway's classifier
// judges a SELECT * of it. The server's own catalogs are left out, unless tables.allow names one.
func Show(ctx context.Context, cfg *config.Config, agent *config.Agent, database string) ([]TableAccess, error) {
	shown, _, err := Find(ctx, cfg, agent, database, "", math.MaxInt)
	return shown, err
}

// Find is Show for the first few tables that have the text in their name or in a column's. It only counts
// the rest, since judging one takes a round trip.
func Find(ctx context.Context, cfg *config.Config, agent *config.Agent, database, text string, most int) (shown []TableAccess, more int64, err error) {
	target, anyToken := cfg.Databases[database], withAnyToken(agent.On(database).Policy)
	db := inspect.Open(target)
	defer db.Close()
	names, err := db.Names(ctx)
	if err != nil {
		return nil, 0, err
	}
	named, err := throughQueries(ctx, db, target.Dialect, anyToken)
	if err != nil {
		return nil, 0, err
	}
	tables := slices.DeleteFunc(names.Tables, func(t classify.Table) bool {
		elsewhere := target.Dialect == classify.MySQL && t.Schema != target.Database && len(agent.Policy.AllowTables) == 0
		return (system(t) || elsewhere) && !scope.Named(agent.Policy, t)
	})
	text = strings.ToLower(text)
	matches := func(name string) bool { return strings.Contains(strings.ToLower(name), text) }
	for some := range slices.Chunk(tables, columnsAtOnce) {
		columns, err := db.Columns(ctx, slices.DeleteFunc(slices.Clone(some), func(t classify.Table) bool { return !inScope(agent.Policy, t) }))
		if err != nil {
			return nil, 0, err
		}
		for _, table := range some {
			if !matches(table.String()) && !slices.ContainsFunc(columns[table], matches) {
				continue
			} else if len(shown) == most {
				more++
				continue
			}
			access := TableAccess{Database: database, Table: table.String(), Access: "closed", Reasons: tableReasons(cfg, agent, table)}
			switch {
			case !inScope(agent.Policy, table):
			case agent.Policy.NoFreeSQL && named.by[table] == nil:
				access.Refusal = "free_sql is false, and none of the agent's queries reads it"
			case agent.Policy.NoFreeSQL:
				access.Reasons = append(access.Reasons, named.by[table]...)
				access.fill(agent.Policy, table, columns[table], &named.Verdict)
			default:
				verdict, err := db.Judge(ctx, "SELECT * FROM "+upstream.Quote(target.Dialect, table.Schema, table.Name), anyToken)
				if err != nil {
					return nil, 0, err
				}
				access.fill(agent.Policy, table, columns[table], verdict)
			}
			shown = append(shown, access)
		}
	}
	return shown, more, nil
}

func (a *TableAccess) fill(policy *classify.Policy, table classify.Table, columns []string, verdict *classify.Verdict) {
	if verdict.Refusal != nil {
		a.Refusal, _, _ = strings.Cut(verdict.Refusal.Reason, "; ") // the rest is advice for a client
		return
	}
	if a.Access = "open"; slices.Contains(verdict.Filtered, table) {
		a.Access = "filtered"
	}
	for _, name := range columns {
		column := classify.Column{Table: table, Name: name}
		access := ColumnAccess{Column: name, Access: "open", Reasons: columnReasons(policy, column)}
		if slices.Contains(verdict.Masked, column) {
			access.Access = "masked"
		} else if (policy.Protects() || policy.NoFreeSQL) && !slices.Contains(verdict.Columns, column) {
			access.Access = "denied"
		}
		a.Columns = append(a.Columns, access)
	}
}

// PrintAccess writes what Show returns for a terminal.
func PrintAccess(w io.Writer, tables []TableAccess) error {
	var out strings.Builder
	line := func(format string, args ...any) {
		out.WriteString(export.Printable(fmt.Sprintf(format, args...)) + "\n")
	}
	because := func(reasons []Reason) (text string) {
		for _, reason := range reasons {
			text += "  " + reason.String()
		}
		return text
	}
	for i, table := range tables {
		if i == 0 || table.Database != tables[i-1].Database {
			line("Database %s", table.Database)
		}
		line("%-8s %s%s", table.Access, table.Table, because(table.Reasons))
		if table.Refusal != "" {
			line("%9s%s", "", table.Refusal)
		}
		var open []string
		for _, column := range table.Columns {
			if column.Access == "open" {
				open = append(open, column.Column)
			} else {
				line("%9s%-6s %s%s", "", column.Access, column.Column, because(column.Reasons))
			}
		}
		if open != nil {
			line("%9s%-6s %s", "", "open", strings.Join(open, ", "))
		}
	}
	if len(tables) == 0 {
		line("The upstream login sees no table.")
	}
	_, err := io.WriteString(w, out.String())
	return err
}
