package postgres

import (
	"slices"
	"strconv"
	"strings"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/classify/postgres/internal/syntax"
	"github.com/selectgate/selectgate/internal/config/named"
)

// A CALL of a named query becomes a read with one edit, which puts the operator's statement in its place:
//
//	CALL orders_from(7)
//	SELECT id FROM "public"."orders" WHERE id >= CAST(E'7' AS pg_catalog.int4)
//
// The statement is compiled as a filter is, and the result is judged as if the agent had sent it.

// namedKind is the kind of entry that a named query is.
const namedKind = "statement"

func calledName(n syntax.Node) string {
	return strings.Join(n.Field("funccall").Field("funcname").Names(), ".")
}

// callsQuery reports whether a statement is a CALL that the gateway answers.
func (j *judge) callsQuery(n syntax.Node) bool {
	return n.Type() == "CallStmt" && named.Concerns(j.policy, calledName(n))
}

// callQuery judges a CALL, which is the client's text from start to end.
func (j *judge) callQuery(n syntax.Node, start, end int) classify.Statement {
	call := n.Field("funccall")
	query, refusal := named.Find(j.policy, calledName(n))
	if refusal != nil {
		j.reject(call, refusal)
		return classify.Statement{}
	}
	j.called = append(j.called, query.Name)
	var arguments []named.Argument
	for arg := range call.Field("args").Children() {
		arguments = append(arguments, argumentOf(arg))
	}
	for field := range call.Children() {
		if key := field.Key(); key != "funcname" && key != "args" && key != "funcformat" { // such as VARIADIC or ORDER BY
			arguments = []named.Argument{{Form: named.Expression}}
		}
	}
	values, bound, refusal := named.Fill(query, arguments)
	text := named.OwnSQL(j.policy, classify.Postgres, query, values, quoteString)
	if text == "" && refusal == nil {
		text, refusal = j.compileQuery(query, values)
	}
	if refusal != nil {
		j.reject(call, refusal)
		return classify.Statement{}
	}
	read := j.judgeWritten(text)
	return classify.Statement{
		Kind: classify.Read, Start: start, End: end, Plan: j.source.sent[start:end], Params: read.Params, Arguments: bound, Traits: read.Traits,
		Edits: []classify.Edit{{Start: start, End: end, Text: read.Text(text)}}, Named: true,

		CatalogOnly: query.Name == named.Listing, // so that no cap on rows cuts it short
	}
}

// judgeWritten judges one statement that the gateway has written, in the place of the client's.
func (j *judge) judgeWritten(text string) classify.Statement {
	parsed, _, refusal := syntax.Parse(text, j.catalog.Version)
	if refusal != nil {
		j.reject(nil, refusal)
		return classify.Statement{}
	}
	client, earlier := j.source, j.refusal
	j.source, j.written = source{sent: text, text: text}, true
	read := j.statement(parsed.Item(0))
	j.source, j.written = client, false
	if j.refusal != earlier {
		j.refusal.Position = 0
	}
	if slices.ContainsFunc(read.Edits, func(edit classify.Edit) bool { return edit.SessionID }) {
		read.Edits = nil // pg_backend_pid() is left to the server
	}
	return read
}

// argumentOf reads an argument. Drivers put a cast on some; the parameter's own type takes its place.
func argumentOf(n syntax.Node) named.Argument {
	if n.Type() == "TypeCast" && builtInCatalog().Types[builtInName(n.Field("typeName").Field("names"))] {
		n = n.Field("arg")
	}
	text, isConstant := constant(n)
	switch {
	case n.Type() == "ParamRef" && n.Int("number") > 0:
		return named.Argument{Form: named.Bound, Param: n.Int("number")}
	case n.Type() == "A_Const" && n.Has("isnull"):
		return named.Argument{Form: named.Null}
	case n.Type() == "A_ArrayExpr":
		list := named.Argument{Form: named.List}
		for item := range n.Field("elements").Children() {
			list.Items = append(list.Items, argumentOf(item))
		}
		return list
	case isConstant && n.Has("sval"):
		return named.Argument{Form: named.Quoted, Text: text}
	case isConstant:
		return named.Argument{Form: named.Bare, Text: text}
	default:
		return named.Argument{Form: named.Expression}
	}
}

// CheckQuery returns why a named query could never be called, as far as that shows without its database.
func CheckQuery(query *classify.Query, allowFunctions []string) *classify.Refusal {
	policy := &classify.Policy{AllowFunctions: slices.Clone(allowFunctions), NullTokens: true}
	catalog := builtInCatalog()
	parsed, _, _ := syntax.Parse(query.SQL, catalog.Version) // readQuery reports a failure
	for n := range parsed.Below() {
		if names := n.Field("funcname").Names(); n.Type() == "FuncCall" && catalog.Functions[names[len(names)-1]] == nil {
			policy.AllowFunctions = append(policy.AllowFunctions, names[len(names)-1]) // it may be an extension's
		}
	}
	j := &judge{policy: policy, catalog: catalog, offline: true}
	c, _ := j.readQuery(query, make([]named.Value, len(query.Parameters)))
	return c.refusal
}

// compileQuery returns a named query as text that means the same in every session that it is not refused in.
func (j *judge) compileQuery(query *classify.Query, values []named.Value) (string, *classify.Refusal) {
	c, text := j.readQuery(query, values)
	j.gaps.Relations, j.gaps.Functions = append(j.gaps.Relations, c.gaps.Relations...), j.gaps.Functions || c.gaps.Functions
	j.spend(c.steps + len(query.SQL))
	switch {
	case c.refusal != nil:
		return "", named.RefuseUnfit(query, c.refusal.Reason)
	case c.missing != nil:
		return "", named.RefuseStatement(c.missing)
	}
	j.checkNeeds(c.top, c.entry, &c.needs, c.path)
	return text, nil
}

// readQuery compiles a named query. A value with no Parameter is left as the placeholder that it is for.
func (j *judge) readQuery(query *classify.Query, values []named.Value) (*compiler, string) {
	own := &judge{
		source: source{sent: query.SQL, text: query.SQL}, session: j.session, catalog: j.catalog, entry: true, offline: j.offline,
		policy: &classify.Policy{AllowFunctions: j.policy.AllowFunctions}, query: queryOf(query.SQL),
	}
	own.setPath(choose(j.offline, "public", j.catalog.Defaults[searchPath]))
	c := &compiler{resolver: &resolver{judge: own}, agent: j, entry: entry{kind: namedKind}, changes: map[int]change{}}
	c.top = &use{table: &table{Relation: &Relation{Table: classify.Table{Name: query.Name}}}} // which refusals name
	statements, _, refusal := syntax.Parse(query.SQL, j.catalog.Version)
	if refusal != nil {
		c.reject(nil, refusal)
		return c, ""
	}
	n := statements.Item(0).Field("stmt")
	if c.walk(n); statements.Len() != 1 || n.Type() != "SelectStmt" || strings.IndexByte(query.SQL, 0) >= 0 {
		c.fail("it must be one SELECT")
	}
	if c.checkAttributes(); c.refusal != nil {
		return c, ""
	}
	c.resolver = c.resolveNames(n, true)
	c.meetTypes(n)
	c.inspectQuery(n)
	c.fillArguments(n, values)
	return c, c.spell(slices.DeleteFunc(syntax.Tokens(query.SQL, 0), func(token syntax.Token) bool { return token.Text == ";" }))
}

func queryOf(text string) query { return query{text: text} }

// inspectQuery is inspect for a whole query. A column that is only returned or sorted by needs nothing of
// the session: its settings decide how a value is shown, and not which value it is.
func (c *compiler) inspectQuery(n syntax.Node) {
	for clause := range n.Children() {
		if clause.Key() != "targetList" && clause.Key() != "sortClause" {
			c.inspect(clause)
			continue
		}
		for item := range clause.Children() {
			if item.Has("useOp") || item.Field("val").Type() != "ColumnRef" && item.Field("node").Type() != "ColumnRef" {
				c.inspect(item)
			}
		}
	}
}

// fillArguments puts the values in place of the query's parameters.
func (c *compiler) fillArguments(query syntax.Node, values []named.Value) {
	used, beside := make([]bool, len(values)), map[int]*Attribute{}
	for n := range query.Below() {
		if n.Type() == "A_Expr" {
			c.noteOperands(n, beside)
		}
		if n.Type() != "ParamRef" {
			continue
		}
		i := n.Int("number") - 1
		if i < 0 || i >= len(values) {
			c.fail("it uses $%d, which is not among its parameters", i+1)
			return
		}
		if used[i] = true; values[i].Parameter != nil {
			c.changes[n.Location()] = change{" " + c.spellValue(values[i], beside[n.Location()]), syntax.LexerAt(c.source.text, n.Location()).Next().End()}
		}
	}
	if i := slices.Index(used, false); i >= 0 {
		c.fail("it does not use $%d", i+1)
	}
}

// noteOperands notes, by their offsets, the operands that an operator sets against a column.
func (c *compiler) noteOperands(n syntax.Node, beside map[int]*Attribute) {
	left, right := n.Field("lexpr"), n.Field("rexpr")
	if name := builtInName(n.Field("name")); commuted[name] == "" && name != "<>" {
		return
	}
	if left.Type() == "ParamRef" {
		left, right = right, left
	}
	if m := c.meanings[left.Location()]; left.Type() == "ColumnRef" && m.certain() {
		beside[right.Location()] = m.attribute()
		for item := range right.Field("items").Children() {
			beside[item.Location()] = m.attribute()
		}
	}
}

// spellValue writes an argument as a constant or a parameter of its type. column is what it is compared with, or nil.
func (c *compiler) spellValue(value named.Value, column *Attribute) string {
	name, _ := TypeOf(value.Parameter)
	array := choose(value.List, "[]", "")
	cast := func(text string) string { return "CAST(" + text + " AS " + systemSchema + "." + name + array + ")" }
	text := "NULL"
	if value.Items != nil && value.List {
		items := make([]string, len(value.Items))
		for i, item := range value.Items {
			items[i] = `"` + itemEscaper.Replace(item) + `"`
		}
		text = quoteString("{" + strings.Join(items, ",") + "}")
	} else if value.Items != nil {
		text = quoteString(value.Items[0])
	}
	switch param := "$" + strconv.Itoa(value.Param); {
	case value.Param == 0:
		text = cast(text)
	case value.Items == nil:
		text = cast(param)
	default:
		text = "COALESCE(" + cast(param) + ", " + cast(text) + ")"
	}
	c.needs.meet(castTypes[name])
	// There is no operator between text and an enum, a UUID or an address.
	if value.Type == classify.TypeString && column != nil && (column.Category == "E" || column.Category == "I" || column.Type == uuidType) {
		text = "CAST(" + text + " AS " + quoteType(column.TypeName) + array + ")"
	}
	return text
}

var itemEscaper = strings.NewReplacer(`\`, `\\`, `"`, `\"`)

// TypeOf returns the type that a parameter's values have on the server, and the others which can be
// cast to it without a change of value.
func TypeOf(p *classify.Parameter) (name string, others []string) {
	others = []string{"text", "varchar", "unknown"}
	switch p.Type {
	case classify.TypeInteger:
		_, low := strconv.ParseInt(p.Min, 10, 32)
		_, high := strconv.ParseInt(p.Max, 10, 32)
		// Few functions take a bigint, and no date can be added to one.
		return choose(low == nil && high == nil, "int4", "int8"), append(others, "int2", "int4", "int8", "numeric")
	case classify.TypeNumber:
		return "numeric", append(others, "int2", "int4", "int8", "float4", "float8")
	case classify.TypeBoolean:
		return "bool", others
	case classify.TypeDate:
		return "date", others
	case classify.TypeTimestamp:
		return "timestamp", append(others, "date")
	default:
		return "text", others
	}
}
