package audit

import (
	"errors"
	"os"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/selectgate/selectgate/internal/evidence/logfile"
)

func TestWarningComesWellBeforeTheDiskIsFull(t *testing.T) {
	const mib, gib = 1 << 20, 1 << 30
	for _, c := range []struct{ total, warnsBelow uint64 }{
		{100 * mib, 50 * mib}, {5 * gib, gib}, {100 * gib, 10 * gib}, {8000 * gib, 50 * gib},
	} {
		if lowOnSpace(c.warnsBelow, c.total) || !lowOnSpace(c.warnsBelow-1, c.total) {
			t.Errorf("a disk of %d bytes should warn below %d free", c.total, c.warnsBelow)
		}
	}
	if free, total, err := diskSpace(t.TempDir()); err != nil || total == 0 || free > total {
		t.Errorf("got %d of %d, %v", free, total, err)
	}
}

func TestAShippedLogWithNoCursorLosesNothingToRetention(t *testing.T) {
	dir := t.TempDir()
	for run, shipped := range []bool{true, true, true, false} { // each start begins a file
		log, err := Open(dir, Options{Retention: time.Nanosecond, Shipped: shipped})
		if err != nil {
			t.Fatal(err)
		}
		log.stop() // so that the one run of retention is ours
		if err := errors.Join(log.Event(Event{Type: "start"}), log.expire(), log.Close()); err != nil {
			t.Fatal(err)
		}
		files, err := logfile.List(log.dir)
		if kept := len(files) == run+1; err != nil || kept != shipped {
			t.Fatalf("start %d, shipped %t: %d files, %v", run, shipped, len(files), err)
		}
	}
}

// The journal has the record of the removal, but a checkpoint covers only what the file has.
func TestRetentionRemovesNothingUntilThatIsSigned(t *testing.T) {
	dir := t.TempDir()
	for _, failing := range []bool{false, true} {
		var stopped atomic.Bool
		log, err := Open(dir, Options{Sync: func(file *os.File) error {
			if failing && strings.HasSuffix(file.Name(), ".jsonl") && stopped.Load() {
				return syscall.EIO
			}
			return nil
		}})
		if err != nil {
			t.Fatal(err)
		}
		log.stop()
		stopped.Store(true)
		log.Configure(false, time.Nanosecond, false)
		err = log.expire()
		if files, _ := logfile.List(log.dir); failing && (err == nil || len(files) != 2) {
			t.Errorf("%d files are left, with %v", len(files), err)
		}
		if err := log.Close(); err != nil {
			t.Fatal(err)
		}
	}
}
