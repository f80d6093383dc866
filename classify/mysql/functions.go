package mysql

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/classify/mysql/internal/lex"
)

// refusedBuiltIns gives the reason for the built-ins that are most often tried. Like any function
// that is not on the allow-list, they need an entry in functions.allow.
var refusedBuiltIns = map[string]string{
	"SLEEP":             "holds the connection for nothing",
	"BENCHMARK":         "burns the server's time",
	"LOAD_FILE":         "reads the server's files",
	"GET_LOCK":          "takes a lock",
	"RELEASE_LOCK":      "changes locks",
	"RELEASE_ALL_LOCKS": "changes locks",
	"NEXTVAL":           "changes a sequence",
	"SETVAL":            "changes a sequence",
	"LAST_INSERT_ID":    "changes the session when it has an argument",
}

var diagnosticFunctions = setOf("FOUND_ROWS ROW_COUNT")

// printedFunctions are MySQL's inner names for syntax, which show in the definitions of views.
var printedFunctions = setOf("CAST_AS_YEAR ROLLUP_GROUP_ITEM ROLLUP_SUM_SWITCHER TIME_ZONE")

func isBuiltIn(name string) bool { return commonFunctions[name] || vendorFunctions[name] }

// checkFunction judges an unqualified name that a parenthesis follows; rest starts at that.
//
// A server takes such a name for a stored function whenever it does not take it for a built-in:
// because it lacks that built-in, or because quotes or a space keep its lexer from seeing the keyword.
func (j *judge) checkFunction(name lex.Token, rest tokens) *classify.Refusal {
	key := name.Key
	if j.view != nil && printedFunctions[key] || j.isNoSleep(name, rest[1:rest.after(0)-1]) {
		return nil
	}
	if !isBuiltIn(key) || key == "LAST_INSERT_ID" && rest[0].Inner > 0 {
		return j.checkStored(name, "", j.value(name))
	}
	j.seen.diagnostics = j.seen.diagnostics || diagnosticFunctions[key]
	j.seen.traits.ReadsRowCount = j.seen.traits.ReadsRowCount || key == "ROW_COUNT"
	j.seen.traits.ReadsFoundRows = j.seen.traits.ReadsFoundRows || key == "FOUND_ROWS"
	if key == "CONNECTION_ID" && rest[0].Inner == 0 && j.view == nil {
		j.giveID(name, rest[1])
	}
	gap := j.sql[name.End:rest[0].Start]
	touches := gap == "" || j.ignoreSpace && strings.Trim(gap, " \t\r\n") == ""
	rest.takeGroup()
	switch {
	case !touches && touchingFunctions[key] && !takeWindowOptions(&rest): // no stored function takes OVER
		if j.checkStored(name, "", j.value(name)) != nil {
			return j.refuse(name, classify.RuleFunction, "with a space or comment before its parenthesis, %s means a stored function; write %s( without it", key, key)
		}
		return nil
	case commonFunctions[key]:
		return nil
	default:
		return j.checkNotStored(name)
	}
}

// giveID replaces a call of CONNECTION_ID(), which would give the id of whatever link the session has.
func (j *judge) giveID(first, last lex.Token) {
	if j.seen.traits.ReadsID = true; j.session.ID != 0 {
		j.change(classify.Edit{Start: first.Start, End: last.End, Text: fmt.Sprintf("CAST(%d AS UNSIGNED)", j.session.ID)})
		j.seen.renamed = append(j.seen.renamed, first.Start)
	}
}

// isNoSleep recognises SLEEP(0), with which drivers use up a kill that came too late for its query.
func (j *judge) isNoSleep(name lex.Token, arguments tokens) bool {
	return name.Key == "SLEEP" && len(arguments) == 1 && arguments[0].Kind == lex.Number && strings.Trim(j.text(arguments[0]), "0.") == ""
}

// checkNotStored judges a word before a parenthesis that is built in on some servers only.
func (j *judge) checkNotStored(name lex.Token) *classify.Refusal {
	if !j.catalog.hasFunction(cmp.Or(j.session.Database, j.home), name.Key) || j.checkStored(name, "", j.value(name)) == nil {
		return nil
	}
	return j.refuse(name, classify.RuleFunction, "%s may reach a stored function of that name on this server; do without it, or ask the operator to add it to functions.allow", name.Key)
}

// checkStored judges a function that only functions.allow can admit.
func (j *judge) checkStored(place lex.Token, schema, name string) *classify.Refusal {
	j.seen.otherRows, j.seen.traits.CallsAllowed = true, true
	if j.view != nil {
		j.view.functions = append(j.view.functions, classify.Table{Schema: cmp.Or(schema, j.session.Database), Name: name})
		return nil
	}
	if j.allowsFunction(schema, name) {
		return nil
	}
	refusal := refuseFunction(schema, name)
	refusal.Position = j.position(place)
	return refusal
}

// allowsFunction consults functions.allow. An entry without a database means a built-in or a function
// of the configured database, and an entry with one never means a built-in that is known to do harm.
func (j *judge) allowsFunction(schema, name string) bool {
	if schema == "" && refusedBuiltIns[strings.ToUpper(name)] != "" {
		return j.policy.AllowsFunction("", name)
	}
	database := cmp.Or(schema, j.session.Database, j.home)
	if j.isHome(database) || schema == "" && isSystem(database) {
		return j.policy.AllowsFunction(database, name)
	}
	return j.policy.AllowsFunction("", database+"."+name)
}

func refuseFunction(schema, name string) *classify.Refusal {
	const advice = "or ask the operator to add it to functions.allow"
	shown := excerpt(classify.Table{Schema: schema, Name: name}.String())
	switch upper := strings.ToUpper(name); {
	case schema == "" && refusedBuiltIns[upper] != "":
		return classify.Refuse(classify.RuleFunction, "%s %s; do without it, %s", shown, refusedBuiltIns[upper], advice)
	case isBuiltIn(upper):
		return classify.Refuse(classify.RuleFunction, "%s, in quotes or with a database, can mean a stored function; write %s( for the built-in, %s", shown, upper, advice)
	default:
		return classify.Refuse(classify.RuleFunction, "%s is not a built-in function of MySQL that is known to only read; use one that is, %s", shown, advice)
	}
}
