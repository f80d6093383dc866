package score

import (
	"testing"

	"pgregory.net/rapid"
)

func TestAllSixteenPublishedScoresAreReproduced(t *testing.T) {
	exact := map[string][4]points{
		"chat2db": {575, 50, 450, 75}, "wren": {500, 0, 125, 325}, "db-gpt": {150, 425, 400, 450}, "ongrid": {400, 200, 450, 450},
	}
	count := 0
	for _, review := range reviews {
		for i, cell := range review.cells {
			// An exact half is printed either way.
			_, got := cell.levels.score(cell.gate)
			if off := got - cell.score; got != exact[review.key][i] || off < -5 || off > 5 {
				t.Errorf("%s %s: %v gives %d, and %d was published", review.product, criteria[i].id, cell.levels, got, cell.score)
			}
			count++
		}
	}
	if count != 16 || baseline("chat2db").Total != 1.14 || baseline("wren").Total != 0.95 {
		t.Errorf("%d scores, with totals %v and %v", count, baseline("chat2db").Total, baseline("wren").Total)
	}
}

func TestBoundsCapsAndConfidence(t *testing.T) {
	for _, test := range []struct {
		levels     levels
		gate       string
		raw, score points
	}{
		{levels{4, 4, 4, 4}, "", 1000, 1000},
		{levels{0, 4, 4, 4}, "", 325, 325},
		{levels{3, 4, 4, 3}, offByDefault, 875, 500},
		{levels{3, 4, 4, 3}, bypassable, 875, 250},
	} {
		if raw, score := test.levels.score(test.gate); raw != test.raw || score != test.score {
			t.Errorf("%+v gives %d and %d", test, raw, score)
		}
	}
	for inferred, want := range []string{"high", "medium", "medium", "low", "low"} {
		if got := confidence(inferred); got != want {
			t.Errorf("%d inferred gives %s", inferred, got)
		}
	}
}

func TestALevelNeedsEveryRungBelowIt(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		standings := rapid.SliceOfN(rapid.SampledFrom([]standing{unmet, inferred, verified}), topLevel, topLevel).Draw(t, "standings")
		var l ladder
		for i, standing := range standings {
			l.rungs = append(l.rungs, at(i+1, check{standing: verified}, check{standing: standing, step: "Mend it."}))
		}
		p := l.climb()
		for i, standing := range standings[:p.Level] {
			if standing == unmet || standing == inferred && (i >= inferredLevel || p.Status != statusInferred) {
				t.Fatalf("%+v", p)
			}
		}
		if (p.Level < topLevel) != (p.Gap != "") || p.Level < topLevel && p.Status == statusVerified && standings[p.Level] == verified {
			t.Fatalf("%+v", p)
		}
	})
}
