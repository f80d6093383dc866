//go:build !linux

package socket

import (
	"errors"

	"golang.org/x/sys/unix"
)

// peerClosed cannot see a close behind unread bytes. Such a call runs until its timeout.
func peerClosed(fd int) bool {
	n, _, err := unix.Recvfrom(fd, make([]byte, 1), unix.MSG_PEEK|unix.MSG_DONTWAIT)
	return err == nil && n == 0 || errors.Is(err, unix.ECONNRESET)
}
