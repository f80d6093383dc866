package statefile

import (
	"errors"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestWhatIsWrittenIsReadBackAndPrivate(t *testing.T) {
	path := filepath.Join(t.TempDir(), "state.json")
	var got map[string]string
	if err := Read(path, 1, &got); err != nil || got != nil {
		t.Fatalf("a missing file gave %v, %v", got, err)
	}
	must(t, os.WriteFile(path+".new", []byte("left by a crash"), 0o644))
	want := map[string]string{"a": "<é> & \u2028"}
	must(t, Write(path, 1, want))
	must(t, Read(path, 1, &got))
	info, err := os.Stat(path)
	must(t, err)
	if !maps.Equal(got, want) || info.Mode().Perm() != 0o600 {
		t.Errorf("read %v from a file of mode %v", got, info.Mode())
	}
}

func TestDamageIsNeverTakenForState(t *testing.T) {
	path := filepath.Join(t.TempDir(), "state.json")
	must(t, Write(path, 1, map[string]int{"spent": 900}))
	content, err := os.ReadFile(path)
	must(t, err)
	good := string(content)
	for name, c := range map[string]struct{ content, want string }{
		"empty":         {"", "damaged"},
		"cut short":     {good[:len(good)-4], "damaged"},
		"null":          {"null", "damaged"},
		"empty object":  {"{}", "damaged"},
		"digit changed": {strings.Replace(good, ":900", ":100", 1), "checksum"},
		"newer version": {strings.Replace(good, `"version":1`, `"version":2`, 1), "newer selectgate"},
	} {
		must(t, os.WriteFile(path, []byte(c.content), 0o600))
		var got map[string]int
		if err := Read(path, 1, &got); err == nil || !strings.Contains(err.Error(), c.want) || !strings.Contains(err.Error(), path) {
			t.Errorf("%s: got %v, %v", name, got, err)
		}
	}
}

func TestRewriteKeepsModeAndLinkAndNeedsConfirming(t *testing.T) {
	dir := t.TempDir()
	file, link := filepath.Join(dir, "file"), filepath.Join(dir, "link")
	must(t, os.WriteFile(file, []byte("old"), 0o600))
	must(t, os.Chmod(file, 0o640))
	must(t, os.Symlink(file, link))
	for _, c := range []struct {
		verdict error
		want    string
	}{{errors.New("invalid"), "old"}, {nil, "new"}} {
		err := Rewrite(link, []byte("new"), func() error { return c.verdict })
		content, _ := os.ReadFile(file)
		info, _ := os.Stat(file)
		entries, _ := os.ReadDir(dir)
		if !errors.Is(err, c.verdict) || string(content) != c.want || info.Mode().Perm() != 0o640 || len(entries) != 2 {
			t.Errorf("got %v, content %q, mode %v, files %v", err, content, info.Mode(), entries)
		}
	}
}
