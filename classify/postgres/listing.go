package postgres

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/config/scope"
)

// Under catalog: scoped, the system catalogs are replaced as protected tables are, by derived tables that
// leave out what the agent cannot read. That keeps schema loaders from refusals. It keeps no name secret,
// so it needs no fence, and a catalog that is not listed here is left as it is.

// A Listing holds every relation of a database that did not come with the server.
type Listing struct {
	Items []Listed
	// Types are the OIDs in pg_class of the composite types.
	Types []uint32

	mu sync.Mutex
	// scopes remembers what some policies leave out.
	scopes map[*classify.Policy]*catalogScope
}

// A Listed is one relation of a [Listing]. It has no Attributes, Key or Fields.
type Listed struct {
	*Relation
	OID uint32
	// Numbers are those of its Columns in pg_attribute.
	Numbers []int
	Indexes []Index
}

// An Index has the numbers of the columns that its keys, expressions and predicate use.
type Index struct {
	OID     uint32
	Columns []int
}

// maxScopes bounds the policies that a listing remembers. Each token with values has its own.
const maxScopes = 64

// A catalogScope holds two conditions, in which $1 stands for a relation's OID and $2 for a column's number.
type catalogScope struct{ relation, column string }

func (l *Listing) scope(policy *classify.Policy, catalog *Catalog) *catalogScope {
	l.mu.Lock()
	known, ok := l.scopes[policy]
	l.mu.Unlock()
	if ok {
		return known
	}
	known = l.workOut(&judge{policy: policy, catalog: catalog})
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.scopes) == 0 || len(l.scopes) >= maxScopes {
		l.scopes = map[*classify.Policy]*catalogScope{}
	}
	l.scopes[policy] = known
	return known
}

// workOut returns nil if the policy leaves nothing out.
func (l *Listing) workOut(j *judge) *catalogScope {
	shown, hidden := slices.Clone(l.Types), []uint32(nil)
	place := func(oid uint32, show bool) {
		if show {
			shown = append(shown, oid)
		} else {
			hidden = append(hidden, oid)
		}
	}
	var columns []int64
	for _, item := range l.Items {
		exposed := j.exposure(item.Relation)
		readable := scope.Readable(j.policy, exposed)
		var denied []int
		if protection := scope.Protect(j.policy, exposed); readable && protection != nil {
			for i, treatment := range protection.Columns {
				if treatment.Denied {
					denied, columns = append(denied, item.Numbers[i]), append(columns, int64(item.OID)<<16+int64(item.Numbers[i]))
				}
			}
		}
		place(item.OID, readable)
		for _, index := range item.Indexes {
			place(index.OID, readable && !slices.ContainsFunc(index.Columns, func(number int) bool { return slices.Contains(denied, number) }))
		}
	}
	if len(hidden)+len(columns) == 0 {
		return nil
	}
	s := &catalogScope{relation: "($1 <> ALL (" + arrayOf(hidden, "oid") + "))", column: "true"}
	if len(shown) < len(hidden) {
		s.relation = "(($1 < 16384) OR ($1 = ANY (" + arrayOf(shown, "oid") + ")))"
	}
	if len(columns) > 0 {
		s.column = "(((CAST($1 AS pg_catalog.int8) * 65536) + $2) <> ALL (" + arrayOf(columns, "int8") + "))"
	}
	return s
}

func arrayOf[T uint32 | int64](numbers []T, typeName string) string {
	text := []byte("CAST('{")
	for i, number := range numbers {
		if i > 0 {
			text = append(text, ',')
		}
		text = strconv.AppendInt(text, int64(number), 10)
	}
	return string(text) + "}' AS pg_catalog." + typeName + "[])"
}

// narrowings holds the condition on each catalog's rows. The words in capitals are defined by definitions.
var narrowings = map[string]string{
	"pg_class":             "RELATION(oid)",
	"pg_attribute":         "RELATION(attrelid) AND COLUMN(attrelid, attnum)",
	"pg_attrdef":           "RELATION(adrelid) AND COLUMN(adrelid, adnum)",
	"pg_index":             "RELATION(indexrelid)",
	"pg_constraint":        "CONSTRAINT()",
	"pg_inherits":          "RELATION(inhrelid) AND RELATION(inhparent)",
	"pg_description":       "(classoid <> 1259) OR RELATION(objoid) AND COLUMN(objoid, objsubid)",
	"pg_trigger":           "RELATION(tgrelid) AND RELATION(tgconstrrelid)",
	"pg_rewrite":           "RELATION(ev_class)",
	"pg_policy":            "RELATION(polrelid)",
	"pg_sequence":          "RELATION(seqrelid)",
	"pg_foreign_table":     "RELATION(ftrelid)",
	"pg_partitioned_table": "RELATION(partrelid)",
	"pg_statistic_ext":     "RELATION(stxrelid) AND COLUMNS(stxrelid, stxkeys)",

	"pg_tables":    "NAMED(schemaname, tablename)",
	"pg_views":     "NAMED(schemaname, viewname)",
	"pg_matviews":  "NAMED(schemaname, matviewname)",
	"pg_indexes":   "NAMED(schemaname, indexname)",
	"pg_sequences": "NAMED(schemaname, sequencename)",
	"pg_policies":  "NAMED(schemaname, tablename)",
	"pg_rules":     "NAMED(schemaname, tablename)",

	"tables":                  "NAMED(table_schema, table_name)",
	"views":                   "NAMED(table_schema, table_name)",
	"table_privileges":        "NAMED(table_schema, table_name)",
	"role_table_grants":       "NAMED(table_schema, table_name)",
	"columns":                 "NAMED_COLUMN(table_schema, table_name, column_name)",
	"column_privileges":       "NAMED_COLUMN(table_schema, table_name, column_name)",
	"role_column_grants":      "NAMED_COLUMN(table_schema, table_name, column_name)",
	"foreign_tables":          "NAMED(foreign_table_schema, foreign_table_name)",
	"sequences":               "NAMED(sequence_schema, sequence_name)",
	"triggers":                "NAMED(event_object_schema, event_object_table)",
	"view_table_usage":        "NAMED(view_schema, view_name) AND NAMED(table_schema, table_name)",
	"view_column_usage":       "NAMED(view_schema, view_name) AND NAMED_COLUMN(table_schema, table_name, column_name)",
	"table_constraints":       "NAMED(table_schema, table_name) AND NAMED_CONSTRAINT()",
	"constraint_table_usage":  "NAMED(table_schema, table_name) AND NAMED_CONSTRAINT()",
	"key_column_usage":        "NAMED(table_schema, table_name) AND NAMED_CONSTRAINT()",
	"constraint_column_usage": "NAMED(table_schema, table_name) AND NAMED_CONSTRAINT()",
	"referential_constraints": "NAMED_CONSTRAINT()",
	"check_constraints":       "NAMED_CONSTRAINT()",
}

const namedRelation = "EXISTS (SELECT FROM pg_catalog.pg_class c, pg_catalog.pg_namespace n WHERE (n.oid = c.relnamespace) AND (n.nspname = $1) AND (c.relname = $2) AND RELATION(c.oid)"

// Each operator stands in parentheses of its own, since qualifying it takes its precedence away.
var definitions = map[string]string{
	"COLUMNS":      "NOT EXISTS (SELECT FROM pg_catalog.unnest($2) number WHERE NOT COLUMN($1, number))",
	"CONSTRAINT":   "RELATION(conrelid) AND RELATION(confrelid) AND RELATION(conindid) AND COLUMNS(conrelid, conkey)",
	"NAMED":        namedRelation + ")",
	"NAMED_COLUMN": namedRelation + " AND EXISTS (SELECT FROM pg_catalog.pg_attribute a WHERE (a.attrelid = c.oid) AND (a.attname = $3) AND COLUMN(a.attrelid, a.attnum)))",
	// Several tables of a schema can have a constraint of one name, and older servers make up some for NOT NULL.
	"NAMED_CONSTRAINT": "(SELECT pg_catalog.bool_or(CONSTRAINT()) FROM pg_catalog.pg_constraint k, pg_catalog.pg_namespace n " +
		"WHERE (n.oid = k.connamespace) AND (n.nspname = constraint_schema) AND (k.conname = constraint_name)) IS NOT FALSE",
}

var (
	definedWord = regexp.MustCompile(`\b(RELATION|COLUMNS?|CONSTRAINT|NAMED\w*)\(([^()]*)\)`)
	qualifier   = strings.NewReplacer(" = ", " OPERATOR(pg_catalog.=) ", " <> ", " OPERATOR(pg_catalog.<>) ", " < ", " OPERATOR(pg_catalog.<) ",
		" * ", " OPERATOR(pg_catalog.*) ", " + ", " OPERATOR(pg_catalog.+) ")
)

func (s *catalogScope) expand(condition string) string {
	return definedWord.ReplaceAllStringFunc(condition, func(call string) string {
		word, list, _ := strings.Cut(strings.TrimSuffix(call, ")"), "(")
		args := append(strings.Split(list, ", "), "", "")
		fill := strings.NewReplacer("$1", args[0], "$2", args[1], "$3", args[2])
		switch word {
		case "RELATION":
			return fill.Replace(s.relation)
		case "COLUMN":
			return fill.Replace(s.column)
		default:
			return s.expand(fill.Replace(definitions[word]))
		}
	})
}

// narrowing returns the condition that keeps a system catalog to the agent's scope, or "".
func (j *judge) narrowing(relation *Relation) string {
	if !j.policy.ScopedCatalog || !relation.BuiltIn || j.offline {
		return ""
	}
	condition := narrowings[relation.Table.Name]
	for _, column := range []string{"relid", "indexrelid"} {
		if strings.HasPrefix(relation.Table.Name, "pg_stat") && slices.Contains(relation.Columns, column) {
			condition = "RELATION(" + column + ")"
		}
	}
	if condition == "" {
		return ""
	}
	if j.gaps.Listing, j.gaps.UsedListing = j.catalog.Listing == nil, true; j.gaps.Listing {
		return ""
	}
	s := j.catalog.Listing.scope(j.policy, j.catalog)
	if s == nil {
		return ""
	}
	return "(" + qualifier.Replace(s.expand(condition)) + ")"
}
