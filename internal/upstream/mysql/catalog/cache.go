package catalog

import (
	"sync"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/classify/mysql"
)

// generationBytes bounds each of a cache's two generations.
const generationBytes = 4 << 20

// A key holds every argument of mysql.Classify but the catalog, to which the cache itself belongs.
// It keeps the policy alive, so no other policy can come to have the same address.
type key struct {
	sql     string
	session mysql.Session
	policy  *classify.Policy
}

type judged struct {
	verdict *classify.Verdict
	// named and behind are what the catalog's Unknown says of the verdict's tables. A refusal needs
	// no more than a name, so it has no named.
	named, behind []string
}

// A cache keeps the verdicts made under one catalog. When the young generation is full it becomes the
// old one, and what was not used since the time before is dropped.
type cache struct {
	mu         sync.Mutex
	young, old map[key]judged
	bytes      int // of young
}

func newCache() *cache { return &cache{young: map[key]judged{}} }

func (c *cache) get(k key) (judged, bool) {
	if len(k.sql) >= largeText {
		return judged{}, false
	}
	c.mu.Lock()
	found, young := c.young[k]
	old := false
	if !young {
		found, old = c.old[k]
	}
	c.mu.Unlock()
	if old {
		c.put(k, found)
	}
	return found, young || old
}

func (c *cache) put(k key, found judged) {
	size := weigh(k, found.verdict)
	if len(k.sql) >= largeText || size > generationBytes/8 {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.bytes+size > generationBytes {
		c.young, c.old, c.bytes = map[key]judged{}, c.young, 0
	}
	c.young[k] = found
	c.bytes += size
}

// weigh estimates an entry's memory from above. The text counts three times: as the key, and for
// the names and rewritten texts that the verdict may hold.
func weigh(k key, verdict *classify.Verdict) int {
	size := 600 + 3*len(k.sql) + len(k.session.SQLMode) + 64*len(verdict.Tables)
	for _, statement := range verdict.Statements {
		size += 160 + 96*len(statement.Settings)
	}
	if verdict.Refusal != nil {
		size += len(verdict.Refusal.Reason)
	}
	return size
}
