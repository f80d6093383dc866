package syntax

import (
	"encoding/json"
	"reflect"
	"slices"
	"strings"
	"testing"

	pg "github.com/pganalyze/pg_query_go/v6"
	"pgregory.net/rapid"
)

// checkLexer compares the lexer with the server's scanner, on text that the scanner accepts, before
// and after its comments are blanked.
func checkLexer(t interface{ Fatalf(string, ...any) }, text string) {
	survey, refusal := takeSurvey(text, 17)
	if refusal != nil || strings.Contains(text, "\x00") {
		return
	}
	// The scanner in pg_query does not continue a string past a comment, which the server's does.
	continued := false
	for lexer := NewLexer(text); lexer.Next().Kind != End; {
		continued = continued || len(lexer.joins) > 0
	}
	if !continued {
		compareTokens(t, text, text)
	}
	if survey.edited != nil {
		compareTokens(t, text, string(survey.edited))
	}
}

func compareTokens(t interface{ Fatalf(string, ...any) }, text, scannersText string) {
	scanned, err := pg.Scan(scannersText)
	if err != nil {
		return
	}
	var got, want []int
	lexer := NewLexer(text)
	previous := Token{}
	for token := lexer.Next(); token.Kind != End; previous, token = token, lexer.Next() {
		joined := previous.Text + token.Text
		if previous.End() == token.Start && (joined == "::" || joined == ":=" || joined == ".." || previous.Text == ":" || previous.Text == ".") {
			return // the scanner's two-character marks shift what follows by one
		}
		got = append(got, token.Start)
	}
	for i, token := range scanned.GetTokens() {
		kind := token.GetToken()
		if kind == pg.Token_SCONST && i > 0 && slices.Contains([]pg.Token{pg.Token_BCONST, pg.Token_XCONST}, scanned.GetTokens()[i-1].GetToken()) {
			return // b'1''0' is two literals in a row, which the grammar refuses
		}
		if kind != pg.Token_C_COMMENT && kind != pg.Token_SQL_COMMENT {
			want = append(want, int(token.GetStart()))
		}
	}
	if !slices.Equal(got, want) {
		t.Fatalf("%q: tokens start at %v, want %v", text, got, want)
	}
}

var pieces = []string{
	"'", "''", `\`, `"`, "e", "E'", "u&", "U&'", "b'", "n", "x", "$", "$$", "$a$", "$1", "a", "é", "1", "1e", "0x1", "_", ".", "..", ":",
	"--", "/*", "*/", "-", "+", "*", "/", "=", "<", "@", " ", "\n", "\r", "\v", "\f", "(", ")", ",", ";", "'a'", "E'\\''",
}

func TestLexerAgreesWithTheScanner(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		for range 300 {
			checkLexer(t, strings.Join(rapid.SliceOfN(rapid.SampledFrom(pieces), 1, 10).Draw(t, "pieces"), ""))
		}
	})
}

func FuzzLexer(f *testing.F) {
	f.Add("SELECT E'a\\'' -- x\n'b\\'', $a$ $$ $a$ /* /* ' */ */ +- 1.e-5, U&\"a\"\"\"")
	f.Fuzz(func(t *testing.T, text string) { checkLexer(t, text) })
}

// scalars lists the keys and values in a tree as encoding/json reads it.
func scalars(key string, value any, into map[string]int) {
	switch value := value.(type) {
	case map[string]any:
		for key, field := range value {
			scalars(key, field, into)
		}
	case []any:
		for _, item := range value {
			scalars("", item, into)
		}
	case string:
		into[key+"="+value]++
	case json.Number:
		if key != "location" {
			into[key+"="+value.String()]++
		}
	case bool:
		into[key+"="+map[bool]string{true: "true", false: "false"}[value]]++
	}
}

func TestTreeHoldsAllThatTheParserReports(t *testing.T) {
	for _, text := range []string{
		`SELECT DISTINCT E'\b\f\n\r\t\x01\x7f<>"\\/é😀', "Type", '', 0, -1, 1.5, true, false, NULL, b'1' FROM a.b "{"`,
		"WITH RECURSIVE w(a) AS (VALUES (1) UNION ALL TABLE w) SELECT sum(a) OVER (ORDER BY a[1:]) FROM ROWS FROM (f(), g() AS (a int))",
		"COPY t TO ''; CREATE TABLESPACE t LOCATION '/x'; EXPLAIN (ANALYZE 0) SELECT FOR UPDATE",
	} {
		tree, err := pg.ParseToJSON(text)
		if err != nil {
			t.Fatal(err)
		}
		var reference any
		decoder := json.NewDecoder(strings.NewReader(tree))
		decoder.UseNumber()
		if err := decoder.Decode(&reference); err != nil {
			t.Fatal(err)
		}
		got, want := map[string]int{}, map[string]int{}
		scalars("", reference, want)
		var visit func(Node)
		visit = func(n Node) {
			if n.IsScalar() {
				got[n.Key()+"="+n[0].text]++
			}
			for child := range n.Children() {
				visit(child)
			}
		}
		root, _ := decode(tree, 0)
		if visit(root); !reflect.DeepEqual(got, want) {
			t.Errorf("%s:\n got %v\nwant %v", text, got, want)
		}
	}
}

func TestFingerprintIgnoresOnlyLiteralsAndLayout(t *testing.T) {
	groups := [][]string{
		{"SELECT a FROM t WHERE b IN (1)", "select A from T /* c */ where b in (-2.5, 'x', $1, true);"},
		{"SELECT a FROM t WHERE c IN (1)"},
		{`SELECT "A" FROM t WHERE b IN (1)`},
		{"SELECT 1, a"}, {"SELECT 1 a"}, {"SELECT -a"}, {"SELECT a"},
	}
	seen := map[string]int{}
	for group, texts := range groups {
		for i, text := range texts {
			_, fingerprint, _ := Parse(text, 17)
			if other, known := seen[fingerprint]; known != (i > 0) || known && other != group {
				t.Errorf("%s has fingerprint %s, which puts it in the wrong group", text, fingerprint)
			}
			seen[fingerprint] = group
		}
	}
}
