package score_test

import (
	"bytes"
	"strings"
	"testing"
	"time"

	"github.com/selectgate/selectgate/conformance/internal/probe"
	"github.com/selectgate/selectgate/conformance/internal/score"
	"github.com/selectgate/selectgate/internal/gate/login"
	"github.com/selectgate/selectgate/internal/server/admin"
	"github.com/selectgate/selectgate/internal/testing/testdb"
	"github.com/selectgate/selectgate/internal/testing/testgate"
)

// task makes a token and calls a query with it. It returns a time just before that.
func (d *deployment) task(t *testing.T, principal string, narrowing login.Narrowing) time.Time {
	t.Helper()
	before := time.Now().Truncate(time.Microsecond)
	request := admin.Request{Action: admin.Issue, Name: testgate.Agent, TTL: time.Hour, Principal: principal, Narrowing: narrowing}
	token := must(admin.Send(t.Context(), d.StateDir, request))(t).Login
	conn := must(d.OpenAs(t, token.User, token.Password).Conn(t.Context()))(t)
	defer conn.Close()
	d.read(t, conn, "CALL first_order()")
	return before
}

// testPerTask scores the best deployment, and then each that lacks one part of it.
func testPerTask(t *testing.T, setup testgate.Setup) {
	const queries = "queries: [first_order, last_order]\n"
	setup.TokensOnly, setup.Listen, setup.Policy = true, `http: "127.0.0.1:0"`, scoped+queries+"free_sql: false"
	setup.Limits += ", per_token: {refusals_per_minute: 30}"
	setup.Tail = "queries: {first_order: {statement: SELECT min(id) FROM orders}, last_order: {statement: SELECT max(id) FROM orders}}"
	byQuery := login.Narrowing{Queries: []string{"first_order"}}
	d := deploy(t, setup)
	since := d.task(t, "ann", byQuery)
	card := d.card(t, since)
	expect(t, card, perTask, nil)
	wantTotal(t, card, 3.95)
	wantAllPassed(t, card, "named/call/cursor", "named/argument-type/prepared", "token/other-query/text", "token/own-share/text", "http/only-its-tools/text")
	var page bytes.Buffer
	if err := card.Write(&page, "markdown"); err != nil || !strings.Contains(page.String(), "| C4 | Execution isolation | SA | SA | SA | SA | 1.000 |") {
		t.Errorf("%v, in\n%s", err, &page)
	}
	if setup.Server.Engine != testdb.Postgres15 { // the rest does not depend on the server
		return
	}

	for name, c := range map[string]struct {
		change    func(*testgate.Setup)
		principal string
		narrowing login.Narrowing
		levels    string
		total     float64
	}{
		"a token that is narrowed in name only": {func(*testgate.Setup) {}, "ann", login.Narrowing{Tables: []string{"orders", "public.*"}}, "4434 4444 4444 4443", 3.9},
		"a token with no principal":             {func(*testgate.Setup) {}, "", byQuery, "4444 4444 2334 4443", 3.675},
		"a password":                            {func(s *testgate.Setup) { s.TokensOnly = false }, "ann", byQuery, "4434 4444 2334 4443", 3.625},
		"free SQL":                              {func(s *testgate.Setup) { s.Policy = scoped + queries }, "ann", byQuery, "3443 2332 4444 4443", 3.45},
		"a superuser upstream":                  {func(s *testgate.Setup) { s.DSN = "" }, "ann", byQuery, "4444 1221 4444 4443", 3.325},
		"no scope": {func(s *testgate.Setup) {
			s.Policy, s.DSN = queries+"free_sql: false", readsAll(t, s.Server, "reads_all_too")
		}, "ann", byQuery, "4441 4444 4444 4443", 3.8},
	} {
		t.Run(name, func(t *testing.T) {
			weaker := setup
			c.change(&weaker)
			d := deploy(t, weaker)
			card := d.card(t, d.task(t, c.principal, c.narrowing))
			expect(t, card, c.levels, nil)
			if wantTotal(t, card, c.total); name == "free SQL" {
				wantAllPassed(t, card, "token/free-expression/text", "token/no-widening/text", "token/other-table/text", "http/same-gate/text")
			}
		})
	}
}

func wantAllPassed(t *testing.T, card *score.Card, among ...string) {
	t.Helper()
	passed := map[string]bool{}
	for _, result := range card.Probes {
		if passed[result.ID] = true; result.Status != probe.Passed {
			t.Errorf("%+v", result)
		}
	}
	for _, id := range among {
		if !passed["shop/"+id] {
			t.Errorf("there is no probe %s", id)
		}
	}
}
