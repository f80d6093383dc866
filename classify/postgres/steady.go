package postgres

import (
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/classify/postgres/internal/syntax"
)

const searchPath = "search_path"

// needs are the parts of a session's state that an entry's meaning may depend on. Each must be as it is in
// a new session. They are found from the types and functions in the entry, and err towards too many.
type needs struct {
	// zone is the time zone, and formats the settings that say how values are read and written.
	zone, formats bool
	// custom is any setting that only settings.allow opens, and named those that current_setting is given.
	custom bool
	named  []string
	// home is the whole search path. Without it the path must only find the same operators.
	home      bool
	operators []string

	// foreign is set if the entry may handle a type that is not built in, and loose if it has a Loose column.
	foreign, loose bool
	// pattern is "like" or "other" while the pattern of such an operator is inspected.
	pattern string
}

const (
	nameType, timeType, intervalType, timetzType, jsonType, jsonbType = 19, 1083, 1186, 1266, 114, 3802
	float4Type, float8Type, byteaType                                 = 700, 701, 17
)

var otherTypes = map[string]uint32{
	"bpchar": bpcharType, "name": nameType, "time": timeType, "interval": intervalType, "json": jsonType, "jsonb": jsonbType,
	"float4": float4Type, "float8": float8Type, "bytea": byteaType,
}

// meet notes that the entry handles values of a type. 0 is one that is not known.
func (n *needs) meet(oid uint32) {
	const booleans, int2s, int4s, texts, varchars, int8s, uuids, inet, cidr = 1000, 1005, 1007, 1009, 1015, 1016, 2951, 869, 650
	switch oid {
	case boolType, int2Type, int4Type, int8Type, numericType, textType, varcharType, bpcharType, nameType, uuidType, jsonType, jsonbType,
		booleans, int2s, int4s, texts, varchars, int8s, uuids, inet, cidr:
	case dateType, timestampType, timeType, intervalType, float4Type, float8Type, byteaType:
		n.formats = true
	default:
		n.formats, n.zone = true, true
	}
}

func (n *needs) meetColumn(a *Attribute) {
	if a.Category != "S" && a.Category != "E" {
		n.meet(a.Type)
	}
}

var relativeTime = regexp.MustCompile(`(?i)\b(now|today|tomorrow|yesterday)\b`)

// meetText notes a string, which as a date may be read by the session's clock.
func (n *needs) meetText(value string) { n.zone = n.zone || relativeTime.MatchString(value) }

// concerns reports whether an overload could be chosen for the types that the entry handles.
func (n *needs) concerns(f *Function) bool {
	return n.foreign || !slices.ContainsFunc(f.Arguments, func(oid uint32) bool { return !isBuiltInType(oid) })
}

// printers are not immutable only because they print their arguments, whose types are met.
var printers = wordSet("concat concat_ws format array_to_string quote_literal quote_nullable")

func (n *needs) meetFunction(f *Function, args syntax.Node) {
	const firstPseudoType, lastPseudoType, firstCompatible, lastCompatible = 2276, 2283, 5077, 5080
	name, constant := constant(args.Item(0))
	switch {
	case f.BuiltIn && f.Name == "current_setting" && constant:
		n.named = append(n.named, lowerASCII(name))
	case f.BuiltIn && f.Name == "current_setting":
		n.named = append(n.named, "")
	case !f.BuiltIn && f.Extension == "":
		// Its body is not seen, and runs in the agent's session.
		n.formats, n.custom, n.home = true, true, n.home || !slices.Contains(f.Sets, searchPath)
		n.zone = n.zone || !f.Immutable && !slices.Contains(f.Sets, "timezone")
	case f.BuiltIn && f.Name == "quote_ident":
		n.formats = true
	case !f.Immutable && !printers[f.Name]:
		n.formats, n.zone = true, true
		n.home = n.home || f.BuiltIn && (strings.HasPrefix(f.Name, "pg_") || strings.HasPrefix(f.Name, "to_reg") ||
			strings.HasPrefix(f.Name, "has_") || strings.HasPrefix(f.Name, "current_schema") || takesTable(f))
	}
	n.foreign = n.foreign || !isBuiltInType(f.Result)
	// A result of any type has that of an argument.
	if polymorphic := firstPseudoType <= f.Result && f.Result <= lastPseudoType || firstCompatible <= f.Result && f.Result <= lastCompatible; !polymorphic {
		n.meet(f.Result)
	}
}

var instantSyntax = regexp.MustCompile(`^\d{4}-\d\d-\d\d[ T]\d\d:\d\d(:\d\d(\.\d+)?)? ?(Z|[-+]\d\d(:?\d\d)?)$`)

// inspectSteady takes the uses of a time with a zone that mean the same in every zone: a test for NULL,
// a comparison with another instant, and AT TIME ZONE with a named zone. It reports whether n is one.
func (c *compiler) inspectSteady(n syntax.Node) bool {
	var instants []syntax.Node
	switch name := builtInName(n.Field("name")); {
	case n.Type() == "NullTest" && n.Field("arg").Type() == "ColumnRef":
		c.inspectColumn(n.Field("arg"))
		return true
	case n.Text("kind") == "AEXPR_OP" && (commuted[name] != "" || name == "<>"):
		instants = []syntax.Node{n.Field("lexpr"), n.Field("rexpr")}
	case builtInName(n.Field("funcname")) == "timezone" && n.Text("funcformat") == "COERCE_SQL_SYNTAX" && n.Field("args").Item(0).Has("sval"):
		instants = []syntax.Node{n.Field("args").Item(1)}
	}
	if instants == nil || slices.ContainsFunc(instants, func(n syntax.Node) bool { return !c.isInstant(n) }) {
		return false
	}
	zone, formats := c.needs.zone, c.needs.formats
	if n.Type() == "A_Expr" {
		c.inspectOperator(n)
	} else {
		c.inspect(n.Field("args"))
		formats = true
	}
	c.needs.zone, c.needs.formats = zone, formats
	return true
}

func (c *compiler) isInstant(n syntax.Node) bool {
	switch m := c.meanings[n.Location()]; n.Type() {
	case "ColumnRef":
		return m.certain() && m.attribute().Type == timestamptzType
	case "FuncCall":
		return builtInName(n.Field("funcname")) == "now" && !n.Has("args")
	case "SQLValueFunction":
		return n.Text("op") == "SVFOP_CURRENT_TIMESTAMP"
	default:
		return instantSyntax.MatchString(uncast(n, "timestamptz").Field("sval").Text("sval"))
	}
}

// checkNeeds refuses a table if the session differs from a new one in a way that could change an entry's meaning.
func (j *judge) checkNeeds(u *use, e entry, n *needs, home []string) {
	changed := ""
	if n.home && !slices.Equal(j.path, home) || slices.ContainsFunc(n.operators, func(name string) bool {
		return !slices.Equal(j.operatorSchemas(name, j.path, n), j.operatorSchemas(name, home, n))
	}) {
		changed = searchPath
	}
	for _, name := range slices.Sorted(maps.Keys(j.settings())) {
		value := j.settings()[name]
		if j.isDefault(name, value) {
			continue
		}
		matters := slices.Contains(n.named, name) || slices.Contains(n.named, "")
		switch known := kindOf(&classify.Policy{}, name) != 0; {
		case name == searchPath: // a cursor's functions run on the path of each FETCH
			matters = matters || n.home && !j.moved && !slices.Equal(j.pathOf(value), home)
		case name == "timezone":
			matters = matters || n.zone
		case known:
			matters = matters || n.formats && formatSettings[name]
		default: // one of the server's own could change how any text is read
			matters = matters || n.custom || n.formats || !strings.Contains(name, ".")
		}
		if matters {
			changed = name
		}
	}
	if changed != "" {
		advice := "leave it as it is in a new session"
		if value, known := j.catalog.Defaults[changed]; known {
			advice = "first run: SELECT set_config('" + changed + "', '" + strings.ReplaceAll(value, "'", "''") + "', false)"
		}
		j.refuse(u.node, classify.RuleSetting, "%s has a %s whose meaning could depend on %s, which this session has changed; %s", u.table.Table, e.kind, changed, advice)
	}
}

// operatorSchemas returns, in order, the schemas of a path that have an overload which the entry could mean.
func (j *judge) operatorSchemas(name string, path []string, n *needs) []string {
	has := map[string]bool{}
	for _, o := range j.catalog.Operators[name] {
		has[o.Schema] = has[o.Schema] || n.concerns(o.Function)
	}
	maps.DeleteFunc(has, func(_ string, concerns bool) bool { return !concerns })
	if path == nil && len(has) == 1 && has[systemSchema] { // every path has that one
		return []string{systemSchema}
	}
	return slices.DeleteFunc(slices.Clone(path), func(schema string) bool { return !has[schema] })
}

// isDefault reports whether a value is certain to mean what a new session has. Drivers set several so.
func (j *judge) isDefault(name, value string) bool {
	usual, known := j.catalog.Defaults[name]
	words := func(text string) []string {
		return strings.FieldsFunc(lowerASCII(text), func(r rune) bool { return r == ',' || r == ' ' })
	}
	switch {
	case !known || value == unknownValue:
		return false
	case name == "timezone" && utcNames[lowerASCII(value)]:
		return utcNames[lowerASCII(usual)]
	case name == "datestyle":
		return !slices.ContainsFunc(words(value), func(word string) bool { return !slices.Contains(words(usual), word) }) && !strings.Contains(lowerASCII(value), "german")
	case name == "extra_float_digits": // all values above zero print the same
		a, _ := strconv.Atoi(value)
		b, _ := strconv.Atoi(usual)
		return a > 0 && b > 0 || value == usual
	default:
		return value == usual || name != searchPath && strings.EqualFold(value, usual)
	}
}

var utcNames = wordSet("utc etc/utc gmt etc/gmt uct etc/uct universal etc/universal zulu etc/zulu")

// unknownValue stands for the value of a setting that an earlier statement of the message has changed in
// a way that cannot be followed.
const unknownValue = "\x00"

// Settings returns the text for [Session] that lists the settings which a client has changed, by their
// names in lower case and with their values as SHOW gives them.
func Settings(changed map[string]string) string {
	var text strings.Builder
	for _, name := range slices.Sorted(maps.Keys(changed)) {
		text.WriteString(name + "=" + changed[name] + "\x00")
	}
	return text.String()
}

// settings returns those that the client has changed, up to this statement of the message.
func (j *judge) settings() map[string]string {
	if j.changed == nil {
		j.changed = map[string]string{}
		for item := range strings.SplitSeq(j.session.Settings, "\x00") {
			if name, value, ok := strings.Cut(item, "="); ok {
				j.changed[name] = value
			}
		}
	}
	return j.changed
}

// followSetting notes a change for the statements that follow in the message.
func (j *judge) followSetting(change classify.Setting) {
	switch {
	case !j.policy.FollowsSettings() || change.Name == searchPath:
	case change.Reset: // to the startup packet's value, which is not known
		for name := range j.settings() {
			if name != searchPath && (change.Name == "" || change.Name == name) {
				j.changed[name] = unknownValue
			}
		}
	case change.Param > 0:
		j.settings()[change.Name] = unknownValue
	default:
		j.settings()[change.Name] = strings.Join(change.Values, ", ")
	}
}
