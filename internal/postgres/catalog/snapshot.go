package catalog

import (
	"context"
	"maps"
	"reflect"
	"slices"
	"sync/atomic"
	"time"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/classify/postgres"
	"github.com/selectgate/selectgate/internal/upstream/facts"
)

// maxNames bounds the names that a snapshot gathers before it forgets them all.
const maxNames = 50_000

// The sample and the listing are facts too, under names that no table can have.
var (
	sampleKey  = classify.Table{Schema: "\x00sample"}
	listingKey = classify.Table{Schema: "\x00listing"}
)

// A snapshot is a set of facts. It is never changed: a fact is added or replaced in a copy.
type snapshot struct {
	*era
	facts *postgres.Catalog
	known map[classify.Table]*fact
}

// An era lasts as long as the server's state and routines stay the same.
type era struct {
	catalog  *Catalog
	began    facts.Moment
	state    state
	routines *routines
	// checked is the moment when the latest reading of the state began, and commits what it showed of transactions.
	checked facts.Date
	commits atomic.Pointer[string]
}

// Era returns when the snapshot's era began.
func (e *era) Era() facts.Moment { return e.began }

// A fact is what a name was found to mean, which may be nothing.
type fact struct {
	name classify.Table
	finding
	// lasts is how long a reading of it is good for.
	lasts time.Duration
	facts.Stamp
	// commits is the era's from before the latest reading.
	commits atomic.Pointer[string]
}

// checked returns a snapshot whose state was read no earlier than a moment. Callers that wait together share one reading.
func (c *Catalog) checked(ctx context.Context, earliest facts.Moment) (s *snapshot, err error) {
	isFresh := func() bool {
		s = c.current.Load()
		return s != nil && s.checked.Get() >= earliest
	}
	if isFresh() {
		return s, nil
	}
	err = c.quick.Use(ctx, func(ctx context.Context, quick *conn) error {
		if isFresh() {
			return nil
		}
		began := facts.Now()
		state, err := quick.state(ctx, c.knownRoles())
		if err != nil {
			return err
		}
		commits := state.Commits
		if state.Commits = ""; s != nil && reflect.DeepEqual(s.state, state) {
			s.commits.Store(&commits)
			s.checked.Set(began)
			return nil
		}
		if s, err = c.begin(ctx, quick, s, state); err != nil {
			return err
		}
		s.commits.Store(&commits)
		s.checked.Set(began)
		c.storing.Lock()
		defer c.storing.Unlock()
		c.current.Store(s)
		return nil
	})
	return s, err
}

// begin returns the first snapshot of a new era.
func (c *Catalog) begin(ctx context.Context, quick *conn, before *snapshot, state state) (_ *snapshot, err error) {
	e := &era{catalog: c, began: facts.Now(), state: state}
	if before != nil && before.state.Stamp == state.Stamp {
		e.routines = before.routines
	} else if e.routines, err = quick.routines(ctx); err != nil {
		return nil, err
	}
	return &snapshot{era: e, known: map[classify.Table]*fact{}, facts: &postgres.Catalog{
		Version: state.Version / 10000, Database: state.Database, Legacy: state.Legacy, Defaults: state.Defaults,
		Functions: e.routines.functions, Operators: e.routines.operators, Types: e.routines.types,
		Relations: map[classify.Table][]*postgres.Relation{},
	}}, nil
}

// learn reads the names, but for those whose reading has begun since a moment.
func (e *era) learn(ctx context.Context, names []classify.Table, since facts.Moment) error {
	c := e.catalog
	s := c.current.Load()
	if s == nil {
		return nil
	}
	var small, large []classify.Table
	slices.SortFunc(names, classify.Table.Compare)
	for _, name := range slices.Compact(names) {
		if f := s.known[name]; name == listingKey || f != nil && f.large {
			large = append(large, name)
		} else {
			small = append(small, name)
		}
	}
	tooLarge, err := c.readWith(ctx, c.quick, e, small, since)
	if err == nil {
		_, err = c.readWith(ctx, c.bulk, e, append(large, tooLarge...), since)
	}
	return err
}

// readWith returns the names that are too large for the quick reader.
func (c *Catalog) readWith(ctx context.Context, r *facts.Reader[*conn], e *era, names []classify.Table, since facts.Moment) (tooLarge []classify.Table, err error) {
	if len(names) == 0 {
		return nil, nil
	}
	err = r.Use(ctx, func(ctx context.Context, conn *conn) error {
		s := c.current.Load()
		if s == nil || s.era != e {
			return nil
		}
		names := slices.DeleteFunc(slices.Clone(names), func(name classify.Table) bool { return s.known[name] != nil && s.known[name].Read.Get() >= since })
		commits, began := e.commits.Load(), facts.Now()
		found, err := conn.find(ctx, names, e.routines, r == c.bulk)
		if r == c.quick {
			maps.DeleteFunc(found, func(name classify.Table, f finding) bool {
				if f.large {
					tooLarge = append(tooLarge, name)
				}
				return f.large
			})
		}
		c.store(e, found, began, commits)
		return err
	})
	return tooLarge, err
}

// store puts findings into the current snapshot, if that is still of their era. A fact that has not
// changed stays, and so do the verdicts that rest on it.
func (c *Catalog) store(e *era, found map[classify.Table]finding, began facts.Moment, commits *string) {
	took := facts.Now() - began
	c.storing.Lock()
	defer c.storing.Unlock()
	s := c.current.Load()
	if s == nil || s.era != e {
		return
	}
	next := s
	for name, finding := range found {
		f := next.known[name]
		if f != nil && f.Read.Get() > began {
			continue
		}
		if f == nil || !f.equal(finding) {
			if next == s {
				next = s.without(func(*fact) bool { return len(s.known) > maxNames })
			}
			f = next.put(name, finding, took)
		}
		f.commits.Store(commits)
		f.Read.Set(began)
	}
	c.current.Store(next)
}

// without returns a copy of the snapshot that has forgotten some facts.
func (s *snapshot) without(forget func(*fact) bool) *snapshot {
	copied := *s.facts
	copied.Relations = maps.Clone(copied.Relations)
	next := &snapshot{era: s.era, facts: &copied, known: maps.Clone(s.known)}
	for name, f := range s.known {
		if forget(f) {
			f.Gone.Store(true)
			next.set(name, finding{})
			delete(next.known, name)
			delete(copied.Relations, name)
		}
	}
	return next
}

// put adds a fact to a snapshot that is not yet in use.
func (s *snapshot) put(name classify.Table, finding finding, took time.Duration) *fact {
	f := &fact{name: name, finding: finding, lasts: facts.MaxAge}
	if name == listingKey { // it decides only what the catalogs show, and a large one must not keep the server busy
		f.lasts = max(facts.MaxAge, 20*took)
	}
	if before := s.known[name]; before != nil {
		f.Used.Set(before.Used.Get())
		before.Gone.Store(true)
	}
	s.known[name] = f
	s.set(name, finding)
	return f
}

func (s *snapshot) set(name classify.Table, finding finding) {
	switch name {
	case sampleKey:
		s.facts.Sample = finding.relations
	case listingKey:
		s.facts.Listing = finding.listing
	default:
		s.facts.Relations[name] = finding.relations
	}
}

func setOf(names []string) map[string]bool {
	set := make(map[string]bool, len(names))
	for _, name := range names {
		set[name] = true
	}
	return set
}
