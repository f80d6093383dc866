package export

import (
	"fmt"
	"time"
)

const (
	day     = 24 * time.Hour
	maxBars = 100

	// The plot's place in the picture, whose size is in report.html.
	plotLeft, plotWidth, plotBottom, plotHeight = 70.0, 870.0, 190.0, 175.0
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

// A timeline counts calls over a period that is not known in advance.
type timeline struct {
	first, last time.Time
	width       int // an index into barWidths
	counts      map[time.Time][2]int64
}

func (t *timeline) add(when time.Time, refused bool) {
	if t.counts == nil {
		t.first, t.last, t.counts = when, when, map[time.Time][2]int64{}
	}
	if when.Before(t.first) {
		t.first = when
	} else if when.After(t.last) {
		t.last = when
	}
	for t.width < len(barWidths)-1 && t.last.Sub(t.first)/barWidths[t.width].Duration >= maxBars {
		t.width++
		finer := t.counts
		t.counts = map[time.Time][2]int64{}
		for start, counts := range finer {
			t.count(start, counts)
		}
	}
	if refused {
		t.count(when, [2]int64{0, 1})
	} else {
		t.count(when, [2]int64{1, 0})
	}
}

func (t *timeline) count(when time.Time, more [2]int64) {
	start := when.UTC().Truncate(barWidths[t.width].Duration)
	counts := t.counts[start]
	t.counts[start] = [2]int64{counts[0] + more[0], counts[1] + more[1]}
}

type chart struct {
	Per          string
	Bars         []bar
	Grid, Labels []tick
}

type bar struct {
	Title                                          string
	X, Width, AllowedY, Allowed, RefusedY, Refused float64
}

type tick struct {
	At   float64
	Text string
}

func (t *timeline) chart() chart {
	width := barWidths[t.width]
	c := chart{Per: width.name}
	var starts []time.Time
	most := int64(1)
	for start := t.first.UTC().Truncate(width.Duration); t.counts != nil && !start.After(t.last); start = start.Add(width.Duration) {
		starts = append(starts, start)
		most = max(most, t.counts[start][0]+t.counts[start][1])
	}
	step := gridStep(most)
	top := (most + step - 1) / step * step
	scale := plotHeight / float64(top)
	for n := int64(0); n <= top; n += step {
		c.Grid = append(c.Grid, tick{plotBottom - float64(n)*scale, Thousands(n)})
	}
	layout := time.DateOnly
	if width.Duration < time.Minute {
		layout = time.TimeOnly
	} else if width.Duration < day {
		layout = "Jan 2 15:04"
	}
	// One call among millions is still to be seen.
	height := func(n int64) float64 { return max(float64(n)*scale, float64(min(n, 1))) }
	slot := plotWidth / float64(max(len(starts), 12))
	for i, start := range starts {
		counts, x := t.counts[start], plotLeft+float64(i)*slot
		allowed, refused := height(counts[0]), height(counts[1])
		c.Bars = append(c.Bars, bar{
			Title: fmt.Sprintf("%s: %s allowed, %s refused", start.Format(layout), Thousands(counts[0]), Thousands(counts[1])),
			X:     x + slot*0.1, Width: slot * 0.8,
			AllowedY: plotBottom - allowed, Allowed: allowed, RefusedY: plotBottom - allowed - refused, Refused: refused,
		})
		if i%(max(len(starts), 12)/7+1) == 0 {
			c.Labels = append(c.Labels, tick{x + slot/2, start.Format(layout)})
		}
	}
	return c
}

// gridStep returns a round number that divides the range up to most into at most four parts.
func gridStep(most int64) int64 {
	for unit := int64(1); ; unit *= 10 {
		for _, step := range []int64{unit, 2 * unit, 5 * unit} {
			if step*4 >= most {
				return step
			}
		}
	}
}
