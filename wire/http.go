package wire

import (
	"bytes"
	"context"
	"io"
	"log"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"sync"
	"time"
)

const (
	maxHeaderBytes = 16 << 10
	// requestTimeout is how long a client has to send its whole request.
	requestTimeout = 30 * time.Second
	tlsHandshake   = 0x16 // the first byte of TLS, and of no HTTP request
)

type connKey struct{}

// ConnOf returns the connection of a request that [HTTP] is serving.
func ConnOf(r *http.Request) *Conn {
	conn, _ := r.Context().Value(connKey{}).(*Conn)
	return conn
}

// HTTP returns a front that serves one request on each connection, with or without TLS. So no
// connection is left idle, and each is under the bounds of a login until the handler calls LoggedIn.
// The handler must call CheckTLS. Requests are cut short when ctx ends.
func HTTP(ctx context.Context, handler http.Handler) func(*Conn) {
	handler = ownOriginOnly(handler)
	return func(c *Conn) {
		first := make([]byte, 1)
		if _, err := io.ReadFull(c.Conn, first); err != nil {
			return
		}
		c.Conn = replayed{c.Conn, io.MultiReader(bytes.NewReader(first), c.Conn)}
		if first[0] == tlsHandshake && c.StartTLS("http/1.1") != nil {
			return
		}
		defer context.AfterFunc(ctx, func() {
			// These fail only on a closed socket. The write has a moment, for the reason why its call ended.
			_ = c.SetReadDeadline(time.Now())
			_ = c.SetWriteDeadline(time.Now().Add(time.Second))
		})()
		server := &http.Server{
			Handler: handler, MaxHeaderBytes: maxHeaderBytes, ReadHeaderTimeout: loginTimeout, ReadTimeout: requestTimeout,
			BaseContext: func(net.Listener) context.Context { return context.WithValue(context.Background(), connKey{}, c) },
			ErrorLog:    log.New(io.Discard, "", 0), // it would quote a panic's value, which may be SQL
		}
		server.SetKeepAlivesEnabled(false)
		_ = server.Serve(&oneConn{Conn: c, closed: make(chan struct{})}) // which ends when its listener does
	}
}

// ownOriginOnly admits a request that comes from no web page, or from one of this very address.
// Without TLS only a loopback name proves that, since a page's own name can be made to lead here.
func ownOriginOnly(handler http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		origin := r.Header.Get("Origin")
		page, err := url.Parse(origin)
		if origin != "" && (err != nil || page.Host != r.Host || !ConnOf(r).Secure() && !isLoopback(page.Hostname())) {
			http.Error(w, "selectgate: a web page of another origin may not call this gateway", http.StatusForbidden)
			return
		}
		handler.ServeHTTP(w, r)
	})
}

func isLoopback(host string) bool {
	address, _ := netip.ParseAddr(host) // a name gives the zero address, which is not loopback
	return address.IsLoopback() || strings.EqualFold(host, "localhost")
}

// A replayed connection gives again what has been read of it.
type replayed struct {
	net.Conn
	in io.Reader
}

func (r replayed) Read(p []byte) (int, error) { return r.in.Read(p) }

// A oneConn is a connection, and a listener that yields it once. Closing either ends the listener, and
// leaves the socket to the Server.
type oneConn struct {
	net.Conn
	accepted bool
	closed   chan struct{}
	closing  sync.Once
}

func (o *oneConn) Accept() (net.Conn, error) {
	if o.accepted {
		<-o.closed
		return nil, net.ErrClosed
	}
	o.accepted = true
	return o, nil
}

func (o *oneConn) Addr() net.Addr { return o.LocalAddr() }

func (o *oneConn) Close() error {
	o.closing.Do(func() { close(o.closed) })
	return nil
}
