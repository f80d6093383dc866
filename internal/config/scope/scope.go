// Package scope decides whether a policy lets an agent read a relation, the same way for every
// dialect. It does no I/O: a classifier resolves the name and says what lies behind it.
//
// Deny wins. What a relation exposes is judged with it, unless tables.allow names the relation
// exactly: that is the operator's word that it shows only what the agent may see. That word covers
// table scope alone. What draws on a denied column, a masked one or a filtered table stays closed
// unless tables.trust covers it. A token's own list is no such word: it only takes tables away.
package scope

import (
	"fmt"
	"iter"
	"slices"

	"github.com/selectgate/selectgate/classify"
)

// A Relation is a table or view, with all that reading it can reveal.
type Relation struct {
	Table classify.Table
	// System marks a system catalog, which needs no entry in tables.allow.
	System bool
	// Holds, if not empty, says what makes the relation sensitive, such as "password hashes".
	// It is then refused, even with no scope set, unless tables.allow names it exactly.
	Holds string
	// Reads lists the relations that a view's definition names. Each must be readable in its own
	// right. The list may be flat or nested, and may hold cycles. Leave it empty for a system view
	// that is safe although it is built on a sensitive table.
	Reads []*Relation
	// Kin lists the tables that share rows with this one: its ancestors and descendants by
	// partitioning or inheritance. They need no entry in tables.allow, but none may be denied.
	Kin []classify.Table
	// Opaque marks a view whose sources are not all known. It is refused where a scope is set.
	Opaque bool

	// The fields below matter only to a policy that hides columns or rows.

	// Leaks, if not empty, says what the relation shows that could give hidden data away, such as
	// "values sampled from tables". It is then closed unless tables.trust covers it.
	Leaks string
	// Columns are the relation's own. The other fields must spell them in the same way.
	Columns []string
	// Generated holds, for each generated column, the columns that it is computed from.
	Generated map[string][]string
	// Uses holds, for each of Reads, the columns that the view's definition names. A table that is
	// missing from it is taken to be read whole.
	Uses map[classify.Table][]string
	// Parents are the ancestors among Kin. Their entries apply to this table too.
	Parents []classify.Table
	// Bounded lists the columns whose values decide which rows a partition gets.
	Bounded []string
}

// Check returns nil if the policy lets the relation be read, and otherwise a refusal with rule
// table. The refusal suggests some of others, which is read only then and may be nil.
func Check(policy *classify.Policy, relation *Relation, others iter.Seq[*Relation]) *classify.Refusal {
	found := judge(policy, relation, nil)
	var reason string
	switch {
	case found == nil:
		why := sideDoor(policy, relation)
		if why == "" {
			return nil
		}
		reason = fmt.Sprintf("%s %s", relation.Table, why)
	case found.table == relation.Table:
		reason = fmt.Sprintf("%s %s", relation.Table, found.why)
	case policy.Protects() || policy.ScopedCatalog:
		reason = fmt.Sprintf("%s exposes another table, which %s", relation.Table, found.why)
	default:
		reason = fmt.Sprintf("%s exposes %s, which %s", relation.Table, found.table, found.why)
	}
	return &classify.Refusal{Rule: classify.RuleTable, Reason: reason + "; " + Suggest(policy, relation.Table, others)}
}

// Readable reports whether Check would allow the relation.
func Readable(policy *classify.Policy, relation *Relation) bool {
	return judge(policy, relation, nil) == nil && sideDoor(policy, relation) == ""
}

// Denied reports whether tables.deny covers the table.
func Denied(policy *classify.Policy, table classify.Table) bool {
	return slices.ContainsFunc(policy.DenyTables, func(p classify.Pattern) bool { return p.Matches(table) })
}

// Named reports whether tables.allow names the table exactly, and neither tables.deny nor a token takes it away.
func Named(policy *classify.Policy, table classify.Table) bool {
	return !Denied(policy, table) && admits(policy.TokenTables, table) &&
		slices.ContainsFunc(policy.AllowTables, func(p classify.Pattern) bool { return p.Names(table) })
}

// admits reports whether an allow-list, if there is one, covers the table.
func admits(list []classify.Pattern, table classify.Table) bool {
	return len(list) == 0 || slices.ContainsFunc(list, func(p classify.Pattern) bool { return p.Matches(table) })
}

// An obstacle is the table that stands in the way of a read, and what is wrong with it.
type obstacle struct {
	table classify.Table
	why   string
}

const outOfScope = "is outside this agent's table scope"

func judge(policy *classify.Policy, relation *Relation, seen map[*Relation]bool) *obstacle {
	table := relation.Table
	switch {
	case Denied(policy, table):
		return &obstacle{table, outOfScope}
	case Named(policy, table):
		return nil
	case (!relation.System || relation.Holds != "") && !admits(policy.TokenTables, table):
		return &obstacle{table, "is not among this token's tables"}
	case relation.Holds != "":
		return &obstacle{table, "holds " + relation.Holds + " and is closed unless tables.allow names it"}
	case !relation.System && !admits(policy.AllowTables, table):
		return &obstacle{table, outOfScope}
	case relation.Opaque && policy.ScopesTables():
		return &obstacle{table, "draws on sources that the gateway cannot see, so it is closed unless tables.allow names it"}
	}
	for _, kin := range relation.Kin {
		if Denied(policy, kin) {
			return &obstacle{kin, outOfScope}
		}
	}
	if seen == nil && len(relation.Reads) > 0 {
		seen = map[*Relation]bool{relation: true}
	}
	for _, source := range relation.Reads {
		if seen[source] {
			continue
		}
		seen[source] = true
		if found := judge(policy, source, seen); found != nil {
			return found
		}
	}
	return nil
}
