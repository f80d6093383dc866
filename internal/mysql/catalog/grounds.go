package catalog

import (
	"context"
	"iter"
	"slices"
	"time"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/classify/mysql"
	"github.com/selectgate/selectgate/internal/upstream/facts"
	"github.com/selectgate/selectgate/internal/upstream/verdicts"
)

// grounds are the facts that a verdict rests on, and what it lacked.
type grounds struct {
	*server
	list []ground
}

// Try runs the classifier over the facts at hand.
func (s *server) Try(q verdicts.Question[mysql.Session]) (*classify.Verdict, iter.Seq[int], verdicts.Grounds) {
	all := &grounds{server: s}
	verdict, unread := mysql.Judge(q.SQL, q.Session, q.Policy, s.view(q.Policy, &all.list))
	for i, g := range all.list {
		// A name that is allowed although it was not found may be new.
		all.list[i].mayBeNew = verdict.Refusal == nil && g.fact != nil && g.fact.empty && slices.Contains(verdict.Tables, g.table)
	}
	return verdict, unread, all
}

func (g *grounds) Hold() bool { return !slices.ContainsFunc(g.list, ground.isGone) }

func (g *grounds) Renew(ctx context.Context, called facts.Moment) (again bool, err error) {
	stale, advice := outdated(g.list, called)
	if len(stale) > 0 {
		return true, g.owner.learn(ctx, g.server, stale, called)
	}
	return advice != nil && g.owner.advise(ctx, g.server, advice, called), nil
}

// A ground is a fact that a verdict rests on.
type ground struct {
	subject
	fact *stamp // nil if it is missing
	// advice is set if the fact only chose the tables that a refusal suggests. It may then be old.
	advice, mayBeNew bool
}

func (g ground) isGone() bool { return g.fact == nil || g.fact.Gone.Load() }

// view returns a catalog of the facts at hand, which notes in grounds each that is asked for.
func (s *server) view(policy *classify.Policy, grounds *[]ground) *mysql.Catalog {
	keys := policy != nil && (policy.Protects() || policy.ScopedCatalog)
	asked := map[ground]*fact{}
	return s.catalog.Over(func(table classify.Table, advice bool) []*mysql.Entry {
		g := ground{subject: subject{table, keys}, advice: advice}
		f, again := asked[g]
		if !again {
			f = s.fact(g.subject)
			if asked[g] = f; f != nil {
				g.fact = f.stamp
			}
			*grounds = append(*grounds, g)
		}
		if f == nil {
			return nil
		}
		return f.entries
	})
}

const adviceAge = 30 * time.Second

// outdated returns the grounds that a call must wait for, and one that serves for advice and is missing or old.
func outdated(grounds []ground, called facts.Moment) (stale []want, advice *ground) {
	for i, g := range grounds {
		earliest := called - facts.MaxAge
		if g.mayBeNew {
			earliest = called
		} else if g.advice {
			earliest = called - adviceAge
		}
		if g.fact != nil {
			g.fact.Used.Touch(called)
		}
		switch {
		case g.fact != nil && g.fact.Read.Get() >= earliest:
		case g.advice:
			advice = &grounds[i]
		default:
			stale = append(stale, want{g.subject, earliest})
		}
	}
	return stale, advice
}

// advicePatience is how long a refusal waits for a database's tables, to suggest some.
const advicePatience = time.Second

// advise reads a fact that serves for advice, and reports whether the caller has waited for it and got it.
func (c *Catalog) advise(ctx context.Context, s *server, g *ground, called facts.Moment) bool {
	if !c.advising.CompareAndSwap(false, true) {
		return false
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		defer c.advising.Store(false)
		_, _ = c.read(context.WithoutCancel(ctx), s, []want{{g.subject, facts.Now()}}) // without it a refusal suggests no tables
	}()
	if g.fact != nil {
		return false
	}
	select {
	case <-done:
		return s.fact(g.subject) != nil
	case <-time.After(called + advicePatience - facts.Now()):
	case <-ctx.Done():
	}
	return false
}
