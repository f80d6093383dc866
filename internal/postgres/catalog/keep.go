package catalog

import (
	"slices"
	"time"

	"github.com/selectgate/selectgate/classify"
)

// An agent's calls come seconds apart. So that none waits for the catalog, the facts that recent calls
// rested on are read again in the background before they grow too old.
const (
	keepEvery = maxAge / 2
	// keepFor is how long after a call that goes on. A fact that is costly to read is kept for keepLargeFor.
	keepFor      = 10 * time.Minute
	keepLargeFor = time.Minute
	// maxKept bounds the names that are read in one round, and keepBatch those that hold up a call's look-up.
	maxKept, keepBatch = 2000, 64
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

// keepFresh runs until the database has had no call for keepFor, and then closes the connections.
func (c *Catalog) keepFresh() {
	defer c.keeping.Store(false)
	ticker := time.NewTicker(keepEvery)
	defer ticker.Stop()
	for largeBusy := make(chan struct{}, 1); ; {
		select {
		case <-ticker.C:
		case <-c.life.Done():
			return
		}
		if c.now()-c.lastCall.Load() > int64(keepFor) {
			c.hangUp()
			return
		}
		s, large := c.refresh()
		select {
		case largeBusy <- struct{}{}:
			go func() {
				defer func() { <-largeBusy }()
				c.refreshLarge(s, large)
			}()
		default:
		}
	}
}

// refresh renews the state and the small facts, and returns the large ones that are due. A failure is
// left for the next call to meet and report.
func (c *Catalog) refresh() (s *snapshot, large []classify.Table) {
	began := c.now()
	s, err := c.checked(c.life, began)
	if err != nil {
		return nil, nil
	}
	var small []classify.Table
	forget := func(f *fact) bool { return time.Duration(began-max(f.used.Load(), f.read.Load())) > keepLargeFor }
	checked, stale := s.checked.Load(), false
	commits := s.commits.Load() // which is at least as new
	for name, f := range s.known {
		costly := f.large || name == sampleKey
		switch idle := time.Duration(began - f.used.Load()); {
		case f.used.Load() == 0 || idle > keepFor:
			stale = stale || forget(f)
		case *f.commits.Load() == *commits: // nothing at all has been written since it was read
			f.read.Store(max(checked, f.read.Load()))
		case costly && idle > keepLargeFor, time.Duration(began-f.read.Load()) < f.lasts/4:
		case f.large:
			large = append(large, name)
		case len(small) < maxKept:
			small = append(small, name)
		}
	}
	for batch := range slices.Chunk(small, keepBatch) {
		if c.learn(c.life, s, batch, began) != nil {
			return nil, nil
		}
	}
	if stale {
		c.storing.Lock()
		defer c.storing.Unlock()
		if now := c.current.Load(); now != nil {
			c.current.Store(now.without(forget))
		}
	}
	return s, large
}

func (c *Catalog) refreshLarge(s *snapshot, names []classify.Table) {
	if len(names) == 0 {
		c.bulk.hangUpIfIdle(2 * maxAge)
	} else {
		_ = c.learn(c.life, s, names, c.now()) // the next call that needs one of them will meet the failure
	}
}
