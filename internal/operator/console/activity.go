package console

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/selectgate/selectgate/internal/evidence"
	"github.com/selectgate/selectgate/internal/evidence/export"
	"github.com/selectgate/selectgate/internal/evidence/logfile"
)

// A period is what the overview's charts can cover.
type period struct {
	Since, Name string
	span        time.Duration
}

var periods = []period{{"5m", "5 minutes", 5 * time.Minute}, {"1h", "1 hour", time.Hour}, {"24h", "24 hours", 24 * time.Hour}}

// An activity follows the log, so that the overview never has to read it.
type activity struct {
	mu        sync.Mutex
	timelines []*export.Timeline // one for each period
	// percent is how much of the last day has been read.
	percent int64
	failure error
}

func newActivity() *activity {
	a := &activity{}
	a.restart(nil)
	return a
}

func (a *activity) restart(failure error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.timelines, a.percent, a.failure = nil, 0, failure
	for _, p := range periods {
		a.timelines = append(a.timelines, export.Moving(p.span))
	}
	a.move()
}

func (a *activity) move() {
	for _, line := range a.timelines {
		line.MoveTo(time.Now())
	}
}

// follow goes on until ctx ends. If the log cannot be read, as before a gateway's first start, it begins again.
func (a *activity) follow(ctx context.Context, stateDir string) {
	for ctx.Err() == nil {
		tail := evidence.Tail{
			Filter: evidence.Filter{Since: time.Now().Add(-periods[len(periods)-1].span)},
			Call:   a.count, Progress: a.reached, CaughtUp: func() (bool, error) { a.reached(1, 1); return true, nil },
		}
		a.restart(tail.Run(ctx, stateDir))
		select {
		case <-ctx.Done():
		case <-time.After(time.Second):
		}
	}
}

func (a *activity) count(call *evidence.Call) error {
	if call.Outcome == evidence.Running || call.Probe { // a running call comes again when it ends
		return nil
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, line := range a.timelines {
		line.Add(call)
	}
	return nil
}

func (a *activity) reached(done, total int64) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.percent, a.failure = max(a.percent, done*100/total), nil
	a.move()
}

// A trend is the calls of one period.
type trend struct {
	period
	Total          *export.Tally
	Calls, Latency export.Chart
	Percent        int64
	Failure        string
}

// trend covers the period that since names. Otherwise it takes the hour, unless that would show only a
// sliver at its end, or nothing of a busy day.
func (a *activity) trend(since string) trend {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.move()
	calls := func(i int) int64 { return a.timelines[i].Total().Calls() }
	chosen := 1
	switch {
	case calls(1) == 0 && calls(2) > 0:
		chosen = 2
	case calls(0) == calls(1):
		chosen = 0
	}
	for i, p := range periods {
		if p.Since == since {
			chosen = i
		}
	}
	line := a.timelines[chosen]
	t := trend{period: periods[chosen], Total: line.Total(), Calls: line.Calls(), Latency: line.Latency(), Percent: a.percent}
	if errors.Is(a.failure, logfile.ErrNoLog) {
		t.Percent = 100
	} else if a.failure != nil {
		t.Failure = a.failure.Error()
	}
	return t
}
