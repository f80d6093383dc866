package mcp_test

import (
	"bufio"
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/evidence"
	"github.com/selectgate/selectgate/internal/server"
	"github.com/selectgate/selectgate/internal/server/admin"
	"github.com/selectgate/selectgate/internal/testing/dbtest"
	"github.com/selectgate/selectgate/internal/testing/testdb"
	"github.com/selectgate/selectgate/internal/testing/testgate"
)

const (
	listenHTTP = `http: "127.0.0.1:0"`
	agentLogin = testgate.Agent + ":" + testgate.Password
	listTools  = `{"jsonrpc": "2.0", "id": 1, "method": "tools/list"}`
)

// A bearer is a transport that logs in.
type bearer string

func (b bearer) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	r.Header.Set("Authorization", "Bearer "+string(b))
	return http.DefaultTransport.RoundTrip(r)
}

func connectHTTP(t *testing.T, g *testgate.Gateway, path, login string) host {
	t.Helper()
	transport := &sdk.StreamableClientTransport{Endpoint: "http://" + g.Address(server.HTTP) + path, HTTPClient: &http.Client{Transport: bearer(login)}}
	session, err := sdk.NewClient(&sdk.Implementation{Name: "test"}, nil).Connect(t.Context(), transport, nil)
	check(t, err)
	t.Cleanup(func() { session.Close() })
	return host{session}
}

func queryRequest(sql string) string {
	return `{"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "query", "arguments": ` + statement(sql) + `}}`
}

// A post is one request, written by hand on a connection that the test has made.
type post struct {
	path, login, body string
	headers           map[string]string
}

func (p post) send(t *testing.T, conn net.Conn) {
	t.Helper()
	request, err := http.NewRequest(http.MethodPost, "http://"+conn.RemoteAddr().String()+p.path, strings.NewReader(p.body))
	check(t, err)
	request.Header = http.Header{"Content-Type": {"application/json"}, "Accept": {"application/json, text/event-stream"}}
	if p.login != "" {
		request.Header.Set("Authorization", "Bearer "+p.login)
	}
	for name, value := range p.headers {
		request.Header.Set(name, value)
	}
	request.Host = request.Header.Get("Host")
	_ = request.Write(conn) // a request that is refused may be cut short, and its answer says why
}

// on returns the answer's status and body, as in "404 page not found".
func (p post) on(t *testing.T, conn net.Conn) string {
	t.Helper()
	p.send(t, conn)
	answer, err := http.ReadResponse(bufio.NewReader(conn), nil)
	check(t, err)
	defer answer.Body.Close()
	body, err := io.ReadAll(answer.Body)
	check(t, err)
	if answer.Header.Get("Mcp-Session-Id") != "" || !answer.Close {
		t.Errorf("something outlasts the request: %v", answer.Header)
	}
	return fmt.Sprint(answer.StatusCode, " ", string(body))
}

func dialHTTP(t *testing.T, g *testgate.Gateway) net.Conn {
	t.Helper()
	conn, err := net.Dial("tcp", g.Address(server.HTTP))
	check(t, err)
	t.Cleanup(func() { conn.Close() })
	check(t, conn.SetDeadline(time.Now().Add(time.Minute)))
	return conn
}

func wantAnswer(t *testing.T, got, status, part string) {
	t.Helper()
	if !strings.HasPrefix(got, status) || !strings.Contains(got, part) || status != "200" && strings.Contains(got, "describe_table") {
		t.Errorf("got %.300s, want %s with %q", got, status, part)
	}
}

func TestCallsOverHTTPPassTheSameGate(t *testing.T) {
	dbtest.Each(t, dbtest.All, func(t *testing.T, db *testdb.Server) {
		g := testgate.Start(t, testgate.Setup{Server: db, Listen: listenHTTP, Limits: "max_rows: 5", Policy: "tables: {deny: [secrets]}"})
		token, err := admin.Send(t.Context(), g.StateDir, admin.Request{Action: admin.Issue, Name: testgate.Agent, TTL: time.Hour, Principal: "ann"})
		check(t, err)
		login := token.Login.User + ":" + token.Login.Password
		h := connectHTTP(t, g, "/mcp/shop", login)
		if got := h.ask(t, "query", statement("SELECT count(*) FROM orders WHERE id > "+pick(db, "$1", "?"), `"params": ["20"]`)); string(got.Rows) != "[[10]]" {
			t.Errorf("got %s", got.Rows)
		}
		if got := h.ask(t, "describe_table", `{"table": "orders"}`); len(got.Columns) == 0 {
			t.Errorf("got %+v", got)
		}
		h.wantError(t, "query", statement("DELETE FROM orders"), "selectgate: write: ")
		h.wantError(t, "query", statement("SELECT * FROM secrets"), "selectgate: table: ")
		h.wantError(t, "query", statement("SELECT * FROM orders"), "selectgate: rows: ")

		conn := dialHTTP(t, g)
		wantAnswer(t, post{path: "/mcp", login: login, body: queryRequest("SELECT 'who'")}.on(t, conn), "200", `"rows":[["who"]]`)
		if call := g.Call(t, "'who'"); call.Client != conn.LocalAddr().String() || call.Principal != "ann" || call.Application != "selectgate-mcp" {
			t.Errorf("from %s, the log has %+v", conn.LocalAddr(), call)
		}

		_, err = admin.Send(t.Context(), g.StateDir, admin.Request{Action: admin.Halt})
		check(t, err)
		h.wantError(t, "query", statement("SELECT 1"), "selectgate: halted: ")
		_, err = admin.Send(t.Context(), g.StateDir, admin.Request{Action: admin.Revoke, Name: token.Login.User})
		check(t, err)
		wantAnswer(t, post{path: "/mcp", login: login, body: listTools}.on(t, dialHTTP(t, g)), "401", "authentication failed")
	})
}

func TestHTTPGivesNothingWithoutALogin(t *testing.T) {
	g := testgate.Start(t, testgate.Setup{Server: dbtest.Newest(t, classify.Postgres), Listen: listenHTTP, Limits: "max_statement_bytes: 1KiB"})
	own := g.Address(server.HTTP)
	for _, c := range []struct {
		post
		status, part string
	}{
		{post{"/mcp", agentLogin, listTools, nil}, "200", "describe_table"},
		{post{"/mcp", "", listTools, nil}, "401", "Bearer USER:PASSWORD"},
		{post{"/mcp", "a-secret-with-no-user", listTools, nil}, "401", "Bearer USER:PASSWORD"},
		{post{"/mcp", "", listTools, map[string]string{"Mcp-Session-Id": "anything"}}, "401", "Bearer USER:PASSWORD"},
		{post{"/mcp", "agent:a-wrong-password", listTools, nil}, "401", "selectgate: password authentication failed\n"},
		{post{"/mcp/crm", "nobody:a-wrong-password", listTools, nil}, "401", "selectgate: password authentication failed\n"},
		{post{"/mcp/crm", agentLogin, listTools, nil}, "404", "connect to one of: shop"},
		{post{"/metrics", agentLogin, listTools, nil}, "404", "not found"},
		{post{"/mcp", agentLogin, listTools, map[string]string{"Origin": "http://" + own}}, "200", "describe_table"},
		{post{"/mcp", agentLogin, listTools, map[string]string{"Origin": "https://example.com"}}, "403", "another origin"},
		{post{"/mcp", agentLogin, listTools, map[string]string{"Origin": "null"}}, "403", "another origin"},
		{post{"/mcp", agentLogin, listTools, map[string]string{"Origin": "http://example.com", "Host": "example.com"}}, "403", "another origin"},
		{post{"/mcp", agentLogin, listTools, map[string]string{"Host": "example.com"}}, "200", "describe_table"},
		{post{"/mcp", agentLogin, listTools, map[string]string{"Padding": strings.Repeat("x", 32<<10)}}, "431", ""},
		{post{"/mcp", agentLogin, queryRequest(strings.Repeat(" ", 2<<10) + "SELECT 1"), nil}, "200", "selectgate: size: "},
		{post{"/mcp", agentLogin, queryRequest(strings.Repeat(" ", 100<<10) + "SELECT 1"), nil}, "413", "exceeds"},
		{post{"/mcp", agentLogin, "{", nil}, "400", ""},
	} {
		wantAnswer(t, c.on(t, dialHTTP(t, g)), c.status, c.part)
	}
	events := g.Events(t)
	if text := fmt.Sprint(events); strings.Contains(text, "a-secret") || strings.Contains(text, "a-wrong-password") {
		t.Errorf("a password is in %s", text)
	}
	if !slices.ContainsFunc(events, func(e evidence.Event) bool {
		return e.Type == "login_failed" && e.Agent == testgate.Agent && e.Client != ""
	}) {
		t.Errorf("no failed login is in %v", events)
	}

	for range 7 {
		wantAnswer(t, post{"/mcp", "agent:a-guess", listTools, nil}.on(t, dialHTTP(t, g)), "401", "")
	}
	began := time.Now()
	wantAnswer(t, post{"/mcp", agentLogin, listTools, nil}.on(t, dialHTTP(t, g)), "200", "describe_table")
	if took := time.Since(began); took < 200*time.Millisecond {
		t.Errorf("after seven guesses the next verdict came in %v", took)
	}
}

func TestHTTPOffLoopbackNeedsTLS(t *testing.T) {
	g := testgate.Start(t, testgate.Setup{Server: dbtest.Newest(t, classify.Postgres), Listen: listenHTTP + ", trusted_proxies: [127.0.0.1]"})
	fromAfar := func() net.Conn { // as a load balancer names its client
		conn := dialHTTP(t, g)
		fmt.Fprint(conn, "PROXY TCP4 192.0.2.7 192.0.2.1 50000 6580\r\n")
		return conn
	}
	request := post{path: "/mcp", login: agentLogin, body: queryRequest("SELECT 'afar'")}
	wantAnswer(t, request.on(t, fromAfar()), "403", "TLS is required")

	certificate, err := os.ReadFile(filepath.Join(g.StateDir, "tls.crt"))
	check(t, err)
	trusted := x509.NewCertPool()
	trusted.AppendCertsFromPEM(certificate)
	wantAnswer(t, request.on(t, tls.Client(fromAfar(), &tls.Config{RootCAs: trusted, ServerName: "localhost"})), "200", `"rows":[["afar"]]`)
	if call := g.Call(t, "'afar'"); call.Client != "192.0.2.7:50000" {
		t.Errorf("the log has the client %s", call.Client)
	}
}

func TestAnHTTPRequestIsCountedAndEndsWithItsClientOrTheGateway(t *testing.T) {
	for _, dialect := range []classify.Dialect{classify.Postgres, classify.MySQL} {
		db := dbtest.Newest(t, dialect)
		g := testgate.Start(t, testgate.Setup{Server: db, Listen: listenHTTP, Policy: "functions: {allow: [sleep, pg_sleep]}", Limits: "statement_timeout: 1h, max_connections: 1"})
		sleep := func(mark string) net.Conn {
			conn := dialHTTP(t, g)
			post{path: "/mcp", login: agentLogin, body: queryRequest("SELECT " + pick(db, "pg_sleep", "sleep") + "(600) AS " + mark)}.send(t, conn)
			dbtest.Eventually(t, "the sleep to begin", func() bool { return strings.Contains(fmt.Sprint(g.Calls(t)), mark) })
			return conn
		}
		conn := sleep("abandoned")
		wantAnswer(t, post{"/mcp", agentLogin, listTools, nil}.on(t, dialHTTP(t, g)), "429", "max_connections")
		conn.Close()
		if call := g.Call(t, "abandoned"); call.Outcome != "cancelled" {
			t.Errorf("after its client hung up, the call ended as %+v", call)
		}
		dbtest.Eventually(t, "the agent to be served again", func() bool {
			return strings.Contains(post{"/mcp", agentLogin, queryRequest("SELECT 'again'"), nil}.on(t, dialHTTP(t, g)), `[["again"]]`)
		})
		dbtest.Eventually(t, "its session to end", func() bool {
			answer, err := admin.Send(t.Context(), g.StateDir, admin.Request{Action: admin.Status})
			return err == nil && answer.Status.Agents[0].Usage.Connections.Used == 0
		})

		sleep("interrupted")
		dialHTTP(t, g) // which says nothing, and must not hold up the stop either
		ended, cancel := context.WithCancel(t.Context())
		cancel()
		check(t, g.Shutdown(ended))
		if call := g.Call(t, "interrupted"); call.Outcome != "cancelled" {
			t.Errorf("after the stop, the call ended as %+v", call)
		}
	}
}
