package postgres

import (
	"cmp"
	"slices"
	"strings"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/classify/postgres/internal/syntax"
	"github.com/selectgate/selectgate/internal/config/scope"
	"github.com/selectgate/selectgate/internal/host/ascii"
)

// An entry is the operator's SQL in a filter or a mask.
type entry struct {
	// kind is "filter" or "mask".
	kind string
	line int
	sql  string
	// result is the column that a mask is cast to.
	result *Attribute
}

// A compiler turns an entry into text that means the same in every statement and session.
//
// It judges the entry as a query of its own, on the search path of a new session. It then qualifies the
// names of tables, columns, functions and types. What it cannot pin down in the text, such as an
// operator or the time zone, goes into needs, and the agent's session must meet those.
type compiler struct {
	// The resolver's judge is the entry's own, and its refusal the reason why the entry cannot be applied.
	*resolver
	agent *judge
	entry entry
	// top is the entry's own table.
	top *use
	// changes holds the tokens to replace, by offset.
	changes map[int]change
	needs   needs
	// missing is the refusal for a token's value that is absent or unfit.
	missing *classify.Refusal
}

// A change puts text in place of the tokens up to end, or if end is zero before the token.
type change struct {
	text string
	end  int
}

// compile returns an entry as one expression in parentheses, or refuses the table.
func (j *judge) compile(u *use, e entry) string {
	const opening = "SELECT ("
	text := opening + e.sql + "\n) FROM " + quoteTable(u.table.Table)
	own := &judge{
		source: source{sent: text, text: text}, session: j.session, catalog: j.catalog, entry: true,
		policy: &classify.Policy{AllowFunctions: j.policy.AllowFunctions},
	}
	own.setPath(j.catalog.Defaults[searchPath])
	c := compiler{resolver: &resolver{judge: own}, agent: j, entry: e, changes: map[int]change{}}
	tokens := syntax.Tokens(text[:len(opening)+len(e.sql)], len(opening))
	if query := c.parse(tokens, u.table.Relation); query != nil {
		c.inspect(query.Field("targetList"))
	}
	spelt := c.spell(tokens)
	j.gaps.Relations, j.gaps.Functions = append(j.gaps.Relations, own.gaps.Relations...), j.gaps.Functions || own.gaps.Functions
	j.gaps.Used = append(j.gaps.Used, own.gaps.Used...)
	j.spend(own.steps + len(text))
	switch {
	case own.refusal != nil:
		cause, _, _ := strings.Cut(own.refusal.Reason, "; ") // the advice is for an agent's own SQL
		j.reject(u.node, scope.RefuseEntry(u.table.Table, e.kind, e.line, cause))
	case c.missing != nil:
		j.reject(u.node, c.missing)
	default:
		j.checkNeeds(u, e, &c.needs, own.path)
	}
	return "(" + spelt + ")"
}

func (c *compiler) fail(format string, args ...any) {
	c.refuse(nil, classify.RuleTable, format, args...)
}

// parse judges the entry as a read and resolves its columns. It returns nil if the entry is refused.
func (c *compiler) parse(tokens []syntax.Token, relation *Relation) syntax.Node {
	depth := 0
	for _, token := range tokens {
		switch token.Text {
		case "(":
			depth++
		case ")":
			if depth--; depth < 0 {
				c.fail("it closes a parenthesis that it did not open")
			}
		}
	}
	if strings.IndexByte(c.entry.sql, 0) >= 0 {
		c.fail("it holds a NUL byte")
	}
	statements, _, refusal := syntax.Parse(c.source.text, c.catalog.Version)
	query := statements.Item(0).Field("stmt")
	if refusal != nil {
		c.reject(nil, refusal)
	} else if statements.Len() != 1 || query.Field("targetList").Len() != 1 || !query.Has("fromClause") {
		c.fail("it is not one expression")
	}
	if c.refusal != nil {
		return nil
	}
	c.resolved = map[classify.Table][]*Relation{relation.Table: {relation}}
	c.walk(query)
	c.checkAttributes()
	if c.query.params > 0 {
		c.fail("it has a parameter")
	}
	c.resolver = c.resolveNames(query, true)
	if c.top = c.uses[query.Field("fromClause").Item(0).Location()]; c.top == nil {
		c.fail("the table has no columns")
	}
	if c.refusal != nil {
		return nil
	}
	if c.entry.result != nil {
		c.needs.meetColumn(c.entry.result)
	}
	c.meetTypes(query)
	return query
}

// meetTypes notes whether the entry handles a type that is not built in, or text that is compared loosely.
func (c *compiler) meetTypes(query syntax.Node) {
	for n := range query.Below() {
		if n.Key() == "typeName" && !builtInCatalog().Types[builtInName(n.Field("names"))] {
			c.needs.foreign = true
		}
	}
	for _, m := range c.meanings {
		c.needs.loose = c.needs.loose || m.use != nil && m.attribute().Loose
		c.needs.foreign = c.needs.foreign || m.whole || m.use != nil && (!isBuiltInType(m.attribute().Type) || m.attribute().Domain)
	}
}

// inspect qualifies the names at and below a node, fills in the token's values, and gathers the needs.
func (c *compiler) inspect(n syntax.Node) {
	if len(n) <= 1 && n.Type() != "SQLValueFunction" {
		return
	}
	switch kind := cmp.Or(n.Type(), fieldTypes[n.Key()]); {
	case isToken(n):
		c.fillToken(n, nil)
		return
	case c.inspectSteady(n):
		return
	case kind == "RangeVar":
		c.inspectTable(n)
	case kind == "ColumnRef":
		if a := c.inspectColumn(n); a != nil {
			c.needs.meetColumn(a)
		}
	case kind == "A_Const":
		c.inspectConstant(n)
	case kind == "FuncCall":
		c.inspectCall(n)
	case kind == "TypeName":
		c.inspectType(n)
	case kind == "A_Expr":
		c.inspectOperator(n)
		return
	case kind == "TypeCast" && isToken(n.Field("arg")):
		c.fillToken(n.Field("arg"), n)
		c.inspect(n.Field("typeName"))
		return
	case kind == "SubLink", kind == "SortBy", kind == "CaseExpr", kind == "JoinExpr":
		c.needs.operators = append(c.needs.operators, "=") // which they can use without spelling it
		c.needs.operators = append(c.needs.operators, slices.Concat(n.Field("operName").Names(), n.Field("useOp").Names())...)
	case kind == "CollateClause":
		c.needs.home = c.needs.home || n.Field("collname").Item(1) == nil
	case kind == "SQLValueFunction" && strings.Contains(n.Text("op"), "SCHEMA"):
		c.needs.home = true
	case kind == "SQLValueFunction" && (strings.Contains(n.Text("op"), "TIME") || strings.Contains(n.Text("op"), "DATE")):
		c.needs.meet(timestamptzType)
	case strings.HasPrefix(kind, "Xml"), strings.HasPrefix(kind, "Json"), kind == "RangeTableFunc", kind == "A_Indirection":
		c.needs.formats, c.needs.zone, c.needs.foreign = true, true, true
	}
	for child := range n.Children() {
		c.inspect(child)
	}
}

// inspectTable qualifies a table, which a CTE of the agent's could otherwise stand in for.
func (c *compiler) inspectTable(n syntax.Node) {
	switch item := c.located[n.Location()]; {
	case item.cte != nil, c.offline:
	case len(item.relations) != 1:
		c.fail("there is no table %s", tableName(n))
	default:
		c.changes[n.Location()] = change{" " + quoteTable(item.relations[0].Table), syntax.NameEnd(c.source.text, n.Location())}
	}
}

// inspectColumn makes sure that a name means something inside the entry: the server would go on to
// look for it in the agent's statement. It returns the column's type, if there is one.
func (c *compiler) inspectColumn(n syntax.Node) *Attribute {
	m, names := c.meanings[n.Location()], n.Field("fields").Names()
	switch {
	case m.use != nil:
		if len(names) == 1 && m.certain() && m.use == c.top { // in case it is dropped before the catalog is read again
			c.changes[n.Location()] = change{text: " " + quoteName(c.top.table.Table.Name) + "."}
		}
		return m.attribute()
	case c.entry.kind == namedKind: // no statement lies around it
	case m.matches == 0 && !m.rooted && len(names) == 1 && m.doubt:
		c.fail("the gateway cannot tell where its column %s comes from (qualify it with an alias)", names[0])
	case m.matches == 0 && !m.rooted:
		c.fail("there is no column %s", strings.Join(names, "."))
	}
	// It is a whole row, or comes from a subquery or function. What that reads has been met, unless it is a whole row.
	if m.whole {
		c.needs.formats, c.needs.zone = true, true
	}
	return nil
}

func (c *compiler) inspectConstant(n syntax.Node) {
	value := n.Field("sval").Text("sval")
	c.needs.meetText(value)
	if n.Location() < 0 {
		return
	}
	if token := syntax.LexerAt(c.source.text, n.Location()).Next(); token.Kind == syntax.Literal && !ascii.Is(token.Text) {
		c.changes[token.Start] = change{" " + quoteString(value), token.End()}
	}
}

func (c *compiler) inspectType(n syntax.Node) {
	names := n.Field("names").Names()
	name := builtInName(n.Field("names"))
	if !builtInCatalog().Types[name] {
		c.needs.meet(0)
		c.needs.home = c.needs.home || len(names) == 1
		return
	}
	if len(names) == 1 {
		c.changes[n.Location()] = change{text: " " + systemSchema + "."}
	}
	c.needs.meet(cmp.Or(castTypes[name], otherTypes[name]))
	c.needs.home = c.needs.home || strings.HasPrefix(name, "reg") // regclass and its like look names up
}

func (c *compiler) inspectCall(n syntax.Node) {
	names, args := n.Field("funcname").Names(), n.Field("args")
	schema, name := c.qualified(n, names)
	overloads := taking(c.visible(schema, name), args.Len())
	schemas := map[string]bool{}
	for _, f := range overloads {
		if c.needs.concerns(f) || !slices.ContainsFunc(overloads, c.needs.concerns) {
			schemas[f.Schema] = true
			c.needs.meetFunction(f, args)
		}
	}
	switch {
	case len(names) > 1:
	case len(schemas) == 1:
		for schema := range schemas {
			c.changes[n.Location()] = change{text: " " + quoteName(schema) + "."}
		}
	default: // overloads in several schemas, or a cast that is written as a call
		c.needs.home = true
	}
	if len(overloads) == 0 {
		c.needs.meet(castTypes[name])
	}
}

func (c *compiler) inspectOperator(n syntax.Node) {
	names, kind := n.Field("name").Names(), n.Text("kind")
	if strings.Contains(kind, "BETWEEN") {
		c.needs.operators = append(c.needs.operators, "<", "<=", ">", ">=")
	} else if len(names) == 1 {
		c.needs.operators = append(c.needs.operators, names[0])
		// Those of text search and of extensions can have settings of their own.
		c.needs.formats = c.needs.formats || names[0] == "@@" || strings.Contains(names[0], "%") && names[0] != "%" || c.overloadedByExtension(names[0])
	}
	left, right, name := n.Field("lexpr"), n.Field("rexpr"), names[len(names)-1]
	compares := commuted[name] != "" || name == "<>" || strings.Contains(kind, "BETWEEN")
	operands := []syntax.Node{right}
	if right.Type() == "List" {
		operands = slices.Collect(right.Field("items").Children())
	}
	if compares && isToken(left) {
		c.fillToken(left, operands[0])
	} else {
		c.inspect(left)
	}
	outer := c.needs.pattern
	if strings.Contains(name, "~") {
		c.needs.pattern = choose(strings.Contains(name, "~~") && builtInName(right.Field("funcname")) != "like_escape", "like", "other")
	}
	for _, operand := range operands {
		if compares && isToken(operand) {
			c.fillToken(operand, left)
		} else {
			c.inspect(operand)
		}
	}
	c.needs.pattern = outer
}

// overloadedByExtension reports whether an extension gives the operator a meaning that is not immutable.
func (c *compiler) overloadedByExtension(name string) bool {
	return slices.ContainsFunc(c.catalog.Operators[name], func(o Operator) bool {
		return !o.Function.BuiltIn && !o.Function.Immutable && c.needs.concerns(o.Function)
	})
}

// spell writes the tokens out with the changes, in ASCII and without comments.
func (c *compiler) spell(tokens []syntax.Token) string {
	var out strings.Builder
	for i, end := 0, 0; i < len(tokens); i++ {
		if i > 0 && tokens[i].Start > end {
			out.WriteByte(' ')
		}
		change := c.changes[tokens[i].Start]
		if out.WriteString(change.text); change.end == 0 {
			out.WriteString(asciiName(tokens[i]))
		}
		for i+1 < len(tokens) && tokens[i+1].Start < change.end {
			i++
		}
		end = tokens[i].End()
	}
	if !ascii.Is(out.String()) {
		c.fail("it has a name that is not ASCII inside U&")
	}
	return out.String()
}
