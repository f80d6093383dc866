package conformance_test

import (
	"database/sql/driver"
	"encoding/hex"
	"math/rand/v2"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/selectgate/selectgate/classify"
	myclassify "github.com/selectgate/selectgate/classify/mysql"
	pgclassify "github.com/selectgate/selectgate/classify/postgres"
	"github.com/selectgate/selectgate/internal/server/admin"
	"github.com/selectgate/selectgate/internal/testing/dbtest"
	"github.com/selectgate/selectgate/internal/testing/testdb"
	"github.com/selectgate/selectgate/internal/testing/testgate"
)

// The query gives back the bytes of its argument and of the token's value between two constants. A value
// that changed the statement's shape would change that row, or fail.
var echoStatements = map[classify.Dialect]string{
	classify.Postgres: `SELECT 'a', encode(convert_to($1, 'UTF8'), 'hex'), 'b', encode(convert_to(token('v'), 'UTF8'), 'hex'), 'c'`,
	classify.MySQL:    `SELECT 'a', LOWER(HEX(CONVERT(? USING utf8mb4))), 'b', LOWER(HEX(token('v'))), 'c'`,
}

// Each is one that a session may have.
var (
	postgresEncodings = strings.Fields(`UTF8 SQL_ASCII LATIN1 LATIN2 LATIN3 LATIN4 LATIN5 LATIN6 LATIN7 LATIN8 LATIN9 LATIN10 ISO_8859_5 ISO_8859_6
		ISO_8859_7 ISO_8859_8 KOI8R KOI8U WIN866 WIN874 WIN1250 WIN1251 WIN1252 WIN1253 WIN1254 WIN1255 WIN1256 WIN1257 WIN1258`)
	mysqlCharsets = strings.Fields(`utf8mb4 utf8mb3 binary latin1 ascii armscii8 dec8 geostd8 hp8 keybcs2 macce cp1250 cp1251 cp1256 cp1257 cp850 cp852
		cp866 latin2 greek hebrew latin5 latin7 koi8r koi8u macroman tis620 ujis eucjpms euckr gb2312`)
	mysqlModes = strings.Fields(`ALLOW_INVALID_DATES ANSI ANSI_QUOTES ERROR_FOR_DIVISION_BY_ZERO HIGH_NOT_PRECEDENCE IGNORE_SPACE NO_AUTO_VALUE_ON_ZERO
		NO_BACKSLASH_ESCAPES NO_DIR_IN_CREATE NO_ENGINE_SUBSTITUTION NO_UNSIGNED_SUBTRACTION NO_ZERO_DATE NO_ZERO_IN_DATE ONLY_FULL_GROUP_BY
		PAD_CHAR_TO_FULL_LENGTH PIPES_AS_CONCAT REAL_AS_FLOAT STRICT_ALL_TABLES STRICT_TRANS_TABLES TRADITIONAL ANSI,NO_BACKSLASH_ESCAPES`)
	// MariaDB alone has these. Under EMPTY_STRING_IS_NULL every named query is refused.
	mariaDBModes = strings.Fields(`IGNORE_BAD_TABLE_OPTIONS MYSQL323 MYSQL40 NO_AUTO_CREATE_USER NO_FIELD_OPTIONS NO_KEY_OPTIONS NO_TABLE_OPTIONS
		SIMULTANEOUS_ASSIGNMENT TIME_ROUND_FRACTIONAL`)

	hostilePieces = []string{`'`, `''`, `"`, "`", `\`, `\'`, `\\`, "--", "-- ", "#", "/*", "*/", "/*!", "/*M!", ";", ")", "(", ",", "?", "$1", "$$", "%", " OR 1=1", "x'", "E'", "U&'", "token('v')"}
	widePieces    = []string{"é", "Ж", "¿'", "縗", "ʼ", "＇", "😀"}
)

func hostileText(random *rand.Rand, further ...string) string {
	text := "v"
	for range 1 + random.IntN(6) {
		if text += hostilePieces[random.IntN(len(hostilePieces))]; len(further) > 0 && random.IntN(2) == 0 {
			text += further[random.IntN(len(further))]
		}
	}
	return text
}

// A lexing is a way for a session to read text.
type lexing struct{ set, encoding, mode string }

func lexingsOf(server *testdb.Server) (all []lexing) {
	if server.Engine.Dialect() == classify.Postgres {
		for _, encoding := range postgresEncodings {
			all = append(all, lexing{set: "SET client_encoding = '" + encoding + "'", encoding: encoding})
		}
		return all
	}
	add := func(charset, mode string) {
		all = append(all, lexing{"SET NAMES " + charset + ", sql_mode = '" + mode + "'", charset, mode})
	}
	for _, charset := range mysqlCharsets {
		add(charset, "")
		add(charset, "ANSI_QUOTES,NO_BACKSLASH_ESCAPES")
	}
	modes := []string{"TIME_TRUNCATE_FRACTIONAL"}
	if strings.HasPrefix(string(server.Engine), "maria") {
		modes = mariaDBModes
	}
	for _, mode := range append(modes, mysqlModes...) {
		add("utf8mb4", mode)
	}
	return all
}

func TestNoValueChangesAStatementsShape(t *testing.T) {
	dbtest.Each(t, dbtest.All, func(t *testing.T, server *testdb.Server) {
		dialect, random := server.Engine.Dialect(), rand.New(rand.NewPCG(16, 1))
		g := testgate.Start(t, testgate.Setup{Server: server, Policy: "queries: [echo]\nfree_sql: false", Limits: "refusals_per_minute: 100000",
			Tail: "queries:\n  echo:\n    parameters: [{name: text, type: string}]\n    statement: " + echoStatements[dialect]})
		decode := pgclassify.Decode
		if dialect == classify.MySQL {
			decode = myclassify.Decode
		}
		for _, l := range lexingsOf(server) {
			carried := hostileText(random, widePieces...)
			conn := tokenConn(t, g, admin.Request{Values: map[string]string{"v": carried}})
			if _, err := conn.ExecContext(t.Context(), l.set); err != nil {
				t.Fatalf("%s: %v", l.set, err)
			}
			// In many encodings that are refused, such a byte would swallow the quote or backslash after it.
			high := []string{"\n", "\t"}
			for _, piece := range []string{"é", "\xe0", "\xe4", "\xb0\xe1"} {
				if decoded := decode(piece, l.encoding); utf8.ValidString(decoded) && !strings.ContainsRune(decoded, utf8.RuneError) && isCharacter(piece, l.encoding) {
					high = append(high, piece)
				}
			}
			for range 4 {
				text := hostileText(random, high...)
				literal := strings.ReplaceAll(text, "'", "''")
				if dialect == classify.MySQL && !strings.Contains(l.mode, "NO_BACKSLASH_ESCAPES") {
					literal = strings.ReplaceAll(literal, `\`, `\\`)
				}
				want := "a " + hex.EncodeToString([]byte(decode(text, l.encoding))) + " b " + hex.EncodeToString([]byte(carried)) + " c"
				if got := tableOf(t, conn, "CALL echo('"+literal+"')"); got != want {
					t.Errorf("%s: the literal %q gives %s, want %s", l.set, text, got, want)
				}
				if got := tableOf(t, conn, inDialect(server, "CALL echo($1)"), text); got != want {
					t.Errorf("%s: the bound value %q gives %s, want %s", l.set, text, got, want)
				}
			}
			_ = conn.Raw(func(any) error { return driver.ErrBadConn }) // or the pool would keep it open
		}
	})
}

// isCharacter reports whether a piece is worth trying in an encoding: UTF-8 in those that are, and other bytes in the rest.
func isCharacter(piece, encoding string) bool {
	unicode := strings.HasPrefix(strings.ToLower(encoding), "utf8") || encoding == "SQL_ASCII" || encoding == "binary"
	return unicode == utf8.ValidString(piece)
}
