package scope

import (
	"fmt"
	"regexp"
	"slices"

	"github.com/selectgate/selectgate/classify"
)

// A Protection is what the entries of columns and rows do to one relation.
type Protection struct {
	// Columns has an item for each of the relation's Columns.
	Columns []Treatment
	// Filters all apply.
	Filters []*classify.Filter
}

// A Treatment is what the policy does to one column. The zero value leaves it as it is.
type Treatment struct {
	Denied bool
	// Source is set if the column is denied because it is generated from this hidden one.
	Source string
	Mask   *classify.Mask
	// Line is that of the entry which decides.
	Line int
}

// Hidden reports whether the column's real value is kept from the agent.
func (t Treatment) Hidden() bool { return t.Denied || t.Mask != nil }

// Protect returns what the policy does to the relation's own columns and rows, or nil for nothing.
// A table takes on the entries of its Parents. It is for [Check] to say whether the relation may be
// read at all: where two masks compete, Protect denies the column and Check closes the table.
func Protect(policy *classify.Policy, relation *Relation) *Protection {
	protection, _ := protect(policy, relation, relation.lineage())
	return protection
}

// DeniesColumn reports whether an entry of columns.deny matches the column. Unlike [Protect] it needs no catalog.
func DeniesColumn(policy *classify.Policy, column classify.Column) bool {
	return slices.ContainsFunc(policy.DenyColumns, func(d classify.DeniedColumn) bool { return d.Pattern.Matches(column) })
}

// lineage returns the tables whose entries apply to the relation.
func (r *Relation) lineage() []classify.Table { return append([]classify.Table{r.Table}, r.Parents...) }

// protect applies to the relation the entries that match any of tables. conflict describes two masks on one column.
func protect(policy *classify.Policy, relation *Relation, tables []classify.Table) (protection *Protection, conflict string) {
	if !policy.Protects() {
		return nil, ""
	}
	// An entry such as *.*.name is not meant for the server's own catalogs.
	applies := func(pattern classify.Pattern) bool {
		return slices.ContainsFunc(tables, pattern.Matches) && (!relation.System || pattern.Exact())
	}
	p := Protection{Columns: make([]Treatment, len(relation.Columns))}
	for i := range policy.Filters {
		if applies(policy.Filters[i].Pattern) {
			p.Filters = append(p.Filters, &policy.Filters[i])
		}
	}
	matches := func(pattern classify.ColumnPattern, column string) bool {
		return slices.ContainsFunc(tables, func(t classify.Table) bool { return pattern.Matches(classify.Column{Table: t, Name: column}) })
	}
	denied := slices.DeleteFunc(slices.Clone(policy.DenyColumns), func(d classify.DeniedColumn) bool { return !applies(d.Pattern.Table()) })
	var masks []*classify.Mask
	for i := range policy.Masks {
		if applies(policy.Masks[i].Pattern.Table()) {
			masks = append(masks, &policy.Masks[i])
		}
	}
	for i, column := range relation.Columns {
		if at := slices.IndexFunc(denied, func(d classify.DeniedColumn) bool { return matches(d.Pattern, column) }); at >= 0 {
			p.Columns[i] = Treatment{Denied: true, Line: denied[at].Line}
			continue
		}
		mask, rival := choose(slices.DeleteFunc(slices.Clone(masks), func(m *classify.Mask) bool { return !matches(m.Pattern, column) }))
		if rival != nil {
			conflict = fmt.Sprintf("the masks on lines %d and %d of the configuration both match its column %s", mask.Line, rival.Line, column)
			p.Columns[i] = Treatment{Denied: true, Line: mask.Line}
		} else if mask != nil {
			p.Columns[i] = Treatment{Mask: mask, Line: mask.Line}
		}
	}
	p.denyGenerated(relation)
	if len(p.Filters) == 0 && !slices.ContainsFunc(p.Columns, Treatment.Hidden) {
		return nil, ""
	}
	return &p, conflict
}

// choose returns the mask that wins among those on one column, and a different one with as good a claim.
func choose(masks []*classify.Mask) (winner, rival *classify.Mask) {
	if slices.ContainsFunc(masks, func(m *classify.Mask) bool { return m.Pattern.Exact() }) {
		masks = slices.DeleteFunc(masks, func(m *classify.Mask) bool { return !m.Pattern.Exact() })
	}
	for _, mask := range masks {
		if winner == nil {
			winner = mask
		} else if mask.Kind != winner.Kind || mask.SQL != winner.SQL {
			return winner, mask
		}
	}
	return winner, nil
}

// denyGenerated denies each column that is computed from a hidden one, unless it has a mask of its own.
func (p *Protection) denyGenerated(relation *Relation) {
	for changed := len(relation.Generated) > 0; changed; {
		changed = false
		for i, column := range relation.Columns {
			if p.Columns[i].Hidden() {
				continue
			}
			if source, treatment := p.firstHidden(relation, relation.Generated[column]); source != "" {
				p.Columns[i], changed = Treatment{Denied: true, Source: source, Line: treatment.Line}, true
			}
		}
	}
}

// firstHidden returns the first of the named columns that is hidden, or an empty name.
func (p *Protection) firstHidden(relation *Relation, names []string) (string, Treatment) {
	for _, name := range names {
		if i := slices.Index(relation.Columns, name); i >= 0 && p.Columns[i].Hidden() {
			return name, p.Columns[i]
		}
	}
	return "", Treatment{}
}

// RefuseColumn returns the refusal of a statement that names a denied column.
func RefuseColumn(relation *Relation, protection *Protection, index int) *classify.Refusal {
	why := "is denied to this agent"
	if source := protection.Columns[index].Source; source != "" {
		why = "is generated from " + source + ", which is hidden from this agent"
	}
	return classify.Refuse(classify.RuleColumn, "%s %s; leave it out, or use * for the columns that you may read",
		classify.Column{Table: relation.Table, Name: relation.Columns[index]}, why)
}

// NotApplied comes before the cause in a refusal of RefuseEntry.
const NotApplied = "cannot be applied: "

// RefuseEntry returns the refusal of a table whose mask or filter cannot be applied. kind is "mask" or "filter".
func RefuseEntry(table classify.Table, kind string, line int, cause string) *classify.Refusal {
	return classify.Refuse(classify.RuleTable, "%s is closed, because its %s on line %d of the configuration "+NotApplied+"%s; tell the gateway's operator",
		table, kind, line, cause)
}

// exactNumber has no more digits than MySQL keeps of a literal.
var exactNumber = regexp.MustCompile(`^(0|-?[1-9][0-9]{0,64}|-?(0|[1-9][0-9]{0,34})\.[0-9]{0,29}[1-9])$`)

// TokenValue returns what token(key) stands for in an entry of the table. With numeric it must be a
// number in its one plain spelling, so that no two values stand for the same tenant.
// The value is empty, and stands for NULL, only under [classify.Policy.NullTokens].
func TokenValue(policy *classify.Policy, table classify.Table, key string, numeric bool) (string, *classify.Refusal) {
	switch value := policy.Token[key]; {
	case value == "" && policy.NullTokens:
		return "", nil
	case value == "":
		return "", classify.Refuse(classify.RuleTable, "%s needs a token that carries %q, and this login has none; log in with a token made with --set %s=VALUE", table, key, key)
	case numeric && !exactNumber.MatchString(value):
		return "", classify.Refuse(classify.RuleTable, "%s compares the token's %q with a number, and its value is not exactly one; log in with a token whose %s is a plain number", table, key, key)
	default:
		return value, nil
	}
}
