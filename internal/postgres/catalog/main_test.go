package catalog

import (
	"context"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/classify/postgres"
	"github.com/selectgate/selectgate/internal/testing/dbtest"
	"github.com/selectgate/selectgate/internal/testing/testdb"
	"github.com/selectgate/selectgate/internal/upstream/verdicts"
)

func TestMain(m *testing.M) { dbtest.Main(m) }

const allowed classify.Rule = ""

var (
	usual         = postgres.Session{Encoding: "UTF8", SearchPath: `"$user", public`, LoginSearchPath: `"$user", public`, User: "postgres"}
	defaultPolicy = &classify.Policy{}
)

// judged is a catalog with its judge.
type judged struct {
	*Catalog
	*verdicts.Judge[postgres.Session]
}

func newJudged(connect func(context.Context) (*pgconn.PgConn, error)) *judged {
	c := New(connect)
	return &judged{c, verdicts.NewJudge(c)}
}

func (j *judged) Close() { j.Judge.Close() }

// texts runs a query as the catalog runs its own.
func texts(tb testing.TB, c *judged, sql string) (rows []string, err error) {
	tb.Helper()
	err = c.bulk.Use(tb.Context(), func(ctx context.Context, conn *conn) (err error) {
		rows, err = read[string](ctx, conn, sql)
		return err
	})
	return rows, err
}

func open(tb testing.TB, dsn string) *judged {
	tb.Helper()
	c := newJudged(func(ctx context.Context) (*pgconn.PgConn, error) { return pgconn.Connect(ctx, dsn) })
	tb.Cleanup(c.Close)
	return c
}

// database makes a database with the scripts' objects, and returns its catalog.
func database(tb testing.TB, server *testdb.Server, name string, scripts ...string) *judged {
	tb.Helper()
	if err := server.CreateDatabase(tb.Context(), name); err != nil {
		tb.Fatal(err)
	}
	dbtest.Exec(tb, server, name, scripts...)
	return open(tb, server.DSN(name))
}

// policyOf reads words such as "allow:public.*", "deny:secrets" and "function:f".
func policyOf(tb testing.TB, words string) *classify.Policy {
	tb.Helper()
	policy := &classify.Policy{}
	for word := range strings.FieldsSeq(words) {
		list, text, _ := strings.Cut(word, ":")
		pattern, err := classify.ParsePattern(text)
		switch {
		case err != nil:
			tb.Fatal(err)
		case list == "allow":
			policy.AllowTables = append(policy.AllowTables, pattern)
		case list == "deny":
			policy.DenyTables = append(policy.DenyTables, pattern)
		default:
			policy.AllowFunctions = append(policy.AllowFunctions, text)
		}
	}
	return policy
}

func verdictOn(tb testing.TB, c *judged, sql string, session postgres.Session, policy *classify.Policy) *classify.Verdict {
	tb.Helper()
	verdict, err := c.Classify(tb.Context(), sql, session, policy)
	if err != nil {
		tb.Fatalf("%s: %v", sql, err)
	}
	return verdict
}

func ruleOf(verdict *classify.Verdict) classify.Rule {
	if verdict.Refusal == nil {
		return allowed
	}
	return verdict.Refusal.Rule
}

// expect checks the rule for each line of statements.
func expect(t *testing.T, c *judged, policy string, want classify.Rule, statements string) {
	t.Helper()
	for sql := range strings.Lines(strings.TrimSpace(statements)) {
		sql = strings.TrimSpace(sql)
		if verdict := verdictOn(t, c, sql, usual, policyOf(t, policy)); ruleOf(verdict) != want {
			t.Errorf("%s\n\tunder %q: got %v, want rule %q", sql, policy, verdict.Refusal, want)
		}
	}
}
