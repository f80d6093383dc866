package catalog

import (
	"cmp"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	protocol "github.com/go-mysql-org/go-mysql/mysql"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/classify/mysql"
)

// contents reads all but the relations.
func (c *conn) contents(database string) (mysql.Contents, error) {
	contents := mysql.Contents{Database: database}
	err := c.rows("SELECT VERSION(), CAST(@@lower_case_table_names AS CHAR), @@global.sql_mode", func(row []string) {
		contents.MariaDB, contents.FoldNames, contents.SQLMode = strings.Contains(row[0], "MariaDB"), row[1] != "0", row[2]
		var major, minor, patch int
		_, _ = fmt.Sscanf(row[0], "%d.%d.%d", &major, &minor, &patch) // a part that is missing counts as 0
		contents.Version = major*10000 + minor*100 + patch
	})
	if err == nil && contents.MariaDB { // older servers lack the variable
		err = c.rows("SHOW GLOBAL VARIABLES LIKE 'note_verbosity'", func(row []string) {
			contents.NotesOnKeys = strings.Contains(row[1], "unusable_keys") || strings.Contains(row[1], "all")
		})
	}
	if err != nil {
		return contents, fmt.Errorf("reading the server's settings: %w", err)
	}
	add := func(row []string) {
		contents.Functions = append(contents.Functions, classify.Table{Schema: row[0], Name: row[1]})
	}
	// The functions are in tables that a backup or a CREATE FUNCTION can hold for a moment.
	const patiently = "/*M! SET STATEMENT lock_wait_timeout = 10 FOR */ "
	if err := c.rows(patiently+"SELECT routine_schema, routine_name FROM information_schema.routines WHERE routine_type = 'FUNCTION'", add); err != nil {
		return contents, fmt.Errorf("listing functions: %w", err)
	}
	// Only a privileged login may list the loadable functions.
	err = c.rows(patiently+"SELECT '', name FROM mysql.func", add)
	if err != nil && !hasCode(err, protocol.ER_TABLEACCESS_DENIED_ERROR, protocol.ER_DBACCESS_DENIED_ERROR, protocol.ER_COLUMNACCESS_DENIED_ERROR, protocol.ER_NO_SUCH_TABLE) {
		return contents, fmt.Errorf("listing functions: %w", err)
	}
	slices.SortFunc(contents.Functions, classify.Table.Compare)
	return contents, nil
}

// A part is one of the listings that describe a relation. All are read in one statement.
type part struct {
	from, schema, position string
	fields                 []string
	add                    func(r *mysql.Relation, fields []string)
}

const mostFields = 10

var (
	tablesPart = part{"tables", "table_schema", "0", []string{"table_type", "engine", "table_collation", "table_comment"}, func(r *mysql.Relation, f []string) {
		r.View, r.Engine, r.Collation, r.Comment = f[0] == "VIEW", f[1], f[2], f[3]
	}}
	viewsPart = part{"views", "table_schema", "0", []string{"view_definition"}, func(r *mysql.Relation, f []string) { r.Definition = f[0] }}

	columnsPart = part{"columns", "table_schema", "ordinal_position", []string{
		"column_name", "column_type", "character_set_name", "collation_name", "generation_expression", "column_default", "extra",
		"column_comment", "column_default IS NOT NULL", "is_nullable",
	}, func(r *mysql.Relation, f []string) {
		r.Columns = append(r.Columns, mysql.Column{
			Name: f[0], Type: f[1], Charset: f[2], Collation: f[3], Expression: f[4], Default: f[5], Extra: f[6], Comment: f[7],
			HasDefault: f[8] == "1", Nullable: f[9] == "YES",
		})
	}}

	keyParts = []part{
		{"column_privileges", "table_schema", "0", nil, func(r *mysql.Relation, _ []string) { r.Partial = true }},
		{"statistics", "table_schema", "seq_in_index", []string{"index_name", "column_name", "non_unique", "index_type"}, addIndexColumn},
		{"key_column_usage", "table_schema", "ordinal_position", []string{
			"constraint_name", "column_name", "referenced_table_schema", "referenced_table_name", "referenced_column_name",
		}, func(r *mysql.Relation, f []string) {
			if f[3] != "" {
				key := keyOf(r, f[0], "FOREIGN")
				key.Columns, key.TargetColumns, key.Target = append(key.Columns, f[1]), append(key.TargetColumns, f[4]), classify.Table{Schema: f[2], Name: f[3]}
			}
		}},
		{"referential_constraints", "constraint_schema", "0", []string{"constraint_name", "update_rule", "delete_rule"}, func(r *mysql.Relation, f []string) {
			key := keyOf(r, f[0], "FOREIGN")
			key.OnUpdate, key.OnDelete = f[1], f[2]
		}},
	}
)

func addIndexColumn(r *mysql.Relation, f []string) {
	kind := ""
	switch {
	case f[0] == "PRIMARY":
		kind = "PRIMARY"
	case f[2] == "0":
		kind = "UNIQUE"
	case f[3] == "FULLTEXT", f[3] == "SPATIAL":
		kind = f[3]
	}
	key := keyOf(r, f[0], kind)
	key.Columns = append(key.Columns, f[1])
}

// keyOf returns the relation's key of that name and kind, which it adds if need be.
func keyOf(r *mysql.Relation, name, kind string) *mysql.Key {
	at := slices.IndexFunc(r.Keys, func(key mysql.Key) bool { return key.Name == name && key.Kind == kind })
	if at < 0 {
		at, r.Keys = len(r.Keys), append(r.Keys, mysql.Key{Name: name, Kind: kind})
	}
	return &r.Keys[at]
}

// query returns the part's rows as its number, the table, the position and the fields.
func (p part) query(number int, database string, names []string) string {
	items := slices.Concat([]string{strconv.Itoa(number), p.schema, "table_name", p.position}, p.fields, slices.Repeat([]string{"NULL"}, mostFields-len(p.fields)))
	for i, item := range items {
		items[i] = "CAST(" + item + " AS BINARY)"
	}
	query := "SELECT " + strings.Join(items, ", ") + " FROM information_schema." + p.from + " WHERE " + p.schema + " = " + literal(database)
	if len(names) > 0 {
		query += " AND table_name IN (" + strings.Join(names, ", ") + ")"
	}
	return query
}

// literal writes a name that may come from a client.
func literal(name string) string { return "_utf8 x'" + hex.EncodeToString([]byte(name)) + "'" }

// isName reports whether a server can have such a name. To compare with another is an error.
func isName(name string) bool {
	return utf8.RuneCountInString(name) <= 64 && !strings.ContainsFunc(name, func(r rune) bool { return r > 0xffff || r == 0 })
}

// relations returns the named relations of a database, or with no names all of them, sorted. With no
// database it returns one with no name for each database. With errLocked, it returns those that it could read.
func (c *conn) relations(database string, names []string, keys bool) (relations []mysql.Relation, err error) {
	if database == "" {
		err = c.rows("SELECT schema_name FROM information_schema.schemata ORDER BY 1", func(row []string) {
			relations = append(relations, mysql.Relation{Table: classify.Table{Schema: row[0]}})
		})
		return relations, err
	}
	var literals []string
	for _, name := range names {
		if isName(name) {
			literals = append(literals, literal(name))
		}
	}
	if !isName(database) || len(literals) == 0 && len(names) > 0 {
		return nil, nil
	}
	parts := []part{tablesPart, viewsPart}
	if database != "information_schema" && (keys || len(names) > 0) {
		if parts = append(parts, columnsPart); keys {
			parts = append(parts, keyParts...)
		}
	}
	queries := make([]string, len(parts))
	for i, p := range parts {
		queries[i] = p.query(i, database, literals)
	}
	var rows [][]string
	if err = c.listing(strings.Join(queries, " UNION ALL "), func(row []string) { rows = append(rows, row) }); err != nil && !errors.Is(err, errLocked) {
		return nil, fmt.Errorf("listing tables: %w", err)
	}
	return assemble(parts, rows), err
}

// assemble makes relations of the parts' rows.
func assemble(parts []part, rows [][]string) (relations []mysql.Relation) {
	slices.SortFunc(rows, func(a, b []string) int {
		return cmp.Or(slices.Compare(a[1:3], b[1:3]), strings.Compare(a[0], b[0]), len(a[3])-len(b[3]), slices.Compare(a[3:], b[3:]))
	})
	for _, row := range rows {
		number, _ := strconv.Atoi(row[0]) // which is our own
		table := classify.Table{Schema: row[1], Name: row[2]}
		if number == 0 {
			relations = append(relations, mysql.Relation{Table: table, Details: &mysql.Details{}})
		}
		if last := len(relations) - 1; last >= 0 && relations[last].Table == table {
			parts[number].add(&relations[last], row[4:])
		}
	}
	return relations
}
