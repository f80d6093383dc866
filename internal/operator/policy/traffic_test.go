package policy_test

import (
	"database/sql"
	"testing"
	"time"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/operator/policy"
	"github.com/selectgate/selectgate/internal/testing/dbtest"
	"github.com/selectgate/selectgate/internal/testing/testdb"
	"github.com/selectgate/selectgate/internal/testing/testgate"
)

// eachDialect is for a test of logic that is the same on all engines of a dialect.
func eachDialect(t *testing.T, test func(*testing.T, *testdb.Server)) {
	for _, dialect := range []classify.Dialect{classify.Postgres, classify.MySQL} {
		t.Run(string(dialect), func(t *testing.T) {
			t.Parallel()
			test(t, dbtest.Newest(t, dialect))
		})
	}
}

// function returns the statement that makes a function which only functions.allow admits.
func function(server *testdb.Server, name string) string {
	if isMySQL(server) {
		return "CREATE FUNCTION " + name + "(x int) RETURNS int DETERMINISTIC NO SQL RETURN x"
	}
	return "CREATE FUNCTION " + name + "(x int) RETURNS int LANGUAGE sql AS 'SELECT x'"
}

// run makes a call, reads all of its answer, and returns its error.
func run(t *testing.T, conn *sql.Conn, text string) error {
	t.Helper()
	rows, err := conn.QueryContext(t.Context(), text)
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		continue
	}
	return rows.Err()
}

// send makes calls in a session of their own, and waits until the log has their outcomes.
func send(t *testing.T, g *testgate.Gateway, texts ...string) (errs []error) {
	t.Helper()
	return sendOn(t, g, g.Open(t), texts...)
}

func sendOn(t *testing.T, g *testgate.Gateway, db *sql.DB, texts ...string) (errs []error) {
	t.Helper()
	conn, err := db.Conn(t.Context())
	check(t, err)
	for _, text := range texts {
		errs = append(errs, run(t, conn, text))
	}
	check(t, conn.Close())
	check(t, db.Close())
	dbtest.Eventually(t, "the logout", func() bool {
		open := 0
		for _, event := range g.Events(t) {
			open += map[string]int{"login": 1, "logout": -1}[event.Type]
		}
		return open == 0
	})
	return errs
}

func replay(t *testing.T, g *testgate.Gateway, draft string) *policy.Replayed {
	t.Helper()
	return replaySince(t, g, draft, time.Time{})
}

func replaySince(t *testing.T, g *testgate.Gateway, draft string, since time.Time) *policy.Replayed {
	t.Helper()
	cfg := load(t, g)
	agents, err := cfg.ParseDraft([]byte(draft), "draft.yaml")
	check(t, err)
	replayed, err := policy.Replay(t.Context(), cfg, agents, policy.LogOptions{Since: since})
	check(t, err)
	return replayed
}
