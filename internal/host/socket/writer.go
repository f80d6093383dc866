package socket

import (
	"bufio"
	"io"
	"sync"
)

const bufferSize = 32 << 10

var buffers = sync.Pool{New: func() any { return bufio.NewWriterSize(nil, bufferSize) }}

// A Writer buffers what is written to a connection. It borrows its buffer until the next Flush, so
// an idle connection has none. Its first error sticks and nothing is written after it, so callers
// write freely and look at Err or Flush.
type Writer struct {
	To     io.Writer
	buffer *bufio.Writer
	err    error
}

func (w *Writer) borrow() *bufio.Writer {
	if w.buffer == nil {
		w.buffer, _ = buffers.Get().(*bufio.Writer)
		w.buffer.Reset(w.To)
	}
	return w.buffer
}

// Room returns an empty slice to append to and then pass to Write. That costs no allocation if it fits.
func (w *Writer) Room() []byte { return w.borrow().AvailableBuffer() }

func (w *Writer) Write(data []byte) (n int, err error) {
	if w.err == nil {
		n, w.err = w.borrow().Write(data)
	}
	return n, w.err
}

// Flush sends what is buffered.
func (w *Writer) Flush() error {
	if w.buffer != nil && w.err == nil {
		w.err = w.buffer.Flush()
		w.buffer.Reset(nil)
		buffers.Put(w.buffer)
		w.buffer = nil
	}
	return w.err
}

// Break ends the stream with err, unless that is nil.
func (w *Writer) Break(err error) {
	if w.err == nil {
		w.err = err
	}
}

// Err returns the first error.
func (w *Writer) Err() error { return w.err }
