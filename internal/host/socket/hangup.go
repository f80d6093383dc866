// Package socket looks at a connection without reading from it, and buffers what is written to one.
package socket

import (
	"crypto/tls"
	"net"
	"syscall"
)

// HungUp reports whether the peer has closed its end. Buffers and TLS state are left alone, and
// another goroutine may be using the connection.
func HungUp(conn net.Conn) bool {
	if secured, ok := conn.(*tls.Conn); ok {
		conn = secured.NetConn()
	}
	socket, ok := conn.(syscall.Conn)
	if !ok {
		return false
	}
	raw, err := socket.SyscallConn()
	if err != nil {
		return true
	}
	closed := false
	err = raw.Control(func(fd uintptr) { closed = peerClosed(int(fd)) })
	return closed || err != nil
}
