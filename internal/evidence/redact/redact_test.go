package redact

import (
	"cmp"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestLiteralsGoAndStructureStays(t *testing.T) {
	for _, c := range []struct{ dialect, rule, sql, want string }{
		{"postgres", "", `SELECT a1, "B 2" FROM t3 WHERE x = 'it''s' AND y > -1.5e+10 AND z = $1 AND b = TRUE`, `SELECT a1, "B 2" FROM t3 WHERE x = ? AND y > -? AND z = $1 AND b = ?`},
		{"postgres", "", `SELECT 'C:\', E'a\'b', U&'d\0061', x'1f', .5, 0xFF, 1_000`, `SELECT ?, E?, U&?, x?, ?, ?, ?`},
		{"postgres", "", "SELECT E'a' -- c\n'b\\'hidden', 'd\\', e", "SELECT E? -- ?\n?, ?, e"},
		{"postgres", "", `SELECT $$a'b$$, $x$ $$ hidden $x$, a$b$c FROM t`, `SELECT ?, ?, a$b$c FROM t`},
		{"postgres", "", `SELECT 1$a$hidden$a$, 1e'\'hidden'`, `SELECT ?, ?e?`},
		{"postgres", "", "SELECT /* a /* b */ it's */ c --for Ann\rFROM t", "SELECT /*?*/ c --?\rFROM t"},
		{"postgres", "", `SELECT "it's", 'hidden', j #> '{a}'`, `SELECT "it's", ?, j #> ?`},
		{"mysql", "", "SELECT `it's`, \"hidden\", 'a\\'b', _binary'\xff\x00' FROM t # Ann", "SELECT `it's`, ?, ?, _binary? FROM t #?"},
		{"mysql", "", `SELECT 'C:\' FROM t WHERE a = 'hidden'`, `SELECT ? FROM t WHERE a = ?`},
		{"mysql", "", `SELECT 'a\', 'hidden', 'b\'`, `SELECT ?, ?, ?`},
		{"mysql", "", `SELECT 'a\' hidden \'b'`, `SELECT ?`},
		{"mysql", "", "SELECT 1--'a\nhidden'", "SELECT ?--?"},
		{"mysql", "statement", `SELECT /*! 'a*/ hidden /*' */ 1`, `SELECT /*?`},
		{"", "", `SELECT $$hidden$$, "hidden"`, `SELECT ?, ?`},
		{"postgres", "parse", `SELEC a FROM t WHERE b = 'O'Brien' OR b = 'D'Arcy' ORDER BY a`, `SELEC a FROM t WHERE b = ? ORDER BY a`},
		{"postgres", "parse", `SELECT a FROM t WHERE b = 'never closed`, `SELECT a FROM t WHERE b = ?`},
		{"mysql", "rate", `SELECT a FROM t WHERE b IN ('O'Brien', 'D'Arcy')`, `SELECT a FROM t WHERE b IN (?)`},
		{"postgres", "halted", `SELECT a FROM t WHERE b = 'O'Brien'`, `SELECT a FROM t WHERE b = ?`},
		{"postgres", "parse", `SELECT a FROM t WHERE b = ‘Ann Lee’`, `SELECT a FROM t WHERE b = ?`},
		{"mysql", "parse", `SELECT a FROM t WHERE b = ann@example.com OR c = AB-123 x`, `SELECT a FROM t WHERE b = ? OR c = ? x`},
		{"postgres", "size", `SELECT $q$ cut off in the mid`, `SELECT ?`},
	} {
		if got, _ := Literals(Call{SQL: c.sql, Dialect: c.dialect, Rule: c.rule}); got != c.want {
			t.Errorf("%s %q\n got %q\nwant %q", c.dialect, c.sql, got, c.want)
		}
	}
}

func TestErrorsLoseTheirValues(t *testing.T) {
	for _, c := range []struct{ rule, message, want string }{
		{"", `invalid input syntax for type integer: "a "b" c"`, `invalid input syntax for type integer: ?`},
		{"", `ERROR: value 99999 is out of range (SQLSTATE 22003)`, `ERROR: value ? is out of range (SQLSTATE 22003)`},
		{"", `22012: division by zero`, `22012: division by zero`},
		{"", `Error 1146 (42S02): Table 'shop.x' doesn't exist`, `Error 1146 (42S02): Table ? doesn't exist`},
		{"", `no entry for Ann Lee <ann@example.com> found`, `no entry for ?> found`},
		{"parse", `selectgate: parse: syntax error near "x y" (call 01MANYRWXSVCK3JG2D9F061BPP)`, `selectgate: parse: syntax error near ? (call 01MANYRWXSVCK3JG2D9F061BPP)`},
		{"parse", `syntax error near "cut off`, `syntax error near ?`},
		{"setting", `the agent's zone Olympus or Tharsis is not allowed`, `the agent's zone ? or ? is not allowed`},
		{"rows", `the result has more than 20000 rows`, `the result has more than 20000 rows`},
	} {
		call := Call{SQL: "SELECT 'olympus', $1", Params: []string{"Tharsis"}, Dialect: "postgres", Rule: c.rule, Error: c.message}
		if _, got := Literals(call); got != c.want {
			t.Errorf("%q\n got %q\nwant %q", c.message, got, c.want)
		}
	}
}

func TestPasswordsGoHoweverTheyAreWritten(t *testing.T) {
	for _, sql := range []string{
		`CREATE USER bob PASSWORD 'hunter'`,
		`create role bob with encrypted password $p$hunter$p$ login`,
		`ALTER ROLE bob PASSWORD E'a\'hunter'`,
		`ALTER ROLE bob PASSWORD "hunter"`,
		`ALTER ROLE bob PASSWORD hunter`,
		`ALTER ROLE bob PASSWORD a;hunter`,
		`ALTER ROLE bob PASSWORD 'a'hunter'`,
		`ALTER ROLE bob PASSWORD 'a'hunter'b'`,
		`ALTER ROLE bob PASSWORD 1-hunter`,
		`ALTER ROLE bob PASSWORD /* c */ 'hunter`,
		`ALTER ROLE bob PASSWORD /* c */ hunter`,
		`ALTER USER bob PASWORD 'hunter'`,
		`CREATE USER 'bob'@'%' IDENTIFIED BY "hunter"`,
		"CREATE USER bob IDENTIFIED BY `hunter`",
		`CREATE USER bob IDENTIFIED BY hunter(1)`,
		`CREATE USER bob IDENTIFIED WITH caching_sha2_password BY hunter`,
		`ALTER USER bob IDENTIFIED BY 'new' REPLACE 'hunter'`,
		`GRANT ALL ON *.* TO bob IDENTIFIED VIA ed25519 USING PASSWORD('hunter')`,
		`SET PASSWORD FOR bob = hunter`,
		`SET PASSWORD = PASSWORD('hunter')`,
		`SET app.password TO hunter`,
		`CHANGE MASTER TO MASTER_PASSWORD='hunter'`,
		`/*!50000 CREATE USER bob IDENTIFIED BY 'hunter' */`,
		`CREATE USER MAPPING FOR bob SERVER s OPTIONS (user 'u', password 'hunter')`,
		`CREATE SUBSCRIPTION s CONNECTION 'host=h password=hunter' PUBLICATION p`,
		`SELECT dblink('host=h pass' || 'word=hunter', 'SELECT 1')`,
		`SELECT f("host=h password=hunter")`,
		`CREATE TABLE t (a int) ENGINE=FEDERATED CONNECTION='mysql://u:hunter@h/d/t'`,
		`postgres://u:hunter@h/d`,
		`u:hunter@tcp(h)/d`,
		`COPY t TO PROGRAM 'PGPASSWORD=hunter psql'`,
		`DO $$ BEGIN EXECUTE 'ALTER ROLE bob PASSWORD ''hunter'''; END $$`,
		`INSERT INTO users (name, password) VALUES ('bob', 'hunter')`,
		`UPDATE mysql.user SET authentication_string = 'hunter'`,
		`DELETE FROM t -- the password is hunter`,
		`ALTER /* c */ ROLE bob PASWORD 'hunter'`,
		`UPDATE users SET pass = 'hunter'`,
		`UPDATE users SET user_pass = hunter`,
		`UPDATE users SET password = md5(hunter)`,
		`SET app.jwt_secret TO 'hunter'`,
		`INSERT INTO logins (name, api_token) VALUES ('bob', 'hunter')`,
		`INSERT INTO users (name, password) VALUES ("bob", "a) hunter")`,
		"INSERT INTO users (name, password) VALUES ('ann', 'x'), (bob, `hunter`)",
		`INSERT INTO users (name, password) VALUES (bob, md5(hunter))`,
		`INSERT INTO logins (pw, name) VALUES ('hunter', 'bob')`,
		`COPY t FROM PROGRAM 'curl -u bob:hunter h'`,
	} {
		for _, dialect := range []string{"postgres", "mysql"} {
			for _, rule := range []string{"write", "parse"} {
				text, message, found := Secrets(Call{SQL: sql, Dialect: dialect, Rule: rule, Error: "cannot use hunter here"})
				if !found || strings.Contains(text+message, "hunter") {
					t.Errorf("%s, %s: %q gave %q, %q, %v", dialect, rule, sql, text, message, found)
				}
			}
		}
	}
}

func TestRefusalsKeepWhatIsNoSecret(t *testing.T) {
	for sql, want := range map[string]string{
		`DELETE FROM secrets WHERE note = 'see https://example.com/a@b'`:          "",
		`SELECT usename, passwd FROM pg_shadow`:                                   "",
		`SELECT secret, max(token) FROM secrets WHERE id = 5`:                     "",
		`COPY t TO PROGRAM 'true'`:                                                "",
		`UPDATE t SET passed = 1, tokens = 2, bypass = 3`:                         "",
		`INSERT INTO u (a, password) VALUES (NULL, $1), (now(), 'x') RETURNING a`: `INSERT INTO u (a, password) VALUES (NULL, $1), (now(), ?) RETURNING a`,
		`SELECT password FROM users`:                                              "",
		`ALTER ROLE bob PASSWORD NULL`:                                            "",
		`CREATE ROLE bob PASSWORD 'x' SUPERUSER`:                                  `CREATE ROLE bob PASSWORD ? SUPERUSER`,
		`ALTER ROLE bob PASSWORD x; DROP TABLE t`:                                 `ALTER ROLE bob PASSWORD ?; DROP TABLE t`,
	} {
		got, _, found := Secrets(Call{SQL: sql, Dialect: "postgres", Rule: "write"})
		if found != (want != "") || found && got != want {
			t.Errorf("%q gave %q, %v; want %q", sql, got, found, want)
		}
	}
	if _, _, found := Secrets(Call{SQL: "SELECT f($1)", Params: []string{"host=h password=x"}, Rule: "function"}); !found {
		t.Error("a password in a parameter was not noticed")
	}
}

func TestOnlyAFingerprintThatMayHoldAValueIsReplaced(t *testing.T) {
	for _, c := range []struct {
		rule, sql string
		kept      bool
	}{
		{"", "SELECT 'a' AS password", true},
		{"write", "DELETE FROM t WHERE a = 'b'", true},
		{"write", "UPDATE u SET password = hunter", false},
		{"parse", "SELECT * FROM t WHERE a = ann@example.com x", false},
	} {
		call := Call{SQL: c.sql, Dialect: "postgres", Rule: c.rule}
		clean, _ := Literals(call)
		one, other := Fingerprint(call, clean, "one"), Fingerprint(call, clean, "other")
		if c.kept && one != "one" || !c.kept && one != other {
			t.Errorf("%q gave %q and %q", c.sql, one, other)
		}
	}
}

func TestNoLiteralSurvivesAnyQuoting(t *testing.T) {
	noise := rapid.Map(rapid.SliceOfN(rapid.SampledFrom([]string{"'", `"`, `\`, "`", "$$", "--", "/*", "*/", "#", "\n", " ", "e", "\xff"}), 0, 5),
		func(parts []string) string { return strings.Join(parts, "") })
	double := func(quote string) func(string) string {
		return func(v string) string { return quote + strings.ReplaceAll(v, quote, quote+quote) + quote }
	}
	backslash := func(prefix, quote string) func(string) string {
		return func(v string) string {
			return prefix + quote + strings.NewReplacer(`\`, `\\`, quote, `\`+quote).Replace(v) + quote
		}
	}
	modes := []struct {
		dialect  string
		literals []func(string) string
		name     func(string) string
	}{
		{"postgres", []func(string) string{double("'"), backslash("E", "'"), func(v string) string { return "$t$" + v + "$t$" }}, double(`"`)},
		{"mysql", []func(string) string{backslash("", "'"), backslash("", `"`)}, double("`")},
		{"mysql", []func(string) string{backslash("", "'")}, double(`"`)},
		{"mysql", []func(string) string{double("'"), double(`"`)}, double("`")},
	}
	rapid.Check(t, func(t *rapid.T) {
		mode := modes[rapid.IntRange(0, len(modes)-1).Draw(t, "mode")]
		sql := "SELECT "
		for range rapid.IntRange(1, 4).Draw(t, "count") {
			write := mode.literals[rapid.IntRange(0, len(mode.literals)-1).Draw(t, "style")]
			sql += write(noise.Draw(t, "before")+"ZZ"+noise.Draw(t, "after")) + " AS " + mode.name("n"+noise.Draw(t, "name")) + ", "
		}
		rule := ""
		if rapid.Bool().Draw(t, "cut") {
			sql, rule = sql[:rapid.IntRange(0, len(sql)).Draw(t, "length")], "size"
		}
		if got, _ := Literals(Call{SQL: sql, Dialect: mode.dialect, Rule: rule}); strings.Contains(got, "Z") {
			t.Fatalf("%q gave %q", sql, got)
		}
	})
}

func FuzzNothingGrows(f *testing.F) {
	f.Add("CREATE USER a PASSWORD 'b' -- c", "near 'b'", "parse")
	f.Add("/**/ $a$ $1 1e-- password=", "«", "")
	f.Fuzz(func(t *testing.T, sql, message, rule string) {
		for _, dialect := range []string{"postgres", "mysql"} {
			gotSQL, gotMessage := Literals(Call{SQL: sql, Dialect: dialect, Rule: rule, Error: message})
			if len(gotSQL) > len(sql) || len(gotMessage) > len(message) {
				t.Fatalf("%q and %q grew to %q and %q", sql, message, gotSQL, gotMessage)
			}
		}
	})
}

func TestRowDataLeavesAnErrorAndWhatTheCallSaidStays(t *testing.T) {
	const sql = "SELECT nme, string_agg(email, ',')::int, frob(1) FROM Custmers WHERE id = 7"
	for message, want := range map[string]string{
		`ERROR: invalid input syntax for type integer: "ann@example.com,bob@example.com" (SQLSTATE 22P02)`: `ERROR: invalid input syntax for type integer: ? (SQLSTATE 22P02)`,
		`invalid input syntax for type integer: "cancelled"`:                                               `invalid input syntax for type integer: ?`,
		`invalid input syntax for type integer: "email" O'Hara "id"`:                                       `invalid input syntax for type integer: ?`,
		`invalid input syntax for type integer: "Ann Lee,Bo…`:                                              `invalid input syntax for type integer: ?…`,
		`ERROR 1105 (HY000): XPATH syntax error: '~李雷'`:                                                    `ERROR 1105 (HY000): ? syntax error: ?`,
		`ERROR 1690 (22003): BIGINT value is out of range in '(4111111111111111 * 7)'`:                     `ERROR 1690 (22003): BIGINT value is out of range in ?`,
		`invalid input syntax for type integer: "+$"`:                                                      `invalid input syntax for type integer: ?`,
		`no salary of 91000.50 for Ann Lee`:                                                                `no ? of ? for ?`,

		`column "nme" does not exist`:                    "",
		`invalid input syntax for type integer: "given"`: "",
		`function frob(integer) does not exist`:          "",
		`syntax error at or near "::"`:                   "",
		`division by zero`:                               "",
		`Unknown column 'nme' in 'field list'`:           "",
		`Table 'shop.custmers' doesn't exist`:            "",
		`operator does not exist: text = integer`:        "",
	} {
		if got := RowData(message, sql, "shop", "given"); got != cmp.Or(want, message) {
			t.Errorf("%s\n got %s\nwant %s", message, got, cmp.Or(want, message))
		}
	}
}
