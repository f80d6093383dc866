// Package configedit changes one agent in the text of a configuration, and leaves every other byte alone.
//
// Printing a YAML tree again would lose the file's layout, so an edit is made in the text, at each
// place in turn that looks right. Nothing rests on those guesses: an edit is taken only if the real
// parser reads it as the old configuration with exactly the change that was asked for.
package configedit

import (
	"cmp"
	"encoding/json"
	"fmt"
	"iter"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/selectgate/selectgate/internal/config"
	"github.com/selectgate/selectgate/internal/config/dsn"
)

// An Agent is what is written for a new agent.
type Agent struct {
	Name         string
	PasswordHash string
	Principal    string
	// Databases may be empty if the configuration has only one.
	Databases   []string
	Allow, Deny []string
}

// A Change is the new text, and what the text meant before and means now.
type Change struct {
	Text          []byte
	Before, After *config.Config
}

// An Error is a change that cannot be made as it was asked for.
type Error struct{ error }

func errorf(format string, args ...any) error { return Error{fmt.Errorf(format, args...)} }

// Add adds an agent, as the first under agents.
func Add(text []byte, path string, agent Agent) (*Change, error) {
	before, err := config.Parse(text, path)
	if err != nil {
		return nil, Error{err}
	}
	if before.Agents[agent.Name] != nil {
		return nil, errorf("there is already an agent %q; --rotate gives it a new password", agent.Name)
	}
	if len(agent.Databases) == 0 {
		if agent.Databases = slices.Sorted(maps.Keys(before.Databases)); len(agent.Databases) > 1 {
			return nil, errorf("say which databases the agent may read, with --database and some of: %s", strings.Join(agent.Databases, ", "))
		}
	}
	added := agent.entry()
	section := entry{key: "agents", children: []entry{added}}
	edits := []iter.Seq[string]{insertions(string(text), "agents", added), additions(string(text), section)}
	return choose(before, edits, agent, func(after *config.Agent) *config.Agent { return after })
}

// SetPassword replaces an agent's password or password_hash, or gives it one.
func SetPassword(text []byte, path string, agent Agent) (*Change, error) {
	before, err := config.Parse(text, path)
	if err != nil {
		return nil, Error{err}
	}
	if before.Agents[agent.Name] == nil {
		return nil, errorf("there is no agent %q in %s", agent.Name, path)
	}
	want := *before.Agents[agent.Name]
	want.Password, want.PasswordHash = "", dsn.Secret(agent.PasswordHash)
	hash := entry{key: "password_hash", value: quote(agent.PasswordHash)}
	edits := []iter.Seq[string]{replacements(string(text), agent.Name, hash), insertions(string(text), agent.Name, hash)}
	return choose(before, edits, agent, func(*config.Agent) *config.Agent { return &want })
}

// maxTries bounds the work on a file in which many places look right.
const maxTries = 16

// choose returns the first edit that gives the agent its hash, makes it what want says, and changes nothing else.
func choose(before *config.Config, edits []iter.Seq[string], agent Agent, want func(*config.Agent) *config.Agent) (*Change, error) {
	var firstErr error
	for _, kind := range edits {
		tries := 0
		for text := range kind {
			if tries++; tries > maxTries {
				break
			}
			after, err := config.Parse([]byte(text), before.Path)
			if err != nil {
				firstErr = cmp.Or(firstErr, err)
				continue
			}
			got := after.Agents[agent.Name]
			if got == nil || string(got.PasswordHash) != agent.PasswordHash {
				continue
			}
			expected := *before
			expected.Hash, expected.Agents = after.Hash, maps.Clone(before.Agents)
			expected.Agents[agent.Name] = want(got)
			if reflect.DeepEqual(&expected, after) {
				return &Change{Text: []byte(text), Before: before, After: after}, nil
			}
		}
	}
	if firstErr != nil {
		return nil, errorf("nothing was changed, as the file would not be valid afterwards: %w", firstErr)
	}
	return nil, errorf("nothing was changed: %s is not UTF-8, or shares this part with others through an anchor; edit it yourself", before.Path)
}

// An entry is a key with either a value, written as JSON, or entries of its own.
type entry struct {
	key, value string
	children   []entry
}

func (a Agent) entry() entry {
	fields := []entry{{key: "password_hash", value: quote(a.PasswordHash)}}
	if a.Principal != "" {
		fields = append(fields, entry{key: "principal", value: quote(a.Principal)})
	}
	fields = append(fields, list("databases", a.Databases)...)
	if tables := slices.Concat(list("allow", a.Allow), list("deny", a.Deny)); len(tables) > 0 {
		fields = append(fields, entry{key: "tables", children: tables})
	}
	return entry{key: a.Name, children: fields}
}

func list(key string, items []string) []entry {
	if len(items) == 0 {
		return nil
	}
	quoted := make([]string, len(items))
	for i, item := range items {
		quoted[i] = quote(item)
	}
	return []entry{{key: key, value: "[" + strings.Join(quoted, ", ") + "]"}}
}

var variable = regexp.MustCompile(`\$\{[^{}\s"']*\}`)

// quote writes text so that JSON and YAML both read it as it is, and no variable is filled into it.
func quote(text string) string {
	var quoted strings.Builder
	encoder := json.NewEncoder(&quoted)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(text) // a string always encodes
	return variable.ReplaceAllString(strings.TrimSpace(quoted.String()), "$$$0")
}

func (e entry) flow() string {
	if e.children == nil {
		return quote(e.key) + ": " + e.value
	}
	parts := make([]string, len(e.children))
	for i, child := range e.children {
		parts[i] = child.flow()
	}
	return quote(e.key) + ": {" + strings.Join(parts, ", ") + "}"
}

var plainKey = regexp.MustCompile(`^[A-Za-z][\w-]*$`)

// block returns the entry's lines, each with a line end before it and none after.
func (e entry) block(newline, indent, step string) string {
	key := e.key
	if !plainKey.MatchString(key) || strings.EqualFold(key, "null") {
		key = quote(key)
	}
	text := newline + indent + strings.TrimSpace(key+": "+e.value)
	for _, child := range e.children {
		text += child.block(newline, indent+step, step)
	}
	return text
}

func newlineOf(text string) string {
	return cmp.Or(regexp.MustCompile(`\r\n|\r|\n`).FindString(text), "\n")
}

// keyPattern matches a key and its colon. Group 1 is the blank space before it.
func keyPattern(key string) string {
	return `(?:^\x{FEFF}?|[\r\n{,])([ \t]*)["']?` + regexp.QuoteMeta(key) + `["']?[ \t]*:`
}

const blanks = `(?:\s|#[^\r\n]*[\r\n])*` // space and comments

var (
	openBrace  = regexp.MustCompile(`^` + blanks + `(?:&\S+\s+)?\{`)
	closeBrace = regexp.MustCompile(`^` + blanks + `\}`)
	nullValue  = regexp.MustCompile(`^[ \t]*(?:null|~)`)
	restOfLine = regexp.MustCompile(`^[^\r\n]*`)
	nextIndent = regexp.MustCompile(`[\r\n]( *)[^\s#]`)
)

// insertions yields text with the entry put first in the mapping under key, for each place where key appears.
func insertions(text, key string, e entry) iter.Seq[string] {
	return func(yield func(string) bool) {
		for _, at := range regexp.MustCompile(keyPattern(key)).FindAllStringSubmatchIndex(text, -1) {
			if !yield(text[:at[1]] + insert(text[at[1]:], text[at[2]:at[3]], newlineOf(text), e)) {
				return
			}
		}
	}
}

// insert edits what follows the colon of a key that is indented by indent.
func insert(rest, indent, newline string, e entry) string {
	if open := openBrace.FindString(rest); open != "" {
		if rest = rest[len(open):]; closeBrace.MatchString(rest) {
			return open + e.flow() + rest
		}
		return open + e.flow() + "," + rest
	}
	if null := nullValue.FindString(rest); null != "" {
		return " {" + e.flow() + "}" + rest[len(null):]
	}
	line, step := restOfLine.FindString(rest), "  "
	if next := nextIndent.FindStringSubmatch(rest); next != nil && len(next[1]) > len(indent) {
		step = next[1][len(indent):]
	}
	return line + e.block(newline, indent+step, step) + rest[len(line):]
}

// additions yields text with the entry added at the top level.
func additions(text string, e entry) iter.Seq[string] {
	return func(yield func(string) bool) {
		body := strings.TrimPrefix(text, "\uFEFF")
		if openBrace.MatchString(body) {
			yield(text[:len(text)-len(body)] + insert(body, "", "", e))
			return
		}
		newline := newlineOf(text)
		indent := ""
		if first := nextIndent.FindStringSubmatch("\n" + body); first != nil {
			indent = first[1]
		}
		yield(strings.TrimSuffix(text, newline) + e.block(newline, indent, "  ") + newline)
	}
}

const passwordKey = `["']?\bpassword(?:_hash)?["']?[ \t]*:\s*`

// A password's value is quoted, or plain to the end of its line, or plain inside braces.
var passwordForms = []*regexp.Regexp{
	regexp.MustCompile(passwordKey + `(?:"(?:[^"\\]|\\.)*"|'(?:[^']|'')*')`),
	regexp.MustCompile(passwordKey + `[^\s"']\S*(?:[ \t]+[^\s#]\S*)*`),
	regexp.MustCompile(passwordKey + `(?:\$\{[^}]*\}|[^,}\r\n])+`),
}

// replacements yields text with the entry in place of a password that follows the agent's name.
func replacements(text, agent string, e entry) iter.Seq[string] {
	return func(yield func(string) bool) {
		for _, name := range regexp.MustCompile(keyPattern(agent)).FindAllStringIndex(text, -1) {
			head, rest := text[:name[1]], text[name[1]:]
			for _, form := range passwordForms {
				for _, at := range form.FindAllStringIndex(rest, 2) { // the first may be in a comment
					written := e.key + ": " + e.value
					if rest[at[0]] == '"' {
						written = e.flow()
					}
					if !yield(head + rest[:at[0]] + written + rest[at[1]:]) {
						return
					}
				}
			}
		}
	}
}
