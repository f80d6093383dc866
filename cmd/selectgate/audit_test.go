package main

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"go.uber.org/zap"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"

	"github.com/selectgate/selectgate/audit"
	"github.com/selectgate/selectgate/internal/config"
	"github.com/selectgate/selectgate/internal/gate"
	"github.com/selectgate/selectgate/internal/server/admin"
)

// auditFixture copies a small log, and returns a function that runs `audit` commands on it.
func auditFixture(t *testing.T) (dir string, run func(wantStatus int, line string, want ...string) string) {
	dir = t.TempDir()
	if err := os.CopyFS(dir, os.DirFS("../../internal/evidence/testdata/format-1")); err != nil {
		t.Fatal(err)
	}
	auditWrite(t, filepath.Join(dir, "selectgate.yaml"), "state_dir: .\n")
	t.Setenv("SELECTGATE_CONFIG", filepath.Join(dir, "selectgate.yaml"))
	return dir, func(wantStatus int, line string, want ...string) string {
		t.Helper()
		var stdout, stderr strings.Builder
		cmd := auditCommand()
		cmd.SilenceUsage = true
		cmd.SetOut(&stdout)
		cmd.SetErr(&stderr)
		cmd.SetArgs(strings.Fields(strings.ReplaceAll(line, "DIR", dir)))
		status, err := 0, cmd.ExecuteContext(t.Context())
		if _, usage := errors.AsType[usageError](err); usage {
			status = 2
		} else if err != nil {
			status = 1
		}
		all := stdout.String() + stderr.String()
		if status != wantStatus {
			t.Errorf("audit %s: status %d, want %d:\n%s", line, status, wantStatus, all)
		}
		for _, part := range want {
			if !strings.Contains(all, part) {
				t.Errorf("audit %s: %q is not in:\n%s", line, part, all)
			}
		}
		return stdout.String()
	}
}

func auditWrite(t *testing.T, path, text string) {
	t.Helper()
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
}

func TestAuditExportSelects(t *testing.T) {
	_, run := auditFixture(t)
	before := run(0, "verify --json", `"verified": true`)
	for line, want := range map[string]int{
		"export": 5, "export --prepares": 6, "export --format csv": 6, "export --format ocsf --verdict refused": 1,
		"export --agent lark --agent nobody": 2, "export --table orders --principal analytics --database shop": 2,
		"export --since 2026-03-04 --until 2026-03-04": 5, "export --until 2026-03-04T10:00:00+01:00": 0,
		"export --agent nobody,lark": 2, `export --agent "nobody,lark"`: 0, `export --table items,"orders" --principal "analytics" --database crm,shop`: 2,
		"export --events --agent wren": 1, "export --state-dir DIR --output DIR/out.jsonl": 0,
	} {
		if got := strings.Count(run(0, line, "not recorded", "UTC"), "\n"); got != want {
			t.Errorf("audit %s: %d lines, want %d", line, got, want)
		}
	}
	if got := run(0, "tail --follow=false -n 3 --agent wren --redact", "refused (write)", `["?"]`); strings.Count(got, "\n") != 3 {
		t.Errorf("tail printed:\n%s", got)
	}
	run(0, "tail --follow=false --events --json", `"type":"halt"`)
	if run(0, "verify --json") != before {
		t.Error("reading the log changed it")
	}
}

func TestAuditExportTakesItsFormatFromTheFilesName(t *testing.T) {
	dir, run := auditFixture(t)
	for _, c := range []struct{ name, flags, start string }{
		{"a.html", "", "<!DOCTYPE"}, {"b.CSV", "", "\ufefftime,"}, {"c.txt", "", `{"time"`}, {"d.csv", "--format jsonl", `{"time"`},
	} {
		run(0, "export --output DIR/"+c.name+" "+c.flags)
		if got, err := os.ReadFile(filepath.Join(dir, c.name)); !strings.HasPrefix(string(got), c.start) {
			t.Errorf("%s %s begins %.20q: %v", c.name, c.flags, got, err)
		}
	}
}

func TestAuditWrongUsageNamesTheFix(t *testing.T) {
	_, run := auditFixture(t)
	run(2, "export --format xml", "jsonl, csv, ocsf, html")
	run(2, "export --since 30", "24h")
	run(2, "export --since 2026-02-01 --until 2026-01-01", "not before")
	run(2, "export --table orders,it%", "wildcard")
	run(2, "export --agent wren,", "empty name")
	run(2, "tail --follow=false --session=", "empty name")
	run(2, "export --principal cn=ann,ou=sales", `'"cn=ann,ou=sales"'`)
	run(2, "export --verdict allowed,refused", "allowed or refused")
	run(2, "export --verdict denied", "allowed or refused")
	run(2, "export --events --table orders", "--events")
	run(2, "export --bundle DIR/b --redact", "audit.literals")
	run(2, "export --bundle DIR/b --format csv", "own format")
	run(2, "verify --bundle DIR/wren.bundle", "--key")
	run(2, "verify --key DIR/audit.key", "audit key")
	run(2, "tail -n -1", "--lines")
	run(1, "verify --state-dir DIR/nowhere", "no audit log")
	run(1, "verify --checkpoint /dev/null", "no checkpoint")
	run(1, "export --output DIR/nowhere/out", "nowhere/out")
}

func TestAuditBundleVerifiesWithOnlyTheKey(t *testing.T) {
	dir, run := auditFixture(t)
	key := run(0, "key")
	auditWrite(t, filepath.Join(dir, "pub"), key)
	run(0, "export --verdict refused --bundle DIR/some", "1 call")
	run(0, "export --events --bundle DIR/events", "0 calls")
	if err := os.RemoveAll(filepath.Join(dir, "audit")); err != nil {
		t.Fatal(err)
	}
	t.Setenv("SELECTGATE_CONFIG", filepath.Join(dir, "none.yaml"))
	run(0, "verify --bundle DIR/some --key "+key, "1 call", "proves what is in it, not that nothing was left out")
	run(0, "verify --bundle DIR/events --key DIR/pub --json", `"complete": false`)
	run(1, "verify --bundle DIR/pub --key DIR/pub", "DAMAGED")
}

func TestAuditTakesFilesThatHaveBeenThroughWindows(t *testing.T) {
	dir, run := auditFixture(t)
	crlf := func(text string) string { return strings.ReplaceAll(text, "\n", "\r\n") }
	for _, encoding := range []encoding.Encoding{unicode.UTF8BOM, unicode.UTF16(unicode.LittleEndian, unicode.UseBOM)} {
		for _, flag := range []string{"", " --json"} {
			for _, command := range []string{"key", "checkpoint"} {
				text, err := encoding.NewEncoder().String(crlf(run(0, command+flag)))
				if err != nil {
					t.Fatal(err)
				}
				auditWrite(t, filepath.Join(dir, command), text)
			}
			run(0, "verify --key DIR/key --checkpoint DIR/checkpoint", "extends the checkpoint")
		}
	}
	auditWrite(t, filepath.Join(dir, "mailed"), crlf(run(0, "export --bundle -")))
	run(1, "verify --bundle DIR/mailed --key DIR/key", "CRLF")
}

func TestAuditDamageGivesStatus1(t *testing.T) {
	dir, run := auditFixture(t)
	auditWrite(t, filepath.Join(dir, "mailed"), strings.ReplaceAll(strings.TrimSpace(run(0, "checkpoint")), "\n", "\r\n"))
	auditWrite(t, filepath.Join(dir, "json"), run(0, "checkpoint --json"))
	run(0, "verify --checkpoint DIR/mailed", "extends the checkpoint")
	run(0, "verify --checkpoint DIR/json", "extends the checkpoint")

	files, _ := filepath.Glob(filepath.Join(dir, "audit", "*.jsonl"))
	content, err := os.ReadFile(files[0])
	if err != nil {
		t.Fatal(err)
	}
	auditWrite(t, files[0], strings.Replace(string(content), "SELECT * FROM orders", "SELECT 2", 1))
	run(1, "verify", "DAMAGED: record ", "edited", filepath.Base(files[0]))
	run(1, "verify --json", `"verified": false`, `"kind": "edited"`)
	run(1, "export", "SELECT 1", "damaged")
	run(1, "export --bundle DIR/never", "damaged")
	if _, err := os.Stat(filepath.Join(dir, "never")); err == nil {
		t.Error("a bundle of the damaged log was left behind")
	}
}

func TestAuditVerifyNamesALossAndChecksTheRest(t *testing.T) {
	dir, run := auditFixture(t)
	log, err := audit.Open(dir, audit.Options{})
	if err != nil {
		t.Fatal(err)
	}
	if err := errors.Join(os.Remove(filepath.Join(dir, "audit", "0000000000000033.jsonl")), log.Close()); err != nil {
		t.Fatal(err)
	}
	run(1, "verify", "records 33 to 34 are gone", "went on at record 35", "33.jsonl was removed or renamed", "signatures hold for 27 records")
	run(1, "export --bundle DIR/all", "after the damage")
	run(0, "export --events --bundle DIR/later --since "+time.Now().Add(time.Second).Format(time.RFC3339))
	run(0, "verify --bundle DIR/later --key DIR/audit/public-key")
}

func TestAuditExportIsRecordedByARunningGateway(t *testing.T) {
	dir, run := auditFixture(t)
	path := filepath.Join(dir, "selectgate.yaml")
	auditWrite(t, path, "state_dir: .\ndatabases: {shop: {dsn: 'postgres://reader@/shop?host="+dir+"'}}\nagents: {wren: {databases: [shop]}}\n")
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	cfg, err := config.Load(path)
	check(err)
	log, err := audit.Open(dir, audit.Options{})
	check(err)
	g, err := gate.New(cfg, log, zap.NewNop())
	check(err)
	socket, err := admin.Listen(dir, g, nil, zap.NewNop())
	check(err)
	defer func() { check(errors.Join(socket.Close(), g.Close(), log.Close())) }()

	run(0, "export --agent wren --format csv")
	run(0, "export --events", `"type":"export"`, `"format":"csv"`, `"selection":"agent wren"`)
	run(0, "export --bundle DIR/live")
	run(0, "verify --bundle DIR/live --key DIR/audit/public-key", "5 calls")

	first := run(0, "key")
	if run(0, "key --rotate") == first {
		t.Error("the running gateway kept its key")
	}
	run(0, "verify --key "+first, "changed 1 time")
}

func TestAuditKeyRotatesAndBundlesProveTheirPast(t *testing.T) {
	dir, run := auditFixture(t)
	first := run(0, "key")
	auditWrite(t, filepath.Join(dir, "kept"), run(0, "checkpoint"))
	second := run(0, "key --rotate", "key 2 of the log")
	run(0, "key --json", `"previous_key": "`+strings.TrimSpace(first), `"key": "`+strings.TrimSpace(second))
	run(0, "export --events", `"type":"key_rotate"`, `"operator":"`+admin.Operator())
	for _, older := range []string{"kept", "wren.bundle"} {
		run(0, "export --agent lark --bundle DIR/next --checkpoint DIR/"+older, "--checkpoint "+dir)
		for _, key := range []string{first, second} {
			run(0, "verify --checkpoint DIR/"+older+" --key "+key, "extends the checkpoint")
			run(0, "verify --bundle DIR/next --checkpoint DIR/"+older+" --key "+key, "extends the checkpoint")
		}
	}
	run(1, "export --bundle DIR/never --checkpoint DIR/expired-checkpoint", "use a newer one")
	run(1, "key --rotate --state-dir DIR/nowhere", "no audit log")
}
