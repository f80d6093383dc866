package postgres

import (
	"slices"
	"strings"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/classify/postgres/internal/syntax"
	"github.com/selectgate/selectgate/internal/config/scope"
	"github.com/selectgate/selectgate/internal/host/ascii"
)

// maxLookups bounds the names that one message can have looked up.
const maxLookups = 20_000

// rangeVar judges a name in FROM.
func (j *judge) rangeVar(n syntax.Node) {
	item := fromItem{node: n}
	name := tableName(n)
	if ctes := j.query.ctes[name.Name]; name.Schema == "" && len(ctes) > 0 {
		item.cte = ctes[len(ctes)-1]
		j.checkSpelling(n, name, j.catalog.Legacy)
	} else {
		j.checkDatabase(n, n.Text("catalogname"))
		item.relations = j.read(n, name)
		j.refer(n, name, item.relations)
	}
	j.query.items = append(j.query.items, item)
}

func tableName(rangeVar syntax.Node) classify.Table {
	return classify.Table{Schema: rangeVar.Text("schemaname"), Name: rangeVar.Text("relname")}
}

// refer notes where the statement names a table.
func (j *judge) refer(n syntax.Node, name classify.Table, relations []*Relation) {
	if len(relations) == 1 {
		name = relations[0].Table
	} else {
		name = classify.Table{Schema: strings.Clone(name.Schema), Name: strings.Clone(name.Name)}
	}
	if start := n.Location(); start >= 0 {
		j.query.references = append(j.query.references, classify.Reference{Table: name, Start: start, End: syntax.NameEnd(j.source.text, start)})
	}
}

// read judges a read of the named relation, and returns what the name can mean.
func (j *judge) read(at syntax.Node, name classify.Table) []*Relation {
	relations, judged := j.resolved[name]
	if !judged {
		name = classify.Table{Schema: strings.Clone(name.Schema), Name: strings.Clone(name.Name)}
		relations = j.resolve(name)
		if j.resolved == nil {
			j.resolved = map[classify.Table][]*Relation{}
		}
		j.resolved[name] = relations
		j.checkScope(at, name, relations)
	}
	j.checkSpelling(at, name, j.catalog.Legacy && len(relations) == 0)
	j.query.otherRows = j.query.otherRows || len(relations) != 1 || !relations[0].BuiltIn || holds(relations[0].Table) != ""
	j.query.readsCatalog = true // unless otherRows says otherwise
	return relations
}

// checkSpelling refuses, under a scope, a name that the server may read as another one.
func (j *judge) checkSpelling(at syntax.Node, name classify.Table, doubtful bool) {
	switch {
	case !j.policy.Scoped() || ascii.Is(name.Schema) && ascii.Is(name.Name):
	case j.ended:
		j.refuse(at, classify.RuleTable, "%s is not ASCII and follows the end of a transaction; send the query as a message of its own", name)
	case doubtful:
		j.refuse(at, classify.RuleTable, "%s is not ASCII and is not the exact name of a table; check its spelling, and give CTEs ASCII names", name)
	}
}

// resolve finds a name as the server would. Only under an unknown search path can it find several.
func (j *judge) resolve(name classify.Table) []*Relation {
	candidates := along(j.path, name)
	if !j.spend(len(candidates)) {
		return nil
	}
	complete := true
	for _, candidate := range candidates {
		found, known := j.catalog.Relations[candidate]
		if known {
			j.gaps.Used = append(j.gaps.Used, candidate)
		}
		if complete = complete && known; len(found) > 0 {
			if !complete {
				j.lookUp(candidates)
			}
			return found
		}
		if j.catalog.Legacy && j.policy.Scoped() && !ascii.Is(candidate.Schema) {
			j.refuse(nil, classify.RuleTable, "%s was not found in schema %s, whose name is not ASCII; write it as schema.table", name.Name, candidate.Schema)
		}
	}
	// A name that did not exist a moment ago may exist now.
	j.lookUp(candidates)
	return nil
}

// along returns the places in which a search path looks for a name.
func along(path []string, name classify.Table) []classify.Table {
	if name.Schema != "" || path == nil {
		return []classify.Table{name}
	}
	candidates := make([]classify.Table, len(path))
	for i, schema := range path {
		candidates[i] = classify.Table{Schema: schema, Name: name.Name}
	}
	return candidates
}

func (j *judge) lookUp(names []classify.Table) {
	if len(j.gaps.Relations)+len(names) > maxLookups {
		j.spend(maxSteps + 1)
		return
	}
	j.gaps.Relations = append(j.gaps.Relations, names...)
}

func (j *judge) checkScope(at syntax.Node, name classify.Table, relations []*Relation) {
	unsure := j.path == nil && name.Schema == ""
	if unsure && len(relations) > 1 || len(relations) == 0 {
		j.tables = append(j.tables, name)
	} else {
		j.tables = append(j.tables, relations[0].Table)
	}
	if j.refusal != nil {
		return
	}
	if len(relations) == 0 {
		j.checkMissing(at, name)
	}
	for _, relation := range relations {
		j.checkRelation(at, j.exposure(relation), choose(unsure && len(relations) > 1,
			" (after COMMIT or ROLLBACK in the same message, name the table's schema)", ""))
	}
}

// checkMissing lets a name that does not exist through to the server's own error, if the policy
// would allow it in some schema that it could appear in, and deny it in none.
func (j *judge) checkMissing(at syntax.Node, name classify.Table) {
	var refused *scope.Relation
	allowed := false
	for _, candidate := range j.places(name) {
		if !j.offline && j.expects(candidate) { // it could be created before the statement runs
			j.refuse(at, classify.RuleTable, "there is no table %s; check its name and the search path", name)
		}
		would := &scope.Relation{Table: candidate, Holds: holds(candidate)}
		if would.Holds != "" || scope.Denied(j.policy, candidate) {
			j.checkRelation(at, would, "")
		}
		allowed, refused = allowed || scope.Readable(j.policy, would), would
	}
	if !allowed && refused != nil {
		j.checkRelation(at, refused, "")
	}
}

// places returns where a name that does not exist could appear.
func (j *judge) places(name classify.Table) []classify.Table {
	return slices.DeleteFunc(along(j.lastPath, name), func(candidate classify.Table) bool {
		return candidate.Schema == systemSchema && name.Schema == "" && !strings.HasPrefix(name.Name, "pg_")
	})
}

// expects reports whether a filter covers a table, or an entry for a column singles it out.
func (j *judge) expects(table classify.Table) bool {
	singles := func(p classify.ColumnPattern) bool {
		name, literal := p.Table().Name()
		return p.Table().Matches(table) && (literal || name != "*")
	}
	return slices.ContainsFunc(j.policy.Filters, func(f classify.Filter) bool { return f.Pattern.Matches(table) }) ||
		slices.ContainsFunc(j.policy.Masks, func(m classify.Mask) bool { return singles(m.Pattern) }) ||
		slices.ContainsFunc(j.policy.DenyColumns, func(d classify.DeniedColumn) bool { return singles(d.Pattern) })
}

func (j *judge) checkRelation(at syntax.Node, relation *scope.Relation, hint string) {
	if j.refusal != nil || scope.Readable(j.policy, relation) {
		return
	}
	j.gaps.Sample = j.policy.Scoped() && j.catalog.Sample == nil
	refusal := scope.Check(j.policy, relation, func(yield func(*scope.Relation) bool) {
		for _, other := range j.catalog.Sample {
			if !j.policy.Scoped() || !j.catalog.Closed[other.Table.Schema] && !yield(j.exposure(other)) {
				return
			}
		}
	})
	j.refuse(at, refusal.Rule, "%s%s", refusal.Reason, hint)
}

// exposure says what reading a relation can reveal. A view that calls a function which the agent
// may not call itself could be reading any table.
func (j *judge) exposure(relation *Relation) *scope.Relation {
	if known := j.exposures[relation]; known != nil {
		return known
	}
	exposed := &scope.Relation{
		Table: relation.Table, System: relation.BuiltIn, Holds: holds(relation.Table), Kin: relation.Kin, Opaque: relation.Opaque,
		Leaks: j.leaks(relation), Columns: relation.Columns, Generated: relation.Generated, Uses: relation.Uses, Parents: relation.Parents, Bounded: relation.Bounded,
	}
	if j.exposures == nil {
		j.exposures = map[*Relation]*scope.Relation{}
	}
	j.exposures[relation] = exposed
	j.spend(len(relation.Kin)*min(len(j.policy.DenyTables), 1) + len(relation.Calls) + len(relation.Reads))
	for _, function := range relation.Calls {
		if !j.allows(function) {
			exposed.Opaque = true
			if exposed.Holds == "" {
				exposed.Holds = reveals(function)
			}
		}
	}
	for _, source := range relation.Reads {
		exposed.Reads = append(exposed.Reads, j.exposure(source))
	}
	return exposed
}
