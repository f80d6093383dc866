package mysql

import (
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/charmap"

	"github.com/selectgate/selectgate/classify"
)

// A Session is the state of a connection that a verdict depends on. It is comparable. The zero
// value is a connection with no database, the default sql_mode and utf8mb4.
type Session struct {
	// Database is the upstream connection's current database, in UTF-8, or empty if it has none.
	Database string
	// SQLMode is @@sql_mode as the server reports it.
	SQLMode string
	// Charset is @@character_set_client.
	Charset string
	// MultiStatements is set if the client may send several statements in one message.
	// It is never set for a prepared statement.
	MultiStatements bool
	// Alias, if not empty, is the name that the gateway's configuration gives the database.
	// USE Alias yields a Use of the upstream's own name.
	Alias string
}

// CheckSession returns a refusal unless the session's sql_mode and character set are ones under
// which this package lexes as the server does. [Classify] refuses everything in such a session.
func CheckSession(session Session) *classify.Refusal {
	if refusal := checkCharset(session.Charset); refusal != nil && session.Charset != "" {
		return refusal
	}
	return checkSQLMode(session.SQLMode)
}

// In these character sets a byte below 0x80 is always itself. In GBK, SJIS, BIG5 and their like a
// backslash or backquote can be the second half of a character.
var charsets = setOf("utf8mb4 utf8mb3 utf8 latin1 ascii")

func checkCharset(name string) *classify.Refusal {
	if charsets[strings.ToLower(name)] {
		return nil
	}
	return classify.Refuse(classify.RuleSetting, "the character set %s is not supported; use utf8mb4, utf8mb3, latin1 or ascii", excerpt(name))
}

// Left out are ORACLE and MSSQL, which bring another grammar and other quotes, and the other
// imitations of a product (DB2, MAXDB, POSTGRESQL), which may come to do so.
var sqlModes = setOf(`
	ALLOW_INVALID_DATES ANSI ANSI_QUOTES EMPTY_STRING_IS_NULL ERROR_FOR_DIVISION_BY_ZERO HIGH_NOT_PRECEDENCE
	IGNORE_BAD_TABLE_OPTIONS IGNORE_SPACE MYSQL323 MYSQL40 NO_AUTO_CREATE_USER NO_AUTO_VALUE_ON_ZERO NO_BACKSLASH_ESCAPES
	NO_DIR_IN_CREATE NO_ENGINE_SUBSTITUTION NO_FIELD_OPTIONS NO_KEY_OPTIONS NO_TABLE_OPTIONS
	NO_UNSIGNED_SUBTRACTION NO_ZERO_DATE NO_ZERO_IN_DATE ONLY_FULL_GROUP_BY PAD_CHAR_TO_FULL_LENGTH
	PIPES_AS_CONCAT REAL_AS_FLOAT SIMULTANEOUS_ASSIGNMENT STRICT_ALL_TABLES STRICT_TRANS_TABLES
	TIME_ROUND_FRACTIONAL TIME_TRUNCATE_FRACTIONAL TRADITIONAL`)

func checkSQLMode(modes string) *classify.Refusal {
	for mode := range strings.SplitSeq(modes, ",") {
		if mode = strings.ToUpper(strings.TrimSpace(mode)); mode != "" && !sqlModes[mode] {
			return classify.Refuse(classify.RuleSetting, "the sql_mode %s is not supported, because the gateway could not read statements as the server does; leave it out", excerpt(mode))
		}
	}
	return nil
}

// Decode converts text from a client's character set to UTF-8. Bytes that are not valid in that
// character set, such as binary data in a literal, become U+FFFD.
func Decode(text, charset string) string {
	if !strings.EqualFold(charset, "latin1") {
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

func setOf(words string) map[string]bool {
	set := make(map[string]bool)
	for word := range strings.FieldsSeq(words) {
		set[word] = true
	}
	return set
}

// excerpt makes a piece of the client's text fit to stand in a reason: short, valid and printable.
func excerpt(text string) string {
	const limit = 70
	if len(text) > limit {
		text = text[:limit] + "..."
	}
	return strings.Map(func(r rune) rune {
		if r < ' ' || r >= 0x7f && r < 0xa0 {
			return ' '
		}
		return r
	}, text)
}
