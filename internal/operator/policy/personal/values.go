package personal

import (
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"sync"
)

// A form is a way in which values of a kind are written.
type form struct {
	kind    Kind
	pattern *regexp.Regexp
	// valid, if set, checks a match further.
	valid func(match string) bool
	// telling is set if the form is not met by chance, so that it counts even in one value, or within other text.
	telling bool
}

// forms are tried in order. They are compiled at first use, which a gateway never makes.
var forms = sync.OnceValue(func() []form {
	return []form{
		{Password, regexp.MustCompile(`(?:\$(?:2[abxy]?|argon2(?:id?|d)|scrypt|pbkdf2[\w-]*|[156y]|[PH])\$|pbkdf2[_:]sha\d+[$:]|SCRAM-SHA-256\$|\{S?SHA\d*\})\S{12,}`), nil, true},
		{Password, regexp.MustCompile(`\*[0-9A-F]{40}|md5[0-9a-f]{32}`), nil, false},
		{Secret, regexp.MustCompile(`(?s)-----BEGIN [A-Z ]*PRIVATE KEY.*|\beyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*|\b[a-z][a-z0-9+]*://[^\s/:@]*:[^\s/@]+@\S+|` +
			`\b(?:[sr]k_(?:live|test)_|sk-|gh[pousr]_|github_pat_|glpat-|xox[abpr]-|AIza)[\w-]{16,}|\b(?:AKIA|ASIA)[A-Z0-9]{16}\b`), nil, true},
		{Email, regexp.MustCompile(`[\pL\pN._%+'-]+@[\pL\pN-]+(?:\.[\pL\pN-]+)*\.\pL{2,}`), nil, true},
		{IBAN, regexp.MustCompile(`\b[A-Z]{2}\d{2}(?: ?[A-Z0-9]{4}){2,7}(?: ?[A-Z0-9]{1,3})?\b`), isIBAN, true},
		{Card, regexp.MustCompile(`\b\d{4}[ -](?:\d{4}[ -]\d{4}[ -]\d{4}|\d{6}[ -]\d{4,5})\b`), isCard, true},
		{Card, regexp.MustCompile(`\d{14,19}`), isCard, false},
		// The United States, the United Kingdom, Italy, Brazil, France and China.
		{NationalID, regexp.MustCompile(`\d{3}-\d{2}-\d{4}|[A-Z]{2} ?\d{2} ?\d{2} ?\d{2} ?[A-D]|[A-Z]{6}\d{2}[A-Z]\d{2}[A-Z]\d{3}[A-Z]|\d{3}\.\d{3}\.\d{3}-\d{2}|` +
			`[12] \d{2} \d{2} \d[\dAB] \d{3} \d{3} \d{2}|[1-8]\d{5}(?:19|20)\d{2}[01]\d[0-3]\d{4}[\dX]`), nil, false},
		{NationalID, regexp.MustCompile(`\d{8}[A-Z]`), isDNI, false},
		{Phone, regexp.MustCompile(`\+[1-9](?:[ ().-]{0,2}\d){7,14}|\(\d{3}\) ?\d{3}-\d{4}|[2-9]\d{2}[.-]\d{3}[.-]\d{4}`), nil, false},
		{IP, regexp.MustCompile(`[0-9a-fA-F.:]{7,}(?:/\d+)?`), isIP, false},
		{Address, regexp.MustCompile(`(?i)\d+[a-z]?,? (?:.+ )?(?:street|st|road|rd|avenue|ave|lane|ln|drive|boulevard|blvd|way|court|rue|place)\b.*|` +
			`(?:calle|avenida|rua|via|piazza) .+ \d+.*|.+(?:straße|strasse|str\.|weg|gasse|straat|laan|gatan) \d+.*`), nil, false},
	}
})

// A sighting counts the values that have one kind.
type sighting struct {
	kind  Kind
	count int
	// whole is set if most values are of that kind and hold nothing else.
	whole bool
}

// byValues returns the kind that most values have, or else a telling one that some of them hold.
func byValues(values []string) (best sighting) {
	whole, within := map[Kind]int{}, map[Kind]int{}
	for _, value := range values {
		value = strings.TrimSpace(value)
		for _, f := range forms() {
			match := f.pattern.FindString(value)
			if match == "" || match != value && !f.telling || f.valid != nil && !f.valid(match) {
				continue
			}
			if match == value {
				whole[f.kind]++
			}
			if f.telling {
				within[f.kind]++
			}
			break
		}
	}
	for _, f := range forms() {
		// One random number in ten passes for a card's, so a majority is asked for.
		if 2*whole[f.kind] > len(values) {
			return sighting{f.kind, whole[f.kind], true}
		}
		if within[f.kind] > best.count {
			best = sighting{f.kind, within[f.kind], false}
		}
	}
	return best
}

// plausible reports whether values leave room for what the name suggests. A long word may be a value
// that was hashed or encrypted.
func plausible(kind Kind, values []string) bool {
	const encodedLength = 24
	return len(values) == 0 || slices.ContainsFunc(values, func(value string) bool {
		switch {
		case len(value) >= encodedLength && !strings.Contains(value, " "):
			return true
		case kind == Email:
			return strings.Contains(value, "@")
		case kind == Phone, kind == IBAN, kind == NationalID:
			return len(digitsOf(value)) >= 4
		case kind == Card:
			return len(digitsOf(value)) >= 3
		default:
			return true
		}
	})
}

func digitsOf(text string) []byte {
	return slices.DeleteFunc([]byte(text), func(c byte) bool { return c < '0' || c > '9' })
}

// isCard checks the first digit and the Luhn sum.
func isCard(text string) bool {
	digits, sum := digitsOf(text), 0
	for i, digit := range digits {
		n := int(digit - '0')
		if (len(digits)-i)%2 == 0 {
			n = n*2%10 + n*2/10
		}
		sum += n
	}
	return '2' <= digits[0] && digits[0] <= '6' && sum%10 == 0
}

// isIBAN checks the length and the remainder by 97.
func isIBAN(text string) bool {
	const shortest = 15
	text = strings.ReplaceAll(text, " ", "")
	remainder := 0
	for _, c := range text[4:] + text[:4] {
		if c >= 'A' {
			remainder = (remainder*100 + int(c-'A') + 10) % 97
		} else {
			remainder = (remainder*10 + int(c-'0')) % 97
		}
	}
	return len(text) >= shortest && remainder == 1
}

// isDNI checks the letter of a Spanish id.
func isDNI(text string) bool {
	number := 0
	for _, digit := range digitsOf(text) {
		number = number*10 + int(digit-'0')
	}
	return "TRWAGMYFPDXBNJZSQVHLCKE"[number%23] == text[len(text)-1]
}

func isIP(text string) bool {
	text, _, _ = strings.Cut(text, "/")
	_, err := netip.ParseAddr(text)
	return err == nil
}
