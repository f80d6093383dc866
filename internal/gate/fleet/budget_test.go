package fleet_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/config"
	"github.com/selectgate/selectgate/internal/gate/budget"
	"github.com/selectgate/selectgate/internal/gate/fleet"
	"github.com/selectgate/selectgate/internal/testing/dbtest"
	"github.com/selectgate/selectgate/internal/testing/fleettest"
)

// ledgers returns the budgets of several gateways, without the rest of them.
func ledgers(t *testing.T, store *fleettest.Store, count int) (all []*budget.Ledger) {
	var beating sync.WaitGroup
	var members []*fleet.Store
	for i := range count {
		member := open(t, store, strconv.Itoa(i))
		ledger, err := budget.Open(t.TempDir())
		must(t, err)
		t.Cleanup(func() { ledger.Close() })
		ledger.Join(member)
		all, members = append(all, ledger), append(members, member)
		beating.Go(func() {
			for ; t.Context().Err() == nil; time.Sleep(fleet.Beat) {
				_, _ = member.Attend() // a new store is settling, which is of no account here
				if ledger.Share(false) == nil {
					member.Confirm(time.Now())
				}
			}
		})
	}
	t.Cleanup(beating.Wait)
	for _, member := range members {
		dbtest.Eventually(t, "the gateways to meet", func() bool { return member.InStep() && len(member.Others()) == count-1 })
	}
	return all
}

// connect opens one session of an account on each gateway.
func connect(t *testing.T, all []*budget.Ledger, name string, limits config.Limits) (accounts []*budget.Account) {
	for _, ledger := range all {
		account := ledger.Account(name, limits)
		if refusal := account.Connect(); refusal != nil {
			t.Fatal(refusal)
		}
		accounts = append(accounts, account)
	}
	return accounts
}

func TestAFleetServesNearlyAllOfABudgetAndNoMore(t *testing.T) {
	t.Parallel()
	for _, gateways := range []int{2, 5} {
		all := ledgers(t, startStore(t), gateways)
		for seed, limit := range []int64{1, 10, 100, 200, 300, 300, 5000, 100_000} {
			// Those that are not busy hold leases and never use them.
			busy := 1 + rand.New(rand.NewPCG(uint64(seed), 0)).IntN(gateways)
			limits := config.DefaultLimits()
			limits.RowsPerHour, limits.CallsPerMinute = limit, limit
			accounts := connect(t, all, fmt.Sprint(seed), limits)
			for _, meter := range []struct {
				setting string
				spend   func(*budget.Account) *classify.Refusal
			}{
				{"calls_per_minute", (*budget.Account).Admit},
				{"rows_per_hour", func(a *budget.Account) *classify.Refusal { return a.Take(1, 10) }},
			} {
				var served atomic.Int64
				var spending sync.WaitGroup
				for i := range 2 * busy {
					spending.Go(func() {
						refusal := meter.spend(accounts[i%busy])
						for ; refusal == nil; refusal = meter.spend(accounts[i%busy]) {
							served.Add(1)
						}
						if !strings.Contains(refusal.Reason, meter.setting) {
							t.Errorf("spending %s: %v", meter.setting, refusal)
						}
					})
				}
				spending.Wait()
				report := fmt.Sprintf("%d of %d gateways served %d with %s: %d", busy, gateways, served.Load(), meter.setting, limit)
				if t.Log(report); served.Load() > limit || served.Load()*10 < limit*8 {
					t.Error(report)
				}
			}
			for _, account := range accounts {
				account.Disconnect()
			}
		}
	}
}

func TestMostCallsNeedNoStore(t *testing.T) {
	t.Parallel()
	store := startStore(t)
	const calls = 4000 // of the default 6000 a minute
	accounts := connect(t, ledgers(t, store, 2), "agent", config.DefaultLimits())
	exchanges := func() int {
		count, _ := strconv.Atoi(regexp.MustCompile(`cmdstat_exec:calls=(\d+)`).FindStringSubmatch(command(t, store, "INFO", "commandstats"))[1])
		return count
	}
	before := exchanges()
	for i := range calls {
		a := accounts[i%2]
		if a.Admit() != nil || !a.Acquire(t.Context()) || a.TakeLog(600) != nil || a.Take(20, 2000) != nil {
			t.Fatalf("call %d was refused", i)
		}
		a.SpendTime(time.Millisecond)
		a.Release()
	}
	used := exchanges() - before
	if t.Logf("%d calls took %d exchanges with the store", calls, used); used > calls/5 {
		t.Fail()
	}
}

func TestConnectionsAreCountedExactly(t *testing.T) {
	t.Parallel()
	limits := config.DefaultLimits()
	limits.MaxConnections = 3
	accounts := connect(t, ledgers(t, startStore(t), 2), "agent", limits)
	for i := range 10 { // the last connection moves from one gateway to the other
		here, there := accounts[i%2], accounts[1-i%2]
		if refusal := here.Connect(); refusal != nil {
			t.Fatal(refusal)
		}
		if here.Connect() == nil || there.Connect() == nil {
			t.Fatal("a fourth connection was let in")
		}
		here.Disconnect()
	}
}

func TestBusyGatewaysTakeTurnsWithinMaxRunning(t *testing.T) {
	t.Parallel()
	all := ledgers(t, startStore(t), 3)
	for _, slots := range []int64{1, 2, 4} {
		limits := config.DefaultLimits()
		limits.MaxRunning = slots
		var running atomic.Int64
		served := make([]atomic.Int64, len(all))
		ctx, stop := context.WithCancel(t.Context())
		var calling sync.WaitGroup
		for i, account := range connect(t, all, fmt.Sprint(slots), limits) {
			for range slots + 1 { // so that none of them ever runs out of calls
				calling.Go(func() {
					for account.Acquire(ctx) {
						if now := running.Add(1); now > slots {
							t.Errorf("%d calls are running in %d slots", now, slots)
						}
						time.Sleep(5 * time.Millisecond)
						running.Add(-1)
						served[i].Add(1)
						account.Release()
					}
				})
			}
		}
		for i := range served {
			before := served[i].Load()
			dbtest.Eventually(t, "each gateway's turn", func() bool { return served[i].Load() > before })
		}
		stop()
		calling.Wait()
	}
}

func TestOneGatewayGetsEverySlotThatTheOthersLeaveIdle(t *testing.T) {
	t.Parallel()
	limits := config.DefaultLimits()
	ctx, stop := context.WithTimeout(t.Context(), time.Minute)
	defer stop()
	for _, account := range connect(t, ledgers(t, startStore(t), 2), "agent", limits) {
		for i := range limits.MaxRunning {
			if !account.Acquire(ctx) {
				t.Fatalf("only %d calls could run", i)
			}
		}
		for range limits.MaxRunning {
			account.Release()
		}
	}
}

func TestRefusalsAndTimeAddUpAcrossGateways(t *testing.T) {
	t.Parallel()
	all, limits := ledgers(t, startStore(t), 2), config.DefaultLimits()
	limits.RefusalsPerMinute, limits.TimePerHour = 10, time.Second

	accounts := connect(t, all, "refused", limits)
	for i := range 11 {
		if refusal := accounts[i%2].Admit(); refusal != nil {
			t.Fatalf("after %d refusals: %v", i, refusal)
		}
		accounts[i%2].Refused()
	}
	for _, account := range accounts {
		dbtest.Eventually(t, "a pause", func() bool { return account.Usage().PausedMS > 0 })
	}

	accounts = connect(t, all, "slow", limits)
	calls := 0
	for ; accounts[calls%2].Admit() == nil; calls++ {
		accounts[calls%2].SpendTime(10 * time.Millisecond)
	}
	if calls < 80 || calls > 120 {
		t.Errorf("a second's budget served %d calls of 10 ms", calls)
	}
	// The time to retry comes from spending on all gateways, so it is most of an hour.
	dbtest.Eventually(t, "the true time to retry", func() bool {
		accounts[0].SpendTime(10 * time.Millisecond)
		refusal := accounts[1].Admit()
		return refusal != nil && regexp.MustCompile(`retry in (59m|1h)`).MatchString(refusal.Reason)
	})
}
