package wire

import (
	"io"
	"net"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"
)

// A pipeListener accepts what is sent on it.
type pipeListener chan net.Conn

func (l pipeListener) Accept() (net.Conn, error) {
	if conn, ok := <-l; ok {
		return conn, nil
	}
	return nil, net.ErrClosed
}

func (l pipeListener) Close() error   { close(l); return nil }
func (l pipeListener) Addr() net.Addr { return nil }

func TestClientsThatDoNotLogInArePushedOutOldestFirstAndThenTimedOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		listener := make(pipeListener)
		defer listener.Close()
		server := &Server{Listener: listener, Log: zap.NewNop(), Front: func(c *Conn) { _, _ = io.Copy(io.Discard, c) }}
		go server.Serve()
		dropped := make([]atomic.Bool, maxLoggingIn+100)
		for i := range dropped {
			client, socket := net.Pipe()
			listener <- socket
			go func() {
				_, _ = io.Copy(io.Discard, client)
				dropped[i].Store(true)
			}()
		}
		for _, step := range []struct {
			after  time.Duration
			oldest int
		}{{0, 100}, {loginTimeout - time.Millisecond, 100}, {time.Millisecond, len(dropped)}} {
			time.Sleep(step.after)
			synctest.Wait()
			for i := range dropped {
				if got := dropped[i].Load(); got != (i < step.oldest) {
					t.Fatalf("client %d is dropped: %t; want only the oldest %d", i, got, step.oldest)
				}
			}
		}
	})
}
