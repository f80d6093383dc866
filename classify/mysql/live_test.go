package mysql

import (
	"database/sql"
	"errors"
	"os"
	"strings"
	"testing"

	driver "github.com/go-sql-driver/mysql"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/testing/dbtest"
	"github.com/selectgate/selectgate/internal/testing/testdb"
)

// A direct is one connection to a real server, with no gateway in between.
type direct struct {
	t    *testing.T
	conn *sql.Conn
}

func connect(t *testing.T, server *testdb.Server, database string) direct {
	t.Helper()
	conn, err := dbtest.Open(t, server, database).Conn(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	d := direct{t, conn}
	d.must("SET sql_log_off = 1")
	return d
}

// try returns the server's error number, or 0.
func (d direct) try(statement string) uint16 {
	d.t.Helper()
	_, err := d.conn.ExecContext(d.t.Context(), statement)
	if err != nil && errorNumber(err) == 0 {
		d.t.Fatalf("%q: %v", statement, err)
	}
	return errorNumber(err)
}

func errorNumber(err error) uint16 {
	if refusal, ok := errors.AsType[*driver.MySQLError](err); ok {
		return refusal.Number
	}
	return 0
}

func (d direct) must(statements ...string) {
	d.t.Helper()
	for _, statement := range statements {
		if _, err := d.conn.ExecContext(d.t.Context(), statement); err != nil {
			d.t.Fatalf("%q: %v", statement, err)
		}
	}
}

func (d direct) column(query string) []string {
	d.t.Helper()
	rows, err := d.conn.QueryContext(d.t.Context(), query)
	if err != nil {
		d.t.Fatalf("%q: %v", query, err)
	}
	defer rows.Close()
	var values []string
	for rows.Next() {
		var value string
		if err := rows.Scan(&value); err != nil {
			d.t.Fatal(err)
		}
		values = append(values, value)
	}
	if err := rows.Err(); err != nil {
		d.t.Fatal(err)
	}
	return values
}

func furtherReads(tb testing.TB) []string {
	tb.Helper()
	text, err := os.ReadFile("testdata/reads.sql")
	if err != nil {
		tb.Fatal(err)
	}
	return strings.Split(strings.TrimSpace(string(text)), "\n")[1:]
}

func TestFurtherReadsAreAllowed(t *testing.T) {
	for _, read := range furtherReads(t) {
		if refusal := Classify(read, shop, nil, nil).Refusal; refusal != nil {
			t.Errorf("%s: %v", read, refusal)
		}
	}
}

// The servers print a view in a dialect of their own, which must parse for the view to be followed.
func TestReadsRunAndViewsOfThemAreFollowed(t *testing.T) {
	reads := furtherReads(t)
	for _, row := range dbtest.Reads(t, classify.MySQL) {
		reads = append(reads, row.SQL)
	}
	ran, engines := map[string]bool{}, 0
	dbtest.Each(t, classify.MySQL, func(t *testing.T, server *testdb.Server) {
		dbtest.Shop(t, server)
		d := connect(t, server, "shop")
		engines++
		d.try("CREATE TABLE history (a int) WITH SYSTEM VERSIONING")
		d.must("CREATE TABLE IF NOT EXISTS parts (a int) PARTITION BY HASH (a) PARTITIONS 2")
		for _, read := range reads {
			if d.try(read) != 0 {
				continue
			}
			ran[read] = true
			if d.try("CREATE OR REPLACE VIEW printed AS "+read) != 0 {
				continue
			}
			printed := d.column("SELECT view_definition FROM information_schema.views WHERE table_schema = 'shop' AND table_name = 'printed'")[0]
			view := NewCatalog(Contents{Database: "shop"}).define(Relation{Table: classify.Table{Schema: "shop"}, View: true, Definition: printed})
			if view.opaque || len(view.functions) > 0 {
				t.Errorf("cannot follow %s: %v", printed, Classify(printed, shop, nil, nil).Refusal)
			}
		}
	})
	for _, read := range furtherReads(t) {
		if !ran[read] && engines == len(testdb.Engines(classify.MySQL)) {
			t.Errorf("no server runs %s", read)
		}
	}
}
