package evidence

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/mod/sumdb/note"

	"github.com/selectgate/selectgate/audit"
	"github.com/selectgate/selectgate/internal/evidence/logfile"
	"github.com/selectgate/selectgate/internal/testing/dbtest"
)

// A secondOpinion runs testdata/verify.py beside this package's own verification.
type secondOpinion struct {
	*testing.T
	python string
}

func newSecondOpinion(t *testing.T) secondOpinion {
	dbtest.SkipIfShort(t)
	home := filepath.Join(must(os.UserCacheDir()), "selectgate/clients/python")
	if _, err := os.Stat(filepath.Join(home, ".installed")); err != nil {
		dbtest.Missing(t, fmt.Errorf("%w; scripts/install-clients installs it", err))
	}
	return secondOpinion{t, filepath.Join(home, "bin/python")}
}

// expect requires that the script's answer on a state folder or a bundle begins with want, and that we agree.
func (s secondOpinion) expect(name, want, target string, trust logfile.Trust) {
	s.Helper()
	var ours error
	if bundle, err := os.ReadFile(target); err == nil {
		_, ours = VerifyBundle(s.Context(), bytes.NewReader(bundle), trust)
	} else {
		_, ours = run(target, &Scan{Trust: trust})
		target = logfile.Dir(target)
	}
	args := []string{"testdata/verify.py", s.file([]byte(trust.Key)), target}
	if trust.Checkpoint != "" {
		args = append(args, s.file([]byte(trust.Checkpoint)))
	}
	out, _ := exec.CommandContext(s.Context(), s.python, args...).CombinedOutput() // the text tells a fault from a crash
	if !strings.HasPrefix(string(out), want) || (ours == nil) != strings.HasPrefix(want, "ok") {
		s.Errorf("%s: want %q; the script says %s and we say %v", name, want, out, ours)
	}
}

func (s secondOpinion) file(content []byte) string {
	path := filepath.Join(s.TempDir(), "file")
	check(s, os.WriteFile(path, content, 0o600))
	return path
}

// A rotatedLog has three keys. fork is a copy from before the checkpoint kept, which went on otherwise.
type rotatedLog struct {
	dir, fork      string
	keys           []string
	kept, forkKept string
}

func newRotatedLog(t *testing.T) (l rotatedLog) {
	l.dir, l.fork = t.TempDir(), t.TempDir()
	synctest.Test(t, func(t *testing.T) { // so that no timer adds a checkpoint
		session := func(dir, sql string, rotate bool) string {
			log := open(t, dir, audit.Options{})
			hash := must(log.AddPolicy(documentWith(5)))
			for _, agent := range []string{"wren", "lark", "lark"} {
				call(log, audit.Intent{Actor: audit.Actor{Agent: agent}, SQL: sql, Policy: hash}, audit.OK)
			}
			if rotate {
				check(t, log.RotateKey("ann"))
			}
			check(t, log.Close())
			return must(logfile.Snap(dir)).Checkpoint
		}
		session(l.dir, "SELECT 'é'", true)
		check(t, os.CopyFS(l.fork, os.DirFS(l.dir)))
		l.kept, l.forkKept = session(l.dir, "SELECT 'damning'", false), session(l.fork, "SELECT 'harmless'", false)
		session(l.dir, "SELECT 3", true)
		session(l.fork, "SELECT 3", true)
	})
	l.keys = must(must(logfile.Snap(l.dir)).Keyring()).Keys
	return l
}

func TestAVerifierInPythonAgreesOnLogs(t *testing.T) {
	t.Parallel()
	s, l := newSecondOpinion(t), newRotatedLog(t)
	for _, key := range l.keys {
		s.expect("the log", "ok 48 15", l.dir, logfile.Trust{Key: key, Checkpoint: l.kept})
	}
	first := logfile.Trust{Key: l.keys[0]}
	s.expect("signed again", "fault: root", l.fork, logfile.Trust{Key: l.keys[0], Checkpoint: l.kept})
	s.expect("another log's key", "fault: chain", l.dir, keyOf(must(logfile.Snap(threeFiles(t)))))

	private, thief, _ := note.GenerateKey(rand.Reader, strings.Split(l.keys[0], "+")[0])
	forged := must(new(logfile.Tree).Sign(must(note.NewSigner(private)), time.Now()))
	files := must(logfile.Snap(l.dir)).Files
	path := func(dir string, file int) string { return pathOf(dir, files[file].First) }
	in := func(file int, change func([][]byte) [][]byte) func(string) error {
		return func(dir string) error { return rewrite(path(dir, file), change) }
	}
	remove := func(file int) func(string) error { return func(dir string) error { return os.Remove(path(dir, file)) } }
	edit := func(file, line int, old, replacement string) func(string) error {
		return in(file, func(l [][]byte) [][]byte { l[line] = reseal(l[line], old, replacement); return l })
	}
	for _, c := range []struct {
		name, fault string
		tamper      func(dir string) error
	}{
		{"an edit", "crc", in(2, func(l [][]byte) [][]byte { l[7] = bytes.Replace(l[7], []byte("damning"), nil, 1); return l })},
		{"an edit with a new checksum", "root", edit(2, 7, "damning", "x")},
		{"an edited policy", "root", edit(2, 3, `max_rows\":5`, `max_rows\":6`)},
		{"a deletion", "seq", in(2, func(l [][]byte) [][]byte { return slices.Delete(l, 7, 9) })},
		{"a repetition", "seq", in(2, func(l [][]byte) [][]byte { return slices.Insert(l, 7, l[7]) })},
		{"a reordering", "seq", in(2, func(l [][]byte) [][]byte { l[7], l[9] = l[9], l[7]; return l })},
		{"a file cut short", "torn", in(2, func(l [][]byte) [][]byte { return append(l[:7], l[7][:20]) })},
		{"no first file", "the start is missing", remove(0)},
		{"no middle file", "seq", remove(2)},
		{"no last line", "a checkpoint is not reached", in(4, func(l [][]byte) [][]byte { return l[:len(l)-1] })},
		{"the last rotation undone", "signature", remove(4)},
		{"a handover to a thief", "signature", edit(4, 0, "next-key "+l.keys[2], "next-key "+thief)},
		{"a handover dropped from a file", "format", edit(2, 0, `"keys"`, `"other"`)},
		{"a handover altered in a file", "keys", edit(2, 0, "time 2000", "time 2001")},
		{"a thief's checkpoint", "signature", func(dir string) error {
			return os.WriteFile(filepath.Join(logfile.Dir(dir), logfile.CheckpointFile), forged, 0o600)
		}},
		{"an hour with no signature", "unsigned", in(4, func(l [][]byte) [][]byte {
			intent := logfile.AppendKind(nil, logfile.KindIntent)
			return append(l, logfile.AppendLine(nil, 48, time.Now(), intent), logfile.AppendLine(nil, 49, time.Now().Add(time.Hour), intent))
		})},
	} {
		dir := copyOf(t, l.dir)
		check(t, c.tamper(dir))
		s.expect(c.name, "fault: "+c.fault, dir, first)
	}
}

func TestAVerifierInPythonAgreesOnBundles(t *testing.T) {
	t.Parallel()
	s, l := newSecondOpinion(t), newRotatedLog(t)
	wren, trust := Filter{Agents: []string{"wren"}}, logfile.Trust{Key: l.keys[0], Checkpoint: l.kept}
	bundle := must(provingBundle(t, l.dir, wren, l.kept))
	for _, key := range l.keys {
		s.expect("the bundle", "ok 9 3", s.file(bundle), logfile.Trust{Key: key, Checkpoint: l.kept})
	}
	s.expect("signed again", "fault: not consistent", s.file(must(provingBundle(t, l.fork, wren, l.forkKept))), trust)
	s.expect("with no proof", "fault: no consistency proof", s.file(bundleOf(t, l.dir, wren, false)), trust)
	s.expect("another log's key", "fault: chain", s.file(bundle), keyOf(must(logfile.Snap(threeFiles(t)))))

	lines := slices.Collect(bytes.Lines(bundle))
	for _, c := range []struct{ fault, marker, old, replacement string }{
		{"root", "SELECT 3", "SELECT 3", "SELECT 4"},
		{"not consistent", "max_rows", `max_rows\":5`, `max_rows\":6`},
		{"signature", `"bundle"`, "next-key " + l.keys[1], "next-key " + l.keys[1] + `\nmore`},
		{"signature", `"bundle"`, `\n48\n`, `\n47\n`},
		{"members", `"proof"`, `"first"`, `"sql":"DROP","first"`},
		{"proof", `"proof"`, `"first":0`, `"first":2`},
		{"seq", "damning", "", ""}, // the line is left out
	} {
		changed := slices.Clone(lines)
		at := slices.IndexFunc(lines, func(line []byte) bool { return bytes.Contains(line, []byte(c.marker)) })
		if changed[at] = nil; c.old != "" {
			changed[at] = reseal(lines[at], c.old, c.replacement)
		}
		s.expect(c.marker+" "+c.replacement, "fault: "+c.fault, s.file(bytes.Join(changed, nil)), trust)
	}
}

func TestAVerifierInPythonAcceptsEachFormatsSample(t *testing.T) {
	t.Parallel()
	s := newSecondOpinion(t)
	for _, dir := range []string{"testdata/format-1", "testdata/format-2"} {
		key := keyOf(must(logfile.Snap(dir)))
		s.expect(dir, "ok", dir, key)
		s.expect(dir, "ok", dir+"/wren.bundle", key)
	}
}

// The files under testdata/format-2 must never be changed.
func TestFormat2StillOpens(t *testing.T) {
	dir := copyOf(t, "testdata/format-2")
	trust := logfile.Trust{Key: must(logfile.ReadKept(dir + "/first-key")), Checkpoint: must(logfile.ReadCheckpoint(dir + "/earlier-checkpoint"))}
	_, err := VerifyBundle(t.Context(), bytes.NewReader(must(os.ReadFile(dir+"/wren.bundle"))), trust)
	extend(t, dir, "later", 1, true)
	scan := Scan{Trust: trust, Policies: Policies{}}
	found, scanErr := run(dir, &scan)
	if err := errors.Join(err, scanErr); err != nil || len(found.Rotations) != 3 || found.Calls != 10 || len(scan.Policies) != 1 {
		t.Errorf("got %+v with %d policies, %v", found, len(scan.Policies), err)
	}
}
