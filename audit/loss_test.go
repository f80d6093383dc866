package audit_test

import (
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/selectgate/selectgate/audit"
	"github.com/selectgate/selectgate/internal/evidence"
	"github.com/selectgate/selectgate/internal/evidence/logfile"
)

// cleanUps are what other programs do to the file that is being written.
var cleanUps = map[string]func(path string) error{
	"removed":   os.Remove,
	"emptied":   func(path string) error { return os.Truncate(path, 0) },
	"cut short": func(path string) error { return os.Truncate(path, must(os.Stat(path)).Size()/2) },
	"renamed":   func(path string) error { return os.Rename(path, path+".1") },
	"replaced": func(path string) error {
		return errors.Join(os.Rename(path, path+".1"), os.WriteFile(path, nil, 0o600))
	},

	"folder removed": func(path string) error { return os.RemoveAll(filepath.Dir(path)) },
	"folder renamed": func(path string) error { return os.Rename(filepath.Dir(path), filepath.Dir(path)+".old") },
	"folder replaced": func(path string) error {
		return errors.Join(os.RemoveAll(filepath.Dir(path)), os.Mkdir(filepath.Dir(path), 0o700))
	},
	"state folder removed": func(path string) error { return os.RemoveAll(filepath.Dir(filepath.Dir(path))) },
}

func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func TestLostFileIsNoticedRecordedAndNamed(t *testing.T) {
	for name, cleanUp := range cleanUps {
		for _, idle := range []bool{false, true} {
			t.Run(name+", idle "+strconv.FormatBool(idle), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					dir := t.TempDir()
					log := open(t, dir, audit.Options{})
					call(log, "earlier")
					check(t, log.Close())
					warnings := make(chan string, 10)
					log = open(t, dir, audit.Options{Warn: func(message string) { warnings <- message }})
					running := must(log.Intend(audit.Intent{SQL: "lost"}))
					pass(2 * time.Second)
					before, taken := must(evidence.Verify(dir)), files(dir)[1]

					check(t, cleanUp(taken.Path))
					log.Finish(running, audit.Outcome{Result: audit.OK})
					if idle {
						pass(100 * time.Millisecond)
					} else if _, err := log.Intend(audit.Intent{SQL: "unrecorded"}); err == nil {
						t.Error("a call got a receipt for a record that is in no file")
					}
					if log.Err() == nil || len(warnings) != 1 {
						t.Fatalf("Err is %v, with %d warnings", log.Err(), len(warnings))
					}
					pass(900 * time.Millisecond)
					call(log, "after")
					if _, err := audit.Open(dir, audit.Options{}); !errors.Is(err, audit.ErrLocked) {
						t.Errorf("a second writer got %v", err)
					}
					check(t, log.Close())
					check(t, open(t, dir, audit.Options{}).Close())

					found, _ := evidence.Verify(dir)
					intact := found.Signed - before.End
					if !strings.Contains(name, "folder") {
						intact += taken.First - 1 // the signature that ends the earlier file has none of its own
					}
					if found.Damage == nil || found.FurtherDamage != nil || found.Signed != found.End || found.Intact < intact || found.Key != before.Key {
						t.Errorf("verification found %v in %+v", found.Damage, found)
					}
					lost := strconv.FormatInt(before.End-taken.First, 10) + " records from number " + strconv.FormatInt(taken.First, 10)
					if len(found.Losses) != 1 || !strings.Contains(found.Losses[0], lost) {
						t.Errorf("the losses are %q, want %s", found.Losses, lost)
					}
					calls, _ := evidence.Calls(dir, evidence.Filter{})
					if last := calls[len(calls)-1]; last.SQL != "after" || last.Outcome != "ok" || strings.Contains(string(stored(dir)), "unrecorded") {
						t.Errorf("the calls are %+v", calls)
					}
				})
			})
		}
	}
}

func TestLossJustBeforeAStopIsRecorded(t *testing.T) {
	dir := t.TempDir()
	log := open(t, dir, audit.Options{})
	check(t, os.Remove(files(dir)[0].Path))
	check(t, log.Close())
	check(t, open(t, dir, audit.Options{}).Close())
	if found, _ := evidence.Verify(dir); found.Damage == nil || found.Damage.Kind != logfile.FileMissing || len(found.Losses) != 1 {
		t.Errorf("verification found %+v", found)
	}
}

func TestRenamedFileCanBePutBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		log := open(t, dir, audit.Options{})
		call(log, "a")
		path := files(dir)[0].Path
		check(t, os.Rename(path, path+".1"))
		pass(time.Second)
		call(log, "b")
		check(t, os.Rename(path+".1", path))
		if got := story(t, dir); got != "a:ok b:ok" {
			t.Errorf("got %q", got)
		}
	})
}

func TestFilesBesideTheRecordsAreWrittenAgain(t *testing.T) {
	for _, name := range []string{logfile.JournalFile, logfile.CheckpointFile, logfile.PublicKeyFile} {
		synctest.Test(t, func(t *testing.T) {
			dir := t.TempDir()
			log := open(t, dir, audit.Options{})
			call(log, "a")
			pass(2 * time.Second)
			path := filepath.Join(logfile.Dir(dir), name)
			check(t, os.Remove(path))
			pass(time.Second)
			noted := eventsOf(dir, "recovered")
			if _, err := os.Stat(path); err != nil || story(t, dir) != "a:ok" || len(noted) != 1 || !strings.Contains(noted[0].Error, name) {
				t.Errorf("%s: %v, and the log notes %v", name, err, noted)
			}
		})
	}
}

func TestAnotherLogInTheFoldersPlaceIsLeftAlone(t *testing.T) {
	other, _, content := closedLog(t)
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		log := open(t, dir, audit.Options{})
		check(t, errors.Join(os.RemoveAll(logfile.Dir(dir)), os.Rename(logfile.Dir(other), logfile.Dir(dir))))
		pass(3 * time.Second)
		if log.Close() == nil || story(t, dir) != "a:ok" || string(stored(dir)) != string(content) {
			t.Errorf("the other log now holds:\n%s", stored(dir))
		}
	})
}

func TestRetentionPassesALoss(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		check(t, open(t, dir, audit.Options{}).Close())
		log := open(t, dir, audit.Options{Retention: time.Minute})
		check(t, os.Truncate(files(dir)[1].Path, 0))
		pass(time.Second)
		call(log, "after")
		pass(3 * time.Minute)
		if got := story(t, dir); got != "after:ok" {
			t.Errorf("got %q", got)
		}
	})
}
