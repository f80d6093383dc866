package policy

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/selectgate/selectgate/internal/evidence/export"
)

// A Block is an agent's keys in the configuration, without its password.
type Block struct {
	// keys is as JSON would be decoded, so it can carry keys that this package does not know.
	keys map[string]any
	// notes has comments by path: the keys that lead to a value, or to a list and then its item.
	notes map[string]string
}

// MarshalJSON writes the keys.
func (b Block) MarshalJSON() ([]byte, error) { return json.Marshal(b.keys) }

func (b *Block) section(key string) map[string]any {
	section, ok := b.keys[key].(map[string]any)
	if !ok {
		section = map[string]any{}
		b.keys[key] = section
	}
	return section
}

// list returns the items of a list. In the configuration, one value stands for a list of one.
func (b *Block) list(section, key string) (texts []string) {
	members, _ := b.keys[section].(map[string]any)
	values, ok := members[key].([]any)
	if !ok {
		values = []any{members[key]}
	}
	for _, value := range values {
		if text, _ := value.(string); text != "" {
			texts = append(texts, text)
		}
	}
	return texts
}

// setList replaces a list. An empty one is removed, and so is a section that is left empty.
func (b *Block) setList(section, key string, texts []string) {
	members := b.section(section)
	delete(members, key)
	for _, text := range texts {
		values, _ := members[key].([]any)
		members[key] = append(values, text)
	}
	if len(members) == 0 {
		delete(b.keys, section)
	}
}

// keyOrder is that in which keys are written. Any others follow, by name.
var keyOrder = []string{"principal", "databases", "tables", "columns", "rows", "functions", "allow", "deny"}

// write appends a mapping as YAML.
func (b *Block) write(out *strings.Builder, members map[string]any, path, indent string) {
	rank := func(key string) uint { return uint(slices.Index(keyOrder, key)) } // so -1 comes last
	line := func(text, path string) {
		if note := b.notes[path]; note != "" {
			text += "  # " + export.Printable(note)
		}
		out.WriteString(indent + text + "\n")
	}
	for _, key := range slices.SortedFunc(maps.Keys(members), func(a, b string) int { return cmp.Or(cmp.Compare(rank(a), rank(b)), strings.Compare(a, b)) }) {
		switch value := members[key].(type) {
		case map[string]any:
			if len(value) > 0 {
				line(scalar(key)+":", "")
				b.write(out, value, path+key+".", indent+"  ")
			}
		case []any:
			if len(value) == 0 {
				line(scalar(key)+": []", "")
				continue
			}
			line(scalar(key)+":", "")
			for _, item := range value {
				line("  - "+scalar(fmt.Sprint(item)), path+key+"."+fmt.Sprint(item))
			}
		case string:
			if value != "" { // or else it is a section with nothing in it
				line(scalar(key)+": "+scalar(value), path+key)
			}
		}
	}
}
