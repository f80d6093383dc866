// Package proto is the framing of the MySQL protocol, for both legs of the gateway.
//
// A packet travels in frames of less than 16 MiB. Nothing here allocates on the word of a length
// field: memory grows only as bytes arrive, and only up to a limit that the caller names. No input
// makes it panic.
package proto

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/selectgate/selectgate/internal/host/socket"
)

const (
	// MaxFrame is the size of a frame that is not the last of its packet.
	MaxFrame   = 1<<24 - 1
	headerSize = 4
	// maxPacket is the most that any server's max_allowed_packet can be.
	maxPacket = 1 << 30
	// excerptSize is how much is kept of a packet that is over its limit.
	excerptSize = 4096
)

// Errors of the peer's making. After either, the stream cannot be read on.
var (
	ErrOutOfOrder = errors.New("packets out of order")
	ErrTooLarge   = errors.New("packet too large")
)

// A Reader reads packets. What it returns is valid until its next call.
type Reader struct {
	in *bufio.Reader
	// Sequence is the number that the next frame must have.
	Sequence byte
}

// NewReader returns a Reader that reads ahead by up to size bytes.
func NewReader(r io.Reader, size int) *Reader { return &Reader{in: bufio.NewReaderSize(r, size)} }

// Header reads a frame's header and returns the size of its body, which Body or Skip must then take.
func (r *Reader) Header() (int, error) {
	header, err := r.Body(headerSize)
	if err != nil {
		return 0, err
	}
	return parseHeader(header, &r.Sequence)
}

func parseHeader(header []byte, sequence *byte) (int, error) {
	if header[3] != *sequence {
		return 0, ErrOutOfOrder
	}
	*sequence++
	return int(header[0]) | int(header[1])<<8 | int(header[2])<<16, nil
}

// Peek returns the next bytes, of which there may be as many as the Reader reads ahead, and leaves them unread.
func (r *Reader) Peek(count int) ([]byte, error) { return r.in.Peek(count) }

// Body reads size bytes.
func (r *Reader) Body(size int) ([]byte, error) {
	if size > r.in.Size() {
		return appendFrom(nil, r.in, size)
	}
	body, err := r.in.Peek(size)
	if err != nil {
		return nil, err
	}
	_, err = r.in.Discard(size)
	return body, err
}

// Fill reads a body into a buffer of its size, for a caller that has agreed to that size.
func (r *Reader) Fill(body []byte) error {
	_, err := io.ReadFull(r.in, body)
	return err
}

// Skip drops the rest of a packet, starting with the body of a frame of the given size. It returns
// how many bytes that was.
func (r *Reader) Skip(size int) (skipped int64, err error) {
	for {
		if _, err := r.in.Discard(size); err != nil {
			return 0, err
		}
		if skipped += int64(size); size < MaxFrame {
			return skipped, nil
		}
		if size, err = r.Header(); err != nil {
			return 0, err
		}
		if skipped > 4*maxPacket { // a row can be larger than any one value, but not endless
			return 0, ErrTooLarge
		}
	}
}

// Packet reads a whole packet and returns its size. Of one that is over limit it returns only the start.
func (r *Reader) Packet(limit int64) (packet []byte, size int64, err error) {
	for {
		frame, err := r.Header()
		if err != nil {
			return nil, 0, err
		}
		switch {
		case size+int64(frame) > limit:
			return r.excerpt(packet, frame)
		case size == 0 && frame < MaxFrame:
			packet, err = r.Body(frame)
		default:
			packet, err = appendFrom(packet, r.in, frame)
		}
		if size += int64(frame); err != nil || frame < MaxFrame {
			return packet, size, err
		}
	}
}

func (r *Reader) excerpt(read []byte, frame int) (start []byte, size int64, err error) {
	if start = read; len(read) == 0 {
		if start, err = r.in.Peek(min(frame, excerptSize, r.in.Size())); err != nil {
			return nil, 0, err
		}
	}
	start, size = slices.Clone(start[:min(len(start), excerptSize)]), int64(len(read))
	skipped, err := r.Skip(frame)
	return start, size + skipped, err
}

// ReadExactly reads one packet of at most limit bytes, and not a byte beyond it, so that TLS can
// start after it.
func ReadExactly(r io.Reader, sequence *byte, limit int) ([]byte, error) {
	header, err := appendFrom(nil, r, headerSize)
	if err != nil {
		return nil, err
	}
	size, err := parseHeader(header, sequence)
	if err != nil {
		return nil, err
	}
	if size > limit {
		return nil, fmt.Errorf("%w: it has %d bytes and the limit is %d", ErrTooLarge, size, limit)
	}
	return appendFrom(nil, r, size)
}

// appendFrom reads size bytes, in steps that grow with what has come so far.
func appendFrom(into []byte, r io.Reader, size int) ([]byte, error) {
	for size > 0 {
		had := len(into)
		step := min(size, max(3*had, excerptSize))
		into = slices.Grow(into, step)[:had+step]
		if _, err := io.ReadFull(r, into[had:]); err != nil {
			return nil, err
		}
		size -= step
	}
	return into, nil
}

// A Writer buffers packets.
type Writer struct {
	socket.Writer
	// Sequence is the number of the next frame.
	Sequence byte
	// NoEOF is set if the peer has asked for CLIENT_DEPRECATE_EOF.
	NoEOF bool
	// MariaDB is set if the peer was greeted with a version of MariaDB.
	MariaDB bool

	scratch [128]byte // for headers and short packets, which then cost no allocation
}

// NewWriter returns a Writer to w.
func NewWriter(w io.Writer) *Writer { return &Writer{Writer: socket.Writer{To: w}} }

// room returns an empty buffer for the next packet, with space for size bytes.
func (w *Writer) room(size int) []byte { return slices.Grow(w.scratch[headerSize:headerSize], size) }

// Frame writes one frame, of at most MaxFrame bytes.
func (w *Writer) Frame(body []byte) {
	size := len(body)
	header := append(w.scratch[:0], byte(size), byte(size>>8), byte(size>>16), w.Sequence)
	w.Sequence++
	_, _ = w.Write(header) // the error sticks
	_, _ = w.Write(body)
}

// Packet writes a packet of any size.
func (w *Writer) Packet(packet []byte) {
	for ; len(packet) >= MaxFrame; packet = packet[MaxFrame:] {
		w.Frame(packet[:MaxFrame])
	}
	w.Frame(packet)
}

// Command starts a new exchange with a server, and returns the sequence number that its answer starts with.
func (w *Writer) Command(command byte, argument string) byte {
	w.Sequence = 0
	w.Packet(append(append(w.room(1+len(argument)), command), argument...))
	return w.Sequence
}
