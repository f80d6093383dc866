package main

import (
	"bytes"
	"encoding/csv"
	"encoding/json"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/config"
	"github.com/selectgate/selectgate/internal/evidence"
	"github.com/selectgate/selectgate/internal/gate/budget"
	"github.com/selectgate/selectgate/internal/gate/login"
	"github.com/selectgate/selectgate/internal/server"
	"github.com/selectgate/selectgate/internal/testing/dbtest"
	"github.com/selectgate/selectgate/internal/testing/testdb"
	"github.com/selectgate/selectgate/internal/testing/testgate"
)

// What the release printed as it wrote testdata/release.
const (
	releasedKey  = "selectgate/01MB1CXRHMM3N0T9V8TW2ARHVX+dd69a3a1+AXK3XNVevhutKUo6IKr/Y2Z1A+ZWhSx7Sb/WDfs+x9x7"
	annsToken    = "wren-bwnogbd7nwvn"
	revokedToken = "wren-dy2aogrehtai"
)

var releasedPasswords = map[string]string{
	"wren": "sgwpnx3qgiidydkhm7johczbhsmd", "lark": "sgzusv3i57x36y36w4flbyxcpzky", "crow": "sggeqcahrudrobin242jdw6shxt6",
	annsToken: "sgzase6axufwntzpv4lkrmxunssk", revokedToken: "sgvnhiwzbkpx3pw35tbglvnh7vgi",
}

// A release is a copy of testdata/release, with the modes that git does not keep.
type release struct {
	t   *testing.T
	dir string
}

func copyRelease(t *testing.T) release {
	r := release{t, t.TempDir()}
	r.check(os.CopyFS(r.dir, os.DirFS("testdata/release")))
	r.check(filepath.WalkDir(r.dir, func(path string, entry fs.DirEntry, err error) error {
		if r.check(err); entry.IsDir() {
			return os.Chmod(path, 0o700)
		}
		return os.Chmod(path, 0o600)
	}))
	t.Setenv("SHOP_DSN", "postgres://reader@/shop?host="+r.dir)
	return r
}

func (r release) check(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r release) path(name string) string { return filepath.Join(r.dir, name) }

func (r release) read(name string) []byte {
	data, err := os.ReadFile(r.path(name))
	r.check(err)
	return data
}

func (r release) config() *config.Config {
	cfg, err := config.Load(r.path("selectgate.yaml"))
	r.check(err)
	return cfg
}

// run runs a command that must succeed, and returns its standard output.
func (r release) run(args ...string) []byte {
	r.t.Helper()
	var out, notes bytes.Buffer
	root := rootCommand()
	root.SetArgs(args)
	root.SetOut(&out)
	root.SetErr(&notes)
	if err := root.ExecuteContext(r.t.Context()); err != nil {
		r.t.Fatalf("%v: %v\n%s%s", args, err, &out, &notes)
	}
	return out.Bytes()
}

func (r release) audit(args ...string) []byte {
	r.t.Helper()
	return r.run(slices.Concat([]string{"audit"}, args, []string{"--config", r.path("selectgate.yaml")})...)
}

func TestTheReleasesLogVerifiesAndExportsAsItDid(t *testing.T) {
	r := copyRelease(t)
	r.audit("verify", "--key", releasedKey, "--checkpoint", r.path("earlier-checkpoint"))
	r.run("audit", "verify", "--bundle", r.path("wren.bundle"), "--key", releasedKey)

	for file, flags := range map[string][]string{"calls.jsonl": nil, "events.jsonl": {"--events"}, "calls.ocsf": {"--format", "ocsf"}} {
		then, now := slices.Collect(bytes.Lines(r.read(file))), slices.Collect(bytes.Lines(r.audit(append([]string{"export"}, flags...)...)))
		if len(now) != len(then) {
			t.Fatalf("%s had %d lines, and has %d", file, len(then), len(now))
		}
		for i := range then {
			var old, current any
			r.check(json.Unmarshal(then[i], &old))
			r.check(json.Unmarshal(now[i], &current))
			if !holdsAll(current, old) {
				t.Errorf("%s had\n%sand has\n%s", file, then[i], now[i])
			}
		}
	}
	then, err := csv.NewReader(bytes.NewReader(r.read("calls.csv"))).ReadAll()
	r.check(err)
	now, err := csv.NewReader(bytes.NewReader(r.audit("export", "--format", "csv"))).ReadAll()
	r.check(err)
	if !slices.EqualFunc(now, then, func(now, then []string) bool { return len(now) >= len(then) && slices.Equal(now[:len(then)], then) }) {
		t.Errorf("the CSV was\n%q\nand is\n%q", then, now)
	}
}

// holdsAll compares decoded JSON, in which an object may have gained members.
func holdsAll(current, old any) bool {
	members, isObject := old.(map[string]any)
	if !isObject {
		return reflect.DeepEqual(current, old)
	}
	present, _ := current.(map[string]any)
	for key, value := range members {
		if now, ok := present[key]; !ok || !holdsAll(now, value) {
			return false
		}
	}
	return true
}

func TestEveryConfigKeyOfTheReleaseLoads(t *testing.T) {
	r := copyRelease(t)
	cfg, err := config.Load(r.path("every-key.yaml"))
	r.check(err)
	if limits := cfg.Agents["wren"].Limits; limits.MaxRows != 100 || limits.BytesPerHour != 1e9 || !limits.Truncate || cfg.Databases["crm"].Dialect != classify.MySQL {
		t.Errorf("got %+v", limits)
	}
}

// Tokens and spending run out, so this test goes back to the minute in which they were saved.
func TestTheReleasesTokensAndBudgetsAreKept(t *testing.T) {
	r := copyRelease(t)
	cfg := r.config()
	synctest.Test(t, func(t *testing.T) {
		r.t = t
		time.Sleep(time.Until(time.Date(2026, 12, 29, 17, 18, 0, 0, time.UTC)))
		logins, err := login.Open(cfg.StateDir)
		r.check(err)
		r.check(logins.Configure(cfg.Agents))
		for user, want := range map[string]bool{"wren": true, annsToken: true, revokedToken: false, "crow": false} {
			if found, known := logins.Lookup(user); want != (known && logins.Valid(found) && found.Hash.CheckPassword(releasedPasswords[user])) {
				t.Errorf("whether %s can log in should be %t", user, want)
			}
		}
		if token, _ := logins.Lookup(annsToken); token.Principal != "ann" || token.Agent != "wren" {
			t.Errorf("the token is %+v", token)
		}
		ledger, err := budget.Open(cfg.StateDir)
		r.check(err)
		if usage := ledger.Account("wren", cfg.Agents["wren"].Limits).Usage(); usage.Rows.Used != 9 || usage.Bytes.Used != 114 || usage.Refusals.Used != 2 {
			t.Errorf("wren has used %+v", usage)
		}
		r.check(ledger.Close())
	})
}

func TestAGatewayGoesOnFromTheReleasesState(t *testing.T) {
	db := dbtest.Start(t, testdb.Postgres15, testdb.Options{})
	dbtest.Shop(t, db)
	r := copyRelease(t)
	t.Setenv("SHOP_DSN", db.DSN("shop"))
	cfg := r.config()
	cfg.Listen.Postgres = "127.0.0.1:0"

	// As after a power failure, the last call is only in the journal.
	const lastFile = "selectgate-state/audit/0000000000000036.jsonl"
	last := r.read(lastFile)
	r.check(os.Truncate(r.path(lastFile), int64(bytes.Index(last, []byte("before the crash")))))

	running, err := server.Start(t.Context(), cfg, server.Options{Log: zap.NewNop()})
	r.check(err)
	defer func() { _ = running.Close() }()
	g := &testgate.Gateway{Dialect: classify.Postgres, Addr: running.Address(classify.Postgres)}
	for _, c := range []struct{ user, sql, want string }{
		{"wren", "SELECT 'after the upgrade' FROM orders", ""},
		{"wren", "SELECT * FROM secrets", "selectgate: table: "},
		{"lark", "SELECT 1", "selectgate: halted: "},
		{"crow", "SELECT 1", "password authentication failed"},
		{revokedToken, "SELECT 1", "password authentication failed"},
	} {
		_, err := g.OpenAs(t, c.user, releasedPasswords[c.user]).ExecContext(t.Context(), c.sql)
		if (err == nil) != (c.want == "") || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s, %s: got %v, want %q", c.user, c.sql, err, c.want)
		}
	}
	r.check(running.Close())

	r.audit("verify", "--key", releasedKey, "--checkpoint", r.path("earlier-checkpoint"))
	calls, err := evidence.Calls(cfg.StateDir, evidence.Filter{})
	r.check(err)
	for _, text := range []string{"ORDER BY id LIMIT 7", "before the crash", "after the upgrade"} {
		if !slices.ContainsFunc(calls, func(call evidence.Call) bool { return strings.Contains(call.SQL, text) }) {
			t.Errorf("the log has no call with %q", text)
		}
	}
}
