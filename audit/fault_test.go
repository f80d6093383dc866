package audit_test

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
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

func TestFailedSyncIsFinalAndServiceReturnsInANewFile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		var failing atomic.Bool
		var warnings, failed atomic.Int32
		release := make(chan struct{})
		log := open(t, dir, audit.Options{
			Warn: func(message string) {
				if strings.Contains(message, "written again") {
					warnings.Add(1)
				}
			},
			Sync: func(*os.File) error {
				if failing.Load() {
					<-release
					return syscall.EIO
				}
				return nil
			},
		})
		early, late := must(log.Intend(audit.Intent{SQL: "early"})), must(log.Intend(audit.Intent{SQL: "late"}))
		durable := files(dir)[0].Size
		failing.Store(true)
		log.Finish(early, audit.Outcome{Result: audit.OK})
		for range 5 {
			go func() {
				if receipt, err := log.Intend(audit.Intent{SQL: "x"}); errors.Is(err, syscall.EIO) && !receipt.Covers("x") {
					failed.Add(1)
				}
			}()
		}
		synctest.Wait()
		close(release)
		time.Sleep(3 * time.Second)
		log.Finish(late, audit.Outcome{Result: audit.TimedOut})
		if failed.Load() != 5 || log.Err() == nil || log.Event(audit.Event{Type: "login"}) == nil {
			t.Fatalf("%d of 5 callers got the error, and Err is %v", failed.Load(), log.Err())
		}
		if got := story(t, dir); got != "early:unknown late:unknown" {
			t.Errorf("during the failure: %q", got)
		}

		failing.Store(false)
		time.Sleep(time.Second)
		check(t, log.Err())
		call(log, "after")
		if got := story(t, dir); got != "early:ok late:timeout after:ok" {
			t.Errorf("afterwards: %q", got)
		}
		if all := files(dir); len(all) != 2 || all[0].Size != durable {
			t.Errorf("the failed file had %d durable bytes, and now there are %v", durable, all)
		}
		noted := eventsOf(dir, "recovered")
		if len(noted) != 1 || noted[0].Details["rejected"] != "6" || !strings.Contains(noted[0].Error, "input/output") || warnings.Load() != 2 {
			t.Errorf("noted %v, with %d warnings", noted, warnings.Load())
		}
	})
}

func TestRandomSyncFailuresKeepExactlyTheReceipts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		var syncs atomic.Int64
		var calm atomic.Bool
		log := open(t, dir, audit.Options{FileBytes: 4 << 10, Sync: func(*os.File) error {
			if n := syncs.Add(1); (n%13 == 0 || n%17 == 0) && !calm.Load() {
				return syscall.ENOSPC
			}
			return nil
		}})
		var receipts sync.Map
		var given atomic.Int64
		var callers sync.WaitGroup
		for range 6 {
			callers.Go(func() {
				for range 100 {
					receipt, err := log.Intend(audit.Intent{SQL: "a"})
					if err != nil {
						time.Sleep(200 * time.Millisecond)
						continue
					}
					receipts.Store(receipt.Call(), true)
					given.Add(1)
					log.Finish(receipt, audit.Outcome{Result: audit.OK})
				}
			})
		}
		callers.Wait()
		calm.Store(true)
		check(t, log.Close())
		calls := must(evidence.Calls(dir, evidence.Filter{}))
		for _, c := range calls {
			if _, ok := receipts.Load(c.Call); !ok || c.Outcome != "ok" {
				t.Errorf("%s has outcome %s; receipt given: %v", c.Call, c.Outcome, ok)
			}
		}
		if int64(len(calls)) != given.Load() || len(eventsOf(dir, "recovered")) < 3 {
			t.Errorf("%d calls for %d receipts, over %d failures", len(calls), given.Load(), len(eventsOf(dir, "recovered")))
		}
	})
}

// TestMain lets a test run a writer in a process of its own, which prints each call that has a receipt.
func TestMain(m *testing.M) {
	dir := os.Getenv("AUDIT_TEST_WRITER")
	if dir == "" {
		os.Exit(m.Run())
	}
	options := audit.Options{FileBytes: 32 << 10}
	if os.Getenv("AUDIT_TEST_FULL") != "" { // a write across this limit stops part of the way, as on a full disk
		_ = syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: 20_001, Max: 20_001})
	}
	log := must(audit.Open(dir, options))
	for range 4 {
		go func() {
			for {
				if receipt, err := log.Intend(audit.Intent{SQL: "a"}); err == nil {
					fmt.Println(receipt.Call())
					log.Finish(receipt, audit.Outcome{Result: audit.OK})
				} else {
					time.Sleep(10 * time.Millisecond)
				}
			}
		}()
	}
	_, _ = io.Copy(io.Discard, os.Stdin) // ends with the test, should that fail to kill it
}

// killAfter kills a writer once it has given so many receipts, and checks that all are in the log.
func killAfter(t *testing.T, dir string, receipts int, environment ...string) {
	t.Helper()
	writer := exec.CommandContext(t.Context(), os.Args[0])
	writer.Env, writer.Stderr = append([]string{"AUDIT_TEST_WRITER=" + dir}, environment...), os.Stderr
	must(writer.StdinPipe())
	lines := bufio.NewScanner(must(writer.StdoutPipe()))
	check(t, writer.Start())
	missing := map[string]bool{}
	for lines.Scan() {
		if missing[lines.Text()] = true; len(missing) == receipts {
			check(t, writer.Process.Kill())
		}
	}
	if err := writer.Wait(); len(missing) < receipts {
		t.Fatalf("the writer ended by itself: %v", err)
	}
	calls, err := evidence.Calls(dir, evidence.Filter{})
	check(t, err)
	for _, c := range calls {
		delete(missing, c.Call)
	}
	if len(missing) > 0 {
		t.Fatalf("these calls had receipts and are not in the log: %v", missing)
	}
}

func TestKillLosesNoReceipt(t *testing.T) {
	dir, random := t.TempDir(), rand.New(rand.NewPCG(1, 2))
	for range 12 {
		killAfter(t, dir, 1+random.IntN(200))
	}
	if len(eventsOf(dir, "recovered")) == 0 {
		t.Error("no crash was noted")
	}
}

func TestShortWriteEndsTheFileAndServiceReturns(t *testing.T) {
	dir := t.TempDir()
	killAfter(t, dir, 150, "AUDIT_TEST_FULL=1")
	if noted := eventsOf(dir, "recovered"); len(noted) == 0 || !strings.Contains(noted[0].Error, "too large") {
		t.Errorf("noted %v", noted)
	}
}

func closedLog(t *testing.T) (dir, path string, content []byte) {
	dir = t.TempDir()
	log := open(t, dir, audit.Options{})
	call(log, "a")
	check(t, log.Close())
	path = files(dir)[0].Path
	return dir, path, must(os.ReadFile(path))
}

func TestTornLineIsRepairedAndNoted(t *testing.T) {
	for _, torn := range []string{`{"v":1,"seq":5,"ti`, "\x00\x00\x00\x00"} {
		dir, path, content := closedLog(t)
		check(t, os.WriteFile(path, append(content, torn...), 0o600))
		if summary := must(evidence.Verify(dir)); summary.TornBytes != len(torn) {
			t.Errorf("before the repair: %+v", summary)
		}
		call(open(t, dir, audit.Options{}), "b")
		noted := eventsOf(dir, "recovered")
		if story(t, dir) != "a:ok b:ok" || len(noted) != 1 || noted[0].Details["torn_bytes"] != fmt.Sprint(len(torn)) {
			t.Errorf("got %q and %v", story(t, dir), noted)
		}
	}
}

func TestOtherDamageIsReportedAndLeftAlone(t *testing.T) {
	other, _, _ := closedLog(t)
	for name, damage := range map[string]func(dir, path string, content []byte) error{
		"edited": func(_, path string, content []byte) error {
			return os.WriteFile(path, bytes.Replace(content, []byte(`"sql":"a"`), []byte(`"sql":"b"`), 1), 0o600)
		},
		"truncated":         func(_, path string, content []byte) error { return os.Truncate(path, int64(len(content)-1)) },
		"last file removed": func(_, path string, _ []byte) error { return os.Remove(path) },
		"file missing":      func(dir, _ string, _ []byte) error { return os.Remove(filepath.Join(logfile.Dir(dir), "checkpoint")) },
		"another log": func(dir, _ string, _ []byte) error {
			return os.Rename(filepath.Join(other, "audit.key"), filepath.Join(dir, "audit.key"))
		},
	} {
		dir, path, content := closedLog(t)
		check(t, damage(dir, path, content))
		before := stored(dir)
		if _, err := audit.Open(dir, audit.Options{}); err == nil || !strings.Contains(err.Error(), name) || !bytes.Equal(stored(dir), before) {
			t.Errorf("%s: Open gave %v, or changed the log", name, err)
		}

		// The advice in that error works.
		check(t, os.Rename(logfile.Dir(dir), filepath.Join(dir, "aside")))
		call(open(t, dir, audit.Options{}), "new")
		if got := story(t, dir); got != "new:ok" {
			t.Errorf("%s: the new log has %q", name, got)
		}
	}
}
