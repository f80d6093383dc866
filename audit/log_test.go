package audit_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/selectgate/selectgate/audit"
	"github.com/selectgate/selectgate/internal/evidence"
	"github.com/selectgate/selectgate/internal/evidence/logfile"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t testing.TB, dir string, options audit.Options) *audit.Log {
	t.Helper()
	log, err := audit.Open(dir, options)
	check(t, err)
	t.Cleanup(func() { _ = log.Close() })
	return log
}

func call(log *audit.Log, sql string) {
	log.Finish(must(log.Intend(audit.Intent{SQL: sql})), audit.Outcome{Result: audit.OK, Rows: 1})
}

// story verifies the log and tells its calls in a line.
func story(t testing.TB, dir string) string {
	t.Helper()
	calls, err := evidence.Calls(dir, evidence.Filter{})
	check(t, err)
	var parts []string
	for _, c := range calls {
		parts = append(parts, c.SQL+":"+c.Outcome)
	}
	return strings.Join(parts, " ")
}

func files(dir string) []logfile.File { return must(logfile.List(logfile.Dir(dir))) }

func stored(dir string) (all []byte) {
	for _, file := range files(dir) {
		all = append(all, must(os.ReadFile(file.Path))...)
	}
	return all
}

func eventsOf(dir, kind string) (found []evidence.Event) {
	for _, event := range must(evidence.Events(dir, evidence.Filter{})) {
		if event.Type == kind {
			found = append(found, event)
		}
	}
	return found
}

func TestReceiptCoversOnlyTheAllowedText(t *testing.T) {
	dir := t.TempDir()
	log := open(t, dir, audit.Options{Redact: true})
	allowed := must(log.Intend(audit.Intent{Call: "c1", SQL: "SELECT 1"}))
	refused := must(log.Intend(audit.Intent{SQL: "DROP TABLE t", Rule: "write"}))
	if !allowed.Covers("SELECT 1") || allowed.Call() != "c1" {
		t.Error("the receipt does not cover its own call")
	}
	if allowed.Covers("SELECT ?") || allowed.Covers("SELECT 1 ") || refused.Covers("DROP TABLE t") || (audit.Receipt{}).Covers("") {
		t.Error("a receipt covers what was not allowed")
	}
	log.Finish(refused, audit.Outcome{Result: audit.OK})
	log.Finish(audit.Receipt{}, audit.Outcome{Result: audit.OK})
	if bytes.Contains(stored(dir), []byte(`"kind":"outcome"`)) {
		t.Error("an outcome was written with no allowed intent")
	}
}

func TestCallersWaitForOneSharedSync(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var held atomic.Bool
		var returned atomic.Int32
		release := make(chan struct{})
		log := open(t, t.TempDir(), audit.Options{Sync: func(*os.File) error {
			if held.Load() {
				<-release
			}
			return nil
		}})
		held.Store(true)
		intend := func() { must(log.Intend(audit.Intent{SQL: "SELECT 1"})); returned.Add(1) }
		go intend()
		synctest.Wait()
		for range 20 {
			go intend()
		}
		// The first sync began before the twenty were appended, so it must not release them.
		for syncs, want := range []int32{0, 1, 21} {
			if syncs > 0 {
				release <- struct{}{}
			}
			if synctest.Wait(); returned.Load() != want {
				t.Errorf("after %d syncs, %d callers had returned; want %d", syncs, returned.Load(), want)
			}
		}
		close(release)
	})
}

func TestOutcomeIsReadableAtOnceThenSyncedThenSigned(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		var synced atomic.Int64
		log := open(t, dir, audit.Options{Sync: func(file *os.File) error {
			synced.Store(must(file.Stat()).Size())
			return nil
		}})
		time.Sleep(250 * time.Millisecond)
		call(log, "a")
		if got := story(t, dir); got != "a:ok" || synced.Load() == files(dir)[0].Size {
			t.Errorf("right after Finish: %q, with %d bytes synced", got, synced.Load())
		}
		time.Sleep(100 * time.Millisecond)
		if synctest.Wait(); synced.Load() != files(dir)[0].Size {
			t.Error("the outcome was not synced within 100 ms")
		}
		time.Sleep(time.Second)
		synctest.Wait()
		summary := must(evidence.Verify(dir))
		if summary.Signed != summary.End {
			t.Errorf("after a second, %d of %d records are signed", summary.Signed, summary.End)
		}
		time.Sleep(10 * time.Second)
		if end := must(evidence.Verify(dir)).End; end != summary.End {
			t.Errorf("an idle log grew from %d to %d records", summary.End, end)
		}
	})
}

func TestAnyBytesComeBackExactlyAndWithinSize(t *testing.T) {
	text := rapid.OneOf(rapid.String(), rapid.Map(rapid.SliceOf(rapid.Byte()), func(b []byte) string { return string(b) }))
	dir := t.TempDir()
	log := open(t, dir, audit.Options{Sync: func(*os.File) error { return nil }})
	var sent []audit.Intent
	rapid.Check(t, func(t *rapid.T) {
		intent := audit.Intent{Call: audit.NewID(), SQL: text.Draw(t, "sql"), Tables: rapid.SliceOf(text).Draw(t, "tables"), Omitted: 1 << 40}
		intent.Application = text.Draw(t, "application")
		for _, value := range rapid.SliceOf(text).Draw(t, "params") {
			intent.Params = append(intent.Params, audit.Param{Text: value, Null: value == ""})
		}
		log.Finish(must(log.Intend(intent)), audit.Outcome{Result: audit.Truncated, Rows: 1 << 40, Bytes: 1 << 40, Duration: time.Hour})
		sent = append(sent, intent)
	})
	sizes := map[string]int64{}
	for line := range bytes.Lines(stored(dir)) {
		var record struct{ Call string }
		check(t, json.Unmarshal(line, &record))
		if bytes.ContainsFunc(line[:len(line)-1], func(r rune) bool { return r < ' ' || 0x7f <= r && r < 0xa0 }) {
			t.Errorf("a control character is stored raw: %q", line)
		}
		sizes[record.Call] += int64(len(line))
	}
	calls := must(evidence.Calls(dir, evidence.Filter{}))
	for i, want := range sent {
		if got := calls[i]; got.SQL != want.SQL || fmt.Sprint(got.Params) != fmt.Sprint(want.Params) {
			t.Errorf("got %q %v, want %q %v", got.SQL, got.Params, want.SQL, want.Params)
		}
		if sizes[want.Call] > want.Size() {
			t.Errorf("%+v took %d bytes, but Size is %d", want, sizes[want.Call], want.Size())
		}
	}
}

func TestValuesThatMustNotBeStored(t *testing.T) {
	dir := t.TempDir()
	log := open(t, dir, audit.Options{})
	params := []audit.Param{{Text: "hunter"}}
	postgres := audit.Actor{Dialect: "postgres"}
	must(log.Intend(audit.Intent{Actor: postgres, SQL: "ALTER ROLE a PASSWORD 'hunter\xff'", Fingerprint: "of hunter", Rule: "parse", Error: `near "'hunter'"`}))
	must(log.Intend(audit.Intent{Actor: postgres, SQL: "UPDATE u SET password = $1", Params: params, Rule: "write"}))
	before := must(log.Intend(audit.Intent{Actor: postgres, SQL: "SELECT 'kept' AS password"}))
	log.Configure(true, 0, false)
	log.Finish(before, audit.Outcome{Result: audit.Failed, Error: "no such hunter"})
	during := must(log.Intend(audit.Intent{Actor: postgres, SQL: "SELECT 'hunter', $1::int", Params: params}))
	log.Configure(false, 0, false)
	log.Finish(during, audit.Outcome{Result: audit.Failed, Error: `invalid input: "hunter"`})

	if all := stored(dir); bytes.Contains(all, []byte("hunter")) || bytes.Contains(all, []byte("base64")) {
		t.Errorf("a value was stored:\n%s", all)
	}
	want := "ALTER ROLE a PASSWORD ?:refused UPDATE u SET password = $1:refused SELECT 'kept' AS password:error SELECT ?, $1::int:error"
	if got := story(t, dir); got != want || params[0].Text != "hunter" {
		t.Errorf("got %q, and the caller's parameters are now %v", got, params)
	}
}

func TestOneWriterAtATime(t *testing.T) {
	dir := t.TempDir()
	log := open(t, dir, audit.Options{})
	if _, err := audit.Open(dir, audit.Options{}); !errors.Is(err, audit.ErrLocked) {
		t.Errorf("a second Open gave %v", err)
	}
	receipt := must(log.Intend(audit.Intent{SQL: "a"}))
	check(t, log.Close())
	log.Finish(receipt, audit.Outcome{Result: audit.OK})
	if _, err := log.Intend(audit.Intent{SQL: "late"}); !errors.Is(err, audit.ErrClosed) || log.Close() != nil {
		t.Errorf("after Close, Intend gave %v", err)
	}
	call(open(t, dir, audit.Options{}), "b")
	if got := story(t, dir); got != "a:unknown b:ok" || len(eventsOf(dir, "recovered")) != 0 {
		t.Errorf("got %q, or a clean stop was noted as a crash", got)
	}
	check(t, filepath.Walk(dir, func(path string, info os.FileInfo, _ error) error {
		if path != dir && info.Mode().Perm()&0o077 != 0 {
			t.Errorf("%s has mode %v", path, info.Mode())
		}
		return nil
	}))
}

func TestEventsCannotPoseAsTheLogsOwn(t *testing.T) {
	log := open(t, t.TempDir(), audit.Options{})
	for _, kind := range []string{"", "retention", "recovered"} {
		if log.Event(audit.Event{Type: kind}) == nil {
			t.Errorf("an event of type %q was accepted", kind)
		}
	}
}

func TestRotationUnderLoadLosesNothingAndReadersSeeNoDamage(t *testing.T) {
	dir := t.TempDir()
	log := open(t, dir, audit.Options{FileBytes: 16 << 10})
	var callers sync.WaitGroup
	for range 8 {
		callers.Go(func() {
			for range 100 {
				call(log, "a")
			}
		})
	}
	for range 10 {
		must(evidence.Verify(dir))
	}
	callers.Wait()
	if got := story(t, dir); got != strings.TrimSpace(strings.Repeat("a:ok ", 800)) {
		t.Errorf("got %d calls", strings.Count(got, "a:ok"))
	}
	for _, file := range files(dir) {
		if file.Size > 20<<10 {
			t.Errorf("%s has %d bytes", file.Path, file.Size)
		}
	}
}

func TestNewFileAtMidnight(t *testing.T) {
	synctest.Test(t, func(t *testing.T) { // whose clock starts at midnight
		time.Sleep(24*time.Hour - time.Second)
		dir := t.TempDir()
		log := open(t, dir, audit.Options{})
		receipt := must(log.Intend(audit.Intent{SQL: "a"}))
		time.Sleep(2 * time.Second)
		call(log, "b")
		log.Finish(receipt, audit.Outcome{Result: audit.OK})
		if all := files(dir); len(all) != 2 || must(all[1].Header()).Reason != "day" || story(t, dir) != "a:ok b:ok" {
			t.Errorf("got %v and %q", all, story(t, dir))
		}
	})
}

func TestRetentionRemovesOldFilesAndSaysSo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const day = 24 * time.Hour
		dir := t.TempDir()
		run := func(sql string, retention time.Duration) {
			log := open(t, dir, audit.Options{})
			log.Configure(false, retention, false)
			call(log, sql)
			time.Sleep(time.Second)
			check(t, log.Close())
			time.Sleep(day)
		}
		for _, sql := range []string{"a", "b", "c", "d"} {
			run(sql, 0)
		}
		oldest := must(os.ReadFile(files(dir)[1].Path))
		oldestPath := files(dir)[1].Path
		run("e", 2*day+time.Hour)
		if got, noted := story(t, dir), eventsOf(dir, "retention"); got != "c:ok d:ok e:ok" || len(noted) != 1 || noted[0].Details["files"] != "2" {
			t.Fatalf("got %q and %v", got, noted)
		}

		check(t, os.WriteFile(oldestPath, oldest, 0o600))
		if got := story(t, dir); got != "b:ok c:ok d:ok e:ok" {
			t.Errorf("after a removal that a crash interrupted: %q", got)
		}
		run("f", time.Hour)
		run("g", 0)
		if got := story(t, dir); got != "f:ok g:ok" {
			t.Errorf("after the first retention record expired: %q", got)
		}

		check(t, os.Remove(files(dir)[0].Path))
		if summary, _ := evidence.Verify(dir); summary.Damage == nil || summary.Damage.Kind != logfile.FileMissing {
			t.Errorf("one more file was removed by hand, and verification found %v", summary.Damage)
		}
	})
}

func BenchmarkCall(b *testing.B) {
	intent := audit.Intent{
		Call: audit.NewID(), SQL: "SELECT abalance FROM pgbench_accounts WHERE aid = 81234;", Tables: []string{"public.pgbench_accounts"},
		Actor:       audit.Actor{Session: audit.NewID(), Agent: "wren", Principal: "analytics", Client: "10.0.0.7:51234", Database: "shop", Dialect: "postgres"},
		Fingerprint: "50fde20626009aba", Policy: "3f1c9b7e0a5d4c21",
	}
	for _, c := range []struct {
		name    string
		perCore int
		options audit.Options
	}{
		{"alone", 0, audit.Options{}},
		{"8 per core", 8, audit.Options{}},
		{"without the disk", 0, audit.Options{Sync: func(*os.File) error { return nil }}},
		{"redacted without the disk", 0, audit.Options{Redact: true, Sync: func(*os.File) error { return nil }}},
	} {
		b.Run(c.name, func(b *testing.B) {
			log := open(b, b.TempDir(), c.options)
			one := func() { log.Finish(must(log.Intend(intent)), audit.Outcome{Result: audit.OK, Rows: 1}) }
			b.ReportAllocs()
			if c.perCore == 0 {
				for b.Loop() {
					one()
				}
				return
			}
			b.SetParallelism(c.perCore)
			b.RunParallel(func(next *testing.PB) {
				for next.Next() {
					one()
				}
			})
		})
	}
}
