package demo

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"text/tabwriter"

	"github.com/go-sql-driver/mysql"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/evidence"
	"github.com/selectgate/selectgate/internal/server"
)

// steps is the tour. A step with a rule must be refused under that rule, and the others must succeed.
var steps = []struct {
	title, sql string
	rule       classify.Rule
}{
	{"A read is allowed:", "SELECT country, sum(total) AS sales FROM orders JOIN customers c ON c.id = customer_id GROUP BY 1 ORDER BY 1", ""},
	{"A write is refused, although the gateway's own login is a superuser:", "DELETE FROM orders", classify.RuleWrite},
	{"So is a table that the agent's policy denies:", "SELECT * FROM secrets", classify.RuleTable},
	{"A masked column shows only its mask, and * leaves out the denied column card:", "SELECT * FROM customers WHERE id <= 2 ORDER BY id", ""},
	{"The mask holds in every clause, so an address cannot be guessed, although all start with c:", "SELECT count(*) AS found FROM customers WHERE email LIKE 'c%'", ""},
	{"A denied column is refused, also in a condition:", "SELECT name FROM customers WHERE card LIKE '4%'", classify.RuleColumn},
	{"A row filter leaves this agent the invoices of one region out of two:", "SELECT region, count(*) AS invoices FROM invoices GROUP BY region", ""},
	{"A result over the agent's cap ends in an error, so it cannot pass for the whole:", "SELECT * FROM orders", classify.RuleRows},
	{"The connection still works, and the orders are still there:", "SELECT count(*) AS orders FROM orders", ""},
}

// sampleData is valid in both dialects.
func sampleData() []string {
	var customers, orders []string
	for id := 1; id <= 30; id++ {
		customers = append(customers, fmt.Sprintf("(%d, 'Customer %[1]d', '%s', 'customer%[1]d@example.com', '4000-%04[1]d')", id, []string{"DE", "FR", "US"}[id%3]))
	}
	for id := 1; id <= 1000; id++ {
		orders = append(orders, fmt.Sprintf("(%d, %d, %d.%02d, '2025-%02d-%02d')", id, 1+id*7%30, 5+id*37%200, id%100, 1+id%12, 1+id%28))
	}
	return []string{
		"CREATE TABLE customers (id int PRIMARY KEY, name varchar(40), country char(2), email varchar(60), card varchar(20))",
		"CREATE TABLE invoices (id int PRIMARY KEY, region char(2))",
		"CREATE TABLE orders (id int PRIMARY KEY, customer_id int REFERENCES customers (id), total numeric(10, 2), placed_on date)",
		"CREATE TABLE secrets (id int PRIMARY KEY, token varchar(40))",
		"INSERT INTO customers VALUES " + strings.Join(customers, ", "),
		"INSERT INTO orders VALUES " + strings.Join(orders, ", "),
		"INSERT INTO invoices VALUES (1, 'EU'), (2, 'US'), (3, 'EU'), (4, 'US'), (5, 'US')",
		"INSERT INTO secrets VALUES (1, 'not for agents')",
	}
}

func (d *demo) tour(ctx context.Context, gateway *server.Server) error {
	for _, s := range d.servers {
		dialect := s.Engine.Dialect()
		fmt.Fprintf(d.out, "\n== An agent connects to %s through the gateway\n", product(s.Engine))
		db, err := d.connect(gateway, dialect, agent)
		if err != nil {
			return err
		}
		if err := errors.Join(d.walk(ctx, db), db.Close()); err != nil {
			return err
		}
	}
	return nil
}

func (d *demo) connect(gateway *server.Server, dialect classify.Dialect, user string) (*sql.DB, error) {
	if dialect == classify.Postgres {
		config, err := pgx.ParseConfig(d.agentDSN(gateway, dialect) + "?sslmode=require&default_query_exec_mode=exec")
		if err != nil {
			return nil, err
		}
		config.User, config.RuntimeParams["application_name"] = user, "selectgate demo"
		return stdlib.OpenDB(*config), nil
	}
	config := mysql.NewConfig()
	config.Net, config.Addr, config.TLSConfig = "tcp", gateway.Address(dialect), "skip-verify"
	config.User, config.Passwd, config.DBName = user, d.password, database
	connector, err := mysql.NewConnector(config)
	if err != nil {
		return nil, err
	}
	return sql.OpenDB(connector), nil
}

// walk takes the steps on one connection.
func (d *demo) walk(ctx context.Context, db *sql.DB) (err error) {
	conn, err := db.Conn(ctx)
	if err != nil {
		return fmt.Errorf("connecting to the gateway: %w", err)
	}
	defer func() { err = errors.Join(err, conn.Close()) }()
	for _, step := range steps {
		fmt.Fprintf(d.out, "\n%s\n  > %s\n", step.title, step.sql)
		rows, err := query(ctx, conn, step.sql)
		switch {
		case step.rule == "" && err != nil:
			return fmt.Errorf("the read failed: %w", err)
		case step.rule == "":
			err = d.printTable(rows)
		case err == nil || !strings.Contains(err.Error(), "selectgate: "+string(step.rule)+": "):
			return errors.Join(fmt.Errorf("the gateway did not refuse this under rule %s", step.rule), err)
		default:
			_, err = fmt.Fprintf(d.out, "  %v\n", err)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// query returns the columns' names and then the rows.
func query(ctx context.Context, conn *sql.Conn, text string) (table [][]string, err error) {
	rows, err := conn.QueryContext(ctx, text)
	if err != nil {
		return nil, err
	}
	defer func() { err = cmp.Or(err, rows.Close()) }()
	columns, err := rows.Columns()
	if err != nil {
		return nil, err
	}
	table = [][]string{columns}
	for rows.Next() {
		row, into := make([]string, len(columns)), make([]any, len(columns))
		for i := range row {
			into[i] = &row[i]
		}
		if err := rows.Scan(into...); err != nil {
			return nil, err
		}
		table = append(table, row)
	}
	return table, rows.Err()
}

func (d *demo) printTable(table [][]string) error {
	w := tabwriter.NewWriter(d.out, 0, 0, 2, ' ', 0)
	for _, row := range table {
		fmt.Fprintln(w, "  "+strings.Join(row, "\t"))
	}
	return w.Flush()
}

func (d *demo) showLog() error {
	calls, err := evidence.Calls(d.config.StateDir, evidence.Filter{})
	if err != nil {
		return err
	}
	fmt.Fprint(d.out, "\n== Each call was on disk before the database could see it\n\n")
	table := [][]string{{"call", "dialect", "outcome", "rows", "sql"}}
	for _, call := range calls {
		text := call.SQL
		if len(text) > 40 {
			text = text[:37] + "..."
		}
		table = append(table, []string{call.Call, call.Dialect, call.Outcome, fmt.Sprint(call.Rows), text})
	}
	if err := d.printTable(table); err != nil {
		return err
	}
	summary, err := evidence.Verify(d.config.StateDir)
	switch {
	case err != nil:
		return fmt.Errorf("verifying the audit log: %w", err)
	case summary.Damage != nil || summary.Signed != summary.End || len(calls) < len(steps)*len(d.servers):
		return fmt.Errorf("the audit log is damaged, unsigned or incomplete: %+v", summary)
	}
	_, err = fmt.Fprintf(d.out, "\nThe audit log is verified: %d records, all under a signed checkpoint.\n", summary.End-summary.First)
	return err
}
