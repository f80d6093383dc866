package postgres

import (
	"slices"
	"strings"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/classify/postgres/internal/syntax"
)

// The fence around a filtered table also keeps the client's conditions from its indexes. So the simplest
// of them are repeated inside it, where the server may try them on hidden rows. Each is a built-in
// comparison of a column that is not hidden with constants or parameters, and cannot fail for any
// value of the column. The client's own stays where it is.

// The OIDs of some built-in types.
const (
	boolType, int8Type, int2Type, int4Type, bpcharType, varcharType = 16, 20, 21, 23, 1042, 1043
	dateType, timestampType, timestamptzType, numericType, uuidType = 1082, 1114, 1184, 1700, 2950
)

// families groups the types that compare with each other through no cast that can fail.
var families = map[uint32]string{
	int2Type: "integer", int4Type: "integer", int8Type: "integer", numericType: "numeric",
	textType: "text", varcharType: "text", bpcharType: "text",
	dateType: "date", timestampType: "timestamp", timestamptzType: "timestamptz", boolType: "boolean", uuidType: "uuid",
}

// plainValues are the types that have no operator which fails for some values and is tried by the planner.
var plainValues = map[uint32]bool{
	int2Type: true, int4Type: true, int8Type: true, numericType: true,
	dateType: true, timestampType: true, timestamptzType: true, boolType: true, uuidType: true,
}

// commuted maps each comparison to the one that means the same with its sides swapped.
var commuted = map[string]string{"=": "=", "<": ">", ">": "<", "<=": ">=", ">=": "<="}

// maxConditions bounds those that are repeated for one reference, and maxFollowed the operands of one
// that is also repeated for the tables that it joins.
const maxConditions, maxFollowed = 16, 100

// A condition is one that every row of a table must meet to matter to the statement.
type condition struct {
	column int
	// origin is its offset in the text.
	origin int
	// The operands stand between opening and closing, with separator between them.
	opening, separator, closing string
	operands                    []operand
}

// An operand is a constant or parameter in the client's text.
type operand struct {
	start, end int
	// cast is the built-in type that the client casts it to, if any.
	cast          string
	param, number bool
}

// A join says that a row of one table matters only if its column equals that of some row of another.
type join struct{ from, to meaning }

// restrict notes what a WHERE or ON clause demands of the level's uses between two ordinals.
func (r *resolver) restrict(n syntax.Node, l *level, from, to int) {
	if r.meanings == nil || len(r.policy.Filters) == 0 {
		return
	}
	if n.Text("boolop") == "AND_EXPR" {
		for term := range n.Field("args").Children() {
			r.restrict(term, l, from, to)
		}
	}
	if n.Type() != "A_Expr" || n.Field("name").Item(1) != nil {
		return
	}
	left, right, name := n.Field("lexpr"), n.Field("rexpr"), n.Field("name").Item(0).Text("sval")
	c, values, array := condition{origin: n.Location()}, right.Field("items"), false
	switch kind := n.Text("kind"); {
	case kind == "AEXPR_OP" && name == "=" && left.Type() == "ColumnRef" && right.Type() == "ColumnRef":
		r.equate(r.meanings[left.Location()], r.meanings[right.Location()], l, from, to)
		return
	case kind == "AEXPR_OP" && commuted[name] != "":
		if right.Type() == "ColumnRef" {
			left, right, name = right, left, commuted[name]
		}
		c.opening, values = " "+name+" ", nil
	case kind == "AEXPR_IN" && name == "=":
		c.opening, c.separator, c.closing = " IN (", ", ", ")"
	case kind == "AEXPR_BETWEEN":
		c.opening, c.separator = " BETWEEN ", " AND "
	case kind == "AEXPR_OP_ANY" && name == "=":
		c.opening, c.closing, values, array = " = ANY (", ")", nil, true
	default:
		return
	}
	m := r.meanings[left.Location()]
	if left.Type() != "ColumnRef" || !m.comparable() || !m.use.restrictedBy(l, from, to) || !r.comparesAsBuiltIn() {
		return
	}
	items := []syntax.Node{right}
	if values != nil {
		items = slices.Collect(values.Children())
	}
	for _, item := range items {
		value, ok := r.operand(item, m.attribute().Type, array)
		if !ok {
			return
		}
		c.operands = append(c.operands, value)
	}
	c.column = m.column
	m.use.demand(c)
}

// comparable reports whether a condition on the column may be tried on hidden rows.
func (m meaning) comparable() bool {
	return m.certain() && !m.use.table.treatment(m.column).Hidden() && families[m.attribute().Type] != ""
}

func (u *use) restrictedBy(l *level, from, to int) bool {
	return u.level == l && from <= u.ordinal && u.ordinal < to && !u.nullable
}

func (u *use) demand(c condition) {
	repeats := func(other condition) bool { return other.origin == c.origin && other.column == c.column }
	if len(u.conditions) < maxConditions && !slices.ContainsFunc(u.conditions, repeats) {
		u.conditions = append(u.conditions, c)
	}
}

// comparesAsBuiltIn reports whether no comparison of built-in types can mean a user's operator on this search path.
func (r *resolver) comparesAsBuiltIn() bool {
	for name := range commuted {
		overloads := r.catalog.Operators[name]
		rival := func(o Operator) bool {
			return !o.Function.BuiltIn && slices.ContainsFunc(o.Function.Arguments, isBuiltInType) && r.rank("", o.Schema) >= 0 ||
				o.Function.BuiltIn && o.Schema != systemSchema && r.rank("", o.Schema) >= 0
		}
		if r.exhausted(len(overloads)/8) || slices.ContainsFunc(overloads, rival) {
			return false
		}
	}
	return true
}

func isBuiltInType(oid uint32) bool { return oid < 16384 }

// operand accepts a constant or parameter that a column of the type can safely be compared with.
func (r *resolver) operand(n syntax.Node, column uint32, array bool) (o operand, ok bool) {
	if to := n.Field("typeName"); n.Type() == "TypeCast" {
		name := builtInName(to.Field("names"))
		shadowed := to.Field("names").Item(1) == nil && (len(r.path) == 0 || r.path[0] != systemSchema)
		if shadowed || to.Has("typmods") || to.Has("arrayBounds") != array || families[castTypes[name]] != families[column] {
			return o, false
		}
		o.cast, n = systemSchema+"."+name+choose(array, "[]", ""), n.Field("arg")
	}
	if n.Location() < 0 {
		return o, false
	}
	lexer := syntax.LexerAt(r.source.text, n.Location())
	token := lexer.Next()
	if token.Text == "-" {
		token = lexer.Next()
	}
	o.start, o.end = n.Location(), token.End()
	switch value := n.Item(0).Key(); {
	case n.Type() == "ParamRef":
		// The copy comes first in the text, so it would decide the type of a parameter that is used twice.
		// One that the client declares as a float would have the server cast a numeric column, which can overflow.
		o.param = true
		return o, r.query.paramUses[n.Int("number")] == 1 && (column != numericType || o.cast != "")
	case n.Type() != "A_Const":
		return o, false
	case value == "boolval":
		return o, column == boolType
	default:
		o.number = value == "ival" || value == "fval"
		unicodeEscapes := strings.HasPrefix(strings.ToLower(token.Text), "u&") // a UESCAPE clause may follow
		fits := value == "sval" || o.number && (o.cast != "" || column == numericType || families[column] == "integer")
		return o, fits && token.Kind == syntax.Literal && !unicodeEscapes
	}
}

var castTypes = map[string]uint32{
	"int2": int2Type, "int4": int4Type, "int8": int8Type, "numeric": numericType, "text": textType, "varchar": varcharType,
	"date": dateType, "timestamp": timestampType, "timestamptz": timestamptzType, "bool": boolType, "uuid": uuidType,
}

// equate notes an equality of two columns, in a clause that restricts the level's uses between two ordinals.
func (r *resolver) equate(a, b meaning, l *level, from, to int) {
	if r.meanings == nil || !a.comparable() || !b.comparable() || !r.comparesAsBuiltIn() {
		return
	}
	for _, pair := range []join{{a, b}, {b, a}} {
		if pair.to.use.restrictedBy(l, from, to) {
			r.joins = append(r.joins, pair)
		}
	}
}

// followJoins carries conditions across equalities: where a.id = 7 and b.a_id = a.id, b.a_id = 7 too.
func (r *resolver) followJoins() {
	const rounds = 3
	for range rounds {
		for _, j := range r.joins {
			a, b := j.from.attribute(), j.to.attribute()
			same, integers := a.Type == b.Type && a.Collation == b.Collation, families[a.Type] == "integer" && families[b.Type] == "integer"
			for _, c := range j.from.use.conditions {
				if c.column != j.from.column || len(c.operands) > maxFollowed {
					continue
				}
				if same || integers && !slices.ContainsFunc(c.operands, func(o operand) bool { return !o.number && o.cast == "" }) {
					c.column = j.to.column
					j.to.use.demand(c)
				}
			}
		}
	}
}

// copyConditions continues a derived table's WHERE clause, of which text is not yet part of an edit. It
// returns the text that is left over.
func (w *rewriter) copyConditions(u *use, at int, text string) string {
	for _, c := range u.conditions {
		text += " AND " + quoteName(u.table.Columns[c.column]) + c.opening
		for i, o := range c.operands {
			before, after := "", ""
			switch wide := o.param && u.table.attribute(c.column).Type == int8Type; {
			case o.cast != "":
				before, after = "CAST(", " AS "+o.cast+")"
			// Against a parameter that the client declares as an oid, the server would cast the column, which can overflow.
			case wide && strings.Contains(c.opening, "ANY"):
				before, after = "CAST(", " AS pg_catalog.int8[])"
			case wide:
				before, after = "(", " OPERATOR(pg_catalog.+) CAST(0 AS pg_catalog.int8))"
			}
			w.edit(classify.Edit{Start: at, End: at, Text: text + choose(i > 0, c.separator, "") + before, CopyStart: o.start, CopyEnd: o.end})
			text = after
		}
		text += c.closing
	}
	return text
}

// calmOperators cannot fail on a sampled value, or are never tried on one.
var calmOperators = wordSet("= <> < > <= >= + - * / % ^ || -> ->> #> #>>")

// probesSamples reports whether the planner could try an operator on a value sampled from a hidden row,
// and fail. LIKE does if its pattern ends in an escape character and matches up to there.
func probesSamples(n syntax.Node, names []string) bool {
	switch name := names[len(names)-1]; {
	case len(names) == 1 && calmOperators[name]:
		return false
	case len(names) == 1 && strings.Contains(name, "~~") && n.Field("rexpr").Has("sval"):
		return strings.Contains(n.Field("rexpr").Field("sval").Text("sval"), `\`)
	default:
		return true
	}
}
