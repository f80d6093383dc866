package export

import (
	"slices"
	"testing"
	"time"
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

func TestTimesAsPeopleWriteThem(t *testing.T) {
	now := time.Date(2026, 4, 10, 12, 0, 0, 0, time.UTC)
	for text, want := range map[string]string{
		"2026-03-31": "2026-04-01T00:00:00Z", "2026-03-31T09:00:00+02:00": "2026-03-31T07:00:00Z", "2026-03-31 09:30": "2026-03-31T09:30:00Z",
		"24h": "2026-04-09T12:00:00Z", "1h 30m": "2026-04-10T10:30:00Z", "9d": "2026-04-01T12:00:00Z", "1w": "2026-04-03T12:00:00Z",
		"1d12h": "2026-04-09T00:00:00Z", "2 days": "2026-04-08T12:00:00Z", "3M": "",
		"": "", "24": "", "0": "", "-1h": "", "yesterday": "", "2026-02-30": "", "03/04/2026": "",
	} {
		got, err := ParseTime(text, now, true)
		if (err != nil) != (want == "") || err == nil && got.Format(time.RFC3339) != want {
			t.Errorf("%q gave %v, %v; want %q", text, got, err, want)
		}
	}
	if got, _ := ParseTime("2026-03-31", now, false); got.Format(time.RFC3339) != "2026-03-31T00:00:00Z" {
		t.Errorf("a date begins a period at %v", got)
	}
}
