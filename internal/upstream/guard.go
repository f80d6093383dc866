package upstream

import (
	"context"
	"errors"
	"net"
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

// A Stopper ends the work on one connection. Its functions are called from another goroutine than
// the one that reads the connection.
type Stopper struct {
	// Delay is how long the work gets to end by itself before the server is asked.
	Delay time.Duration
	// Cancel asks the server to stop the statement, and returns nil once the server has acted on that.
	Cancel func(context.Context) error
	// HangUp closes the connection, which also wakes its reader.
	HangUp func()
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

// Guard stops the server's work if ctx ends before finish is called. Call finish when the server's
// answer has been read to its end. It waits out a cancel that is under way.
func (s Stopper) Guard(ctx context.Context) (finish func() Fate) {
	finished := make(chan struct{})
	fate := make(chan Fate, 1)
	disarm := context.AfterFunc(ctx, func() { fate <- s.stop(context.Cause(ctx), finished) })
	return func() Fate {
		if disarm() {
			return Usable
		}
		close(finished)
		return <-fate
	}
}

func (s Stopper) stop(cause error, finished <-chan struct{}) Fate {
	grace := Grace
	if refusal, ok := errors.AsType[*classify.Refusal](cause); ok && refusal.Rule == classify.RuleHalted || errors.Is(cause, ErrClientGone) {
		grace = shortGrace
	}
	hangUp := time.AfterFunc(grace, s.HangUp)
	ctx, cancel := context.WithTimeout(context.Background(), Grace)
	defer cancel()
	giveUp := time.After(grace)
	for wait := s.Delay; ; wait = cancelInterval {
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
		if err := s.Cancel(ctx); err != nil {
			// A cancel that failed may still be on its way, so the connection cannot be used again.
			hangUp.Stop()
			s.HangUp()
			if _, network := errors.AsType[net.Error](err); network && wait == s.Delay { // at the first request
				return Silent
			}
			return Closed
		}
	}
}
