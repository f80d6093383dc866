package proto

import (
	"bytes"
	"errors"

	protocol "github.com/go-mysql-org/go-mysql/mysql"
)

// ErrMalformed is a packet whose fields do not fit in it or make no sense.
var ErrMalformed = errors.New("malformed packet")

// Fields takes a packet apart from the front. Once a field has run past the end, the rest read as
// zero and Err reports it, so a decoder checks once.
type Fields struct {
	rest []byte
	bad  bool
}

// Parse starts on a packet.
func Parse(packet []byte) Fields { return Fields{rest: packet} }

// Err returns ErrMalformed if any field was not there.
func (f *Fields) Err() error {
	if f.bad {
		return ErrMalformed
	}
	return nil
}

// Len returns how many bytes are left.
func (f *Fields) Len() int { return len(f.rest) }

func (f *Fields) fail() { f.rest, f.bad = nil, true }

// Bytes takes n bytes.
func (f *Fields) Bytes(n uint64) []byte {
	if n > uint64(len(f.rest)) {
		f.fail()
		return nil
	}
	taken := f.rest[:n:n]
	f.rest = f.rest[n:]
	return taken
}

// Rest takes all that is left.
func (f *Fields) Rest() []byte { return f.Bytes(uint64(len(f.rest))) }

// Uint takes a little-endian integer of n bytes.
func (f *Fields) Uint(n uint64) (value uint64) {
	for i, b := range f.Bytes(n) {
		value |= uint64(b) << (8 * i)
	}
	return value
}

// Byte takes one byte.
func (f *Fields) Byte() byte { return byte(f.Uint(1)) }

// Uint16 takes two bytes.
func (f *Fields) Uint16() uint16 { return uint16(f.Uint(2)) }

// Uint32 takes four bytes.
func (f *Fields) Uint32() uint32 { return uint32(f.Uint(4)) }

// nullMark stands for NULL in a text row, where a length would be.
const nullMark = 0xfb

// Length takes a length-encoded integer.
func (f *Fields) Length() uint64 {
	switch first := f.Byte(); first {
	case 0xfc:
		return f.Uint(2)
	case 0xfd:
		return f.Uint(3)
	case 0xfe:
		return f.Uint(8)
	case nullMark, 0xff:
		f.fail()
		return 0
	default:
		return uint64(first)
	}
}

// Counted takes a string that follows its length.
func (f *Fields) Counted() []byte { return f.Bytes(f.Length()) }

// Terminated takes a string that ends in a NUL.
func (f *Fields) Terminated() []byte {
	text, rest, found := bytes.Cut(f.rest, []byte{0})
	if !found {
		f.fail()
		return nil
	}
	f.rest = rest
	return text
}

// AppendCounted appends a string after its length.
func AppendCounted[Text string | []byte](packet []byte, text Text) []byte {
	return append(protocol.AppendLengthEncodedInteger(packet, uint64(len(text))), text...)
}
