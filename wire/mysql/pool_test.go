package mysql_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/go-mysql-org/go-mysql/client"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/evidence"
	"github.com/selectgate/selectgate/internal/testing/dbtest"
	"github.com/selectgate/selectgate/internal/testing/testdb"
	"github.com/selectgate/selectgate/internal/testing/testgate"
)

const many = "calls_per_minute: 1000000, refusals_per_minute: 100000, max_connections: 200, statement_timeout: 10m"

// noRows gives a direct connection the FOUND_ROWS() of a new one. MariaDB starts it with that of its thread's last client.
const noRows = "SELECT 1 LIMIT 0"

func TestInterleavedSessionsOnASmallPoolEachSeeTheirOwnConnection(t *testing.T) {
	steps := []string{
		counted, "SELECT id FROM shop.customers", "SELECT 1", "SELECT CAST(name AS SIGNED) FROM shop.customers LIMIT 3", "SELECT nothing", "SELECT (SELECT id FROM shop.orders)",
		foundRows, foundRows, "SELECT ROW_COUNT()", "SHOW WARNINGS", "SHOW WARNINGS", "SHOW ERRORS", "SELECT @@warning_count", "ping", "reset",
		"SET @n = 7", "SET @n = CONCAT(IFNULL(@n, ''), 'x'), @`b c` = 2.50", "SELECT @m := COUNT(*) FROM shop.orders", "SELECT MAX(name) INTO @m FROM shop.customers",
		"SELECT @n, @m, @`b c`", "SELECT @n, @m, @`b c`", "SET NAMES latin1", "SET NAMES utf8mb4 COLLATE utf8mb4_bin", "SELECT 'a' = 'A', _utf8mb4 x'c3a9'",
		"SET sql_mode = 'ANSI_QUOTES'", "SET sql_mode = DEFAULT", `SELECT "id" FROM shop.customers LIMIT 1`, "SET time_zone = '+03:00'", "SET time_zone = DEFAULT",
		"SELECT placed_at FROM shop.orders WHERE id = 1", "SET sql_select_limit = 4", "SET max_join_size = 100000000, sql_big_selects = 1", "SELECT @@sql_big_selects",
		"USE information_schema", "USE shop", "USE shop", "SELECT DATABASE()", "SET autocommit = 1", "SELECT @@autocommit", "COMMIT", "ROLLBACK",
		"execute", "execute",
	}
	inTransaction := []string{"BEGIN", "SET autocommit = 0", "SAVEPOINT a", "ROLLBACK TO a"}
	each(t, testgate.Setup{PoolSize: 3, Limits: many}, func(t *testing.T, g *testgate.Gateway, server *testdb.Server) {
		type side struct {
			session
			statement *client.Stmt
		}
		play := func(s *side, step string) string {
			if step == "reset" {
				s.statement = nil
			}
			if step != "execute" {
				return s.step(step)
			}
			var err error
			if s.statement == nil {
				s.statement, err = s.Prepare("SELECT @n, name FROM shop.customers WHERE id = ?")
			}
			if err != nil {
				t.Fatal(err)
			}
			result, err := s.statement.Execute(2)
			if err != nil {
				t.Fatal(err)
			}
			return text(result)
		}
		type pair struct {
			gated, direct side
			history       []string
		}
		var pairs [8]*pair
		random, unknowns := rand.New(rand.NewPCG(14, 2)), 0
		for range 1200 {
			i := random.IntN(len(pairs))
			p := pairs[i]
			if p != nil && random.IntN(60) == 0 {
				_, _, p = p.gated.Quit(), p.direct.Quit(), nil
			}
			if p == nil {
				p = &pair{gated: side{session: gated(t, g)}, direct: side{session: direct(t, server)}}
				pairs[i] = p
				p.direct.run(noRows)
				p.direct.step("ping") // for the ROW_COUNT() of a new one
			}
			script := []string{steps[random.IntN(len(steps))]}
			switch {
			case random.IntN(8) > 0:
			case i < 2: // each can keep a link with its snapshot, and nobody here could wait for the third
				script = []string{inTransaction[random.IntN(len(inTransaction))]}
			default:
				script = []string{"COMMIT", "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED", inTransaction[random.IntN(2)]}
			}
			if script[0] == "reset" { // to which a server takes its own character set, and the gateway the login's
				script = append(script, "SET NAMES utf8mb4")
			}
			for _, step := range script {
				if step == counted {
					step = strings.Replace(step, "orders", "shop.orders", 1)
				}
				p.history = append(p.history, step)
				got, want := play(&p.gated, step), play(&p.direct, step)
				if strings.Contains(got, unknown) { // after which the two have had different statements
					unknowns++
					_, _, pairs[i] = p.gated.Quit(), p.direct.Quit(), nil
				} else if got != want {
					t.Fatalf("%s\n got %s\nwant %s", strings.Join(p.history[max(0, len(p.history)-10):], "\n"), got, want)
				}
			}
		}
		if unknowns > 5 {
			t.Errorf("%d counts were not known", unknowns)
		}
	})
}

func TestAHundredSessionsWithTheirOwnVariablesShareFiveLinks(t *testing.T) {
	each(t, testgate.Setup{PoolSize: 5, Limits: many + ", max_running: 20"}, func(t *testing.T, g *testgate.Gateway, _ *testdb.Server) {
		var running sync.WaitGroup
		var threads sync.Map
		sessions := make([]session, 100)
		for i := range sessions {
			sessions[i] = gated(t, g)
			sessions[i].run(fmt.Sprintf("SET @me = 'session %d', div_precision_increment = %d", i, i%30))
		}
		for i, s := range sessions {
			running.Go(func() {
				for round := 1; round <= 2; round++ {
					result, err := s.Execute("SELECT @me, @@div_precision_increment, @calls := IFNULL(@calls, 0) + 1, CONNECTION_ID(), @@pseudo_thread_id")
					if err != nil {
						t.Error(err)
						return
					}
					thread, ok := strings.CutPrefix(text(result), fmt.Sprintf("session %d %d %d %d ", i, i%30, round, s.GetConnectionID()))
					if threads.Store(thread, true); !ok {
						t.Errorf("session %d got %s", i, text(result))
					}
				}
			})
		}
		running.Wait()
		links := 0
		for range threads.Range {
			links++
		}
		if links > 5 {
			t.Errorf("they used %d links", links)
		}
	})
}

func TestVariablesKeepTheirTypesFromLinkToLink(t *testing.T) {
	each(t, testgate.Setup{PoolSize: 1, Limits: many}, func(t *testing.T, g *testgate.Gateway, server *testdb.Server) {
		through, other, beside := gated(t, g, withEOF), gated(t, g), direct(t, server, withEOF)
		for _, value := range []string{
			"-3", "-9223372036854775808", "18446744073709551615", "CAST(5 AS UNSIGNED)", "2.50", "CAST(7 AS DECIMAL(9))", "-0.000000000000000000000000000001",
			"0.1e0 + 0.2e0", "1e300", "3e0", "-1.7976931348623157e308", "''", `'it''s \\ \0'`, "_latin1 x'e9' COLLATE latin1_bin", "CONVERT('x' USING utf16)", "x'00ff'", "b'101'",
			"NULL", "CAST(NULL AS SIGNED)", "1 / 0", "1e0 / 0", "NULLIF('a', 'a')", "TIMESTAMP '2024-02-29 01:02:03.5'", "JSON_OBJECT('a', 1)", "REPEAT('é', 30000)",
		} {
			var answers [2][]string
			for i, s := range []session{through, beside} {
				s.run("SET @V = _latin1 'before', @V = " + value)
				other.want("1", "SELECT @v IS NULL")
				s.send("\x03SELECT @v, @v = 'É', CHARSET(@v), COLLATION(@v), COERCIBILITY(@v), HEX(@v), @v / 3")
				answers[i] = s.result()
			}
			if !slices.Equal(answers[0], answers[1]) {
				t.Fatalf("%s:\n got %.200q\nwant %.200q", value, answers[0], answers[1])
			}
		}
	})
}

func TestWhatCannotBeCarriedOverKeepsItsLink(t *testing.T) {
	g := one(t, testgate.Setup{PoolSize: 1, Limits: many + ", max_running: 1"})
	waiter := gated(t, g)
	for name, test := range map[string]struct {
		keep  func(session) (check func())
		letGo string
	}{
		"snapshot": {func(s session) func() {
			s.run("BEGIN", "SELECT id FROM orders")
			return func() { s.want("30", "SELECT COUNT(*) FROM orders") }
		}, "COMMIT"},
		"cursor": {func(s session) func() {
			id := s.prepare("SELECT id FROM orders")
			s.openCursor(id)
			return func() {
				if rows, end := s.fetch(id, 3); len(rows) != 3 {
					t.Errorf("the cursor gave %d rows and %q", len(rows), end)
				}
			}
		}, "reset"},
		"large variable": {func(s session) func() {
			s.run("SET @v = REPEAT('x', 100000)")
			return func() { s.want("100000", "SELECT LENGTH(@v)") }
		}, "SET @v = NULL"},
		"geometry": {func(s session) func() {
			s.run("SET @v = POINT(1, 2)")
			return func() { s.want("2", "SELECT ST_Y(@v)") }
		}, "reset"},
		"unusual name": {func(s session) func() {
			s.run("SET @`é` = 4")
			return func() { s.want("4", "SELECT @`é`") }
		}, "reset"},
	} {
		holder := gated(t, g)
		check := test.keep(holder)
		if err := waiter.refused(classify.RuleRate, "SELECT /*+ MAX_EXECUTION_TIME(30) */ 1"); !strings.Contains(err.Error(), "pool.size") {
			t.Errorf("%s: the call that found no link got %v", name, err)
		}
		waited, sql := make(chan error), "SELECT 'waited for the "+name+"'"
		go func() {
			_, err := waiter.Execute(sql)
			waited <- err
		}()
		dbtest.Eventually(t, "the call to wait", func() bool {
			return slices.ContainsFunc(g.Calls(t), func(call evidence.Call) bool { return call.SQL == sql })
		})
		check() // the waiting call must not keep the agent's only place among max_running
		holder.step(test.letGo)
		if err := <-waited; err != nil {
			t.Errorf("%s: the waiting call got %v", name, err)
		}
	}
}

func TestALinkThatChangesHandsCarriesNothing(t *testing.T) {
	each(t, testgate.Setup{PoolSize: 1, Limits: many, Policy: "functions: {allow: [leave_things]}"}, func(t *testing.T, g *testgate.Gateway, server *testdb.Server) {
		dbtest.Exec(t, server, "shop", "CREATE FUNCTION leave_things() RETURNS int NO SQL BEGIN "+
			"SET @left = 1, SESSION div_precision_increment = 9; DO LAST_INSERT_ID(5); RETURN GET_LOCK('left behind', 0); END",
			"CREATE VIEW leaving AS SELECT leave_things() AS taken")
		t.Cleanup(func() { dbtest.Exec(t, server, "shop", "DROP VIEW leaving", "DROP FUNCTION leave_things") })
		const state = "SELECT FOUND_ROWS(), @@warning_count, @left, @mine, @@div_precision_increment, @@time_zone, LAST_INSERT_ID(), DATABASE(), @@collation_database, @@autocommit"
		first, admin := gated(t, g), direct(t, server)
		admin.run(noRows)
		want := admin.transcript(state)
		first.run("SET @mine = 1, time_zone = '+04:00'", "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED", "USE information_schema")
		for _, before := range []string{"SET autocommit = 1", "SET autocommit = 0"} {
			first.run(before, "SELECT taken, CAST('x' AS SIGNED) FROM shop.leaving, shop.orders", "COMMIT")
			admin.want("0", "SELECT IS_FREE_LOCK('left behind')")
			thread, second := first.thread(), gated(t, g)
			if got := second.transcript(state); got != want || second.thread() != thread {
				t.Errorf("on thread %s after %s, got %s, want %s", second.thread(), thread, got, want)
			}
			admin.want("1", "SELECT IS_FREE_LOCK('left behind')")
		}
	})
}

func TestSessionHasWhatInitConnectGivesIt(t *testing.T) {
	const state = "SELECT 'a' = 'A', @@character_set_client, @@collation_connection, @@time_zone, @tenant, @@autocommit"
	dbtest.Each(t, classify.MySQL, func(t *testing.T, server *testdb.Server) {
		dbtest.Shop(t, server)
		// A server does not run it for the superuser, which the other tests are.
		dbtest.Exec(t, server, "shop", "CREATE USER IF NOT EXISTS ordinary IDENTIFIED BY 'ordinary-password'", "GRANT SELECT ON shop.* TO ordinary")
		t.Cleanup(func() { dbtest.Exec(t, server, "", "SET GLOBAL init_connect = ''") })
		for init, shared := range map[string]bool{
			"SET NAMES utf8mb4 COLLATE utf8mb4_bin":                      true,
			"SET NAMES utf8mb4 COLLATE utf8mb4_general_ci":               true,
			"SET collation_connection = latin1_bin; SET autocommit = 0;": true,
			"SET NAMES utf8mb4; SET time_zone = ''+05:00'', @tenant = 3": false,
		} {
			dbtest.Exec(t, server, "", "SET GLOBAL init_connect = '"+init+"'")
			g := testgate.Start(t, testgate.Setup{Server: server, PoolSize: 1, DSN: "mysql://ordinary:ordinary-password@" + server.Address() + "/shop"})
			var sessions []session
			var wanted []string
			for _, collation := range []string{"utf8mb4_general_ci", "latin1_swedish_ci"} {
				option := func(c *client.Conn) error { return c.SetCollation(collation) }
				sessions = append(sessions, gated(t, g, option))
				wanted = append(wanted, dial(t, server.Address(), "ordinary", "ordinary-password", option).value(state))
			}
			for i := range 4 {
				sessions[i%2].want(wanted[i%2], state)
			}
			if reused := sessions[0].thread() == sessions[1].thread(); reused != shared {
				t.Errorf("%s: the link was reused: %t", init, reused)
			}
		}
	})
}
