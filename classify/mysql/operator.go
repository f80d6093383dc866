package mysql

import (
	"encoding/hex"
	"fmt"
	"slices"
	"strings"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/classify/mysql/internal/lex"
	"github.com/selectgate/selectgate/internal/config/named"
	"github.com/selectgate/selectgate/internal/config/scope"
)

// An entrySQL is the operator's text in a filter or a mask.
type entrySQL struct {
	entry     *Entry
	kind, sql string
	line      int
}

// A rendering writes an operator's expression so that it means the same in every session. Tables and
// stored functions get their database, strings their character set, and || becomes OR. What cannot
// be pinned in this way is left to checkSettings.
type rendering struct {
	entrySQL
	agent *judge
	// judge has read the expression as the condition of a query on the table.
	*judge
	all     tokens
	columns map[int]*Column     // by the offsets of their names
	tables  map[int]*source     // by the offsets where they start
	values  map[int]named.Value // of a named query, by the offsets of its parameters
	out     strings.Builder
	refusal *classify.Refusal
}

// operatorSQL returns an entry's expression in parentheses, in UTF-8.
func (j *judge) operatorSQL(e entrySQL) (string, *classify.Refusal) {
	if text, done := j.seen.rendered[e]; done {
		return text, nil
	}
	r := &rendering{entrySQL: e, agent: j, columns: map[int]*Column{}, tables: map[int]*source{}}
	expression := r.read()
	if r.refusal == nil {
		r.refusal = j.checkSettings(r, expression)
	}
	if r.refusal == nil {
		r.run(expression, "")
	}
	if r.refusal != nil {
		return "", r.refusal
	}
	if j.seen.rendered == nil {
		j.seen.rendered = map[entrySQL]string{}
	}
	j.seen.rendered[e] = "(" + r.out.String() + ")"
	return j.seen.rendered[e], nil
}

func (r *rendering) fail(format string, args ...any) {
	if r.refusal == nil {
		r.refusal = scope.RefuseEntry(r.entry.Table, r.kind, r.line, fmt.Sprintf(format, args...))
	}
}

// read judges the expression, and returns its tokens.
func (r *rendering) read() tokens {
	if own, err := lex.Scan(r.entrySQL.sql, lex.Mode{}); err != nil {
		r.fail("%s", err.Reason)
		return nil
	} else if len(own) == 0 || tokens(own).index(",") < len(own) || tokens(own).index(";") < len(own) {
		r.fail("it is not one expression")
		return nil
	}
	query := "SELECT 1 FROM " + quoteTable(r.entry.Table) + " WHERE COALESCE(" + r.entrySQL.sql + "\n)"
	r.judge = newJudge(query, Session{Database: r.entry.Schema}, nil, r.agent.catalog)
	r.view = &definition{}
	r.all, _ = lex.Scan(query, r.mode) // which cannot fail, as the parts did not
	expression := r.all[r.all.index("COALESCE")+2 : len(r.all)-1]
	if refusal := r.query(r.all); refusal != nil {
		cause, _, _ := strings.Cut(refusal.Reason, ";")
		if refusal.Rule == classify.RuleParse { // whose reason quotes the text, which is not the agent's to see
			cause = "it does not parse"
		}
		r.fail("%s", cause)
		return nil
	}
	for _, s := range r.view.reads {
		if r.tables[s.Start] = s; s.entry == nil {
			r.fail("it reads a table that does not exist, or that the gateway cannot see")
		}
	}
	for _, u := range r.view.uses {
		if u.source != nil {
			r.columns[u.at] = &u.source.entry.Columns[u.column]
		}
	}
	// The server would look for such a name in the agent's own query.
	if r.view.unknown != "" {
		r.fail("it names no real column: %s", excerpt(r.view.unknown))
	}
	return expression
}

func (r *rendering) write(pieces ...string) {
	for _, piece := range pieces {
		r.out.WriteString(piece)
	}
}

// connectionText lists the functions whose results are in the connection's character set and collation.
var connectionText = setOf(`BIN BIN_TO_UUID CONV DATE_FORMAT DAYNAME FORMAT HEX INET6_NTOA INET_NTOA MD5 MONTHNAME OCT SHA SHA1 SHA2
	SPACE TIME_FORMAT TO_BASE64 TO_CHAR`)

// run writes some tokens. function is the one whose arguments they are, if any.
func (r *rendering) run(ts tokens, function string) {
	for i := 0; i < len(ts) && r.refusal == nil; i = ts.after(i) {
		token, next := ts[i], ts.at(i+1)
		if previous := ts.at(i - 1); i > 0 && previous.End < token.Start || previous.Key == "||" {
			r.write(" ")
		}
		if s := r.tables[token.Start]; s != nil {
			r.write(quoteTable(s.Table))
			i = ts.find(s.End) - 1
			continue
		}
		switch key := token.Key; {
		case key == "TOKEN" && next.Key == "(":
			r.token(ts, i, function)
			i++
		case token.IsName() && next.Key == "(" && !reservedWords[key]:
			r.call(ts, i)
			i++
		case key == "(", key == "{":
			r.write(key)
			r.run(ts[i+1:ts.after(i)-1], function)
			r.write(ts[ts.after(i)-1].Key)
		case token.Kind == lex.String:
			r.text(token, ts.at(i-1))
		case token.Kind == lex.Param && r.values != nil:
			r.argument(ts, i)
		case token.Kind == lex.Variable, token.Kind == lex.Param, token.Kind == lex.Hint, key == "@@":
			r.fail("it uses a variable, a parameter or a hint, which a session could change")
		case (comparisons[key] || key == "IN") && r.comparesLoosely(r.all.find(token.Start)):
			r.fail("it compares text with a number, which matches loosely and quotes hidden values in warnings")
		case key == "||":
			r.write(" OR")
		case key == "CHAR" && i == len(ts)-1 && isCast(function):
			r.write("CHAR CHARACTER SET utf8mb4")
		default:
			r.write(r.judge.text(token))
		}
	}
}

func isCast(function string) bool { return function == "CAST" || function == "CONVERT" }

// call writes the name at i with the parentheses that follow it.
func (r *rendering) call(ts tokens, i int) {
	name, arguments := ts[i], ts[i+2:ts.after(i+1)-1]
	function := classify.Table{Schema: r.entry.Schema, Name: r.value(name)}
	qualified := ts.at(i-1).Key == "."
	if qualified {
		function.Schema = r.value(ts[i-2])
	}
	before, after := r.judge.text(name)+"(", ")"
	switch stored := slices.Contains(r.view.functions, function) && (qualified || !commonFunctions[name.Key]); {
	case stored && (!r.catalog.isStored(function) || !qualified && refusedBuiltIns[name.Key] != ""):
		r.fail("%s is neither a built-in that only reads nor a stored function", excerpt(function.Name))
	case stored && !qualified:
		before = quoteTable(function) + "("
	case connectionText[name.Key]:
		before, after = "CONVERT("+before, ") USING utf8mb4)"
	case name.Key == "CHAR" && ts.after(i+1) == len(ts) && ts.at(i-1).Key == "AS":
		after += " CHARACTER SET utf8mb4"
	}
	r.write(before)
	r.run(arguments, name.Key)
	r.write(after)
}

// bareStrings are the words after which a string can have no introducer.
var bareStrings = setOf("DATE TIME TIMESTAMP -> ->> SEPARATOR COLLATE PATH ZONE USING AS D T TS")

// text writes a string in a form that no sql_mode and no character set reads otherwise.
func (r *rendering) text(token, previous lex.Token) {
	switch value := r.value(token); {
	case introducers[previous.Key]:
		r.write(" x'", hex.EncodeToString([]byte(value)), "'")
	case !bareStrings[previous.Key]:
		r.write(" ", utf8Literal(value))
	case isPlainText(value):
		r.write("'", value, "'")
	default:
		r.fail("the string after %s must be ASCII, with no backslash or quote", previous.Key)
	}
}

func isPlainText(value string) bool {
	return value != "" && !strings.ContainsFunc(value, func(r rune) bool { return r < ' ' || r > '~' || r == '\\' || r == '\'' })
}

func utf8Literal(value string) string {
	if isPlainText(value) {
		return "_utf8mb4'" + value + "'"
	}
	return "_utf8mb4 x'" + hex.EncodeToString([]byte(value)) + "'"
}
