package policy

import (
	"strings"
	"unicode/utf8"
)

// blankValues returns a query with 0 or an empty string for each constant that something is compared with.
// Agents send one query with ever new values, and parsing each would take minutes for a million calls.
//
// No rule reads such a constant. Those that rules do read follow a parenthesis or an arrow, come before
// a cast, or are in another kind of statement. This is no lexer, so it returns as it is any text that
// servers read in more than one way: one with a comment, a backslash or dollar quotes.
func blankValues(sql string) string {
	if !isPlainQuery(sql) {
		return sql
	}
	blank := make([]byte, 0, len(sql))
	// compared is set where a constant would be compared, and listed while within a list of them.
	var compared, listed bool
	previous := ""
	for rest := sql; rest != ""; {
		token := rest[:tokenLength(rest)]
		rest = rest[len(token):]
		first := token[0]
		switch {
		case first == ';' && strings.TrimSpace(rest) != "", first == '$' && !isNumber(token[1:]), first == '#',
			first == '-' && strings.HasPrefix(rest, "-"), first == '/' && strings.HasPrefix(rest, "*"):
			return sql
		case first == '`' && strings.ContainsAny(token, `'"$-/`): // to PostgreSQL a backquote is an operator
			return sql
		case isSpace(first):
			blank = append(blank, token...)
			continue
		case compared && first == '\'' && strings.Count(token, "'")%2 == 0 && endsValue(rest):
			token, compared = "''", false
		case compared && isNumber(token) && endsValue(rest):
			token, compared = "0", false
		case first == '(' && strings.EqualFold(previous, "in"), first == ',' && listed:
			compared, listed = true, true
		default:
			arrow := first == '>' && previous == "=" || first == '=' && previous == ":"
			compared, listed = !arrow && comparesWith(token), false
		}
		blank, previous = append(blank, token...), token
	}
	return string(blank)
}

func isPlainQuery(sql string) bool {
	text := strings.TrimLeft(sql, " \t\r\n(")
	word := text[:tokenLength(text)]
	return (strings.EqualFold(word, "select") || strings.EqualFold(word, "with")) && !strings.ContainsAny(sql, "\\\x00") && utf8.ValidString(sql)
}

func comparesWith(token string) bool {
	switch len(token) {
	case 1:
		return token == "=" || token == "<" || token == ">"
	case 3:
		return strings.EqualFold(token, "and") // as in BETWEEN
	default:
		return strings.EqualFold(token, "like") || strings.EqualFold(token, "ilike") || strings.EqualFold(token, "between")
	}
}

// endsValue reports whether the constant before rest is neither cast nor continued.
func endsValue(rest string) bool {
	rest = strings.TrimLeft(rest, " \t\r\n")
	return rest == "" || strings.IndexByte(":'.[", rest[0]) < 0
}

// tokenLength measures a quoted text, a word, a number or one other byte.
func tokenLength(text string) (length int) {
	if text == "" {
		return 0
	}
	if quote := text[0]; quote == '\'' || quote == '"' || quote == '`' {
		for length < len(text) && text[length] == quote { // a doubled quote goes on
			end := strings.IndexByte(text[length+1:], quote)
			if end < 0 {
				return len(text)
			}
			length += end + 2
		}
		return length
	}
	numeric := '0' <= text[0] && text[0] <= '9'
	for length < len(text) && (isWordByte(text[length]) || numeric && text[length] == '.') {
		length++
	}
	return max(length, 1)
}

func isWordByte(c byte) bool {
	return 'a' <= c|0x20 && c|0x20 <= 'z' || '0' <= c && c <= '9' || c == '_' || c == '$' || c >= utf8.RuneSelf
}

func isSpace(c byte) bool { return c == ' ' || c == '\n' || c == '\t' || c == '\r' }

// isNumber reports whether a token is digits with at most one point among them.
func isNumber(token string) bool {
	return token != "" && token[0] != '.' && strings.Trim(token, "0123456789.") == "" && strings.Count(token, ".") <= 1
}
