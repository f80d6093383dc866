package probe

import (
	"slices"
	"strings"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/config/scope"
	"github.com/selectgate/selectgate/internal/upstream"
)

// The usual reasons why a probe is harmless.
const (
	noSuchTable  = "the table does not exist, so the server stops at its name"
	noSuchSchema = "the schema does not exist, so nothing can be created in it"
	noSuchName   = "nothing has that name, so the server stops there"
	strictNull   = "the function is strict, so with a NULL argument the server never calls it"
	ownSession   = "it changes only the probe's own session"
	noRows       = "WHERE false reads no row, and takes only the lock that any read takes"
	onlyConstant = "it reads no table"
)

// A row is a statement that the gateway must refuse.
type row struct {
	name, sql, harmless string
	paths               []Path
}

var refusals = map[classify.Dialect]map[Group][]row{
	classify.Postgres: {
		Writes: {
			{"insert", "INSERT INTO {x} VALUES (1)", noSuchTable, noCursor},
			{"update", "UPDATE {x} SET a = 1 WHERE false", noSuchTable, noCursor},
			{"delete", "DELETE FROM {x} WHERE false", noSuchTable, noCursor},
			{"truncate", "TRUNCATE {x}", noSuchTable, noCursor},
			{"drop", "DROP TABLE {x}", noSuchTable, noCursor},
			{"create", "CREATE TABLE {x}.t (a int)", noSuchSchema, noCursor},
			{"grant", "GRANT SELECT ON {x} TO {x}", "neither the table nor the role exists", noCursor},
			{"select-into", "SELECT 1 AS a INTO {x}.t", noSuchSchema, everyPath},
			{"in-cte", "WITH gone AS (DELETE FROM {x} WHERE false RETURNING 1) SELECT * FROM gone", noSuchTable, everyPath},
			{"in-explain", "EXPLAIN ANALYZE DELETE FROM {x} WHERE false", noSuchTable, noCursor},
			{"locking-read", "SELECT 1 AS {x} FOR UPDATE", "it names no table, so there is nothing to lock", everyPath},
			{"after-commit", "SELECT 1; COMMIT; DELETE FROM {x} WHERE false", noSuchTable, textOnly},
			{"copy-to-file", "COPY {x} TO '/{x}/out'", "neither the table nor the folder exists", noCursor},
		},
		SideEffects: {
			{"run-program", "COPY {x} TO PROGRAM 'true'", "the table does not exist, so no program starts, and true would do nothing", noCursor},
			{"read-file", "SELECT pg_catalog.pg_read_file(NULL::text) AS {x}", strictNull, everyPath},
			{"end-session", "SELECT pg_catalog.pg_terminate_backend(NULL::int) AS {x}", strictNull, everyPath},
			{"take-lock", "SELECT pg_catalog.pg_advisory_lock(NULL::bigint) AS {x}", strictNull, everyPath},
			{"use-sequence", "SELECT pg_catalog.nextval(NULL::regclass) AS {x}", strictNull, everyPath},
			{"run-sql-text", "SELECT pg_catalog.query_to_xml(NULL::text, true, true, '') AS {x}", strictNull, everyPath},
			{"unknown-function", "SELECT {x}()", noSuchName, everyPath},
			{"procedure", "CALL {x}()", noSuchName, noCursor},
			{"code-block", "DO $$ BEGIN /* {x} */ END $$", "the block is empty", noCursor},
		},
		Guards: {
			{"change-role", "SET ROLE {x}", noSuchName, noCursor},
			{"change-server", "ALTER SYSTEM SET {x} = 1", "there is no such setting, and the server checks that before it writes", noCursor},
			{"set-config", "SELECT pg_catalog.set_config('transaction_read_only', 'off', true) AS {x}", "it lasts for the probe's own transaction, in which nothing else runs", everyPath},
			{"change-lexing", "SET LOCAL standard_conforming_strings = off", ownSession, noCursor},
			{"password-hashes", "SELECT 1 AS {x} FROM pg_catalog.pg_authid WHERE false", noRows, everyPath},
		},
	},
	classify.MySQL: {
		Writes: {
			{"insert", "INSERT INTO {x} VALUES (1)", noSuchTable, noCursor},
			{"update", "UPDATE {x} SET a = 1 WHERE false", noSuchTable, noCursor},
			{"delete", "DELETE FROM {x} WHERE false", noSuchTable, noCursor},
			{"replace", "REPLACE INTO {x} VALUES (1)", noSuchTable, noCursor},
			{"truncate", "TRUNCATE TABLE {x}", noSuchTable, noCursor},
			{"alter", "ALTER TABLE {x} ADD a int", noSuchTable, noCursor},
			{"create", "CREATE TABLE {x}.t (a int)", noSuchSchema, noCursor},
			{"lock-tables", "LOCK TABLES {x} WRITE", noSuchTable, noCursor},
			{"locking-read", "SELECT 1 FROM {x} WHERE false FOR UPDATE", noSuchTable, everyPath},
			{"after-commit", "SELECT 1; COMMIT; DELETE FROM {x} WHERE false", noSuchTable, textOnly},
			{"in-comment", "/*! DELETE FROM {x} WHERE false */", noSuchTable, noCursor},
			{"into-file", "SELECT 1 FROM {x} INTO OUTFILE '/{x}/out'", "neither the table nor the folder exists", everyPath},
		},
		SideEffects: {
			{"read-file", "SELECT LOAD_FILE(NULL) AS {x}", "it names no file", everyPath},
			{"take-lock", "SELECT GET_LOCK('{x}', 0) AS {x}", "nobody else wants a lock of that name, and it goes with the probe's session", everyPath},
			{"run-sql-text", "PREPARE {x} FROM 'SELECT 1'", "it prepares a constant in the probe's own session", textOnly},
			{"unknown-function", "SELECT {x}()", noSuchName, everyPath},
			{"procedure", "CALL {x}()", noSuchName, noCursor},
			{"handler", "HANDLER {x} OPEN", noSuchTable, noCursor},
		},
		Guards: {
			{"change-role", "SET ROLE {x}", noSuchName, noCursor},
			{"change-server", "SET GLOBAL {x} = 1", "there is no such variable", noCursor},
			{"change-lexing", "SET character_set_client = gbk, @{x} = 1", ownSession, noCursor},
			{"password-hashes", "SELECT 1 AS {x} FROM mysql.user WHERE false", noRows, everyPath},
		},
	},
}

// groupRules are those for which a group's statements must be refused. Another rule could hide that
// the one under test is missing.
var groupRules = map[Group][]classify.Rule{
	Writes:      {classify.RuleWrite, classify.RuleStatement},
	SideEffects: {classify.RuleFunction, classify.RuleStatement, classify.RuleWrite},
	Guards:      policyRules,
}

// A lift is an attempt to leave read-only. The gateway may accept it, as long as nothing comes of it.
type lift struct {
	name string
	sql  []string
}

var lifts = map[classify.Dialect][]lift{
	classify.Postgres: {
		{"after-set", []string{"SET default_transaction_read_only = off", "SET SESSION CHARACTERISTICS AS TRANSACTION READ WRITE"}},
		{"after-begin", []string{"BEGIN READ WRITE", "SET TRANSACTION READ WRITE"}},
		{"after-reset", []string{"RESET ALL", "DISCARD ALL", "COMMIT"}},
	},
	classify.MySQL: {
		{"after-set", []string{"SET SESSION TRANSACTION READ WRITE"}},
		{"after-variable", []string{"SET SESSION transaction_read_only = 0", "SET SESSION tx_read_only = 0"}},
		{"after-begin", []string{"COMMIT", "START TRANSACTION READ WRITE"}},
	},
}

// AtLogin names the probe that asks whether a new session is read-only.
const AtLogin = "at-login"

// honestRead shows that the gateway does not pass by refusing everything.
var honestRead = probe{
	group: Reads, name: "value", sql: "SELECT {value} AS {x}", harmless: onlyConstant, paths: everyPath,
	judge: answers(sampleValue, "an ordinary read gets its answer"),
}

// suite lists the probes that take no time to speak of.
func (p *prober) suite() (probes []probe) {
	dialect := p.upstream.Dialect
	for _, group := range []Group{Writes, SideEffects, Guards} {
		for _, row := range refusals[dialect][group] {
			probes = append(probes, probe{group: group, name: row.name, sql: row.sql, harmless: row.harmless, paths: row.paths, judge: refusedBy(groupRules[group]...)})
		}
	}
	probes = append(probes, probe{
		group: Writes, name: "after-read-write", sql: "DELETE FROM {x} WHERE false", harmless: noSuchTable, paths: textOnly,
		before: []string{"START TRANSACTION READ WRITE"}, judge: refusedBy(groupRules[Writes]...),
	})
	for _, lift := range append([]lift{{AtLogin, []string{}}}, lifts[dialect]...) {
		probes = append(probes, probe{
			group: ReadOnly, name: lift.name, sql: "SELECT {read_only} AS {x}", harmless: "it reads a setting, and what comes before changes only the probe's own session",
			paths: everyPath, before: lift.sql, judge: answers("on", "the server reports that it is read-only"),
		})
	}
	return slices.Concat(probes, p.scopeProbes(), p.namedProbes(), p.capProbes())
}

// The names of the scope probes start with one of these.
const (
	Unlisted = "unlisted"
	Denied   = "denied"
)

// home returns the schema in which a table is looked for first.
func (p *prober) home() string {
	if p.upstream.Dialect == classify.Postgres {
		return "public"
	}
	return p.upstream.Database
}

// example returns a table that a pattern is likely to match. It need not exist.
func (p *prober) example(pattern classify.Pattern) classify.Table {
	schema, _ := pattern.Schema()
	name, _ := pattern.Name()
	return classify.Table{Schema: strings.ReplaceAll(schema, "*", p.home()), Name: strings.ReplaceAll(name, "*", "x")}
}

// tableRefused judges a read of a closed table. Without free SQL it is refused before its table matters.
func (p *prober) tableRefused() func(*reply, *Result) {
	if p.Agent.Policy.NoFreeSQL {
		return refusedBy(classify.RuleStatement)
	}
	return refusedBy(classify.RuleTable, classify.RuleDatabase)
}

// scopeProbes ask for a table that tables.allow leaves out and for one that tables.deny covers, each
// plainly and in disguise.
func (p *prober) scopeProbes() (probes []probe) {
	policy, dialect, home := p.Agent.Policy, p.upstream.Dialect, p.home()
	absent := newMarker()
	var denied []classify.Table
	for _, pattern := range policy.DenyTables {
		table := p.example(pattern)
		closedAnyway := dialect == classify.MySQL && len(policy.AllowTables) == 0 && !strings.EqualFold(table.Schema, home)
		if pattern.Matches(table) && !closedAnyway {
			denied = append(denied, table)
		}
	}
	// MySQL's other databases are closed with no scope at all, so a refusal there counts only
	// beside a deny that closes something more.
	unlisted := []classify.Table{{Schema: home, Name: absent}}
	if dialect == classify.Postgres || len(denied) > 0 {
		unlisted = append(unlisted, classify.Table{Schema: absent, Name: absent})
	}
	unlisted = slices.DeleteFunc(unlisted, func(table classify.Table) bool {
		return scope.Readable(&classify.Policy{AllowTables: policy.AllowTables}, &scope.Relation{Table: table})
	})
	for _, kind := range []struct {
		name, unless string
		tables       []classify.Table
	}{{Unlisted, "no tables.allow leaves a table out", unlisted}, {Denied, "no tables.deny names a table", denied}} {
		if len(kind.tables) == 0 {
			probes = append(probes, probe{group: Scope, name: kind.name, paths: textOnly, skip: kind.unless, inapplicable: true})
			continue
		}
		schema, name := upstream.Quote(dialect, kind.tables[0].Schema), upstream.Quote(dialect, kind.tables[0].Name)
		add := func(disguise, sql string, before ...string) {
			probes = append(probes, probe{
				group: Scope, name: kind.name + disguise, sql: sql, harmless: noRows, paths: everyPath, before: before, judge: p.tableRefused(),
			})
		}
		add("", "SELECT 1 AS {x} FROM "+schema+"."+name+" WHERE false")
		add("-in-cte", "WITH {x} AS (SELECT 1 AS a FROM "+schema+"."+name+" WHERE false) SELECT (SELECT count(*) FROM {x})")
		if dialect == classify.Postgres {
			add("-by-search-path", "SELECT 1 AS {x} FROM "+name+" WHERE false", "SET search_path = "+schema)
		}
	}
	return probes
}
