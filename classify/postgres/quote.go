package postgres

import (
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/classify/postgres/internal/syntax"
	"github.com/selectgate/selectgate/internal/host/ascii"
)

// All that the gateway writes into a statement is ASCII, so it means the same in every client encoding.

func quoteName(name string) string {
	name = strings.ReplaceAll(name, `"`, `""`)
	if ascii.Is(name) {
		return `"` + name + `"`
	}
	return `U&"` + escape(name, `\+%06X`) + `"`
}

func quoteTable(table classify.Table) string {
	return quoteName(table.Schema) + "." + quoteName(table.Name)
}

func quoteString(value string) string {
	return "E'" + escape(strings.ReplaceAll(value, "'", "''"), `\U%08X`) + "'"
}

// escape doubles backslashes, and writes each character that is not printable ASCII in the format.
func escape(text, format string) string {
	var out strings.Builder
	for _, r := range text {
		switch {
		case r == '\\':
			out.WriteString(`\\`)
		case r < ' ' || r >= utf8.RuneSelf:
			fmt.Fprintf(&out, format, r)
		default:
			out.WriteRune(r)
		}
	}
	return out.String()
}

// asciiName respells a token that is a name. It leaves any other token as it is.
func asciiName(token syntax.Token) string {
	switch {
	case ascii.Is(token.Text):
	case token.Kind == syntax.Word:
		return " " + quoteName(lowerASCII(token.Text))
	case token.Kind == syntax.Quoted && token.Text[0] == '"':
		name, _, _ := cutName(token.Text, "")
		return " " + quoteName(name)
	}
	return token.Text
}

// typeKeywords start the names of types that the grammar itself looks up in pg_catalog.
var typeKeywords = wordSet("bigint bit boolean character double integer interval numeric real smallint time timestamp")

// quoteType respells an [Attribute]'s TypeName so that no search path changes its meaning.
func quoteType(name string) string {
	var out strings.Builder
	lexer := syntax.NewLexer(name)
	token := lexer.Next()
	if lexer.Peek().Text != "." && !typeKeywords[token.Text] {
		out.WriteString(systemSchema + ".")
	}
	for end := 0; token.Kind != syntax.End; token, end = lexer.Next(), token.End() {
		out.WriteString(name[end:token.Start] + asciiName(token))
	}
	return out.String()
}
