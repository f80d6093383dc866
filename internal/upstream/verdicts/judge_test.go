package verdicts

import (
	"context"
	"errors"
	"iter"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/upstream/facts"
)

// A fakeCatalog has one fact, which every verdict rests on.
type fakeCatalog struct {
	mu sync.Mutex
	counts
	era facts.Moment
	// version counts the fact's changes, and pending those that only a reading will show.
	version, pending int
	failure          error
}

type counts struct{ tries, refreshes, forgets int }

type fakeGrounds struct {
	*fakeCatalog
	sawVersion int
}

func (c *fakeCatalog) count(n *int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	*n++
}

func (c *fakeCatalog) counted() counts {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.counts
}

func (c *fakeCatalog) Current(context.Context, int, facts.Moment) (Facts[int], error) { return c, nil }
func (c *fakeCatalog) Refresh(context.Context)                                        { c.count(&c.refreshes) }
func (c *fakeCatalog) Forget()                                                        { c.count(&c.forgets) }
func (c *fakeCatalog) Weigh(int) int                                                  { return 0 }
func (c *fakeCatalog) Close()                                                         {}
func (c *fakeCatalog) Era() facts.Moment                                              { return c.era }

func (c *fakeCatalog) Try(Question[int]) (*classify.Verdict, iter.Seq[int], Grounds) {
	c.count(&c.tries)
	return new(classify.Verdict), nil, fakeGrounds{c, c.version}
}

func (g fakeGrounds) Hold() bool { return g.sawVersion == g.version }

func (g fakeGrounds) Renew(context.Context, facts.Moment) (bool, error) {
	if g.pending == 0 {
		return false, g.failure
	}
	g.pending--
	g.version++
	return true, nil
}

func TestAVerdictIsMadeAgainOnlyWhenItsGroundsChange(t *testing.T) {
	errDown := errors.New("down")
	for name, test := range map[string]struct {
		change func(*fakeCatalog)
		tries  int
		fails  bool
	}{
		"nothing":               {func(*fakeCatalog) {}, 0, false},
		"a fact":                {func(c *fakeCatalog) { c.version++ }, 1, false},
		"the era":               {func(c *fakeCatalog) { c.era++ }, 1, false},
		"facts that are read":   {func(c *fakeCatalog) { c.pending = 3 }, 3, false},
		"facts without an end":  {func(c *fakeCatalog) { c.pending = 1000 }, maxRounds - 1, true},
		"a fact is out of date": {func(c *fakeCatalog) { c.failure = errDown }, 0, true},
	} {
		c := new(fakeCatalog)
		j := NewJudge(c)
		first, _ := j.Classify(t.Context(), "x", 0, nil)
		test.change(c)
		again, err := j.Classify(t.Context(), "x", 0, nil)
		if tries := c.counted().tries - 1; tries != test.tries || (err != nil) != test.fails || (again == nil) != test.fails || (again == first) != (name == "nothing") {
			t.Errorf("%s: %d more tries, the same verdict: %t, %v", name, tries, again == first, err)
		}
		j.Close()
	}
}

func TestFactsAreKeptFreshUntilTheCallsStop(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := new(fakeCatalog)
		j := NewJudge(c)
		defer j.Close()
		for round := 1; round <= 2; round++ {
			if _, err := j.Classify(t.Context(), "x", 0, nil); err != nil {
				t.Fatal(err)
			}
			time.Sleep(time.Hour)
			want := counts{tries: round, refreshes: round * int(facts.KeepFor/(facts.MaxAge/2)), forgets: round}
			if got := c.counted(); got != want {
				t.Errorf("got %+v, want %+v", got, want)
			}
		}
	})
}
