package mysql_test

import (
	"encoding/binary"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/go-mysql-org/go-mysql/client"
	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/testing/dbtest"
	"github.com/selectgate/selectgate/internal/testing/testdb"
	"github.com/selectgate/selectgate/internal/testing/testgate"
)

func TestMain(m *testing.M) { dbtest.Main(m) }

// each runs a test on every server, with a gateway in front of it.
func each(t *testing.T, setup testgate.Setup, test func(*testing.T, *testgate.Gateway, *testdb.Server)) {
	t.Helper()
	dbtest.Each(t, classify.MySQL, func(t *testing.T, server *testdb.Server) {
		setup.Server = server
		test(t, testgate.Start(t, setup), server)
	})
}

// one starts a gateway for a test of the front alone, to which the kind of server makes no difference.
func one(t *testing.T, setup testgate.Setup) *testgate.Gateway {
	t.Helper()
	setup.Server = dbtest.On(t, testdb.MariaDB)
	return testgate.Start(t, setup)
}

// A session is a connection by go-mysql, which shows packets as they came.
type session struct {
	*client.Conn
	t *testing.T
}

func dial(t *testing.T, address, user, password string, options ...client.Option) session {
	t.Helper()
	base := func(c *client.Conn) error {
		c.UnsetCapability(mysql.CLIENT_QUERY_ATTRIBUTES) // so that raw packets are the same for both
		return errors.Join(c.SetCapability(mysql.CLIENT_MULTI_STATEMENTS), c.SetCapability(mysql.CLIENT_MULTI_RESULTS), c.SetCollation("utf8mb4_general_ci"))
	}
	conn, err := client.Connect(address, user, password, "shop", append([]client.Option{base}, options...)...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	return session{conn, t}
}

func gated(t *testing.T, g *testgate.Gateway, options ...client.Option) session {
	t.Helper()
	return dial(t, g.Addr, testgate.Agent, testgate.Password, options...)
}

func direct(t *testing.T, server *testdb.Server, options ...client.Option) session {
	t.Helper()
	return dial(t, server.Address(), server.User, server.Password, options...)
}

func withEOF(c *client.Conn) error {
	c.UnsetCapability(mysql.CLIENT_DEPRECATE_EOF)
	return nil
}

func (s session) run(statements ...string) {
	s.t.Helper()
	for _, sql := range statements {
		if _, err := s.Execute(sql); err != nil {
			s.t.Fatalf("%s: %v", sql, err)
		}
	}
}

// value returns a result as text, with its fields and rows joined by spaces.
func (s session) value(sql string, args ...any) string {
	s.t.Helper()
	result, err := s.Execute(sql, args...)
	if err != nil {
		s.t.Fatalf("%.200s: %v", sql, err)
	}
	return text(result)
}

func text(result *mysql.Result) string {
	var fields []string
	for row := range result.Values {
		for column := range result.Fields {
			field, _ := result.GetString(row, column)
			fields = append(fields, field)
		}
	}
	return strings.Join(fields, " ")
}

func (s session) want(want, sql string, args ...any) {
	s.t.Helper()
	if got := s.value(sql, args...); got != want {
		s.t.Errorf("%.200s: got %.200q, want %.200q", sql, got, want)
	}
}

func (s session) refused(rule classify.Rule, sql string, args ...any) error {
	s.t.Helper()
	_, err := s.Execute(sql, args...)
	if testgate.Rule(err) != rule {
		s.t.Fatalf("%.200s: got %v, want rule %s", sql, err, rule)
	}
	return err
}

// transcript returns all that a client can see of the answers to a message, but for the columns' types.
// It reads the packets itself, since go-mysql drops a result set's count of warnings.
func (s session) transcript(sql string) (answers string) {
	s.t.Helper()
	const flags = mysql.SERVER_STATUS_IN_TRANS | mysql.SERVER_STATUS_AUTOCOMMIT | mysql.SERVER_STATUS_NO_BACKSLASH_ESCAPED
	s.send("\x03", sql)
	for {
		end := s.read()
		if count := int(end[0]); end[0] != mysql.OK_HEADER && end[0] != mysql.ERR_HEADER {
			var packets []string
			packets, end = s.untilEnd()
			for i, column := range packets[:count] {
				field, err := mysql.FieldData(column).Parse()
				if err != nil {
					s.t.Fatal(err)
				}
				packets[i] = string(field.Name)
			}
			answers += fmt.Sprintf("%q ", packets)
		}
		if end[0] == mysql.ERR_HEADER {
			return answers + fmt.Sprintf("%q", end)
		}
		status, warnings := binary.LittleEndian.Uint16([]byte(end[3:])), binary.LittleEndian.Uint16([]byte(end[5:]))
		if answers += fmt.Sprintf("status %#x, %d warnings; ", status&flags, warnings); status&mysql.SERVER_MORE_RESULTS_EXISTS == 0 {
			return answers
		}
	}
}

// send writes a command.
func (s session) send(parts ...string) {
	s.t.Helper()
	s.ResetSequence()
	if err := s.WritePacket([]byte("head" + strings.Join(parts, ""))); err != nil {
		s.t.Fatal(err)
	}
}

func (s session) read() string {
	s.t.Helper()
	packet, err := s.ReadPacket()
	if err != nil {
		s.t.Fatal(err)
	}
	return string(packet)
}

// untilEnd reads packets up to an EOF or an error, and returns that apart.
func (s session) untilEnd() (packets []string, end string) {
	s.t.Helper()
	for {
		packet := s.read()
		if packet[0] == mysql.ERR_HEADER || packet[0] == mysql.EOF_HEADER && len(packet) < 9 {
			return packets, packet
		}
		packets = append(packets, packet)
	}
}

// slow returns nothing for hours. The hint keeps MySQL from building it on disk.
// mark makes it known in the server's process list.
func slow(mark string) string {
	return "SELECT /*+ NO_BNL() */ SUM(a.id + b.id + c.id + d.id + e.id + f.id + g.id + h.id) AS " + mark +
		" FROM orders a, orders b, orders c, orders d, orders e, orders f, orders g, orders h"
}

func (s session) awaitRunning(mark string, want bool) {
	s.t.Helper()
	dbtest.Eventually(s.t, fmt.Sprintf("%s running to be %t", mark, want), func() bool {
		return s.value("SELECT id FROM information_schema.processlist WHERE id <> CONNECTION_ID() AND info LIKE '%"+mark+"%'") != "" == want
	})
}

// briefly gives a slow query a time limit of its own.
func briefly(slow string) string {
	return strings.Replace(slow, "/*+", "/*+ MAX_EXECUTION_TIME(50)", 1)
}

// thread returns the server's id for the link that the session has now.
func (s session) thread() string {
	s.t.Helper()
	return s.value("SELECT @@pseudo_thread_id")
}

func (s session) awaitGone(thread string) {
	s.t.Helper()
	dbtest.Eventually(s.t, "the thread to end", func() bool { return s.value("SELECT id FROM information_schema.processlist WHERE id = "+thread) == "" })
}
