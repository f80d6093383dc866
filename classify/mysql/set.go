package mysql

import (
	"slices"
	"strings"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/classify/mysql/internal/lex"
)

// set judges a SET; ts follows its first word.
func (j *judge) set(whole, ts tokens) (classify.Statement, *classify.Refusal) {
	if rest := ts; rest.take("TRANSACTION") {
		return j.setTransaction(rest, true)
	} else if rest.takeAny("SESSION", "LOCAL") && rest.take("TRANSACTION") {
		return j.setTransaction(rest, false)
	}
	statement := classify.Statement{Kind: classify.Set}
	items := slices.Collect(ts.split(","))
	sent := make([]bool, len(items))
	var computed []string
	for i, item := range items {
		a, refusal := j.assignment(item)
		if refusal != nil {
			return statement, refusal
		}
		if a.kind != ignored {
			statement.Settings = append(statement.Settings, a.setting)
		}
		statement.ReadBack = statement.ReadBack || a.kind.readsBack()
		sent[i] = a.setting.Forwarded || a.setting.Variable != ""
		if len(a.value) > 1 || a.value.at(0).Kind == lex.Param {
			computed = append(computed, j.plan(a.value))
		}
		if a.setting.Variable != "" {
			j.change(classify.Edit{Start: item[0].Start, End: a.value[0].Start, Text: a.setting.Variable + " = "})
		}
	}
	if slices.Contains(sent, true) {
		j.keepOnly(items, sent)
		statement.Forward = j.seen.edits.apply(j.sql, whole)
	}
	if holdsQuery(ts) {
		statement.Plan = "SELECT " + strings.Join(computed, ", ")
	} else {
		j.seen.traits.Scans, j.seen.traits.FoundRows = false, classify.KeepsFoundRows
	}
	return statement, nil
}

func (j *judge) setTransaction(ts tokens, nextOnly bool) (classify.Statement, *classify.Refusal) {
	statement := classify.Statement{Kind: classify.Set}
	for item := range ts.split(",") {
		if item.take("ISOLATION", "LEVEL") {
			level, ok := takeIsolation(&item)
			if !ok {
				return statement, j.syntaxError(item.at(0))
			}
			statement.Settings = []classify.Setting{{Name: Isolation, Values: []string{level}, Local: nextOnly}}
		} else if !item.take("READ", "ONLY") && !item.take("READ", "WRITE") {
			return statement, j.syntaxError(item.at(0))
		}
		if refusal := j.end(item); refusal != nil {
			return statement, refusal
		}
	}
	return statement, nil
}

func takeIsolation(ts *tokens) (string, bool) {
	for _, level := range isolationLevels {
		if ts.take(strings.Fields(level)...) {
			return level, true
		}
	}
	return "", false
}

// setStatement judges MariaDB's SET STATEMENT assignments FOR statement; ts follows its first two words.
func (j *judge) setStatement(whole, ts tokens) (classify.Statement, *classify.Refusal) {
	end := ts.index("FOR")
	if end >= len(ts)-1 {
		return classify.Statement{}, j.syntaxError(lex.Token{})
	}
	body := ts[end+1:]
	if writeWords[body[0].Key] {
		return classify.Statement{}, j.refuseStatement(body[0])
	}
	items := slices.Collect(ts[:end].split(","))
	sent := make([]bool, len(items))
	for i, item := range items {
		a, refusal := j.assignment(item)
		constant := a.setting.Reset || len(a.setting.Values) > 0
		switch {
		case refusal != nil:
			return classify.Statement{}, refusal
		case constant && (a.kind == milliseconds || a.kind == seconds):
			j.askTimeout(a.setting)
		case a.kind <= memory && (constant || isVariable(a.value)):
			sent[i] = true
		default:
			// The statement is sent with these words in it, so nothing can be left out as a SET's guards are.
			return classify.Statement{}, j.refuse(item[0], classify.RuleSetting, "SET STATEMENT cannot be used for %s with this value; use a SET of its own", excerpt(a.setting.Name))
		}
	}
	if slices.Contains(sent, true) {
		j.keepOnly(items, sent)
	} else {
		j.change(classify.Edit{Start: whole[0].Start, End: body[0].Start})
	}
	return j.read(whole, body)
}

// askTimeout notes a time limit for the statement in hand.
func (j *judge) askTimeout(setting classify.Setting) {
	setting.Local = true
	j.seen.timeouts = append(j.seen.timeouts, setting)
}

// An assignment is one item of a SET.
type assignment struct {
	setting classify.Setting
	kind    settingKind
	value   tokens
}

func (j *judge) assignment(ts tokens) (assignment, *classify.Refusal) {
	first := ts.at(0)
	var a assignment
	switch {
	case ts.take("NAMES"):
		return j.setCharset("names", ts)
	case ts.take("CHARACTER", "SET"), ts.take("CHAR", "SET"), ts.take("CHARSET"):
		return j.setCharset("character set", ts)
	case first.Kind == lex.Variable:
		a.kind, a.setting.Name = userVariable, strings.ToLower(Decode(j.text(first), j.session.Charset))
		ts, j.seen.variables = ts[1:], append(j.seen.variables, j.text(first))
	default:
		if refusal := j.settingName(&a, &ts); refusal != nil {
			return a, refusal
		}
	}
	if !ts.takeAny("=", ":=") || len(ts) == 0 {
		return a, j.syntaxError(ts.at(0))
	}
	a.value = ts
	return a, j.settingValue(&a)
}

// settingName consumes the name of a system variable with its scope, which must be the session.
func (j *judge) settingName(a *assignment, ts *tokens) *classify.Refusal {
	first, scope := ts.at(0), ""
	marked := ts.take("@@")
	name, ok := ts.takeName()
	if ok && (marked && ts.take(".") || !marked && settingScopes[name.Key]) {
		scope = strings.ToUpper(j.text(name))
		name, ok = ts.takeName()
	}
	if !ok {
		return j.syntaxError(name)
	}
	if scope != "" && scope != "SESSION" && scope != "LOCAL" {
		return j.refuse(first, classify.RuleSetting, "SET %s would change the server for everyone; only some session settings may be changed", excerpt(scope))
	}
	a.setting.Name = strings.ToLower(j.value(name))
	if a.kind = j.kindOf(a.setting.Name); a.kind == 0 {
		return j.refuseSetting(first, a.setting.Name)
	}
	j.seen.settings = append(j.seen.settings, a.setting.Name)
	if a.kind == isolation {
		// The servers take @@transaction_isolation with no scope for the next transaction only.
		a.setting.Name, a.setting.Local = Isolation, marked && scope == ""
	}
	return nil
}

func (j *judge) refuseSetting(place lex.Token, name string) *classify.Refusal {
	return j.refuse(place, classify.RuleSetting, "%s may not be set; go on without it. You may set user variables, autocommit, sql_mode, character sets, isolation levels, timeouts, and locale, output and optimizer settings", excerpt(name))
}

// setCharset judges what follows SET NAMES or SET CHARACTER SET.
func (j *judge) setCharset(name string, ts tokens) (assignment, *classify.Refusal) {
	value, ok := ts.takeIf(isNameOrString)
	a := assignment{kind: charset, setting: classify.Setting{Name: name}, value: tokens{value}}
	if ok && ts.take("COLLATE") {
		_, ok = ts.takeIf(isNameOrString) // the server refuses a collation of another character set
	}
	if !ok || len(ts) > 0 {
		return a, j.syntaxError(ts.at(0))
	}
	return a, j.settingValue(&a)
}
