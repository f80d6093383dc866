package config

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/goccy/go-yaml"
	"github.com/goccy/go-yaml/ast"
	"github.com/goccy/go-yaml/parser"

	"github.com/selectgate/selectgate/internal/config/dsn"
	"github.com/selectgate/selectgate/internal/host/textfile"
)

// A node is one value of the document. A scalar stays the text that was written, so that YAML's
// guesses at types cannot turn the password 0123 into 83.
type node struct {
	kind kind
	line int
	// key is the value's name in its mapping, and path the names that lead to it, for messages.
	key, path string
	rawKey    string // before its variables were filled in
	text      string
	quoted    bool
	children  []node
}

type kind int

const (
	absent kind = iota
	null
	scalar
	list
	mapping
)

// maxNodes bounds what aliases can expand to.
const maxNodes = 1 << 20

// A reader reads one file and collects all that is wrong with it.
type reader struct {
	path      string
	variables variables
	anchors   map[string]ast.Node
	nodes     int
	problems  []problem
	// databases are those that a draft may name without describing them.
	databases map[string]dsn.Target
}

type problem struct {
	line    int
	message string
}

// failf notes a problem. Only the first about a value is kept, since later ones follow from it.
func (r *reader) failf(n node, format string, args ...any) {
	prefix := fmt.Sprintf("%s:%d: ", r.path, max(n.line, 1))
	if n.path != "" {
		prefix += n.path + ": "
	}
	repeated := slices.ContainsFunc(r.problems, func(p problem) bool { return strings.HasPrefix(p.message, prefix) })
	if !repeated && len(r.problems) < 20 {
		r.problems = append(r.problems, problem{n.line, prefix + r.variables.restore(r.variables.hide(n, fmt.Sprintf(format, args...)))})
	}
}

func (r *reader) err() error {
	slices.SortStableFunc(r.problems, func(a, b problem) int { return a.line - b.line })
	errs := make([]error, len(r.problems))
	for i, p := range r.problems {
		errs[i] = errors.New(p.message)
	}
	return errors.Join(errs...)
}

// decodeText returns a file's text with Unix line ends. If the bytes are neither UTF-8 nor UTF-16,
// it returns the line where that shows instead.
func decodeText(data []byte) (text string, badLine int) {
	text, err := textfile.Decode(data)
	if err != nil {
		return "", 1
	}
	text = strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(text)
	for i, line := range strings.Split(text, "\n") {
		if !utf8.ValidString(line) || strings.Contains(line, "\x00") {
			return "", i + 1
		}
	}
	return text, 0
}

// pasted lists what a copy from a web page or a chat leaves at the start of a line, and what the
// parser would report as something else.
var pasted = []struct {
	form   *regexp.Regexp
	advice string
}{
	{regexp.MustCompile(`^ *(?:[^\s#]+:|-)?\x{A0}`), "this line has a no-break space; replace it with an ordinary one"},
	{regexp.MustCompile(`^\s*(?://|/\*)`), "a comment starts with #, also in JSON"},
	{regexp.MustCompile("^```"), "remove this Markdown fence"},
}

// document parses YAML, or JSON as a kind of it.
func (r *reader) document(data []byte) node {
	text, badLine := decodeText(data)
	if badLine != 0 {
		r.failf(node{line: badLine}, "the text is not UTF-8 or UTF-16; save the file as UTF-8")
		return node{}
	}
	for i, line := range strings.Split(text, "\n") {
		for _, p := range pasted {
			if p.form.MatchString(line) {
				r.failf(node{line: i + 1}, "%s", p.advice)
				return node{}
			}
		}
	}
	file, err := parser.ParseBytes([]byte(r.variables.mask(text)), 0, parser.AllowDuplicateMapKey())
	if err != nil {
		// The error's own text quotes the lines around it, which may hold a password.
		at, message := node{}, "cannot be parsed"
		if syntax, ok := errors.AsType[yaml.Error](err); ok && syntax.GetToken() != nil {
			at.line, message = syntax.GetToken().Position.Line, syntax.GetMessage()
		}
		r.failf(at, "not valid YAML (%s); indent with spaces, and put a value that holds punctuation in single quotes", message)
		return node{}
	}
	root := node{kind: null}
	r.anchors = map[string]ast.Node{}
	for _, doc := range file.Docs {
		if _, directive := doc.Body.(*ast.DirectiveNode); doc.Body == nil || directive {
			continue
		}
		at := node{line: doc.Body.GetToken().Position.Line}
		if root.kind != null {
			r.failf(at, "a second document starts here; remove the --- above it")
			break
		}
		root = r.convert(doc.Body, at)
	}
	return root
}

// convert fills n, which comes with its place in the document, from the syntax tree.
func (r *reader) convert(from ast.Node, n node) node {
	if r.nodes++; r.nodes > maxNodes || len(n.path) > 4096 {
		r.nodes = maxNodes
		r.failf(node{line: 1}, "the document nests or repeats too much; use fewer aliases")
		return n
	}
	switch from := from.(type) {
	case nil, *ast.NullNode:
		n.kind = null
	case *ast.StringNode:
		n.kind, n.text = scalar, from.Value
		n.quoted = strings.HasSuffix(from.Token.Type.String(), "Quote")
	case *ast.LiteralNode:
		n.kind, n.text, n.quoted = scalar, from.Value.Value, true
	case *ast.IntegerNode, *ast.FloatNode, *ast.BoolNode, *ast.InfinityNode, *ast.NanNode:
		n.kind, n.text = scalar, from.GetToken().Value
	case *ast.SequenceNode:
		n.kind = list
		for _, item := range from.Values {
			n.children = append(n.children, r.convert(item, node{line: item.GetToken().Position.Line, path: n.path}))
		}
	case *ast.MappingNode:
		n.kind, n.children = mapping, r.convertMapping(from, n)
	case *ast.AnchorNode:
		name := from.Name.GetToken().Value
		delete(r.anchors, name)
		n = r.convert(from.Value, n)
		r.anchors[name] = from.Value
	case *ast.AliasNode:
		name := from.Value.GetToken().Value
		anchor, ok := r.anchors[name]
		if !ok {
			r.failf(n, "a value that starts with * refers to an anchor, and none above has this name; put the value in single quotes")
			break
		}
		// While it is being followed an anchor is unknown, which ends any cycle.
		delete(r.anchors, name)
		n = r.convert(anchor, n)
		r.anchors[name] = anchor
	default:
		r.failf(n, "YAML tags and complex keys are not supported; put a value that starts with ! or ? in single quotes")
	}
	return n
}

func (r *reader) convertMapping(from *ast.MappingNode, parent node) []node {
	var children, merged []node
	lines := map[string]int{}
	for _, entry := range from.Values {
		child := node{line: entry.Key.GetToken().Position.Line, path: parent.path}
		if entry.Key.IsMergeKey() {
			other := r.convert(entry.Value, child)
			if other.kind != mapping {
				r.failf(child, "<< takes one mapping; write <<: *name")
				continue
			}
			merged = append(merged, other.children...)
			continue
		}
		key := r.convert(entry.Key, child)
		child.key, child.rawKey = r.text(key), key.text
		child.path = strings.TrimPrefix(parent.path+"."+printable(child.key), ".")
		if first, ok := lines[child.key]; ok {
			r.failf(child, "already set on line %d; keep one of the two", first)
			continue
		}
		lines[child.key] = child.line
		children = append(children, r.convert(entry.Value, child))
	}
	for _, child := range merged {
		if _, ok := lines[child.key]; !ok {
			children = append(children, child)
		}
	}
	return children
}
