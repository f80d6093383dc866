package upstream

import (
	"context"
	"errors"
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
	// Cancel asks the server to stop the statement, and returns nil once the server has acted on that.
	Cancel func(context.Context) error
	// HangUp closes the connection, which also wakes its reader.
	HangUp func()
}

// Guard stops the server's work if ctx ends before finish is called. Call finish when the server's
// answer has been read to its end. It waits out a cancel that is under way, so that none can hit a
// later statement, and reports false if the connection had to be closed instead.
func (s Stopper) Guard(ctx context.Context) (finish func() (usable bool)) {
	finished := make(chan struct{})
	usable := make(chan bool, 1)
	disarm := context.AfterFunc(ctx, func() { usable <- s.stop(context.Cause(ctx), finished) })
	return func() bool {
		if disarm() {
			return true
		}
		close(finished)
		return <-usable
	}
}

func (s Stopper) stop(cause error, finished <-chan struct{}) (usable bool) {
	grace := Grace
	if refusal, ok := errors.AsType[*classify.Refusal](cause); ok && refusal.Rule == classify.RuleHalted || errors.Is(cause, ErrClientGone) {
		grace = shortGrace
	}
	hangUp := time.AfterFunc(grace, s.HangUp)
	ctx, cancel := context.WithTimeout(context.Background(), Grace)
	defer cancel()
	giveUp := time.After(grace)
	for s.Cancel(ctx) == nil {
		select {
		case <-finished:
			return hangUp.Stop()
		case <-giveUp:
			return false
		case <-time.After(cancelInterval):
		}
	}
	// A cancel that failed may still be on its way, so the connection cannot be used again.
	hangUp.Stop()
	s.HangUp()
	return false
}
