package postgres_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/evidence"
	"github.com/selectgate/selectgate/internal/testing/dbtest"
	"github.com/selectgate/selectgate/internal/testing/testdb"
	"github.com/selectgate/selectgate/internal/testing/testgate"
)

// eachPool runs a test on a small pool of the gateway's own, and behind PgBouncer in each of its modes.
func eachPool(t *testing.T, size int, test func(*testing.T, *testgate.Gateway)) {
	t.Helper()
	dbtest.Each(t, classify.Postgres, func(t *testing.T, server *testdb.Server) {
		for _, mode := range []testdb.PoolMode{"", testdb.SessionPooling, testdb.TransactionPooling} {
			t.Run("pgbouncer="+string(mode), func(t *testing.T) {
				t.Parallel()
				setup := testgate.Setup{Server: server, PoolSize: size, Limits: "calls_per_minute: 1000000, max_connections: 200"}
				if mode != "" {
					setup.DSN = dbtest.PgBouncer(t, server, mode).DSN("shop")
				}
				test(t, testgate.Start(t, setup))
			})
		}
	})
}

func TestPooledAnswersAreThoseOfADirectConnection(t *testing.T) {
	eachPool(t, 2, func(t *testing.T, g *testgate.Gateway) { // a cursor WITH HOLD takes one
		for name, messages := range transcripts {
			gated, direct := connectRaw(t, g.URL()), readOnly(t, g.Setup.Server)
			compare(t, gated.play(messages), direct.play(messages), name)
			_, _ = gated.socket.Close(), direct.socket.Close()
		}
	})
}

func TestInterleavedSessionsOnASmallPoolEachSeeTheirOwnConnection(t *testing.T) {
	more := []string{
		"SET search_path = information_schema", "SELECT set_config('search_path', 'public,information_schema', true)", "SELECT count(*) FROM orders", "SHOW search_path",
		"SET client_encoding = LATIN1", "SELECT chr(233)", "SET DateStyle = German", "SELECT date '2024-02-01'", "SET lock_timeout = '3s'", "SHOW lock_timeout",
	}
	eachPool(t, 3, func(t *testing.T, g *testgate.Gateway) {
		random := rand.New(rand.NewPCG(14, 1)) //nolint:gosec // seeded on purpose
		type pair struct {
			gated, direct *raw
			history       []string
		}
		var pairs [8]pair
		for step := range 900 {
			i := random.IntN(len(pairs))
			p := &pairs[i]
			if p.gated != nil && random.IntN(80) == 0 {
				_, _ = p.gated.socket.Close(), p.direct.socket.Close()
				p.gated = nil
			}
			if p.gated == nil {
				*p = pair{gated: connectRaw(t, g.URL()), direct: readOnly(t, g.Setup.Server)}
			}
			choices := slices.Concat(statements, more)
			if i == 0 { // its cursors can keep two links, and nobody here could wait for the third
				choices = append(choices, cursors...)
			}
			text := choices[random.IntN(len(choices))]
			messages := queries(text)
			switch random.IntN(8) {
			case 0, 1:
				messages = slices.Concat(extended(text), syncs)
			case 2: // each session has its own statement under this name
				text, messages = "Parse", script{&parse{Name: "s", Query: fmt.Sprintf("SELECT %d, %d", i, step)}, syncs[0]}
			case 3:
				text, messages = "Bind", script{&bind{PreparedStatement: "s"}, &execute{}, syncs[0]}
			}
			p.history = append(p.history, text)
			got, want := outcomes(p.gated.play(messages)), outcomes(p.direct.play(messages))
			compare(t, got, want, fmt.Sprintf("step %d:\n%s", step, strings.Join(p.history[max(0, len(p.history)-15):], "\n")))
		}
	})
}

func TestAHundredTransactionsThatNeverEndShareFiveLinks(t *testing.T) {
	server := dbtest.Newest(t, classify.Postgres)
	g := testgate.Start(t, testgate.Setup{Server: server, PoolSize: 5, Limits: "max_connections: 100, calls_per_minute: 1000000, statement_timeout: 10m"})
	var sessions []*raw
	for i := range 100 {
		client := connectRaw(t, g.URL())
		client.play(queries("BEGIN", fmt.Sprintf("SET LOCAL application_name = 'hundred %d'", i), "SELECT count(*) FROM orders"))
		sessions = append(sessions, client)
	}
	for i, client := range sessions {
		client.want(queries("SELECT count(*), current_setting('application_name') FROM orders"), fmt.Sprintf(`row ["30" "hundred %d"]`, i), "done", "ready T")
	}
	readOnly(t, server).want(queries("SELECT count(*) FROM pg_stat_activity WHERE application_name LIKE 'hundred %'"), `row ["5"]`, "done", "ready I")
}

func TestASnapshotKeepsItsLinkAndOthersWaitTheirTurn(t *testing.T) {
	g := testgate.Start(t, testgate.Setup{Server: dbtest.Newest(t, classify.Postgres), PoolSize: 1, Limits: "max_running: 1, statement_timeout: 10m"})
	holder, waiter := connectRaw(t, g.URL()), connectRaw(t, g.URL())
	holder.play(queries("BEGIN ISOLATION LEVEL REPEATABLE READ", "SELECT 1"))
	waiter.want(queries("SET statement_timeout = 100", "SELECT 2", "RESET statement_timeout"),
		"done SET", "ready I", "ERROR 53400 at 0: selectgate: rate: all 1 connections", "ready I", "done RESET", "ready I")

	answer := make(chan []string)
	go func() { answer <- waiter.play(queries("SELECT 'waited'")) }()
	dbtest.Eventually(t, "the call to wait", func() bool {
		return slices.ContainsFunc(g.Calls(t), func(call evidence.Call) bool { return strings.Contains(call.SQL, "waited") })
	})
	// The waiting call must not keep the agent's only place among max_running.
	holder.want(queries("SELECT 3", "COMMIT"), `row ["3"]`, "done", "ready T", "done", "ready I")
	if got := <-answer; !slices.Contains(got, `row ["waited"]`) {
		t.Errorf("the waiting call got %q", got)
	}
}

func TestALinkThatChangesHandsCarriesNoLock(t *testing.T) {
	eachPool(t, 1, func(t *testing.T, g *testgate.Gateway) {
		server, key := g.Setup.Server, rand.Int32() //nolint:gosec // only to keep parallel tests apart
		view := fmt.Sprint("locking_", key)
		dbtest.Exec(t, server, "shop", fmt.Sprintf("CREATE VIEW %s AS SELECT pg_try_advisory_lock(%d) AS taken", view, key))
		t.Cleanup(func() { dbtest.Exec(t, server, "shop", "DROP VIEW "+view) })
		locks := queries(fmt.Sprintf("SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND objid = %d", key))
		first, second := connectRaw(t, g.URL()), connectRaw(t, g.URL())
		for _, locking := range []string{"TABLE " + view, "BEGIN; TABLE " + view, "TABLE " + view + "; SELECT 1/0"} {
			if got := first.play(queries(locking)); !slices.Contains(got, `row ["t"]`) {
				t.Fatalf("%s: %q", locking, got)
			}
			second.want(locks, `row ["0"]`, "done", "ready I")
		}
	})
}
