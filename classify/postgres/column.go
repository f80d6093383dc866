package postgres

import (
	"slices"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/classify/postgres/internal/syntax"
	"github.com/selectgate/selectgate/internal/config/scope"
)

var systemColumns = wordSet("ctid tableoid xmin xmax cmin cmax")

// reference resolves one column reference.
func (r *resolver) reference(n syntax.Node, l *level) {
	var m meaning
	switch names := n.Field("fields").Names(); {
	case l == nil:
	case names[len(names)-1] == "":
		m.matches, m.whole = len(r.star(names, l)), true
	case len(names) == 1:
		m = r.bare(n, names[0], l)
	default:
		m = r.qualifiedColumn(n, names, l)
	}
	if r.meanings != nil {
		r.meanings[n.Location()] = m
	}
}

// bare resolves a name with no qualifier: a column of the nearest level that has one, or else a whole row.
func (r *resolver) bare(at syntax.Node, name string, l *level) (m meaning) {
	for here := l; here != nil && m.matches == 0; here = here.outer {
		open := false
		for _, s := range here.sources {
			open = r.find(s, name, &m) || open
		}
		// The server refuses a name that two sources have, unless a join has merged them.
		m.doubt = m.doubt || open && (m.matches == 0 || here.merges)
	}
	if m.matches > 0 {
		return m
	}
	if s, _ := r.named([]string{name}, l); s != nil {
		r.readAll(s)
		m.matches, m.whole = 1, s.use != nil || s.parts != nil
		return m
	}
	if l.output != nil && slices.Contains(l.output.columns, name) {
		m.matches = 1
		return m
	}
	m.doubt = m.doubt || l.output != nil && l.output.open
	if len(l.sources) == 1 && l.outer == nil && l.output == nil {
		r.refuseByPattern(at, l.sources[0], name)
	}
	for here := l; here != nil && !m.doubt; here = here.outer {
		for _, s := range here.sources {
			r.checkAbsent(at, s, name)
		}
	}
	return m
}

func (r *resolver) qualifiedColumn(at syntax.Node, names []string, l *level) (m meaning) {
	name := names[len(names)-1]
	s, doubt := r.named(names[:len(names)-1], l)
	if s == nil {
		return m
	}
	open := r.find(s, name, &m)
	if m.doubt, m.rooted = doubt || open, open; m.matches > 0 {
		return m
	}
	if !m.doubt {
		r.checkAbsent(at, s, name)
	}
	r.refuseByPattern(at, s, name)
	if len(r.catalog.Functions[name]) > 0 { // x.f is f(x)
		r.readAll(s)
	}
	return m
}

// named returns the source that table, schema.table or database.schema.table means. doubt is set if a
// nearer one has a name that only the server knows.
func (r *resolver) named(qualifier []string, l *level) (found *rowSource, doubt bool) {
	last := len(qualifier) - 1
	for ; l != nil && !r.exhausted(len(l.sources)); l = l.outer {
		for _, s := range l.sources {
			if s.name == qualifier[last] && (last == 0 || s.use != nil && !s.use.node.Has("alias") && s.use.table.Table.Schema == qualifier[last-1]) {
				return s, doubt
			}
		}
		doubt = doubt || slices.ContainsFunc(l.sources, func(s *rowSource) bool { return s.name == "" && s.open })
	}
	return nil, doubt
}

// find reads the source's columns of the name and counts them in m. It reports whether there may be others.
func (r *resolver) find(s *rowSource, name string, m *meaning) (open bool) {
	if r.exhausted(1 + len(s.columns)/8) {
		return true
	}
	for i, column := range s.columns {
		if column != name {
			continue
		}
		if m.matches++; s.use != nil {
			m.use, m.column = s.use, s.use.table.visible[i]
			s.use.read(m.column)
		}
	}
	open = s.open
	for _, part := range s.parts {
		open = r.find(part, name, m) || open
	}
	return open
}

func (u *use) read(column int) {
	if u.table.read[column] = true; u.level.late && u.table.replaced() {
		if u.late == nil {
			u.late = map[int]bool{}
		}
		u.late[column] = true
	}
}

func (r *resolver) readAll(s *rowSource) {
	if s.use != nil && !r.exhausted(1+len(s.columns)/8) {
		s.use.whole = true
		for _, column := range s.use.table.visible {
			s.use.read(column)
		}
	}
	for _, part := range s.parts {
		r.readAll(part)
	}
}

// checkAbsent explains why a source lacks a column that the table itself has.
func (r *resolver) checkAbsent(at syntax.Node, s *rowSource, name string) {
	for _, part := range s.parts {
		r.checkAbsent(at, part, name)
	}
	if s.use == nil || !s.use.table.replaced() || r.exhausted(1+len(s.use.table.Columns)/8) {
		return
	}
	t := s.use.table
	switch column := slices.Index(t.Columns, name); {
	case t.protection == nil:
		if systemColumns[name] && !slices.Contains(s.use.system, name) {
			s.use.system = append(s.use.system, name)
		}
	case column >= 0 && t.protection.Columns[column].Denied:
		t.read[column] = true
		r.reject(at, scope.RefuseColumn(t.exposed, t.protection, column))
	case systemColumns[name]:
		r.refuse(at, classify.RuleColumn, "%s has hidden columns or rows, so its system column %s cannot be read; use the table's own key", t.Table, name)
	}
}

// refuseByPattern refuses a denied column of a table that is not in the catalog, as none is offline.
func (r *resolver) refuseByPattern(at syntax.Node, s *rowSource, name string) {
	if s.missing == nil || s.missing.Field("alias").Has("colnames") || name == s.name {
		return
	}
	for _, candidate := range r.places(tableName(s.missing)) {
		relation := &scope.Relation{Table: candidate, Columns: []string{name}}
		if protection := scope.Protect(r.policy, relation); protection != nil && protection.Columns[0].Denied {
			r.reject(at, scope.RefuseColumn(relation, protection, 0))
		}
	}
}

// report adds the columns that the message reads, and what protects them, to its verdict.
func (j *judge) report(verdict *classify.Verdict) {
	for _, t := range j.met {
		for i, name := range t.Columns {
			hidden := t.treatment(i)
			if t.read[i] || t.all && !hidden.Denied {
				column := classify.Column{Table: t.Table, Name: name}
				if verdict.Columns = append(verdict.Columns, column); hidden.Mask != nil {
					verdict.Masked = append(verdict.Masked, column)
				}
			}
		}
		if t.filtered() {
			verdict.Filtered = append(verdict.Filtered, t.Table)
		}
		verdict.Behind = append(verdict.Behind, scope.Behind(t.exposed)...)
	}
	// Two look-ups can each bring a copy of one relation.
	verdict.Columns, verdict.Masked = sorted(verdict.Columns), sorted(verdict.Masked)
	verdict.Filtered, verdict.Behind = sorted(verdict.Filtered), sorted(verdict.Behind)
}

func sorted[T interface {
	comparable
	Compare(T) int
}](items []T) []T {
	slices.SortFunc(items, T.Compare)
	return slices.Compact(items)
}
