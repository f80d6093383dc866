package catalog

import (
	"context"
	"slices"
	"time"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/upstream/facts"
)

const (
	// keepLargeFor is facts.KeepFor for a fact that is costly to read.
	keepLargeFor = time.Minute
	// maxKept bounds the names that are read in one round, and keepBatch those that hold up a call's look-up.
	maxKept, keepBatch = 2000, 64
)

// Refresh renews the state and the small facts, and starts on the large ones that are due.
func (c *Catalog) Refresh(ctx context.Context) {
	began := facts.Now()
	s, err := c.checked(ctx, began)
	if err != nil {
		return
	}
	var small, large []classify.Table
	forget := func(f *fact) bool { return began-max(f.Used.Get(), f.Read.Get()) > keepLargeFor }
	checked, stale := s.checked.Get(), false
	commits := s.commits.Load() // which is at least as new
	for name, f := range s.known {
		costly := f.large || name == sampleKey
		switch idle := began - f.Used.Get(); {
		case f.Used.Get() == 0 || idle > facts.KeepFor:
			stale = stale || forget(f)
		case *f.commits.Load() == *commits: // nothing at all has been written since it was read
			f.Read.Set(max(checked, f.Read.Get()))
		case costly && idle > keepLargeFor, began-f.Read.Get() < f.lasts/4:
		case f.large:
			large = append(large, name)
		case len(small) < maxKept:
			small = append(small, name)
		}
	}
	for batch := range slices.Chunk(small, keepBatch) {
		if s.learn(ctx, batch, began) != nil {
			return
		}
	}
	if len(large) == 0 {
		c.bulk.HangUpIfIdle(2 * facts.MaxAge)
	} else if c.refreshingLarge.CompareAndSwap(false, true) {
		go func() {
			defer c.refreshingLarge.Store(false)
			_ = s.learn(ctx, large, facts.Now()) // the next call that needs one of them will meet the failure
		}()
	}
	if stale {
		c.storing.Lock()
		defer c.storing.Unlock()
		if now := c.current.Load(); now != nil {
			c.current.Store(now.without(forget))
		}
	}
}
