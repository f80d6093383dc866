package mysql

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"strings"
	"time"

	"github.com/go-mysql-org/go-mysql/client"
	protocol "github.com/go-mysql-org/go-mysql/mysql"

	"github.com/selectgate/selectgate/internal/config/dsn"
)

// connectTimeout bounds reaching a server and logging in to it.
const connectTimeout = 8 * time.Second

// dial logs in to the target. The connection never has LOCAL_FILES or multi-statements, which
// go-mysql offers only when told to. extended asks for MariaDB's extended metadata, which go-mysql cannot read.
func dial(ctx context.Context, target dsn.Target, extended bool, options ...client.Option) (*client.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	config, err := target.TLSConfig()
	if err != nil {
		return nil, err
	}
	conn, err := logIn(ctx, target, config, extended, options)
	if err != nil && target.TLS.Mode == "prefer" && strings.Contains(err.Error(), "does not support TLS") {
		return logIn(ctx, target, nil, extended, options)
	}
	return conn, err
}

func logIn(ctx context.Context, target dsn.Target, config *tls.Config, extended bool, options []client.Option) (conn *client.Conn, err error) {
	network, address := target.Address()
	socket, err := new(net.Dialer).DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	disarm := context.AfterFunc(ctx, func() { _ = socket.Close() }) // go-mysql's login takes no deadline
	defer func() {
		if recover() != nil { // go-mysql indexes a greeting without looking at its length
			err = errors.New("the server does not speak the MySQL protocol")
		}
		if !disarm() {
			err = fmt.Errorf("logging in: %w", context.Cause(ctx))
		}
		if err != nil {
			conn = nil
			_ = socket.Close()
		}
	}()
	wrapped := socket
	if extended {
		wrapped = &extendingConn{Conn: wrapped}
	}
	if network == "tcp" && config == nil && target.Password != "" {
		wrapped = &discreetConn{Conn: wrapped, password: append([]byte(target.Password), 0)}
	}
	base := func(c *client.Conn) error {
		c.UnsetCapability(protocol.CLIENT_QUERY_ATTRIBUTES)
		c.SetAttributes(map[string]string{"program_name": "selectgate"})
		c.SetTLSConfig(config)
		c.BufferSize = writeBuffer
		return c.SetCollation("utf8mb4_general_ci") // the default is one that MariaDB does not know
	}
	return client.ConnectWithDialer(ctx, network, address, target.User, string(target.Password), target.Database,
		func(context.Context, string, string) (net.Conn, error) { return wrapped, nil },
		append([]client.Option{base}, options...)...)
}

// A discreetConn has no TLS, and will not carry the password as it is, which go-mysql sends to any
// server that asks for it.
type discreetConn struct {
	net.Conn
	password []byte // with the NUL that ends it
}

func (c *discreetConn) NetConn() net.Conn { return c.Conn }

func (c *discreetConn) Write(packet []byte) (int, error) {
	const header = 4
	if len(packet) > header && bytes.Equal(packet[header:], c.password) {
		return 0, errors.New("the server asked for the password in clear text, which needs TLS")
	}
	return c.Conn.Write(packet)
}
