// Package verdicts judges texts by the facts of a live database, for either dialect.
//
// A Judge runs the classifier over the facts that its catalog has at hand. If the verdict lacked one, or
// rests on one that is too old, it has the catalog read those and tries again. So a call waits only for
// the facts that its own verdict needs. A verdict is kept until a fact that it rests on changes.
package verdicts

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"sync/atomic"
	"time"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/upstream"
	"github.com/selectgate/selectgate/internal/upstream/facts"
)

// A Question is every argument of a classifier but the facts. A cached question keeps its policy
// alive, so no other policy can come to have the same address.
type Question[S comparable] struct {
	SQL     string
	Session S
	Policy  *classify.Policy
}

// A Catalog reads and holds the facts about one database.
type Catalog[S comparable] interface {
	// Current returns the facts at hand for a session, once those about the whole server were read no earlier than a moment.
	Current(ctx context.Context, session S, earliest facts.Moment) (Facts[S], error)
	// Refresh reads again the facts that calls have lately rested on. A failure is left for the next call to meet.
	Refresh(context.Context)
	// Forget drops all facts, and closes the connections until the next use.
	Forget()
	// Weigh returns the length of the texts that a session holds.
	Weigh(S) int
	Close()
}

// Facts are what a catalog has at hand.
type Facts[S comparable] interface {
	// Era changes with any fact about the whole server, such as its version or its functions.
	Era() facts.Moment
	// Try runs the classifier over them. unread are the offsets of the integers that it did not read.
	Try(Question[S]) (verdict *classify.Verdict, unread iter.Seq[int], grounds Grounds)
}

// Grounds are the facts that one verdict rests on, and those that it lacked.
type Grounds interface {
	// Hold reports that none was lacking, and that none has changed.
	Hold() bool
	// Renew reads those that are too old for a call, and reports whether its text must be judged again.
	Renew(ctx context.Context, called facts.Moment) (again bool, err error)
}

// A Judge serves all sessions on one server of a database. It is safe for concurrent use.
type Judge[S comparable] struct {
	catalog Catalog[S]
	cache   atomic.Pointer[cache[S]]

	lastCall facts.Date
	keeping  atomic.Bool // keepFresh is running
	life     context.Context
	end      context.CancelFunc
}

// NewJudge returns a Judge that owns the catalog.
func NewJudge[S comparable](catalog Catalog[S]) *Judge[S] {
	j := &Judge[S]{catalog: catalog}
	j.life, j.end = context.WithCancel(context.Background())
	return j
}

// Close ends the catalog's connections. Later calls to Classify fail.
func (j *Judge[S]) Close() {
	j.end()
	j.catalog.Close()
}

// maxRounds bounds how often one call finds that it needs further facts: its tables, the tables that
// their views and filters name, and then suggestions.
const maxRounds = 32

// Classify returns the verdict on sql, which is shared and must not be changed. After an error nothing may run.
func (j *Judge[S]) Classify(ctx context.Context, sql string, session S, policy *classify.Policy) (*classify.Verdict, error) {
	q, called := Question[S]{sql, session, policy}, j.called()
	for range maxRounds {
		atHand, err := j.catalog.Current(ctx, session, called-facts.MaxAge)
		if err != nil {
			return nil, fmt.Errorf("reading the catalog: %w", err)
		}
		cache := j.cacheOf(atHand.Era())
		verdict, grounds := cache.get(q)
		if verdict == nil || !grounds.Hold() {
			if verdict, grounds, err = try(ctx, atHand, q, cache); err != nil {
				return nil, err
			}
		}
		if again, err := grounds.Renew(ctx, called); err != nil {
			return nil, fmt.Errorf("reading the catalog: %w", err)
		} else if !again {
			return verdict, nil
		}
	}
	return nil, errors.New("reading the catalog: it changes faster than it can be read")
}

func (j *Judge[S]) cacheOf(era facts.Moment) *cache[S] {
	c := j.cache.Load()
	if c == nil || c.era != era {
		c = newCache(era, j.catalog.Weigh)
		j.cache.Store(c)
	}
	return c
}

// try runs the classifier when the gate gives it a turn.
func try[S comparable](ctx context.Context, atHand Facts[S], q Question[S], c *cache[S]) (verdict *classify.Verdict, grounds Grounds, err error) {
	var unread iter.Seq[int]
	err = upstream.Parse(ctx, len(q.SQL), func() { verdict, unread, grounds = atHand.Try(q) })
	if err == nil && grounds.Hold() {
		c.put(q, verdict, unread, grounds)
	}
	return verdict, grounds, err
}

// called notes a call, and returns its moment.
func (j *Judge[S]) called() facts.Moment {
	now := facts.Now()
	j.lastCall.Touch(now)
	if !j.keeping.Load() && j.keeping.CompareAndSwap(false, true) {
		go j.keepFresh()
	}
	return now
}

// keepFresh has facts read again before they are too old, since an agent's calls come seconds apart and
// none should wait. It runs until the calls have stopped.
func (j *Judge[S]) keepFresh() {
	defer j.keeping.Store(false)
	ticker := time.NewTicker(facts.MaxAge / 2)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
		case <-j.life.Done():
			return
		}
		if facts.Now()-j.lastCall.Get() > facts.KeepFor {
			j.catalog.Forget()
			j.cache.Store(nil)
			return
		}
		j.catalog.Refresh(j.life)
	}
}
