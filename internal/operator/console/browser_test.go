package console_test

import (
	"bytes"
	"database/sql"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	cdpbrowser "github.com/chromedp/cdproto/browser"
	"github.com/chromedp/chromedp"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/evidence"
	"github.com/selectgate/selectgate/internal/evidence/logfile"
	"github.com/selectgate/selectgate/internal/gate/login"
	"github.com/selectgate/selectgate/internal/server/admin"
	"github.com/selectgate/selectgate/internal/testing/browser"
	"github.com/selectgate/selectgate/internal/testing/dbtest"
	"github.com/selectgate/selectgate/internal/testing/testdb"
	"github.com/selectgate/selectgate/internal/testing/testgate"
)

// hostile leaves an attribute, a box or a block, and adds an element that no page has.
func hostile(label string) string { return `"'></textarea></pre><kbd>` + label }

func quoted(name string) string { return pgx.Identifier{name}.Sanitize() }

// A visitor is an operator at a browser. On each page it makes sure that hostile text has stayed text.
type visitor struct {
	*browser.Tab
	t    *testing.T
	home string
}

func (v visitor) text() string { return v.Ask(`document.body?.textContent ?? ""`) }

// see waits until the page, which may be live, shows all the texts.
func (v visitor) see(texts ...string) {
	v.t.Helper()
	var page string
	defer func() {
		if v.t.Failed() {
			v.t.Fatalf("the page has:\n%s", page)
		}
	}()
	dbtest.Eventually(v.t, fmt.Sprintf("%q", texts), func() bool {
		page = v.text()
		return !slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(page, text) })
	})
	if added := v.Ask(`document.querySelector("kbd")?.outerHTML ?? ""`); added != "" || !strings.Contains(page, "All times are UTC") || strings.Contains(page, "template:") {
		v.t.Errorf("hostile text has become markup, or the page is cut: %s", added)
	}
}

func (v visitor) open(page string, texts ...string) {
	v.t.Helper()
	v.Do(chromedp.Navigate(v.home + page))
	v.see(texts...)
}

// press gives an element the focus and presses Enter, as one without a mouse would.
func (v visitor) press(selector string, texts ...string) {
	v.t.Helper()
	v.Ask(`document.body.id = "old"; document.querySelector(` + strconv.Quote(selector) + `).focus(); ""`)
	must(chromedp.RunResponse(v.Context, chromedp.KeyEvent("\r")))
	v.see(texts...)
}

func (v visitor) fill(name, value string) {
	v.t.Helper()
	v.Ask(fmt.Sprintf(`document.querySelector("[name=%s]:not([type=hidden])").value = %q`, name, value))
}

// act follows a link to its question, and answers that.
func (v visitor) act(link, question, reason string, texts ...string) {
	v.t.Helper()
	if v.press(link, question); reason != "" {
		v.fill("reason", reason)
	}
	v.press("form.ask button", texts...)
}

func TestEveryScreenAndActionInChromium(t *testing.T) {
	tab, server := browser.Open(t), dbtest.On(t, testdb.Postgres15)
	table, agent := quoted(hostile("table")), hostile("agent")
	if err := server.CreateDatabase(t.Context(), "seen"); err != nil {
		t.Fatal(err)
	}
	dbtest.Exec(t, server, "seen", "CREATE TABLE "+table+" ("+quoted(hostile("column"))+" text)", "CREATE TABLE vault (pin int)",
		"CREATE TABLE people (id int, email text, phone text, salary int, tenant text)", "INSERT INTO people VALUES (1, 'row-data@example.com', 'row-data', 1, 'a')")
	g := testgate.Start(t, testgate.Setup{
		Server: server, Database: "seen", Limits: "statement_timeout: 10m",
		Policy: "tables: {deny: [vault]}\nfunctions: {allow: [pg_sleep]}\ncolumns: {deny: [people.salary], mask: {people.email: email}}\nrows: {people: tenant = token('tenant')}",
		Tail:   fmt.Sprintf("  %q: {databases: [seen], principal: %q}", agent, hostile("label")),
	})
	written := must(os.ReadFile(g.ConfigPath))
	token := must(admin.Send(t.Context(), g.StateDir, admin.Request{
		Action: admin.Issue, Name: testgate.Agent, TTL: time.Hour, Principal: hostile("principal"), Values: login.Values{"tenant": hostile("value")},
	})).Login
	settings := must(pgx.ParseConfig(g.URL() + "?default_query_exec_mode=exec"))
	settings.User, settings.Password, settings.RuntimeParams["application_name"] = token.User, token.Password, hostile("application")
	db := stdlib.OpenDB(*settings)
	defer db.Close()
	conn := must(db.Conn(t.Context()))
	defer conn.Close()
	for i := range 60 {
		must(conn.ExecContext(t.Context(), fmt.Sprint("SELECT email FROM people WHERE id = ", i)))
	}
	must(conn.ExecContext(t.Context(), "SELECT *, $1::text, pg_sleep(0.3) FROM (SELECT 1) one LEFT JOIN "+table+" ON true", hostile("parameter")))
	for _, refused := range []string{"DELETE FROM " + table, "SELECT pin FROM vault", "SELECT pin FROM vault", "SELECT " + quoted(hostile("function")) + "()"} {
		if _, err := conn.ExecContext(t.Context(), refused); testgate.Rule(err) == "" {
			t.Fatalf("%s: %v", refused, err)
		}
	}

	v := visitor{Tab: tab, t: t}
	v.Do(chromedp.EmulateViewport(1280, 800), chromedp.Navigate(start(t, g.StateDir, g.ConfigPath).URL))
	v.home = v.Ask("location.href")
	v.see("All is well", "Database seen", "Calls per", agent)
	if strings.Contains(v.home, "key") || v.Ask("document.cookie") != "" {
		t.Errorf("the key stays in the address %s, or a script can read the cookie", v.home)
	}

	v.press("nav [href=refusals]", "4 calls", "2×", "DELETE FROM "+table, "function", "tables:\n      deny: []")
	v.press(".often", "SELECT pin FROM vault", "rule table", hostile("principal"))

	v.press("nav [href=calls]", "id = 59")
	v.press("[rel=next]", "id = 0")
	v.fill("text", hostile("search"))
	v.press("form button", "No call matches")
	if got := v.Ask(`document.querySelector("[name=text]").value + new URL(location).searchParams.get("text")`); got != strings.Repeat(hostile("search"), 2) {
		t.Errorf("the box and the address have %q", got)
	}
	v.open("calls?sort=slowest")
	v.press(".calls tbody a", "pg_sleep(0.3)", "parameter", hostile("application"), "column", "id = 59", "SELECT pin FROM vault", "people.salary")
	call := strings.TrimPrefix(v.Ask("location.href"), v.home)

	v.open("access?agent=agent", "public.vault closed", "public.people filtered", "email\nmasked", "salary\ndenied", "phone\nlooks like phone", hostile("column"))
	v.fill("sql", "SELECT salary FROM people AS "+quoted(hostile("alias")))
	v.fill("set", "tenant="+hostile("tried"))
	v.press("#try button", "Refused: column", `columns.deny "people.salary"`)
	v.fill("sql", "SELECT email FROM people AS "+quoted(hostile("alias")))
	v.press("#try button", "Allowed", "OFFSET 0", "<kbd>alias", "<kbd>tried")
	tried := strings.TrimPrefix(v.Ask("location.href"), v.home)

	v.press("nav [href=evidence]", "Public key")
	v.press("#verify", "The log is verified")
	wantDownloads(t, v, must(logfile.Snap(g.StateDir)).PublicKey)

	ended := make(chan error, 1)
	sleep := func(conn *sql.Conn) {
		go func() {
			_, err := conn.ExecContext(t.Context(), "SELECT pg_sleep(500) AS "+quoted(hostile("running")))
			ended <- err
		}()
		v.see("<kbd>running")
	}
	v.open("sessions", "idle", hostile("application"), hostile("principal"), hostile("label"), "<kbd>value")
	sleep(conn)
	for name, page := range map[string]string{
		"overview": "", "sessions": "sessions", "confirm": "confirm?do=halt", "refusals": "refusals", "calls": "calls?verdict=refused", "call": call,
		"access": tried, "evidence": "evidence?verify=1",
	} {
		v.Do(chromedp.EmulateViewport(360, 740, chromedp.EmulateMobile))
		v.open(page)
		if faults := v.Misfits(360); faults != "" || strings.Contains(v.text(), "row-data") {
			t.Errorf("%s shows a row, or on a phone:\n%.1000s", name, faults)
		}
		v.Photograph(name)
	}
	v.Do(chromedp.EmulateViewport(1280, 800))

	v.open("sessions")
	v.act("#open .button", "Kill this session?", "", "No one is connected")
	if err := <-ended; err == nil {
		t.Error("the killed query has ended well")
	}
	sleep(g.Conn(t))
	v.act("header .danger", "Halt all agents?", hostile("reason"), "The whole gateway is halted", hostile("reason"))
	if err := <-ended; testgate.Rule(err) != classify.RuleHalted {
		t.Errorf("the halted query has ended with %v", err)
	}
	v.open("calls", "The whole gateway is halted")
	v.act(".halt .button", "Resume the gateway?", "over", "Agents")
	v.act(`#logins [href*="do=halt"][href*=kbd]`, "Halt agent "+agent, "one", "Agent "+agent+" is halted")
	v.act(`#logins [href*="do=resume"]`, "Resume agent "+agent, "over", "Agents")
	v.act("#tokens .button", "Revoke "+token.User, "leaked", "No token is valid now")
	if err := g.OpenAs(t, token.User, token.Password).PingContext(t.Context()); err == nil || strings.Contains(v.text(), "is halted") {
		t.Errorf("the revoked token logs in, or a halt stays: %v", err)
	}
	var recorded []string
	for _, event := range g.Events(t) {
		if event.Operator == admin.Operator() && event.Type != "start" {
			recorded = append(recorded, event.Type)
		}
	}
	if got := strings.Join(recorded, " "); got != "token export export export kill halt resume halt resume agent_revoke" {
		t.Errorf("under the operator's name the log has: %s", got)
	}

	if err := g.Close(); err != nil {
		t.Fatal(err)
	}
	v.see("The gateway is not running.")
	v.open("calls?rule=write", "The gateway is not running.", "DELETE FROM "+table)
	v.open("evidence?verify=1", "The log is verified")
	if now := must(os.ReadFile(g.ConfigPath)); string(now) != string(written) {
		t.Error("the configuration was changed")
	}
}

// wantDownloads takes a selection of calls, a report and a bundle.
func wantDownloads(t *testing.T, v visitor, key string) {
	dir := t.TempDir()
	must(chromedp.CallBrowser(v.Context, cdpbrowser.SetDownloadBehavior, cdpbrowser.SetDownloadBehaviorParams{Behavior: cdpbrowser.SetDownloadBehaviorBehaviorAllow, DownloadPath: dir}))
	download := func(format string) (path string) {
		v.Do(chromedp.Click("[value="+format+"]"), chromedp.Click("#download button"))
		dbtest.Eventually(t, "a file of "+format, func() bool {
			path = strings.Join(must(filepath.Glob(dir+"/selectgate-*."+format)), "")
			return path != ""
		})
		return path
	}
	v.open("calls?rule=table")
	v.press(".title .button", "Format")
	if text := string(must(os.ReadFile(download("csv")))); strings.Count(text, "\n") != 3 || strings.Count(text, "SELECT pin FROM vault") != 2 {
		t.Errorf("the selection is:\n%s", text)
	}
	v.open("evidence")
	if text := string(must(os.ReadFile(download("html")))); !strings.Contains(text, "The log is verified") || strings.Contains(text, "<kbd>") {
		t.Errorf("the report is:\n%.2000s", text)
	}
	if summary, err := evidence.VerifyBundle(t.Context(), bytes.NewReader(must(os.ReadFile(download("bundle")))), logfile.Trust{Key: key}); err != nil || summary.Calls < 60 {
		t.Errorf("the bundle: %+v, %v", summary, err)
	}
}
