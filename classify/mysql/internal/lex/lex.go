package lex

import (
	"fmt"
	"strings"
	"unicode/utf8"
)

// The bounds on one text.
const (
	MaxTokens = 500_000
	MaxDepth  = 500
)

// Scan returns the tokens of text, without space and comments. Parentheses and braces are balanced,
// and no semicolon stands inside them. With an error, the tokens are those found before it.
func Scan(text string, mode Mode) ([]Token, *Error) {
	s := newScanner(text, mode)
	err := s.scan()
	return s.tokens, err
}

type scanner struct {
	text   string
	mode   Mode
	at     int
	tokens []Token
	open   []int // the indexes of the brackets that are not yet closed

	server    *Server // nil if version comments are refused
	cuts      []Cut
	inVersion bool
}

func newScanner(text string, mode Mode) scanner {
	return scanner{text: text, mode: mode, tokens: make([]Token, 0, min(len(text)/4+4, 1024))}
}

func (s *scanner) scan() *Error {
	err := s.run()
	if err == nil && len(s.open) > 0 {
		return malformed(s.tokens[s.open[len(s.open)-1]].Start, "a parenthesis is not closed")
	}
	return err
}

// run reads to the end of the text.
func (s *scanner) run() *Error {
	hasNUL := strings.IndexByte(s.text[s.at:], 0) >= 0
	for s.at < len(s.text) {
		from := s.at
		err := s.next()
		if err == nil && hasNUL {
			err = s.checkNUL(from)
		}
		if err != nil {
			return err
		}
		if len(s.tokens) > MaxTokens {
			return &Error{TooLarge, s.at, fmt.Sprintf("the text has more than %d tokens; split it into smaller statements", MaxTokens)}
		}
	}
	return nil
}

func malformed(offset int, reason string) *Error { return &Error{Malformed, offset, reason} }

const strayNUL = `the text holds a NUL byte; remove it, or in a string write it as \0`

// checkNUL refuses a NUL in what has been read from an offset on: it ends a comment, or the whole
// text, in some of the servers' states and not in others. They read a string by the text's length, so
// it may stand in the strings where drivers put one. That is '...', with or without an introducer:
// mysql-connector-python writes no _binary. Under NO_BACKSLASH_ESCAPES, which has no \0, it is any string.
func (s *scanner) checkNUL(from int) *Error {
	n := len(s.tokens)
	isString := n > 0 && s.tokens[n-1].Kind == String && s.tokens[n-1].Start == from
	if isString && (s.text[from] == '\'' || s.mode.NoBackslashEscapes) {
		return nil
	}
	if at := strings.IndexByte(s.text[from:s.at], 0); at >= 0 {
		return malformed(from+at, strayNUL)
	}
	return nil
}

// byteAt returns 0 beyond the text. To take a NUL for that does no harm: outside a string it is refused.
func (s *scanner) byteAt(i int) byte {
	if i < len(s.text) {
		return s.text[i]
	}
	return 0
}

func (s *scanner) skip(from int, class func(byte) bool) int {
	for from < len(s.text) && class(s.text[from]) {
		from++
	}
	return from
}

func (s *scanner) emit(kind Kind, end int, key string) {
	s.tokens = append(s.tokens, Token{Kind: kind, Start: s.at, End: end, Key: key})
	s.at = end
}

func (s *scanner) next() *Error {
	c, after := s.text[s.at], s.byteAt(s.at+1)
	switch {
	case c == 0:
		return malformed(s.at, strayNUL)
	case s.isSpace(c):
		s.at++
	case c == '#':
		return s.lineComment()
	case c == '-' && after == '-':
		return s.dashes()
	case c == '/' && after == '*':
		return s.blockComment()
	case c == '\'' || c == '"' || c == '`':
		return s.quoted(s.at, s.quoteKind(c))
	case c == '@':
		return s.variable()
	case isDigit(c) || c == '.' && isDigit(after):
		return s.number()
	case after == '\'' && (c == 'n' || c == 'N'):
		return s.quoted(s.at+1, String)
	case after == '\'' && (c == 'x' || c == 'X'):
		return s.quotedDigits(isHex)
	case after == '\'' && (c == 'b' || c == 'B'):
		return s.quotedDigits(isBit)
	case s.isNameByte(c):
		return s.name(Word)
	case c == '.' && s.isNameByte(after):
		s.emit(Symbol, s.at+1, ".")
		return s.name(Name)
	case c == '?':
		s.emit(Param, s.at+1, "")
	case c == '\\' && after == 'N':
		s.emit(Number, s.at+2, "")
	default:
		return s.symbol()
	}
	return nil
}

func (s *scanner) lineComment() *Error {
	if s.inVersion {
		return malformed(s.at, nestedComment)
	}
	s.at = s.skip(s.at, func(c byte) bool { return c != '\n' })
	return nil
}

// dashes reads "--", which starts a comment only before a space or a control character.
func (s *scanner) dashes() *Error {
	switch c := s.byteAt(s.at + 2); {
	case c <= ' ' || c == 0x7f:
		return s.lineComment()
	case c >= utf8.RuneSelf:
		// Which of these bytes count as space or control depends on the server and character set.
		return malformed(s.at, "-- is followed by a character that is not ASCII; put a space after it")
	default:
		s.emit(Symbol, s.at+1, "-")
	}
	return nil
}

func (s *scanner) blockComment() *Error {
	body, _, closed := strings.Cut(s.text[s.at+2:], "*/")
	end := s.at + len(body) + len("/**/")
	versioned := strings.HasPrefix(body, "!") || strings.HasPrefix(body, "M!") || strings.HasPrefix(body, "m!")
	switch {
	case !closed:
		return malformed(s.at, "a comment is not closed")
	case versioned && s.server == nil:
		return &Error{Executable, s.at, "version comments (/*! */ and /*M! */) are not allowed here; write the SQL outside the comment"}
	case versioned:
		return s.versionComment(body)
	case !strings.HasPrefix(body, "+"):
		s.at = end
	case !quotesClose(body), s.mode.Encoding == CodePage && !s.mode.IsName(body):
		// MySQL reads on past a */ that stands in quotes inside a hint. MariaDB stops there.
		return malformed(s.at, "a hint has a backslash, an invalid character or a quote that is not closed; remove the hint")
	case len(s.tokens) > 0 && (s.tokens[len(s.tokens)-1].Key == "SELECT" || s.tokens[len(s.tokens)-1].Kind == Hint):
		// A server reads only the first, but that is cut out if it holds nothing but time limits.
		s.emit(Hint, end, "")
	default:
		s.at = end
	}
	return nil
}

func quotesClose(hint string) bool {
	var open byte
	for _, c := range []byte(hint) {
		switch {
		case c == '\\':
			return false
		case c == open:
			open = 0
		case open == 0 && (c == '\'' || c == '"' || c == '`'):
			open = c
		}
	}
	return open == 0
}

func (s *scanner) quoteKind(quote byte) Kind {
	if quote == '`' || quote == '"' && s.mode.ANSIQuotes {
		return Quoted
	}
	return String
}

// quoted reads up to the partner of the quote at open. A string may hold any bytes; a name may not.
func (s *scanner) quoted(open int, kind Kind) *Error {
	quote, escapes := s.text[open], kind == String && !s.mode.NoBackslashEscapes
	for i := open + 1; i < len(s.text); i++ {
		switch c := s.text[i]; {
		case c == '\\' && escapes, c == quote && s.byteAt(i+1) == quote:
			i++
		case c == quote && kind == String:
			s.emit(kind, i+1, "")
			return nil
		case c == quote:
			return s.emitName(kind, i+1, "")
		}
	}
	return malformed(open, "a quote is not closed")
}

func (s *scanner) quotedDigits(class func(byte) bool) *Error {
	end := s.skip(s.at+2, class)
	if s.byteAt(end) != '\'' {
		return malformed(s.at, "a hexadecimal or bit literal holds other characters than its digits")
	}
	s.emit(Number, end+1, "")
	return nil
}

func (s *scanner) emitName(kind Kind, end int, key string) *Error {
	name := s.text[s.at:end]
	if s.mode.Encoding == UTF8 && !utf8.ValidString(name) || s.mode.Encoding == CodePage && !s.mode.IsName(name) ||
		s.mode.Encoding == ASCII && strings.ContainsFunc(name, func(r rune) bool { return r >= utf8.RuneSelf }) {
		return malformed(s.at, "a name is not valid in the connection's character set")
	}
	s.emit(kind, end, key)
	return nil
}

// name reads a name and those that are joined to it by dots, none of which is then a keyword or a number.
func (s *scanner) name(kind Kind) *Error {
	for {
		end := s.skip(s.at, s.isNameByte)
		if s.byteAt(end) != '.' || !s.isNameByte(s.byteAt(end+1)) || len(s.tokens) > MaxTokens {
			if kind == Word {
				return s.emitName(Word, end, upperASCII(s.text[s.at:end]))
			}
			return s.emitName(Name, end, "")
		}
		if err := s.emitName(Name, end, ""); err != nil {
			return err
		}
		s.emit(Symbol, end+1, ".")
		kind = Name
	}
}

func (s *scanner) variable() *Error {
	switch c := s.byteAt(s.at + 1); {
	case c == '@':
		s.emit(Symbol, s.at+2, "@@")
		if s.isNameByte(s.byteAt(s.at)) {
			return s.name(Name)
		}
		if s.byteAt(s.at) != '`' {
			return malformed(s.at, "@@ is not followed by a variable's name")
		}
		return nil
	case c == '\'' || c == '"' || c == '`':
		err := s.quoted(s.at+1, s.quoteKind(c))
		if err == nil {
			s.tokens[len(s.tokens)-1].Kind = Variable
		}
		return err
	case c == '.' || s.isNameByte(c):
		return s.emitName(Variable, s.skip(s.at+1, func(c byte) bool { return c == '.' || s.isNameByte(c) }), "")
	default:
		return malformed(s.at, "@ is not followed by a variable's name")
	}
}

// number reads what starts with a digit. That may be a name, such as 1st, or a number that a word
// follows with no space, such as 1e1from.
func (s *scanner) number() *Error {
	end := s.skip(s.at, isDigit)
	switch {
	case strings.HasPrefix(s.text[s.at:], "0x"):
		return s.prefixedDigits(isHex)
	case strings.HasPrefix(s.text[s.at:], "0b"):
		return s.prefixedDigits(isBit)
	case s.byteAt(end) == '.':
		end = s.skip(end+1, isDigit)
		if s.byteAt(end)|0x20 == 'e' && s.exponent(end) == end {
			// Some servers drop such a number, so that "f 1.e(" calls f.
			return malformed(s.at, "a number's exponent has no digits")
		}
	case s.exponent(end) == end && s.isNameByte(s.byteAt(end)):
		return s.name(Name)
	}
	s.emit(Number, s.exponent(end), "")
	return nil
}

// exponent returns the end of the exponent that starts at from, or from if there is none.
func (s *scanner) exponent(from int) int {
	digits := from + 1
	if c := s.byteAt(digits); c == '+' || c == '-' {
		digits++
	}
	if s.byteAt(from)|0x20 != 'e' || !isDigit(s.byteAt(digits)) {
		return from
	}
	return s.skip(digits, isDigit)
}

func (s *scanner) prefixedDigits(class func(byte) bool) *Error {
	end := s.skip(s.at+2, class)
	if end == s.at+2 || s.isNameByte(s.byteAt(end)) {
		return s.name(Name)
	}
	s.emit(Number, end, "")
	return nil
}

// The longer of two symbols that start alike comes first.
var symbols = strings.Fields("( ) , . = * ; <=> <= >= <> != << >> && || := ->> -> < > + - / % & | ^ ~ ! { }")

func (s *scanner) symbol() *Error {
	for _, symbol := range symbols {
		if strings.HasPrefix(s.text[s.at:], symbol) {
			s.emit(Symbol, s.at+len(symbol), symbol)
			return s.balance()
		}
	}
	return malformed(s.at, fmt.Sprintf("the character %q cannot stand outside quotes in MySQL", s.text[s.at]))
}

func (s *scanner) balance() *Error {
	last, depth := len(s.tokens)-1, len(s.open)
	switch token := s.tokens[last]; token.Key {
	case "(", "{":
		if depth == MaxDepth {
			return &Error{TooLarge, token.Start, fmt.Sprintf("parentheses are nested more than %d deep; flatten the statement", MaxDepth)}
		}
		s.open = append(s.open, last)
	case ")", "}":
		if depth == 0 || (s.tokens[s.open[depth-1]].Key == "(") != (token.Key == ")") {
			return malformed(token.Start, "a parenthesis is closed that was not opened")
		}
		s.tokens[s.open[depth-1]].Inner = int32(last - s.open[depth-1] - 1) //nolint:gosec // below MaxTokens
		s.open = s.open[:depth-1]
	case ";":
		if depth > 0 {
			return malformed(s.tokens[s.open[depth-1]].Start, "a parenthesis is not closed")
		}
	}
	return nil
}

// isSpace includes latin1's no-break space, as the servers do.
func (s *scanner) isSpace(c byte) bool {
	return c == ' ' || c >= '\t' && c <= '\r' || c == 0xa0 && s.mode.Encoding == Latin1
}

// isNameByte takes in every byte from 0x80 up. Where a server does not, it finds a syntax error.
func (s *scanner) isNameByte(c byte) bool {
	return c|0x20 >= 'a' && c|0x20 <= 'z' || isDigit(c) || c == '_' || c == '$' || c >= utf8.RuneSelf && !s.isSpace(c)
}

func isDigit(c byte) bool { return c >= '0' && c <= '9' }
func isHex(c byte) bool   { return isDigit(c) || c|0x20 >= 'a' && c|0x20 <= 'f' }
func isBit(c byte) bool   { return c == '0' || c == '1' }

// upperASCII leaves other letters alone: strings.ToUpper would make a keyword of "ſelect".
func upperASCII(word string) string {
	var upper []byte
	for i := range len(word) {
		if c := word[i]; c >= 'a' && c <= 'z' {
			if upper == nil {
				upper = []byte(word)
			}
			upper[i] = c - 'a' + 'A'
		}
	}
	if upper == nil {
		return word
	}
	return string(upper)
}
