package evidence

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/selectgate/selectgate/audit"
	"github.com/selectgate/selectgate/classify"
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

func noSync(*os.File) error { return nil }

func open(t testing.TB, dir string, options audit.Options) *audit.Log {
	options.Sync = noSync
	log := must(audit.Open(dir, options))
	t.Cleanup(func() { _ = log.Close() })
	return log
}

func call(log *audit.Log, intent audit.Intent, result audit.Result) {
	log.Finish(must(log.Intend(intent)), audit.Outcome{Result: result})
}

func texts(calls []Call) string {
	var parts []string
	for _, c := range calls {
		parts = append(parts, c.SQL)
	}
	return strings.Join(parts, " ")
}

func TestFilters(t *testing.T) {
	table := func(text string) Filter { return Filter{Tables: []classify.Pattern{must(classify.ParsePattern(text))}} }
	synctest.Test(t, func(t *testing.T) {
		dir, start := t.TempDir(), time.Now()
		wren := audit.Actor{Agent: "wren", Principal: "sales", Database: "shop", Session: "s1"}
		lark := audit.Actor{Agent: "lark", Principal: "ops", Database: "crm", Session: "s2"}
		for _, c := range []struct {
			audit.Intent
			audit.Result
		}{
			{audit.Intent{SQL: "a", Actor: wren, Tables: []string{"public.orders"}}, audit.OK},
			{audit.Intent{SQL: "b", Actor: wren, Tables: []string{"hr.pay", "public.Items"}, Rule: "table"}, ""},
			{audit.Intent{SQL: "costly", Actor: lark, Tables: []string{"crm.orders"}}, audit.Refused},
			{audit.Intent{SQL: "prepared", Actor: lark, Prepare: true}, audit.OK},
			{audit.Intent{SQL: "misprepared", Actor: lark, Prepare: true}, audit.Failed},
		} {
			log := open(t, dir, audit.Options{})
			call(log, c.Intent, c.Result)
			check(t, log.Close())
			time.Sleep(time.Hour)
		}
		for _, c := range []struct {
			Filter
			want string
		}{
			{Filter{}, "a b costly misprepared"},
			{Filter{Prepares: true}, "a b costly prepared misprepared"},
			{Filter{Verdict: Refused}, "b costly"},
			{Filter{Verdict: Allowed, Agents: []string{"wren", "nobody"}}, "a"},
			{Filter{Principals: []string{"ops"}}, "costly misprepared"},
			{Filter{Databases: []string{"shop"}, Sessions: []string{"s2"}}, ""},
			{Filter{Sessions: []string{"s1"}}, "a b"},
			{table("orders"), "a costly"},
			{table("public.items"), "b"},
			{table("public.*"), "a b"},
			{table("*.ord*"), "a costly"},
			{table(`"public"."Items"`), "b"},
			{Filter{Since: start.Add(time.Hour), Until: start.Add(2 * time.Hour)}, "b"},
			{Filter{Since: start.Add(time.Hour + time.Microsecond)}, "costly misprepared"},
			{Filter{Since: start.Add(99 * time.Hour)}, ""},
		} {
			if got := texts(must(Calls(dir, c.Filter))); got != c.want {
				t.Errorf("%s: got %q, want %q", &c.Filter, got, c.want)
			}
		}
	})
}

func TestEachCallGetsItsOwnOutcomeHoweverLate(t *testing.T) {
	rapid.Check(t, func(r *rapid.T) {
		dir := t.TempDir()
		log := open(t, dir, audit.Options{FileBytes: 8 << 10})
		var want []int64
		waiting := map[int]audit.Receipt{}
		for range rapid.IntRange(1, 80).Draw(r, "steps") {
			switch step := rapid.IntRange(0, 30).Draw(r, "step"); {
			case step == 30:
				check(t, log.Close())
				log = open(t, dir, audit.Options{FileBytes: 8 << 10})
				clear(waiting)
			case step%2 == 0 || len(want) == 0:
				waiting[len(want)] = must(log.Intend(audit.Intent{Actor: audit.Actor{Agent: fmt.Sprint(len(want) % 3)}}))
				want = append(want, 0)
			default:
				if i := rapid.IntRange(0, len(want)-1).Draw(r, "call"); waiting[i].Call() != "" {
					want[i] = int64(i + 1)
					log.Finish(waiting[i], audit.Outcome{Result: audit.OK, Rows: want[i]})
					delete(waiting, i)
				}
			}
		}
		check(t, log.Close())
		for stride, filter := range map[int]Filter{1: {}, 3: {Agents: []string{"0"}}} {
			calls := must(Calls(dir, filter))
			for i := 0; i < len(want); i += stride {
				if c := calls[i/stride]; c.Rows != want[i] || (c.Outcome == Unknown) != (want[i] == 0) {
					r.Fatalf("call %d has %s with %d rows, want %d", i, c.Outcome, c.Rows, want[i])
				}
			}
		}
	})
}

func TestLookaheadStaysWithinItsBound(t *testing.T) {
	dir := t.TempDir()
	log := open(t, dir, audit.Options{})
	slow := must(log.Intend(audit.Intent{}))
	message := strings.Repeat("e", 8000)
	count := lookaheadBytes/len(message) + 500
	for i := range count {
		log.Finish(must(log.Intend(audit.Intent{})), audit.Outcome{Result: audit.Failed, Error: message, Rows: int64(i + 1)})
	}
	log.Finish(slow, audit.Outcome{Result: audit.OK})
	check(t, log.Close())

	files := must(logfile.Snap(dir)).Files
	reader, outcomes := logfile.NewReader(files, logfile.Position{}), newLookahead(files)
	defer reader.Close()
	defer outcomes.reader.Close()
	seen := 0
	for line, err := reader.Next(); err == nil; line, err = reader.Next() {
		if head, _ := logfile.ParseHead(line.Bytes); head.Is(logfile.KindIntent) {
			got, err := outcomes.find(head.Seq, line.Position)
			if err != nil || got == nil || got.Rows != int64(seen) || len(outcomes.found)*len(message) > lookaheadBytes {
				t.Fatalf("call %d: found %v, %v, holding %d outcomes", seen, got != nil, err, len(outcomes.found))
			}
			seen++
		}
	}
	if seen != count+1 {
		t.Errorf("saw %d calls of %d", seen, count+1)
	}
}

func TestTailFollowsSlowCallsRotationAndRestarts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		log := open(t, dir, audit.Options{FileBytes: 1})
		call(log, audit.Intent{SQL: "old"}, audit.OK)
		var got []string
		tail := Tail{
			Call:     func(c *Call) error { got = append(got, c.SQL+":"+c.Outcome); return nil },
			CaughtUp: func() (bool, error) { return true, nil },
		}
		ctx, cancel := context.WithCancel(t.Context())
		done := make(chan error)
		go func() { done <- tail.Run(ctx, dir) }()

		slow := must(log.Intend(audit.Intent{SQL: "slow"}))
		call(log, audit.Intent{SQL: "write", Rule: "write"}, "")
		time.Sleep(3 * time.Second)
		log.Finish(slow, audit.Outcome{Result: audit.TimedOut})
		must(log.Intend(audit.Intent{SQL: "lost"}))
		check(t, log.Close())
		call(open(t, dir, audit.Options{}), audit.Intent{SQL: "new"}, audit.OK)
		time.Sleep(time.Second)
		cancel()
		check(t, <-done)
		if want := []string{"old:ok", "write:refused", "slow:running", "slow:timeout", "lost:unknown", "new:ok"}; !slices.Equal(got, want) {
			t.Errorf("got %v, want %v", got, want)
		}
	})
}

// The files under testdata/format-1 were written by the first release. They must never be changed.
func TestFormat1StillOpens(t *testing.T) {
	dir := t.TempDir()
	check(t, os.CopyFS(dir, os.DirFS("testdata/format-1")))
	snapshot := must(logfile.Snap(dir))
	if _, err := VerifyBundle(t.Context(), strings.NewReader(string(must(os.ReadFile(dir+"/wren.bundle")))), keyOf(snapshot)); err != nil {
		t.Error(err)
	}
	log := open(t, dir, audit.Options{})
	call(log, audit.Intent{SQL: "SELECT 'later'"}, audit.OK)
	check(t, log.Close())
	scan := Scan{Trust: logfile.Trust{Checkpoint: snapshot.Checkpoint}}
	if summary := must(scan.Run(t.Context(), must(logfile.Snap(dir)))); summary.Damage != nil || summary.First == 0 {
		t.Errorf("got %+v", summary)
	}
	var got []string
	for _, c := range must(Calls(dir, Filter{Prepares: true})) {
		got = append(got, fmt.Sprintf("%s %q %v %s/%s/%s %d", c.Agent, c.SQL, c.Params, c.Verdict, c.Outcome, c.Rule, c.Rows))
	}
	want := []string{
		`wren "SELECT total FROM orders WHERE id = $1" [] allowed/ok/ 0`,
		`wren "SELECT total FROM orders WHERE id = $1" [{7 false}] allowed/ok/ 1`,
		"lark \"SELECT 'caf\\xe9', ?, ?\" [{\xff false} { true}] allowed/error/ 0",
		`wren "ALTER ROLE reader PASSWORD ?" [] refused/refused/write 0`,
		`wren "SELECT * FROM orders" [] allowed/overflow/rows 20000`,
		`lark "SELECT 1" [] allowed/unknown/ 0`,
		` "SELECT 'later'" [] allowed/ok/ 0`,
	}
	if !slices.Equal(got, want) {
		t.Errorf("got\n%s\nwant\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}
