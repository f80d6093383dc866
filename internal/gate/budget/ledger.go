// Package budget counts what each agent spends, against its limits.
//
// Windows slide, and run on the monotonic clock, so setting the wall clock neither frees nor holds
// a budget. The wall clock measures one thing only: how long the gateway was stopped.
//
// The counts are saved every second, and sooner when an agent has spent a sixteenth of an hourly
// budget, or the last of one. Close forgets nothing; a crash forgets what was spent since the last
// save, which is one second at most, plus the time that the disk takes over a save.
package budget

import (
	"fmt"
	"maps"
	"path/filepath"
	"sync"
	"time"

	"github.com/selectgate/selectgate/internal/config"
	"github.com/selectgate/selectgate/internal/gate/fleet"
	"github.com/selectgate/selectgate/internal/host/statefile"
)

const (
	fileName    = "budgets.json"
	fileVersion = 1

	saveInterval = time.Second
	saveShare    = 16                    // spending one part in this many brings the save forward
	saveGap      = 20 * time.Millisecond // between saves, which share the disk with the audit log
)

// A Ledger holds the accounts of one state folder, whose lock the caller must hold.
type Ledger struct {
	path   string
	opened time.Time
	wall   func() time.Time

	urgent  chan struct{}
	closing chan struct{}
	stopped chan struct{}
	close   func() error
	// epoch is where the wall clock put the ledger's zero at the last save. It moves only when
	// someone sets the clock. The saving goroutine owns it.
	epoch time.Time

	// store is nil for a single gateway. See lease.go.
	store   *fleet.Store
	sharing sync.Mutex

	mu       sync.Mutex
	accounts map[string]*Account
	saveErr  error
}

// The file holds ages, not times, so that it does not matter what the clock said earlier.
type savedLedger struct {
	Saved    time.Time               `json:"saved"`
	Accounts map[string]savedAccount `json:"accounts"`
}

type savedAccount struct {
	Paused time.Duration           `json:"paused_ns,omitempty"`
	Spent  map[string][]savedSlice `json:"spent"`
}

type savedSlice struct {
	Age    time.Duration `json:"age_ns"`
	Amount int64         `json:"amount"`
}

// Open reads the saved counts, if there are any, and keeps saving them until Close.
func Open(stateDir string) (*Ledger, error) { return open(stateDir, time.Now) }

func open(stateDir string, wall func() time.Time) (*Ledger, error) {
	l := &Ledger{
		path:     filepath.Join(stateDir, fileName),
		opened:   time.Now(),
		wall:     func() time.Time { return wall().Round(0) },
		urgent:   make(chan struct{}, 1),
		closing:  make(chan struct{}),
		stopped:  make(chan struct{}),
		accounts: map[string]*Account{},
	}
	var saved savedLedger
	if err := statefile.Read(l.path, fileVersion, &saved); err != nil {
		return nil, fmt.Errorf("reading the budgets: %w; restore the file, or delete it to give every agent a full budget", err)
	}
	l.epoch = l.wall()
	// If the clock went back, count no time as having passed. After an hour everything has expired.
	downtime := min(max(l.epoch.Sub(saved.Saved), 0), time.Hour)
	for name, account := range saved.Accounts {
		l.accounts[name] = l.restore(account, downtime)
	}
	l.close = sync.OnceValue(func() error {
		close(l.closing)
		<-l.stopped
		return l.Err()
	})
	go l.keepSaving()
	return l, nil
}

// Close saves the counts for the last time.
func (l *Ledger) Close() error { return l.close() }

// Err returns why the last save failed, or nil. The limits hold meanwhile, but not across a restart.
func (l *Ledger) Err() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.saveErr
}

// The accounts of tokens and issuers have these before their names. No agent's name holds a control character.
const tokenPrefix, issuerPrefix = "\ttoken ", "\tissuer "

// Account returns the account of that name, and puts it under these limits. What it has spent stays.
func (l *Ledger) Account(name string, limits config.Limits) *Account {
	return l.account(name, holder{name: "agent"}, limits)
}

// TokenAccount is Account for one token's share of its agent's limits.
func (l *Ledger) TokenAccount(user string, limits config.Limits) *Account {
	return l.account(tokenPrefix+user, holder{"token", "per_token."}, limits.OfToken())
}

// IssuerAccount is Account for an issuer, whose requests count as calls.
func (l *Ledger) IssuerAccount(issuer *config.Issuer) *Account {
	limits := config.DefaultLimits()
	limits.CallsPerMinute, limits.MaxConnections = issuer.CallsPerMinute, issuer.CallsPerMinute
	return l.account(issuerPrefix+issuer.Name, holder{name: "issuer"}, limits)
}

func (l *Ledger) account(name string, of holder, limits config.Limits) *Account {
	l.mu.Lock()
	defer l.mu.Unlock()
	account := l.accounts[name]
	if account == nil {
		account = newAccount(l)
		account.lease = l.newLease(name)
		l.accounts[name] = account
	}
	account.setLimits(of, limits)
	return account
}

// now reads the ledger's clock, which is monotonic and starts at Open.
func (l *Ledger) now() time.Duration { return time.Since(l.opened) }

func (l *Ledger) saveSoon() {
	select {
	case l.urgent <- struct{}{}:
	default:
	}
}

func (l *Ledger) keepSaving() {
	defer close(l.stopped)
	ticker := time.NewTicker(saveInterval)
	defer ticker.Stop()
	for {
		select {
		case <-l.closing:
			l.save()
			return
		case <-ticker.C:
			l.save()
		case <-l.urgent:
			l.save()
			time.Sleep(saveGap)
		}
	}
}

func (l *Ledger) save() {
	l.mu.Lock()
	accounts, changed := maps.Clone(l.accounts), l.saveErr != nil
	l.mu.Unlock()

	saved := savedLedger{Accounts: map[string]savedAccount{}}
	for name, account := range accounts {
		snapshot, unsaved := account.snapshot()
		if len(snapshot.Spent) > 0 {
			saved.Accounts[name] = snapshot
		}
		changed = changed || unsaved
	}
	saved.Saved = l.wall()
	// A file dated before a jump of the clock would make the jump look like downtime.
	epoch := saved.Saved.Add(-l.now())
	if !changed && epoch.Sub(l.epoch).Abs() < time.Second {
		return
	}
	l.epoch = epoch
	err := statefile.Write(l.path, fileVersion, saved)
	if err != nil {
		err = fmt.Errorf("saving the budgets: %w", err)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.saveErr = err
}

// snapshot returns the account as the file holds it, and whether it has spent since the last one.
func (a *Account) snapshot() (saved savedAccount, changed bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	saved = a.saved(a.advance())
	for m := range a.windows {
		changed = changed || a.windows[m].unsaved > 0
		a.windows[m].unsaved = 0
	}
	return saved, changed
}

func (a *Account) saved(now time.Duration) savedAccount {
	saved := savedAccount{Paused: max(a.pausedUntil-now, 0), Spent: map[string][]savedSlice{}}
	for m := range a.windows {
		w, key := &a.windows[m], meters[m].setting
		for _, s := range w.slices {
			saved.Spent[key] = append(saved.Spent[key], savedSlice{Age: now - s.last, Amount: s.amount})
		}
	}
	return saved
}

func (l *Ledger) restore(saved savedAccount, downtime time.Duration) *Account {
	a := newAccount(l)
	a.pausedUntil = saved.Paused - downtime
	for m := range a.windows {
		w := &a.windows[m]
		for _, s := range saved.Spent[meters[m].setting] {
			at := -s.Age - downtime
			// The file does not say when a slice was opened, so it counts as full.
			w.slices = append(w.slices, slice{first: at - w.span/slicesPerWindow, last: at, amount: s.Amount})
			w.total += s.Amount
		}
	}
	return a
}
