package catalog

import (
	"context"
	"iter"
	"slices"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/classify/postgres"
	"github.com/selectgate/selectgate/internal/upstream/facts"
	"github.com/selectgate/selectgate/internal/upstream/verdicts"
)

// grounds are the facts that a verdict rests on, and what it lacked.
type grounds struct {
	*era
	facts []*fact
	// lacking are the names that were not found, each with the fact that said so, or nil.
	lacking map[classify.Table]*fact
	// lacksFunction is set if a function was not found, and whole if nothing at all was lacking.
	lacksFunction, whole bool
}

// Try runs the classifier over the snapshot.
func (s *snapshot) Try(q verdicts.Question[postgres.Session]) (*classify.Verdict, iter.Seq[int], verdicts.Grounds) {
	forRole := *s.facts
	forRole.Closed = s.state.Closed[q.Session.User]
	verdict, gaps, unread := postgres.Judge(q.SQL, q.Session, q.Policy, &forRole)
	g := &grounds{era: s.era, lacksFunction: gaps.Functions, whole: gaps.None()}
	suggests := verdict.Refusal != nil && verdict.Refusal.Rule == classify.RuleTable
	for _, name := range withKeys(gaps.Used, suggests, gaps.UsedListing) {
		if f := s.known[name]; f != nil {
			g.facts = append(g.facts, f)
		}
	}
	if !g.whole {
		g.lacking = map[classify.Table]*fact{}
		for _, name := range withKeys(gaps.Relations, gaps.Sample, gaps.Listing) {
			g.lacking[name] = s.known[name]
		}
	}
	return verdict, unread, g
}

func withKeys(names []classify.Table, sample, listing bool) []classify.Table {
	if sample {
		names = append(names, sampleKey)
	}
	if listing {
		names = append(names, listingKey)
	}
	return names
}

func (g *grounds) Hold() bool {
	return g.whole && !slices.ContainsFunc(g.facts, func(f *fact) bool { return f.Gone.Load() })
}

func (g *grounds) Renew(ctx context.Context, called facts.Moment) (again bool, err error) {
	var unread []classify.Table
	for _, f := range g.facts {
		if f.Used.Touch(called); f.Read.Get() < called-f.lasts {
			unread = append(unread, f.name)
		}
	}
	// What was not found may have been made just before the call.
	for name, f := range g.lacking {
		if f == nil || f.Read.Get() < called {
			unread = append(unread, name)
		}
	}
	if again = g.lacksFunction && g.checked.Get() < called; again {
		_, err = g.catalog.checked(ctx, called)
	}
	if err == nil && len(unread) > 0 {
		again, err = true, g.learn(ctx, unread, called)
	}
	return again, err
}
