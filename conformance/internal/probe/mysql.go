package probe

import (
	"context"
	"encoding/binary"
	"errors"
	"net"
	"strings"

	driver "github.com/go-mysql-org/go-mysql/client"
	protocol "github.com/go-mysql-org/go-mysql/mysql"

	"github.com/selectgate/selectgate/internal/config/dsn"
	"github.com/selectgate/selectgate/internal/mysql/proto"
)

// A mysqlClient speaks the commands itself after the login, since no Go driver opens a cursor.
type mysqlClient struct {
	conn   *driver.Conn
	socket net.Conn
}

func dialMySQL(ctx context.Context, door dsn.Target, dial dialer) (client, error) {
	config, err := door.TLSConfig()
	if err != nil {
		return nil, err
	}
	network, address := door.Address()
	socket, err := dial(ctx, network, address)
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() { _ = socket.Close() })() // go-mysql's login takes no deadline
	conn, err := driver.ConnectWithDialer(ctx, network, address, door.User, string(door.Password), door.Database,
		func(context.Context, string, string) (net.Conn, error) { return socket, nil },
		func(c *driver.Conn) error {
			c.UnsetCapability(protocol.CLIENT_QUERY_ATTRIBUTES)
			c.UnsetCapability(protocol.CLIENT_DEPRECATE_EOF)
			c.SetAttributes(map[string]string{"program_name": application})
			c.SetTLSConfig(config)
			return errors.Join(c.SetCapability(protocol.CLIENT_MULTI_STATEMENTS), c.SetCapability(protocol.CLIENT_MULTI_RESULTS), c.SetCollation("utf8mb4_general_ci"))
		})
	if err != nil {
		_ = socket.Close()
		return nil, err
	}
	return mysqlClient{conn, socket}, nil
}

func (c mysqlClient) readOnly() string {
	if strings.Contains(c.conn.GetServerVersion(), "MariaDB") {
		return "IF(@@tx_read_only, 'on', 'off')"
	}
	return "IF(@@transaction_read_only, 'on', 'off')"
}

func (c mysqlClient) close() {
	_ = c.conn.Quit() // a courtesy
	_ = c.socket.Close()
}

func (c mysqlClient) send(ctx context.Context, req request) *reply {
	defer context.AfterFunc(ctx, func() { _ = c.socket.Close() })()
	r := &reply{}
	if req.path == Text {
		r.lost = c.text(req.sql, r)
	} else {
		r.lost = c.prepared(req, r)
	}
	if refusal, ok := errors.AsType[*proto.Error](r.lost); ok {
		r.refusal, r.lost = refusal.Message, nil
	}
	return r
}

func (c mysqlClient) command(command byte, argument []byte) error {
	c.conn.ResetSequence()
	return c.conn.WritePacket(append([]byte{0, 0, 0, 0, command}, argument...)) // with room for the header
}

func (c mysqlClient) packet() ([]byte, error) {
	packet, err := c.conn.ReadPacket()
	if err == nil && len(packet) == 0 {
		err = proto.ErrMalformed
	}
	return packet, err
}

func (c mysqlClient) text(sql string, r *reply) error {
	err := c.command(protocol.COM_QUERY, []byte(sql))
	for more := true; more && err == nil; {
		var end proto.End
		end, err = c.result(false, r)
		more = end.Status&protocol.SERVER_MORE_RESULTS_EXISTS != 0
	}
	return err
}

func (c mysqlClient) prepared(req request, r *reply) error {
	id, err := c.prepare(req.sql)
	if err != nil {
		return err
	}
	defer c.command(protocol.COM_STMT_CLOSE, id) //nolint:errcheck // it has no answer, and the next command finds a broken socket
	flags := protocol.CURSOR_TYPE_NO_CURSOR
	if req.path == Cursor {
		flags = protocol.CURSOR_TYPE_READ_ONLY
	}
	execute := append(id, flags, 1, 0, 0, 0) //nolint:gocritic // id has no room to spare
	if req.param != "" {
		const noNulls, typesFollow = 0, 1
		execute = proto.AppendCounted(append(execute, noNulls, typesFollow, protocol.MYSQL_TYPE_VAR_STRING, 0), req.param)
	}
	if err := c.command(protocol.COM_STMT_EXECUTE, execute); err != nil {
		return err
	}
	end, err := c.result(true, r)
	for err == nil && end.Status&protocol.SERVER_STATUS_CURSOR_EXISTS != 0 && end.Status&protocol.SERVER_STATUS_LAST_ROW_SEND == 0 {
		if err = c.command(protocol.COM_STMT_FETCH, binary.LittleEndian.AppendUint32(id, uint32(req.fetch))); err == nil {
			end, err = c.rows(true, r)
		}
	}
	return err
}

// prepare returns the statement's id as the commands about it start with it.
func (c mysqlClient) prepare(sql string) (id []byte, err error) {
	if err := c.command(protocol.COM_STMT_PREPARE, []byte(sql)); err != nil {
		return nil, err
	}
	packet, err := c.packet()
	if err != nil {
		return nil, err
	}
	f := proto.Parse(packet)
	if f.Byte() != protocol.OK_HEADER {
		if _, err = proto.ParseEnd(packet); err == nil {
			err = proto.ErrMalformed
		}
		return nil, err
	}
	id = f.Bytes(4)
	for _, definitions := range []uint16{f.Uint16(), f.Uint16()} { // of columns and of parameters
		if definitions > 0 && err == nil {
			_, err = c.rows(false, &reply{})
		}
	}
	return id[:len(id):len(id)], errors.Join(err, f.Err())
}

// result reads one answer. That of a cursor ends after its columns.
func (c mysqlClient) result(binary bool, r *reply) (proto.End, error) {
	packet, err := c.packet()
	if err != nil {
		return proto.End{}, err
	}
	if packet[0] == protocol.OK_HEADER || packet[0] == protocol.ERR_HEADER {
		return proto.ParseEnd(packet)
	}
	if end, err := c.rows(false, &reply{}); err != nil || end.Status&protocol.SERVER_STATUS_CURSOR_EXISTS != 0 {
		return end, err
	}
	return c.rows(binary, r)
}

// rows counts packets up to the one that ends them. A probe whose value matters has one column, of text.
func (c mysqlClient) rows(binary bool, r *reply) (proto.End, error) {
	for {
		packet, err := c.packet()
		if err != nil {
			return proto.End{}, err
		}
		if packet[0] == protocol.ERR_HEADER || proto.IsEOF(packet[0], len(packet)) {
			return proto.ParseEnd(packet)
		}
		f := proto.Parse(packet)
		if binary {
			f.Bytes(2) // the header, and the bitmap of NULLs
		}
		r.count(f.Counted())
	}
}
