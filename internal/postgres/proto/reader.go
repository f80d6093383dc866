// Package proto is the framing of the PostgreSQL protocol, shared by the client's side and the
// database's. A message's header is read before its body, so that the caller can bound the body,
// stream it or drop it; nothing here allocates on the word of a length field.
package proto

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
)

// ErrFraming means that the peer is not speaking the protocol. The connection cannot go on.
var ErrFraming = errors.New("invalid message length")

const (
	headerSize = 5
	// maxLength is the server's own bound on a message.
	maxLength = 1 << 30
)

// A Reader reads messages. After Next, the caller takes the body with exactly one of Body, Prefix,
// CopyBody and Skip.
type Reader struct{ in *bufio.Reader }

// NewReader returns a Reader with a buffer of the given size.
func NewReader(r io.Reader, size int) *Reader { return &Reader{bufio.NewReaderSize(r, size)} }

// Next reads a header, and returns the message's kind and the size of its body.
func (r *Reader) Next() (kind byte, size int, err error) {
	header, err := r.in.Peek(headerSize)
	if err != nil {
		return 0, 0, err
	}
	kind, length := header[0], binary.BigEndian.Uint32(header[1:])
	if length < 4 || length > maxLength {
		return 0, 0, fmt.Errorf("%w %d", ErrFraming, length)
	}
	return kind, int(length) - 4, r.Skip(headerSize)
}

// Body returns a body whose size the caller has bounded. The bytes last until the next read.
func (r *Reader) Body(size int) ([]byte, error) {
	if size <= r.in.Size() {
		body, err := r.in.Peek(size)
		if err != nil {
			return nil, err
		}
		return body, r.Skip(size)
	}
	var body bytes.Buffer // grows only as the bytes arrive
	_, err := io.CopyN(&body, r.in, int64(size))
	return body.Bytes(), err
}

// Prefix returns a copy of at most limit bytes of a body, and drops the rest.
func (r *Reader) Prefix(size, limit int) ([]byte, error) {
	prefix, err := r.Body(min(size, limit))
	if err != nil {
		return nil, err
	}
	prefix = bytes.Clone(prefix)
	return prefix, r.Skip(size - len(prefix))
}

// Arrived returns what has already arrived of a body, without taking it or waiting for more.
func (r *Reader) Arrived(size int) []byte {
	start, _ := r.in.Peek(min(size, r.in.Buffered())) // cannot fail: the bytes are in the buffer
	return start
}

// Skip drops a body.
func (r *Reader) Skip(size int) error {
	_, err := r.in.Discard(size)
	return err
}

// CopyBody relays a message whose header has been read. A body that fits the buffer is relayed whole
// or not at all. A larger one is streamed, and if it breaks off, so does w: its peer could not make
// sense of anything that followed. The error is the reader's; w keeps its own.
func (r *Reader) CopyBody(w *Writer, kind byte, size int) error {
	if size <= r.in.Size() {
		body, err := r.Body(size)
		if err == nil {
			w.Message(kind, body)
		}
		return err
	}
	w.header(kind, size)
	for size > 0 {
		piece, err := r.Body(min(size, r.in.Size()))
		if err != nil {
			w.Break(fmt.Errorf("a row broke off: %w", err))
			return err
		}
		w.write(piece)
		size -= len(piece)
	}
	return nil
}
