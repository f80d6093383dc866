package link

import (
	"errors"
	"slices"

	protocol "github.com/go-mysql-org/go-mysql/mysql"

	"github.com/selectgate/selectgate/internal/mysql/proto"
)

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

// start reads the first packet of the answer that starts at sequence.
func (l *Link) start(sequence byte) ([]byte, error) {
	l.in.Sequence = sequence
	return l.packet()
}

// packet reads a packet that is not a row for the client. It is never empty.
func (l *Link) packet() ([]byte, error) {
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

func (l *Link) end(packet []byte) (proto.End, error) {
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
func (l *Link) head(sequence byte, borrow bool) ([]proto.Column, proto.End, error) {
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
func (l *Link) definitions(count int) ([]proto.Column, proto.End, error) {
	if count == 0 {
		return nil, proto.End{}, nil
	}
	return l.appendDefinitions(nil, nil, count)
}

// appendDefinitions copies columns into space for as long as they fit.
func (l *Link) appendDefinitions(columns []proto.Column, space []byte, count int) (_ []proto.Column, end proto.End, err error) {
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

func (l *Link) readTable(sequence byte, binary bool) (*proto.Table, error) {
	columns, _, err := l.head(sequence, false)
	if err != nil || columns == nil {
		return &noRows, err
	}
	t, shape := &proto.Table{Columns: columns}, proto.Shape{Columns: columns, Binary: binary}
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
		t.Rows = append(t.Rows, row)
	}
	return nil, errTooMuch
}

// noRows is the table of every answer without columns. It is never changed.
var noRows proto.Table
