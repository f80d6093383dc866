package budget

import "time"

// slicesPerWindow bounds a window's memory. Spending counts for up to one slice longer than the
// window's span, and never for less.
const slicesPerWindow = 60

// A window sums what was spent in the last span. Its times are readings of the ledger's clock.
type window struct {
	span  time.Duration
	limit int64
	// total is the sum of slices and undated. It errs on the high side until advance is called.
	total int64
	// elsewhere is what the other gateways of a fleet have spent or leased.
	elsewhere int64
	// undated was spent since the last advance, which will date it. This keeps add off the clock.
	undated int64
	unsaved int64
	slices  []slice // oldest first
}

type slice struct {
	first, last time.Duration
	amount      int64
}

func (w *window) fits(amount int64) bool { return amount <= w.limit-w.total-w.elsewhere }

func (w *window) add(amount int64) {
	w.total += amount
	w.undated += amount
	w.unsaved += amount
}

// advance dates what was added, and forgets what is older than the span.
func (w *window) advance(now time.Duration) {
	if w.undated > 0 {
		if n := len(w.slices); n == 0 || now-w.slices[n-1].first >= w.span/slicesPerWindow {
			w.slices = append(w.slices, slice{first: now})
		}
		newest := &w.slices[len(w.slices)-1]
		newest.last = now
		newest.amount += w.undated
		w.undated = 0
	}
	for len(w.slices) > 0 && now-w.slices[0].last >= w.span {
		w.total -= w.slices[0].amount
		w.slices = w.slices[1:]
	}
}

// wait returns how long it is until amount fits, for a window advanced to now.
func (w *window) wait(now time.Duration, amount int64) time.Duration {
	var wait time.Duration
	excess := w.total + amount - w.limit
	for _, s := range w.slices {
		if excess <= 0 {
			break
		}
		excess -= s.amount
		wait = s.last + w.span - now
	}
	return wait
}
