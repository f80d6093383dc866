package classify

import "slices"

// A Query is a statement that the operator has written and named. An agent runs it as CALL name(arguments).
type Query struct {
	Name, Description string
	// Database is the configuration's key for the one that it runs on.
	Database string
	// SQL is in UTF-8, with $1 or ? for the parameters. It may use token('KEY').
	SQL        string
	Parameters []Parameter
	// Line is that of the statement in the configuration, or 0.
	Line int
}

// A ParameterType is the kind of value that a parameter takes.
type ParameterType string

// The types of parameter.
const (
	TypeString    ParameterType = "string"
	TypeInteger   ParameterType = "integer"
	TypeNumber    ParameterType = "number"
	TypeBoolean   ParameterType = "boolean"
	TypeDate      ParameterType = "date"
	TypeTimestamp ParameterType = "timestamp"
)

// A Parameter says what one argument of a named query may be. Each value in it has its one plain
// spelling. The JSON names are those that CALL selectgate.queries() gives.
type Parameter struct {
	Name        string        `json:"name"`
	Type        ParameterType `json:"type"`
	Description string        `json:"description,omitempty"`
	// List is set if the argument is any number of such values.
	List bool `json:"list,omitempty"`
	// Optional is set if the argument may be left out. Default then holds its values, and is nil for NULL.
	Optional bool     `json:"optional,omitempty"`
	Default  []string `json:"default,omitzero"`
	// These bound each value, unless they are empty. MaxLength counts characters.
	Min       string   `json:"min,omitempty"`
	Max       string   `json:"max,omitempty"`
	MaxLength int64    `json:"max_length,omitempty"`
	Values    []string `json:"values,omitempty"`
}

// An Argument is one that the protocol will bring. Its value must be checked before each execution.
type Argument struct {
	// Param is the number of the client's parameter, from 1.
	Param int
	// Query and Parameter say what it is for.
	Query     *Query
	Parameter *Parameter
}

// Include adds what another verdict reads to what this one does.
func (v *Verdict) Include(other *Verdict) {
	v.Tables, v.Filtered, v.Behind = union(v.Tables, other.Tables), union(v.Filtered, other.Filtered), union(v.Behind, other.Behind)
	v.Columns, v.Masked = union(v.Columns, other.Columns), union(v.Masked, other.Masked)
}

func union[T interface {
	comparable
	Compare(T) int
}](a, b []T) []T {
	both := slices.Concat(a, b)
	slices.SortFunc(both, T.Compare)
	return slices.Compact(both)
}
