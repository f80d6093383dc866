package redact

import (
	"slices"
	"strings"
)

// A mask marks the bytes of a text that are to go.
type mask []bool

func (m mask) hide(start, end int) {
	for i := start; i < end; i++ {
		m[i] = true
	}
}

func (m mask) apply(text string) string {
	var out strings.Builder
	out.Grow(len(text))
	for i := range len(text) {
		if !m[i] {
			out.WriteByte(text[i])
		} else if i == 0 || !m[i-1] {
			out.WriteString(Mark)
		}
	}
	return out.String()
}

// A reading is one way in which a server may split a text.
type reading struct {
	mysql bool
	// escapes lists the quotes inside which a backslash escapes the next byte.
	escapes string
}

var (
	// The gateway pins standard_conforming_strings, so PostgreSQL has one reading.
	postgresReadings = []reading{{}}
	// The default, ANSI_QUOTES and NO_BACKSLASH_ESCAPES. The log does not hold the session's mode.
	mysqlReadings = []reading{{true, `'"`}, {true, `'`}, {true, ``}}
)

func literalsOf(sql, dialect string, parsed bool) mask {
	var readings []reading
	switch dialect {
	case "postgres":
		readings = postgresReadings
	case "mysql":
		readings = mysqlReadings
	default:
		readings = slices.Concat(postgresReadings, mysqlReadings)
	}
	hidden, one := make(mask, len(sql)), make(mask, len(sql))
	closed := 0
	for _, r := range readings {
		clear(one)
		// If the text parsed, a reading that ends inside a quote is not the one that was meant.
		if r.scan(sql, one) {
			closed++
		} else if parsed {
			continue
		}
		for i := range one {
			hidden[i] = hidden[i] || one[i]
		}
	}
	switch {
	case parsed && closed == 0:
		return literalsOf(sql, dialect, false)
	case !parsed || hidden.glued(sql):
		hidden.strays(sql)
	}
	return hidden
}

// glued reports whether a word follows a string with nothing between, the sign of an unescaped quote.
// A call can be refused for another reason before any parser has seen that.
func (m mask) glued(sql string) bool {
	for i := 1; i < len(sql); i++ {
		if sql[i-1] == '\'' && m[i-1] && !m[i] && isWord(sql[i]) {
			return true
		}
	}
	return false
}

// quotes includes the typographic ones, which are pasted into SQL by mistake.
const quotes = "'\"‘’“”«»"

// strays hides what may be a value in text whose quoting is wrong, as in 'O'Brien' or 'D'Arcy', or
// missing, as in an address or a number with letters in it.
func (m mask) strays(sql string) {
	if first := strings.IndexAny(sql, quotes); first >= 0 {
		last := strings.LastIndexAny(sql, quotes)
		if last == first || sql[last] >= 0x80 || last+1 < len(sql) && isWord(sql[last+1]) {
			last = len(sql) - 1
		}
		m.hide(first, last+1)
	}
	for start := 0; start < len(sql); start++ {
		end := start
		for end < len(sql) && (isWord(sql[end]) || strings.IndexByte("@.-+", sql[end]) >= 0) {
			end++
		}
		if strings.ContainsAny(sql[start:end], "@0123456789") {
			m.hide(start, end)
		}
		start = end
	}
}

// scan hides the literals and the insides of comments. It reports whether all of them ended.
func (r reading) scan(sql string, m mask) (closed bool) {
	// PostgreSQL joins strings that only space and comments divide, and E holds for all the parts.
	escapeString := false
	for i := 0; i < len(sql); {
		c, rest := sql[i], sql[i:]
		end := i + 1
		switch {
		case c <= ' ':
			i++
			continue
		case r.startsLineComment(rest):
			i = r.lineComment(sql, i, m)
			continue
		case strings.HasPrefix(rest, "/*"):
			if end = r.blockComment(sql, i); end < 0 {
				m.hide(i+2, len(sql))
				return false
			}
			m.hide(i+2, end-2)
			i = end
			continue
		case c == '\'', c == '"', c == '`' && r.mysql:
			end = quoted(sql, i, strings.IndexByte(r.escapes, c) >= 0 || escapeString && c == '\'')
			if end > 0 && (c == '\'' || c == '"' && r.mysql) {
				m.hide(i, end)
			}
		case c == '$' && !r.mysql:
			end = dollar(sql, i, m)
		case isDigit(c), c == '.' && len(rest) > 1 && isDigit(rest[1]):
			end = number(sql, i)
			m.hide(i, end)
		case isWord(c):
			end = wordEnd(sql, i)
			if word := sql[i:end]; strings.EqualFold(word, "true") || strings.EqualFold(word, "false") {
				m.hide(i, end)
			}
		}
		if end < 0 {
			m.hide(i, len(sql))
			return false
		}
		escapeString = escapeString && c == '\'' || !r.mysql && (strings.HasPrefix(rest, "E'") || strings.HasPrefix(rest, "e'"))
		i = end
	}
	return true
}

func (r reading) startsLineComment(rest string) bool {
	if !r.mysql {
		return strings.HasPrefix(rest, "--")
	}
	return rest[0] == '#' || strings.HasPrefix(rest, "--") && (len(rest) == 2 || rest[2] <= ' ' || rest[2] == 0x7f)
}

func (r reading) lineComment(sql string, start int, m mask) (end int) {
	for end = start; end < len(sql) && sql[end] != '\n' && (r.mysql || sql[end] != '\r'); {
		end++
	}
	if sql[start] == '-' {
		start++
		// MySQL needs the space for it to remain a comment.
		if start+1 < end && sql[start+1] <= ' ' {
			start++
		}
	}
	m.hide(start+1, end)
	return end
}

// blockComment returns the end of a comment, or -1 if it has none that can be trusted.
func (r reading) blockComment(sql string, start int) int {
	depth := 1
	for i := start + 2; i+1 < len(sql); i++ {
		switch pair := sql[i : i+2]; {
		case pair == "/*" && !r.mysql:
			depth++
			i++
		case pair == "*/":
			if depth--; depth > 0 {
				i++
				continue
			}
			// A server reads an executable comment or a hint as code, where a string can hold "*/".
			body := strings.TrimPrefix(sql[start+2:i], "M")
			if r.mysql && strings.IndexAny(body, "!+") == 0 && strings.ContainsAny(body, "'\"`") {
				return -1
			}
			return i + 2
		}
	}
	return -1
}

// quoted returns the end of the quoted text that opens at start, or -1.
func quoted(sql string, start int, escapes bool) int {
	for i := start + 1; i < len(sql); i++ {
		switch {
		case sql[i] == '\\' && escapes:
			i++
		case sql[i] != sql[start]:
		case i+1 < len(sql) && sql[i+1] == sql[start]:
			i++
		default:
			return i + 1
		}
	}
	return -1
}

// dollar passes a parameter or hides a dollar-quoted string. It returns the end, or -1.
func dollar(sql string, start int, m mask) int {
	end := start + 1
	for end < len(sql) && isDigit(sql[end]) {
		end++
	}
	if end > start+1 {
		return end
	}
	for end < len(sql) && isWord(sql[end]) && sql[end] != '$' {
		end++
	}
	if end == len(sql) || sql[end] != '$' {
		return start + 1
	}
	tag := sql[start : end+1]
	length := strings.Index(sql[end+1:], tag)
	if length < 0 {
		return -1
	}
	end = start + length + 2*len(tag)
	m.hide(start, end)
	return end
}

// number returns the end of a number in any base, with whatever letters cling to it.
func number(sql string, start int) int {
	end := start + 1
	for ; end < len(sql); end++ {
		c := sql[end]
		sign := (c == '+' || c == '-') && sql[end-1]|0x20 == 'e' && end+1 < len(sql) && isDigit(sql[end+1])
		// Before 15, PostgreSQL reads 1$a$...$a$ and 1e'...' as a number and a string.
		opensString := c == '$' || c|0x20 == 'e' && end+1 < len(sql) && sql[end+1] == '\''
		if opensString || !isWord(c) && c != '.' && !sign {
			break
		}
	}
	return end
}

func wordEnd(text string, start int) int {
	for start < len(text) && isWord(text[start]) {
		start++
	}
	return start
}

func isDigit(c byte) bool { return '0' <= c && c <= '9' }

func isWord(c byte) bool {
	return 'a' <= c|0x20 && c|0x20 <= 'z' || isDigit(c) || c == '_' || c == '$' || c >= 0x80
}
