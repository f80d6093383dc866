package evidence

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	random "math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/mod/sumdb/note"

	"github.com/selectgate/selectgate/audit"
	"github.com/selectgate/selectgate/internal/evidence/logfile"
)

// threeFiles writes records 0 to 10, 11 to 21 and 22 to 32: in each file a header, a checkpoint, four
// calls, which the agents wren and lark make in turn, and a checkpoint.
func threeFiles(t *testing.T) (dir string) {
	dir = t.TempDir()
	synctest.Test(t, func(t *testing.T) { // so that no timer adds a checkpoint
		for file := range 3 {
			log := open(t, dir, audit.Options{})
			for i := range 4 {
				actor := audit.Actor{Agent: []string{"wren", "lark"}[i%2]}
				call(log, audit.Intent{Actor: actor, SQL: fmt.Sprintf("SELECT %d%d", file, i)}, audit.OK)
			}
			check(t, log.Close())
		}
	})
	return dir
}

func keyOf(snapshot *logfile.Snapshot) logfile.Trust { return logfile.Trust{Key: snapshot.PublicKey} }

func pathOf(dir string, first int64) string {
	return filepath.Join(logfile.Dir(dir), logfile.FileName(first))
}

func rewrite(path string, change func(lines [][]byte) [][]byte) error {
	lines := slices.Collect(bytes.Lines(must(os.ReadFile(path))))
	return os.WriteFile(path, bytes.Join(change(lines), nil), 0o600)
}

// reseal edits a line as someone would who knows how the checksum is made.
func reseal(line []byte, old, replacement string) []byte {
	body, _, _ := bytes.Cut(line, []byte(`,"crc":"`))
	return logfile.Seal(bytes.Replace(body, []byte(old), []byte(replacement), 1), 0)
}

func damageOf(dir string, trust logfile.Trust) *logfile.Damage {
	summary, _ := run(dir, &Scan{Trust: trust})
	return summary.Damage
}

func TestVerifyNamesTheFirstDamage(t *testing.T) {
	original := threeFiles(t)
	private, _, _ := note.GenerateKey(rand.Reader, must(must(logfile.Snap(original)).Published()).Origin)
	forged := must(new(logfile.Tree).Sign(must(note.NewSigner(private)), time.Now()))
	in := func(first int64, change func([][]byte) [][]byte) func(string) error {
		return func(dir string) error { return rewrite(pathOf(dir, first), change) }
	}
	remove := func(first int64) func(string) error {
		return func(dir string) error { return os.Remove(pathOf(dir, first)) }
	}
	for _, c := range []struct {
		name   string
		damage func(dir string) error
		kind   string
		record int64
	}{
		{"edit", in(11, func(l [][]byte) [][]byte { l[4] = bytes.Replace(l[4], []byte("lark"), []byte("wren"), 1); return l }), logfile.Edited, 15},
		{"edit with a new checksum", in(11, func(l [][]byte) [][]byte { l[4] = reseal(l[4], "lark", "wren"); return l }), logfile.Rewritten, 12},
		{"edit of the last record", in(22, func(l [][]byte) [][]byte { l[10] = reseal(l[10], "2000", "2001"); return l }), logfile.Rewritten, 32},
		{"deletion", in(11, func(l [][]byte) [][]byte { return slices.Delete(l, 4, 6) }), logfile.Deleted, 15},
		{"reordering", in(11, func(l [][]byte) [][]byte { l[2], l[6] = l[6], l[2]; return l }), logfile.Reordered, 13},
		{"repetition", in(11, func(l [][]byte) [][]byte { return slices.Insert(l, 5, l[4]) }), logfile.Inserted, 16},
		{"blank line", in(0, func(l [][]byte) [][]byte { return slices.Insert(l, 5, []byte("\n")) }), logfile.Edited, 5},
		{"later format", in(22, func(l [][]byte) [][]byte { l[0] = reseal(l[0], `"v":1`, `"v":2`); return l }), logfile.Unprovable, 22},
		{"first file removed", remove(0), logfile.FileMissing, 0},
		{"middle file removed", remove(11), logfile.FileMissing, 11},
		{"last file removed", remove(22), logfile.Truncated, 22},
		{"file emptied", in(11, func([][]byte) [][]byte { return nil }), logfile.Truncated, 11},
		{"last line removed", in(22, func(l [][]byte) [][]byte { return l[:10] }), logfile.Truncated, 32},
		{"middle file torn", in(11, func(l [][]byte) [][]byte { l[10] = l[10][:20]; return l }), logfile.Truncated, 21},
		{"checkpoint record by another key", in(11, func(l [][]byte) [][]byte {
			l[10] = logfile.AppendLine(nil, 21, time.Now(), logfile.AppendText(logfile.AppendKind(nil, "checkpoint"), "note", string(forged)))
			return l
		}), logfile.Forged, 21},
		{"checkpoint record altered", in(11, func(l [][]byte) [][]byte { l[10] = reseal(l[10], `\n21\n`, `\n20\n`); return l }), logfile.Forged, 21},
		{"checkpoint record replayed", in(11, func(l [][]byte) [][]byte { l[10] = reseal(l[1], `"seq":12`, `"seq":21`); return l }), logfile.Forged, 21},
		{"checkpoint file by another key", func(dir string) error {
			return os.WriteFile(filepath.Join(logfile.Dir(dir), logfile.CheckpointFile), forged, 0o600)
		}, logfile.Forged, 0},
		{"removal excused by an unsigned retention record", func(dir string) error {
			excuse := append(logfile.AppendKind(nil, "event"), `,"type":"retention","details":{"first_kept":"11"}`...)
			return errors.Join(os.Remove(pathOf(dir, 0)), rewrite(pathOf(dir, 22), func(l [][]byte) [][]byte {
				return append(l, logfile.AppendLine(nil, 33, time.Now(), excuse))
			}))
		}, logfile.FileMissing, 0},
	} {
		dir := t.TempDir()
		check(t, os.CopyFS(dir, os.DirFS(original)))
		check(t, c.damage(dir))
		if got := damageOf(dir, logfile.Trust{}); got == nil || got.Kind != c.kind || got.Record != c.record {
			t.Errorf("%s: got %v; want %s at record %d", c.name, got, c.kind, c.record)
		}
	}
}

func TestVerifyGoesOnAtTheFileAfterTheDamage(t *testing.T) {
	dir := threeFiles(t)
	check(t, os.Remove(pathOf(dir, 11)))
	if got, _ := Verify(dir); got.Damage.Resumed != 22 || got.FurtherDamage != nil || got.Intact != 21 {
		t.Errorf("with one file removed: %+v", got)
	}
	check(t, rewrite(pathOf(dir, 22), func(l [][]byte) [][]byte { l[4] = reseal(l[4], "lark", "wren"); return l }))
	if got, _ := Verify(dir); len(got.FurtherDamage) != 1 || got.FurtherDamage[0].Kind != logfile.Rewritten || got.FurtherDamage[0].Record != 23 {
		t.Errorf("with a later record rewritten too: %+v", got)
	}
}

func TestCheckpointKeptElsewhereExposesRollbackAndRewriting(t *testing.T) {
	dir, backup := threeFiles(t), t.TempDir()
	check(t, os.CopyFS(backup, os.DirFS(dir)))
	older := logfile.Trust{Checkpoint: must(logfile.Snap(dir)).Checkpoint}
	extend := func(dir, sql string, calls int) {
		log := open(t, dir, audit.Options{})
		for range calls {
			call(log, audit.Intent{SQL: sql}, audit.OK)
		}
		check(t, log.Close())
	}
	extend(dir, "damning", 1)
	kept := logfile.Trust{Checkpoint: must(logfile.Snap(dir)).Checkpoint}
	if damageOf(dir, older) != nil || damageOf(dir, kept) != nil || damageOf(backup, logfile.Trust{}) != nil {
		t.Fatal("an honest log does not verify")
	}
	if got := damageOf(backup, kept); got == nil || got.Kind != logfile.Truncated {
		t.Errorf("rolled back: %v", got)
	}
	extend(backup, "harmless", 9)
	if got := damageOf(backup, kept); got == nil || got.Kind != logfile.Rewritten {
		t.Errorf("rewritten by the key's holder: %v", got)
	}
	if got := damageOf(threeFiles(t), logfile.Trust{Key: must(logfile.Snap(dir)).PublicKey}); got == nil || got.Kind != logfile.Forged {
		t.Errorf("replaced by another log: %v", got)
	}
}

func TestHistoryCannotPassForTheUnsignedEndOfACrash(t *testing.T) {
	later := time.Now() // long after the last signature, as on a gateway that was idle
	for _, c := range []struct {
		name    string
		offsets []time.Duration
		passes  bool
	}{
		{"a crash", []time.Duration{0, time.Second}, true},
		{"an hour of calls", []time.Duration{0, time.Hour}, false},
		{"the same, with the last one backdated", []time.Duration{0, time.Hour, 0}, false},
	} {
		dir := threeFiles(t)
		check(t, rewrite(pathOf(dir, 22), func(lines [][]byte) [][]byte {
			for i, offset := range c.offsets {
				lines = append(lines, logfile.AppendLine(nil, int64(33+i), later.Add(offset), logfile.AppendKind(nil, logfile.KindIntent)))
			}
			return lines
		}))
		got := damageOf(dir, logfile.Trust{})
		if (got == nil) != c.passes || got != nil && (got.Kind != logfile.Unprovable || got.Record != 33) {
			t.Errorf("%s: got %v", c.name, got)
		}
		check(t, open(t, dir, audit.Options{}).Close())
		if log := must(Verify(dir)); log.Recoveries != 1 {
			t.Errorf("%s: the next start noted %d recoveries", c.name, log.Recoveries)
		}
	}
}

func TestCheckpointFromBeforeRetentionProvesNothing(t *testing.T) {
	kept := must(logfile.ReadCheckpoint("testdata/format-1/expired-checkpoint"))
	if got := damageOf("testdata/format-1", logfile.Trust{Checkpoint: kept}); got == nil || got.Kind != logfile.Unprovable {
		t.Errorf("got %v", got)
	}
}

func TestAnyFlippedByteIsFoundAtItsRecord(t *testing.T) {
	dir, dice := threeFiles(t), random.New(random.NewPCG(5, 5))
	for range 600 {
		first := int64(11 * dice.IntN(3))
		content := must(os.ReadFile(pathOf(dir, first)))
		flipped, at := bytes.Clone(content), dice.IntN(len(content))
		flipped[at] ^= byte(1 + dice.IntN(255))
		check(t, os.WriteFile(pathOf(dir, first), flipped, 0o600))
		want := first + int64(bytes.Count(content[:at], []byte("\n")))
		if got := damageOf(dir, logfile.Trust{}); got == nil || got.Record != want {
			t.Fatalf("byte %d of file %d, in record %d: got %v", at, first, want, got)
		}
		check(t, os.WriteFile(pathOf(dir, first), content, 0o600))
	}
}

func bundleOf(t *testing.T, dir string, filter Filter, events bool) []byte {
	t.Helper()
	var out bytes.Buffer
	_, _, err := WriteBundle(t.Context(), &out, must(logfile.Snap(dir)), Scan{Filter: filter}, events)
	check(t, err)
	return out.Bytes()
}

func TestBundleHoldsTheChosenRecordsAndNoOthers(t *testing.T) {
	dir := threeFiles(t)
	for _, c := range []struct {
		dir                     string
		filter                  Filter
		events                  bool
		records, calls, omitted int64
	}{
		{dir, Filter{}, false, 33, 12, 0},
		{dir, Filter{Agents: []string{"wren"}}, false, 12, 6, 21},
		{dir, Filter{Agents: []string{"nobody\xff"}}, false, 0, 0, 33},
		{dir, Filter{}, true, 0, 0, 33},
		{"testdata/format-1", Filter{Verdict: Refused}, false, 1, 1, -1},
		{"testdata/format-1", Filter{Agents: []string{"wren"}}, true, 1, 0, -1},
	} {
		bundle := bundleOf(t, c.dir, c.filter, c.events)
		got, err := VerifyBundle(t.Context(), bytes.NewReader(bundle), keyOf(must(logfile.Snap(c.dir))))
		if err != nil || got.Records != c.records || got.Calls != c.calls || c.omitted >= 0 && got.Omitted != c.omitted {
			t.Errorf("%s: got %+v, %v", &c.filter, got, err)
		}
		if c.omitted != 0 && bytes.Contains(bundle, []byte(`"lark"`)) {
			t.Errorf("%s: the bundle holds another agent's record", &c.filter)
		}
	}
}

func TestBundleOfADamagedLogIsRefused(t *testing.T) {
	dir := threeFiles(t)
	check(t, os.Remove(pathOf(dir, 11)))
	if _, _, err := WriteBundle(t.Context(), new(bytes.Buffer), must(logfile.Snap(dir)), Scan{}, false); err == nil {
		t.Error("it was written")
	}
}

func TestNoChangeToABundlePasses(t *testing.T) {
	dir := threeFiles(t)
	key := keyOf(must(logfile.Snap(dir)))
	bundle := bundleOf(t, dir, Filter{Agents: []string{"wren"}}, false)
	refused := func(name string, changed []byte, key logfile.Trust) {
		if _, err := VerifyBundle(t.Context(), bytes.NewReader(changed), key); !errors.Is(err, ErrBadBundle) {
			t.Errorf("%s: got %v", name, err)
		}
	}
	refused("another key", bundle, keyOf(must(logfile.Snap(threeFiles(t)))))
	refused("empty", nil, key)
	lines := slices.Collect(bytes.Lines(bundle))
	for i, line := range lines {
		with := func(replacement ...[]byte) []byte {
			return bytes.Join(slices.Replace(slices.Clone(lines), i, i+1, replacement...), nil)
		}
		refused(fmt.Sprint("without line ", i), with(), key)
		refused(fmt.Sprint("line twice ", i), with(line, line), key)
		refused(fmt.Sprint("member added to line ", i), with(reseal(line, `"kind"`, `"sql":"DROP","kind"`)), key)
		if strings.Contains(string(line), "SELECT") {
			refused(fmt.Sprint("edited line ", i), with(reseal(line, "SELECT", "DELETE")), key)
		}
	}
	dice := random.New(random.NewPCG(6, 6))
	for range 500 {
		flipped, at := bytes.Clone(bundle), dice.IntN(len(bundle))
		flipped[at] ^= byte(1 + dice.IntN(255))
		refused(fmt.Sprint("flipped byte ", at), flipped, key)
	}
}

// FuzzReader puts any bytes in the place of a log's last file and of a bundle. They are given good
// checksums, since otherwise hardly any would get past that check.
func FuzzReader(f *testing.F) {
	fixture := must(logfile.Snap("testdata/format-1"))
	last := &fixture.Files[len(fixture.Files)-1]
	original := must(os.ReadFile(last.Path))
	f.Add(original)
	f.Add(must(os.ReadFile(fixture.Files[0].Path)))
	f.Add(must(os.ReadFile("testdata/format-1/wren.bundle")))
	last.Path = filepath.Join(f.TempDir(), filepath.Base(last.Path))
	f.Fuzz(func(t *testing.T, input []byte) {
		var content []byte
		for line := range bytes.Lines(input) {
			content = append(content, reseal(bytes.TrimSuffix(line, []byte("\n")), "", "")...)
		}
		check(t, os.WriteFile(last.Path, content, 0o600))
		last.Size = int64(len(content))
		scan := Scan{Call: func(*Call) error { return nil }, Event: func(*Event) error { return nil }}
		if summary := must(scan.Run(t.Context(), fixture)); summary.Damage == nil && !bytes.HasPrefix(content, original) {
			t.Fatal("a changed file verifies")
		}
		if _, err := VerifyBundle(t.Context(), bytes.NewReader(content), keyOf(fixture)); err != nil && !errors.Is(err, ErrBadBundle) {
			t.Fatal(err)
		}
	})
}
