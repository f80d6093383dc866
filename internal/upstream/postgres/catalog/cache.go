package catalog

import (
	"sync"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/classify/postgres"
)

// A question is every argument of postgres.Judge except the catalog. A cache belongs to a snapshot,
// which supplies that one.
type question struct {
	sql     string
	session postgres.Session
	policy  *classify.Policy
}

const (
	maxCacheBytes = 8 << 20
	// Rough sizes of an entry, and of each statement or table in its verdict, without their text.
	entryBytes, itemBytes = 400, 200
)

// A cache holds the verdicts that needed nothing which their snapshot lacks. It lives for seconds,
// so when it is full it simply starts again.
type cache struct {
	mu       sync.RWMutex
	verdicts map[question]*classify.Verdict
	bytes    int
}

func (c *cache) get(q question) *classify.Verdict {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.verdicts[q]
}

func (c *cache) put(q question, verdict *classify.Verdict) {
	size := entryBytes + 2*len(q.sql) + len(q.session.SearchPath) + itemBytes*(len(verdict.Statements)+len(verdict.Tables))
	if size > maxCacheBytes/2 {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.verdicts == nil || c.bytes+size > maxCacheBytes {
		c.verdicts, c.bytes = map[question]*classify.Verdict{}, 0
	}
	c.verdicts[q] = verdict
	c.bytes += size
}
