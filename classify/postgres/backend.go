package postgres

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/classify/postgres/internal/syntax"
)

// A client knows its session by the process id from its login, which is the gateway's own. This file
// has the statements that speak of that id.

// signalling matches the tokens of a statement that only cancels or ends a session: a plain call, or
// Superset's look-up of one id. None of its text is sent.
var signalling = regexp.MustCompile(`^select (?:pg_catalog \. )?(pg_cancel_backend|pg_terminate_backend) \( (?:` + processID + `|pid) \) (?:as (\w+) )?` +
	`(?:from (?:pg_catalog \. )?pg_stat_activity where pid = ` + processID + ` )?$`)

const processID = `(\d{1,10}|'\d{1,10}'|\$1)(?: : : (?:int|int4|integer))?`

// signal returns the statement for a text that signalling matches. A function that functions.allow
// names is the server's to run.
func (j *judge) signal(text string) (statement classify.Statement, ok bool) {
	const longest = 1024
	if len(text) > longest || !strings.Contains(lowerASCII(text), "_backend") {
		return statement, false
	}
	var tokens strings.Builder
	for lexer := syntax.NewLexer(text); lexer.Peek().Kind != syntax.End; {
		tokens.WriteString(lowerASCII(lexer.Next().Text) + " ")
	}
	found := signalling.FindStringSubmatch(tokens.String())
	if found == nil || (found[2] == "") == (found[4] == "") || j.policy.AllowsFunction(systemSchema, found[1]) {
		return statement, false
	}
	statement = classify.Statement{Kind: classify.KillQuery, Name: strings.Trim(found[2]+found[4], "'"), Tag: cmp.Or(found[3], found[1])}
	if found[1] == "pg_terminate_backend" {
		statement.Kind = classify.KillConnection
	}
	if statement.Name == "$1" {
		j.query.params = 1
	}
	return statement, true
}

// ownID returns the edits that make pg_backend_pid() give the session's id. A statement that reads
// the catalog keeps the server's, which is the one that pg_stat_activity and its like have.
func (j *judge) ownID(statement *classify.Statement) (edits []classify.Edit) {
	isFunction := func(item fromItem) bool { return item.node.Type() == "RangeFunction" } // where a subquery could not stand
	inCatalog := func(r classify.Reference) bool { return r.Table.Schema == systemSchema }
	if !j.query.asksID || slices.ContainsFunc(statement.References, inCatalog) || slices.ContainsFunc(j.query.items, isFunction) {
		return nil
	}
	var last [6]syntax.Token
	for lexer := syntax.NewLexer(j.query.text); lexer.Peek().Kind != syntax.End; {
		copy(last[:], last[1:])
		last[5] = lexer.Next()
		first, before := last[3], last[2]
		if before.Text == "." && last[1].Is(systemSchema) {
			first, before = last[1], last[0]
		}
		if last[3].Is("pg_backend_pid") && last[4].Text == "(" && last[5].Text == ")" && before.Text != "." {
			start, end := statement.Start+first.Start, statement.Start+last[5].End()
			edits = append(edits, classify.Edit{Start: start, End: end, Text: "(SELECT ", SessionID: true}, classify.Edit{Start: end, End: end, Text: " AS pg_backend_pid)"})
		}
	}
	return edits
}
