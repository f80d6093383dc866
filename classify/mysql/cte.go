package mysql

import (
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
		clause.exact[cte.Name.O], clause.folded[cte.Name.L] = i, i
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
func (w *walker) table(table classify.Table) *classify.Refusal {
	if table.Schema != "" {
		return w.checkTable(table)
	}
	isMySQL := w.catalog != nil && !w.catalog.mariaDB
	certain, possible := w.ctes.find(table.Name, isMySQL)
	// MariaDB can overlook a CTE in the ORDER BY of a UNION.
	if certain && !w.crowded && (isMySQL || w.ordering == 0) || possible && !w.mayExist(table) {
		return nil
	}
	return w.checkTable(table)
}

// find reports whether every server takes the name for a CTE, and whether some server does. They
// differ on case, on a definition that comes later in WITH RECURSIVE, and on the outer clauses:
// MariaDB can lose sight of those inside a definition, and then reads the table of that name.
func (s cteScope) find(name string, seesOuter bool) (certain, possible bool) {
	lower, inSight := strings.ToLower(name), true
	for i := len(s) - 1; i >= 0; i-- {
		clause := s[i]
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
