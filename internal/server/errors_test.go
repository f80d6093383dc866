package server_test

import (
	"strings"
	"testing"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/testing/dbtest"
	"github.com/selectgate/selectgate/internal/testing/testgate"
)

func TestAnErrorTakesRowsToTheClientAndNotToTheLog(t *testing.T) {
	for dialect, sql := range map[classify.Dialect]string{
		classify.Postgres: "SELECT string_agg(email, ',')::int FROM customers",
		classify.MySQL:    "SELECT extractvalue(1, concat('~', (SELECT min(email) FROM customers)))",
	} {
		for tail, kept := range map[string]bool{"": false, "audit: {errors: keep}": true} {
			g := testgate.Start(t, testgate.Setup{Server: dbtest.Newest(t, dialect), Tail: tail})
			conn := g.Conn(t)
			if _, err := conn.ExecContext(t.Context(), sql); err == nil || !strings.Contains(err.Error(), "@") {
				t.Fatalf("%s: the client got %v", dialect, err)
			}
			if stored := g.Call(t, sql).Error; strings.Contains(stored, "@") != kept || !strings.Contains(stored, "syntax") {
				t.Errorf("%s, with %q: the log holds %s", dialect, tail, stored)
			}
			_, _ = conn.ExecContext(t.Context(), "SELECT nme FROM customers") // the log says how it ended
			if stored := g.Call(t, "SELECT nme").Error; !strings.Contains(stored, "nme") {
				t.Errorf("%s: a misspelt column is stored as %s", dialect, stored)
			}
		}
	}
}

func TestASettingComputedFromARowStaysOutOfTheLog(t *testing.T) {
	g := testgate.Start(t, testgate.Setup{Server: dbtest.Newest(t, classify.MySQL)})
	const sql = "SET autocommit = (SELECT min(email) FROM customers)"
	if _, err := g.Conn(t).ExecContext(t.Context(), sql); testgate.Rule(err) != classify.RuleSetting {
		t.Fatalf("the client got %v", err)
	}
	if stored := g.Call(t, sql).Error; strings.Contains(stored, "@") || !strings.Contains(stored, "autocommit") {
		t.Errorf("the log holds %s", stored)
	}
}

func TestTextThatWasCutIsMarked(t *testing.T) {
	g := testgate.Start(t, testgate.Setup{Server: dbtest.Newest(t, classify.Postgres), Tail: "audit: {errors: keep}"})
	_, _ = g.Conn(t).ExecContext(t.Context(), "SELECT repeat('é', 9000)::int") // the log says how it ended
	if stored := g.Call(t, "repeat").Error; !strings.HasSuffix(stored, "é…") {
		t.Errorf("the error ends in %q", stored[max(0, len(stored)-20):])
	}
	if g.OpenAs(t, strings.Repeat("u", 200), "wrong").Ping() == nil {
		t.Fatal("an unknown user logged in")
	}
	if events := g.Events(t); !strings.HasSuffix(events[len(events)-1].Details["user"], "u…") {
		t.Errorf("the login is stored as %+v", events[len(events)-1])
	}
}
