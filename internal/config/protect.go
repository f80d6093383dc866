package config

import (
	"maps"
	"slices"
	"strings"

	"github.com/selectgate/selectgate/classify"
)

// enforced lists the keys that each dialect's classifier applies, of those in keysInUse. A key that
// was accepted and then ignored would leave data open.
var enforced = map[classify.Dialect][]string{
	classify.Postgres: {"columns.deny", "columns.mask", "rows", "tables.trust", "catalog", "settings.allow", "limits.max_session_memory"},

	classify.MySQL: {"columns.deny", "columns.mask", "rows", "tables.trust", "catalog", "settings.allow", "limits.max_session_memory"},
}

func (r *reader) checkEnforced(n node, a *Agent, c *Config, catalog node) {
	keysInUse := map[string]bool{
		"columns.deny": len(a.Policy.DenyColumns) > 0,
		"columns.mask": len(a.Policy.Masks) > 0,
		"rows":         len(a.Policy.Filters) > 0,
		"tables.trust": len(a.Policy.TrustTables) > 0,
		"catalog":      a.Policy.ScopedCatalog && catalog.kind != absent,

		"settings.allow":            len(a.Policy.AllowSettings) > 0,
		"limits.max_session_memory": a.Limits.MaxSessionMemory > 0,
	}
	for _, name := range a.Databases {
		for _, key := range slices.Sorted(maps.Keys(keysInUse)) {
			if dialect := c.Databases[name].Dialect; keysInUse[key] && dialect != "" && !slices.Contains(enforced[dialect], key) {
				r.failf(n, "%s is not supported on %s, the dialect of database %s; remove it", key, dialect, name)
			}
		}
	}
}

// scopedCatalog reads the key catalog. Without it the catalog is scoped if columns are denied, since
// a client that lists them would go on to name them.
func (r *reader) scopedCatalog(n node, policy *classify.Policy) bool {
	if n.kind == absent {
		return len(policy.DenyColumns) > 0
	}
	return r.choice(n, "open", "scoped")
}

func (r *reader) columns(n node, policy *classify.Policy) {
	r.section(n, keys{
		"deny": func(n node) {
			for _, item := range r.items(n) {
				for _, pattern := range r.columnPatterns(item, r.text(item)) {
					policy.DenyColumns = append(policy.DenyColumns, classify.DeniedColumn{Pattern: pattern, Line: item.line})
				}
			}
		},
		"mask": func(n node) {
			for _, entry := range r.entries(n) {
				mask := r.mask(entry)
				for _, mask.Pattern = range r.columnPatterns(entry, entry.key) {
					r.checkRivals(entry, mask, policy.Masks)
					policy.Masks = append(policy.Masks, mask)
				}
			}
		},
	})
}

func (r *reader) columnPatterns(n node, text string) (patterns []classify.ColumnPattern) {
	if runTogether.MatchString(quotedName.ReplaceAllString(r.name(n, text), "x")) {
		r.failf(n, `%q is not one column; separate columns as in [a.b, a.c], and quote an unusual name as in 'public.t."my column"'`, text)
	}
	for _, spelling := range spellings(text) {
		pattern, err := classify.ParseColumnPattern(spelling)
		if err != nil {
			r.failf(n, "%v", err)
			return nil
		}
		patterns = append(patterns, pattern)
	}
	return patterns
}

var namedMasks = []classify.MaskKind{classify.MaskNullify, classify.MaskRedact, classify.MaskEmail, classify.MaskLast4}

func (r *reader) mask(n node) classify.Mask {
	const advice = `write nullify, redact, email, last4 or {sql: "EXPRESSION"}`
	mask := classify.Mask{Kind: classify.MaskSQL, Line: n.line}
	switch n.kind {
	case mapping:
		r.section(n, keys{"sql": func(n node) { mask.SQL = r.text(n) }})
		if len(n.children) == 0 {
			r.failf(n, "names no mask; %s", advice)
		}
	case scalar:
		if mask.Kind = classify.MaskKind(strings.ToLower(r.text(n))); !slices.Contains(namedMasks, mask.Kind) {
			r.failf(n, "%q is not a mask; %s", r.text(n), advice)
		}
	default:
		r.failf(n, "names no mask; %s", advice)
	}
	return mask
}

// checkRivals refuses two masks that compete for every column which the narrower one matches. Patterns
// that merely might meet are judged against the real columns, by package scope.
func (r *reader) checkRivals(n node, mask classify.Mask, others []classify.Mask) {
	for _, other := range others {
		differ := other.Kind != mask.Kind || other.SQL != mask.SQL
		if differ && other.Pattern.Exact() == mask.Pattern.Exact() && (other.Pattern.Covers(mask.Pattern) || mask.Pattern.Covers(other.Pattern)) {
			r.failf(n, "%s on line %d masks the same columns; keep one, or name the exception with no wildcard", other.Pattern, other.Line)
		}
	}
}

// filters reads rows. A table has one condition, or a list of them.
func (r *reader) filters(n node) (filters []classify.Filter) {
	for _, entry := range r.entries(n) {
		if entry.kind == list && len(entry.children) == 0 {
			r.failf(entry, "has no condition; give one or remove the line")
		}
		patterns := r.patternsOf(entry, entry.key)
		for _, item := range r.items(entry) {
			for _, pattern := range patterns {
				filters = append(filters, classify.Filter{Pattern: pattern, SQL: r.text(item), Line: item.line})
			}
		}
	}
	return filters
}
