package logfile

import (
	"encoding/base64"
	"maps"
	"slices"
	"strconv"
	"unicode/utf8"
)

// plain marks the bytes that stand for themselves in a JSON string.
var plain = func() (table [256]bool) {
	for c := ' '; c < 0x7f; c++ {
		table[c] = c != '"' && c != '\\'
	}
	return table
}()

// AppendString appends text as a JSON string. A byte that is not UTF-8 becomes U+FFFD. Whatever a
// terminal would act on or an editor would take for a line's end is escaped, so that cat is safe.
func AppendString(dst []byte, text string) []byte {
	const digits = "0123456789abcdef"
	dst = append(dst, '"')
	start := 0
	for i := 0; i < len(text); {
		if plain[text[i]] {
			i++
			continue
		}
		r, size := utf8.DecodeRuneInString(text[i:])
		if size > 1 && !escaped(r) {
			i += size
			continue
		}
		dst = append(dst, text[start:i]...)
		switch r {
		case '"', '\\':
			dst = append(dst, '\\', byte(r))
		case '\n':
			dst = append(dst, '\\', 'n')
		case '\t':
			dst = append(dst, '\\', 't')
		default:
			dst = append(dst, '\\', 'u', digits[r>>12&15], digits[r>>8&15], digits[r>>4&15], digits[r&15])
		}
		i += size
		start = i
	}
	return append(append(dst, text[start:]...), '"')
}

// escaped holds for the C1 controls, the line separators and the overrides of text direction.
func escaped(r rune) bool {
	return r < 0xa0 || 0x2028 <= r && r <= 0x202e || 0x2066 <= r && r <= 0x2069
}

// Start returns at most limit bytes of text, and no half of a character.
func Start(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	for back := 1; back < utf8.UTFMax && limit > 0 && !utf8.RuneStart(text[limit]); back++ {
		limit--
	}
	return text[:limit]
}

// Clip is Start, but ends a text that it has cut with a mark.
func Clip(text string, limit int) string {
	const mark = "…"
	if len(text) <= limit {
		return text
	}
	return Start(text, limit-len(mark)) + mark
}

// StoredSize bounds the bytes that text takes in a record, with its base64 copy if it needs one.
func StoredSize(text string) int {
	size, valid := len(text)+len(`"",`), true
	for i := 0; i < len(text); i++ {
		if plain[text[i]] {
			continue
		}
		r, width := utf8.DecodeRuneInString(text[i:])
		switch {
		case r == '"', r == '\\', r == '\n', r == '\t':
			size++
		case width == 1 || escaped(r):
			size += len(`\u0000`) - width
			valid = valid && r != utf8.RuneError
		}
		i += width - 1
	}
	if !valid {
		size += len(`,"sql_base64":""`) + base64.StdEncoding.EncodedLen(len(text))
	}
	return size
}

// AppendKey begins a member that is not the first of its object. The key needs no escaping.
func AppendKey(dst []byte, key string) []byte {
	return append(append(append(dst, ',', '"'), key...), '"', ':')
}

// AppendText appends a member, unless its text is empty.
func AppendText(dst []byte, key, text string) []byte {
	if text == "" {
		return dst
	}
	return AppendString(AppendKey(dst, key), text)
}

// AppendNumber appends a member.
func AppendNumber(dst []byte, key string, n int64) []byte {
	return strconv.AppendInt(AppendKey(dst, key), n, 10)
}

// AppendList appends a member, unless its list is empty.
func AppendList(dst []byte, key string, list []string) []byte {
	if len(list) == 0 {
		return dst
	}
	return AppendStrings(AppendKey(dst, key), list)
}

// AppendStrings appends a JSON array.
func AppendStrings(dst []byte, list []string) []byte {
	dst = append(dst, '[')
	for i, text := range list {
		if i > 0 {
			dst = append(dst, ',')
		}
		dst = AppendString(dst, text)
	}
	return append(dst, ']')
}

// AppendObject appends a JSON object, with its keys in order.
func AppendObject(dst []byte, members map[string]string) []byte {
	dst = append(dst, '{')
	for i, key := range slices.Sorted(maps.Keys(members)) {
		if i > 0 {
			dst = append(dst, ',')
		}
		dst = AppendString(append(AppendString(dst, key), ':'), members[key])
	}
	return append(dst, '}')
}

// AppendSQLBase64 appends the exact bytes of a statement, if they are not UTF-8.
func AppendSQLBase64(dst []byte, sql string) []byte {
	if utf8.ValidString(sql) {
		return dst
	}
	return AppendBase64(AppendKey(dst, "sql_base64"), sql)
}

// AppendBase64 appends any bytes as a JSON string.
func AppendBase64(dst []byte, raw string) []byte {
	return append(base64.StdEncoding.AppendEncode(append(dst, '"'), []byte(raw)), '"')
}
