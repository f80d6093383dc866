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
	// TokenTables, if not empty, is a token's own list. A table must match it besides, and it opens nothing.
	TokenTables []Pattern
	// AllowFunctions names further functions that may be called, as name or schema.name.
	AllowFunctions []string
	// AllowSettings names further settings that may be changed, in lower case.
	AllowSettings []string
	// MaxSessionMemory bounds each memory setting, in bytes. Zero means [DefaultSessionMemory].
	MaxSessionMemory int64

	// DenyColumns do not exist for the agent. They win over Masks.
	DenyColumns []DeniedColumn
	// Masks replace the values of columns, in every clause.
	Masks []Mask
	// Filters hide rows. All that match a table apply.
	Filters []Filter
	// TrustTables may be read although they draw on a denied column, a masked one or a filtered table.
	// The entries that match them directly still apply.
	TrustTables []Pattern
	// ScopedCatalog leaves what the agent cannot read out of the system catalogs.
	ScopedCatalog bool

	// Queries may be run by CALL. With NoFreeSQL nothing else may, but what drivers need in order to connect.
	Queries   []*Query
	NoFreeSQL bool
	// Probe marks the login of `selectgate conform`, which may also call the gateway's fixed probes.
	Probe bool

	// Token holds what token('KEY') stands for. A login with values has its own copy of the policy,
	// so a verdict that is cached by a policy's address never serves another token.
	Token map[string]string
	// NullTokens makes token('KEY') NULL where Token lacks the key. It is for checking the entries
	// against a database, and must not be set for a session.
	NullTokens bool
}

// DefaultSessionMemory is the default of limits.max_session_memory.
const DefaultSessionMemory = 64 << 20

// SessionMemory returns the most that a memory setting may be set to, in bytes.
func (p *Policy) SessionMemory() int64 { return cmp.Or(p.MaxSessionMemory, DefaultSessionMemory) }

// Scoped reports whether the policy narrows the tables, columns or rows that may be read.
func (p *Policy) Scoped() bool { return p.ScopesTables() || p.Protects() }

// ScopesTables reports whether the policy narrows the tables that may be read.
func (p *Policy) ScopesTables() bool {
	return len(p.AllowTables)+len(p.DenyTables)+len(p.TokenTables) > 0
}

// Protects reports whether the policy denies a column, masks one or filters rows.
func (p *Policy) Protects() bool { return len(p.DenyColumns)+len(p.Masks)+len(p.Filters) > 0 }

// FollowsSettings reports whether a verdict can depend on the settings that a session has changed. It
// can where the operator's own SQL is sent, since that must mean the same in every session.
func (p *Policy) FollowsSettings() bool { return p.Protects() || len(p.Queries) > 0 }

// AllowsFunction reports whether functions.allow names the function. Case does not matter.
func (p *Policy) AllowsFunction(schema, name string) bool {
	return slices.ContainsFunc(p.AllowFunctions, func(allowed string) bool {
		return strings.EqualFold(allowed, name) || strings.EqualFold(allowed, schema+"."+name)
	})
}
