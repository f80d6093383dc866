package mysql

import (
	"slices"
	"strings"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/classify/mysql/internal/lex"
)

var (
	selectOptions = setOf(`ALL DISTINCT DISTINCTROW HIGH_PRIORITY STRAIGHT_JOIN SQL_SMALL_RESULT SQL_BIG_RESULT SQL_BUFFER_RESULT
		SQL_CACHE SQL_NO_CACHE SQL_CALC_FOUND_ROWS`)
	itemEnds = setOf(", FROM WHERE")
)

// maxHeading is where the servers cut the name that they give an expression.
const maxHeading = 255

// keepHeadings gives an alias to each item of a select list whose name the policy's edits would
// change. With none, a column is named by its text, and would show the mask or filter.
func (j *judge) keepHeadings(ts tokens) {
	slices.Sort(j.seen.renamed)
	slices.Sort(j.seen.respelt)
	for i, token := range ts {
		if token.Key != "SELECT" {
			continue
		}
		rest := ts[i+1:]
		for rest.at(0).Kind == lex.Hint || selectOptions[rest.at(0).Key] {
			rest = rest[1:]
		}
		for more := true; more; more = rest.take(",") {
			end := 0
			for end < len(rest) && !endsItem(rest, end) {
				end = rest.after(end)
			}
			// The copy drops an introducer, so its item starts at the second token.
			if item := rest[:end]; end > 0 && !j.seen.headed[item[0].Start] && (!introducers[item[0].Key] || !j.seen.headed[item.at(1).Start]) {
				j.noteHeading(item[0].Start)
				j.keepHeading(item)
			}
			rest = rest[end:]
		}
	}
}

// noteHeading notes that the item which starts at an offset needs no further alias.
func (j *judge) noteHeading(start int) {
	if j.seen.headed == nil {
		j.seen.headed = map[int]bool{}
	}
	j.seen.headed[start] = true
}

func endsItem(ts tokens, i int) bool {
	switch key := ts[i].Key; {
	case key == "GROUP" && ts.at(i-1).Key == "WITHIN", key == "FROM" && ts.at(i-1).Key == ")" && ts.at(i+2).Key == "OVER":
		return false
	case key == "WINDOW":
		return definesWindow(ts[i+1:])
	default:
		return itemEnds[key] || queryEnds[key]
	}
}

func (j *judge) keepHeading(item tokens) {
	end := item[len(item)-1].End
	holds := func(offsets []int) bool {
		i, _ := slices.BinarySearch(offsets, item[0].Start)
		return i < len(offsets) && offsets[i] < end
	}
	bare := item
	for bare.startsWith("(") && bare.after(0) == len(bare) {
		bare = bare[1 : len(bare)-1]
	}
	switch last := bare.at(len(bare) - 1); {
	case last.Key == "*":
	case isColumn(bare):
		if holds(j.seen.respelt) {
			j.seen.edits.add(classify.Edit{Start: end, End: end, Text: " AS " + backquote(lex.Unquote(j.sql, last, j.mode))})
		}
	case holds(j.seen.renamed):
		heading := strings.Map(func(r rune) rune {
			if r == 0 || r > 0xffff {
				return '?'
			}
			return r
		}, Decode(j.unwrapping.over(item).apply(j.sql, item), j.session.Charset))
		heading = strings.ToValidUTF8(heading[:min(len(heading), maxHeading)], "")
		if encoded, ok := Encode(backquote(strings.TrimRight(heading, " ")), j.session.Charset); ok {
			heading = encoded
		} else {
			heading = "`?`"
		}
		// The text may quote numbers, so the verdict must serve no other.
		j.change(classify.Edit{Start: end, End: end, Text: " AS " + heading})
	}
}
