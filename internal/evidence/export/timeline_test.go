package export

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/selectgate/selectgate/internal/evidence"
)

var newYear = time.Date(2026, 1, 1, 1, 1, 1, 0, time.UTC)

func TestTimelineKeepsEveryCallInFewBars(t *testing.T) {
	for _, step := range []time.Duration{0, time.Millisecond, time.Second, -time.Minute, time.Hour, 30 * day} {
		var line Timeline
		for i := range 3000 {
			line.Add(&evidence.Call{Time: newYear.Add(time.Duration(i) * step), Verdict: []string{evidence.Refused, evidence.Allowed, evidence.Allowed}[i%3]})
		}
		filled := len(line.tallies)
		if bars, total := len(line.Calls().Bars), line.Total(); total.Allowed != 2000 || total.Refused != 1000 || bars < filled || bars > maxBars+1 {
			t.Errorf("every %v: %d allowed and %d refused in %d bars", step, total.Allowed, total.Refused, bars)
		}
	}
}

func TestMovingTimelineHoldsItsSpanOnly(t *testing.T) {
	line := Moving(time.Hour)
	for minute := range 200 {
		now := newYear.Add(time.Duration(minute) * time.Minute)
		line.MoveTo(now)
		line.Add(&evidence.Call{Time: now})
		line.Add(&evidence.Call{Time: now.Add(-time.Hour)})
		if got, want := line.Total().Calls(), int64(min(minute+1, 60)); got != want || len(line.tallies) != 60 {
			t.Fatalf("at minute %d: %d calls in %d bars, want %d in 60", minute, got, len(line.tallies), want)
		}
	}
}

func TestQuantilesAreWithinFivePercent(t *testing.T) {
	random := rand.New(rand.NewPCG(20, 1))
	for range 50 {
		var tally Tally
		durations := make([]time.Duration, 1+random.IntN(500))
		for i := range durations {
			durations[i] = time.Duration(math.Exp2(random.Float64()*31)) * time.Microsecond
			tally.add(&evidence.Call{Duration: durations[i]})
			tally.add(&evidence.Call{Outcome: evidence.Unknown})
			tally.add(&evidence.Call{Verdict: evidence.Refused})
		}
		slices.Sort(durations)
		for _, percent := range []int{50, 95} {
			got, want := tally.Within(int64(percent)), durations[(len(durations)*percent+99)/100-1]
			if ratio := float64(got) / float64(want); ratio < 0.95 || ratio > 1.05 {
				t.Fatalf("%d%% of %d calls: got %v, want %v", percent, len(durations), got, want)
			}
		}
	}
}
