package mysql

import (
	"context"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-mysql-org/go-mysql/client"
	protocol "github.com/go-mysql-org/go-mysql/mysql"

	"github.com/selectgate/selectgate/internal/mysql/proto"
	"github.com/selectgate/selectgate/internal/upstream"
)

// A link is one logged-in connection to the server. Its methods return a *proto.Error for what
// the server refuses, after which the link is still in step. After any other error it is not.
type link struct {
	socket  net.Conn // beneath any TLS
	in      *proto.Reader
	out     *proto.Writer
	mariadb bool
	thread  thread
	stopper upstream.Stopper
	// extend is set if the client expects extended metadata and the server sends none.
	extend bool
	// killed is set when a KILL QUERY has been sent for the link.
	killed atomic.Bool

	// owed has the first sequence number of each answer to the gateway's own commands that is unread.
	owed []byte
	// status is from the server's latest answer.
	status uint16
	// disturbed is set once the gateway has sent anything after the client's last statement.
	disturbed bool
	// planPinned names the variables for which the server has the gateway's values in place of the client's.
	planPinned []string
	// behind is set while a rollback follows the client's statement, whose answer is yet to be concluded.
	behind bool
	// applied is what the server has been told, and level the isolation of its transaction.
	applied characteristics
	level   string
	// began is when the server's transaction was first used. While it is zero, that holds nothing.
	began  time.Time
	usedAt time.Time
	// room is for the columns of the result that is being relayed.
	room room
}

// A room holds a short list of columns, which then costs no allocation. A longer one spills over.
type room struct {
	columns [16]proto.Column
	bytes   [1024]byte
}

const (
	readBuffer  = 16 << 10
	writeBuffer = 2 << 10
	// maxHeld bounds what is kept of an answer that is not relayed row by row: a list of columns, a
	// plan, the warnings.
	maxHeld = 16 << 20
)

var errTooMuch = errors.New("the server's answer is too large")

// takeOver goes on from go-mysql's login, after which the server sends nothing unasked.
func (d *Database) takeOver(conn *client.Conn) *link {
	stream, socket := conn.Conn.Conn, beneath(conn.Conn.Conn)
	if _, secure := stream.(*tls.Conn); !secure {
		stream = socket // the other wrappers are for the login alone
	}
	l := &link{
		socket: socket, in: proto.NewReader(stream, readBuffer), out: proto.NewWriter(stream, writeBuffer),
		mariadb: strings.Contains(conn.GetServerVersion(), "MariaDB"), usedAt: time.Now(),
	}
	l.stopper = upstream.Stopper{
		Cancel: func(ctx context.Context) error {
			l.killed.Store(true)
			return d.kill(ctx, "QUERY", l.thread)
		},
		HangUp: sync.OnceFunc(func() {
			l.close()
			d.killLater(l.thread) // a busy server does not notice a closed socket
		}),
	}
	return l
}

// beneath returns the socket under TLS and the login's wrappers.
func beneath(conn net.Conn) net.Conn {
	if wrapper, ok := conn.(interface{ NetConn() net.Conn }); ok {
		return beneath(wrapper.NetConn())
	}
	return conn
}

func (l *link) close() { _ = l.socket.Close() } // nothing is left to do about an error

// command queues a command of the gateway's own, whose answer collect reads.
func (l *link) command(command byte, argument string) {
	l.owed = append(l.owed, l.out.Command(command, argument))
	l.disturbed = true
}

// say queues statements of the gateway's own.
func (l *link) say(statements ...string) {
	for _, statement := range statements {
		l.command(protocol.COM_QUERY, statement)
	}
}

// ask runs a statement of the gateway's own, after any that are queued, and returns its rows.
func (l *link) ask(statement string) (*table, error) {
	l.say(statement)
	return l.collect()
}

// collect sends what is queued and reads every answer that is owed. It returns the last, or the first error.
func (l *link) collect() (last *table, first error) {
	if err := l.out.Flush(); err != nil {
		return nil, err
	}
	for _, sequence := range l.owed {
		var err error
		if last, err = l.readTable(sequence, false); broken(err) {
			return nil, err
		} else if first == nil {
			first = err
		}
	}
	l.owed = l.owed[:0]
	return last, first
}

// answered reports whether collect has no need to wait: nothing is owed but an OK that has been received.
func (l *link) answered() bool {
	return len(l.owed) == 0 || len(l.owed) == 1 && l.in.HasOK()
}

// broken reports whether an error of a link's has put it out of step.
func broken(err error) bool {
	_, refused := errors.AsType[*proto.Error](err)
	return err != nil && !refused
}

// statementID returns an id as the commands about a prepared statement start with it.
func statementID(id uint32) string { return string(binary.LittleEndian.AppendUint32(nil, id)) }

// forget queues the closing of a prepared statement, which has no answer.
func (l *link) forget(id uint32) { l.out.Command(protocol.COM_STMT_CLOSE, statementID(id)) }

// start sends what is queued, and reads the first packet of the answer that starts at sequence.
func (l *link) start(sequence byte) ([]byte, error) {
	if err := l.out.Flush(); err != nil {
		return nil, err
	}
	l.in.Sequence = sequence
	return l.packet()
}

// packet reads a packet that is not a row for the client. It is never empty.
func (l *link) packet() ([]byte, error) {
	packet, size, err := l.in.Packet(proto.MaxFrame - 1)
	switch {
	case err != nil:
		return nil, err
	case size == 0:
		return nil, proto.ErrMalformed
	case size > int64(len(packet)):
		return nil, errTooMuch
	}
	return packet, nil
}

func (l *link) end(packet []byte) (proto.End, error) {
	end, err := proto.ParseEnd(packet)
	if err != nil {
		return end, err
	}
	if end.Status&protocol.SERVER_MORE_RESULTS_EXISTS != 0 {
		return end, errors.New("the server has more than one result for one statement")
	}
	l.status = end.Status
	return end, nil
}

// head reads an answer up to its rows. An answer without columns is over, and so is one that opens a cursor.
// With borrow the columns are valid only until the next such call.
func (l *link) head(sequence byte, borrow bool) ([]proto.Column, proto.End, error) {
	packet, err := l.start(sequence)
	if err != nil {
		return nil, proto.End{}, err
	}
	switch packet[0] {
	case protocol.OK_HEADER, protocol.ERR_HEADER, protocol.EOF_HEADER:
		end, err := l.end(packet)
		return nil, end, err
	case protocol.LocalInFile_HEADER:
		return nil, proto.End{}, errors.New("the server asked for a local file, which it is never given")
	}
	f := proto.Parse(packet)
	count := f.Length()
	if f.Err() != nil || count == 0 || count > maxHeld {
		return nil, proto.End{}, proto.ErrMalformed
	}
	if borrow {
		return l.appendDefinitions(l.room.columns[:0], l.room.bytes[:0], int(count))
	}
	return l.definitions(int(count))
}

// anyNumber is a count of definitions that is not known ahead.
const anyNumber = -1

// definitions reads a list of columns or parameters, and the EOF packet after it.
func (l *link) definitions(count int) ([]proto.Column, proto.End, error) {
	if count == 0 {
		return nil, proto.End{}, nil
	}
	return l.appendDefinitions(nil, nil, count)
}

// appendDefinitions copies columns into space for as long as they fit.
func (l *link) appendDefinitions(columns []proto.Column, space []byte, count int) (_ []proto.Column, end proto.End, err error) {
	const overhead = 32 // of keeping one, so that tiny ones are bounded too
	for held := 0; held < maxHeld; {
		packet, err := l.packet()
		if err != nil {
			return nil, end, err
		}
		if isEnd(packet[0], len(packet)) {
			if end, err = l.end(packet); err == nil && count != anyNumber && count != len(columns) {
				err = proto.ErrMalformed
			}
			return columns, end, err
		}
		if l.extend {
			packet = proto.Column(packet).Extended()
		}
		held += len(packet) + overhead
		column := append(space, packet...) //nolint:gocritic // space is empty
		if len(column) <= cap(space) {
			space = column[len(column):]
		}
		columns = append(columns, column)
	}
	return nil, end, errTooMuch
}

func isEnd(first byte, size int) bool {
	return first == protocol.ERR_HEADER || proto.IsEOF(first, size)
}

// A table is an answer that the gateway reads for itself.
type table struct {
	columns []proto.Column
	rows    [][]proto.Value
}

func (l *link) readTable(sequence byte, binary bool) (*table, error) {
	columns, _, err := l.head(sequence, false)
	if err != nil || columns == nil {
		return &noRows, err
	}
	t, shape := &table{columns: columns}, proto.Shape{Columns: columns, Binary: binary}
	const overhead = 32 // of keeping a value
	for held := 0; held < maxHeld; {
		packet, err := l.packet()
		if err != nil {
			return nil, err
		}
		if isEnd(packet[0], len(packet)) {
			_, err := l.end(packet)
			return t, err
		}
		row, err := shape.Row(slices.Clone(packet))
		if err != nil {
			return nil, err
		}
		held += len(packet) + overhead*len(row)
		t.rows = append(t.rows, row)
	}
	return nil, errTooMuch
}

// noRows is the table of every answer without columns. It is never changed.
var noRows table

// askRow returns the values of some expressions, as bytes that no character set has touched.
func (l *link) askRow(expressions ...string) ([]proto.Value, error) {
	// The LIMIT overrides the client's sql_select_limit.
	t, err := l.ask("SELECT CAST(" + strings.Join(expressions, " AS BINARY), CAST(") + " AS BINARY) LIMIT 1")
	if err != nil {
		return nil, err
	}
	if len(t.rows) != 1 || len(t.rows[0]) != len(expressions) {
		return nil, fmt.Errorf("reading the session's settings: %w", proto.ErrMalformed)
	}
	return t.rows[0], nil
}

// A description is the server's answer to COM_STMT_PREPARE.
type description struct {
	id              uint32
	params, columns []proto.Column
	warnings        uint16
}

func (l *link) prepare(text string) (d description, err error) {
	packet, err := l.start(l.out.Command(protocol.COM_STMT_PREPARE, text))
	if err != nil {
		return d, err
	}
	f := proto.Parse(packet)
	if f.Byte() != protocol.OK_HEADER {
		if _, err = l.end(packet); err == nil {
			err = proto.ErrMalformed
		}
		return d, err
	}
	d.id = f.Uint32()
	columns, params := f.Uint16(), f.Uint16()
	f.Byte()
	if d.warnings = f.Uint16(); f.Err() != nil {
		return d, f.Err()
	}
	if d.params, _, err = l.definitions(int(params)); err == nil {
		d.columns, _, err = l.definitions(int(columns))
	}
	return d, err
}
