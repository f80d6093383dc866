package postgres

import (
	"regexp"
	"strings"
	"unicode/utf8"

	"github.com/selectgate/selectgate/classify/postgres/internal/syntax"
	"github.com/selectgate/selectgate/internal/config/scope"
)

// isToken reports whether a node of an entry is token(...).
func isToken(n syntax.Node) bool {
	name := n.Field("funcname")
	return n.Type() == "FuncCall" && name.Item(1) == nil && name.Item(0).Text("sval") == "token"
}

// lenientNumber matches all that the server could read as a number, such as " 3", 03, 0x3 and 3e0.
var lenientNumber = regexp.MustCompile(`(?i)^\s*[-+]?(0[xob][0-9a-f_.p+-]+|[0-9_.]+(e[-+]?[0-9]+)?|nan|inf|infinity)\s*$`)

var likeEscaper = strings.NewReplacer(`\`, `\\`, `%`, `\%`, `_`, `\_`)

// fillToken puts a constant in place of token('KEY'). other is what it is compared with or cast by, if anything.
func (c *compiler) fillToken(n, other syntax.Node) {
	key := n.Field("args").Item(0).Field("sval").Text("sval")
	if key == "" || n.Field("args").Len() != 1 || !isPlainCall(n) {
		c.fail("token takes one key in single quotes, as in token('tenant')")
		return
	}
	category, loose := c.categoryOf(other)
	value, refusal := scope.TokenValue(c.agent.policy, c.top.table.Table, key, category == "N")
	if refusal != nil {
		c.missing = refusal
	}
	c.needs.meetText(value)
	switch c.needs.pattern {
	case "like":
		value = likeEscaper.Replace(value)
	case "other":
		c.fail("a token's value cannot be part of a regular expression, or of a pattern with ESCAPE")
	}
	text := quoteString(value)
	_, inexact := scope.TokenValue(c.agent.policy, c.top.table.Table, key, true)
	switch {
	case !utf8.ValidString(value) || strings.IndexByte(value, 0) >= 0:
		c.fail("the token's %s is not text", key)
	case value == "":
		text = "NULL"
	case category == "N":
		text = "(" + value + ")"
	case loose && (category == "S" || category == "" && inexact != nil):
		// The column's own type or collation would take some other values for equal.
		text = "(CAST(" + text + ` AS pg_catalog.text) COLLATE pg_catalog."C")`
	case category == "" && inexact != nil && lenientNumber.MatchString(value):
		// If the other side turns out to be a number, the server refuses to compare it with text.
		text = "CAST(" + text + " AS pg_catalog.text)"
	}
	lexer := syntax.LexerAt(c.source.text, n.Location())
	lexer.Name()
	lexer.Next()
	c.changes[n.Location()] = change{" " + text, closing(lexer).End()}
}

// categoryOf returns the category of an expression's type, as pg_type gives it, where that is evident.
// loose is set if its equality may not be byte for byte.
func (c *compiler) categoryOf(n syntax.Node) (category string, loose bool) {
	switch m := c.meanings[n.Location()]; {
	case n.Type() == "ColumnRef" && m.certain():
		return m.attribute().Category, m.attribute().Loose
	case n.Type() == "A_Const" && (n.Item(0).Key() == "ival" || n.Item(0).Key() == "fval"):
		return "N", false
	case n.Type() == "TypeCast" && !n.Field("typeName").Has("arrayBounds"):
		name := builtInName(n.Field("typeName").Field("names"))
		if family := families[castTypes[name]]; family == "integer" || family == "numeric" || strings.HasPrefix(name, "float") {
			return "N", false
		} else if family != "" && family != "text" {
			return "U", false
		}
	}
	return "", c.needs.loose
}
