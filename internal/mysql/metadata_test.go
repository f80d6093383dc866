package mysql

import (
	"strings"
	"syscall"
	"testing"

	protocol "github.com/go-mysql-org/go-mysql/mysql"
	"go.uber.org/zap/zaptest"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/testing/dbtest"
	"github.com/selectgate/selectgate/internal/testing/testdb"
)

// A client that was greeted as by MariaDB can go on to name a database on MySQL.
func TestExtendedMetadataIsThereWhateverTheServer(t *testing.T) {
	dbtest.Each(t, classify.MySQL, func(t *testing.T, server *testdb.Server) {
		want, kind := "doc\x00"+"\x00\x0c", protocol.MYSQL_TYPE_JSON
		if server.Engine == testdb.MariaDB {
			want, kind = "doc\x00"+"\x06\x01\x04json\x0c", protocol.MYSQL_TYPE_VAR_STRING
		}
		for _, mode := range []string{"disable", "require"} {
			target := server.Target("")
			target.TLS.Mode = mode
			db := Open(target, zaptest.NewLogger(t))
			t.Cleanup(db.Close)
			conn, err := db.Connect(t.Context(), Options{Collation: textCollation, ExtendedMetadata: true}, nil)
			if err != nil {
				t.Fatal(err)
			}
			t.Cleanup(conn.Disconnect)
			answer, err := conn.link.ask("SELECT JSON_OBJECT() AS doc")
			if err != nil {
				t.Fatal(err)
			}
			if column := answer.columns[0]; !strings.Contains(string(column), want) || column.Type().Code != kind {
				t.Errorf("TLS %s: got %q, want type %d and %q", mode, column, kind, want)
			}
			if _, bare := conn.link.socket.(syscall.Conn); !bare {
				t.Errorf("TLS %s: a hang-up cannot be seen on a %T", mode, conn.link.socket)
			}
		}
	})
}
