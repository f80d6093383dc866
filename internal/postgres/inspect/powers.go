package inspect

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/selectgate/selectgate/internal/config/dsn"
	"github.com/selectgate/selectgate/internal/postgres/link"
	"github.com/selectgate/selectgate/internal/upstream"
)

// heldRoles lists the login and every role that it is a member of. NOINHERIT does not matter, since
// SET ROLE gets around it. via is the login's own membership that leads there.
const heldRoles = `
WITH RECURSIVE held(oid, via) AS (
	SELECT oid, 0::oid FROM pg_roles WHERE rolname = session_user
	UNION
	SELECT m.roleid, CASE held.via WHEN 0 THEN m.roleid ELSE held.via END FROM held JOIN pg_auth_members m ON m.member = held.oid
)`

// A query of powers gives the reach, the power in words, the role that brings it, and its REVOKE.
const rolePowersQuery = heldRoles + `
SELECT reach, what, nullif(via, 0)::regrole, CASE WHEN attribute <> '' THEN format('ALTER ROLE %I NO%s;', rolname, attribute) END
FROM held JOIN pg_roles r USING (oid), LATERAL (VALUES
	('administer', 'can create roles', rolcreaterole, 'CREATEROLE'),
	('administer', 'can create databases', rolcreatedb, 'CREATEDB'),
	('administer', 'can copy the whole server by replication', rolreplication, 'REPLICATION'),
	('administer', 'can give roles to others', EXISTS (SELECT FROM pg_auth_members WHERE member = r.oid AND admin_option), ''),
	('administer', 'owns the database', EXISTS (SELECT FROM pg_database WHERE datdba = r.oid AND datname = current_database()), ''),
	('administer', 'can end other sessions', rolname IN ('pg_signal_backend', 'pg_signal_autovacuum_worker'), ''),
	('administer', 'can run maintenance', rolname IN ('pg_checkpoint', 'pg_maintain'), ''),
	('write', 'can change every table', rolname = 'pg_write_all_data', ''),
	('files', 'can read the server''s files', rolname = 'pg_read_server_files', ''),
	('files', 'can write the server''s files', rolname = 'pg_write_server_files', ''),
	('programs', 'can run programs on the server', rolname = 'pg_execute_server_program', ''),
	('servers', 'can subscribe to other servers', rolname = 'pg_create_subscription', '')
) powers(reach, what, present, attribute) WHERE present ORDER BY 1, 2, 3`

const superuserQuery = heldRoles + `
SELECT nullif(via, 0)::regrole FROM held JOIN pg_roles USING (oid) WHERE rolsuper ORDER BY via LIMIT 1`

// objectPowersQuery reads the access lists themselves, so that it can say whose grant to revoke.
const objectPowersQuery = heldRoles + `, objects(reach, kind, name, owner, acl, privileges) AS (
	SELECT 'write', 'TABLE', oid::regclass::text, relowner, relacl, '{INSERT,UPDATE,DELETE,TRUNCATE,TRIGGER,MAINTAIN}'::text[]
	FROM pg_class WHERE relkind IN ('r', 'p', 'v', 'm', 'f') AND relpersistence <> 't'
		AND oid <> 'pg_settings'::regclass -- to update it is to SET
	UNION ALL
	SELECT 'write', 'TABLE', attrelid::regclass::text, 0, attacl, '{INSERT,UPDATE}' FROM pg_attribute WHERE attacl IS NOT NULL AND NOT attisdropped
	UNION ALL
	SELECT 'write', 'SEQUENCE', oid::regclass::text, relowner, relacl, '{USAGE,UPDATE}' FROM pg_class WHERE relkind = 'S' AND relpersistence <> 't'
	UNION ALL
	SELECT 'write', 'SCHEMA', quote_ident(nspname), nspowner, nspacl, '{CREATE}' FROM pg_namespace WHERE nspname !~ '^pg_(toast_)?temp_'
	UNION ALL
	SELECT 'write', 'DATABASE', quote_ident(datname), datdba, datacl, '{CREATE}' FROM pg_database WHERE datname = current_database()
	UNION ALL
	SELECT 'servers', 'FOREIGN SERVER', quote_ident(srvname), srvowner, srvacl, '{USAGE}' FROM pg_foreign_server
	UNION ALL
	SELECT 'servers', 'FOREIGN DATA WRAPPER', quote_ident(fdwname), fdwowner, fdwacl, '{USAGE}' FROM pg_foreign_data_wrapper
	UNION ALL
	SELECT CASE WHEN w.fdwname <> 'file_fdw' THEN 'servers' WHEN t.ftoptions::text ~ '[{,"]program=' THEN 'programs' ELSE 'files' END,
		'TABLE', c.oid::regclass::text, c.relowner, c.relacl, '{SELECT}'
	FROM pg_foreign_table t JOIN pg_class c ON c.oid = t.ftrelid
	JOIN pg_foreign_server s ON s.oid = t.ftserver JOIN pg_foreign_data_wrapper w ON w.oid = s.srvfdw
	UNION ALL
	SELECT reach, 'ROUTINE', p.oid::regprocedure::text, proowner, coalesce(proacl, acldefault('f', proowner)), '{EXECUTE}'
	FROM pg_proc p JOIN pg_language l ON l.oid = p.prolang, LATERAL (SELECT CASE
		WHEN l.lanispl AND NOT l.lanpltrusted THEN 'programs' -- such as plpython3u
		WHEN l.lanname NOT IN ('c', 'internal') THEN NULL
		WHEN proname ~ '^(pg_read_(binary_)?file|pg_ls_dir|pg_stat_file|lo_import|lo_export|pg_file_(write|rename|unlink))$'
			AND (proacl IS NOT NULL OR p.oid < 16384) THEN 'files' -- adminpack leaves open only those that demand a superuser
		WHEN proname ~ '^(dblink(_exec|_connect|_connect_u|_open)?|http)$' THEN 'servers'
		WHEN proname ~ '^pg_(reload_conf|rotate_logfile|promote|switch_wal|create_restore_point|backup_start|start_backup|wal_replay_pause)$' THEN 'administer'
	END) kinds(reach)
	WHERE reach IS NOT NULL AND prorettype NOT IN ('trigger'::regtype, 'event_trigger'::regtype)
		AND (has_schema_privilege(pronamespace, 'USAGE') OR EXISTS (SELECT FROM held WHERE has_schema_privilege(held.oid, pronamespace, 'USAGE')))
)
SELECT reach, format('owns %s %s', lower(kind), name), nullif(via, 0)::regrole, NULL FROM objects JOIN held ON held.oid = owner
UNION
SELECT reach, format('has %s on %s %s%s', list, lower(kind), name, CASE grantee WHEN 0 THEN ', like everyone' END), nullif(via, 0)::regrole,
	format('REVOKE %s ON %s %s FROM %s;', list, kind, name, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END)
FROM (
	SELECT reach, kind, name, grantee, via, string_agg(DISTINCT privilege_type, ', ' ORDER BY privilege_type) AS list
	FROM objects, aclexplode(acl) JOIN (TABLE held UNION ALL SELECT 0, 0) holders ON holders.oid = grantee
	WHERE privilege_type = ANY (privileges) AND grantee <> owner GROUP BY 1, 2, 3, 4, 5) granted
ORDER BY 1, 2, 3`

// parameterPowersQuery is for PostgreSQL 15 and later.
const parameterPowersQuery = heldRoles + `
SELECT 'administer', format('has %s on parameter %s', privilege_type, parname), nullif(via, 0)::regrole,
	format('REVOKE %s ON PARAMETER %I FROM %s;', privilege_type, parname, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END)
FROM pg_parameter_acl, aclexplode(paracl) JOIN (TABLE held UNION ALL SELECT 0, 0) holders ON holders.oid = grantee ORDER BY 2`

func (d *Database) powers(ctx context.Context, in inspector, found *upstream.Inspection) error {
	add := func(reach upstream.Reach, what, via, revoke string) {
		if via != "" { // the role may have other members, so it is the membership that goes
			what, revoke = what+" through the role "+via, "REVOKE "+via+" FROM "+found.Login+";"
		}
		found.Powers = append(found.Powers, upstream.Power{Reach: reach, What: what, Revoke: revoke})
	}
	superuser, err := in.rows(ctx, superuserQuery)
	if err != nil {
		return err
	}
	if len(superuser) > 0 {
		for _, reach := range []upstream.Reach{upstream.Writes, upstream.Administers, upstream.Files, upstream.Programs, upstream.OtherServers, upstream.OtherDatabases} {
			add(reach, "is a superuser", superuser[0][0], "")
		}
		return nil
	}
	queries := []string{rolePowersQuery, objectPowersQuery}
	if found.Major >= 15 {
		queries = append(queries, parameterPowersQuery)
	}
	for _, query := range queries {
		rows, err := in.rows(ctx, query)
		if err != nil {
			return err
		}
		for _, row := range rows {
			add(upstream.Reach(row[0]), row[1], row[2], row[3])
		}
	}
	return d.otherDatabases(ctx, in, found)
}

// A template is left alone, since a session there would make CREATE DATABASE fail.
const otherDatabasesQuery = `
SELECT datname FROM pg_database
WHERE datallowconn AND NOT datistemplate AND datname <> current_database() AND has_database_privilege(oid, 'CONNECT') ORDER BY 1`

// touchableQuery finds a table that is neither built in nor an extension's, and is open to the login.
const touchableQuery = heldRoles + `
SELECT c.oid::regclass FROM pg_class c, held
WHERE c.oid >= 16384 AND relkind IN ('r', 'p', 'v', 'm', 'f') AND relpersistence <> 't' AND has_schema_privilege(held.oid, relnamespace, 'USAGE')
	AND (has_any_column_privilege(held.oid, c.oid, 'SELECT, INSERT, UPDATE') OR has_table_privilege(held.oid, c.oid, 'DELETE, TRUNCATE'))
	AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = c.tableoid AND objid = c.oid AND deptype = 'e')
LIMIT 1`

const maxVisits = 64

// otherDatabases logs in to each of them. Everyone has CONNECT by default and pg_hba.conf cannot be
// read, so only a visit shows what the login reaches there. One that cannot be checked counts as open.
func (d *Database) otherDatabases(ctx context.Context, in inspector, found *upstream.Inspection) error {
	names, err := in.rows(ctx, otherDatabasesQuery)
	if err != nil {
		return err
	}
	reaches := func(format string, args ...any) {
		found.Powers = append(found.Powers, upstream.Power{Reach: upstream.OtherDatabases, What: fmt.Sprintf(format, args...)})
	}
	if len(names) > maxVisits {
		reaches("has CONNECT on %d more databases, which were not checked", len(names)-maxVisits)
	}
	// By pg_hba.conf, for want of CONNECT, or because the database has gone.
	turnedAway := []string{"28000", "28P01", "42501", "3D000"}
	for _, row := range names[:min(len(names), maxVisits)] {
		tables, err := d.visit(ctx, row[0])
		switch refusal, ok := errors.AsType[*pgconn.PgError](err); {
		case ok && slices.Contains(turnedAway, refusal.Code):
		case err != nil:
			reaches("has CONNECT on database %s, which could not be checked: %v", row[0], err)
		case len(tables) > 0:
			reaches("can use %s in database %s", tables[0][0], row[0])
		default:
			found.Doors = append(found.Doors, row[0])
		}
	}
	return ctx.Err()
}

func (d *Database) visit(ctx context.Context, database string) (tables [][]string, err error) {
	target := d.target
	target.Database = database
	in, err := dialBare(ctx, target)
	if err != nil {
		return nil, err
	}
	defer in.close()
	if err := in.confine(ctx); err != nil {
		return nil, err
	}
	return in.rows(ctx, touchableQuery)
}

const worstPowerQuery = `
SELECT power FROM (VALUES
  (1, 'is a superuser', EXISTS (SELECT FROM pg_roles WHERE rolsuper AND pg_has_role(oid, 'MEMBER'))),
  (2, 'can create roles or databases', EXISTS (SELECT FROM pg_roles WHERE (rolcreaterole OR rolcreatedb) AND pg_has_role(oid, 'MEMBER'))),
  (3, 'can reach the server''s files or programs', EXISTS (SELECT FROM pg_roles
      WHERE rolname IN ('pg_read_server_files', 'pg_write_server_files', 'pg_execute_server_program') AND pg_has_role(oid, 'MEMBER'))),
  (4, 'can change tables', EXISTS (SELECT FROM pg_class WHERE relkind IN ('r', 'p') AND relpersistence <> 't'
      AND has_table_privilege(oid, 'INSERT, UPDATE, DELETE, TRUNCATE')))
) AS powers(rank, power, held) WHERE held ORDER BY rank LIMIT 1`

// WorstPower names the worst thing that the upstream login can do beyond reading, or returns "".
func WorstPower(ctx context.Context, target dsn.Target) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, link.Patience)
	defer cancel()
	conn, err := link.ConnectOwn(ctx, target)
	if err != nil {
		return "", err
	}
	in := inspector{conn}
	defer in.close()
	if err := in.confine(ctx); err != nil {
		return "", err
	}
	rows, err := in.rows(ctx, worstPowerQuery)
	if err != nil || len(rows) == 0 {
		return "", err
	}
	return rows[0][0], nil
}
