package personal

import (
	"strings"
	"testing"

	"github.com/selectgate/selectgate/internal/upstream"
)

func TestExamine(t *testing.T) {
	for _, c := range []struct {
		name   string
		family upstream.ColumnType
		values string
		want   string
	}{
		{"c", upstream.TextType, "4111111111111111|378282246310005", "card last4"},
		{"c", upstream.NumberType, "4111111111111111", "card nullify"},
		{"c", upstream.TextType, "4111111111111112|378282246310006", ""},
		{"c", upstream.TextType, "4111111111111111|4111111111111112|4111111111111113", ""}, // one in ten passes by chance
		{"c", upstream.TextType, "GB82 WEST 1234 5698 7654 32", "iban last4"},
		{"c", upstream.TextType, "GB83WEST12345698765432", ""},
		{"c", upstream.TextType, "12345678Z", "national_id deny"},
		{"c", upstream.TextType, "12345678A", ""},
		{"c", upstream.TextType, "| |a@example.com", "email email"},
		{"c", upstream.TextType, "ask a@example.com about her debt|none", "email redact"},
		{"email", upstream.TextType, "yes|no", ""},
		{"email", upstream.BooleanType, "", ""},
		{"phone", upstream.TextType, "a@example.com", "email email"},
		{"userPasswordHash", upstream.OtherType, "", "password deny"},
		{"password_changed_at", upstream.TextType, "", ""},
		{"ip_address", upstream.DocumentType, "", "ip nullify"},
		{"Lieferadresse", upstream.TextType, "", "address redact"},
		{"客户电话", upstream.TextType, "", "phone last4"},
		{"_1_", upstream.TextType, "\xff", ""},
	} {
		guess, found := Examine(upstream.ListedColumn{Name: c.name, Type: c.family}, strings.Split(c.values, "|"))
		if got := strings.TrimSpace(string(guess.Kind) + " " + guess.Suggestion); got != c.want || found != (c.want != "") {
			t.Errorf("%+v: %+v", c, guess)
		}
	}
}
