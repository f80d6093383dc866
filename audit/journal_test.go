package audit_test

import (
	"bytes"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/selectgate/selectgate/audit"
	"github.com/selectgate/selectgate/internal/evidence"
	"github.com/selectgate/selectgate/internal/evidence/logfile"
)

// A disk knows what each file held when it was last synced, which is all that a power failure must spare.
type disk struct {
	mu     sync.Mutex
	synced map[uint64][]byte // by inode, since a file is synced before it gets its name
}

const sector = 512

func inode(info os.FileInfo) uint64 { return info.Sys().(*syscall.Stat_t).Ino }

func (d *disk) sync(file *os.File) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.synced[inode(must(file.Stat()))] = must(os.ReadFile(file.Name()))
	return nil
}

// powerFailure returns a copy of a state folder in which the last file and the journal have lost some of
// what was not synced.
func (d *disk) powerFailure(t *testing.T, dir string, random *rand.Rand) string {
	d.mu.Lock()
	defer d.mu.Unlock()
	after := t.TempDir()
	check(t, os.CopyFS(after, os.DirFS(dir)))
	damage := func(name string, lose func(synced, written []byte) []byte) {
		path := filepath.Join(logfile.Dir(dir), name)
		content := lose(d.synced[inode(must(os.Stat(path)))], must(os.ReadFile(path)))
		check(t, os.WriteFile(filepath.Join(logfile.Dir(after), name), content, 0o600))
	}
	damage(logfile.JournalFile, func(synced, written []byte) []byte {
		for at := 0; at < min(len(synced), len(written)); at += sector {
			if random.IntN(2) == 0 {
				copy(written[at:min(at+sector, len(written))], synced[at:])
			}
		}
		return written
	})
	all := files(dir)
	damage(filepath.Base(all[len(all)-1].Path), func(synced, written []byte) []byte {
		holes := random.IntN(2) == 0 // sectors are stored in any order
		for at := len(synced); holes && at < len(written); at += sector - at%sector {
			if random.IntN(3) == 0 {
				clear(written[at:min(at+sector-at%sector, len(written))])
			}
		}
		return written[:len(synced)+random.IntN(len(written)-len(synced)+1)]
	})
	return after
}

func wantCalls(t *testing.T, dir, when string, ids []string) {
	t.Helper()
	calls, err := evidence.Calls(dir, evidence.Filter{})
	if err != nil {
		t.Fatalf("%s: %v", when, err)
	}
	for i, id := range ids {
		if i >= len(calls) || calls[i].Call != id {
			t.Fatalf("%s, call %d of the %d that had receipts is missing", when, i, len(ids))
		}
	}
}

func TestPowerFailureLosesNoReceipt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir, random := t.TempDir(), rand.New(rand.NewPCG(3, 4))
		type crash struct {
			dir      string
			receipts int
		}
		var crashes []crash
		var receipts []string
		var calling bool
		disk := &disk{synced: map[uint64][]byte{}}
		log := open(t, dir, audit.Options{FileBytes: 32 << 10, Sync: func(file *os.File) error {
			if calling && filepath.Base(file.Name()) == logfile.JournalFile && random.IntN(5) == 0 { // in the middle of a sync
				crashes = append(crashes, crash{disk.powerFailure(t, dir, random), len(receipts)})
			}
			return disk.sync(file)
		}})
		for range 150 {
			calling = true
			receipt := must(log.Intend(audit.Intent{SQL: strings.Repeat("x", random.IntN(3)*300)}))
			receipts, calling = append(receipts, receipt.Call()), false
			log.Finish(receipt, audit.Outcome{Result: audit.OK})
			time.Sleep(time.Duration(random.IntN(30)) * time.Millisecond)
			if synctest.Wait(); random.IntN(10) == 0 {
				crashes = append(crashes, crash{disk.powerFailure(t, dir, random), len(receipts)})
			}
		}
		restored := 0
		for _, c := range crashes {
			wantCalls(t, c.dir, "before the next start", receipts[:c.receipts])
			check(t, open(t, c.dir, audit.Options{Sync: func(*os.File) error { return nil }}).Close())
			if _, err := os.Stat(filepath.Join(logfile.Dir(c.dir), logfile.JournalFile)); err == nil {
				t.Fatal("a clean stop left the journal")
			}
			wantCalls(t, c.dir, "after the next start", receipts[:c.receipts])
			if noted := eventsOf(c.dir, "recovered"); len(noted) == 1 && noted[0].Details["restored_bytes"] != "" {
				restored++
			}
		}
		if restored < 10 {
			t.Errorf("only %d of %d failures needed the journal", restored, len(crashes))
		}
	})
}

func TestJournalMendsHolesAndHidesNoOtherDamage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		log := open(t, dir, audit.Options{})
		synced := files(dir)[0].Size
		for _, sql := range []string{"a", "b", "c"} {
			call(log, sql)
		}
		for name, c := range map[string]struct {
			damage func(content []byte) []byte
			want   string
		}{
			"a hole":            {func(b []byte) []byte { clear(b[synced+20 : synced+400]); return b }, "a:ok b:ok c:ok"},
			"all that is new":   {func(b []byte) []byte { return b[:synced] }, "a:ok b:ok c:unknown"},
			"noise at the end":  {func(b []byte) []byte { return append(b[:synced+20], bytes.Repeat([]byte("?"), 2000)...) }, "a:ok b:ok c:unknown"},
			"an edit":           {func(b []byte) []byte { return bytes.Replace(b, []byte(`"sql":"b"`), []byte(`"sql":"x"`), 1) }, ""},
			"an earlier hole":   {func(b []byte) []byte { clear(b[synced-20 : synced+20]); return b }, ""},
			"an earlier ending": {func(b []byte) []byte { return b[:synced-1] }, ""},
		} {
			after := t.TempDir()
			check(t, os.CopyFS(after, os.DirFS(dir)))
			path := files(after)[0].Path
			damaged := c.damage(must(os.ReadFile(path)))
			check(t, os.WriteFile(path, damaged, 0o600))
			log, err := audit.Open(after, audit.Options{})
			if err == nil {
				check(t, log.Close())
			}
			if c.want == "" && (err == nil || !bytes.Equal(stored(after), damaged)) {
				t.Errorf("%s: Open gave %v, or changed the log", name, err)
			} else if c.want != "" && (err != nil || story(t, after) != c.want) {
				t.Errorf("%s: Open gave %v, or the log is not %q", name, err, c.want)
			}
		}
	})
}

// A record that is too large for the journal waits for the file's sync, which a power failure can cut short.
func TestHoleAfterTheJournalEndsTheFileOnlyIfAPowerFailureCanHaveLeftIt(t *testing.T) {
	for _, c := range []struct {
		name, want string
		journaled  bool
		signed     bool
		holeEnd    int
	}{
		{name: "after the journal's lines", want: "a:ok", journaled: true, holeEnd: 8 * sector},
		{name: "with an empty journal", want: "", holeEnd: 8 * sector},
		{name: "within a sector", want: logfile.Edited, journaled: true, holeEnd: 8*sector - 1},
		{name: "under a checkpoint", want: logfile.Edited, journaled: true, signed: true, holeEnd: 8 * sector},
	} {
		synctest.Test(t, func(t *testing.T) {
			dir, after := t.TempDir(), t.TempDir()
			log := open(t, dir, audit.Options{})
			if c.journaled {
				call(log, "a")
			}
			call(log, strings.Repeat("x", logfile.MaxJournaled))
			if c.signed {
				time.Sleep(2 * time.Second)
				synctest.Wait()
			}
			check(t, os.CopyFS(after, os.DirFS(dir)))
			damaged := stored(after)
			clear(damaged[7*sector : c.holeEnd])
			check(t, os.WriteFile(files(after)[0].Path, damaged, 0o600))

			summary, _ := evidence.Verify(after)
			if c.want == logfile.Edited {
				if _, err := audit.Open(after, audit.Options{}); err == nil || summary.Damage == nil || summary.Damage.Kind != c.want || !bytes.Equal(stored(after), damaged) {
					t.Errorf("%s: found %v; Open gave %v, or changed the log", c.name, summary.Damage, err)
				}
				return
			}
			check(t, open(t, after, audit.Options{}).Close())
			noted, torn := eventsOf(after, "recovered"), len(damaged)-int(files(after)[0].Size)
			if summary.Damage != nil || summary.TornBytes != torn || story(t, after) != c.want || len(noted) != 1 || noted[0].Details["torn_bytes"] != strconv.Itoa(torn) {
				t.Errorf("%s: verification gave %+v, and the next start noted %v", c.name, summary, noted)
			}
		})
	}
}

func TestJournalDoesNotExcuseTheLossOfSignedRecords(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir, after := t.TempDir(), t.TempDir()
		log := open(t, dir, audit.Options{})
		earlier := must(logfile.Snap(dir)).Checkpoint
		call(log, "damning")
		time.Sleep(2 * time.Second)
		synctest.Wait()
		check(t, os.CopyFS(after, os.DirFS(dir)))
		check(t, os.WriteFile(files(after)[0].Path, bytes.Replace(stored(after), []byte("damning"), make([]byte, 7), 1), 0o600))
		if summary, _ := evidence.Verify(after); summary.Damage == nil || summary.Damage.Record != 2 {
			t.Errorf("found %v", summary.Damage)
		}
		snapshot := must(logfile.Snap(after))
		scan := evidence.Scan{Trust: logfile.Trust{Checkpoint: snapshot.Checkpoint}}
		snapshot.Checkpoint = earlier
		if summary := must(scan.Run(t.Context(), snapshot)); summary.Damage == nil || summary.Damage.Record != 2 {
			t.Errorf("with the checkpoint kept elsewhere, found %v", summary.Damage)
		}
	})
}

// After a failed sync the kernel may never store what the file seems to hold.
func TestFailedSyncOfTheFileLosesNothingThatTheJournalHad(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		var synced int64
		log := open(t, dir, audit.Options{Sync: func(file *os.File) error {
			if !strings.HasSuffix(file.Name(), logfile.FileName(0)) {
				return nil
			}
			content := must(os.ReadFile(file.Name()))
			clear(content[synced:])
			check(t, os.WriteFile(file.Name(), content, 0o600))
			return syscall.EIO
		}})
		synced = files(dir)[0].Size
		call(log, "a")
		time.Sleep(150 * time.Millisecond)
		if got := story(t, dir); log.Err() == nil || got != "a:unknown" {
			t.Errorf("during the failure: %q and %v", got, log.Err())
		}
		time.Sleep(time.Second)
		call(log, "b")
		check(t, log.Close())
		if got := story(t, dir); got != "a:ok b:ok" {
			t.Errorf("afterwards: %q", got)
		}
	})
}

func TestJournalIsBoundedAndGoesWithItsFile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		journal := filepath.Join(logfile.Dir(dir), logfile.JournalFile)
		log := open(t, dir, audit.Options{FileBytes: 4 * logfile.MaxJournaled})
		call(log, strings.Repeat("x", logfile.MaxJournaled))
		for len(files(dir)) == 1 {
			if size := must(os.Stat(journal)).Size(); size > logfile.MaxJournaled+256 {
				t.Fatalf("the journal has %d bytes", size)
			}
			call(log, strings.Repeat("old", 40_000))
		}
		// Or else retention would leave SQL behind.
		if held := bytes.Count(must(os.ReadFile(journal)), []byte("old")); held != 40_000 {
			t.Errorf("the journal holds %d words, and its file 40000", held)
		}
	})
}
