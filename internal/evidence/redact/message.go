package redact

import (
	"iter"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"
)

// frame matches the beginning and the end of a message where they only classify it.
var frame = regexp.MustCompile(`(?s)^(selectgate: [a-z]+: |(?:ERROR|Error)(?: \d{4})?(?: \([0-9A-Z]{5}\))?: |\d[0-9A-Z]{3,4}: )?.*?( \(call [0-9A-Z]{26}\)| \(SQLSTATE [0-9A-Z]{5}\))?$`)

func withinFrame(message string) (start, end int) {
	parts := frame.FindStringSubmatchIndex(message)
	if parts == nil {
		return 0, len(message)
	} else if parts[4] < 0 {
		return max(parts[3], 0), len(message)
	}
	return max(parts[3], 0), parts[4]
}

// clauses are what MySQL quotes to say where in a statement an error is.
var clauses = regexp.MustCompile(`^(?i:field list|(where|on|having|order|from) clause|group statement|select|where|on|having|(order|group) by)$`)

// RowData removes from a database's error whatever may have come from a row. A word stays if it is
// in the texts that are stored anyway or, outside quotes, a common word of errors. The quotations go
// all together or not at all, since a value can hold quotes of its own.
func RowData(message string, stored ...string) string {
	start, end := withinFrame(message)
	text := message[start:end]
	isStored := map[string]bool{}
	for from, to := range words(text) {
		isStored[strings.ToLower(text[from:to])] = false
	}
	for _, other := range stored {
		for from, to := range words(other) {
			word := strings.ToLower(other[from:to])
			if _, wanted := isStored[word]; wanted {
				isStored[word] = true
			}
		}
	}
	hidden, quoted := make(mask, len(text)), make(mask, len(text))
	quoted.quotations(text)
	suspect := false
	for from, to := range words(text) {
		if word := strings.ToLower(text[from:to]); !isStored[word] && !vocabulary[word] {
			hidden.hide(from, to)
			suspect = suspect || quoted[from]
		}
	}
	for quotation := range quotationsOf(text) {
		hasWord := false
		for from, to := range words(quotation) {
			hasWord, suspect = true, suspect || !isStored[strings.ToLower(quotation[from:to])] && !clauses.MatchString(quotation)
		}
		if !hasWord && !suspect { // a sign out of a value, or one of the statement's
			suspect = !slices.ContainsFunc(stored, func(other string) bool { return strings.Contains(other, quotation) })
		}
	}
	if suspect {
		hidden.quotations(text)
	}
	hidden.joinNeighbours(text)
	if strings.HasSuffix(text, "…") { // the mark of a cut stays
		clear(hidden[len(text)-len("…"):])
	}
	return message[:start] + hidden.apply(text) + message[end:]
}

// quotesOf gives the start and end of each quote that is not an apostrophe.
func quotesOf(text string) iter.Seq2[int, int] {
	return func(yield func(int, int) bool) {
		for i, r := range text {
			apostrophe := r == '\'' && i > 0 && isWord(text[i-1]) && i+1 < len(text) && isWord(text[i+1])
			if strings.ContainsRune(quotes, r) && !apostrophe && !yield(i, i+utf8.RuneLen(r)) {
				return
			}
		}
	}
}

// quotationsOf gives what lies between the first quote and the second, the third and the fourth, and so on.
func quotationsOf(text string) iter.Seq[string] {
	return func(yield func(string) bool) {
		open := -1
		for from, to := range quotesOf(text) {
			if open < 0 {
				open = to
			} else if quotation := text[open:from]; yield(quotation) {
				open = -1
			} else {
				return
			}
		}
		if open >= 0 {
			yield(text[open:])
		}
	}
}

// cleanMessage removes from the call's error whatever is quoted and whatever repeats a literal or a
// parameter. A database's message can also hold a stored value, or anything that a function cares to
// raise, so of those it keeps only known words.
func cleanMessage(call *Call, literals mask) string {
	if call.Error == "" {
		return ""
	}
	start, end := withinFrame(call.Error)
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
	for from, to := range quotesOf(text) {
		if first < 0 {
			first = from
		}
		last, count = to, count+1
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
		clause closed collation collations column columns command commands configuration conflict connection contains
		conversion convert corresponds could current cursor data database date deadlock decimal denied
		detected determine different digit distinct division do does doesn double due duplicate during each empty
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
		this time timeout timestamp to token too transaction truncated type types union unique unit unknown
		unrecognized unsigned unterminated until use used user uuid value values varying version view was
		where which window with within without wrong you your zero zone`) {
		set[word] = true
	}
	return set
}()
