package postgres

import (
	"slices"

	"github.com/selectgate/selectgate/classify/postgres/internal/syntax"
)

// A resolver works out which column each name in a statement means, by the server's rules of scope.
//
// What an agent can see never rests on it, because the server resolves the names again in the edited
// text. It serves the log, which gets too many columns where the resolver is unsure, and the refusal
// that names a denied column. Only a meaning that is certain leads to an edit.
type resolver struct {
	*judge
	// located holds the statement's names in FROM, and uses those of them that are tables, by offset.
	located map[int]fromItem
	uses    map[int]*use
	ctes    map[int]*rowSource
	// meanings holds what the column references mean, by offset. It is nil if nothing will be edited.
	meanings map[int]meaning
	// joins are the equalities between columns that conditions can follow.
	joins []join
	// work counts steps apart from the judge's, since a statement that uses them up is still allowed.
	work int
}

// A use is one reference to a table.
type use struct {
	table *table
	node  syntax.Node
	level *level
	// source is how the level sees it, and ordinal its place among the level's uses.
	source  *rowSource
	ordinal int
	// nullable is set once an outer join can put nulls in place of its rows, and joined once the
	// alias of a join has hidden its name.
	nullable, joined bool
	// late holds the columns that are named after the level's rows have been grouped.
	late map[int]bool
	// system holds the system columns that are named, and whole is set if * or the whole row is.
	system     []string
	whole      bool
	conditions []condition
}

// A rowSource is something in FROM that has columns.
type rowSource struct {
	// name is empty if there is none, or the server makes one up.
	name    string
	columns []string
	// open is set if it may have more columns.
	open bool
	// use is set for a table, and columns then are its visible ones.
	use *use
	// missing is set for a table that the catalog does not have.
	missing syntax.Node
	// parts are the sides of a join that has an alias.
	parts []*rowSource
}

// A level is one SELECT. Its names are looked up in sources, and then in the outer level.
type level struct {
	outer   *level
	sources []*rowSource
	uses    []*use
	// merges is set if USING or NATURAL can make one column of two.
	merges bool
	// late is set in the clauses that are evaluated after GROUP BY.
	late bool
	// output is set in the clauses that can also name the result's columns.
	output *rowSource
}

// A meaning is what a column reference stands for.
type meaning struct {
	// use and column, an index into its table's Columns, are set if it is a column of a table.
	use    *use
	column int
	// matches counts the columns that fit. doubt is set if it may be another that the resolver cannot see.
	matches int
	doubt   bool
	// rooted is set if its qualifier names a source whose columns are not all known, and whole if it is a whole row.
	rooted, whole bool
}

func (m meaning) certain() bool { return m.use != nil && m.matches == 1 && !m.doubt }

func (m meaning) attribute() *Attribute { return m.use.table.attribute(m.column) }

// resolveNames marks the columns that a statement reads.
func (j *judge) resolveNames(statement syntax.Node, edits bool) *resolver {
	r := &resolver{judge: j, located: make(map[int]fromItem, len(j.query.items))}
	if edits {
		r.uses, r.meanings = map[int]*use{}, map[int]meaning{}
	}
	for _, item := range j.query.items {
		if item.node.Has("relname") {
			r.located[item.node.Location()] = item
		}
	}
	r.expression(statement, nil)
	if r.exhausted(0) {
		for _, item := range r.located {
			for _, relation := range item.relations {
				j.table(relation).all = true
			}
		}
	}
	return r
}

func (r *resolver) exhausted(steps int) bool {
	r.work += steps
	return r.work > maxSteps
}

func (r *resolver) expression(n syntax.Node, l *level) {
	switch kind := n.Type(); {
	case len(n) <= 1, kind == "A_Const", r.exhausted(0):
	case kind == "SelectStmt":
		r.selection(n, l)
	case kind == "ColumnRef":
		r.reference(n, l)
	case kind == "CopyStmt" && n.Has("relation"):
		r.copied(n)
	default:
		for child := range n.Children() {
			r.expression(child, l)
		}
	}
}

// copied resolves COPY table (columns) TO.
func (r *resolver) copied(n syntax.Node) {
	l := &level{}
	r.from(n.Field("relation"), l)
	for _, name := range n.Field("attlist").Names() {
		r.bare(n.Field("relation"), name, l)
	}
	if !n.Has("attlist") {
		r.readAll(l.sources[0])
	}
}

// selection resolves a SELECT, VALUES or set operation, and returns the columns of its result.
func (r *resolver) selection(n syntax.Node, outer *level) *rowSource {
	for cte := range n.Field("withClause").Field("ctes").Children() {
		result := renamed(r.selection(cte.Field("ctequery"), outer), cte.Field("aliascolnames"))
		result.open = result.open || cte.Has("search_clause") || cte.Has("cycle_clause")
		if r.ctes == nil {
			r.ctes = map[int]*rowSource{}
		}
		r.ctes[cte.Location()] = result
	}
	l := &level{outer: outer}
	for item := range n.Field("fromClause").Children() {
		r.from(item, l)
	}
	r.expression(n.Field("whereClause"), l)
	r.restrict(n.Field("whereClause"), l, 0, len(l.uses))

	l.late = true
	output := &rowSource{open: n.Has("valuesLists")}
	if n.Has("larg") {
		output = r.selection(n.Field("larg"), outer)
		r.selection(n.Field("rarg"), outer)
	}
	for target := range n.Field("targetList").Children() {
		r.target(target, l, output)
	}
	for _, clause := range [...]string{"valuesLists", "havingClause", "windowClause", "limitOffset", "limitCount"} {
		r.expression(n.Field(clause), l)
	}
	l.output = output
	for item := range n.Field("sortClause").Children() {
		r.sortKey(item.Field("node"), l)
	}
	for item := range n.Field("distinctClause").Children() {
		r.sortKey(item, l)
	}
	l.late = false
	r.expression(n.Field("groupClause"), l)
	r.completeGroups(n, l)
	return output
}

// sortKey resolves an item of ORDER BY or DISTINCT ON, where a name by itself is first the result's.
func (r *resolver) sortKey(n syntax.Node, l *level) {
	if name := loneName(n); name == "" || r.exhausted(len(l.output.columns)/8) || !slices.Contains(l.output.columns, name) {
		r.expression(n, l)
	}
}

// loneName returns the name of a column reference that has no qualifier.
func loneName(n syntax.Node) string {
	if fields := n.Field("fields"); n.Type() == "ColumnRef" && fields.Item(1) == nil {
		return fields.Item(0).Text("sval")
	}
	return ""
}

// target resolves an item of the select list, and adds its names to the output.
func (r *resolver) target(n syntax.Node, l *level, output *rowSource) {
	value := n.Field("val")
	names := value.Field("fields").Names()
	if value.Type() == "ColumnRef" && names[len(names)-1] == "" {
		sources := r.star(names, l)
		if r.meanings != nil {
			r.meanings[value.Location()] = meaning{matches: len(sources), whole: true}
		}
		for _, s := range sources {
			r.expand(s, output)
		}
		output.open = output.open || len(sources) == 0
		return
	}
	r.expression(value, l)
	if value.Type() == "FuncCall" {
		names = value.Field("funcname").Names()
	}
	switch {
	case n.Has("name"):
		output.columns = append(output.columns, n.Text("name"))
	case len(names) > 0:
		output.columns = append(output.columns, names[len(names)-1])
	case value.Type() == "A_Const", value.Text("kind") == "AEXPR_OP":
		output.columns = append(output.columns, "?column?")
	default:
		output.open = true
	}
}

// star reads all that * or x.* stands for, and returns those sources.
func (r *resolver) star(names []string, l *level) []*rowSource {
	var sources []*rowSource
	if len(names) == 1 {
		sources = l.sources
	} else if s, _ := r.named(names[:len(names)-1], l); s != nil {
		sources = []*rowSource{s}
	}
	for _, s := range sources {
		r.readAll(s)
	}
	return sources
}

func (r *resolver) expand(s, output *rowSource) {
	if r.exhausted(1 + len(s.columns)) {
		return
	}
	output.columns, output.open = append(output.columns, s.columns...), output.open || s.open
	for _, part := range s.parts {
		r.expand(part, output)
	}
}

// renamed returns the result of a query or join under a list of column aliases.
func renamed(result *rowSource, aliases syntax.Node) *rowSource {
	if aliases == nil {
		return &rowSource{columns: result.columns, open: result.open, parts: result.parts}
	}
	// The order of a join's columns is not followed, so the names that remain are not known.
	return &rowSource{columns: aliases.Names(), open: result.open || result.parts != nil || aliases.Len() < len(result.columns)}
}

// from adds an item of FROM to the level.
func (r *resolver) from(n syntax.Node, l *level) {
	alias := n.Field("alias")
	var s *rowSource
	switch {
	case n.Has("relname"):
		s = r.relation(n, l)
	case n.Type() == "RangeTableSample":
		r.expression(n.Field("args"), l)
		r.expression(n.Field("repeatable"), l)
		r.from(n.Field("relation"), l)
		return
	case n.Type() == "JoinExpr":
		if s = r.join(n, l); s == nil {
			return
		}
	case n.Type() == "RangeSubselect" && n.Has("lateral"):
		s = renamed(r.selection(n.Field("subquery"), l), alias.Field("colnames"))
	case n.Type() == "RangeSubselect":
		s = renamed(r.selection(n.Field("subquery"), l.outer), alias.Field("colnames"))
	default: // a function, XMLTABLE or JSON_TABLE
		r.expression(n, l)
		s = &rowSource{columns: alias.Field("colnames").Names(), open: true}
		s.name = itemNames(n)[0]
	}
	if alias != nil {
		s.name = alias.Text("aliasname")
	}
	l.sources = append(l.sources, s)
}

func (r *resolver) relation(n syntax.Node, l *level) *rowSource {
	item, aliases := r.located[n.Location()], n.Field("alias").Field("colnames")
	s := &rowSource{columns: aliases.Names(), open: true}
	switch {
	case item.cte != nil && r.ctes[item.cte.Location()] != nil:
		s = renamed(r.ctes[item.cte.Location()], aliases)
	case item.cte != nil: // inside its own definition
	case len(item.relations) == 0:
		s.missing = n
	case len(item.relations) == 1 && item.relations[0].Columns != nil:
		t := r.table(item.relations[0])
		u := &use{table: t, node: n, level: l, source: s, ordinal: len(l.uses)}
		if s.use, s.open, l.uses = u, false, append(l.uses, u); r.uses != nil {
			r.uses[n.Location()] = u
		}
		if count := min(len(s.columns), len(t.names)); count == 0 || r.exhausted(len(t.names)) {
			s.columns = t.names
		} else {
			s.columns = append(s.columns[:count], t.names[count:]...)
		}
	default:
		for _, relation := range item.relations {
			r.table(relation).all = true
		}
	}
	s.name = n.Text("relname")
	return s
}

// join adds the sides of a join to the level. If an alias hides them, it returns what takes their place.
func (r *resolver) join(n syntax.Node, l *level) *rowSource {
	first, firstUse := len(l.sources), len(l.uses)
	r.from(n.Field("larg"), l)
	middle, middleUse := len(l.sources), len(l.uses)
	r.from(n.Field("rarg"), l)
	left, right := l.sources[first:middle], l.sources[middle:]

	// The join's condition removes rows from the sides that are not kept whole.
	from, to, kind := firstUse, len(l.uses), n.Text("jointype")
	switch kind {
	case "JOIN_LEFT":
		from = middleUse
	case "JOIN_RIGHT":
		to = middleUse
	}
	r.expression(n.Field("quals"), &level{outer: l.outer, sources: l.sources[first:], merges: l.merges})
	if kind != "JOIN_FULL" {
		r.restrict(n.Field("quals"), l, from, to)
	}
	shared := n.Field("usingClause").Names()
	if n.Has("isNatural") {
		shared = r.sharedColumns(left, right)
	}
	for _, name := range shared {
		a := r.bare(n, name, &level{sources: left, merges: l.merges})
		b := r.bare(n, name, &level{sources: right, merges: l.merges})
		if kind != "JOIN_FULL" {
			r.equate(a, b, l, from, to)
		}
	}
	l.merges = l.merges || len(shared) > 0 || n.Has("isNatural")
	if kind != "JOIN_INNER" && !r.exhausted(to-from) {
		for _, u := range l.uses[from:to] {
			u.nullable = true
		}
	}
	if alias := n.Field("join_using_alias"); alias != nil {
		l.sources = append(l.sources, &rowSource{name: alias.Text("aliasname"), columns: shared})
	}
	if !n.Has("alias") || r.exhausted(len(l.sources)-first) {
		return nil
	}
	whole := &rowSource{parts: slices.Clone(l.sources[first:])}
	l.sources = l.sources[:first]
	for _, u := range l.uses[firstUse:] {
		u.joined = true
	}
	if n.Field("alias").Has("colnames") {
		r.readAll(whole)
	}
	return renamed(whole, n.Field("alias").Field("colnames"))
}

// sharedColumns returns the names that a NATURAL join compares.
func (r *resolver) sharedColumns(left, right []*rowSource) []string {
	var a, b rowSource
	r.expand(&rowSource{parts: left}, &a)
	r.expand(&rowSource{parts: right}, &b)
	if a.open || b.open {
		r.readAll(&rowSource{parts: slices.Concat(left, right)})
	}
	if r.exhausted(len(a.columns) * len(b.columns) / 8) {
		return nil
	}
	return slices.DeleteFunc(a.columns, func(name string) bool { return !slices.Contains(b.columns, name) })
}
