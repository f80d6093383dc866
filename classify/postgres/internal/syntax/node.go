package syntax

import (
	"iter"
	"strconv"
	"strings"
)

// A Node is one value of a parse tree, followed by all that lies below it. A nil Node is a field
// that is absent, which is how the parser reports false, zero and the empty list; every method
// works on it. Strings point into the whole tree's text, so clone those that outlive it.
type Node []entry

type entry struct {
	key string
	// text is a scalar's value or a structure's type.
	text string
	// below counts the entries under this one, or is scalar.
	below    int32
	location int32
}

const (
	scalar = -1
	// valueRead takes the place of the location, which it lacks, in an integer that Field has looked into.
	valueRead = -2
	// List is the type of a field that holds a list.
	List = "[]"
)

// Key returns the name of the field that holds the node.
func (n Node) Key() string {
	if n == nil {
		return ""
	}
	return n[0].key
}

// Type returns the parser's name for the node's type. It is empty for a scalar, and for a structure
// in a field that can hold only one type.
func (n Node) Type() string {
	if n == nil || n.IsScalar() {
		return ""
	}
	return n[0].text
}

// IsScalar reports whether the node is a string, number, boolean or enumerated value.
func (n Node) IsScalar() bool { return n != nil && n[0].below == scalar }

// Location returns the node's byte offset in the text, or -1.
func (n Node) Location() int {
	if n == nil {
		return -1
	}
	return max(int(n[0].location), -1)
}

// Children yields the fields of a structure or the items of a list.
func (n Node) Children() iter.Seq[Node] {
	return func(yield func(Node) bool) {
		for at := 1; at < len(n); {
			end := at + 1 + max(int(n[at].below), 0)
			if !yield(n[at:end]) {
				return
			}
			at = end
		}
	}
}

// Below yields the node and all that lie below it.
func (n Node) Below() iter.Seq[Node] {
	return func(yield func(Node) bool) {
		for at := range n {
			if !yield(n[at : at+1+max(int(n[at].below), 0)]) {
				return
			}
		}
	}
}

// Len counts the children.
func (n Node) Len() int {
	count := 0
	for range n.Children() {
		count++
	}
	return count
}

// Item returns the child at the index, or nil.
func (n Node) Item(index int) Node {
	for child := range n.Children() {
		if index--; index < 0 {
			return child
		}
	}
	return nil
}

// Field returns the field with the key, or nil. Text and Int, which alone give values, go through
// it, so it is here that the tree learns which integers were read.
func (n Node) Field(key string) Node {
	if n.Key() == "ival" {
		n[0].location = valueRead
	}
	for child := range n.Children() {
		if child[0].key == key {
			return child
		}
	}
	return nil
}

// Has reports whether the field is present. A boolean field is present only if it is true.
func (n Node) Has(key string) bool { return n.Field(key) != nil }

// Text returns the value of a scalar field.
func (n Node) Text(key string) string {
	if field := n.Field(key); field.IsScalar() {
		return field[0].text
	}
	return ""
}

// Int returns the value of a numeric field.
func (n Node) Int(key string) int {
	text := n.Text(key)
	if text == "" {
		return 0
	}
	value, _ := strconv.Atoi(text)
	return value
}

// UnreadIntegers yields the location of each integer constant below the node whose value nobody has
// asked for. That of a negative one is its sign's. A number that the grammar itself consumes, as in
// float(53), is no constant of the tree.
func (n Node) UnreadIntegers() iter.Seq[int] {
	return func(yield func(int) bool) {
		for at := range n {
			if constant := n[at:]; constant.Type() == "A_Const" && constant[0].below > 0 &&
				constant[1].key == "ival" && constant[1].location != valueRead && !yield(constant.Location()) {
				return
			}
		}
	}
}

// Names returns the strings in a list, such as the parts of a qualified name. A * is "".
func (n Node) Names() []string {
	names := make([]string, 0, 4)
	for item := range n.Children() {
		names = append(names, item.Text("sval"))
	}
	return names
}

// decode reads the JSON that pg_query writes, which has no white space and is never malformed. It
// reports false if that is deeper than maxDepth. The library's other output, protobuf, takes time
// in proportion to depth times size, and cannot tell an empty string from an absent one.
func decode(json string, tokens int) (Node, bool) {
	d := decoder{json: json, entries: make([]entry, 0, 8+min(len(json)/15, 5*tokens))}
	ok := d.value("", 0)
	return d.entries, ok
}

type decoder struct {
	json    string
	at      int
	entries []entry
}

func (d *decoder) value(key string, depth int) bool {
	switch d.json[d.at] {
	case '"':
		d.entries = append(d.entries, entry{key: key, text: d.quoted(), below: scalar})
	case '[', '{':
		return depth < maxDepth && d.container(key, depth+1)
	default:
		d.entries = append(d.entries, entry{key: key, text: d.bare(), below: scalar})
	}
	return true
}

func (d *decoder) container(key string, depth int) bool {
	index := len(d.entries)
	d.entries = append(d.entries, entry{key: key, location: -1})
	isList := d.json[d.at] == '['
	d.at++
	// A typed node is written {"Type":{fields}}. Only types start with a capital.
	wrapped := !isList && d.json[d.at] == '"' && 'A' <= d.json[d.at+1] && d.json[d.at+1] <= 'Z'
	if isList {
		d.entries[index].text = List
	} else if wrapped {
		d.entries[index].text = d.quoted()
		d.at += len(":{")
	}
	for d.json[d.at] != ']' && d.json[d.at] != '}' {
		if d.json[d.at] == ',' {
			d.at++
		}
		field := ""
		if !isList {
			field = d.quoted()
			d.at++
		}
		if field == "location" && d.json[d.at] != '"' {
			location, _ := strconv.ParseInt(d.bare(), 10, 32)
			d.entries[index].location = int32(location)
		} else if !d.value(field, depth) {
			return false
		}
	}
	if d.at++; wrapped {
		d.at++
	}
	d.entries[index].below = int32(len(d.entries) - index - 1) //nolint:gosec // maxTokens keeps it far smaller
	return true
}

func (d *decoder) bare() string {
	start := d.at
	for c := d.json[d.at]; c != ',' && c != '}' && c != ']'; c = d.json[d.at] {
		d.at++
	}
	return d.json[start:d.at]
}

func (d *decoder) quoted() string {
	start, escaped := d.at, false
	for d.at++; d.json[d.at] != '"'; d.at++ {
		if d.json[d.at] == '\\' {
			escaped = true
			d.at++
		}
	}
	d.at++
	if !escaped {
		return d.json[start+1 : d.at-1]
	}
	// Every escape that pg_query writes means the same in Go.
	text, err := strconv.Unquote(d.json[start:d.at])
	if err != nil {
		return strings.Clone(d.json[start:d.at])
	}
	return text
}
