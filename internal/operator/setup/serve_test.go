package setup_test

import (
	"database/sql"
	"fmt"
	"io"
	"net/http"
	"net/http/cookiejar"
	neturl "net/url"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/config/dsn"
	"github.com/selectgate/selectgate/internal/evidence"
	"github.com/selectgate/selectgate/internal/testing/dbtest"
	"github.com/selectgate/selectgate/internal/testing/testdb"
)

// eachDialect uses one engine for each, since the commands do not differ by the server's version.
func eachDialect(t *testing.T, test func(*testing.T, testdb.Engine)) {
	for _, engine := range []testdb.Engine{testdb.Postgres15, testdb.MariaDB} {
		t.Run(string(engine), func(t *testing.T) {
			dbtest.Need(t, engine)
			test(t, engine)
		})
	}
}

// count runs a query on a new connection to an agent's DSN.
func count(t *testing.T, url, query string) (n int, err error) {
	t.Helper()
	target, err := dsn.Parse(url)
	check(t, err)
	driver := "pgx"
	if target.Dialect == classify.MySQL {
		_, address := target.Address()
		driver, url = "mysql", fmt.Sprintf("%s:%s@tcp(%s)/%s", target.User, string(target.Password), address, target.Database)
	}
	db, err := sql.Open(driver, url)
	check(t, err)
	defer db.Close()
	err = db.QueryRowContext(t.Context(), query).Scan(&n)
	return n, err
}

func wantReadOnly(t *testing.T, url string, orders int) {
	t.Helper()
	if _, err := count(t, url, "DELETE FROM orders"); !strings.Contains(fmt.Sprint(err), "selectgate: write: ") {
		t.Errorf("a write gave %v", err)
	}
	if n, err := count(t, url, "SELECT count(*) FROM orders"); err != nil || n != orders {
		t.Errorf("got %d orders, %v; want %d", n, err, orders)
	}
}

func freeAddress(t *testing.T) string {
	t.Helper()
	port, err := testdb.FreePort()
	check(t, err)
	return fmt.Sprint("127.0.0.1:", port)
}

func TestServeUpstreamKeepsItsDSNAcrossRestarts(t *testing.T) {
	eachDialect(t, func(t *testing.T, engine testdb.Engine) {
		u, database, address := newUser(t), dbtest.On(t, engine), freeAddress(t)
		dbtest.Shop(t, database)
		first := u.start("serve", "--upstream", database.DSN("shop"), "--listen", address)
		url := first.lineWith("://")
		wantReadOnly(t, url, 30)
		if _, why := u.run(1, "", "serve", "--upstream", database.DSN("shop"), "--listen", "127.0.0.1:0"); !strings.Contains(why, "another selectgate") {
			t.Errorf("a second gateway on the same state said %q", why)
		}
		first.stop()

		u.env = append(u.env, "SHOP="+database.DSN("shop"))
		second := u.start("serve", "--upstream-env", "SHOP", "--listen", address)
		if again := second.lineWith("://"); again != url {
			t.Errorf("the DSN %s became %s", url, again)
		}
		wantReadOnly(t, url, 30)
		second.stop()

		u.wantPrivate("selectgate")
		u.wantPrivate("selectgate/agent-password")
		agent, err := dsn.Parse(url)
		check(t, err)
		if log := first.log() + second.log(); strings.Contains(log, database.Password) || strings.Contains(log, string(agent.Password)) {
			t.Errorf("a password is in the log:\n%s", log)
		}
		if s, err := evidence.Verify(filepath.Join(u.dir, "selectgate")); err != nil || s.Damage != nil || s.Signed != s.End {
			t.Errorf("the audit log is %+v, %v", s, err)
		}
		calls, err := evidence.Calls(filepath.Join(u.dir, "selectgate"), evidence.Filter{})
		check(t, err)
		var story []string
		for _, call := range calls {
			// A driver may prepare a statement in a step of its own, which is then where a refusal falls.
			if strings.Contains(call.SQL, "orders") && (!call.Prepare || call.Verdict == "refused") {
				story = append(story, call.Outcome)
			}
		}
		if got := strings.Join(story, " "); got != "refused ok refused ok" {
			t.Errorf("across both runs, the audit log has: %s", got)
		}

		u.write("selectgate/agent-password", "")
		if _, why := u.run(1, "", "serve", "--upstream-env", "SHOP", "--listen", address); !strings.Contains(why, "remove it") {
			t.Errorf("with an empty password file it said %q", why)
		}
	})
}

func TestInitThenServeThenReload(t *testing.T) {
	eachDialect(t, func(t *testing.T, engine testdb.Engine) {
		u, database := newUser(t), dbtest.On(t, engine)
		dbtest.Shop(t, database)
		u.env = append(u.env, "SELECTGATE_CONFIG=c.yaml")
		out, _ := u.run(0, "", "init", "--upstream", database.DSN("shop"), "--listen", freeAddress(t))
		url, written := strings.TrimSpace(out), u.read("c.yaml")
		gateway := u.start("serve")
		readSecrets := func() error {
			_, err := count(t, url, "SELECT count(*) FROM secrets")
			return err
		}
		dbtest.Eventually(t, "the gateway to answer", func() bool { return readSecrets() == nil })

		u.write("c.yaml", written+"limit: {}\n")
		check(t, gateway.cmd.Process.Signal(syscall.SIGHUP))
		dbtest.Eventually(t, "the mistake to be logged", func() bool { return strings.Contains(gateway.log(), "did you mean limits") })
		wantReadOnly(t, url, 30)

		u.write("c.yaml", strings.Replace(written, "# tables:", "tables:", 1))
		check(t, gateway.cmd.Process.Signal(syscall.SIGHUP))
		dbtest.Eventually(t, "the new policy", func() bool { return strings.Contains(fmt.Sprint(readSecrets()), "selectgate: table: ") })
		gateway.stop()
	})
}

func wantNothingLeft(t *testing.T, u *user) {
	t.Helper()
	if left, err := os.ReadDir(u.dir); err != nil || len(left) > 0 {
		t.Errorf("left behind: %v, %v", left, err)
	}
}

func TestDemoOnceShowsEveryDialect(t *testing.T) {
	dbtest.Need(t, testdb.Postgres15)
	dbtest.Need(t, testdb.MariaDB)
	u := newUser(t)
	out, _ := u.run(0, "", "demo", "--once")
	for text, want := range map[string]int{
		"selectgate: write: ": 2, "selectgate: rows: ": 2, "  1000\n": 2, "log is verified": 1,
		"***@example.com": 4, "customer1@": 0, "4000-": 0, "  found\n  0\n": 2, "selectgate: column: ": 2, "invoices\n  EU      2\n\n": 2,
	} {
		if got := strings.Count(out, text); got != want {
			t.Errorf("%q is shown %d times, want %d:\n%s", text, got, want, out)
		}
	}
	wantNothingLeft(t, u)
}

func TestDemoStaysUpWithADSNToTry(t *testing.T) {
	eachDialect(t, func(t *testing.T, engine testdb.Engine) {
		u := newUser(t)
		demo := u.start("demo", "--dialect", string(engine.Dialect()))
		_, url, _ := strings.Cut(demo.lineWith("://"), " ")
		wantReadOnly(t, url, 1000)
		jar, _ := cookiejar.New(nil) // which has no error to give
		browser, page := &http.Client{Jar: jar}, strings.TrimSpace(demo.lineWith("http://"))
		dbtest.Eventually(t, "both agents of the traffic among the console's calls", func() bool {
			response, err := browser.Get(page)
			if err != nil || response.StatusCode != http.StatusOK {
				t.Fatalf("%s: %v, %v", page, response, err)
			}
			defer response.Body.Close()
			body, _ := io.ReadAll(response.Body) // a part holds less, and is asked for again
			page = response.Request.URL.ResolveReference(&neturl.URL{Path: "calls", RawQuery: "outcome=ok"}).String()
			return strings.Contains(string(body), "<td>support-bot") && strings.Contains(string(body), "<td>analyst")
		})
		demo.stop()
		wantNothingLeft(t, u)
	})
}
