package postgres

import (
	"bytes"
	"encoding/binary"
	"io"
	"net"
	"slices"
	"strings"

	"github.com/selectgate/selectgate/internal/postgres/proto"
	"github.com/selectgate/selectgate/wire"
)

// What stands in a first packet where the protocol version would.
const (
	version30     = 3 << 16
	cancelRequest = 80877102
	sslRequest    = 80877103
	gssRequest    = 80877104
)

const (
	tlsHandshakeRecord = 0x16
	alpn               = "postgresql"
)

// A startup is a client's first packet, once TLS is settled.
type startup struct {
	// cancel is set if the client has come only to cancel a call.
	cancel *cancelKey

	user, database, application string
	settings                    []proto.Setting
	// newer is set if the client asked for more than protocol 3.0, and extensions names the options.
	newer      bool
	extensions []string
}

// readStartup reads straight from the connection and never ahead. Whatever a client sends in plain
// text behind its SSLRequest thus lands in the TLS handshake, and fails it.
func readStartup(conn *wire.Conn) (*startup, error) {
	askedGSS := false
	for {
		var header [8]byte
		if _, err := io.ReadFull(conn, header[:4]); err != nil {
			return nil, err
		}
		if header[0] == tlsHandshakeRecord && !conn.Secure() { // sslnegotiation=direct
			conn.Conn = &replayed{conn.Conn, io.MultiReader(bytes.NewReader(header[:4]), conn.Conn)}
			if err := conn.StartTLS(alpn); err != nil {
				return nil, err
			}
			continue
		}
		length := binary.BigEndian.Uint32(header[:4])
		if length < uint32(len(header)) || length > maxSmallMessage {
			return nil, violation("invalid length of startup packet; this port speaks the PostgreSQL protocol")
		}
		packet := make([]byte, length-4)
		if _, err := io.ReadFull(conn, packet); err != nil {
			return nil, err
		}
		switch code, body := binary.BigEndian.Uint32(packet), packet[4:]; {
		case code == sslRequest && !conn.Secure():
			if _, err := conn.Write([]byte{'S'}); err != nil {
				return nil, err
			}
			if err := conn.StartTLS(alpn); err != nil {
				return nil, err
			}
		case code == gssRequest && !conn.Secure() && !askedGSS:
			askedGSS = true
			if _, err := conn.Write([]byte{'N'}); err != nil {
				return nil, err
			}
		case code == cancelRequest && len(body) == len(cancelKey{}):
			return &startup{cancel: (*cancelKey)(body)}, nil
		case code>>16 == version30>>16:
			return parseStartup(string(body), code != version30)
		default:
			return nil, proto.Errorf("0A000", "selectgate: unsupported frontend protocol %d.%d; use 3.0", code>>16, code&0xffff)
		}
	}
}

// replayed is a connection whose first bytes are read a second time.
type replayed struct {
	net.Conn
	in io.Reader
}

func (r *replayed) Read(p []byte) (int, error) { return r.in.Read(p) }

func parseStartup(body string, newer bool) (*startup, error) {
	// Names and values each end in NUL, and one more NUL ends the list.
	fields := strings.Split(body, "\x00")
	if n := len(fields); n < 2 || n%2 != 0 || fields[n-1] != "" || fields[n-2] != "" {
		return nil, violation("invalid layout of startup packet")
	}
	s := &startup{newer: newer}
	var options []proto.Setting
	for fields = fields[:len(fields)-2]; len(fields) > 0; fields = fields[2:] {
		switch name, value := fields[0], fields[1]; {
		case name == "user":
			s.user = value
		case name == "database":
			s.database = value
		case name == "options":
			options = proto.ParseOptions(value)
		case strings.HasPrefix(name, "_pq_."):
			s.newer, s.extensions = true, append(s.extensions, name)
		case name == "replication" && isFalse(value):
		default:
			if name == "application_name" {
				s.application = value
			}
			s.settings = append(s.settings, proto.Setting{Name: name, Value: value})
		}
	}
	if s.user == "" {
		return nil, proto.Errorf("28000", "no PostgreSQL user name specified in startup packet")
	}
	s.settings = append(options, s.settings...) // the later wins, as on the server
	return s, nil
}

func isFalse(value string) bool {
	return slices.Contains([]string{"false", "off", "no", "0"}, strings.ToLower(value))
}
