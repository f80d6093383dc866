package config_test

import (
	"strings"
	"testing"

	"github.com/selectgate/selectgate/internal/config"
	"github.com/selectgate/selectgate/internal/gate/login/credential"
)

const twoAgents = `databases: {shop: {dsn: "postgres://u:p@127.0.0.1/shop"}}
agents: {a: {databases: [shop], password: a-secret}, b: {databases: [shop], limits: {calls_per_minute: 5, per_token: {max_running: 3}}}}
`

func TestABadIssuerIsRefusedWithItsLine(t *testing.T) {
	for issuer, want := range map[string]string{
		"i: {agents: [a]}": "exactly one of", "i: {password: p}": "has no agent", "i: {password: p, agents: [c]}": "list some of [a, b]",
		"a: {password: p, agents: [b]}": "name of an agent", `"i:j": {password: p, agents: [a]}`: "colon",
		"i: {password: p, agents: [a], max_ttl: 31d}": "ceiling", "i: {password: p, agents: [a], max_ttl: 5ms}": "at least 1s",
		"i: {password: a-secret, agents: [b]}":                                         "password of the agent a",
		"i: {password_hash: " + credential.New("a-secret").Encode() + ", agents: [b]}": "password of the agent a",
	} {
		_, err := config.Parse([]byte(twoAgents+"issuers: {"+issuer+"}"), "c.yaml")
		if err == nil || !strings.Contains(err.Error(), want) || !strings.HasPrefix(err.Error(), "c.yaml:3: issuers.") || strings.Contains(err.Error(), "a-secret") {
			t.Errorf("%s: got %v, want %q", issuer, err, want)
		}
	}
}

func TestSharesAreInheritedKeyByKeyAndRecordedWithIssuers(t *testing.T) {
	cfg, err := config.Parse([]byte(twoAgents+"limits: {per_token: {calls_per_minute: 60}}\nissuers: {i: {password: i-secret, agents: [a]}}"), "c.yaml")
	if err != nil {
		t.Fatal(err)
	}
	a, b := cfg.Agents["a"].Limits.OfToken(), cfg.Agents["b"].Limits.OfToken()
	if a.CallsPerMinute != 60 || a.MaxRunning != 4 || b.CallsPerMinute != 5 || b.MaxRunning != 3 {
		t.Errorf("the shares are %+v and %+v", a, b)
	}
	if !strings.Contains(cfg.Policy, `"issuers":{"i":{"agents":["a"],"calls_per_minute":120,"max_ttl":"1h"}}`) || !strings.Contains(cfg.Policy, `"per_token":{`) {
		t.Errorf("the recorded policy is %s", cfg.Policy)
	}
	if _, err := config.Parse([]byte(twoAgents+"limits: {per_token: {max_rows: 5}}"), "c.yaml"); err == nil {
		t.Error("a limit on a call is taken for a share")
	}
}
