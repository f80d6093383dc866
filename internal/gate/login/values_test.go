package login

import (
	"maps"
	"reflect"
	"slices"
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

func TestTermsTravelWithTheirTokenWhereOlderReleasesDoNotLook(t *testing.T) {
	for _, grant := range []Grant{
		{Values: Values{"customer": "3"}}, {Narrowing: Narrowing{Queries: []string{"q"}}}, {Narrowing: Narrowing{Tables: []string{"t"}}}, {Issuer: "backend"},
	} {
		grant.Agent, grant.TTL = "bare", time.Hour
		testTravel(t, grant)
	}
}

func testTravel(t *testing.T, grant Grant) {
	here, there := newFixture(t), newFixture(t)
	agent := &config.Agent{Policy: &classify.Policy{Queries: []*classify.Query{{Name: "q"}}}, Issuers: []string{"backend"}}
	here.set("bare", agent)
	there.set("bare", agent)
	token, _, err := here.Issue(grant)
	here.must(err)
	here.restart()
	facts, _, err := here.Merge(fleet.Facts{}, time.Now())
	here.must(err)
	_, _, err = there.Merge(facts, time.Now())
	there.must(err)
	for _, f := range []*fixture{here, there} {
		if got, ok := f.Lookup(token.User); !ok || !maps.Equal(got.Values, grant.Values) || !reflect.DeepEqual(got.Narrowing, grant.Narrowing) || got.Issuer != grant.Issuer {
			t.Errorf("%+v has become %+v, %t", grant, got, ok)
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

func TestALoginHasOnlyTheDatabasesOnWhichItCanRunSomething(t *testing.T) {
	cfg, err := config.Parse([]byte(`databases: {a: {dsn: "postgres://u@127.0.0.1/a"}, b: {dsn: "postgres://u@127.0.0.1/b"}}
queries: {q: {database: b, statement: SELECT 1}}
agents: {x: {databases: [a, b], queries: [q]}}`), "c.yaml")
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct{ queries, tables, want []string }{
		{want: []string{"a", "b"}}, {queries: []string{"q"}, want: []string{"b"}}, {queries: []string{"gone"}}, {[]string{"q"}, []string{"t"}, []string{"a", "b"}},
	} {
		if got := (&Login{Narrowing: Narrowing{c.queries, c.tables}}).Databases(cfg.Agents["x"]); !slices.Equal(got, c.want) {
			t.Errorf("%+v: got %q", c, got)
		}
	}
}
