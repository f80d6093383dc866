package mysql

import (
	"slices"
	"strings"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/host/ascii"
)

// A settingKind says who applies a setting and which values it may have.
type settingKind uint8

const (
	plain   settingKind = iota + 1 // any value; changes only what this session's own reads return
	planner                        // any value; can change an estimate
	memory                         // a size in bytes, up to max_session_memory; can change an estimate
	userVariable
	sqlMode
	charset
	resultCharset
	collation

	// The rest never reach the server in the client's words.
	ignored
	autocommit
	isolation
	milliseconds
	seconds
)

func (k settingKind) forwarded() bool { return k < ignored }
func (k settingKind) readsBack() bool { return k >= sqlMode && k <= collation }

// settings is the allow-list of system variables. Left out are those for logging, tracing and
// replication, and those that move a session in time (timestamp, system_versioning_asof).
var settings = byName(map[settingKind]string{
	autocommit:   Autocommit,
	isolation:    Isolation + " tx_isolation",
	milliseconds: MaxExecutionTime,
	seconds:      MaxStatementTime,
	// Pools switch these back and forth. The session stays read-only.
	ignored: "transaction_read_only tx_read_only",

	sqlMode:       "sql_mode",
	charset:       "character_set_client character_set_connection",
	resultCharset: "character_set_results",
	collation:     "collation_connection",

	// Locale and output.
	plain: `time_zone lc_time_names lc_messages default_week_format div_precision_increment block_encryption_mode
		default_collation_for_utf8mb4 default_regex_flags windowing_use_high_precision explain_format explain_json_format_version
		end_markers_in_json information_schema_stats_expiry sql_auto_is_null sql_notes sql_warnings note_verbosity max_error_count
		sql_quote_show_create show_create_table_verbosity show_create_table_skip_secondary_engine
		show_gipk_in_create_table_and_information_schema terminology_use_previous max_points_in_geometry innodb_ft_enable_stopword ` +
		// The gateway's limits do not rest on these, so raising them lifts nothing.
		`sql_select_limit sql_safe_updates sql_big_selects max_join_size group_concat_max_len cte_max_recursion_depth
		max_recursive_iterations net_read_timeout net_write_timeout net_retry_count wait_timeout interactive_timeout
		lock_wait_timeout innodb_lock_wait_timeout ` +
		// What drivers set when they connect.
		`session_track_schema session_track_state_change session_track_system_variables session_track_gtids
		session_track_transaction_info query_cache_type query_cache_strip_comments query_cache_wlock_invalidate
		wsrep_sync_wait wsrep_causal_reads ` +
		// What only matters to writes.
		`foreign_key_checks unique_checks check_constraint_checks auto_increment_increment auto_increment_offset
		default_storage_engine default_tmp_storage_engine storage_engine innodb_strict_mode innodb_table_locks
		innodb_compression_default max_delayed_threads
		explicit_defaults_for_timestamp low_priority_updates updatable_views_with_limit sql_require_primary_key
		sql_generate_invisible_primary_key sql_if_exists restrict_fk_on_non_standard_key alter_algorithm old_alter_table
		keep_files_on_create character_set_server collation_server character_set_database collation_database
		system_versioning_alter_history histogram_size histogram_type analyze_sample_percentage myisam_stats_method aria_stats_method`,

	planner: `optimizer_switch optimizer_prune_level optimizer_search_depth optimizer_use_condition_selectivity
		optimizer_selectivity_sampling_limit optimizer_extra_pruning_depth optimizer_adjust_secondary_key_costs
		optimizer_join_limit_pref_ratio optimizer_max_subgraph_pairs optimizer_where_cost optimizer_scan_setup_cost
		eq_range_index_dive_limit in_predicate_conversion_threshold expensive_subquery_limit join_cache_level use_stat_tables
		max_seeks_for_key max_length_for_sort_data sql_buffer_result big_tables use_secondary_engine`,

	memory: `sort_buffer_size max_sort_length join_buffer_size join_buffer_space_limit read_buffer_size read_rnd_buffer_size
		mrr_buffer_size rowid_merge_buff_size max_rowid_filter_size set_operations_buffer_size tmp_table_size
		tmp_memory_table_size max_heap_table_size range_alloc_block_size query_alloc_block_size query_prealloc_size
		bulk_insert_buffer_size myisam_sort_buffer_size aria_sort_buffer_size preload_buffer_size`,
})

// guards are the variables that settings.allow cannot open: the gateway relies on them, or they are no settings.
var guards = setOf(`completion_type resultset_metadata idle_transaction_timeout idle_readonly_transaction_timeout
	pseudo_thread_id pseudo_slave_mode pseudo_replica_mode gtid_next password role`)

// byName turns lists of names, with spaces between them, into a map from each name to its list's key.
func byName[K comparable](lists map[K]string) map[string]K {
	kinds := map[string]K{}
	for kind, names := range lists {
		for name := range strings.FieldsSeq(names) {
			kinds[name] = kind
		}
	}
	return kinds
}

// kindOf returns zero for a variable that may not be set. One that only settings.allow admits may do
// anything to a plan.
func (j *judge) kindOf(name string) settingKind {
	if kind := settings[name]; kind != 0 || guards[name] || !slices.Contains(j.policy.AllowSettings, name) {
		return kind
	}
	return planner
}

var diagnosticVariables = setOf("warning_count error_count")

// secretVariables can hold a credential in the clear.
var secretVariables = setOf(`report_password wsrep_sst_auth file_key_management_filekey hashicorp_key_management_token
	authentication_ldap_simple_bind_root_pwd authentication_ldap_sasl_bind_root_pwd s3_secret_key s3_access_key`)

// systemVariable consumes and judges the name that follows @@ in an expression.
func (j *judge) systemVariable(ts *tokens) *classify.Refusal {
	for more := true; more; more = ts.take(".") {
		part, ok := ts.takeName()
		if !ok {
			return j.syntaxError(part)
		}
		name := strings.ToLower(j.value(part))
		if secretVariables[name] || !ascii.Is(name) { // the servers match names without regard to accents
			return j.refuse(part, classify.RuleSetting, "the variable %s can hold a secret and may not be read; leave it out", excerpt(name))
		}
		j.seen.traits.ReadsTimeout = j.seen.traits.ReadsTimeout || name == MaxExecutionTime || name == MaxStatementTime
		if diagnosticVariables[name] {
			j.seen.diagnostics, j.seen.traits.ReadsWarningCount = true, true
		}
	}
	return nil
}
