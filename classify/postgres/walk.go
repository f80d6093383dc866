package postgres

import (
	"cmp"
	"strings"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/classify/postgres/internal/syntax"
)

// A query is what the walk has learnt about one statement.
type query struct {
	text   string
	params int
	// readsCatalog and otherRows say where rows can come from.
	readsCatalog, otherRows bool
	// callsAllowed is set by a function that only functions.allow admits.
	callsAllowed bool
	// asksID is set by a call of pg_backend_pid.
	asksID bool
	// ctes holds, by name, the common table expressions in scope, innermost last.
	ctes map[string][]syntax.Node
	// items are the statement's FROM items, and suspects its fields that share a refused function's name.
	items    []fromItem
	suspects []suspect
	// references and edits hold offsets in the text that the parser read.
	references []classify.Reference
	edits      []classify.Edit
	// explains is set under EXPLAIN, and probes if the planner may try an operator that can fail on sampled values.
	explains, probes bool
	// paramUses counts the uses of each parameter, under a policy that filters rows.
	paramUses map[int]int
}

// walk checks a node and everything below it. A case that returns early has walked the children itself.
func (j *judge) walk(n syntax.Node) {
	if n == nil || n.IsScalar() {
		return
	}
	kind := n.Type()
	if kind == "" {
		kind = fieldTypes[n.Key()]
	}
	if !allowedNodes[kind] {
		j.refuseNode(n, kind)
		return
	}
	switch kind {
	case "SelectStmt":
		j.query.otherRows = j.query.otherRows || n.Has("valuesLists")
		j.walkWith(n)
		return
	case "RangeVar":
		j.rangeVar(n)
	case "RangeSubselect", "JoinExpr", "RangeFunction":
		j.query.items = append(j.query.items, fromItem{node: n})
	case "RangeTableFunc", "JsonTable":
		j.query.items = append(j.query.items, fromItem{node: n})
		j.query.otherRows = true
	case "FuncCall":
		j.call(n)
	case "A_Expr":
		// BETWEEN keeps its keywords where the others keep an operator.
		if !strings.Contains(n.Text("kind"), "BETWEEN") {
			j.operator(n, n.Field("name"))
		}
	case "SubLink":
		j.operator(n, n.Field("operName"))
	case "SortBy":
		j.operator(n, n.Field("useOp"))
	case "ColumnRef":
		j.columnRef(n)
	case "A_Indirection":
		j.indirection(n)
	case "ParamRef":
		j.query.params = max(j.query.params, n.Int("number"))
		if len(j.policy.Filters) > 0 {
			if j.query.paramUses == nil {
				j.query.paramUses = map[int]int{}
			}
			j.query.paramUses[n.Int("number")]++
		}
	}
	j.walkChildren(n)
}

func (j *judge) walkChildren(n syntax.Node) {
	for child := range n.Children() {
		j.walk(child)
	}
}

// walkWith walks a statement under the scope of its WITH clause. Without RECURSIVE a name is in
// scope only after its own definition: inside it, and before it, the name still means the table.
func (j *judge) walkWith(n syntax.Node) {
	with := n.Field("withClause")
	ctes, recursive := with.Field("ctes"), with.Has("recursive")
	if recursive {
		j.query.otherRows = true
		for cte := range ctes.Children() {
			j.query.enter(cte)
		}
	}
	for cte := range ctes.Children() {
		if j.walk(cte); !recursive {
			j.query.enter(cte)
		}
	}
	for field := range n.Children() {
		if field.Key() != "withClause" {
			j.walk(field)
		}
	}
	for cte := range ctes.Children() {
		name := cte.Text("ctename")
		j.query.ctes[name] = j.query.ctes[name][:len(j.query.ctes[name])-1]
	}
}

func (q *query) enter(cte syntax.Node) {
	if q.ctes == nil {
		q.ctes = map[string][]syntax.Node{}
	}
	q.ctes[cte.Text("ctename")] = append(q.ctes[cte.Text("ctename")], cte)
}

// refuseNode refuses a statement or node that is not on the allow-list, and walks on only to learn
// its tables.
func (j *judge) refuseNode(n syntax.Node, kind string) {
	switch known, ok := refusedNodes[kind]; {
	case j.refusal != nil: // finding the verb again for each node would take quadratic time
	case ok && known.write:
		j.refuse(n, classify.RuleWrite, "%s", known.reason)
	case ok:
		j.refuse(n, classify.RuleStatement, "%s", known.reason)
	case strings.HasSuffix(kind, "Stmt"):
		// What is left of the grammar's statements defines, alters, grants or maintains something.
		verb := strings.ToUpper(syntax.NewLexer(j.query.text).Next().Text)
		j.refuse(n, classify.RuleWrite, "this %.20s statement would change the database%suse SELECT", strings.ToValidUTF8(verb, ""), readOnly)
	default:
		j.refuse(n, classify.RuleStatement, "the construct %s is not allowed in a read; write the query without it", cmp.Or(kind, n.Key()))
	}
	if kind == "IntoClause" {
		return
	}
	j.walkWith(n)
}

// qualified splits a name of up to three parts. A database, if given, must be this one.
func (j *judge) qualified(at syntax.Node, names []string) (schema, name string) {
	switch last := len(names) - 1; {
	case last < 0:
		return "", ""
	case last == 0:
		return "", names[0]
	default:
		j.checkDatabase(at, strings.Join(names[:last-1], "."))
		return names[last-1], names[last]
	}
}

func (j *judge) checkDatabase(at syntax.Node, database string) {
	if database != "" && j.catalog.Database != "" && database != j.catalog.Database {
		j.refuse(at, classify.RuleDatabase, "database %.64q is not the one that this session is connected to; write names as schema.name", database)
	}
}
