package mysql

import (
	"fmt"
	"slices"
	"strings"
	"unicode/utf16"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/classify/mysql/internal/lex"
	"github.com/selectgate/selectgate/internal/config/named"
)

// A CALL of a named query becomes a read with one edit, which puts the operator's statement in its place:
//
//	CALL orders_from(7)
//	SELECT id FROM `shop`.`orders` WHERE id >= 7
//
// The statement is rendered as a filter is, and the result is judged as if the agent had sent it. The
// client's placeholders stay in their order, since the query has one ? for each parameter.

// calledName consumes the name that follows CALL.
func (j *judge) calledName(ts *tokens) string {
	name, _ := j.qualifiedName(ts) // no query has the empty name
	return name.String()
}

// callsQuery reports whether a statement is a CALL that the gateway answers.
func (j *judge) callsQuery(ts tokens) bool {
	return ts.take("CALL") && j.view == nil && named.Concerns(j.policy, j.calledName(&ts))
}

// callQuery judges a CALL.
func (j *judge) callQuery(statement *classify.Statement, call tokens) *classify.Refusal {
	rest := call[1:]
	query, refusal := named.Find(j.policy, j.calledName(&rest))
	if refusal != nil {
		return refusal
	}
	j.called = append(j.called, query.Name)
	list, _ := rest.takeGroup()
	if refusal := j.end(rest); refusal != nil {
		return refusal
	}
	values, bound, refusal := named.Fill(query, j.arguments(list))
	text := named.OwnSQL(j.policy, classify.MySQL, query, values, utf8Literal)
	if text == "" && refusal == nil {
		text, refusal = j.renderQuery(query, values)
	}
	if refusal != nil {
		return refusal
	}
	text, ok := Encode(text, j.session.Charset)
	if !ok {
		return classify.Refuse(classify.RuleSetting, "a name in %s cannot be written in %s; use utf8mb4", query.Name, j.session.Charset)
	}

	session, policy := j.session, *j.policy
	session.Changed, policy.NoFreeSQL = session.Changed+" "+strings.Join(j.seen.settings, " "), false
	verdict := Classify(text, session, &policy, j.catalog)
	if j.included = append(j.included, verdict); verdict.Refusal != nil {
		return &classify.Refusal{Rule: verdict.Refusal.Rule, Reason: verdict.Refusal.Reason}
	}
	read := &verdict.Statements[0]
	if j.spliced += len(read.Text(text)); j.spliced > maxSpliced {
		return classify.Refuse(classify.RuleSize, "the text calls too many queries; send fewer at a time")
	}
	j.seen.catalogTables = query.Name == named.Listing // so that no cap on rows cuts it short
	j.change(classify.Edit{Start: call[0].Start, End: call[len(call)-1].End, Text: read.Text(text)})
	statement.Plan, statement.Arguments, j.seen.traits = read.CostQuery(text), bound, read.Traits
	return nil
}

// arguments reads what stands between the parentheses of a CALL.
func (j *judge) arguments(list tokens) (arguments []named.Argument) {
	if len(list) == 0 {
		return nil
	}
	params := 0
	for ts := range list.split(",") {
		argument, first, last := named.Argument{Form: named.Expression}, ts.at(0), ts.at(len(ts)-1)
		switch {
		case len(ts) == 1 && last.Kind == lex.Param:
			params++
			argument = named.Argument{Form: named.Bound, Param: params}
		case len(ts) == 1 && last.Key == "NULL":
			argument.Form = named.Null
		case len(ts) == 1 && (last.Kind == lex.Number || last.Key == "TRUE" || last.Key == "FALSE"):
			argument = named.Argument{Form: named.Bare, Text: j.text(last)}
		case len(ts) == 2 && last.Kind == lex.Number && (first.Key == "-" || first.Key == "+"):
			argument = named.Argument{Form: named.Bare, Text: first.Key + j.text(last)}
		case last.Kind == lex.String && (len(ts) == 1 || len(ts) == 2 && (first.Key == "DATE" || first.Key == "TIMESTAMP")):
			argument = named.Argument{Form: named.Quoted, Text: j.value(last)}
		}
		arguments = append(arguments, argument)
	}
	return arguments
}

// CheckQuery returns why a named query could never be called, as far as that shows without its database.
func CheckQuery(query *classify.Query, allowFunctions []string) *classify.Refusal {
	ts, err := lex.Scan(query.SQL, lex.Mode{})
	if err != nil {
		return classify.Refuse(classify.RuleParse, "%s", err.Reason)
	}
	// The scope is the agent's, and is judged at each call.
	verdict := Classify(query.SQL, Session{}, &classify.Policy{AllowFunctions: append([]string{"token"}, allowFunctions...)}, nil)
	switch {
	case verdict.Refusal != nil && verdict.Refusal.Rule != classify.RuleTable && verdict.Refusal.Rule != classify.RuleDatabase:
		return verdict.Refusal
	case !queryWords[tokens(ts).at(0).Key]:
		return classify.Refuse(classify.RuleStatement, "it must be one SELECT")
	}
	values := make([]named.Value, len(query.Parameters))
	for i := range values {
		values[i] = named.Value{Parameter: &query.Parameters[i], Param: i + 1}
	}
	j := newJudge("", Session{}, &classify.Policy{NullTokens: true}, nil)
	_, refusal := j.renderQuery(query, values)
	return refusal
}

// renderQuery returns a named query, in UTF-8, as text that means the same in every session that it is not refused in.
func (j *judge) renderQuery(query *classify.Query, values []named.Value) (string, *classify.Refusal) {
	offline := j.catalog == nil
	if offline { // the text is only judged, so any server will do
		j = new(*j)
		j.catalog = NewCatalog(Contents{Database: j.home, SQLMode: j.session.SQLMode})
	}
	e := entrySQL{entry: &Entry{Relation: Relation{Table: classify.Table{Schema: j.home, Name: query.Name}}}, kind: "statement", line: query.Line}
	r := &rendering{entrySQL: e, agent: j, columns: map[int]*Column{}, tables: map[int]*source{}, values: map[int]named.Value{}}
	// An item with no alias is headed by its text, which is about to change.
	if r.readQuery(query.SQL, true); r.refusal == nil && len(r.seen.edits) > 0 {
		r.readQuery(r.seen.edits.apply(r.judge.sql, r.all), false)
	}
	if r.refusal != nil {
		return "", named.RefuseStatement(r.refusal)
	}
	r.view.reads = slices.DeleteFunc(r.view.reads, func(s *source) bool { return offline || s.doubtful })
	for _, s := range r.view.reads {
		if r.tables[s.Start] = s; s.entry == nil {
			return "", named.RefuseUnfit(query, "there is no table "+s.Table.String())
		}
	}
	for _, u := range r.view.uses {
		if u.source != nil {
			r.columns[u.at] = &u.source.entry.Columns[u.column]
		}
	}
	params := slices.DeleteFunc(slices.Clone(r.all), func(token lex.Token) bool { return token.Kind != lex.Param })
	if len(params) != len(values) {
		r.fail("it needs one ? for each of its %d parameters, and has %d", len(values), len(params))
		return "", named.RefuseStatement(r.refusal)
	}
	for i, param := range params {
		r.values[param.Start] = values[i]
	}
	if r.refusal = j.checkSettings(r, r.withoutShown(r.all)); r.refusal == nil {
		r.run(r.all, "")
	}
	if r.refusal != nil {
		return "", named.RefuseStatement(r.refusal)
	}
	return r.out.String(), nil
}

// readQuery judges a statement under no policy. With headings, seen.edits gets an alias for each item that needs one.
func (r *rendering) readQuery(sql string, headings bool) {
	// A scoped catalog has the judge note which items have an alias.
	r.judge = newJudge(sql, Session{Database: r.entry.Schema}, &classify.Policy{ScopedCatalog: true}, r.agent.catalog)
	r.view = &definition{}
	all, err := lex.Scan(sql, r.mode)
	if r.all = tokens(all)[:tokens(all).index(";")]; err != nil || len(r.all) == 0 {
		r.fail("it does not parse")
		return
	}
	for _, token := range r.all {
		if headings {
			r.seen.renamed = append(r.seen.renamed, token.Start)
		}
	}
	if refusal := r.query(r.all); refusal != nil {
		r.fail("%s", named.Cause(refusal.Reason))
	}
}

var afterShown = setOf(", FROM AS ASC DESC LIMIT")

// withoutShown leaves out the times that the query only returns or sorts by. The session's settings
// decide how such a value is shown, and not which value it is.
func (r *rendering) withoutShown(ts tokens) (rest tokens) {
	for i := 0; i < len(ts); i = ts.after(i) {
		before := i - 1
		for ts.at(before).Key == "." {
			before -= 2
		}
		column, previous := r.columns[ts[i].Start], ts.at(before).Key
		if column == nil || column.kind() != dateValue || previous != "SELECT" && previous != "BY" && previous != "," || i+1 < len(ts) && !afterShown[ts[i+1].Key] {
			rest = append(rest, ts[i:ts.after(i)]...)
		}
	}
	return rest
}

// listTypes holds the type of a list's items. Text is compared exactly, since only a binary collation goes with any other.
var listTypes = map[classify.ParameterType]string{
	classify.TypeString: "TEXT CHARACTER SET utf8mb4 COLLATE utf8mb4_bin", classify.TypeInteger: "BIGINT", classify.TypeNumber: "DECIMAL(65, 30)",
	classify.TypeBoolean: "BIGINT", classify.TypeDate: "DATE", classify.TypeTimestamp: "DATETIME(6)",
}

// argument writes the value for the ? at index i of ts.
func (r *rendering) argument(ts tokens, i int) {
	value, text := r.values[ts[i].Start], "?"
	if value.Param == 0 {
		text = literal(value)
	}
	switch at := r.all.find(ts[i].Start); {
	case value.List && (len(ts) != 1 || r.all.at(at-2).Key != "IN"):
		r.fail("the list %s must stand alone in IN (?)", value.Name)
	case value.List:
		r.write("SELECT item FROM JSON_TABLE(", text, ", '$[*]' COLUMNS (item ", listTypes[value.Type], " PATH '$')) AS list")
	case choosesColumn(r.all, at):
		r.fail("%s stands alone after BY, where a number would choose a column", value.Name)
	case value.Param > 0 && value.Type == classify.TypeString && value.Items != nil: // the session's character set may lack the default
		r.write(" COALESCE(?, ", literal(value), ")")
	case value.Param > 0 && (value.Type == classify.TypeDate || value.Type == classify.TypeTimestamp):
		r.write(" CAST(? AS ", listTypes[value.Type], ")")
	default:
		r.write(" ", text, " ")
	}
}

// choosesColumn reports whether the token at an index starts an item of ORDER BY or GROUP BY, and no operator follows it.
func choosesColumn(all tokens, at int) bool {
	before, after := at-1, at+1
	for all.at(before).Key == "(" && all.at(after).Key == ")" {
		before, after = before-1, after+1
	}
	if key := all.at(after).Key; all.at(after).Kind != 0 && key != ")" && !afterShown[key] && !queryEnds[key] {
		return false
	}
	if all.at(before).Key != "," {
		return all.at(before).Key == "BY"
	}
	for depth := 0; before >= 0 && depth >= 0; before-- {
		switch key := all[before].Key; {
		case key == ")":
			depth++
		case key == "(":
			depth--
		case depth == 0 && (key == "BY" || key == "LIMIT" || key == "SELECT"):
			return key == "BY"
		}
	}
	return false
}

// literal writes a value in a form that no sql_mode and no character set reads otherwise.
func literal(value named.Value) string {
	if value.Items == nil {
		return "NULL"
	}
	switch text := Spell(value.Parameter, value.Items); {
	case value.List, value.Type == classify.TypeString:
		return utf8Literal(text)
	case value.Type == classify.TypeDate:
		return "DATE '" + text + "'"
	case value.Type == classify.TypeTimestamp:
		return "TIMESTAMP '" + text + "'"
	default:
		return text
	}
}

var bits = map[string]string{"true": "1", "false": "0"}

// Spell returns the checked items of an argument as the server is to get them. A list is JSON, in ASCII.
func Spell(p *classify.Parameter, items []string) string {
	spelt := make([]string, len(items))
	for i, item := range items {
		switch {
		case p.Type == classify.TypeBoolean:
			spelt[i] = bits[item]
		case !p.List, p.Type == classify.TypeInteger:
			spelt[i] = item
		default:
			spelt[i] = jsonString(item)
		}
	}
	if p.List {
		return "[" + strings.Join(spelt, ",") + "]"
	}
	return spelt[0]
}

func jsonString(text string) string {
	out := []byte{'"'}
	for _, unit := range utf16.Encode([]rune(text)) {
		if unit < ' ' || unit > '~' || unit == '"' || unit == '\\' {
			out = fmt.Appendf(out, `\u%04x`, unit)
		} else {
			out = append(out, byte(unit))
		}
	}
	return string(append(out, '"'))
}
