package audit_test

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/selectgate/selectgate/audit"
	"github.com/selectgate/selectgate/internal/evidence"
	"github.com/selectgate/selectgate/internal/evidence/logfile"
)

func publicKey(dir string) string { return must(must(logfile.Snap(dir)).Keyring()).Current() }

func TestEveryKeyVerifiesTheWholeLog(t *testing.T) {
	dir := t.TempDir()
	log := open(t, dir, audit.Options{FileBytes: 8 << 10})
	var callers sync.WaitGroup
	for range 4 {
		callers.Go(func() {
			for range 50 {
				call(log, "a")
			}
		})
	}
	var kept []audit.Trust
	for range 4 {
		kept = append(kept, audit.Trust{Key: publicKey(dir), Checkpoint: must(logfile.Snap(dir)).Checkpoint})
		private := must(os.ReadFile(filepath.Join(dir, "audit.key")))
		check(t, log.RotateKey("ann"))
		left := must(filepath.Glob(filepath.Join(dir, "*audit.key*")))
		if len(left) != 1 || string(must(os.ReadFile(left[0]))) == string(private) {
			t.Errorf("the old private key may be among %v", left)
		}
	}
	callers.Wait()
	check(t, log.Close())
	for _, trust := range append(kept, audit.Trust{Key: publicKey(dir), Checkpoint: kept[0].Checkpoint}) {
		must(audit.Verify(t.Context(), dir, trust))
	}
	noted := eventsOf(dir, "key_rotate")
	if strings.Count(story(t, dir), "a:ok") != 200 || len(noted) != 4 || noted[0].Operator != "ann" || noted[1].Details["previous_key"] != kept[1].Key {
		t.Errorf("calls were lost, or the log notes %+v", noted)
	}
}

// Each step of a rotation replaces or removes one file, so a crash leaves the first few of them done.
func TestCrashAtAnyStepOfARotationLeavesALogThatStartsAndVerifies(t *testing.T) {
	dir, _, _ := closedLog(t)
	first := audit.Trust{Key: publicKey(dir)}
	crashed, rotating := t.TempDir(), false
	log := open(t, dir, audit.Options{Sync: func(file *os.File) error {
		if rotating && !strings.HasSuffix(file.Name(), ".jsonl") { // the draft of the new file
			check(t, os.CopyFS(crashed, os.DirFS(dir)))
		}
		return nil
	}})
	call(log, "b")
	rotating = true
	check(t, log.RotateKey("ann"))
	rotating = false

	copyFile := func(name string) func() error {
		return func() error {
			return os.WriteFile(filepath.Join(crashed, name), must(os.ReadFile(filepath.Join(dir, name))), 0o600)
		}
	}
	for step, do := range []func() error{
		func() error { _, err := os.Stat(filepath.Join(crashed, "audit.key.next")); return err },
		copyFile("audit/" + filepath.Base(files(dir)[2].Path)),
		copyFile("audit.key"),
		copyFile("audit/public-key"),
		func() error { return os.Remove(filepath.Join(crashed, "audit.key.next")) },
		copyFile("audit/checkpoint"),
	} {
		check(t, do())
		after := t.TempDir()
		check(t, os.CopyFS(after, os.DirFS(crashed)))
		for _, trust := range []audit.Trust{{}, first} {
			if _, err := audit.Verify(t.Context(), after, trust); err != nil {
				t.Errorf("after step %d: %v", step, err)
			}
		}
		for _, sql := range []string{"c", "d"} {
			log := open(t, after, audit.Options{})
			call(log, sql)
			check(t, log.Close())
		}
		must(audit.Verify(t.Context(), after, first))
		_, err := os.Stat(filepath.Join(after, "audit.key.next"))
		if rotated := must(logfile.Snap(after)).PublicKey != first.Key; rotated != (step > 0) || err == nil || story(t, after) != "a:ok b:ok c:ok d:ok" {
			t.Errorf("after step %d and a start: rotated is %t, the next key is still there, or the log is %q", step, rotated, story(t, after))
		}
	}
}

func TestFailedRotationKeepsTheOldKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		var failing atomic.Bool
		log := open(t, dir, audit.Options{Sync: func(file *os.File) error {
			if failing.Load() && !strings.HasSuffix(file.Name(), ".jsonl") {
				return syscall.ENOSPC
			}
			return nil
		}})
		before := publicKey(dir)
		failing.Store(true)
		if err := log.RotateKey("ann"); !errors.Is(err, syscall.ENOSPC) {
			t.Errorf("got %v", err)
		}
		failing.Store(false)
		pass(time.Second)
		call(log, "a")
		if story(t, dir) != "a:ok" || publicKey(dir) != before {
			t.Errorf("the key is now %s", publicKey(dir))
		}
	})
}

func TestRetentionKeepsTheChainOfKeys(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		log := open(t, dir, audit.Options{})
		first := audit.Trust{Key: publicKey(dir)}
		check(t, errors.Join(log.RotateKey("ann"), log.RotateKey("ann"), log.Close()))
		time.Sleep(time.Hour)
		call(open(t, dir, audit.Options{Retention: time.Minute}), "kept")
		pass(time.Second)
		must(audit.Verify(t.Context(), dir, first))
		if found := must(evidence.Verify(dir)); found.Files != 1 || len(found.Rotations) != 2 {
			t.Errorf("got %+v", found)
		}
	})
}
