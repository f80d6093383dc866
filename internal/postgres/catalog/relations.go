package catalog

import (
	"context"
	"encoding/json"
	"fmt"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/classify/postgres"
)

const (
	// sampleSize is the number of relations from which a refusal picks its suggestions.
	sampleSize = 300
	// maxQuickKin is the number of partitions or children from which a table is left to the bulk reader.
	maxQuickKin = 200
)

// relationsQuery reads the relations named in $1, a sample of $2 others, and all that their views read.
// It follows at most $3 descendants of each. With $4 the sample is the listing, and has every relation.
//
// A view's sources come from its stored tree. pg_get_viewdef would wait for locks on them, and
// pg_depend leaves out what is built in, such as pg_authid. Kin are the descendants, and the
// ancestors of all those. OFFSET 0 keeps each step an index look-up whatever the statistics say.
// Children are looked for only where there are some: if one parent has most, each search is a full scan.
const relationsQuery = `
WITH RECURSIVE sample AS (
	SELECT oid FROM pg_class
	WHERE oid >= 16384 AND relpersistence <> 't' AND (relkind IN ('r', 'p', 'v', 'm', 'f') AND NOT relispartition OR $4::bool AND relkind IN ('r', 'p', 'f', 'S'))
	ORDER BY oid LIMIT $2::int
), found(oid) AS (
	SELECT c.oid FROM json_to_recordset($1::json) AS wanted("Schema" name, "Name" name), LATERAL (
		SELECT oid FROM pg_class
		WHERE relname = wanted."Name" AND relnamespace = (SELECT oid FROM pg_namespace WHERE nspname = wanted."Schema")
			AND relkind IN ('r', 'p', 'v', 'm', 'f', 'S', 't')
		UNION ALL
		SELECT oid FROM pg_class
		WHERE wanted."Schema" = '' AND relname = wanted."Name" AND relpersistence <> 't'
			AND relkind IN ('r', 'p', 'v', 'm', 'f', 'S', 't')
		OFFSET 0) c
	UNION
	SELECT oid FROM sample
	UNION
	SELECT source[1]::oid
	FROM found, LATERAL (SELECT ev_action FROM pg_rewrite WHERE ev_class = found.oid AND ev_type = '1' OFFSET 0) r,
		regexp_matches(r.ev_action::text, ':relid ([0-9]+)', 'g') source
	WHERE found.oid >= 16384
)
SELECT json_build_object(
	'OID', c.oid::int8, 'Sample', c.oid IN (SELECT oid FROM sample), 'View', c.relkind IN ('v', 'm'),
	'Table', json_build_object('Schema', (SELECT nspname FROM pg_namespace WHERE oid = c.relnamespace), 'Name', c.relname),
	'Columns', ARRAY(SELECT attname FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped ORDER BY attnum),
	'Attributes', CASE WHEN NOT $4 THEN ARRAY(
		SELECT json_build_object('Type', t.oid::int8, 'Category', t.typcategory, 'TypeName', format_type(t.oid, t.typmod), 'Domain', t.oid <> a.atttypid,
			'Length', CASE WHEN t.oid IN (1042, 1043) AND t.typmod > 4 THEN t.typmod - 4 ELSE 0 END, 'Collation', k.name,
			'Loose', t.typcategory = 'S' AND (t.oid NOT IN (25, 1043) OR k.loose IS TRUE))
		FROM pg_attribute a CROSS JOIN LATERAL (
			WITH RECURSIVE beneath AS (
				SELECT oid, typcategory, typbasetype, typtypmod, a.atttypmod AS typmod FROM pg_type WHERE oid = a.atttypid
				UNION ALL
				SELECT t.*, beneath.typtypmod FROM beneath, LATERAL (
					SELECT oid, typcategory, typbasetype, typtypmod FROM pg_type WHERE oid = beneath.typbasetype OFFSET 0) t
			) SELECT * FROM beneath WHERE typbasetype = 0) t
		LEFT JOIN LATERAL (
			SELECT json_build_object('Schema', (SELECT nspname FROM pg_namespace WHERE oid = collnamespace), 'Name', collname) AS name,
				NOT collisdeterministic AS loose
			FROM pg_collation WHERE oid = a.attcollation OFFSET 0) k ON true
		WHERE a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped ORDER BY a.attnum) END,
	'Key', CASE WHEN NOT $4 THEN ARRAY(
		SELECT attname FROM pg_index i, LATERAL (SELECT attname FROM pg_attribute
			WHERE attrelid = c.oid AND attnum = ANY ((i.indkey::int2[])[0:i.indnkeyatts - 1]) OFFSET 0) a
		WHERE i.indrelid = c.oid AND i.indisprimary AND i.indimmediate) END,
	'Numbers', CASE WHEN $4 THEN ARRAY(SELECT attnum FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped ORDER BY attnum) END,
	'Indexes', CASE WHEN $4 THEN ARRAY(
		SELECT json_build_object('OID', indexrelid::int8, 'Columns', indkey::int2[] || ARRAY(
			SELECT m[1]::int2 FROM regexp_matches(concat(indexprs, indpred), ':varattno ([0-9]+)', 'g') m))
		FROM pg_index WHERE indrelid = c.oid ORDER BY indexrelid) END,
	'Generated', (
		SELECT json_object_agg(a.attname, ARRAY(SELECT attname FROM pg_attribute WHERE attrelid = c.oid AND attnum IN (
			SELECT m[1]::int2 FROM pg_attrdef d, regexp_matches(d.adbin::text, ':varattno ([0-9]+)', 'g') m
			WHERE d.adrelid = c.oid AND d.adnum = a.attnum) ORDER BY attnum))
		FROM pg_attribute a WHERE a.attrelid = c.oid AND a.attgenerated <> '' AND NOT a.attisdropped),
	'Fields', (SELECT json_object_agg(a.attname, ARRAY(SELECT attname FROM pg_attribute WHERE attrelid = t.typrelid AND attnum > 0 ORDER BY attnum))
		FROM pg_attribute a, LATERAL (SELECT typrelid FROM pg_type WHERE oid = a.atttypid OFFSET 0) t
		WHERE NOT $4 AND a.attrelid = c.oid AND a.atttypid >= 16384 AND t.typrelid <> 0),
	'Reads', ARRAY(SELECT DISTINCT m[1]::int8 FROM regexp_matches(r.tree, ':relid ([0-9]+)', 'g') m ORDER BY 1),
	'Calls', ARRAY(SELECT DISTINCT m[1]::int8 FROM regexp_matches(r.tree, ':(?:funcid|opfuncid|aggfnoid|winfnoid) ([1-9][0-9]*)', 'g') m ORDER BY 1),
	'Defined', r.tree IS NOT NULL, 'WholeRows', r.tree ~ ':varattno (0|-[0-9]+) ',
	'Used', (SELECT json_agg(json_build_object('OID', d.refobjid::int8,
			'Column', (SELECT attname FROM pg_attribute WHERE attrelid = d.refobjid AND attnum = d.refobjsubid)) ORDER BY d.refobjid, d.refobjsubid)
		FROM pg_depend d WHERE d.classid = 'pg_rewrite'::regclass AND d.objid = r.oid AND d.refclassid = 'pg_class'::regclass AND d.refobjsubid > 0),
	'Partitioned', c.relkind = 'p',
	'Ancestors', ARRAY(
		WITH RECURSIVE above(oid) AS (
			SELECT inhparent FROM pg_inherits WHERE inhrelid = c.oid
			UNION SELECT i.inhparent FROM above, LATERAL (SELECT inhparent FROM pg_inherits WHERE inhrelid = above.oid OFFSET 0) i
		)
		SELECT json_build_object(
			'Table', (SELECT json_build_object('Schema', (SELECT nspname FROM pg_namespace WHERE oid = relnamespace), 'Name', relname) FROM pg_class WHERE oid = above.oid),
			'Bounds', ARRAY(
				SELECT attname FROM pg_partitioned_table p, pg_attribute WHERE p.partrelid = above.oid AND attrelid = above.oid AND (
					attnum = ANY (p.partattrs::int2[]) OR p.partexprs::text ~ (':varattno (0|' || attnum || ') '))
				UNION
				SELECT attname FROM pg_constraint k, pg_attribute
				WHERE NOT c.relispartition AND k.conrelid = c.oid AND k.contype = 'c' AND k.coninhcount = 0 AND attrelid = c.oid AND attnum = ANY (k.conkey)
				ORDER BY 1))
		FROM above ORDER BY above.oid),
	'Kin', ARRAY(
		WITH RECURSIVE below(oid, parent) AS (
			SELECT c.oid, c.relhassubclass
			UNION
			SELECT i.inhrelid, (SELECT relhassubclass FROM pg_class WHERE oid = i.inhrelid)
			FROM below, LATERAL (SELECT inhrelid FROM pg_inherits WHERE inhparent = below.oid OFFSET 0) i WHERE below.parent
		), kin(oid) AS (
			(SELECT oid FROM below LIMIT $3::int)
			UNION SELECT i.inhparent FROM kin, LATERAL (SELECT inhparent FROM pg_inherits WHERE inhrelid = kin.oid OFFSET 0) i
		)
		SELECT json_build_object('Schema', (SELECT nspname FROM pg_namespace WHERE oid = k.relnamespace), 'Name', k.relname)
		FROM kin, LATERAL (SELECT relname, relnamespace FROM pg_class WHERE oid = kin.oid OFFSET 0) k
		WHERE kin.oid <> c.oid ORDER BY kin.oid))
FROM found, LATERAL (SELECT oid, relname, relnamespace, relkind, relispartition, relhassubclass FROM pg_class WHERE oid = found.oid OFFSET 0) c
LEFT JOIN LATERAL (SELECT oid, ev_action::text AS tree FROM pg_rewrite WHERE ev_class = c.oid AND ev_type = '1' AND c.oid >= 16384 OFFSET 0) r ON true
ORDER BY c.oid`

const firstUserOID = 16384

type relationRow struct {
	OID                   uint32
	Table                 classify.Table
	Sample, View, Defined bool
	Columns               []string
	Fields                map[string][]string
	Reads, Calls          []uint32
	Kin                   []classify.Table

	Attributes             []postgres.Attribute
	Key                    []string
	Generated              map[string][]string
	Partitioned, WholeRows bool
	Numbers                []int
	Indexes                []postgres.Index
	Used                   []struct {
		OID    uint32
		Column string
	}
	Ancestors []struct {
		Table  classify.Table
		Bounds []string
	}
}

// A finding is the result of looking a name up.
type finding struct {
	relations []*postgres.Relation
	listing   *postgres.Listing
	// large is set if it is one for the bulk reader. The quick one has then read only a part.
	large bool
}

func (f finding) equal(other finding) bool {
	if f.listing != nil && other.listing != nil {
		return reflect.DeepEqual(f.listing.Items, other.listing.Items) && slices.Equal(f.listing.Types, other.listing.Types)
	}
	return reflect.DeepEqual(f, other)
}

// find looks the names up. Unless whole is set it stops short in a table with many partitions.
func (c *conn) find(ctx context.Context, names []classify.Table, known *routines, whole bool) (map[classify.Table]finding, error) {
	found := make(map[classify.Table]finding, len(names))
	if slices.Contains(names, listingKey) {
		listing, err := c.listing(ctx, known)
		if err != nil {
			return nil, err
		}
		found[listingKey] = finding{listing: listing, large: true}
	}
	samples := 0
	if slices.Contains(names, sampleKey) {
		samples, found[sampleKey] = sampleSize, finding{relations: []*postgres.Relation{}}
	}
	names = slices.DeleteFunc(slices.Clone(names), func(name classify.Table) bool { return name == listingKey || name == sampleKey })
	if len(names)+samples == 0 {
		return found, nil
	}
	kin := maxQuickKin + 1
	if whole {
		kin = math.MaxInt32
	}
	rows, err := c.relationRows(ctx, names, samples, kin)
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		found[name] = finding{}
	}
	for i, relation := range relationsOf(rows, known) {
		for _, name := range []classify.Table{relation.Table, {Name: relation.Table.Name}} {
			if f, wanted := found[name]; wanted {
				found[name] = finding{relations: append(f.relations, relation), large: f.large || isLarge(relation, map[*postgres.Relation]bool{})}
			}
		}
		if rows[i].Sample { // a part of its kin will do for a suggestion
			found[sampleKey] = finding{relations: append(found[sampleKey].relations, relation)}
		}
	}
	return found, nil
}

func isLarge(relation *postgres.Relation, seen map[*postgres.Relation]bool) bool {
	if seen[relation] {
		return false
	}
	seen[relation] = true
	return len(relation.Kin) >= maxQuickKin || slices.ContainsFunc(relation.Reads, func(source *postgres.Relation) bool { return isLarge(source, seen) })
}

func (c *conn) listing(ctx context.Context, known *routines) (*postgres.Listing, error) {
	all := []byte(strconv.Itoa(math.MaxInt32))
	rows, err := read[relationRow](ctx, c, relationsQuery, []byte("[]"), all, all, []byte("true"))
	if err != nil {
		return nil, err
	}
	listing := &postgres.Listing{}
	for i, relation := range relationsOf(rows, known) {
		if row := &rows[i]; row.Sample {
			listing.Items = append(listing.Items, postgres.Listed{Relation: relation, OID: row.OID, Numbers: row.Numbers, Indexes: row.Indexes})
		}
	}
	listing.Types, err = read[uint32](ctx, c, `SELECT to_json(oid::int8) FROM pg_class WHERE relkind = 'c' ORDER BY oid`)
	return listing, err
}

// relationsOf returns the relation of each row.
func relationsOf(rows []relationRow, known *routines) []*postgres.Relation {
	byOID := make(map[uint32]*postgres.Relation, len(rows))
	for _, row := range rows {
		builtIn := row.OID < firstUserOID
		relation := &postgres.Relation{
			Table: row.Table, BuiltIn: builtIn, Columns: row.Columns, Fields: row.Fields, Kin: row.Kin,
			Opaque: row.View && !builtIn && !row.Defined, Attributes: row.Attributes, Key: row.Key, Generated: row.Generated, Partitioned: row.Partitioned,
		}
		for _, ancestor := range row.Ancestors {
			relation.Parents, relation.Bounded = append(relation.Parents, ancestor.Table), append(relation.Bounded, ancestor.Bounds...)
		}
		byOID[row.OID] = relation
	}
	relations := make([]*postgres.Relation, len(rows))
	for i, row := range rows {
		relations[i] = byOID[row.OID]
		link(relations[i], row, byOID, known)
	}
	return relations
}

// link ties a view to what it reads and calls.
func link(view *postgres.Relation, row relationRow, relations map[uint32]*postgres.Relation, known *routines) {
	for _, oid := range row.Reads {
		switch source := relations[oid]; {
		case oid == row.OID || oid == 0: // older servers list the view itself, and a subquery has 0
		case source == nil:
			view.Opaque = true
		default:
			view.Reads = append(view.Reads, source)
		}
	}
	if !row.WholeRows && len(view.Reads) > 0 {
		view.Uses = map[classify.Table][]string{}
		for _, source := range view.Reads {
			if !source.BuiltIn { // the server records no use of its own tables
				view.Uses[source.Table] = nil
			}
		}
		for _, used := range row.Used {
			if source := relations[used.OID]; source != nil && !source.BuiltIn {
				view.Uses[source.Table] = append(view.Uses[source.Table], used.Column)
			}
		}
	}
	for _, oid := range row.Calls {
		if function := known.byOID[oid]; function != nil {
			view.Calls = append(view.Calls, function)
		} else {
			view.Opaque = true
		}
	}
}

func (c *conn) relationRows(ctx context.Context, names []classify.Table, samples, kin int) ([]relationRow, error) {
	query := func(names []classify.Table) ([]relationRow, error) {
		list, err := json.Marshal(append([]classify.Table{}, names...))
		if err != nil {
			return nil, fmt.Errorf("encoding names: %w", err)
		}
		return read[relationRow](ctx, c, relationsQuery, list, []byte(strconv.Itoa(samples)), []byte(strconv.Itoa(kin)), []byte("false"))
	}
	rows, err := query(names)
	if !unspellable(err) {
		return rows, err
	}
	// Some name has a character that the database's encoding lacks. Ask only for those that can exist.
	existing, err := read[string](ctx, c, foreignNamesQuery)
	if err != nil {
		return nil, err
	}
	exists := setOf(existing)
	impossible := func(name string) bool {
		return !exists[name] && strings.ContainsFunc(name, func(r rune) bool { return r > unicode.MaxASCII })
	}
	return query(slices.DeleteFunc(slices.Clone(names), func(name classify.Table) bool {
		return impossible(name.Schema) || impossible(name.Name)
	}))
}

const foreignNamesQuery = `
SELECT to_json(name) FROM (SELECT relname FROM pg_class UNION SELECT nspname FROM pg_namespace) names(name)
WHERE name !~ '^[[:ascii:]]*$'`
