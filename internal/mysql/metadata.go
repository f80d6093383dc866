package mysql

import (
	"net"
	"slices"

	protocol "github.com/go-mysql-org/go-mysql/mysql"

	"github.com/selectgate/selectgate/internal/mysql/proto"
)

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

// checkMetadata sees whether the server has granted extended metadata. The client was promised it
// before it named its database, which may be on MySQL or on an older MariaDB.
func (l *link) checkMetadata() error {
	t, err := l.ask("SELECT 1 LIMIT 0")
	if err != nil {
		return err
	}
	if len(t.columns) != 1 {
		return proto.ErrMalformed
	}
	l.extend = !t.columns[0].IsExtended()
	return nil
}
