package wire

import (
	"io"
	"net"
	"net/netip"
	"strings"
	"testing"
)

func TestProxyHeaders(t *testing.T) {
	const (
		none, bad = "invalid AddrPort", ""
		ipv4      = "\xcb\x00\x71\x07" + "\x0a\x00\x00\x01" + "\x12\x67\x19\x8f"
		zeros     = "\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00"
		ipv6      = "\x20\x01\x0d\xb8" + zeros + "\x07" + "\x20\x01\x0d\xb8" + zeros + "\x01" + "\x12\x67\x19\x8f"
	)
	for _, test := range []struct{ name, header, client string }{
		{"text", "PROXY TCP4 203.0.113.7 10.0.0.1 4711 6543\r\n", "203.0.113.7:4711"},
		{"text with IPv6", "PROXY TCP6 2001:db8::7 2001:db8::1 4711 6543\r\n", "[2001:db8::7]:4711"},
		{"text with no client", "PROXY UNKNOWN\r\n", none},
		{"the longest text", "PROXY UNKNOWN " + strings.Repeat("f", 91) + "\r\n", none},
		{"text that is too long", "PROXY UNKNOWN " + strings.Repeat("f", 92) + "\r\n", bad},
		{"text with the wrong family", "PROXY TCP4 2001:db8::7 2001:db8::1 4711 6543\r\n", bad},
		{"text with a zone", "PROXY TCP6 fe80::1%\x1b ::1 4711 6543\r\n", bad},
		{"text with a port out of range", "PROXY TCP4 203.0.113.7 10.0.0.1 70000 6543\r\n", bad},
		{"text that lacks a field", "PROXY TCP4 203.0.113.7 10.0.0.1 4711\r\n", bad},
		{"binary", binarySignature + "\x21\x11\x00\x0c" + ipv4, "203.0.113.7:4711"},
		{"binary with IPv6", binarySignature + "\x21\x21\x00\x24" + ipv6, "[2001:db8::7]:4711"},
		{"binary with an extension", binarySignature + "\x21\x11\x00\x10" + ipv4 + "\x04\x00\x01\x00", "203.0.113.7:4711"},
		{"a health check", binarySignature + "\x20\x00\x00\x00", none},
		{"a health check with an address", binarySignature + "\x20\x11\x00\x0c" + ipv4, none},
		{"binary that is too short for its family", binarySignature + "\x21\x21\x00\x0c" + ipv4, bad},
		{"UDP", binarySignature + "\x21\x12\x00\x0c" + ipv4, bad},
		{"another version", binarySignature + "\x31\x11\x00\x0c" + ipv4, bad},
		{"an SSLRequest", "\x00\x00\x00\x08\x04\xd2\x16\x2f", bad},
	} {
		t.Run(test.name, func(t *testing.T) {
			in := strings.NewReader(test.header + "the client's own")
			client, err := readProxyHeader(in)
			if test.client == bad {
				if err == nil {
					t.Fatalf("got %v, want an error", client)
				}
				return
			}
			if rest, _ := io.ReadAll(in); err != nil || client.String() != test.client || string(rest) != "the client's own" {
				t.Errorf("got %v, %v and then %q", client, err, rest)
			}
			for size := range len(test.header) {
				if _, err := readProxyHeader(strings.NewReader(test.header[:size])); err == nil {
					t.Errorf("its first %d bytes passed for a header", size)
				}
			}
		})
	}
}

func TestPlaintextNeedsBothClientAndProxyOnLoopback(t *testing.T) {
	server := &Server{
		AllowPlaintext: func() bool { return false },
		Proxies: func() []netip.Prefix {
			return []netip.Prefix{netip.MustParsePrefix("10.0.0.0/28"), netip.MustParsePrefix("127.0.0.2/32")}
		},
	}
	for _, test := range []struct {
		peer, claims, client string
		plaintext            bool
	}{
		{"127.0.0.2", "127.0.0.1", "127.0.0.1", true},
		{"127.0.0.2", "203.0.113.7", "203.0.113.7", false},
		{"10.0.0.5", "127.0.0.1", "127.0.0.1", false},
		{"10.0.0.16", "127.0.0.1", "10.0.0.16", false},
		{"127.0.0.1", "203.0.113.7", "127.0.0.1", true},
	} {
		near, far := net.Pipe()
		go func() { _, _ = io.WriteString(far, "PROXY TCP4 "+test.claims+" 10.0.0.1 1 2\r\n") }()
		c := &Conn{server: server, socket: near, address: netip.MustParseAddrPort(test.peer + ":9")}
		if err := c.identify(); err != nil || c.Address().Addr().String() != test.client || (c.CheckTLS() == nil) != test.plaintext {
			t.Errorf("%+v: got %v, %v and %v", test, err, c.Address(), c.CheckTLS())
		}
		near.Close()
	}
}
