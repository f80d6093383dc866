package postgres

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/postgres/proto"
	"github.com/selectgate/selectgate/internal/upstream"
)

// An exchange is one round trip that carries a client's text:
//
//	BEGIN READ ONLY, the text, ROLLBACK              if the transaction ends with it, and otherwise
//	[BEGIN READ ONLY,] SAVEPOINT, the text, RELEASE
//
// The savepoint lets the client's transaction outlive a cap or a timeout.
type exchange struct {
	// ends is set if the transaction ends with the exchange.
	ends bool
	// send adds the messages to the batch, and read takes the replies to them.
	send func()
	read func(ctx context.Context) error
	// completed is set by the exchange if the server did all that was sent, even if the client is not
	// to have the result.
	completed bool
}

// exchange is the only way by which a client's text reaches the server. If read returns a refusal, or
// the run is stopped, it stops the server's work and leaves the client's transaction as it found it.
func (c *Conn) exchange(run *upstream.Run, x *exchange) error {
	ctx, stop := context.WithCancelCause(run.Context)
	defer stop(nil)
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	timeout := upstream.Lower(run.Limits.StatementTimeout, c.timeout(statementTimeout))
	began := time.Now()
	if timeout < run.Limits.StatementTimeout {
		defer run.Within(timeout)()
	}

	l := c.link
	c.enter()
	c.pinTimeouts(run.Limits)
	if !x.ends {
		l.addKept(guard)
	}
	before := l.takeOwed()
	x.send()
	if x.ends {
		l.addKept(rollback)
	} else {
		l.addKept(releaseGuard)
	}
	l.takeOwed()
	c.tx.queried = true

	finish := l.stopper.Guard(ctx)
	status, failure, broken := l.converse(before, func() error { return x.read(ctx) }, stop)
	usable := finish()

	const queryCanceled = "57014"
	if failure != nil && failure.Code == queryCanceled && time.Since(began) >= timeout {
		stop(upstream.Timeout(timeout)) // the server's clock was the quicker
	}
	stopped := context.Cause(ctx)
	switch {
	case stopped != nil && (broken != nil || !usable):
		c.Disconnect()
		return stopped
	case broken != nil:
		return c.lose(broken)
	case status == 'I' && x.ends:
		c.forgetServerTransaction()
	case status == 'I':
		return c.lose(errors.New("the transaction ended without the gateway's asking"))
	}
	x.completed = failure == nil
	if _, refused := errors.AsType[*classify.Refusal](stopped); refused && status == 'E' && !x.ends {
		l.addOwn("ROLLBACK TO " + guard.sql)
		l.addKept(releaseGuard)
		_ = c.housekeep() // failing that, the transaction is resumed or reported lost at the next call
	}
	if stopped == nil && failure != nil {
		return failure
	}
	return stopped
}

// converse sends the batch and reads its whole answer: the replies to the first own messages, then
// whatever read takes, then the rest. failure is an error that the server gave to anything but those
// first messages. If broken is set, the link is of no more use.
func (l *link) converse(own int, read func() error, stop context.CancelCauseFunc) (status byte, failure *proto.Error, broken error) {
	if err := l.send(); err != nil {
		return 0, nil, err
	}
	if err := l.skipOwn(own); err != nil {
		if failure, ok := errors.AsType[*proto.Error](err); ok {
			err = fmt.Errorf("a statement of the gateway's own failed with SQLSTATE %s", failure.Code)
		}
		return 0, nil, err
	}
	err := read()
	failure, failed := errors.AsType[*proto.Error](err)
	_, refused := errors.AsType[*classify.Refusal](err)
	switch {
	case refused, errors.Is(err, upstream.ErrCancelled), errors.Is(err, upstream.ErrClientGone):
		stop(err)
	case err != nil && !failed:
		return 0, nil, err
	}
	status, later, broken := l.drain()
	return status, cmp.Or(failure, later), broken
}
