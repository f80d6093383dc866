package proto

import (
	"encoding/binary"
	"io"

	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/selectgate/selectgate/internal/host/socket"
)

// A Writer buffers messages.
type Writer struct{ socket.Writer }

// NewWriter returns a Writer to w.
func NewWriter(w io.Writer) *Writer { return &Writer{socket.Writer{To: w}} }

// Send writes a message.
func (w *Writer) Send(message pgproto3.Message) {
	encoded, err := message.Encode(w.Room())
	w.Break(err)
	w.write(encoded)
}

// Message writes a message that is already encoded but for its header.
func (w *Writer) Message(kind byte, body []byte) {
	w.header(kind, len(body))
	w.write(body)
}

func (w *Writer) header(kind byte, size int) {
	w.write(binary.BigEndian.AppendUint32(append(w.Room(), kind), uint32(size+4))) //nolint:gosec // sizes are under maxLength
}

func (w *Writer) write(data []byte) { _, _ = w.Write(data) } // the error sticks
