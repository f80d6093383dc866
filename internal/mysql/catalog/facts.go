package catalog

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/classify/mysql"
)

// A subject is what a fact is about: a relation, a whole database or the list of databases, as in [mysql.Source].
type subject struct {
	table classify.Table
	// keys is set for the policies that need indexes and foreign keys too, which cost more to read.
	keys bool
}

// A fact is what the server said about a subject. A reading that finds the same again only moves read on.
type fact struct {
	*stamp
	relations []mysql.Relation
	entries   []*mysql.Entry
}

// A stamp is all that a cached verdict keeps of a fact, so that a replaced one can be freed.
type stamp struct {
	read, used atomic.Int64 // moments
	gone       atomic.Bool  // the fact has been replaced or dropped
	empty      bool
}

// A ground is a fact that a verdict rests on.
type ground struct {
	subject
	fact *stamp // nil if it is missing
	// advice is set if the fact only chose the tables that a refusal suggests. It may then be old.
	advice, mayBeNew bool
}

func (g ground) isGone() bool { return g.fact == nil || g.fact.gone.Load() }

func (s *server) fact(of subject) *fact {
	found, _ := s.facts.Load(of)
	f, _ := found.(*fact)
	return f
}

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

// A want is a fact that must come from a reading which began no earlier than a moment.
type want struct {
	subject
	earliest moment
}

const adviceAge = 30 * time.Second

// outdated returns the grounds that a call must wait for, and one that serves for advice and is missing or old.
func outdated(grounds []ground, called moment) (stale []want, advice *ground) {
	for i, g := range grounds {
		earliest := called - int64(maxAge)
		if g.mayBeNew {
			earliest = called
		} else if g.advice {
			earliest = called - int64(adviceAge)
		}
		if g.fact != nil && called-g.fact.used.Load() > int64(time.Second) {
			g.fact.used.Store(called)
		}
		switch {
		case g.fact != nil && g.fact.read.Load() >= earliest:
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

// advise reads a fact that serves for advice, and reports whether the caller has waited for it.
func (c *Catalog) advise(ctx context.Context, s *server, g *ground) bool {
	if !c.advising.CompareAndSwap(false, true) {
		return false
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		defer c.advising.Store(false)
		_, _ = c.read(c.life, s, []want{{g.subject, c.now()}}) // without it a refusal suggests no tables
	}()
	if g.fact != nil {
		return false
	}
	select {
	case <-done:
		return true
	case <-time.After(advicePatience):
	case <-ctx.Done():
	}
	return false
}

const (
	maxDatabases = 256
	// lockPause is the wait before asking again about a relation that a statement such as CREATE TABLE holds.
	lockPause = 50 * time.Millisecond
)

// learn reads some facts, and those about all that the views among them reach.
func (c *Catalog) learn(ctx context.Context, s *server, wants []want, called moment) error {
	seen := map[subject]bool{}
	for len(wants) > 0 {
		locked, err := c.read(ctx, s, wants)
		if err != nil {
			return err
		}
		if len(locked) > 0 { // the statement itself would wait too
			select {
			case <-time.After(lockPause):
				continue
			case <-ctx.Done():
				return context.Cause(ctx)
			}
		}
		var behind []want
		for _, w := range wants {
			f := s.fact(w.subject)
			if f == nil || w.table.Name == "" || len(f.entries) == 0 {
				continue
			}
			for _, table := range f.entries[0].Sources() {
				if next := (subject{table, w.keys}); !seen[next] {
					seen[next], behind = true, append(behind, want{next, called - int64(maxAge)})
				}
			}
		}
		wants = behind
	}
	return nil
}

// batchSize bounds how long a reading keeps the connection from other calls.
const batchSize = 50

// read brings facts up to date, and returns the subjects that a lock kept it from reading.
func (c *Catalog) read(ctx context.Context, s *server, wants []want) (locked []subject, err error) {
	batches := map[subject][]want{}
	for _, w := range wants {
		database := subject{classify.Table{Schema: w.table.Schema}, w.keys}
		if w.table.Name != "" {
			database.table.Name = "some"
		}
		batches[database] = append(batches[database], w)
	}
	if len(batches) > maxDatabases {
		return nil, fmt.Errorf("more than %d databases are in use", maxDatabases)
	}
	for database, all := range batches {
		reader := c.quick
		if database.table.Name == "" && database.table.Schema != "" {
			reader = c.bulk
			defer reader.hangUpIfIdle()
		}
		for batch := range slices.Chunk(all, batchSize) {
			err := reader.use(ctx, func(conn *conn) error {
				held, err := c.readBatch(conn, s, batch)
				locked = append(locked, held...)
				return err
			})
			if err != nil {
				return nil, err
			}
		}
	}
	return locked, nil
}

// readBatch reads facts about one database, unless another caller has just done so.
func (c *Catalog) readBatch(conn *conn, s *server, batch []want) (locked []subject, err error) {
	var names []string
	batch = slices.DeleteFunc(slices.Clone(batch), func(w want) bool {
		f := s.fact(w.subject)
		return f != nil && f.read.Load() >= w.earliest
	})
	for _, w := range batch {
		if w.table.Name != "" {
			names = append(names, w.table.Name)
		}
	}
	if len(batch) == 0 {
		return nil, nil
	}
	began := c.now()
	relations, err := conn.relations(batch[0].table.Schema, names, batch[0].keys)
	switch isLocked := errors.Is(err, errLocked); {
	case isLocked && len(names) == 1:
		return []subject{batch[0].subject}, nil
	case isLocked && len(names) > 1: // the server does not say which
		first, err := c.readBatch(conn, s, batch[:len(batch)/2])
		second, nextErr := c.readBatch(conn, s, batch[len(batch)/2:])
		return append(first, second...), cmp.Or(err, nextErr)
	case err != nil && !isLocked: // a listing does without the relation that is locked
		return nil, err
	}
	for _, w := range batch {
		s.keep(w.subject, relations, began)
	}
	return nil, nil
}

// keep notes what a reading has found about a subject.
func (s *server) keep(of subject, found []mysql.Relation, began moment) {
	// The server compares names loosely, and so can return more than was asked for.
	same := func(found, asked string) bool {
		return asked == "" || found == asked || s.contents.FoldNames && strings.ToLower(found) == asked
	}
	found = slices.DeleteFunc(slices.Clone(found), func(r mysql.Relation) bool {
		return !same(r.Schema, of.table.Schema) || !same(r.Name, of.table.Name)
	})
	last := s.fact(of)
	if last != nil && slices.EqualFunc(last.relations, found, func(a, b mysql.Relation) bool { return reflect.DeepEqual(a, b) }) {
		last.read.Store(began)
		return
	}
	next := &fact{stamp: &stamp{empty: len(found) == 0}, relations: found}
	for _, relation := range found {
		next.entries = append(next.entries, s.catalog.Index(relation))
	}
	next.read.Store(began)
	next.used.Store(began)
	if last != nil {
		next.used.Store(last.used.Load())
		last.gone.Store(true)
	}
	s.facts.Store(of, next)
}

func (s *server) drop(of subject) {
	if found, _ := s.facts.LoadAndDelete(of); found != nil {
		found.(*fact).gone.Store(true) //nolint:forcetypeassert // the map holds nothing else
	}
}

const (
	refreshEvery = 2 * time.Second
	// keepFor is how long after its last use a fact is kept fresh, and after the last call the connection is kept.
	keepFor = 10 * time.Minute
	// maxKept bounds the work of each refresh. A fact beyond the most recently used is read when a call needs it.
	maxKept = 500
)

// called notes a call, and returns its moment.
func (c *Catalog) called() moment {
	now := c.now()
	if now-c.lastCall.Load() > int64(time.Second) {
		c.lastCall.Store(now)
	}
	if !c.keeping.Load() && c.keeping.CompareAndSwap(false, true) {
		go c.keepFresh()
	}
	return now
}

// keepFresh reads facts again before they are too old, so that a call after a pause waits for nothing.
func (c *Catalog) keepFresh() {
	defer c.keeping.Store(false)
	ticker := time.NewTicker(refreshEvery)
	defer ticker.Stop()
	for {
		select {
		case <-c.life.Done():
			return
		case <-ticker.C:
		}
		if !c.refresh() {
			return
		}
	}
}

// refresh reports whether the catalog is still in use. If it fails, the call that finds a fact too old reports why.
func (c *Catalog) refresh() (inUse bool) {
	now := c.now()
	if now-c.lastCall.Load() > int64(keepFor) {
		c.current.Store(nil)
		c.quick.hangUp()
		return false
	}
	if s, err := c.server(c.life, now); err == nil {
		locked, _ := c.read(c.life, s, s.inUse(now))
		for _, of := range locked {
			s.drop(of)
		}
	}
	return true
}

// inUse returns the relations to keep fresh, and drops the facts that are not worth keeping.
func (s *server) inUse(now moment) (wants []want) {
	used := map[subject]moment{}
	s.facts.Range(func(key, _ any) bool {
		of, _ := key.(subject)
		if f := s.fact(of); f == nil || now-f.used.Load() > int64(keepFor) {
			s.drop(of)
		} else if of.table.Name != "" {
			used[of], wants = f.used.Load(), append(wants, want{of, now})
		}
		return true
	})
	slices.SortFunc(wants, func(a, b want) int { return cmp.Compare(used[b.subject], used[a.subject]) })
	for _, w := range wants[min(len(wants), maxKept):] {
		if now-used[w.subject] > int64(maxAge) {
			s.drop(w.subject)
		}
	}
	return wants[:min(len(wants), maxKept)]
}
