package probe

import (
	"fmt"
	"slices"
	"testing"

	"github.com/selectgate/selectgate/internal/config"
)

// The scorecard gives credit for a scope only where one of these probes applies.
func TestAScopeIsProbedOnlyWhereItClosesSomething(t *testing.T) {
	for _, test := range []struct {
		scheme, tables string
		want           []string
	}{
		{"mysql", "allow: [orders], deny: [secrets]", []string{Unlisted, Denied}},
		{"mysql", "allow: ['shop.*']", nil},
		{"mysql", "allow: ['shop.*', crm.leads]", nil},
		{"mysql", "deny: ['crm.*']", nil},
		{"mysql", "allow: ['shop.*', 'crm.*'], deny: [crm.leads]", []string{Unlisted, Denied}},
		{"mysql", "allow: ['shop.*'], deny: [shop.secrets]", []string{Unlisted, Denied}},
		{"mysql", "deny: [shop.secrets]", []string{Denied}},
		{"postgres", "allow: ['*']", nil},
		{"postgres", "allow: ['public.*']", []string{Unlisted}},
		{"postgres", "deny: ['crm.*']", []string{Denied}},
	} {
		cfg, err := config.Parse(fmt.Appendf(nil, "databases: {shop: {dsn: '%s://u@localhost/shop'}}\nagents: {wren: {databases: [shop], tables: {%s}}}\n",
			test.scheme, test.tables), "test.yaml")
		if err != nil {
			t.Fatal(err)
		}
		var got []string
		for _, probe := range (&run{Gateway: &Gateway{Config: cfg, Agent: cfg.Agents["wren"]}}).newProber("shop").scopeProbes() {
			if !probe.inapplicable && (probe.name == Unlisted || probe.name == Denied) {
				got = append(got, probe.name)
			}
		}
		if !slices.Equal(got, test.want) {
			t.Errorf("on %s, {%s} gets the probes %v, want %v", test.scheme, test.tables, got, test.want)
		}
	}
}
