// Package verdicts remembers the verdicts made under one snapshot of a catalog, for either dialect.
//
// A verdict is a function of the text, the session, the policy and the catalog. A cache belongs to
// one catalog, and its key holds the other three in full: nothing is hashed down or left out. The one
// exception is the digits of integers that the classifier did not read; shape.go gives the argument.
package verdicts

import (
	"context"
	"iter"
	"sync"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/upstream"
)

// generationBytes bounds each of a cache's two generations.
const generationBytes = 4 << 20

// A Question is every argument of a classifier but the catalog. S is the dialect's session. A cached
// question keeps its policy alive, so no other policy can come to have the same address.
type Question[S comparable] struct {
	SQL     string
	Session S
	Policy  *classify.Policy
}

type key[S comparable] struct {
	// text is the question's, or if shaped is set its shape.
	text    string
	shaped  bool
	session S
	policy  *classify.Policy
}

type entry[N any] struct {
	verdict *classify.Verdict
	note    N
	bytes   int
}

// A Cache is safe for concurrent use. When its young generation is full that becomes the old one,
// and what was not used since the time before is dropped. With each verdict it keeps a note of type
// N, which must follow from the verdict's Refusal and Tables.
type Cache[S comparable, N any] struct {
	sessionBytes func(S) int

	mu         sync.RWMutex
	young, old map[key[S]]entry[N]
	bytes      int // of young
}

// New returns an empty cache. sessionBytes gives the length of the texts that a session holds.
func New[S comparable, N any](sessionBytes func(S) int) *Cache[S, N] {
	return &Cache[S, N]{sessionBytes: sessionBytes, young: map[key[S]]entry[N]{}}
}

// Judge returns the verdict on q, which must not be changed, with its note. A verdict is kept, and served
// again, only while its note holds. Otherwise judge runs the classifier, when the gate gives it a turn.
func (c *Cache[S, N]) Judge(ctx context.Context, q Question[S], holds func(N) bool,
	judge func() (*classify.Verdict, iter.Seq[int], N)) (*classify.Verdict, N, error) {
	if verdict, note := c.get(q); verdict != nil && holds(note) {
		return verdict, note, nil
	}
	var made entry[N]
	var unread iter.Seq[int]
	err := upstream.Parse(ctx, len(q.SQL), func() { made.verdict, unread, made.note = judge() })
	if err == nil && holds(made.note) {
		c.put(q, made.verdict, unread, made.note)
	}
	return made.verdict, made.note, err
}

// get returns the verdict that the classifier would give, which must not be changed, or nil.
func (c *Cache[S, N]) get(q Question[S]) (*classify.Verdict, N) {
	found := c.find(key[S]{q.SQL, false, q.Session, q.Policy})
	if found.verdict != nil {
		return found.verdict, found.note
	}
	shape, ok := shapeOf(q.SQL)
	if !ok {
		return nil, found.note
	}
	if found = c.find(key[S]{shape, true, q.Session, q.Policy}); found.verdict == nil {
		return nil, found.note
	}
	return restate(found.verdict, q.SQL), found.note
}

// put keeps a verdict. unread is what the classifier's Judge returned with it.
func (c *Cache[S, N]) put(q Question[S], verdict *classify.Verdict, unread iter.Seq[int], note N) {
	k := key[S]{q.SQL, false, q.Session, q.Policy}
	if shape, ok := shapeOf(q.SQL); ok && holdsForShape(verdict, q.SQL, unread) {
		k.text, k.shaped = shape, true
	}
	c.store(k, entry[N]{verdict, note, weigh(q.SQL, verdict) + c.sessionBytes(q.Session)})
}

func (c *Cache[S, N]) find(k key[S]) entry[N] {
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

func (c *Cache[S, N]) store(k key[S], e entry[N]) {
	if e.bytes > generationBytes {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.bytes+e.bytes > generationBytes {
		c.young, c.old, c.bytes = map[key[S]]entry[N]{}, c.young, 0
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
