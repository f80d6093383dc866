package verdicts

import (
	"iter"
	"sync"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/upstream/facts"
)

// generationBytes bounds each of a cache's two generations.
const generationBytes = 4 << 20

type key[S comparable] struct {
	// text is the question's, or if shaped is set its shape.
	text    string
	shaped  bool
	session S
	policy  *classify.Policy
}

type entry struct {
	verdict *classify.Verdict
	grounds Grounds
	bytes   int
}

// A cache holds the verdicts of one era. Its key has the text, the session and the policy in full: nothing
// is hashed down or left out. The one exception is the digits of integers that the classifier did not
// read; shape.go gives the argument.
//
// When its young generation is full that becomes the old one, and what was not used since the time before is dropped.
type cache[S comparable] struct {
	era          facts.Moment
	sessionBytes func(S) int

	mu         sync.RWMutex
	young, old map[key[S]]entry
	bytes      int // of young
}

func newCache[S comparable](era facts.Moment, sessionBytes func(S) int) *cache[S] {
	return &cache[S]{era: era, sessionBytes: sessionBytes, young: map[key[S]]entry{}}
}

// get returns the verdict that the classifier would give, which must not be changed, or nil.
func (c *cache[S]) get(q Question[S]) (*classify.Verdict, Grounds) {
	found := c.find(key[S]{q.SQL, false, q.Session, q.Policy})
	if found.verdict != nil {
		return found.verdict, found.grounds
	}
	shape, ok := shapeOf(q.SQL)
	if !ok {
		return nil, nil
	}
	if found = c.find(key[S]{shape, true, q.Session, q.Policy}); found.verdict == nil {
		return nil, nil
	}
	return restate(found.verdict, q.SQL), found.grounds
}

// put keeps a verdict. unread is what the classifier's Judge returned with it.
func (c *cache[S]) put(q Question[S], verdict *classify.Verdict, unread iter.Seq[int], grounds Grounds) {
	k := key[S]{q.SQL, false, q.Session, q.Policy}
	if shape, ok := shapeOf(q.SQL); ok && holdsForShape(verdict, q.SQL, unread) {
		k.text, k.shaped = shape, true
	}
	c.store(k, entry{verdict, grounds, weigh(q.SQL, verdict) + c.sessionBytes(q.Session)})
}

func (c *cache[S]) find(k key[S]) entry {
	c.mu.RLock()
	found, young := c.young[k]
	if !young {
		found = c.old[k]
	}
	c.mu.RUnlock()
	if !young && found.verdict != nil {
		c.store(k, found)
	}
	return found
}

func (c *cache[S]) store(k key[S], e entry) {
	if e.bytes > generationBytes {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.bytes+e.bytes > generationBytes {
		c.young, c.old, c.bytes = map[key[S]]entry{}, c.young, 0
	}
	c.young[k] = e
	c.bytes += e.bytes
}

// weigh estimates an entry's memory from above. The text counts three times: as the key, and for
// the names and rewritten texts that the verdict may hold.
func weigh(sql string, verdict *classify.Verdict) int {
	size := 600 + 3*len(sql) + 200*len(verdict.Tables)
	size += 48 * (len(verdict.Columns) + len(verdict.Masked) + len(verdict.Filtered) + len(verdict.Behind))
	for _, statement := range verdict.Statements {
		size += 300 + 96*len(statement.Settings) + 48*len(statement.References)
		for _, edit := range statement.Edits {
			size += 48 + len(edit.Text)
		}
		if len(statement.Edits) > 0 {
			size += len(statement.Plan) + len(statement.Forward)
		}
	}
	if verdict.Refusal != nil {
		size += len(verdict.Refusal.Reason)
	}
	return size
}
