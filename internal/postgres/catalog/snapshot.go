package catalog

import (
	"context"
	"maps"
	"reflect"
	"slices"
	"time"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/classify/postgres"
)

const (
	// maxNames bounds the relations that a snapshot gathers before it is started afresh.
	maxNames = 50_000
	// maxCarried bounds the names that a renewal looks up before anyone has asked for them again.
	maxCarried = 256
)

// A snapshot is a set of facts, none of which was read before taken. It is never changed.
type snapshot struct {
	taken    time.Time
	facts    *postgres.Catalog
	routines *routines
	// checked is when the routines were last found to be current.
	checked time.Time
	// lookedUp is when the names in recent were read. Callers that waited meanwhile share the result.
	lookedUp time.Time
	recent   postgres.Gaps
	// wanted lists names that statements have asked for. The next renewal reads them in advance,
	// which spares busy sessions the wait, and forgets them after a minute.
	wanted map[classify.Table]time.Time

	verdicts *cache
}

func (s *snapshot) youngerThan(age time.Duration) bool { return s != nil && time.Since(s.taken) < age }

// advance returns a snapshot that is not due for renewal, and has looked up the gaps after since.
func (s *snapshot) advance(ctx context.Context, r *reader, gaps postgres.Gaps, since time.Time) (*snapshot, error) {
	due := !s.youngerThan(renewAfter) || len(s.facts.Relations) > maxNames
	if due || gaps.Functions && s.checked.Before(since) {
		renewed, err := s.renew(ctx, r, due)
		if err != nil {
			return nil, err
		}
		s = renewed
	}
	gaps.Functions = false
	if gaps.None() || !s.lookedUp.Before(since) && covers(s.recent, gaps) {
		return s, nil
	}
	return s.lookUp(ctx, r, gaps, true)
}

// renew checks the routines, and starts afresh if they have changed or the snapshot is due.
func (s *snapshot) renew(ctx context.Context, r *reader, due bool) (*snapshot, error) {
	now := time.Now()
	state, err := r.state(ctx)
	if err != nil {
		return nil, err
	}
	next := &snapshot{taken: now, checked: now, verdicts: newCache(), wanted: map[classify.Table]time.Time{}}
	switch {
	case s == nil || s.routines.stamp != state.Stamp:
		if next.routines, err = r.routines(ctx, state.Stamp); err != nil {
			return nil, err
		}
	case due:
		next.routines = s.routines
	default:
		same := *s
		same.checked = now
		return &same, nil
	}
	next.facts = &postgres.Catalog{
		Version: state.Version / 10000, Database: state.Database, Legacy: state.Legacy, Closed: setOf(state.Closed), Defaults: state.Defaults,
		Functions: next.routines.functions, Operators: next.routines.operators, Types: next.routines.types,
	}
	if s != nil {
		maps.Copy(next.wanted, s.wanted)
		maps.DeleteFunc(next.wanted, func(_ classify.Table, asked time.Time) bool { return now.Sub(asked) > time.Minute })
	}
	if len(next.wanted) == 0 {
		return next, nil
	}
	return next.lookUp(ctx, r, postgres.Gaps{Relations: slices.Collect(maps.Keys(next.wanted))}, false)
}

// lookUp returns the snapshot with the gaps filled. Adding a name changes no cached verdict, since
// none of them needed it; changing one may.
func (s *snapshot) lookUp(ctx context.Context, r *reader, gaps postgres.Gaps, asked bool) (*snapshot, error) {
	next, facts := *s, *s.facts
	next.facts, next.lookedUp, next.recent = &facts, time.Now(), gaps
	found, sample, err := r.relations(ctx, gaps, s.routines)
	if err != nil {
		return nil, err
	}
	facts.Relations = make(map[classify.Table][]*postgres.Relation, len(s.facts.Relations)+len(gaps.Relations))
	maps.Copy(facts.Relations, s.facts.Relations)
	next.wanted = maps.Clone(s.wanted)
	for _, name := range gaps.Relations {
		if before, known := facts.Relations[name]; known && !reflect.DeepEqual(before, found[name]) {
			next.verdicts = newCache()
		}
		facts.Relations[name] = found[name]
		if asked && len(next.wanted) < maxCarried {
			next.wanted[name] = next.lookedUp
		}
	}
	if gaps.Sample && facts.Sample == nil {
		facts.Sample = sample
	}
	return &next, nil
}

func setOf(names []string) map[string]bool {
	set := make(map[string]bool, len(names))
	for _, name := range names {
		set[name] = true
	}
	return set
}
