package postgres

import (
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/charmap"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/host/ascii"
)

// An encoding is a client encoding in which every byte below 128 is that ASCII character, so that
// the server and the parser find the same quotes and backslashes. SJIS, GBK and BIG5 are not.
type encoding struct {
	name string
	// aliases are the server's other names for it, in lower case and without punctuation.
	aliases string
	table   *charmap.Charmap
}

var encodings = []encoding{
	{"UTF8", "unicode", nil},
	{"SQL_ASCII", "", charmap.ISO8859_1}, // any bytes; read as UTF-8 where they are valid as that
	{"LATIN1", "iso88591", charmap.ISO8859_1},
	{"LATIN2", "iso88592", charmap.ISO8859_2},
	{"LATIN3", "iso88593", charmap.ISO8859_3},
	{"LATIN4", "iso88594", charmap.ISO8859_4},
	{"LATIN5", "iso88599", charmap.ISO8859_9},
	{"LATIN6", "iso885910", charmap.ISO8859_10},
	{"LATIN7", "iso885913", charmap.ISO8859_13},
	{"LATIN8", "iso885914", charmap.ISO8859_14},
	{"LATIN9", "iso885915", charmap.ISO8859_15},
	{"LATIN10", "iso885916", charmap.ISO8859_16},
	{"ISO_8859_5", "", charmap.ISO8859_5},
	{"ISO_8859_6", "", charmap.ISO8859_6},
	{"ISO_8859_7", "", charmap.ISO8859_7},
	{"ISO_8859_8", "", charmap.ISO8859_8},
	{"KOI8R", "koi8", charmap.KOI8R},
	{"KOI8U", "", charmap.KOI8U},
	{"WIN866", "alt windows866", charmap.CodePage866},
	{"WIN874", "windows874", charmap.Windows874},
	{"WIN1250", "windows1250", charmap.Windows1250},
	{"WIN1251", "win windows1251", charmap.Windows1251},
	{"WIN1252", "windows1252", charmap.Windows1252},
	{"WIN1253", "windows1253", charmap.Windows1253},
	{"WIN1254", "windows1254", charmap.Windows1254},
	{"WIN1255", "windows1255", charmap.Windows1255},
	{"WIN1256", "windows1256", charmap.Windows1256},
	{"WIN1257", "windows1257", charmap.Windows1257},
	{"WIN1258", "abc tcvn tcvn5712 vscii windows1258", charmap.Windows1258},
}

// findEncoding reads a name as the server does, ignoring case and punctuation.
func findEncoding(name string) (encoding, bool) {
	name = bareName(name)
	for _, e := range encodings {
		if name != "" && (name == bareName(e.name) || strings.Contains(" "+e.aliases+" ", " "+name+" ")) {
			return e, true
		}
	}
	return encoding{}, false
}

func bareName(name string) string {
	return strings.Map(func(r rune) rune {
		if 'a' <= r && r <= 'z' || '0' <= r && r <= '9' {
			return r
		}
		return -1
	}, lowerASCII(name))
}

// Decode returns text, which is in the named client encoding, in UTF-8. Bytes that mean nothing in
// that encoding become U+FFFD.
func Decode(text, encoding string) string {
	decoded, _, _ := decode(text, encoding)
	return decoded
}

// decode also reports whether each byte became one character, and whether the text was valid.
func decode(text, name string) (decoded string, widened, ok bool) {
	if ascii.Is(text) {
		return text, false, true
	}
	e, known := findEncoding(name)
	switch unicode := name == "" || e.name == "UTF8"; {
	case (unicode || e.name == "SQL_ASCII") && utf8.ValidString(text):
		return text, false, true
	case unicode || !known:
		return strings.ToValidUTF8(text, "\ufffd"), false, false
	}
	var out strings.Builder
	out.Grow(len(text) + len(text)/4)
	for i := range len(text) {
		r := e.table.DecodeByte(text[i])
		if r == utf8.RuneError && text[i] < 0xa0 && !strings.HasPrefix(e.name, "WIN") {
			r = rune(text[i]) // the server passes the ISO encodings' control characters through
		}
		out.WriteRune(r)
	}
	return out.String(), true, true
}

// A source is a client's text, and the UTF-8 copy that the parser reads.
type source struct {
	sent, text string
	widened    bool
	// The last offset that was translated, and its translation.
	textAt, sentAt int
}

func newSource(sql, encoding string) (source, *classify.Refusal) {
	if strings.IndexByte(sql, 0) >= 0 {
		return source{}, classify.Refuse(classify.RuleParse, "the text holds a NUL byte; remove it, or pass binary data as a parameter")
	}
	text, widened, ok := decode(sql, encoding)
	if !ok {
		return source{}, classify.Refuse(classify.RuleParse, "the text cannot be read in the session's client_encoding; set that to UTF8 and send valid UTF-8")
	}
	return source{sent: sql, text: text, widened: widened}, nil
}

// sentOffset translates an offset in text to one in sent. It takes time in proportion to the
// distance from the offset before.
func (s *source) sentOffset(offset int) int {
	if !s.widened {
		return offset
	}
	if offset < s.textAt {
		s.sentAt -= utf8.RuneCountInString(s.text[offset:s.textAt])
	} else {
		s.sentAt += utf8.RuneCountInString(s.text[s.textAt:offset])
	}
	s.textAt = offset
	return s.sentAt
}

// position counts characters from 1 up to an offset in text, or returns 0 for an unknown offset.
func (s *source) position(offset int) int {
	if offset < 0 || offset > len(s.text) {
		return 0
	}
	return utf8.RuneCountInString(s.text[:offset]) + 1
}

// lowerASCII folds case as the server does, which leaves other letters alone.
func lowerASCII(text string) string {
	return strings.Map(func(r rune) rune {
		if 'A' <= r && r <= 'Z' {
			return r + 'a' - 'A'
		}
		return r
	}, text)
}
