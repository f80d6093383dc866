package doctor

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/selectgate/selectgate/internal/config"
	"github.com/selectgate/selectgate/internal/config/dsn"
	"github.com/selectgate/selectgate/internal/upstream"
)

func TestPermissions(t *testing.T) {
	for _, test := range []struct {
		name, path    string
		mode          os.FileMode
		state, config Severity
	}{
		{"private", "state", 0o700, OK, OK},
		{"readable folder", "state", 0o755, Note, OK},
		{"world-writable folder", "state", 0o777, Problem, OK},
		{"group-writable log folder", "state/audit", 0o770, Problem, OK},
		{"writable log file", "state/audit/1.jsonl", 0o666, Problem, OK},
		{"writable folder above", ".", 0o777, Problem, Problem},
		{"sticky folder above", ".", 0o777 | os.ModeSticky, OK, OK},
		{"readable configuration", "c.yaml", 0o644, OK, Note},
		{"writable configuration", "c.yaml", 0o660, OK, Problem},
	} {
		t.Run(test.name, func(t *testing.T) {
			dir, link := t.TempDir(), filepath.Join(t.TempDir(), "link")
			for _, err := range []error{
				os.MkdirAll(filepath.Join(dir, "state/audit"), 0o700), os.WriteFile(filepath.Join(dir, "state/audit/1.jsonl"), nil, 0o600),
				os.WriteFile(filepath.Join(dir, "c.yaml"), nil, 0o600), os.Symlink(filepath.Join(dir, "state"), link), os.Chmod(filepath.Join(dir, test.path), test.mode),
			} {
				if err != nil {
					t.Fatal(err)
				}
			}
			if got := checkStateDir(link); got.Severity != test.state {
				t.Errorf("want %s: %+v", test.state, got)
			}
			if got := checkConfigFile(&config.Config{Path: filepath.Join(dir, "c.yaml")}); got.Severity != test.config {
				t.Errorf("want %s: %+v", test.config, got)
			}
		})
	}
}

func TestFreeSpace(t *testing.T) {
	for free, want := range map[uint64]Severity{0: Problem, 63 << 20: Problem, 64 << 20: Warning, 1<<30 - 1: Warning, 1 << 30: OK} {
		if got := judgeSpace(free); got.Severity != want {
			t.Errorf("%d bytes: %+v", free, got)
		}
	}
	if got := checkSpace(filepath.Join(t.TempDir(), "not/yet")); !strings.Contains(got.Summary, "MiB are free") {
		t.Errorf("for a folder that is not there yet: %+v", got)
	}
}

// No test connects off loopback, so these are judged from what an inspection would say.
func TestTLSAndVersionAreJudged(t *testing.T) {
	for _, test := range []struct {
		host, mode   string
		encrypted    bool
		major        int
		tls, version Severity
	}{
		{"db.example", "verify-full", true, 15, OK, OK},
		{"db.example", "require", true, 13, Warning, Warning},
		{"db.example", "prefer", false, 19, Problem, Note},
		{"localhost", "disable", false, 18, OK, OK},
	} {
		e := exam{
			Inspection: &upstream.Inspection{Product: upstream.PostgreSQL, Major: test.major, Minor: 3, Encrypted: test.encrypted},
			target:     dsn.Target{Host: test.host, TLS: dsn.TLS{Mode: test.mode}},
		}
		if tls, version := e.checkTLS(), e.checkVersion(); tls.Severity != test.tls || version.Severity != test.version {
			t.Errorf("%+v gives %+v and %+v", test, tls, version)
		}
	}
}

func TestNamesCannotSteerTheTerminal(t *testing.T) {
	const name = "x\x1b[2J\nok       forged"
	var out strings.Builder
	if err := (Report{{ID: name, Severity: Problem, Summary: name, Details: []string{name}, Fix: name, SQL: []string{name}}}).Print(&out); err != nil {
		t.Fatal(err)
	}
	if strings.Contains(out.String(), "\x1b") || strings.Contains(out.String(), "\nok") {
		t.Errorf("%q", out.String())
	}
}
