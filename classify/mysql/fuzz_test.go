package mysql

import (
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/classify/mysql/internal/lex"
	"github.com/selectgate/selectgate/internal/testing/dbtest"
)

func FuzzClassify(f *testing.F) {
	for i, read := range furtherReads(f) {
		f.Add(read, uint8(i))
	}
	for _, place := range places {
		f.Add(strings.Replace(place, "%s", "(TABLE secrets)", 1), uint8(0))
	}
	for _, row := range dbtest.Unsafe(f, classify.MySQL) {
		f.Add(row.SQL, uint8(0))
	}
	modes, charsets := []string{"", "ANSI", "NO_BACKSLASH_ESCAPES", "ANSI_QUOTES,NO_BACKSLASH_ESCAPES"}, []string{"utf8mb4", "latin1", "ascii"}
	policy, catalog := scoped(f, "", "secrets"), sampleCatalog(false)
	f.Fuzz(func(t *testing.T, text string, state uint8) {
		session := Session{Database: "shop", SQLMode: modes[state%4], Charset: charsets[state%3], MultiStatements: true}
		verdict := Classify(text, session, policy, catalog)
		if refusal := verdict.Refusal; refusal != nil {
			if len(verdict.Statements) > 0 || !utf8.ValidString(refusal.Reason) || refusal.Position > len(text)+1 {
				t.Fatalf("malformed refusal: %+v, %+v", verdict, refusal)
			}
			return
		}
		// Whatever would be sent must pass by itself, and show nothing forbidden to a plain reading.
		for _, statement := range verdict.Statements {
			for _, sent := range []string{statement.Text(text)} {
				if again := Classify(sent, session, policy, catalog); again.Refusal != nil || len(again.Statements) != 1 {
					t.Fatalf("%q is allowed, but not its part %q: %v", text, sent, again.Refusal)
				}
				ts, _ := lex.Scan(sent, newJudge(sent, session, nil, nil).mode)
				for i := range ts {
					rest := tokens(ts[i:])
					isWord := !slices.Contains([]string{".", "AS", ")", "WITH", "RECURSIVE", ","}, tokens(ts).at(i-1).Key)
					if statement.Kind == classify.Read && isWord && (rest.startsWith("GET_LOCK", "(") || rest.startsWith("INTO", "OUTFILE")) {
						t.Fatalf("allowed %q", text)
					}
				}
			}
			if statement.Kind == classify.Use {
				session.Database = statement.Name
			}
		}
	})
}
