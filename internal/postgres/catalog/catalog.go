// Package catalog keeps the classifier supplied with facts about one PostgreSQL database, and
// remembers its verdicts.
//
// No verdict rests on a fact whose reading began more than maxAge before the call. Functions are loaded
// whole, and again only when a cheap check shows a change. Relations are looked up by name, and a call
// waits only for those that its own verdict needs. A name that is not found is looked up each time. A
// verdict lasts until a fact that it rests on changes.
//
// Only the package's own SQL runs here, and it leaves nothing behind on a connection. Names from
// clients travel as parameters.
package catalog

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/classify/postgres"
	"github.com/selectgate/selectgate/internal/upstream/verdicts"
)

const (
	// maxAge leaves a second to spare of the five within which a redefinition must be noticed.
	maxAge = 4 * time.Second
	// maxRounds bounds the look-ups for one message. Each can bring new needs: its tables, the tables
	// that their filters name, and then suggestions.
	maxRounds = 12
	// longText is more than any ping or ROLLBACK needs.
	longText = 16 << 10
)

var errClosed = errors.New("the catalog is closed")

// A Catalog classifies statements for one database. It is safe for concurrent use.
type Catalog struct {
	current atomic.Pointer[snapshot]
	// storing is held to replace current.
	storing sync.Mutex
	// quick does the readings that take a moment. bulk does those that grow with the database, and is
	// connected only while there are any.
	quick, bulk *reader

	started  time.Time
	lastCall atomic.Int64 // a moment
	keeping  atomic.Bool  // keepFresh is running

	life context.Context // ends at Close, and any reading with it
	end  context.CancelFunc
}

// A moment is the time since the catalog was made, on the monotonic clock.
type moment = int64

func (c *Catalog) now() moment { return int64(time.Since(c.started)) }

type question = verdicts.Question[postgres.Session]

// New returns a catalog that calls connect when it first needs the database, and after any failure.
// The connection must have the same login as the sessions', whose privileges shape the search path.
func New(connect func(context.Context) (*pgconn.PgConn, error)) *Catalog {
	c := &Catalog{started: time.Now()}
	c.life, c.end = context.WithCancel(context.Background())
	c.quick, c.bulk = newReader(c.life, connect, 10*time.Second), newReader(c.life, connect, time.Minute)
	return c
}

// Close ends the catalog's connections. Later calls to Classify fail.
func (c *Catalog) Close() {
	c.end()
	c.hangUp()
}

func (c *Catalog) hangUp() {
	c.quick.hangUp()
	c.bulk.hangUp()
	c.storing.Lock()
	defer c.storing.Unlock()
	c.current.Store(nil)
}

// Classify judges one message. It fails only if the catalog is needed and cannot be read, or if ctx
// ends while it waits. The verdict is shared, and must not be changed.
func (c *Catalog) Classify(ctx context.Context, sql string, session postgres.Session, policy *classify.Policy) (*classify.Verdict, error) {
	if policy == nil || !policy.FollowsSettings() {
		session.Settings = "" // so that sessions share their verdicts
	}
	verdict, err := c.classify(ctx, question{SQL: sql, Session: session, Policy: policy})
	if err == nil {
		return verdict, nil
	}
	// A client must be able to ping and to end its transaction while the catalog is out of reach.
	if len(sql) < longText {
		if verdict := postgres.Classify(sql, session, policy, nil); namesNothing(verdict) {
			return verdict, nil
		}
	}
	return nil, fmt.Errorf("reading the database's catalog: %w", err)
}

func namesNothing(verdict *classify.Verdict) bool {
	return verdict.Refusal == nil && !slices.ContainsFunc(verdict.Statements, func(s classify.Statement) bool {
		return s.Kind != classify.Empty && s.Kind != classify.Commit && s.Kind != classify.Rollback
	})
}

func (c *Catalog) classify(ctx context.Context, q question) (*classify.Verdict, error) {
	called := c.called()
	earliest := called - int64(maxAge)
	for range maxRounds {
		s, err := c.checked(ctx, earliest)
		if err != nil {
			return nil, err
		}
		verdict, g, err := s.verdicts.Judge(ctx, q, grounds.hold, func() (*classify.Verdict, iter.Seq[int], grounds) { return s.judge(q) })
		if err != nil {
			return nil, err
		}
		var unread []classify.Table
		for _, f := range g.facts {
			if f.use(called); f.read.Load() < called-int64(f.lasts) {
				unread = append(unread, f.name)
			}
		}
		// What was not found may have been made just before the call.
		for _, name := range namesOf(g.gaps) {
			if f := s.known[name]; f == nil || f.read.Load() < called {
				unread = append(unread, name)
			}
		}
		switch {
		case g.gaps.Functions && s.checked.Load() < called:
			earliest = called
		case len(unread) == 0:
			return verdict, nil
		}
		if err := c.learn(ctx, s, unread, called); err != nil {
			return nil, err
		}
	}
	return nil, errors.New("it keeps changing")
}

// grounds are the facts that a verdict rests on, and what it lacked.
type grounds struct {
	facts []*fact
	gaps  postgres.Gaps
}

func (g grounds) hold() bool { return g.gaps.None() && !slices.ContainsFunc(g.facts, (*fact).isGone) }

func (s *snapshot) judge(q question) (*classify.Verdict, iter.Seq[int], grounds) {
	verdict, gaps, unread := postgres.Judge(q.SQL, q.Session, q.Policy, s.facts)
	names := gaps.Used
	if gaps.UsedListing {
		names = append(names, listingKey)
	}
	if verdict.Refusal != nil && verdict.Refusal.Rule == classify.RuleTable {
		names = append(names, sampleKey)
	}
	gaps.Used = nil // so that the cache does not keep them twice
	g := grounds{gaps: gaps}
	for _, name := range names {
		if f := s.known[name]; f != nil {
			g.facts = append(g.facts, f)
		}
	}
	return verdict, unread, g
}

func namesOf(gaps postgres.Gaps) []classify.Table {
	names := gaps.Relations
	if gaps.Sample {
		names = append(names, sampleKey)
	}
	if gaps.Listing {
		names = append(names, listingKey)
	}
	return names
}
