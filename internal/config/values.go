package config

import (
	"maps"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"golang.org/x/text/unicode/norm"
)

// keys maps each key that a section may have to the function that reads its value.
type keys map[string]func(node)

// section reads a mapping with fixed keys.
func (r *reader) section(n node, known keys) {
	for _, child := range r.entries(n) {
		if read, ok := known[child.key]; ok {
			read(child)
			continue
		}
		names := slices.Sorted(maps.Keys(known))
		at := node{line: child.line, path: n.path}
		if i := slices.IndexFunc(names, func(name string) bool { return resembles(child.key, name) }); i >= 0 {
			r.failf(at, "unknown key %q; did you mean %s?", child.key, names[i])
		} else if child.kind == null {
			// In {password: a,b} the parser takes the rest of the password for a key.
			r.failf(at, "unknown key with no value; the keys here are %s", strings.Join(names, ", "))
		} else {
			r.failf(at, "unknown key %q; the keys here are %s", child.key, strings.Join(names, ", "))
		}
	}
}

// resembles reports whether a key differs from a known one by case, separators or a plural.
func resembles(key, known string) bool {
	plain := func(s string) string {
		return strings.TrimSuffix(strings.NewReplacer("_", "", "-", "", " ", "").Replace(strings.ToLower(s)), "s")
	}
	return plain(key) == plain(known)
}

func (r *reader) entries(n node) []node {
	if n.kind == scalar || n.kind == list {
		r.failf(n, "expected lines of `key: value` here, indented, with a space after the colon")
		return nil
	}
	return n.children
}

// exact returns a scalar with its variables filled in and its spaces kept.
func (r *reader) exact(n node) string {
	switch {
	case n.kind == list, n.kind == mapping:
		r.failf(n, "expected a single value; put one that holds punctuation in single quotes")
	case strings.TrimSpace(n.text) == "":
		r.failf(n, "has no value; give one or remove the line")
	}
	return r.fill(n, n.text)
}

func (r *reader) text(n node) string { return strings.TrimSpace(r.exact(n)) }

// items returns a list's items. One value stands for a list of one.
func (r *reader) items(n node) []node {
	if n.kind == list {
		return n.children
	}
	return []node{n}
}

// name returns the name of something in a database. Characters that cannot be seen, and the curly
// quotes of word processors, would make a deny rule match nothing, so they are refused.
func (r *reader) name(n node, text string) string {
	if strings.ContainsFunc(text, func(c rune) bool { return !unicode.IsPrint(c) || strings.ContainsRune("‘’“”", c) }) {
		r.failf(n, "%+q holds an invisible character or a curly quote; type it again", text)
	}
	return text
}

// spellings returns text and, if it differs, its composed form: an accent can be saved in two ways.
func spellings(text string) []string { return slices.Compact([]string{text, norm.NFC.String(text)}) }

func printable(text string) string {
	if strings.ContainsFunc(text, func(c rune) bool { return !unicode.IsPrint(c) }) {
		return strconv.Quote(text)
	}
	return text
}

// choice reports whether the value is the second of two words.
func (r *reader) choice(n node, first, second string) bool {
	word := strings.ToLower(r.text(n))
	if word != first && word != second {
		r.failf(n, "write %s or %s", first, second)
	}
	return word == second
}

func (r *reader) boolean(n node) bool {
	switch strings.ToLower(r.text(n)) {
	case "true", "yes", "on":
		return true
	case "false", "no", "off":
	default:
		r.failf(n, "write true or false")
	}
	return false
}

// file returns an absolute path. A relative one starts at the configuration file's folder.
func (r *reader) file(n node, path string) string {
	if path == "" {
		return ""
	}
	var err error
	if rest, ok := strings.CutPrefix(path, "~/"); ok {
		path, err = os.UserHomeDir()
		path = filepath.Join(path, rest)
	} else if !filepath.IsAbs(path) {
		path, err = filepath.Abs(filepath.Join(filepath.Dir(r.path), path))
	}
	if err != nil {
		r.failf(n, "%v; write an absolute path", err)
	}
	return filepath.Clean(path)
}

func (r *reader) address(n node) string {
	address := r.text(n)
	if !ValidAddress(address) {
		r.failf(n, "%q is not host:port; write for example 127.0.0.1:6543, or 0.0.0.0:6543 for every interface", address)
	}
	return address
}

// ValidAddress reports whether text is a host and a port to listen on. Port 0 means any free one.
func ValidAddress(text string) bool {
	host, port, err := net.SplitHostPort(text)
	_, portErr := strconv.ParseUint(port, 10, 16)
	return err == nil && portErr == nil && !strings.ContainsAny(host, " /*")
}
