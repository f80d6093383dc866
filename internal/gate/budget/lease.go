package budget

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/selectgate/selectgate/internal/gate/fleet"
)

// In a fleet each gateway still counts its own spending, and keeps it under a share of each limit.
// It posts a claim to that share, reads the others' claims in the same step, and takes no more than
// they leave. So the shares never add up to more than the limit. A share is what the gateway has used
// plus a lease, which it spends without asking.

// leaseParts sizes the leases: those of all gateways together come to one part in this many of what
// is left of a budget. That bounds what a crash can forget, and what lies idle on one gateway while
// another refuses. As a budget runs out the leases shrink to nothing.
const leaseParts = 16

// The pools are the meters, and these two.
const (
	connectionPool = meterCount + iota
	runningPool
	poolCount
)

// amounts has a number for each pool. Its order is part of the store's format.
type amounts [poolCount]int64

// A lease is an account's part in the fleet.
type lease struct {
	name string
	// exchanging is held across an exchange with the store, and is taken before Account.mu, which guards
	// the rest.
	exchanging sync.Mutex

	share amounts
	// aim is the share that is being claimed.
	aim   amounts
	peers map[string]*peer // by gateway
	// othersHold is what the peers' claims came to when they were last read.
	othersHold amounts
	// slotRoom is how many of the max_running slots this gateway could have had then.
	slotRoom int64

	// seen is set once the store has been read. Until then, a claim in this gateway's name is from before its start.
	seen       bool
	posted     claim
	postedText string // empty if what the store has is not known
}

// A claim is what a gateway posts about one account.
type claim struct {
	At time.Time `json:"at"` // on the store's clock
	// Held expires unless it is renewed. What was spent counts for its whole span, even after a crash.
	Held amounts `json:"held"`
	savedAccount
	// Wanted counts the calls that are running or waiting. ShortSince is when the gateway began to lack
	// its fair part of the slots for them, or zero.
	Wanted     int64     `json:"wanted,omitempty"`
	ShortSince time.Time `json:"short_since,omitzero"`
}

// A peer is another gateway's latest claim. It is kept when the store loses it.
type peer struct {
	claim
	text string
	// at is claim.At on the ledger's clock.
	at      time.Duration
	windows *[meterCount]window
}

// Join puts the accounts under a fleet's budgets. It comes before any use of them, and Share must
// then be called every fleet.Beat.
func (l *Ledger) Join(store *fleet.Store) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.store = store
	for name, account := range l.accounts {
		account.lease = l.newLease(name)
	}
}

func (l *Ledger) newLease(name string) *lease {
	if l.store == nil {
		return nil
	}
	return &lease{name: name, peers: map[string]*peer{}}
}

// Share brings the accounts that are in use here into step with the store, or all of them. Tokens
// can be thousands, so one that is not in use is always left until it connects.
func (l *Ledger) Share(all bool) error {
	l.mu.Lock()
	accounts := slices.Collect(maps.Values(l.accounts))
	l.mu.Unlock()
	accounts = slices.DeleteFunc(accounts, func(a *Account) bool {
		a.mu.Lock()
		defer a.mu.Unlock()
		return (!all || strings.HasPrefix(a.lease.name, tokenPrefix)) && a.connections == 0 && a.lease.posted.Held[connectionPool] == 0
	})
	l.sharing.Lock() // as only one caller at a time holds several of the next locks, their order is free
	defer l.sharing.Unlock()
	for _, a := range accounts {
		a.lease.exchanging.Lock()
		defer a.lease.exchanging.Unlock()
	}
	return l.exchange(accounts, amounts{})
}

// exchange reads the claims on the accounts, and posts this gateway's where they have changed, with
// room for need. The caller holds each account's exchanging lock.
func (l *Ledger) exchange(accounts []*Account, need amounts) error {
	if len(accounts) == 0 {
		return nil
	}
	names := make([]fleet.Change, len(accounts))
	for i, a := range accounts {
		names[i].Account = a.lease.name
	}
	read, now, err := l.store.Exchange(names)
	if err != nil {
		return err
	}
	var changed []*Account
	var changes []fleet.Change
	for i, a := range accounts {
		change, err := a.plan(read[i], now, need)
		if err != nil {
			return err
		}
		if change.Own != "" || len(change.Lost)+len(change.Spent) > 0 {
			changed, changes = append(changed, a), append(changes, change)
		} else {
			a.take("")
		}
	}
	if len(changes) == 0 {
		return nil
	}
	if read, now, err = l.store.Exchange(changes); err != nil {
		return err
	}
	for i, a := range changed {
		a.mu.Lock()
		_, err := a.see(read[i], now)
		a.mu.Unlock()
		if err != nil {
			return err
		}
		a.take(changes[i].Own)
	}
	return nil
}

// see takes in the others' claims, and returns what is to be put right in the store.
func (a *Account) see(claims fleet.Claims, storeNow time.Time) (change fleet.Change, err error) {
	ls, now := a.lease, a.advance()
	change = fleet.Change{Account: ls.name, Lost: fleet.Claims{}}
	for id, text := range claims {
		known, own := ls.peers[id], id == a.ledger.store.Self().ID
		if own && ls.seen || known != nil && known.text == text {
			continue
		}
		p := &peer{text: text}
		if err := json.Unmarshal([]byte(text), &p.claim); err != nil {
			return change, fmt.Errorf("the fleet's store has a damaged claim of gateway %s on %q: %w", id, ls.name, err)
		}
		if known != nil && p.At.Before(known.At) && known.At.Before(storeNow) {
			continue // the store has gone back to an older copy
		}
		p.at = now - max(storeNow.Sub(p.At), 0)
		p.windows = &a.ledger.restore(p.savedAccount, -p.at).windows
		if own {
			a.recall(p.windows, now)
		} else {
			ls.peers[id] = p
		}
	}

	ls.seen, ls.othersHold = true, amounts{}
	for id, p := range ls.peers {
		if now-p.at > time.Hour {
			delete(ls.peers, id)
			change.Spent = append(change.Spent, id)
			continue
		}
		if claims[id] == "" {
			change.Lost[id] = p.text
		}
		if now-p.at > fleet.Expiry {
			p.Held, p.Wanted = amounts{}, 0
		}
		for m := range p.windows {
			p.windows[m].advance(now)
			ls.othersHold[m] += max(p.Held[m], p.windows[m].total)
		}
		ls.othersHold[connectionPool] += p.Held[connectionPool]
		ls.othersHold[runningPool] += p.Held[runningPool]
		// A pause is kept only by the gateway that began it, or two could pass it back and forth.
		if p.Paused > 0 {
			a.pausedElsewhere = max(a.pausedElsewhere, p.at+p.Paused)
		}
	}
	for m := range a.windows {
		a.windows[m].elsewhere = ls.othersHold[m]
	}
	return change, nil
}

// recall takes on what this gateway posted before a crash, where that is more than its disk has kept.
func (a *Account) recall(posted *[meterCount]window, now time.Duration) {
	for m := range posted {
		if posted[m].advance(now); posted[m].total > a.windows[m].total {
			w := &a.windows[m]
			w.slices, w.total, w.unsaved = posted[m].slices, posted[m].total, posted[m].total
		}
	}
}

// plan works out the share to aim for, and at once gives up whatever is beyond it.
func (a *Account) plan(claims fleet.Claims, storeNow time.Time, need amounts) (fleet.Change, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	change, err := a.see(claims, storeNow)
	if err != nil {
		return change, err
	}
	ls, gateways := a.lease, int64(len(a.ledger.store.Others())+1)
	next := claim{At: storeNow, savedAccount: a.saved(a.advance()), Wanted: a.running + int64(a.waiting.Len())}
	for p := range poolCount {
		used, left := a.used(p), a.left(p)
		ls.aim[p] = used
		if need[p] <= left {
			ls.aim[p], left = used+need[p], left-need[p]
		}
		if p < meterCount && a.connections+need[connectionPool] > 0 {
			ls.aim[p] += max(left, 0) / (leaseParts * gateways)
			// A lease that is still about right stays, so that the claim need not be posted again.
			if room, fresh := ls.share[p]-used, ls.aim[p]-used; need[p] == 0 && room <= fresh && room > fresh/2 {
				ls.aim[p] = ls.share[p]
			}
		}
		if p == runningPool {
			ls.aim[p], next.ShortSince = a.planSlots(next.Wanted, a.connections+need[connectionPool], gateways, storeNow)
		}
		ls.share[p], next.Held[p] = min(ls.share[p], ls.aim[p]), max(ls.aim[p], used)
	}
	a.slots = ls.share[runningPool]

	old := ls.posted
	news := next.Held != old.Held || next.Wanted != old.Wanted || !next.ShortSince.Equal(old.ShortSince) || next.Paused > old.Paused
	lost := ls.postedText == "" || claims[a.ledger.store.Self().ID] != ls.postedText
	due := next.Held[connectionPool] > 0 && storeNow.Sub(old.At).Abs() >= fleet.Renewal
	if news || due || lost && next.Held != (amounts{}) {
		text, err := json.Marshal(next)
		if err != nil {
			return change, err
		}
		change.Own, ls.posted, ls.postedText = string(text), next, ""
	}
	return change, nil
}

// planSlots divides max_running. A gateway keeps idle slots, up to an even part, only while no other
// lacks any. Each that has calls is owed a fair part, and where there are too few slots for that, the
// one that has been short the longest goes first.
func (a *Account) planSlots(wanted, connections, gateways int64, storeNow time.Time) (slots int64, shortSince time.Time) {
	ls := a.lease
	spare, contenders := min(a.maxRunning/gateways, connections), min(wanted, 1)
	for _, p := range ls.peers {
		contenders += min(p.Wanted, 1)
		if p.Wanted > p.Held[runningPool] {
			spare = 0
		}
	}
	fair, since := max(a.maxRunning/max(contenders, 1), 1), cmp.Or(ls.posted.ShortSince, storeNow)
	var owed, owedFirst int64
	for _, p := range ls.peers {
		lack := max(min(p.Wanted, fair)-p.Held[runningPool], 0)
		owed += lack
		if !p.ShortSince.IsZero() && p.ShortSince.Before(since) {
			owedFirst += lack
		}
	}
	free := a.maxRunning - ls.othersHold[runningPool]
	ls.slotRoom = max(free-owed, min(fair, free-owedFirst), 0)
	if slots = min(max(wanted, spare), ls.slotRoom); max(slots, a.running) < min(wanted, fair) {
		shortSince = since
	}
	return slots, shortSince
}

// take makes the aim the share, as far as the others leave room. posted is the claim that the store
// has just been given, or empty if the one that it had still covers the aim.
func (a *Account) take(posted string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	ls := a.lease
	ls.postedText = cmp.Or(posted, ls.postedText)
	for p := range poolCount {
		ls.share[p] = min(ls.aim[p], a.used(p)+a.left(p))
	}
	a.slots = ls.share[runningPool]
	a.handOutSlots()
}
