package mysql

import (
	"slices"
	"strings"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/classify/mysql/internal/lex"
	"github.com/selectgate/selectgate/internal/config/scope"
	"github.com/selectgate/selectgate/internal/host/ascii"
)

// Each reference to a table with a denied column, a mask or a filter is replaced by a derived table
// under the same alias, which holds only what the agent may see:
//
//	FROM customers c  →  FROM (SELECT `id`, <mask> AS `email` FROM `shop`.`customers` WHERE <filter> LIMIT <all>) c
//
// The LIMIT is a fence. No server merges such a table into the query or pushes a condition into it,
// so nothing that the agent wrote is evaluated on a hidden row.
const fence = " LIMIT 9223372036854775807"

// A cover is what the policy does to one table. The methods that ask about a column work on nil.
type cover struct {
	*scope.Protection
	relation *scope.Relation
	// listing, for a table of a scoped catalog, is the condition that keeps what the agent may see.
	listing string
}

func (c *cover) denies(column int) bool { return c != nil && c.Columns[column].Denied }
func (c *cover) masks(column int) bool  { return c != nil && c.Columns[column].Mask != nil }

func (c *cover) refuseColumn(column int) *classify.Refusal {
	return scope.RefuseColumn(c.relation, c.Protection, column)
}

// protection returns the cover of a table that has passed checkTable, or nil if the policy leaves it as it is.
func (j *judge) protection(table classify.Table) (*cover, *classify.Refusal) {
	if !j.policy.Protects() {
		return nil, nil
	}
	relation, entry := j.relations().get(table), j.catalog.entry(table)
	c := &cover{Protection: scope.Protect(j.policy, relation), relation: relation}
	applies := func(pattern classify.ColumnPattern) bool {
		return pattern.Table().Matches(table) && (!relation.System || pattern.Table().Exact())
	}
	mayDeny := slices.ContainsFunc(j.policy.DenyColumns, func(d classify.DeniedColumn) bool { return applies(d.Pattern) })
	mayMask := slices.ContainsFunc(j.policy.Masks, func(m classify.Mask) bool { return applies(m.Pattern) })
	switch {
	case (entry == nil || len(entry.Columns) == 0) && (c.Protection != nil || mayDeny || mayMask):
		return nil, classify.Refuse(classify.RuleTable, "%s does not exist, or the gateway cannot see its columns, which this agent's policy needs; %s",
			excerpt(table.String()), scope.Suggest(j.policy, table, j.suggestions))
	case c.Protection != nil:
		return c, nil
	case mayDeny && entry.Partial: // the login's grants leave the denied column out, so the server would refuse a *
		c.Protection = &scope.Protection{Columns: make([]scope.Treatment, len(relation.Columns))}
		return c, nil
	default:
		return nil, nil
	}
}

// coverOf is protection for a table whose rows are read, which may also be one of a scoped catalog.
func (j *judge) coverOf(table classify.Table) (*cover, *classify.Refusal) {
	if c, known := j.covers[table]; known {
		return c, nil
	}
	c, refusal := j.protection(table)
	if refusal != nil {
		return nil, refusal
	}
	if listing := j.listingCondition(table); listing != "" {
		c = &cover{Protection: &scope.Protection{}, listing: listing}
	}
	if j.covers == nil {
		j.covers = map[classify.Table]*cover{}
	}
	j.covers[table] = c
	return c, nil
}

// protect resolves the columns of a query that has been walked, and covers its tables. ts is the query.
func (w *walker) protect(ts tokens) *classify.Refusal {
	covered := false
	for _, s := range w.tables {
		var refusal *classify.Refusal
		if w.view == nil && (w.policy.Protects() || w.policy.ScopedCatalog) {
			if s.cover, refusal = w.coverOf(s.Table); refusal != nil {
				return refusal
			}
		}
		if refusal := w.checkPlanner(s); refusal != nil {
			return refusal
		}
		covered = covered || s.cover != nil
	}
	if refusal := w.resolveUses(); refusal != nil {
		return refusal
	}
	if w.noteSources(); !covered {
		return nil
	}
	if refusal := w.adaptUses(ts); refusal != nil {
		return refusal
	}
	named := map[string]bool{}
	for _, u := range w.uses {
		named[strings.ToLower(u.name)] = true
	}
	for _, s := range w.tables {
		if s.cover == nil {
			continue
		}
		if refusal := w.replace(s, ts, named); refusal != nil {
			return refusal
		}
	}
	return nil
}

// checkPlanner keeps the planner's remarks away from hidden data. It reads a row that a unique key selects,
// and from then on prints that row's real values in place of its columns.
func (w *walker) checkPlanner(s *source) *classify.Refusal {
	if w.view != nil || !w.policy.Protects() {
		return nil
	}
	const advice = "MariaDB's notes on unusable keys could quote what is hidden in %s; "
	switch vouched := scope.Vouched(w.policy, w.relations().get(s.Table)); {
	case !vouched && (s.cover == nil || s.cover.listing != ""):
	case vouched && w.seen.explains:
		return scope.RefusePlan(s.Table)
	case w.catalog.notesOnKeys:
		return classify.Refuse(classify.RuleTable, advice+"ask the DBA to take unusable_keys out of the server's note_verbosity", s.Table)
	case w.hasChanged("note_verbosity"):
		return classify.Refuse(classify.RuleSetting, advice+"SET note_verbosity = DEFAULT", s.Table)
	}
	return nil
}

// splice makes an edit of the policy's. The text is in UTF-8.
func (j *judge) splice(edit classify.Edit) *classify.Refusal {
	text, ok := Encode(edit.Text, j.session.Charset)
	if !ok {
		return classify.Refuse(classify.RuleSetting, "a name in a protected table cannot be written in %s; use utf8mb4", j.session.Charset)
	}
	if j.spliced += len(text) + edit.CopyEnd - edit.CopyStart; j.spliced > maxSpliced {
		return classify.Refuse(classify.RuleSize, "the text names protected tables too often; split it into smaller statements")
	}
	edit.Text = text
	j.seen.edits.add(edit)
	j.seen.covered = true
	j.seen.renamed = append(j.seen.renamed, edit.Start)
	return nil
}

const maxSpliced = 4 << 20

// adaptUses deals with the ways to name a column that a derived table does not follow.
func (w *walker) adaptUses(ts tokens) *classify.Refusal {
	for i := range w.uses {
		u := &w.uses[i]
		for b := u.block; b != nil && u.schema != ""; b = b.outer {
			w.lookups += len(b.sources)
			if slices.ContainsFunc(b.sources, func(s *source) bool { return s.cover != nil && s.fits(u) }) {
				// A derived table is in no database.
				w.seen.edits.add(w.removal(u.start, ts[ts.find(u.start)+2].Start))
				w.seen.renamed = append(w.seen.renamed, u.start)
				break
			}
		}
		if w.isRespelt(u) {
			w.seen.respelt = append(w.seen.respelt, u.at)
		}
		if u.source != nil && u.source.cover != nil && w.searched[u.at] {
			return classify.Refuse(classify.RuleTable, "MATCH ... AGAINST cannot search %s, which has hidden columns or rows; use LIKE", u.source.Table)
		}
	}
	return nil
}

// isRespelt reports whether a column would be headed as the table spells it, and directly as the client does.
func (w *walker) isRespelt(u *use) bool {
	if s := u.source; s != nil {
		return s.cover != nil && !s.entry.View && s.entry.Columns[u.column].Name != u.name
	}
	return slices.ContainsFunc(u.block.sources, func(s *source) bool {
		return s.cover != nil && s.fits(u) && (s.entry != nil && !s.entry.View || s.entry == nil && !w.catalog.isMySQL())
	})
}

// replace puts a derived table in place of one reference. named holds the names of all the query's uses.
func (w *walker) replace(s *source, ts tokens, named map[string]bool) *classify.Refusal {
	after := ts.find(s.End)
	rest := ts[after:]
	switch {
	case s.doubtful:
		return classify.Refuse(classify.RuleTable, "%s could mean a CTE or the protected table here; give the CTE another name", excerpt(s.alias))
	case rest.startsWith("PARTITION"), rest.startsWith("FOR", "SYSTEM_TIME"):
		return w.refuse(rest[0], classify.RuleTable, "%s has hidden columns or rows, so PARTITION and FOR SYSTEM_TIME cannot be used on it; use WHERE", s.Table)
	}
	columns, refusal := w.selectList(s, named)
	if refusal != nil {
		return refusal
	}
	condition, refusal := w.condition(s)
	if refusal != nil {
		return refusal
	}
	if s.aliased {
		rest.take("AS")
		rest = rest[min(1, len(rest)):]
	}
	hints, refusal := w.indexHints(s, &rest)
	if refusal != nil {
		return refusal
	}
	// MySQL lets a table stand alone in parentheses, but not a derived one.
	for open, end := ts.find(s.Start)-1, len(ts)-len(rest); ts.at(open).Key == "(" && ts.at(end).Key == ")"; open, end = open-1, end+1 {
		w.seen.edits.add(w.removal(ts[open].Start, ts[open].End))
		w.seen.edits.add(w.removal(ts[end].Start, ts[end].End))
	}

	head := classify.Edit{Start: s.Start, End: s.End, Text: "(SELECT " + columns + " FROM " + quoteTable(s.Table) + hints + condition}
	if previous := ts.at(ts.find(s.Start) - 1); previous.Key == "TABLE" {
		head.Start, head.Text = previous.Start, "SELECT * FROM "+head.Text
	}
	pieces, tail := []classify.Edit{head}, ")"
	if len(s.cover.Filters) > 0 {
		pieces, tail = append(pieces, w.narrow(s, ts[after:])...), fence+tail
	}
	if !s.aliased {
		tail += " " + backquote(s.alias)
	}
	for _, piece := range append(pieces, classify.Edit{Start: s.End, End: s.End, Text: tail}) {
		if refusal := w.splice(piece); refusal != nil {
			return refusal
		}
	}
	return nil
}

// selectList returns the derived table's columns. It leaves out those whose names the query nowhere
// uses, since a fenced table is copied.
func (w *walker) selectList(s *source, named map[string]bool) (string, *classify.Refusal) {
	if s.cover.listing != "" {
		return "*", nil
	}
	unsure := s.entry.accented
	for name := range named {
		unsure = unsure || !ascii.Is(name)
	}
	var items []string
	for i := range s.entry.Columns {
		column := &s.entry.Columns[i]
		isNamed := named[strings.ToLower(column.Name)]
		switch mask := s.cover.Columns[i].Mask; {
		case s.cover.denies(i), !isNamed && (column.isInvisible() || !s.whole && !unsure):
		case column.isInvisible() && s.whole:
			return "", classify.Refuse(classify.RuleTable, "%s is invisible, and cannot be named beside * on a protected table; list the columns", classify.Column{Table: s.Table, Name: column.Name})
		case mask == nil:
			items = append(items, backquote(column.Name))
		default:
			masked, refusal := w.mask(s.entry, column, mask)
			if refusal != nil {
				return "", refusal
			}
			items = append(items, masked+" AS "+backquote(column.Name))
		}
	}
	if len(items) == 0 && s.whole {
		return "", s.cover.refuseColumn(0)
	} else if len(items) == 0 {
		return "1", nil
	}
	return strings.Join(items, ", "), nil
}

// condition returns the derived table's WHERE clause, or nothing.
func (w *walker) condition(s *source) (string, *classify.Refusal) {
	if s.cover.listing != "" {
		return " WHERE " + s.cover.listing, nil
	}
	if len(s.cover.Filters) == 0 {
		return "", nil
	}
	w.filtered = append(w.filtered, s.Table)
	switch {
	case w.seen.explains:
		return "", classify.Refuse(classify.RuleStatement, "a plan would count the hidden rows of %s; run the query itself, with LIMIT 0 to try it out", s.Table)
	case w.seen.countsExamined:
		return "", classify.Refuse(classify.RuleStatement, "ROWS EXAMINED would count the hidden rows of %s; leave it out", s.Table)
	case w.hasChanged("max_join_size"):
		return "", classify.Refuse(classify.RuleSetting, "max_join_size would count the hidden rows of %s; SET max_join_size = DEFAULT", s.Table)
	}
	conditions := make([]string, len(s.cover.Filters))
	for i, filter := range s.cover.Filters {
		var refusal *classify.Refusal
		if conditions[i], refusal = w.operatorSQL(entrySQL{s.entry, "filter", filter.SQL, filter.Line}); refusal != nil {
			return "", refusal
		}
	}
	return " WHERE " + strings.Join(conditions, " AND "), nil
}

// indexHints takes the hints at the start of ts out of the text, and returns them for the derived table.
func (w *walker) indexHints(s *source, ts *tokens) (string, *classify.Refusal) {
	var hints strings.Builder
	for first := ts.at(0); ts.takeAny("USE", "FORCE", "IGNORE"); first = ts.at(0) {
		hints.WriteString(" " + first.Key)
		for ; ts.at(0).Kind == lex.Word; *ts = (*ts)[1:] { // the parser has seen that these are INDEX FOR ORDER BY or the like
			hints.WriteString(" " + ts.at(0).Key)
		}
		whole := *ts
		list, ok := ts.takeGroup()
		if !ok {
			return "", w.syntaxError(first)
		}
		var names []string
		for _, token := range list {
			if token.Key == "," {
				continue
			}
			if !s.hasOpenIndex(w.value(token)) {
				return "", w.refuse(token, classify.RuleColumn, "%s is no index on the open columns of %s; leave the hint out", excerpt(w.value(token)), s.Table)
			}
			names = append(names, backquote(w.value(token)))
		}
		hints.WriteString(" (" + strings.Join(names, ", ") + ")")
		w.seen.edits.add(classify.Edit{Start: first.Start, End: whole[len(list)+1].End, Text: " "})
	}
	return hints.String(), nil
}

// hasOpenIndex reports whether there is an index of that name, none of whose columns is hidden.
func (s *source) hasOpenIndex(name string) bool {
	return s.entry != nil && slices.ContainsFunc(s.entry.Keys, func(key Key) bool {
		return key.Kind != "FOREIGN" && strings.EqualFold(key.Name, name) && !slices.ContainsFunc(key.Columns, func(column string) bool {
			i, found := s.entry.byName[strings.ToLower(column)]
			return !found || s.cover.Columns[i].Hidden()
		})
	})
}

// needsSecondLook goes by the statement's references, and not only by what was done about them.
func (j *judge) needsSecondLook(statement *classify.Statement) bool {
	if !j.policy.Protects() || statement.Kind != classify.Read && statement.Forward == "" {
		return false
	}
	return j.seen.covered || slices.ContainsFunc(statement.References, func(r classify.Reference) bool {
		c, closed := j.protection(r.Table)
		return c != nil || closed != nil
	})
}

// secondLook reads the statement again as the server will get it. It refuses it unless each
// reference to a protected table lies in text that the gateway wrote, so that one which the first
// pass missed or garbled costs a refusal and no data.
func (j *judge) secondLook(statement *classify.Statement) *classify.Refusal {
	refusal := classify.Refuse(classify.RuleTable, "the gateway could not apply the policy on columns and rows to this statement; write it more plainly")
	again := newJudge(statement.Edited(j.sql, statement.Start, statement.End), j.session, j.policy, j.catalog)
	again.view = &definition{}
	ts, err := lex.Scan(again.sql, again.mode)
	if err != nil || len(ts) == 0 || tokens(ts).index(";") < len(ts) {
		return refusal
	}
	if _, failure := again.statement(ts); failure != nil {
		if failure.Rule == classify.RuleSize {
			return classify.Refuse(classify.RuleSize, "with its protected tables the text is too complex to check; split it into smaller statements")
		}
		return refusal
	}
	for _, s := range again.view.reads {
		if _, written := statement.Origin(j.sql, s.Start); written || s.doubtful && !j.mayExist(s.Table) {
			continue
		}
		if c, closed := j.protection(s.Table); c != nil || closed != nil {
			return refusal
		}
	}
	return nil
}
