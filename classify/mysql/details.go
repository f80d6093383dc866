package mysql

import (
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/host/ascii"
)

// Details are a relation's columns and keys, as far as the login may see them.
type Details struct {
	Columns []Column
	// Keys are needed only for a policy that hides columns or rows, or scopes the catalog.
	Keys []Key
	// Partial is set if the login has privileges on single columns, so that there may be more.
	Partial            bool
	Collation, Comment string
}

// A Column is a row of information_schema.columns.
type Column struct {
	// Type is in full, such as "int unsigned" or "varchar(20)".
	Name, Type, Charset, Collation string
	// Expression is what a generated column is computed from.
	Expression, Default, Extra, Comment string
	HasDefault, Nullable                bool
}

// A Key is an index or a foreign key.
type Key struct {
	// Kind is PRIMARY, UNIQUE, FULLTEXT, SPATIAL or FOREIGN, or empty for a plain index.
	Name, Kind string
	// Columns has an empty name for a part that is an expression.
	Columns []string
	// The rest is for a foreign key.
	Target             classify.Table
	TargetColumns      []string
	OnUpdate, OnDelete string
}

// A valueKind is a family of types that compare alike.
type valueKind uint8

const (
	otherValue valueKind = iota
	numberValue
	textValue
	bytesValue
	dateValue
)

var valueKinds = byName(map[valueKind]string{
	numberValue: "tinyint smallint mediumint int bigint decimal float double",
	textValue:   "char varchar tinytext text mediumtext longtext enum set json uuid inet4 inet6",
	bytesValue:  "binary varbinary tinyblob blob mediumblob longblob",
	dateValue:   "date datetime timestamp",
})

// baseType returns the type's first word.
func (c *Column) baseType() string { return c.Type[:strings.IndexAny(c.Type+" ", "( ")] }

func (c *Column) kind() valueKind { return valueKinds[c.baseType()] }

func (c *Column) isInteger() bool {
	return c.kind() == numberValue && strings.HasSuffix(c.baseType(), "int")
}

// isText reports whether the column can hold any text, and so a mask's.
func (c *Column) isText() bool {
	return strings.HasSuffix(c.baseType(), "char") || strings.HasSuffix(c.baseType(), "text")
}

func (c *Column) isInvisible() bool { return strings.Contains(c.Extra, "INVISIBLE") }

var quotedName = regexp.MustCompile("`((?:[^`]|``)+)`")

// inputs returns the names that a generated column may be computed from, some of which may be no
// column's. MySQL prints the expression with escapes that no lexer reads, and garbles what is not ASCII.
func (c *Column) inputs(all []Column) (names []string) {
	for _, match := range quotedName.FindAllStringSubmatch(c.Expression, -1) {
		names = append(names, strings.ReplaceAll(match[1], "``", "`"))
	}
	lower := strings.ToLower(c.Expression)
	for _, other := range all {
		if strings.Contains(lower, backquote(strings.ToLower(other.Name))) || !ascii.Is(lower) && !ascii.Is(other.Name) {
			names = append(names, other.Name)
		}
	}
	return names
}

// columnsNamed returns the indexes of the columns that a name may mean. The servers ignore case, and
// in some places accents.
func (e *Entry) columnsNamed(name string) []int {
	if i, found := e.byName[strings.ToLower(name)]; found {
		return []int{i}
	}
	var found []int
	for i := 0; i < len(e.Columns) && (e.accented || !ascii.Is(name)); i++ {
		if mayBeSame(e.Columns[i].Name, name) {
			found = append(found, i)
		}
	}
	return found
}

// mayBeSame takes any letter that is not ASCII for any other, except in scripts with no case, such as Chinese.
func mayBeSame(a, b string) bool {
	return slices.EqualFunc([]rune(strings.ToLower(a)), []rune(strings.ToLower(b)), func(x, y rune) bool {
		return x == y || max(x, y) > unicode.MaxASCII && !unicode.Is(unicode.Lo, x) && !unicode.Is(unicode.Lo, y)
	})
}

func backquote(name string) string { return "`" + strings.ReplaceAll(name, "`", "``") + "`" }

func quoteTable(table classify.Table) string {
	return backquote(table.Schema) + "." + backquote(table.Name)
}
