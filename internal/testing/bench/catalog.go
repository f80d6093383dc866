package main

import (
	"fmt"
	"strings"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/testing/testdb"
)

// largeCatalog compares a call after a pause on two servers nearby, one of which has many more tables.
func (b *bench) largeCatalog(postgres *testdb.Server) error {
	if !b.only.MatchString("Catalog") {
		return nil
	}
	maria, err := b.mariaDB()
	if err != nil {
		return err
	}
	fmt.Println("\n| A call after 6 idle seconds, with | Server | Small catalog | Large catalog | Large / small |\n|---|---|---|---|---|")
	for _, d := range b.databases(postgres, maria) {
		name, start := "5,000 tables", b.startManyTables
		if d.Engine.Dialect() == classify.Postgres {
			name, start = "20,000 tables and 10,000 partitions of one parent", b.startManyPartitions
		}
		server, err := start()
		if err != nil {
			return err
		}
		small, err := b.startGateway(d.Server, "32MiB", "")
		if err != nil {
			return err
		}
		large, err := b.startGateway(server, "32MiB", "")
		if err != nil {
			return err
		}
		// From here on the gateway keeps the parent's facts fresh too.
		if err := b.queryOnce(d, large, "SELECT id FROM parent WHERE id = 1", func([]byte) {}); err != nil {
			return err
		}
		if err := b.time(name, d, 2*b.rounds, b.afterPause, small, large); err != nil {
			return err
		}
	}
	return nil
}

func (b *bench) startManyTables() (*testdb.Server, error) {
	server, err := b.startMariaDB()
	if err != nil {
		return nil, err
	}
	return server, server.Exec(b.ctx, "bench", append(numbered(5_000, "CREATE TABLE t%d (id int PRIMARY KEY, name text);"), "CREATE TABLE parent (id int)")...)
}

func (b *bench) startManyPartitions() (*testdb.Server, error) {
	server, err := b.startPostgres()
	if err != nil {
		return nil, err
	}
	scripts := append(numbered(20_000, "CREATE TABLE t%d (id int);"), "CREATE TABLE parent (id int) PARTITION BY LIST (id)")
	scripts = append(scripts, numbered(10_000, "CREATE TABLE p%d PARTITION OF parent FOR VALUES IN (%[1]d);")...)
	return server, server.Exec(b.ctx, "bench", append(scripts, "ANALYZE pg_class, pg_attribute, pg_depend, pg_inherits")...)
}

// numbered repeats a statement, in scripts that are short enough for PostgreSQL to hold the locks of each.
func numbered(count int, format string) (scripts []string) {
	const perScript = 500
	for first := 0; first < count; first += perScript {
		var script strings.Builder
		for i := first; i < min(first+perScript, count); i++ {
			fmt.Fprintf(&script, format, i)
		}
		scripts = append(scripts, script.String())
	}
	return scripts
}
