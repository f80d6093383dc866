// Package catalog judges MySQL statements against what the server holds now.
//
// It keeps a snapshot of the server's tables, views and functions, and the verdicts made under that
// snapshot. No verdict rests on a snapshot whose reading began more than maxAge before the call, and
// none allows a table that is missing from the snapshot unless the reading began after the call.
// If the catalog cannot be read, nothing is allowed. No client text is ever sent to the server from here.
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

	"github.com/go-mysql-org/go-mysql/client"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/classify/mysql"
	"github.com/selectgate/selectgate/internal/upstream"
)

const (
	// maxAge leaves a second to spare of the five within which a redefinition must be noticed.
	maxAge = 4 * time.Second
	// From refreshAge on, a call starts a reading and does not wait for it.
	refreshAge  = 2 * time.Second
	readTimeout = 30 * time.Second
	// maxReadings bounds the chain of views, each in a further database, that one call follows.
	maxReadings = 8
	// Texts from largeText bytes on are not cached.
	largeText = 64 << 10
)

var errClosed = errors.New("the catalog is closed")

// A Catalog serves all sessions of one database. It is safe for concurrent use.
type Catalog struct {
	current atomic.Pointer[snapshot]
	// reading is a lock that can be waited for with a context. Its holder owns reader.
	reading chan struct{}
	reader  reader

	life       context.Context // ends at Close, and any reading with it
	end        context.CancelFunc
	closeOnce  sync.Once
	background atomic.Bool // a reading that nobody waits for is under way
}

// A snapshot is one reading. Readings that found the same contents share catalog and verdicts.
type snapshot struct {
	began     time.Time
	databases []string // those whose tables were asked for
	contents  mysql.Contents
	catalog   *mysql.Catalog
	verdicts  *cache
}

// New returns the catalog of the configured upstream database. It calls connect at first use and
// after a failure, and keeps that one connection, whose session settings it changes, until Close.
func New(database string, connect func(context.Context) (*client.Conn, error)) *Catalog {
	c := &Catalog{reading: make(chan struct{}, 1), reader: reader{database: database, connect: connect}}
	c.life, c.end = context.WithCancel(context.Background())
	return c
}

// Close ends the connection. Later calls to Classify fail.
func (c *Catalog) Close() {
	c.closeOnce.Do(func() {
		c.end()
		c.reading <- struct{}{}
		c.reader.disconnect()
		c.current.Store(nil)
		<-c.reading
	})
}

// Classify returns the verdict on sql, which the caller must not change. An error means that the
// catalog could not be read, and nothing may run.
func (c *Catalog) Classify(ctx context.Context, sql string, session mysql.Session, policy *classify.Policy) (*classify.Verdict, error) {
	called := time.Now()
	s, err := c.recent(ctx, called)
	var needed []string
	for readings := 0; err == nil; readings++ {
		var verdict *classify.Verdict
		var found unknown
		if verdict, found, err = c.judge(ctx, s, question{SQL: sql, Session: session, Policy: policy}); err != nil {
			break
		}
		// A name may be new. What lies behind a view is as old as the view, and only needs its database read.
		earliest := s.began
		if len(found.named) > 0 {
			earliest = called
		}
		if s.covers(earliest, found.named) && s.covers(earliest, found.behind) {
			return verdict, nil
		}
		if readings == maxReadings {
			return nil, errors.New("reading the catalog: views lead through too many databases")
		}
		needed = union(needed, found.named, found.behind)
		s, err = c.since(ctx, earliest, needed)
	}
	return nil, fmt.Errorf("reading the catalog: %w", err)
}

func (c *Catalog) judge(ctx context.Context, s *snapshot, q question) (*classify.Verdict, unknown, error) {
	large := len(q.SQL) >= largeText
	if !large {
		if verdict, found := s.verdicts.Get(q); verdict != nil {
			return verdict, found, nil
		}
	}
	var verdict *classify.Verdict
	var unread iter.Seq[int]
	if err := upstream.Parse(ctx, len(q.SQL), func() { verdict, unread = mysql.Judge(q.SQL, q.Session, q.Policy, s.catalog) }); err != nil {
		return nil, unknown{}, err
	}
	named, behind := s.catalog.Unknown(verdict.Tables)
	found := unknown{behind: union(behind)}
	if verdict.Refusal == nil {
		found.named = union(named)
	}
	if !large {
		s.verdicts.Put(q, verdict, unread, found)
	}
	return verdict, found, nil
}

// recent returns a snapshot that is young enough for a call.
func (c *Catalog) recent(ctx context.Context, called time.Time) (*snapshot, error) {
	s := c.current.Load()
	if !s.covers(called.Add(-maxAge), nil) {
		return c.since(ctx, called.Add(-maxAge), nil)
	}
	if called.Sub(s.began) > refreshAge && c.background.CompareAndSwap(false, true) {
		go func() {
			defer c.background.Store(false)
			_, _ = c.since(c.life, called, nil) // if this fails, the call that finds the snapshot too old reports why
		}()
	}
	return s, nil
}

// since returns a snapshot of at least these databases that was begun no earlier than a given time.
// Callers that wait together share one reading.
func (c *Catalog) since(ctx context.Context, earliest time.Time, databases []string) (*snapshot, error) {
	select {
	case c.reading <- struct{}{}:
		defer func() { <-c.reading }()
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	if c.life.Err() != nil {
		return nil, errClosed
	}
	last := c.current.Load()
	if last.covers(earliest, databases) {
		return last, nil
	}
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	defer context.AfterFunc(c.life, cancel)()

	next := &snapshot{began: time.Now(), databases: union(last.inhabited(), []string{c.reader.database}, databases)}
	var err error
	if next.contents, err = c.reader.read(ctx, next.databases); err != nil {
		return nil, err
	}
	if last != nil && sameContents(last.contents, next.contents) {
		next.contents, next.catalog, next.verdicts = last.contents, last.catalog, last.verdicts
	} else {
		next.catalog, next.verdicts = mysql.NewCatalog(next.contents), newCache()
	}
	c.current.Store(next)
	return next, nil
}

func (s *snapshot) covers(earliest time.Time, databases []string) bool {
	return s != nil && !s.began.Before(earliest) && !slices.ContainsFunc(databases, func(name string) bool {
		_, found := slices.BinarySearch(s.databases, name)
		return !found
	})
}

// inhabited returns the databases in which tables were found, so that mistyped names do not pile up.
func (s *snapshot) inhabited() []string {
	if s == nil {
		return nil
	}
	var names []string
	for _, relation := range s.contents.Relations {
		if len(names) == 0 || names[len(names)-1] != relation.Schema {
			names = append(names, relation.Schema)
		}
	}
	return names
}

func sameContents(a, b mysql.Contents) bool {
	return a.MariaDB == b.MariaDB && a.Version == b.Version && a.FoldNames == b.FoldNames &&
		slices.Equal(a.Relations, b.Relations) && slices.Equal(a.Functions, b.Functions)
}

// union returns the names in the lists, sorted and without repeats.
func union(lists ...[]string) []string {
	names := slices.Concat(lists...)
	slices.Sort(names)
	return slices.Clone(slices.Compact(names))
}
