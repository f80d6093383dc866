package postgres

import (
	"slices"
	"strings"
)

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
	// AT TIME ZONE calls this one, which has a VOLATILE overload before version 15.
	`timezone ` +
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

// textRunners are the functions of other extensions that take a table's name or an SQL expression as
// text. Most are written in C, so their bodies do not show it.
var textRunners = wordSet(`
	st_estimatedextent st_estimated_extent st_findextent st_find_extent
	_postgis_stats _postgis_selectivity _postgis_join_selectivity _postgis_index_extent
	addgeometrycolumn st_fromflatgeobuftotable
	st_mapalgebra _st_mapalgebra st_mapalgebraexpr
	standardize_address debug_standardize_address dbms_xplan_display
`)

// harmlessInExtension lists, by extension, the functions that are allowed whatever they declare.
var harmlessInExtension = map[string]map[string]bool{
	"pgcrypto": wordSet("gen_random_uuid"), // it wraps the built-in
	// These only compute, and are VOLATILE by default or because they draw random numbers.
	"postgis":        wordSet("st_clusterkmeans st_generatepoints st_symmetricdifference"),
	"postgis_raster": wordSet("st_rotation st_setbandnodatavalue st_setvalue"),
	// These overload PostGIS's own, so refusing them would refuse ST_SRID(geom). They take no text, and
	// read only a topology, as the implicit cast from topogeometry does.
	"postgis_topology": wordSet("equals geometry geometrytype st_geometrytype st_simplify st_srid"),
}

// The OIDs of text, and of the types that name a function.
const textType, regproc, regprocedure = 25, 24, 2202

// reaches reports whether an extension's function can run SQL text, read a table by name, call a
// function that it is given, or reach outside.
func reaches(f *Function) bool {
	// Many raster functions have an overload that starts with the names of a table and a column.
	ofRasterTable := f.Extension == "postgis_raster" && len(f.Arguments) > 1 && f.Arguments[0] == textType && f.Arguments[1] == textType
	return f.Reaches || closedExtensions[f.Extension] || textRunners[f.Name] || ofRasterTable ||
		slices.Contains(f.Arguments, regproc) || slices.Contains(f.Arguments, regprocedure)
}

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
	case harmlessInExtension[f.Extension][f.Name]:
		return ""
	case reaches(f):
		return "belongs to extension " + f.Extension + " and can run SQL text, read tables by name or reach outside"
	case f.Volatile:
		return "belongs to extension " + f.Extension + " and may have side effects"
	default:
		return ""
	}
}
