package link

import (
	"strings"
	"syscall"
	"testing"

	protocol "github.com/go-mysql-org/go-mysql/mysql"
	"go.uber.org/zap/zaptest"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/config/dsn"
	"github.com/selectgate/selectgate/internal/mysql/proto"
	"github.com/selectgate/selectgate/internal/mysql/session"
	"github.com/selectgate/selectgate/internal/testing/dbtest"
	"github.com/selectgate/selectgate/internal/testing/testdb"
)

func TestMain(m *testing.M) { dbtest.Main(m) }

func open(t *testing.T, target dsn.Target, handshake session.Handshake) (*Dialer, *Link) {
	t.Helper()
	d := &Dialer{Log: zaptest.NewLogger(t)}
	d.Target.Store(&target)
	l, err := d.Open(t.Context(), handshake)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(l.Close)
	return d, l
}

func (l *Link) ask(sql string) (answer *proto.Table, err error) {
	l.command(protocol.COM_QUERY, sql, func(table *proto.Table, refusal error) error {
		answer = table
		return refusal
	})
	err = l.collect()
	return answer, err
}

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
			_, l := open(t, target, session.Handshake{Collation: 45, ExtendedMetadata: true})
			answer, err := l.ask("SELECT JSON_OBJECT() AS doc")
			if err != nil {
				t.Fatal(err)
			}
			if column := answer.Columns[0]; !strings.Contains(string(column), want) || column.Type().Code != kind {
				t.Errorf("TLS %s: got %q, want type %d and %q", mode, column, kind, want)
			}
			if _, bare := l.socket.(syscall.Conn); !bare {
				t.Errorf("TLS %s: a hang-up cannot be seen on a %T", mode, l.socket)
			}
		}
	})
}

func TestKillSparesAnotherServersThread(t *testing.T) {
	server := dbtest.On(t, testdb.MariaDB)
	db, l := open(t, server.Target(""), session.Handshake{})
	ours := l.thread
	for _, stranger := range []thread{{id: ours.id, address: ours.address, server: "replica3306"}, {id: ours.id + 1<<20, address: ours.address, server: ours.server}} {
		if err := db.kill(t.Context(), "CONNECTION", stranger); err == nil || !strings.Contains(err.Error(), "another server") {
			t.Errorf("killing %+v gave %v", stranger, err)
		}
	}
	if _, err := l.ask("DO 0"); err != nil {
		t.Errorf("the thread is gone: %v", err)
	}
}

func TestHashIsCutFromEveryFormOfGrant(t *testing.T) {
	const grant = "GRANT USAGE ON *.* TO `u`@`%`"
	for secret, kept := range map[string]string{
		" IDENTIFIED BY PASSWORD '*AB12'":                           " WITH GRANT OPTION MAX_USER_CONNECTIONS 5",
		" IDENTIFIED VIA ed25519 USING 'a'b WITH c' OR unix_socket": " REQUIRE SSL",
		" IDENTIFIED VIA pam USING 'line\nbreak'":                   "",
	} {
		if got := identified.ReplaceAllString(grant+secret+kept, "$1"); got != grant+kept {
			t.Errorf("%q became %q", secret, got)
		}
	}
}
