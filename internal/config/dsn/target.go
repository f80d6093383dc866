// Package dsn reads the connection strings that people write into one form for both dialects.
// No error of this package, and no way of printing a Target, shows a password.
package dsn

import "github.com/selectgate/selectgate/classify"

// A Target is a database and the login to it.
type Target struct {
	Dialect classify.Dialect
	// Host is a name, an address, or for a Unix socket a path: the folder on PostgreSQL, the file on MySQL.
	Host     string
	Port     int
	User     string
	Password Secret
	Database string
	TLS      TLS
	// Params are PostgreSQL's run-time parameters, such as search_path and options.
	Params map[string]string
	// PoolSize caps the links that sessions use. Zero is no cap.
	PoolSize int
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
