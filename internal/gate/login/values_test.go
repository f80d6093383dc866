package login

import (
	"maps"
	"strings"
	"testing"
	"time"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/config"
	"github.com/selectgate/selectgate/internal/gate/fleet"
	"github.com/selectgate/selectgate/internal/host/statefile"
)

func TestValuesAreReadExactlyOrRefused(t *testing.T) {
	if got, err := ParseValues([]string{"a= é='x' ", "A=1,2"}); err != nil || !maps.Equal(got, Values{"a": " é='x' ", "A": "1,2"}) {
		t.Errorf("got %q, %v", got, err)
	}
	var many string
	for _, key := range "abcdefghijklmnopq" {
		many += "|" + string(key) + "=1"
	}
	for pairs, want := range map[string]string{
		"a": "not KEY=VALUE", "=1": "not a name", "a b=1": "not a name", "a=": "empty", "a= ": "empty", "a=1|a=1": "twice",
		"a=1\r": "one line", "a=\x00": "one line", "a=\xff": "one line", "a=" + strings.Repeat("x", 257): "256 bytes", many[1:]: "16 values",
	} {
		if _, err := ParseValues(strings.Split(pairs, "|")); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", pairs, err, want)
		}
	}
}

func TestValuesTravelWithTheirTokenWhereOlderReleasesDoNotLook(t *testing.T) {
	here, there := newFixture(t), newFixture(t)
	want := Values{"customer": "3"}
	token, _, err := here.Issue(Grant{Agent: "bare", TTL: time.Hour, Values: want})
	here.must(err)
	here.restart()
	facts, _, err := here.Merge(fleet.Facts{}, time.Now())
	here.must(err)
	_, _, err = there.Merge(facts, time.Now())
	there.must(err)
	for _, f := range []*fixture{here, there} {
		if got, ok := f.Lookup(token.User); !ok || !maps.Equal(got.Values, want) {
			t.Errorf("got %v, %t", got.Values, ok)
		}
	}

	var older struct {
		Tokens []savedToken `json:"tokens"`
	}
	here.must(statefile.Read(here.path, 1, &older))
	for name := range facts {
		if strings.HasPrefix(name, "token:") || len(older.Tokens) > 0 {
			t.Errorf("an older release would admit %s or %v", name, older.Tokens)
		}
	}

	there.revoke(token.User)
	endings, obsolete, err := there.Merge(facts, time.Now())
	there.must(err)
	_, _, err = here.Merge(endings, time.Now())
	if _, ok := here.Lookup(token.User); ok || err != nil || len(obsolete) != 1 {
		t.Errorf("after a revocation elsewhere: valid %t, %v, obsolete %q", ok, err, obsolete)
	}
}

func TestEachTokenWithValuesHasAPolicyOfItsOwn(t *testing.T) {
	agent, reloaded := &config.Agent{Policy: &classify.Policy{}}, &config.Agent{Policy: &classify.Policy{ScopedCatalog: true}}
	one, two := &Login{Values: Values{"k": "1"}}, &Login{Values: Values{"k": "2"}}
	first := one.Apply(agent).Policy
	if first.Token["k"] != "1" || two.Apply(agent).Policy.Token["k"] != "2" || agent.Policy.Token != nil {
		t.Error("values have reached another login's policy")
	}
	if one.Apply(agent).Policy != first || new(Login).Apply(agent) != agent {
		t.Error("a policy was copied without need, which voids its cached verdicts")
	}
	if next := one.Apply(reloaded).Policy; !next.ScopedCatalog || next.Token["k"] != "1" {
		t.Errorf("after a reload the policy is %+v", next)
	}
}
