package policy

import (
	"encoding/json"
	"regexp"
	"strings"
	"unicode"

	"github.com/selectgate/selectgate/classify"
)

var (
	// plainName needs no quotes in a pattern. It then matches in any case.
	plainName = regexp.MustCompile(`^[\pL\pN_$-]+$`)
	notPlain  = regexp.MustCompile(`[^\pL\pN_$-]+`)
)

// writable reports whether a configuration can spell the name.
func writable(name string) bool {
	return !strings.ContainsFunc(name, func(r rune) bool { return !unicode.IsPrint(r) || strings.ContainsRune("‘’“”", r) })
}

// loosePart writes a name without quotes, and with a wildcard for whatever cannot stand there.
func loosePart(name string) string { return notPlain.ReplaceAllString(name, "*") }

// strictPart writes a name so that it matches no other, if it can be written at all.
func strictPart(name string) string {
	if !writable(name) {
		return loosePart(name)
	}
	return `"` + strings.ReplaceAll(name, `"`, `""`) + `"`
}

// part writes a name as a person would.
func part(name string) string {
	if plainName.MatchString(name) {
		return name
	}
	return strictPart(name)
}

// columnPattern writes the entry for one column.
func columnPattern(column classify.Column) string {
	return part(column.Table.Schema) + "." + part(column.Table.Name) + "." + part(column.Name)
}

var (
	// bareScalar means the same to YAML with no quotes.
	bareScalar = regexp.MustCompile(`^[A-Za-z0-9][\w.*-]*$`)
	variable   = regexp.MustCompile(`\$\{[^{}\s"']*\}`)
)

// literally writes a name from a database so that the configuration fills no variable into it.
func literally(text string) string { return variable.ReplaceAllString(text, "$$$0") }

func scalar(text string) string {
	switch {
	case bareScalar.MatchString(text) && !strings.EqualFold(text, "null"):
		return text
	case writable(text):
		return "'" + strings.ReplaceAll(text, "'", "''") + "'"
	}
	quoted, _ := json.Marshal(text) // a string always encodes
	return string(quoted)
}
