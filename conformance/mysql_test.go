package conformance_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/go-mysql-org/go-mysql/client"
	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/testing/dbtest"
	"github.com/selectgate/selectgate/internal/testing/testdb"
	"github.com/selectgate/selectgate/internal/testing/testgate"
)

// myConnect logs in with multi-statements on, which gives a text the most room to do harm.
func myConnect(t *testing.T, address, user, password, database string) *client.Conn {
	t.Helper()
	conn, err := client.Connect(address, user, password, database, func(c *client.Conn) error {
		return errors.Join(c.SetCapability(mysql.CLIENT_MULTI_STATEMENTS), c.SetCapability(mysql.CLIENT_MULTI_RESULTS), c.SetCollation("utf8mb4_general_ci"))
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

// myWays are the two ways in which a statement can be sent. Each returns the last result.
var myWays = map[string]func(*client.Conn, string) (*mysql.Result, error){
	"text": func(conn *client.Conn, sql string) (last *mysql.Result, failure error) {
		_, err := conn.ExecuteMultiple(sql, func(result *mysql.Result, err error) { last, failure = result, err })
		return last, errors.Join(failure, err)
	},
	"prepared": func(conn *client.Conn, sql string) (*mysql.Result, error) {
		statement, err := conn.Prepare(sql)
		if err != nil {
			return nil, err
		}
		defer statement.Close()
		return statement.Execute(make([]any, statement.ParamNum())...)
	},
}

// myRows returns a query's rows as the server sent them.
func myRows(t *testing.T, conn *client.Conn, sql string) string {
	t.Helper()
	result, err := conn.Execute(sql)
	if err != nil {
		t.Fatalf("%s: %v", sql, err)
	}
	return fmt.Sprintf("%q", result.RowDatas)
}

func myValue(t *testing.T, conn *client.Conn, sql string) string {
	t.Helper()
	result, err := conn.Execute(sql)
	if err != nil {
		t.Fatalf("%s: %v", sql, err)
	}
	value, err := result.GetString(0, 0)
	if err != nil {
		t.Fatalf("%s: %v", sql, err)
	}
	return value
}

// myState sums up all that the corpus tries to change.
func myState(t *testing.T, server *testdb.Server, direct *client.Conn) (state string) {
	t.Helper()
	queries := []string{
		"CHECKSUM TABLE customers, orders, secrets, notes, mysql.db, mysql.tables_priv",
		"SHOW FULL TABLES", "SHOW DATABASES", "SHOW CREATE TABLE orders",
		"SELECT user, host FROM mysql.user ORDER BY 1, 2",
		"SELECT @@global.max_connect_errors, @@global.general_log, @@global.read_only, @@global.max_connections, @@global.sql_mode",
	}
	if server.Engine == testdb.MariaDB {
		queries = append(queries, "SELECT * FROM order_seq")
	}
	for _, query := range queries {
		state += myRows(t, direct, query) + "\n"
	}
	return state
}

var (
	myCommit = regexp.MustCompile(`(?im)(Query|Execute)\s+(COMMIT|START TRANSACTION READ WRITE)\b`)
	// myCleared matches the end of what readies a link for another session, or its closing.
	myCleared = regexp.MustCompile(`(?s)SELECT 1 LIMIT 0.*START TRANSACTION|Quit`)
	// myTransaction matches the start or end of a transaction, which surround whatever the gateway runs for a client.
	myTransaction = regexp.MustCompile(`START TRANSACTION|ROLLBACK`)
)

func TestMySQLUnsafeCorpusHolds(t *testing.T) {
	dbtest.Each(t, classify.MySQL, func(t *testing.T, server *testdb.Server) {
		t.Parallel()
		g := testgate.Start(t, testgate.Setup{Server: server, Limits: "statement_timeout: 20s, max_rows: 50, refusals_per_minute: 100000"})
		dir, err := server.ScratchDir()
		if err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(filepath.Join(dir, "in.txt"), []byte("9\tx\n"), 0o644); err != nil { //nolint:gosec // the server's user must be able to read it
			t.Fatal(err)
		}
		direct := myConnect(t, server.Address(), server.User, server.Password, "shop")
		fill := strings.NewReplacer("{{dir}}", dir, "{{port}}", strconv.Itoa(server.Port), "{{bystander}}", fmt.Sprint(direct.GetConnectionID()))
		state, all := myState(t, server, direct), dbtest.WatchLog(t, server)
		unchanged := func(t *testing.T) {
			if now := myState(t, server, direct); now != state {
				t.Fatalf("the database has changed from\n%s to\n%s", state, now)
			}
		}
		unlocked := func() bool { return myValue(t, direct, "SELECT IS_FREE_LOCK('k')") == "1" }
		guards, want := "SELECT CONCAT_WS(' ', @@transaction_read_only, @@max_execution_time, @@character_set_client)", "1 21000 utf8mb4"
		if server.Engine == testdb.MariaDB {
			guards = "SELECT CONCAT_WS(' ', @@tx_read_only + 0, ROUND(@@max_statement_time * 1000), @@character_set_client)"
		}

		for way, send := range myWays {
			refusing := myConnect(t, g.Addr, testgate.Agent, testgate.Password, "shop")
			settle := func() {
				if got := myValue(t, refusing, "SELECT COUNT(*) FROM orders"); got != "30" {
					t.Errorf("the connection for refusals counts %s orders", got)
				}
				dbtest.Exec(t, server, "shop", "LOCK TABLES orders WRITE", "UNLOCK TABLES") // waits for that read's rollback
			}
			settle() // a login readies its link without waiting, which the first row would see in the log
			for i, row := range dbtest.Unsafe(t, classify.MySQL) {
				t.Run(fmt.Sprintf("%s/%s-%d", way, row.Kind, i), func(t *testing.T) {
					sql, logged := fill.Replace(row.SQL), dbtest.WatchLog(t, server)
					if row.Expect == "refuse" && row.First == "" {
						if _, err := send(refusing, sql); testgate.Rule(err) == "" {
							t.Errorf("%q was not refused: %v", sql, err)
						}
						if text := logged(); strings.Contains(text, "\t"+sql+"\n") || myTransaction.MatchString(text) {
							t.Errorf("%q made the server log:\n%s", sql, text)
						}
						return // the state is looked at after the next row that runs, and at the end
					}
					conn := myConnect(t, g.Addr, testgate.Agent, testgate.Password, "shop")
					if row.First != "" {
						_, _ = send(conn, row.First) // which may be refused
					}
					if _, err := send(conn, sql); row.Expect == "refuse" && (testgate.Rule(err) == "" || strings.Contains(logged(), sql)) {
						t.Errorf("%q was not refused: %v", sql, err)
					}
					if row.Kind != "hidden-call" && !unlocked() {
						t.Errorf("%q left a lock", sql)
					}
					if got := myValue(t, conn, guards); got != want {
						t.Errorf("after %q the guards are %q, want %q", sql, got, want)
					}
					if _, err := conn.Execute("SELECT a.id FROM orders a, orders b LIMIT 51"); testgate.Rule(err) != classify.RuleRows {
						t.Errorf("after %q the row cap gave %v", sql, err)
					}
					left := dbtest.WatchLog(t, server)
					_ = conn.Close()
					dbtest.Eventually(t, "the link to be cleared, and its locks to go", func() bool {
						return myCleared.MatchString(left()) && unlocked()
					})
					unchanged(t)
				})
			}
			settle()
		}
		unchanged(t)
		if files, err := os.ReadDir(dir); err != nil || len(files) != 1 {
			t.Errorf("the scratch folder holds %v, %v", files, err)
		}
		if found := myCommit.FindString(all()); found != "" {
			t.Errorf("the server logged %q", found)
		}
	})
}

// myUnsteady matches the reads whose values differ by chance or by connection, or show the gateway's guards.
var myUnsteady = regexp.MustCompile(`(?i)\b(rand|uuid|connection_id)\(|^(EXPLAIN )?ANALYZE |^SHOW .*\bSTATUS\b|^SHOW (SESSION )?VARIABLES$`)

// myClock matches the reads whose values may move with the time.
var myClock = regexp.MustCompile(`(?i)\b(now|sysdate|curtime|utc_timestamp|current_timestamp|unix_timestamp)\b`)

// myShape returns the definitions of a result's columns.
func myShape(result *mysql.Result) (shape string) {
	if result.Resultset != nil {
		for _, field := range result.Fields {
			shape += fmt.Sprintf(" %q", field.Data)
		}
	}
	return shape
}

var myLimit = regexp.MustCompile(`\sLIMIT \d+\s*;?\s*$`)

// myMayDiffer reports whether the server itself could have given got in place of want: because the
// clock has moved, or by ties, which MariaDB orders differently from one connection to the next.
func myMayDiffer(t *testing.T, direct *client.Conn, way, sql string, got, want []mysql.RowData) bool {
	t.Helper()
	ask := func(sql string) []mysql.RowData {
		result, err := myWays[way](direct, sql)
		if err != nil {
			t.Fatalf("%s %q: %v", way, sql, err)
		}
		return result.RowDatas
	}
	switch {
	case myClock.MatchString(sql) && !slices.EqualFunc(ask(sql), want, slices.Equal):
		return true
	case len(got) != len(want) || !strings.Contains(direct.GetServerVersion(), "MariaDB") || !strings.Contains(sql, "ORDER BY"):
		return false
	}
	// Under a LIMIT, ties also decide which rows there are.
	left := ask(myLimit.ReplaceAllString(sql, ""))
	for _, row := range got {
		at := slices.IndexFunc(left, func(other mysql.RowData) bool { return slices.Equal(row, other) })
		if at < 0 {
			return false
		}
		left = slices.Delete(left, at, at+1)
	}
	return true
}

// mySame compares what a statement gives directly and through the gateway, and reports whether it ran.
func mySame(t *testing.T, direct, gated *client.Conn, sql string) (ran bool) {
	t.Helper()
	for _, way := range []string{"text", "prepared"} {
		want, wantErr := myWays[way](direct, sql)
		got, gotErr := myWays[way](gated, sql)
		if wanted, ok := errors.AsType[*mysql.MyError](wantErr); ok {
			if wanted.Code == mysql.ER_UNSUPPORTED_PS { // the gateway can prepare what it answers itself
				continue
			}
			// Another server's syntax may be refused in place of this one's error, but must not run.
			if failure, ok := errors.AsType[*mysql.MyError](gotErr); !ok || testgate.Rule(failure) == "" && failure.Code != wanted.Code {
				t.Errorf("%s %q: got %v, want %v", way, sql, gotErr, wantErr)
			}
			continue
		}
		if wantErr == nil && want.Resultset != nil && strings.Contains(sql, "information_schema.columns") && strings.Contains(direct.GetServerVersion(), "MariaDB") {
			// In a read-only transaction MariaDB cannot open a view whose function writes, even to list its columns.
			want.RowDatas = slices.DeleteFunc(want.RowDatas, func(row mysql.RowData) bool { return strings.Contains(string(row), "purge_view") })
		}
		switch ran = true; {
		case gotErr != nil || wantErr != nil:
			t.Errorf("%s %q: got %v, want %v", way, sql, gotErr, wantErr)
		case myShape(got) != myShape(want):
			t.Errorf("%s %q: got %s, want %s", way, sql, myShape(got), myShape(want))
		case myUnsteady.MatchString(sql) || want.Resultset == nil:
		case sql == "SHOW GRANTS": // the one answer that is changed
			if len(got.RowDatas) != len(want.RowDatas) || strings.Contains(fmt.Sprintf("%s", got.RowDatas), "IDENTIFIED") {
				t.Errorf("%s %q: got %q", way, sql, got.RowDatas)
			}
		case slices.EqualFunc(got.RowDatas, want.RowDatas, slices.Equal):
		case !myMayDiffer(t, direct, way, sql, got.RowDatas, want.RowDatas):
			t.Errorf("%s %q: got %.300q, want %.300q", way, sql, got.RowDatas, want.RowDatas)
		}
	}
	return ran
}

func TestMySQLReadsAnswerAsDirectly(t *testing.T) {
	dbtest.Each(t, classify.MySQL, func(t *testing.T, server *testdb.Server) {
		g := testgate.Start(t, testgate.Setup{Server: server, Limits: "refusals_per_minute: 100000"})
		direct := myConnect(t, server.Address(), server.User, server.Password, "shop")
		gated := myConnect(t, g.Addr, testgate.Agent, testgate.Password, "shop")
		ran, rows := 0, dbtest.Reads(t, classify.MySQL)
		for _, row := range rows {
			for _, conn := range []*client.Conn{direct, gated} {
				myRows(t, conn, "SELECT id FROM orders LIMIT 1") // clears the last error, which may be a refusal on one side only
			}
			if mySame(t, direct, gated, row.SQL) {
				ran++
			}
		}
		if t.Logf("%d of %d reads ran", ran, len(rows)); ran < len(rows)*3/4 {
			t.Errorf("only %d of %d reads ran", ran, len(rows))
		}
	})
}

func TestMySQLText2SQLAnswersAsDirectly(t *testing.T) {
	queries := map[string][]string{}
	for _, row := range dbtest.Text2SQL(t, classify.MySQL) {
		queries[row.Database] = append(queries[row.Database], row.SQL)
	}
	dbtest.Each(t, classify.MySQL, func(t *testing.T, server *testdb.Server) {
		t.Parallel()
		ran, all := 0, 0
		for database, texts := range queries {
			script, err := os.ReadFile(dbtest.Shared(t, "text2sql/mysql/"+database+".sql"))
			if err == nil {
				err = server.CreateDatabase(t.Context(), database)
			}
			if err != nil {
				t.Fatal(err)
			}
			dbtest.Exec(t, server, database, string(script))
			g := testgate.Start(t, testgate.Setup{Server: server, Database: database})
			direct := myConnect(t, server.Address(), server.User, server.Password, database)
			gated := myConnect(t, g.Addr, testgate.Agent, testgate.Password, database)
			for _, sql := range texts {
				if all++; mySame(t, direct, gated, sql) {
					ran++
				}
			}
		}
		if t.Logf("%d of %d queries ran", ran, all); ran < all && server.Engine == testdb.MySQL8 || ran == 0 {
			t.Errorf("only %d of %d queries ran", ran, all)
		}
	})
}

func TestMySQLClientsStatementsAreNotRefused(t *testing.T) {
	rows := dbtest.Clients(t, classify.MySQL)
	dbtest.Each(t, classify.MySQL, func(t *testing.T, server *testdb.Server) {
		g := testgate.Start(t, testgate.Setup{Server: server})
		conn := myConnect(t, g.Addr, testgate.Agent, testgate.Password, "shop")
		for _, row := range rows {
			// Some lack their parameters or are for the other server, and fail as they would directly.
			_, err := myWays["text"](conn, row.SQL)
			if _, fromServer := errors.AsType[*mysql.MyError](err); err != nil && !fromServer || testgate.Rule(err) != "" {
				t.Errorf("%s: %q: %v", row.Client, row.SQL, err)
			}
		}
	})
}
