package conformance_test

import (
	"bytes"
	"context"
	"net"
	"strings"
	"sync"
	"testing"

	"github.com/selectgate/selectgate/internal/testing/dbtest"
	"github.com/selectgate/selectgate/internal/testing/testdb"
)

// A hook stands in the way of each piece of a relayed stream, and passes on what it likes. Its error
// ends the connection. ended is closed when the far side has closed, or the near side can take no more.
type hook func(to net.Conn, piece []byte, ended <-chan struct{}) error

func pass(to net.Conn, piece []byte, _ <-chan struct{}) error {
	_, err := to.Write(piece)
	return err
}

// startRelay relays connections to an address: through up on the way there, and down on the way back.
// cut drops all that are open, without a word.
func startRelay(t *testing.T, to string, up, down hook) (address string, cut func()) {
	t.Helper()
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	var mu sync.Mutex
	var open []net.Conn
	relay := func(near net.Conn) {
		defer near.Close()
		far, err := new(net.Dialer).DialContext(context.Background(), "tcp", to)
		if err != nil {
			return
		}
		defer far.Close()
		mu.Lock()
		open = append(open, near, far)
		mu.Unlock()
		ended := make(chan struct{})
		defer close(ended)
		go func() {
			pump(far, near, up, ended)
			_ = far.(*net.TCPConn).CloseWrite()
		}()
		pump(near, far, down, ended)
	}
	go func() {
		for near, err := listener.Accept(); err == nil; near, err = listener.Accept() {
			go relay(near)
		}
	}()
	cut = func() {
		mu.Lock()
		defer mu.Unlock()
		for _, conn := range open {
			_ = conn.Close()
		}
	}
	t.Cleanup(func() { _ = listener.Close(); cut() })
	return listener.Addr().String(), cut
}

func pump(to, from net.Conn, through hook, ended <-chan struct{}) {
	buffer := make([]byte, 64<<10)
	for {
		if n, err := from.Read(buffer); err != nil || through(to, buffer[:n], ended) != nil {
			return
		}
	}
}

// relayedDSN returns a DSN that reaches a server through hooks.
func relayedDSN(t *testing.T, server *testdb.Server, up, down hook) string {
	t.Helper()
	address, _ := startRelay(t, server.Address(), up, down)
	return strings.Replace(server.DSN("shop"), server.Address(), address, 1)
}

// at returns a hook that passes a stream on up to where it holds word. It then calls fault, and goes
// on with the rest unless that fails. All else is left to next.
func at(word string, fault func() error, next hook) hook {
	return func(to net.Conn, piece []byte, ended <-chan struct{}) error {
		if start := bytes.Index(piece, []byte(word)); start >= 0 {
			if err := next(to, piece[:start], ended); err != nil {
				return err
			}
			if err := fault(); err != nil {
				return err
			}
			piece = piece[start:]
		}
		return next(to, piece, ended)
	}
}

// A barrier holds up those who wait at it until it is lifted, or its test ends.
type barrier struct {
	// reached is closed once somebody waits.
	reached chan struct{}
	wait    func() error
	lift    func()
}

func newBarrier(t *testing.T) *barrier {
	lifted, lift := context.WithCancel(t.Context())
	b := &barrier{reached: make(chan struct{}), lift: lift}
	reach := sync.OnceFunc(func() { close(b.reached) })
	b.wait = func() error {
		reach()
		<-lifted.Done()
		return nil
	}
	return b
}

func (f *trial) awaitReached(b *barrier, by string) {
	f.t.Helper()
	dbtest.Eventually(f.t, by+" to be held up", func() bool { return closed(b.reached) })
}

// A PostgreSQL CancelRequest starts with these bytes, and ends with the session's secret.
const (
	cancelRequest = "\x00\x00\x00\x10\x04\xd2\x16\x2e"
	killQuery     = "KILL QUERY"
)

func isCancel(piece []byte) bool {
	return bytes.HasPrefix(piece, []byte(cancelRequest)) || bytes.Contains(piece, []byte(killQuery))
}
