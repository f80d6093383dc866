package link

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/go-mysql-org/go-mysql/client"
	protocol "github.com/go-mysql-org/go-mysql/mysql"

	"github.com/selectgate/selectgate/internal/config/dsn"
	"github.com/selectgate/selectgate/internal/mysql/proto"
)

// connectTimeout bounds reaching a server and logging in to it, unless the DSN has its own.
const connectTimeout = 8 * time.Second

// ownCollation is for the gateway's own connections. go-mysql's default is one that MariaDB does not know.
const ownCollation = "utf8mb4_general_ci"

// Connect logs in to the target. The connection never has LOCAL_FILES or multi-statements, which
// go-mysql offers only when told to. extended asks for MariaDB's extended metadata, which go-mysql cannot read.
func Connect(ctx context.Context, target dsn.Target, extended bool, options ...client.Option) (*client.Conn, error) {
	return connect(ctx, target, new(dsn.Server), extended, options...)
}

// connect also says which of the target's servers it has reached.
func connect(ctx context.Context, target dsn.Target, reached *dsn.Server, extended bool, options ...client.Option) (*client.Conn, error) {
	return dsn.Connect(ctx, target, connectTimeout, func(ctx context.Context, one dsn.Target) (*client.Conn, error) {
		*reached = one.Server()
		config, err := one.TLSConfig()
		if err != nil {
			return nil, err
		}
		conn, err := logIn(ctx, one, config, extended, options)
		if lacksTLS(err) && one.TLS.Mode == "prefer" {
			conn, err = logIn(ctx, one, nil, extended, options)
		}
		if refused, ok := errors.AsType[*protocol.MyError](err); ok && slices.Contains(rejections, refused.Code) || lacksTLS(err) {
			err = dsn.Rejection{Err: err}
		}
		return conn, err
	})
}

func lacksTLS(err error) bool {
	return err != nil && strings.Contains(err.Error(), "does not support TLS")
}

// rejections turn a login down for good, and not because the server is down or busy.
var rejections = []uint16{
	1044, 1045, 1049, 1130, 1698, // the password, the database or the host
	1820, 1862, 3118, 4151, // an expired password or a locked account
	3159, // TLS is required
}

// Aside does work on a connection of its own, which is closed when ctx ends.
func Aside(ctx context.Context, target dsn.Target, work func(*client.Conn) error) error {
	conn, err := Connect(ctx, target, false)
	if err != nil {
		return err
	}
	socket := conn.Conn.Conn
	hangUp := func() { _ = socket.Close() } // as a rule Quit has closed it already
	defer hangUp()
	defer context.AfterFunc(ctx, hangUp)()
	err = work(conn)
	_ = conn.Quit() // a courtesy, which keeps the server's count of aborted clients down
	return err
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
		return c.SetCollation(ownCollation)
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

// An extendingConn asks for MariaDB's extended metadata in go-mysql's login, which has no option for
// it. MariaDB takes the request from the first packet, which is never inside TLS. To MySQL it is filler.
type extendingConn struct {
	net.Conn
	asked bool
}

func (c *extendingConn) NetConn() net.Conn { return c.Conn }

func (c *extendingConn) Write(packet []byte) (int, error) {
	const capabilities, extensions = 4, 32 // where each starts, counting the header
	if !c.asked && len(packet) > extensions {
		packet = slices.Clone(packet)
		packet[capabilities] &^= byte(protocol.CLIENT_LONG_PASSWORD)
		packet[extensions] = proto.ExtendedMetadata
	}
	c.asked = true
	return c.Conn.Write(packet)
}
