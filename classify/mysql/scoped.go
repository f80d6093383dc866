package mysql

import (
	"cmp"
	"encoding/hex"
	"slices"
	"strconv"
	"strings"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/classify/mysql/internal/lex"
	"github.com/selectgate/selectgate/internal/config/scope"
)

// With catalog: scoped, the tables of information_schema and the SHOW statements get a condition that
// leaves out what the agent cannot read.

// A listing names the columns by which a table of information_schema speaks of an object.
type listing struct{ schema, table, column, key string }

var listings = byName(map[listing]string{
	{"TABLE_SCHEMA", "TABLE_NAME", "", ""}: `tables tables_extensions views partitions periods table_privileges role_table_grants
		view_routine_usage view_table_usage`,
	{"TABLE_SCHEMA", "TABLE_NAME", "COLUMN_NAME", ""}:          "columns columns_extensions column_privileges role_column_grants st_geometry_columns",
	{"TABLE_SCHEMA", "TABLE_NAME", "", "INDEX_NAME"}:           "statistics",
	{"TABLE_SCHEMA", "TABLE_NAME", "", "CONSTRAINT_NAME"}:      "key_column_usage key_period_usage table_constraints",
	{"CONSTRAINT_SCHEMA", "TABLE_NAME", "", "CONSTRAINT_NAME"}: "referential_constraints table_constraints_extensions",
	{"EVENT_OBJECT_SCHEMA", "EVENT_OBJECT_TABLE", "", ""}:      "triggers",
	{"SCHEMA_NAME", "", "", ""}:                                "schemata schemata_extensions",
	{"CONSTRAINT_SCHEMA", "", "", ""}:                          "check_constraints",
	{"ROUTINE_SCHEMA", "", "", ""}:                             "routines",
	{"SPECIFIC_SCHEMA", "", "", ""}:                            "parameters",
	{"EVENT_SCHEMA", "", "", ""}:                               "events",
})

// listingCondition returns the condition for a table of a scoped catalog, or nothing for any other.
func (j *judge) listingCondition(table classify.Table) string {
	l, listed := listings[table.Name]
	if !listed || table.Schema != informationSchema || !j.policy.ScopedCatalog || j.catalog == nil {
		return ""
	}
	if l.table == "" {
		return among(l.schema, j.databases(), true)
	}
	all := j.survey(false)
	var conditions []string
	for _, database := range j.databases() {
		condition := among(l.schema, []string{database}, true) + " AND " + all.readableTables(l.table, database)
		if part := cmp.Or(l.column, l.key); part != "" {
			var hidden []string
			for _, entry := range j.catalog.entries(database, false) {
				names, keys := all.hiddenParts(entry)
				if l.key != "" {
					names = keys
				}
				for _, name := range names {
					hidden = append(hidden, entry.Name+"."+name)
				}
			}
			condition += " AND " + among("CONCAT("+l.table+", '.', "+part+")", hidden, false)
		}
		conditions = append(conditions, condition)
	}
	return "(" + strings.Join(conditions, " OR ") + ")"
}

// databases returns those in which the agent may read something.
func (j *judge) databases() []string {
	names := []string{informationSchema}
	if len(j.policy.AllowTables) == 0 {
		return append(names, j.catalog.fold(j.home))
	}
	for _, entry := range j.catalog.entries("", false) {
		if entry.Schema != informationSchema && j.checkDatabase(entry.Schema) == nil {
			names = append(names, entry.Schema)
		}
	}
	return names
}

// among returns a condition that a name is one of some, or that it is not. Bytes are compared, as no
// character set or collation of the session's changes those.
func among(expression string, names []string, is bool) string {
	if len(names) == 0 {
		return strconv.FormatBool(!is)
	}
	literals := make([]string, len(names))
	for i, name := range names {
		literals[i] = "x'" + hex.EncodeToString([]byte(name)) + "'"
	}
	operator := " NOT IN ("
	if is {
		operator = " IN ("
	}
	return "CAST(" + expression + " AS BINARY)" + operator + strings.Join(literals, ", ") + ")"
}

func (r relations) isReadable(table classify.Table) bool {
	return r.isReachable(r.catalog.spell(table)) && scope.Readable(r.policy, r.get(table))
}

// readableTables returns a condition on a column with the names of a database's tables.
func (r relations) readableTables(column, database string) string {
	var readable, hidden []string
	for _, entry := range r.catalog.entries(database, false) {
		if r.isReadable(entry.Table) {
			readable = append(readable, entry.Name)
		} else {
			hidden = append(hidden, entry.Name)
		}
	}
	if len(hidden) < len(readable) {
		return among(column, hidden, false)
	}
	return among(column, readable, true)
}

// denied returns a test for the denied columns of a table.
func (r relations) denied(table classify.Table) func(column string) bool {
	relation := r.get(table)
	protection := scope.Protect(r.policy, relation)
	return func(column string) bool {
		if i := slices.IndexFunc(relation.Columns, func(name string) bool { return strings.EqualFold(name, column) }); i >= 0 {
			return protection != nil && protection.Columns[i].Denied
		}
		// It is an expression, or a column that the login cannot see. MySQL lists the keys on such a one.
		return protection != nil && slices.ContainsFunc(protection.Columns, func(t scope.Treatment) bool { return t.Denied }) ||
			scope.DeniesColumn(r.policy, classify.Column{Table: relation.Table, Name: column})
	}
}

// hiddenParts returns the denied columns of a readable relation, and the keys that mention one or a table that the agent cannot read.
func (r relations) hiddenParts(entry *Entry) (columns, keys []string) {
	if !r.isReadable(entry.Table) {
		return nil, nil
	}
	denied := r.denied(entry.Table)
	for _, column := range entry.Columns {
		if denied(column.Name) {
			columns = append(columns, column.Name)
		}
	}
	for _, key := range entry.Keys {
		if slices.ContainsFunc(key.Columns, denied) ||
			key.Kind == "FOREIGN" && (!r.isReadable(key.Target) || slices.ContainsFunc(key.TargetColumns, r.denied(key.Target))) {
			keys = append(keys, key.Name)
		}
	}
	return columns, keys
}

// A subject is what a SHOW statement lists.
type subject struct {
	form string
	// table has only a Schema for the forms that list a database.
	table classify.Table
}

// scopeShow adds a condition to a SHOW whose LIKE or WHERE, if it has one, is filter.
func (j *judge) scopeShow(of subject, filter tokens) *classify.Refusal {
	if !j.policy.ScopedCatalog || j.catalog == nil || j.view != nil {
		return nil
	}
	column, condition := j.showCondition(of)
	if condition == "" || condition == "true" {
		return nil
	}
	switch end := j.seen.tokens[len(j.seen.tokens)-1].End; {
	case len(filter) == 0:
		return j.splice(classify.Edit{Start: end, End: end, Text: " WHERE " + condition})
	case filter[0].Key == "LIKE" && !j.catalog.foldNames && of.table.Name == "":
		column = "CAST(" + column + " AS BINARY)" // as such names are files
		fallthrough
	case filter[0].Key == "LIKE":
		return j.splice(classify.Edit{Start: filter[0].Start, End: filter[0].Start, Text: "WHERE " + condition + " AND " + column + " "})
	default:
		j.seen.edits.add(classify.Edit{Start: end, End: end, Text: ")"})
		return j.splice(classify.Edit{Start: filter[0].End, End: filter[0].End, Text: " " + condition + " AND ("})
	}
}

// showCondition returns the column that a form's LIKE applies to, and the condition that scopes it.
func (j *judge) showCondition(of subject) (like, condition string) {
	database := j.catalog.spell(classify.Table{Schema: cmp.Or(of.table.Schema, j.session.Database, j.home)}).Schema
	switch of.form {
	case "DATABASES", "SCHEMAS":
		return "`Database`", among("`Database`", j.databases(), true)
	case "FUNCTION STATUS", "PROCEDURE STATUS":
		return "`Name`", among("`Db`", j.databases(), true)
	case "TABLES", "TABLE STATUS", "TRIGGERS":
		column := backquote(map[string]string{"TABLES": "Tables_in_" + database, "TABLE STATUS": "Name", "TRIGGERS": "Table"}[of.form])
		return column, j.survey(false).readableTables(column, database)
	}
	entry := j.catalog.entry(j.resolve(of.table))
	if entry == nil {
		return "", ""
	}
	columns, keys := j.relations().hiddenParts(entry)
	if of.form == "COLUMNS" || of.form == "FIELDS" {
		return "`Field`", among("`Field`", columns, false)
	}
	// The index behind a foreign key has the same name, and stays if its own columns are open.
	keys = slices.DeleteFunc(keys, func(name string) bool {
		return !slices.ContainsFunc(entry.Keys, func(key Key) bool {
			return key.Name == name && slices.ContainsFunc(key.Columns, j.relations().denied(entry.Table))
		})
	})
	return "`Key_name`", among("`Key_name`", keys, false)
}

// scopeDescribe turns DESCRIBE into the SHOW COLUMNS that it stands for, which can take a condition.
func (j *judge) scopeDescribe(table classify.Reference, pattern lex.Token) *classify.Refusal {
	if !j.policy.ScopedCatalog || j.catalog == nil || j.view != nil {
		return nil
	}
	_, condition := j.showCondition(subject{"COLUMNS", table.Table})
	if condition == "" || condition == "true" {
		return nil
	}
	if pattern.Kind != 0 {
		condition += " AND `Field` LIKE " + utf8Literal(j.value(pattern))
	}
	return j.replaceStatement("SHOW COLUMNS FROM " + quoteTable(j.resolve(table.Table)) + " WHERE " + condition)
}

// replaceStatement has a text sent in place of the whole statement.
func (j *judge) replaceStatement(text string) *classify.Refusal {
	j.seen.changed = true
	return j.splice(classify.Edit{Start: j.seen.tokens[0].Start, End: j.seen.tokens[len(j.seen.tokens)-1].End, Text: text})
}
