package link

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/postgres/proto"
	"github.com/selectgate/selectgate/internal/postgres/session"
	"github.com/selectgate/selectgate/internal/upstream"
)

// An exchange is one round trip that carries a client's text:
//
//	BEGIN READ ONLY, settings, the text, ROLLBACK                if the transaction ends with it, and otherwise
//	[BEGIN READ ONLY,] settings, SAVEPOINT, the text, RELEASE
//
// The savepoint lets the client's transaction outlive a cap or a timeout.
type exchange struct {
	state session.State
	// ends is set if the transaction ends with the exchange.
	ends bool
	// replaces names the statement that the exchange prepares anew, if any.
	replaces string
	// send adds the messages to the batch, and read takes the replies to them.
	send func()
	read func() error
	// completed is set by the exchange if the server did all that was sent, even if the client is not
	// to have the result.
	completed bool
}

// exchange is the only way by which a client's text reaches the server. If read returns a refusal, or
// the run is stopped, it stops the server's work and leaves the client's transaction as it found it.
func (l *Link) exchange(run *upstream.Run, x *exchange) error {
	own, ended := l.compose(x)

	began := time.Now()
	l.guard.Begin(run.Context)
	status, failure, broken := l.converse(own, x.read)
	fate, stopped := l.guard.End()
	stopped = cmp.Or(stopped, context.Cause(run.Context))

	const queryCanceled = "57014"
	if failure != nil && failure.Code == queryCanceled {
		if limit := x.state.Timeout; time.Since(began) >= limit {
			stopped = cmp.Or[error](stopped, upstream.Timeout(limit)) // the server's clock was the quicker
		} else if l.cancels > 0 {
			l.cancels--
		}
	}
	switch refused, ours := errors.AsType[*proto.Error](broken); {
	case stopped != nil && broken != nil:
		l.Close()
		return fate.Explain(stopped)
	case stopped != nil && fate != upstream.Usable:
		l.Close()
		return stopped
	case ours: // this server does not take a setting that another took, as a standby does not take SERIALIZABLE
		refused.Position = 0
		_ = l.lose(ownFailed(refused))
		return refused
	case broken != nil:
		return l.lose(broken)
	case status == 'I' && x.ends && failure == nil:
		l.server = ended
	case status == 'I' && x.ends:
		l.Close() // the failure came after the rollback, among the settings to keep
	case status == 'I':
		return l.lose(errors.New("the transaction ended without the gateway's asking"))
	case failure != nil:
		l.failed()
	}
	x.completed = failure == nil
	if _, refused := errors.AsType[*classify.Refusal](stopped); (refused || x.state.Held) && status == 'E' && !x.ends {
		l.addOwn("ROLLBACK TO " + savepoint.sql)
		l.addKept(release)
		l.insist() // failing that, the transaction is resumed or reported lost at the next call
	}
	if stopped == nil && failure != nil {
		return failure
	}
	return stopped
}

// compose fills the batch. It returns how many replies come before those to the client's messages,
// and what the server is like if the exchange ends the transaction.
func (l *Link) compose(x *exchange) (own int, ended server) {
	state := &x.state
	l.enter(state)
	if state.Running != nil {
		l.assign(state.Running)
	} else {
		l.assign(state.Settings)
	}
	l.tidy(state)
	l.drop(x.replaces)
	l.toKeep, l.used = state.Settings, true
	if !x.ends {
		l.addKept(savepoint)
	}
	own = l.takeOwed()
	x.send()
	if x.ends {
		ended = l.addRollback()
	} else {
		l.addKept(release)
		l.assign(state.Settings)
	}
	l.takeOwed()
	return own, ended
}

// converse sends the batch and reads its whole answer: the replies to the first own messages, then
// whatever read takes, then the rest. failure is an error that the server gave to anything but those
// first messages. If broken is set, the link is of no more use.
func (l *Link) converse(own int, read func() error) (status byte, failure *proto.Error, broken error) {
	if err := l.write(); err != nil {
		return 0, nil, err
	}
	if err := l.skipOwn(own); err != nil {
		return 0, nil, err
	}
	err := read()
	failure, failed := errors.AsType[*proto.Error](err)
	_, refused := errors.AsType[*classify.Refusal](err)
	switch {
	case refused, errors.Is(err, upstream.ErrCancelled), errors.Is(err, upstream.ErrClientGone), errors.Is(err, errResultChanged):
		l.guard.Stop(err, l.guard.Delay)
		failure = nil
	case err != nil && !failed:
		return 0, nil, err
	}
	status, later, broken := l.drain()
	return status, cmp.Or(failure, later), broken
}
