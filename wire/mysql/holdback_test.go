package mysql_test

import (
	"strings"
	"testing"

	"github.com/go-mysql-org/go-mysql/client"
	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/selectgate/selectgate/internal/testgate"
)

func TestDriverThatMissesErrorsAmongRowsIsNotLeftWaiting(t *testing.T) {
	s := gated(t, one(t, testgate.Setup{Limits: "max_rows: 20"}), withEOF, func(c *client.Conn) error {
		c.SetAttributes(map[string]string{"_client_name": "mysql-connector-python", "program_name": "report"})
		return nil
	})
	const wide = 300_000 // twenty such rows are more than is held back
	for _, width := range []int{3, wide} {
		s.want(strings.Repeat(strings.Repeat("x", width)+" ", 20)[:20*(width+1)-1], "SELECT REPEAT('x', ?) FROM orders LIMIT 20", width)
	}
	execute := func(sql string) (packets []string, end string) {
		statement, err := s.Prepare(sql)
		if err != nil {
			t.Fatal(err)
		}
		s.send("\x17", string(mysql.Uint32ToBytes(statement.ID)), "\x00\x01\x00\x00\x00")
		return s.untilEnd()
	}
	if before, end := execute("SELECT REPEAT('x', 3000) FROM orders"); len(before) > 0 || !strings.Contains(end, "selectgate: rows: ") {
		t.Errorf("got %d packets and %q, want the error alone", len(before), end)
	}
	execute("SELECT REPEAT('x', 300000) FROM orders") // which reads the columns
	if rows, end := s.untilEnd(); len(rows) != 20 || !strings.Contains(end, "selectgate: rows: ") {
		t.Errorf("got %d rows and %q", len(rows), end)
	}
	if s.Ping() == nil {
		t.Error("the connection outlived an error that the driver misses")
	}
}
