package export

import (
	"maps"
	"math"
	"time"

	"github.com/selectgate/selectgate/internal/evidence"
)

const (
	day     = 24 * time.Hour
	maxBars = 100
	// Durations are counted in bins that grow by the eighth root of two, so a quantile is within 5% of the truth.
	binsPerDoubling = 8
)

// barWidths are the periods that a bar can stand for. Each is a multiple of the one before, so that
// counts can be merged exactly as the period grows.
var barWidths = []struct {
	time.Duration
	name string
}{
	{time.Second, "second"}, {5 * time.Second, "5 seconds"}, {15 * time.Second, "15 seconds"},
	{time.Minute, "minute"}, {5 * time.Minute, "5 minutes"}, {15 * time.Minute, "15 minutes"},
	{time.Hour, "hour"}, {3 * time.Hour, "3 hours"}, {6 * time.Hour, "6 hours"},
	{day, "day"}, {7 * day, "week"}, {28 * day, "4 weeks"}, {364 * day, "52 weeks"}, {3640 * day, "520 weeks"},
}

// A Tally adds up some calls.
type Tally struct {
	Allowed, Refused, Rows int64
	// durations counts the allowed calls that have an outcome, by the logarithm of their microseconds.
	durations [32 * binsPerDoubling]int64
}

// Calls counts them all.
func (t *Tally) Calls() int64 { return t.Allowed + t.Refused }

func (t *Tally) add(call *evidence.Call) {
	if call.Verdict == evidence.Refused {
		t.Refused++
		return
	}
	t.Allowed, t.Rows = t.Allowed+1, t.Rows+call.Rows
	if call.Outcome != evidence.Unknown {
		bin := int(binsPerDoubling * math.Log2(float64(max(call.Duration.Microseconds(), 1))))
		t.durations[min(bin, len(t.durations)-1)]++
	}
}

func (t *Tally) merge(other *Tally) {
	t.Allowed, t.Refused, t.Rows = t.Allowed+other.Allowed, t.Refused+other.Refused, t.Rows+other.Rows
	for bin, n := range other.durations {
		t.durations[bin] += n
	}
}

// Within returns the time within which that percentage of the calls ended, or zero if none has.
func (t *Tally) Within(percent int64) time.Duration {
	var all, passed int64
	for _, n := range t.durations {
		all += n
	}
	for bin, n := range t.durations {
		if passed += n; n > 0 && passed*100 >= all*percent {
			return time.Duration(math.Exp2((float64(bin)+0.5)/binsPerDoubling) * float64(time.Microsecond))
		}
	}
	return 0
}

// A Timeline counts calls over time. The zero value grows to cover all that it is given.
type Timeline struct {
	first, last time.Time
	// span, unless zero, is the length of a timeline that moves and does not grow.
	span    time.Duration
	width   int // an index into barWidths
	tallies map[time.Time]*Tally
}

// Moving returns a timeline that covers a span of time, which ends where MoveTo says.
func Moving(span time.Duration) *Timeline {
	t := &Timeline{span: span, tallies: map[time.Time]*Tally{}}
	for span/barWidths[t.width].Duration > maxBars {
		t.width++
	}
	return t
}

// MoveTo ends a moving timeline with the bar that now is in, and forgets the calls before its first.
func (t *Timeline) MoveTo(now time.Time) {
	t.first, t.last = t.startOf(now.Add(barWidths[t.width].Duration-t.span)), now
	maps.DeleteFunc(t.tallies, func(start time.Time, _ *Tally) bool { return start.Before(t.first) })
}

// Add counts a call.
func (t *Timeline) Add(call *evidence.Call) {
	if t.span == 0 {
		t.cover(call.Time)
	}
	if !call.Time.Before(t.first) {
		t.at(call.Time).add(call)
	}
}

func (t *Timeline) cover(when time.Time) {
	if t.tallies == nil {
		t.first, t.last, t.tallies = when, when, map[time.Time]*Tally{}
	}
	if when.Before(t.first) {
		t.first = when
	} else if when.After(t.last) {
		t.last = when
	}
	for t.width < len(barWidths)-1 && t.last.Sub(t.first)/barWidths[t.width].Duration >= maxBars {
		t.width++
		finer := t.tallies
		t.tallies = map[time.Time]*Tally{}
		for start, tally := range finer {
			t.at(start).merge(tally)
		}
	}
}

func (t *Timeline) startOf(when time.Time) time.Time {
	return when.UTC().Truncate(barWidths[t.width].Duration)
}

func (t *Timeline) at(when time.Time) *Tally {
	start := t.startOf(when)
	tally := t.tallies[start]
	if tally == nil {
		tally = &Tally{}
		t.tallies[start] = tally
	}
	return tally
}

// starts returns when each bar begins.
func (t *Timeline) starts() (starts []time.Time) {
	for start := t.startOf(t.first); t.tallies != nil && !start.After(t.last); start = start.Add(barWidths[t.width].Duration) {
		starts = append(starts, start)
	}
	return starts
}

// Total adds up all the bars.
func (t *Timeline) Total() *Tally {
	var total Tally
	for _, start := range t.starts() {
		total.merge(t.at(start))
	}
	return &total
}
