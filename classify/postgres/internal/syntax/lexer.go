package syntax

import "strings"

// A TokenKind is the coarse class of a token.
type TokenKind uint8

// The kinds of token.
const (
	End      TokenKind = iota // there is no more text
	Word                      // a keyword or unquoted name
	Quoted                    // a name in double quotes
	Literal                   // a string, number or parameter
	Operator                  // one operator, as the server splits them
	Mark                      // any other single character
)

// A Token is a piece of the text, with its byte offset.
type Token struct {
	Kind  TokenKind
	Start int
	Text  string
}

// End returns the offset just after the token.
func (t Token) End() int { return t.Start + len(t.Text) }

// Is reports whether the token is the keyword, which must be in lower case.
func (t Token) Is(keyword string) bool {
	return t.Kind == Word && len(t.Text) == len(keyword) && strings.EqualFold(t.Text, keyword)
}

// A Lexer splits text where PostgreSQL's scanner does, with standard_conforming_strings on. It
// works on any encoding in which bytes below 128 are ASCII. It finds no errors: the parser does.
type Lexer struct {
	text string
	at   int
	// rescans counts the bytes that PostgreSQL's scanner would read more than once.
	rescans int
	// joins are the stretches with comments between the parts of the last token, a continued string.
	joins [][2]int
}

// exhausted bounds the quadratic time that the scanner takes on text such as /*/*/* and +-+-+-.
func (l *Lexer) exhausted() bool { return l.rescans > 1<<18+4*len(l.text) }

// NewLexer returns a lexer at the start of text.
func NewLexer(text string) *Lexer { return &Lexer{text: text} }

// LexerAt returns a lexer at an offset of text at which a token starts or ends.
func LexerAt(text string, offset int) *Lexer { return &Lexer{text: text, at: offset} }

// Tokens returns the tokens of text from an offset on.
func Tokens(text string, offset int) (tokens []Token) {
	lexer := Lexer{text: text, at: offset}
	for token := lexer.Next(); token.Kind != End; token = lexer.Next() {
		tokens = append(tokens, token)
	}
	return tokens
}

// Peek returns the token that Next would.
func (l *Lexer) Peek() Token {
	ahead := Lexer{text: l.text, at: l.at}
	return ahead.Next()
}

// Name reads one part of a name, with its UESCAPE clause if it has one, and returns the offset after it.
func (l *Lexer) Name() int {
	token := l.Next()
	if token.Kind == Quoted && token.Text[0] != '"' && l.Peek().Is("uescape") {
		l.Next()
		token = l.Next()
	}
	return token.End()
}

// NameEnd returns the offset after the name, of one or more parts, that starts at an offset of text.
func NameEnd(text string, start int) int {
	lexer := Lexer{text: text, at: start}
	end := lexer.Name()
	for lexer.Next().Text == "." {
		end = lexer.Name()
	}
	return end
}

// Next returns the next token, skipping space and comments. A comment that is not closed is the End.
func (l *Lexer) Next() Token {
	l.joins = l.joins[:0]
	l.skipSpaceAndComments()
	start := l.at
	if start == len(l.text) || l.sees("/*") || l.exhausted() {
		return Token{Kind: End, Start: start}
	}
	kind := l.token()
	return Token{Kind: kind, Start: start, Text: l.text[start:l.at]}
}

func (l *Lexer) token() TokenKind {
	c, next := l.peek(0), l.peek(1)
	switch {
	case c == '\'':
		l.quotedString(false)
	case next == '\'' && strings.IndexByte("eEbBxX", c) >= 0:
		l.at++
		l.quotedString(c == 'e' || c == 'E')
	case (c == 'u' || c == 'U') && next == '&' && (l.peek(2) == '\'' || l.peek(2) == '"'):
		l.at += 2
		return l.token()
	case c == '"':
		l.quotedRun('"', false)
		return Quoted
	case isLetter(c):
		l.skip(func(c byte) bool { return isLetter(c) || isDigit(c) || c == '$' })
		return Word
	case isDigit(c) || c == '.' && isDigit(next):
		l.number()
	case c == '$':
		return l.dollar()
	case isOperator(c):
		l.operator()
		return Operator
	default:
		l.at++
		return Mark
	}
	return Literal
}

func (l *Lexer) peek(ahead int) byte {
	if l.at+ahead < len(l.text) {
		return l.text[l.at+ahead]
	}
	return 0
}

func (l *Lexer) sees(prefix string) bool { return strings.HasPrefix(l.text[l.at:], prefix) }

func (l *Lexer) skip(while func(byte) bool) {
	for l.at < len(l.text) && while(l.text[l.at]) {
		l.at++
	}
}

func (l *Lexer) skipSpaceAndComments() {
	for l.skipSpace(); l.sees("/*"); l.skipSpace() {
		if start := l.at; !l.blockComment() {
			l.at = start
			return
		}
	}
}

// skipSpace skips white space, which to the scanner includes line comments.
func (l *Lexer) skipSpace() {
	for l.skip(isSpace); l.sees("--"); l.skip(isSpace) {
		l.skip(func(c byte) bool { return c != '\n' && c != '\r' })
	}
}

func (l *Lexer) blockComment() (closed bool) {
	for depth := 0; l.at < len(l.text) && !l.exhausted(); {
		switch {
		case l.sees("/*"):
			l.operatorRun()
			l.at += 2
			depth++
		case l.sees("*/"):
			l.at += 2
			if depth--; depth == 0 {
				return true
			}
		default:
			l.at++
		}
	}
	return false
}

// quotedString reads a string with its continuations: a quote on a later line goes on with the
// same string, under the same rule for backslashes.
func (l *Lexer) quotedString(backslashes bool) {
	for {
		l.quotedRun('\'', backslashes)
		end := l.at
		l.skipSpace()
		if l.peek(0) != '\'' || !strings.ContainsAny(l.text[end:l.at], "\n\r") {
			l.at = end
			return
		}
		if strings.Contains(l.text[end:l.at], "--") {
			l.joins = append(l.joins, [2]int{end, l.at})
		}
	}
}

func (l *Lexer) quotedRun(quote byte, backslashes bool) {
	for l.at++; l.at < len(l.text); l.at++ {
		switch c := l.text[l.at]; {
		case c == '\\' && backslashes, c == quote && l.peek(1) == quote:
			l.at++
		case c == quote:
			l.at++
			return
		}
	}
	l.at = len(l.text)
}

// number also takes the letters that follow, which are either part of it or an error.
func (l *Lexer) number() {
	start := l.at
	l.skip(func(c byte) bool { return isDigit(c) || c == '_' })
	if l.peek(0) == '.' && l.peek(1) != '.' {
		l.at++
		l.skip(func(c byte) bool { return isDigit(c) || c == '_' })
	}
	if c, sign := l.peek(0), l.peek(1); (c == 'e' || c == 'E') && (sign == '+' || sign == '-') && isDigit(l.peek(2)) {
		l.at += 2
	}
	l.skip(func(c byte) bool { return isLetter(c) || isDigit(c) })
	l.at = max(l.at, start+1)
}

// dollar reads a parameter or a dollar-quoted string.
func (l *Lexer) dollar() TokenKind {
	start := l.at
	l.at++
	if isDigit(l.peek(0)) {
		l.skip(isDigit)
		return Literal
	}
	l.skip(func(c byte) bool { return isLetter(c) || isDigit(c) })
	if l.peek(0) != '$' {
		l.at = start + 1
		return Mark
	}
	l.at++
	_, after, _ := strings.Cut(l.text[l.at:], l.text[start:l.at])
	l.at = len(l.text) - len(after)
	return Literal
}

// operator reads one operator. It ends before a comment, and a final + or - belongs to it only if
// it holds a character that no SQL operator has.
func (l *Lexer) operator() {
	run := l.operatorRun()
	if len(run) > 1 {
		run, _, _ = strings.Cut(run, "--")
		run, _, _ = strings.Cut(run, "/*")
		if !strings.ContainsAny(run, "~!@#^&|`?%") {
			run = strings.TrimRight(run, "+-")
		}
	}
	l.at += max(len(run), 1)
}

// operatorRun returns the operator characters ahead. The scanner reads them all and backs up.
func (l *Lexer) operatorRun() string {
	end := l.at
	for end < len(l.text) && isOperator(l.text[end]) {
		end++
	}
	l.rescans += end - l.at - 1
	return l.text[l.at:end]
}

func isSpace(c byte) bool    { return c == ' ' || '\t' <= c && c <= '\r' }
func isDigit(c byte) bool    { return '0' <= c && c <= '9' }
func isLetter(c byte) bool   { return 'a' <= c|0x20 && c|0x20 <= 'z' || c == '_' || c >= 0x80 }
func isOperator(c byte) bool { return strings.IndexByte("+-*/<>=~!@#^&|`?%", c) >= 0 }
