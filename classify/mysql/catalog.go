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
}

// A Catalog is a snapshot of what a server holds. It is safe for concurrent use, and what it says
// never changes.
type Catalog struct {
	database           string
	mariaDB, foldNames bool
	version            int
	entries            map[classify.Table]*entry // by folded name
	home               []classify.Table          // the configured database's relations, sorted
	functions          map[classify.Table]bool   // in lower case
	accented           []classify.Table          // those of functions whose names are not ASCII
}

type entry struct {
	table      classify.Table
	definition func() *definition // parsed at first use
}

// A definition is what reading a relation involves beyond the relation itself.
type definition struct {
	tables    []classify.Table
	functions []classify.Table // those that are not built in or not harmless
	opaque    bool
}

// ownRowEngines keep their own rows. Others, such as MRG_MyISAM, FEDERATED, CONNECT and SPIDER, show
// those of tables that the catalog does not name.
var ownRowEngines = setOf("innodb myisam aria memory csv archive blackhole rocksdb tokudb columnstore ndbcluster s3 sequence mroonga")

// NewCatalog indexes contents.
func NewCatalog(contents Contents) *Catalog {
	c := &Catalog{
		database: contents.Database, mariaDB: contents.MariaDB, foldNames: contents.FoldNames, version: contents.Version,
		entries: make(map[classify.Table]*entry, len(contents.Relations)), functions: map[classify.Table]bool{},
	}
	for _, relation := range contents.Relations {
		c.entries[c.key(relation.Table)] = &entry{relation.Table, sync.OnceValue(func() *definition { return c.define(relation) })}
		if c.fold(relation.Schema) == c.fold(c.database) {
			c.home = append(c.home, relation.Table)
		}
	}
	slices.SortFunc(c.home, classify.Table.Compare)
	for _, function := range contents.Functions {
		function = classify.Table{Schema: strings.ToLower(function.Schema), Name: strings.ToLower(function.Name)}
		c.functions[function] = true
		if !ascii.Is(function.Name) {
			c.accented = append(c.accented, function)
		}
	}
	return c
}

func (c *Catalog) define(relation Relation) *definition {
	if !relation.View {
		return &definition{opaque: !ownRowEngines[strings.ToLower(relation.Engine)]}
	}
	j := newJudge(relation.Definition, Session{Database: relation.Schema}, nil, c)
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
			queue = append(queue, entry.definition().tables...)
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

func (c *Catalog) entry(table classify.Table) *entry {
	if c == nil {
		return nil
	}
	return c.entries[c.key(table)]
}

// canonical gives a table the one spelling by which it is judged and logged.
func (c *Catalog) canonical(table classify.Table) classify.Table {
	if ascii.Is(table.Schema) && strings.EqualFold(table.Schema, informationSchema) {
		return classify.Table{Schema: informationSchema, Name: strings.ToLower(table.Name)}
	}
	if entry := c.entry(table); entry != nil {
		return entry.table
	}
	return c.key(table)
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
