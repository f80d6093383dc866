package mysql_test

import (
	"strings"
	"testing"

	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/selectgate/selectgate/internal/testing/testdb"
	"github.com/selectgate/selectgate/internal/testing/testgate"
)

func TestColumnsHaveExtendedMetadataOnlyIfAgreed(t *testing.T) {
	each(t, testgate.Setup{}, func(t *testing.T, g *testgate.Gateway, server *testdb.Server) {
		for _, asks := range []bool{false, true} {
			c := greet(t, g.Addr)
			login := []byte(response(testgate.Agent, c.proof(mysql.AUTH_NATIVE_PASSWORD, testgate.Password), mysql.AUTH_NATIVE_PASSWORD))
			if asks {
				login[28] = 8
			}
			if answer := c.ask(string(login)); !strings.HasPrefix(answer, "\x00") {
				t.Fatalf("the login gave %q", answer)
			}
			// The gateway answers the last one itself, about the refusal before it.
			for _, step := range []struct{ sql, name, metadata string }{
				{"SELECT JSON_OBJECT() AS doc", "doc", "\x06\x01\x04json"}, {"SELECT 1 AS n", "n", "\x00"},
				{sql: "DELETE FROM orders"}, {"SHOW COUNT(*) ERRORS", "@@session.error_count", "\x00"},
			} {
				c.ResetSequence()
				if answer := c.ask("\x03" + step.sql); step.name == "" {
					continue
				} else if answer != "\x01" {
					t.Fatalf("%s gave %q", step.sql, answer)
				}
				var packets [4]string // the column, an EOF, the row and an EOF
				for i := range packets {
					packet, err := c.ReadPacket()
					if err != nil {
						t.Fatal(err)
					}
					packets[i] = string(packet)
				}
				want := step.name + "\x00"
				if asks && server.Engine == testdb.MariaDB {
					want += step.metadata
				}
				if column := packets[0]; !strings.HasSuffix(column[:len(column)-13], want) {
					t.Errorf("asked %t, %s: got %q, want %q before the fixed fields", asks, step.sql, column, want)
				}
			}
		}
	})
}
