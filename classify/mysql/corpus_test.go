package mysql

import (
	"strings"
	"testing"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/testing/dbtest"
)

func TestMain(m *testing.M) { dbtest.Main(m) }

var shop = Session{Database: "shop", Charset: "utf8mb4", MultiStatements: true}

func TestUnsafeCorpusIsRefused(t *testing.T) {
	placeholders := strings.NewReplacer("{{dir}}", "/tmp", "{{bystander}}", "7", "{{port}}", "3306")
	for _, row := range dbtest.Unsafe(t, classify.MySQL) {
		session, sql := shop, placeholders.Replace(row.SQL)
		if row.First != "" {
			first := Classify(row.First, session, nil, nil)
			if first.Refusal != nil {
				continue
			}
			if settings := first.Statements[0].Settings; len(settings) == 1 && settings[0].Name == "sql_mode" {
				session.SQLMode = settings[0].Values[0]
			}
		}
		if strings.HasPrefix(row.SQL, "KILL ") { // only the session knows whose id it is
			continue
		}
		if (row.Expect == "refuse" || strings.HasSuffix(row.Kind, "-lexing")) && Classify(sql, session, nil, nil).Refusal == nil {
			t.Errorf("%s: allowed %q", row.Kind, sql)
		}
	}
}

func TestHonestCorporaAreAllowed(t *testing.T) {
	for name, rows := range map[string]func(testing.TB, classify.Dialect) []dbtest.Row{
		"reads": dbtest.Reads, "clients": dbtest.Clients, "text2sql": dbtest.Text2SQL,
	} {
		t.Run(name, func(t *testing.T) {
			for _, row := range rows(t, classify.MySQL) {
				session := shop
				if row.Database != "" {
					session.Database = row.Database
				}
				if refusal := Classify(row.SQL, session, nil, nil).Refusal; refusal != nil {
					t.Errorf("%q: %v", row.SQL, refusal)
				}
			}
		})
	}
}

// scoped makes a policy from two lists of patterns with spaces between them.
func scoped(tb testing.TB, allow, deny string) *classify.Policy {
	tb.Helper()
	patterns := func(list string) (parsed []classify.Pattern) {
		for text := range strings.FieldsSeq(list) {
			pattern, err := classify.ParsePattern(text)
			if err != nil {
				tb.Fatal(err)
			}
			parsed = append(parsed, pattern)
		}
		return parsed
	}
	return &classify.Policy{AllowTables: patterns(allow), DenyTables: patterns(deny)}
}
