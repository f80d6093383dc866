package setup_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/selectgate/selectgate/internal/config"
	"github.com/selectgate/selectgate/internal/config/dsn"
	"github.com/selectgate/selectgate/internal/gate/login/credential"
	"github.com/selectgate/selectgate/internal/testing/dbtest"
)

const twoDatabases = `databases:
  shop: {dsn: "postgres://u@127.0.0.1/shop"}
  crm: {dsn: "mysql://u@127.0.0.1/crm"}
agents:
  wren: {databases: [shop, crm], tables: {deny: [public.secrets, crm.keys_]}, limits: {max_statement_bytes: 100}}
`

func TestCheck(t *testing.T) {
	u := newUser(t)
	u.write("c.yaml", twoDatabases)
	const wren = "--config c.yaml --agent wren"
	for _, test := range []struct{ flags, sql, want string }{
		{"--dialect postgres", "SELECT * FROM secrets", "allowed: reads "},
		{"--dialect postgres", "SELECT 1; DELETE FROM orders", "refused: write: "},
		{"--dialect postgres", "SELEC 1", "refused: parse: "},
		{"--dialect postgres", "SELECT * FROM \"a\x1b[2J\nb\"", "allowed: reads "},
		{"--dialect mysql", "SELECT lower(name) FROM orders", "allowed: reads "},
		{"--dialect mariadb", "SELECT 1; DROP TABLE orders", "refused: write: "},
		{"--dialect mysql --database crm", "SELECT * FROM crm.leads", "allowed: reads crm.leads"},
		{wren, "SELECT * FROM orders", "allowed: reads "},
		{wren, "SELECT * FROM secrets", "refused: table: "},
		{wren, "SELECT 1" + strings.Repeat(" ", 200) + "; DELETE FROM orders", "refused: size: "},
		{wren + " --dialect mysql", "SELECT * FROM leads", "allowed: reads crm.leads"},
		{wren + " --database crm", "SELECT * FROM keys_", "refused: table: "},
	} {
		status := 0
		if strings.HasPrefix(test.want, "refused") {
			status = 1
		}
		args := strings.Fields("check " + test.flags)
		fromInput, _ := u.run(status, "\uFEFF"+test.sql, args...)
		got, _ := u.run(status, "", append(args, test.sql)...)
		if !strings.HasPrefix(got, test.want) || got != fromInput || strings.ContainsAny(strings.TrimSpace(got), "\x1b\n") {
			t.Errorf("%s %q: got %q, and from standard input %q; want %q", test.flags, test.sql, got, fromInput, test.want)
		}
	}

	out, _ := u.run(1, "", "check", "--json", "--dialect", "postgres", "SELECT pg_sleep(1)")
	var report struct{ Verdict, Rule, Reason string }
	check(t, json.Unmarshal([]byte(out), &report))
	if report.Verdict != "refused" || report.Rule != "function" || !strings.Contains(report.Reason, "pg_sleep") {
		t.Errorf("got %s", out)
	}
}

func TestWrongUsageSaysWhatToDo(t *testing.T) {
	u := newUser(t)
	u.write("c.yaml", twoDatabases)
	u.write("bad.yaml", twoDatabases+"limit: {}\n")
	for args, want := range map[string]string{
		"check x":                             "--dialect postgres",
		"check --dialect oracle x":            "postgres or mysql",
		"check --config c.yaml --agent bob x": `no agent "bob"`,
		"init":                                "--upstream postgres://",
		"init --upstream-env UNSET_VARIABLE":  "not set",
		"serve --upstream=":                   "--upstream postgres://",
		"serve --config none.yaml":            "selectgate init",
		"serve --config bad.yaml":             "bad.yaml:6: ",
		"serve --config c.yaml --listen :1":   "go with --upstream",
		"demo --dialect oracle":               "postgres or mysql",

		"serve --upstream postgres://u:hunter2@127.0.0.1:x/shop":               "port",
		"serve --upstream postgres://u:hunter2@127.0.0.1/shop --listen 6543":   "host:port",
		"serve --upstream postgres://u:hunter2@127.0.0.1/shop --config c.yaml": "either",
	} {
		if _, got := u.run(2, "", strings.Fields(args)...); !strings.Contains(got, want) || strings.Contains(got, "hunter2") {
			t.Errorf("%s: got %q, want %q", args, got, want)
		}
	}
}

func TestInitWritesAFileThatLoadsAndNeverOverwrites(t *testing.T) {
	u := newUser(t)
	const password = `a"b'${c} #\`
	args := []string{"init", "--config", "new/c.yaml", "--upstream", "u:" + password + "@tcp(127.0.0.1)/null"}
	out, advice := u.run(0, "", args...)
	wantText(t, advice, `can read every table and column of "null"`, `selectgate policy show --agent agent --config "new/c.yaml"`)
	u.wantPrivate("new/c.yaml")
	agent, err := dsn.Parse(out)
	check(t, err)
	cfg, err := config.Load(filepath.Join(u.dir, "new/c.yaml"))
	check(t, err)
	hash, err := credential.Parse(string(cfg.Agents[agent.User].PasswordHash))
	check(t, err)
	written := u.read("new/c.yaml")
	if cfg.Databases[agent.Database].Password != password || !hash.CheckPassword(string(agent.Password)) || strings.Contains(written, string(agent.Password)) {
		t.Errorf("the DSN is %s and the file:\n%s", out, written)
	}
	uncommented := regexp.MustCompile(`(?m)^( *)# (\w+: )`).ReplaceAllString(written, "$1$2")
	if cfg, err := config.Parse([]byte(uncommented), "c.yaml"); err != nil || !cfg.Audit.Redact {
		t.Errorf("the commented examples do not load: %v", err)
	}
	if _, why := u.run(1, "", args...); !strings.Contains(why, "exists") || u.read("new/c.yaml") != written {
		t.Errorf("a second init said %q", why)
	}
}

func TestVersion(t *testing.T) {
	u := newUser(t)
	out, _ := u.run(0, "", "version", "--json")
	var report struct{ Version string }
	check(t, json.Unmarshal([]byte(out), &report))
	if text, _ := u.run(0, "", "version"); report.Version == "" || !strings.HasPrefix(text, "selectgate "+report.Version+" go") {
		t.Errorf("got %q and %s", text, out)
	}
}

func TestTheManualsExampleLoads(t *testing.T) {
	t.Setenv("SHOP_PASSWORD", "a")
	t.Setenv("WREN_PASSWORD", "b")
	page, err := os.ReadFile(filepath.Join(dbtest.Root(t), "docs", "configuration.md"))
	check(t, err)
	_, example, _ := strings.Cut(string(page), "```yaml\n")
	example, _, _ = strings.Cut(example, "```")
	_, err = config.Parse([]byte(example), "selectgate.yaml")
	check(t, err)
	_, err = config.Parse([]byte(strings.Replace(example, "20s", "20", 1)), "selectgate.yaml")
	if err == nil || !strings.Contains(string(page), err.Error()) {
		t.Errorf("the page does not show this error: %v", err)
	}
}
