package postgres

import (
	"github.com/selectgate/selectgate/classify"
)

// A Catalog is what is known about one database at one moment. It holds facts and no judgements,
// and is never changed once in use.
type Catalog struct {
	// Version is the server's major version.
	Version int
	// Database is the database's own name.
	Database string
	// Legacy is set if the database's encoding is not UTF8. The server then cuts and folds names
	// that are not ASCII otherwise than the parser does.
	Legacy bool
	// Closed holds the schemas on which the login has no USAGE. The search path skips them.
	Closed map[string]bool
	// Defaults holds search_path, the time zone and the formats of values as a new session has them,
	// by their names in lower case.
	Defaults map[string]string
	// Functions and Operators hold every one in the database, by name.
	Functions map[string][]*Function
	Operators map[string][]Operator
	// Types holds the names of the types that can be called like a function, as in uuid(x).
	Types map[string]bool
	// Relations holds the names that have been looked up, with no item for one that does not exist.
	// A key without a schema stands for that name in every schema.
	Relations map[classify.Table][]*Relation
	// Sample holds some relations to suggest in a refusal. It is nil until it has been looked up.
	Sample []*Relation
	// Listing is what a scoped catalog is cut from. It is nil until it has been looked up.
	Listing *Listing
}

// A Relation is a table, view, materialized view, foreign table or sequence.
type Relation struct {
	Table classify.Table
	// BuiltIn is set for what came with the server.
	BuiltIn bool
	Columns []string
	// Attributes holds the types of Columns.
	Attributes []Attribute
	// Key names the columns of the primary key.
	Key []string
	// Generated holds, for each generated column, the columns that it is computed from.
	Generated map[string][]string
	// Fields holds, for each column of a composite type, the names of its fields.
	Fields map[string][]string
	// Reads and Calls are what a view's definition names. They are empty for a built-in view.
	Reads []*Relation
	Calls []*Function
	// Uses holds, for each of Reads, the columns that the view names. It is empty if it uses a whole row.
	Uses map[classify.Table][]string
	// Opaque is set if Reads or Calls is incomplete.
	Opaque bool
	// Kin are the tables that share rows with this one, through partitioning or inheritance.
	Kin []classify.Table
	// Parents are the ancestors among Kin, and Bounded the columns whose values decide which of their rows it holds.
	Parents []classify.Table
	Bounded []string
	// Partitioned is set if the table has no rows but its partitions'.
	Partitioned bool
}

// An Attribute is the type of a column. For a domain it is the type beneath.
type Attribute struct {
	// Type is the type's OID, and Category its letter in pg_type, such as N for a number and S for text.
	Type     uint32
	Category string
	// TypeName is what format_type gives when only pg_catalog is on the search path.
	TypeName string
	// Length is the most characters that the type holds, or 0.
	Length int
	// Collation is empty if the type has none.
	Collation classify.Table
	Domain    bool
	// Loose is set for text in which values with different bytes can be equal.
	Loose bool
}

// A Function is one overload of a function, aggregate or window function.
type Function struct {
	Schema, Name string
	// BuiltIn is set for what came with the server, and Extension for what came with an extension.
	BuiltIn   bool
	Extension string
	Volatile  bool
	Immutable bool
	// Sets names the settings that the function gives values of its own, in lower case.
	Sets []string
	// Reaches is set if the body runs SQL text, is in an untrusted language or has its owner's rights.
	Reaches bool
	// Arguments are the OIDs of the parameters' types. The last Defaults of them may be left out.
	Arguments []uint32
	Defaults  int
	Variadic  bool
	// Result is the OID of the result's type.
	Result uint32
	// TakesRow is set if the first parameter accepts a table's row.
	TakesRow   bool
	ReturnsSet bool
	// Columns names the fields of the result, if that is a row.
	Columns []string
}

// An Operator is one overload of an operator.
type Operator struct {
	Schema   string
	Function *Function
}

// Gaps lists what a verdict needed and its catalog did not have. The verdict stands only if a fresh
// look at the database finds no more.
type Gaps struct {
	// Relations are keys of Catalog.Relations.
	Relations []classify.Table
	// Functions is set if a function or operator was not found.
	Functions bool
	// Sample is set if a refusal could have suggested tables.
	Sample bool
	// Listing is set if the statement reads a system catalog that must be scoped.
	Listing bool

	// Used and UsedListing are no gaps. They are the keys of Catalog.Relations that the verdict rests on,
	// and whether it rests on the listing.
	Used        []classify.Table
	UsedListing bool
}

// None reports whether the catalog had all that was needed.
func (g Gaps) None() bool { return len(g.Relations) == 0 && !g.Functions && !g.Sample && !g.Listing }
