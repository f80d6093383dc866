package socket

import (
	"errors"
	"net"
	"net/netip"
	"os"
	"sync"
	"syscall"
)

// An Inlet is a listener that only its own process can connect to. Its connections are real sockets,
// so they have buffers and HungUp works on them.
type Inlet struct {
	arrivals chan net.Conn
	closed   chan struct{}
	closing  sync.Once
}

// NewInlet returns an open Inlet.
func NewInlet() *Inlet { return &Inlet{arrivals: make(chan net.Conn), closed: make(chan struct{})} }

// Dial connects to the Inlet, whose end then seems to come from the given address.
func (in *Inlet) Dial(from netip.AddrPort) (net.Conn, error) {
	near, far, err := pair()
	if err != nil {
		return nil, err
	}
	select {
	case in.arrivals <- arrival{far, net.TCPAddrFromAddrPort(from)}:
		return near, nil
	case <-in.closed:
		return nil, errors.Join(net.ErrClosed, near.Close(), far.Close())
	}
}

// Accept waits for a Dial.
func (in *Inlet) Accept() (net.Conn, error) {
	select {
	case conn := <-in.arrivals:
		return conn, nil
	case <-in.closed:
		return nil, net.ErrClosed
	}
}

// Close ends Accept and Dial.
func (in *Inlet) Close() error {
	in.closing.Do(func() { close(in.closed) })
	return nil
}

// Addr returns an address with no name.
func (in *Inlet) Addr() net.Addr { return &net.UnixAddr{Net: "unix"} }

type arrival struct {
	*net.UnixConn
	from net.Addr
}

func (a arrival) RemoteAddr() net.Addr { return a.from }

func pair() (near, far *net.UnixConn, err error) {
	// The lock keeps the first descriptors from a program that is being started. Their copies close on exec.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	descriptors, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	if err != nil {
		return nil, nil, os.NewSyscallError("socketpair", err)
	}
	var ends [2]*net.UnixConn
	for i, descriptor := range descriptors {
		file := os.NewFile(uintptr(descriptor), "inlet")
		conn, copyErr := net.FileConn(file)
		ends[i], _ = conn.(*net.UnixConn)
		err = errors.Join(err, copyErr, file.Close())
	}
	if err != nil {
		for _, end := range ends {
			if end != nil {
				_ = end.Close() // nothing was written
			}
		}
		return nil, nil, err
	}
	return ends[0], ends[1], nil
}
