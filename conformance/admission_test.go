package conformance_test

import (
	"strings"
	"testing"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/server/admin"
	"github.com/selectgate/selectgate/internal/testing/testdb"
	"github.com/selectgate/selectgate/internal/testing/testgate"
)

// longQuery has about 100 KB, and start in its first line.
func longQuery(start string) string {
	return "SELECT " + start + " FROM orders WHERE id IN (0" + strings.Repeat(", 12345678", 10_000) + ")"
}

func TestAnAgentThatMayMakeNoCallCostsNoParseAndLittleLog(t *testing.T) {
	eachDialect(t, func(t *testing.T, server *testdb.Server) {
		for state, bar := range map[string]struct {
			limits string
			rule   classify.Rule
			before []string
		}{
			"halted": {"", classify.RuleHalted, nil},
			"paused": {"refusals_per_minute: 1", classify.RuleRate, []string{"DELETE FROM orders", "DELETE FROM orders"}},
			"spent":  {"rows_per_hour: 30", classify.RuleBudget, []string{"SELECT id FROM orders"}},
			"no log": {"log_bytes_per_hour: 150KB", classify.RuleBudget, []string{longQuery("id")}},
		} {
			g := testgate.Start(t, testgate.Setup{Server: server, Limits: bar.limits})
			conn := g.Conn(t)
			mustExec(t, conn, "BEGIN")
			for _, sql := range bar.before {
				_, _ = countRows(t.Context(), conn, sql) // what counts is the state that it leaves
			}
			if state == "halted" {
				if _, err := admin.Send(t.Context(), g.StateDir, admin.Request{Action: admin.Halt, Reason: "test"}); err != nil {
					t.Fatal(err)
				}
			}
			for mark, sql := range map[string]string{
				"plain":  longQuery("'kept' AS plain"),
				"beyond": longQuery("'hunter2' AS beyond") + " AND password = 'x'",
				"across": longQuery("1 AS across, " + strings.Repeat(" ", 4060) + "'mysql://me:hunter2hunter2@host'"),
			} {
				if _, err := conn.ExecContext(t.Context(), sql); testgate.Rule(err) != bar.rule {
					t.Fatalf("%s: got %v", state, err)
				}
				call := g.Call(t, "AS "+mark)
				if call.Fingerprint != "" || len(call.Tables) > 0 || len(call.SQL) > 4096 || call.Omitted != int64(len(sql)-4096) {
					t.Errorf("%s: recorded with fingerprint %q, %d bytes and %d omitted", state, call.Fingerprint, len(call.SQL), call.Omitted)
				}
				if plain := mark == "plain"; strings.Contains(call.SQL, "hunt") || plain != strings.HasPrefix(sql, call.SQL) || plain != (call.Redacted == "") {
					t.Errorf("%s: recorded as %.60q...%q, redacted %q", state, call.SQL, call.SQL[max(0, len(call.SQL)-40):], call.Redacted)
				}
			}
			if state != "halted" {
				mustExec(t, conn, "COMMIT", "ROLLBACK")
			}
		}
	})
}

func TestParsingIsChargedToTheTimeBudget(t *testing.T) {
	eachDialect(t, func(t *testing.T, server *testdb.Server) {
		conn := testgate.Start(t, testgate.Setup{Server: server, Limits: "time_per_hour: 1ms"}).Conn(t)
		if _, err := conn.ExecContext(t.Context(), longQuery("id")+" FOR UPDATE"); testgate.Rule(err) == "" {
			t.Fatalf("a statement that should never run got %v", err)
		}
		wantRule(t, conn, classify.RuleBudget, "SELECT 1")
	})
}
