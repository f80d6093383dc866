// Package mysql speaks the MySQL protocol to clients, MariaDB's among them.
//
// Every packet has a bound, and one switch lists the commands that are served. No packet of a client's
// is relayed: each becomes a call on the gate, or an error.
package mysql

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync/atomic"

	protocol "github.com/go-mysql-org/go-mysql/mysql"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/gate"
	"github.com/selectgate/selectgate/internal/gate/login/credential"
	"github.com/selectgate/selectgate/internal/mysql/proto"
	"github.com/selectgate/selectgate/wire"
)

// Front returns the function that serves one MySQL client, from its greeting to its last command.
func Front(g *gate.Gate) (func(*wire.Conn), error) {
	// Ids start far above those of a server's threads, so that nobody takes one for the other, and stay
	// below 2³¹, since some drivers keep them signed.
	const firstID = 1 << 30
	var connections atomic.Uint32
	connections.Store(rand.Uint32()) // so that the gateways of a fleet do not give out the same ones
	return func(conn *wire.Conn) {
		if c := logIn(g, conn, firstID+connections.Add(1)%firstID); c != nil {
			defer c.session.Close()
			c.serve()
		}
	}, nil
}

// A client is a connection that has logged in.
type client struct {
	session *gate.MySQLSession
	in      *proto.Reader
	out     *proto.Writer
	answers answers
	// These are from the login, for COM_CHANGE_USER.
	hello    response
	hash     credential.Hash
	scramble []byte
	host     string
	// holdsBack is set if the driver is the one that missesErrors.
	holdsBack bool

	statements map[uint32]*statement
	lastID     uint32
	// longBytes counts the parameters that have come ahead of their executions, over all statements.
	longBytes int64
}

const (
	readBuffer  = 4 << 10
	writeBuffer = 16 << 10
	// framing is room in a packet for what max_statement_bytes does not count: at most, the types and
	// lengths of 65,535 parameters.
	framing = 512 << 10
)

func (c *client) serve() {
	for c.out.Flush() == nil {
		c.in.Sequence = 0
		packet, size, err := c.in.Packet(c.session.MaxStatementBytes() + framing)
		if err != nil {
			c.lastWords(err)
			return
		}
		if size > 0 && packet[0] == protocol.COM_QUIT {
			return
		}
		c.out.Sequence = c.in.Sequence
		if err = c.command(packet, size); err == nil {
			continue
		}
		c.out.Fail(proto.ErrorFor(err))
		if c.session.Ended() != nil || errors.Is(err, gate.ErrClientGone) || errors.Is(err, errHangUp) {
			_ = c.out.Flush() // the connection ends either way
			return
		}
	}
}

// lastWords says why no more is read, in the form of an answer to the client's next command.
func (c *client) lastWords(err error) {
	failure := framingError(err)
	if reason := c.session.Ended(); reason != nil {
		failure = proto.ErrorFor(reason)
	}
	if failure != nil {
		c.out.Sequence = max(c.in.Sequence, 1)
		c.out.Fail(failure)
		_ = c.out.Flush() // the connection ends either way
	}
}

// framingError returns the error for a read that failed by the client's fault, or nil for any other.
func framingError(err error) *proto.Error {
	switch {
	case errors.Is(err, proto.ErrOutOfOrder):
		return proto.Errorf(protocol.ER_NET_PACKETS_OUT_OF_ORDER, "selectgate: %v; is this a MySQL client?", err)
	case errors.Is(err, proto.ErrTooLarge):
		return proto.Errorf(protocol.ER_NET_PACKET_TOO_LARGE, "selectgate: %v", err)
	default:
		return nil
	}
}

// command serves one packet, of which it may have only the start. It writes the answer, unless that is an error.
func (c *client) command(packet []byte, size int64) error {
	if size == 0 {
		return c.refuse("an empty packet", "send a command")
	}
	// dropped is how much of the packet was over the limit.
	command, body, dropped := packet[0], packet[1:], size-int64(len(packet))
	switch command {
	case protocol.COM_STMT_EXECUTE:
		return c.execute(proto.Parse(body), dropped)
	case protocol.COM_STMT_SEND_LONG_DATA: // this and the next have no answer, not even an error
		c.longData(proto.Parse(body), dropped)
		return nil
	case protocol.COM_STMT_CLOSE:
		c.closeStatement(proto.Parse(body))
		return nil
	}
	if dropped > 0 {
		return c.session.Refuse(string(body), size-1, nil)
	}
	switch command {
	case protocol.COM_QUERY:
		return c.session.Query(string(body))
	case protocol.COM_INIT_DB:
		return c.session.UseDatabase(string(body))
	case protocol.COM_FIELD_LIST:
		table, pattern, _ := strings.Cut(string(body), "\x00")
		return c.session.FieldList(table, pattern)
	case protocol.COM_STATISTICS:
		return c.session.Statistics()
	case protocol.COM_PING:
		return c.ok(c.session.Ping())
	case protocol.COM_RESET_CONNECTION:
		return c.ok(c.startOver(c.session.Reset()))
	case protocol.COM_STMT_PREPARE:
		return c.prepare(string(body))
	case protocol.COM_STMT_FETCH:
		return c.fetch(proto.Parse(body))
	case protocol.COM_STMT_RESET:
		return c.ok(c.resetStatement(proto.Parse(body)))
	case protocol.COM_CHANGE_USER:
		return c.changeUser(proto.Parse(body))
	case protocol.COM_SET_OPTION:
		return c.setOption(proto.Parse(body))
	case protocol.COM_PROCESS_KILL:
		f := proto.Parse(body)
		return c.session.Query(fmt.Sprint("/* COM_PROCESS_KILL */ KILL ", f.Uint32()))
	default:
		return c.refuse(fmt.Sprintf("command 0x%02x", command), "send reads as queries or prepared statements")
	}
}

func (c *client) ok(err error) error {
	if err == nil {
		c.out.End(proto.End{Status: c.session.Status()})
	}
	return err
}

func (c *client) setOption(f proto.Fields) error {
	const severalOn, severalOff = 0, 1
	option := f.Uint16()
	if f.Err() != nil || option != severalOn && option != severalOff {
		return c.refuse("COM_SET_OPTION with this option", "it can turn multi-statements on and off")
	}
	err := c.session.AllowSeveral(option == severalOn)
	if err == nil {
		c.out.End(proto.End{Rows: true, Status: c.session.Status()})
	}
	return err
}

// refuse gives the log the name of a refused command and none of its body, which can hold a password.
func (c *client) refuse(what, advice string) error {
	label := "/* " + what + " */"
	return c.session.Refuse(label, int64(len(label)), classify.Refuse(classify.RuleStatement, "%s is not allowed; %s", what, advice))
}
