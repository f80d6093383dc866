package mysql

import (
	"slices"
	"strings"

	"github.com/pingcap/tidb/pkg/parser/ast"

	"github.com/selectgate/selectgate/classify"
)

// A cteScope holds the WITH clauses around the node in hand, the innermost last.
type cteScope []*withClause

type withClause struct {
	// exact and folded give each name's place in the clause, as written and in lower case.
	exact, folded map[string]int
	recursive     bool
	// defining is the place of the definition that is being walked, or their number in the main query.
	defining, count int
}

// with walks a SELECT that has a WITH clause.
func (w *walker) with(node *ast.SelectStmt) *classify.Refusal {
	ctes := node.With.CTEs
	clause := &withClause{exact: map[string]int{}, folded: map[string]int{}, recursive: node.With.IsRecursive, count: len(ctes)}
	for i, cte := range ctes {
		name := w.name(cte.Name)
		// MariaDB 10.11 can crash on this.
		if !w.catalog.isMySQL() && w.view == nil && w.ctes.redefines(strings.ToLower(name)) {
			return classify.Refuse(classify.RuleStatement, "the CTE %s is defined again inside a CTE's definition; give the inner one another name", excerpt(name))
		}
		clause.exact[name], clause.folded[strings.ToLower(name)] = i, i
	}
	w.ctes = append(w.ctes, clause)
	defer func() { w.ctes = w.ctes[:len(w.ctes)-1] }()
	for _, cte := range ctes {
		if refusal := w.walkTree(cte); refusal != nil {
			return refusal
		}
		clause.defining++
	}
	rest := *node
	rest.With = nil
	refusal := w.walkTree(&rest)
	delete(w.selects, &rest)
	return refusal
}

// table judges a name in a FROM clause, which may mean a CTE.
func (w *walker) table(node *ast.TableName) *classify.Refusal {
	name, found := w.token(node.Name)
	if !found {
		return classify.Refuse(classify.RuleParse, "the keyword %s stands where a table should; put it in backquotes if it is a name", excerpt(node.Name.O))
	}
	table := classify.Table{Schema: w.name(node.Schema), Name: w.value(name)}
	reference := classify.Reference{Table: table, Start: name.Start, End: name.End}
	if schema, qualified := w.token(node.Schema); qualified {
		reference.Start = schema.Start
	}
	var certain, possible bool
	if isMySQL := w.catalog.isMySQL(); table.Schema == "" {
		certain, possible = w.ctes.find(table.Name, isMySQL)
		// MariaDB can overlook a CTE in the ORDER BY of a UNION.
		certain = certain && !w.crowded && (isMySQL || w.ordering == 0)
	}
	if certain || possible && w.view == nil && !w.mayExist(table) {
		w.addSource(table.Name, classify.Reference{}, false)
		return nil
	}
	refusal := w.checkTable(reference)
	if refusal == nil {
		w.addSource(table.Name, reference, possible)
		// Which partition holds a row can tell of any of its columns.
		w.tables[len(w.tables)-1].whole = w.view != nil && len(node.PartitionNames) > 0
	}
	return refusal
}

// redefines reports whether a clause around the node has the name, with a definition in between.
func (s cteScope) redefines(lower string) bool {
	inDefinition := false
	for _, clause := range slices.Backward(s) {
		inDefinition = inDefinition || clause.defining < clause.count
		if _, found := clause.folded[lower]; found && inDefinition {
			return true
		}
	}
	return false
}

// find reports whether every server takes the name for a CTE, and whether some server does. They
// differ on case, on a definition that comes later in WITH RECURSIVE, and on the outer clauses:
// MariaDB can lose sight of those inside a definition, and then reads the table of that name.
func (s cteScope) find(name string, seesOuter bool) (certain, possible bool) {
	lower, inSight := strings.ToLower(name), true
	for _, clause := range slices.Backward(s) {
		place, found := clause.exact[name]
		if found && inSight && (place < clause.defining || place == clause.defining && clause.recursive) {
			return true, true
		}
		if place, found = clause.folded[lower]; found && (place < clause.defining || clause.recursive) {
			possible = true
		}
		inSight = inSight && (seesOuter || clause.defining == clause.count)
	}
	return false, possible
}
