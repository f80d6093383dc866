// Package catalog judges MySQL statements against what the server holds now.
//
// It keeps facts about the relations that calls have named or reached, and the verdicts that rest on
// them. A call waits only for the facts that its own verdict needs. No verdict rests on a fact whose
// reading began more than maxAge before the call, and none allows a table that was not found unless
// the reading began after the call. If the catalog cannot be read, nothing is allowed. Of a client's
// text only the names of tables are sent to the server from here, in hexadecimal.
package catalog

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-mysql-org/go-mysql/client"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/classify/mysql"
	"github.com/selectgate/selectgate/internal/upstream/verdicts"
)

const (
	// maxAge leaves a second to spare of the five within which a redefinition must be noticed.
	maxAge      = 4 * time.Second
	readTimeout = 30 * time.Second
	// maxRounds bounds how often one call finds that it needs further facts.
	maxRounds = 32
)

var errClosed = errors.New("the catalog is closed")

// A Catalog serves all sessions of one database. It is safe for concurrent use.
type Catalog struct {
	database string
	current  atomic.Pointer[server]
	// quick reads single relations and stays connected. bulk reads whole databases, which can take seconds.
	quick, bulk *reader

	started  time.Time
	lastCall atomic.Int64 // a moment
	keeping  atomic.Bool  // keepFresh is running
	advising atomic.Bool  // a reading for advice is under way

	life context.Context // ends at Close, and any reading with it
	end  context.CancelFunc
}

// A moment is the time since the catalog was made, on the monotonic clock.
type moment = int64

func (c *Catalog) now() moment { return int64(time.Since(c.started)) }

type question = verdicts.Question[mysql.Session]

// A server holds all that was learnt while the server's version, settings and functions stayed the same.
type server struct {
	contents mysql.Contents // with no relations
	catalog  *mysql.Catalog
	read     atomic.Int64 // the moment when the latest reading of contents began
	facts    sync.Map     // of subject to *fact
	verdicts *verdicts.Cache[mysql.Session, []ground]
}

// New returns the catalog of the configured upstream database. It calls connect at first use and
// after a failure, and changes the session settings of the connections that it gets.
func New(database string, connect func(context.Context) (*client.Conn, error)) *Catalog {
	c := &Catalog{database: database, started: time.Now()}
	c.life, c.end = context.WithCancel(context.Background())
	c.quick, c.bulk = newReader(c.life, connect), newReader(c.life, connect)
	return c
}

// Close ends the connections. Later calls to Classify fail.
func (c *Catalog) Close() {
	c.end()
	c.quick.hangUp()
	c.bulk.hangUp()
	c.current.Store(nil)
}

// Classify returns the verdict on sql, which the caller must not change. An error means that the
// catalog could not be read, and nothing may run.
func (c *Catalog) Classify(ctx context.Context, sql string, session mysql.Session, policy *classify.Policy) (*classify.Verdict, error) {
	q, called, advised := question{SQL: sql, Session: session, Policy: policy}, c.called(), false
	for range maxRounds {
		s, err := c.server(ctx, called-int64(maxAge))
		if err != nil {
			return nil, fmt.Errorf("reading the catalog: %w", err)
		}
		verdict, grounds, err := s.judge(ctx, q)
		if err != nil {
			return nil, err
		}
		stale, advice := outdated(grounds, called)
		switch {
		case len(stale) > 0:
			if err := c.learn(ctx, s, stale, called); err != nil {
				return nil, fmt.Errorf("reading the catalog: %w", err)
			}
		case advice != nil && !advised && c.advise(ctx, s, advice):
			advised = true
		default:
			return verdict, nil
		}
	}
	return nil, errors.New("reading the catalog: the tables change faster than they can be read")
}

// judge returns a verdict with the facts that it rests on. Those that were missing have a nil fact.
func (s *server) judge(ctx context.Context, q question) (*classify.Verdict, []ground, error) {
	holds := func(grounds []ground) bool { return !slices.ContainsFunc(grounds, ground.isGone) }
	return s.verdicts.Judge(ctx, q, holds, func() (*classify.Verdict, iter.Seq[int], []ground) {
		var grounds []ground
		verdict, unread := mysql.Judge(q.SQL, q.Session, q.Policy, s.view(q.Policy, &grounds))
		for i, g := range grounds {
			// A name that is allowed although it was not found may be new.
			grounds[i].mayBeNew = verdict.Refusal == nil && g.fact != nil && g.fact.empty && slices.Contains(verdict.Tables, g.table)
		}
		return verdict, unread, grounds
	})
}

// server returns what is known of the server, from a reading that began no earlier than a given moment.
// Callers that wait together share one reading.
func (c *Catalog) server(ctx context.Context, earliest moment) (s *server, err error) {
	isFresh := func() bool {
		s = c.current.Load()
		return s != nil && s.read.Load() >= earliest
	}
	if isFresh() {
		return s, nil
	}
	err = c.quick.use(ctx, func(conn *conn) error {
		if isFresh() {
			return nil
		}
		began := c.now()
		contents, err := conn.contents(c.database)
		if err != nil {
			return err
		}
		if s == nil || !reflect.DeepEqual(s.contents, contents) {
			s = &server{contents: contents, catalog: mysql.NewCatalog(contents), verdicts: verdicts.New[mysql.Session, []ground](sessionBytes)}
		}
		s.read.Store(began)
		c.current.Store(s)
		return nil
	})
	return s, err
}

func sessionBytes(s mysql.Session) int { return len(s.Database) + len(s.SQLMode) + len(s.Changed) }
