package policy

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/config"
	"github.com/selectgate/selectgate/internal/config/scope"
	"github.com/selectgate/selectgate/internal/upstream"
)

// maxTried bounds the tables on which one entry with a wildcard is tried.
const maxTried = 1000

var everyTable, _ = classify.ParsePattern("*")

// Try returns the masks and filters of an agent that cannot be applied, each of which closes its table,
// and the named queries that it cannot call.
// The gateway's own classifier applies each one alone, and the server prepares the result without
// running it. Check comes first, and says if a database does not answer.
func (c *Checker) Try(ctx context.Context, agent *config.Agent) (faults []Fault) {
	// Trusting every table keeps a view from being refused for what lies behind it, which is no fault of the entry.
	bare := classify.Policy{AllowFunctions: agent.Policy.AllowFunctions, TrustTables: []classify.Pattern{everyTable}, NullTokens: true}
	try := func(fault Fault, alone *classify.Policy, tables func(*database) ([]classify.Table, error)) {
		for _, key := range agent.Databases {
			if fault.Kind, fault.What = c.databases[key].try(ctx, agent.Policy, alone, tables); fault.Kind != 0 {
				faults = append(faults, fault)
			}
		}
	}
	for _, mask := range agent.Policy.Masks {
		if alone := bare; mask.Kind == classify.MaskSQL {
			alone.Masks = []classify.Mask{mask}
			try(Fault{Agent: agent.Name, Key: "columns.mask", Entry: mask.Pattern.String(), Line: mask.Line}, &alone,
				func(db *database) ([]classify.Table, error) { return db.withColumn(ctx, mask.Pattern) })
		}
	}
	for _, filter := range agent.Policy.Filters {
		alone := bare
		alone.Filters = []classify.Filter{filter}
		try(Fault{Agent: agent.Name, Key: "rows", Entry: filter.Pattern.String(), Line: filter.Line}, &alone,
			func(db *database) ([]classify.Table, error) { return db.names.matching(filter.Pattern), nil })
	}
	return append(faults, c.tryQueries(ctx, agent)...)
}

// withColumn returns the tables that have a column which matches.
func (db *database) withColumn(ctx context.Context, pattern classify.ColumnPattern) ([]classify.Table, error) {
	tables := db.names.matching(pattern.Table())
	tables = tables[:min(len(tables), maxTried)]
	if err := db.learnColumns(ctx, tables); err != nil {
		return nil, err
	}
	return slices.DeleteFunc(tables, func(table classify.Table) bool {
		return !slices.ContainsFunc(db.columns[table], func(name string) bool { return pattern.Matches(classify.Column{Table: table, Name: name}) })
	}), nil
}

func (db *database) try(ctx context.Context, whole, alone *classify.Policy, find func(*database) ([]classify.Table, error)) (Kind, string) {
	db.Lock()
	if db.names == nil {
		db.Unlock()
		return 0, ""
	}
	tables, err := find(db)
	db.Unlock()

	db.trying.Lock()
	defer db.trying.Unlock()
	var broken, cause string
	if err == nil {
		broken, cause, err = db.apply(ctx, alone, slices.DeleteFunc(tables, func(table classify.Table) bool { return !inScope(whole, table) }))
	}
	switch {
	case err != nil:
		return Unchecked, fmt.Sprintf("cannot be tried until database %q answers: %v", db.key, err)
	case cause != "":
		return Broken, fmt.Sprintf("cannot be applied, which closes %s in database %q: %s", broken, db.key, cause)
	}
	return 0, ""
}

// apply returns the first of the tables to which a policy's one entry cannot be applied, and why.
func (db *database) apply(ctx context.Context, alone *classify.Policy, tables []classify.Table) (broken, cause string, err error) {
	var tried, statements []string
	for _, table := range tables[:min(len(tables), maxTried)] {
		sql := "SELECT * FROM " + upstream.Quote(db.dialect, table.Schema, table.Name)
		verdict, err := db.Judge(ctx, sql, alone)
		if err != nil {
			return "", "", err
		}
		if verdict.Refusal == nil {
			if sent := verdict.Statements[0].Text(sql); sent != sql {
				tried, statements = append(tried, table.String()), append(statements, sent)
			}
		} else if _, cause, ofEntry := strings.Cut(verdict.Refusal.Reason, scope.NotApplied); ofEntry {
			return table.String(), strings.TrimSuffix(cause, "; tell the gateway's operator"), nil
		}
	}
	if statements == nil {
		return "", "", nil
	}
	at, cause, err := db.Prepare(ctx, statements)
	if cause == "" {
		return "", "", err
	}
	return tried[at], cause, nil
}

// inScope goes by the table's name alone.
func inScope(policy *classify.Policy, table classify.Table) bool {
	return scope.Readable(&classify.Policy{AllowTables: policy.AllowTables, DenyTables: policy.DenyTables}, &scope.Relation{Table: table})
}
