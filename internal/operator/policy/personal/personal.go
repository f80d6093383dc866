// Package personal guesses whether a column holds personal or secret data, from its name, its type and
// some of its values. It does no I/O, and nothing that it returns holds a value.
package personal

import (
	"fmt"
	"slices"
	"strings"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/upstream"
)

// A Kind is a kind of personal or secret data.
type Kind string

// The kinds.
const (
	Email      Kind = "email"
	Phone      Kind = "phone"
	Card       Kind = "card"
	IBAN       Kind = "iban" // or another number of a bank account
	NationalID Kind = "national_id"
	Address    Kind = "address"
	BirthDate  Kind = "birth_date"
	Password   Kind = "password" // or its hash
	Secret     Kind = "secret"   // a key or a token
	Name       Kind = "name"
	IP         Kind = "ip"
)

// Deny is the suggestion for a column that no mask suits. Any other is the name of a mask.
const Deny = "deny"

// kinds has what each kind is called in a reason, and what to do about a text column that holds only that.
var kinds = map[Kind]struct{ plural, suggestion string }{
	Email:      {"email addresses", string(classify.MaskEmail)},
	Phone:      {"phone numbers", string(classify.MaskLast4)},
	Card:       {"card numbers", string(classify.MaskLast4)},
	IBAN:       {"bank accounts", string(classify.MaskLast4)},
	NationalID: {"national ids", Deny},
	Address:    {"postal addresses", string(classify.MaskRedact)},
	BirthDate:  {"dates of birth", string(classify.MaskNullify)},
	Password:   {"passwords or their hashes", Deny},
	Secret:     {"keys or tokens", Deny},
	Name:       {"people's names", string(classify.MaskRedact)},
	IP:         {"IP addresses", string(classify.MaskRedact)},
}

// A Guess is what a column seems to hold.
type Guess struct {
	Kind               Kind
	Suggestion, Reason string
}

// Examine guesses at a column. With no values it goes by the name and the type alone.
func Examine(column upstream.ListedColumn, values []string) (Guess, bool) {
	values = slices.DeleteFunc(slices.Clone(values), func(value string) bool { return strings.TrimSpace(value) == "" })
	named := byName(column)
	if named != "" && !plausible(named, values) {
		named = ""
	}
	seen := byValues(values)
	if named == "" && seen.kind == "" {
		return Guess{}, false
	}
	guess := Guess{Kind: named, Reason: "its name suggests " + kinds[named].plural}
	// A few values of another kind do not outweigh the name.
	if seen.kind != "" && (named == "" || named == seen.kind || seen.whole) {
		verb := "contain"
		if seen.whole {
			verb = "look like"
		}
		guess = Guess{Kind: seen.kind, Reason: fmt.Sprintf("%d of %d sampled values %s %s", seen.count, len(values), verb, kinds[seen.kind].plural)}
		if named == seen.kind {
			guess.Reason += ", as its name suggests"
		}
	}
	switch guess.Suggestion = kinds[guess.Kind].suggestion; {
	case guess.Suggestion == Deny:
	case column.Type != upstream.TextType: // which any named mask makes NULL
		guess.Suggestion = string(classify.MaskNullify)
	case seen.kind != "" && !seen.whole: // a partial mask would show some of the text around them
		guess.Suggestion = string(classify.MaskRedact)
	}
	return guess, true
}

// WorthSampling reports whether the values of a column can change the guess.
func WorthSampling(column upstream.ListedColumn) bool {
	return column.Type == upstream.TextType || column.Type == upstream.DocumentType || column.Type == upstream.NumberType
}
