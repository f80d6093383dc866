package conformance_test

import (
	"encoding/json"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"go.uber.org/zap"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/config"
	"github.com/selectgate/selectgate/internal/gate/login"
	"github.com/selectgate/selectgate/internal/server"
	"github.com/selectgate/selectgate/internal/server/admin"
	"github.com/selectgate/selectgate/internal/testing/dbtest"
	"github.com/selectgate/selectgate/internal/testing/testdb"
	"github.com/selectgate/selectgate/internal/testing/testgate"
)

func narrowed(queries, tables []string) admin.Request {
	return admin.Request{Narrowing: login.Narrowing{Queries: queries, Tables: tables}}
}

func TestATokenNarrowsItsAgentAndNeverWidensIt(t *testing.T) {
	eachDialect(t, func(t *testing.T, server *testdb.Server) {
		g := startNamed(t, server, "")
		hashes := byDialect(server, "pg_catalog.pg_authid", "mysql.user")
		const listing = "SELECT count(*) FROM information_schema.tables WHERE false"

		byQuery := tokenConn(t, g, narrowed([]string{"ORDERS_FROM"}, nil))
		wantTable(t, byQuery, "7 73.50", "CALL orders_from(7, 1)")
		wantRows(t, byQuery, 1, "CALL selectgate.queries()")
		wantRule(t, byQuery, classify.RuleStatement, "CALL in_country()")
		wantRule(t, byQuery, classify.RuleStatement, "SELECT 1 FROM orders")

		wantRows(t, g.Conn(t), 10, "SELECT 1 FROM customers") // a verdict that must not serve the token
		byTable := tokenConn(t, g, narrowed(nil, []string{"ord*", "secrets", "secrets_view", "effect_view", hashes, "elsewhere.t"}))
		wantRows(t, byTable, 30, "SELECT 1 FROM orders")
		wantRows(t, byTable, 1, listing)
		wantTable(t, byTable, "7 73.50", "CALL orders_from(7, 1)")
		wantTable(t, byTable, "selectgate: table: ", "CALL in_country()")
		for _, table := range []string{"customers", "orders JOIN customers USING (id)", "secrets", "secrets_view", "effect_view", hashes} {
			wantRule(t, byTable, classify.RuleTable, "SELECT 1 FROM "+table)
		}
		if g.Dialect == classify.MySQL {
			wantRule(t, byTable, classify.RuleTable, "SELECT 1 FROM elsewhere.t")
			wantRule(t, byTable, classify.RuleTable, "SHOW CREATE TABLE customers")
		}

		both := tokenConn(t, g, narrowed([]string{"orders_from"}, []string{"orders"}))
		wantRows(t, both, 30, "SELECT 1 FROM orders")
		wantRule(t, both, classify.RuleStatement, "CALL last_placed()")

		// With no scope at all the token's list is one, and it follows the agent's policy as that changes.
		g.Reconfigure(t, testgate.Setup{Server: server})
		wantRows(t, byTable, 2, "SELECT 1 FROM secrets_view")
		wantRule(t, byTable, classify.RuleTable, "SELECT 1 FROM effect_view")
		wantRule(t, tokenConn(t, g, narrowed(nil, []string{"secrets_view"})), classify.RuleTable, "SELECT 1 FROM secrets_view")
		wantRule(t, byQuery, classify.RuleStatement, "SELECT 1 FROM orders")

		g.Reconfigure(t, testgate.Setup{Server: server, Policy: "tables: {allow: [orders, secrets_view, " + hashes + "]}"})
		wantRows(t, tokenConn(t, g, narrowed(nil, []string{"secrets_view"})), 2, "SELECT 1 FROM secrets_view")
		wantRows(t, byTable, 0, "SELECT 1 FROM "+hashes+" WHERE false")
		wantRule(t, both, classify.RuleTable, "SELECT 1 FROM "+hashes)
		wantRule(t, tokenConn(t, g, narrowed(nil, []string{"*"})), classify.RuleTable, "SELECT 1 FROM customers")
	})
}

func TestOneTokenCannotPauseOrStarveTheOthers(t *testing.T) {
	server := dbtest.Newest(t, classify.Postgres)
	setup := testgate.Setup{Server: server, Limits: "refusals_per_minute: 3, rows_per_hour: 100"}
	g := testgate.Start(t, setup)
	rude := tokenConn(t, g, admin.Request{}) // which a reload brings under the shares too
	setup.Limits += ", per_token: {refusals_per_minute: 3}"
	g.Reconfigure(t, setup)
	greedy, other := tokenConn(t, g, admin.Request{}), tokenConn(t, g, admin.Request{})
	for range 4 {
		wantRule(t, rude, classify.RuleWrite, "DELETE FROM orders")
	}
	wantTable(t, rude, "selectgate: rate: this token is paused after more than 3 refused calls in a minute (per_token.refusals_per_minute)", "SELECT 1")
	wantRows(t, greedy, 30, "SELECT 1 FROM orders")
	wantTable(t, greedy, "selectgate: budget: this token has used up its 50 rows an hour (per_token.rows_per_hour)", "SELECT 1 FROM orders")
	wantRows(t, other, 30, "SELECT 1 FROM orders")
	wantTable(t, tokenConn(t, g, admin.Request{}), "selectgate: budget: this agent has used up its 100 rows an hour (rows_per_hour)", "SELECT 1 FROM orders")
}

// The configuration, the request and each call with its answer are read from the manual.
func TestTheManualsSupportAgent(t *testing.T) {
	page, err := os.ReadFile(filepath.Join(dbtest.Root(t), "docs", "tokens.md"))
	if err != nil {
		t.Fatal(err)
	}
	find := func(pattern string) [][]string {
		return regexp.MustCompile(pattern).FindAllStringSubmatch(string(page), -1)
	}
	text, request, calls := find("(?s)```yaml\n(.*?)```")[0][1], find(`--data '(.*)'`)[0][1], find("\n\\| `((?:CALL|SELECT) .*)` \\| `(.*)` \\|")
	if len(calls) < 5 {
		t.Fatalf("the page has only the calls %q", calls)
	}
	eachDialect(t, func(t *testing.T, db *testdb.Server) {
		g := testgate.Prepare(t, testgate.Setup{Server: db})
		local := strings.NewReplacer(
			"listen:\n", "state_dir: state\nlisten:\n  "+string(g.Dialect)+": 127.0.0.1:0\n", ":6580", ":0", "${SHOP_DSN}", db.DSN("shop"), "${ISSUER_PASSWORD}", "secret",
		).Replace(inDialect(db, text))
		cfg, err := config.Parse([]byte(local), g.ConfigPath)
		if err == nil {
			g.Server, err = server.Start(t.Context(), cfg, server.Options{Log: zap.NewNop()})
		}
		if err != nil {
			t.Fatal(err)
		}
		defer func() { _ = g.Close() }()
		g.Addr = g.Address(g.Dialect)
		send := func(method, path, body string, want int) (token admin.Login) {
			request, _ := http.NewRequestWithContext(t.Context(), method, "http://backend:secret@"+g.Address(server.HTTP)+path, strings.NewReader(body))
			response, err := http.DefaultClient.Do(request)
			if err != nil || response.StatusCode != want {
				t.Fatalf("%s %s: %v, %v", method, path, response, err)
			}
			defer response.Body.Close()
			_ = json.NewDecoder(response.Body).Decode(&token)
			return token
		}
		token := send(http.MethodPost, "/tokens", request, http.StatusCreated)
		agent := g.OpenAs(t, token.User, token.Password)
		for _, call := range calls {
			wantTable(t, agent, call[2], call[1])
		}
		if call := g.Call(t, "CALL my_orders(13)"); call.Principal != "ann@example.com" {
			t.Errorf("the log has %+v", call)
		}
		another := send(http.MethodPost, "/tokens", strings.Replace(request, `"3"`, "4", 1), http.StatusCreated)
		wantTable(t, g.OpenAs(t, another.User, another.Password), "13 136.50; 23 241.50", "CALL my_orders(13)")
		send(http.MethodDelete, "/tokens/"+token.User, "", http.StatusNoContent)
		if _, err := agent.ExecContext(t.Context(), "CALL my_orders()"); err == nil {
			t.Error("the token outlives its revocation")
		}
	})
}
