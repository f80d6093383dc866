package policy

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/config"
	"github.com/selectgate/selectgate/internal/upstream"
)

// names are a database's, with its tables also by their names in lower case.
type names struct {
	*upstream.Names
	byName map[string][]classify.Table
}

func index(listed *upstream.Names) *names {
	n := &names{listed, map[string][]classify.Table{}}
	for _, table := range listed.Tables {
		key := strings.ToLower(table.Name)
		n.byName[key] = append(n.byName[key], table)
	}
	return n
}

// matching returns the tables that a pattern covers.
func (n *names) matching(pattern classify.Pattern) (tables []classify.Table) {
	candidates := n.Tables
	if name, literal := pattern.Name(); literal || !strings.Contains(name, "*") {
		candidates = n.byName[strings.ToLower(name)]
	}
	for _, table := range candidates {
		if pattern.Matches(table) {
			tables = append(tables, table)
		}
	}
	return tables
}

// nearestTable compares only the parts that the pattern spells out.
func (n *names) nearestTable(pattern classify.Pattern) (best nearest) {
	schema, _ := pattern.Schema()
	name, _ := pattern.Name()
	for _, table := range n.Tables {
		switch {
		case schema == "*":
			best.consider(name, table.Name, table.String())
		case name == "*":
			best.consider(schema, table.Schema, table.Schema+".*")
		default:
			best.consider(schema+"."+name, table.String(), table.String())
		}
	}
	return best
}

// tableEntries returns the entries under tables and functions.
func tableEntries(agent *config.Agent) (entries []entry) {
	for _, list := range []struct {
		key      string
		patterns []classify.Pattern
	}{{"tables.allow", agent.Policy.AllowTables}, {"tables.deny", agent.Policy.DenyTables}, {"tables.trust", agent.Policy.TrustTables}} {
		for _, pattern := range list.patterns {
			entries = append(entries, entry{Fault{Agent: agent.Name, Key: list.key, Entry: pattern.String()}, func(ctx context.Context, db *database) (outcome, error) {
				got := db.findTable(pattern)
				if got.matched || list.key != "tables.deny" {
					return got, nil
				}
				var err error
				got.unseen, err = db.MayHide(ctx, db.literal(pattern))
				return got, err
			}})
		}
	}
	for _, name := range agent.Policy.AllowFunctions {
		entries = append(entries, entry{Fault{Agent: agent.Name, Key: "functions.allow", Entry: name}, func(ctx context.Context, db *database) (outcome, error) {
			return db.findFunction(ctx, name)
		}})
	}
	return entries
}

func (db *database) findTable(pattern classify.Pattern) outcome {
	if len(db.names.matching(pattern)) > 0 {
		return outcome{matched: true}
	}
	got := outcome{nearest: db.names.nearestTable(pattern)}
	first, _ := pattern.Schema()
	isSchema := slices.ContainsFunc(db.names.Tables, func(t classify.Table) bool { return strings.EqualFold(t.Schema, first) })
	if tables := db.names.byName[strings.ToLower(first)]; len(tables) > 0 && !isSchema {
		got.name = tables[0].String()
		got.advice = fmt.Sprintf("an entry here is schema.table, and %s is a table; a column goes under columns.deny", first)
	}
	return got
}

// literal reads a pattern as the name of one table. Without a schema, that is in the database's own.
func (db *database) literal(pattern classify.Pattern) (table classify.Table) {
	table.Name, _ = pattern.Name()
	if table.Schema, _ = pattern.Schema(); table.Schema == "*" {
		table.Schema = db.home
	}
	return table
}

func (db *database) findFunction(ctx context.Context, name string) (got outcome, err error) {
	only := classify.Policy{AllowFunctions: []string{name}}
	for _, function := range db.names.Functions {
		if only.AllowsFunction(function.Schema, function.Name) {
			return outcome{matched: true}, nil
		}
		if qualified := function.Schema + "." + function.Name; strings.Contains(name, ".") {
			got.consider(name, qualified, qualified)
		} else {
			got.consider(name, function.Name, qualified)
		}
	}
	got.matched, err = db.HasUnlisted(ctx, name)
	return got, err
}
