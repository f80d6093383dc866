package demo

import (
	"context"
	"database/sql"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/selectgate/selectgate/internal/server"
)

// trafficAgents give the console something to show. The verbs are their password, and a database for each.
const trafficAgents = `  support-bot:
    password: %[1]q
    principal: support-team
    databases: [%[3]s]
    tables: {allow: [customers, orders]}
    limits: {max_rows: 100, calls_per_minute: 600}
  analyst:
    password: %[1]q
    principal: finance-team
    databases: [%[2]s]
    tables: {deny: [secrets]}
    limits: {max_rows: 500, calls_per_minute: 300, rows_per_hour: 100000}
`

// A habit is a statement that an agent sends, with a customer's id in place of #, and how often.
type habit struct {
	weight int
	sql    string
}

var habits = map[string][]habit{
	"support-bot": {
		{30, "SELECT name, country FROM customers WHERE id = #"},
		{30, "SELECT id, total, placed_on FROM orders WHERE customer_id = # ORDER BY placed_on DESC LIMIT 10"},
		{2, "UPDATE orders SET total = 0 WHERE customer_id = #"},
		{1, "SELECT token FROM secrets"},
	},
	"analyst": {
		{12, "SELECT country, sum(total) AS sales FROM orders JOIN customers c ON c.id = customer_id GROUP BY 1 ORDER BY 2 DESC"},
		{12, "SELECT placed_on, count(*) AS orders, avg(total) AS average FROM orders WHERE customer_id = # GROUP BY 1"},
		{4, "SELECT count(*) AS pairs FROM orders a JOIN orders b ON a.total < b.total WHERE a.customer_id <= #"},
		{1, "SELECT * FROM orders"},
	},
}

// traffic has those agents make real calls until ctx ends.
func (d *demo) traffic(ctx context.Context, gateway *server.Server) error {
	var working sync.WaitGroup
	defer working.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	for _, name := range []string{"support-bot", "support-bot", "analyst"} {
		db, err := d.connect(gateway, d.config.Databases[d.config.Agents[name].Databases[0]].Dialect, name)
		if err != nil {
			return err
		}
		working.Go(func() { work(ctx, db, habits[name]) })
	}
	<-ctx.Done()
	return nil
}

// work takes no notice of errors: some calls are there to be refused, and the console can halt any.
func work(ctx context.Context, db *sql.DB, habits []habit) {
	defer func() { _ = db.Close() }()
	var statements []string
	for _, h := range habits {
		statements = append(statements, slices.Repeat([]string{h.sql}, h.weight)...)
	}
	for ctx.Err() == nil {
		_, _ = db.ExecContext(ctx, strings.ReplaceAll(statements[rand.N(len(statements))], "#", strconv.Itoa(1+rand.N(30))))
		select {
		case <-ctx.Done():
		case <-time.After(time.Duration(rand.ExpFloat64() * float64(400*time.Millisecond))):
		}
	}
}
