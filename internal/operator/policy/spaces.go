package policy

import (
	"fmt"
	"sort"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/selectgate/selectgate/classify"
)

// plainSpace maps the spaces of web pages and word processors, which servers read as letters, to what
// their writer meant. It drops those that have no width.
func plainSpace(r rune) rune {
	switch {
	case r == '\u200B', r == '\u2060', r == '\uFEFF':
		return -1
	case r >= utf8.RuneSelf && unicode.IsSpace(r):
		return ' '
	}
	return r
}

// oddSpace describes the first unusual space that changes what a text means, or returns "". One inside
// a string or a comment changes nothing. verdict is what judge gave for the text.
func oddSpace(sql string, verdict *classify.Verdict, judge func(string) *classify.Verdict) string {
	var offsets []int
	for offset, r := range sql {
		if plainSpace(r) != r {
			offsets = append(offsets, offset)
		}
	}
	if offsets == nil || verdict.Refusal != nil && verdict.Refusal.Rule == classify.RuleSize {
		return ""
	}
	meant := meaning(judge(strings.Map(plainSpace, sql)))
	if meaning(verdict) == meant {
		return ""
	}
	// The last one is to blame unless the text already goes wrong with only earlier ones left in.
	at := offsets[sort.Search(len(offsets)-1, func(i int) bool {
		next := offsets[i+1]
		return meaning(judge(sql[:next]+strings.Map(plainSpace, sql[next:]))) != meant
	})]
	r, _ := utf8.DecodeRuneInString(sql[at:])
	name := "an unusual space"
	switch {
	case r == '\u00A0', r == '\u202F':
		name = "a no-break space"
	case plainSpace(r) < 0:
		name = "invisible"
	}
	return fmt.Sprintf("character %d is %s (%U), which the server does not read as white space; retype it", utf8.RuneCountInString(sql[:at])+1, name, r)
}

// meaning is equal for texts that differ only in their literals and comments.
func meaning(verdict *classify.Verdict) string {
	if verdict.Refusal != nil {
		return "refused: " + string(verdict.Refusal.Rule)
	}
	return fmt.Sprint(verdict.Fingerprint, verdict.Tables)
}
