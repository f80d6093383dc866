package mysql

import (
	"cmp"
	"slices"
	"strings"
	"sync"
	"unicode/utf8"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/classify/mysql/internal/lex"
	"github.com/selectgate/selectgate/internal/host/ascii"
)

// Contents is what was read from a server's catalog. All names are in UTF-8.
type Contents struct {
	// Database is the configured upstream database.
	Database string
	MariaDB  bool
	// Version is written as in a version comment, such as 80406. Zero stands for MySQL 8.4 or MariaDB 10.11.
	Version int
	// SQLMode is @@global.sql_mode.
	SQLMode string
	// NotesOnKeys is set if MariaDB's @@global.note_verbosity has every query remark on unusable keys.
	NotesOnKeys bool
	// FoldNames is set if lower_case_table_names is not 0.
	FoldNames bool
	// Relations lists the tables and views of Database, and of any others that are of interest.
	Relations []Relation
	// Functions lists the server's stored functions, and with no Schema its loadable ones.
	Functions []classify.Table
}

// A Relation is a table or a view.
type Relation struct {
	classify.Table
	View bool
	// Definition is a view's query as information_schema gives it, or empty if it cannot be read.
	Definition string
	// Engine is a table's storage engine.
	Engine string
	// Details may be nil. A policy that hides columns or rows then closes the relation.
	*Details
}

// A Catalog is a snapshot of what a server holds. It is safe for concurrent use, and what it says
// never changes.
type Catalog struct {
	database, sqlMode  string
	mariaDB, foldNames bool
	notesOnKeys        bool
	version            int
	source             Source
	functions          map[classify.Table]bool // in lower case
	accented           []classify.Table        // those of functions whose names are not ASCII
}

// A Source returns the entry of a table, if there is one. For a table with no Name it returns all the
// entries of that database, sorted, and with no Schema either, an entry with no Name for each database.
// Names are in lower case if the server folds them. advice says that the entries serve only to suggest
// other tables in a refusal.
type Source func(table classify.Table, advice bool) []*Entry

// An Entry is a relation that has been indexed.
type Entry struct {
	Relation
	byName     map[string]int     // the columns, in lower case
	accented   bool               // some column's name is not ASCII
	definition func() *definition // parsed at first use
}

// Sources returns the tables that a view's definition names.
func (e *Entry) Sources() (tables []classify.Table) {
	for _, s := range e.definition().reads {
		if !isSystem(s.Table.Schema) {
			tables = append(tables, s.Table)
		}
	}
	return tables
}

// A definition is what a query that is not the agent's own draws on: a view's, or a mask's or filter's.
type definition struct {
	reads     []*source
	functions []classify.Table // those that are not built in or not harmless
	opaque    bool
	// These are known only if the catalog holds the tables.
	uses    []use
	types   []*Column // all the columns that it may read
	unknown string    // a name that is no column
}

// ownRowEngines keep their own rows. Others, such as MRG_MyISAM, FEDERATED, CONNECT and SPIDER, show
// those of tables that the catalog does not name.
var ownRowEngines = setOf("innodb myisam aria memory csv archive blackhole rocksdb tokudb columnstore ndbcluster s3 sequence mroonga")

// NewCatalog indexes contents.
func NewCatalog(contents Contents) *Catalog {
	c := &Catalog{
		database: contents.Database, sqlMode: contents.SQLMode, mariaDB: contents.MariaDB, foldNames: contents.FoldNames,
		version: contents.Version, notesOnKeys: contents.NotesOnKeys, functions: map[classify.Table]bool{},
	}
	entries := map[classify.Table][]*Entry{}
	for _, relation := range slices.SortedFunc(slices.Values(contents.Relations), func(a, b Relation) int { return a.Compare(b.Table) }) {
		entry, table, database := c.Index(relation), c.key(relation.Table), c.key(classify.Table{Schema: relation.Schema})
		if entries[database] == nil {
			entries[classify.Table{}] = append(entries[classify.Table{}], c.Index(Relation{Table: database}))
		}
		entries[table], entries[database] = []*Entry{entry}, append(entries[database], entry)
	}
	c.source = func(table classify.Table, _ bool) []*Entry { return entries[table] }
	for _, function := range contents.Functions {
		function = classify.Table{Schema: strings.ToLower(function.Schema), Name: strings.ToLower(function.Name)}
		c.functions[function] = true
		if !ascii.Is(function.Name) {
			c.accented = append(c.accented, function)
		}
	}
	return c
}

// Index prepares a relation for a [Source].
func (c *Catalog) Index(relation Relation) *Entry {
	if relation.Details == nil {
		relation.Details = &Details{}
	}
	entry := &Entry{Relation: relation, byName: make(map[string]int, len(relation.Columns))}
	entry.definition = sync.OnceValue(func() *definition { return c.define(relation) })
	for i, column := range relation.Columns {
		entry.byName[strings.ToLower(column.Name)] = i
		entry.accented = entry.accented || !ascii.Is(column.Name)
	}
	return entry
}

// Over returns a catalog of the same server whose relations are those of a source, which lets a
// caller read only the ones that a text turns out to need.
func (c *Catalog) Over(source Source) *Catalog {
	over := *c
	over.source = source
	return &over
}

// define reads a view's definition. It looks at no other relation, since those can change without it.
func (c *Catalog) define(relation Relation) *definition {
	if !relation.View {
		return &definition{opaque: !ownRowEngines[strings.ToLower(relation.Engine)]}
	}
	j := newJudge(relation.Definition, Session{Database: relation.Schema}, nil, c.Over(func(classify.Table, bool) []*Entry { return nil }))
	j.view = &definition{}
	ts, err := lex.Scan(j.sql, j.mode)
	j.view.opaque = err != nil || len(ts) == 0 || j.query(ts) != nil
	return j.view
}

// Unknown returns the databases of those tables that the snapshot does not hold: first for the
// tables themselves, then for the tables behind those that are views. A verdict on such a table was
// made by its name alone, so the caller should read these databases and ask again.
func (c *Catalog) Unknown(tables []classify.Table) (named, behind []string) {
	visited := map[classify.Table]bool{}
	queue := slices.Clone(tables)
	for i := 0; i < len(queue); i++ {
		table := queue[i]
		switch entry := c.entry(table); {
		case visited[table] || isSystem(table.Schema):
		case entry != nil:
			queue = append(queue, entry.Sources()...)
		case i < len(tables):
			named = append(named, table.Schema)
		default:
			behind = append(behind, table.Schema)
		}
		visited[table] = true
	}
	return named, behind
}

// The methods below also work on a nil Catalog, which holds nothing.

func (c *Catalog) isMySQL() bool { return c != nil && !c.mariaDB }

func (c *Catalog) server() lex.Server {
	switch {
	case c == nil:
		return lex.Server{Version: 80400}
	case c.mariaDB:
		return lex.Server{MariaDB: true, Version: cmp.Or(c.version, 101100)}
	default:
		return lex.Server{Version: cmp.Or(c.version, 80400)}
	}
}

func (c *Catalog) fold(name string) string {
	if c != nil && c.foldNames {
		return strings.ToLower(name)
	}
	return name
}

func (c *Catalog) key(table classify.Table) classify.Table {
	return classify.Table{Schema: c.fold(table.Schema), Name: c.fold(table.Name)}
}

// entry returns nil for a system table, which is judged by its name.
func (c *Catalog) entry(table classify.Table) *Entry {
	if c == nil || table.Name == "" || table.Schema == "" || isSystem(table.Schema) {
		return nil
	}
	if found := c.source(c.key(table), false); len(found) > 0 {
		return found[0]
	}
	return nil
}

// entries returns those of a database, or with no name one for each database.
func (c *Catalog) entries(database string, advice bool) []*Entry {
	if c == nil || advice && database == "" {
		return nil
	}
	return c.source(classify.Table{Schema: c.fold(database)}, advice)
}

// spell folds a table's name as the server does.
func (c *Catalog) spell(table classify.Table) classify.Table {
	if ascii.Is(table.Schema) && strings.EqualFold(table.Schema, informationSchema) {
		return classify.Table{Schema: informationSchema, Name: strings.ToLower(table.Name)}
	}
	return c.key(table)
}

// isStored reports whether there is a stored function of that name.
func (c *Catalog) isStored(function classify.Table) bool {
	return c.functions[classify.Table{Schema: strings.ToLower(function.Schema), Name: strings.ToLower(function.Name)}]
}

// hasFunction reports whether an ASCII name, called in a database, could reach a stored or loadable function.
func (c *Catalog) hasFunction(database, name string) bool {
	if c == nil {
		return false
	}
	database, name = strings.ToLower(database), strings.ToLower(name)
	return c.functions[classify.Table{Schema: database, Name: name}] || c.functions[classify.Table{Name: name}] ||
		slices.ContainsFunc(c.accented, func(f classify.Table) bool { return f.Schema == database && couldEqual(f.Name, name) })
}

// couldEqual lets any letter outside ASCII stand for any inside, as the servers ignore accents in
// the names of routines.
func couldEqual(accented, plain string) bool {
	letters := []rune(accented)
	return slices.EqualFunc(letters, []rune(plain), func(a, b rune) bool { return a == b || a >= utf8.RuneSelf })
}
