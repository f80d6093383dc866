package policy

import (
	"slices"
	"strings"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/config/scope"
)

// named reports whether the present policy vouches for a table.
func (l *learner) named(table classify.Table) bool { return scope.Named(l.present, table) }

// writeTables gives tables.allow an entry for each table that was read, and none that the present list does not cover.
func (l *learner) writeTables(block *Block) {
	var allow []string
	deny := block.list("tables", "deny")
	for _, table := range l.readTables() {
		if table.Schema == "" || table.db.isSystem(table.Table) && !l.named(table.Table) {
			continue
		}
		pattern, strangers, found := l.patternFor(table)
		entry := literally(pattern.String())
		if !found || slices.Contains(allow, entry) {
			continue
		}
		allow = append(allow, entry)
		if l.wouldVouch(table) {
			block.notes["tables.allow."+entry] = "keep the wildcard: its exact name would vouch for what lies behind it"
		} else if l.through[table] != "" {
			block.notes["tables.allow."+entry] = "only for " + l.through[table]
		}
		for _, other := range strangers {
			if stranger := literally(strictPart(other.Schema) + "." + strictPart(other.Name)); !slices.Contains(deny, stranger) {
				deny, block.notes["tables.deny."+stranger] = append(deny, stranger), "never read, and matched by a wildcard above"
			}
		}
	}
	if len(allow) == 0 {
		const open = "information_schema.schemata"
		allow, block.notes["tables.allow."+open] = []string{open}, "no table was read; this one is open anyway, and the list cannot be empty"
	}
	block.setList("tables", "allow", allow)
	block.setList("tables", "deny", deny)
}

// wouldVouch reports whether naming a table exactly could lift a check that the present policy makes:
// on a view's sources, or on a denied table that shares its rows. An entry holds in all of the agent's databases.
func (l *learner) wouldVouch(table tableAt) bool {
	if l.named(table.Table) {
		return false
	}
	for _, db := range l.databases.open {
		listing := db.listed[table.Table]
		if listing == nil && db == table.db || listing != nil && (listing.View || !listing.Stored || listing.Kin && len(l.present.DenyTables) > 0) {
			return true
		}
	}
	return false
}

// patternFor returns the plainest pattern for a table that matches no table which was not read. If
// there is none, it returns the one that matches the fewest, with those.
func (l *learner) patternFor(table tableAt) (best classify.Pattern, strangers []classify.Table, found bool) {
	exact := !l.wouldVouch(table)
	for _, text := range l.candidates(table) {
		pattern, err := classify.ParsePattern(text)
		if err != nil || !pattern.Matches(table.Table) || pattern.Exact() && !exact || l.named(table.Table) && !pattern.Exact() || !l.permits(pattern, table.db) {
			continue
		}
		if others := l.strangers(pattern, table.Table); !found || len(others) < len(strangers) {
			best, strangers, found = pattern, others, true
		}
		if len(strangers) == 0 {
			break
		}
	}
	return best, strangers, found
}

// candidates lists ways to write a table, from the plainest on. The present entries come last.
func (l *learner) candidates(table tableAt) []string {
	schema, strictSchema, loose := part(table.Schema), strictPart(table.Schema), loosePart(table.Name)
	last := []rune(loose)[len([]rune(loose))-1:]
	var texts []string
	for _, name := range []string{part(table.Name), strictPart(table.Name), loose + "*", "*" + loose, strings.TrimSuffix(loose, string(last)) + "*" + string(last)} {
		texts = append(texts, schema+"."+name, strictSchema+"."+name)
	}
	if table.db.dialect == classify.Postgres { // on MySQL this would open other databases
		texts = append(texts, loosePart(table.Schema)+"*."+strictPart(table.Name))
	}
	texts = append(texts, "*."+part(table.Name), "*."+strictPart(table.Name), "*."+loose)
	return append(texts, spelt(l.present.AllowTables)...)
}

// permits reports whether a pattern allows nothing that the present list does not.
func (l *learner) permits(pattern classify.Pattern, db *liveDatabase) bool {
	// On MySQL a pattern that names a database opens it, also to sessions on the agent's other databases.
	opens := db.dialect == classify.MySQL && !fitsAnySchema(pattern)
	if schema, _ := pattern.Schema(); opens {
		opens = slices.ContainsFunc(l.agent.Databases, func(key string) bool {
			return l.cfg.Databases[key].Dialect == classify.MySQL && l.cfg.Databases[key].Database != schema
		})
	}
	return slices.ContainsFunc(l.scoped.AllowTables, func(wide classify.Pattern) bool {
		return covers(wide, pattern) && (!opens || !fitsAnySchema(wide))
	})
}

// strangers returns the other tables that a pattern matches, and that were not read and are not denied.
func (l *learner) strangers(pattern classify.Pattern, own classify.Table) (others []classify.Table) {
	isRead := func(table classify.Table) bool {
		return slices.ContainsFunc(l.agent.Databases, func(key string) bool { return l.read[tableAt{l.databases.open[key], table}] })
	}
	for _, key := range l.agent.Databases {
		db := l.databases.open[key]
		tables := db.tables[strings.ToLower(own.String())]
		if !pattern.Exact() || fitsAnySchema(pattern) {
			tables = nil
			for _, listing := range db.listings {
				tables = append(tables, listing.Table)
			}
		}
		for _, table := range tables {
			// An exact pattern must not name a view whose name differs only in case.
			if table != own && pattern.Matches(table) && !db.isSystem(table) && !scope.Denied(l.present, table) && (!isRead(table) || pattern.Exact()) {
				others = append(others, table)
			}
		}
	}
	return others
}

// covers reports whether wide matches every table that narrow does, in any database and at any time.
func covers(wide, narrow classify.Pattern) bool {
	// Only patterns of columns can be compared. Adding a part keeps a pattern valid.
	w, _ := classify.ParseColumnPattern(wide.String() + ".*")
	n, _ := classify.ParseColumnPattern(narrow.String() + ".*")
	return w.Covers(n)
}
