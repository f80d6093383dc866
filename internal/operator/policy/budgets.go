package policy

import (
	"time"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/config"
)

// A spending has an amount for each of budgets.
type spending [4]int64

// budgets are those of an agent that the log shows the use of.
var budgets = [len(spending{})]struct {
	limit
	span time.Duration
	rule classify.Rule
}{
	{callsPerMinute, time.Minute, classify.RuleRate},
	{rowsPerHour, time.Hour, classify.RuleBudget},
	{bytesPerHour, time.Hour, classify.RuleBudget},
	{timePerHour, time.Hour, classify.RuleBudget},
}

// A usage is what an agent has spent within the span of each budget.
type usage [len(budgets)]window

// A window slides in sixtieths of its span, as the gateway's do.
type window struct {
	slices [61]int64
	// now is the number of the newest slice.
	now, total int64
}

// advance forgets what is too old at a time. A clock that steps back stands still.
func (u *usage) advance(to time.Time) {
	for i := range u {
		w, size := &u[i], int64(len(u[i].slices))
		now := to.UnixNano() / int64(budgets[i].span/60)
		for w.now = max(w.now, now-size); w.now < now; {
			w.now++
			w.total -= w.slices[w.now%size]
			w.slices[w.now%size] = 0
		}
	}
}

func (u *usage) spend(amounts spending) {
	for i, amount := range amounts {
		w := &u[i]
		w.slices[w.now%int64(len(w.slices))] += amount
		w.total += amount
	}
}

// over returns the index of a budget that would stop a call, or -1.
func (u *usage) over(amounts spending, limits *config.Limits) int {
	for i, amount := range amounts {
		if budgets[i].key == timePerHour.key { // which is charged only when a call has ended
			amount = min(amount, 1)
		}
		if amount > 0 && u[i].total+amount > budgets[i].of(limits) {
			return i
		}
	}
	return -1
}
