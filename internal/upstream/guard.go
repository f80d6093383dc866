package upstream

import (
	"context"
	"errors"
	"net"
	"sync"
	"time"

	"github.com/selectgate/selectgate/classify"
)

const (
	// A cancel is lost if it arrives between two messages, and a function can catch one, so it is repeated.
	cancelInterval = 200 * time.Millisecond
	// Grace is how long a server may take to obey before its connection is closed under it.
	Grace = 2 * time.Second
	// shortGrace applies when nobody will use the connection again, so closing it costs nothing.
	shortGrace = 300 * time.Millisecond
)

// A Guard ends the work on one connection when that work's context does. Its functions are called from
// another goroutine than the one that reads the connection, and its methods from that one.
type Guard struct {
	// Delay is how long the work gets to end by itself before the server is asked.
	Delay time.Duration
	// Cancel asks the server to stop the statement, and returns nil once the server has acted on that.
	// If it is nil, the work only has a short time left.
	Cancel func(context.Context) error
	// HangUp closes the connection, which also wakes its reader.
	HangUp func()

	mu sync.Mutex
	// A session's calls share one context until one of them is stopped, so it stays watched between them.
	watched context.Context
	unwatch func() bool
	working bool
	// stopping is nil until the present work has to stop.
	stopping *stopping
}

type stopping struct {
	cause    error
	finished chan struct{}
	fate     chan Fate
}

// A Fate is what became of a guarded connection.
type Fate int

// The fates.
const (
	Usable Fate = iota
	// Closed means that the server did not stop in time, or turned the request down.
	Closed
	// Silent is Closed for a server that did not answer the request at all. It is frozen or gone.
	Silent
)

// Explain returns the error for a run that was stopped for cause, and whose answer never came. A query is not to blame for a
// timeout if its server has gone silent.
func (f Fate) Explain(cause error) error {
	if f == Silent {
		return Outage(cause)
	}
	return cause
}

// Outage returns the error for a run that was stopped for cause while it waited in vain for the server.
func Outage(cause error) error {
	if refusal, ok := errors.AsType[*classify.Refusal](cause); ok && refusal.Rule == classify.RuleTimeout || errors.Is(cause, context.DeadlineExceeded) {
		return Unreachable
	}
	return cause
}

// Begin starts a piece of work. End must follow, once the server's answer has been read to its end.
func (g *Guard) Begin(ctx context.Context) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.working = true; g.watched != ctx {
		if g.watched != nil {
			g.unwatch()
		}
		g.watched, g.unwatch = ctx, context.AfterFunc(ctx, func() { g.ended(ctx) })
	}
}

// Release stops watching, once the connection is closed. A long session's context would keep it in memory.
func (g *Guard) Release() {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.watched != nil {
		g.unwatch()
		g.watched, g.unwatch = nil, nil
	}
}

// ended may come late, when the guard has gone on to another context, or to no work.
func (g *Guard) ended(ctx context.Context) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.watched == ctx {
		g.watched, g.unwatch = nil, nil // so that a further Begin with it is stopped too
		g.start(context.Cause(ctx), g.Delay)
	}
}

// Stop ends the present work although its context goes on. The server is asked after delay.
func (g *Guard) Stop(cause error, delay time.Duration) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.start(cause, delay)
}

func (g *Guard) start(cause error, delay time.Duration) {
	if g.working && g.stopping == nil {
		s := &stopping{cause, make(chan struct{}), make(chan Fate, 1)}
		g.stopping = s
		go func() { s.fate <- g.stop(cause, delay, s.finished) }()
	}
}

// End waits out a cancel that is under way. It returns the first cause for which the work was being stopped, if any.
func (g *Guard) End() (Fate, error) {
	g.mu.Lock()
	s := g.stopping
	g.working, g.stopping = false, nil
	g.mu.Unlock()
	if s == nil {
		return Usable, nil
	}
	close(s.finished)
	return <-s.fate, s.cause
}

func (g *Guard) stop(cause error, delay time.Duration, finished <-chan struct{}) Fate {
	grace := Grace
	if refusal, ok := errors.AsType[*classify.Refusal](cause); ok && refusal.Rule == classify.RuleHalted || errors.Is(cause, ErrClientGone) {
		grace = shortGrace
	}
	hangUp := time.AfterFunc(grace, g.HangUp)
	ctx, cancel := context.WithTimeout(context.Background(), Grace)
	defer cancel()
	giveUp := time.After(grace)
	for wait := delay; ; wait = cancelInterval {
		select {
		case <-finished:
			if hangUp.Stop() {
				return Usable
			}
			return Closed
		case <-giveUp:
			return Closed
		case <-time.After(wait):
		}
		if g.Cancel == nil {
			continue
		}
		if err := g.Cancel(ctx); err != nil {
			// A cancel that failed may still be on its way, so the connection cannot be used again.
			hangUp.Stop()
			g.HangUp()
			if _, network := errors.AsType[net.Error](err); network && wait == delay { // at the first request
				return Silent
			}
			return Closed
		}
	}
}
