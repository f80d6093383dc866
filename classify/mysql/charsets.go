package mysql

import (
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/japanese"
	"golang.org/x/text/encoding/korean"
	"golang.org/x/text/encoding/simplifiedchinese"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/classify/mysql/internal/lex"
	"github.com/selectgate/selectgate/internal/host/ascii"
)

// In the supported character sets a quote, backquote or backslash is always itself. In GBK, SJIS,
// BIG5 and their like it can be the second half of a character. In swe7 it is a letter.
var (
	// A server takes the names in a binary text for UTF-8.
	plainCharsets = map[string]lex.Encoding{
		"utf8mb4": lex.UTF8, "utf8mb3": lex.UTF8, "utf8": lex.UTF8, "binary": lex.UTF8, "latin1": lex.Latin1, "ascii": lex.ASCII,
		// There is no table to decode these by, so names must be in ASCII.
		"armscii8": lex.ASCII, "dec8": lex.ASCII, "geostd8": lex.ASCII, "hp8": lex.ASCII, "keybcs2": lex.ASCII, "macce": lex.ASCII,
	}
	codePages = map[string]encoding.Encoding{
		"cp1250": charmap.Windows1250, "cp1251": charmap.Windows1251, "cp1256": charmap.Windows1256, "cp1257": charmap.Windows1257,
		"cp850": charmap.CodePage850, "cp852": charmap.CodePage852, "cp866": charmap.CodePage866,
		"latin2": charmap.ISO8859_2, "greek": charmap.ISO8859_7, "hebrew": charmap.ISO8859_8, "latin5": charmap.ISO8859_9, "latin7": charmap.ISO8859_13,
		"koi8r": charmap.KOI8R, "koi8u": charmap.KOI8U, "macroman": charmap.Macintosh, "tis620": charmap.Windows874,
		"ujis": japanese.EUCJP, "eucjpms": japanese.EUCJP, "euckr": korean.EUCKR, "gb2312": simplifiedchinese.GBK,
	}
)

func checkCharset(name string) *classify.Refusal {
	lower := strings.ToLower(name)
	if _, plain := plainCharsets[lower]; plain || codePages[lower] != nil {
		return nil
	}
	return classify.Refuse(classify.RuleSetting, "the character set %s is not supported; use utf8mb4", excerpt(name))
}

// lastLeads bounds the first byte of a pair in the EUC code pages. Our tables go beyond the standard
// pairs, and there they differ from the servers'.
var lastLeads = map[string]byte{"ujis": 0xf4, "eucjpms": 0xf4, "euckr": 0xfd, "gb2312": 0xf7}

// nameTest returns the lexer's test for a name in a code page. Outside ASCII a name may hold only
// letters: on the other characters the servers' tables differ from ours, and some count as space.
func nameTest(charset string) func(name string) bool {
	return func(name string) bool {
		for i := 0; i < len(name); i++ {
			if charset == "koi8u" && name[i]|0x10 == 0xbe { // letters in our table, and parts of boxes in the servers'
				return false
			}
			if last, paired := lastLeads[charset]; paired && name[i] >= utf8.RuneSelf {
				if i++; i == len(name) || min(name[i-1], name[i]) < 0xa1 || name[i-1] > last {
					return false
				}
			}
		}
		return !strings.ContainsFunc(Decode(name, charset), func(r rune) bool {
			return r >= utf8.RuneSelf && !unicode.IsLetter(r) && !unicode.Is(unicode.Thai, r)
		})
	}
}

// Decode converts text from a client's character set to UTF-8. Bytes that are not valid in that
// character set, such as binary data in a literal, become U+FFFD.
func Decode(text, charset string) string {
	charset = strings.ToLower(charset)
	if page := codePages[charset]; page != nil {
		decoded, _ := page.NewDecoder().String(text) // these decoders replace what they cannot read
		return decoded
	}
	if charset != "latin1" {
		return strings.ToValidUTF8(text, string(utf8.RuneError))
	}
	var decoded strings.Builder
	decoded.Grow(len(text))
	for i := range len(text) {
		// The servers' latin1 is Windows-1252, with its five holes standing for themselves.
		r := charmap.Windows1252.DecodeByte(text[i])
		if r == utf8.RuneError {
			r = rune(text[i])
		}
		decoded.WriteRune(r)
	}
	return decoded.String()
}

// Encode converts text from UTF-8 to a client's character set, and reports whether that can hold it.
func Encode(text, charset string) (string, bool) {
	charset = strings.ToLower(charset)
	page := codePages[charset]
	if charset == "latin1" {
		page = charmap.Windows1252
	}
	if page == nil {
		return text, plainCharsets[charset] != lex.ASCII || ascii.Is(text)
	}
	encoded, err := page.NewEncoder().String(text)
	return encoded, err == nil
}
