package mysql_test

import (
	"bytes"
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/go-mysql-org/go-mysql/client"
	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/selectgate/selectgate/internal/testing/testgate"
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

func TestNothingFollowsAHeldBackRowThatWasCutShort(t *testing.T) {
	t.Parallel()
	g := one(t, testgate.Setup{Limits: "max_bytes: 100000000"})
	s := gated(t, g, func(c *client.Conn) error {
		c.SetAttributes(map[string]string{"_client_name": "mysql-connector-python"})
		return nil
	})
	// One row is more than the sockets hold, so the gateway is in the middle of it when the client stops reading.
	statement, err := s.Prepare("SELECT REPEAT('x', 16000000) AS stalled")
	if err != nil {
		t.Fatal(err)
	}
	s.send("\x17", string(mysql.Uint32ToBytes(statement.ID)), "\x00\x01\x00\x00\x00")
	socket := s.Conn.Conn.Conn
	if _, err := io.ReadFull(socket, make([]byte, 1000)); err != nil {
		t.Fatal(err)
	}
	gated(t, g).run(fmt.Sprint("KILL QUERY ", s.GetConnectionID()))
	g.Call(t, "stalled")
	rest, err := io.ReadAll(socket)
	if extra := bytes.TrimLeft(rest, "x"); err != nil || len(extra) > 0 {
		t.Errorf("the row went on with %.100q, %v", extra, err)
	}
}
