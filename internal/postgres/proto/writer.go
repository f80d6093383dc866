package proto

import (
	"bufio"
	"encoding/binary"
	"io"

	"github.com/jackc/pgx/v5/pgproto3"
)

// A Writer buffers messages. Its first error sticks and nothing is written after it, so callers
// write freely and look at Err or Flush.
type Writer struct {
	out *bufio.Writer
	err error
}

// NewWriter returns a Writer with a buffer of the given size.
func NewWriter(w io.Writer, size int) *Writer { return &Writer{out: bufio.NewWriterSize(w, size)} }

// Send writes a message.
func (w *Writer) Send(message pgproto3.Message) {
	encoded, err := message.Encode(w.out.AvailableBuffer())
	w.fail(err)
	w.write(encoded)
}

// Message writes a message that is already encoded but for its header.
func (w *Writer) Message(kind byte, body []byte) {
	w.header(kind, len(body))
	w.write(body)
}

// Flush sends what is buffered.
func (w *Writer) Flush() error {
	if w.err == nil {
		w.err = w.out.Flush()
	}
	return w.err
}

// Err returns the first error.
func (w *Writer) Err() error { return w.err }

func (w *Writer) header(kind byte, size int) {
	if w.out.Available() < headerSize {
		w.fail(w.Flush())
	}
	w.write(binary.BigEndian.AppendUint32(append(w.out.AvailableBuffer(), kind), uint32(size+4))) //nolint:gosec // sizes are under maxLength
}

func (w *Writer) write(data []byte) {
	if w.err == nil {
		_, w.err = w.out.Write(data)
	}
}

func (w *Writer) fail(err error) {
	if w.err == nil {
		w.err = err
	}
}
