package mysql_test

import (
	"testing"

	"github.com/go-mysql-org/go-mysql/client"
	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/selectgate/selectgate/internal/testing/testdb"
	"github.com/selectgate/selectgate/internal/testing/testgate"
)

func tracking(c *client.Conn) error { return c.SetCapability(mysql.CLIENT_SESSION_TRACK) }

// okSize is that of an OK packet with nothing after its count of warnings.
const okSize = 7

func TestSessionChangesAreReportedAsDirectly(t *testing.T) {
	each(t, testgate.Setup{}, func(t *testing.T, g *testgate.Gateway, server *testdb.Server) {
		isolation := "transaction_isolation"
		if server.Engine == testdb.MariaDB {
			isolation = "tx_isolation"
		}
		through, beside, untracked := gated(t, g, tracking), direct(t, server, tracking), gated(t, g)
		beside.run("SET session_track_system_variables = 'character_set_client," + isolation + "'")
		for _, sql := range []string{
			"SET @a = 1", "SET NAMES latin1", "SET CHARACTER SET utf8mb4", "SET character_set_client = 'latin1'",
			"USE information_schema", "USE shop", "USE shop", "SET " + isolation + " = 'READ-COMMITTED'", "SET @a = 2",
		} {
			for _, s := range []session{through, beside, untracked} {
				s.send("\x03", sql)
			}
			if got, want := through.read(), beside.read(); got != want {
				t.Errorf("%s: got %q, want %q", sql, got, want)
			}
			if got := untracked.read(); len(got) != okSize {
				t.Errorf("%s: a client that did not ask got %q", sql, got)
			}
		}
	})
}

func TestDatabaseThatTheClientDidNotNameIsReportedOnce(t *testing.T) {
	conn, err := client.Connect(one(t, testgate.Setup{}).Addr, testgate.Agent, testgate.Password, "", tracking)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	s := session{conn, t}
	for _, want := range []string{"\x00\x07\x01\x05\x04shop", ""} {
		s.send("\x03", "SET @a = 1")
		if got := s.read()[okSize:]; got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
