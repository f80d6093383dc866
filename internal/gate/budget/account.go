package budget

import (
	"container/list"
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/config"
)

// A meter is one of the things that an account counts over time.
type meter int

const (
	calls meter = iota
	refusals
	rows
	bytes
	runTime
	logBytes
	meterCount
)

var meters = [meterCount]struct {
	setting string // also the key in the state file
	span    time.Duration
	rule    classify.Rule
}{
	calls:    {"calls_per_minute", time.Minute, classify.RuleRate},
	refusals: {"refusals_per_minute", time.Minute, classify.RuleRate},
	rows:     {"rows_per_hour", time.Hour, classify.RuleBudget},
	bytes:    {"bytes_per_hour", time.Hour, classify.RuleBudget},
	runTime:  {"time_per_hour", time.Hour, classify.RuleBudget},
	logBytes: {"log_bytes_per_hour", time.Hour, classify.RuleBudget},
}

// pause is how long an agent is stopped for once it is past refusals_per_minute.
const pause = time.Minute

// A holder is whose an account is, in the words of its refusals.
type holder struct{ name, keyPrefix string }

// An Account holds what one agent has spent, over all its connections and tokens, or else what one
// token or one issuer has. It is safe for concurrent use.
type Account struct {
	ledger *Ledger
	lease  *lease // nil for a single gateway

	mu             sync.Mutex
	holder         holder
	windows        [meterCount]window
	pausedUntil    time.Duration
	connections    int64
	maxConnections int64
	running        int64
	maxRunning     int64
	// slots is how much of maxRunning is this gateway's, and pausedElsewhere the end of a pause that
	// another has begun.
	slots           int64
	pausedElsewhere time.Duration
	// waiting holds a channel for each blocked Acquire, oldest first. Closing one hands it a slot.
	waiting list.List
}

func newAccount(ledger *Ledger) *Account {
	a := &Account{ledger: ledger}
	for m := range a.windows {
		a.windows[m].span = meters[m].span
	}
	return a
}

func (a *Account) setLimits(of holder, limits config.Limits) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.holder = of
	a.windows[calls].limit = limits.CallsPerMinute
	a.windows[refusals].limit = limits.RefusalsPerMinute
	a.windows[rows].limit = limits.RowsPerHour
	a.windows[bytes].limit = limits.BytesPerHour
	a.windows[runTime].limit = int64(limits.TimePerHour)
	a.windows[logBytes].limit = limits.LogBytesPerHour
	a.maxConnections, a.maxRunning = limits.MaxConnections, limits.MaxRunning
	if a.lease == nil {
		a.slots = a.maxRunning
	}
	a.handOutSlots()
}

// Connect counts a session against max_connections. Unless it refuses, Disconnect must follow.
func (a *Account) Connect() *classify.Refusal {
	a.mu.Lock()
	defer a.mu.Unlock()
	if refusal := a.borrow(amounts{connectionPool: 1}); refusal != nil {
		return refusal
	}
	if a.left(connectionPool) < 1 {
		return classify.Refuse(classify.RuleRate,
			"this %s has all of its %d connections open (%smax_connections); reuse one, or retry when one has closed", a.holder.name, a.maxConnections, a.holder.keyPrefix)
	}
	a.connections++
	return nil
}

// Disconnect undoes Connect.
func (a *Account) Disconnect() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.connections--
	// The client's next connection may land on another gateway.
	a.shareNow(func(ls *lease) bool { return ls.posted.Held[connectionPool] > a.connections })
}

// Admit counts one call, unless the agent is paused, over its rate, or has spent an hourly budget.
// A call that it refuses is not counted, so retrying early does not put off the time to retry.
func (a *Account) Admit() *classify.Refusal {
	a.mu.Lock()
	defer a.mu.Unlock()
	if refusal := a.borrow(amounts{calls: 1, runTime: 1}); refusal != nil {
		return refusal
	}
	now := a.advance()
	refusal := a.overLimit(now)
	if refusal == nil {
		a.spend(calls, 1)
		a.windows[calls].advance(now)
	}
	return refusal
}

// Check refuses as Admit would, and counts nothing.
func (a *Account) Check() *classify.Refusal {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.overLimit(a.advance())
}

// overLimit says why no call may be made now. Of several reasons it gives the one that lasts longest,
// so that the time to retry is true.
func (a *Account) overLimit(now time.Duration) *classify.Refusal {
	var refusal *classify.Refusal
	longest := a.pauseLeft(now)
	if longest > 0 {
		refusal = classify.Refuse(classify.RuleRate,
			"this %s is paused after more than %d refused calls in a minute (%srefusals_per_minute); follow the advice in those errors, and retry in %s",
			a.holder.name, a.windows[refusals].limit, a.holder.keyPrefix, roundUp(longest))
	}
	for _, m := range [...]meter{calls, rows, bytes, runTime, logBytes} {
		if !a.windows[m].fits(1) && (refusal == nil || a.wait(m, now, 1) > longest) {
			refusal, longest = a.refuse(m, now, 1), a.wait(m, now, 1)
		}
	}
	return refusal
}

func (a *Account) pauseLeft(now time.Duration) time.Duration {
	return max(a.pausedUntil, a.pausedElsewhere, now) - now
}

// Acquire takes one of the max_running slots, first come first served. It returns false if ctx ends
// first; otherwise Release must follow.
func (a *Account) Acquire(ctx context.Context) bool {
	if ctx.Err() != nil {
		return false
	}
	a.mu.Lock()
	if a.running < a.slots { // then nobody is waiting: see handOutSlots
		a.running++
		a.mu.Unlock()
		return true
	}
	granted := make(chan struct{})
	place := a.waiting.PushBack(granted)
	a.shareNow(func(ls *lease) bool { return a.waiting.Len() > 0 && a.slots < ls.slotRoom })
	a.mu.Unlock()

	select {
	case <-granted:
		return true
	case <-ctx.Done():
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	select {
	case <-granted: // too late to be of use: pass it on
		a.running--
		a.handOutSlots()
	default:
		a.waiting.Remove(place)
	}
	return false
}

// Release gives back the slot that Acquire took.
func (a *Account) Release() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.running--
	a.handOutSlots()
}

// handOutSlots leaves either no slot free or nobody waiting.
func (a *Account) handOutSlots() {
	for a.running < a.slots && a.waiting.Len() > 0 {
		a.running++
		granted, _ := a.waiting.Remove(a.waiting.Front()).(chan struct{})
		close(granted)
	}
}

// Take spends rows and bytes that are about to be sent, both or neither. It is called for every
// row, so while there is room it neither reads the clock nor allocates.
func (a *Account) Take(rowCount, byteCount int64) *classify.Refusal {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.lease != nil { // checked here too, to spare every row the call
		if refusal := a.borrow(amounts{rows: rowCount, bytes: byteCount}); refusal != nil {
			return refusal
		}
	}
	if refusal := a.afford(rows, rowCount); refusal != nil {
		return refusal
	}
	if refusal := a.afford(bytes, byteCount); refusal != nil {
		return refusal
	}
	a.spend(rows, rowCount)
	a.spend(bytes, byteCount)
	return nil
}

// CheckLog refuses as TakeLog would, and counts nothing.
func (a *Account) CheckLog(byteCount int64) *classify.Refusal {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.afford(logBytes, byteCount)
}

// TakeLog spends bytes that are about to be written to the audit log.
func (a *Account) TakeLog(byteCount int64) *classify.Refusal {
	a.mu.Lock()
	defer a.mu.Unlock()
	if refusal := a.borrow(amounts{logBytes: byteCount}); refusal != nil {
		return refusal
	}
	refusal := a.afford(logBytes, byteCount)
	if refusal == nil {
		a.spend(logBytes, byteCount)
	}
	return refusal
}

// SpendTime counts time that a call has already run for, even past the budget.
func (a *Account) SpendTime(d time.Duration) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.spend(runTime, int64(d))
	a.windows[runTime].advance(a.ledger.now())
}

// Refused counts a refusal, and pauses the agent if that takes it past refusals_per_minute.
// Refusals during a pause do not lengthen it.
func (a *Account) Refused() { a.countRefusal() }

func (a *Account) countRefusal() (paused bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	_ = a.borrow(amounts{refusals: 1}) // it has happened, and counts with or without the store
	now := a.advance()
	if a.pauseLeft(now) > 0 {
		return true
	}
	if !a.windows[refusals].fits(1) {
		a.pausedUntil = now + pause
		a.ledger.saveSoon()
	}
	a.spend(refusals, 1)
	a.windows[refusals].advance(now)
	return a.pauseLeft(now) > 0
}

func (a *Account) afford(m meter, amount int64) *classify.Refusal {
	w := &a.windows[m]
	if amount <= 0 || w.fits(amount) {
		return nil
	}
	if now := a.advance(); !w.fits(amount) {
		return a.refuse(m, now, amount)
	}
	return nil
}

func (a *Account) spend(m meter, amount int64) {
	if amount <= 0 {
		return
	}
	w := &a.windows[m]
	w.add(amount)
	if m >= rows && (w.unsaved > w.limit/saveShare || !w.fits(1)) {
		a.ledger.saveSoon()
	}
}

func (a *Account) advance() (now time.Duration) {
	now = a.ledger.now()
	for m := range a.windows {
		a.windows[m].advance(now)
	}
	return now
}

func (a *Account) refuse(m meter, now time.Duration, amount int64) *classify.Refusal {
	w := &a.windows[m]
	var allowance string
	switch m {
	case calls:
		allowance = fmt.Sprintf("%d calls a minute", w.limit)
	case rows:
		allowance = fmt.Sprintf("%d rows an hour", w.limit)
	case runTime:
		allowance = fmt.Sprintf("%s of query time an hour", time.Duration(w.limit))
	case logBytes:
		allowance = fmt.Sprintf("%d bytes of audit log an hour", w.limit)
	default:
		allowance = fmt.Sprintf("%d bytes an hour", w.limit)
	}
	if amount > w.limit {
		return classify.Refuse(meters[m].rule, "this alone is more than the %s's %s (%s); waiting will not help, so retry with something smaller",
			a.holder.name, allowance, a.holder.keyPrefix+meters[m].setting)
	}
	return classify.Refuse(meters[m].rule, "this %s has used up its %s (%s); retry in %s",
		a.holder.name, allowance, a.holder.keyPrefix+meters[m].setting, roundUp(a.wait(m, now, amount)))
}

func roundUp(d time.Duration) time.Duration { return (d + time.Second - 1).Truncate(time.Second) }

// A Gauge is an amount in use beside its limit.
type Gauge struct {
	Used  int64 `json:"used"`
	Limit int64 `json:"limit"`
}

// Usage is an account at one moment. The JSON names are part of `status --json`.
type Usage struct {
	Connections Gauge `json:"connections"`
	Running     Gauge `json:"running"`
	Waiting     int   `json:"waiting"`
	Calls       Gauge `json:"calls_per_minute"`
	Refusals    Gauge `json:"refusals_per_minute"`
	Rows        Gauge `json:"rows_per_hour"`
	Bytes       Gauge `json:"bytes_per_hour"`
	TimeMS      Gauge `json:"time_ms_per_hour"`
	LogBytes    Gauge `json:"log_bytes_per_hour"`
	// PausedMS is what is left of a pause for too many refusals.
	PausedMS int64 `json:"paused_ms"`
}

// Usage returns what the account has in use. In a fleet, spending is that of all gateways, and the
// connections and calls are those of this one.
func (a *Account) Usage() Usage {
	a.mu.Lock()
	defer a.mu.Unlock()
	now := a.advance()
	gauge := func(m meter, unit int64) Gauge { return Gauge{a.whole(m).total / unit, a.windows[m].limit / unit} }
	return Usage{
		Connections: Gauge{a.connections, a.maxConnections},
		Running:     Gauge{a.running, a.maxRunning},
		Waiting:     a.waiting.Len(),
		Calls:       gauge(calls, 1),
		Refusals:    gauge(refusals, 1),
		Rows:        gauge(rows, 1),
		Bytes:       gauge(bytes, 1),
		TimeMS:      gauge(runTime, int64(time.Millisecond)),
		LogBytes:    gauge(logBytes, 1),
		PausedMS:    a.pauseLeft(now).Milliseconds(),
	}
}
