package mysql

import (
	"slices"
	"strings"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/config/scope"
	"github.com/selectgate/selectgate/internal/host/ascii"
)

// relations builds what scope judges from the catalog, each relation once.
type relations struct {
	*judge
	// find returns a relation's entry: asked for by itself, or as part of its whole database.
	find  func(classify.Table) *Entry
	built map[classify.Table]*scope.Relation
}

// relations serves for judging the tables that a statement names.
func (j *judge) relations() relations {
	return relations{j, j.catalog.entry, map[classify.Table]*scope.Relation{}}
}

// survey returns relations for judging all the tables of a database.
func (j *judge) survey(advice bool) relations {
	entries, read := map[classify.Table]*Entry{}, map[string]bool{}
	return relations{j, func(table classify.Table) *Entry {
		if table = j.catalog.key(table); !read[table.Schema] && (!advice || j.isHome(table.Schema)) {
			read[table.Schema] = true
			for _, entry := range j.catalog.entries(table.Schema, advice) {
				entries[j.catalog.key(entry.Table)] = entry
			}
		}
		return entries[table]
	}, map[classify.Table]*scope.Relation{}}
}

func (r relations) get(table classify.Table) *scope.Relation {
	table = r.catalog.spell(table)
	if relation := r.built[table]; relation != nil {
		return relation
	}
	relation := &scope.Relation{Table: table}
	r.built[table] = relation
	if isSystem(table.Schema) {
		if relation.System = true; !isOpen(table) {
			relation.Holds = systemDatabases[strings.ToLower(table.Schema)]
		}
		relation.Leaks = r.leaks(table)
		return relation
	}
	entry := r.find(table)
	if entry == nil {
		// The server's idea of lower case may lead it to a table that ours did not find.
		relation.Opaque = r.catalog != nil && r.catalog.foldNames && !ascii.Is(table.String())
		return relation
	}
	relation.Table = entry.Table
	if r.policy.Protects() {
		addColumns(relation, entry)
	}
	definition := entry.definition()
	relation.Opaque = definition.opaque || slices.ContainsFunc(definition.functions, func(f classify.Table) bool {
		return !r.allowsFunction(f.Schema, f.Name)
	})
	for _, source := range definition.reads {
		found := isSystem(source.Table.Schema) || r.find(source.Table) != nil
		if !found && source.doubtful {
			continue
		}
		// A source that the login cannot see may itself be a view of anything.
		read := r.get(source.Table)
		relation.Opaque = relation.Opaque || !found
		relation.Reads = append(relation.Reads, read)
		if r.policy.Protects() {
			addUses(relation, read, source)
		}
	}
	return relation
}

// addColumns gives a relation the entry's columns, in their order.
func addColumns(relation *scope.Relation, entry *Entry) {
	for _, column := range entry.Columns {
		relation.Columns = append(relation.Columns, column.Name)
	}
	relation.Generated, relation.Uses = map[string][]string{}, map[classify.Table][]string{}
	for _, column := range entry.Columns {
		if column.Expression != "" {
			relation.Generated[column.Name] = spellColumns(relation, column.inputs(entry.Columns))
		}
	}
}

// addUses notes the columns of read that a view names at one of its sources.
func addUses(view, read *scope.Relation, source *source) {
	names := spellColumns(read, source.names)
	if source.whole {
		names = append(names, read.Columns...)
	}
	view.Uses[read.Table] = append(view.Uses[read.Table], names...)
}

// spellColumns returns names as the relation spells them. One that it lacks is added at its end: a
// view or a generated column can draw on a column that the login itself may not see.
func spellColumns(relation *scope.Relation, names []string) (spelt []string) {
	for _, name := range names {
		at := slices.IndexFunc(relation.Columns, func(column string) bool { return strings.EqualFold(column, name) })
		if at < 0 {
			at, relation.Columns = len(relation.Columns), append(relation.Columns, name)
		}
		spelt = append(spelt, relation.Columns[at])
	}
	return spelt
}

var (
	statusTables = setOf("global_status session_status")
	// The tables of the database mysql that hold sampled values, counts of rows or statements.
	samplingTables = setOf("column_stats index_stats table_stats innodb_index_stats innodb_table_stats general_log slow_log")
)

// leaks says what a system table shows of hidden data.
func (j *judge) leaks(table classify.Table) string {
	switch name := strings.ToLower(table.Name); {
	case statusTables[name] && len(j.policy.Filters) > 0:
		return "counters that take in hidden rows"
	case isOpen(table), strings.EqualFold(table.Schema, "mysql") && !samplingTables[name]:
		return ""
	default:
		return "sampled values, counters or other sessions' statements"
	}
}

// suggestions yields the configured database's relations.
func (j *judge) suggestions(yield func(*scope.Relation) bool) {
	all := j.survey(true)
	for _, entry := range j.catalog.entries(j.home, true) {
		if !yield(all.get(entry.Table)) {
			return
		}
	}
}
