package mysql

import (
	"slices"

	"github.com/selectgate/selectgate/classify/mysql/internal/lex"
)

// joinWords end an ON clause, but not the FROM clause.
var joinWords = setOf(", JOIN INNER CROSS NATURAL STRAIGHT_JOIN ON USING")

// joinConditions returns the conditions of ON clauses that a source's row must meet to matter. ts follows
// its name. An outer join keeps the rows of one side that meet none, so the search ends at a LEFT JOIN,
// and is not made beside a RIGHT JOIN.
func joinConditions(s *source, ts tokens) (all []tokens) {
	for i, start := 0, -1; !s.block.joinsRight; i = ts.after(i) {
		key := ts.at(i).Key
		last := i >= len(ts) || queryEnds[key] || key == "WHERE" || key == "LEFT" && ts.at(i+1).Key != "("
		if start >= 0 && (last || joinWords[key]) {
			all, start = append(all, conjuncts(ts[start:i])...), -1
		}
		if last {
			break
		}
		if key == "ON" {
			start = i + 1
		}
	}
	return all
}

// equated returns the columns of other sources that the conditions make equal to one of s.
func (w *walker) equated(s *source, conditions []tokens) map[sourceColumn]*Column {
	equal := map[sourceColumn]*Column{}
	for _, condition := range conditions {
		name, rest := cutColumn(condition)
		if !rest.take("=") {
			continue
		}
		a, aIsOpen := w.openColumn(name)
		b, bIsOpen := w.openColumn(rest)
		if b.source == s {
			a, b = b, a
		}
		if aIsOpen && bIsOpen && a.source == s {
			equal[b] = a.column
		}
	}
	return equal
}

// maxCarried bounds the tokens of a comparison that is repeated for each table that it joins.
const maxCarried = 200

// carriesTo reports whether the comparison holds for a column that equals its own: where a.id = 7 and
// b.a_id = a.id, b.a_id = 7 too. That takes two columns that compare alike.
func (c comparison) carriesTo(other *Column) bool {
	switch {
	case other == nil || c.isParam() || len(c.rest) > maxCarried:
		return false
	case c.column.isInteger() && other.isInteger():
		return !slices.ContainsFunc(c.rest, func(t lex.Token) bool { return t.Kind == lex.String })
	default:
		return c.column.isText() && c.column.baseType() == other.baseType() && c.column.Collation == other.Collation
	}
}
