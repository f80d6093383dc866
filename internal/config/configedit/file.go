package configedit

import (
	"strings"
	"unicode/utf8"

	"github.com/goccy/go-yaml/ast"
	"github.com/goccy/go-yaml/lexer"
	"github.com/goccy/go-yaml/parser"
	"github.com/goccy/go-yaml/token"
)

// A file is a configuration's text with its syntax tree.
type file struct {
	text, newline string
	root          *ast.MappingNode
	// spans says where each token lies in text. The lexer's own positions drift after tabs and escapes.
	spans map[*token.Token]span
}

type span struct{ start, end int }

const byteOrderMark = "\uFEFF"

// forLexer hides, byte for byte, what the lexer would misread or leave out of a token's source text.
var forLexer = strings.NewReplacer("\r\n", " \n", "\r", "\n", `\x`, `\_`, `\u`, `\_`, `\U`, `\_`)

func parse(text string) (*file, bool) {
	f := &file{text: text, newline: "\n", spans: map[*token.Token]span{}}
	if strings.Contains(text, "\r\n") {
		f.newline = "\r\n"
	} else if strings.Contains(text, "\r") {
		f.newline = "\r"
	}
	// The braces of ${NAME} are no YAML.
	plain := variable.ReplaceAllStringFunc(forLexer.Replace(text), func(written string) string { return strings.Repeat("v", len(written)) })
	tokens, at := lexer.Tokenize(strings.TrimPrefix(plain, byteOrderMark)), 0
	for _, t := range tokens {
		start := -1
		for word := range strings.FieldsSeq(t.Origin) {
			skipped := strings.Index(plain[at:], word)
			if skipped < 0 {
				return nil, false
			}
			if start < 0 {
				start = at + skipped
			}
			at += skipped + len(word)
			f.spans[t] = span{start, at}
		}
	}
	tree, err := parser.Parse(tokens, 0)
	if err != nil || !utf8.ValidString(text) {
		return nil, false
	}
	for _, doc := range tree.Docs {
		if mapping, ok := unanchored(doc.Body).(*ast.MappingNode); ok {
			f.root = mapping
		}
	}
	return f, f.root != nil
}

func unanchored(n ast.Node) ast.Node {
	if anchor, ok := n.(*ast.AnchorNode); ok {
		return anchor.Value
	}
	return n
}

// find follows keys down from a mapping, and returns the last with its value, or nil. It follows no alias.
func find(n ast.Node, keys ...string) *ast.MappingValueNode {
	if mapping, ok := unanchored(n).(*ast.MappingNode); ok {
		for _, pair := range mapping.Values {
			switch {
			case pair.Key.GetToken().Value != keys[0]:
			case len(keys) == 1:
				return pair
			default:
				return find(pair.Value, keys[1:]...)
			}
		}
	}
	return nil
}

// extent returns where a key and its value lie.
func (f *file) extent(pair *ast.MappingValueNode) span {
	whole := &extender{f, f.spans[pair.Key.GetToken()]}
	ast.Walk(whole, pair)
	return whole.span
}

// An extender stretches a span over the nodes that it visits.
type extender struct {
	file *file
	span
}

func (e *extender) Visit(n ast.Node) ast.Visitor {
	last := n.GetToken()
	switch n := n.(type) {
	case *ast.MappingNode:
		last = n.End
	case *ast.SequenceNode:
		last = n.End
	}
	e.end = max(e.end, e.file.spans[last].end)
	return e
}

// indent returns the blank space that a key's line starts with.
func (f *file) indent(pair *ast.MappingValueNode) string {
	head := f.text[:f.spans[pair.Key.GetToken()].start]
	return head[len(strings.TrimRight(head, " ")):]
}

func (f *file) splice(at span, text string) string { return f.text[:at.start] + text + f.text[at.end:] }

// insert returns the text with e first in the mapping under a key.
func (f *file) insert(parent *ast.MappingValueNode, e entry) string {
	indent, step := f.indent(parent), "  "
	switch value := unanchored(parent.Value).(type) {
	case *ast.MappingNode:
		if value.IsFlowStyle {
			return f.insertInBraces(value, e)
		}
		step = strings.TrimPrefix(f.indent(value.Values[0]), indent)
	case *ast.NullNode:
		if written, ok := f.spans[value.Token]; ok {
			return f.splice(written, "{"+e.flow()+"}")
		}
	default:
		return f.text
	}
	colon := f.spans[parent.Start].end
	lineEnd := colon + strings.IndexAny(f.text[colon:]+"\n", "\r\n")
	return f.splice(span{lineEnd, lineEnd}, e.block(f.newline, indent+step, step))
}

func (f *file) insertInBraces(mapping *ast.MappingNode, e entry) string {
	if len(mapping.Values) == 0 {
		return f.splice(f.spans[mapping.Start], "{"+e.flow())
	}
	return f.splice(f.spans[mapping.Start], "{"+e.flow()+",")
}

// append returns the text with e added at the top level.
func (f *file) append(e entry) string {
	if f.root.IsFlowStyle {
		return f.insertInBraces(f.root, e)
	}
	return strings.TrimSuffix(f.text, f.newline) + e.block(f.newline, f.indent(f.root.Values[0]), "  ") + f.newline
}

// replace returns the text with e in place of a key and its value.
func (f *file) replace(old *ast.MappingValueNode, e entry) string {
	if old.Key.GetToken().Type == token.DoubleQuoteType { // the file may have to stay JSON
		return f.splice(f.extent(old), e.flow())
	}
	return f.splice(f.extent(old), e.key+": "+e.value)
}

// remove returns the text without a key and its value: in braces with one comma, and otherwise with their lines.
func (f *file) remove(pair *ast.MappingValueNode) string {
	at := f.extent(pair)
	key := pair.Key.GetToken()
	last := key
	for last.Next != nil && f.spans[last].end < at.end {
		last = last.Next
	}
	before, after := uncommented(key.Prev, func(t *token.Token) *token.Token { return t.Prev }), uncommented(last.Next, func(t *token.Token) *token.Token { return t.Next })
	switch {
	case after != nil && after.Type == token.CollectEntryType:
		at.end = f.spans[after].end
	case before != nil && before.Type == token.CollectEntryType:
		at.start = f.spans[before].start
	case before != nil && before.Type == token.MappingStartType:
	default:
		at.start -= len(f.indent(pair))
		if rest := strings.Index(f.text[at.end:], f.newline); rest >= 0 {
			at.end += rest + len(f.newline)
		} else {
			at.end = len(f.text)
		}
	}
	return f.splice(at, "")
}

// uncommented steps from t to the first token that is no comment.
func uncommented(t *token.Token, step func(*token.Token) *token.Token) *token.Token {
	for t != nil && t.Type == token.CommentType {
		t = step(t)
	}
	return t
}
