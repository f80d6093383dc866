package mysql

import (
	"strings"

	"github.com/pingcap/tidb/pkg/parser/ast"

	"github.com/selectgate/selectgate/classify"
)

// This file works out which columns a query reads. The audit log, the refusal of a denied column and
// some savings of time rest on it. Hiding a column does not: the server resolves the names itself.

// A block is one SELECT.
type block struct {
	outer      *block
	sources    []*source
	aliases    map[string]bool // of its select list, in lower case
	clause     clause          // the one that is being walked
	joinsRight bool            // it has a RIGHT JOIN
}

type clause uint8

const (
	plainClause clause = iota
	onClause           // sees only some of the sources
	lateClause         // GROUP BY, HAVING and ORDER BY, which also see the select list's aliases
)

// A source is an item of a FROM clause.
type source struct {
	// Reference is zero for a derived table or a CTE.
	classify.Reference
	block   *block
	alias   string // or else the table's name as it was written
	aliased bool
	// doubtful is set if some servers take the name for a CTE.
	doubtful bool
	entry    *Entry // nil if the columns are not known
	whole    bool   // under a * or a NATURAL JOIN
	cover    *cover
	// names are those of the uses that may mean a column of this source.
	names []string
}

// A use is a place where a query names a column, or * if name is empty.
type use struct {
	block               *block
	clause              clause
	schema, table, name string
	// start and at are the offsets of the first part and of the column's name; at is 0 for a keyword.
	start, at int
	// source is set if the name can mean nothing but that source's column.
	source *source
	column int
}

// bareFunctions need no parentheses, and so look like columns in the tree.
var bareFunctions = setOf("CURRENT_DATE CURRENT_TIME CURRENT_TIMESTAMP CURRENT_USER CURRENT_ROLE LOCALTIME LOCALTIMESTAMP UTC_DATE UTC_TIME UTC_TIMESTAMP")

// maxLookups bounds the work of matching names with sources.
const maxLookups = 5_000_000

// enter notes what a node means for names, and returns the state to go back to after it.
func (w *walker) enter(node any) (*block, clause) {
	current, was := w.block, w.block.clause
	switch node := node.(type) {
	case *ast.SelectStmt:
		if w.block = (&block{outer: current}); node.Kind == ast.SelectStmtKindTable {
			w.uses = append(w.uses, use{block: w.block})
		}
	case *ast.SelectField:
		if node.AsName.O != "" {
			w.noteAlias(node)
		}
	case *ast.TableSource:
		if w.alias = w.name(node.AsName); !isTableName(node.Source) {
			current.sources, w.alias = append(current.sources, &source{alias: w.alias}), ""
		}
	case *ast.Join:
		current.joinsRight = current.joinsRight || node.Tp == ast.RightJoin
		if node.NaturalJoin {
			w.uses = append(w.uses, use{block: current})
		}
	case *ast.OnCondition:
		current.clause = onClause
	case *ast.GroupByClause, *ast.HavingClause, *ast.OrderByClause:
		current.clause = lateClause
	case *ast.WildCardField:
		w.noteUse(node.Schema, node.Table, ast.CIStr{})
	case *ast.ColumnName:
		w.noteUse(node.Schema, node.Table, node.Name)
	}
	return current, was
}

func isTableName(node ast.Node) bool {
	_, is := node.(*ast.TableName)
	return is
}

func (w *walker) noteAlias(field *ast.SelectField) {
	if w.block.aliases == nil {
		w.block.aliases = map[string]bool{}
	}
	w.block.aliases[strings.ToLower(w.name(field.AsName))] = true
	w.aliased = append(w.aliased, field.Offset)
}

func (w *walker) noteUse(schema, table, name ast.CIStr) {
	u := use{block: w.block, clause: w.block.clause, schema: w.name(schema), table: w.name(table), name: w.name(name)}
	for _, part := range []ast.CIStr{name, table, schema} {
		if token, found := w.token(part); found {
			u.start = token.Start
		}
	}
	if token, found := w.token(name); found {
		u.at = token.Start
	}
	w.uses = append(w.uses, u)
}

// addSource notes a name in a FROM clause. reference is zero if that is a CTE.
func (w *walker) addSource(name string, reference classify.Reference, doubtful bool) {
	s := &source{Reference: reference, block: w.block, alias: name, aliased: w.alias != "", doubtful: doubtful}
	if s.aliased {
		s.alias, w.alias = w.alias, ""
	}
	w.block.sources = append(w.block.sources, s)
	if reference.End > 0 {
		s.Table = w.resolve(reference.Table)
		s.entry = w.catalog.entry(s.Table)
		w.tables = append(w.tables, s)
	}
}

// fits reports whether a use's qualifiers, if it has any, may mean the source.
func (s *source) fits(u *use) bool {
	return (u.table == "" || mayBeSameName(u.table, s.alias)) && (u.schema == "" || s.End == 0 || mayBeSameName(u.schema, s.Table.Schema))
}

// isSpelt reports whether a use that fits means this column on every server. Some tell o.id from O.id, and e from é.
func (s *source) isSpelt(u *use, column int) bool {
	return (u.table == "" || u.table == s.alias) && (u.schema == "" || u.schema == s.Table.Schema) && strings.EqualFold(u.name, s.entry.Columns[column].Name)
}

func mayBeSameName(a, b string) bool { return a == b || strings.EqualFold(a, b) }

// resolveUses matches each use with the sources that it may mean, and refuses one that can only mean a denied column.
func (w *walker) resolveUses() *classify.Refusal {
	for i := range w.uses {
		if refusal := w.resolveUse(&w.uses[i]); refusal != nil {
			return refusal
		}
		if w.lookups > maxLookups {
			return classify.Refuse(classify.RuleSize, "the text is too complex to check; split it into smaller statements")
		}
	}
	return nil
}

func (w *walker) resolveUse(u *use) *classify.Refusal {
	var (
		denied     *source
		deniedAt   int
		candidates int
		// surely is set once a source has the name as it is spelt, and aliased if a query further out gives it as an alias.
		surely, aliased bool
		unsure          = u.table == "" && u.clause == lateClause && u.block.aliases[strings.ToLower(u.name)]
	)
	for b := u.block; b != nil; b = b.outer {
		aliased = aliased || b != u.block && u.table == "" && b.aliases[strings.ToLower(u.name)]
		for _, s := range b.sources {
			if w.lookups++; !s.fits(u) {
				continue
			}
			if u.name == "" || strings.EqualFold(u.name, "_rowid") { // which is another name for the primary key
				s.whole = true
				continue
			}
			if s.entry == nil || w.view != nil {
				s.names = append(s.names, u.name)
			}
			if s.entry == nil {
				unsure = true
				continue
			}
			for _, column := range s.entry.columnsNamed(u.name) {
				if s.cover.denies(column) {
					denied, deniedAt = s, column
					continue
				}
				candidates++
				u.source, u.column, surely = s, column, surely || s.isSpelt(u, column)
				w.noteColumn(s, column)
			}
		}
		// Further out, what a name can see depends on where in the FROM clause its subquery stands.
		if b == u.block && (u.name == "" || surely && u.clause != onClause) {
			break
		}
	}
	if candidates != 1 || unsure || aliased {
		u.source = nil
	}
	switch {
	case candidates > 0 || unsure || u.name == "":
	case denied != nil:
		w.noteColumn(denied, deniedAt)
		return denied.cover.refuseColumn(deniedAt)
	case w.view != nil && !bareFunctions[strings.ToUpper(u.name)]:
		w.view.unknown = u.name
	}
	return nil
}

// noteColumn adds a column to the verdict.
func (w *walker) noteColumn(s *source, index int) {
	if w.view != nil {
		w.view.types = append(w.view.types, &s.entry.Columns[index])
		return
	}
	w.columns[classify.Column{Table: s.Table, Name: s.entry.Columns[index].Name}] = s.cover.masks(index)
}

// noteSources completes what resolveUses has noted with the columns that a * stands for.
func (w *walker) noteSources() {
	for _, s := range w.tables {
		if w.view != nil {
			w.view.reads = append(w.view.reads, s)
		}
		if s.entry == nil || !s.whole {
			continue
		}
		for i := range s.entry.Columns {
			if !s.cover.denies(i) && !s.entry.Columns[i].isInvisible() {
				w.noteColumn(s, i)
			}
		}
	}
}
