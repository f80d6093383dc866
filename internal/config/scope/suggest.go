package scope

import (
	"cmp"
	"iter"
	"slices"
	"strings"

	"github.com/selectgate/selectgate/classify"
)

const (
	maxSuggestions = 8
	// maxConsidered keeps a refusal cheap in a database with very many tables.
	maxConsidered = 2000
)

// Suggest returns the advice that ends a refusal of wanted: readable tables among others, those
// with the most similar names first, or failing that the patterns of tables.allow.
func Suggest(policy *classify.Policy, wanted classify.Table, others iter.Seq[*Relation]) string {
	if tables := readable(policy, others); len(tables) > 0 {
		slices.SortFunc(tables, func(a, b classify.Table) int {
			return cmp.Or(cmp.Compare(sharedPrefix(b.Name, wanted.Name), sharedPrefix(a.Name, wanted.Name)), a.Compare(b))
		})
		return "tables you may read include " + list(tables)
	}
	if len(policy.TokenTables) > 0 {
		return "you may read only tables that match " + list(policy.TokenTables)
	}
	if len(policy.AllowTables) > 0 {
		return "you may read tables that match " + list(policy.AllowTables)
	}
	return "use other tables, which information_schema.tables lists"
}

func readable(policy *classify.Policy, others iter.Seq[*Relation]) []classify.Table {
	if others == nil {
		return nil
	}
	var tables []classify.Table
	considered := 0
	for other := range others {
		if !other.System && Readable(policy, other) {
			tables = append(tables, other.Table)
		}
		if considered++; considered == maxConsidered {
			break
		}
	}
	return tables
}

func list[T interface{ String() string }](items []T) string {
	var names []string
	for _, item := range items[:min(len(items), maxSuggestions)] {
		names = append(names, item.String())
	}
	return strings.Join(names, ", ")
}

func sharedPrefix(a, b string) int {
	n := 0
	for n < len(a) && n < len(b) && a[n] == b[n] {
		n++
	}
	return n
}
