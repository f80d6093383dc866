package proto

import "bytes"

// Mark begins the ten reserved bytes of a gateway's greeting, which clients skip. A database leaves
// these six zero; MariaDB uses the other four. It guards against a mistaken DSN, and proves nothing
// against a server that lies.
const Mark = "slgate"

// Marked reports whether a greeting is a gateway's.
func Marked(greeting []byte) bool {
	// The connection's id, the start of the scramble, a NUL, capabilities, collation, status, more
	// capabilities and the scramble's length.
	const between = 4 + 8 + 1 + 2 + 1 + 2 + 2 + 1
	_, rest, _ := bytes.Cut(greeting, []byte{0}) // past the version
	return len(rest) > between && bytes.HasPrefix(rest[between:], []byte(Mark))
}
