package verdicts

import (
	"iter"
	"slices"
	"strings"

	"github.com/selectgate/selectgate/classify"
)

// Drivers that write parameters into the text send one query with ever new numbers. A text's shape
// is the text with zeros for the digits of those numbers, and one verdict can serve a whole shape:
//
//  1. Two texts of one shape have the same length, and differ only in digits inside the runs that
//     numbers yields. It yields the same runs for both, since it never tells one digit from another.
//  2. A verdict is kept for a shape only if the classifier reports each of those runs as an integer
//     constant whose value nothing read. So numbers need not be a lexer: where it takes digits in a
//     comment or a string for a number, the verdict is kept for its exact text alone.
//  3. Other digits in such a run leave every token of the same kind and in the same place. Nothing
//     touches the run that could make it a name, 0x1, 1e1, 1_0, 1.0 or $1, and it fits 32 bits.
//  4. So the classifier would take the same steps to the same verdict, but for the text that it
//     copies into it. In a plain read that is only Plan, which restate takes from the new text.
//     Edits hold offsets, which are the same for both texts, and never the client's digits.

const (
	// maxDigits keeps a number within 32 bits. PostgreSQL takes a larger one for another type.
	maxDigits = 9
	// Longer texts have so many numbers that their lengths seldom agree twice.
	maxShaped = 16 << 10
)

// numbers yields the start and end of each run of digits that looks like an integer by itself.
func numbers(sql string) iter.Seq2[int, int] {
	return func(yield func(start, end int) bool) {
		for at := 0; at < len(sql); at++ {
			switch c := sql[at]; {
			case isDigit(c):
				start := at
				for at+1 < len(sql) && isDigit(sql[at+1]) {
					at++
				}
				if end := at + 1; end-start <= maxDigits && separates(sql, start-1) && separates(sql, end) && !yield(start, end) {
					return
				}
			case c == '\'' || c == '"' || c == '`':
				length := strings.IndexByte(sql[at+1:], c)
				if length < 0 {
					return
				}
				at += length + 1
			}
		}
	}
}

func isDigit(c byte) bool { return '0' <= c && c <= '9' }

// separates reports whether the byte at an offset can be part of no number or name in any dialect.
func separates(sql string, at int) bool {
	return at < 0 || at == len(sql) || strings.IndexByte(" =(),;<>+-*/%:[]\n\t\r", sql[at]) >= 0
}

// shapeOf reports false for a text that is too long or has no numbers.
func shapeOf(sql string) (string, bool) {
	if len(sql) > maxShaped {
		return "", false
	}
	var shape strings.Builder
	for start, end := range numbers(sql) {
		shape.Grow(len(sql) - shape.Len())
		shape.WriteString(sql[shape.Len():start])
		for range end - start {
			shape.WriteByte('0')
		}
	}
	if shape.Len() == 0 {
		return "", false
	}
	shape.WriteString(sql[shape.Len():])
	return shape.String(), true
}

// holdsForShape reports whether the verdict on sql allows one plain read, and read none of its numbers.
func holdsForShape(verdict *classify.Verdict, sql string, unread iter.Seq[int]) bool {
	if verdict.Refusal != nil || len(verdict.Statements) != 1 {
		return false
	}
	if s := verdict.Statements[0]; s.Kind != classify.Read || s.Plan != sql[s.Start:s.End] || s.Forward != "" || len(s.Settings) > 0 {
		return false
	}
	offsets := slices.Sorted(unread)
	for start := range numbers(sql) {
		if _, found := slices.BinarySearch(offsets, start); !found {
			return false
		}
	}
	return true
}

// restate turns the verdict on one text into that on sql, which has the same shape.
func restate(verdict *classify.Verdict, sql string) *classify.Verdict {
	read := &verdict.Statements[0]
	plan := sql[read.Start:read.End]
	if plan == read.Plan {
		return verdict
	}
	// One allocation serves both.
	next := &struct {
		verdict    classify.Verdict
		statements [1]classify.Statement
	}{*verdict, [1]classify.Statement{*read}}
	next.statements[0].Plan = plan
	next.verdict.Statements = next.statements[:]
	return &next.verdict
}
