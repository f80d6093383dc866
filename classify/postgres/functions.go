package postgres

import "strings"

// harmlessVolatile lists the built-in VOLATILE functions that change nothing. Every other VOLATILE
// function is refused.
var harmlessVolatile = wordSet(`
	random random_normal gen_random_uuid uuidv4 uuidv7 array_sample array_shuffle
	clock_timestamp timeofday current_query

	pg_database_size pg_tablespace_size pg_relation_size pg_table_size pg_indexes_size pg_total_relation_size
	pg_partition_ancestors pg_partition_tree pg_sequence_last_value
	pg_collation_actual_version pg_database_collation_actual_version

	pg_is_in_recovery pg_is_wal_replay_paused pg_get_wal_replay_pause_state pg_last_xact_replay_timestamp
	pg_current_wal_lsn pg_current_wal_insert_lsn pg_current_wal_flush_lsn pg_last_wal_receive_lsn pg_last_wal_replay_lsn
	pg_blocking_pids pg_safe_snapshot_blocking_pids pg_lock_status pg_jit_available pg_notification_queue_usage
	pg_xact_status txid_status pg_xact_commit_timestamp pg_last_committed_xact
` +
	// Pools call this one. It can release only the session's own locks, and none can be taken.
	`pg_advisory_unlock_all`)

const (
	runsSQL    = "runs SQL text or reads tables by name, which the gateway cannot check"
	sideEffect = "has side effects or reaches outside the database"
)

// harmfulStable lists the built-in functions that are refused although some are not VOLATILE.
// The twins of the sensitive catalogs are refused as well.
var harmfulStable = map[string]string{
	"cursor_to_xml": runsSQL, "cursor_to_xmlschema": runsSQL,
	"query_to_xml": runsSQL, "query_to_xmlschema": runsSQL, "query_to_xml_and_xmlschema": runsSQL,
	"table_to_xml": runsSQL, "table_to_xmlschema": runsSQL, "table_to_xml_and_xmlschema": runsSQL,
	"schema_to_xml": runsSQL, "schema_to_xmlschema": runsSQL, "schema_to_xml_and_xmlschema": runsSQL,
	"database_to_xml": runsSQL, "database_to_xmlschema": runsSQL, "database_to_xml_and_xmlschema": runsSQL,
	"ts_stat": runsSQL,

	// These use up a transaction id.
	"txid_current": sideEffect, "pg_current_xact_id": sideEffect,
	// These are for pg_upgrade and for tests of the server.
	"pg_stat_force_next_flush": sideEffect, "pg_stat_clear_snapshot": sideEffect,
	// A validator compiles a function's body, and for C loads its library.
	"fmgr_c_validator": sideEffect, "fmgr_sql_validator": sideEffect, "fmgr_internal_validator": sideEffect,
	"plpgsql_validator": sideEffect,
}

// closedExtensions run SQL text, read tables by name or reach outside, whatever volatility their
// functions declare. So do the sensitiveExtensions.
var closedExtensions = wordSet(`
	dblink postgres_fdw file_fdw adminpack tablefunc xml2 pg_surgery pg_visibility pgstattuple pgrowlocks
	pg_prewarm pg_freespacemap pg_logicalinspect amcheck pg_dirtyread
	http pg_net pg_curl aws_s3 aws_lambda aws_ml aws_commons azure_storage azure_ai google_ml_integration ai pgml vectorize
	pg_background pg_cron pg_repack pg_partman pg_tle pg_duckdb pg_parquet pg_graphql pglogical plproxy age hypopg
	pgrouting postgis_topology postgis_tiger_geocoder
`)

// tableReaders are the functions of other extensions that take a table's name as text.
var tableReaders = wordSet(`
	st_estimatedextent st_estimated_extent st_findextent st_find_extent
	_postgis_stats _postgis_selectivity _postgis_join_selectivity _postgis_index_extent
	standardize_address dbms_xplan_display
`)

// catalogSets are the set-returning functions whose rows come from the catalog, or from a column of it.
var catalogSets = wordSet("unnest generate_subscripts _pg_expandarray aclexplode")

// objection says why the default policy refuses a function, or returns "" if it allows it.
func objection(f *Function) string {
	if what := reveals(f); what != "" {
		return "returns " + what
	}
	switch {
	case f.BuiltIn && harmfulStable[f.Name] != "":
		return harmfulStable[f.Name]
	case f.BuiltIn && f.Volatile && strings.HasPrefix(f.Name, "pg_sleep"):
		return "only holds a connection idle"
	case f.BuiltIn && f.Volatile && !harmlessVolatile[f.Name]:
		return sideEffect
	case f.BuiltIn:
		return ""
	case f.Extension == "":
		return "is defined in this database, and the gateway cannot see what it does"
	case closedExtensions[f.Extension] || tableReaders[f.Name] || f.Reaches:
		return "belongs to extension " + f.Extension + " and can run SQL text, read tables by name or reach outside"
	case f.Volatile && (f.Extension != "pgcrypto" || f.Name != "gen_random_uuid"): // that one wraps the built-in
		return "belongs to extension " + f.Extension + " and may have side effects"
	default:
		return ""
	}
}
