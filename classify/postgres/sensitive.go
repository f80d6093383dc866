package postgres

import (
	"strings"

	"github.com/selectgate/selectgate/classify"
)

// What makes a relation or function sensitive.
const (
	passwords     = "passwords or their hashes"
	othersSQL     = "other sessions' SQL"
	sampledValues = "values sampled from tables"
	serverFiles   = "the contents of server files"
	storedValues  = "values stored for other tables"
	rowCounters   = "counters of rows, which count those that are hidden from this agent"
)

// sensitiveCatalogs are closed unless tables.allow names them.
var sensitiveCatalogs = map[string]string{
	"pg_catalog.pg_authid":                    passwords,
	"pg_catalog.pg_shadow":                    passwords,
	"pg_catalog.pg_subscription":              passwords, // in its connection string
	"pg_catalog.pg_stat_wal_receiver":         passwords, // likewise, masked only in part
	"pg_catalog.pg_user_mapping":              passwords,
	"pg_catalog.pg_user_mappings":             passwords,
	"information_schema._pg_user_mappings":    passwords,
	"information_schema.user_mapping_options": passwords,

	"pg_catalog.pg_stat_activity": othersSQL,

	"pg_catalog.pg_statistic":          sampledValues,
	"pg_catalog.pg_statistic_ext_data": sampledValues,
	"pg_catalog.pg_stats":              sampledValues,
	"pg_catalog.pg_stats_ext":          sampledValues,
	"pg_catalog.pg_stats_ext_exprs":    sampledValues,

	"pg_catalog.pg_file_settings":       serverFiles,
	"pg_catalog.pg_hba_file_rules":      serverFiles,
	"pg_catalog.pg_ident_file_mappings": serverFiles,

	"pg_catalog.pg_largeobject": storedValues,
}

// sensitiveExtensions maps extensions to what their functions, and so their views, reveal. Each
// has a view of its own name, in whichever schema it was installed.
var sensitiveExtensions = map[string]string{
	"pg_qualstats":       othersSQL,
	"pg_show_plans":      othersSQL,
	"pg_stat_monitor":    othersSQL,
	"pg_stat_plans":      othersSQL,
	"pg_stat_statements": othersSQL,
	"pg_store_plans":     othersSQL,
	"pgsentinel":         othersSQL,
	"pageinspect":        storedValues,
	"pg_walinspect":      storedValues,
	"supabase_vault":     passwords,
}

// twins maps built-in functions to the sensitive catalog that holds the same things. Naming that
// catalog in tables.allow opens them too.
var twins = map[string]string{
	"pg_stat_get_activity":         "pg_stat_activity",
	"pg_stat_get_backend_activity": "pg_stat_activity",
	"pg_stat_get_wal_receiver":     "pg_stat_wal_receiver",
	"pg_show_all_file_settings":    "pg_file_settings",
	"pg_hba_file_rules":            "pg_hba_file_rules",
	"pg_ident_file_mappings":       "pg_ident_file_mappings",
	"lo_get":                       "pg_largeobject",
}

var fileReaders = wordSet("pg_read_file pg_read_file_old pg_read_binary_file")

// holds says what makes a relation sensitive, or returns "".
func holds(table classify.Table) string {
	switch {
	case strings.HasPrefix(table.Schema, "pg_toast"):
		return storedValues
	case table.Schema == systemSchema || table.Schema == "information_schema":
		if what := sensitiveCatalogs[table.String()]; what != "" {
			return what
		}
	}
	return sensitiveExtensions[table.Name]
}

// leaks says what in a relation could give away a hidden column or row, or returns "".
func (j *judge) leaks(relation *Relation) string {
	switch what, name := holds(relation.Table), relation.Table.Name; {
	case what == sampledValues || what == storedValues && name != "pg_largeobject":
		return what
	case relation.BuiltIn && (j.countsHidden(name, "pg_stat_") || j.countsHidden(name, "pg_statio_")):
		return rowCounters
	default:
		return ""
	}
}

// ofSessions are the statistics that say nothing about the rows of tables.
var ofSessions = wordSet(`activity backend_activity backend_pid backend_idset ssl gssapi replication wal_senders wal_receiver subscription archiver`)

// countsHidden reports whether a built-in view or function is one of the statistics with the prefix,
// and could count what the policy hides. Those of the transaction show which partition a row was in.
func (j *judge) countsHidden(name, prefix string) bool {
	subject, ok := strings.CutPrefix(name, prefix)
	return ok && (len(j.policy.Filters) > 0 && !ofSessions[subject] || j.policy.Protects() && strings.HasPrefix(subject, "xact_"))
}

// reveals says what makes a function's result sensitive, or returns "".
func reveals(function *Function) string {
	switch {
	case !function.BuiltIn:
		return sensitiveExtensions[function.Extension]
	case fileReaders[function.Name]:
		return serverFiles
	default:
		return sensitiveCatalogs[systemSchema+"."+twins[function.Name]]
	}
}
