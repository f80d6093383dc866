package scope

import (
	"fmt"
	"slices"

	"github.com/selectgate/selectgate/classify"
)

// Trusted reports whether tables.trust covers the table.
func Trusted(policy *classify.Policy, table classify.Table) bool {
	return slices.ContainsFunc(policy.TrustTables, func(p classify.Pattern) bool { return p.Matches(table) })
}

// Vouched reports whether a readable view draws on something hidden, so that only tables.trust keeps it
// open. The operator's word covers its rows, and not its plan.
func Vouched(policy *classify.Policy, view *Relation) bool {
	if len(policy.TrustTables) == 0 || len(view.Reads) == 0 && !view.Opaque {
		return false
	}
	untrusting := *policy
	untrusting.TrustTables = nil
	return sideDoor(&untrusting, view) != ""
}

// RefusePlan returns the refusal of EXPLAIN on a view that is [Vouched].
func RefusePlan(view classify.Table) *classify.Refusal {
	return classify.Refuse(classify.RuleStatement, "a plan could show the hidden data behind %s; run the query itself, with LIMIT 0 to try it out", view)
}

// Behind returns the tables that the relation reaches through views, unsorted.
func Behind(relation *Relation) []classify.Table {
	if len(relation.Reads) == 0 {
		return nil
	}
	var tables []classify.Table
	seen := map[*Relation]bool{relation: true}
	for queue := slices.Clone(relation.Reads); len(queue) > 0; queue = queue[1:] {
		if next := queue[0]; !seen[next] {
			seen[next] = true
			tables, queue = append(tables, next.Table), append(queue, next.Reads...)
		}
	}
	return tables
}

// sideDoor says how reading the relation, under its own Protection, would still give away a denied
// column, a masked value or a filtered row. It returns the rest of a sentence about it, or nothing.
func sideDoor(policy *classify.Policy, relation *Relation) string {
	if !policy.Protects() {
		return ""
	}
	if _, conflict := protect(policy, relation, relation.lineage()); conflict != "" {
		return "is closed, because " + conflict
	}
	if why := leak(policy, relation, map[*Relation]bool{}); why != "" {
		return why + ", so it is closed unless tables.trust names it"
	}
	return ""
}

func leak(policy *classify.Policy, relation *Relation, seen map[*Relation]bool) string {
	if seen[relation] || Trusted(policy, relation.Table) {
		return ""
	}
	seen[relation] = true
	if relation.Leaks != "" {
		return "shows " + relation.Leaks
	}
	if relation.Opaque {
		return "draws on sources that the gateway cannot see"
	}
	if why := leakThroughKin(policy, relation); why != "" {
		return why
	}
	for _, source := range relation.Reads {
		if why := leakThroughSource(policy, relation, source); why != "" {
			return why
		}
		if why := leak(policy, source, seen); why != "" {
			return why
		}
	}
	return ""
}

// leakThroughKin finds a partition that stands for values of a hidden column, and a table that shows
// the rows of another which has entries of its own.
func leakThroughKin(policy *classify.Policy, relation *Relation) string {
	if len(relation.Kin) == 0 {
		return ""
	}
	own := Protect(policy, relation)
	if own == nil {
		own = &Protection{Columns: make([]Treatment, len(relation.Columns))}
	}
	if column, _ := own.firstHidden(relation, relation.Bounded); column != "" {
		return "holds only the rows with certain values of the hidden column " + column
	}
	all, _ := protect(policy, relation, append(relation.lineage(), relation.Kin...))
	if all != nil && (len(all.Filters) != len(own.Filters) || !slices.EqualFunc(all.Columns, own.Columns, alike)) {
		return "shows the rows of a partition or child table that has a denied column, a mask or a filter of its own"
	}
	return ""
}

func alike(a, b Treatment) bool {
	if a.Mask == nil || b.Mask == nil {
		return a.Denied == b.Denied && a.Mask == b.Mask
	}
	return a.Mask.Kind == b.Mask.Kind && a.Mask.SQL == b.Mask.SQL
}

// leakThroughSource finds what is protected in a source that a view reads. It names the source only
// to an agent that may read it.
func leakThroughSource(policy *classify.Policy, view, source *Relation) string {
	protection := Protect(policy, source)
	if protection == nil {
		return ""
	}
	name := "another table"
	if judge(policy, source, nil) == nil {
		name = source.Table.String()
	}
	used, known := view.Uses[source.Table]
	if !known {
		used = source.Columns
	}
	switch column, treatment := protection.firstHidden(source, used); {
	case treatment.Denied:
		return fmt.Sprintf("reads the denied column %s of %s", column, name)
	case treatment.Mask != nil:
		return fmt.Sprintf("reads the masked column %s of %s", column, name)
	case len(protection.Filters) > 0:
		return fmt.Sprintf("reads %s without its row filter", name)
	default:
		return ""
	}
}
