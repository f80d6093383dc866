package policy

import (
	"context"
	"fmt"
	"slices"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/config"
)

// protectingEntries returns the entries under columns and rows.
func protectingEntries(agent *config.Agent) (entries []entry) {
	ofColumn := func(key string, line int, pattern classify.ColumnPattern) entry {
		fault := Fault{Agent: agent.Name, Key: key, Entry: pattern.String(), Line: line, Vital: pattern.Exact()}
		return entry{fault, func(ctx context.Context, db *database) (outcome, error) {
			return db.findColumn(ctx, pattern, key == "columns.deny")
		}}
	}
	for _, denied := range agent.Policy.DenyColumns {
		entries = append(entries, ofColumn("columns.deny", denied.Line, denied.Pattern))
	}
	for _, mask := range agent.Policy.Masks {
		entries = append(entries, ofColumn("columns.mask", mask.Line, mask.Pattern))
	}
	for _, filter := range agent.Policy.Filters {
		fault := Fault{Agent: agent.Name, Key: "rows", Entry: filter.Pattern.String(), Line: filter.Line, Vital: filter.Pattern.Exact()}
		entries = append(entries, entry{fault, func(_ context.Context, db *database) (outcome, error) { return db.findTable(filter.Pattern), nil }})
	}
	return entries
}

// VitalEntries names an agent's vital entries and the databases in which they must match. It is empty
// if there are none. While it stays the same, a check that has passed need not be made again.
func VitalEntries(cfg *config.Config, agent *config.Agent) (text string) {
	for _, e := range protectingEntries(agent) {
		if e.Vital {
			text += fmt.Sprintf("%s %q\n", e.Key, e.Entry)
		}
	}
	for _, key := range agent.Databases {
		if text != "" {
			text += fmt.Sprintf("in %q at %q\n", cfg.Databases[key].Database, cfg.Databases[key].Servers())
		}
	}
	return text
}

// columnsAtOnce is how many tables one question lists the columns of.
const columnsAtOnce = 200

// learnColumns asks for the columns of those tables that it has not asked for yet.
func (db *database) learnColumns(ctx context.Context, tables []classify.Table) error {
	unknown := slices.DeleteFunc(slices.Clone(tables), func(table classify.Table) bool { return db.columns[table] != nil })
	if len(unknown) == 0 {
		return nil
	}
	listed, err := db.Columns(ctx, unknown)
	if err != nil {
		return err
	}
	for _, table := range unknown {
		db.columns[table] = append([]string{}, listed[table]...)
	}
	return nil
}

func (db *database) findColumn(ctx context.Context, pattern classify.ColumnPattern, denies bool) (got outcome, err error) {
	written, _ := pattern.Name()
	tables := db.names.matching(pattern.Table())
	if len(tables) == 0 {
		got.nearest = db.names.nearestTable(pattern.Table())
		if got.name != "" {
			got.name += "." + written
		}
		return got, nil
	}
	for some := range slices.Chunk(tables, columnsAtOnce) {
		if err := db.learnColumns(ctx, some); err != nil {
			return got, err
		}
		for _, table := range some {
			for _, name := range db.columns[table] {
				column := classify.Column{Table: table, Name: name}
				if pattern.Matches(column) {
					return outcome{matched: true}, nil
				}
				got.consider(written, name, column.String())
			}
		}
	}
	// A login from `selectgate grants` has no grant for a denied column, so MySQL does not show it.
	for _, table := range tables[:min(len(tables), columnsAtOnce)] {
		if denies && !got.unseen && err == nil {
			got.unseen, err = db.MayHide(ctx, table)
		}
	}
	return got, err
}
