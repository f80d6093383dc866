package scope

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/selectgate/selectgate/classify"
)

func policyOf(t *testing.T, allow, deny string) *classify.Policy {
	t.Helper()
	parse := func(words string) (patterns []classify.Pattern) {
		for word := range strings.FieldsSeq(words) {
			pattern, err := classify.ParsePattern(word)
			if err != nil {
				t.Fatal(err)
			}
			patterns = append(patterns, pattern)
		}
		return patterns
	}
	return &classify.Policy{AllowTables: parse(allow), DenyTables: parse(deny)}
}

func relation(name string, reads ...*Relation) *Relation {
	schema, name, _ := strings.Cut(name, ".")
	return &Relation{Table: classify.Table{Schema: schema, Name: name}, Reads: reads}
}

func TestCheck(t *testing.T) {
	secrets := relation("hr.secrets")
	view := relation("app.view", secrets)
	outer := relation("app.outer", view)
	system, hashes, opaque, parent, ring := relation("sys.tables"), relation("sys.hashes"), relation("app.opaque"), relation("app.parent"), relation("app.ring")
	system.System, hashes.System, hashes.Holds, opaque.Opaque = true, true, "passwords", true
	parent.Kin, ring.Reads = []classify.Table{secrets.Table}, []*Relation{relation("app.back", ring, secrets)}

	for _, test := range []struct {
		name, allow, deny string
		relation          *Relation
		want              string
	}{
		{"no scope", "", "", outer, ""},
		{"deny wins", "hr.secrets", "hr.*", secrets, "hr.secrets is outside"},
		{"not allowed", "app.*", "", secrets, "hr.secrets is outside"},
		{"view over a denied table", "", "secrets", outer, "app.outer exposes hr.secrets"},
		{"view over a table that is not allowed", "app.*", "", view, "app.view exposes hr.secrets"},
		{"view that is named", "app.view", "secrets", view, ""},
		{"view over one that is named", "app.* app.view", "secrets", outer, ""},
		{"cycle", "", "other", ring, ""},
		{"denied table behind a cycle", "", "secrets", ring, "exposes hr.secrets"},
		{"kin need no allow", "app.*", "", parent, ""},
		{"denied kin", "app.*", "secrets", parent, "exposes hr.secrets"},
		{"catalogs need no allow", "app.*", "", system, ""},
		{"denied catalog", "", "sys.*", system, "is outside"},
		{"sensitive with no scope", "", "", relation("app.v", hashes), "holds passwords"},
		{"sensitive under a wildcard", "sys.*", "", hashes, "holds passwords"},
		{"sensitive and named", "sys.hashes", "", hashes, ""},
		{"opaque with no scope", "", "", opaque, ""},
		{"opaque under a scope", "", "secrets", opaque, "cannot see"},
		{"opaque and named", "app.opaque", "", opaque, ""},
	} {
		t.Run(test.name, func(t *testing.T) {
			refusal := Check(policyOf(t, test.allow, test.deny), test.relation, nil)
			if (refusal == nil) != (test.want == "") || refusal != nil && (refusal.Rule != classify.RuleTable || !strings.Contains(refusal.Reason, test.want)) {
				t.Errorf("got %v, want %q", refusal, test.want)
			}
		})
	}
}

func TestSuggestPutsSimilarReadableTablesFirst(t *testing.T) {
	denied := relation("app.order_secrets")
	others := []*Relation{denied, relation("app.order_view", denied), relation("app.orders")}
	for i := range 20 {
		others = append(others, relation(fmt.Sprint("app.a", i)))
	}
	got := Suggest(policyOf(t, "", "*secrets"), denied.Table, slices.Values(others))
	if !strings.HasPrefix(got, "tables you may read include app.orders, app.a0,") || strings.Count(got, "app.") != maxSuggestions {
		t.Errorf("got %q", got)
	}
	if got := Suggest(policyOf(t, "shop.*", ""), denied.Table, slices.Values(others)); got != "you may read tables that match shop.*" {
		t.Errorf("with none to suggest, got %q", got)
	}
}

func TestATokensTablesOnlyTakeAway(t *testing.T) {
	random := rand.New(rand.NewPCG(16, 2))
	words := strings.Fields("* app.* sys.* hr.* app.view app.opaque app.plain hr.secrets sys.hashes sys.tables view")
	some := func(least int) (list string) {
		for range least + random.IntN(3) {
			list += " " + words[random.IntN(len(words))]
		}
		return list
	}
	secrets, system, hashes, opaque := relation("hr.secrets"), relation("sys.tables"), relation("sys.hashes"), relation("app.opaque")
	system.System, hashes.System, hashes.Holds, opaque.Opaque = true, true, "passwords", true
	kept := 0
	for range 2000 {
		agent := policyOf(t, some(0), some(0))
		token := *agent
		token.TokenTables = policyOf(t, some(1), "").AllowTables
		for _, r := range []*Relation{secrets, system, hashes, opaque, relation("app.plain"), relation("app.view", secrets)} {
			if !Readable(&token, r) {
				continue
			}
			if kept++; !Readable(agent, r) || r != system && !admits(token.TokenTables, r.Table) {
				t.Fatalf("%v is open under %v, for the agent %+v", r.Table, token.TokenTables, agent)
			}
		}
	}
	if kept < 1000 {
		t.Errorf("only %d reads were allowed", kept)
	}
}
