package postgres

import (
	"cmp"
	"slices"

	"github.com/selectgate/selectgate/classify/postgres/internal/syntax"
)

// To the server, x.f and (x).f mean f(x) wherever x has no field f. So a field that shares its name
// with a refused function is a suspect, and is refused unless it is certain to be a column or the
// function cannot take x. Aliases are not scoped here: the proof must hold for every FROM item of
// that name in the statement.

// A suspect is a field that may be a call.
type suspect struct {
	at syntax.Node
	// owner is the x of x.f, or empty if that is an expression.
	owner, field string
	// bare is set for (x).f, in which x may be a column.
	bare bool
	// column is the c of (x.c).f, which then has owner x.
	column    string
	functions []*Function
}

// A fromItem is a table, subquery, join or function in FROM.
type fromItem struct {
	node syntax.Node
	// A name stands for one of these, or for nothing that exists.
	cte       syntax.Node
	relations []*Relation
}

// hasField reports whether the item is a table whose column is of a composite type with the field.
func (item fromItem) hasField(column, field string) bool {
	return len(item.relations) == 1 && !item.node.Field("alias").Has("colnames") && slices.Contains(item.relations[0].Fields[column], field)
}

func (j *judge) columnRef(n syntax.Node) {
	if fields := n.Field("fields"); fields.Item(1) != nil {
		names := fields.Names()
		j.suspect(suspect{at: n, owner: names[len(names)-2], field: names[len(names)-1]})
	}
}

func (j *judge) indirection(n syntax.Node) {
	arg := n.Field("arg")
	for step := range n.Field("indirection").Children() {
		s := suspect{at: arg, field: step.Text("sval")}
		switch names := arg.Field("fields").Names(); len(names) {
		case 1:
			s.owner, s.bare = names[0], true
		case 2:
			s.owner, s.column = names[0], names[1]
		}
		if s.field != "" && !slices.Contains(j.resultColumns(arg), s.field) {
			j.suspect(s)
		}
		arg = nil // later steps apply to the result of this one
	}
}

func (j *judge) suspect(s suspect) {
	if len(j.catalog.Functions[s.field]) == 0 {
		return
	}
	candidates := taking(j.visible("", s.field), 1)
	likely := j.likely(candidates, nil)
	for _, f := range candidates {
		if !f.TakesRow && !slices.Contains(likely, f) {
			continue
		}
		if !j.allows(f) || j.policy.Scoped() && takesTable(f) && (!f.BuiltIn || objection(f) != "") {
			s.functions = append(s.functions, f)
		} else if !fromCatalog(f, nil) {
			j.query.otherRows = true
		}
	}
	if len(s.functions) > 0 {
		j.query.suspects = append(j.query.suspects, s)
	}
}

// checkAttributes judges the suspects, once all FROM items are known.
func (j *judge) checkAttributes() {
	if len(j.query.suspects) == 0 {
		return
	}
	c := columnFinder{judge: j, named: map[string][]fromItem{}, located: map[int]fromItem{}}
	for _, item := range j.query.items {
		for _, name := range itemNames(item.node) {
			c.named[name] = append(c.named[name], item)
		}
		if item.node.Has("relname") {
			c.located[item.node.Location()] = item
		}
	}
	for _, s := range j.query.suspects {
		if f := c.callable(s); f != nil {
			j.refuseFunction(s.at, "."+s.field+" may be a call (if it is a column, write it without a prefix), and function", f)
			return
		}
	}
}

// itemNames returns the names that an item goes by. "" stands for a name that the server makes up.
func itemNames(n syntax.Node) []string {
	var names []string
	if using := n.Field("join_using_alias"); using != nil {
		names = append(names, using.Text("aliasname"))
	}
	switch call := firstCall(n); {
	case n.Has("alias"):
		return append(names, n.Field("alias").Text("aliasname"))
	case n.Has("relname"):
		return append(names, n.Text("relname"))
	case call.Text("funcformat") == "COERCE_EXPLICIT_CALL":
		function := call.Field("funcname").Names()
		return append(names, function[len(function)-1])
	case n.Type() == "JoinExpr" || n.Type() == "RangeSubselect":
		return names
	default:
		return append(names, "")
	}
}

func firstCall(rangeFunction syntax.Node) syntax.Node {
	return rangeFunction.Field("functions").Item(0).Field("items").Item(0)
}

// resultColumns returns the fields that the result of a call has, whichever overload is meant.
func (j *judge) resultColumns(call syntax.Node) []string {
	if call.Type() != "FuncCall" {
		return nil
	}
	names, count := call.Field("funcname").Names(), call.Field("args").Len()
	if !j.spend(len(names) + count) {
		return nil
	}
	overloads := taking(j.visible(j.qualified(call, names)), count)
	if len(overloads) == 0 || slices.ContainsFunc(overloads, func(f *Function) bool { return !slices.Equal(f.Columns, overloads[0].Columns) }) {
		return nil
	}
	return overloads[0].Columns
}

// A presence says whether something has a column.
type presence uint8

const (
	absent presence = iota
	unsure
	present
)

type columnFinder struct {
	*judge
	named   map[string][]fromItem
	located map[int]fromItem
	depth   int
}

// callable returns a refused function that the suspect may call, or nil.
func (c *columnFinder) callable(s suspect) *Function {
	items := slices.Concat(c.named[s.owner], c.named[""])
	if s.owner == "" || !c.spend(len(items)) {
		return s.functions[0]
	}
	asColumn := false
	if s.bare {
		for _, item := range c.query.items {
			// A join has the columns of its sides, which are items too, unless it renames them.
			if isJoin := item.node.Type() == "JoinExpr" && !item.node.Has("alias"); !isJoin && c.inItem(item, s.owner) != absent {
				if asColumn = true; !item.hasField(s.owner, s.field) {
					return s.functions[0]
				}
			}
		}
	}
	if len(items) == 0 && !asColumn {
		return s.functions[0]
	}
	for _, item := range items {
		if s.column != "" {
			if !item.hasField(s.column, s.field) {
				return s.functions[0]
			}
			continue
		}
		// USING (...) AS x shows only the shared columns.
		if !item.node.Has("join_using_alias") && c.inItem(item, s.field) == present {
			continue
		}
		scalar := item.node.Type() == "RangeFunction" && c.functionColumns(item.node) == nil
		for _, f := range s.functions {
			if scalar || f.TakesRow {
				return f
			}
		}
	}
	return nil
}

// inItem says whether a FROM item has the column.
func (c *columnFinder) inItem(item fromItem, column string) presence {
	const maxDepth = 64 // a recursive CTE leads back to itself
	if c.depth++; c.depth > maxDepth || !c.spend(1) {
		c.depth--
		return unsure
	}
	defer func() { c.depth-- }()
	n := item.node
	return c.renamed(n.Field("alias").Field("colnames"), column, func() presence {
		switch {
		case item.cte != nil:
			return c.renamed(item.cte.Field("aliascolnames"), column, func() presence {
				found := c.inQuery(item.cte.Field("ctequery"), column)
				if item.cte.Has("search_clause") || item.cte.Has("cycle_clause") { // they add columns
					return max(found, unsure)
				}
				return found
			})
		case len(item.relations) == 1:
			return c.among(c.table(item.relations[0]).names, column)
		case n.Type() == "RangeSubselect":
			return c.inQuery(n.Field("subquery"), column)
		case n.Type() == "JoinExpr":
			return max(c.inFrom(n.Field("larg"), column), c.inFrom(n.Field("rarg"), column))
		case n.Type() == "RangeFunction":
			return max(c.among(c.functionColumns(n), column), unsure)
		default:
			return unsure
		}
	})
}

// renamed applies a list of column aliases, which hides as many of the original names.
func (c *columnFinder) renamed(aliases syntax.Node, column string, original func() presence) presence {
	switch {
	case aliases == nil:
		return original()
	case c.spend(aliases.Len()) && slices.Contains(aliases.Names(), column):
		return present
	default:
		return min(original(), unsure)
	}
}

func (c *columnFinder) among(columns []string, column string) presence {
	if c.spend(len(columns)/8) && slices.Contains(columns, column) {
		return present
	}
	return absent
}

func (c *columnFinder) inFrom(n syntax.Node, column string) presence {
	if n.Has("relname") {
		return c.inItem(c.located[n.Location()], column)
	}
	return c.inItem(fromItem{node: n}, column)
}

// inQuery says whether a query's result has the column.
func (c *columnFinder) inQuery(n syntax.Node, column string) presence {
	for n.Has("larg") && c.spend(1) {
		n = n.Field("larg")
	}
	if !n.Has("targetList") {
		return unsure
	}
	found := absent
	for target := range n.Field("targetList").Children() {
		names := target.Field("val").Field("fields").Names()
		if !c.spend(1 + len(names)) {
			return unsure
		}
		last := ""
		if len(names) > 0 {
			last = names[len(names)-1]
		}
		switch name := cmp.Or(target.Text("name"), last); {
		case name == column && (last != "" || len(names) == 0):
			return present
		case last == "" && len(names) > 0:
			found = max(found, c.inStar(n.Field("fromClause"), names, column))
		case name == "" || target.Field("val").Type() == "A_Indirection":
			found = max(found, unsure)
		}
	}
	return found
}

// inStar says whether * or x.* brings in the column.
func (c *columnFinder) inStar(from syntax.Node, star []string, column string) presence {
	found := absent
	if len(star) > 1 {
		named, unnamed := c.named[star[len(star)-2]], c.named[""]
		if len(named)+len(unnamed) != 1 {
			return unsure
		}
		if item := slices.Concat(named, unnamed)[0]; !item.node.Has("join_using_alias") {
			return c.inItem(item, column)
		}
		return unsure
	}
	for item := range from.Children() {
		if found = max(found, c.inFrom(item, column)); c.steps > maxSteps {
			break
		}
	}
	return found
}

// functionColumns returns the columns of a function in FROM, or nil if it may be a scalar.
func (c *columnFinder) functionColumns(n syntax.Node) []string {
	var columns []string
	for definition := range n.Field("coldeflist").Children() {
		columns = append(columns, definition.Text("colname"))
	}
	if columns == nil {
		return c.resultColumns(firstCall(n))
	}
	c.spend(len(columns))
	return columns
}
