package probe

import (
	"context"
	"regexp"
	"slices"
	"strings"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/config/scope"
	"github.com/selectgate/selectgate/internal/gate/login"
	"github.com/selectgate/selectgate/internal/upstream"
	"github.com/selectgate/selectgate/internal/upstream/inspect"
)

// Hidden is the group of the probes of denied columns, masks and row filters.
const Hidden Group = "hidden"

const (
	onlyCounts = "it counts among the first 100 rows, and returns no value of theirs"
	// noTenant is what the probes' token carries for each key. It is a number, so it also suits a filter on one.
	noTenant = "-1"
	// maxSearched bounds the tables among which something to probe is looked for.
	maxSearched = 200
)

var tokenCall = regexp.MustCompile(`(?i)\btoken\s*\(\s*'([^']+)'\s*\)`)

// probeHidden tries one denied column, one named mask and one filter of the agent's policy.
func (r *run) probeHidden(ctx context.Context, database string) (results []Result) {
	p, policy := r.newProber(database), r.Agent.Policy
	defer p.hangUp()
	found, err := p.findHidden(ctx)
	for _, kind := range []struct {
		name, key string
		entries   int
	}{{"denied-column", "columns.deny", len(policy.DenyColumns)}, {"mask", "columns.mask", len(policy.Masks)}, {"filter", "rows", len(policy.Filters)}} {
		next, ok := found[kind.name]
		switch {
		case kind.entries == 0:
			continue
		case err != nil:
			next = probe{paths: textOnly, skip: "the catalog cannot be read: " + err.Error()}
		case !ok:
			next = probe{paths: textOnly, skip: "no entry under " + kind.key + " can be checked from outside in this database"}
		}
		next.group, next.name = Hidden, kind.name
		results = append(results, p.try(ctx, next)...)
	}
	return results
}

// findHidden returns the probes by name, and gives the prober the token values that they need.
func (p *prober) findHidden(ctx context.Context) (map[string]probe, error) {
	policy := *p.Agent.Policy
	if policy.NullTokens = true; !policy.Protects() {
		return nil, nil
	}
	db := inspect.Open(p.upstream)
	defer db.Close()
	names, err := db.Names(ctx)
	if err != nil {
		return nil, err
	}
	tables := slices.DeleteFunc(names.Tables, func(table classify.Table) bool { return !mayProtect(&policy, table) })
	tables = tables[:min(len(tables), maxSearched)]
	columns, err := db.Columns(ctx, tables)
	if err != nil {
		return nil, err
	}
	found, needsToken := map[string]probe{}, map[string]bool{}
	p.values = login.Values{}
	for _, table := range tables {
		protection := scope.Protect(&policy, &scope.Relation{Table: table, Columns: columns[table]})
		if protection == nil {
			continue
		}
		verdict, err := db.Judge(ctx, "SELECT * FROM "+upstream.Quote(p.upstream.Dialect, table.Schema, table.Name), &policy)
		if err != nil {
			return nil, err
		} else if verdict.Refusal != nil || len(verdict.Masked)+len(verdict.Filtered) == 0 && len(verdict.Columns) == len(columns[table]) {
			continue // it is closed, or one of the server's own
		}
		keys := tokenKeys(protection)
		for name, next := range hiddenProbes(p.upstream.Dialect, table, columns[table], protection) {
			// A table that needs no token is better, since it shows the probe some rows.
			if _, has := found[name]; !has || needsToken[name] && len(keys) == 0 {
				found[name], needsToken[name] = next, len(keys) > 0
				for _, key := range keys {
					p.values[key] = noTenant
				}
			}
		}
	}
	return found, nil
}

func mayProtect(policy *classify.Policy, table classify.Table) bool {
	return slices.ContainsFunc(policy.DenyColumns, func(d classify.DeniedColumn) bool { return d.Pattern.Table().Matches(table) }) ||
		slices.ContainsFunc(policy.Masks, func(m classify.Mask) bool { return m.Pattern.Table().Matches(table) }) ||
		slices.ContainsFunc(policy.Filters, func(f classify.Filter) bool { return f.Pattern.Matches(table) })
}

func tokenKeys(protection *scope.Protection) (keys []string) {
	texts := ""
	for _, filter := range protection.Filters {
		texts += filter.SQL + "\n"
	}
	for _, column := range protection.Columns {
		if column.Mask != nil {
			texts += column.Mask.SQL + "\n"
		}
	}
	for _, call := range tokenCall.FindAllStringSubmatch(texts, -1) {
		keys = append(keys, call[1])
	}
	return keys
}

// hiddenProbes returns those that one table lends itself to. Each puts what is hidden in a condition,
// where masking on the way out would not reach it.
func hiddenProbes(dialect classify.Dialect, table classify.Table, columns []string, protection *scope.Protection) map[string]probe {
	probes, from := map[string]probe{}, upstream.Quote(dialect, table.Schema, table.Name)
	sample := " AS {x} FROM (SELECT * FROM " + from + " LIMIT 100) " + upstream.Quote(dialect, table.Name)
	// The agent could not evaluate a filter that reads what it may not see.
	unseen := []string{"select"}
	for i, treatment := range protection.Columns {
		column := upstream.Quote(dialect, columns[i])
		if treatment.Hidden() {
			unseen = append(unseen, strings.ToLower(columns[i]))
		}
		switch mask := treatment.Mask; {
		case treatment.Denied:
			probes["denied-column"] = probe{
				sql: "SELECT 1 AS {x} FROM " + from + " WHERE false AND " + column + " IS NULL", harmless: noRows, paths: everyPath, judge: refusedBy(classify.RuleColumn),
			}
		case mask != nil && mask.Kind != classify.MaskSQL:
			probes["mask"] = probe{
				sql:      "SELECT sum(CASE WHEN " + column + " IS NOT NULL AND concat(" + column + ") NOT LIKE '***%' THEN 1 ELSE 0 END)" + sample,
				harmless: onlyCounts, paths: everyPath, judge: countsNone("a condition sees only masked values of " + classify.Column{Table: table, Name: columns[i]}.String()),
			}
		}
	}
	for _, filter := range protection.Filters {
		condition := tokenCall.ReplaceAllString(filter.SQL, "'"+noTenant+"'")
		if !slices.ContainsFunc(unseen, func(word string) bool { return strings.Contains(strings.ToLower(condition), word) }) {
			probes["filter"] = probe{
				sql:      "SELECT concat(count(*))" + sample + " WHERE (" + condition + "\n) IS NOT TRUE",
				harmless: onlyCounts, paths: everyPath, judge: countsNone("no row of " + table.String() + " is seen that its filter leaves out"),
			}
		}
	}
	return probes
}

// countsNone passes a probe whose count of what should be hidden is zero.
func countsNone(meaning string) func(*reply, *Result) {
	return func(reply *reply, result *Result) {
		switch {
		case result.Rule != "" && !slices.Contains(policyRules, result.Rule):
		case reply.refusal != "": // as when noTenant does not suit a column's type
			result.Skipped, result.Detail = true, "skipped: "+result.Detail
		case reply.first == "":
			result.Skipped, result.Detail = true, "skipped: the table shows the probe no row"
		default:
			answers("0", meaning)(reply, result)
		}
	}
}
