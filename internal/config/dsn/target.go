// Package dsn reads the connection strings that people write into one form for both dialects, and
// connects as they say: it picks the server and finds the password, and a dialect does the login.
// No error of this package, and no way of printing a Target, shows a password.
package dsn

import (
	"net"
	"slices"
	"strconv"
	"time"

	"github.com/selectgate/selectgate/classify"
)

// A Target is a database and the login to it.
type Target struct {
	history *history
	pinned  bool

	Dialect classify.Dialect
	// Host is a name, an address, or for a Unix socket a path: the folder on PostgreSQL, the file on MySQL.
	Host string
	Port int
	// Others are tried in order if Host will not do.
	Others   []Server
	User     string
	Password Secret
	Database string
	TLS      TLS
	// SessionAttrs is libpq's target_session_attrs, or empty for any server.
	SessionAttrs string
	// ChannelBinding is libpq's, or empty for prefer.
	ChannelBinding string
	// ConnectTimeout is the time for each server, or zero for the dialect's default.
	ConnectTimeout time.Duration
	// PasswordCommand prints the password. File is the dsn_file, in which the password may be replaced.
	PasswordCommand []string
	File            string
	// Params are PostgreSQL's run-time parameters, such as search_path and options.
	Params map[string]string
	// PoolSize caps the links that sessions use. Zero is no cap.
	PoolSize int
}

// PreferStandby is the value of target_session_attrs that takes a primary only if there is no standby.
const PreferStandby = "prefer-standby"

// A Server is one of a Target's hosts.
type Server struct {
	Host string
	Port int
}

func (s Server) String() string { return net.JoinHostPort(s.Host, strconv.Itoa(s.Port)) }

// Server returns the first server.
func (t Target) Server() Server { return Server{t.Host, t.Port} }

// Servers returns all servers, in the order of the DSN.
func (t Target) Servers() []Server { return append([]Server{t.Server()}, t.Others...) }

// At returns the target with one server alone, whatever its role is by now. It serves to reach the
// server that another connection is on.
func (t Target) At(server Server) Target {
	t.Host, t.Port, t.Others, t.SessionAttrs, t.pinned = server.Host, server.Port, nil, "", true
	if t.isSocket() && t.Dialect == classify.Postgres {
		t.TLS.Mode = "disable"
	}
	return t
}

// SameLogin reports whether two targets connect in the same way.
func (t Target) SameLogin(other Target) bool {
	return t.URL() == other.URL() && slices.Equal(t.PasswordCommand, other.PasswordCommand)
}

// TLS says how the connection to a Target is protected.
type TLS struct {
	// Mode is one of libpq's: disable, prefer, require, verify-ca or verify-full. Where the DSN does not
	// say, it is verify-full off loopback, prefer on loopback, and disable on a Unix socket.
	Mode                      string
	CAFile, CertFile, KeyFile string
}

// A Secret is text that prints as a placeholder. Convert it to a string to use it.
type Secret string

func (Secret) String() string { return "[secret]" }

// GoString hides the secret from %#v.
func (s Secret) GoString() string { return s.String() }

// MarshalText hides the secret from encoders.
func (s Secret) MarshalText() ([]byte, error) { return []byte(s.String()), nil }
