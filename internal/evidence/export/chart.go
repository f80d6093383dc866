package export

import (
	"fmt"
	"time"
)

// A Chart has a bar of two parts for each stretch of a timeline. Places are in percent of the plot, so
// that it takes any width and its text keeps its size.
type Chart struct {
	Shows, Per   string
	Bars         []bar
	Grid, Labels []tick
}

type bar struct {
	Title                                  string
	X, Width, LowerY, Lower, UpperY, Upper float64
}

type tick struct {
	At   float64
	Text string
}

// Calls draws the allowed calls, with the refused ones on top.
func (t *Timeline) Calls() Chart {
	return t.chart("Allowed and refused calls", Thousands, func(tally *Tally) (int64, int64, string) {
		return tally.Allowed, tally.Calls(), fmt.Sprintf("%s allowed, %s refused", Thousands(tally.Allowed), Thousands(tally.Refused))
	})
}

// Latency draws the median duration, with the way up to the 95th percentile on top.
func (t *Timeline) Latency() Chart {
	return t.chart("Median and 95th percentile of the duration", func(n int64) string { return lasted(time.Duration(n) * time.Microsecond) },
		func(tally *Tally) (int64, int64, string) {
			median, most := tally.Within(50), tally.Within(95)
			return median.Microseconds(), most.Microseconds(), fmt.Sprintf("median %s, 95%% within %s", lasted(median), lasted(most))
		})
}

// chart draws what measure gives for each bar: where its lower part ends, where it all ends, and that in words.
func (t *Timeline) chart(shows string, amount func(int64) string, measure func(*Tally) (lower, whole int64, words string)) Chart {
	width, starts := barWidths[t.width], t.starts()
	c := Chart{Shows: shows, Per: width.name}
	most := int64(1)
	for _, start := range starts {
		_, whole, _ := measure(t.at(start))
		most = max(most, whole)
	}
	step := gridStep(most)
	top := (most + step - 1) / step * step
	scale := 100 / float64(top)
	for n := int64(0); n <= top; n += step {
		c.Grid = append(c.Grid, tick{100 - float64(n)*scale, amount(n)})
	}
	layout := time.DateOnly
	switch {
	case width.Duration < time.Minute:
		layout = time.TimeOnly
	case t.span > 0 && t.span <= day:
		layout = "15:04"
	case width.Duration < day:
		layout = "Jan 2 15:04"
	}
	// One call among millions is still to be seen.
	height := func(n int64) float64 { return max(float64(n)*scale, float64(min(n, 1))) }
	slots := max(len(starts), 12)
	slot, labelEvery := 100/float64(slots), (slots+5)/6
	for i, start := range starts {
		x := float64(i) * slot
		if lower, whole, words := measure(t.at(start)); whole > 0 {
			c.Bars = append(c.Bars, bar{
				Title: start.Format(layout) + ": " + words, X: x + slot*0.12, Width: slot * 0.76,
				LowerY: 100 - height(lower), Lower: height(lower), UpperY: 100 - height(lower) - height(whole-lower), Upper: height(whole - lower),
			})
		}
		if i%labelEvery == 0 {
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
