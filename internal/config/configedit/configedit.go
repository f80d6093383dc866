// Package configedit changes one agent in the text of a configuration, and leaves every other byte alone.
//
// Printing a syntax tree again would lose the file's layout, so the tree only says where to cut the
// text. An edit is taken only if the real parser reads it as the old configuration with exactly the
// change that was asked for: an anchor can make one place count for several.
package configedit

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/selectgate/selectgate/internal/config"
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
	return apply(before, text, agent.Name, func(f *file) string {
		if section := find(f.root, "agents"); section != nil {
			return f.insert(section, agent.entry())
		}
		return f.append(entry{key: "agents", children: []entry{agent.entry()}})
	}, agent.hasPassword)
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
	hash := entry{key: "password_hash", value: quote(agent.PasswordHash)}
	return apply(before, text, agent.Name, func(f *file) string {
		own := find(f.root, "agents", agent.Name)
		if own == nil {
			return f.text
		}
		if old := cmp.Or(find(own.Value, "password"), find(own.Value, "password_hash")); old != nil {
			return f.replace(old, hash)
		}
		return f.insert(own, hash)
	}, func(after *config.Config) bool { return agent.hasPassword(after) && after.Hash == before.Hash })
}

// Remove takes an agent out. Comments on lines of their own before it and after it stay.
func Remove(text []byte, path, name string) (*Change, error) {
	before, err := config.Parse(text, path)
	if err != nil {
		return nil, Error{err}
	}
	if before.Agents[name] == nil {
		return nil, errorf("there is no agent %q in %s", name, path)
	}
	return apply(before, text, name, func(f *file) string {
		if own := find(f.root, "agents", name); own != nil {
			return f.remove(own)
		}
		return f.text
	}, func(after *config.Config) bool { return after.Agents[name] == nil })
}

func (a Agent) hasPassword(cfg *config.Config) bool {
	got := cfg.Agents[a.Name]
	return got != nil && string(got.PasswordHash) == a.PasswordHash
}

// apply makes an edit, and checks that it leaves the named agent as wanted and changes nothing else.
func apply(before *config.Config, text []byte, name string, edit func(*file) string, wanted func(*config.Config) bool) (*Change, error) {
	if f, ok := parse(string(text)); ok {
		edited := []byte(edit(f))
		after, err := config.Parse(edited, before.Path)
		if err != nil {
			return nil, errorf("nothing was changed, as the file would not be valid afterwards: %w", err)
		}
		if wanted(after) && before.SameApartFrom(after, name) {
			return &Change{Text: edited, Before: before, After: after}, nil
		}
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
	return entry{key: a.Name, children: append(fields, entry{key: "catalog", value: quote("scoped")})}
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
