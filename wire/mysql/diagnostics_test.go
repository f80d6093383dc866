package mysql_test

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/testing/testdb"
	"github.com/selectgate/selectgate/internal/testing/testgate"
)

const (
	counted   = "SELECT SQL_CALC_FOUND_ROWS id FROM orders WHERE id < 18 ORDER BY id LIMIT 2"
	foundRows = "SELECT FOUND_ROWS()"
	unknown   = "selectgate: statement: "
)

// step sends a statement, or the command that a script's word stands for, and returns the answer.
func (s session) step(step string) string {
	s.t.Helper()
	switch step {
	case "ping":
		s.send("\x0e")
	case "reset":
		s.send("\x1f")
	case "prepare":
		statement, err := s.Prepare("SELECT id FROM orders WHERE id = ?")
		if err != nil {
			s.t.Fatal(err)
		}
		return fmt.Sprint(statement.Close())
	default:
		return s.transcript(step)
	}
	return s.read()[:1]
}

// eachCost runs a test on every server, without max_cost and with it.
func eachCost(t *testing.T, test func(*testing.T, *testgate.Gateway, *testdb.Server)) {
	t.Helper()
	const roomy = "calls_per_minute: 1000000, refusals_per_minute: 100000"
	t.Run("plain", func(t *testing.T) { each(t, testgate.Setup{Limits: roomy}, test) })
	t.Run("max_cost", func(t *testing.T) { each(t, testgate.Setup{Limits: roomy + ", max_cost: 1000000"}, test) })
}

func TestCountsOutlastTheGatewaysOwnStatements(t *testing.T) {
	const manyWarnings = "SELECT SUM(CAST(CONCAT(c.name, a.id, b.id) AS SIGNED)) FROM orders a, orders b, customers c WHERE c.id < 3"
	scripts := [][]string{
		{counted, "SET NAMES latin1", foundRows},
		{counted, "SET sql_mode = ''", "SET time_zone = '+01:00'", "SHOW WARNINGS", "SHOW CREATE TABLE secrets", "SET @n = FOUND_ROWS()", "SELECT @n"},
		{"SELECT SQL_CALC_FOUND_ROWS 1 FROM orders a, orders b, orders c LIMIT 1", "SET NAMES utf8mb4", "SELECT FOUND_ROWS(), ROW_COUNT()"},
		{"SELECT id FROM orders WHERE id < 0", "SET NAMES utf8mb4", foundRows, "SHOW TABLES", foundRows},
		{counted, "SELECT FOUND_ROWS(), ROW_COUNT() FROM (SELECT MAX(total) FROM orders) t"},
		{counted, "SELECT id FROM orders WHERE id = FOUND_ROWS() AND total < (SELECT MAX(total) FROM orders)"},
		{counted, "SET @n = (SELECT id FROM orders WHERE total = (SELECT MAX(total) FROM orders))", foundRows},
		{"SELECT CAST(name AS SIGNED) FROM customers", "SELECT FOUND_ROWS() FROM DUAL"},
		{counted, "reset", foundRows},
		{counted, "prepare", "SELECT ROW_COUNT()"},
		{counted, "ping", "SELECT ROW_COUNT()"},
		{"SELECT CAST(name AS SIGNED) FROM customers", "SHOW COUNT(*) WARNINGS", foundRows},
		{manyWarnings, "SELECT @@warning_count", manyWarnings, "SHOW COUNT(*) WARNINGS"},
		{"SET @n = CAST('x' AS SIGNED), @m = CAST('y' AS SIGNED), time_zone = 'Nowhere'", "SELECT @@warning_count, @@error_count"},
	}
	eachCost(t, func(t *testing.T, g *testgate.Gateway, server *testdb.Server) {
		through, beside := gated(t, g), direct(t, server)
		for _, script := range scripts {
			for _, step := range append([]string{"SET NAMES utf8mb4"}, script...) {
				if got, want := through.step(step), beside.step(step); got != want {
					t.Errorf("%q, at %s:\n got %s\nwant %s", script, step, got, want)
				}
			}
		}
	})
}

func TestRowCountAfterSelectIntoIsRightOrAnError(t *testing.T) {
	each(t, testgate.Setup{}, func(t *testing.T, g *testgate.Gateway, server *testdb.Server) {
		through, beside := gated(t, g), direct(t, server)
		for _, id := range []string{"1", "-1"} {
			for _, ask := range []string{"SELECT ROW_COUNT()", foundRows} {
				into := "SELECT name INTO @name FROM customers WHERE id = " + id
				through.step(into)
				beside.step(into)
				got, want := through.step(ask), beside.step(ask)
				if mayRefuse := id == "1" && ask != foundRows; got != want && (!mayRefuse || !strings.Contains(got, unknown)) {
					t.Errorf("%s after %s:\n got %s\nwant %s", ask, into, got, want)
				}
			}
		}
	})
}

func TestCountsAreRightOrAnError(t *testing.T) {
	steps := []string{
		counted, "SELECT id FROM customers", "SELECT 1", "SELECT CAST(name AS SIGNED) FROM customers LIMIT 3", "SELECT CAST('x' AS SIGNED)",
		"SELECT nothing FROM orders",
		"SET NAMES utf8mb4", "SET time_zone = '+01:00', group_concat_max_len = 1", "SET sql_mode = '', time_zone = 'Nowhere'", "SET @n = 1", "SET autocommit = 1",
		"SET @n = (SELECT COUNT(*) FROM (SELECT MAX(total) FROM orders) t)", "SHOW TABLES", "SHOW COLUMNS FROM orders", "SHOW CREATE TABLE secrets",
		"SHOW TABLES WHERE 3 < (SELECT MAX(total) FROM orders)", "SHOW COLLATION LIKE 'ascii%'", "BEGIN", "COMMIT", "USE shop", "ping", "prepare",
		foundRows, foundRows, "SELECT FOUND_ROWS() FROM (SELECT MAX(total) FROM orders) t", "SELECT ROW_COUNT()", "SELECT FOUND_ROWS(), ROW_COUNT()",
		"SELECT @@warning_count, @@error_count", "SHOW WARNINGS", "SHOW COUNT(*) WARNINGS",
	}
	eachCost(t, func(t *testing.T, g *testgate.Gateway, server *testdb.Server) {
		through, beside, random := gated(t, g), direct(t, server), rand.New(rand.NewPCG(1, 2))
		const rounds = 100
		refused := 0
		for range rounds {
			script := []string{"COMMIT", counted}
			for range 4 {
				script = append(script, steps[random.IntN(len(steps))])
			}
			for i, step := range script {
				got, want := through.step(step), beside.step(step)
				if strings.Contains(got, unknown) {
					refused++
					break
				}
				if got != want {
					t.Errorf("%q:\n got %s\nwant %s", script[2:i+1], got, want)
					break
				}
			}
		}
		if refused > rounds/10 {
			t.Errorf("%d of %d scripts met a count that was not known", refused, rounds)
		}
	})
}

func TestCountThatCannotBeRestoredIsAnError(t *testing.T) {
	each(t, testgate.Setup{Limits: "max_rows: 20, on_overflow: truncate"}, func(t *testing.T, g *testgate.Gateway, server *testdb.Server) {
		s := gated(t, g)
		for name, spoil := range map[string]func(){
			"stopped at a cap": func() {
				s.run("SELECT 1 FROM orders a, orders b, orders c, orders d, orders e, orders f", "SET sql_notes = 1")
			},
			"out of time": func() { _ = s.refused(classify.RuleTimeout, briefly(slow("counted"))) },
			"too large": func() {
				s.run("SELECT SQL_CALC_FOUND_ROWS 1 FROM orders a, orders b, orders c, orders d, orders e WHERE e.id < 3 LIMIT 1", "SET NAMES utf8mb4")
			},
			"lost link": func() { s.cutLink(server) },
		} {
			spoil()
			if got := s.transcript(foundRows); !strings.Contains(got, unknown+"FOUND_ROWS() is not known") {
				t.Errorf("%s: got %s", name, got)
			}
			s.run(counted)
			s.want("17", foundRows)
		}
		if server.Engine != testdb.MariaDB {
			for _, sql := range []string{"SELECT @@warning_count", "SHOW COUNT(*) WARNINGS"} {
				s.run("SELECT SUM(CAST(CONCAT('x', a.id, b.id, c.id, d.id) AS SIGNED)) FROM orders a, orders b, orders c, orders d WHERE d.id < 4")
				_ = s.refused(classify.RuleStatement, sql)
			}
		}
	})
}

func TestCostOfAShowIsThatOfItsCondition(t *testing.T) {
	each(t, testgate.Setup{Limits: "max_cost: 20000"}, func(t *testing.T, g *testgate.Gateway, server *testdb.Server) {
		through, beside := gated(t, g), direct(t, server)
		for _, sql := range []string{
			"SHOW TABLES WHERE Tables_in_shop IN (SELECT 'orders' FROM customers)",
			"SHOW FULL TABLES WHERE Table_type = 'BASE TABLE' AND Tables_in_shop NOT IN (SELECT name FROM customers)",
			"SHOW COLUMNS FROM orders WHERE Field IN (SELECT 'id' FROM customers c WHERE c.name <> `Type`)",
			"SHOW INDEX FROM orders WHERE Column_name = 'nothing' AND Seq_in_index IN (SELECT id FROM customers)",
			"SHOW DATABASES WHERE `Database` IN (SELECT 'shop' FROM customers)",
			"SHOW VARIABLES WHERE Variable_name IN (SELECT 'sql_notes' FROM customers)",
			"SHOW TRIGGERS WHERE `Table` IN (SELECT name FROM customers)",
			"SHOW TABLES WHERE Tables_in_shop IN (SELECT table_name FROM information_schema.columns WHERE table_schema = 'shop' AND table_name = 'orders')",
			"SHOW TABLES WHERE Tables_in_shop IN (SELECT 'orders')",
			"SHOW TABLES WHERE nothing IN (SELECT name FROM customers)",
			"SHOW TABLES WHERE Tables_in_shop IN (SELECT nothing FROM customers)",
		} {
			if got, want := through.transcript(sql), beside.transcript(sql); got != want {
				t.Errorf("%s:\n got %s\nwant %s", sql, got, want)
			}
		}
		through.want("orders", "SHOW TABLES WHERE Tables_in_shop IN (SELECT 'orders' FROM customers WHERE id = ?)", 1)
		_ = through.refused(classify.RuleCost, "SHOW TABLES WHERE Tables_in_shop IN (SELECT CONCAT(a.total, b.total, c.total, d.total) FROM orders a, orders b, orders c, orders d)")
	})
}

func TestSubqueryHasACostWhateverItReads(t *testing.T) {
	const two = "(SELECT 1 n UNION ALL SELECT 2)"
	joined := "SELECT SUM(t0.n) FROM " + two + " t"
	for i := range 12 {
		joined += fmt.Sprintf(" JOIN %s t%d", two, i)
	}
	each(t, testgate.Setup{Limits: "max_cost: 100"}, func(t *testing.T, g *testgate.Gateway, server *testdb.Server) {
		s, subqueries := gated(t, g), []string{joined}
		if server.Engine != testdb.MariaDB { // whose planner has no count of these tables' rows
			subqueries = append(subqueries, "SELECT a.id + b.id FROM information_schema.collations a, information_schema.collations b")
		}
		for _, subquery := range subqueries {
			for _, start := range []string{"SELECT 1", "SET @n = 1", "SHOW TABLES WHERE 1", "SHOW TABLES WHERE Tables_in_shop"} {
				_ = s.refused(classify.RuleCost, start+" IN ("+subquery+")")
			}
		}
	})
}

func TestStatementAfterSetStatementIsKnownByItsOwnWords(t *testing.T) {
	const prefix = "SET STATEMENT sql_select_limit = 50 FOR "
	g := one(t, testgate.Setup{Limits: "max_cost: 20000"})
	through, beside := gated(t, g), direct(t, g.Setup.Server)
	for _, sql := range []string{
		prefix + "SELECT 'tickets for show' FROM orders WHERE id = 1",
		prefix + "/* which */ SHOW TABLES WHERE Tables_in_shop IN (SELECT 'orders' FROM customers)",
		counted, "SET NAMES utf8mb4", prefix + "SHOW CREATE TABLE /* for select */ secrets", foundRows,
	} {
		if got, want := through.transcript(sql), beside.transcript(sql); got != want {
			t.Errorf("%s:\n got %s\nwant %s", sql, got, want)
		}
	}
}
