package admin_test

import (
	"encoding/binary"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/go-mysql-org/go-mysql/client"
	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/config/configedit"
	"github.com/selectgate/selectgate/internal/server/admin"
	"github.com/selectgate/selectgate/internal/testing/dbtest"
	"github.com/selectgate/selectgate/internal/testing/testgate"
)

// openCursor opens a cursor over items on the server, and returns a function that fetches ten rows.
func (g *gateway) openCursor(login admin.Login) (fetch func() (int, error)) {
	g.t.Helper()
	if g.Dialect == classify.Postgres {
		conn := g.session(login.User, login.Password)
		must(g.t, run(conn, "BEGIN"))
		must(g.t, run(conn, "DECLARE pages CURSOR FOR SELECT id FROM items"))
		return func() (int, error) { return read(conn, "FETCH 10 FROM pages") }
	}

	// No Go driver asks for MySQL's cursors, so the two commands are written out.
	conn, err := client.Connect(g.Addr, login.User, login.Password, "control")
	must(g.t, err)
	g.t.Cleanup(func() { _ = conn.Close() })
	statement, err := conn.Prepare("SELECT id FROM items")
	must(g.t, err)
	exchange := func(command byte, arguments ...byte) (packets int, err error) {
		conn.ResetSequence()
		if err := conn.WritePacket(append(binary.LittleEndian.AppendUint32([]byte{0, 0, 0, 0, command}, statement.ID), arguments...)); err != nil {
			return 0, err
		}
		for ; ; packets++ {
			switch packet, err := conn.ReadPacket(); {
			case err != nil:
				return packets, err
			case packet[0] == mysql.ERR_HEADER:
				return packets, errors.New(string(packet[3:]))
			case packet[0] == mysql.EOF_HEADER:
				return packets, nil
			}
		}
	}
	const readOnlyCursor = 1
	_, err = exchange(mysql.COM_STMT_EXECUTE, readOnlyCursor, 1, 0, 0, 0)
	must(g.t, err)
	return func() (int, error) { return exchange(mysql.COM_STMT_FETCH, 10, 0, 0, 0) }
}

func TestARevokedTokenFetchesNoMoreFromItsCursor(t *testing.T) {
	onEveryEngine(t, "idle_in_transaction_timeout: 1h", func(t *testing.T, g *gateway) {
		revoked, kept := g.token(time.Hour), g.token(time.Hour)
		fetch, spared := g.openCursor(revoked), g.session(kept.User, kept.Password)
		if count, err := fetch(); count != 10 || err != nil {
			t.Fatalf("fetched %d rows, %v", count, err)
		}
		if effect := g.do(admin.Revoke, revoked.User).Effect; effect.Sessions != 1 {
			t.Errorf("effect %+v", effect)
		}
		if count, err := fetch(); count != 0 || err == nil {
			t.Fatalf("after the revocation, fetched %d rows, %v", count, err)
		}
		g.lockItems()() // so the cursor is gone from the server too
		must(t, run(spared, "SELECT 1 AS spared"))
		if call := g.Call(t, "spared"); call.Agent != testgate.Agent || call.Principal != "ticket-7" {
			t.Errorf("the log has %+v", call)
		}
		g.Restart(t)
		g.wantNoLogin(revoked.User, revoked.Password)
		g.session(kept.User, kept.Password)
		if event := g.event("agent_revoke"); event.Details["user"] != revoked.User {
			t.Errorf("the log has %+v", event)
		}
	})
}

func TestExpiryEndsARunningQuery(t *testing.T) {
	onBothDialects(t, "", func(t *testing.T, g *gateway) {
		// On a busy machine a short token can lapse before its query starts.
		for ttl := time.Second; ; ttl *= 2 {
			token := g.token(ttl)
			conn, err := g.connect(token.User, token.Password)
			if err == nil {
				err = run(conn, "SELECT "+g.pick("pg_sleep", "sleep")+"(200) AS lapsing")
			}
			if time.Now().Before(token.Expires) {
				t.Fatalf("before the expiry: %v", err)
			}
			g.waitUntilGone("lapsing")
			g.wantNoLogin(token.User, token.Password)
			if testgate.Rule(err) == classify.RuleHalted || ttl > 10*time.Second {
				wantError(t, err, "expired")
				return
			}
		}
	})
}

func TestAddRevokeAndComeBack(t *testing.T) {
	onBothDialects(t, "", func(t *testing.T, g *gateway) {
		added, err := admin.Add(t.Context(), g.ConfigPath, configedit.Agent{Name: "bob", Deny: []string{"items"}}, false)
		must(t, err)
		must(t, added.ReloadErr)
		conn := g.session("bob", added.Login.Password)
		wantError(t, run(conn, "SELECT id FROM items"), "selectgate: table: ")
		if event := g.event("agent_add"); event.Agent != "bob" || event.Policy != g.event("reload").Policy {
			t.Errorf("the log has %+v", event)
		}

		g.do(admin.Revoke, "bob")
		if run(conn, "SELECT 1") == nil {
			t.Error("the session lives on")
		}
		g.do(admin.Reload, "")
		g.Restart(t)
		g.wantNoLogin("bob", added.Login.Password)

		rotated, err := admin.Add(t.Context(), g.ConfigPath, configedit.Agent{Name: "bob"}, true)
		must(t, err)
		g.wantNoLogin("bob", added.Login.Password)
		wantError(t, run(g.session("bob", rotated.Login.Password), "SELECT id FROM items"), "selectgate: table: ")

		token := g.token(time.Hour)
		g.event("token")
		must(t, filepath.WalkDir(filepath.Dir(g.ConfigPath), func(path string, entry os.DirEntry, err error) error {
			if err != nil || !entry.Type().IsRegular() {
				return nil // a draft can come and go during the walk
			}
			content, _ := os.ReadFile(path)
			for _, password := range []string{added.Login.Password, rotated.Login.Password, token.Password} {
				if strings.Contains(string(content), password) {
					t.Errorf("%s holds a password", path)
				}
			}
			return nil
		}))
	})
}

func TestWhatIsDoneToAStoppedGatewayHoldsAndIsRecorded(t *testing.T) {
	g := start(t, setup(t, dbtest.Newest(t, classify.Postgres), ""))
	must(t, g.Close())
	added, err := admin.Add(t.Context(), g.ConfigPath, configedit.Agent{Name: "bob"}, false)
	if must(t, err); !errors.Is(added.ReloadErr, admin.ErrNotRunning) {
		t.Errorf("reloading gave %v", added.ReloadErr)
	}
	token := g.token(time.Hour)
	g.do(admin.Halt, "")
	g.do(admin.Resume, "")
	g.do(admin.Halt, "bob")
	g.do(admin.Revoke, "other")
	for _, kind := range []string{"agent_add", "token", "halt", "resume", "agent_revoke"} {
		g.event(kind)
	}

	g.Restart(t)
	must(t, run(g.session(token.User, token.Password), "SELECT 1"))
	g.wantNoLogin("other", "other-password")
	_, err = g.connect("bob", added.Login.Password)
	wantError(t, err, "selectgate: halted: ")
}

func TestWrongPasswordsSlowLoginsAndLockNobodyOut(t *testing.T) {
	onBothDialects(t, "", func(t *testing.T, g *gateway) {
		for range 7 {
			g.wantNoLogin(testgate.Agent, "a guess")
		}
		began := time.Now()
		must(t, run(g.Conn(t), "SELECT 1"))
		if took := time.Since(began); took < 200*time.Millisecond {
			t.Errorf("the next verdict came after only %v", took)
		}
	})
}
