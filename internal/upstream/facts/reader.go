package facts

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// ErrClosed is the error of a Reader after its Close.
var ErrClosed = errors.New("the catalog is closed")

// A Conn is a connection of the gateway's own.
type Conn interface {
	comparable
	HangUp()
}

// A Reader lends one connection to one caller at a time. It connects at first use, and after a failure.
type Reader[C Conn] struct {
	connect func(context.Context) (C, error)
	life    context.Context // ends at Close, and any reading with it
	end     context.CancelFunc

	// turn is a lock that can be waited for with a context. It guards the rest.
	turn     chan struct{}
	conn     C
	lastUsed Moment
}

// NewReader returns a Reader that has no connection yet.
func NewReader[C Conn](connect func(context.Context) (C, error)) *Reader[C] {
	r := &Reader[C]{connect: connect, turn: make(chan struct{}, 1)}
	r.life, r.end = context.WithCancel(context.Background())
	return r
}

// Use runs work when its turn comes. An error of work's costs the connection, and if that was not new,
// work runs again: the server may have restarted since.
func (r *Reader[C]) Use(ctx context.Context, work func(context.Context, C) error) error {
	select {
	case r.turn <- struct{}{}:
		defer func() { <-r.turn }()
	case <-ctx.Done():
		return fmt.Errorf("waiting for a turn: %w", context.Cause(ctx))
	}
	if r.life.Err() != nil {
		return ErrClosed
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(r.life, cancel)()
	for {
		var none C
		reused := r.conn != none
		if !reused {
			conn, err := r.connect(ctx)
			if err != nil {
				return fmt.Errorf("connecting: %w", err)
			}
			r.conn = conn
		}
		err := work(ctx, r.conn)
		if r.lastUsed = Now(); err == nil {
			return nil
		}
		if r.disconnect(); !reused || ctx.Err() != nil || errors.Is(err, context.DeadlineExceeded) {
			return err
		}
	}
}

// HangUpIfIdle closes the connection if it is not in use, and has not been for that long.
func (r *Reader[C]) HangUpIfIdle(idle time.Duration) {
	select {
	case r.turn <- struct{}{}:
		if Now()-r.lastUsed >= idle {
			r.disconnect()
		}
		<-r.turn
	default:
	}
}

// Close interrupts any reading, and closes the connection for good.
func (r *Reader[C]) Close() {
	r.end()
	r.turn <- struct{}{}
	r.disconnect()
	<-r.turn
}

func (r *Reader[C]) disconnect() {
	var none C
	if r.conn != none {
		r.conn.HangUp()
		r.conn = none
	}
}
