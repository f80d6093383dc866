// Package postgres is the client's side of the PostgreSQL protocol: messages in, calls on the gate out.
//
// No message is passed through. Each is decoded, and what the gate allows is encoded afresh for the
// database. A message of a kind that is not listed in session.go ends the connection.
package postgres

import (
	"crypto/rand"
	"encoding/binary"
	"errors"
	"sync"

	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/selectgate/selectgate/internal/gate"
	"github.com/selectgate/selectgate/internal/postgres/proto"
	"github.com/selectgate/selectgate/wire"
)

const (
	readBuffer = 8 << 10
	// maxSmallMessage bounds every message before login, and afterwards those that carry no SQL or values.
	maxSmallMessage = 10000
)

// Front returns the function that serves PostgreSQL clients of the gate.
func Front(g *gate.Gate) func(*wire.Conn) {
	f := &front{gate: g, cancellable: map[cancelKey]*gate.PostgresSession{}}
	g.ServeCancels(func(key [8]byte) bool { return f.cancel(key) })
	return f.serve
}

type front struct {
	gate *gate.Gate

	mu          sync.Mutex
	cancellable map[cancelKey]*gate.PostgresSession
}

// A cancelKey is the process id and secret that a client cancels with. Both are random and the
// gateway's own: the server's would let a client go round it.
type cancelKey [8]byte

func newCancelKey() (key cancelKey) {
	_, _ = rand.Read(key[:]) // never fails
	key[0] &= 0x7f           // drivers take the process id for a positive number
	return key
}

func (key cancelKey) processID() uint32 { return binary.BigEndian.Uint32(key[:4]) }

// serve is the life of a connection.
func (f *front) serve(conn *wire.Conn) {
	hello, err := readStartup(conn)
	if err == nil && hello.cancel != nil {
		if !f.cancel(*hello.cancel) {
			f.gate.CancelElsewhere(*hello.cancel)
		}
		return
	}
	in, out := proto.NewReader(conn, readBuffer), proto.NewWriter(conn)
	answers := &answers{out: out}
	key := newCancelKey()
	var gated *gate.PostgresSession
	if err == nil {
		gated, err = f.login(conn, hello, key, in, answers)
	}
	if err != nil {
		if conn.Login().Err() != nil && hello != nil {
			err = proto.Errorf("57014", "selectgate: the login was not completed in time")
		}
		sendFatal(out, err, "UTF8")
		return
	}
	defer gated.Close()
	if !conn.LoggedIn() {
		return
	}

	f.register(key, gated)
	defer f.unregister(key)
	out.Send(&pgproto3.AuthenticationOk{})
	out.Send(&pgproto3.ParameterStatus{Name: proto.MarkName, Value: proto.MarkValue})
	out.Send(&pgproto3.BackendKeyData{ProcessID: key.processID(), SecretKey: key[4:]})

	err = (&session{gate: gated, in: in, out: out, answers: answers}).serve()
	if ended := gated.Ended(); ended != nil {
		err = ended
	}
	sendFatal(out, err, gated.Encoding())
}

// sendFatal tells the client why its connection is about to be closed, unless it has closed it itself.
func sendFatal(out *proto.Writer, err error, encoding string) {
	if errors.Is(err, proto.ErrFraming) {
		err = violation("%v", err)
	}
	if !proto.ForClient(err) {
		return
	}
	fatal := proto.ErrorOf(err, encoding).ErrorResponse
	fatal.Severity, fatal.SeverityUnlocalized = "FATAL", "FATAL"
	out.Send(&fatal)
	_ = out.Flush() // there is nobody else to tell
}

func violation(format string, args ...any) error {
	return proto.Errorf("08P01", "selectgate: "+format, args...)
}

func (f *front) register(key cancelKey, s *gate.PostgresSession) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.cancellable[key] = s
}

func (f *front) unregister(key cancelKey) {
	f.mu.Lock()
	defer f.mu.Unlock()
	delete(f.cancellable, key)
}

// cancel stops the running call of the session that has the key. It is done before the requester's
// connection closes, so a client that waits for that cannot have its next call hit.
func (f *front) cancel(key cancelKey) (found bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	s := f.cancellable[key]
	if s != nil {
		s.Cancel()
	}
	return s != nil
}
