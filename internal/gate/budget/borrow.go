package budget

import (
	"cmp"
	"slices"
	"time"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/gate/fleet"
)

// This is what a call sees of the fleet. For a single gateway, none of it leaves the account.

func (a *Account) used(p meter) int64 {
	switch p {
	case connectionPool:
		return a.connections
	case runningPool:
		return a.running
	default:
		return a.windows[p].total
	}
}

// left returns what no gateway has used and no other holds. It can be negative.
func (a *Account) left(p meter) int64 {
	left := -a.used(p)
	if a.lease != nil {
		left -= a.lease.othersHold[p]
	}
	switch p {
	case connectionPool:
		return left + a.maxConnections
	case runningPool:
		return left + a.maxRunning
	default:
		return left + a.windows[p].limit
	}
}

// borrow sees to it that the share has room for need, or else that the fleet has none, which the
// caller's own check then finds. The caller holds mu, which is let go while the store is asked.
func (a *Account) borrow(need amounts) *classify.Refusal {
	if a.lease == nil {
		return nil
	}
	// The others' claims are read at every beat only once the account has a connection here.
	stale := need[connectionPool] > 0
	mustAsk := func() bool {
		if a.covered(need) {
			return false
		}
		a.advance()
		for p, amount := range need {
			if amount > 0 && amount > a.left(meter(p)) {
				return stale
			}
		}
		return true
	}
	var failing time.Time
	for mustAsk() {
		if a.ask(need, mustAsk) == nil {
			stale = false
			continue
		}
		// A store that is back within its grace delays a call, and fails none.
		if failing = cmp.Or(failing, time.Now()); !a.ledger.store.InStep() || time.Since(failing) > fleet.Grace {
			return fleet.Unreachable
		}
		a.mu.Unlock()
		time.Sleep(fleet.Beat)
		a.mu.Lock()
	}
	return nil
}

func (a *Account) covered(need amounts) bool {
	for p, amount := range need {
		if amount > 0 && amount > a.lease.share[p]-a.used(meter(p)) {
			return false
		}
	}
	return true
}

// ask exchanges the account's claims with the store, if that is still wanted when its turn comes. It
// lets go of mu meanwhile, and has it back before the next exchange, so that the caller finds what it asked for.
func (a *Account) ask(need amounts, wanted func() bool) error {
	a.mu.Unlock()
	a.lease.exchanging.Lock()
	defer a.lease.exchanging.Unlock()
	a.mu.Lock()
	switch {
	case !wanted():
		return nil
	case !a.ledger.store.InStep():
		return fleet.Unreachable
	}
	a.mu.Unlock()
	defer a.mu.Lock()
	return a.ledger.exchange([]*Account{a}, need)
}

// shareNow does at once what the next beat would do, if that is wanted. Should it fail, the beat remains.
func (a *Account) shareNow(wanted func(*lease) bool) {
	if a.lease != nil && wanted(a.lease) {
		_ = a.ask(amounts{}, func() bool { return wanted(a.lease) })
	}
}

// whole returns a meter's window with the other gateways' spending in it, and without their leases.
func (a *Account) whole(m meter) *window {
	if a.lease == nil {
		return &a.windows[m]
	}
	w := a.windows[m]
	w.slices = slices.Clone(w.slices)
	for _, p := range a.lease.peers {
		w.slices, w.total = append(w.slices, p.windows[m].slices...), w.total+p.windows[m].total
	}
	slices.SortFunc(w.slices, func(a, b slice) int { return cmp.Compare(a.last, b.last) })
	return &w
}

// wait returns how long it is until amount fits. If only others' leases are in the way, that is soon.
func (a *Account) wait(m meter, now time.Duration, amount int64) time.Duration {
	if wait := a.whole(m).wait(now, amount); wait > 0 {
		return wait
	}
	return fleet.Renewal
}
