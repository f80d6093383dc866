package link

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/go-mysql-org/go-mysql/client"
	protocol "github.com/go-mysql-org/go-mysql/mysql"
	"github.com/pingcap/tidb/pkg/parser/charset"
	"go.uber.org/zap"

	"github.com/selectgate/selectgate/internal/config/dsn"
	"github.com/selectgate/selectgate/internal/host/ascii"
	"github.com/selectgate/selectgate/internal/mysql/proto"
	"github.com/selectgate/selectgate/internal/mysql/session"
	"github.com/selectgate/selectgate/internal/upstream"
)

// A Dialer makes the links to one database, and the connections that stop their statements. It is safe for concurrent use.
type Dialer struct {
	Target atomic.Pointer[dsn.Target]
	Log    *zap.Logger
	// Version is from the latest greeting, or nil.
	Version atomic.Pointer[string]
	// killing is read-locked by each kill that runs in the background, so that Wait can wait for them.
	killing sync.RWMutex
}

// Open makes a link. Its error is for the client; the cause is logged.
func (d *Dialer) Open(ctx context.Context, handshake session.Handshake) (*Link, error) {
	collation, err := charset.GetCollationByID(int(handshake.Collation))
	if err != nil { // one that no server has, for which it takes its default
		collation = &charset.Collation{CharsetName: "utf8mb4", Name: ownCollation}
	}
	if refusal := (session.Lexing{Client: collation.CharsetName}).Check(); refusal != nil {
		return nil, refusal
	}
	// The server gets the client's collation in the handshake, so that its init_connect has the last word.
	// But it would read the names there in that character set too.
	target := *d.Target.Load()
	late := !ascii.Is(target.User+target.Database) && !strings.HasPrefix(collation.CharsetName, "utf8")
	var reached dsn.Server
	conn, err := connect(ctx, target, &reached, handshake.ExtendedMetadata, func(conn *client.Conn) (err error) {
		conn.UnsetCapability(protocol.CLIENT_DEPRECATE_EOF) // the older form is the one that every server has
		if handshake.IgnoreSpace {
			err = conn.SetCapability(protocol.CLIENT_IGNORE_SPACE)
		}
		if err == nil && !late {
			err = conn.SetCollation(collation.Name)
		}
		return err
	})
	if err != nil {
		return nil, d.Explain(ctx, err)
	}
	d.Version.Store(new(conn.GetServerVersion()))
	l := d.takeOver(conn)
	l.target, l.thread.address, l.extended = &target, reached, handshake.ExtendedMetadata
	if late {
		l.say("SET NAMES " + collation.CharsetName + " COLLATE " + collation.Name)
	}
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	if err := l.wait(ctx, l.learn); err != nil {
		return nil, err
	}
	if refusal := l.Login.Lexing.Check(); refusal != nil {
		l.Close()
		return nil, refusal
	}
	return l, nil
}

// Explain logs why there is no connection, and returns what a client is to be told.
func (d *Dialer) Explain(ctx context.Context, cause error) error {
	return upstream.Explain(ctx, cause, isFull(cause), d.Log)
}

func isFull(err error) bool {
	refused, ok := errors.AsType[*protocol.MyError](err)
	return ok && (refused.Code == protocol.ER_CON_COUNT_ERROR || refused.Code == protocol.ER_TOO_MANY_USER_CONNECTIONS ||
		refused.Code == protocol.ER_USER_LIMIT_REACHED && strings.Contains(refused.Message, "max_user_connections"))
}

// takeOver goes on from go-mysql's login, after which the server sends nothing unasked.
func (d *Dialer) takeOver(conn *client.Conn) *Link {
	stream, socket := conn.Conn.Conn, beneath(conn.Conn.Conn)
	if _, secure := stream.(*tls.Conn); !secure {
		stream = socket // the other wrappers are for the login alone
	}
	l := &Link{socket: socket, in: proto.NewReader(stream, readBuffer), out: proto.NewWriter(stream), log: d.Log}
	l.Login.MariaDB = strings.Contains(conn.GetServerVersion(), "MariaDB")
	l.ownGuard.HangUp = l.hangUp
	l.guard = upstream.Guard{
		Cancel: func(ctx context.Context) error {
			l.killed.Store(true)
			return d.kill(ctx, "QUERY", l.thread)
		},
		HangUp: sync.OnceFunc(func() {
			l.hangUp()
			d.killLater(l.thread) // a busy server does not notice a closed socket
		}),
	}
	return l
}

// beneath returns the socket under TLS and the login's wrappers.
func beneath(conn net.Conn) net.Conn {
	if wrapper, ok := conn.(interface{ NetConn() net.Conn }); ok {
		return beneath(wrapper.NetConn())
	}
	return conn
}

// learn asks a new connection what it is.
func (l *Link) learn() error {
	l.queue([]session.Question{l.Login.Learn()})
	facts := "SELECT CAST(CONNECTION_ID() AS BINARY), CAST(" + serverName + " AS BINARY), CAST(@@init_connect AS BINARY) LIMIT 1"
	extend := false
	l.command(protocol.COM_QUERY, facts, func(table *proto.Table, refusal error) error {
		if refusal != nil || len(table.Rows) != 1 || len(table.Rows[0]) != 3 {
			return errors.Join(refusal, proto.ErrMalformed)
		}
		row := table.Rows[0]
		l.thread.id, _ = strconv.ParseUint(row[0].Text(), 10, 64) // no thread is 0, so a kill would do nothing
		l.thread.server, l.resettable = row[1].Text(), session.LoginCovers(row[2].Text())
		// The client was promised extended metadata before it named its database, which may be on MySQL.
		extend = l.extended && !table.Columns[0].IsExtended()
		return nil
	})
	if !l.Login.MariaDB {
		l.command(protocol.COM_QUERY, "SELECT "+planFormat.Name, func(_ *proto.Table, refusal error) error {
			l.planFormats = refusal == nil
			return nil
		})
	}
	err := l.collect()
	l.extend, l.server = extend, server{database: l.Login.Database, lexing: l.Login.Lexing, disturbed: true}
	return err
}
