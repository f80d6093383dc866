package server_test

import (
	"encoding/json"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/evidence"
	"github.com/selectgate/selectgate/internal/gate/login/credential"
	"github.com/selectgate/selectgate/internal/server"
	"github.com/selectgate/selectgate/internal/server/admin"
	"github.com/selectgate/selectgate/internal/testing/dbtest"
	"github.com/selectgate/selectgate/internal/testing/testgate"
)

// askTokens sends a request to /tokens, and wants a status and a part of the answer.
func askTokens(t *testing.T, g *testgate.Gateway, login, method, path, body string, status int, part string, headers ...string) (token admin.Login) {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), method, "http://"+g.Address(server.HTTP)+"/tokens"+path, strings.NewReader(body))
	check(t, err)
	if user, password, ok := strings.Cut(login, ":"); ok {
		request.SetBasicAuth(user, password)
	}
	for pair := range slices.Chunk(headers, 2) {
		request.Header.Set(pair[0], pair[1])
	}
	response, err := http.DefaultClient.Do(request)
	check(t, err)
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode != status || !strings.Contains(string(answer), part) {
		t.Errorf("%s %.100s as %s: %s %s, %v; want %d with %q", method, path+body, login, response.Status, answer, err, status, part)
	}
	_ = json.Unmarshal(answer, &token)
	return token
}

func TestIssuers(t *testing.T) {
	const backend, plain = "backend:secret", `{"agent": "agent"}`
	const rest = "  other: {databases: [shop]}\nqueries: {one: {statement: SELECT 1}, unlisted: {statement: SELECT 2}}\nissuers:\n"
	slow := "  slow: {password_hash: " + credential.New("hashed").Encode() + ", agents: [agent], calls_per_minute: 2}\n"
	setup := testgate.Setup{
		Server: dbtest.Newest(t, classify.Postgres), Listen: `http: "127.0.0.1:0"`, Policy: "queries: [one]",
		Tail: rest + slow + "  backend: {password: secret, agents: [agent], max_ttl: 10m}",
	}
	g := testgate.Start(t, setup)
	post := func(login, body string, status int, part string, headers ...string) admin.Login {
		t.Helper()
		return askTokens(t, g, login, http.MethodPost, "", body, status, part, headers...)
	}
	works := func(token admin.Login) bool {
		return g.OpenAs(t, token.User, token.Password).PingContext(t.Context()) == nil
	}

	token := post(backend, "\ufeff"+`{"agent": "agent", "principal": "ann", "set": {"a": "x", "b": 12345678901234567890}, "queries": ["one"], "tables": ["orders"]}`,
		http.StatusCreated, `"set":{"a":"x","b":"12345678901234567890"},"queries":["one"],"tables":["orders"],"dsn":"postgres://agent-`)
	if !works(token) || time.Until(token.Expires) > 10*time.Minute {
		t.Errorf("the token is %+v", token)
	}
	if !slices.ContainsFunc(g.Events(t), func(e evidence.Event) bool {
		return e.Type == "token" && e.Operator == "issuer:backend" && strings.HasPrefix(e.Client, "127.0.0.1:") && e.Principal == "ann" &&
			e.Details["issuer"] == "backend" && e.Details["user"] == token.User && e.Details["queries"] == "one" && e.Details["tables"] == "orders"
	}) {
		t.Errorf("the log has %+v", g.Events(t))
	}

	for _, login := range []string{"", "backend:", "backend:wrong", "slow:", testgate.Agent + ":" + testgate.Password, token.User + ":" + token.Password} {
		post(login, plain, http.StatusUnauthorized, "selectgate: ")
		askTokens(t, g, login, http.MethodDelete, "/"+token.User, "", http.StatusUnauthorized, "")
	}
	if works(admin.Login{User: "backend", Password: "secret"}) {
		t.Error("an issuer can read a database")
	}
	post(backend, plain, http.StatusForbidden, "another origin", "Origin", "http://page.example")
	post(backend, `{"agent": "other"}`, http.StatusForbidden, "only for agent")
	post(backend, `{"agent": "nobody"}`, http.StatusForbidden, "only for agent")
	post(backend, plain+strings.Repeat(" ", 64<<10), http.StatusRequestEntityTooLarge, "longer than")
	for further, part := range map[string]string{
		`"queries": []`: "is empty", `"tables": []`: "is empty", `"tables": null`: "is empty", `"tables": [""]`: "not empty", `"tables": [null]`: "not empty",
		`"tables": ["a.b.c"]`: "more than two parts", `"queries": ["unlisted"]`: "can only narrow", `"query": "one"`: "unknown field", `"probe": true`: "unknown field",
		`"queries": "one"`: "cannot read", `"ttl": "11m"`: "max_ttl", `"ttl": "600"`: "with its unit", `"ttl": "0s"`: "from 1s", `"set": {"a": ""}`: "is empty",
		`"set": {"a": null}`: "is empty", `"set": {"a": [1]}`: "cannot read", `"principal": "a\nb"`: "one line", `"agent": ""`: "names no agent",
		"\"principal\": \"\xff\"": "UTF-8", `"ttl": "1m"} {"ttl": "2m"`: "one value",
	} {
		post(backend, `{"agent": "agent", `+further+"}", http.StatusBadRequest, part)
	}

	first, second := post("slow:hashed", plain, http.StatusCreated, ""), post("slow:hashed", plain, http.StatusCreated, "")
	post("slow:hashed", plain, http.StatusTooManyRequests, "this issuer has used up its 2 calls a minute")
	operators, err := admin.Send(t.Context(), g.StateDir, admin.Request{Action: admin.Issue, Name: testgate.Agent, TTL: time.Hour})
	check(t, err)
	for _, user := range []string{token.User, operators.Login.User, testgate.Agent, "nobody"} {
		askTokens(t, g, "slow:hashed", http.MethodDelete, "/"+user, "", http.StatusNotFound, "no live token")
	}
	askTokens(t, g, "slow:hashed", http.MethodDelete, "/"+first.User, "", http.StatusNoContent, "")

	g.Restart(t)
	post("slow:hashed", plain, http.StatusTooManyRequests, "")
	if works(first) || !works(second) || !works(token) {
		t.Error("a revocation has ended the wrong tokens")
	}
	without := setup
	without.Tail = rest + slow
	g.Reconfigure(t, without)
	post(backend, plain, http.StatusUnauthorized, "")
	g.Reconfigure(t, setup)
	if works(token) || !works(second) || !works(operators.Login) {
		t.Error("the removal of an issuer has ended the wrong tokens")
	}
	if !slices.ContainsFunc(g.Events(t), func(e evidence.Event) bool { return strings.Contains(e.Details["changed"], "issuers.backend") }) {
		t.Error("the log does not show the change of issuers")
	}
}
