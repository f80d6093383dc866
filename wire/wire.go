// Package wire accepts clients' connections and holds what the protocols' fronts share: the bounds on
// a client that has not logged in, and TLS.
//
// A front turns messages into calls on the gate, and the answers back into messages. It knows no
// database's address or login, and has no way to one but the gate.
package wire

import (
	"container/list"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"time"

	"go.uber.org/zap"
)

const (
	// loginTimeout is how long a client has from connecting to being logged in.
	loginTimeout = 10 * time.Second
	// maxLoggingIn bounds the clients that have yet to offer a password, and again those that await the
	// verdict on one. Past it the oldest is dropped, so idle sockets cannot keep out a prompt client.
	maxLoggingIn = 1024
	acceptPause  = 50 * time.Millisecond
	// slotPatience is how long a new client waits for the slot of one that is being dropped.
	slotPatience = time.Second
)

// A Server accepts connections on one listener for one front.
type Server struct {
	Listener net.Listener
	// Front serves one connection, from its first byte to its last.
	Front func(*Conn)
	// TLS is offered to every client, and required of those off loopback unless AllowPlaintext says
	// otherwise. Both are asked anew for each connection. The certificate must have its Leaf.
	Certificate    func() *tls.Certificate
	AllowPlaintext func() bool
	// Proxies, if set, returns the peers that must name their client in a PROXY header.
	Proxies func() []netip.Prefix
	Log     *zap.Logger
	// Slots, if set, bounds the open connections by its capacity. Servers can share one.
	Slots chan struct{}

	mu                sync.Mutex
	greeted, answered list.List // of *Conn, oldest first
}

// Serve accepts connections until the listener is closed. It then drops the clients that have not
// logged in, and returns once the fronts of the others have.
func (s *Server) Serve() {
	ctx, stop := context.WithCancel(context.Background())
	var fronts sync.WaitGroup
	defer fronts.Wait()
	defer stop()
	for {
		socket, err := s.Listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil { // most likely out of descriptors, which passes as clients time out
			s.Log.Warn("accepting a connection", zap.Error(err))
			time.Sleep(acceptPause)
			continue
		}
		if !s.takeSlot() {
			s.Log.Warn("dropped a connection, as the limit on open files leaves no room for it", zap.Stringer("from", socket.RemoteAddr()))
			_ = socket.Close() // nothing was written to it
			continue
		}
		conn := s.greet(ctx, socket)
		fronts.Go(func() {
			s.serve(conn)
			if s.Slots != nil {
				<-s.Slots
			}
		})
	}
}

// takeSlot makes room, if there is none, by hanging up on the oldest client that has offered no password.
func (s *Server) takeSlot() bool {
	if s.Slots == nil {
		return true
	}
	s.mu.Lock()
	if len(s.Slots) == cap(s.Slots) && s.greeted.Len() > 0 {
		if oldest, ok := s.greeted.Remove(s.greeted.Front()).(*Conn); ok {
			oldest.endLogin()
			_ = oldest.socket.Close() // at once: its front would linger, and hold up every client behind
		}
	}
	s.mu.Unlock()
	select {
	case s.Slots <- struct{}{}:
		return true
	case <-time.After(slotPatience):
		return false
	}
}

func (s *Server) greet(ctx context.Context, socket net.Conn) *Conn {
	c := &Conn{Conn: socket, server: s, socket: socket}
	if address, ok := socket.RemoteAddr().(*net.TCPAddr); ok {
		c.address = netip.AddrPortFrom(address.AddrPort().Addr().Unmap(), address.AddrPort().Port())
	}
	c.login, c.endLogin = context.WithTimeout(ctx, loginTimeout)
	c.disarm = context.AfterFunc(c.login, func() {
		// The front wakes, and has a moment to say why. These fail only if it has closed the socket.
		_ = socket.SetReadDeadline(time.Now())
		_ = socket.SetWriteDeadline(time.Now().Add(time.Second))
	})
	s.move(c, &s.greeted)
	return c
}

// move takes a client out of its queue and puts it at the back of another, or of none.
func (s *Server) move(c *Conn, queue *list.List) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if c.queue != nil {
		c.queue.Remove(c.place)
	}
	if c.queue = queue; queue == nil {
		return
	}
	if c.place = queue.PushBack(c); queue.Len() > maxLoggingIn {
		if oldest, ok := queue.Remove(queue.Front()).(*Conn); ok {
			oldest.endLogin()
		}
	}
}

func (s *Server) serve(c *Conn) {
	defer func() {
		// One client's fault must not end the others' sessions. The value may quote SQL, so only its type is logged.
		if fault := recover(); fault != nil {
			s.Log.Error("a front panicked", zap.String("value", fmt.Sprintf("%T", fault)), zap.Stack("stack"))
		}
		c.LoggedIn()
		c.close()
	}()
	switch err := c.identify(); {
	case err == nil:
		s.Front(c)
	case errors.Is(err, errProxyHeader): // any other error is a hang-up, as after a health check
		s.Log.Warn("dropped a connection", zap.Stringer("from", c.address), zap.Error(err))
	}
}
