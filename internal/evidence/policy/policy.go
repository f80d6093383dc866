// Package policy is the form in which the audit log holds a configuration.
//
// A document is a JSON object with the configuration's keys. The log holds it in parts: one for each
// agent with its queries and issuers, one for each database, and a root with the rest and the hashes of
// those. So a bundle can give one agent's policy, under the hash that its calls name, and say nothing
// of the others.
package policy

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// The keys of a document that are stored apart, and the key of the root that lists their hashes.
const (
	agentsKey    = "agents"
	databasesKey = "databases"
	queriesKey   = "queries"
	issuersKey   = "issuers"
	partsKey     = "parts"
)

// An object is decoded JSON. Its keys are whatever the release that wrote it knew.
type object = map[string]any

// A Part is one record of a policy. The root has neither an agent nor a database.
type Part struct{ Agent, Database, Text string }

// IsRoot reports whether the part is the one that the policy's hash is of.
func (p Part) IsRoot() bool { return p.Agent == "" && p.Database == "" }

// A Policy is its agents' parts, then its databases', and last its root.
type Policy []Part

// Split returns a document's parts. They are the same however its JSON was laid out.
func Split(document string) (Policy, error) {
	root, err := decode(document)
	if err != nil {
		return nil, fmt.Errorf("reading a policy: %w", err)
	}
	var policy Policy
	hashes := []string{}
	whole, _ := decode(document) // a copy from which nothing is moved
	for _, key := range []string{agentsKey, databasesKey} {
		entries, _ := root[key].(object)
		for _, name := range slices.Sorted(maps.Keys(entries)) {
			part, members := Part{Database: name}, object{key: object{name: entries[name]}}
			if key == agentsKey {
				part = Part{Agent: name}
				move(members, root, whole, queriesKey, func(query string, _ any) bool { return lists(entries[name], queriesKey, query) })
				move(members, root, whole, issuersKey, func(_ string, issuer any) bool { return lists(issuer, agentsKey, name) })
			}
			part.Text = encode(members)
			policy, hashes = append(policy, part), append(hashes, Hash(part.Text))
		}
		delete(root, key)
	}
	slices.Sort(hashes) // or their order would tell of the names
	root[partsKey] = hashes
	return append(policy, Part{Text: encode(root)}), nil
}

// move copies the wanted entries under key from the whole document to a part, and removes them from the root.
func move(part, root, whole object, key string, wanted func(name string, entry any) bool) {
	entries, _ := whole[key].(object)
	left, _ := root[key].(object)
	moved := object{}
	for name, entry := range entries {
		if wanted(name, entry) {
			moved[name], part[key] = entry, moved
			delete(left, name)
		}
	}
	if len(left) == 0 {
		delete(root, key)
	}
}

// lists reports whether an entry has name in its list under key.
func lists(entry any, key, name string) bool {
	members, _ := entry.(object)
	list, _ := members[key].([]any)
	return slices.Contains(list, any(name))
}

// Hash returns the hash of a part's text.
func Hash(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:16])
}

// Hash returns what records name the policy by.
func (p Policy) Hash() string { return Hash(p[len(p)-1].Text) }

// Whole reports whether the parts are exactly those that the root lists.
func (p Policy) Whole() bool {
	var root struct{ Parts []string }
	var hashes []string
	for _, part := range p[:len(p)-1] {
		hashes = append(hashes, Hash(part.Text))
	}
	slices.Sort(hashes)
	return json.Unmarshal([]byte(p[len(p)-1].Text), &root) == nil && slices.Equal(root.Parts, hashes)
}

// An Agent is what readers of the log need to know of an agent's part.
type Agent struct {
	Databases []string
	// Protected are the patterns of the columns that it is denied, or gets masked.
	Protected []string
}

// Read decodes an agent's part. It leaves out a value that was withheld.
func (p Part) Read() Agent {
	var part struct {
		Agents map[string]struct {
			Databases []string
			Columns   struct {
				Deny []string
				Mask map[string]json.RawMessage
			}
		}
	}
	_ = json.Unmarshal([]byte(p.Text), &part) // it fills all that has the expected type
	own := part.Agents[p.Agent]
	return Agent{own.Databases, slices.AppendSeq(own.Columns.Deny, maps.Keys(own.Columns.Mask))}
}

// Only returns the root, the parts of some agents, and those of their databases.
func (p Policy) Only(agents []string) (kept Policy) {
	var databases []string
	for _, part := range p {
		if part.Agent != "" && slices.Contains(agents, part.Agent) {
			kept, databases = append(kept, part), append(databases, part.Read().Databases...)
		} else if part.IsRoot() || part.Agent == "" && slices.Contains(databases, part.Database) {
			kept = append(kept, part)
		}
	}
	return kept
}

// Document puts the parts together again.
func (p Policy) Document() string { return encode(p.join()) }

func (p Policy) join() object {
	document := object{}
	for _, part := range p {
		members, _ := decode(part.Text) // a part that is no object adds nothing
		for key, value := range members {
			earlier, _ := document[key].(object)
			if entries, ok := value.(object); ok && earlier != nil {
				maps.Copy(earlier, entries)
			} else {
				document[key] = value
			}
		}
	}
	delete(document, partsKey)
	return document
}

// A Change is one key whose value differs. A value is empty where the key is absent.
type Change struct{ Key, Before, After string }

// Diff lists the changes from one policy to another, by key. Either may be nil.
func Diff(before, after Policy) (changes []Change) {
	old, next := map[string]string{}, map[string]string{}
	flatten(old, "", before.join())
	flatten(next, "", after.join())
	keys := slices.AppendSeq(slices.Collect(maps.Keys(old)), maps.Keys(next))
	slices.Sort(keys)
	for _, key := range slices.Compact(keys) {
		if old[key] != next[key] {
			changes = append(changes, Change{key, old[key], next[key]})
		}
	}
	return changes
}

func flatten(into map[string]string, prefix string, members object) {
	for key, value := range members {
		switch value := value.(type) {
		case object:
			flatten(into, prefix+key+".", value)
		case string:
			into[prefix+key] = value
		default:
			into[prefix+key] = encode(value)
		}
	}
}

func decode(text string) (members object, err error) {
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	if err = decoder.Decode(&members); err == nil && members == nil {
		err = errors.New("it is not a JSON object")
	}
	return members, err
}

// encode writes keys in order, and no white space.
func encode(value any) string {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value) // what was decoded can be encoded
	return strings.TrimSuffix(text.String(), "\n")
}
