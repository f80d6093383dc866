package classify

import (
	"cmp"
	"slices"
	"strings"
)

// A Table names a table, view or other relation. On MySQL, Schema is the database.
type Table struct {
	// Schema is empty if the text did not give one and the name could not be resolved.
	Schema, Name string
}

// String returns schema.table, unquoted, as policies and the audit log spell it.
func (t Table) String() string {
	if t.Schema == "" {
		return t.Name
	}
	return t.Schema + "." + t.Name
}

// Compare orders tables by schema and then by name.
func (t Table) Compare(other Table) int {
	return cmp.Or(strings.Compare(t.Schema, other.Schema), strings.Compare(t.Name, other.Name))
}

// A Policy is what an operator allows one agent beyond, or short of, the default. The zero value is
// the default policy. A Policy is never changed once in use, so its address identifies it.
type Policy struct {
	// AllowTables, if not empty, is all that may be read besides the system catalogs.
	AllowTables []Pattern
	// DenyTables wins over AllowTables.
	DenyTables []Pattern
	// AllowFunctions names further functions that may be called, as name or schema.name.
	AllowFunctions []string
}

// Scoped reports whether the policy narrows the tables that may be read.
func (p *Policy) Scoped() bool { return len(p.AllowTables)+len(p.DenyTables) > 0 }

// AllowsFunction reports whether functions.allow names the function. Case does not matter.
func (p *Policy) AllowsFunction(schema, name string) bool {
	return slices.ContainsFunc(p.AllowFunctions, func(allowed string) bool {
		return strings.EqualFold(allowed, name) || strings.EqualFold(allowed, schema+"."+name)
	})
}
