package policy

import (
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/classify/mysql"
	"github.com/selectgate/selectgate/classify/postgres"
	"github.com/selectgate/selectgate/internal/testing/dbtest"
)

func TestBlankValues(t *testing.T) {
	for text, want := range map[string]string{
		"SELECT a FROM t WHERE b = 'it''s' AND c >= 10.5 LIMIT 7":         "SELECT a FROM t WHERE b = '' AND c >= 0 LIMIT 7",
		"select 1 where a in ('x', 2, f('y', 'z')) and b between 3 and 4": "select 1 where a in ('', 0, f('y', 'z')) and b between 0 and 0",
		`SELECT "a = 'b'" FROM t WHERE c LIKE 'x%' AND d = $1;`:           `SELECT "a = 'b'" FROM t WHERE c LIKE '' AND d = $1;`,
	} {
		if got := blankValues(text); got != want {
			t.Errorf("%s became %s", text, got)
		}
	}
	for _, same := range []string{
		"SELECT 1 WHERE oid = 'secrets'::regclass", "SELECT f(a => 'secrets', b := 'secrets')", "SELECT SLEEP(1)", "SET a = 'b'", "SELECT 1; SET a = 'b'",
		"SELECT a = 'b' -- c", "SELECT a = 'b' /* c */", `SELECT a = 'b\' = 'c'`, "SELECT $$ = '$$, f(), $$'$$", "SELECT a = 'open", "SELECT a = 1e5", "",
	} {
		if got := blankValues(same); got != same {
			t.Errorf("%s became %s", same, got)
		}
	}
}

func TestBlankingChangesNoVerdict(t *testing.T) {
	secrets, _ := classify.ParsePattern("secrets")
	policy := &classify.Policy{DenyTables: []classify.Pattern{secrets}}
	var texts []string
	for _, row := range append(dbtest.Reads(t, dbtest.All), dbtest.Unsafe(t, dbtest.All)...) {
		texts = append(texts, row.SQL)
	}
	pieces := strings.Fields("a = = > ' ' 'secrets' 'x' '' \" ` 1 0.5 , ( ) IN( AND LIKE ::regclass pg_table_size( SLEEP( (SELECT FROM secrets $$ -- e U& : ; \\")
	r := rand.New(rand.NewPCG(19, 19))
	for range 8000 {
		text := "SELECT a = 'v' AND "
		for range 1 + r.IntN(6) {
			text += pieces[r.IntN(len(pieces))] + " "[:r.IntN(2)]
		}
		texts = append(texts, text)
	}
	allowed := 0
	for _, text := range texts {
		blank := blankValues(text)
		if blank == text {
			continue
		}
		for dialect, judge := range map[classify.Dialect]func(string) *classify.Verdict{
			classify.Postgres: func(sql string) *classify.Verdict { return postgres.Classify(sql, postgres.Session{}, policy, nil) },
			classify.MySQL: func(sql string) *classify.Verdict {
				return mysql.Classify(sql, mysql.Session{Database: "shop"}, policy, nil)
			},
		} {
			was, is := judge(text), judge(blank)
			switch {
			case was.Refusal != nil && was.Refusal.Rule == classify.RuleParse: // such a call is never judged again
			case (was.Refusal == nil) != (is.Refusal == nil) || was.Refusal != nil && was.Refusal.Rule != is.Refusal.Rule || !reflect.DeepEqual(was.Tables, is.Tables):
				t.Errorf("%s: %s gives %v, and %s gives %v", dialect, text, was.Refusal, blank, is.Refusal)
			case was.Refusal == nil:
				allowed++
			}
		}
	}
	if allowed < 400 {
		t.Errorf("only %d blanked texts were allowed", allowed)
	}
}
