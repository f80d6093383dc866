package postgres

import (
	"slices"
	"strings"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/classify/postgres/internal/syntax"
	"github.com/selectgate/selectgate/internal/config/scope"
)

// Columns and rows are hidden by putting a derived table in place of each reference to a protected one:
//
//	FROM customers c
//	FROM (SELECT "id", <mask> AS "email" FROM "public"."customers" WHERE (<filter>) OFFSET 0) c
//
// No clause of the client's can then reach what the derived table leaves out. OFFSET 0 is a fence: the
// planner moves none of the client's conditions below it, where they could fail on a hidden row.

// A table is a relation as this message's agent sees it.
type table struct {
	*Relation
	exposed *scope.Relation
	// protection is nil if the policy hides none of its columns and rows.
	protection *scope.Protection
	// narrowing, for a system catalog, is the condition that leaves out what the agent cannot read.
	narrowing string
	// visible holds the indexes of the columns that exist for the agent, and names their names.
	visible []int
	names   []string
	// read marks the columns that the message reads. With all set, that is every visible one.
	read []bool
	all  bool
}

func (j *judge) table(relation *Relation) *table {
	if known := j.met[relation]; known != nil {
		return known
	}
	count := len(relation.Columns)
	t := &table{Relation: relation, exposed: j.exposure(relation), read: make([]bool, count), names: relation.Columns, visible: make([]int, 0, count)}
	t.protection, t.narrowing = scope.Protect(j.policy, t.exposed), j.narrowing(relation)
	for i := range count {
		if !t.treatment(i).Denied {
			t.visible = append(t.visible, i)
		}
	}
	if len(t.visible) < count {
		t.names = make([]string, len(t.visible))
		for i, column := range t.visible {
			t.names[i] = t.Columns[column]
		}
	}
	if j.met == nil {
		j.met = map[*Relation]*table{}
	}
	j.met[relation] = t
	return t
}

func (t *table) treatment(column int) scope.Treatment {
	if t.protection == nil {
		return scope.Treatment{}
	}
	return t.protection.Columns[column]
}

// attribute returns a column's type, which is the zero one if the catalog does not give it.
func (t *table) attribute(column int) *Attribute {
	if column >= len(t.Attributes) {
		return &Attribute{}
	}
	return &t.Attributes[column]
}

func (t *table) filtered() bool { return t.protection != nil && len(t.protection.Filters) > 0 }

// replaced reports whether the server gets a derived table in place of this one.
func (t *table) replaced() bool { return t.protection != nil || t.narrowing != "" }

// edit notes a change of the statement. Its offsets are in the text that the parser read.
func (j *judge) edit(edit classify.Edit) {
	if j.spend(1 + len(edit.Text)/4) {
		j.query.edits = append(j.query.edits, edit)
	}
}

// protect resolves the statement's columns, and replaces its protected tables.
func (j *judge) protect(n syntax.Node, start, end int) {
	var replaced []fromItem
	for _, item := range j.query.items {
		for _, relation := range item.relations {
			j.checkExplain(item.node, j.table(relation))
		}
		if slices.ContainsFunc(item.relations, func(relation *Relation) bool { return j.table(relation).replaced() }) {
			replaced = append(replaced, item)
		}
	}
	if len(j.query.references) == 0 {
		return
	}
	r := j.resolveNames(n, len(replaced) > 0)
	if len(replaced) == 0 {
		return
	}
	if r.exhausted(0) {
		j.spend(maxSteps + 1)
	}
	r.followJoins()
	w := rewriter{resolver: r, tokens: syntax.Tokens(j.source.text[:end], start), statement: n, parts: map[*table]*derived{}}
	for _, item := range replaced {
		switch u := r.uses[item.node.Location()]; {
		case j.refusal != nil:
			return
		case u != nil && u.table.protection == nil && u.whole && len(u.system) > 0:
			// A system column that is added to a catalog's derived table would show among those of *.
		case len(item.relations) > 1:
			j.refuse(item.node, classify.RuleTable, "%s could be one of several tables here; after COMMIT or ROLLBACK in the same message, name the table's schema", tableName(item.node))
		case u == nil:
			j.refuse(item.node, classify.RuleTable, "%s has hidden columns or rows, and the gateway cannot apply that here; read it with a plain SELECT", item.relations[0].Table)
		default:
			w.replace(u)
		}
	}
	w.shortenQualifiers()
}

// checkExplain refuses a plan that would count hidden rows, or name the partition that a row is in.
func (j *judge) checkExplain(at syntax.Node, t *table) {
	switch {
	case !j.query.explains:
	case scope.Vouched(j.policy, t.exposed):
		j.reject(at, scope.RefusePlan(t.Table))
	case t.filtered():
		j.refuse(at, classify.RuleStatement, "EXPLAIN would count the rows of %s that are hidden from this agent; run the query itself", t.Table)
	case t.protection != nil && len(t.Kin) > len(t.Parents):
		j.refuse(at, classify.RuleStatement, "EXPLAIN would show which partition of %s holds a row, and the table has hidden columns; run the query itself", t.Table)
	}
}

// A rewriter makes the edits of one statement.
type rewriter struct {
	*resolver
	statement syntax.Node
	tokens    []syntax.Token
	parts     map[*table]*derived
}

// A derived holds what is the same in every replacement of one table.
type derived struct{ columns, filter string }

// index returns the place among the tokens of the first one at or after an offset.
func (w *rewriter) index(offset int) int {
	at, _ := slices.BinarySearchFunc(w.tokens, offset, func(t syntax.Token, offset int) int { return t.Start - offset })
	return at
}

func (w *rewriter) token(index int) syntax.Token {
	if index < 0 || index >= len(w.tokens) {
		return syntax.Token{}
	}
	return w.tokens[index]
}

// extent returns the first and last token of a reference, in any of its forms: t, t *, ONLY t and ONLY (t).
func (w *rewriter) extent(n syntax.Node) (first, last int) {
	first, last = w.index(n.Location()), w.index(syntax.NameEnd(w.source.text, n.Location()))-1
	switch {
	case n.Has("inh") && w.token(last+1).Text == "*":
		return first, last + 1
	case n.Has("inh"):
		return first, last
	case w.token(first-1).Text == "(":
		return first - 2, last + 1
	default:
		return first - 1, last
	}
}

// replace puts a derived table in place of one reference.
func (w *rewriter) replace(u *use) {
	t, n := u.table, u.node
	first, last := w.extent(n)
	before, after, only := "", "", !n.Has("inh")
	if !n.Has("alias") {
		after = " AS " + quoteName(n.Text("relname"))
	}
	switch {
	case w.statement.Field("relation").Location() == n.Location():
		before, after, only = "(SELECT "+w.copiedColumns(t)+" FROM ", after+")", !t.Partitioned
		for w.statement.Has("attlist") && last < len(w.tokens)-1 && w.token(last).Text != ")" {
			last++
		}
	case w.token(first - 1).Is("table"):
		before, first = "SELECT * FROM ", first-1
	}
	parts := w.derive(u)
	start, end := w.token(first).Start, w.token(last).End()
	text := " " + before + "(SELECT " + parts.columns
	for _, name := range u.system {
		text += ", " + name
	}
	text += " FROM " + choose(only, "ONLY ", "") + quoteTable(t.Table)
	if parts.filter != "" {
		text += " WHERE " + parts.filter
	}
	if t.filtered() {
		text = w.copyConditions(u, start, text) + " OFFSET 0"
	}
	w.edit(classify.Edit{Start: start, End: end, Text: text + ")" + after + " "})
}

// copiedColumns returns the columns that COPY table TO sends. It leaves out generated ones.
func (w *rewriter) copiedColumns(t *table) string {
	names := w.statement.Field("attlist").Names()
	if len(names) == 0 {
		names = slices.DeleteFunc(slices.Clone(t.names), func(name string) bool {
			_, generated := t.Generated[name]
			return generated
		})
	}
	for i, name := range names {
		names[i] = quoteName(name)
	}
	return strings.Join(names, ", ")
}

func (w *rewriter) derive(u *use) *derived {
	t := u.table
	if known := w.parts[t]; known != nil {
		return known
	}
	columns := make([]string, len(t.visible))
	for i, column := range t.visible {
		name := quoteName(t.Columns[column])
		switch mask := t.treatment(column).Mask; {
		case mask != nil:
			columns[i] = w.masked(u, column, mask) + " AS " + name
		case t.filtered() && w.query.probes && !plainValues[t.attribute(column).Type]:
			// To estimate a condition on a bare column, the planner tries it on values sampled from all rows.
			columns[i] = "COALESCE(" + name + ", " + name + ") AS " + name
		default:
			columns[i] = name
		}
	}
	var filters []string
	if t.narrowing != "" {
		filters = append(filters, t.narrowing)
	}
	if t.protection != nil {
		for _, filter := range t.protection.Filters {
			filters = append(filters, w.compile(u, entry{kind: "filter", line: filter.Line, sql: filter.SQL}))
		}
	}
	w.parts[t] = &derived{columns: strings.Join(columns, ", "), filter: strings.Join(filters, " AND ")}
	return w.parts[t]
}

// namedMasks holds each one's expression over a value, VALUE, and the least room that it needs. None can fail.
var namedMasks = map[classify.MaskKind]struct {
	sql  string
	room int
}{
	classify.MaskRedact: {`CASE WHEN VALUE IS NOT NULL THEN '***' END`, 3},
	classify.MaskEmail:  {`CASE WHEN VALUE IS NOT NULL THEN pg_catalog.textcat('***', COALESCE(pg_catalog.substring(VALUE, '@[^@]*$'), '')) END`, 16},
	classify.MaskLast4: {`CASE WHEN pg_catalog.int4gt(pg_catalog.textlen(VALUE), 4) THEN pg_catalog.textcat('***', pg_catalog.right(VALUE, 4)) ` +
		`WHEN VALUE IS NOT NULL THEN '***' END`, 7},
}

// masked returns a column's masked value, of the column's type and collation.
func (w *rewriter) masked(u *use, column int, mask *classify.Mask) string {
	a := u.table.attribute(column)
	value, typeName := "NULL", a.TypeName
	if mask.Kind == classify.MaskSQL {
		value = w.compile(u, entry{kind: "mask", line: mask.Line, sql: mask.SQL, result: a})
	} else if named, ok := namedMasks[mask.Kind]; ok && a.Category == "S" {
		// Other collations may refuse to search for a substring.
		value = strings.ReplaceAll(named.sql, "VALUE", "CAST("+quoteName(u.table.Columns[column])+` AS pg_catalog.text) COLLATE pg_catalog."C"`)
		if a.Length > 0 && a.Length < named.room { // a cast would cut the mask short
			typeName = choose(a.Type == bpcharType, "bpchar", "character varying")
		}
	}
	value = "CAST(" + value + " AS " + quoteType(typeName) + ")"
	if a.Collation.Name != "" {
		value += " COLLATE " + quoteTable(a.Collation)
	}
	return value
}

// shortenQualifiers turns schema.table.column into table.column, since a derived table has no schema.
func (w *rewriter) shortenQualifiers() {
	for n := range w.statement.Below() {
		if n.Type() != "ColumnRef" || n.Field("fields").Item(2) == nil {
			continue
		}
		names := n.Field("fields").Names()
		name := classify.Table{Schema: names[len(names)-3], Name: names[len(names)-2]}
		replaced, rivals := false, false
		for _, item := range w.query.items {
			if !slices.Contains(itemNames(item.node), name.Name) {
				continue
			}
			if len(item.relations) == 1 && item.relations[0].Table == name && !item.node.Has("alias") {
				replaced = replaced || w.table(item.relations[0]).replaced()
			} else {
				rivals = true
			}
		}
		if !w.spend(len(w.query.items)) {
			return
		}
		if replaced && rivals {
			w.refuse(n, classify.RuleTable, "%s has hidden columns or rows, and shares its name with something else in FROM; give each an alias", name)
		} else if replaced {
			w.checkDatabase(n, strings.Join(names[:len(names)-3], "."))
			start := n.Location()
			lexer := syntax.LexerAt(w.source.text, start)
			for range len(names) - 2 {
				lexer.Name()
				lexer.Next()
			}
			w.edit(classify.Edit{Start: start, End: lexer.Next().Start, Text: " "})
		}
	}
}
