package postgres_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/testing/dbtest"
	"github.com/selectgate/selectgate/internal/testing/testdb"
	"github.com/selectgate/selectgate/internal/testing/testgate"
)

type (
	parse    = pgproto3.Parse
	bind     = pgproto3.Bind
	describe = pgproto3.Describe
	execute  = pgproto3.Execute
)

var transcripts = map[string]script{
	"empty statements": slices.Concat(queries("", ";", "-- ping", " ; ; "), extended(""), syncs, extended("/* */"), syncs),
	"errors keep their position": queries("SELECT nope FROM orders", "SELECT 'é'; SELECT 2;\n SELECT nope; SELECT 4", "SELECT 1/0",
		"SELECT * FROM missing", "SELECT lower(1, 2, 3)"),
	"an error skips to Sync":           slices.Concat(extended("SELECT 1"), extended("SELECT 1/0"), extended("SELECT 3"), syncs, extended("SELECT 4"), syncs),
	"an error undoes a pipeline's SET": slices.Concat(extended("SET timezone = 'Asia/Tokyo'"), extended("SELECT 1/0"), syncs, queries("SHOW timezone")),
	"two statements in one Parse":      slices.Concat(extended("SELECT 1; SELECT 2"), syncs),
	"the unnamed statement outlasts Sync": {
		&parse{Query: "SELECT $1::int + 1"}, &describe{ObjectType: 'S'}, syncs[0],
		&bind{Parameters: [][]byte{{0, 0, 0, 5}}, ParameterFormatCodes: []int16{1}, ResultFormatCodes: []int16{1}}, &execute{}, syncs[0],
		&bind{Parameters: [][]byte{nil}}, &execute{}, syncs[0], &bind{}, syncs[0], queries("SELECT 1")[0], &bind{}, syncs[0],
	},
	"named statements": {
		&parse{Name: "a", Query: "SELECT name FROM customers WHERE id = $1"}, &parse{Name: "b", Query: "BEGIN"}, syncs[0],
		&parse{Name: "a", Query: "SELECT 2"}, syncs[0], &describe{ObjectType: 'S', Name: "a"}, &describe{ObjectType: 'S', Name: "b"}, syncs[0],
		queries("EXECUTE a(3)")[0], &bind{PreparedStatement: "b"}, &execute{}, syncs[0], queries("DEALLOCATE b; COMMIT")[0],
		&pgproto3.Close{ObjectType: 'S', Name: "a"}, &pgproto3.Close{ObjectType: 'S', Name: "never"}, &bind{PreparedStatement: "a"}, syncs[0],
		&parse{Name: "a", Query: "SELECT 3"}, &bind{PreparedStatement: "a"}, &execute{}, syncs[0],
	},
	"long names are cut": {
		&parse{Name: strings.Repeat("n", 63) + "1", Query: "SELECT 1"}, syncs[0],
		&bind{PreparedStatement: strings.Repeat("n", 63) + "2"}, &execute{}, syncs[0],
	},
	"portals fetched in turns": {
		queries("BEGIN")[0], &parse{Name: "s", Query: "SELECT id FROM customers ORDER BY id"},
		&bind{PreparedStatement: "s", DestinationPortal: "p"}, &bind{PreparedStatement: "s"}, syncs[0],
		&execute{Portal: "p", MaxRows: 4}, &execute{MaxRows: 2}, syncs[0], &describe{ObjectType: 'P', Name: "p"}, &execute{MaxRows: 2}, syncs[0],
		queries("MOVE 2 p")[0], &execute{Portal: "p"}, &execute{Portal: "p"}, &pgproto3.Close{ObjectType: 'P', Name: "p"}, syncs[0],
		&execute{Portal: "p"}, syncs[0], queries("ROLLBACK")[0],
	},
	"a portal ends with Sync": {&parse{Query: "TABLE customers"}, &bind{}, &execute{MaxRows: 1}, &pgproto3.Flush{}, &execute{MaxRows: 1}, syncs[0], &execute{}, syncs[0]},
	"cursors": slices.Concat(
		queries("DECLARE c CURSOR FOR SELECT 1", "DECLARE c CURSOR FOR TABLE customers; FETCH 2 c", "FETCH c", "BEGIN",
			"DECLARE b BINARY CURSOR FOR SELECT 258", "FETCH b"),
		extended("DECLARE c SCROLL CURSOR FOR SELECT id FROM orders WHERE id > $1 ORDER BY id", "20"),
		script{&describe{ObjectType: 'P', Name: "c"}, &execute{Portal: "c", MaxRows: 2}}, extended("FETCH 3 c"), syncs,
		queries("FETCH BACKWARD 1 c", "CLOSE c", "CLOSE ALL", "CLOSE b", "COMMIT")),
	"cursors WITH HOLD": slices.Concat(
		queries("DECLARE h SCROLL CURSOR WITH HOLD FOR SELECT id FROM orders ORDER BY id; FETCH 2 h", "FETCH 2 h", "SELECT 1/0", "BEGIN", "FETCH 2 h",
			"DECLARE h CURSOR FOR SELECT 1", "FETCH h", "ROLLBACK", "FETCH PRIOR h"),
		extended("FETCH 3 h"), script{&describe{ObjectType: 'P', Name: "h"}, &execute{Portal: "h", MaxRows: 2}}, syncs,
		queries("BEGIN"), binds("FETCH 4 h"), runs(1), runs(0), queries("COMMIT", "BEGIN"), binds("FETCH 1 h"), runs(0), queries("COMMIT", "CLOSE h", "FETCH h")),
	"a cursor WITH HOLD outlives only a commit": queries("BEGIN", "DECLARE a CURSOR WITH HOLD FOR SELECT 1", "ROLLBACK", "FETCH a",
		"BEGIN", "DECLARE a CURSOR WITH HOLD FOR SELECT now()::date > '2020-01-01'", "DECLARE b CURSOR FOR SELECT 2", "SAVEPOINT s",
		"DECLARE c CURSOR WITH HOLD FOR SELECT 3", "ROLLBACK TO s", "DECLARE d CURSOR WITH HOLD FOR SELECT date '2024-02-01'", "COMMIT AND CHAIN", "COMMIT",
		"FETCH a", "FETCH b", "FETCH c", "CLOSE a", "SET DateStyle = German", "FETCH d", "DISCARD ALL", "FETCH d"),
	"PREPARE and EXECUTE": slices.Concat(
		queries("PREPARE q(int) AS SELECT name FROM customers WHERE id = $1", "EXECUTE q(1)", "PREPARE q AS SELECT 1", "EXECUTE r"), extended("EXECUTE q"), syncs,
		script{&bind{PreparedStatement: "q", Parameters: [][]byte{[]byte("2")}}, &execute{}}, syncs,
		queries("DEALLOCATE q", "DEALLOCATE q", "PREPARE q AS SELECT 7; EXECUTE q; DEALLOCATE ALL; EXECUTE q")),
	"EXECUTE needs its statement only to start": slices.Concat(queries("BEGIN"), script{&parse{Name: "e", Query: "EXECUTE q"}}, syncs,
		queries("PREPARE q AS SELECT id FROM customers ORDER BY id"), script{&bind{PreparedStatement: "e", DestinationPortal: "p"}}, runs(1),
		queries("DEALLOCATE q"), runs(0), queries("COMMIT")),
	"COPY": slices.Concat(queries("COPY customers TO STDOUT", "COPY (SELECT 1 WHERE false) TO STDOUT (FORMAT binary)",
		"COPY customers (id) TO STDOUT (FORMAT csv, HEADER); SELECT 1", "COPY (SELECT 1/(3-id) FROM customers ORDER BY id) TO STDOUT"),
		extended("COPY customers TO STDOUT (FORMAT binary)"), syncs),
	"settings": queries(`SET search_path TO "x y", '$user', public`, "SHOW search_path", "SET search_path = ''", "SHOW search_path", "RESET search_path",
		"SET TIME ZONE INTERVAL '+02:00' HOUR TO MINUTE", "SET TIME ZONE -7", "SET TIME ZONE 'nowhere'", "SET TIME ZONE LOCAL",
		"SET DateStyle = German, DMY", "SELECT date '2024-02-01'", `SET application_name = 'it''s \ me'`, `SET search_path = "schéma"`, "SHOW search_path",
		"SET extra_float_digits = 99", "SET SESSION CHARACTERISTICS AS TRANSACTION ISOLATION LEVEL SERIALIZABLE", "SHOW transaction_isolation",
		"DISCARD ALL", "SHOW transaction_isolation", "SELECT pg_advisory_unlock_all(); CLOSE ALL; UNLISTEN *; RESET ALL;"),
	"set_config": slices.Concat(extended("SELECT set_config('timezone', $1, false)", "Asia/Tokyo"), syncs, queries("SHOW timezone", "BEGIN",
		"SELECT current_setting('jit'), set_config('search_path', 'pg_catalog, public', true)", "SHOW search_path", "COMMIT", "SHOW search_path")),
	"LATIN1": queries("SET client_encoding = 'LATIN1'", "SELECT 'caf\xe9' AS \"\xe9\", length('\xe9')", "SELECT '\xe9'; SELECT \xe9", "SET client_encoding = 'UTF8'", "SELECT 'é'"),
	"read-write is accepted and ignored": queries("BEGIN READ WRITE", "COMMIT", "START TRANSACTION ISOLATION LEVEL REPEATABLE READ", "COMMIT AND CHAIN",
		"SHOW transaction_isolation", "SELECT 1", "SET TRANSACTION ISOLATION LEVEL SERIALIZABLE", "COMMIT", "COMMIT AND CHAIN"),
	"a chain keeps its level when the default changes": queries("BEGIN", "SET default_transaction_isolation = serializable", "COMMIT AND CHAIN",
		"SHOW transaction_isolation", "COMMIT", "BEGIN", "RESET ALL", "COMMIT AND CHAIN", "SHOW transaction_isolation", "COMMIT"),
	"a BEGIN that fails opens no block": queries("SELECT 1; BEGIN ISOLATION LEVEL SERIALIZABLE", "SELECT 2"),
	"CLOSE ALL spares its own portal": slices.Concat(queries("BEGIN"), binds("CLOSE ALL"), runs(0),
		script{&pgproto3.Close{ObjectType: 'P', Name: "p"}}, binds("SELECT 1"), runs(0), queries("COMMIT")),
	"DateStyle is set in halves": queries("SET DateStyle = German; SET DateStyle = MDY", "SELECT date '2024-02-01'",
		"SELECT set_config('DateStyle', 'SQL', false); SELECT set_config('DateStyle', 'DMY', false)", "SELECT date '2024-02-01'"),
	"set_config's portal runs once": slices.Concat(queries("BEGIN"), binds("SELECT set_config('timezone', 'Asia/Tokyo', false)"), runs(0),
		queries("SET timezone = 'Europe/Paris'"), runs(0), queries("COMMIT", "SHOW timezone")),
	"large values": queries("SELECT repeat('x', 200000), 1 UNION ALL SELECT 'y', 2"),
}

func TestAnswersAreThoseOfADirectConnection(t *testing.T) {
	dbtest.Each(t, classify.Postgres, func(t *testing.T, server *testdb.Server) {
		g := testgate.Start(t, testgate.Setup{Server: server})
		for name, messages := range transcripts {
			t.Run(name, func(t *testing.T) {
				gated := connectRaw(t, g.URL())
				compare(t, gated.play(messages), readOnly(t, server).play(messages), name)
				_ = gated.socket.Close()
			})
		}
	})
}

func TestGenericPlanHasParametersAndNoValues(t *testing.T) {
	server := dbtest.On(t, testdb.Postgres18)
	gated := connectRaw(t, testgate.Start(t, testgate.Setup{Server: server}).URL())
	const generic = "EXPLAIN (GENERIC_PLAN) SELECT name FROM customers WHERE id = $1"
	explain := queries(generic, "SELECT $1", generic+"; SELECT 1", "BEGIN", generic+";", "SAVEPOINT a", generic+" AND nope", "ROLLBACK TO a", "SELECT 2", "COMMIT")
	compare(t, gated.play(explain), readOnly(t, server).play(explain), "")
}

func TestTextIsNeverReadInAnEncodingThatARollbackBroughtBack(t *testing.T) {
	client := connectRaw(t, testgate.Start(t, testgate.Setup{Server: dbtest.On(t, testdb.Postgres15)}).URL())
	client.play(queries("SET client_encoding = LATIN1", "BEGIN", "SET client_encoding = UTF8"))
	client.want(queries("ROLLBACK; SELECT length('é')"), "done ROLLBACK", "ERROR 42501", "status client_encoding=LATIN1", "ready I")
}

func compare(t *testing.T, got, want []string, context string) {
	t.Helper()
	for i := range max(len(got), len(want)) {
		if i >= len(got) || i >= len(want) || got[i] != want[i] {
			t.Fatalf("%s\nafter %q\n got %.500q\nwant %.500q", context, want[max(0, i-3):min(i, len(want))], got[i:], want[i:])
		}
	}
}

// What random sessions choose from.
var (
	statements = []string{
		"BEGIN", "BEGIN", "BEGIN", "COMMIT", "ROLLBACK", "COMMIT AND CHAIN", "SAVEPOINT a", "SAVEPOINT a", "SAVEPOINT b",
		"RELEASE a", "RELEASE b", "ROLLBACK TO a", "ROLLBACK TO a", "ROLLBACK TO b", "SELECT 1/0",
		"SET timezone = 'Asia/Tokyo'", "SET timezone = 'Europe/Paris'", "RESET timezone", "RESET ALL", "SET extra_float_digits = 2",
		"SELECT set_config('timezone', 'America/Lima', true)", "SELECT set_config('extra_float_digits', '0', false)",
		"SELECT current_setting('timezone'), current_setting('extra_float_digits')", "SHOW timezone", "SHOW extra_float_digits",
		"PREPARE p AS SELECT 5", "EXECUTE p", "DEALLOCATE p",
	}
	cursors = []string{"DECLARE c CURSOR FOR SELECT id FROM public.orders ORDER BY id", "FETCH 2 c", "FETCH 2 c", "CLOSE c",
		"DECLARE h CURSOR WITH HOLD FOR SELECT id FROM public.orders ORDER BY id", "FETCH 2 h", "CLOSE h"}
)

// The gateway acts out transactions, savepoints and settings itself. Whatever a client does with them,
// and whenever the gateway lets go of the server's transaction, the client must not be able to tell.
func TestRandomSessionsCannotBeToldFromDirectOnes(t *testing.T) {
	dbtest.Each(t, classify.Postgres, func(t *testing.T, server *testdb.Server) {
		g := testgate.Start(t, testgate.Setup{Server: server, Limits: "calls_per_minute: 1000000"})
		admin := readOnly(t, server)
		for seed := range uint64(12) {
			random := rand.New(rand.NewPCG(seed, 1)) //nolint:gosec // seeded on purpose
			gated, direct := connectRaw(t, g.URL()+"?application_name=random"), readOnly(t, server)
			choices, interrupt := slices.Concat(statements, cursors), seed%2 == 1
			if interrupt { // an open cursor is the one thing here that cannot be resumed
				choices = statements
			}
			var history []string
			for range 120 {
				texts := make([]string, 1+random.IntN(2)*random.IntN(3))
				for i := range texts {
					texts[i] = choices[random.IntN(len(choices))]
				}
				if last := len(texts) - 1; slices.Contains(texts[1:], "EXECUTE p") { // refused after a change of search path
					texts = texts[last:]
				}
				messages := queries(strings.Join(texts, "; "))
				if len(texts) == 1 && random.IntN(2) == 0 {
					messages = slices.Concat(extended(texts[0]), syncs)
				}
				history = append(history, fmt.Sprintf("%q in %d messages", texts, len(messages)))
				compare(t, outcomes(gated.play(messages)), outcomes(direct.play(messages)), fmt.Sprintf("seed %d:\n%s", seed, strings.Join(history[max(0, len(history)-15):], "\n")))
				if interrupt && random.IntN(30) == 0 {
					history = append(history, "the server drops the connection")
					admin.play(queries("SELECT pg_terminate_backend(pid, 60000), pg_sleep(0.03) FROM pg_stat_activity WHERE application_name = 'random'"))
				}
			}
			_, _ = gated.socket.Close(), direct.socket.Close()
		}
	})
}

// outcomes leaves out the acknowledgements of a step that then fails. The gateway knows some errors
// before it has sent anything, and a client must take an error at any point of a step.
func outcomes(lines []string) []string {
	if failed := slices.IndexFunc(lines, func(line string) bool { return strings.HasPrefix(line, "ERROR") }); failed >= 0 {
		return slices.DeleteFunc(lines, func(line string) bool { return line[0] == '{' })
	}
	return lines
}
