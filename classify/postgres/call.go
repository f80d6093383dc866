package postgres

import (
	"cmp"
	"slices"
	"strings"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/classify/postgres/internal/syntax"
	"github.com/selectgate/selectgate/internal/config/scope"
)

// The OIDs of the types that name a table.
const regclass, regclassArray = 2205, 2210

// allows reports whether the agent may call the function.
func (j *judge) allows(f *Function) bool {
	switch {
	case f.BuiltIn && f.Name == "set_config": // it could lift the guards, so no policy opens it
		return false
	case j.policy.AllowsFunction(f.Schema, f.Name):
		return true
	case f.BuiltIn && j.countsHidden(f.Name, "pg_stat_get_"):
		return false
	case objection(f) == "" || j.entry && !f.BuiltIn && f.Extension == "": // the operator vouches for their own
		return true
	case f.BuiltIn:
		return twins[f.Name] != "" && scope.Named(j.policy, classify.Table{Schema: systemSchema, Name: twins[f.Name]})
	default:
		return sensitiveExtensions[f.Extension] != "" && f.Name == f.Extension &&
			scope.Named(j.policy, classify.Table{Schema: f.Schema, Name: f.Name})
	}
}

// call judges a function call.
func (j *judge) call(n syntax.Node) {
	if j.entry && isToken(n) {
		return
	}
	schema, name := j.qualified(n, n.Field("funcname").Names())
	count := n.Field("args").Len()
	if n.Has("agg_within_group") {
		count += n.Field("agg_order").Len()
	}
	visible := j.visible(schema, name)
	candidates := taking(visible, count)
	switch {
	case name == "set_config" && (schema == "" || schema == systemSchema):
		j.refuse(n, classify.RuleSetting, "%s", setConfigAdvice)
	case len(candidates) > 0:
	case count == 1 && j.catalog.Types[name]: // a cast
	case len(visible) > 0: // the server will say that the arguments do not fit
		candidates = visible
	case n.Text("funcformat") == "COERCE_SQL_SYNTAX": // older servers use another built-in for the same syntax
	default:
		j.gaps.Functions, j.query.otherRows = true, true
		if !j.mayAppear(schema, name) {
			j.refuse(n, classify.RuleFunction, "function %s is not known in this database or is not on the search path; "+
				"check its name, or use one of PostgreSQL's built-in functions", classify.Table{Schema: schema, Name: name})
		}
	}
	candidates = j.likely(candidates, n.Field("args"))
	for _, f := range candidates {
		if !j.allows(f) {
			j.refuseFunction(n, "function", f)
		}
		j.query.callsAllowed = j.query.callsAllowed || objection(f) != ""
		j.query.probes = j.query.probes || f.Result == boolType && count > 1 // textlike and others are estimated as their operators are
		j.query.asksID = j.query.asksID || f.BuiltIn && f.Name == "pg_backend_pid"
		j.query.otherRows = j.query.otherRows || !fromCatalog(f, n.Field("args"))
		j.checkTableArguments(n, f)
	}
}

// mayAppear reports whether functions.allow covers a function that the catalog does not have.
func (j *judge) mayAppear(schema, name string) bool {
	return j.policy.AllowsFunction(schema, name) ||
		schema == "" && slices.ContainsFunc(j.path, func(schema string) bool { return j.policy.AllowsFunction(schema, name) })
}

func (j *judge) refuseFunction(at syntax.Node, what string, f *Function) {
	why := cmp.Or(objection(f), choose(takesTable(f), "takes a table that the gateway cannot check", "returns "+rowCounters))
	j.refuse(at, classify.RuleFunction, "%s %s.%s is not allowed: it %s; write the query without it, or ask the operator to list it under functions.allow",
		what, f.Schema, f.Name, why)
}

// rank returns a schema's place in the search for a name, or -1 if it is not searched.
func (j *judge) rank(written, schema string) int {
	switch {
	case written == schema, written == "" && j.path == nil:
		return 0
	case written != "":
		return -1
	default:
		return slices.Index(j.path, schema)
	}
}

// visible returns the overloads that a name can mean.
func (j *judge) visible(schema, name string) []*Function {
	all := j.catalog.Functions[name]
	if (schema == "" || schema == systemSchema) && !slices.ContainsFunc(all, func(f *Function) bool { return f.Schema != systemSchema }) {
		return all
	}
	key := classify.Table{Schema: schema, Name: name}
	found, known := j.overloads[key]
	if !known && j.spend(len(all)*(1+len(j.path)/8)) {
		found = slices.DeleteFunc(slices.Clone(all), func(f *Function) bool { return j.rank(schema, f.Schema) < 0 })
		if schema == "" && j.path != nil && j.spend(len(found)*len(found)/8) {
			found = j.unhidden(found)
		}
		if j.overloads == nil {
			j.overloads = map[classify.Table][]*Function{}
		}
		j.overloads[key] = found
	}
	if !j.spend(len(found) / 8) {
		return nil
	}
	return found
}

// unhidden drops the overloads that one with the same parameters, earlier on the path, hides.
func (j *judge) unhidden(found []*Function) []*Function {
	return slices.DeleteFunc(slices.Clone(found), func(f *Function) bool {
		return slices.ContainsFunc(found, func(other *Function) bool {
			return other.Schema != f.Schema && slices.Equal(other.Arguments, f.Arguments) && other.Variadic == f.Variadic &&
				j.rank("", other.Schema) < j.rank("", f.Schema)
		})
	})
}

// taking returns the overloads that accept count arguments.
func taking(overloads []*Function, count int) []*Function {
	misfit := func(f *Function) bool {
		return count < len(f.Arguments)-f.Defaults || count > len(f.Arguments) && !f.Variadic
	}
	if !slices.ContainsFunc(overloads, misfit) {
		return overloads
	}
	return slices.DeleteFunc(slices.Clone(overloads), misfit)
}

// likely narrows the candidates to the built-in ones, if there are any. The server chooses by
// types, which a parse tree seldom shows, and one user's lower(int) must not make every lower(name)
// unusable. Another overload stays only if it has a built-in's very parameters, or if the arguments
// are constants that fit it exactly and no built-in.
func (j *judge) likely(candidates []*Function, args syntax.Node) []*Function {
	isBuiltIn := func(f *Function) bool { return f.BuiltIn }
	if !slices.ContainsFunc(candidates, isBuiltIn) || !slices.ContainsFunc(candidates, func(f *Function) bool { return !f.BuiltIn }) {
		return candidates
	}
	var types []uint32
	for arg := range args.Children() {
		types = append(types, evidentType(arg))
	}
	return slices.DeleteFunc(slices.Clone(candidates), func(f *Function) bool {
		twin := func(other *Function) bool { return other.BuiltIn && slices.Equal(other.Arguments, f.Arguments) }
		return !f.BuiltIn && !slices.Equal(f.Arguments, types) && !slices.ContainsFunc(j.catalog.Functions[f.Name], twin)
	})
}

var typeOIDs = map[string]uint32{
	"bool": 16, "bytea": 17, "int8": 20, "int2": 21, "int4": 23, "text": 25, "float4": 700, "float8": 701,
	"date": 1082, "timestamp": 1114, "timestamptz": 1184, "numeric": 1700, "uuid": 2950, "jsonb": 3802,
}

// evidentType returns the type of a constant or a cast, or 0.
func evidentType(n syntax.Node) uint32 {
	switch to := n.Field("typeName"); {
	case n.Type() == "A_Const" && n.Has("ival"):
		return typeOIDs["int4"]
	case n.Type() == "A_Const" && n.Has("boolval"):
		return typeOIDs["bool"]
	case n.Type() == "TypeCast" && !to.Has("arrayBounds"):
		return typeOIDs[builtInName(to.Field("names"))]
	default:
		return 0
	}
}

// fromCatalog reports whether a call adds no rows or values but the catalog's.
func fromCatalog(f *Function, args syntax.Node) bool {
	if !f.BuiltIn || objection(f) != "" {
		return false
	}
	first := args.Item(0)
	for first.Type() == "TypeCast" {
		first = first.Field("arg")
	}
	return !f.ReturnsSet || strings.HasPrefix(f.Name, "pg_") || catalogSets[f.Name] && first.Type() == "ColumnRef" ||
		f.Name == "generate_series" && isShortSeries(args)
}

// isShortSeries reports whether generate_series only numbers the columns of a key or the schemas of
// the search path, as it does in pgJDBC's lookups of keys and types.
func isShortSeries(args syntax.Node) bool {
	const maxKeyColumns = 32
	small := func(n syntax.Node) bool {
		value := n.Field("ival").Int("ival")
		return n.Type() == "A_Const" && n.Has("ival") && value >= 0 && value <= maxKeyColumns
	}
	calls := func(n syntax.Node, name string) bool {
		return n.Type() == "FuncCall" && builtInName(n.Field("funcname")) == name
	}
	last := args.Item(1)
	return args.Len() == 2 && small(args.Item(0)) &&
		(small(last) || calls(last, "array_upper") && calls(last.Field("args").Item(0), "current_schemas"))
}

func takesTable(f *Function) bool {
	return slices.Contains(f.Arguments, regclass) || slices.Contains(f.Arguments, regclassArray)
}

// checkTableArguments judges the tables that a function is given. The built-ins that the default
// policy allows report only sizes and definitions, and psql calls them on every table, so only
// they may be given a table that the text does not spell out.
func (j *judge) checkTableArguments(call syntax.Node, f *Function) {
	if !takesTable(f) {
		return
	}
	describes := f.BuiltIn && objection(f) == ""
	for i, parameter := range f.Arguments {
		if parameter != regclass && parameter != regclassArray {
			continue
		}
		arg := call.Field("args").Item(i)
		text, _ := constant(uncast(arg, "regclass", "text"))
		names, _ := splitNames(text, '.')
		spelled := parameter == regclass && len(names) > 0 && strings.Trim(text, "0123456789") != ""
		switch {
		case spelled && describes:
			j.describe(arg, names)
		case spelled:
			schema, name := j.qualified(arg, names)
			for _, relation := range j.read(arg, classify.Table{Schema: schema, Name: name}) {
				t := j.table(relation)
				if t.all = true; t.protection != nil {
					j.refuse(arg, classify.RuleTable, "%s has hidden columns or rows, which function %s would see; name the table in FROM", t.Table, f.Name)
				}
			}
		case !describes && j.policy.Scoped():
			j.refuse(call, classify.RuleTable, "function %s is given a table that the gateway cannot identify; pass its name as a string constant, by position", f.Name)
		}
	}
}

// describe judges a table whose size or definition is asked for. A name that is not a table's may
// be an index's, and is left to the server.
func (j *judge) describe(at syntax.Node, names []string) {
	if !j.policy.Scoped() {
		return
	}
	schema, name := j.qualified(at, names)
	table := classify.Table{Schema: strings.Clone(schema), Name: strings.Clone(name)}
	if relations := j.resolve(table); len(relations) > 0 && !relations[0].BuiltIn {
		j.checkScope(at, table, relations)
	}
}

// operator judges an operator by the functions behind it, under the same rule as a call.
func (j *judge) operator(at, names syntax.Node) {
	if names == nil {
		return
	}
	schema, name := j.qualified(at, names.Names())
	j.query.probes = j.query.probes || len(j.policy.Filters) > 0 && probesSamples(at, names.Names())
	overloads := j.catalog.Operators[name]
	if (schema == "" || schema == systemSchema) && slices.ContainsFunc(overloads, func(o Operator) bool { return o.Schema == systemSchema && o.Function.BuiltIn }) {
		return
	}
	j.query.otherRows = true
	found := false
	for _, overload := range overloads {
		if j.spend(1) && j.rank(schema, overload.Schema) >= 0 {
			if found = true; !j.allows(overload.Function) {
				j.refuseFunction(at, "operator "+name+" calls a function, and", overload.Function)
			}
		}
	}
	j.gaps.Functions = j.gaps.Functions || !found
}
