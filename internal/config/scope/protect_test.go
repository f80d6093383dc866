package scope

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/selectgate/selectgate/classify"
)

// protecting makes a policy of entries such as "deny t.c", "redact t.c", "filter t" and "trust t". Each has its number as its line.
func protecting(t *testing.T, policy *classify.Policy, entries ...string) *classify.Policy {
	t.Helper()
	for i, entry := range entries {
		verb, text, _ := strings.Cut(entry, " ")
		column, err := classify.ParseColumnPattern(text)
		switch verb {
		case "filter":
			policy.Filters, err = append(policy.Filters, classify.Filter{Pattern: policyOf(t, text, "").AllowTables[0], Line: i + 1}), nil
		case "trust":
			policy.TrustTables, err = append(policy.TrustTables, policyOf(t, text, "").AllowTables[0]), nil
		case "deny":
			policy.DenyColumns = append(policy.DenyColumns, classify.DeniedColumn{Pattern: column, Line: i + 1})
		default:
			policy.Masks = append(policy.Masks, classify.Mask{Pattern: column, Kind: classify.MaskKind(verb), Line: i + 1})
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	return policy
}

func people(name string) *Relation {
	r := relation(name)
	r.Columns, r.Generated = []string{"id", "Email", "domain"}, map[string][]string{"domain": {"Email"}}
	return r
}

func TestProtect(t *testing.T) {
	child, system := people("app.child"), people("sys.people")
	child.Parents, system.System = []classify.Table{{Schema: "app", Name: "people"}}, true
	for _, test := range []struct {
		relation      *Relation
		entries, want string
	}{
		{people("app.people"), "deny other.id,filter other", "nothing"},
		{people("app.people"), "redact *.*.id,deny people.i*", "denied:2 - -"},
		{people("app.people"), "redact *.*.id,last4 app.people.id,email *.id", "last4:2 - -"},
		{people("app.people"), "redact *.*.id,redact app.*.id", "redact:1 - -"},
		{people("app.people"), "redact *.*.id,last4 app.people.*", "denied:1 last4:2 last4:2"},
		{people("app.people"), "email people.email", "- email:1 denied:1"},
		{people("app.people"), `email people."email"`, "nothing"},
		{people("app.people"), "email people.email,redact people.domain", "- email:1 redact:2"},
		{people("app.people"), "filter app.*,filter people", "- - - 1 2"},
		{child, "filter people,deny people.id", "denied:2 - - 1"},
		{system, "deny *.*.id,filter *", "nothing"},
		{system, "deny sys.people.id", "denied:1 - -"},
	} {
		got := []string{"nothing"}
		if p := Protect(protecting(t, &classify.Policy{}, strings.Split(test.entries, ",")...), test.relation); p != nil {
			got = nil
			for _, c := range p.Columns {
				switch {
				case c.Denied:
					got = append(got, fmt.Sprint("denied:", c.Line))
				case c.Mask != nil:
					got = append(got, fmt.Sprint(c.Mask.Kind, ":", c.Line))
				default:
					got = append(got, "-")
				}
			}
			for _, filter := range p.Filters {
				got = append(got, fmt.Sprint(filter.Line))
			}
		}
		if strings.Join(got, " ") != test.want {
			t.Errorf("%s under %s: got %v, want %s", test.relation.Table, test.entries, got, test.want)
		}
	}
}

func TestSideDoors(t *testing.T) {
	table := people("hr.people")
	whole, narrow, opaque, stats := relation("app.whole", table), relation("app.narrow", table), relation("app.opaque"), relation("sys.stats")
	narrow.Uses, opaque.Opaque, stats.Leaks = map[classify.Table][]string{table.Table: {"id"}}, true, "sampled values"
	outer := relation("app.outer", whole)
	parent, child := people("app.parent"), people("app.child")
	parent.Kin, child.Kin, child.Parents, child.Bounded = []classify.Table{child.Table}, []classify.Table{parent.Table}, []classify.Table{parent.Table}, []string{"id"}

	for _, test := range []struct {
		relation             *Relation
		allow, entries, want string
	}{
		{table, "", "email people.email", ""},
		{table, "", "redact *.*.id,last4 hr.people.*", "lines 1 and 2"},
		{narrow, "", "email people.email", ""},
		{narrow, "", "filter people", "reads hr.people without its row filter"},
		{whole, "", "email people.email", "reads the masked column Email of hr.people"},
		{whole, "app.whole", "deny people.email", "reads the denied column Email of another table"},
		{whole, "app.*", "deny people.email", "exposes another table"},
		{whole, "app.whole", "deny people.email,trust whole", ""},
		{outer, "", "email people.email", "masked column"},
		{outer, "", "email people.email,trust whole", ""},
		{opaque, "app.opaque", "filter people", "cannot see"},
		{opaque, "", "filter people,trust opaque", ""},
		{stats, "sys.stats", "filter people", "shows sampled values"},
		{parent, "", "email *.*.email,filter parent", ""},
		{parent, "", "email child.email", "partition or child"},
		{parent, "", "filter child", "partition or child"},
		{parent, "", "deny parent.id", ""},
		{child, "", "email parent.email", ""},
		{child, "", "deny parent.id", "hidden column id"},
	} {
		policy := protecting(t, policyOf(t, test.allow, ""), strings.Split(test.entries, ",")...)
		refusal := Check(policy, test.relation, nil)
		if Readable(policy, test.relation) != (refusal == nil) || (refusal == nil) != (test.want == "") || refusal != nil && !strings.Contains(refusal.Reason, test.want) {
			t.Errorf("%s under %q, %s: got %v, want %q", test.relation.Table, test.allow, test.entries, refusal, test.want)
		}
	}
	if got := Behind(outer); !slices.Equal(got, []classify.Table{whole.Table, table.Table}) {
		t.Errorf("behind the view are %v", got)
	}
}

func TestATokensNumberHasOneSpelling(t *testing.T) {
	for value, want := range map[string]bool{
		"3": true, "-30": true, "0": true, "0.25": true,
		"": false, "03": false, "+3": false, "\x203": false, "3\n": false, "3.0": false, "3e0": false, "3f9a": false, "0x3": false, "1_0": false, "-0": false, "NaN": false,
		"3." + strings.Repeat("0", 90) + "1": false,
	} {
		policy := &classify.Policy{Token: map[string]string{"k": value}}
		if got, refusal := TokenValue(policy, classify.Table{Name: "t"}, "k", true); (refusal == nil) != want || want && got != value {
			t.Errorf("%q: got %q, %v", value, got, refusal)
		}
	}
}
