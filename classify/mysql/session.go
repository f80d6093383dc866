package mysql

import (
	"strings"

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
	// ID, if not zero, is what CONNECTION_ID() is to give. It matters only to a statement with the trait ReadsID.
	ID uint32
	// Alias, if not empty, is the name that the gateway's configuration gives the database.
	// USE Alias yields a Use of the upstream's own name.
	Alias string
	// Changed names the system variables that the client has set, with spaces between them. It can leave
	// out the ones above. A table is refused while one is set that could change its mask or filter.
	Changed string
}

// CheckSession returns a refusal unless the session's sql_mode and character set are ones under
// which this package lexes as the server does. [Classify] refuses everything in such a session.
func CheckSession(session Session) *classify.Refusal {
	if refusal := checkCharset(session.Charset); refusal != nil && session.Charset != "" {
		return refusal
	}
	return checkSQLMode(session.SQLMode)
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
