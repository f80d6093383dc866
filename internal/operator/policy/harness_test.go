package policy_test

import (
	"testing"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/config"
	"github.com/selectgate/selectgate/internal/testing/dbtest"
	"github.com/selectgate/selectgate/internal/testing/testdb"
	"github.com/selectgate/selectgate/internal/testing/testgate"
)

func TestMain(m *testing.M) { dbtest.Main(m) }

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// create makes a database, and returns the first part of its tables' names.
func create(t *testing.T, server *testdb.Server, database string, scripts ...string) (schema string) {
	t.Helper()
	check(t, server.CreateDatabase(t.Context(), database))
	dbtest.Exec(t, server, database, scripts...)
	if isMySQL(server) {
		return database
	}
	return "public"
}

func isMySQL(server *testdb.Server) bool { return server.Engine.Dialect() == classify.MySQL }

// store is a small schema for either dialect.
var store = []string{
	"CREATE TABLE customers(id int primary key, name varchar(50), email varchar(50), phone varchar(50), password_hash varchar(80))",
	"CREATE TABLE orders(id int primary key, customer_id int, total int, shipping_address varchar(50))",
	"CREATE TABLE vault(id int primary key, api_key varchar(50))",
	"CREATE TABLE items(id int primary key, label varchar(50))",
	"CREATE VIEW contacts AS SELECT id, phone FROM customers",
	"CREATE VIEW totals AS SELECT customer_id, sum(total) AS total FROM orders GROUP BY customer_id",
	"INSERT INTO customers VALUES (1, 'Ann', 'ann@example.com', '+1 202 555 0101', 'x'), (2, 'Bob', 'bob@example.com', '+1 202 555 0102', 'y')",
	"INSERT INTO orders VALUES (1, 1, 10, 'a'), (2, 1, 20, 'b'), (3, 2, 30, 'c'), (4, 2, 40, 'd'), (5, 2, 50, 'e')",
	"INSERT INTO items VALUES (1, 'lamp')",
}

func load(t *testing.T, g *testgate.Gateway) *config.Config {
	t.Helper()
	cfg, err := config.Load(g.ConfigPath)
	check(t, err)
	return cfg
}
