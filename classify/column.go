package classify

import (
	"cmp"
	"fmt"
	"strings"
)

// A Column names a column of a table.
type Column struct {
	Table Table
	Name  string
}

// String returns schema.table.column, unquoted, as policies and the audit log spell it.
func (c Column) String() string { return c.Table.String() + "." + c.Name }

// Compare orders columns by table and then by name.
func (c Column) Compare(other Column) int {
	return cmp.Or(c.Table.Compare(other.Table), strings.Compare(c.Name, other.Name))
}

// A ColumnPattern matches columns. It is a [Pattern] with one more part.
type ColumnPattern struct {
	text  string
	table Pattern
	name  part
}

// ParseColumnPattern reads schema.table.column, or table.column for any schema.
func ParseColumnPattern(text string) (ColumnPattern, error) {
	const advice = "write schema.table.column, such as public.customers.email or *.*.password_hash"
	parts, last, err := splitParts(text)
	if err != nil {
		return ColumnPattern{}, fmt.Errorf("column pattern %q %w; %s", text, err, advice)
	}
	if len(parts) != 2 && len(parts) != 3 {
		return ColumnPattern{}, fmt.Errorf("column pattern %q needs two or three parts; %s", text, advice)
	}
	table, err := ParsePattern(strings.TrimSpace(text)[:last])
	return ColumnPattern{text: text, table: table, name: parts[len(parts)-1]}, err
}

// String returns the pattern as it was written.
func (p ColumnPattern) String() string { return p.text }

// Table returns the pattern without its last part.
func (p ColumnPattern) Table() Pattern { return p.table }

// Name returns the last part, as [Pattern.Name] does.
func (p ColumnPattern) Name() (text string, literal bool) { return p.name.text, p.name.quoted }

// Matches reports whether the pattern covers the column.
func (p ColumnPattern) Matches(c Column) bool {
	return p.name.matches(c.Name) && p.table.Matches(c.Table)
}

// Exact reports whether the pattern was written with no wildcard.
func (p ColumnPattern) Exact() bool { return p.table.Exact() && p.name.exact() }

// Covers reports whether p matches every column that other does.
func (p ColumnPattern) Covers(other ColumnPattern) bool {
	return p.table.schema.covers(other.table.schema) && p.table.name.covers(other.table.name) && p.name.covers(other.name)
}

// A DeniedColumn is one entry of columns.deny.
type DeniedColumn struct {
	Pattern ColumnPattern
	// Line is the entry's line in the configuration, or 0.
	Line int
}

// A MaskKind says what a mask gives in place of a column's value.
type MaskKind string

// The masks. The four named ones keep NULL, and give NULL for a column that is not text.
const (
	MaskNullify MaskKind = "nullify" // NULL
	MaskRedact  MaskKind = "redact"  // ***
	MaskEmail   MaskKind = "email"   // *** and the last @ with what follows it
	MaskLast4   MaskKind = "last4"   // *** and the last four characters, if there are more than four
	MaskSQL     MaskKind = "sql"     // the operator's expression
)

// A Mask is one entry of columns.mask.
type Mask struct {
	Pattern ColumnPattern
	Kind    MaskKind
	// SQL, for MaskSQL, is an expression over the row's real columns, in UTF-8. It may use token('KEY').
	SQL string
	// Line is the entry's line in the configuration, or 0.
	Line int
}

// A Filter is one entry of rows.
type Filter struct {
	Pattern Pattern
	// SQL is a condition over the row's real columns, in UTF-8. It may use token('KEY').
	SQL string
	// Line is the entry's line in the configuration, or 0.
	Line int
}
