package config

import (
	"crypto/rand"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

var (
	reference    = regexp.MustCompile(`\$?\$\{[^{}\s"']*\}`)
	variableName = regexp.MustCompile(`^[A-Za-z_]\w*$`)
)

// variables keeps the values of ${NAME} away from the parsers. Each reference is masked by a random
// word before the YAML is read, and filled in only once a value has been cut out of the YAML and
// out of its DSN. So a variable can hold any character, and cannot add a key or a parameter.
type variables struct {
	prefix string
	masks  *regexp.Regexp
	// written maps each mask to the reference that it replaced.
	written map[string]string
}

func (v *variables) mask(text string) string {
	if v.prefix == "" { // a draft is read together with the file in force
		v.prefix = "v" + rand.Text()
		v.masks, v.written = regexp.MustCompile(v.prefix+`\d+x`), map[string]string{}
	}
	return reference.ReplaceAllStringFunc(text, func(written string) string {
		mask := fmt.Sprintf("%s%dx", v.prefix, len(v.written))
		v.written[mask] = written
		return mask
	})
}

// restore returns text as the file has it.
func (v *variables) restore(text string) string {
	if len(v.written) == 0 {
		return text
	}
	return v.masks.ReplaceAllStringFunc(text, func(mask string) string { return v.written[mask] })
}

// in reports whether a value has a reference anywhere in it, in a key too.
func (v *variables) in(n node) bool {
	return len(v.written) > 0 && (v.masks.MatchString(n.text) ||
		slices.ContainsFunc(n.children, func(child node) bool { return v.masks.MatchString(child.rawKey) || v.in(child) }))
}

// asWritten returns a value as JSON, with no variable filled in.
func (v *variables) asWritten(n node) any {
	items, members := []any{}, object{}
	for _, child := range n.children {
		items = append(items, v.asWritten(child))
		members[v.restore(child.rawKey)] = items[len(items)-1]
	}
	switch n.kind {
	case list:
		return items
	case mapping:
		return members
	}
	return v.restore(n.text)
}

// minSecret is the length below which a variable's value is more likely to be a word of the message.
const minSecret = 5

// hide puts n's references in the place of their values in a message, which a rejected reload
// takes to the audit log.
func (v *variables) hide(n node, message string) string {
	if len(v.written) == 0 {
		return message
	}
	for _, mask := range v.masks.FindAllString(n.text, -1) {
		value := strings.TrimSpace(os.Getenv(strings.Trim(v.written[mask], "${}")))
		if quoted := strconv.Quote(value); len(value) >= minSecret {
			message = regexp.MustCompile("(?i)"+regexp.QuoteMeta(strings.ToValidUTF8(value, "?"))+"|"+regexp.QuoteMeta(quoted[1:len(quoted)-1])).ReplaceAllLiteralString(message, mask)
		}
	}
	return message
}

// leads reports whether text starts with a reference.
func (v *variables) leads(text string) bool {
	at := v.masks.FindStringIndex(text)
	return at != nil && at[0] == 0
}

// fill replaces the references in text, which is n's value or a part of it.
func (r *reader) fill(n node, text string) string {
	return r.variables.masks.ReplaceAllStringFunc(text, func(mask string) string {
		written := r.variables.written[mask]
		if strings.HasPrefix(written, "$$") {
			return written[1:]
		}
		name := written[2 : len(written)-1]
		value := os.Getenv(name)
		switch {
		case !variableName.MatchString(name):
			r.failf(n, "only ${NAME} is supported, with no default; write $${ for a literal ${")
		case value == "":
			r.failf(n, "the variable %s is not set, or empty; set it in selectgate's environment", name)
		}
		return value
	})
}
