// Package lex splits MySQL and MariaDB statements into the tokens that the servers see.
//
// Its invariant: for any text that it accepts, a server either finds the same quotes, comments and
// names, or reports a syntax error. Text on which the servers differ from each other is an error.
package lex

import "strings"

// A Kind is a class of token. The zero Kind stands for the end of the text.
type Kind uint8

// The kinds of token.
const (
	Word     Kind = iota + 1 // a keyword or an unquoted name
	Name                     // an unquoted name that cannot be a keyword, such as one that touches a dot
	Quoted                   // a name in backquotes, or in double quotes under ANSI_QUOTES
	String                   // 'a', "a" or N'a'
	Number                   // also hexadecimal and bit literals, and \N
	Param                    // ?
	Variable                 // @a or @'a'
	Symbol                   // an operator or punctuation; @@ is one
	Hint                     // a /*+ comment */ after SELECT, or after another Hint
)

// A Token is a piece of the text.
type Token struct {
	// Key is a Word in upper case, or a Symbol. For other kinds it is empty, so that nothing in
	// quotes can pass for syntax.
	Key string
	// Start and End are byte offsets.
	Start, End int
	// Inner, for an opening parenthesis or brace, counts the tokens before its partner.
	Inner int32
	Kind  Kind
}

// IsName reports whether the token could name something.
func (t Token) IsName() bool { return t.Kind == Word || t.Kind == Name || t.Kind == Quoted }

// IsLiteral reports whether the token is a constant or a parameter.
func (t Token) IsLiteral() bool { return t.Kind == String || t.Kind == Number || t.Kind == Param }

// An Encoding says what the bytes from 0x80 up mean.
type Encoding uint8

// The encodings.
const (
	UTF8 Encoding = iota
	Latin1
	ASCII
	CodePage // see Mode.IsName
)

// A Mode is the part of a session's state that changes lexing.
type Mode struct {
	Encoding                       Encoding
	ANSIQuotes, NoBackslashEscapes bool
	// IsName, in a CodePage, reports whether every server reads the bytes of a name as the caller does.
	IsName func(string) bool
}

// A Fault is a class of error.
type Fault uint8

// The faults.
const (
	Malformed  Fault = iota + 1 // not valid, or not read alike by all servers
	Executable                  // a version comment, where none is allowed
	TooLarge                    // over MaxTokens or MaxDepth
)

// An Error says why a text was not accepted.
type Error struct {
	Fault  Fault
	Offset int
	Reason string
}

func (e *Error) Error() string { return e.Reason }

// Unquote returns the value of a String or of a name, in the text's own encoding.
func Unquote(text string, token Token, mode Mode) string {
	raw := text[token.Start:token.End]
	if token.Kind != String && token.Kind != Quoted {
		return raw
	}
	raw = strings.TrimLeft(raw, "nN")
	quote, body := raw[0], raw[1:len(raw)-1]
	escapes := token.Kind == String && !mode.NoBackslashEscapes
	var value strings.Builder
	value.Grow(len(body))
	for i := 0; i < len(body); i++ {
		c := body[i]
		switch {
		case c == quote:
			i++
		case c == '\\' && escapes:
			i++
			c = body[i]
			if at := strings.IndexByte("0btnrZ", c); at >= 0 {
				c = "\x00\b\t\n\r\x1a"[at]
			} else if c == '%' || c == '_' {
				value.WriteByte('\\')
			}
		}
		value.WriteByte(c)
	}
	return value.String()
}
