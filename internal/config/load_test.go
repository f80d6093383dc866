package config_test

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/config"
	"github.com/selectgate/selectgate/internal/gate/login/credential"
)

const sample = `# A comment may name ${UNSET}.
state_dir: state
limits:
  statement_timeout: 5s
databases:
  shop:
    dsn: "postgres://reader:hunter2@db/shop"
agents:
  wren:
    password: 0123
    databases: [shop]
    tables:
      deny:
        - public.café
    limits: {max_rows: 5000}
`

// base is all that a configuration needs, on line 1.
const base = "databases: {shop: {dsn: 'postgres://u:hunter2@db/shop'}}\n"

func agent(rest string) string { return base + "agents:\n  a:\n    databases: [shop]\n    " + rest }

func parse(t *testing.T, text string) *config.Config {
	t.Helper()
	c, err := config.Parse([]byte(text), "/etc/x/c.yaml")
	if err != nil {
		t.Fatalf("%v\nin:\n%s", err, text)
	}
	return c
}

func TestDefaultsAndOverrides(t *testing.T) {
	c := parse(t, sample)
	limits := config.DefaultLimits()
	limits.StatementTimeout, limits.MaxRows = 5*time.Second, 5000
	wren := c.Agents["wren"]
	if wren.Limits != limits || wren.Password != "0123" || !wren.Policy.DenyTables[0].Matches(classify.Table{Schema: "public", Name: "café"}) {
		t.Errorf("the agent is %+v", wren)
	}
	if c.StateDir != "/etc/x/state" || c.Listen != (config.Listen{Postgres: "127.0.0.1:6543"}) || c.Limits.MaxRows != 20000 {
		t.Errorf("the configuration is %+v", c)
	}
	c = parse(t, base+"listen: {postgres: ':0', mysql: ':1'}\naudit: {literals: redact, retention: 90 days}\ntls: {allow_plaintext: true}")
	if c.Listen != (config.Listen{Postgres: ":0"}) || c.Audit != (config.Audit{Redact: true, Retention: 90 * 24 * time.Hour}) || !c.TLS.AllowPlaintext {
		t.Errorf("the configuration is %+v", c)
	}
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	utf16 := func(order unicode.Endianness, bom unicode.BOMPolicy) string {
		text, err := unicode.UTF16(order, bom).NewEncoder().String(sample)
		if err != nil {
			t.Fatal(err)
		}
		return text
	}
	want := parse(t, sample)
	for name, text := range map[string]string{
		"CRLF":             strings.ReplaceAll(sample, "\n", "\r\n"),
		"CR":               strings.ReplaceAll(sample, "\n", "\r"),
		"byte-order mark":  "\uFEFF" + sample,
		"UTF-16LE":         utf16(unicode.LittleEndian, unicode.UseBOM),
		"UTF-16BE":         utf16(unicode.BigEndian, unicode.UseBOM),
		"unmarked UTF-16":  utf16(unicode.LittleEndian, unicode.IgnoreBOM),
		"trailing spaces":  strings.ReplaceAll(sample, "\n", "  \n\n"),
		"trailing tabs":    strings.ReplaceAll(sample, "\n", "\t\n"),
		"no last newline":  strings.TrimSpace(sample),
		"document markers": "%YAML 1.2\n---\n" + sample + "...\n",
		"other quoting":    strings.NewReplacer(`"`, "'", "0123", `"0123"`, "5s", "' 5 s '", "wren:", `"wren" :`, "5000", `"5000"`).Replace(sample),
		"one for a list":   strings.Replace(sample, "[shop]", "shop", 1),
		"folded DSN":       strings.Replace(sample, `"postgres://reader:hunter2@db/shop"`, ">\n      host=db user=reader\n      password=hunter2 dbname=shop", 1),
		"anchors":          strings.NewReplacer("\nlimits:", "\nlimits: &l", "{max_rows", "{<<: *l, max_rows").Replace(sample),
		"JSON": "{\n\t\"state_dir\":\"state\",\"limits\":{\"statement_timeout\":\"5s\"},\n\t" +
			`"databases":{"shop":{"dsn":"postgres:\/\/reader:hunter2@db\/shop"}},"agents":{"wren":{"password":"0123",` +
			`"databases":["shop"],"tables":{"deny":["public.caf\u00e9"]},"limits":{"max_rows":5000}}}}`,
	} {
		t.Run(name, func(t *testing.T) {
			if got := parse(t, text); !reflect.DeepEqual(got, want) {
				t.Errorf("got %+v, %+v", got, got.Agents["wren"])
			}
		})
	}
}

func TestDenyWithADecomposedAccentStillDenies(t *testing.T) {
	deny := parse(t, agent("tables: {deny: [cafe\u0301]}")).Agents["a"].Policy.DenyTables
	if !deny[len(deny)-1].Matches(classify.Table{Schema: "public", Name: "caf\u00e9"}) {
		t.Errorf("%q misses the composed name", deny)
	}
}

func TestQuantities(t *testing.T) {
	for text, want := range map[string]int64{"64MB": 64e6, "64 MiB": 64 << 20, "1.5gib": 3 << 29, "4096": 4096, "4GiB": 4 << 30, "20_000": 20000} {
		if got := parse(t, base+"limits: {max_bytes: "+text+"}").Limits.MaxBytes; got != want {
			t.Errorf("%s: got %d", text, got)
		}
	}
	for text, want := range map[string]time.Duration{"30 s": 30 * time.Second, "1h 30m": 90 * time.Minute, "0.25s": 250 * time.Millisecond, "2d": 48 * time.Hour} {
		if got := parse(t, base+"limits: {time_per_hour: "+text+"}").Limits.TimePerHour; got != want {
			t.Errorf("%s: got %s", text, got)
		}
	}
}

func TestMistakesNameLineAndFixButNoSecret(t *testing.T) {
	for _, test := range []struct{ text, want string }{
		{"", "1: no database"},
		{"- a", "1: expected lines"},
		{base + "limit: {}", `2: unknown key "limit"; did you mean limits?`},
		{base + "limits:\n  rows: 1", `3: limits: unknown key "rows"; the keys here are`},
		{base + "limits:\n  max_rows: 1\n  max_rows: 2", "4: limits.max_rows: already set on line 3"},
		{base + "limits: {statement_timeout: 30}", "2: .*with its unit"},
		{base + "limits: {statement_timeout: 0.1ms}", "2: .*cannot be zero"},
		{base + "limits: {statement_timeout: 2h}", "2: .*at most 1h"},
		{base + "limits: {max_rows: 0}", "2: .*cannot be zero"},
		{base + "limits: {max_rows: -1}", "2: .*cannot be zero"},
		{base + "limits: {max_rows: 99999999999999999999999}", "2: .*ceiling"},
		{base + "limits: {max_rows: 20.000}", "2: .*whole number"},
		{base + "limits: {max_rows: 010}", "2: .*whole number"},
		{base + "limits:\n  max_rows: 20,000", "3: .*whole number"},
		{base + "limits: {max_rows: 20,000}", "2: .*unknown key"},
		{base + "limits: {max_cost: .nan}", "2: .*a number"},
		{base + "limits: {max_bytes: 64M}", "2: .*64MiB"},
		{base + "limits:\n  max_rows:", "3: .*no value"},
		{base + "limits: {on_overflow: cut}", "2: .*error or truncate"},
		{base + "listen: {postgres: 6543}", "2: .*host:port"},
		{base + "tls: {cert_file: c}", "2: .*both"},
		{base + "---\nlimits: {}", "3: a second document"},
		{base + "limits:\n\tmax_rows: 1", "3: .*indent with spaces"},
		{base + "limits:\u00a0{}", "2: .*no-break space"},
		{base + "limits:\n\u00a0 max_rows: 1", "3: .*no-break space"},
		{"// mine\n" + base, "1: a comment starts with #"},
		{"```yaml\n" + base + "```", "1: .*fence"},
		{base + "# caf\xe9", "2: .*save the file as UTF-8"},
		{base + "limits: &a {<<: *a}", "2: .*anchor"},
		{base + "agents: {a: {}}", `2: .*add databases: \[shop\]`},
		{base + "agents: {a: {databases: [crm]}}", `2: .*"crm" is not a key`},
		{"databases: {shop: {}}", "1: .*exactly one"},
		{"databases: {shop: {dsn: 'postgres://u:hunter2@db:x/shop'}}", "1: databases.shop.dsn: .*port"},
		{"databases: {shop: {dsn: 'postgres://u:${UNSET}@db/shop'}}", "1: .*UNSET is not set"},
		{"databases: {shop: {dsn: 'postgres://u@db/shop?sslrootcert=ca.pem'}}", "1: .*/etc/x/ca.pem"},
		{"databases: {shop: {dsn_file: 'postgres://u:hunter2@db/shop'}}", "1: .*cannot read the file"},
		{agent("password: ${A:-hunter2}"), "5: .*no default"},
		{agent("password: $WREN_PASSWORD"), "5: .*braces"},
		{agent("password: *hunter2"), "5: .*single quotes"},
		{agent("password: !hunter2 x"), "5: .*single quotes"},
		{agent("password: &hunter2\n    principal: p"), "5: "},
		{agent("password: 'hunter2"), "5: not valid YAML"},
		{agent("password: @hunter2"), "5: not valid YAML"},
		{agent("password: |hunter2"), "5: not valid YAML"},
		{agent("password_hash: hunter2"), "5: agents.a.password_hash: "},
		{agent("password: x\n    password_hash: " + credential.New("x").Encode()), "3: .*keep one"},
		{agent("tables: {allow: []}"), "5: .*would allow every table"},
		{agent("tables:\n      allow:"), "6: .*would allow every table"},
		{agent("tables: [a]"), "5: .*key: value"},
		{agent("tables: {deny: [a b]}"), "5: .*not one table"},
		{agent("tables:\n      deny:\n        - a\n          - b"), "[78]: .*not one table"},
		{agent("tables: {deny: [“secrets”]}"), "5: .*curly"},
		{agent("tables: {deny: [secrets\u200b]}"), "5: .*invisible"},
		{agent("tables: {deny: [a.b.c]}"), "5: .*two parts"},
		{agent("functions: {allow: ['f(int)']}"), "5: .*no arguments"},
	} {
		_, err := config.Parse([]byte(test.text), "/etc/x/c.yaml")
		if got := fmt.Sprint(err); !regexp.MustCompile("^/etc/x/c.yaml:"+test.want).MatchString(got) || strings.Contains(got, "hunter2") {
			t.Errorf("%q:\n got %s\nwant %s", test.text, got, test.want)
		}
	}
}

func TestVariablesCarryAnyCharacter(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pieces := strings.Split(`@|:|/|?|#|%41|&|=| |'|"|\|é|}|${P}|, a: b|`+"\n", "|")
	for range 100 {
		password := ""
		for range 1 + random.IntN(8) {
			password += pieces[random.IntN(len(pieces))]
		}
		t.Setenv("P", password)
		t.Setenv("HOST", "db:7")
		t.Setenv("DSN", "mysql://u:p%40@db/crm")
		c := parse(t, `
databases:
  url: {dsn: "postgres://u:${P}@${HOST}/shop"}
  query: {dsn: "jdbc:mysql://db:7/shop?user=u&password=${P}"}
  keywords: {dsn: "host=db port=7 user=u password=${P}"}
  driver: {dsn: "u:${P}@tcp(${HOST})/shop"}
  whole: {dsn: ${DSN}}
agents: {a: {password: ${P}, principal: $${P}, databases: [url]}}`)
		for name, target := range c.Databases {
			if name == "whole" && target.Password != "p@" || name != "whole" && (string(target.Password) != password || target.Port != 7) {
				t.Fatalf("%s: %q became %q, port %d", name, password, string(target.Password), target.Port)
			}
		}
		if a := c.Agents["a"]; string(a.Password) != password || a.Principal != "${P}" {
			t.Fatalf("%q became %q, principal %q", password, string(a.Password), a.Principal)
		}
	}
}

func TestFilesBesideTheConfiguration(t *testing.T) {
	dir := t.TempDir()
	for name, text := range map[string]string{
		"c.yaml": "state_dir: state\ndatabases: {crm: {dsn_file: crm}}\nagents: {a: {password: '${SECRET}', databases: crm}}",
		"crm":    "\uFEFFmysql://u:${x}@db/crm\r\n",
	} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	path := filepath.Join(dir, "c.yaml")
	if got, err := config.LoadStateDir(path); err != nil || got != filepath.Join(dir, "state") {
		t.Errorf("without the secret, state_dir is %q, %v", got, err)
	}
	t.Setenv("SECRET", "x")
	if c, err := config.Load(path); err != nil || c.Databases["crm"].Password != "${x}" {
		t.Errorf("got %+v, %v", c, err)
	}
}

func TestHashFollowsPolicyAndNotSecrets(t *testing.T) {
	hash := parse(t, sample).Hash
	for _, test := range []struct {
		from, to string
		same     bool
	}{
		{"hunter2", "other", true}, {"0123", "other", true},
		{"5000", "5001", false}, {"deny", "allow", false}, {"café", "x", false}, {"@db", "@db2", false},
	} {
		if same := parse(t, strings.Replace(sample, test.from, test.to, 1)).Hash == hash; same != test.same {
			t.Errorf("changing %s: same hash is %t", test.from, same)
		}
	}
}

func TestDamagedFilesNeverCrash(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	const marks = "&*!|>?:-[]{},#'\"%@`\t\n <\\"
	refused := 0
	for range 2000 {
		data := []byte(sample)
		for range 1 + random.IntN(4) {
			data[random.IntN(len(data))] = marks[random.IntN(len(marks))]
		}
		if _, err := config.Parse(data[:len(data)-random.IntN(60)], "c.yaml"); err != nil {
			if refused++; !strings.HasPrefix(err.Error(), "c.yaml:") {
				t.Fatalf("%v names no file, for:\n%s", err, data)
			}
		}
	}
	if refused == 0 {
		t.Error("no damage was noticed")
	}
}

func TestPasswordCommand(t *testing.T) {
	read := func(keys string) (*config.Config, error) {
		return config.Parse([]byte("databases: {shop: {"+keys+"}}"), "/etc/gate/c.yaml")
	}
	c, err := read(`dsn: "mysql://u@db/shop", password_command: [./token, "a b", 007]`)
	if err != nil || !reflect.DeepEqual(c.Databases["shop"].PasswordCommand, []string{"/etc/gate/token", "a b", "007"}) {
		t.Errorf("got %+v, %v", c, err)
	}
	for keys, want := range map[string]string{
		`dsn: "mysql://u@db/shop", password_command: vault read x`:    "no shell",
		`dsn: "mysql://u@db/shop", password_command: []`:              "write a list",
		`dsn: "mysql://u:hunter2@db/shop", password_command: [token]`: "keep one",
	} {
		if _, err := read(keys); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v", keys, err)
		}
	}
}
