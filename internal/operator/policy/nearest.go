package policy

import "strings"

// A nearest is the name most like one that was written. The zero value has none.
type nearest struct {
	name string
	// edits counts the characters to insert, remove or replace, in any case.
	edits int
}

func (n nearest) nearer(other nearest) bool {
	return n.name != "" && (other.name == "" || n.edits < other.edits)
}

// likelyTypo allows for two letters that have changed places.
func (n nearest) likelyTypo() bool { return n.name != "" && n.edits <= 2 }

// consider takes name if candidate is more like written than any so far.
func (n *nearest) consider(written, candidate, name string) {
	a, b := []rune(strings.ToLower(written)), []rune(strings.ToLower(candidate))
	if n.name != "" && max(len(a)-len(b), len(b)-len(a)) >= n.edits {
		return
	}
	if next := (nearest{name, levenshtein(a, b)}); next.nearer(*n) {
		*n = next
	}
}

func levenshtein(a, b []rune) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range a {
		diagonal := row[0]
		row[0]++
		for j := range b {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
