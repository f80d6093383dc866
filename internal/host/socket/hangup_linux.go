package socket

import "golang.org/x/sys/unix"

// peerClosed sees the close even behind bytes that have not been read, such as a Terminate message.
func peerClosed(fd int) bool {
	fds := []unix.PollFd{{Fd: int32(fd), Events: unix.POLLRDHUP}} //nolint:gosec // a descriptor is a C int
	ready, err := unix.Poll(fds, 0)
	return err == nil && ready > 0
}
