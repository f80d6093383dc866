package postgres

import (
	"slices"
	"strconv"
	"strings"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/classify/postgres/internal/syntax"
)

// set judges SET and RESET.
func (j *judge) set(n syntax.Node) classify.Statement {
	statement := classify.Statement{Kind: classify.Set, Tag: "SET"}
	name, local := n.Text("name"), n.Has("is_local")
	switch kind := n.Text("kind"); {
	case kind == "VAR_SET_VALUE":
		statement.Settings = j.assign(name, j.valueOf(name, n.Field("args")), local)
		for i := range statement.Settings {
			statement.Settings[i].Spelling = nil // SET has its own
		}
	case kind == "VAR_SET_DEFAULT":
		statement.Settings = j.reset(name, local)
	case kind == "VAR_RESET":
		statement.Tag, statement.Settings = "RESET", j.reset(name, false)
	case kind == "VAR_RESET_ALL":
		statement.Tag, statement.Settings = "RESET", []classify.Setting{{Reset: true}}
	case kind == "VAR_SET_MULTI" && name == "TRANSACTION":
		statement.Settings = j.modes(n.Field("args"), "", true)
	case kind == "VAR_SET_MULTI" && name == "SESSION CHARACTERISTICS":
		statement.Settings = j.modes(n.Field("args"), "default_", local)
	default:
		j.refuse(nil, classify.RuleSetting, "SET ... FROM CURRENT and SET TRANSACTION SNAPSHOT are not allowed; use SET name = value")
	}
	return statement
}

func (j *judge) assign(name, value string, local bool) []classify.Setting {
	setting, ignored, refusal := SettingUnder(j.policy, name, value)
	if refusal != nil {
		j.refuse(nil, refusal.Rule, "%s", refusal.Reason)
	}
	if refusal != nil || ignored {
		return nil
	}
	setting.Local = local
	return []classify.Setting{setting}
}

func (j *judge) reset(name string, local bool) []classify.Setting {
	name = strings.Clone(lowerASCII(name))
	if kindOf(j.policy, name) == 0 {
		j.refuse(nil, classify.RuleSetting, "%s", refuseSetting(name).Reason)
	}
	if !j.passedOn(name) {
		return nil
	}
	return []classify.Setting{{Name: name, Reset: true, Local: local}}
}

// passedOn reports whether a change of the setting may reach the server.
func (j *judge) passedOn(name string) bool {
	kind := kindOf(j.policy, name)
	return kind != 0 && kind != pinned && kind != pinnedOn && kind != resetOnly
}

// modes judges the modes of BEGIN and SET TRANSACTION, each of which stands for a setting.
func (j *judge) modes(list syntax.Node, prefix string, local bool) []classify.Setting {
	var changes []classify.Setting
	for mode := range list.Children() {
		value, _ := constant(mode.Field("arg"))
		changes = append(changes, j.assign(prefix+mode.Text("defname"), value, local)...)
	}
	return changes
}

// valueOf turns the arguments of SET into the one string that the server makes of them.
func (j *judge) valueOf(name string, args syntax.Node) string {
	var values []string
	for arg := range args.Children() {
		value, ok := constant(arg)
		if !ok {
			value, ok = zoneInterval(arg)
		}
		if !ok {
			j.refuse(arg, classify.RuleSetting, "this form of value is not allowed in SET; use a plain string, such as 'UTC'")
		}
		values = append(values, value)
	}
	name = lowerASCII(name)
	if settings[name] == schemaList {
		return SearchPath(values)
	}
	if len(values) > 1 && name != "datestyle" && kindOf(j.policy, name) != 0 {
		j.refuse(nil, classify.RuleSetting, "SET %s takes one value; give only one", name)
	}
	return strings.Join(values, ", ")
}

// zoneInterval spells SET TIME ZONE INTERVAL '...' as a value of the setting.
func zoneInterval(cast syntax.Node) (string, bool) {
	const hour, hourToMinute = "1024", "3072" // the grammar's masks of fields
	value, ok := constant(cast.Field("arg"))
	fields, _ := constant(cast.Field("typeName").Field("typmods").Item(0))
	_, err := strconv.Atoi(value)
	switch {
	case fields == hour && err == nil:
		value += " hours"
	case fields == hourToMinute && err == nil:
		value += " minutes"
	case fields == hour, fields == hourToMinute && strings.Count(value, ":") != 1:
		return "", false // the server would cut off the smaller fields
	}
	return "INTERVAL '" + value + "'", ok && cast.Type() == "TypeCast" && !strings.Contains(value, "'")
}

// constant returns the text of a string, number or boolean.
func constant(n syntax.Node) (string, bool) {
	if n.Type() != "A_Const" {
		return "", false
	}
	switch value := n.Item(0); value.Key() {
	case "sval", "fval":
		return value.Text(value.Key()), true
	case "ival":
		return strconv.Itoa(value.Int("ival")), true
	case "boolval":
		return strconv.FormatBool(value.Has("boolval")), true
	default:
		return "", false
	}
}

// uncast strips casts to the given built-in types.
func uncast(n syntax.Node, types ...string) syntax.Node {
	for n.Type() == "TypeCast" {
		to := n.Field("typeName")
		if to.Has("typmods") || to.Has("arrayBounds") || !slices.Contains(types, builtInName(to.Field("names"))) {
			break
		}
		n = n.Field("arg")
	}
	return n
}

// builtInName returns a name that is unqualified or in pg_catalog, and otherwise "".
func builtInName(list syntax.Node) string {
	if names := list.Names(); len(names) == 1 || len(names) == 2 && names[0] == systemSchema {
		return names[len(names)-1]
	}
	return ""
}

// isSetConfig reports whether a SELECT calls set_config and has nothing that could make the call
// run twice or before other work. It runs unless the result has no rows.
func isSetConfig(n syntax.Node) bool {
	for field := range n.Children() {
		if key := field.Key(); !field.IsScalar() && key != "targetList" && (key != "fromClause" && key != "whereClause" || !picksSetting(n)) {
			return false
		}
	}
	found := false
	for target := range n.Field("targetList").Children() {
		value := target.Field("val")
		switch name := builtInName(value.Field("funcname")); {
		case value.Type() == "A_Const":
		case (name == "set_config" || name == "current_setting") && isPlainCall(value):
			found = found || name == "set_config"
		default:
			return false
		}
	}
	return found
}

// picksSetting reports whether a SELECT has FROM pg_settings WHERE name = '...', or the like. That is how
// pgAdmin sets what an older server may not have.
func picksSetting(n syntax.Node) bool {
	from, where := n.Field("fromClause"), n.Field("whereClause")
	item, column := from.Item(0), where.Field("lexpr")
	if builtInName(column.Field("funcname")) == "lower" && column.Field("args").Len() == 1 {
		column = column.Field("args").Item(0)
	}
	names := column.Field("fields").Names()
	ofSettings := item.Text("relname") == "pg_settings" ||
		item.Field("functions").Len() == 1 && builtInName(firstCall(item).Field("funcname")) == "pg_show_all_settings"
	return from.Len() == 1 && ofSettings && !item.Field("alias").Has("colnames") && len(names) > 0 && names[len(names)-1] == "name" &&
		where.Text("kind") == "AEXPR_OP" && builtInName(where.Field("name")) == "=" && where.Field("rexpr").Has("sval")
}

func isPlainCall(call syntax.Node) bool {
	for field := range call.Children() {
		if key := field.Key(); key != "funcname" && key != "args" && key != "funcformat" {
			return false
		}
	}
	for arg := range call.Field("args").Children() {
		if kind := uncast(arg, "text", "varchar", "bool").Type(); kind != "A_Const" && kind != "ParamRef" {
			return false
		}
	}
	return true
}

// setConfig judges a SELECT for which isSetConfig holds.
func (j *judge) setConfig(n syntax.Node) classify.Statement {
	statement := classify.Statement{Kind: classify.SetConfig}
	j.walk(n.Field("fromClause"))
	if j.walk(n.Field("whereClause")); j.query.otherRows { // a name there is not the server's own
		j.refuse(nil, classify.RuleSetting, "%s", setConfigAdvice)
	}
	for target := range n.Field("targetList").Children() {
		call := target.Field("val")
		if builtInName(call.Field("funcname")) != "set_config" {
			j.walk(call)
			continue
		}
		args := call.Field("args")
		j.walk(args)
		for _, f := range j.likely(taking(j.visible(j.qualified(call, call.Field("funcname").Names())), args.Len()), args) {
			if !f.BuiltIn {
				j.refuse(call, classify.RuleFunction, "set_config could mean %s.set_config here; use SET name = value", f.Schema)
			}
		}
		name, named := constant(uncast(args.Item(0), "text", "varchar"))
		value := uncast(args.Item(1), "text", "varchar")
		flag, _ := constant(uncast(args.Item(2), "bool"))
		text, given := constant(value)
		name, local := strings.Clone(lowerASCII(name)), parseBoolean(flag) == "on"
		switch {
		case !named || parseBoolean(flag) == "" || args.Len() != 3:
			j.refuse(call, classify.RuleSetting, "%s", setConfigAdvice)
		case (settings[name] == pinned || settings[name] == pinnedOn) && parseBoolean(text) == "on": // as it is already
		case !j.passedOn(name):
			j.refuse(call, classify.RuleSetting, "%s", refuseSetting(name).Reason)
		case given:
			statement.Settings = append(statement.Settings, j.assign(name, text, local)...)
		case value.Has("isnull"):
			statement.Settings = append(statement.Settings, j.reset(name, local)...)
		case value.Int("number") > 0:
			statement.Settings = append(statement.Settings, classify.Setting{Name: name, Param: value.Int("number"), Local: local})
		default:
			j.refuse(call, classify.RuleSetting, "%s", setConfigAdvice)
		}
	}
	// A value for DateStyle can be partial, and the server reports only what the last one came to.
	dateStyle := func(local bool) bool {
		return slices.ContainsFunc(statement.Settings, func(s classify.Setting) bool { return s.Name == "datestyle" && s.Local == local })
	}
	if dateStyle(true) && dateStyle(false) {
		j.refuse(nil, classify.RuleSetting, "DateStyle is set both for the session and for the transaction; use a SELECT for each")
	}
	return statement
}

const setConfigAdvice = "set_config is allowed only in a SELECT of its own, with a constant name and third argument, and a constant or a parameter as the value; use SET name = value"

// follow applies a statement's effect on the meaning of the rest of the message.
func (j *judge) follow(statement classify.Statement) {
	changes := statement.Settings
	switch kind := statement.Kind; {
	case kind == classify.Commit, kind == classify.Rollback, kind == classify.RollbackTo:
		if j.ended = true; j.policy.Scoped() && j.path != nil {
			j.moved, j.prepared = true, nil
		}
		j.losePath()
	case kind == classify.Prepare:
		if j.prepared == nil {
			j.prepared = map[string]bool{}
		}
		j.prepared[statement.Name] = true
	case kind == classify.Execute && j.moved && !j.prepared[statement.Name]:
		// The server would look the statement's names up again, on a path it was not judged under.
		j.refuse(nil, classify.RuleStatement, "EXECUTE follows a statement that can change search_path; send it as a message of its own")
	case kind == classify.Discard && statement.Name == "all":
		changes = []classify.Setting{{Reset: true}}
	}
	for _, change := range changes {
		j.followSetting(change)
		if change.Name == "" || change.Name == "search_path" {
			j.moved, j.prepared = true, nil
			switch {
			case change.Reset:
				j.setPath(j.session.LoginSearchPath)
			case change.Param > 0:
				j.losePath()
			default:
				j.setPath(SearchPath(change.Values))
			}
		}
		if change.Name == "" || change.Name == "client_encoding" {
			j.recoded = j.recoded || len(change.Values) == 0 || change.Values[0] != j.session.Encoding
		}
	}
}
