// Package catalog keeps the classifier supplied with facts about one PostgreSQL database, and
// remembers its verdicts.
//
// No verdict rests on a fact that is more than five seconds old. Functions are loaded whole, and
// again only when a cheap check shows a change. Relations are looked up by name as statements need
// them, so the cost does not grow with the database. A name that is not found is never remembered
// as missing: it is looked up each time. Only the package's own SQL runs here; names from clients
// travel as parameters.
package catalog

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/classify/postgres"
	"github.com/selectgate/selectgate/internal/upstream"
)

const (
	// After renewAfter one caller renews the snapshot while the others go on; after maxAge all wait.
	renewAfter = 2 * time.Second
	maxAge     = 4 * time.Second
	// maxRounds bounds the look-ups for one message. Each can bring new needs: tables, then suggestions.
	maxRounds = 6

	// longText is more than any ping or ROLLBACK needs.
	longText = 16 << 10
)

var errClosed = errors.New("the catalog is closed")

// A Catalog classifies statements for one database. It is safe for concurrent use.
type Catalog struct {
	current atomic.Pointer[snapshot]
	// turn is held while reading the database. It guards reader and closed, and stores to current.
	turn   turns
	reader reader
	closed bool
}

// New returns a catalog that calls connect when it first needs the database, and after any failure.
// The connection must have the same login as the sessions', whose privileges shape the search path.
func New(connect func(context.Context) (*pgconn.PgConn, error)) *Catalog {
	return &Catalog{turn: make(turns, 1), reader: reader{connect: connect}}
}

// Close ends the catalog's connection, after any look-up in progress.
func (c *Catalog) Close() {
	c.turn <- struct{}{}
	defer c.turn.give()
	c.closed = true
	c.current.Store(nil)
	c.reader.disconnect()
}

// Classify judges one message. It fails only if the catalog is needed and cannot be read, or if ctx
// ends while it waits. The verdict is shared, and must not be changed.
func (c *Catalog) Classify(ctx context.Context, sql string, session postgres.Session, policy *classify.Policy) (*classify.Verdict, error) {
	if policy == nil || !policy.Protects() {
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
	if s := c.current.Load(); s.youngerThan(renewAfter) {
		if verdict, _ := s.verdicts.Get(q); verdict != nil {
			return verdict, nil
		}
	}
	s, err := c.fresh(ctx)
	if err != nil {
		return nil, err
	}
	if verdict, _ := s.verdicts.Get(q); verdict != nil {
		return verdict, nil
	}
	var asked postgres.Gaps
	for range maxRounds {
		var verdict *classify.Verdict
		var gaps postgres.Gaps
		var unread iter.Seq[int]
		if err := upstream.Parse(ctx, len(q.SQL), func() { verdict, gaps, unread = postgres.Judge(q.SQL, q.Session, q.Policy, s.facts) }); err != nil {
			return nil, err
		}
		if gaps.None() {
			s.verdicts.Put(q, verdict, unread, struct{}{})
			return verdict, nil
		}
		if covers(asked, gaps) {
			return verdict, nil
		}
		asked = union(asked, gaps)
		if s, err = c.fill(ctx, asked); err != nil {
			return nil, err
		}
	}
	return nil, errors.New("it keeps changing")
}

// fresh returns a snapshot that is young enough to judge by.
func (c *Catalog) fresh(ctx context.Context) (*snapshot, error) {
	switch s := c.current.Load(); {
	case s.youngerThan(renewAfter):
		return s, nil
	case !s.youngerThan(maxAge):
		if err := c.turn.take(ctx); err != nil {
			return nil, err
		}
	case !c.turn.tryTake():
		return s, nil
	}
	defer c.turn.give()
	return c.advance(ctx, postgres.Gaps{}, time.Time{})
}

// fill returns a snapshot in which the gaps have been looked up since the call began.
func (c *Catalog) fill(ctx context.Context, gaps postgres.Gaps) (*snapshot, error) {
	began := time.Now()
	if err := c.turn.take(ctx); err != nil {
		return nil, err
	}
	defer c.turn.give()
	return c.advance(ctx, gaps, began)
}

// advance renews the snapshot if it is due, and looks up the gaps. The caller holds the turn.
func (c *Catalog) advance(ctx context.Context, gaps postgres.Gaps, since time.Time) (*snapshot, error) {
	if c.closed {
		return nil, errClosed
	}
	// A load of all functions can be slow, and then what it found is checked once more.
	for range 2 {
		s, err := c.current.Load().advance(ctx, &c.reader, gaps, since)
		if err != nil {
			return nil, err
		}
		if c.current.Store(s); s.youngerThan(maxAge) {
			return s, nil
		}
	}
	return nil, errors.New("the database answers too slowly")
}

func covers(asked, gaps postgres.Gaps) bool {
	return len(union(asked, gaps).Relations) == len(asked.Relations) && (asked.Functions || !gaps.Functions) && (asked.Sample || !gaps.Sample)
}

func union(a, b postgres.Gaps) postgres.Gaps {
	both := postgres.Gaps{Functions: a.Functions || b.Functions, Sample: a.Sample || b.Sample}
	seen := map[classify.Table]bool{}
	for _, name := range slices.Concat(a.Relations, b.Relations) {
		if !seen[name] {
			seen[name], both.Relations = true, append(both.Relations, name)
		}
	}
	return both
}

// turns is a semaphore whose waits end with their context.
type turns chan struct{}

func (t turns) take(ctx context.Context) error {
	select {
	case t <- struct{}{}:
		return nil
	case <-ctx.Done():
		return fmt.Errorf("waiting for a turn: %w", context.Cause(ctx))
	}
}

func (t turns) tryTake() bool {
	select {
	case t <- struct{}{}:
		return true
	default:
		return false
	}
}

func (t turns) give() { <-t }
