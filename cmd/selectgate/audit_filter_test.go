package main

import (
	"slices"
	"testing"
)

func TestListsAreCutOutsideQuotes(t *testing.T) {
	for _, c := range []struct {
		flag, value string
		want        []string
	}{
		{"agent", "a, b", []string{"a", "b"}},
		{"database", `"a,b",c`, []string{"a,b", "c"}},
		{"principal", `"cn=ann,ou=sales"`, []string{"cn=ann,ou=sales"}},
		{"principal", `Ann "A" O'Neil`, []string{`Ann "A" O'Neil`}},
		{"principal", `""`, []string{""}},
		{"table", "\"a,b\",shop.`c,d`", []string{`"a,b"`, "shop.`c,d`"}},
	} {
		if got, err := readList(c.flag, []string{c.value}); err != nil || !slices.Equal(got, c.want) {
			t.Errorf("--%s %s: got %q, %v", c.flag, c.value, got, err)
		}
	}
}
