package main

import (
	"cmp"
	"database/sql"
	"fmt"

	_ "github.com/go-sql-driver/mysql"
	_ "github.com/jackc/pgx/v5/stdlib"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/testing/testdb"
)

func (b *bench) startDatabase(engine testdb.Engine, args ...string) (*testdb.Server, error) {
	server, err := testdb.Start(b.ctx, engine, testdb.Options{NoStatementLog: true, Args: args})
	if err != nil {
		return nil, err
	}
	b.cleanups = append(b.cleanups, server.Close)
	return server, server.CreateDatabase(b.ctx, "bench")
}

func (b *bench) startPostgres() (*testdb.Server, error) {
	server, err := b.startDatabase(testdb.Postgres15, "--max_connections=1100", "--shared_buffers=128MB")
	if err == nil {
		_, err = b.output(server.Bin("pgbench"), "--initialize", "--quiet", direct(server).url())
	}
	return server, err
}

func (b *bench) startMariaDB() (*testdb.Server, error) {
	// With a lower max_allowed_packet the server would not send the value that the gateway is to refuse.
	server, err := b.startDatabase(testdb.MariaDB, "--max-connections=1100", "--innodb-buffer-pool-size=128M", "--max-allowed-packet=1G")
	if err == nil {
		_, err = b.output("sysbench", append(direct(server).sysbenchArgs(), "prepare")...)
	}
	return server, err
}

// A database is a server, with all that differs between the dialects when memory is measured.
type database struct {
	*testdb.Server
	// table has 100,000 rows.
	table string
	// connections lists the ids of the server's other connections.
	connections string
	// running lists the statements that are running, and ends in the column of their text.
	running string
	// load is point selects from 8 clients.
	load workload
}

func (b *bench) databases(postgres, maria *testdb.Server) [2]database {
	return [2]database{
		{
			postgres, "pgbench_accounts", "SELECT pid FROM pg_stat_activity WHERE datname = 'bench' AND pid <> pg_backend_pid()",
			"SELECT pid FROM pg_stat_activity WHERE state = 'active' AND query", b.pgbench(postgres, "-S", "-c8", "-j2"),
		},
		{
			maria, "sbtest1", "SELECT id FROM information_schema.processlist WHERE id <> CONNECTION_ID()",
			"SELECT id FROM information_schema.processlist WHERE info", b.sysbench("--threads=8"),
		},
	}
}

// open returns a client that prepares nothing, and keeps its one connection until it is closed.
func (d database) open(r route) (*sql.DB, error) {
	if d.Engine.Dialect() == classify.Postgres {
		return sql.Open("pgx", r.url()+"&default_query_exec_mode=simple_protocol")
	}
	return sql.Open("mysql", fmt.Sprintf("%s:%s@tcp(127.0.0.1:%d)/%s", r.user, r.password, r.port, cmp.Or(r.database, "bench")))
}

// queryOnce connects, hands the one value of each row to each, and disconnects.
func (b *bench) queryOnce(d database, r route, query string, each func(value []byte)) error {
	client, err := d.open(r)
	if err != nil {
		return err
	}
	defer client.Close() //nolint:errcheck // only read from
	rows, err := client.QueryContext(b.ctx, query)
	if err != nil {
		return err
	}
	defer rows.Close() //nolint:errcheck // Err has its error
	for rows.Next() {
		var value sql.RawBytes
		if err := rows.Scan(&value); err != nil {
			return err
		}
		each(value)
	}
	return rows.Err()
}
