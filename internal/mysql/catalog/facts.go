package catalog

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/classify/mysql"
	"github.com/selectgate/selectgate/internal/upstream/facts"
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
	facts.Stamp
	empty bool
}

func (s *server) fact(of subject) *fact {
	found, _ := s.facts.Load(of)
	f, _ := found.(*fact)
	return f
}

// A want is a fact that must come from a reading which began no earlier than a moment.
type want struct {
	subject
	earliest facts.Moment
}

const (
	maxDatabases = 256
	// lockPause is the wait before asking again about a relation that a statement such as CREATE TABLE holds.
	lockPause = 50 * time.Millisecond
)

// learn reads some facts, and those about all that the views among them reach.
func (c *Catalog) learn(ctx context.Context, s *server, wants []want, called facts.Moment) error {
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
					seen[next], behind = true, append(behind, want{next, called - facts.MaxAge})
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
			defer reader.HangUpIfIdle(0)
		}
		for batch := range slices.Chunk(all, batchSize) {
			err := use(ctx, reader, func(conn *conn) error {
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
		return f != nil && f.Read.Get() >= w.earliest
	})
	for _, w := range batch {
		if w.table.Name != "" {
			names = append(names, w.table.Name)
		}
	}
	if len(batch) == 0 {
		return nil, nil
	}
	began := facts.Now()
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
func (s *server) keep(of subject, found []mysql.Relation, began facts.Moment) {
	// The server compares names loosely, and so can return more than was asked for.
	same := func(found, asked string) bool {
		return asked == "" || found == asked || s.contents.FoldNames && strings.ToLower(found) == asked
	}
	found = slices.DeleteFunc(slices.Clone(found), func(r mysql.Relation) bool {
		return !same(r.Schema, of.table.Schema) || !same(r.Name, of.table.Name)
	})
	last := s.fact(of)
	if last != nil && slices.EqualFunc(last.relations, found, func(a, b mysql.Relation) bool { return reflect.DeepEqual(a, b) }) {
		last.Read.Set(began)
		return
	}
	next := &fact{stamp: &stamp{empty: len(found) == 0}, relations: found}
	for _, relation := range found {
		next.entries = append(next.entries, s.catalog.Index(relation))
	}
	next.Read.Set(began)
	next.Used.Set(began)
	if last != nil {
		next.Used.Set(last.Used.Get())
		last.Gone.Store(true)
	}
	s.facts.Store(of, next)
}

func (s *server) drop(of subject) {
	if found, _ := s.facts.LoadAndDelete(of); found != nil {
		found.(*fact).Gone.Store(true) //nolint:forcetypeassert // the map holds nothing else
	}
}

// maxKept bounds the work of each refresh. A fact beyond the most recently used is read when a call needs it.
const maxKept = 500

// Refresh renews the server's contents, and the relations in use.
func (c *Catalog) Refresh(ctx context.Context) {
	now := facts.Now()
	if s, err := c.server(ctx, now); err == nil {
		locked, _ := c.read(ctx, s, s.inUse(now))
		for _, of := range locked {
			s.drop(of)
		}
	}
}

// inUse returns the relations to keep fresh, and drops the facts that are not worth keeping.
func (s *server) inUse(now facts.Moment) (wants []want) {
	used := map[subject]facts.Moment{}
	s.facts.Range(func(key, _ any) bool {
		of, _ := key.(subject)
		if f := s.fact(of); f == nil || now-f.Used.Get() > facts.KeepFor {
			s.drop(of)
		} else if of.table.Name != "" {
			used[of], wants = f.Used.Get(), append(wants, want{of, now})
		}
		return true
	})
	slices.SortFunc(wants, func(a, b want) int { return cmp.Compare(used[b.subject], used[a.subject]) })
	for _, w := range wants[min(len(wants), maxKept):] {
		if now-used[w.subject] > facts.MaxAge {
			s.drop(w.subject)
		}
	}
	return wants[:min(len(wants), maxKept)]
}
