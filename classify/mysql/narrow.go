package mysql

import (
	"slices"
	"strings"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/classify/mysql/internal/lex"
)

// A fence keeps the query's conditions from the table's indexes. So those that can tell nothing about
// a hidden row are repeated inside it: comparisons of an open column with constants of its own kind,
// which neither fail nor warn.
//
// Each is false for NULL, and stays in force outside the fence, so one from the WHERE clause is right on
// either side of an outer join. joins.go adds those that follow from a join.

// A sourceColumn is a column of one item of a FROM clause.
type sourceColumn struct {
	source *source
	column *Column
}

// A comparison is such a condition.
type comparison struct {
	sourceColumn
	// rest is all but the column. It comes first if flipped is set.
	rest    tokens
	flipped bool
}

func (c comparison) isParam() bool { return c.rest[len(c.rest)-1].Kind == lex.Param }

// maxNarrowed bounds the work on a text with very many references. A server joins at most 61 tables.
const maxNarrowed = 128

// narrow returns the edits that add conditions to a source's derived table. ts follows its name.
func (w *walker) narrow(s *source, ts tokens) (inside []classify.Edit) {
	if w.narrowed++; w.narrowed > maxNarrowed {
		return nil
	}
	where := conjuncts(whereClause(ts))
	conditions := slices.Concat(where, joinConditions(s, ts))
	equal := w.equated(s, conditions)
	var constants, params []comparison
	for i, condition := range conditions {
		inWhere := i < len(where)
		switch c, ok := w.comparison(condition); {
		case !ok || len(w.unwrapping.over(condition)) > 0:
		case c.source == s && !c.isParam():
			constants = append(constants, c)
		case c.source == s && inWhere:
			params = append(params, c)
		case inWhere && c.carriesTo(equal[c.sourceColumn]):
			c.column = equal[c.sourceColumn]
			constants = append(constants, c)
		}
	}
	if params = keyPrefix(s.entry, params); len(params) > 0 && !hasOtherParams(ts, params) {
		// A parameter cannot be repeated, so it moves. What stays behind still rejects a row that an outer join makes up.
		for _, c := range params {
			inside = append(inside, classify.Edit{Start: s.End, End: s.End, Text: " AND " + backquote(c.column.Name) + " = ?"})
			w.seen.edits.add(classify.Edit{Start: c.rest[0].Start, End: c.rest[1].End, Text: " IS NOT NULL "})
		}
		return inside
	}
	for _, c := range constants {
		edit := classify.Edit{Start: s.End, End: s.End, Text: " AND ", CopyStart: c.rest[0].Start, CopyEnd: c.rest[len(c.rest)-1].End}
		if name := backquote(c.column.Name); c.flipped {
			inside = append(inside, edit, classify.Edit{Start: s.End, End: s.End, Text: " " + name})
		} else {
			edit.Text += name + " "
			inside = append(inside, edit)
		}
	}
	return inside
}

// queryEnds are reserved words that end a FROM or WHERE clause. The first two close the brackets around it.
var queryEnds = setOf(") } GROUP HAVING ORDER LIMIT UNION EXCEPT INTERSECT INTO")

// whereClause returns the condition that follows in the same SELECT, if any.
func whereClause(ts tokens) tokens {
	start, end := 0, 0
	for ; end < len(ts) && !queryEnds[ts[end].Key]; end = ts.after(end) {
		if ts[end].Key == "WHERE" {
			start = end + 1
		}
	}
	if start == 0 {
		return nil
	}
	return ts[start:end]
}

// notOnlyAnd are the words that bind less tightly than AND, or hold one.
var notOnlyAnd = setOf("OR || XOR := CASE SELECT TABLE VALUES WITH ,")

// conjuncts returns conditions that must each hold for ts to.
func conjuncts(ts tokens) (all []tokens) {
	start, betweens := 0, 0
	for i := 0; i <= len(ts); {
		switch key := ts.at(i).Key; {
		case notOnlyAnd[key], key == "INTERVAL" && !isPlainInterval(ts[i+1:]):
			return nil
		case key == "BETWEEN":
			betweens++
		case key == "AND" && betweens > 0:
			betweens--
		case key == "AND" || key == "&&" && betweens == 0 || i == len(ts):
			if part := ts[start:i]; part.startsWith("(") && part.after(0) == len(part) {
				all = append(all, conjuncts(part[1:len(part)-1])...)
			} else if len(part) > 0 {
				all = append(all, part)
			}
			start = i + 1
		}
		if i == len(ts) {
			break
		}
		i = ts.after(i)
	}
	return all
}

var isTimeUnit = setOf(timeUnits)

// isPlainInterval reports whether ts starts with one operand and a unit. Any other interval may hold an AND.
func isPlainInterval(ts tokens) bool {
	ts.take("-")
	return takeOperand(&ts) && isTimeUnit[ts.at(0).Key]
}

var orderings = setOf("= < <= > >=")

// openColumn returns the column that ts names, if that is certain and the column is not hidden.
func (w *walker) openColumn(ts tokens) (c sourceColumn, ok bool) {
	if w.open == nil {
		w.open = map[int]sourceColumn{}
		for _, u := range w.uses {
			if s := u.source; s != nil && u.at != 0 && u.clause != lateClause && !s.cover.masks(u.column) {
				w.open[u.at] = sourceColumn{s, &s.entry.Columns[u.column]}
			}
		}
	}
	if _, rest := cutColumn(ts); len(rest) == 0 {
		c, ok = w.open[ts.at(len(ts)-1).Start]
	}
	return c, ok
}

// cutColumn splits ts after the name that it starts with.
func cutColumn(ts tokens) (name, rest tokens) {
	length := 1
	for ts.at(length).Key == "." {
		length += 2
	}
	length = min(length, len(ts))
	return ts[:length], ts[length:]
}

// comparison reads a condition as a comparison of an open column with constants.
func (w *walker) comparison(ts tokens) (c comparison, ok bool) {
	var operands []tokens
	name, rest := cutColumn(ts)
	c.rest = rest
	if c.sourceColumn, ok = w.openColumn(name); !ok && len(ts) > 2 && orderings[ts[1].Key] {
		c.sourceColumn, ok = w.openColumn(ts[2:])
		c.rest, c.flipped, operands = ts[:2], true, []tokens{ts[:1]}
	}
	if !ok {
		return c, false
	}
	switch {
	case c.flipped:
	case len(rest) == 2 && rest[0].Key == "=" && rest[1].Kind == lex.Param:
		return c, c.column.isInteger()
	case orderings[rest.at(0).Key]:
		operands = []tokens{rest[1:]}
	case rest.take("BETWEEN"):
		operands = slices.Collect(rest.split("AND"))
	case rest.startsWith("IN", "(") && rest.after(1) == len(rest):
		operands = slices.Collect(rest[2 : len(rest)-1].split(","))
	}
	return c, len(operands) > 0 && !slices.ContainsFunc(operands, func(operand tokens) bool { return !w.isConstantFor(c.column, operand) })
}

// isConstantFor reports whether ts is a constant that the column is compared with as it is.
// With text beside a number, say, the server would warn about each row and quote its value.
func (w *walker) isConstantFor(column *Column, ts tokens) bool {
	signed := ts.take("-")
	if len(ts) != 1 || ts[0].Kind != lex.Number && (ts[0].Kind != lex.String || signed) {
		return false
	}
	switch value := w.value(ts[0]); column.kind() {
	case numberValue:
		return len(value) <= maxExactDigits && value != "" && strings.Trim(value, "0123456789") == "" ||
			ts[0].Kind == lex.Number && strings.Trim(value, "0123456789.") == ""
	case dateValue:
		return ts[0].Kind == lex.String && isDate(value)
	default:
		return ts[0].Kind == lex.String && (column.isText() || column.kind() == bytesValue)
	}
}

// keyPrefix returns those comparisons with a parameter that lead one index. A parameter may be text
// that earns a warning as a number. For a look-up the server converts it before it reads any row, so
// the warning says nothing about which rows there are.
func keyPrefix(entry *Entry, params []comparison) (best []comparison) {
	for _, key := range entry.Keys {
		var prefix []comparison
		for _, name := range key.Columns {
			at := slices.IndexFunc(params, func(c comparison) bool { return strings.EqualFold(c.column.Name, name) })
			if at < 0 || key.Kind == "FOREIGN" {
				break
			}
			prefix = append(prefix, params[at])
		}
		if len(prefix) > len(best) {
			best = prefix
		}
	}
	slices.SortFunc(best, func(a, b comparison) int { return a.rest[0].Start - b.rest[0].Start })
	return best
}

// hasOtherParams reports whether moving the parameters to the start of ts would change the order of all.
func hasOtherParams(ts tokens, moved []comparison) bool {
	count := 0
	for _, token := range ts[:ts.find(moved[len(moved)-1].rest[1].End)] {
		if token.Kind == lex.Param {
			count++
		}
	}
	return count != len(moved)
}
