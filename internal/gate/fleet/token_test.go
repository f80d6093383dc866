package fleet_test

import (
	"encoding/json"
	"net/http"
	"strings"
	"testing"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/server"
	"github.com/selectgate/selectgate/internal/server/admin"
	"github.com/selectgate/selectgate/internal/testing/dbtest"
)

func (g *gateway) asIssuer(method, path, body string) (status int, token admin.Login) {
	g.t.Helper()
	request, err := http.NewRequestWithContext(g.t.Context(), method, "http://backend:secret@"+g.Address(server.HTTP)+path, strings.NewReader(body))
	must(g.t, err)
	response, err := http.DefaultClient.Do(request)
	must(g.t, err)
	defer response.Body.Close()
	_ = json.NewDecoder(response.Body).Decode(&token) // not every answer has one
	return response.StatusCode, token
}

func TestAnIssuersTokensTheirSharesAndItsRateHoldAcrossTheFleet(t *testing.T) {
	t.Parallel()
	p := plan{
		db: database(t, classify.Postgres), url: startStore(t).URL(), limits: "per_token: {rows_per_hour: 100}",
		tail: "issuers: {backend: {password: secret, agents: [agent], calls_per_minute: 3}}",
	}
	a, b := p.start(t), p.start(t)
	_, greedy := a.asIssuer(http.MethodPost, "/tokens", `{"agent": "agent", "tables": ["items"]}`)
	_, narrow := b.asIssuer(http.MethodPost, "/tokens", `{"agent": "agent", "tables": ["others"]}`)
	_, plain := a.asIssuer(http.MethodPost, "/tokens", `{"agent": "agent"}`)
	if status, _ := b.asIssuer(http.MethodPost, "/tokens", `{"agent": "agent"}`); status != http.StatusTooManyRequests {
		t.Errorf("a fourth token in a minute gets the status %d", status)
	}
	wantError(t, a.visit(narrow.User, narrow.Password), "not among this token's tables")

	got := 0
	for _, g := range []*gateway{a, b} {
		conn, err := g.OpenAs(t, greedy.User, greedy.Password).Conn(t.Context())
		must(t, err)
		count, _ := read(conn, 80)
		got += count
		must(t, conn.Close())
	}
	if got <= 80 || got > 100 {
		t.Errorf("a token with a share of 100 rows has read %d from two gateways", got)
	}
	must(t, b.visit(plain.User, plain.Password))

	if status, _ := b.asIssuer(http.MethodDelete, "/tokens/"+greedy.User, ""); status != http.StatusNoContent {
		t.Errorf("revoking another gateway's token gets the status %d", status)
	}
	wantError(t, a.visit(greedy.User, greedy.Password), noPassword)
	p.tail = ""
	a.write(p)
	a.do(admin.Reload, "")
	dbtest.Eventually(t, "the issuer's removal to reach the other gateway", func() bool { return says(b.visit(plain.User, plain.Password), noPassword) })
}
