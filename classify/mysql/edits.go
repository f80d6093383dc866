package mysql

import (
	"slices"
	"sort"

	"github.com/selectgate/selectgate/classify"
)

// edits are changes to the client's text. They are in its order, and do not overlap.
type edits []classify.Edit

// within returns the indexes between which the edits start at from or later, and end by to.
func (es edits) within(from, to int) (first, end int) {
	first = sort.Search(len(es), func(i int) bool { return es[i].Start >= from })
	return first, first + sort.Search(len(es)-first, func(i int) bool { return es[first+i].End > to })
}

// add puts an edit in place of those inside it. Insertions at its two ends stay where they are, and
// a new insertion follows the earlier ones at its offset.
func (es *edits) add(edit classify.Edit) {
	first, end := es.within(edit.Start, edit.End)
	for first < end && (*es)[first].End == edit.Start {
		first++
	}
	for first < end && (*es)[end-1].Start == edit.End {
		end--
	}
	*es = slices.Replace(*es, first, end, edit)
}

// over returns a copy of the edits that lie among some tokens.
func (es edits) over(ts tokens) edits {
	first, end := es.within(ts[0].Start, ts[len(ts)-1].End)
	return append(edits(nil), es[first:end]...)
}

// apply returns the text of some tokens with the edits made.
func (es edits) apply(sql string, ts tokens) string {
	return (&classify.Statement{Edits: es}).Edited(sql, ts[0].Start, ts[len(ts)-1].End)
}

// removal takes out a span. It leaves a space only where two tokens could otherwise run together,
// because a column with no alias is named by its text.
func (j *judge) removal(start, end int) classify.Edit {
	edit := classify.Edit{Start: start, End: end}
	if start > 0 && end < len(j.sql) && j.sql[start-1] != ' ' && j.sql[end] != ' ' {
		edit.Text = " "
	}
	return edit
}

// change edits the statement in hand for a reason that holds under any policy, so that it gets a Forward.
func (j *judge) change(edit classify.Edit) {
	j.seen.edits.add(edit)
	j.seen.changed = true
}

// keepOnly takes the other items, with their commas, out of a list of which at least one is kept.
func (j *judge) keepOnly(items []tokens, kept []bool) {
	end := func(i int) int { return items[i][len(items[i])-1].End }
	from := 0 // the first item since the last that was kept
	for i := range items {
		if !kept[i] {
			continue
		}
		if from < i {
			j.change(j.removal(items[from][0].Start, items[i][0].Start))
		}
		from = i + 1
	}
	if from < len(items) {
		j.change(classify.Edit{Start: end(from - 1), End: end(len(items) - 1)})
	}
}
