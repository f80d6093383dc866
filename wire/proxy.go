package wire

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"net/netip"
	"slices"
	"strings"
)

// The two versions of the PROXY protocol: https://www.haproxy.org/download/2.6/doc/proxy-protocol.txt
const (
	textSignature   = "PROXY "
	maxTextHeader   = 107
	binarySignature = "\r\n\r\n\x00\r\nQUIT\n"
)

var errProxyHeader = errors.New("it is in listen.trusted_proxies and did not start with a valid PROXY header")

// identify finds out who the client is. A trusted proxy must say so in a header. Anyone else is the
// client, and a header from them is just a first message that no front understands.
func (c *Conn) identify() error {
	peer := c.address.Addr().WithZone("")
	c.local = peer.IsLoopback()
	if c.server.Proxies == nil || !slices.ContainsFunc(c.server.Proxies(), func(network netip.Prefix) bool { return network.Contains(peer) }) {
		return nil
	}
	client, err := readProxyHeader(c.socket)
	// The loopback of a proxy on another host is not ours, and a client that has no address may be anywhere.
	c.local = c.local && client.Addr().IsLoopback()
	if client.IsValid() {
		c.address = netip.AddrPortFrom(client.Addr().Unmap(), client.Port())
	}
	return err
}

// readProxyHeader returns the client's address, which is zero if the proxy gives none, as in a health
// check. It reads nothing past the header, since what follows may be the start of TLS.
func readProxyHeader(r io.Reader) (netip.AddrPort, error) {
	start := make([]byte, len(textSignature))
	if _, err := io.ReadFull(r, start); err != nil {
		return netip.AddrPort{}, err
	}
	switch string(start) {
	case textSignature:
		return readTextHeader(r)
	case binarySignature[:len(start)]:
		return readBinaryHeader(io.MultiReader(bytes.NewReader(start), r))
	default:
		return netip.AddrPort{}, errProxyHeader
	}
}

func readTextHeader(r io.Reader) (netip.AddrPort, error) {
	var line []byte
	for next := make([]byte, 1); !bytes.HasSuffix(line, []byte("\r\n")); line = append(line, next[0]) {
		if len(textSignature)+len(line) == maxTextHeader {
			return netip.AddrPort{}, errProxyHeader
		}
		if _, err := io.ReadFull(r, next); err != nil {
			return netip.AddrPort{}, err
		}
	}
	// family, source, destination, source port, destination port
	fields := strings.Split(strings.TrimSuffix(string(line), "\r\n"), " ")
	var source string
	switch {
	case fields[0] == "UNKNOWN":
		return netip.AddrPort{}, nil
	case fields[0] == "TCP4" && len(fields) == 5:
		source = fields[1] + ":" + fields[3]
	case fields[0] == "TCP6" && len(fields) == 5:
		source = "[" + fields[1] + "]:" + fields[3]
	}
	client, err := netip.ParseAddrPort(source)
	if err != nil || client.Addr().Zone() != "" { // a zone is free text, and would reach the log
		return netip.AddrPort{}, errProxyHeader
	}
	return client, nil
}

func readBinaryHeader(r io.Reader) (netip.AddrPort, error) {
	const (
		local, proxied            = 0x20, 0x21 // with the version
		unknown, tcp4, tcp6, unix = 0x00, 0x11, 0x21, 0x31
	)
	var head struct {
		Signature       [len(binarySignature)]byte
		Command, Family byte
		Length          uint16
	}
	if err := binary.Read(r, binary.BigEndian, &head); err != nil {
		return netip.AddrPort{}, err
	}
	size := 0 // of an address
	switch {
	case string(head.Signature[:]) != binarySignature, head.Command != local && head.Command != proxied:
		return netip.AddrPort{}, errProxyHeader
	case head.Command == local, head.Family == unknown, head.Family == unix:
	case head.Family == tcp4 && head.Length >= 12:
		size = 4
	case head.Family == tcp6 && head.Length >= 36:
		size = 16
	default:
		return netip.AddrPort{}, errProxyHeader
	}
	// source, destination, source port, destination port, and extensions that are of no use here
	body := make([]byte, head.Length)
	if _, err := io.ReadFull(r, body); err != nil || size == 0 {
		return netip.AddrPort{}, err
	}
	address, _ := netip.AddrFromSlice(body[:size]) // either size is valid
	return netip.AddrPortFrom(address, binary.BigEndian.Uint16(body[2*size:])), nil
}
