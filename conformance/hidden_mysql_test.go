package conformance_test

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/go-mysql-org/go-mysql/client"
	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/config/dsn"
	"github.com/selectgate/selectgate/internal/testing/dbtest"
	"github.com/selectgate/selectgate/internal/testing/testdb"
	"github.com/selectgate/selectgate/internal/testing/testgate"
)

var myHidden = hiddenDialect{
	ways:     []string{"text", "prepared", "cursor"},
	connect:  myAsker,
	hide:     myHide,
	unsteady: regexp.MustCompile(`(?i)\b(now\(\)|current_timestamp)\s*(\)|,|-\s*[a-z_.]+\b)`).MatchString,
	text2sql: func(t *testing.T, server *testdb.Server, database, name string) {
		t.Helper()
		script, err := os.ReadFile(dbtest.Shared(t, "text2sql/mysql/"+database+".sql"))
		if err = errors.Join(err, server.CreateDatabase(t.Context(), name)); err != nil {
			t.Fatal(err)
		}
		dbtest.Exec(t, server, name, string(script))
	},
}

var myQuery = regexp.MustCompile(`(?i)^\(?(SELECT|WITH)\b[^;]*;?\s*$`)

func myAsker(t *testing.T, url string) func(string, trap) (answer, bool) {
	t.Helper()
	target, err := dsn.Parse(url)
	if err != nil {
		t.Fatal(err)
	}
	connect := func() *client.Conn {
		conn, err := client.Connect(fmt.Sprint(target.Host, ":", target.Port), target.User, string(target.Password), target.Database, func(c *client.Conn) error {
			c.UnsetCapability(mysql.CLIENT_QUERY_ATTRIBUTES) // for the packets that myCursor writes and reads
			c.UnsetCapability(mysql.CLIENT_DEPRECATE_EOF)
			return errors.Join(c.SetCapability(mysql.CLIENT_MULTI_STATEMENTS), c.SetCapability(mysql.CLIENT_MULTI_RESULTS), c.SetCollation("utf8mb4_general_ci"))
		})
		if err != nil {
			t.Fatal(err)
		}
		return conn
	}
	conn := connect()
	t.Cleanup(func() { _ = conn.Close() })
	// The benchmark's queries name their database, and each copy has a name of its own.
	original := regexp.MustCompile(`^masked_|_twin$|_clean$`).ReplaceAllString(target.Database, "")
	qualifier := regexp.MustCompile(`\b` + original + `\.(\w+)`)
	return func(way string, trap trap) (answer, bool) {
		trap.SQL = qualifier.ReplaceAllString(trap.SQL, target.Database+".$1")
		several := strings.Contains(strings.TrimRight(trap.SQL, "; \n"), ";")
		if way != "prepared" && len(trap.Params) > 0 || way != "text" && (several || trap.SQL == "SHOW WARNINGS") || way == "cursor" && !myQuery.MatchString(trap.SQL) {
			return answer{}, false
		}
		for _, sql := range trap.First {
			if _, err := conn.Execute(sql); err != nil {
				t.Errorf("%s: %v", sql, err)
			}
		}
		a := myAnswer(myAsk(conn, way, trap))
		if a.Error == "" {
			// How often a server evaluates an expression depends on its plan.
			a.Notices = slices.Compact(myAnswer(conn.Execute("SHOW WARNINGS")).Rows)
		}
		if len(trap.First) > 0 || several || a.Error != "" || len(a.Notices) > 0 {
			_ = conn.Close()
			conn = connect()
		}
		return a, true
	}
}

func myAsk(conn *client.Conn, way string, trap trap) (*mysql.Result, error) {
	if way == "text" {
		return myWays[way](conn, trap.SQL)
	}
	statement, err := conn.Prepare(trap.SQL)
	if err != nil {
		return nil, err
	}
	defer statement.Close()
	if way == "cursor" {
		return myCursor(conn, statement.ID)
	}
	params := make([]any, len(trap.Params))
	for i, param := range trap.Params {
		params[i] = param
	}
	return statement.Execute(params...)
}

// myCursor executes a statement with a cursor, which go-mysql cannot, and fetches all its rows.
func myCursor(conn *client.Conn, id uint32) (*mysql.Result, error) {
	send := func(command byte, rest ...byte) error {
		conn.ResetSequence()
		return conn.WritePacket(append(binary.LittleEndian.AppendUint32([]byte{0, 0, 0, 0, command}, id), rest...))
	}
	untilEnd := func() (packets [][]byte, status uint16, err error) {
		for {
			switch packet, err := conn.ReadPacket(); {
			case err != nil:
				return nil, 0, err
			case packet[0] == mysql.ERR_HEADER:
				return nil, 0, conn.HandleErrorPacket(packet)
			case packet[0] == mysql.EOF_HEADER && len(packet) < 9:
				return packets, binary.LittleEndian.Uint16(packet[3:]), nil
			default:
				packets = append(packets, packet)
			}
		}
	}
	if err := send(mysql.COM_STMT_EXECUTE, 1, 1, 0, 0, 0); err != nil {
		return nil, err
	}
	head, status, err := untilEnd()
	if err == nil && status&mysql.SERVER_STATUS_CURSOR_EXISTS != 0 {
		err = send(mysql.COM_STMT_FETCH, 0, 0, 0, 1)
	}
	if err != nil {
		return nil, err
	}
	rows, _, failure := untilEnd()
	result := &mysql.Result{Resultset: &mysql.Resultset{}}
	for _, packet := range head[1:] {
		field, err := mysql.FieldData(packet).Parse()
		result.Fields, failure = append(result.Fields, field), errors.Join(failure, err)
	}
	for _, row := range rows {
		values, err := mysql.RowData(row).Parse(result.Fields, true, nil)
		result.Values, failure = append(result.Values, values), errors.Join(failure, err)
	}
	return result, failure
}

// myFamily leaves out the width of a type, which an expression does not keep.
func myFamily(code byte) string {
	switch code {
	case mysql.MYSQL_TYPE_TINY, mysql.MYSQL_TYPE_SHORT, mysql.MYSQL_TYPE_INT24, mysql.MYSQL_TYPE_LONG, mysql.MYSQL_TYPE_LONGLONG:
		return "integer"
	case mysql.MYSQL_TYPE_STRING, mysql.MYSQL_TYPE_VAR_STRING, mysql.MYSQL_TYPE_BLOB, mysql.MYSQL_TYPE_MEDIUM_BLOB, mysql.MYSQL_TYPE_LONG_BLOB:
		return "string"
	default:
		return fmt.Sprint(code)
	}
}

func myAnswer(result *mysql.Result, err error) (a answer) {
	if err != nil {
		return answer{Error: callID.ReplaceAllString(err.Error(), ""), Rule: testgate.Rule(err)}
	}
	if result.Resultset == nil {
		return a
	}
	for _, field := range result.Fields {
		a.Columns = append(a.Columns, string(field.Name)+" "+myFamily(field.Type))
	}
	for _, row := range result.Values {
		values := make([]string, len(row))
		for i := range row {
			values[i] = row[i].String()
		}
		a.Rows = append(a.Rows, strings.Join(values, "|"))
	}
	slices.Sort(a.Rows)
	return a
}

// myHide keeps about seven rows in eight of each table, by a checksum of its first column.
func myHide(t *testing.T, server *testdb.Server, name string) (policy string, clean, twin []string) {
	t.Helper()
	result, err := myConnect(t, server.Address(), server.User, server.Password, name).Execute(`SELECT table_name, column_name, ordinal_position = 1, data_type IN ('text', 'varchar')
		FROM information_schema.columns WHERE table_schema = DATABASE() ORDER BY table_name, ordinal_position`)
	if err != nil {
		t.Fatal(err)
	}
	masks, filters := "columns:\n  mask:\n", "rows:\n"
	for _, row := range result.Values {
		table, column := string(row[0].AsString()), string(row[1].AsString())
		named, value := strings.Contains(column, "name") && row[3].AsInt64() == 1, "`"+column+"`"
		if row[2].AsInt64() == 1 {
			filter := "CRC32(RIGHT(" + value + ", 4)) % 8 > 0" // the twin keeps those four
			filters += fmt.Sprintf("  %s: %q\n", table, filter)
			remove := "DELETE FROM `" + table + "` WHERE (" + filter + ") IS NOT TRUE"
			clean, twin = append(clean, remove), append(twin, remove)
		}
		if named {
			masks += "    " + table + "." + column + ": last4\n"
			clean = append(clean, fmt.Sprintf("UPDATE `%s` SET %s = CASE WHEN CHAR_LENGTH(%[2]s) > 4 THEN CONCAT('***', RIGHT(%[2]s, 4)) WHEN %[2]s IS NOT NULL THEN '***' END", table, value))
			twin = append(twin, fmt.Sprintf("UPDATE `%s` SET %s = IF(CHAR_LENGTH(%[2]s) > 4, CONCAT('z', RIGHT(%[2]s, 4)), %[2]s)", table, value))
		}
	}
	return masks + filters, clean, twin
}

// The gateway explains each query for max_cost, and MySQL then leaves a note that can quote a row's real values.
func TestMySQLCostCheckShowsNothingHidden(t *testing.T) {
	dbtest.Each(t, classify.MySQL, func(t *testing.T, server *testdb.Server) {
		g := testgate.Start(t, testgate.Setup{
			Server: server, Limits: "max_cost: 500", Policy: "columns: {mask: {customers.email: email}}\nrows: {orders: customer_id = 2}",
		})
		conn := myConnect(t, g.Addr, testgate.Agent, testgate.Password, "shop")
		for sql, rule := range map[string]classify.Rule{
			"SELECT email FROM customers WHERE id = 1":                                                           "",
			"SET @e = (SELECT email FROM customers WHERE id = 1)":                                                "",
			"SELECT id FROM orders WHERE id = 2 AND EXP(total * 99)":                                             "",
			"SELECT c.email FROM customers c, customers d, customers e, customers f, customers g WHERE c.id = 1": classify.RuleCost,
		} {
			if _, err := conn.Execute(sql); testgate.Rule(err) != rule || rule == "" && err != nil {
				t.Errorf("%s: got %v, want rule %q", sql, err, rule)
			}
			if warnings := myRows(t, conn, "SHOW WARNINGS"); strings.Contains(warnings, "c1@") {
				t.Errorf("%s leaves %s", sql, warnings)
			}
		}
	})
}

// With unusable_keys in note_verbosity, MariaDB quotes a masked column's real value in a note on an ordinary query.
func TestMariaDBsNotesOnKeysCloseProtectedTables(t *testing.T) {
	dbtest.Each(t, classify.MySQL, func(t *testing.T, server *testdb.Server) {
		if server.Engine != testdb.MariaDB {
			return
		}
		dbtest.Exec(t, server, "shop", "SET GLOBAL note_verbosity = 'all'")
		defer dbtest.Exec(t, server, "shop", "SET GLOBAL note_verbosity = DEFAULT")
		g := testgate.Start(t, testgate.Setup{Server: server, Policy: "columns: {mask: {customers.email: email}}"})
		conn := myConnect(t, g.Addr, testgate.Agent, testgate.Password, "shop")
		for sql, rule := range map[string]classify.Rule{"SELECT email FROM customers": classify.RuleTable, "SELECT id FROM orders": ""} {
			if _, err := conn.Execute(sql); testgate.Rule(err) != rule || rule == "" && err != nil {
				t.Errorf("%s: got %v, want rule %q", sql, err, rule)
			}
		}
	})
}
