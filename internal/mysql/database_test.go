package mysql

import (
	"strings"
	"testing"

	"go.uber.org/zap/zaptest"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/testing/dbtest"
	"github.com/selectgate/selectgate/internal/testing/testdb"
)

func TestMain(m *testing.M) { dbtest.Main(m) }

func TestPowersNameWhatGoesBeyondReading(t *testing.T) {
	dbtest.Each(t, classify.MySQL, func(t *testing.T, server *testdb.Server) {
		dbtest.Shop(t, server)
		target := server.Target("shop")
		target.User, target.Password = "powers", "powers-password"
		db := Open(target, zaptest.NewLogger(t))
		defer db.Close()
		defaultRole := "SET DEFAULT ROLE deleter TO powers"
		if server.Engine == testdb.MariaDB {
			defaultRole = "SET DEFAULT ROLE deleter FOR powers"
		}
		dbtest.Exec(t, server, "shop", "DROP USER IF EXISTS powers", "DROP ROLE IF EXISTS deleter", "CREATE USER powers IDENTIFIED BY 'powers-password'")
		for _, step := range []struct{ grants, want string }{
			{"GRANT SELECT (id, name) ON customers TO powers; GRANT SELECT, SHOW VIEW ON orders TO powers", ""},
			{"CREATE ROLE deleter; GRANT DELETE ON shop.* TO deleter; GRANT deleter TO powers; " + defaultRole, "holds DELETE"},
			{"REVOKE deleter FROM powers; GRANT FILE ON *.* TO powers", "holds FILE"},
		} {
			dbtest.Exec(t, server, "shop", step.grants)
			if got, err := db.Powers(t.Context()); got != step.want || err != nil {
				t.Errorf("after %s: got %q, %v, want %q", step.grants, got, err, step.want)
			}
		}
	})
}

func TestKillSparesAnotherServersThread(t *testing.T) {
	server := dbtest.On(t, testdb.MariaDB)
	db := Open(server.Target(""), zaptest.NewLogger(t))
	defer db.Close()
	conn, err := db.Connect(t.Context(), Options{}, nil)
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Disconnect()
	ours := conn.link.thread
	for _, stranger := range []thread{{id: ours.id, server: "replica3306"}, {id: ours.id + 1<<20, server: ours.server}} {
		if err := db.kill(t.Context(), "CONNECTION", stranger); err == nil || !strings.Contains(err.Error(), "another server") {
			t.Errorf("killing %+v gave %v", stranger, err)
		}
	}
	if _, err := conn.link.ask("DO 0"); err != nil {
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
