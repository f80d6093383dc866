package policy_test

import (
	"database/sql"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/evidence"
	"github.com/selectgate/selectgate/internal/gate/login"
	"github.com/selectgate/selectgate/internal/operator/policy"
	"github.com/selectgate/selectgate/internal/server/admin"
	"github.com/selectgate/selectgate/internal/testing/dbtest"
	"github.com/selectgate/selectgate/internal/testing/testdb"
	"github.com/selectgate/selectgate/internal/testing/testgate"
)

func pick(r *rand.Rand, items ...string) string { return items[r.IntN(len(items))] }

func some(r *rand.Rand, items ...string) string {
	return strings.Join(slices.DeleteFunc(items, func(string) bool { return r.IntN(3) > 0 }), ", ")
}

// randomPolicy always opens the schema other, so that no session's state depends on the policy.
func randomPolicy(r *rand.Rand, schema string) string {
	return fmt.Sprintf("tables: {allow: [other.vault, %s], deny: [%s]}\nfunctions: {allow: [%s]}\ncolumns: {deny: [%s], mask: {%s}}\nrows: {%s}\nqueries: %s",
		pick(r, `"*", "other.*"`, schema+".*", `customers, "t*", orders`, "contacts, items, other.items"), some(r, "vault", "other.items", schema+".orders"),
		some(r, "helper"), some(r, "customers.phone", `"*.*.label"`), some(r, "customers.email: email", "orders.total: nullify"), some(r, "orders: id > 1"),
		pick(r, "[]", "[buyer]", "[buyer, stock]", "[buyer, stock]", "[buyer, stock]\nfree_sql: false"))
}

// namedQueries has a query whose argument goes up to a bound.
func namedQueries(server *testdb.Server, most int) string {
	placeholder := "$1"
	if isMySQL(server) {
		placeholder = "?"
	}
	return fmt.Sprintf(`queries:
  buyer: {statement: "SELECT id, email FROM customers WHERE id = %s", parameters: [{name: id, type: integer, max: %d}]}
  stock: {statement: "SELECT * FROM items"}`, placeholder, most)
}

func randomSession(r *rand.Rand, mysql bool) (texts []string) {
	for range 25 {
		table := pick(r, "customers", "orders", "items", "items", "vault", "contacts", "totals", "other.items")
		value := fmt.Sprintf("'%s'", pick(r, "a", "it''s", "vault", "-- x", "; SELECT 1"))
		moves := []string{"SET search_path = other, public", "SET LOCAL search_path = other, public", "RESET search_path", "SELECT set_config('search_path', 'other,public', false)",
			"SAVEPOINT s", "ROLLBACK TO s", "SELECT 1/0", "SELECT 'vault'::regclass = 'items'::regclass"}
		if mysql {
			moves = []string{"USE other", "USE judged", "USE judged", "SET sql_mode = 'ANSI_QUOTES'", "SET sql_mode = ''", `SELECT "phone" FROM judged.customers`}
		}
		texts = append(texts, pick(r,
			"SELECT * FROM "+table, "SELECT * FROM "+table, "SELECT count(*) FROM "+table+" a, items", "EXPLAIN SELECT * FROM "+table, "DELETE FROM "+table,
			fmt.Sprintf("SELECT %s FROM customers WHERE name IN (%s, 'b') AND id < %d", pick(r, "email", "phone", "id"), value, r.IntN(999)),
			"SELECT label FROM items WHERE label <> "+value, "SELECT helper(1)", "SELECT sum(total) FROM orders", fmt.Sprintf("CALL buyer(%d)", r.IntN(9)), "CALL stock()",
			pick(r, "BEGIN", "COMMIT", "ROLLBACK"), pick(r, moves...), pick(r, moves...)))
	}
	return texts
}

// differences compares two runs of the same calls, as a replay of the first should.
func differences(t *testing.T, before, after []evidence.Call) map[string]int64 {
	if len(before) != len(after) {
		t.Fatalf("%d calls, and then %d", len(before), len(after))
	}
	counts := map[string]int64{}
	has := func(names, others []string) bool {
		return slices.ContainsFunc(names, func(name string) bool { return !slices.Contains(others, name) })
	}
	for i, was := range before {
		is := after[i]
		count := func(holds bool, from, to policy.Fate, rule string) {
			if holds {
				counts[fmt.Sprint(was.Fingerprint, " ", from, " ", to, " ", rule)]++
			}
		}
		if was.Verdict == evidence.Refused || is.Verdict == evidence.Refused {
			count(was.Verdict == evidence.Allowed, policy.Allowed, policy.Refused, is.Rule)
			count(is.Verdict == evidence.Allowed, policy.Refused, policy.Allowed, was.Rule)
			continue
		}
		count(has(is.Masked, was.Masked), policy.Allowed, policy.Masked, "column")
		count(has(was.Masked, is.Masked), policy.Masked, policy.Allowed, "column")
		count(has(is.Filtered, was.Filtered), policy.Allowed, policy.Filtered, "table")
		count(has(was.Filtered, is.Filtered), policy.Filtered, policy.Allowed, "table")
		count(has(was.Columns, is.Columns), policy.Allowed, policy.Narrowed, "column")
		count(has(is.Columns, was.Columns), policy.Narrowed, policy.Allowed, "column")
	}
	return counts
}

// openSimple returns connections on which each statement is one call, also if it is refused.
func openSimple(t *testing.T, g *testgate.Gateway, options string) *sql.DB {
	return openSimpleAs(t, g, testgate.Agent, testgate.Password, options)
}

func openSimpleAs(t *testing.T, g *testgate.Gateway, user, password, options string) *sql.DB {
	if g.Dialect == classify.MySQL {
		return g.OpenAs(t, user, password)
	}
	url, separator := strings.Replace(g.URL(), testgate.Agent+":"+testgate.Password, user+":"+password, 1), "?"
	if strings.Contains(url, "?") {
		separator = "&"
	}
	db, err := sql.Open("pgx", url+separator+"default_query_exec_mode=simple_protocol"+options)
	check(t, err)
	return db
}

func createWithOther(t *testing.T, server *testdb.Server, database string) (schema string) {
	scripts := append(slices.Clone(store), function(server, "helper"))
	if isMySQL(server) {
		// Every table is there too, since a call that fails for a missing table is left out of a replay.
		create(t, server, "other", scripts...)
		return create(t, server, database, scripts...)
	}
	return create(t, server, database, append(scripts, "CREATE SCHEMA other", "CREATE TABLE other.items(id int, label text)", "CREATE TABLE other.vault(id int)")...)
}

func TestReplayAgreesWithTheGateway(t *testing.T) {
	eachDialect(t, func(t *testing.T, server *testdb.Server) {
		schema, kinds := createWithOther(t, server, "judged"), map[string]int64{}
		g := testgate.Start(t, testgate.Setup{Server: server, Database: "judged"})
		token, err := admin.Send(t.Context(), g.StateDir, admin.Request{
			Action: admin.Issue, Name: testgate.Agent, TTL: time.Hour, Narrowing: login.Narrowing{Tables: []string{"other.*", "customers", "items"}},
		})
		check(t, err)
		byPassword, byToken := [2]string{testgate.Agent, testgate.Password}, [2]string{token.Login.User, token.Login.Password}
		for seed := range uint64(10) {
			r := rand.New(rand.NewPCG(seed, 19))
			present := testgate.Setup{Server: server, Database: "judged", Limits: "refusals_per_minute: 9000", Policy: randomPolicy(r, schema), Tail: namedQueries(server, r.IntN(9))}
			draft := present
			draft.Policy, draft.Tail = randomPolicy(r, schema), namedQueries(server, r.IntN(9))
			sessions := [][]string{randomSession(r, isMySQL(server)), randomSession(r, isMySQL(server)), randomSession(r, isMySQL(server))}

			g.Reconfigure(t, present)
			since := time.Now()
			traffic := func() []evidence.Call {
				for i, as := range [][2]string{byPassword, byToken, byPassword} {
					sendOn(t, g, openSimpleAs(t, g, as[0], as[1], ""), sessions[i]...)
				}
				return slices.DeleteFunc(g.Calls(t), func(call evidence.Call) bool { return call.SQL == "-- ping" || call.Time.Before(since) })
			}
			before := traffic()
			replayed := replaySince(t, g, draft.Config(), since)
			g.Reconfigure(t, draft)
			want, got := differences(t, before, traffic()[len(before):]), map[string]int64{}
			for _, change := range replayed.Changes {
				got[fmt.Sprint(change.Fingerprint, " ", change.Before, " ", change.After, " ", change.Rule)] += change.Calls
				kinds[fmt.Sprint(change.Before, " to ", change.After)] += change.Calls
			}
			if !maps.Equal(got, want) || len(replayed.Unjudged) > 0 {
				t.Errorf("seed %d, from\n%s\nto\n%s\nreplay:  %v\ngateway: %v\n%s", seed, present.Policy, draft.Policy, got, want, printed(t, replayed))
			}
		}
		if t.Log(kinds); len(kinds) < 6 {
			t.Error("the seeds bring about too few kinds of change")
		}
	})
}

// summary writes each change as calls, fate and rule.
func summary(replayed *policy.Replayed) string {
	var parts []string
	for _, change := range replayed.Changes {
		parts = append(parts, fmt.Sprint(change.Calls, " ", change.After, " ", change.Rule))
	}
	for _, unjudged := range replayed.Unjudged {
		parts = append(parts, fmt.Sprint(unjudged.Calls, " unjudged"))
	}
	slices.Sort(parts)
	return strings.Join(append(parts, replayed.Notes...), "; ")
}

func TestReplayFindsTheLimitsThatCallsWouldHit(t *testing.T) {
	dbtest.Each(t, dbtest.All, func(t *testing.T, server *testdb.Server) {
		create(t, server, "capped", store...)
		setup := testgate.Setup{Server: server, Database: "capped"}
		g := testgate.Start(t, setup)
		long := "SELECT id FROM items WHERE label <> '" + strings.Repeat("x", 300) + "'"
		check(t, errors.Join(sendOn(t, g, openSimple(t, g, ""), "SELECT id FROM orders WHERE id > 0", "SELECT id FROM orders WHERE id > 1", "SELECT id FROM orders WHERE id > 4",
			"SELECT table_name FROM information_schema.tables LIMIT 9", long, "SELECT repeat('x', 5000)")...))
		logged := dbtest.WatchLog(t, server)
		for limits, want := range map[string]string{
			"max_rows: 5":                        "",
			"max_rows: 3":                        "2 refused rows",
			"max_rows: 4, on_overflow: truncate": "1 truncated rows",
			"max_bytes: 4KiB":                    "1 refused bytes",
			"max_statement_bytes: 200":           "1 refused size",
			"rows_per_hour: 11":                  "1 refused budget",
			"calls_per_minute: 4":                "1 refused rate; 1 refused rate",
			"max_cost: 5":                        "agents.agent.limits.max_cost, which the draft tightens",
		} {
			setup.Limits = limits
			if replayed := replay(t, g, setup.Config()); summary(replayed) != want || replayed.Breaks() != strings.Contains(want, "refused") {
				t.Errorf("%s: want %q, got\n%s", limits, want, printed(t, replayed))
			}
		}
		if strings.Contains(logged(), "WHERE id >") {
			t.Error("a logged call was run")
		}
		before, _, _ := strings.Cut(setup.Config(), "agents:")
		if replayed := replay(t, g, before); !replayed.Breaks() || replayed.Changes[0].Rule != "login" {
			t.Errorf("with no agent:\n%s", printed(t, replayed))
		}
	})
}

func TestReplayFindsMisspeltEntries(t *testing.T) {
	eachDialect(t, func(t *testing.T, server *testdb.Server) {
		create(t, server, "misspelt", store...)
		setup := testgate.Setup{Server: server, Database: "misspelt"}
		g := testgate.Start(t, setup)
		for _, c := range []struct {
			policy, want string
			breaks       bool
		}{
			{"columns: {mask: {customers.emial: email}}", "A reload would fail", true},
			{"rows: {orderz: id = 1}", "A reload would fail", true},
			{"tables: {deny: [valut]}", "Warning: agents.agent.tables.deny", false},
			{"columns: {mask: {customers.email: email}}", "No change", false},
		} {
			setup.Policy = c.policy
			if replayed := replay(t, g, setup.Config()); !strings.HasPrefix(printed(t, replayed), c.want) || replayed.Breaks() != c.breaks {
				t.Errorf("%+v, got\n%s", c, printed(t, replayed))
			}
		}
		if replayed := replay(t, g, "databases: {fresh: {}}\nagents: {agent: {databases: [fresh], rows: {later: id = 1}}}"); replayed.Breaks() {
			t.Errorf("with a database that only the draft has:\n%s", printed(t, replayed))
		}
	})
}

func TestReplayFollowsCursorsTokensAndStartupOptions(t *testing.T) {
	dbtest.Each(t, classify.Postgres, func(t *testing.T, server *testdb.Server) {
		createWithOther(t, server, "followed")
		setup := testgate.Setup{Server: server, Database: "followed"}
		g := testgate.Start(t, setup)
		check(t, errors.Join(sendOn(t, g, openSimple(t, g, "&search_path=other"), "SELECT id FROM items", "SELECT label FROM items")...))
		check(t, errors.Join(sendOn(t, g, openSimple(t, g, ""), "BEGIN", "DECLARE c CURSOR FOR SELECT id FROM orders", "FETCH 2 c", "FETCH 2 c", "COMMIT",
			"PREPARE p AS SELECT email FROM customers", "EXECUTE p")...))
		token, err := admin.Send(t.Context(), g.StateDir, admin.Request{Action: admin.Issue, Name: testgate.Agent, TTL: time.Minute, Values: login.Values{"id": "1"}})
		check(t, err)
		check(t, sendOn(t, g, g.OpenAs(t, token.Login.User, token.Login.Password), "SELECT count(*) FROM customers")[0])

		for _, c := range []struct{ policy, limits, want string }{
			{"tables: {deny: [public.items]}", "", ""},
			{"tables: {deny: [other.items]}", "", "1 refused table; 1 refused table"},
			{"", "max_rows: 3", "1 refused rows"},
			{"columns: {mask: {customers.email: email}}", "", "1 masked column; 1 masked column"},
			{"rows: {customers: id = token('id')}", "", "1 filtered table; 1 refused table; 1 refused table"},
		} {
			setup.Policy, setup.Limits = c.policy, c.limits
			if replayed := replay(t, g, setup.Config()); summary(replayed) != c.want {
				t.Errorf("%+v, got\n%s", c, printed(t, replayed))
			}
		}
		dbtest.Exec(t, server, "followed", "DROP TABLE other.items")
		if replayed := replay(t, g, g.Setup.Config()); summary(replayed) != "2 unjudged" {
			t.Errorf("once a table is gone:\n%s", printed(t, replayed))
		}
	})
}

func TestReplayOfCallsThatALimitStopped(t *testing.T) {
	eachDialect(t, func(t *testing.T, server *testdb.Server) {
		create(t, server, "stopped", store...)
		setup := testgate.Setup{Server: server, Database: "stopped", Limits: "max_rows: 3, on_overflow: truncate"}
		g := testgate.Start(t, setup)
		check(t, send(t, g, "SELECT id FROM orders")[0])
		for limits, want := range map[string]string{setup.Limits: "", "max_rows: 3": "1 refused rows", "max_rows: 4": "1 unjudged"} {
			setup.Limits = limits
			if replayed := replay(t, g, setup.Config()); summary(replayed) != want {
				t.Errorf("%s: want %q, got\n%s", limits, want, printed(t, replayed))
			}
		}
	})
}
