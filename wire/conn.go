package wire

import (
	"container/list"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"time"
)

// ErrPlaintext turns away a client that must use TLS and does not.
var ErrPlaintext = errors.New("selectgate: TLS is required of clients that are not on the gateway's own host; turn it on in the client")

// A Conn is one client's connection. Reads and writes go through TLS once StartTLS has returned.
type Conn struct {
	net.Conn
	server      *Server
	socket      net.Conn
	address     netip.AddrPort
	local       bool // whether the client is on the gateway's own host
	certificate *x509.Certificate

	login    context.Context
	endLogin context.CancelFunc
	disarm   func() bool
	queue    *list.List // guarded, with place, by server.mu
	place    *list.Element
}

// Socket returns the connection beneath any TLS.
func (c *Conn) Socket() net.Conn { return c.socket }

// Address returns the client's address.
func (c *Conn) Address() netip.AddrPort { return c.address }

// Login returns a context that ends when the client's time to log in is up. Reads then fail too.
func (c *Conn) Login() context.Context { return c.login }

// Answered notes that the client has offered a password, right or wrong. While it waits for the
// verdict, which can be delayed, sockets that say nothing can no longer push it out.
func (c *Conn) Answered() { c.server.move(c, &c.server.answered) }

// LoggedIn lifts the bounds on a client that has not logged in. It reports false if it comes too late.
func (c *Conn) LoggedIn() bool {
	inTime := c.disarm()
	c.endLogin()
	c.server.move(c, nil)
	return inTime
}

// StartTLS runs the server's side of a TLS handshake, offering the given ALPN protocols. The front
// must not have read ahead: bytes that came before the handshake would pass for protected ones.
func (c *Conn) StartTLS(protocols ...string) error {
	certificate := c.server.Certificate()
	secured := tls.Server(c.Conn, &tls.Config{
		Certificates: []tls.Certificate{*certificate}, NextProtos: protocols, MinVersion: tls.VersionTLS12,
		SessionTicketsDisabled: true, // as on the databases themselves; some drivers trip over tickets
	})
	if err := secured.HandshakeContext(c.login); err != nil {
		return fmt.Errorf("TLS handshake: %w", err)
	}
	c.Conn, c.certificate = secured, certificate.Leaf
	return nil
}

// Secure reports whether the connection uses TLS.
func (c *Conn) Secure() bool { return c.certificate != nil }

// Certificate returns the one that the client was shown, or nil without TLS.
func (c *Conn) Certificate() *x509.Certificate { return c.certificate }

// CheckTLS returns ErrPlaintext if the client must use TLS and does not.
func (c *Conn) CheckTLS() error {
	if c.Secure() || c.local || c.server.AllowPlaintext() {
		return nil
	}
	return ErrPlaintext
}

// Closing a socket with unread bytes resets it, which can destroy the error that we have just sent.
// So what the client still sends is read and dropped, within these bounds.
const (
	lingerTime  = 250 * time.Millisecond
	lingerBytes = 1 << 20
)

// close has nobody to report to, so its errors are dropped.
func (c *Conn) close() {
	_ = c.socket.SetDeadline(time.Now().Add(lingerTime))
	if secured, ok := c.Conn.(*tls.Conn); ok {
		timer := time.AfterFunc(lingerTime, func() { _ = c.socket.Close() }) // CloseWrite sets a longer deadline of its own
		_ = secured.CloseWrite()
		timer.Stop()
	}
	if tcp, ok := c.socket.(*net.TCPConn); ok {
		_ = tcp.CloseWrite()
		_, _ = io.CopyN(io.Discard, tcp, lingerBytes)
	}
	_ = c.socket.Close()
}
