package postgres

import (
	"slices"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/classify/postgres/internal/syntax"
	"github.com/selectgate/selectgate/internal/config/named"
)

// A login without free SQL may still send what drivers need in order to connect. These lists narrow
// what the other rules allow, and add nothing to it.
var (
	// plainNodes make up a list of constants and calls.
	plainNodes = wordSet("[] List String Integer Float Boolean ResTarget A_Const ParamRef TypeCast TypeName SQLValueFunction FuncCall")

	sessionFunctions = wordSet(`version current_database current_schema current_schemas current_setting now
		pg_backend_pid pg_is_in_recovery pg_advisory_unlock_all to_regtype format_type`)

	// typeCatalogs are joined with pg_type to learn the fields of a row type, the bounds of a range and the labels of an enum.
	typeCatalogs  = wordSet("pg_type pg_namespace pg_range pg_enum pg_attribute pg_class")
	typeFunctions = wordSet("array_agg array_upper generate_series")
)

// checkFreeSQL refuses a statement that is the client's own query, if the policy allows none. earlier is
// the refusal that the message had before this statement.
func (j *judge) checkFreeSQL(n syntax.Node, kind classify.Kind, earlier *classify.Refusal) {
	if j.policy.NoFreeSQL && !j.written && earlier == nil && !j.isStartup(n, kind) {
		j.refusal = named.RefuseFreeSQL(j.policy, j.refusal)
	}
}

func (j *judge) isStartup(n syntax.Node, kind classify.Kind) bool {
	switch n.Type() {
	case "VariableSetStmt", "VariableShowStmt", "TransactionStmt", "DiscardStmt", "UnlistenStmt", "ClosePortalStmt", "DeallocateStmt":
		return true
	case "SelectStmt":
		return kind != classify.Read || isPlainList(n) || j.looksUpTypes(n) // the other kinds set or cancel something
	default:
		return false
	}
}

// isPlainList reports whether a SELECT has only constants and facts about the session.
func isPlainList(n syntax.Node) bool {
	for clause := range n.Children() {
		if !clause.IsScalar() && clause.Key() != "targetList" {
			return false
		}
	}
	for below := range n.Field("targetList").Below() {
		if kind := below.Type(); kind != "" && !plainNodes[kind] || !isStartupCode(below, nil) {
			return false
		}
	}
	return true
}

// looksUpTypes reports whether a SELECT reads pg_type, and nothing but the catalogs that describe types.
func (j *judge) looksUpTypes(n syntax.Node) bool {
	references := j.query.references
	if !slices.ContainsFunc(references, func(r classify.Reference) bool { return r.Table.Name == "pg_type" || r.Table.Name == "pg_enum" }) ||
		slices.ContainsFunc(references, func(r classify.Reference) bool { return r.Table.Schema != systemSchema || !typeCatalogs[r.Table.Name] }) {
		return false
	}
	for below := range n.Below() {
		if !isStartupCode(below, typeFunctions) {
			return false
		}
	}
	return !j.query.callsAllowed
}

// isStartupCode reports whether a node, if it is a call or names a type, is one of those that drivers use.
func isStartupCode(n syntax.Node, further map[string]bool) bool {
	switch name := builtInName(n.Field("funcname")); {
	case n.Key() == "typeName":
		return builtInCatalog().Types[builtInName(n.Field("names"))]
	case n.Type() == "FuncCall":
		return sessionFunctions[name] || further[name] && (name != "generate_series" || isShortSeries(n.Field("args")))
	default:
		return true
	}
}
