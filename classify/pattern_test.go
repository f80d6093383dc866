package classify

import (
	"regexp"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestPatternMatchesAndNames(t *testing.T) {
	for _, test := range []struct {
		pattern        string
		table          Table
		matches, names bool
	}{
		{"public.orders", Table{"public", "orders"}, true, true},
		{" public . orders ", Table{"public", "orders"}, true, true},
		{"PUBLIC.Orders", Table{"public", "ORDERS"}, true, true},
		{"public.orders", Table{"public", "orders2"}, false, false},
		{"public.orders", Table{"other", "orders"}, false, false},
		{"public.orders", Table{"", "orders"}, false, false},
		{"orders", Table{"other", "orders"}, true, true},
		{"*.orders", Table{"other", "orders"}, true, false},
		{"public.*", Table{"public", "a.b"}, true, false},
		{"log_*_raw", Table{"public", "log_2024_raw"}, true, false},
		{"log_*_raw", Table{"public", "log_raw"}, false, false},
		{`public."Orders"`, Table{"public", "Orders"}, true, true},
		{`public."Orders"`, Table{"public", "orders"}, false, false},
		{`"a.b"."c""d"`, Table{"a.b", `c"d`}, true, true},
		{"`shop`.`a``b`", Table{"shop", "a`b"}, true, true},
		{`public."*"`, Table{"public", "orders"}, false, false},
		{`public."*"`, Table{"public", "*"}, true, true},
		{"ÄRGER", Table{"public", "ärger"}, true, true},
	} {
		pattern, err := ParsePattern(test.pattern)
		if err != nil {
			t.Errorf("%s: %v", test.pattern, err)
			continue
		}
		if matches, names := pattern.Matches(test.table), pattern.Names(test.table); matches != test.matches || names != test.names {
			t.Errorf("%s on %s: matches %t and names %t, want %t and %t", pattern, test.table, matches, names, test.matches, test.names)
		}
	}
}

func TestBadPatternsAreExplained(t *testing.T) {
	for pattern, want := range map[string]string{
		"":            "empty name",
		"public.":     "empty name",
		".orders":     "empty name",
		"a.b.c":       "more than two parts",
		"public.log%": "only wildcard is *",
		"a, b":        "comma",
		`"orders`:     "not closed",
		`""`:          "empty",
		`"a"b`:        "runs into",
	} {
		if _, err := ParsePattern(pattern); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want an error with %q", pattern, err, want)
		}
	}
}

func TestWildcardsAgreeWithRegularExpressions(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text, name := rapid.StringMatching(`[abB*]{1,6}`).Draw(t, "pattern"), rapid.StringMatching(`[aAb]{1,6}`).Draw(t, "name")
		pattern, err := ParsePattern(text)
		if err != nil {
			t.Fatal(err)
		}
		want := regexp.MustCompile("(?i)^" + strings.ReplaceAll(text, "*", ".*") + "$").MatchString(name)
		if got := pattern.Matches(Table{"public", name}); got != want {
			t.Fatalf("matches = %t, want %t", got, want)
		}
	})
}

func TestAllowsFunctionByNameOrBySchemaAndName(t *testing.T) {
	policy := Policy{AllowFunctions: []string{"Net_Of_Tax", "billing.rate"}}
	for function, want := range map[Table]bool{
		{"any", "net_of_tax"}: true, {"billing", "rate"}: true, {"public", "rate"}: false, {"", "rate"}: false, {"billing", "net"}: false,
	} {
		if got := policy.AllowsFunction(function.Schema, function.Name); got != want {
			t.Errorf("%s: %t, want %t", function, got, want)
		}
	}
}
