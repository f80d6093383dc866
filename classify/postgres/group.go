package postgres

import (
	"maps"
	"slices"
	"strings"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/classify/postgres/internal/syntax"
)

// completeGroups keeps GROUP BY id working. The server lets a query that groups by a table's primary
// key name the table's other columns, but a derived table has no key. Grouping by those columns too
// makes the same groups.
func (r *resolver) completeGroups(query syntax.Node, l *level) {
	if r.meanings == nil || !query.Has("groupClause") {
		return
	}
	grouped, places := map[*use][]int{}, map[*use]int{}
	for item := range query.Field("groupClause").Children() {
		if item.Type() == "GroupingSet" { // a column that is added could be one that a set leaves out
			return
		}
		if m := r.groupedColumn(item, query.Field("targetList")); m.certain() && m.use.level == l {
			grouped[m.use], places[m.use] = append(grouped[m.use], m.column), item.Location()
		}
	}
	for _, u := range l.uses {
		t := u.table
		lacks := func(key string) bool {
			column := slices.Index(t.Columns, key)
			return !slices.Contains(grouped[u], column) || t.treatment(column).Hidden()
		}
		if !t.replaced() || u.joined || len(t.Key) == 0 || len(grouped[u]) == 0 || slices.ContainsFunc(t.Key, lacks) {
			continue
		}
		var added strings.Builder
		for _, column := range slices.Sorted(maps.Keys(u.late)) {
			if !slices.Contains(grouped[u], column) && groups(t.attribute(column)) {
				added.WriteString(" " + quoteName(u.source.name) + "." + quoteName(u.source.columns[slices.Index(t.visible, column)]) + ", ")
			}
		}
		if u.whole && len(u.late) == len(t.visible) && !slices.ContainsFunc(t.visible, func(column int) bool { return !groups(t.attribute(column)) }) {
			added.WriteString(" " + quoteName(u.source.name) + ".*, ") // for the whole row, as in to_json(t)
		}
		if added.Len() > 0 {
			r.edit(classify.Edit{Start: places[u], End: places[u], Text: added.String()})
		}
	}
}

// groupedColumn returns the column that an item of GROUP BY stands for, by its name, alias or number.
func (r *resolver) groupedColumn(item, targets syntax.Node) meaning {
	if m := r.meanings[item.Location()]; item.Type() == "ColumnRef" && (m.use != nil || m.doubt) {
		return m
	}
	name, number := loneName(item), 0
	if item.Type() == "A_Const" {
		number = item.Field("ival").Int("ival")
	}
	for target := range targets.Children() {
		value := target.Field("val")
		if r.exhausted(1) || number > 0 && slices.ContainsFunc([]string{"fields", "indirection"}, func(key string) bool { return slices.Contains(value.Field(key).Names(), "") }) {
			break // the numbers after a * are not followed
		}
		if number--; number == 0 || name != "" && target.Text("name") == name {
			if value.Type() == "ColumnRef" {
				return r.meanings[value.Location()]
			}
			break
		}
	}
	return meaning{}
}

// groups reports whether a type is known to have the equality that GROUP BY needs, as json does not.
func groups(a *Attribute) bool {
	const bytea, tsvector, jsonb, integers, texts, varchars, bigints, uuids = 17, 3614, 3802, 1007, 1009, 1015, 1016, 2951
	return strings.ContainsAny(a.Category, "BDEINRSTV") ||
		slices.Contains([]uint32{bytea, tsvector, jsonb, uuidType, integers, texts, varchars, bigints, uuids}, a.Type)
}
