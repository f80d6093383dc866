package classify

import (
	"errors"
	"fmt"
	"strings"
)

// A Pattern matches tables. It is written schema.table, or table alone for any schema; * stands for
// any run of characters. A part in double quotes or backquotes is taken literally and its case
// matters. Other parts match in any case, so that a deny cannot be missed through spelling.
type Pattern struct {
	text         string
	schema, name part
}

type part struct {
	text   string
	quoted bool
}

// ParsePattern reads a pattern as the configuration writes it.
func ParsePattern(text string) (Pattern, error) {
	parts, _, err := splitParts(text)
	if err != nil {
		return Pattern{}, fmt.Errorf("table pattern %q %w; write schema.table, such as public.orders or public.*", text, err)
	}
	switch len(parts) {
	case 1:
		return Pattern{text: text, schema: part{text: "*"}, name: parts[0]}, nil
	case 2:
		return Pattern{text: text, schema: parts[0], name: parts[1]}, nil
	default:
		return Pattern{}, fmt.Errorf("table pattern %q has more than two parts; write schema.table, and quote a name that holds a dot", text)
	}
}

// splitParts also returns the offset of the dot before the last part, in text without its outer spaces.
func splitParts(text string) (parts []part, lastDot int, err error) {
	text = strings.TrimSpace(text)
	for rest := text; ; rest = strings.TrimSpace(rest[1:]) {
		next, after, err := cutPart(rest)
		if err != nil {
			return nil, 0, err
		}
		parts = append(parts, next)
		if rest = after; rest == "" {
			return parts, lastDot, nil
		}
		lastDot = len(text) - len(rest)
	}
}

// cutPart takes one name from the front of text. What is left is empty or starts with a dot.
func cutPart(text string) (first part, rest string, err error) {
	if text == "" || text[0] == '.' {
		return part{}, "", errors.New("has an empty name")
	}
	quote := text[:1]
	if quote != `"` && quote != "`" {
		name, _, _ := strings.Cut(text, ".")
		if strings.ContainsAny(name, "\"`%?,") {
			return part{}, "", errors.New("has a quote, %, ? or comma in an unquoted name, and the only wildcard is *")
		}
		return part{text: strings.TrimSpace(name)}, text[len(name):], nil
	}
	var name strings.Builder
	for rest = text[1:]; ; rest = rest[1:] {
		piece, after, closed := strings.Cut(rest, quote)
		if !closed {
			return part{}, "", errors.New("has a quote that is not closed")
		}
		name.WriteString(piece)
		if rest = after; !strings.HasPrefix(rest, quote) {
			break
		}
		name.WriteString(quote)
	}
	if rest = strings.TrimSpace(rest); name.Len() == 0 || rest != "" && rest[0] != '.' {
		return part{}, "", errors.New("has a quoted name that is empty or runs into other text")
	}
	return part{text: name.String(), quoted: true}, rest, nil
}

// String returns the pattern as it was written.
func (p Pattern) String() string { return p.text }

// Matches reports whether the pattern covers the table.
func (p Pattern) Matches(t Table) bool { return p.schema.matches(t.Schema) && p.name.matches(t.Name) }

// Names reports whether the pattern singles the table out, with no wildcard in the table's own name
// and none, unless the schema was left out, in the schema's.
func (p Pattern) Names(t Table) bool { return p.Exact() && p.Matches(t) }

// Exact reports whether the pattern was written with no wildcard.
func (p Pattern) Exact() bool {
	schemaLeftOut := !strings.Contains(p.text, "*")
	return p.name.exact() && (p.schema.exact() || schemaLeftOut)
}

// Schema returns the first part, as Name does. It is * if the schema was left out.
func (p Pattern) Schema() (text string, literal bool) { return p.schema.text, p.schema.quoted }

// Name returns the table's part. Unless it is literal, it matches in any case and may hold wildcards.
func (p Pattern) Name() (text string, literal bool) { return p.name.text, p.name.quoted }

// covers reports whether p matches every name that other does.
func (p part) covers(other part) bool {
	return p.matches(other.text) && (other.quoted || !p.quoted)
}

func (p part) exact() bool { return p.quoted || !strings.Contains(p.text, "*") }

func (p part) matches(name string) bool {
	if p.quoted {
		return name == p.text
	}
	piece, rest, starred := strings.Cut(strings.ToLower(p.text), "*")
	name, ok := strings.CutPrefix(strings.ToLower(name), piece)
	if !starred {
		return ok && name == ""
	}
	for ok {
		if piece, rest, starred = strings.Cut(rest, "*"); !starred {
			return strings.HasSuffix(name, piece)
		}
		_, name, ok = strings.Cut(name, piece)
	}
	return false
}
