// Package fair makes agents take turns at what they share.
package fair

import (
	"container/list"
	"context"
	"slices"
	"sync"
)

// A Queue serves agents in rotation, and each agent's waiters in order. So an agent with a thousand
// waiters delays another by one turn. The zero value is empty. Its user's lock guards it.
type Queue[T any] struct {
	// lines holds the agents that wait, with the next to be served first.
	lines []*line
}

type line struct {
	agent   string
	waiters list.List // of chan T
}

// Wait returns what Hand gives, or the cause of ctx's end. The caller holds mu, which is let go meanwhile.
func (q *Queue[T]) Wait(ctx context.Context, mu *sync.Mutex, agent string) (given T, err error) {
	i := slices.IndexFunc(q.lines, func(l *line) bool { return l.agent == agent })
	if i < 0 {
		i, q.lines = len(q.lines), append(q.lines, &line{agent: agent})
	}
	own, handed := q.lines[i], make(chan T, 1)
	place := own.waiters.PushBack(handed)

	mu.Unlock()
	select {
	case given = <-handed:
		mu.Lock()
		return given, nil
	case <-ctx.Done():
		mu.Lock()
	}
	if len(handed) > 0 { // it came at the last moment, and must not be lost
		return <-handed, nil
	}
	own.waiters.Remove(place)
	q.lines = slices.DeleteFunc(q.lines, func(l *line) bool { return l.waiters.Len() == 0 })
	return given, context.Cause(ctx)
}

// Waiting reports whether anybody waits.
func (q *Queue[T]) Waiting() bool { return len(q.lines) > 0 }

// Hand gives a thing to the next waiter. There must be one.
func (q *Queue[T]) Hand(thing T) {
	first := q.lines[0]
	handed, _ := first.waiters.Remove(first.waiters.Front()).(chan T)
	handed <- thing
	q.lines = q.lines[1:]
	if first.waiters.Len() > 0 {
		q.lines = append(q.lines, first)
	}
}

// Turns lets a number of callers do something at once.
type Turns struct {
	mu    sync.Mutex
	free  int
	queue Queue[struct{}]
}

// NewTurns returns room for count callers.
func NewTurns(count int) *Turns { return &Turns{free: count} }

// Take waits for a turn. Unless it fails, Give must follow.
func (t *Turns) Take(ctx context.Context, agent string) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.free > 0 {
		t.free--
		return nil
	}
	_, err := t.queue.Wait(ctx, &t.mu, agent)
	return err
}

// Give ends a turn.
func (t *Turns) Give() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.queue.Waiting() {
		t.queue.Hand(struct{}{})
	} else {
		t.free++
	}
}
