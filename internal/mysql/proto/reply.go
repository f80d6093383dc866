package proto

import (
	"encoding/binary"
	"slices"

	protocol "github.com/go-mysql-org/go-mysql/mysql"
)

// A Front writes the answers to one client.
type Front interface {
	// Columns starts a result set. One that opens a cursor has no rows, and only its End follows.
	Columns(columns []Column, end End)
	// Frame writes a row, or one frame of a long one.
	Frame(body []byte)
	End(End)
	// Err is not nil once the client can no longer be written to.
	Err() error
}

// A Table is an answer that the gateway reads for itself.
type Table struct {
	Columns []Column
	Rows    [][]Value
}

// A Description is the answer to COM_STMT_PREPARE.
type Description struct {
	Params, Columns []Column
	End             End
}

// An End is what a server says when a statement has succeeded.
type End struct {
	// Rows is set if it ends a result set, and is not an OK packet.
	Rows               bool
	Status, Warnings   uint16
	Affected, InsertID uint64
	// Changes is only for an OK packet to a peer that has asked for them. ParseEnd leaves it empty.
	Changes Changes
}

// IsEOF reports whether a packet of the given size and first byte is an EOF packet. A row can start
// with the same byte, but is then longer.
func IsEOF(first byte, size int) bool { return first == protocol.EOF_HEADER && size < 9 }

// ParseEnd reads an OK, EOF or ERR packet. For the last it returns an *Error.
func ParseEnd(packet []byte) (End, error) {
	var end End
	f := Parse(packet)
	switch first := f.Byte(); {
	case first == protocol.OK_HEADER:
		end = End{Affected: f.Length(), InsertID: f.Length(), Status: f.Uint16(), Warnings: f.Uint16()}
	case IsEOF(first, len(packet)):
		end = End{Rows: true, Warnings: f.Uint16(), Status: f.Uint16()}
	case first == protocol.ERR_HEADER:
		code, marker, state, message := f.Uint16(), f.Byte(), f.Bytes(5), f.Rest()
		if f.Err() == nil && marker == '#' {
			return End{}, &Error{Code: code, State: string(state), Message: string(message)}
		}
		f.fail()
	default: // such as the request for a local file, which is never served
		f.fail()
	}
	return end, f.Err()
}

// End writes the last packet of a successful answer.
func (w *Writer) End(end End) {
	packet := w.room(0)
	if end.Rows && !w.NoEOF {
		packet = binary.LittleEndian.AppendUint16(append(packet, protocol.EOF_HEADER), end.Warnings)
		w.Frame(binary.LittleEndian.AppendUint16(packet, end.Status))
		return
	}
	if packet = append(packet, protocol.OK_HEADER); end.Rows {
		packet[0] = protocol.EOF_HEADER
	}
	packet = protocol.AppendLengthEncodedInteger(packet, end.Affected)
	packet = protocol.AppendLengthEncodedInteger(packet, end.InsertID)
	if end.Changes != "" {
		end.Status |= protocol.SERVER_SESSION_STATE_CHANGED
	}
	packet = binary.LittleEndian.AppendUint16(packet, end.Status)
	packet = binary.LittleEndian.AppendUint16(packet, end.Warnings)
	if end.Changes != "" {
		packet = AppendCounted(append(packet, 0), string(end.Changes)) // after an empty message
	}
	w.Packet(packet)
}

// A Column is the packet that defines a column or a parameter.
type Column []byte

// columnTail is the size of the fixed fields at the end of a Column.
const columnTail = 12

// NewColumn defines a column that belongs to no table.
func NewColumn(name string, kind byte, collation uint16, width uint32, flags uint16) Column {
	column := []byte{3, 'd', 'e', 'f', 0, 0, 0}
	column = append(AppendCounted(column, name), 0, columnTail)
	column = binary.LittleEndian.AppendUint16(column, collation)
	column = binary.LittleEndian.AppendUint32(column, width)
	column = binary.LittleEndian.AppendUint16(append(column, kind), flags)
	return append(column, 0, 0, 0)
}

// Name returns the column's name.
func (c Column) Name() string {
	f := Parse(c)
	for range 4 { // catalog, database, table and the table's own name
		f.Counted()
	}
	return string(f.Counted())
}

// ExtendedMetadata is MariaDB's capability by which a Column has one more field after its names. That
// tells apart the types which the protocol has no code for, such as JSON.
const ExtendedMetadata = 1 << 3

// afterNames returns the length of the names that the column starts with.
func (c Column) afterNames() int {
	f := Parse(c)
	for range 6 { // catalog, database, and two each for the table and the column
		f.Counted()
	}
	return len(c) - f.Len()
}

// IsExtended reports whether a column of a result set has extended metadata.
func (c Column) IsExtended() bool { return len(c)-c.afterNames() > 1+columnTail }

// Extended returns a copy of a column that has no extended metadata, with an empty field for it.
func (c Column) Extended() Column {
	at := c.afterNames()
	return slices.Concat(c[:at], Column{0}, c[at:])
}

// Type returns the column's type.
func (c Column) Type() Type {
	f := Parse(c[max(len(c)-columnTail, 0):])
	f.Bytes(6) // collation and width
	return Type{Code: f.Byte(), Unsigned: f.Uint16()&protocol.UNSIGNED_FLAG != 0}
}

// Definitions writes a list of columns or parameters, if it is not empty.
func (w *Writer) Definitions(columns []Column, end End) {
	for _, column := range columns {
		w.Frame(column)
	}
	if end.Rows = true; len(columns) > 0 && !w.NoEOF {
		w.End(end)
	}
}

// Columns starts a result set. One that opens a cursor has no rows, and only its End follows.
func (w *Writer) Columns(columns []Column, end End) {
	w.Frame(protocol.AppendLengthEncodedInteger(w.room(0), uint64(len(columns))))
	if end.Status&protocol.SERVER_STATUS_CURSOR_EXISTS == 0 {
		w.Definitions(columns, end)
		return
	}
	for _, column := range columns {
		w.Frame(column)
	}
}

// Prepared writes the answer to COM_STMT_PREPARE.
func (w *Writer) Prepared(id uint32, d Description) {
	params, columns, end := d.Params, d.Columns, d.End
	packet := binary.LittleEndian.AppendUint32([]byte{protocol.OK_HEADER}, id)
	packet = binary.LittleEndian.AppendUint16(packet, uint16(len(columns)))
	packet = binary.LittleEndian.AppendUint16(packet, uint16(len(params)))
	w.Frame(binary.LittleEndian.AppendUint16(append(packet, 0), end.Warnings))
	w.Definitions(params, end)
	w.Definitions(columns, end)
}
