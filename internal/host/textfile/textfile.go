// Package textfile decodes text as editors and shells save it.
package textfile

import (
	"bytes"
	"errors"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Decode returns the text of a file in UTF-8 or UTF-16, without its byte-order mark. UTF-16 needs no
// mark if it starts with an ASCII character. Line ends stay as they are, and so do the bytes of any
// other encoding: guessing a code page could change a table's name.
func Decode(data []byte) (string, error) {
	unmarked := encoding.Nop
	switch bytes.IndexByte(data[:min(len(data), 2)], 0) {
	case 0:
		unmarked = unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM)
	case 1:
		unmarked = unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM)
	}
	text, _, err := transform.String(unicode.BOMOverride(unmarked.NewDecoder()), string(data))
	// The decoder writes U+FFFD for half a character. In UTF-8, the file may hold that one itself.
	if replaced := string(utf8.RuneError); err != nil || strings.Contains(text, replaced) && !bytes.Contains(data, []byte(replaced)) {
		return "", errors.New("the text is damaged UTF-16; save it as UTF-8")
	}
	return text, nil
}
