package mysql

import (
	"cmp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/config/scope"
	"github.com/selectgate/selectgate/internal/host/ascii"
)

const informationSchema = "information_schema"

// systemDatabases gives what each holds outside its openTables.
var systemDatabases = map[string]string{
	informationSchema:    "other sessions' statements, sampled values or server internals",
	"mysql":              "accounts, password hashes and server logs",
	"performance_schema": "other sessions' statements and server internals",
	"sys":                "other sessions' statements and server internals",
}

// openTables describe objects or settings, and hold no rows of a table and nobody's statements.
// Among those left out are processlist, innodb_trx, innodb_locks (key values), column_statistics
// (histograms) and innodb_ft_index_table (indexed words).
var openTables = map[string]map[string]bool{
	informationSchema: setOf(`administrable_role_authorizations all_plugins applicable_roles character_sets check_constraints
		collation_character_set_applicability collations column_privileges columns columns_extensions enabled_roles engines
		events geometry_columns global_status global_variables key_column_usage key_period_usage keywords parameters
		partitions periods plugins referential_constraints role_column_grants role_routine_grants role_table_grants routines
		schema_privileges schemata schemata_extensions sequences session_status session_variables spatial_ref_sys
		sql_functions st_geometry_columns st_spatial_reference_systems st_units_of_measure statistics system_variables
		table_constraints table_constraints_extensions table_privileges tables tables_extensions triggers user_privileges
		view_routine_usage view_table_usage views`),
	// What SHOW VARIABLES and SHOW STATUS return.
	"performance_schema": setOf("global_status global_variables session_status session_variables"),
}

func isSystem(database string) bool { return systemDatabases[strings.ToLower(database)] != "" }

func isOpen(table classify.Table) bool {
	return openTables[table.Schema][strings.ToLower(table.Name)]
}

// qualify gives a table its database.
func (j *judge) qualify(table classify.Table) classify.Table {
	table.Schema = cmp.Or(table.Schema, j.session.Database, j.home)
	return j.catalog.spell(table)
}

// resolve gives a table the one spelling by which it is judged and logged. It looks up no table that is out of reach.
func (j *judge) resolve(table classify.Table) classify.Table {
	if table = j.qualify(table); j.view != nil || j.isReachable(table) {
		if entry := j.catalog.entry(table); entry != nil {
			return entry.Table
		}
	}
	return table
}

func (j *judge) isReachable(table classify.Table) bool {
	return j.isHome(table.Schema) || isOpen(table) || j.reaches(table)
}

// mayExist reports whether a name that could mean a CTE must also be judged as a table.
func (j *judge) mayExist(table classify.Table) bool {
	table = j.resolve(table)
	if denied := scope.Denied(j.policy, table); denied || j.catalog == nil {
		return denied || isSystem(table.Schema)
	}
	return !j.isHome(table.Schema) || j.catalog.entry(table) != nil || j.catalog.foldNames && !ascii.Is(table.Name)
}

func (j *judge) checkTable(reference classify.Reference) *classify.Refusal {
	if j.view != nil {
		return nil
	}
	if table := j.qualify(reference.Table); len(table.Schema)+len(table.Name) > maxNameBytes {
		return classify.Refuse(classify.RuleParse, "the name %s is too long for a table; correct it", excerpt(table.String()))
	}
	table := j.resolve(reference.Table)
	reference.Table = table
	j.seen.references = append(j.seen.references, reference)
	j.seen.catalogTables = j.seen.catalogTables || isOpen(table)
	j.seen.otherTables = j.seen.otherTables || !isOpen(table)
	j.seen.traits.ReadsTimeout = j.seen.traits.ReadsTimeout || isOpen(table) && strings.HasSuffix(strings.ToLower(table.Name), "_variables")
	if j.tables[table] {
		return nil
	}
	j.tables[table] = true
	switch {
	case strings.HasPrefix(table.Name, rawFileName) || strings.HasPrefix(table.Schema, rawFileName):
		return classify.Refuse(classify.RuleTable, "%s names a table by its file; use the table's own name", excerpt(table.String()))
	case j.isReachable(table):
		relation := j.relations().get(table)
		j.behind = append(j.behind, scope.Behind(relation)...)
		return scope.Check(j.policy, relation, j.suggestions)
	case isSystem(table.Schema):
		return classify.Refuse(classify.RuleTable, "%s can hold %s, and is closed unless tables.allow names it with its database; %s",
			excerpt(table.String()), systemDatabases[strings.ToLower(table.Schema)], scope.Suggest(j.policy, table, j.suggestions))
	default:
		return classify.Refuse(classify.RuleTable, "%s is in another database, outside this agent's table scope; %s",
			excerpt(table.String()), scope.Suggest(j.policy, table, j.suggestions))
	}
}

const (
	// MariaDB takes what follows this prefix for a file name, which gives every table a second name.
	rawFileName = "#mysql50#"
	// Two names of 64 characters.
	maxNameBytes = 2 * 64 * utf8.UTFMax
)

func (j *judge) isHome(database string) bool {
	if j.catalog == nil && j.home == "" {
		return !isSystem(database)
	}
	// A system database stays closed even if it is the configured one.
	return !isSystem(database) && j.catalog.fold(database) == j.catalog.fold(j.home)
}

// reaches reports whether tables.allow covers a table by a pattern that names its database.
// A pattern that fits any database speaks only of the configured one.
func (j *judge) reaches(table classify.Table) bool {
	return slices.ContainsFunc(j.policy.AllowTables, func(p classify.Pattern) bool {
		return p.Matches(table) && namesDatabase(p, table.Schema) && (!isSystem(table.Schema) || p.Names(table))
	})
}

func namesDatabase(pattern classify.Pattern, database string) bool {
	text := pattern.String()
	for dot := range len(text) {
		if text[dot] != '.' {
			continue
		}
		// A dot inside quotes leaves a pattern that does not parse.
		if all, err := classify.ParsePattern(text[:dot] + ".*"); err == nil {
			return all.Matches(classify.Table{Schema: database}) && !all.Matches(classify.Table{Schema: "\x00"})
		}
	}
	return false
}

func (j *judge) checkDatabase(name string) *classify.Refusal {
	if j.isHome(name) || ascii.Is(name) && strings.EqualFold(name, informationSchema) ||
		slices.ContainsFunc(j.policy.AllowTables, func(p classify.Pattern) bool { return namesDatabase(p, name) }) {
		return nil
	}
	return classify.Refuse(classify.RuleDatabase, "the database %s is outside this agent's scope; use %s or information_schema",
		excerpt(name), cmp.Or(j.home, "the configured database"))
}
