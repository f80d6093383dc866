package mysql

import (
	"iter"
	"sort"

	"github.com/selectgate/selectgate/classify/mysql/internal/lex"
)

// tokens is a run of tokens in which brackets are balanced. The methods with a pointer receiver
// consume it from the front, so a copy serves to look ahead.
type tokens []lex.Token

// at returns the zero token beyond either end.
func (ts tokens) at(i int) lex.Token {
	if i < 0 || i >= len(ts) {
		return lex.Token{}
	}
	return ts[i]
}

func (ts tokens) startsWith(keys ...string) bool {
	for i, key := range keys {
		if ts.at(i).Key != key {
			return false
		}
	}
	return true
}

// after returns the index that follows the token at i, or the whole bracket that it opens.
func (ts tokens) after(i int) int {
	if key := ts[i].Key; key == "(" || key == "{" {
		return i + int(ts[i].Inner) + 2
	}
	return i + 1
}

// index finds the first place outside brackets where keys follow each other, or returns len(ts).
func (ts tokens) index(keys ...string) int {
	i := 0
	for i < len(ts) && !ts[i:].startsWith(keys...) {
		i = ts.after(i)
	}
	return i
}

// find returns the index of the first token that starts at an offset or later.
func (ts tokens) find(offset int) int {
	return sort.Search(len(ts), func(i int) bool { return ts[i].Start >= offset })
}

// split yields the runs between the separators that stand outside brackets.
func (ts tokens) split(separator string) iter.Seq[tokens] {
	return func(yield func(tokens) bool) {
		for rest := ts; ; {
			end := rest.index(separator)
			if !yield(rest[:end]) || end == len(rest) {
				return
			}
			rest = rest[end+1:]
		}
	}
}

// isList reports whether ts is single tokens that pass a test, with commas between them.
func (ts tokens) isList(test func(lex.Token) bool) bool {
	for item := range ts.split(",") {
		if len(item) != 1 || !test(item[0]) {
			return false
		}
	}
	return true
}

// take consumes keys if all of them come next.
func (ts *tokens) take(keys ...string) bool {
	if !ts.startsWith(keys...) {
		return false
	}
	*ts = (*ts)[len(keys):]
	return true
}

// takeAny consumes one of keys.
func (ts *tokens) takeAny(keys ...string) bool {
	for _, key := range keys {
		if ts.take(key) {
			return true
		}
	}
	return false
}

// takeIf consumes the next token if it passes a test.
func (ts *tokens) takeIf(test func(lex.Token) bool) (lex.Token, bool) {
	token := ts.at(0)
	if !test(token) {
		return token, false
	}
	*ts = (*ts)[1:]
	return token, true
}

func (ts *tokens) takeName() (lex.Token, bool) { return ts.takeIf(lex.Token.IsName) }

func (ts *tokens) takeLiteral() bool {
	_, ok := ts.takeIf(lex.Token.IsLiteral)
	return ok
}

// takeGroup consumes a pair of parentheses and returns what they hold.
func (ts *tokens) takeGroup() (tokens, bool) {
	if !ts.startsWith("(") {
		return nil, false
	}
	end := ts.after(0)
	inner := (*ts)[1 : end-1]
	*ts = (*ts)[end:]
	return inner, true
}

func isNameOrString(token lex.Token) bool { return token.IsName() || token.Kind == lex.String }
