package session

import (
	"fmt"
	"maps"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/postgres/proto"
	"github.com/selectgate/selectgate/internal/upstream"
)

func TestEachStatementEndsAsOnTheServer(t *testing.T) {
	for script, want := range map[string]string{
		"BEGIN":                      "BEGIN T",
		"BEGIN; BEGIN":               "BEGIN warns 25001 T",
		"COMMIT":                     "COMMIT warns 25P01 I",
		"COMMIT AND CHAIN":           "25P01 I",
		"BEGIN; ROLLBACK AND CHAIN":  "ROLLBACK T",
		"SAVEPOINT a":                "25P01 I",
		"RELEASE a":                  "25P01 I",
		"BEGIN; ROLLBACK TO a":       "3B001 E",
		"BEGIN; EXECUTE p; SELECT 1": "25P02 E",
		"BEGIN; EXECUTE p; COMMIT":   "ROLLBACK I",
		"BEGIN; SAVEPOINT a; EXECUTE p; ROLLBACK TO a":           "ROLLBACK T",
		"BEGIN; SAVEPOINT a; SAVEPOINT b; RELEASE a; RELEASE b":  "3B001 E",
		"BEGIN; DELETE FROM t; SELECT 1":                         "sent T",
		"BEGIN; DISCARD ALL":                                     "25001 E",
		"PREPARE p AS SELECT 1; PREPARE p AS SELECT 2":           "42P05 I",
		"PREPARE p AS SELECT 1; BEGIN; ROLLBACK; EXECUTE p":      "sent I",
		"PREPARE p AS SELECT 1; DISCARD ALL; EXECUTE p":          "26000 I",
		"PREPARE p AS SELECT 1; DEALLOCATE p; DEALLOCATE p":      "26000 I",
		`PREPARE "selectgate:own" AS SELECT 1`:                   "rule statement I",
		"SET client_encoding = LATIN1; PREPARE \xe9 AS SELECT 1": "rule statement I",
		"PREPARE a AS SELECT 1; PREPARE b AS SELECT 1; BEGIN; DECLARE c CURSOR FOR SELECT 1; DECLARE d CURSOR FOR SELECT 1": "rule budget T",
		"DECLARE c CURSOR FOR SELECT 1":                                             "25P01 I",
		"BEGIN; DECLARE c CURSOR FOR SELECT 1; COMMIT; CLOSE c":                     "34000 I",
		"BEGIN; DECLARE c CURSOR FOR SELECT 1; CLOSE ALL; CLOSE c":                  "34000 E",
		"BEGIN; SAVEPOINT a; DECLARE c CURSOR FOR SELECT 1; ROLLBACK TO a; CLOSE c": "34000 E",
		"BEGIN; DECLARE c CURSOR WITH HOLD FOR SELECT 1; ROLLBACK; CLOSE c":         "34000 I",
		"DECLARE c CURSOR WITH HOLD FOR SELECT 1; BEGIN; ROLLBACK; CLOSE c":         "CLOSE CURSOR I",
		"DECLARE c CURSOR WITH HOLD FOR SELECT 1; DECLARE c CURSOR FOR SELECT 1":    "42P03 I",
		"SELECT pg_cancel_backend(7)":                                               `signal 7 "t" I`,
		"-- ping":                                                                   "I",
	} {
		if got := connect(t).query(steps(script)...); got != want {
			t.Errorf("%s: got %q, want %q", script, got, want)
		}
	}
}

func TestSettingsLastAsLongAsTheyWouldOnTheServer(t *testing.T) {
	for script, want := range map[string]string{
		"SET timezone = a":                                                              "a",
		"SET timezone = a; RESET timezone":                                              "login",
		"SET timezone = a; RESET ALL":                                                   "login",
		"SET timezone = a; DISCARD ALL":                                                 "login",
		"BEGIN; SET timezone = a; ROLLBACK":                                             "login",
		"BEGIN; SET timezone = a; EXECUTE p; COMMIT":                                    "login",
		"BEGIN; SET timezone = a; SET LOCAL timezone = b":                               "b",
		"BEGIN; SET timezone = a; SET LOCAL timezone = b; COMMIT":                       "a",
		"BEGIN; SET timezone = a; SAVEPOINT s; SET timezone = b; ROLLBACK TO s; COMMIT": "a",
		"BEGIN; SAVEPOINT s; SET timezone = b; RELEASE s; COMMIT":                       "b",
		"SELECT set_config('timezone', 'a', false)":                                     "a",
		"SELECT set_config('timezone', 'a', true)":                                      "login",
	} {
		c := connect(t, "timezone", "login")
		if c.query(steps(script)...); c.inForce("timezone") != want {
			t.Errorf("%s: the server gets %q, want %q", script, c.inForce("timezone"), want)
		}
	}
}

func TestASearchPathIsSpeltAsItsClientWouldReadItBack(t *testing.T) {
	c := connect(t, "search_path", "a,B")
	c.want(c.inForce(SearchPath), "a,B")
	c.query(`SET search_path = a, "B", '$user', "1"`)
	c.want(c.inForce(SearchPath), `a, "B", "$user", "1"`)
	c.query("SELECT set_config('search_path', 'É,b', false)") // servers differ on the case of such a name
	c.want(c.inForce(SearchPath), `"É", b`)
}

func TestAClientsTimeoutsCanOnlyLowerTheServersAndOnlyWhileItsStatementRuns(t *testing.T) {
	c := connect(t)
	c.query("SET statement_timeout = '1h'", "SET idle_in_transaction_session_timeout = 0")
	c.want(c.inForce(statementTimeout)+" "+c.inForce(idleTimeout), "30000 60000")
	c.query("SET statement_timeout = 5", "SET idle_in_transaction_session_timeout = 6", "SET enable_seqscan = off", "SET jit = off")
	c.want(c.inForce(statementTimeout)+" "+c.inForce(idleTimeout), "5 6")
	c.want(valueIn(c.state.Settings, statementTimeout)+" "+valueIn(c.state.Settings, idleTimeout), "30000 60000")
	estimating := c.state.ForEstimate().Running
	c.want(fmt.Sprintf("%q %q %q", valueIn(estimating, statementTimeout), valueIn(estimating, SearchPath), valueIn(estimating, "jit")), `"5" "public" ""`)
}

func TestTheClientHearsOfEachStatusOnce(t *testing.T) {
	c := connect(t)
	for _, step := range []struct {
		script string
		want   map[string]string
	}{
		{"SELECT 1", map[string]string{"TimeZone": "UTC", "client_encoding": "UTF8"}},
		{"BEGIN; SET LOCAL timezone = a", map[string]string{"TimeZone": "a"}},
		{"SELECT 1", nil},
		{"COMMIT", map[string]string{"TimeZone": "UTC"}},
	} {
		c.query(steps(step.script)...)
		if got := c.Changed(); !maps.Equal(got, step.want) {
			t.Errorf("after %s: %v, want %v", step.script, got, step.want)
		}
	}
}

func TestModesComeFirstUnlessItIsTooLate(t *testing.T) {
	for script, before := range map[string]string{"BEGIN": "serializable", "BEGIN; SELECT 1": "read committed", "BEGIN; SAVEPOINT a": "read committed"} {
		c := connect(t)
		c.query(steps(script + "; SET TRANSACTION ISOLATION LEVEL SERIALIZABLE")...)
		c.want(c.trial.Before.Isolation+", then "+c.trial.After.Isolation, before+", then serializable")
	}
}

func TestOnlyASnapshotOrACursorKeepsALink(t *testing.T) {
	for script, want := range map[string]bool{
		"SELECT 1":                                                          true,
		"BEGIN; SAVEPOINT a; SELECT 1":                                      true,
		"BEGIN ISOLATION LEVEL REPEATABLE READ":                             true,
		"BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1":                   false,
		"BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1; EXECUTE p":        true,
		"SET default_transaction_isolation = serializable; BEGIN; SELECT 1": false,
		"BEGIN; SET default_transaction_isolation = serializable; SELECT 1": true,
		"BEGIN; DECLARE c CURSOR FOR SELECT 1":                              false,
		"BEGIN; DECLARE c CURSOR FOR SELECT 1; CLOSE c":                     true,
		"DECLARE c CURSOR WITH HOLD FOR SELECT 1; BEGIN; SELECT 1; FETCH c": true,
	} {
		c := connect(t)
		if c.query(steps(script)...); c.Lendable() != want || c.Resumable() != want || c.Transaction().Began.IsZero() == c.OnServer() {
			t.Errorf("%s: lendable is %t, and resumable %t", script, c.Lendable(), c.Resumable())
		}
		c.Interrupted(ErrLost)
		if lost := c.query("SELECT 1") == "rule upstream E"; lost == want {
			t.Errorf("%s: lost with its link is %t", script, lost)
		}
		c.want(c.query("ROLLBACK", "SELECT 1"), "sent I")
	}
}

func TestPortals(t *testing.T) {
	c := connect(t)
	c.query("BEGIN")
	c.want(c.step(proto.Step{Parse: true, SQL: "SELECT 1", Bind: true, Execute: true, MaxRows: 1}), "open T")
	if c.Lendable() || !c.Resumable() {
		t.Error("a suspended unnamed portal keeps its link from other sessions, though not past the idle limit")
	}
	c.Released()
	c.want(c.step(proto.Step{Execute: true}), "rule timeout T")

	c.want(c.step(proto.Step{Bind: true, Portal: "p"}), "open T")
	c.query("SET search_path = elsewhere")
	c.want(c.step(proto.Step{Execute: true, Portal: "p"}), "rule statement T")
	c.ClosePortal("p")
	c.query("SELECT 1")
	c.want(fmt.Sprint(c.state.ClosedPortals), "[p]")
	c.want(c.step(proto.Step{Execute: true, Portal: "p"}), "34000 E")
	c.query("ROLLBACK", "BEGIN")
	c.want(c.step(proto.Step{Parse: true, Statement: "s", SQL: "SET jit = off", DescribeStatement: true, Bind: true, Portal: "p", Execute: true}), "SET T")
	c.want(c.query("EXECUTE s"), "rule statement T")
	c.want(c.step(proto.Step{Execute: true, Portal: "p"}), "55000 E")
}

func TestACursorGivesNoMoreRowsOnceAFetchWasStopped(t *testing.T) {
	for _, stop := range []error{upstream.Timeout(1), upstream.ErrCancelled} {
		c := connect(t)
		c.query("BEGIN", "DECLARE c CURSOR FOR SELECT 1")
		c.failure = stop
		if c.query("FETCH c"); c.request.Result.Overflow == nil {
			t.Errorf("it goes on after %v", stop)
		}
	}
}

func TestWhatWasPreparedOrDeclaredIsJudgedAgain(t *testing.T) {
	c := connect(t)
	c.query("PREPARE p AS TABLE pg_am", "BEGIN", "DECLARE c CURSOR FOR TABLE pg_am")
	c.portals["c"].judged.Edits = []classify.Edit{{Text: "a mask that is no more"}}
	c.want(c.query("FETCH c"), "rule statement T")
	c.want(c.query("EXECUTE p"), "sent T")
	denied, _ := classify.ParsePattern("pg_catalog.pg_am")
	c.policy = &classify.Policy{DenyTables: []classify.Pattern{denied}}
	c.want(c.query("EXECUTE p"), "rule table T")
	if _, err := c.JudgeAgain("TABLE pg_proc", classify.Read, new(classify.Verdict), c.judge); err == nil {
		t.Error("a statement may read a table that its message's record does not have")
	}
}

func TestParameters(t *testing.T) {
	c := connect(t)
	set := func(name string, value []byte, types ...uint32) string {
		return c.step(proto.Step{Parse: true, SQL: "SELECT set_config('" + name + "', $1, false)", Types: types, Bind: true, Values: [][]byte{value}, Execute: true})
	}
	c.want(set("timezone", []byte("a"))+c.inForce("timezone"), "sent Ia")
	c.want(set("timezone", nil)+c.inForce("timezone"), "sent I")
	c.want(set("timezone", []byte("a"), pgtype.NameOID), "rule setting I")
	c.want(set("client_encoding", []byte("SJIS")), "rule setting I")
	c.want(c.step(proto.Step{
		Parse: true, SQL: "SELECT pg_terminate_backend($1)", Bind: true, Formats: []int16{1}, Values: [][]byte{{0, 0, 1, 2}},
		ResultFormats: []int16{1}, DescribePortal: true, Execute: true,
	}), `signal 258 "\x01" I`)
}

func TestACursorWithHoldTakesItsTransactionWithIt(t *testing.T) {
	c := connect(t)
	c.query("BEGIN", "DECLARE c CURSOR WITH HOLD FOR SELECT 1", "COMMIT")
	hold := c.TakeHold()
	if c.query("FETCH c"); hold == nil || c.TakeHold() != nil || !c.Needs(hold) || !c.state.Held || c.request.Ends || c.OnServer() {
		t.Fatalf("the hold is %v, and the fetch had %+v", hold, c.state)
	}
	hold.Lost = ErrHoldExpired
	c.want(c.query("FETCH c"), "rule timeout I")
	if c.query("CLOSE c"); c.Needs(hold) {
		t.Error("the hold outlives its cursor")
	}
}

func TestATransactionsMemoryIsBounded(t *testing.T) {
	c, ending := connect(t), ""
	c.query("BEGIN")
	for i := 0; i < 100 && ending != "rule budget T"; i++ {
		ending = c.query("SAVEPOINT a", "SET application_name = '"+strings.Repeat("x", 16000)+"'")
	}
	c.want(ending, "rule budget T")
	c.want(c.query("ROLLBACK", "SET jit = off"), "SET I")
}
