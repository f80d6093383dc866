package budget

import (
	"context"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/config"
)

var limits = config.Limits{
	MaxConnections: 2, MaxRunning: 1, CallsPerMinute: 5, RefusalsPerMinute: 3,
	RowsPerHour: 1000, BytesPerHour: 5000, TimePerHour: time.Minute, LogBytesPerHour: 2000,
}

// A clock is a wall clock that a test can set while the monotonic one runs on.
type clock struct{ offset atomic.Int64 }

func (c *clock) now() time.Time       { return time.Now().Add(time.Duration(c.offset.Load())) }
func (c *clock) jump(d time.Duration) { c.offset.Add(int64(d)) }

func openLedger(t testing.TB, dir string, wall func() time.Time) *Ledger {
	t.Helper()
	ledger, err := open(dir, wall)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = ledger.Close() })
	return ledger
}

// crash returns a folder with what kill -9 would leave of the ledger at this moment.
func crash(t *testing.T, dir string) string {
	t.Helper()
	synctest.Wait()
	left := t.TempDir()
	if err := os.CopyFS(left, os.DirFS(dir)); err != nil {
		t.Fatal(err)
	}
	return left
}

func wantRefusal(t *testing.T, got *classify.Refusal, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if got == nil || !strings.Contains(got.Error(), part) {
			t.Fatalf("got %v, want a refusal with %q", got, part)
		}
	}
}

func wantAllowed(t *testing.T, got *classify.Refusal) {
	t.Helper()
	if got != nil {
		t.Fatal(got)
	}
}

func repeat(n int, do func()) {
	for range n {
		do()
	}
}

func TestEachLimitRefusesOutlastsARestartAndLiftsWhenItSaid(t *testing.T) {
	for setting, c := range map[string]struct {
		spend func(*Account)
		rule  string
		wait  time.Duration
	}{
		"calls_per_minute":    {func(a *Account) { repeat(5, func() { _ = a.Admit() }) }, "rate", time.Minute},
		"refusals_per_minute": {func(a *Account) { repeat(4, a.Refused) }, "rate", time.Minute},
		"rows_per_hour":       {func(a *Account) { _ = a.Take(1000, 1) }, "budget", time.Hour},
		"bytes_per_hour":      {func(a *Account) { _ = a.Take(1, 5000) }, "budget", time.Hour},
		"time_per_hour":       {func(a *Account) { a.SpendTime(90 * time.Second) }, "budget", time.Hour},
		"log_bytes_per_hour":  {func(a *Account) { _ = a.TakeLog(2000) }, "budget", time.Hour},
	} {
		t.Run(setting, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				dir := t.TempDir()
				ledger := openLedger(t, dir, time.Now)
				c.spend(ledger.Account("wren", limits))
				wantRefusal(t, ledger.Account("wren", limits).Admit(), "selectgate: "+c.rule+": ", setting, "retry in "+c.wait.String())
				wantAllowed(t, ledger.Account("other", limits).Admit())
				if err := ledger.Close(); err != nil {
					t.Fatal(err)
				}

				time.Sleep(10 * time.Second)
				account := openLedger(t, dir, time.Now).Account("wren", limits)
				wantRefusal(t, account.Check(), "retry in "+(c.wait-10*time.Second).String())
				time.Sleep(c.wait - 11*time.Second)
				repeat(10, func() { wantRefusal(t, account.Admit(), "retry in 1s") })
				time.Sleep(time.Second)
				wantAllowed(t, account.Admit())
			})
		})
	}
}

func TestRefusalsUpToTheLimitDoNotPauseAndLaterOnesDoNotLengthenIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		account := openLedger(t, t.TempDir(), time.Now).Account("wren", limits)
		repeat(3, account.Refused)
		wantAllowed(t, account.Check())
		account.Refused()
		time.Sleep(30 * time.Second)
		repeat(10, account.Refused)
		time.Sleep(30 * time.Second)
		account.Refused()
		wantAllowed(t, account.Check())
	})
}

func TestTheLongestWaitIsTheOneGiven(t *testing.T) {
	account := openLedger(t, t.TempDir(), time.Now).Account("wren", limits)
	repeat(5, func() { wantAllowed(t, account.Admit()) })
	wantAllowed(t, account.Take(1000, 0))
	wantRefusal(t, account.Admit(), "rows_per_hour")
}

func TestTakeSpendsBothOrNeither(t *testing.T) {
	account := openLedger(t, t.TempDir(), time.Now).Account("wren", limits)
	wantAllowed(t, account.Take(1, 4000))
	wantRefusal(t, account.Take(1, 1001), "bytes_per_hour", "retry in")
	wantRefusal(t, account.Take(1, 1<<63-1), "waiting will not help")
	wantAllowed(t, account.Take(-1, -1))
	if usage := account.Usage(); usage.Rows != (Gauge{1, 1000}) || usage.Bytes != (Gauge{4000, 5000}) {
		t.Errorf("usage %+v", usage)
	}
}

func TestParallelReadersGetExactlyTheBudget(t *testing.T) {
	account := openLedger(t, t.TempDir(), time.Now).Account("wren", limits)
	var taken atomic.Int64
	var readers sync.WaitGroup
	repeat(20, func() {
		readers.Go(func() {
			for account.Take(1, 1) == nil {
				taken.Add(1)
			}
		})
	})
	if readers.Wait(); taken.Load() != limits.RowsPerHour {
		t.Errorf("took %d rows", taken.Load())
	}
}

// The model keeps every spend. No span may hold more than the limit, and a refusal needs the last
// span and one slice to be full.
func TestWindowAgreesWithAModel(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	w := window{span: time.Hour, limit: 5000}
	var history []slice
	since := func(start time.Duration) (sum int64) {
		for i := len(history) - 1; i >= 0 && history[i].last > start; i-- {
			sum += history[i].amount
		}
		return sum
	}
	var now time.Duration
	refused := 0
	for range 20000 {
		now += time.Duration(random.Int64N(int64(40 * time.Second)))
		amount := 1 + random.Int64N(80)
		if w.advance(now); !w.fits(amount) {
			if since(now-w.span-w.span/slicesPerWindow)+amount <= w.limit {
				t.Fatalf("refused %d at %v with room to spare", amount, now)
			}
			refused++
			now += w.wait(now, amount)
			if w.advance(now); !w.fits(amount) {
				t.Fatalf("%d does not fit after the wait", amount)
			}
		}
		w.add(amount)
		w.advance(now)
		history = append(history, slice{last: now, amount: amount})
		if got := since(now - w.span); got > w.limit || len(w.slices) > slicesPerWindow+1 {
			t.Fatalf("%d spent in the hour before %v, in %d slices", got, now, len(w.slices))
		}
	}
	if refused == 0 {
		t.Error("the limit was never reached")
	}
}

func TestAClockThatJumpsNeitherFreesNorHoldsABudget(t *testing.T) {
	for name, jump := range map[string]time.Duration{"forward": 48 * time.Hour, "back": -48 * time.Hour} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				dir, wall := t.TempDir(), new(clock)
				account := openLedger(t, dir, wall.now).Account("wren", limits)
				wantAllowed(t, account.Take(1000, 0))
				synctest.Wait()
				time.Sleep(10 * time.Minute)
				wall.jump(jump)
				time.Sleep(10 * time.Minute)
				restarted := openLedger(t, crash(t, dir), wall.now).Account("wren", limits)
				wantRefusal(t, account.Admit(), "retry in 40m0s")
				wantRefusal(t, restarted.Admit(), "retry in 40m0s")
				time.Sleep(40 * time.Minute)
				wantAllowed(t, account.Admit())
				wantAllowed(t, restarted.Admit())
			})
		})
	}
}

func TestAClockSetBackWhileStoppedHoldsABudgetForAnHourAtMost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir, wall := t.TempDir(), new(clock)
		wantAllowed(t, openLedger(t, dir, wall.now).Account("wren", limits).Take(1000, 0))
		left := crash(t, dir)
		earlier := func() time.Time { return time.Now().AddDate(-20, 0, 0) }
		wantRefusal(t, openLedger(t, left, earlier).Account("wren", limits).Admit(), "retry in 1h0m0s")
	})
}

func TestACrashForgetsASecondAtMostAndLessOfALargeSpend(t *testing.T) {
	for name, c := range map[string]struct {
		rows  int64
		after time.Duration
	}{"one row": {1, saveInterval}, "over a sixteenth": {63, 0}} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				dir := t.TempDir()
				wantAllowed(t, openLedger(t, dir, time.Now).Account("wren", limits).Take(c.rows, 0))
				time.Sleep(c.after)
				if got := openLedger(t, crash(t, dir), time.Now).Account("wren", limits).Usage().Rows.Used; got != c.rows {
					t.Errorf("%d of %d rows are remembered", got, c.rows)
				}
			})
		})
	}
}

func TestAFailedSaveIsReportedAndRetried(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := filepath.Join(t.TempDir(), "missing")
		ledger := openLedger(t, dir, time.Now)
		wantAllowed(t, ledger.Account("wren", limits).Take(1000, 0))
		if synctest.Wait(); ledger.Err() == nil {
			t.Fatal("no error")
		}
		wantRefusal(t, ledger.Account("wren", limits).Admit(), "rows_per_hour")
		if err := os.Mkdir(dir, 0o700); err != nil {
			t.Fatal(err)
		}
		time.Sleep(saveInterval)
		wantRefusal(t, openLedger(t, crash(t, dir), time.Now).Account("wren", limits).Admit(), "rows_per_hour")
		if err := ledger.Err(); err != nil {
			t.Error(err)
		}
	})
}

func TestADamagedFileStopsTheStart(t *testing.T) {
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, fileName), []byte(`{"version":1`), 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := Open(dir); err == nil || !strings.Contains(err.Error(), "budgets.json is damaged") {
		t.Errorf("got %v", err)
	}
}

func TestConnectionsAreCounted(t *testing.T) {
	account := openLedger(t, t.TempDir(), time.Now).Account("wren", limits)
	repeat(2, func() { wantAllowed(t, account.Connect()) })
	wantRefusal(t, account.Connect(), "max_connections")
	account.Disconnect()
	wantAllowed(t, account.Connect())
}

func TestSlotsGoInOrderAndSkipThoseWhoGaveUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ledger := openLedger(t, t.TempDir(), time.Now)
		account := ledger.Account("wren", limits)
		account.Acquire(t.Context())
		served := make(chan int, 4)
		for i, patience := range []time.Duration{time.Hour, time.Second, time.Hour, time.Hour} {
			go func() {
				ctx, cancel := context.WithTimeout(t.Context(), patience)
				defer cancel()
				if account.Acquire(ctx) {
					served <- i
				}
			}()
			synctest.Wait()
		}
		time.Sleep(2 * time.Second)
		account.Release()
		order := []int{<-served}
		raised := limits
		raised.MaxRunning = 2
		ledger.Account("wren", raised)
		order = append(order, <-served)
		if usage := account.Usage(); usage.Running != (Gauge{2, 2}) || usage.Waiting != 1 {
			t.Errorf("usage %+v", usage)
		}
		account.Release()
		if order = append(order, <-served); !slices.Equal(order, []int{0, 2, 3}) {
			t.Errorf("served %v", order)
		}
	})
}

func TestNoSlotIsLostWhenGivingUpRacesWithBeingServed(t *testing.T) {
	account := openLedger(t, t.TempDir(), time.Now).Account("wren", limits)
	for range 2000 {
		if usage := account.Usage(); usage.Running.Used != 0 || usage.Waiting != 0 {
			t.Fatalf("usage %+v", usage)
		}
		account.Acquire(t.Context())
		ctx, cancel := context.WithCancel(t.Context())
		var racers sync.WaitGroup
		racers.Go(cancel)
		racers.Go(account.Release)
		if account.Acquire(ctx) {
			account.Release()
		}
		racers.Wait()
	}
}

func BenchmarkTake(b *testing.B) {
	account := openLedger(b, b.TempDir(), time.Now).Account("wren", config.Limits{RowsPerHour: 1 << 60, BytesPerHour: 1 << 60})
	b.ReportAllocs()
	for b.Loop() {
		if refusal := account.Take(1, 100); refusal != nil {
			b.Fatal(refusal)
		}
	}
}
