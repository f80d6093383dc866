// Package mysql speaks the MySQL protocol to clients.
package mysql

import (
	"github.com/selectgate/selectgate/internal/gate"
	"github.com/selectgate/selectgate/wire"
)

// Front returns the function that serves one MySQL client. It does not yet let any log in.
func Front(*gate.Gate) (func(*wire.Conn), error) { return func(*wire.Conn) {}, nil }
