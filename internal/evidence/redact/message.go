package redact

import (
	"iter"
	"regexp"
	"strings"
	"unicode/utf8"
)

// frame matches the beginning and the end of a message where they only classify it.
var frame = regexp.MustCompile(`(?s)^(selectgate: [a-z]+: |(?:ERROR|Error)(?: \d{4})?(?: \([0-9A-Z]{5}\))?: |\d[0-9A-Z]{3,4}: )?.*?( \(call [0-9A-Z]{26}\)| \(SQLSTATE [0-9A-Z]{5}\))?$`)

// cleanMessage removes from the call's error whatever is quoted and whatever repeats a literal or a
// parameter. A database's message can also hold a stored value, or anything that a function cares to
// raise, so of those it keeps only known words.
func cleanMessage(call *Call, literals mask) string {
	if call.Error == "" {
		return ""
	}
	start, end := 0, len(call.Error)
	if parts := frame.FindStringSubmatchIndex(call.Error); parts != nil {
		if start = max(parts[3], 0); parts[4] >= 0 {
			end = parts[4]
		}
	}
	text := call.Error[start:end]
	hidden := make(mask, len(text))
	hidden.quotations(text)

	repeats := map[string]bool{}
	for from, to := range words(text) {
		repeats[strings.ToLower(text[from:to])] = false
	}
	note := func(word string) {
		word = strings.ToLower(word)
		if _, ok := repeats[word]; ok {
			repeats[word] = true
		}
	}
	for from, to := range words(call.SQL) {
		if literals[from] || literals[to-1] {
			note(call.SQL[from:to])
		}
	}
	for _, param := range call.Params {
		for from, to := range words(param) {
			note(param[from:to])
		}
	}
	for from, to := range words(text) {
		if word := strings.ToLower(text[from:to]); repeats[word] || call.Rule == "" && !vocabulary[word] {
			hidden.hide(from, to)
		}
	}
	hidden.joinNeighbours(text)
	return call.Error[:start] + hidden.apply(text) + call.Error[end:]
}

// quotations hides from the first quote to the last, since servers do not escape those in between.
func (m mask) quotations(text string) {
	first, last, count := -1, 0, 0
	for i, r := range text {
		apostrophe := r == '\'' && i > 0 && isWord(text[i-1]) && i+1 < len(text) && isWord(text[i+1])
		if !strings.ContainsRune(quotes, r) || apostrophe {
			continue
		}
		if first < 0 {
			first = i
		}
		last, count = i+utf8.RuneLen(r), count+1
	}
	if first < 0 {
		return
	}
	// Either sign means that the message was cut inside the quotation.
	if count == 1 || strings.HasSuffix(text, "…") {
		last = len(text)
	}
	m.hide(first, last)
}

// joinNeighbours hides the punctuation between hidden words, which would give away a value's shape.
func (m mask) joinNeighbours(text string) {
	gap := -1
	for i := range len(text) {
		switch {
		case m[i]:
			if gap >= 0 {
				m.hide(gap, i)
			}
			gap = i + 1
		case isWord(text[i]):
			gap = -1
		}
	}
}

// words gives the start and end of each run of letters and digits.
func words(text string) iter.Seq2[int, int] {
	return func(yield func(int, int) bool) {
		for start := 0; start < len(text); start++ {
			end := start
			for end < len(text) && isWord(text[end]) && text[end] != '$' {
				end++
			}
			if end > start && !yield(start, end) {
				return
			}
			start = end
		}
	}
}

// vocabulary holds the words of the errors that reads commonly get from PostgreSQL and MySQL.
var vocabulary = func() map[string]bool {
	set := map[string]bool{}
	for word := range strings.FieldsSeq(`
		a aborted access administrator after aggregate alias all allowed already ambiguous an and any
		appear are argument arguments array as at be because been before bigint binary bind block
		boolean by byte call called can canceled canceling cancelled cannot cast character check client
		clause closed collation collations column columns command commands conflict connection contains
		conversion convert corresponds could current cursor data database date deadlock decimal denied
		detected determine different distinct division do does doesn double due during each empty
		encoding end entry enum error exceeded execute execution exist exists expected expression
		expressions failed field for format found from function functions gone group has have having
		identifier ignored illegal in incompatible incorrect index input integer interrupted interval
		into invalid is it its join json jsonb key large length limit line list literal lock long lost
		malformed manual mariadb match matched maximum memory message missing mix more must mysql name
		near negative no nonaggregated not null number numeric of on one only operand operation operator
		or order out overflow parameter parameters permission position precision prepared query range
		read real recognized recovery reference regular relation request required requires result
		returned returns right row rows same schema select sequence server set should smallint specified
		sql statement string subquery supplies supported syntax t table terminating text than that the
		this time timeout timestamp to token too transaction truncated type types union unique unknown
		unrecognized unsigned unterminated until use used user uuid value values varying version view was
		where which window with within without wrong you your zero zone`) {
		set[word] = true
	}
	return set
}()
